"""95% intervals for each branch's synonymous and nonsynonymous counts, and for its dN and dS."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from phyloem.estimation.tree_fit import FittedTree
from phyloem.history.branch_posteriors import (
    Array,
    FittedPartition,
    PatternBlock,
    build_fitted_partitions,
    contract_partials,
)
from phyloem.history.codon_counts import list_branch_groups
from phyloem.intervals.count_intervals import compute_count_interval, round_limits_outward
from phyloem.results.codon_summary import CODON_COUNT_KEYS
from phyloem.results.fit import Fit
from phyloem.results.record import Record
from phyloem.substitution.codon_blocks import get_codon_matrix, get_omega_classes
from phyloem.substitution.eigensystem import EigenSystem

_TILTS = 0.02 * np.array([-2, -1, 1, 2])
# The weights of a function's values at `_TILTS` in its second and third derivatives at zero, where it is zero.
_DERIVATIVE_WEIGHTS = np.array([[0, 1, 1, 0], [-0.5, 1, -1, 0.5]]) / _TILTS[2] ** np.array([[2], [3]])


def _compute_cumulants(partition: FittedPartition, indices: NDArray[np.int64]) -> Array:
    """(2, 4, len(indices)): the second and third posterior cumulants of `CODON_COUNT_KEYS` on these branches."""
    branches = partition.branches[indices]
    eigensystem = partition.process.select_eigensystems(branches)
    times = np.minimum(partition.scale_lengths(partition.fitted.parameters.lengths[branches]), 1e4)
    is_nonsynonymous = get_codon_matrix(partition.model).alphabet.is_nonsynonymous
    all_labels = ~is_nonsynonymous & ~np.eye(len(is_nonsynonymous), dtype=bool), is_nonsynonymous
    # For each tilt: all substitutions of each kind are tilted, and then only the hidden ones.
    matrices = np.empty((len(_TILTS), 2, 2, *times.shape, *is_nonsynonymous.shape))
    for kind, labels in enumerate(all_labels):
        for row, tilt in enumerate(_TILTS):
            tilted = EigenSystem.from_matrix(eigensystem.matrix * np.exp(tilt * labels), eigensystem.frequencies)
            transitions = tilted.compute_transition_matrix(times)
            matrices[row, :, kind] = transitions, transitions * np.exp(-tilt * labels)

    def evaluate_block(block: PatternBlock) -> Array:
        outside_partials, inside_partials = block.compute_branch_partials(branches)
        stacks = matrices.reshape(-1, *matrices.shape[3:])
        values = np.array([contract_partials(outside_partials, stack, inside_partials) for stack in stacks])
        mask = partition.compute_counted_mask(block, partition.node_of_branch[indices])
        return (np.log(values + block.invariant_posteriors.sum(1)) * mask) @ block.weights

    generating_function = partition.sum_blocks(evaluate_block).reshape(len(_TILTS), -1)
    return np.tensordot(_DERIVATIVE_WEIGHTS, generating_function, 1).reshape(2, 4, -1)


def _compute_omega_margins(fit: Fit) -> tuple[Array, Array]:
    """The largest relative decrease and increase of dN, and of dS, within a model's interval of its mean omega."""
    margins = np.zeros((2, 2))
    for model, intervals in zip(
        fit.models, [partition.intervals for partition in fit.partitions] or [fit.intervals], strict=True
    ):
        if intervals and "omega" in intervals.model:
            synonymous, nonsynonymous = get_codon_matrix(model).compute_fluxes(model)
            low, high = intervals.model["omega"]
            omegas = np.array([get_omega_classes(model).mean_omega, low, high or 1e9])
            rates = np.array([omegas, np.ones(3)]) / (synonymous + nonsynonymous * omegas)
            changes = rates / rates[:, :1] - 1
            margins = np.maximum(margins, np.column_stack([-changes.min(1), changes.max(1)]))
    return margins[0], margins[1]


def add_codon_intervals(fit: Fit, fitted: FittedTree) -> Fit:
    """Add the intervals to a codon `fit` that has those of its lengths and model.

    A count's interval combines its exact posterior cumulants with the uncertainty of the branch's length, to which
    the hidden substitutions are taken to be proportional.
    """
    topology = fitted.topology
    cumulants = np.zeros((2, 4, topology.n_nodes))
    for partition in build_fitted_partitions(fitted):
        for indices in list_branch_groups(partition, len(_TILTS)):
            cumulants[..., partition.branches[indices]] += _compute_cumulants(partition, indices)
    lengths = np.array([[row.length] for row in fit.branches])
    limits = np.array([row.get("length_interval", [row.length] * 2) for row in fit.branches])
    length_margins = abs(limits - lengths)
    means = np.array([[row[key] for row in fit.branches] for key in CODON_COUNT_KEYS])
    margins = means[[2, 3, 2, 3], :, None] * length_margins / np.maximum(lengths, fitted.problem.min_length)
    variances, third_cumulants = topology.scatter_values(cumulants)[..., 1:]
    count_limits = compute_count_interval(means, variances, third_cumulants, margins[..., 0], margins[..., 1])
    count_limits[:, [row.total_interval[1] is None for row in fit.branches], 1] = np.inf
    columns = {
        f"{key}_interval": round_limits_outward(values)
        for key, values in zip(CODON_COUNT_KEYS, count_limits, strict=True)
    }
    for key, omega_margins in zip(("dn", "ds"), _compute_omega_margins(fit), strict=True):
        rate = sum(row[key] for row in fit.branches) / max(lengths.sum(), 1e-300)
        combined = np.hypot(length_margins, lengths * omega_margins)
        columns[f"{key}_interval"] = (rate * np.maximum(lengths + combined * [-1, 1], 0)).tolist()
    branches = (
        Record(row, **{key: values[index] for key, values in columns.items()}) for index, row in enumerate(fit.branches)
    )
    return replace(fit, branches=tuple(branches))
