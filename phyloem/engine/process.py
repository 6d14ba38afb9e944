"""A mixture of substitution processes on a tree, and its layout for the kernels."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.kernel_arguments import N_TABLES, ProcessTables
from phyloem.engine.lanes import allocate_lanes, get_bundle_shape
from phyloem.engine.polytomies import compute_polytomy_widths
from phyloem.engine.process_layout import fill_components, fill_tables
from phyloem.substitution.components import Components
from phyloem.substitution.eigensystem import EigenSystem
from phyloem.substitution.model import Model

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
_FIRST_MATRIX = np.zeros((1, 1), np.int64)


@dataclass(frozen=True, eq=False)
class Process:
    """Everything that the likelihood depends on, except the data and the topology.

    eigensystem : one rate matrix, or a stack of them
    root : (n_states,) or (n_components, n_states), the frequencies at the root
    rates, weights : (n_components,); the weights and `invariant` add up to 1
    lengths : (n_nodes,), in the numbering of `Topology`
    matrix_index : for a stack, each component's matrix on each branch; broadcasts to (n_components, n_nodes)
    """

    eigensystem: EigenSystem
    root: Array
    rates: Array
    weights: Array
    invariant: float
    lengths: Array
    matrix_index: Indices | None = None

    @classmethod
    def from_model(cls, model: Model, lengths: Array) -> "Process":
        return cls.from_components(model.components, lengths)

    @classmethod
    def from_components(
        cls, components: Components, lengths: Array, branch_classes: Indices | None = None
    ) -> "Process":
        """branch_classes : (n_nodes,), each branch's column of `components.matrix_index`."""
        eigensystem, root, rates, weights, invariant, matrix_index = components
        if matrix_index is not None and branch_classes is not None:
            matrix_index = matrix_index[:, branch_classes]
        return cls(eigensystem, root, rates, weights, invariant, lengths, matrix_index)

    @property
    def n_states(self) -> int:
        return self.root.shape[-1]

    @property
    def states(self) -> tuple[int, ...]:
        """The tuple whose length fixes the shape of `Lanes` at compile time."""
        return (0,) * self.n_states

    @property
    def bundle_count(self) -> int:
        return -(-len(self.rates) // get_bundle_shape(self.n_states)[0])

    @property
    def bytes_per_entry(self) -> int:
        """The size of one site repeat's messages."""
        return 8 * self.bundle_count * prod(get_bundle_shape(self.n_states))

    @property
    def invariant_frequencies(self) -> Array:
        """(n_states,): the frequencies of the invariant class, which are the mean of the components' roots."""
        return self.root if self.root.ndim == 1 else self.weights @ self.root / self.weights.sum()

    @property
    def root_priors(self) -> Array:
        """(n_components + 1, n_states): the prior of each component and root state; the invariant class is last."""
        return np.vstack([self.weights[:, None] * self.root, self.invariant * self.invariant_frequencies])

    @property
    def matrix_indices(self) -> Indices:
        """(n_components, n_nodes), read-only."""
        index = 0 if self.matrix_index is None else self.matrix_index
        return np.broadcast_to(index, (len(self.rates), len(self.lengths)))

    def find_slot_matrices(self, slots: Indices) -> Indices:
        """(n_slots,): the index of each slot's matrix. `slots` broadcasts to (n_components, n_nodes)."""
        matrix_indices, matrix_by_slot = self.matrix_indices, np.zeros(slots.max() + 1, int)
        matrix_by_slot[np.broadcast_to(slots, matrix_indices.shape)] = matrix_indices
        return matrix_by_slot

    def select_eigensystems(self, nodes: Indices) -> EigenSystem:
        """The matrices on the branches above `nodes`. Their leading axes broadcast to (len(nodes), n_components)."""
        if self.matrix_index is None:
            return self.eigensystem
        index = np.atleast_2d(self.matrix_index).T
        return self.eigensystem[index if len(index) == 1 else index[nodes]]

    def tilt_substitutions(self, tilt: float, is_tilted: NDArray[np.bool_]) -> "Process":
        """Weight each substitution on the branches where `is_tilted` by exp(`tilt`).

        The log-likelihood is then the posterior cumulant generating function of their number. Unless all branches
        are tilted, the tilted matrices follow the original ones in the stack.
        """
        tilted = self.eigensystem.tilt_substitutions(tilt)
        if is_tilted.all():
            return replace(self, eigensystem=tilted)
        index = is_tilted * self.eigensystem.n_matrices + (0 if self.matrix_index is None else self.matrix_index)
        return replace(self, eigensystem=EigenSystem.concatenate([self.eigensystem, tilted]), matrix_index=index)

    def pack_bundles(self, index: Indices | None) -> tuple[Indices, Indices]:
        """Number the combinations of values that `index` takes within a bundle of components.

        index : broadcasts to (n_components, n_nodes); None stands for zeros

        Returns the combinations, shaped (n_combinations, bundle_size or 1), and the combination of each bundle on
        each branch, shaped (n_bundles, n_nodes).
        """
        shape = self.bundle_count, len(self.lengths)
        if index is None:
            return _FIRST_MATRIX, np.zeros(shape, np.int64)
        if index.ndim == 2 and len(index) > 1 and get_bundle_shape(self.n_states)[0] > 1:
            by_bundle = self._split_into_bundles(index).swapaxes(1, 2)
            combinations, inverse = np.unique(by_bundle.reshape(-1, by_bundle.shape[2]), axis=0, return_inverse=True)
            return combinations, np.broadcast_to(inverse.reshape(shape[0], -1), shape).copy()
        return np.arange(index.max() + 1)[:, None], np.broadcast_to(index, shape).copy()

    def build_tables(self, children: Indices) -> ProcessTables:
        """The kernels' arguments on the topology with these `children`."""
        widths = np.empty(len(self.lengths), np.int64)
        compute_polytomy_widths(children, self.lengths, widths)
        return ProcessTables(*self.lane_arrays, widths)

    @cached_property
    def lane_arrays(self) -> tuple[Array, Indices, Array, Array, Array]:
        """The fields of `ProcessTables` that do not depend on the topology."""
        eigensystem, n_states, (bundle_size, stride) = self.eigensystem, self.n_states, get_bundle_shape(self.n_states)
        table_matrices, table_indices = self.pack_bundles(self.matrix_index)
        (bundle_count, node_count), table_rows = table_indices.shape, len(table_matrices) * N_TABLES * n_states
        lanes = allocate_lanes(n_states, table_rows + bundle_count * (1 + node_count))
        lanes.fill(0.0)
        tables, root = lanes[:table_rows].reshape(-1, N_TABLES, n_states, bundle_size * stride), lanes[-bundle_count:]
        exponents = lanes[table_rows:-bundle_count].reshape(bundle_count, node_count, -1)
        fill_tables(
            eigensystem.matrix.ravel(),
            eigensystem.eigenvalues.ravel(),
            eigensystem.eigenvectors.ravel(),
            eigensystem.inverse_eigenvectors.ravel(),
            table_matrices,
            tables.reshape(-1, N_TABLES, n_states, stride, bundle_size),
        )
        times = np.empty((bundle_count, node_count, bundle_size))
        fill_components(tables, table_indices, self.rates, self.lengths, self.root.ravel(), exponents, times, root)
        return tables, table_indices, np.expm1(exponents, out=exponents), times, root

    def _split_into_bundles(self, values: NDArray) -> NDArray:
        """Split the component axis into (n_bundles, bundle_size). Padding repeats the last component, at weight 0."""
        bundle_size = get_bundle_shape(self.n_states)[0]
        if padding := -len(values) % bundle_size:
            values = np.concatenate([values, *[values[-1:]] * padding])
        return values.reshape(-1, bundle_size, *values.shape[1:])


def pack_lanes(vectors: Array) -> Array:
    """Convert (..., bundle_size or 1, n_states) to (..., lanes)."""
    *shape, _, n_states = vectors.shape
    lanes = allocate_lanes(n_states, *shape)
    by_component = lanes.reshape(*shape, *get_bundle_shape(n_states)[::-1]).swapaxes(-1, -2)
    by_component[..., :n_states] = vectors
    by_component[..., n_states:] = 0.0
    return lanes
