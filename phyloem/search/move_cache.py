"""The last score of each SPR move. Successive rounds propose mostly the same moves, and reject most by a wide margin.

A move's key depends only on the clades involved, so it survives changes elsewhere in the tree.
"""

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_subroutine
from phyloem.search.parsimony import DEPTH, EXTRA_STEPS, TARGET_EDGE
from phyloem.search.spr_context import SprContext

# The columns of the direct-mapped table `SprWorkspace.move_cache`. BRANCH_COUNT is the number that were optimised.
KEY, GAIN, BRANCH_COUNT, STEPS = range(4)
ENTRIES_PER_TIP = 128
# A cached gain may be too low by this much, and by the second for each parsimony step that the move has lost since.
MARGIN, MARGIN_PER_STEP = 1.0, 3.0


def allocate_move_cache(n_tips: int) -> NDArray[np.float64]:
    return np.zeros((ENTRIES_PER_TIP * n_tips, 4))


@lean_subroutine
def compute_move_key(context: SprContext, pruned_edge: int, source_key: int, row: int) -> int:
    """Return a positive key of 52 bits, which a double holds exactly. The four moves that make one NNI share it.

    source_key : of the clade that holds the target, next to the pruning point
    """
    back, clade_keys, targets = context.tree.back, context.fitch.clade_keys, context.fitch.targets
    subtree_key = clade_keys[back[pruned_edge] // 3]
    joined_key = subtree_key ^ clade_keys[back[targets[row, TARGET_EDGE]] // 3]
    # The keys of all tips cancel, so a clade has the key of its complement.
    key = source_key * 0x2545F4914F6CDD1D + joined_key + (subtree_key * 0x5851F42D4C957F2D) * (targets[row, DEPTH] > 1)
    return key >> 12 & (1 << 52) - 1 | 1 << 51


@lean_subroutine
def get_cached_gain(context: SprContext, key: int, row: int) -> tuple[float, float]:
    """Return the move's last gain, and the most that it is likely to gain now; infinity for an unknown move."""
    cache, settings = context.workspace.move_cache, context.settings
    if not len(cache) or cache[key % len(cache), KEY] != key:
        return np.inf, np.inf
    index = key % len(cache)
    branch_count = cache[index, BRANCH_COUNT]
    margin = (
        settings.three_branch_cutoff if branch_count < 3 else settings.five_branch_cutoff if branch_count < 5 else 0.0
    )
    margin += MARGIN + MARGIN_PER_STEP * max(cache[index, STEPS] - context.fitch.targets[row, EXTRA_STEPS], 0.0)
    return cache[index, GAIN], cache[index, GAIN] + margin


@lean_subroutine
def cache_gain(context: SprContext, key: int, row: int, gain: float, branch_count: int) -> None:
    cache = context.workspace.move_cache
    if len(cache):
        index = key % len(cache)
        cache[index, KEY], cache[index, GAIN], cache[index, BRANCH_COUNT] = key, gain, branch_count
        cache[index, STEPS] = context.fitch.targets[row, EXTRA_STEPS]
