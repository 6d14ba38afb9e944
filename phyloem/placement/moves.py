"""Placing samples, moving subtrees, and the probability of each subtree's position."""

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import inline_subroutine, lean_kernel
from phyloem.placement.mutation_tree import (
    CHILD_COUNT,
    FIRST_MUTATION,
    IS_INACTIVE,
    MUTATION_COUNT,
    MUTATION_TOP,
    NEXT_ON_BRANCH,
    PARENT,
    ROOT,
    SITE,
    SITE_COUNT,
    MutationTree,
    add_mutation,
    attach_node,
    create_node,
    detach_node,
    dissolve_node,
    prune_subtree,
    push_mutation,
    take_mutations,
)
from phyloem.placement.query import Query, list_mismatches, load_query
from phyloem.placement.scoring import (
    AT_NODE,
    CANDIDATE_COUNT,
    COST,
    MIN_GAIN,
    NEUTRAL_ABOVE,
    SPLIT,
    TARGET,
    Scores,
    add_candidates,
    compute_mutation_change,
    reset_candidates,
)

# A position is competitive if it costs at most this much more than the best: about two mutations.
MAX_COMPETITIVE_COST = 25.0


@lean_kernel
def place_nodes(
    tree: MutationTree, query: Query, scores: Scores, nodes: NDArray, noise: NDArray, collapses: bool
) -> int:
    """Insert each of `nodes` that is a new tip, and prune and regraft the others that are active.

    noise : added to the costs of successive candidates, cyclically
    collapses : dissolve an inner node whose branch is left without a mutation

    Returns the number of nodes that were processed, which is lower than all if `tree.mutations` is full.
    """
    n_tips, root, noise_index = len(query.runs.offsets) - 1, tree.counters[ROOT], 0
    for position in range(len(nodes)):
        node, anchor = nodes[position], root
        parent = tree.nodes[node, PARENT]
        if tree.counters[MUTATION_TOP] + len(query.masks) > len(tree.mutations):
            return position
        if tree.nodes[node, IS_INACTIVE] or (parent < 0 and node >= n_tips):
            continue
        if parent >= 0 and tree.nodes[parent, CHILD_COUNT] == 1:
            continue
        if parent >= 0 and node < n_tips and tree.nodes[parent, CHILD_COUNT] > 2 and not _has_homoplasy(tree, node):
            continue
        load_query(tree, query, node)
        if parent >= 0:
            anchor = prune_subtree(tree, node)
        reset_candidates(scores, node)
        best, min_cost, row, origin = 0, np.inf, 0, anchor
        while True:
            add_candidates(tree, query, scores, anchor)
            while row < scores.counters[CANDIDATE_COUNT]:
                cost, noise_index = scores.candidates[row, COST] + noise[noise_index], (noise_index + 1) % len(noise)
                if cost < min_cost - MIN_GAIN:
                    best, min_cost = row, cost
                row += 1
            if scores.candidates[best, TARGET] == anchor:
                break
            anchor = np.int64(scores.candidates[best, TARGET])
        _regraft_query(tree, query, scores, node, anchor, np.int64(scores.candidates[best, SPLIT]))
        competitive_count = 0
        for row in range(scores.counters[CANDIDATE_COUNT]):
            competitive_count += scores.candidates[row, COST] < scores.candidates[best, COST] + MAX_COMPETITIVE_COST
        # A node with one candidate is cheap to score, so it stays active.
        tree.nodes[node, IS_INACTIVE] = parent >= 0 and competitive_count == 1 < scores.counters[CANDIDATE_COUNT]
        for inner in (node, origin):
            if collapses and inner > root and not tree.nodes[inner, MUTATION_COUNT]:
                dissolve_node(tree, inner)
    return len(nodes)


@inline_subroutine
def _has_homoplasy(tree: MutationTree, node: int) -> bool:
    """Whether `node` has a mutation at a site that has another. If not, no other branch is a candidate."""
    mutation = tree.nodes[node, FIRST_MUTATION]
    while mutation >= 0 and tree.sites[tree.mutations[mutation, SITE], SITE_COUNT] == 1:
        mutation = tree.mutations[mutation, NEXT_ON_BRANCH]
    return mutation >= 0


@inline_subroutine
def _regraft_query(tree: MutationTree, query: Query, scores: Scores, node: int, target: int, split: int) -> None:
    parent = target
    if split != AT_NODE:
        parent = create_node(tree)
        attach_node(tree, parent, np.int64(tree.nodes[target, PARENT]))
        detach_node(tree, target)
        attach_node(tree, target, parent)
        mutation = take_mutations(tree, target)
        while mutation >= 0:
            following = np.int64(tree.mutations[mutation, NEXT_ON_BRANCH])
            change = compute_mutation_change(tree, query, scores, mutation)[0]
            push_mutation(tree, parent if change < 0 or (change == 0 and split == NEUTRAL_ABOVE) else target, mutation)
            mutation = following
    attach_node(tree, node, parent)
    for index in range(list_mismatches(tree, query, parent)):
        site, base = query.mismatches[index, 0], query.mismatches[index, 1]
        add_mutation(tree, node, site, base, scores.best_bases[base, query.masks[site]])


@lean_kernel
def compute_placement_probabilities(
    tree: MutationTree, query: Query, scores: Scores, nodes: NDArray, probabilities: NDArray
) -> None:
    """For each of `nodes`, write its current position's share of the likelihood of all candidate positions."""
    for position in range(len(nodes)):
        node = nodes[position]
        parent = np.int64(tree.nodes[node, PARENT])
        load_query(tree, query, node)
        reset_candidates(scores, node)
        add_candidates(tree, query, scores, parent)
        current = total = 0.0
        for row in range(scores.counters[CANDIDATE_COUNT]):
            target, split = np.int64(scores.candidates[row, TARGET]), scores.candidates[row, SPLIT]
            weight = np.exp(min(scores.candidates[0, COST] - scores.candidates[row, COST], 500.0))
            # Without the query a bifurcating parent vanishes, so the branches above and below it are one.
            is_adjacent = target == parent or (split != AT_NODE and tree.nodes[target, PARENT] == parent)
            current += weight * (row == 0 or (is_adjacent and tree.nodes[parent, CHILD_COUNT] == 2))
            total += weight
        probabilities[position] = current / total
