"""Subtree pruning and regrafting (SPR). A move to an adjacent branch is a nearest-neighbour interchange (NNI)."""

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_kernel, lean_subroutine
from phyloem.search.half_edge_tree import HalfEdgeTree, get_next_half_edge, get_other_half_edges, link_half_edges
from phyloem.search.parsimony import TARGET_EDGE, get_upstream_edges, reorient_state_sets, score_regraft_targets
from phyloem.search.partials import reorient_partials
from phyloem.search.spr_context import Pruning, SprContext, SprMove
from phyloem.search.spr_scoring import choose_move_by_likelihood
from phyloem.search.spr_shortlist import choose_move_by_parsimony, shortlist_targets


@lean_kernel
def regraft_subtrees(context: SprContext, pruned_edges: NDArray[np.int64]) -> float:
    """Move the subtree across from each of `pruned_edges` to its best regraft target.

    A subtree whose node is not yet in the tree is inserted. Returns the gain in log-likelihood, or in parsimony steps.
    """
    tree, fitch, partials, workspace, settings = context
    total_gain, random_offset, optimised_edge, log_likelihood = 0.0, 0, -1, np.nan
    for pruned_edge in pruned_edges:
        is_new = tree.back[get_next_half_edge(pruned_edge)] < 0
        if is_new:
            _insert_at_first_tip(tree, pruned_edge)
        reorient_state_sets(tree, fitch, pruned_edge)
        radius = len(tree.back) if is_new else settings.radius
        n_targets = score_regraft_targets(tree, fitch, pruned_edge, radius, is_new)
        random_offset += n_targets
        is_optimised = optimised_edge // 3 == pruned_edge // 3 and optimised_edge != pruned_edge
        pruning = Pruning(pruned_edge, n_targets, random_offset, log_likelihood if is_optimised else np.nan)
        if not settings.shortlist_size:
            move = choose_move_by_parsimony(context, pruning)
        elif shortlist_targets(context, pruning) or not radius:
            move = choose_move_by_likelihood(context, pruning)
            if len(workspace.neighbour_log_likelihoods):
                continue
        else:
            continue
        total_gain, optimised_edge, log_likelihood = total_gain + move.gain, pruned_edge, move.log_likelihood
        _apply_move(context, pruned_edge, move)
        if move.row:
            reorient_state_sets(tree, fitch, pruned_edge)
            if settings.shortlist_size:
                reorient_partials(tree, partials, pruned_edge, fitch.stack)
    return total_gain


@lean_subroutine
def _insert_at_first_tip(tree: HalfEdgeTree, pruned_edge: int) -> None:
    """Link the node of `pruned_edge` into the branch of tip 0."""
    left_edge, right_edge = get_other_half_edges(pruned_edge)
    adjacent_edge = tree.back[0]
    link_half_edges(tree, left_edge, tree.back[adjacent_edge], tree.lengths[0])
    link_half_edges(tree, right_edge, adjacent_edge, tree.lengths[0])


@lean_subroutine
def _apply_move(context: SprContext, pruned_edge: int, move: SprMove) -> None:
    """Set the topology and the branch lengths of `move`, and mark the nodes at which the topology changes."""
    tree, targets, is_modified = context.tree, context.fitch.targets, context.workspace.is_modified
    left_edge, right_edge = get_other_half_edges(pruned_edge)
    left_end, right_end = tree.back[left_edge], tree.back[right_edge]
    link_half_edges(tree, pruned_edge, tree.back[pruned_edge], move.graft_lengths[0])
    if move.row:
        source_edge, sibling_edge = get_upstream_edges(tree, targets, pruned_edge, move.row)
        link_half_edges(tree, left_end, right_end, move.merged_length)
        link_half_edges(tree, source_edge, tree.back[source_edge], move.upstream_lengths[1])
        link_half_edges(tree, sibling_edge, tree.back[sibling_edge], move.upstream_lengths[2])
        is_modified[left_end // 3] = is_modified[right_end // 3] = is_modified[pruned_edge // 3] = True
        left_end = targets[move.row, TARGET_EDGE]
        right_end = tree.back[left_end]
    link_half_edges(tree, left_edge, left_end, move.graft_lengths[1])
    link_half_edges(tree, right_edge, right_end, move.graft_lengths[2])
