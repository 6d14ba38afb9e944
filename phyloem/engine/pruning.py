"""One chunk under one process: the postorder pass, and the preorder passes that may follow it."""

import threading
from collections.abc import Hashable
from functools import cache
from math import prod

import numpy as np

from phyloem.engine.adjoints import accumulate_statistics
from phyloem.engine.branch_partials import NOT_VISITED, compute_branch_posteriors
from phyloem.engine.kernel_arguments import (
    AdjointStack,
    MessageBuffers,
    PatternLikelihoods,
    PosteriorBuffers,
    RepeatGraph,
    StatisticsBuffers,
)
from phyloem.engine.lanes import get_bundle_shape
from phyloem.engine.partials import compute_root_log_likelihoods, update_partials
from phyloem.engine.process import Array, Indices, Process, pack_lanes
from phyloem.engine.simd import allocate_aligned
from phyloem.engine.site_repeats import Chunk
from phyloem.engine.statistics import Statistics
from phyloem.sequences.alphabet import Alphabet


class Workspace(threading.local):
    """Each thread's large scratch arrays. They are reused because page faults cost as much as a pass."""

    def __init__(self) -> None:
        self.arrays: dict[Hashable, Array] = {}

    def get_array(self, key: Hashable, *shape: int) -> Array:
        """An uninitialised, aligned array. It shares its memory with this thread's earlier arrays of this `key`."""
        size = prod(shape)
        if len(self.arrays.get(key, ())) < size:
            self.arrays.pop(key, None)
            self.arrays[key] = allocate_aligned((size + size // 2,), np.float64)
        return self.arrays[key][:size].reshape(shape)

    def get_lanes(self, name: str, n_states: int, *shape: int) -> Array:
        return self.get_array((name, n_states), *shape, prod(get_bundle_shape(n_states)))


@cache
def get_tip_partials(alphabet: Alphabet) -> Array:
    return pack_lanes(alphabet.indicator[:, None])


class PruningPass:
    """Runs the postorder pass. It is valid until its thread starts another pass in the same workspace.

    log_likelihoods : (n_patterns,), for the chunk's patterns
    posteriors : (n_patterns, n_components); the rest of each row's mass belongs to the invariant class
    """

    def __init__(
        self, chunk: Chunk, children: Indices, alphabet: Alphabet, process: Process, workspace: Workspace
    ) -> None:
        self.chunk, self.process, self.workspace = chunk, process, workspace
        self.tables = tables = process.build_tables(children)
        n_states, n_entries, n_patterns = process.n_states, len(chunk.child_entries), len(chunk.weights)
        n_bundles, _, bundle_size = tables.times.shape
        graph = RepeatGraph(children, chunk.entry_offsets, chunk.child_entries, get_tip_partials(alphabet))
        buffers = MessageBuffers(
            workspace.get_lanes("messages", n_states, n_bundles, n_entries),
            np.empty((n_bundles, n_entries), np.int64),
            workspace.get_lanes("scratch", n_states, 3, n_states),
        )
        self.kernel_arguments = process.states, graph, tables, buffers
        update_partials(*self.kernel_arguments)

        self.log_likelihoods, self.posteriors = np.empty(n_patterns), np.empty((n_patterns, len(process.rates)))
        factors = np.zeros((n_patterns, n_bundles * bundle_size))
        self.patterns = PatternLikelihoods(chunk.root_entries, self.log_likelihoods, self.posteriors, factors)
        self.invariant = np.zeros(n_patterns)
        if process.invariant:
            rows, states = chunk.constant_patterns
            self.invariant[rows] = states @ (process.invariant * process.invariant_frequencies)
        compute_root_log_likelihoods(
            process.states,
            chunk.entry_offsets[-2],
            tables.root,
            buffers,
            process.weights,
            self.invariant,
            self.patterns,
        )

    def compute_invariant_posteriors(self, patterns: Indices | slice = slice(None)) -> Array:
        """(n_patterns, n_states): the posterior probability of the invariant class with each state."""
        joint, log_likelihoods = self.invariant[patterns], self.log_likelihoods[patterns]
        # Only constant patterns contribute, and their likelihood never underflows.
        inverse = np.exp(-log_likelihoods, where=joint > 0, out=np.zeros(len(joint))) * self.process.invariant
        return self.chunk.constant_states[patterns] * np.outer(inverse, self.process.invariant_frequencies)

    def _count_invariant_sites(self, weights: Array) -> Array:
        """``weights @ compute_invariant_posteriors()``, from only the constant patterns."""
        (rows, states), process = self.chunk.constant_patterns, self.process
        counts = weights[rows] * np.exp(-self.log_likelihoods[rows]) @ states
        return counts * (process.invariant * process.invariant_frequencies)

    def compute_statistics(
        self,
        *,
        weights: Array | None = None,
        slots: Indices | None = None,
        clade_only: bool = False,
        needs_dwell: bool = True,
    ) -> Statistics:
        """Run the E-step. A branch's statistics exclude the columns that have no residue below it.

        weights : (n_patterns,), replaces the chunk's pattern weights
        slots : broadcasts to (n_components, n_nodes); the row of `rate_matrix_gradient` to which each component
            adds on each branch. All that share a slot must share a matrix.
        clade_only : on each branch, count only the columns that have no residue outside its clade
        needs_dwell : if False, `Statistics.dwell` may be empty
        """
        chunk, process = self.chunk, self.process
        n_states, n_components = process.n_states, len(process.rates)
        (n_bundles, n_nodes, bundle_size), stride = self.tables.times.shape, get_bundle_shape(n_states)[1]
        weights = chunk.weights if weights is None else weights
        lane_slots, slot_indices = process.pack_bundles(process.matrix_index if slots is None else slots)
        output = StatisticsBuffers(
            slot_indices,
            np.zeros((len(lane_slots), n_states, stride, bundle_size)),
            np.empty((n_bundles * bundle_size + 1, stride)),
            np.empty((n_bundles, n_nodes, bundle_size, stride)),
            np.empty((3, n_nodes, n_bundles * bundle_size)),
        )
        adjoints = self.workspace.get_lanes("adjoints", n_states, len(chunk.child_entries))
        stack = AdjointStack(adjoints, np.empty(n_nodes, np.int64))
        accumulate_statistics(*self.kernel_arguments, self.patterns, weights, clade_only, stack, output)
        root_counts = output.root_counts[: n_components + 1, :n_states]
        root_counts[-1] = self._count_invariant_sites(weights) if process.invariant else 0.0
        dwell = output.dwell[:, : n_nodes * needs_dwell].swapaxes(0, 1).reshape(-1, n_bundles * bundle_size, stride)
        return Statistics(
            float(weights @ self.log_likelihoods),
            output.sums[..., :n_components],
            dwell[:, :n_components, :n_states],
            self._unpack_gradients(output.gradients.swapaxes(2, 3)[..., :n_states], lane_slots, slots),
            root_counts,
        )

    def _unpack_gradients(self, gradients: Array, lane_slots: Indices, slots: Indices | None) -> Array:
        """Sum the kernel's gradients by slot, and transform their rows from the eigenbasis to states."""
        process, n_states = self.process, self.process.n_states
        inverse_eigenvectors = process.eigensystem.inverse_eigenvectors.reshape(-1, n_states, n_states)
        if slots is None and process.matrix_index is None:
            return inverse_eigenvectors.swapaxes(1, 2) @ gradients.sum(2)
        if slots is not None and process.matrix_index is not None:
            inverse_eigenvectors = inverse_eigenvectors[process.find_slot_matrices(slots)]
        n_slots = len(inverse_eigenvectors) if slots is None else slots.max() + 1
        if lane_slots.shape == (n_slots, 1):
            by_slot = gradients.sum(2)
        else:
            by_slot = np.zeros((n_slots, n_states, n_states))
            np.add.at(by_slot, np.broadcast_to(lane_slots, gradients.shape[::2]), gradients.swapaxes(1, 2))
        return inverse_eigenvectors.swapaxes(1, 2) @ by_slot

    def compute_branch_posteriors(self, nodes: Indices, patterns: Indices) -> tuple[Array, Array]:
        """Return the partials at both ends of the branches above `nodes`, for these `patterns` of the chunk.

        Both arrays are (len(nodes), len(patterns), n_components, n_states), and ``outside[..., i] * P[i, j] *
        inside[..., j]`` is the posterior probability of the component with state i at the top of the branch and j at
        its bottom. The invariant class is excluded. The thread's next call overwrites the arrays, so request a few
        megabytes at a time.
        """
        process, workspace = self.process, self.workspace
        (n_bundles, n_nodes, _), n_states = self.tables.times.shape, process.n_states
        depth, shape = n_nodes.bit_length() + 2, (len(nodes), len(patterns), n_bundles)
        output_rows = np.full(n_nodes, NOT_VISITED)
        output_rows[nodes] = np.arange(len(nodes))
        output = PosteriorBuffers(
            output_rows,
            np.empty(n_nodes, np.int64),
            np.empty((depth, len(patterns)), np.uint16),
            workspace.get_lanes("stack", n_states, depth, len(patterns)),
            workspace.get_lanes("outside", n_states, *shape),
            workspace.get_lanes("inside", n_states, *shape),
        )
        selected = PatternLikelihoods._make(values[patterns] for values in self.patterns)
        compute_branch_posteriors(*self.kernel_arguments, selected, output)
        by_component = (*shape[:2], -1, get_bundle_shape(n_states)[1])
        used = np.s_[..., : len(process.rates), :n_states]
        return output.outside_partials.reshape(by_component)[used], output.inside_partials.reshape(by_component)[used]
