"""Scoring shortlisted regraft targets by likelihood, with only the adjacent branches optimised (lazy SPR)."""

from typing import NamedTuple

import numpy as np

from phyloem.jit import lean_subroutine
from phyloem.search.branch_length import compute_log_likelihood, optimise_branch_length
from phyloem.search.half_edge_tree import get_other_half_edges
from phyloem.search.move_cache import cache_gain, compute_move_key, get_cached_gain
from phyloem.search.parsimony import CHANGED_SITES, DEPTH, PARENT_ROW, TARGET_EDGE, get_upstream_edges
from phyloem.search.partials import SPR_RADIUS, Branch, get_branch, reorient_partials, update_partials
from phyloem.search.spr_context import LengthTriple, Pruning, SprContext, SprMove
from phyloem.search.spr_shortlist import DOMINATED, EXPAND, SCORED, get_uniform

# The three branches of one node.
Triplet = tuple[Branch, Branch, Branch]


class Regraft(NamedTuple):
    """The five branches around a regrafted subtree.

    graft : from the regrafted node to the subtree, to the target's upstream end, and to its other end
    upstream : from the upstream node to the regrafted node, the source edge and the sibling edge
    """

    graft: Triplet
    upstream: Triplet


@lean_subroutine
def choose_move_by_likelihood(context: SprContext, pruning: Pruning) -> SprMove:
    """Score the flagged targets in preorder, and choose one or the current position by the Gumbel-max rule.

    No likelihood is computed until a target needs one, which with a move cache is often never.
    """
    tree, fitch, partials, workspace, settings = context
    targets, flags, n_neighbour_rows = fitch.targets, workspace.flags, len(workspace.neighbour_log_likelihoods)
    min_gain = 0.005 + 3e-7 / partials.limits[1]  # above the rounding error, which grows with the site count
    left_edge, right_edge = get_other_half_edges(pruning.edge)
    current = get_branch(tree, pruning.edge), get_branch(tree, left_edge), get_branch(tree, right_edge)
    merged_length, is_merged_optimised = current[1].length + current[2].length, settings.temperature > 0
    chosen_row, chosen, chosen_gain, best_gain, best_key = 0, Regraft(current, current), 0.0, 0.0, 0.0
    current_log_likelihood, is_oriented, n_neighbours, source_key, move_key = pruning.log_likelihood, False, 0, 0, 0
    for row in range(pruning.n_targets):
        is_nni = targets[row, DEPTH] == 1
        source_key = fitch.clade_keys[targets[row, TARGET_EDGE] // 3] if is_nni else source_key
        is_expanded = flags[targets[row, PARENT_ROW]] & EXPAND and not flags[row] & DOMINATED
        if row and not (flags[row] & SCORED or is_expanded):
            continue
        uniform = get_uniform(workspace.uniforms, pruning.random_offset + 7 * row)
        gumbel_noise = -np.log(-np.log(uniform)) * settings.temperature if settings.temperature else 0.0
        if row:
            move_key = compute_move_key(context, pruning.edge, source_key, row)
            gain, max_gain = get_cached_gain(context, move_key, row)
        else:
            best_key, gain, max_gain = gumbel_noise, -np.inf, -np.inf if len(workspace.move_cache) else np.inf
        is_needed, is_complete, regraft = max_gain + gumbel_noise > best_key, False, chosen
        if is_needed and not is_oriented:
            reorient_partials(tree, partials, pruning.edge, fitch.stack)
            is_oriented, workspace.path_rows[:] = True, 0
            if np.isnan(current_log_likelihood):
                graft, current_log_likelihood, _ = _optimise_triplet(context, current, -np.inf, settings.tolerance)
                chosen = Regraft(graft, current)
            if n_neighbour_rows:
                n_neighbours = _record_neighbour(context, n_neighbours, row)
        if is_needed and row:
            if not (is_nni or is_merged_optimised):
                merged_length = optimise_branch_length(
                    partials, current[1].slot, current[2].slot, merged_length, settings.min_newton_gain
                )
                is_merged_optimised = True
            cutoff = current_log_likelihood + best_key - gumbel_noise - settings.three_branch_cutoff
            regraft, log_likelihood, branch_count = _score_target(
                context, pruning.edge, row, merged_length, cutoff, current_log_likelihood + best_gain
            )
            gain, is_complete = log_likelihood - current_log_likelihood, branch_count > 1
            cache_gain(context, move_key, row, gain, branch_count)
        if gain > -settings.expansion_cutoff and targets[row, CHANGED_SITES]:
            flags[row] |= EXPAND
        if not is_complete:
            continue
        if n_neighbours < n_neighbour_rows:
            n_neighbours = _record_neighbour(context, n_neighbours, row)
        if gain + gumbel_noise - min_gain > best_key:
            chosen_row, chosen, chosen_gain, best_key = row, regraft, gain, gain + gumbel_noise
        best_gain = max(best_gain, gain)
    lengths = _get_lengths(chosen.graft), _get_lengths(chosen.upstream)
    return SprMove(chosen_row, *lengths, merged_length, chosen_gain, current_log_likelihood + chosen_gain)


@lean_subroutine
def _score_target(
    context: SprContext, pruned_edge: int, row: int, merged_length: float, cutoff: float, best_log_likelihood: float
) -> tuple[Regraft, float, int]:
    """Return the branches and the log-likelihood of the move to `row`, and how many branches were optimised.

    That is one if the log-likelihood is then below `cutoff`, five if it nears `best_log_likelihood`, and else three.
    """
    targets, settings = context.fitch.targets, context.settings
    is_nni = targets[row, DEPTH] == 1
    if is_nni:
        graft, upstream = _update_interchange(context, pruned_edge, row)
    else:
        graft, upstream = _update_path(context, pruned_edge, row, merged_length)
    graft, log_likelihood, is_complete = _optimise_triplet(context, graft, cutoff, settings.tolerance)
    regraft = Regraft((graft[2], graft[0], graft[1]) if is_nni else graft, upstream)
    if not is_complete:
        return regraft, log_likelihood, 1
    if log_likelihood <= best_log_likelihood - settings.five_branch_cutoff:
        return regraft, log_likelihood, 3
    # A move that changes no site's parsimony score gains almost nothing from the other two branches.
    if targets[row, CHANGED_SITES] or len(context.workspace.neighbour_log_likelihoods):
        regraft, log_likelihood = _optimise_five_branches(context, regraft, log_likelihood, best_log_likelihood)
    return regraft, log_likelihood, 5


@lean_subroutine
def _update_interchange(context: SprContext, pruned_edge: int, row: int) -> Regraft:
    """Compute the upstream partials of the NNI in `row`, and return its branches, with the inner one first in `graft`.

    All five keep their lengths, so the four moves that make one NNI have the same score.
    """
    (subtree, middle, target), (spare, source, sibling) = _get_target_branches(context, pruned_edge, row, 0.0)
    tree, (source_edge, inner_edge) = context.tree, get_other_half_edges(pruned_edge)
    if tree.back[source_edge] // 3 != source.slot:
        source_edge, inner_edge = inner_edge, source_edge
    source, context.workspace.path_rows[1] = get_branch(tree, source_edge), 0
    update_partials(context.partials, source, sibling, middle.slot)
    graft = Branch(middle.slot, tree.lengths[inner_edge]), Branch(target.slot, 2 * target.length), subtree
    return Regraft(graft, (spare, source, sibling))


@lean_subroutine
def _update_path(context: SprContext, pruned_edge: int, row: int, merged_length: float) -> Regraft:
    """Compute the upstream partials that are missing on the path to the target in `row`, and return its branches."""
    targets, path_rows = context.fitch.targets, context.workspace.path_rows
    end_depth = depth = targets[row, DEPTH]
    while depth and path_rows[depth] != row:
        path_rows[depth], row, depth = row, targets[row, PARENT_ROW], depth - 1
    while True:
        depth += 1
        graft, upstream = regraft = _get_target_branches(context, pruned_edge, path_rows[depth], merged_length)
        update_partials(context.partials, upstream[1], upstream[2], graft[1].slot)
        if depth == end_depth:
            return regraft


@lean_subroutine
def _get_lengths(triplet: Triplet) -> LengthTriple:
    return triplet[0].length, triplet[1].length, triplet[2].length


@lean_subroutine
def _get_target_branches(context: SprContext, pruned_edge: int, row: int, merged_length: float) -> Regraft:
    """The branches around the subtree when it is regrafted at the midpoint of the target in `row`."""
    (back, lengths), targets = context.tree, context.fitch.targets
    target_edge, depth = targets[row, TARGET_EDGE], targets[row, DEPTH]
    first_depth_slot, half_length = len(back) // 3, lengths[target_edge] / 2
    source_edge, sibling_edge = get_upstream_edges(context.tree, targets, pruned_edge, row)
    if depth == 1:
        source = Branch(source_edge // 3, merged_length)
    else:
        source = Branch(first_depth_slot + depth - 1, lengths[source_edge])
    subtree, sibling = get_branch(context.tree, pruned_edge), get_branch(context.tree, sibling_edge)
    return Regraft(
        (subtree, Branch(first_depth_slot + depth, half_length), Branch(back[target_edge] // 3, half_length)),
        (Branch(first_depth_slot + SPR_RADIUS + 1, half_length), source, sibling),
    )


@lean_subroutine
def _optimise_triplet(
    context: SprContext, triplet: Triplet, cutoff: float, tolerance: float
) -> tuple[Triplet, float, bool]:
    """Optimise the three branches of a node in turn, until a cycle gains less than `tolerance`.

    Returns the branches, the log-likelihood, and True. If the log-likelihood is below `cutoff` after the first
    branch, it stops there and returns False, with the branches rotated by one.
    """
    partials, min_newton_gain = context.partials, context.settings.min_newton_gain
    scratch_slot, log_likelihood, cycle_start = len(partials.orientations), 0.0, 0.0
    for step in range(12):
        update_partials(partials, triplet[1], triplet[2], scratch_slot)
        length = optimise_branch_length(partials, scratch_slot, triplet[0].slot, triplet[0].length, min_newton_gain)
        if not step or step % 3 == 2:
            log_likelihood = compute_log_likelihood(partials)
        triplet = triplet[1], triplet[2], Branch(triplet[0].slot, length)
        if not step and log_likelihood < cutoff:
            return triplet, log_likelihood, False
        if step % 3 == 2 and log_likelihood - cycle_start < tolerance:
            break
        cycle_start = log_likelihood if step % 3 == 2 or not step else cycle_start
    return triplet, log_likelihood, True


@lean_subroutine
def _optimise_five_branches(
    context: SprContext, regraft: Regraft, log_likelihood: float, best_log_likelihood: float
) -> tuple[Regraft, float]:
    """Optimise the upstream node's branches and the regrafted node's alternately, as an unbiased NNI score needs.

    Stops when a cycle gains less than the tolerance, or less than the remaining deficit to `best_log_likelihood`.
    """
    partials, (graft, upstream) = context.partials, regraft
    spare_slot = upstream[0].slot
    for _ in range(3):
        cycle_start = log_likelihood
        update_partials(partials, graft[0], graft[2], spare_slot)
        upstream = Branch(spare_slot, graft[1].length), upstream[1], upstream[2]
        upstream = _optimise_triplet(context, upstream, -np.inf, np.inf)[0]
        update_partials(partials, upstream[1], upstream[2], spare_slot)
        graft, log_likelihood, _ = _optimise_triplet(context, (graft[0], upstream[0], graft[2]), -np.inf, np.inf)
        if log_likelihood - cycle_start < max(context.settings.tolerance, best_log_likelihood - log_likelihood):
            break
    return Regraft(graft, upstream), log_likelihood


@lean_subroutine
def _record_neighbour(context: SprContext, index: int, row: int) -> int:
    """Store the last evaluation as neighbour `index`, whose target is in `row`, and return the next index."""
    workspace = context.workspace
    for pattern in range(workspace.neighbour_log_likelihoods.shape[1]):
        workspace.neighbour_log_likelihoods[index, pattern] = context.partials.log_likelihoods.flat[pattern]
    workspace.neighbour_rows[index], workspace.neighbour_rows[index + 1] = row, -1
    return index + 1
