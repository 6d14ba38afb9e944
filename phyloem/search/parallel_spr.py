"""Running the SPR kernel on several threads, each with a range of the site patterns."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.simd import allocate_aligned
from phyloem.search.parsimony import FitchWorkspace
from phyloem.search.partials import Partials
from phyloem.search.reduction import BLOCKS_PER_SHARD, REMAINING_SPINS, Reduction
from phyloem.search.spr import regraft_subtrees
from phyloem.search.spr_context import SprContext, SprWorkspace

# In blocks x categories x states squared: 512 DNA patterns under +G4. With less, the barriers cost more than they save.
MIN_WORK_PER_THREAD = 2048
# About 0.1 s of waiting in one kernel call, which indicates that other processes occupy the cores.
MAX_SPINS = 100_000_000


class ParallelSpr:
    """Calls the kernel in parallel where that pays. The result is bitwise equal to that of a serial call."""

    def __init__(self) -> None:
        self.fitch_workspaces: list[FitchWorkspace] = []
        self.n_serial_calls_left, self.backoff_calls = 0, 4

    def regraft_subtrees(self, context: SprContext, pruned_edges: NDArray[np.int64], max_threads: int) -> float:
        n_threads = min(max_threads, _get_max_thread_count(context.partials)) if context.settings.shortlist_size else 1
        self.n_serial_calls_left = max(self.n_serial_calls_left - 1, 0)
        if n_threads < 2 or self.n_serial_calls_left:
            return regraft_subtrees(context, pruned_edges)
        contexts = self._split_context(context, n_threads)
        with ThreadPoolExecutor(n_threads - 1) as pool:
            futures = [pool.submit(regraft_subtrees, other, pruned_edges) for other in contexts[1:]]
            gain = regraft_subtrees(contexts[0], pruned_edges)
            for future in futures:
                future.result()
        tree, fitch, partials, workspace, _ = contexts[0]
        context.fitch.orientations[:] = context.partials.orientations[:] = -1
        if not partials.reduction.counters[:, REMAINING_SPINS].all():
            self.n_serial_calls_left = self.backoff_calls = 4 * self.backoff_calls
            return regraft_subtrees(context, pruned_edges)
        context.tree.back[:], context.tree.lengths[:] = tree
        context.partials.orientations[:] = partials.orientations
        context.fitch.orientations[:], context.fitch.clade_hashes[:] = fitch.orientations, fitch.clade_hashes
        context.fitch.sets[:], context.fitch.clade_keys[:] = fitch.sets, fitch.clade_keys
        context.workspace.is_modified[:], context.workspace.move_cache[:] = workspace.is_modified, workspace.move_cache
        return gain

    def _split_context(self, context: SprContext, n_threads: int) -> list[SprContext]:
        """Return a context for each thread. They share the per-pattern arrays, and own copies of all mutable others."""
        tree, fitch, partials, workspace, settings = context
        while len(self.fitch_workspaces) < n_threads:
            self.fitch_workspaces.append(FitchWorkspace.from_tip_sets(fitch.sets[: tree.n_tips], fitch.constraint))
        reduction = Reduction.allocate(len(partials.sites), n_threads, MAX_SPINS)
        bounds = np.arange(n_threads + 1) * reduction.shard_sums.shape[1] // n_threads * BLOCKS_PER_SHARD
        contexts = []
        for index, thread_fitch in enumerate(self.fitch_workspaces[:n_threads]):
            thread_fitch.orientations[:] = -1
            thread_partials = partials._replace(
                orientations=partials.orientations.copy(),
                block_ranges=partials.block_ranges.clip(bounds[index], bounds[index + 1]),
                scratch=allocate_aligned(partials.scratch.shape, np.float32),
                reduction=reduction._replace(thread_index=index),
            )
            thread_workspace = SprWorkspace._make(array.copy() for array in workspace)
            thread_fitch = thread_fitch._replace(constraint=fitch.constraint)
            contexts.append(SprContext(tree.copy(), thread_fitch, thread_partials, thread_workspace, settings))
        return contexts


def _get_max_thread_count(partials: Partials) -> int:
    work = int(np.diff(partials.block_ranges).sum()) * len(partials.states) ** 2
    return min(work // MIN_WORK_PER_THREAD, len(partials.sites) // BLOCKS_PER_SHARD)
