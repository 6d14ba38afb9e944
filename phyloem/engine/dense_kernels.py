"""The postorder and preorder passes for large alphabets, over all site repeats of a node at once.

The terms are those of `kernel_arguments`. A row has `width` columns: one for each state, then zeros. Most of a node's
states have a negligible posterior, so the preorder pass first lists the others, and multiplies only by their rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.dense_blocks import (
    find_lowest_bit,
    get_block_width,
    load_block,
    load_scalar,
    make_zero_block,
    mask_magnitudes,
    sum_block,
)
from phyloem.engine.dense_products import multiply_matrices
from phyloem.engine.kernel_arguments import RepeatGraph
from phyloem.engine.simd import store
from phyloem.jit import inline_subroutine, lean_kernel, lean_subroutine

# A partial whose sum is below the first value is divided by that sum. The second is added to the sum, to avoid zero.
_DOUBLE_RESCALING, _SINGLE_RESCALING = (1e-30, 1e-300), (1e-5, 1e-36)


class DenseBuffers(NamedTuple):
    """The P(t) of some components, and what their postorder pass writes.

    has_length : (n_nodes,); False for an inner branch with P(t) = I
    transitions, log_errors : (n_components, n_nodes, n_states, width), P(t) transposed; and as in `TransitionSeries`
    messages : (n_components, n_entries, width)
    scales : (n_components, 2, n_entries), the logarithm of each message's scale, and its partial's rescaling factor
    partials : (1 + the most entries of a node, width), scratch space
    """

    has_length: NDArray[np.bool_]
    transitions: NDArray
    log_errors: NDArray[np.float64]
    messages: NDArray
    scales: NDArray[np.float64]
    partials: NDArray


class DenseAdjoints(NamedTuple):
    """The arrays of the preorder pass.

    root_weights, root : (n_components, n_root_entries) and (n_components, width); their product is the root's adjoints
    frequencies : (n_matrices, 2, width), the stationary frequencies and their reciprocals
    matrix_indices : (n_components, n_nodes)
    thresholds : (n_components,), the largest expected count with which a state of an entry is omitted
    labels : (n_states, width), transposed; what each pair of states at a branch's ends adds to `visible`
    transition_gradients, visible : the outputs, shaped as `transitions` and `log_errors`; the first is dlnL/dP
    adjoints, selected : (n_entries, width) and (width,), scratch space
    rows_by_state : (n_states, 1 + the most entries of a node), scratch space: a count, then that many rows
    """

    root_weights: NDArray[np.float64]
    root: NDArray
    frequencies: NDArray
    matrix_indices: NDArray[np.int64]
    thresholds: NDArray[np.float64]
    labels: NDArray
    transition_gradients: NDArray
    visible: NDArray[np.float64]
    adjoints: NDArray
    selected: NDArray[np.int64]
    rows_by_state: NDArray[np.int64]


@inline_subroutine
def _get_child_entries(graph: RepeatGraph, node: int, entry: int) -> tuple[int, int]:
    """The indices of the two entries below `entry` of an inner node."""
    first_child = 2 * (node - len(graph.children) - 1)
    return (
        load_scalar(graph.entry_offsets, load_scalar(graph.children, first_child))
        + np.int64(load_scalar(graph.child_entries, 2 * entry)),
        load_scalar(graph.entry_offsets, load_scalar(graph.children, first_child + 1))
        + np.int64(load_scalar(graph.child_entries, 2 * entry + 1)),
    )


@lean_kernel
def update_dense_partials(graph: RepeatGraph, buffers: DenseBuffers) -> None:
    """Fill `messages` and `scales` for every entry of every node."""
    n_components, n_nodes, n_states, width = buffers.transitions.shape
    block_count, is_single = width // get_block_width(buffers.messages), buffers.messages.itemsize == 4
    threshold, min_total = _SINGLE_RESCALING if is_single else _DOUBLE_RESCALING
    for item in range(n_components * n_nodes):
        component, node = divmod(item, n_nodes)
        messages, scales = buffers.messages[component], buffers.scales[component]
        transition, log_error = buffers.transitions[component, node], buffers.log_errors[component, node]
        start, end = graph.entry_offsets[node] + 1, graph.entry_offsets[node + 1]
        scales[0, start - 1], scales[1, start - 1] = 0.0, 1.0
        for state in range(width):
            messages[start - 1, state] = state < n_states
        if node <= len(graph.children):
            for entry in range(start, end):
                code, scales[0, entry] = np.int64(graph.child_entries[entry, 0]), -log_error
                for block in range(block_count):
                    message = make_zero_block(messages)
                    for state in range(code if code < n_states else 0, min(code + 1, n_states)):
                        if graph.tip_partials[code, state]:
                            message = message + load_block(transition, state * block_count + block)
                    store(messages, entry * block_count + block, message)
            continue
        partials = buffers.partials[: end - start] if buffers.has_length[node] else messages[start:end]
        for row in range(end - start):
            left, right = _get_child_entries(graph, node, start + row)
            total, log_scale, factor = min_total, load_scalar(scales, left) + load_scalar(scales, right), 1.0
            for block in range(block_count):
                partial = load_block(messages, left * block_count + block)
                partial = partial * load_block(messages, right * block_count + block)
                store(partials, row * block_count + block, partial)
                total += sum_block(partial)
            if total < threshold:
                log_scale, factor = log_scale + np.log(total), 1 / total
                for index in range(row * block_count, (row + 1) * block_count):
                    store(partials, index, load_block(partials, index) * factor)
            scales[0, start + row], scales[1, start + row] = log_scale - log_error, factor
        if buffers.has_length[node]:
            multiply_matrices(partials, transition, messages[start:end])


@inline_subroutine
def _select_states(
    first: NDArray, first_row: int, second: NDArray, second_row: int, threshold: float, selected: NDArray
) -> int:
    """List the states at which the product of two rows exceeds `threshold` in `selected`, and return their number."""
    block_count, count = first.shape[1] // get_block_width(first), 0
    for block in range(block_count):
        product = load_block(first, first_row * block_count + block) * load_block(
            second, second_row * block_count + block
        )
        mask = mask_magnitudes(product, threshold)
        while mask:
            selected[np.uint64(count)] = block * get_block_width(first) + find_lowest_bit(mask)
            mask, count = mask & (mask - 1), count + 1
    return count


@inline_subroutine
def _append_row(rows_by_state: NDArray, state: int, row: int) -> None:
    count = rows_by_state[np.uint64(state), 0] + 1
    rows_by_state[np.uint64(state), 0], rows_by_state[np.uint64(state), np.uint64(count)] = count, row


@lean_subroutine
def _propagate_adjoints(
    graph: RepeatGraph, buffers: DenseBuffers, output: DenseAdjoints, component: int, node: int, clade_only: bool
) -> None:
    """Write the adjoints of an inner node's children, its `partials`, and `rows_by_state`."""
    messages, adjoints, partials, selected = (
        buffers.messages[component],
        output.adjoints,
        buffers.partials,
        output.selected,
    )
    offsets, transition, threshold = (
        graph.entry_offsets,
        buffers.transitions[component, node],
        output.thresholds[component],
    )
    frequencies, factors = output.frequencies[output.matrix_indices[component, node]], buffers.scales[component, 1]
    children, width = graph.children[node - len(graph.children) - 1], messages.shape[1]
    start, block_count, outside_row = offsets[node] + 1, width // get_block_width(messages), len(partials) - 1
    for child in children:
        for index in range(offsets[child] * block_count, offsets[child + 1] * block_count):
            store(adjoints, index, make_zero_block(adjoints))
    for entry in range(start, offsets[node + 1]):
        count = _select_states(adjoints, entry, messages, entry, threshold, selected)
        if not count:
            continue
        (left, right), factor, row = _get_child_entries(graph, node, entry), factors[entry], entry - start
        left_factor = factor if not clade_only or right == offsets[children[1]] else 0.0
        right_factor = factor if not clade_only or left == offsets[children[0]] else 0.0
        for block in range(block_count):
            if buffers.has_length[node]:
                # By reversibility, P[i, j] is its transpose times the frequency of j over that of i.
                outside = make_zero_block(adjoints)
                for index in range(count):
                    state = load_scalar(selected, index)
                    weight = load_scalar(adjoints, entry * width + state) * load_scalar(frequencies, width + state)
                    outside = outside + load_block(transition, state * block_count + block) * weight
                outside = outside * load_block(frequencies, block)
            else:
                outside = load_block(adjoints, entry * block_count + block)
            store(partials, outside_row * block_count + block, outside)
            left_index, right_index = left * block_count + block, right * block_count + block
            left_adjoint = outside * load_block(messages, right_index) * left_factor
            store(adjoints, left_index, load_block(adjoints, left_index) + left_adjoint)
            right_adjoint = outside * load_block(messages, left_index) * right_factor
            store(adjoints, right_index, load_block(adjoints, right_index) + right_adjoint)
            partial = load_block(messages, left_index) * load_block(messages, right_index) * factor
            store(partials, row * block_count + block, partial)
        for index in range(_select_states(partials, row, partials, outside_row, threshold, selected)):
            _append_row(output.rows_by_state, load_scalar(selected, index), row)


@lean_kernel
def accumulate_dense_statistics(
    graph: RepeatGraph, buffers: DenseBuffers, output: DenseAdjoints, clade_only: bool
) -> None:
    """Run the preorder pass, after `update_dense_partials`."""
    n_components, n_nodes, n_states, width = buffers.transitions.shape
    adjoints, rows_by_state, block_count = output.adjoints, output.rows_by_state, width // get_block_width(output.root)
    for item in range(n_components * n_nodes - 1, -1, -1):
        component, node = divmod(item, n_nodes)
        start, is_tip = graph.entry_offsets[node] + 1, node <= len(graph.children)
        for row in range(output.root_weights.shape[1] if node == n_nodes - 1 else 0):
            for block in range(block_count):
                adjoint = load_block(output.root, component * block_count + block) * output.root_weights[component, row]
                store(adjoints, (start - 1 + row) * block_count + block, adjoint)
        for state in range(n_states):
            rows_by_state[state, 0] = 0
        if is_tip:
            for row in range(graph.entry_offsets[node + 1] - start):
                code = np.int64(graph.child_entries[start + row, 0])
                for state in range(code if code < n_states else 0, min(code + 1, n_states)):
                    if graph.tip_partials[code, state]:
                        _append_row(rows_by_state, state, row)
        else:
            _propagate_adjoints(graph, buffers, output, component, node, clade_only)
        visible = 0.0
        for state in range(n_states if buffers.has_length[node] else 0):
            rows = rows_by_state[state]
            for block in range(block_count):
                gradient, index = make_zero_block(adjoints), (item * n_states + state) * block_count + block
                for position in range(1, rows[0] + 1):
                    row = load_scalar(rows, position)
                    adjoint = load_block(adjoints, (start + row) * block_count + block)
                    gradient = gradient + (
                        adjoint if is_tip else adjoint * load_scalar(buffers.partials, row * width + state)
                    )
                store(output.transition_gradients, index, gradient)
                if rows[0]:
                    labels = load_block(output.labels, state * block_count + block)
                    visible += sum_block(gradient * load_block(buffers.transitions, index) * labels)
        output.visible[component, node] = visible
