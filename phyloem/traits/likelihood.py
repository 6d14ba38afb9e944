"""The likelihood of a trait under one rate matrix, and the E-step: ancestral states and expected transitions."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phyloem.substitution.eigensystem import Array, EigenSystem
from phyloem.traits.kernels import Partials, TraitData, update_trait_partials, update_trait_posteriors

# Eigenvalues are treated as equal if their gap is below this fraction of the largest.
_MIN_RELATIVE_GAP = 1e-9


def build_eigensystem(rates: Array, frequencies: Array | None = None) -> EigenSystem:
    """Decompose the matrix with the off-diagonal `rates`, which is symmetric or reversible under `frequencies`."""
    matrix = rates - np.diag(rates.sum(1))
    eigensystem = EigenSystem.from_matrix(matrix, np.ones(len(rates)) if frequencies is None else frequencies)
    eigensystem.eigenvalues[-1] = 0.0
    return eigensystem


class TraitPosterior:
    """The distribution of a trait's histories given its tips. All states are equally probable at the root.

    The constructor runs the postorder pass; the preorder pass runs when a result first needs it.
    """

    def __init__(self, data: TraitData, eigensystem: EigenSystem) -> None:
        self.data, self.eigensystem, n_states = data, eigensystem, len(eigensystem.matrix)
        self.partials = Partials(*np.zeros((4, len(data.parents), n_states)))
        right, left = map(np.ascontiguousarray, (eigensystem.eigenvectors, eigensystem.inverse_eigenvectors))
        log_scale = update_trait_partials(data, eigensystem.eigenvalues, right, left, self.partials, np.empty(n_states))
        root = self.partials.inside[0]
        self.log_likelihood, self.root_probabilities = float(log_scale + np.log(root.mean())), root / root.sum()

    @cached_property
    def _preorder_arrays(self) -> tuple[Array, Array]:
        probabilities, adjoints = np.zeros((2, *self.partials.inside.shape))
        probabilities[0], scratch = self.root_probabilities, np.empty((2, adjoints.shape[1]))
        right, left = self.eigensystem.eigenvectors, self.eigensystem.inverse_eigenvectors
        update_trait_posteriors(
            self.data, right.T.copy(), left.T.copy(), self.partials, probabilities, adjoints, scratch
        )
        return probabilities, adjoints

    @property
    def probabilities(self) -> Array:
        """(n_nodes, n_states): the marginal posterior of each node's state."""
        return self._preorder_arrays[0]

    def compute_rate_gradient(self) -> Array:
        """Return dlnL/dQ. Its elementwise product with Q gives the transitions, and its diagonal the dwell times."""
        partials, adjoints = self.partials, self._preorder_arrays[1]
        return self._integrate_segments(adjoints, partials.projections, partials.expm1_eigenvalues, self.data.lengths)

    def count_transitions(self) -> Array:
        """(n_states, n_states): the expected transitions from each state to each other, on the whole tree."""
        return np.maximum(self.compute_rate_gradient(), 0) * self.eigensystem.off_diagonal

    def count_segment_transitions(self, nodes: NDArray[np.int64], starts: Array, ends: Array) -> Array:
        """Like `count_transitions`, on the branches above `nodes` from the fraction `starts` to the fraction `ends`."""
        lengths = self.data.lengths[nodes]
        exponents = np.outer(lengths, self.eigensystem.eigenvalues)
        gradient = self._integrate_segments(
            self._preorder_arrays[1][nodes] * np.exp(exponents * starts[:, None]),
            self.partials.projections[nodes] * np.exp(exponents * (1 - ends[:, None])),
            np.expm1(exponents * (ends - starts)[:, None]),
            lengths * (ends - starts),
        )
        return np.maximum(gradient, 0) * self.eigensystem.off_diagonal

    def count_visible_transitions(self) -> float:
        """Return the expected number of branches whose two ends differ in state."""
        nodes, eigensystem = np.flatnonzero(self.data.lengths), self.eigensystem
        weights = eigensystem.eigenvectors.T * eigensystem.inverse_eigenvectors
        unchanged = 1 + self.partials.expm1_eigenvalues[nodes] @ weights
        outside = self.probabilities[self.data.parents[nodes]] / self.partials.messages[nodes]
        return float(len(nodes) - (outside * unchanged * self.partials.inside[nodes]).sum())

    def _integrate_segments(
        self, adjoints: Array, projections: Array, expm1_eigenvalues: Array, lengths: Array
    ) -> Array:
        """Sum dlnL/dQ over segments of branches. The sum precedes the division by the gaps, which they all share."""
        eigenvalues = self.eigensystem.eigenvalues
        gaps, weighted = eigenvalues[:, None] - eigenvalues, adjoints * expm1_eigenvalues
        is_distinct = abs(gaps) > _MIN_RELATIVE_GAP * abs(eigenvalues[0])
        integrals = ((weighted + adjoints) * lengths[:, None]).T @ projections
        differences = weighted.T @ projections - adjoints.T @ (projections * expm1_eigenvalues)
        np.divide(differences, gaps, out=integrals, where=is_distinct)
        return self.eigensystem.inverse_eigenvectors.T @ integrals @ self.eigensystem.eigenvectors.T
