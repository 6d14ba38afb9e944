"""Runs the pruning kernels on many components in one call, so that a thread needs the GIL once for all of them.

A *segment* is one component on one chunk of its patterns.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.adjoints import accumulate_statistics
from phyloem.engine.kernel_arguments import (
    AdjointStack,
    MessageBuffers,
    PatternLikelihoods,
    ProcessTables,
    RepeatGraph,
    StatisticsBuffers,
)
from phyloem.engine.lanes import States
from phyloem.engine.partials import compute_root_log_likelihoods, update_partials
from phyloem.jit import lean_kernel, lean_subroutine


class Segments(NamedTuple):
    """The site repeats of several segments, concatenated.

    rows : (n_segments, 4): the component, the number of patterns, and the start in `child_entries` and among the pairs
    entry_offsets : (n_segments, n_nodes + 1); root_entries : (n_pairs,)
    child_entries : of at least the segments that a kernel is to run
    """

    rows: NDArray[np.int64]
    children: NDArray[np.int64]
    entry_offsets: NDArray[np.int64]
    child_entries: NDArray[np.uint16]
    root_entries: NDArray[np.uint16]
    tip_partials: NDArray[np.float64]


class SegmentBuffers(NamedTuple):
    """Scratch space for the largest segment.

    pattern_values : (2, n_patterns, 1), for the posteriors and the factors of `PatternLikelihoods`
    unit_weight, zeros : (1,) and (n_patterns,), the component's weight and the invariant class
    """

    messages: MessageBuffers
    pattern_values: NDArray[np.float64]
    unit_weight: NDArray[np.float64]
    zeros: NDArray[np.float64]


class SegmentStatistics(NamedTuple):
    """The fields of `StatisticsBuffers` for each segment, except that all segments add to the same `gradients`.

    slots : (n_segments, n_nodes); root_counts : (n_segments, lanes); dwell : (n_segments, n_nodes, 1, lanes)
    sums : (n_segments, 3, n_nodes, 1)
    """

    slots: NDArray[np.int64]
    gradients: NDArray[np.float64]
    root_counts: NDArray[np.float64]
    dwell: NDArray[np.float64]
    sums: NDArray[np.float64]


@lean_subroutine
def _select_segment(
    segments: Segments, index: int, process: ProcessTables, buffers: SegmentBuffers, log_likelihoods: NDArray
) -> tuple[RepeatGraph, ProcessTables, PatternLikelihoods]:
    row = segments.rows[index]
    first, end, offsets, size = row[0], row[0] + 1, segments.entry_offsets[index], row[1]
    graph = RepeatGraph(
        segments.children, offsets, segments.child_entries[row[2] : row[2] + offsets[-1]], segments.tip_partials
    )
    tables = ProcessTables(
        process.tables,
        process.table_indices[first:end],
        process.expm1_eigenvalues[first:end],
        process.times[first:end],
        process.root[first:end],
        process.widths,
    )
    patterns = PatternLikelihoods(
        segments.root_entries[row[3] : row[3] + size],
        log_likelihoods[row[3] : row[3] + size],
        buffers.pattern_values[0],
        buffers.pattern_values[1],
    )
    return graph, tables, patterns


@lean_kernel
def compute_segment_likelihoods(
    states: States,
    segments: Segments,
    start: int,
    end: int,
    process: ProcessTables,
    buffers: SegmentBuffers,
    log_likelihoods: NDArray,
) -> None:
    """Fill the (n_pairs,) `log_likelihoods` of the segments from `start` to `end`."""
    for index in range(start, end):
        graph, tables, patterns = _select_segment(segments, index, process, buffers, log_likelihoods)
        update_partials(states, graph, tables, buffers.messages)
        compute_root_log_likelihoods(
            states, graph.entry_offsets[-2], tables.root, buffers.messages, buffers.unit_weight, buffers.zeros, patterns
        )


@lean_kernel
def accumulate_segment_statistics(
    states: States,
    segments: Segments,
    start: int,
    end: int,
    process: ProcessTables,
    buffers: SegmentBuffers,
    log_likelihoods: NDArray,
    pair_weights: NDArray,
    clade_only: bool,
    stack: AdjointStack,
    output: SegmentStatistics,
) -> None:
    """Run the E-step of the segments from `start` to `end`. `log_likelihoods` is scratch space."""
    for index in range(start, end):
        compute_segment_likelihoods(states, segments, index, index + 1, process, buffers, log_likelihoods)
        graph, tables, patterns = _select_segment(segments, index, process, buffers, log_likelihoods)
        first_pair = segments.rows[index, 3]
        weights = pair_weights[first_pair : first_pair + len(patterns.root_entries)]
        for pattern in range(len(weights)):
            if weights[pattern] == 0:  # the likelihood of such a pair may be 0
                patterns.factors[pattern, 0] = 0.0
        statistics = StatisticsBuffers(
            output.slots[index : index + 1],
            output.gradients,
            output.root_counts[index : index + 1],
            output.dwell[index : index + 1],
            output.sums[index],
        )
        accumulate_statistics(states, graph, tables, buffers.messages, patterns, weights, clade_only, stack, statistics)
