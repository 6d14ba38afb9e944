"""The preorder pass: it differentiates the log-likelihood by each P(t), which yields the E-step's statistics."""

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.kernel_arguments import (
    EQUAL_EIGENVALUES,
    IDENTITY,
    INVERSE_GAPS,
    LEFT_COLUMNS,
    LEFT_ROWS,
    N_TABLES,
    RIGHT_COLUMNS,
    VECTORS,
    AdjointStack,
    MessageBuffers,
    PatternLikelihoods,
    ProcessTables,
    RepeatGraph,
    StatisticsBuffers,
)
from phyloem.engine.lane_matrices import load_matrix, multiply_matrix_vector
from phyloem.engine.lanes import (
    States,
    get_underflow_mask,
    load,
    load_by_component,
    order_by_component,
    rescale_partial,
    splat,
    sum_by_component,
)
from phyloem.engine.outer_products import add_outer_product, create_accumulator, flush_accumulator
from phyloem.engine.partials import update_transition_matrix
from phyloem.engine.polytomies import split_polytomy_adjoint, uses_log_domain
from phyloem.engine.simd import store
from phyloem.jit import inline_subroutine, lean_kernel, lean_subroutine


@lean_subroutine
def get_preorder_node(children: NDArray, step: int) -> int:
    """Map `step`, from 0 to ``3 * len(children)``, to a node: each inner node, then its tip children. -1 is a gap."""
    n_tips, inner, slot = len(children) + 1, len(children) - 1 - step // 3, step % 3
    if not slot:
        return n_tips + inner
    return children[inner, slot - 1] if children[inner, slot - 1] < n_tips else -1


@lean_kernel
def accumulate_statistics(
    states: States,
    graph: RepeatGraph,
    process: ProcessTables,
    buffers: MessageBuffers,
    patterns: PatternLikelihoods,
    weights: NDArray,
    clade_only: bool,
    stack: AdjointStack,
    output: StatisticsBuffers,
) -> None:
    """Run the E-step for patterns with these `weights`, after `update_partials`.

    clade_only : on each branch, count only the patterns that have no residue outside its clade
    """
    for bundle in range(len(buffers.messages)):
        messages = buffers.messages[bundle]
        _initialise_root_adjoints(states, graph, process, bundle, messages, patterns, weights, stack, output)
        for step in range(3 * len(graph.children)):
            node = get_preorder_node(graph.children, step)
            if node < 0:
                continue
            update_transition_matrix(states, process, bundle, node, node >= 0, buffers.scratch)
            if node <= len(graph.children):
                _differentiate_tip_branch(states, graph, node, stack, buffers.scratch)
            else:
                _propagate_adjoints(states, graph, process.widths, node, messages, clade_only, stack, buffers.scratch)
            _integrate_branch(states, process, bundle, node, buffers.scratch, output)


@inline_subroutine
def _initialise_root_adjoints(
    states: States,
    graph: RepeatGraph,
    process: ProcessTables,
    bundle: int,
    messages: NDArray,
    patterns: PatternLikelihoods,
    weights: NDArray,
    stack: AdjointStack,
    output: StatisticsBuffers,
) -> None:
    """Put the root's adjoints at the bottom of the stack, and count the states at the root."""
    root, factors, bundle_size = len(process.widths) - 1, patterns.factors, process.times.shape[2]
    root_offset, root_counts = graph.entry_offsets[root], splat(states, 0.0)
    stack.offsets[root] = 0
    for row in range(graph.entry_offsets[root + 1] - root_offset):
        store(stack.adjoints, row, splat(states, 0.0))
    for pattern in range(len(weights)):
        entry = np.int64(patterns.root_entries[pattern])
        adjoint = load_by_component(states, factors, pattern * factors.shape[1] + bundle * bundle_size)
        adjoint = adjoint * splat(states, weights[pattern]) * load(states, process.root, bundle)
        store(stack.adjoints, entry, load(states, stack.adjoints, entry) + adjoint)
        root_counts = root_counts + adjoint * load(states, messages, root_offset + entry)
    store(output.root_counts, bundle, order_by_component(root_counts))


@inline_subroutine
def _differentiate_tip_branch(
    states: States, graph: RepeatGraph, node: int, stack: AdjointStack, scratch: NDArray
) -> None:
    """Write dlnL/dP of a tip's branch to ``scratch[1]``."""
    gradient, shift = create_accumulator(states, scratch, len(states)), stack.offsets[node] - graph.entry_offsets[node]
    for entry in range(graph.entry_offsets[node] + 1, graph.entry_offsets[node + 1]):
        partial = load(states, graph.tip_partials, graph.child_entries[np.uint64(entry), 0])
        gradient = add_outer_product(gradient, load(states, stack.adjoints, shift + entry), partial)
    flush_accumulator(scratch, len(states), gradient)


@inline_subroutine
def _propagate_adjoints(
    states: States,
    graph: RepeatGraph,
    widths: NDArray,
    node: int,
    messages: NDArray,
    clade_only: bool,
    stack: AdjointStack,
    scratch: NDArray,
) -> None:
    """Write dlnL/dP of an inner node's branch to ``scratch[1]``, and push its children's adjoints on the stack."""
    children, entry_offsets, child_entries, adjoints = graph[0], graph[1], graph[2], stack.adjoints
    left_child, right_child = children[node - len(children) - 1, 0], children[node - len(children) - 1, 1]
    left_offset, right_offset = entry_offsets[left_child], entry_offsets[right_child]
    left_row = stack.offsets[node] + entry_offsets[node + 1] - entry_offsets[node]
    right_row = left_row + entry_offsets[left_child + 1] - left_offset
    stack.offsets[left_child], stack.offsets[right_child] = left_row, right_row
    for row in range(left_row, right_row + entry_offsets[right_child + 1] - right_offset):
        store(adjoints, row, splat(states, 0.0))
    transition, gradient = load_matrix(states, scratch, 0), create_accumulator(states, scratch, len(states))
    node_widths, shift = (
        (widths[node], widths[left_child], widths[right_child]),
        stack.offsets[node] - entry_offsets[node],
    )
    is_polytomy = uses_log_domain(node_widths)
    for entry in range(np.uint64(entry_offsets[node] + 1), np.uint64(entry_offsets[node + 1])):
        left_entry, right_entry = np.int64(child_entries[entry, 0]), np.int64(child_entries[entry, 1])
        left, right = (
            load(states, messages, left_offset + left_entry),
            load(states, messages, right_offset + right_entry),
        )
        adjoint = load(states, adjoints, shift + np.int64(entry))
        if is_polytomy:
            partial, left_adjoint, right_adjoint = split_polytomy_adjoint(
                states, node_widths, left, right, adjoint, scratch
            )
        else:
            partial = left * right
            mask = get_underflow_mask(partial)
            if mask:
                adjoint = rescale_partial(adjoint, mask)[0]
            outside = multiply_matrix_vector(transition, adjoint)
            left_adjoint, right_adjoint = outside * right, outside * left
        gradient = add_outer_product(gradient, adjoint, partial)
        if not (clade_only and right_entry):
            store(adjoints, left_row + left_entry, load(states, adjoints, left_row + left_entry) + left_adjoint)
        if not (clade_only and left_entry):
            store(adjoints, right_row + right_entry, load(states, adjoints, right_row + right_entry) + right_adjoint)
    flush_accumulator(scratch, len(states), gradient)


@inline_subroutine
def _integrate_branch(
    states: States, process: ProcessTables, bundle: int, node: int, scratch: NDArray, output: StatisticsBuffers
) -> None:
    """Turn P(t) and dlnL/dP in `scratch` into the branch's expected substitutions, dwell times and dlnL/dQ.

    In the eigenbasis, the integral of ``P(s) @ dlnL/dP @ P(t - s)`` over s is an elementwise product.
    """
    n_states, tables, row = len(states), process.tables, bundle * len(process.widths) + node
    table, zero, one = process.table_indices[bundle, node] * N_TABLES * n_states, splat(states, 0.0), splat(states, 1.0)
    expm1_eigenvalues = load(states, process.expm1_eigenvalues, row)
    broadcast_expm1 = add_outer_product(create_accumulator(states, scratch, 2 * n_states), expm1_eigenvalues, one)
    flush_accumulator(scratch, 2 * n_states, broadcast_expm1)
    visible = spectral_diagonal = dwell = zero
    for state in range(n_states):
        gradient_row = load(states, scratch, n_states + state)
        off_diagonal = one - load(states, tables, IDENTITY * n_states + state)
        visible = visible + gradient_row * load(states, scratch, state) * off_diagonal
        left_columns = load_matrix(states, tables, table + LEFT_COLUMNS * n_states)
        store(scratch, n_states + state, multiply_matrix_vector(left_columns, gradient_row))
    confluent_integral = load_by_component(states, process.times, row * process.times.shape[2]) * (
        one + expm1_eigenvalues
    )
    for index in range(n_states):
        integral = load(states, tables, table + EQUAL_EIGENVALUES * n_states + index) * confluent_integral + (
            load(states, scratch, 2 * n_states + index) - expm1_eigenvalues
        ) * load(states, tables, table + INVERSE_GAPS * n_states + index)
        right_column = load(states, tables, table + RIGHT_COLUMNS * n_states + index)
        spectral = multiply_matrix_vector(load_matrix(states, scratch, n_states), right_column) * integral
        spectral_diagonal = spectral_diagonal + spectral * load(states, tables, IDENTITY * n_states + index)
        gradient_row = multiply_matrix_vector(load_matrix(states, tables, table + RIGHT_COLUMNS * n_states), spectral)
        dwell = dwell + gradient_row * load(states, tables, table + LEFT_ROWS * n_states + index)
        output_row = output.slots[bundle, node] * n_states + index
        store(output.gradients, output_row, load(states, output.gradients, output_row) + gradient_row)
    store(output.dwell, row, order_by_component(dwell))
    exits = dwell * load(states, tables, table + VECTORS * n_states + 1)
    changes = sum_by_component(spectral_diagonal * load(states, tables, table + VECTORS * n_states) + exits)
    exit_totals, visible_totals = sum_by_component(exits), sum_by_component(visible)
    for slot in range(len(changes)):
        component = bundle * len(changes) + slot
        output.sums[0, node, component], output.sums[1, node, component] = changes[slot], exit_totals[slot]
        output.sums[2, node, component] = visible_totals[slot]
