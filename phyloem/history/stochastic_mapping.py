"""Stochastic mapping: sample complete substitution histories from their posterior, given the alignment."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.estimation.tree_fit import FittedTree
from phyloem.history.branch_posteriors import Array, NodePosteriors, build_fitted_partitions
from phyloem.jit import kernel, subroutine
from phyloem.simulation.simulator import record_changes

_MAX_POWER_VALUES = 50_000_000


def sample_histories(
    fitted: FittedTree, n_draws: int, generator: np.random.Generator
) -> tuple[NDArray[np.uint8], Array, list[NDArray[np.void]]]:
    """Return, for each of `n_draws` histories, its (n_nodes, n_columns) states, column rates and change records."""
    tree, alignment, alphabet = fitted.tree, fitted.dataset.alignment, fitted.dataset.alphabet
    states = np.full((n_draws, tree.n_nodes, alignment.n_columns), alphabet.unknown_code, np.uint8)
    rates = np.zeros((n_draws, alignment.n_columns))
    changes_by_draw: list[list[NDArray[np.void]]] = [[] for _ in range(n_draws)]
    for partition in build_fitted_partitions(fitted):
        node_posteriors, first_block = NodePosteriors(partition), len(changes_by_draw[0])
        category_rates = np.append(partition.process.rates, 0.0) * partition.rate
        event_means, powers = _uniformise_matrix(partition.process.eigensystem.matrix, node_posteriors.times)
        matrix_indices = partition.process.matrix_indices.T[node_posteriors.branch_mapping.branch].copy()
        process = _UniformisedProcess(
            node_posteriors.transitions, event_means, np.exp(-event_means), powers, matrix_indices, category_rates
        )
        for block in (block for chunk in partition.chunks for block in partition.iterate_blocks(chunk)):
            outside_partials, inside_partials = node_posteriors.compute_partials(block)
            columns, pattern_indices = partition.get_block_columns(block)
            root_posteriors = np.hstack(
                [
                    (outside_partials[0] * inside_partials[0]).reshape(len(block.chunk_indices), -1),
                    block.invariant_posteriors,
                ]
            )
            data = _BlockData(
                root_posteriors,
                inside_partials,
                partition.count_clade_residues(block),
                columns,
                pattern_indices,
                partition.patterns.alphabet.unknown_code,
            )
            capacity = len(columns)
            for draw_index in range(n_draws):
                fill_changes = partial(
                    _sample_block_history, generator, tree.parents, process, data, states[draw_index], rates[draw_index]
                )
                changes_by_draw[draw_index].append(record_changes(fill_changes, generator, capacity))
                capacity = int(1.2 * len(changes_by_draw[draw_index][-1])) + 50
        if partition.patterns.alphabet != alphabet:
            codes = partition.patterns.alphabet.map_codes(alphabet)
            states[..., partition.columns] = codes[states[..., partition.columns]]
            for changes in (changes for blocks in changes_by_draw for changes in blocks[first_block:]):
                changes["old"], changes["new"] = codes[changes["old"]], codes[changes["new"]]
    return states, rates, [np.concatenate(block_changes) for block_changes in changes_by_draw]


def _uniformise_matrix(matrix: Array, times: Array) -> tuple[Array, Array]:
    """Return the expected number of uniformised events in `times`, and the powers of each jump matrix.

    Events occur at the same rate in every state; virtual events leave the state unchanged.
    """
    matrix = matrix.reshape(-1, *matrix.shape[-2:])
    uniform_rate = -matrix.diagonal(0, 1, 2).min()
    event_means = uniform_rate * times
    max_events = int(event_means.max() + 10 * event_means.max() ** 0.5) + 30
    if max_events * matrix.size > _MAX_POWER_VALUES:
        raise PhyloemError(
            f"A branch of `fit` needs {event_means.max():,.0f} uniformised events per site, too many to sample. "
            "Remove the tips below it and fit again."
        )
    powers = np.empty((max_events, *matrix.shape))
    powers[0] = np.eye(matrix.shape[1])
    powers[1] = np.maximum(powers[0] + matrix / uniform_rate, 0)
    for n_events in range(2, max_events):
        powers[n_events] = powers[n_events - 1] @ powers[1]
    return event_means, powers.swapaxes(0, 1).copy()


class _UniformisedProcess(NamedTuple):
    """transitions : (n_nodes, n_components, n_states, n_states)

    event_means, no_event_probabilities : (n_nodes, n_components), the mean number of uniformised events, and exp(-mean)
    powers : (n_matrices, max_events, n_states, n_states); matrix_indices : (n_nodes, n_components)
    category_rates : (n_components + 1,), with the invariant class last
    """

    transitions: Array
    event_means: Array
    no_event_probabilities: Array
    powers: Array
    matrix_indices: NDArray[np.int64]
    category_rates: Array


class _BlockData(NamedTuple):
    """root_posteriors : (n_patterns, (n_components + 1) * n_states), the joint posterior of component and root state.

    columns, pattern_indices : the alignment columns to sample, and each one's pattern in the block
    """

    root_posteriors: Array
    inside_partials: Array
    residue_counts: NDArray[np.int32]
    columns: NDArray[np.int64]
    pattern_indices: NDArray[np.int64]
    gap_code: int


@subroutine
def _sample_index(uniform: float, first_weights: NDArray, second_weights: NDArray) -> int:
    """Sample an index with probability proportional to ``first_weights * second_weights``."""
    total = 0.0
    for index in range(len(first_weights)):
        total += first_weights[index] * second_weights[index]
    remainder, sampled_index = uniform * total, 0
    for index in range(len(first_weights)):
        weight = first_weights[index] * second_weights[index]
        if remainder >= 0 and weight > 0:
            remainder, sampled_index = remainder - weight, index
    return sampled_index


@kernel
def _sample_block_history(
    generator: np.random.Generator,
    parents: NDArray,
    process: _UniformisedProcess,
    data: _BlockData,
    states: NDArray,
    rates: NDArray,
    changes: NDArray,
) -> int:
    """Fill `data.columns` of `states` and `rates`, and `changes` up to its capacity. Return the substitution count."""
    transitions, event_means, no_event_probabilities, all_powers, matrix_indices, category_rates = process
    root_posteriors, inside_partials, residue_counts, columns, pattern_indices, gap_code = data
    n_nodes, _, n_categories, n_states = inside_partials.shape
    n_changes, ones, end_probabilities = 0, np.ones(root_posteriors.shape[1]), np.empty(n_states)
    categories = np.empty(len(columns), np.int64)
    for index in range(len(columns)):
        categories[index], states[0, columns[index]] = divmod(
            _sample_index(generator.random(), root_posteriors[pattern_indices[index]], ones), n_states
        )
        rates[columns[index]] = category_rates[categories[index]]
    # The arrays are ordered by node, so this order of the loops stays in the CPU cache on a large tree.
    for node in range(1, n_nodes):
        for index in range(len(columns)):
            column, pattern, category = columns[index], pattern_indices[index], categories[index]
            start = states[node, column] = states[parents[node], column]
            if category == n_categories or not residue_counts[node, pattern]:
                continue
            transition_row = transitions[node, category, start]
            end = states[node, column] = _sample_index(
                generator.random(), transition_row, inside_partials[node, pattern, category]
            )
            if residue_counts[node, pattern] == residue_counts[0, pattern]:
                continue
            mean, n_events, powers = event_means[node, category], 0, all_powers[matrix_indices[node, category]]
            remainder = generator.random() * transition_row[end] - no_event_probabilities[node, category] * (
                start == end
            )
            log_poisson = -mean
            while (remainder >= 0 or powers[n_events, start, end] == 0) and n_events < len(powers) - 1:
                n_events += 1
                log_poisson += np.log(mean / n_events)
                remainder -= np.exp(log_poisson) * powers[n_events, start, end]
            state, time = np.int64(start), 0.0
            for n_remaining in range(n_events, 0, -1):
                # Sample the minimum of `n_remaining` uniform event times.
                time += (1 - time) * (1 - generator.random() ** (1 / n_remaining))
                for other_state in range(n_states):
                    end_probabilities[other_state] = powers[n_remaining - 1, other_state, end]
                new_state = _sample_index(generator.random(), powers[1, state], end_probabilities)
                if new_state != state:
                    if n_changes < len(changes):
                        change = changes[n_changes]
                        change.node, change.column, change.time = node, column, time
                        change.old, change.new = state, new_state
                    state, n_changes = new_state, n_changes + 1
    # A branch with all the residues on one side has no substitutions.
    for node in range(n_nodes - 1, -1, -1):
        for index in range(len(columns)):
            column, pattern = columns[index], pattern_indices[index]
            if not residue_counts[node, pattern]:
                states[node, column] = gap_code
            elif node and residue_counts[node, pattern] == residue_counts[0, pattern]:
                states[parents[node], column] = states[node, column]
    return n_changes
