"""The cost of attaching the query to a branch: the negative log-likelihood in the limit of short branches.

With L columns, a branch with k mutations has the optimal length k / L. Its log-likelihood is then the sum of
log(rate / L) - 1 over its mutations, plus k log k.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_subroutine
from phyloem.placement.mutation_tree import (
    FIRST_AT_SITE,
    FIRST_CHILD,
    FIRST_MUTATION,
    MUTATION_COUNT,
    NEW,
    NEXT_AT_SITE,
    NEXT_ON_BRANCH,
    NODE,
    OLD,
    PARENT,
    SITE,
    SITE_COUNT,
    MutationTree,
)
from phyloem.placement.query import Query, list_mismatches

# At a site with more mutations than this, only those next to an already scored node are candidates. A distant one
# could be better only through another site, and scoring them all would take quadratic time.
MAX_FULLY_SCANNED_MUTATIONS = 64
# So that a mutation has a cost on a genome of any length, and with any noise.
MIN_MUTATION_COST = 1.0
# Costs that differ by less are tied, so that rounding does not break ties.
MIN_GAIN = 1e-6
_TABLE_SIZE = 256
# The columns of `Scores.stamps`, and the elements of `Scores.counters`.
SCORED, EVALUATED, TARGETED = range(3)
STAMP, CANDIDATE_COUNT, MISMATCH_OFFSET = range(3)
# The columns of `Scores.candidates`.
TARGET, SPLIT, COST = range(3)
# Values of SPLIT. A neutral mutation is one whose old and new bases the query both allows.
AT_NODE, NEUTRAL_BELOW, NEUTRAL_ABOVE = range(3)


class Scores(NamedTuple):
    """The cost tables, and the memoised scores of the current query.

    base_costs : (4, 16), of a mutation from a base to the best base of a state mask; 0 if the mask allows it
    best_bases : (4, 16), that base
    recurrence_costs : added to the cost of a mutation, by the number of other mutations at its site
    length_gains : the increase in k log k from one more mutation on a branch, by its number k
    site_weights : (n_sites,), multiply the costs
    node_scores : (n_nodes, 2), the cost and number of the query's mismatches with each node, less a constant
    stamps : (n_nodes, 3), equal to ``counters[STAMP]`` where the query's score, branch or target has been computed
    candidates : (capacity, 3), distinct placements
    """

    base_costs: NDArray[np.float64]
    best_bases: NDArray[np.int64]
    recurrence_costs: NDArray[np.float64]
    length_gains: NDArray[np.float64]
    site_weights: NDArray[np.float64]
    node_scores: NDArray[np.float64]
    stamps: NDArray[np.int64]
    path: NDArray[np.int64]
    candidates: NDArray[np.float64]
    counters: NDArray[np.int64]

    @classmethod
    def from_sizes(cls, n_nodes: int, n_sites: int) -> "Scores":
        counts = np.arange(_TABLE_SIZE + 1)
        return cls(
            np.zeros((4, 16)),
            np.zeros((4, 16), np.int64),
            np.zeros(_TABLE_SIZE),
            np.diff(counts * np.log(counts.clip(1))),
            np.ones(n_sites),
            np.empty((n_nodes, 2)),
            np.zeros((n_nodes, 3), np.int64),
            np.empty(n_nodes, np.int64),
            np.empty((2 * n_nodes, 3)),
            np.zeros(3, np.int64),
        )


@lean_subroutine
def get_site_cost(tree: MutationTree, scores: Scores, site: int) -> float:
    return scores.recurrence_costs[min(tree.sites[site, SITE_COUNT], _TABLE_SIZE - 1)]


@lean_subroutine
def get_length_gain(scores: Scores, mutation_count: int) -> float:
    return scores.length_gains[min(mutation_count, _TABLE_SIZE - 1)]


@lean_subroutine
def compute_mutation_change(tree: MutationTree, query: Query, scores: Scores, mutation: int) -> tuple[float, int]:
    """Return the changes in the cost and in the number of the query's mismatches from above `mutation` to below."""
    site = tree.mutations[mutation, SITE]
    old, new, mask = tree.mutations[mutation, OLD], tree.mutations[mutation, NEW], np.int64(query.masks[site])
    count_change = (mask >> old & 1) - (mask >> new & 1)
    cost_change = scores.base_costs[new, mask] - scores.base_costs[old, mask]
    if count_change:
        cost_change += count_change * get_site_cost(tree, scores, site)
    return cost_change * scores.site_weights[site], count_change


@lean_subroutine
def _score_node(tree: MutationTree, query: Query, scores: Scores, node: int) -> None:
    depth, stamp = 0, scores.counters[STAMP]
    while node >= 0 and scores.stamps[node, SCORED] != stamp:
        scores.path[depth], node, depth = node, tree.nodes[node, PARENT], depth + 1
    cost, count = (scores.node_scores[node, 0], scores.node_scores[node, 1]) if node >= 0 else (0.0, 0.0)
    for index in range(depth - 1, -1, -1):
        node = scores.path[index]
        mutation = np.int64(tree.nodes[node, FIRST_MUTATION] if tree.nodes[node, PARENT] >= 0 else -1)
        while mutation >= 0:
            cost_change, count_change = compute_mutation_change(tree, query, scores, mutation)
            cost, count = cost + cost_change, count + count_change
            mutation = np.int64(tree.mutations[mutation, NEXT_ON_BRANCH])
        scores.node_scores[node, 0], scores.node_scores[node, 1], scores.stamps[node, SCORED] = cost, count, stamp


@lean_subroutine
def _compute_length_term(count: float) -> float:
    return count * np.log(count) if count > 1 else 0.0


@lean_subroutine
def _add_branch_candidate(tree: MutationTree, query: Query, scores: Scores, node: int) -> None:
    """Add the best placement on the branch above `node`, unless it is already a candidate."""
    stamp, parent = scores.counters[STAMP], np.int64(tree.nodes[node, PARENT])
    if scores.stamps[node, EVALUATED] == stamp:
        return
    scores.stamps[node, EVALUATED], upper = stamp, parent if parent >= 0 else node
    _score_node(tree, query, scores, upper)
    cost, count = scores.node_scores[upper, 0], scores.node_scores[upper, 1] + scores.counters[MISMATCH_OFFSET]
    if cost == np.inf:
        return
    total = np.int64(tree.nodes[node, MUTATION_COUNT] if parent >= 0 else 0)
    above, neutral, mutation = 0, 0, np.int64(tree.nodes[node, FIRST_MUTATION] if total else -1)
    while mutation >= 0:
        cost_change, count_change = compute_mutation_change(tree, query, scores, mutation)
        if cost_change < 0:
            cost, count, above = cost + cost_change, count + count_change, above + 1
        neutral += cost_change == 0
        mutation = np.int64(tree.mutations[mutation, NEXT_ON_BRANCH])
    # The length terms are convex, so the neutral mutations all go to the side that has more of the others.
    split = NEUTRAL_ABOVE if above > total - above - neutral else NEUTRAL_BELOW
    above += neutral * (split == NEUTRAL_ABOVE)
    cost += _compute_length_term(1.0 * total) - _compute_length_term(1.0 * above)
    cost -= _compute_length_term(1.0 * (total - above)) + _compute_length_term(count)
    is_inner = tree.nodes[node, FIRST_CHILD] >= 0 or parent < 0
    if not above or (above == total and is_inner):
        node, split = node if above == total and is_inner else parent, AT_NODE  # type: ignore[assignment]
        if scores.stamps[node, TARGETED] == stamp:
            return
        scores.stamps[node, TARGETED] = stamp
    row = scores.counters[CANDIDATE_COUNT]
    scores.candidates[row, TARGET], scores.candidates[row, SPLIT], scores.candidates[row, COST] = node, split, cost
    scores.counters[CANDIDATE_COUNT] += 1


@lean_subroutine
def reset_candidates(scores: Scores, node: int) -> None:
    """Start the query `node`, whose own subtree is excluded."""
    scores.counters[STAMP] += 1
    scores.counters[CANDIDATE_COUNT] = 0
    scores.stamps[node, SCORED] = scores.stamps[node, EVALUATED] = scores.counters[STAMP]
    scores.node_scores[node, 0], scores.node_scores[node, 1] = np.inf, 0.0


@lean_subroutine
def add_candidates(tree: MutationTree, query: Query, scores: Scores, anchor: int) -> None:
    """Add the branch of `anchor`, and every branch with a mutation that resolves one of the query's mismatches there.

    The path from `anchor` to any placement with fewer mismatches has such a mutation.
    """
    nodes, mutations, sites, _ = tree
    mismatch_count, stamp = list_mismatches(tree, query, anchor), scores.counters[STAMP]
    _score_node(tree, query, scores, anchor)
    scores.counters[MISMATCH_OFFSET] = mismatch_count - int(scores.node_scores[anchor, 1])
    _add_branch_candidate(tree, query, scores, anchor)
    for index in range(mismatch_count):
        site = query.mismatches[index, 0]
        mask, mutation = query.masks[site], sites[site, FIRST_AT_SITE]
        while mutation >= 0:
            node = np.int64(mutations[mutation, NODE])
            if (mask >> mutations[mutation, OLD] ^ mask >> mutations[mutation, NEW]) & 1 and (
                sites[site, SITE_COUNT] <= MAX_FULLY_SCANNED_MUTATIONS
                or scores.stamps[nodes[node, PARENT], SCORED] == stamp
            ):
                _add_branch_candidate(tree, query, scores, node)
            mutation = mutations[mutation, NEXT_AT_SITE]
