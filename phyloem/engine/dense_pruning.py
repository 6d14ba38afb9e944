"""`PruningPass` for large alphabets, such as codons, on the kernels of `dense_kernels`."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from phyloem.engine import dense_kernels as kernels
from phyloem.engine.dense_blocks import flush_subnormals
from phyloem.engine.kernel_arguments import RepeatGraph
from phyloem.engine.lane_matrices import MAX_UNROLLED_STATES
from phyloem.engine.polytomies import MAX_LINEAR_WIDTH, compute_polytomy_widths
from phyloem.engine.process import Array, Indices, Process
from phyloem.engine.pruning import PruningPass, Workspace
from phyloem.engine.site_repeats import Chunk
from phyloem.engine.statistics import Statistics
from phyloem.engine.transition_series import TransitionSeries, get_blocks
from phyloem.sequences.alphabet import Alphabet

# The most memory for P(t), and as much again for its gradient. Above it, the preorder pass computes each P(t) again.
MAX_TRANSITION_BYTES = 24 * 2**20
# The preorder pass omits a state at a node if its posterior, relative to the component's weight, is below this value.
# The keys are the bytes of a number. With dwell times, which go with the counts that users see, it omits less.
NEGLIGIBLE_POSTERIORS, NEGLIGIBLE_COUNT = {4: 1e-8, 8: 1e-10}, 1e-16
# With messages up to this size, a pass in single precision has its own arrays, and leaves the last exact pass valid.
_MAX_SEPARATE_BYTES = 32 * 2**20


def is_dense(process: Process, children: Indices) -> bool:
    """Whether `DensePruningPass` applies. A wide polytomy needs the logarithms of the lane kernels."""
    if process.n_states <= MAX_UNROLLED_STATES:
        return False
    widths = np.empty(len(process.lengths), np.int64)
    compute_polytomy_widths(children, process.lengths, widths)
    return bool(widths.max() <= MAX_LINEAR_WIDTH)


class _Postorder:
    """The messages of a chunk under a process, in the arrays of `workspace`. Weights and root play no part."""

    def __init__(self, graph: RepeatGraph, process: Process, workspace: Workspace, dtype: np.dtype) -> None:
        self.graph, self.process, self.series = graph, process, TransitionSeries(process, workspace, dtype)
        (n_components, n_nodes), n_states = self.series.log_errors.shape, process.n_states
        n_entries, max_entry_count = len(graph.child_entries), len(graph.child_entries) - graph.entry_offsets[-2]
        self.partials = get_blocks(workspace, "partials", dtype, max_entry_count, n_states)
        batch_size = min(max(MAX_TRANSITION_BYTES // (n_nodes * n_states * self.partials.strides[0]), 1), n_components)
        self.transitions = get_blocks(workspace, "transitions", dtype, batch_size, n_nodes, n_states, n_states)
        self.messages = get_blocks(workspace, "messages", dtype, n_components, n_entries, n_states)
        self.scales = workspace.get_array("scales", n_components, 2, n_entries)
        self.first_component, self.lengths = -1, process.lengths.copy()
        with flush_subnormals():
            for _, buffers in self.iterate_batches():
                kernels.update_dense_partials(graph, buffers)

    def iterate_batches(self) -> Iterator[tuple[slice, kernels.DenseBuffers]]:
        """Yield as many components at a time as `transitions` holds, after writing their matrices and `squarings`."""
        series = self.series
        for start in range(0, len(self.messages), len(self.transitions)):
            batch = slice(start, min(start + len(self.transitions), len(self.messages)))
            transitions = self.transitions[: batch.stop - start]
            if start != self.first_component:
                self.first_component, self.squarings = start, series.fill_transitions(batch, transitions)
            arrays = transitions, series.log_errors[batch], self.messages[batch], self.scales[batch], self.partials
            yield batch, kernels.DenseBuffers(series.has_length, *arrays)

    def is_valid_for(self, graph: RepeatGraph, process: Process) -> bool:
        own = self.process
        return (
            graph.child_entries is self.graph.child_entries
            and process.eigensystem is own.eigensystem
            and np.array_equal(process.lengths, self.lengths)
            and np.array_equal(process.rates, own.rates)
            and np.array_equal(process.matrix_indices, own.matrix_indices)
        )


class DensePruningPass(PruningPass):
    """The same results as `PruningPass`, with two exceptions.

    No substitution occurs on an inner branch of length zero, and `rate_matrix_gradient` is zero where every rate is.
    """

    dtype: np.dtype = np.dtype(np.float64)

    def __init__(
        self, chunk: Chunk, children: Indices, alphabet: Alphabet, process: Process, workspace: Workspace
    ) -> None:
        self.chunk, self.process, self.workspace = chunk, process, workspace
        self.graph = graph = RepeatGraph(children, chunk.entry_offsets, chunk.child_entries, alphabet.indicator)
        # A fit's last sweep and the passes that count its substitutions share one postorder pass.
        postorder = vars(workspace).pop("dense_postorder", None)
        if not (postorder and postorder.messages.dtype == self.dtype and postorder.is_valid_for(graph, process)):
            del postorder  # releases its arrays, in case the workspace replaces them
            postorder = _Postorder(graph, process, workspace, self.dtype)
        self.postorder = vars(workspace)["dense_postorder"] = postorder

        self.root = np.zeros((len(process.rates), process.n_states)) + process.root
        self.root_messages = postorder.messages[:, chunk.entry_offsets[-2] :, : process.n_states].astype(float)
        self.root_totals = np.maximum((self.root_messages @ self.root[..., None])[..., 0], 1e-300)
        log_scales = postorder.scales[:, 0, chunk.entry_offsets[-2] :]
        by_component = (np.log(self.root_totals) + log_scales).T[chunk.root_entries]
        self.invariant = np.zeros(len(chunk.weights))
        if process.invariant:
            self.invariant = chunk.constant_states @ (process.invariant * process.invariant_frequencies)
        with np.errstate(divide="ignore"):
            joint, log_invariant = by_component + np.log(process.weights), np.log(self.invariant)
        largest = np.maximum(joint.max(1), log_invariant)
        joint = np.exp(joint - largest[:, None])
        totals = joint.sum(1) + np.exp(log_invariant - largest)
        self.log_likelihoods, self.posteriors = np.log(totals) + largest, joint / totals[:, None]

    def _pad_rows(self, values: NDArray) -> NDArray:
        padded = np.zeros((*values.shape[:-1], self.postorder.partials.shape[1]), self.dtype)
        padded[..., : values.shape[-1]] = values
        return padded

    def _compute_root_weights(self, weights: Array) -> Array:
        """(n_components, n_root_entries): times `root`, these are the adjoints of the root."""
        root_weights = np.zeros(self.root_totals.shape)
        np.add.at(root_weights.T, self.chunk.root_entries, weights[:, None] * self.posteriors)
        return root_weights / self.root_totals

    def _run_preorder_passes(
        self, root_weights: Array, labels: NDArray[np.bool_], clade_only: bool, threshold: float, visible: Array
    ) -> Iterator[tuple[slice, NDArray]]:
        """Fill `visible`, (n_components, n_nodes). Yield each batch of components with its dlnL/dP."""
        process, postorder, n_states = self.process, self.postorder, self.process.n_states
        frequencies = process.eigensystem.frequencies.reshape(-1, 1, n_states)
        frequencies = self._pad_rows(np.concatenate([frequencies, 1 / frequencies], 1))
        root, thresholds = self._pad_rows(self.root), threshold * np.minimum(process.weights, 1)
        matrix_indices = postorder.series.terms.matrix_indices.reshape(visible.shape)
        scratch = (
            get_blocks(self.workspace, "adjoints", self.dtype, *postorder.messages.shape[1:]),
            np.empty(root.shape[1], np.int64),
            np.empty((n_states, len(postorder.partials)), np.int64),
        )
        for batch, buffers in postorder.iterate_batches():
            gradients = get_blocks(self.workspace, "transition_gradients", self.dtype, *buffers.transitions.shape)
            inputs = root_weights[batch], root[batch], frequencies, matrix_indices[batch], thresholds[batch]
            output = kernels.DenseAdjoints(*inputs, self._pad_rows(labels.T), gradients, visible[batch], *scratch)
            kernels.accumulate_dense_statistics(self.graph, buffers, output, clade_only)
            yield batch, gradients

    def count_end_states(self, labels: NDArray[np.bool_], *, clade_only: bool = False) -> Array:
        """(n_nodes,): the expected number of columns whose states at the branch's top and bottom are in `labels`."""
        root_weights, visible = (
            self._compute_root_weights(self.chunk.weights),
            np.empty(self.postorder.series.log_errors.shape),
        )
        list(self._run_preorder_passes(root_weights, labels, clade_only, NEGLIGIBLE_COUNT, visible))
        return visible.sum(0)

    def compute_statistics(
        self,
        *,
        weights: Array | None = None,
        slots: Indices | None = None,
        clade_only: bool = False,
        needs_dwell: bool = True,
    ) -> Statistics:
        process, series = self.process, self.postorder.series
        shape, n_states = series.log_errors.shape, process.n_states
        weights = self.chunk.weights if weights is None else weights
        root_weights = self._compute_root_weights(weights)
        slot_count, slot_indices = process.eigensystem.n_matrices, series.terms.matrix_indices
        if slots is not None:
            slot_count, slot_indices = slots.max() + 1, np.broadcast_to(slots, shape).flatten()
        groups = np.arange(len(slot_indices)) if needs_dwell else slot_indices
        sums, gradients = np.zeros((3, *shape)), np.zeros((slot_count, n_states, n_states))
        dwell = np.zeros((groups.max() + 1, n_states))
        threshold = NEGLIGIBLE_COUNT if needs_dwell else NEGLIGIBLE_POSTERIORS[self.dtype.itemsize]
        outputs, labels = (groups, slot_indices, sums.reshape(3, -1), gradients, dwell), ~np.eye(n_states, dtype=bool)
        with flush_subnormals(), np.errstate(over="ignore", invalid="ignore"):
            for batch in self._run_preorder_passes(root_weights, labels, clade_only, threshold, sums[2]):
                series.integrate_transitions(*batch, self.postorder.squarings, *outputs)
        sums[0] += sums[1]
        dwell = dwell.reshape(*shape, n_states) if needs_dwell else np.zeros((shape[0], 0, n_states))
        root_counts = np.zeros((shape[0] + 1, n_states))
        root_counts[:-1] = (root_weights[:, None] @ self.root_messages)[:, 0] * self.root
        if process.invariant:
            root_counts[-1] = weights @ self.compute_invariant_posteriors()
        log_likelihood = float(weights @ self.log_likelihoods)
        return Statistics(log_likelihood, sums.swapaxes(1, 2), dwell.swapaxes(0, 1), gradients, root_counts)

    def compute_branch_posteriors(self, nodes: Indices, patterns: Indices) -> tuple[Array, Array]:
        chunk, children, n_states = self.chunk, self.graph.children, self.process.n_states
        messages, n_tips = self.postorder.messages[..., :n_states], len(children) + 1
        outside_partials, inside_partials = np.empty((2, len(nodes), len(patterns), len(messages), n_states))
        output_rows = {node: row for row, node in enumerate(nodes.tolist())}
        is_visited = [node in output_rows for node in range(n_tips)]
        for node, (left, right) in enumerate(children.tolist(), n_tips):
            is_visited.append(node in output_rows or is_visited[left] or is_visited[right])
        entries = chunk.root_entries[patterns].astype(np.int64)
        root_weights = self.posteriors[patterns].T / self.root_totals[:, entries]
        # Each item is a node, its entry for each pattern, and (n_components, n_patterns, n_states) adjoints.
        stack = [(2 * n_tips - 2, entries, root_weights[..., None] * self.root[:, None])]
        while stack:
            node, entries, adjoints = stack.pop()
            child_entries = chunk.child_entries[chunk.entry_offsets[node] + entries].T.astype(np.int64)
            if node < n_tips:
                partials = self.graph.tip_partials[None, child_entries[0], :n_states]
            else:
                pair = children[node - n_tips]
                child_messages = messages[:, chunk.entry_offsets[pair, None] + child_entries].swapaxes(0, 1)
                factors = self.postorder.scales[:, 1, chunk.entry_offsets[node] + entries, None]
                partials = child_messages[0] * child_messages[1] * factors
                outside = self._apply_transition(node, adjoints) * factors
                stack += [
                    (child, child_entries[side], outside * child_messages[1 - side])
                    for side, child in enumerate(pair.tolist())
                    if is_visited[child]
                ]
            if (row := output_rows.get(node)) is not None:
                outside_partials[row], inside_partials[row] = adjoints.swapaxes(0, 1), partials.swapaxes(0, 1)
        return outside_partials, inside_partials

    def _apply_transition(self, node: int, adjoints: Array) -> Array:
        """Multiply (n_components, n_patterns, n_states) `adjoints` by the P(t) of an inner node's branch."""
        process = self.process
        if not process.lengths[node]:
            return adjoints
        if len(transitions := self.postorder.transitions) == len(adjoints):
            return adjoints @ transitions[:, node, :, : process.n_states].swapaxes(1, 2)
        times = process.lengths[node] * process.rates[None]
        return adjoints @ process.select_eigensystems(np.array([node])).compute_transition_matrix(times)[0]


class SinglePrecisionPass(DensePruningPass):
    """About twice as fast. Very improbable columns can underflow, and their adjoints overflow."""

    dtype = np.dtype(np.float32)

    def __init__(
        self, chunk: Chunk, children: Indices, alphabet: Alphabet, process: Process, workspace: Workspace
    ) -> None:
        if len(chunk.child_entries) * process.bytes_per_entry <= _MAX_SEPARATE_BYTES:
            workspace = vars(workspace).setdefault("single_precision", Workspace())
        super().__init__(chunk, children, alphabet, process, workspace)
