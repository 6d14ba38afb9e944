"""Posterior expected substitution counts for each alignment column."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from phyloem.estimation.site_profiles import compute_class_posteriors
from phyloem.estimation.tree_fit import FittedTree
from phyloem.history.branch_posteriors import (
    Array,
    FittedPartition,
    PatternBlock,
    build_fitted_partitions,
    contract_partials,
)
from phyloem.results.record import Record
from phyloem.results.tables import PROFILE_KEYS, SITE_KEYS, build_partition_labels


class BranchCounter:
    """Count substitutions per pattern on the branches ``partition.branches[branch_indices]``."""

    def __init__(self, partition: FittedPartition, branch_indices: NDArray[np.int64] | slice = slice(None)) -> None:
        self.partition = partition
        self.branches = partition.branches[branch_indices]
        self.nodes = partition.node_of_branch[branch_indices]
        eigensystem = partition.process.select_eigensystems(self.branches)
        times = partition.scale_lengths(partition.fitted.parameters.lengths[self.branches])
        self.change_matrices = eigensystem.compute_expected_changes(times)
        is_off_diagonal = 1 - np.eye(partition.process.n_states)
        self.difference_matrices = eigensystem.compute_transition_matrix(times) * is_off_diagonal

    def count_substitutions(self, block: PatternBlock) -> Array:
        """Return the total and visible counts of `block`, with shape (2, n_branches, n_patterns)."""
        outside_partials, inside_partials = block.compute_branch_partials(self.branches)
        total = contract_partials(outside_partials, self.change_matrices, inside_partials)
        visible = contract_partials(outside_partials, self.difference_matrices, inside_partials)
        return np.array([total, np.minimum(visible, total)]) * self.partition.compute_counted_mask(block, self.nodes)


def build_site_table(fitted: FittedTree) -> Record:
    dataset = fitted.dataset
    n_columns = dataset.alignment.n_columns or len(dataset.patterns[0].pattern_indices)  # sparse data has no matrix
    table, partitions = np.zeros((4, n_columns)), build_fitted_partitions(fitted)
    for partition in partitions:
        table[:, partition.columns] = _compute_pattern_statistics(partition)[:, partition.patterns.pattern_indices]
    total, visible, rate, log_likelihood = table
    columns = np.arange(1, n_columns + 1), total, visible, total - visible, rate, log_likelihood
    labels = {"partition": build_partition_labels(dataset.partitions, n_columns)} if dataset.partitions else {}
    return Record(zip(SITE_KEYS, columns, strict=True), **_find_column_profiles(partitions, n_columns), **labels)


def _find_column_profiles(partitions: list[FittedPartition], n_columns: int) -> dict[str, NDArray]:
    """Return each column's most probable profile, and its probability. The class of +F is 0; no mixture is -1."""
    mixtures = [(partition, partition.model.profiles) for partition in partitions if partition.model.profiles]
    numbers, probabilities = np.full(n_columns, -1), np.zeros(n_columns)
    for partition, profiles in mixtures:
        posteriors = compute_class_posteriors(partition.likelihood, partition.model, partition.process)
        pattern_indices = partition.patterns.pattern_indices
        numbers[partition.columns] = posteriors.argmax(1)[pattern_indices] + (not profiles.has_empirical_class)
        probabilities[partition.columns] = posteriors.max(1)[pattern_indices]
    return dict(zip(PROFILE_KEYS, (numbers, probabilities), strict=True)) if mixtures else {}


def _compute_pattern_statistics(partition: FittedPartition) -> Array:
    counter, statistics = BranchCounter(partition), np.empty((4, len(partition.patterns.weights)))

    def fill_block(block: PatternBlock) -> None:
        statistics[:2, block.patterns] = counter.count_substitutions(block).sum(1)
        statistics[2, block.patterns] = (
            block.pruning_pass.posteriors[block.chunk_indices] @ partition.process.rates * partition.rate
        )

    partition.map_blocks(fill_block)
    statistics[3] = partition.likelihood.compute_pattern_log_likelihoods(
        partition.process, ascertained=partition.model.ascertained
    )
    return statistics


def iterate_column_counts(
    fitted: FittedTree, nodes: NDArray[np.int64], columns: NDArray[np.int64], block_size: int
) -> Iterator[tuple[NDArray[np.int64], Array]]:
    """Yield blocks of up to `block_size` of `columns`, each with its counts on the branches above `nodes`.

    The counts have shape (2, len(nodes), n_block_columns): total, then visible.
    """
    topology, partitions = fitted.topology, build_fitted_partitions(fitted)
    branch_indices, rows = np.unique(
        np.searchsorted(partitions[0].branches, topology.branch_index[nodes]), return_inverse=True
    )
    counters = [BranchCounter(partition, branch_indices) for partition in partitions]
    for start in range(0, len(columns), block_size):
        block_columns = columns[start : start + block_size]
        counts = np.zeros((2, len(branch_indices), len(block_columns)))
        for partition, counter in zip(partitions, counters, strict=True):
            column_indices = np.flatnonzero(np.isin(block_columns, partition.columns))
            patterns = partition.patterns.pattern_indices[
                np.searchsorted(partition.columns, block_columns[column_indices])
            ]
            is_requested = np.bincount(patterns, minlength=len(partition.patterns.weights)) > 0
            output_indices = is_requested.cumsum() - 1
            pattern_counts = np.empty((2, len(branch_indices), is_requested.sum()))
            for chunk in partition.chunks:
                for block in partition.iterate_blocks(chunk, is_requested):
                    pattern_counts[..., output_indices[block.patterns]] = counter.count_substitutions(block)
            counts[..., column_indices] = pattern_counts[..., output_indices[patterns]]
        yield block_columns, counts[:, rows] * topology.branch_fraction[nodes, None]
