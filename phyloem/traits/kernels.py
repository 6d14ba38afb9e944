"""Pruning and stochastic mapping for one column with up to hundreds of states.

`engine` forms P(t) for every inner branch and is compiled for each number of states, which pays for many columns.
With one column, applying P(t) in the eigenbasis costs n_states**2 for each branch, and one compilation serves all.
Nodes are in preorder. An inner branch of length zero is contracted: its node has its parent's state.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_kernel, lean_subroutine

MISSING_STATE, INNER_NODE = -1, -2
_MIN_MESSAGE = 1e-300


class TraitData(NamedTuple):
    """lengths : (n_nodes,), positive at the tips; states : (n_nodes,), an index, `MISSING_STATE` or `INNER_NODE`."""

    parents: NDArray[np.int64]
    lengths: NDArray[np.float64]
    states: NDArray[np.int64]


class Partials(NamedTuple):
    """What the postorder pass writes. Each array is (n_nodes, n_states).

    inside : P(the tips below | the node's state), scaled to a maximum of 1
    projections : `inside` in the eigenbasis
    expm1_eigenvalues : exp(eigenvalue x length) - 1
    messages : ``P(length) @ inside``
    """

    inside: NDArray[np.float64]
    projections: NDArray[np.float64]
    expm1_eigenvalues: NDArray[np.float64]
    messages: NDArray[np.float64]


@lean_subroutine
def _multiply_vector(matrix: NDArray, vector: NDArray, product: NDArray) -> None:
    for row in range(len(product)):
        total, values = 0.0, matrix[row]
        for column in range(len(vector)):
            total += values[column] * vector[column]
        product[row] = total


@lean_kernel
def update_trait_partials(
    data: TraitData, eigenvalues: NDArray, right: NDArray, left: NDArray, partials: Partials, scratch: NDArray
) -> float:
    """Fill `partials`, and return the logarithm of the scale of the root's `inside`.

    `partials.inside` starts as zeros and accumulates logarithms, so that a wide polytomy cannot underflow.
    """
    log_scale, n_states = 0.0, len(eigenvalues)
    for node in range(len(data.parents) - 1, -1, -1):
        inside, tip_state, length = partials.inside[node], data.states[node], data.lengths[node]
        if node and not length:
            for state in range(n_states):
                partials.inside[data.parents[node], state] += inside[state]
            continue
        maximum = -np.inf
        for state in range(n_states):
            maximum = max(maximum, inside[state])
        log_scale += maximum
        for state in range(n_states):
            inside[state] = np.exp(inside[state] - maximum) if tip_state < 0 else state == tip_state
        if not node:
            break
        projection, message = partials.projections[node], partials.messages[node]
        if tip_state < 0:
            _multiply_vector(left, inside, projection)
        for index in range(n_states):
            if tip_state >= 0:
                projection[index] = left[index, tip_state]
            partials.expm1_eigenvalues[node, index] = change = np.expm1(eigenvalues[index] * length)
            scratch[index] = projection[index] * change
        _multiply_vector(right, scratch, message)
        for state in range(n_states):
            message[state] = abs(message[state] + inside[state]) + _MIN_MESSAGE
            partials.inside[data.parents[node], state] += np.log(message[state])
    return log_scale


@lean_kernel
def update_trait_posteriors(
    data: TraitData,
    right_columns: NDArray,
    left_columns: NDArray,
    partials: Partials,
    posteriors: NDArray,
    adjoints: NDArray,
    scratch: NDArray,
) -> None:
    """Fill `posteriors`, given the root's row, and `adjoints`: dlnL/d`messages` in the eigenbasis."""
    n_states, outside, decayed = len(right_columns), scratch[0], scratch[1]
    for node in range(1, len(data.parents)):
        posterior, parent_posterior = posteriors[node], posteriors[data.parents[node]]
        if not data.lengths[node]:
            for state in range(n_states):
                posterior[state] = parent_posterior[state]
            continue
        for state in range(n_states):
            outside[state] = parent_posterior[state] / partials.messages[node, state]
        _multiply_vector(right_columns, outside, adjoints[node])
        if data.states[node] >= 0:
            posterior[data.states[node]] = 1.0
            continue
        for index in range(n_states):
            decayed[index] = adjoints[node, index] * partials.expm1_eigenvalues[node, index]
        _multiply_vector(left_columns, decayed, posterior)
        total = 0.0
        for state in range(n_states):
            posterior[state] = abs(posterior[state] + outside[state]) * partials.inside[node, state]
            total += posterior[state]
        for state in range(n_states):
            posterior[state] /= total


class History(NamedTuple):
    """One sampled history.

    node_states : (n_nodes,), with the root's given; dwell : (n_states,), starts as zeros
    transitions : (capacity, 3), each transition's node, old state and new state
    fractions : (capacity,), each transition's position on its branch, from 0 at the parent to 1
    """

    node_states: NDArray[np.int64]
    dwell: NDArray[np.float64]
    transitions: NDArray[np.int64]
    fractions: NDArray[np.float64]


@lean_kernel
def sample_trait_history(
    data: TraitData,
    partials: Partials,
    jump_matrix: NDArray,
    uniform_rate: float,
    uniforms: NDArray,
    backward_vectors: NDArray,
    history: History,
) -> int:
    """Fill `history` by uniformisation. Return the number of transitions, or -1 if `uniforms` is too short.

    backward_vectors : (max_events + 1, n_states), scratch space for the powers of `jump_matrix` times `inside`
    """
    n_states, n_transitions, n_used = len(jump_matrix), 0, len(data.parents)
    for node in range(1, len(data.parents)):
        state, length = history.node_states[data.parents[node]], data.lengths[node]
        n_events, mean, position = 0, uniform_rate * length, 0.0
        if length:
            remainder = uniforms[node] * partials.messages[node, state] - np.exp(-mean) * partials.inside[node, state]
            for end_state in range(n_states if remainder >= 0 else 0):
                backward_vectors[0, end_state] = partials.inside[node, end_state]
            log_poisson = -mean
            while remainder >= 0 and n_events < len(backward_vectors) - 1:
                _multiply_vector(jump_matrix, backward_vectors[n_events], backward_vectors[n_events + 1])
                n_events += 1
                log_poisson += np.log(mean / n_events)
                remainder -= np.exp(log_poisson) * backward_vectors[n_events, state]
        if n_used + 2 * n_events > len(uniforms):
            return -1
        for n_remaining in range(n_events, 0, -1):
            # The minimum of `n_remaining` uniform event times.
            step = (1 - position) * (1 - uniforms[n_used] ** (1 / n_remaining))
            history.dwell[state] += step * length
            remainder, new_state = uniforms[n_used + 1] * backward_vectors[n_remaining, state], state
            position, n_used = position + step, n_used + 2
            for candidate in range(n_states):
                weight = jump_matrix[state, candidate] * backward_vectors[n_remaining - 1, candidate]
                if remainder >= 0 and weight > 0:
                    remainder, new_state = remainder - weight, candidate
            if new_state != state:
                transition = history.transitions[n_transitions]
                transition[0], transition[1], transition[2] = node, state, new_state
                history.fractions[n_transitions] = position
                state, n_transitions = new_state, n_transitions + 1
        history.dwell[state] += (1 - position) * length
        history.node_states[node] = state
    return n_transitions
