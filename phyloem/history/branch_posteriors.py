"""Inside and outside partial likelihoods of every branch, computed in blocks of a few megabytes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.kernel_arguments import ZERO_LENGTH_EPSILON
from phyloem.engine.pruning import PruningPass
from phyloem.engine.site_repeats import Chunk
from phyloem.estimation.branch_mapping import BranchMapping
from phyloem.estimation.tree_fit import FittedTree

T = TypeVar("T")
Array = NDArray[np.float64]
# The size of one block of partials: small enough for the CPU cache, but with enough patterns to amortise the cost of
# loading each branch's matrices.
_TARGET_BLOCK_VALUES, _MIN_BLOCK_PATTERNS, _MAX_BLOCK_VALUES = 130_000, 48, 6_000_000


@dataclass(frozen=True, eq=False)
class PatternBlock:
    """A subset of the patterns of one pruning pass. Valid until the same thread requests its next block."""

    pruning_pass: PruningPass
    chunk_indices: NDArray[np.int64]

    @property
    def patterns(self) -> NDArray[np.int64]:
        return self.pruning_pass.chunk.patterns[self.chunk_indices]

    @property
    def weights(self) -> Array:
        return self.pruning_pass.chunk.weights[self.chunk_indices]

    @property
    def invariant_posteriors(self) -> Array:
        """(n_patterns, n_states): the posterior probability that the column is invariant, with that state."""
        return self.pruning_pass.compute_invariant_posteriors(self.chunk_indices)

    def compute_branch_partials(self, branches: NDArray[np.int64]) -> tuple[Array, Array]:
        """Return the outside and inside partials of `branches`, each (n_branches, n_patterns, n_components, n_states).

        ``outside[..., i] * P[i, j] * inside[..., j]`` is the posterior probability of the component, with state i at
        the parent and state j at the child. The thread's next call may overwrite both arrays.
        """
        outside_partials, inside_partials = self.pruning_pass.compute_branch_posteriors(branches, self.chunk_indices)
        return outside_partials, np.ascontiguousarray(inside_partials)


class FittedPartition:
    """One partition of a fitted tree. Branch indices refer to `fitted.topology`, and node indices to `fitted.tree`."""

    def __init__(self, fitted: FittedTree, index: int) -> None:
        parameters, dataset = fitted.parameters, fitted.dataset
        self.fitted, self.likelihood = fitted, fitted.problem.likelihoods[index]
        self.model, self.rate = parameters.models[index], float(parameters.rates[index])
        self.process = parameters.build_process(index)
        self.chunks = self.likelihood.get_chunks(self.process)
        self.patterns = self.likelihood.patterns
        self.columns = (
            dataset.partitions[index].columns if dataset.partitions else np.arange(len(self.patterns.pattern_indices))
        )
        branches, nodes = np.unique(fitted.topology.branch_index, return_index=True)
        self.branches, self.node_of_branch = branches[1:], nodes[1:]
        row_of = {name: row for row, name in enumerate(dataset.alignment.names)}
        self.tip_rows = np.array([row_of[name] for name in fitted.tree.tip_names])

    def iterate_blocks(self, chunk: Chunk, is_requested: NDArray[np.bool_] | None = None) -> Iterator[PatternBlock]:
        """Yield the patterns of `chunk` in blocks. The mask `is_requested`, if given, selects among the patterns."""
        chunk_indices = (
            np.arange(len(chunk.patterns)) if is_requested is None else np.flatnonzero(is_requested[chunk.patterns])
        )
        if len(chunk_indices):
            pruning_pass = self.likelihood.run_pruning(chunk, self.process)
            values_per_pattern = self.fitted.tree.n_nodes * len(self.process.rates) * self.process.n_states
            block_size = max(
                _TARGET_BLOCK_VALUES // values_per_pattern,
                min(_MIN_BLOCK_PATTERNS, _MAX_BLOCK_VALUES // values_per_pattern),
                1,
            )
            yield from (
                PatternBlock(pruning_pass, chunk_indices[start : start + block_size])
                for start in range(0, len(chunk_indices), block_size)
            )

    def map_blocks(self, function: Callable[[PatternBlock], T]) -> list[T]:
        """Return `function` of every block, in a deterministic order. Chunks are processed in parallel."""
        chunk_results = self.likelihood.mapper(
            lambda chunk: list(map(function, self.iterate_blocks(chunk))), self.chunks
        )
        return [result for results in chunk_results for result in results]

    def sum_blocks(self, function: Callable[[PatternBlock], Array]) -> Array:
        sums = self.likelihood.mapper(lambda chunk: sum(map(function, self.iterate_blocks(chunk))), self.chunks)
        return sum(sums, np.zeros(()))

    def get_block_columns(self, block: PatternBlock) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the alignment columns whose patterns are in `block`, and each column's pattern index in `block`."""
        sorted_columns, offsets, patterns = *self._columns_by_pattern, block.patterns
        column_counts = offsets[patterns + 1] - offsets[patterns]
        pattern_indices = np.repeat(np.arange(len(patterns)), column_counts)
        shifts = offsets[patterns + 1] - column_counts.cumsum()
        return sorted_columns[np.arange(len(pattern_indices)) + shifts[pattern_indices]], pattern_indices

    @cached_property
    def _columns_by_pattern(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        column_counts = np.bincount(self.patterns.pattern_indices, minlength=len(self.patterns.weights))
        order = np.argsort(self.patterns.pattern_indices, kind="stable")
        return self.columns[order], np.append(0, column_counts.cumsum())

    def get_tip_codes(self, block: PatternBlock) -> NDArray[np.uint8]:
        return self.patterns.get_codes(block.patterns)[self.tip_rows]

    def count_clade_residues(self, block: PatternBlock) -> NDArray[np.int32]:
        """Return the number of tips with a residue in each node's clade, with shape (n_nodes, n_patterns)."""
        tree = self.fitted.tree
        cumulative_counts = np.zeros((tree.n_nodes + 1, len(block.chunk_indices)), np.int32)
        cumulative_counts[tree.tips + 1] = self.get_tip_codes(block) != self.patterns.alphabet.unknown_code
        np.cumsum(cumulative_counts, 0, out=cumulative_counts)
        return cumulative_counts[tree.clade_ends] - cumulative_counts[:-1]

    def compute_counted_mask(self, block: PatternBlock, nodes: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return, for each of `nodes` and each pattern, whether both sides of the node's branch have a residue."""
        residue_counts = self.count_clade_residues(block)
        return (residue_counts[nodes] > 0) & (residue_counts[nodes] < residue_counts[0])

    def scale_lengths(self, lengths: Array) -> Array:
        """(len(lengths), n_components): `lengths` times the partition's rate and each component's rate."""
        return np.maximum(lengths * self.rate, ZERO_LENGTH_EPSILON)[:, None] * self.process.rates


class NodePosteriors:
    """Partials for the branches of `fitted.tree`, each of which may be a segment of a `Topology` branch, or reversed.

    ``outside[..., i] * transitions[i, j] * inside[..., j]`` is the posterior probability of state i at the parent and
    state j at the node.
    """

    def __init__(self, partition: FittedPartition) -> None:
        fitted = partition.fitted
        self.partition, process, lengths = partition, partition.process, fitted.parameters.lengths
        self.branch_mapping = mapping = BranchMapping.from_tree(
            fitted.tree, fitted.topology, fitted.dataset.alignment.names
        )
        # Only the first node on a branch requests its partials. The others request the root's as a placeholder, and
        # are then copied from the first, which avoids a reordered copy of the whole block.
        first_nodes = partition.node_of_branch[np.searchsorted(partition.branches, mapping.branch)]
        is_copied = first_nodes != np.arange(len(first_nodes))
        self.requested_branches = np.where(is_copied, len(lengths) - 1, mapping.branch)
        self.copied_nodes, self.source_nodes = np.flatnonzero(is_copied), first_nodes[is_copied]
        self.times = partition.scale_lengths(fitted.topology.scatter_values(lengths))
        self.eigensystems = process.select_eigensystems(mapping.branch)
        self.transitions = self.eigensystems.compute_transition_matrix(self.times)
        self.split_nodes = np.flatnonzero((mapping.fraction_below > 0) | (mapping.fraction_above > 0))
        split_branches = mapping.branch[self.split_nodes]
        self.transitions_above, transitions_below = (
            process.select_eigensystems(split_branches).compute_transition_matrix(
                partition.scale_lengths(lengths[split_branches] * fractions[self.split_nodes])
            )
            for fractions in (mapping.fraction_above, mapping.fraction_below)
        )
        self.transitions_below = transitions_below.swapaxes(2, 3).copy()

    def compute_partials(self, block: PatternBlock) -> tuple[Array, Array]:
        """Return the outside and inside partials, each with shape (n_nodes, n_patterns, n_components, n_states).

        The thread's next call may overwrite both arrays.
        """
        outside_partials, inside_partials = block.compute_branch_partials(self.requested_branches)
        for partials in outside_partials, inside_partials:
            partials[self.copied_nodes] = partials[self.source_nodes]
        outside_partials[self.split_nodes] = propagate_partials(
            outside_partials[self.split_nodes], self.transitions_above
        )
        inside_partials[self.split_nodes] = propagate_partials(
            inside_partials[self.split_nodes], self.transitions_below
        )
        flipped, frequencies = self.branch_mapping.is_reversed, self.partition.process.root
        outside_partials[flipped], inside_partials[flipped] = (
            inside_partials[flipped] * frequencies,
            outside_partials[flipped] / frequencies,
        )
        return outside_partials, inside_partials

    def compute_marginals(self, outside_partials: Array, inside_partials: Array) -> Array:
        """Return the (n_nodes, n_patterns, n_states) posterior of each node's state, without the invariant class."""
        n_nodes, n_patterns, n_components, n_states = inside_partials.shape
        marginals, sum_matrix = np.empty((n_nodes, n_patterns, n_states)), np.tile(np.eye(n_states), (n_components, 1))
        # On a large tree a block exceeds the CPU cache, so the temporary array covers a group of nodes at a time.
        group_size = max(_TARGET_BLOCK_VALUES // inside_partials[0].size, 1)
        for start in range(0, n_nodes, group_size):
            nodes = slice(start, start + group_size)
            by_component = propagate_partials(outside_partials[nodes], self.transitions[nodes])
            by_component *= inside_partials[nodes]
            np.matmul(by_component.reshape(-1, len(sum_matrix)), sum_matrix, out=marginals[nodes].reshape(-1, n_states))
        return marginals


def propagate_partials(partials: Array, matrices: Array) -> Array:
    """Multiply each row vector of `partials` by the matrix of its branch and component.

    partials : (n_branches, n_patterns, n_components, n_states)
    matrices : (n_branches, n_components, n_states, n_states)
    """
    propagated = np.empty(partials.shape)
    np.matmul(partials.swapaxes(1, 2), matrices, out=propagated.swapaxes(1, 2))
    return propagated


def contract_partials(outside_partials: Array, matrices: Array, inside_partials: Array) -> Array:
    """Return ``outside_partials @ matrices @ inside_partials`` summed over components, as (n_branches, n_patterns)."""
    flat_shape = (*outside_partials.shape[:2], -1)
    return np.einsum(
        "npk,npk->np",
        propagate_partials(outside_partials, matrices).reshape(flat_shape),
        inside_partials.reshape(flat_shape),
    )


def build_fitted_partitions(fitted: FittedTree) -> list[FittedPartition]:
    return [FittedPartition(fitted, index) for index in range(len(fitted.problem.likelihoods))]
