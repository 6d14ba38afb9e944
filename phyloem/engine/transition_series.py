"""Every branch's P(t) for a large alphabet, and the chain rule through them. See `series_kernels`."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from phyloem.engine import series_kernels as kernels
from phyloem.engine.dense_blocks import BLOCK_BYTES
from phyloem.engine.kernel_arguments import ZERO_LENGTH_EPSILON
from phyloem.engine.process import Indices, Process
from phyloem.engine.pruning import Workspace

# The largest relative error of an entry of P(t), by the bytes of a number. That of the diagonal is 100 times smaller.
SERIES_TOLERANCES = {4: 1e-4, 8: 1e-9}
# A branch with more expected jumps is halved until it has fewer, and its P(t) is then squared as often.
MAX_JUMPS = 5.0
# Enough terms for `MAX_JUMPS` in double precision.
_MAX_TERMS = 42
# Three single changes of a codon can be far more probable than one triple change.
_MIN_DIAMETER = 3


@lru_cache(maxsize=32)
def _index_pattern(pattern_bytes: bytes, n_states: int) -> tuple[Indices, Indices, Indices, int]:
    """Return a symmetric pattern's row offsets, columns, flat indices (transposed and not), and graph diameter."""
    pattern = np.frombuffer(pattern_bytes, bool).reshape(n_states, n_states)
    pattern = pattern | pattern.T | np.eye(n_states, dtype=bool)
    rows, columns = np.nonzero(pattern)
    is_reached, diameter = pattern, 1
    while not np.array_equal(extended := is_reached @ pattern, is_reached):
        is_reached, diameter = extended, diameter + 1
    flat_indices = np.array([columns * n_states + rows, rows * n_states + columns])
    return np.append(0, pattern.sum(1).cumsum()), columns.copy(), flat_indices, max(diameter, _MIN_DIAMETER)


def get_blocks(workspace: Workspace, name: str, dtype: np.dtype, *shape: int) -> NDArray:
    """`Workspace.get_array` in the precision of `dtype`. The last axis is padded to whole blocks."""
    block_count = -(-shape[-1] * dtype.itemsize // BLOCK_BYTES)
    return workspace.get_array(name, *shape[:-1], block_count * BLOCK_BYTES // 8).view(dtype)


class TransitionSeries:
    """Item ``component * n_nodes + node`` is one branch of one component.

    has_length : (n_nodes,); False for an inner branch of length zero, which gets no matrix
    log_errors : (n_components, n_nodes), the logarithm of the factor by which rounding and truncation scale each P(t)
    """

    def __init__(self, process: Process, workspace: Workspace, dtype: np.dtype) -> None:
        n_states, lengths = process.n_states, process.lengths.copy()
        matrices = process.eigensystem.matrix.reshape(-1, n_states, n_states)
        offsets, columns, flat_indices, diameter = _index_pattern(matrices.any(0).tobytes(), n_states)
        exit_rates = -matrices.diagonal(0, 1, 2)
        values = matrices.reshape(len(matrices), -1).take(flat_indices, 1).swapaxes(0, 1).copy()
        # The rows of a tilted matrix can add up to more than zero.
        excess = np.maximum(np.add.reduceat(values[1], offsets[:-1], 1).max(1), 0)
        jump_rates = np.maximum(exit_rates.max(1), excess) + 1e-30
        values /= jump_rates[:, None]
        values += flat_indices[0] == flat_indices[1]
        exit_fractions = (exit_rates / jump_rates[:, None]).astype(dtype)
        self.jumps = kernels.JumpMatrices(offsets, columns, values.astype(dtype), exit_fractions, jump_rates)

        tip_lengths = lengths[: len(lengths) // 2 + 1]
        np.maximum(tip_lengths, ZERO_LENGTH_EPSILON, out=tip_lengths)
        self.has_length, matrix_indices = lengths > 0, process.matrix_indices.flatten()
        means = np.outer(np.maximum(process.rates, 1e-30), lengths).ravel() * jump_rates[matrix_indices]
        growths = (1 + excess / jump_rates)[matrix_indices]
        self.squaring_counts = np.maximum(np.frexp(means * growths / MAX_JUMPS)[1], 0)
        fractions = 0.5**self.squaring_counts
        capacity = _MAX_TERMS + diameter | 1  # an odd stride spreads the rows over the sets of the cache
        block_width = BLOCK_BYTES // dtype.itemsize
        self.terms = kernels.SeriesTerms(
            matrix_indices,
            np.empty(len(means), np.int64),
            np.empty((len(means), 2, capacity), dtype),
            get_blocks(workspace, "stacks", dtype, 3, -(-n_states // block_width), n_states, capacity, block_width),
        )
        tolerances, totals = SERIES_TOLERANCES[dtype.itemsize] * fractions, 1.0 * (means == 0)
        kernels.fill_poisson_weights(means * fractions, growths, tolerances, diameter, self.terms, totals)
        self.log_errors = (np.log(totals) / fractions).reshape(-1, len(lengths))

    def _sort_items(self, components: slice, groups: Indices) -> tuple[Indices, int]:
        """The items of `components` that have a matrix, in the kernels' order; and the first item of `components`."""
        n_nodes = len(self.has_length)
        items = slice(components.start * n_nodes, components.stop * n_nodes)
        counts = self.terms.term_counts[items]
        order = np.lexsort((-counts, groups[items], self.terms.matrix_indices[items]))
        return order[counts[order] > 0] + items.start, items.start

    def fill_transitions(self, components: slice, transitions: NDArray) -> list[tuple[Indices, NDArray]]:
        """Write the transposed P(t) of `components`. Return each round of squaring: its items, and their factors."""
        items, first_item = self._sort_items(components, self.terms.matrix_indices)
        transitions = transitions.reshape(-1, *transitions.shape[2:])
        kernels.fill_transitions(self.jumps, self.terms, items, first_item, transitions)
        counts, squarings = self.squaring_counts[first_item : first_item + len(transitions)], []
        for level in range(counts.max()):
            rows = np.flatnonzero(counts > level)
            factors = transitions[rows, :, : transitions.shape[1]]
            transitions[rows, :, : transitions.shape[1]] = factors @ factors
            squarings.append((rows, factors))
        return squarings

    def integrate_transitions(
        self,
        components: slice,
        transition_gradients: NDArray,
        squarings: list[tuple[Indices, NDArray]],
        *outputs: NDArray,
    ) -> None:
        """Overwrites `transition_gradients`. `outputs` are the kernel's arguments from `groups` on."""
        transition_gradients = transition_gradients.reshape(-1, *transition_gradients.shape[2:])
        unpadded = transition_gradients[..., : transition_gradients.shape[1]]
        for rows, factors in reversed(squarings):
            gradients, transposed = unpadded[rows], factors.swapaxes(1, 2)
            unpadded[rows] = gradients @ transposed + transposed @ gradients
        items, first_item = self._sort_items(components, outputs[0])
        kernels.integrate_transitions(self.jumps, self.terms, items, first_item, transition_gradients, *outputs)
