"""Summing over site patterns across the threads that share one SPR search.

Each thread runs the whole kernel on its own range of patterns, and obtains the same totals, so all choose the same
moves. Sums are formed per fixed shard and added in shard order, which makes them independent of the thread count.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from phyloem.engine.simd import WORD, allocate_aligned, emit_data_pointer, intrinsic
from phyloem.jit import lean_subroutine

BLOCKS_PER_SHARD = 8
# The columns of `Reduction.counters`. They lie in separate cache lines, since other threads poll the first.
EPOCH, REMAINING_SPINS, COUNTER_ROW_SIZE = 0, 8, 16


class Reduction(NamedTuple):
    """The shared state of an all-reduce with a spin barrier.

    shard_sums : (2, n_shards, 2), double-buffered by the parity of the epoch
    counters : (n_threads, COUNTER_ROW_SIZE): the number of barriers that each thread has reached, and the number of
        polls that it may still spend. At 0 it stops waiting, and the results of the kernel call are invalid.
    thread_index : the row of `counters` that this thread writes
    """

    shard_sums: NDArray[np.float64]
    counters: NDArray[np.int64]
    thread_index: int

    @classmethod
    def allocate(cls, n_blocks: int, n_threads: int = 1, max_spins: int = 1) -> "Reduction":
        counters = allocate_aligned((n_threads, COUNTER_ROW_SIZE), np.int64)
        counters[:, EPOCH], counters[:, REMAINING_SPINS] = 0, max_spins
        return cls(np.zeros((2, -(-n_blocks // BLOCKS_PER_SHARD), 2)), counters, 0)


@intrinsic
def _load_acquire(_: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(emit_data_pointer(context, builder, array, args[0]), [args[1]])
        return builder.load_atomic(address, "acquire", 8, typ=WORD)

    return types.int64(array, types.intp), generate_code


@intrinsic
def _store_release(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(emit_data_pointer(context, builder, array, args[0]), [args[1]])
        builder.store_atomic(args[2], address, "release", 8)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.int64), generate_code


@lean_subroutine
def sum_shards(reduction: Reduction) -> tuple[float, float]:
    """Wait until every thread has written its shards for the current epoch, and return the two totals."""
    shard_sums, counters, thread_index = reduction
    epoch = counters[thread_index, EPOCH]
    _store_release(counters, thread_index * COUNTER_ROW_SIZE + EPOCH, epoch + 1)
    for other_index in range(len(counters)):
        while _load_acquire(counters, other_index * COUNTER_ROW_SIZE + EPOCH) <= epoch:
            if not counters[thread_index, REMAINING_SPINS]:
                break
            counters[thread_index, REMAINING_SPINS] -= 1
    first = second = 0.0
    for shard in range(shard_sums.shape[1]):
        first += shard_sums[epoch & 1, shard, 0]
        second += shard_sums[epoch & 1, shard, 1]
    return first, second
