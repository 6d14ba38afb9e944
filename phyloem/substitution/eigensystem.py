"""Reversible rate matrices with their eigendecompositions, and every matrix function of them outside the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phyloem.substitution.catalogue import get_state_pairs

Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class EigenSystem:
    """``matrix = eigenvectors @ diag(eigenvalues) @ inverse_eigenvectors``, reversible under `frequencies`.

    Leading axes hold several matrices, and broadcast against the `times` that the methods take.
    """

    matrix: Array
    frequencies: Array
    eigenvalues: Array
    eigenvectors: Array
    inverse_eigenvectors: Array

    @classmethod
    def from_exchangeabilities(
        cls, exchangeabilities: Array, frequencies: Array, weights: Array | None = None
    ) -> "EigenSystem":
        """Build normalised matrices from (..., n_pairs) `exchangeabilities` and (..., n_states) `frequencies`.

        By default each matrix has one expected substitution per unit of time. With `weights`, shaped like the
        leading axes, only their weighted mean has, so that the matrices keep their relative rates.
        """
        n_states = frequencies.shape[-1]
        first, second = get_state_pairs(n_states)
        if exchangeabilities.ndim > frequencies.ndim:
            frequencies = np.broadcast_to(frequencies, (*exchangeabilities.shape[:-1], n_states))
        matrix = np.zeros((*frequencies.shape, n_states))
        matrix[..., first, second] = matrix[..., second, first] = exchangeabilities
        matrix *= frequencies[..., None, :]
        exit_rates = matrix.sum(-1)
        matrix.reshape(*exit_rates.shape[:-1], -1)[..., :: n_states + 1] = -exit_rates
        mean_rates = (exit_rates * frequencies).sum(-1)
        matrix /= mean_rates[..., None, None] if weights is None else (weights * mean_rates).sum()
        return cls.from_rate_matrix(matrix, frequencies)

    @classmethod
    def from_rate_matrix(cls, matrix: Array, frequencies: Array) -> "EigenSystem":
        """For rows that add up to zero. `matrix` is decomposed on first use, which the dense kernels never make."""
        eigensystem = object.__new__(cls)
        vars(eigensystem).update(matrix=matrix, frequencies=frequencies)
        return eigensystem

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Array:
            if name not in ("eigenvalues", "eigenvectors", "inverse_eigenvectors"):
                raise AttributeError(name)
            decomposed = self.from_matrix(self.matrix, self.frequencies)
            decomposed.eigenvalues[..., -1] = 0.0
            vars(self).update(vars(decomposed))
            return getattr(decomposed, name)

    @classmethod
    def from_matrix(cls, matrix: Array, frequencies: Array) -> "EigenSystem":
        sqrt_frequencies = np.sqrt(frequencies)[..., None]
        eigenvalues, vectors = np.linalg.eigh(matrix * sqrt_frequencies / sqrt_frequencies.swapaxes(-1, -2))
        inverse_eigenvectors = (vectors * sqrt_frequencies).swapaxes(-1, -2)
        return cls(matrix, frequencies, eigenvalues, vectors / sqrt_frequencies, inverse_eigenvectors)

    @classmethod
    def concatenate(cls, eigensystems: Sequence["EigenSystem"]) -> "EigenSystem":
        """Join single matrices and one-dimensional stacks into one stack."""
        stacks = [(item if item.matrix.ndim == 3 else item[None])._list_arrays() for item in eigensystems]
        return cls(*map(np.concatenate, zip(*stacks, strict=True)))

    def _list_arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    def __getitem__(self, index: Any) -> "EigenSystem":
        return EigenSystem(*(values[index] for values in self._list_arrays()))

    @property
    def n_matrices(self) -> int:
        return self.matrix.size // self.matrix.shape[-1] ** 2

    @property
    def off_diagonal(self) -> Array:
        """`matrix` with zeros on its diagonal."""
        return np.maximum(self.matrix, 0)

    def compute_transition_matrix(self, times: ArrayLike) -> Array:
        """P(t), shaped (*times.shape, n_states, n_states)."""
        # expm1 keeps short branches accurate; rounding may still leave a zero slightly negative.
        expm1_eigenvalues = np.expm1(np.asarray(times, float)[..., None] * self.eigenvalues)
        change = (self.eigenvectors * expm1_eigenvalues[..., None, :]) @ self.inverse_eigenvectors
        return abs(change + np.eye(self.eigenvalues.shape[-1]))

    def compute_expected_changes(self, times: Array, labels: Array | float = 1.0) -> Array:
        """E[number of substitutions; end state j | start state i], shaped (*times.shape, n_states, n_states).

        labels : (n_states, n_states), what each kind of substitution adds to the count
        """
        rows, columns, times = self.eigenvalues[..., :, None], self.eigenvalues[..., None, :], times[..., None, None]
        gaps = np.maximum(abs(rows - columns), 1e-100)
        integrals = np.exp(np.maximum(rows, columns) * times) * -np.expm1(-gaps * times) / gaps
        jumps = self.inverse_eigenvectors @ (self.off_diagonal * labels) @ self.eigenvectors
        return np.maximum(self.eigenvectors @ (integrals * jumps) @ self.inverse_eigenvectors, 0)

    def tilt_substitutions(self, tilt: float) -> "EigenSystem":
        """Multiply the off-diagonal rates by exp(`tilt`). The diagonal stays, so rows no longer add up to zero."""
        return self.from_matrix(self.matrix + np.expm1(tilt) * self.off_diagonal, self.frequencies)
