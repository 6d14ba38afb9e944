"""P(t) and its derivatives by uniformisation: a Poisson mixture of the powers of ``I + Q / jump_rate``.

A codon's row of Q has about ten entries, so a power costs a sixth of a dense product, and all branches share it.
No term is negative, so even the smallest probabilities are accurate. An *item* is one branch of one component. All
matrices are transposed: a row is an end state. A *stack* holds one matrix for each term of the series, and is shaped
(n_blocks, n_states, term_capacity, block_width), so that the terms of one block of a row are adjacent.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.dense_blocks import (
    get_block_width,
    load_block,
    load_scalar,
    make_zero_block,
    prefetch_block,
    sum_block,
)
from phyloem.engine.simd import store
from phyloem.jit import lean_kernel, lean_subroutine

# The matrices of `SeriesTerms.stacks`: the powers, their derivatives along diag(exit rates), and their adjoints.
POWERS, EXIT_DERIVATIVES, ADJOINTS = range(3)


class JumpMatrices(NamedTuple):
    """The jump matrices ``I + Q / jump_rate``, as compressed sparse rows with one symmetric pattern.

    offsets : (n_states + 1,); columns : (n_entries,)
    values : (2, n_matrices, n_entries), of the transposed matrices and of the matrices themselves
    exit_fractions : (n_matrices, n_states), the exit rates over `jump_rates`, (n_matrices,)
    """

    offsets: NDArray[np.int64]
    columns: NDArray[np.int64]
    values: NDArray
    exit_fractions: NDArray
    jump_rates: NDArray[np.float64]


class SeriesTerms(NamedTuple):
    """matrix_indices, term_counts : (n_items,); an item with no terms is skipped

    weights : (n_items, 2, term_capacity), the Poisson probabilities and their derivatives by log(time)
    stacks : three stacks of scratch space
    """

    matrix_indices: NDArray[np.int64]
    term_counts: NDArray[np.int64]
    weights: NDArray
    stacks: NDArray


@lean_kernel
def fill_poisson_weights(
    means: NDArray, growths: NDArray, tolerances: NDArray, diameter: int, terms: SeriesTerms, totals: NDArray
) -> None:
    """Fill `weights` and `term_counts`. An item's series ends `diameter` terms after one that is below its tolerance.

    An entry of P(t) has its first nonzero term at most `diameter` terms in, so its relative error is within tolerance.

    means : (n_items,), jump rate x time; growths : (n_items,), the largest row sum of the jump matrix
    totals : (n_items,), accumulates the sum of the weights, as truncated and rounded
    """
    for item in range(len(means)):
        mean, count = means[item], 0
        weight = bound = np.exp(-mean)
        while mean != 0 and count + diameter < terms.weights.shape[2] and not bound < tolerances[item]:
            count += 1
            bound *= mean * growths[item] / count
        terms.term_counts[item] = count + diameter if count else 0
        for term in range(terms.term_counts[item]):
            terms.weights[item, 0, term], terms.weights[item, 1, term] = weight, weight * (term - mean)
            totals[item] += terms.weights[item, 0, term]
            weight *= mean / (term + 1)


@lean_subroutine
def _run_recurrence(jumps: JumpMatrices, matrix: int, kind: int, term_count: int, stacks: NDArray) -> None:
    """Compute stack `kind`, each term from its neighbour. Each term of ADJOINTS starts with its direct contribution."""
    _, block_count, n_states, capacity, _ = stacks.shape
    stack, values = stacks[kind], jumps.values[np.int64(kind == ADJOINTS), matrix]
    for block in range(block_count):
        start = block * n_states * capacity
        for row in range(n_states if kind != ADJOINTS else 0):
            store(stack, start + row * capacity, make_zero_block(stacks))
            if kind == POWERS and row // get_block_width(stacks) == block:
                stack[block, row, 0, row % get_block_width(stacks)] = 1.0
        for step in range(1, term_count):
            term, previous = (term_count - 1 - step, term_count - step) if kind == ADJOINTS else (step, step - 1)
            for row in range(n_states):
                total, row_start = make_zero_block(stacks), start + row * capacity
                if kind == ADJOINTS:
                    total = load_block(stack, row_start + term)
                elif kind == EXIT_DERIVATIVES:
                    total = load_block(stacks, row_start + previous) * jumps.exit_fractions[matrix, row]
                prefetch_block(stack, row_start + 2 * capacity + term)
                for entry in range(load_scalar(jumps.offsets, row), load_scalar(jumps.offsets, row + 1)):
                    index = start + load_scalar(jumps.columns, entry) * capacity + previous
                    total = total + load_block(stack, index) * load_scalar(values, entry)
                store(stack, row_start + term, total)


@lean_subroutine
def _find_run(keys: NDArray, term_counts: NDArray, items: NDArray) -> tuple[int, int]:
    """The number of leading `items` that have the same key, and their largest term count."""
    length = term_count = 0
    while length < len(items) and keys[items[length]] == keys[items[0]]:
        term_count = max(term_count, term_counts[items[length]])
        length += 1
    return length, term_count


@lean_kernel
def fill_transitions(
    jumps: JumpMatrices, terms: SeriesTerms, items: NDArray, first_item: int, transitions: NDArray
) -> None:
    """Write the P(t) of `items`, which are sorted by matrix, to ``transitions[item - first_item]``."""
    stacks, weights, (_, block_count, n_states, capacity, _) = terms.stacks, terms.weights, terms.stacks.shape
    while len(items):
        length, term_count = _find_run(terms.matrix_indices, terms.term_counts, items)
        _run_recurrence(jumps, terms.matrix_indices[items[0]], np.int64(POWERS), term_count, stacks)
        for row in range(n_states):
            for item in items[:length]:
                for block in range(block_count):
                    total, start = make_zero_block(stacks), (block * n_states + row) * capacity
                    for term in range(load_scalar(terms.term_counts, item)):
                        total = total + load_block(stacks, start + term) * load_scalar(
                            weights, 2 * item * capacity + term
                        )
                    index = ((item - first_item) * n_states + row) * block_count + block
                    store(transitions, index, total)
                    prefetch_block(transitions, index + block_count)
        items = items[length:]


@lean_subroutine
def _integrate_group(
    terms: SeriesTerms, items: NDArray, first_item: int, transition_gradients: NDArray, sums: NDArray
) -> None:
    """Add to the `sums` of `items`, sorted by falling term count, and write their contributions to ADJOINTS."""
    stacks, weights, (_, block_count, n_states, capacity, _) = terms.stacks, terms.weights, terms.stacks.shape
    stack_size = block_count * n_states * capacity
    for row in range(n_states):
        for block in range(block_count):
            start, offset = (block * n_states + row) * capacity, (row - first_item * n_states) * block_count + block
            for item in items:
                prefetch_block(transition_gradients, (item * n_states + 1) * block_count + offset)
                for kind in range(2):
                    total, weight_start = make_zero_block(stacks), (2 * item + 1 - kind) * capacity
                    for term in range(load_scalar(terms.term_counts, item)):
                        total = total + load_block(stacks, kind * stack_size + start + term) * load_scalar(
                            weights, weight_start + term
                        )
                    gradient = load_block(transition_gradients, item * n_states * block_count + offset)
                    sums[kind, item] += sum_block(total * gradient)
            length = len(items)
            for term in range(terms.term_counts[items[0]]):
                while terms.term_counts[items[length - 1]] <= term:
                    length -= 1
                total = make_zero_block(stacks)
                for index in range(length):
                    item = load_scalar(items, index)
                    gradient = load_block(transition_gradients, item * n_states * block_count + offset)
                    total = total + gradient * load_scalar(weights, 2 * item * capacity + term)
                for kind in range(3):
                    prefetch_block(stacks, kind * stack_size + start + capacity + term)
                store(stacks, ADJOINTS * stack_size + start + term, total)


@lean_subroutine
def _add_matrix_gradient(
    jumps: JumpMatrices, jump_rate: float, term_count: int, stacks: NDArray, gradient: NDArray, dwell: NDArray
) -> None:
    _, block_count, n_states, capacity, _ = stacks.shape
    adjoints = stacks[ADJOINTS]
    for row in range(n_states):
        for entry in range(jumps.offsets[row], jumps.offsets[row + 1]):
            column, total = jumps.columns[entry], make_zero_block(stacks)
            for block in range(block_count):
                row_start, column_start = (block * n_states + row) * capacity, (block * n_states + column) * capacity
                for term in range(term_count - 1):
                    total = total + load_block(adjoints, row_start + term + 1) * load_block(stacks, column_start + term)
            value = sum_block(total) / jump_rate
            gradient[column, row] += value
            if column == row:
                dwell[row] = value


@lean_kernel
def integrate_transitions(
    jumps: JumpMatrices,
    terms: SeriesTerms,
    items: NDArray,
    first_item: int,
    transition_gradients: NDArray,
    groups: NDArray,
    slots: NDArray,
    sums: NDArray,
    gradients: NDArray,
    dwell: NDArray,
) -> None:
    """Apply the chain rule to dlnL/dP, ``transition_gradients[item - first_item]``.

    items : sorted by matrix, then by group, then by falling term count
    groups, slots : (n_items,); the items of a group share a matrix and a slot
    sums : (at least 2, n_items), accumulates dlnL/dlog(time) and the integrated exit rate
    gradients : (n_slots, n_states, n_states), accumulates dlnL/dQ on the pattern of `jumps`
    dwell : (n_groups, n_states), each group's part of the diagonal of `gradients`
    """
    matrix = -1
    while len(items):
        if matrix != terms.matrix_indices[items[0]]:
            matrix, term_count = (
                terms.matrix_indices[items[0]],
                _find_run(terms.matrix_indices, terms.term_counts, items)[1],
            )
            for kind in range(ADJOINTS):
                _run_recurrence(jumps, matrix, kind, term_count, terms.stacks)
        length, term_count = _find_run(groups, terms.term_counts, items)
        _integrate_group(terms, items[:length], first_item, transition_gradients, sums)
        _run_recurrence(jumps, matrix, np.int64(ADJOINTS), term_count, terms.stacks)
        gradient, group_dwell = gradients[slots[items[0]]], dwell[groups[items[0]]]
        _add_matrix_gradient(jumps, jumps.jump_rates[matrix], term_count, terms.stacks, gradient, group_dwell)
        items = items[length:]
