"""Kernels that write a `Process` in the layout of `ProcessTables`. On small data, NumPy took longer than the sweep."""

from numpy.typing import NDArray

from phyloem.engine.kernel_arguments import (
    EQUAL_EIGENVALUES,
    IDENTITY,
    INVERSE_GAPS,
    LEFT_COLUMNS,
    LEFT_ROWS,
    RIGHT_COLUMNS,
    RIGHT_ROWS,
    VECTORS,
    ZERO_LENGTH_EPSILON,
)
from phyloem.jit import lean_kernel

# Closer eigenvalues count as equal.
MIN_EIGENVALUE_GAP = 1e-8


@lean_kernel
def fill_tables(
    matrix: NDArray, eigenvalues: NDArray, right: NDArray, left: NDArray, table_matrices: NDArray, tables: NDArray
) -> None:
    """Fill `tables`, zeros shaped (n_tables, N_TABLES, n_states, stride, bundle_size).

    matrix, eigenvalues, right, left : the fields of an `EigenSystem`, flattened
    table_matrices : (n_tables, bundle_size or 1), the matrix of each component of a bundle
    """
    table_count, _, n_states, _, bundle_size = tables.shape
    for table in range(table_count):
        for slot in range(bundle_size):
            start = table_matrices[table, min(slot, table_matrices.shape[1] - 1)] * n_states
            for row in range(n_states):
                row_start = (start + row) * n_states
                tables[table, IDENTITY, row, row, slot] = 1.0
                tables[table, VECTORS, 0, row, slot] = eigenvalues[start + row]
                tables[table, VECTORS, 1, row, slot] = -matrix[row_start + row]
                for column in range(n_states):
                    tables[table, RIGHT_ROWS, row, column, slot] = right[row_start + column]
                    tables[table, RIGHT_COLUMNS, column, row, slot] = right[row_start + column]
                    tables[table, LEFT_ROWS, row, column, slot] = left[row_start + column]
                    tables[table, LEFT_COLUMNS, column, row, slot] = left[row_start + column]
                    gap = eigenvalues[start + row] - eigenvalues[start + column]
                    is_equal = abs(gap) < MIN_EIGENVALUE_GAP
                    tables[table, EQUAL_EIGENVALUES, row, column, slot] = 1.0 if is_equal else 0.0
                    tables[table, INVERSE_GAPS, row, column, slot] = 0.0 if is_equal else 1 / gap


@lean_kernel
def fill_components(
    tables: NDArray,
    table_indices: NDArray,
    rates: NDArray,
    lengths: NDArray,
    root: NDArray,
    exponents: NDArray,
    times: NDArray,
    root_lanes: NDArray,
) -> None:
    """Fill `exponents` (eigenvalue x time), `times` and `root_lanes` (zeros). Padding repeats the last component.

    root : (n_states,) or (n_components x n_states,)
    The other arrays have the shapes of `ProcessTables`.
    """
    (bundle_count, node_count, bundle_size), n_states = times.shape, tables.shape[2]
    for bundle in range(bundle_count):
        for slot in range(bundle_size):
            component = min(bundle * bundle_size + slot, len(rates) - 1)
            for state in range(n_states):
                root_lanes[bundle, state * bundle_size + slot] = root[
                    (len(root) > n_states) * component * n_states + state
                ]
            for node in range(node_count):
                time = max(lengths[node], ZERO_LENGTH_EPSILON) * rates[component]
                times[bundle, node, slot], table = time, table_indices[bundle, node]
                for lane in range(slot, n_states * bundle_size, bundle_size):
                    exponents[bundle, node, lane] = time * tables[table, VECTORS, 0, lane]
