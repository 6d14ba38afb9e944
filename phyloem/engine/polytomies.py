"""Products of partials over the many branches of a polytomy, computed as sums of logarithms.

No substitution happens on a branch of length zero, so nothing there bounds the ratio of two states' likelihoods: a
few dozen tips can take it beyond the range of a double, and the next few dozen can bring it back. A node's *width*
is the number of positive-length branches that it joins through zero-length ones. Above `MAX_LINEAR_WIDTH` it is a
*log node*: its messages are logarithms, and its adjoints are the posterior weights of the states.

`node_widths` holds the widths of a node and of its two children. ``scratch[0]`` holds the node's P(t).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.lane_matrices import load_matrix, multiply_matrix_vector
from phyloem.engine.lanes import RESCALE_BITS, SCALER_BITS, States, compute_log, load, splat, sum_by_component
from phyloem.engine.simd import store
from phyloem.jit import lean_kernel, lean_subroutine

Lanes = Any  # values of `lanes.Lanes` exist only in compiled code
NodeWidths = tuple[int, int, int]
# Up to this width, a substitution on every branch is far likelier than one in a time of ZERO_LENGTH_EPSILON.
MAX_LINEAR_WIDTH = 4
# Keeps the logarithms of the padding lanes finite.
UNDERFLOW_EPSILON = 1e-300
_LOG_SCALE_THRESHOLD = -RESCALE_BITS * np.log(2)


@lean_kernel
def compute_polytomy_widths(children: NDArray, lengths: NDArray, widths: NDArray) -> None:
    """Fill `widths`, shaped (n_nodes,)."""
    n_tips = len(children) + 1
    for node in range(len(widths)):
        widths[node] = 1
        if n_tips <= node < len(widths) - 1 and lengths[node] == 0:
            widths[node] = widths[children[node - n_tips, 0]] + widths[children[node - n_tips, 1]]


@lean_subroutine
def is_log_node(width: int) -> bool:
    return width > MAX_LINEAR_WIDTH


@lean_subroutine
def uses_log_domain(node_widths: NodeWidths) -> bool:
    return is_log_node(max(node_widths[0], node_widths[1], node_widths[2]))


@lean_subroutine
def get_log_message(message: Lanes, width: int) -> Lanes:
    return message if is_log_node(width) else compute_log(message + UNDERFLOW_EPSILON)


@lean_subroutine
def _add_log_messages(node_widths: NodeWidths, left: Lanes, right: Lanes) -> Lanes:
    return get_log_message(left, node_widths[1]) + get_log_message(right, node_widths[2])


@lean_subroutine
def compute_polytomy_partial(
    states: States, node_widths: NodeWidths, left: Lanes, right: Lanes, min_ratio: float, scratch: NDArray
) -> tuple[Lanes, int]:
    """Return the node's partial, with no state below `min_ratio` times the likeliest, and its packed scalers."""
    store(scratch, 2 * len(states), _add_log_messages(node_widths, left, right))
    lanes, bundle_size, packed_scalers = scratch[2, 0], len(sum_by_component(left)), 0
    for slot in range(bundle_size):
        max_log = -np.inf
        for state in range(len(states)):
            max_log = max(max_log, lanes[state * bundle_size + slot])
        scaler = max(int(max_log / _LOG_SCALE_THRESHOLD), 0)
        scale = np.exp(max_log - scaler * _LOG_SCALE_THRESHOLD)
        for lane in range(slot, len(lanes), bundle_size):
            lanes[lane] = scale * max(np.exp(lanes[lane] - max_log), min_ratio)
        packed_scalers += scaler << slot * SCALER_BITS
    return load(states, scratch, 2 * len(states)), packed_scalers


@lean_subroutine
def compute_polytomy_message(
    states: States, node_widths: NodeWidths, left: Lanes, right: Lanes, scratch: NDArray
) -> tuple[Lanes, int]:
    """Return the node's message and its additional packed scalers, from its children's messages."""
    if is_log_node(node_widths[0]):
        return _add_log_messages(node_widths, left, right), 0
    partial, packed_scalers = compute_polytomy_partial(states, node_widths, left, right, 0.0, scratch)
    return multiply_matrix_vector(load_matrix(states, scratch, 0), partial), packed_scalers


@lean_subroutine
def split_polytomy_adjoint(
    states: States, node_widths: NodeWidths, left: Lanes, right: Lanes, adjoint: Lanes, scratch: NDArray
) -> tuple[Lanes, Lanes, Lanes]:
    """Return the node's partial (ones at a log node) and the adjoints of its two children."""
    partial, posterior = splat(states, 1.0), adjoint
    if not is_log_node(node_widths[0]):
        partial = compute_polytomy_partial(states, node_widths, left, right, 0.0, scratch)[0]
        posterior = multiply_matrix_vector(load_matrix(states, scratch, 0), adjoint) * partial
    left_adjoint = posterior if is_log_node(node_widths[1]) else posterior / (left + UNDERFLOW_EPSILON)
    return partial, left_adjoint, posterior if is_log_node(node_widths[2]) else posterior / (right + UNDERFLOW_EPSILON)
