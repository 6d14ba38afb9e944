"""Reassigning the ancestral bases of a site by Sankoff's algorithm, with the costs of `scoring`.

Subtree moves keep the bases of inner nodes, which are uncertain where many tips are missing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_kernel, lean_subroutine
from phyloem.placement.mutation_tree import (
    FIRST_AT_SITE,
    FIRST_CHILD,
    MUTATION_COUNT,
    MUTATION_TOP,
    NEXT_SIBLING,
    NODE,
    PARENT,
    ROOT,
    MutationTree,
    add_mutation,
    remove_site_mutation,
)
from phyloem.placement.query import ANY_BASE, Query
from phyloem.placement.scoring import MIN_MUTATION_COST, Scores, get_length_gain, get_site_cost


class ReassignmentBuffers(NamedTuple):
    """Scratch space, indexed by node except for `inner_nodes`.

    inner_nodes : in breadth-first order
    run_indices : for each tip, its first run that ends after the current site
    states : a tip's state mask at the current site, and an inner node's base
    costs : (n_nodes, 4), the least cost of an inner node's subtree given its base
    choices : (n_nodes, 4), an inner node's best base given its parent's
    """

    inner_nodes: NDArray[np.int32]
    run_indices: NDArray[np.int64]
    states: NDArray[np.uint8]
    costs: NDArray[np.float64]
    choices: NDArray[np.uint8]

    @classmethod
    def from_size(cls, n_nodes: int) -> "ReassignmentBuffers":
        return cls(
            np.empty(n_nodes, np.int32),
            np.empty(n_nodes, np.int64),
            np.empty(n_nodes, np.uint8),
            np.zeros((n_nodes, 4)),
            np.empty((n_nodes, 4), np.uint8),
        )


@lean_kernel
def reassign_sites(
    tree: MutationTree, query: Query, scores: Scores, sites: NDArray, noise: NDArray, buffers: ReassignmentBuffers
) -> int:
    """Give each of the ascending `sites` its mutations of least cost. Every tip must be in `tree`.

    noise : added to the cost of a mutation on successive inner branches, cyclically

    Returns the number of sites that were processed, which is lower than all if `tree.mutations` is full.
    """
    nodes, inner_nodes, n_tips = tree.nodes, buffers.inner_nodes, len(query.runs.offsets) - 1
    inner_nodes[0], inner_count, row = tree.counters[ROOT], 1, 0
    while row < inner_count:
        child = nodes[inner_nodes[row], FIRST_CHILD]
        while child >= 0:
            inner_nodes[inner_count] = child
            child, inner_count = nodes[child, NEXT_SIBLING], inner_count + (child >= n_tips)
        row += 1
    for tip in range(n_tips):
        buffers.run_indices[tip] = query.runs.offsets[tip]
    for position in range(len(sites)):
        if tree.counters[MUTATION_TOP] + len(nodes) > len(tree.mutations):
            return position
        site = sites[position]
        site_cost = get_site_cost(tree, scores, site)
        remove_site_mutation(tree, tree.counters[ROOT], site)
        while tree.sites[site, FIRST_AT_SITE] >= 0:
            remove_site_mutation(tree, np.int64(tree.mutations[tree.sites[site, FIRST_AT_SITE], NODE]), site)
        _add_tip_costs(tree, query, scores, site, site_cost, buffers)
        for row in range(inner_count - 1, 0, -1):
            branch_cost = site_cost + noise[(position * inner_count + row) % len(noise)]
            _add_inner_costs(tree, scores, np.int64(inner_nodes[row]), branch_cost, buffers)
        _trace_bases(tree, query, scores, site, inner_count, buffers)
    return len(sites)


@lean_subroutine
def _add_tip_costs(
    tree: MutationTree, query: Query, scores: Scores, site: int, site_cost: float, buffers: ReassignmentBuffers
) -> None:
    runs, reference_mask = query.runs, 1 << query.reference[site]
    for tip in range(len(runs.offsets) - 1):
        run, end = buffers.run_indices[tip], runs.offsets[tip + 1]
        while run < end and runs.ends[run] <= site:
            run += 1
        mask = np.int64(runs.codes[run]) if run < end and runs.starts[run] <= site else reference_mask
        buffers.run_indices[tip], buffers.states[tip] = run, mask
        if mask != ANY_BASE:
            branch_cost = site_cost - get_length_gain(scores, tree.nodes[tip, MUTATION_COUNT])
            parent = tree.nodes[tip, PARENT]
            for base in range(4):
                buffers.costs[parent, base] += scores.base_costs[base, mask] + branch_cost * (~mask >> base & 1)


@lean_subroutine
def _add_inner_costs(
    tree: MutationTree, scores: Scores, node: int, branch_cost: float, buffers: ReassignmentBuffers
) -> None:
    """Add the costs of `node` and its branch to its parent's, and reset its own for the next site."""
    costs, parent = buffers.costs, tree.nodes[node, PARENT]
    branch_cost -= get_length_gain(scores, tree.nodes[node, MUTATION_COUNT])
    for old in range(4):
        best, min_cost = old, costs[node, old]
        for new in range(4):
            cost = costs[node, new] + max(scores.base_costs[old, 1 << new] + branch_cost, MIN_MUTATION_COST)
            if cost < min_cost:
                best, min_cost = new, cost
        costs[parent, old] += min_cost
        buffers.choices[node, old] = best
    for base in range(4):
        costs[node, base] = 0.0


@lean_subroutine
def _trace_bases(
    tree: MutationTree, query: Query, scores: Scores, site: int, inner_count: int, buffers: ReassignmentBuffers
) -> None:
    """Choose the bases from the root down, and add their mutations."""
    root, reference, states = tree.counters[ROOT], np.int64(query.reference[site]), buffers.states
    best, min_cost = reference, buffers.costs[root, reference]
    for base in range(4):
        # The model is reversible, so the ratio of two base frequencies is that of the two rates between them.
        frequency_cost = scores.base_costs[reference, 1 << base] - scores.base_costs[base, 1 << reference]
        if buffers.costs[root, base] + frequency_cost < min_cost:
            best, min_cost = base, buffers.costs[root, base] + frequency_cost  # type: ignore[assignment]
        buffers.costs[root, base] = 0.0
    states[root] = best
    if best != reference:
        add_mutation(tree, root, site, reference, best)
    for row in range(1, inner_count):
        node = np.int64(buffers.inner_nodes[row])
        old = np.int64(states[tree.nodes[node, PARENT]])
        states[node] = buffers.choices[node, old]
        if states[node] != old:
            add_mutation(tree, node, site, old, np.int64(states[node]))
    for tip in range(len(query.runs.offsets) - 1):
        old = np.int64(states[tree.nodes[tip, PARENT]])
        if not states[tip] >> old & 1:
            add_mutation(tree, tip, site, old, scores.best_bases[old, states[tip]])
