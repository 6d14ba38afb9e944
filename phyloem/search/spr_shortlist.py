"""Choosing among a pruned subtree's regraft targets by their parsimony scores."""

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_subroutine
from phyloem.search.half_edge_tree import get_other_half_edges
from phyloem.search.parsimony import CHANGED_SITES, DEPTH, EXTRA_STEPS, PARENT_ROW, TARGET_EDGE
from phyloem.search.spr_context import Pruning, SprContext, SprMove

# The bits of `SprWorkspace.flags`. The target gets a likelihood; the targets beyond it get one too; only branches of
# negligible length separate it from the pruning point; `SprSettings.skips_dominated` excludes it.
SCORED, EXPAND, SAME_POLYTOMY, DOMINATED = 1, 2, 4, 8


@lean_subroutine
def get_uniform(uniforms: NDArray[np.float64], index: int) -> float:
    return uniforms[index % len(uniforms)]


@lean_subroutine
def choose_move_by_parsimony(context: SprContext, pruning: Pruning) -> SprMove:
    """Choose the target with the fewest parsimony steps, breaking ties at random. Lengths are not optimised."""
    targets, lengths = context.fitch.targets, context.tree.lengths
    best_row, min_key = 0, 0.0
    for row in range(1, pruning.n_targets):
        key = targets[row, EXTRA_STEPS] + get_uniform(context.workspace.uniforms, pruning.random_offset + row) - 0.5
        if key < min_key:
            best_row, min_key = row, key
    left_edge, right_edge = get_other_half_edges(pruning.edge)
    graft_lengths = lengths[pruning.edge], lengths[left_edge], lengths[right_edge]
    merged_length = lengths[left_edge] + lengths[right_edge]
    return SprMove(
        best_row, graft_lengths, graft_lengths, merged_length, float(-targets[best_row, EXTRA_STEPS]), np.nan
    )


@lean_subroutine
def shortlist_targets(context: SprContext, pruning: Pruning) -> bool:
    """Flag the targets that get a likelihood. Returns whether there are any."""
    tree, fitch, partials, workspace, settings = context
    targets, flags, sort_keys, has_targets = fitch.targets, workspace.flags, workspace.sort_keys, False
    negligible_length = 0.2 * partials.limits[1] * (settings.max_nni_parsimony_z < np.inf)
    left_edge, right_edge = get_other_half_edges(pruning.edge)
    flags[0], sort_keys[0] = SAME_POLYTOMY, np.inf
    for row in range(1, pruning.n_targets):
        parent_row, uniform = targets[row, PARENT_ROW], get_uniform(workspace.uniforms, pruning.random_offset + row)
        crossed_edge = targets[parent_row, TARGET_EDGE]
        if not parent_row:
            crossed_edge = left_edge if tree.back[left_edge] // 3 == targets[row, TARGET_EDGE] // 3 else right_edge
        flags[row] = flags[parent_row] & SAME_POLYTOMY * (tree.lengths[crossed_edge] < negligible_length)
        sort_keys[row] = np.inf
        # Within a polytomy, a move that changes no site's parsimony score rarely changes the likelihood,
        # so only a random sample of such moves is considered.
        if flags[row] and not targets[row, CHANGED_SITES] and uniform > 0.1 / targets[row, DEPTH] ** 2:
            continue
        if settings.skips_dominated and parent_row and 0 < targets[row, CHANGED_SITES] == targets[row, EXTRA_STEPS]:
            flags[row] |= DOMINATED
            continue
        z_score = (targets[row, EXTRA_STEPS] - 0.5) / np.sqrt(targets[row, CHANGED_SITES] + 1.0)
        if not parent_row and z_score < settings.max_nni_parsimony_z:
            flags[row], has_targets = flags[row] | SCORED, True
        elif z_score < settings.max_parsimony_z:
            sort_keys[row] = targets[row, EXTRA_STEPS] + uniform + 0.05 * targets[row, DEPTH]
    for _ in range(settings.shortlist_size):
        best_row = 0
        for row in range(pruning.n_targets):
            best_row = row if sort_keys[row] < sort_keys[best_row] else best_row
        if not best_row:
            break
        sort_keys[best_row], has_targets = np.inf, True
        flags[best_row] |= SCORED
    return has_targets
