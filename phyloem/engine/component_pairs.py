"""Large mixtures, evaluated one component at a time on only the patterns that the component explains.

A profile mixture has hundreds of components, and each pattern's posterior is negligible under most of them. Here each
component has its own site repeats, and its messages are recomputed for the E-step, so that they stay in the cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.component_kernels import (
    SegmentBuffers,
    Segments,
    SegmentStatistics,
    accumulate_segment_statistics,
    compute_segment_likelihoods,
)
from phyloem.engine.kernel_arguments import AdjointStack, MessageBuffers
from phyloem.engine.lanes import get_bundle_shape
from phyloem.engine.process import Array, Indices, Process
from phyloem.engine.pruning import Workspace, get_tip_partials
from phyloem.engine.site_repeats import MAX_CHUNK_PATTERNS, Chunk
from phyloem.engine.statistics import Statistics
from phyloem.sequences.patterns import Patterns
from phyloem.threads import Mapper

# The most memory that the messages of one component on one chunk may take.
MAX_COMPONENT_BYTES = 64 * 2**20
# A thread's task has about this many site repeats. Each branch of a segment costs as much as the second number.
_ENTRIES_PER_TASK, _ENTRIES_PER_BRANCH = 60_000, 25
_COMPONENTS_PER_TASK = 12
_UNIT_WEIGHT, _NO_INVARIANT_CLASS = np.ones(1), np.zeros(MAX_CHUNK_PATTERNS)


class PairLikelihoods(NamedTuple):
    """P(pattern | component) is ``scaled[pair] * exp(log_scales[pattern])``.

    With invariant sites, a constant pattern has a log scale of 0.
    """

    scaled: Array
    log_scales: Array


@dataclass(frozen=True, eq=False)
class TreeData:
    """What all selections of pairs share: the data, the topology and the threads."""

    patterns: Patterns
    children: Indices
    workspace: Workspace
    mapper: Mapper

    def build_chunks(self, pattern_indices: Indices) -> list[Chunk]:
        pattern_bytes = 8 * get_bundle_shape(self.patterns.alphabet.n_states)[1] * len(self.children)
        max_size = min(MAX_CHUNK_PATTERNS, max(MAX_COMPONENT_BYTES // pattern_bytes, 1))
        count = -(-len(pattern_indices) // max_size)
        pieces = np.array_split(pattern_indices, count) if count > 1 else [pattern_indices] * count
        return [Chunk.from_patterns(self.patterns, self.children, piece) for piece in pieces]


class ComponentPairs:
    """A set of (component, pattern) pairs, sorted by component. The alphabet must have more than four states.

    pair_patterns : (n_pairs,); pair_counts : (n_components,)
    log_offsets : (n_patterns,), added to the log-likelihoods in place of the pairs that are left out
    """

    def __init__(self, data: TreeData, chunks_by_component: Sequence[list[Chunk]]) -> None:
        self.data, self.chunks_by_component = data, chunks_by_component
        self.pair_counts = np.array([sum(len(chunk.patterns) for chunk in chunks) for chunks in chunks_by_component])
        self.pair_starts = [0, *self.pair_counts.cumsum().tolist()]
        pattern_indices = [chunk.patterns for chunks in chunks_by_component for chunk in chunks]
        self.pair_patterns = np.concatenate([np.zeros(0, np.int64), *pattern_indices])
        self.log_offsets = np.zeros(len(data.patterns.weights))
        self._last_result: tuple[list[bytes], PairLikelihoods] | None = None

    @cached_property
    def _chunks(self) -> list[Chunk]:
        """The chunk of each segment."""
        return list(chain.from_iterable(self.chunks_by_component))

    @cached_property
    def _tasks(self) -> list[tuple[int, int]]:
        """An even number of ranges of segments, of similar cost. They do not depend on the threads."""
        branch_cost = _ENTRIES_PER_BRANCH * 2 * len(self.data.children)
        costs = np.cumsum([len(chunk.child_entries) + branch_cost for chunk in self._chunks])
        task_count = 2 * int(-(-costs[-1] // (2 * _ENTRIES_PER_TASK)))
        bounds = np.searchsorted(costs, np.arange(task_count + 1) * costs[-1] // task_count, "right")
        return list(pairwise(np.unique(bounds).tolist()))

    @cached_property
    def _segments(self) -> Segments:
        """Without `child_entries`, a copy of which would double the memory of a large selection."""
        entry_offsets = np.array([chunk.entry_offsets for chunk in self._chunks])
        sizes = np.array([len(chunk.patterns) for chunk in self._chunks])
        entry_starts, pair_starts = (counts.cumsum() - counts for counts in (entry_offsets[:, -1], sizes))
        for start, end in self._tasks:
            entry_starts[start:end] -= entry_starts[start]
        components = np.arange(len(self.pair_counts)).repeat(list(map(len, self.chunks_by_component)))
        return Segments(
            np.column_stack([components, sizes, entry_starts, pair_starts]),
            self.data.children,
            entry_offsets,
            np.empty((0, 2), np.uint16),
            np.concatenate([chunk.root_entries for chunk in self._chunks]),
            get_tip_partials(self.data.patterns.alphabet),
        )

    def _gather_segments(self, task: tuple[int, int]) -> Segments:
        """Return `_segments` with the `child_entries` of one of `_tasks`."""
        child_entries = np.concatenate([chunk.child_entries for chunk in self._chunks[slice(*task)]])
        return self._segments._replace(child_entries=child_entries)

    def _get_buffers(self, n_states: int) -> SegmentBuffers:
        """The calling thread's scratch space."""
        workspace, entry_count = self.data.workspace, int(self._segments.entry_offsets[:, -1].max())
        messages = MessageBuffers(
            workspace.get_lanes("component messages", n_states, 1, entry_count),
            np.empty((1, entry_count), np.int64),
            workspace.get_lanes("scratch", n_states, 3, n_states),
        )
        return SegmentBuffers(messages, np.empty((2, MAX_CHUNK_PATTERNS, 1)), _UNIT_WEIGHT, _NO_INVARIANT_CLASS)

    def compute_pair_likelihoods(self, process: Process) -> PairLikelihoods:
        """The weights do not affect the result, so the last one is reused while only they change."""
        arrays = process.lengths, process.rates, process.root, process.eigensystem.matrix, process.matrix_index
        key = [np.asarray(values, float).tobytes() for values in (*arrays, process.invariant > 0)]
        if (last_result := self._last_result) and last_result[0] == key:
            return last_result[1]
        tables, values = process.build_tables(self.data.children), np.empty(len(self.pair_patterns))

        def run_task(task: tuple[int, int]) -> None:
            buffers = self._get_buffers(process.n_states)
            compute_segment_likelihoods(process.states, self._gather_segments(task), *task, tables, buffers, values)

        list(self.data.mapper(run_task, self._tasks))
        log_scales = np.where(self.data.patterns.constant_states.any(1) & (process.invariant > 0), 0.0, -1e300)
        np.maximum.at(log_scales, self.pair_patterns, values)
        values -= log_scales[self.pair_patterns]
        result = PairLikelihoods(np.exp(values, out=values), log_scales)
        self._last_result = key, result
        return result

    def compute_posteriors(self, process: Process) -> tuple[Array, Array, Array]:
        """Return the patterns' log-likelihoods, the pairs' posteriors, and the invariant class's columns by state."""
        (scaled, log_scales), patterns = self.compute_pair_likelihoods(process), self.data.patterns
        joint, invariant_priors = scaled * process.weights.repeat(self.pair_counts), process.root_priors[-1]
        totals = np.bincount(self.pair_patterns, joint, len(log_scales)).astype(float)
        invariant_counts = np.zeros(process.n_states)
        if process.invariant:
            totals += patterns.constant_states @ invariant_priors
            invariant_counts = patterns.weights / totals @ patterns.constant_states * invariant_priors
        joint /= totals[self.pair_patterns]
        return np.log(totals) + log_scales + self.log_offsets, joint, invariant_counts

    def select_pairs(self, process: Process, min_posterior: float) -> "ComponentPairs":
        """Return the pairs with at least `min_posterior` under `process`, where both sets have one likelihood."""
        log_likelihoods, posteriors, _ = self.compute_posteriors(process)
        is_selected = posteriors >= min_posterior
        selection = self._build_subset(is_selected)
        assert self._last_result
        key, (scaled, log_scales) = self._last_result
        selection._last_result = key, PairLikelihoods(scaled[is_selected], log_scales)
        selection.log_offsets += log_likelihoods - selection.compute_posteriors(process)[0]
        return selection

    def _build_subset(self, is_selected: NDArray[np.bool_]) -> "ComponentPairs":
        def build_chunks(first_component: int) -> list[list[Chunk]]:
            starts = self.pair_starts[first_component : first_component + _COMPONENTS_PER_TASK + 1]
            spans = (slice(*bounds) for bounds in pairwise(starts))
            return [self.data.build_chunks(self.pair_patterns[span][is_selected[span]]) for span in spans]

        tasks = self.data.mapper(build_chunks, range(0, len(self.pair_counts), _COMPONENTS_PER_TASK))
        return ComponentPairs(self.data, list(chain.from_iterable(tasks)))

    def _find_one_sided_pairs(self) -> NDArray[np.bool_]:
        """(n_pairs,): whether the pattern has no residue below one of the root's children."""
        root_children = [chunk.child_entries[chunk.entry_offsets[-2] :][chunk.root_entries] for chunk in self._chunks]
        return np.minimum(*np.concatenate(root_children).T) == 0

    def match_log_likelihoods(self, other: "ComponentPairs", process: Process) -> None:
        """Set `log_offsets` so that each pattern's log-likelihood under `process` equals that from `other`."""
        self.log_offsets += other.compute_posteriors(process)[0] - self.compute_posteriors(process)[0]

    def compute_statistics(
        self, process: Process, *, slots: Indices | None = None, clade_only: bool = False, needs_dwell: bool = True
    ) -> Statistics:
        """Run the E-step, with the arguments of `PruningPass.compute_statistics`.

        With `clade_only`, `root_counts` omits the patterns that have residues on both sides of the root.
        """
        log_likelihoods, posteriors, invariant_counts = self.compute_posteriors(process)
        pairs, pattern_weights = self, self.data.patterns.weights
        pair_weights = posteriors * pattern_weights[self.pair_patterns]
        if clade_only:  # the other patterns add nothing below the root
            is_selected = self._find_one_sided_pairs()
            is_selected[0] = True  # a set of pairs is never empty
            pairs, pair_weights = self._build_subset(is_selected), pair_weights[is_selected]
        sums, dwell, gradients, root_counts = pairs._accumulate_statistics(process, pair_weights, slots, clade_only)
        root_counts = np.vstack([root_counts, invariant_counts])
        return Statistics(float(pattern_weights @ log_likelihoods), sums, dwell, gradients, root_counts)

    def _accumulate_statistics(
        self, process: Process, pair_weights: Array, slots: Indices | None, clade_only: bool
    ) -> tuple[Array, Array, Array, Array]:
        """Return the arrays of `Statistics`, without the invariant class."""
        data, (component_count, node_count), n_states = self.data, process.matrix_indices.shape, process.n_states
        tables = process.build_tables(data.children)
        matrix_by_slot = (
            np.arange(process.eigensystem.n_matrices) if slots is None else process.find_slot_matrices(slots)
        )
        slots = process.matrix_indices if slots is None else np.broadcast_to(slots, (component_count, node_count))
        stride, scratch = get_bundle_shape(n_states)[1], np.empty(len(pair_weights))
        components = self._segments.rows[:, 0]
        output = SegmentStatistics(
            slots[components].astype(np.int64),
            np.empty(0),
            np.empty((len(components), stride)),
            np.empty((len(components), node_count, 1, stride)),
            np.empty((len(components), 3, node_count, 1)),
        )

        def run_task(task: tuple[int, int]) -> tuple[Indices, Array]:
            slot_rows, buffers = output.slots[slice(*task)], self._get_buffers(n_states)
            own_slots = np.flatnonzero(np.bincount(slot_rows.ravel()))
            slot_rows[:] = np.searchsorted(own_slots, slot_rows)
            own_output = output._replace(gradients=np.zeros((len(own_slots), n_states, 1, stride)))
            adjoints = data.workspace.get_lanes("adjoints", n_states, buffers.messages.scalers.size)
            stack = AdjointStack(adjoints, np.empty(node_count, np.int64))
            segments = self._gather_segments(task)
            accumulate_segment_statistics(
                process.states, segments, *task, tables, buffers, scratch, pair_weights, clade_only, stack, own_output
            )
            return own_slots, own_output.gradients[:, :, 0, :n_states]

        def sum_by_component(values: Array) -> Array:
            totals, first_rows = np.zeros((component_count, *values.shape[1:])), np.diff(components, prepend=-1) > 0
            totals[components[first_rows]] = values[first_rows]
            for row in np.flatnonzero(~first_rows).tolist():
                totals[components[row]] += values[row]
            return totals

        gradients = np.zeros((len(matrix_by_slot), n_states, n_states))
        for own_slots, task_gradients in data.mapper(run_task, self._tasks):
            gradients[own_slots] += task_gradients
        return (
            np.moveaxis(sum_by_component(output.sums[..., 0]), 0, -1).copy(),
            sum_by_component(output.dwell[:, :, 0, :n_states]).swapaxes(0, 1),
            process.eigensystem.inverse_eigenvectors[matrix_by_slot].swapaxes(1, 2) @ gradients,
            sum_by_component(output.root_counts[:, :n_states]),
        )
