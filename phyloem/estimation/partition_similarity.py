"""Prediction of the log-likelihood that merging two partitions loses, from one E-step on each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.counts import count_substitutions_by_type
from phyloem.engine.likelihood import Likelihood
from phyloem.estimation.partitioned_likelihood import Parameters

Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class PartitionFeatures:
    """Approximately normal estimates that describe some partitions of one alphabet, in independent groups.

    values : for each group, (n_partitions, n_values)
    precisions : (n_groups, n_partitions), the information about each value of the group
    """

    values: list[Array]
    precisions: Array

    @classmethod
    def from_likelihoods(
        cls, likelihoods: Sequence[Likelihood], pilots: Sequence[Parameters], *, automatic: bool
    ) -> "PartitionFeatures":
        """Describe each partition, under its item of `pilots`, by its substitution types, composition and rates.

        Unless their model is `automatic`, the groups that it does not estimate are left out.
        """
        values, precisions = zip(*map(_describe_partition, likelihoods, pilots), strict=True)
        model, groups = pilots[0].models[0], list(map(np.array, zip(*values, strict=True)))
        is_estimated = model.matrix.is_estimated, model.frequency_block.is_estimated, True, True
        kept = np.flatnonzero(np.logical_or(is_estimated, automatic))
        return cls([groups[group] for group in kept], np.array(precisions).T[kept])

    def pool_rows(self, subsets: Sequence[Sequence[int]]) -> "PartitionFeatures":
        """Return one row for each of `subsets`: the precision-weighted mean of its rows."""
        rows, starts = np.concatenate(subsets), np.cumsum([0, *map(len, subsets[:-1])])
        weights = self.precisions[:, rows]
        precisions = np.add.reduceat(weights, starts, axis=1)
        values = [
            np.add.reduceat(group[rows] * group_weights[:, None], starts) / group_precisions[:, None]
            for group, group_weights, group_precisions in zip(self.values, weights, precisions, strict=True)
        ]
        return PartitionFeatures(values, precisions)

    def predict_losses(self, row: int, other: "PartitionFeatures") -> Array:
        """Return the log-likelihood lost by merging `row` with each row of `other`, which is Ward's criterion."""
        distances = [((right - left[row]) ** 2).sum(1) for left, right in zip(self.values, other.values, strict=True)]
        return (distances / (1 / self.precisions[:, row, None] + 1 / other.precisions)).sum(0) / 2


def _describe_partition(likelihood: Likelihood, parameters: Parameters) -> tuple[list[Array], list[float]]:
    model, patterns = parameters.models[0], likelihood.patterns
    statistics, by_type = count_substitutions_by_type(likelihood, parameters.build_process(0))
    visible, site_count = max(float(statistics.visible.sum()), 0.0) + 1, patterns.n_sites
    changes = by_type.sum(0)
    exchanges = (changes + changes.T)[np.triu_indices(len(changes), 1)] + 1 / changes.size
    state_counts = patterns.state_counts + 0.5
    rate_variance = float(np.clip(model.category_weights @ model.category_rates**2 - 1, 0.05, 20))
    # Twice the square root of a multinomial proportion has a variance of one over the sample size.
    values = [
        2 * np.sqrt(exchanges / exchanges.sum()),
        2 * np.sqrt(state_counts / state_counts.sum()),
        np.log([parameters.rates[0] + 1e-3]),
        np.log([rate_variance]),
    ]
    precisions = [
        visible,
        site_count + visible / 2,
        1 / (1 / visible + rate_variance / site_count),
        1 / (5 / visible + 2 / site_count + 5 * site_count / visible**2),
    ]
    return values, precisions
