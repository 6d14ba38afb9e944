"""Expected synonymous and nonsynonymous substitutions, visible and hidden, by branch and by codon.

A codon's two ends on a branch show one substitution if they differ. It is nonsynonymous if their amino acids differ.
"""

from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.dense_pruning import DensePruningPass, is_dense
from phyloem.engine.pruning import PruningPass
from phyloem.estimation.tree_fit import FittedTree
from phyloem.history.branch_posteriors import (
    Array,
    FittedPartition,
    PatternBlock,
    build_fitted_partitions,
    contract_partials,
)
from phyloem.results.codon_summary import CODON_COUNT_KEYS
from phyloem.results.fit import Fit
from phyloem.results.record import Record
from phyloem.substitution.codon_blocks import get_codon_matrix, get_omega_classes
from phyloem.substitution.model import Model

# The maximum number of values of P(t), over branches and components, in memory at once.
_MAX_MATRIX_VALUES = 4_000_000


def compute_dn_ds_rates(model: Model, mean_omega: float) -> tuple[float, float]:
    """dN and dS per unit of length where omega is `mean_omega`, with sites counted as in codeml.

    A codon's three sites are nonsynonymous and synonymous in the ratio of the two rates at omega = 1.
    """
    synonymous, nonsynonymous = get_codon_matrix(model).compute_fluxes(model)
    ds = (synonymous + nonsynonymous) / (3 * (synonymous + nonsynonymous * get_omega_classes(model).mean_omega))
    return mean_omega * ds, ds


def _split_counts(total: Array, visible: Array, nonsynonymous: Array, visible_nonsynonymous: Array) -> list[Array]:
    """Return the values of `CODON_COUNT_KEYS`, whose pairs add up to the total and to the hidden count.

    Serine's two groups of codons differ synonymously, though only nonsynonymous substitutions join them. Where that
    would make the hidden synonymous count negative, the difference counts as nonsynonymous.
    """
    nonsynonymous = np.clip(nonsynonymous, 0, total)
    hidden_nonsynonymous = np.clip(nonsynonymous - visible_nonsynonymous, 0, total - visible)
    return [total - nonsynonymous, nonsynonymous, total - visible - hidden_nonsynonymous, hidden_nonsynonymous]


def list_branch_groups(partition: FittedPartition, copy_count: int = 1) -> list[NDArray[np.int64]]:
    """Split the indices of `partition.branches`, so that `copy_count` of each group's P(t) fit in the memory limit."""
    value_count = copy_count * len(partition.branches) * len(partition.process.rates) * partition.process.n_states**2
    group_count = min(-(-value_count // _MAX_MATRIX_VALUES), len(partition.branches))
    return np.array_split(np.arange(len(partition.branches)), group_count)


def _count_nonsynonymous(
    partition: FittedPartition, indices: NDArray[np.int64], with_total: bool
) -> tuple[Array, Array]:
    """Count on ``partition.branches[indices]``: the visible, and `with_total` all, nonsynonymous substitutions.

    Returns the sums by branch and by pattern, each with one row for each of these counts.
    """
    branches, labels = partition.branches[indices], get_codon_matrix(partition.model).alphabet.is_nonsynonymous
    eigensystem = partition.process.select_eigensystems(branches)
    times = partition.scale_lengths(partition.fitted.parameters.lengths[branches])
    matrices = [eigensystem.compute_transition_matrix(times) * labels]
    matrices += [eigensystem.compute_expected_changes(times, labels.astype(np.float64))] if with_total else []
    by_pattern = np.zeros((len(matrices), len(partition.patterns.weights)))

    def count_block(block: PatternBlock) -> Array:
        outside_partials, inside_partials = block.compute_branch_partials(branches)
        counts = np.array([contract_partials(outside_partials, matrix, inside_partials) for matrix in matrices])
        counts *= partition.compute_counted_mask(block, partition.node_of_branch[indices])
        by_pattern[:, block.patterns] = counts.sum(1)
        return counts @ block.weights

    return partition.sum_blocks(count_block), by_pattern


def _count_visible_nonsynonymous(partition: FittedPartition) -> Array:
    """(n_nodes,): the first row of `_count_nonsynonymous` by branch, from the dense kernels' preorder pass."""
    likelihood, labels = partition.likelihood, get_codon_matrix(partition.model).alphabet.is_nonsynonymous
    has_clade_only_sites = likelihood.coverage[1, :-1].any()

    def count_chunk(pruning_pass: PruningPass) -> Array:
        count_end_states = cast(DensePruningPass, pruning_pass).count_end_states
        return count_end_states(labels) - (count_end_states(labels, clade_only=True) if has_clade_only_sites else 0)

    return np.maximum(sum(likelihood.map_passes(count_chunk, partition.process)), 0) * (likelihood.sites > 0)


def add_codon_counts(fit: Fit, fitted: FittedTree) -> Fit:
    """Add `CODON_COUNT_KEYS`, `dn` and `ds` to the branches of a codon `fit`, and the counts to any `per_site`."""
    topology, per_site = fitted.topology, fit.per_site
    visible_by_branch, by_column = np.zeros(topology.n_nodes), np.zeros((2, fitted.dataset.alignment.n_columns))
    dn_ds_rates = np.zeros(2)
    for partition, weight in zip(build_fitted_partitions(fitted), fitted.problem.partition_weights, strict=True):
        if not per_site and is_dense(partition.process, topology.children):
            visible_by_branch += _count_visible_nonsynonymous(partition)
        else:
            for indices in list_branch_groups(partition):
                by_branch, by_pattern = _count_nonsynonymous(partition, indices, bool(per_site))
                visible_by_branch[partition.branches[indices]] += by_branch[0]
                by_column[: len(by_pattern), partition.columns] += by_pattern[:, partition.patterns.pattern_indices]
        rates = compute_dn_ds_rates(partition.model, get_omega_classes(partition.model).mean_omega)
        dn_ds_rates += weight * partition.rate * np.array(rates)
    assert fit.by_type
    labels = get_codon_matrix(fitted.parameters.models[0]).alphabet.is_nonsynonymous
    total, visible, lengths = (np.array([row[key] for row in fit.branches]) for key in ("total", "visible", "length"))
    nonsynonymous = fit.by_type.changes.reshape(len(total), -1) @ labels.ravel()
    columns = _split_counts(total, visible, nonsynonymous, topology.scatter_values(visible_by_branch)[1:])
    rows = np.vstack([columns, np.outer(dn_ds_rates, lengths)]).T.tolist()
    branches = tuple(
        Record(branch, **dict(zip((*CODON_COUNT_KEYS, "dn", "ds"), row, strict=True)))
        for branch, row in zip(fit.branches, rows, strict=True)
    )
    if per_site:
        columns = _split_counts(per_site.total, per_site.visible, by_column[1], by_column[0])
        per_site = Record(per_site, **dict(zip(CODON_COUNT_KEYS, columns, strict=True)))
    return replace(fit, branches=branches, per_site=per_site, length_unit="substitutions per codon")
