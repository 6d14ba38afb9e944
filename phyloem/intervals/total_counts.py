"""Intervals for the substitution counts of the whole tree and of each partition."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.counts import count_substitutions
from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Process
from phyloem.estimation.lbfgs import ObjectiveValue
from phyloem.estimation.partitioned_likelihood import Parameters, ParameterVector, PartitionedLikelihood
from phyloem.estimation.sufficient_statistics import MarginalStatistics
from phyloem.intervals.count_intervals import (
    COUNT_NAMES,
    append_hidden_counts,
    combine_lower_margins,
    compute_count_interval,
    round_limits_outward,
)
from phyloem.intervals.model_averaging import Alternatives, widen_limits
from phyloem.intervals.profile_likelihood import Array, ProfileLikelihood, Quantity
from phyloem.results.record import Record

_GRADIENT_TILT, _CUMULANT_TILT = 1e-5, 1e-3
_RESTART_LENGTH, _MIN_LENGTH_FOR_RESTART, _MAX_LENGTH_WITHOUT_RESTART = 0.1, 2.0, 10.0
# On a flat ridge, the logarithm of the upper limit is at least this far above that of the estimate.
_MIN_RIDGE_DISTANCE = 0.5


def compute_total_intervals(
    profile: ProfileLikelihood, partition_indices: Sequence[int], alternatives: Mapping[int | None, Alternatives]
) -> tuple[list[Record], tuple[Array, Array]]:
    """Return the intervals of the whole tree followed by those of `partition_indices`, and the tree's limit points."""
    limits = find_total_limits(profile)
    means, lower_margin, upper_margin = _compute_count_margins(profile, limits)
    variance, third_cumulant = _compute_total_cumulants(profile, means[:, :-1])
    for index in partition_indices if means.shape[1] > 2 else ():
        partition_profile = _build_partition_profile(profile, index)
        _, partition_lower_margin, partition_upper_margin = _compute_count_margins(
            partition_profile, find_total_limits(partition_profile)
        )
        # The whole-tree limits account for the shared lengths, but only the partition's own profile determines whether
        # its count is unbounded.
        shared_upper_margin = np.where(
            np.isfinite(upper_margin[:, index]), upper_margin[:, index], lower_margin[:, index]
        )
        lower_margin[:, index] = combine_lower_margins(
            means[:, index], lower_margin[:, index], partition_lower_margin[:, 0]
        )
        upper_margin[:, index] = np.hypot(shared_upper_margin, partition_upper_margin[:, 0])
    intervals, records = compute_count_interval(means, variance, third_cumulant, lower_margin, upper_margin), []
    for index in (-1, *partition_indices):
        choices = alternatives.values() if index < 0 else [alternatives[index]] if index in alternatives else []
        interval = intervals[:, index]
        if choices:
            interval = widen_limits(interval, means[:, index], choices, ~profile.is_saturated)
        records.append(Record(zip(COUNT_NAMES, round_limits_outward(interval), strict=True)))
    return records, limits


def find_total_limits(profile: ProfileLikelihood) -> tuple[Array, Array]:
    """Return the points at the lower and upper limits of the expected total count."""
    quantity, fitted = build_log_total_quantity(profile), profile.parameter_vector.template
    low, high = profile.find_limits(quantity)
    max_length = np.outer(fitted.rates, fitted.lengths).max()
    if profile.optimum and max_length > _MIN_LENGTH_FOR_RESTART:
        upper_distance = (
            quantity(high, profile.evaluate_likelihood(high))[0] - quantity(profile.estimate, profile.optimum)[0]
        )
        if 0 < upper_distance < _MIN_RIDGE_DISTANCE and max_length < _MAX_LENGTH_WITHOUT_RESTART:
            return low, high
        # With long branches the estimate may lie on a flat likelihood ridge that a local search from it cannot follow,
        # so restart from short lengths.
        restart_parameters = replace(
            fitted, lengths=np.minimum(fitted.lengths, _RESTART_LENGTH), rates=np.ones_like(fitted.rates)
        )
        low = profile.restart_lower_limit(profile.parameter_vector.pack_parameters(restart_parameters), quantity, low)
    return low, high


def _compute_count_margins(profile: ProfileLikelihood, limits: tuple[Array, Array]) -> tuple[Array, Array, Array]:
    """Return the counts at the estimate, and their largest decrease and increase at the points `limits`.

    Each array has shape (3, n_partitions + 1); the last column is for the sum over partitions.
    """
    by_branch = profile.estimated_counts, *map(profile.compute_counts, limits)
    means, *limit_counts = (_append_sums(counts @ ~profile.is_saturated) for counts in by_branch)
    lower_margin = np.maximum(means - np.min(limit_counts, 0), 0)
    upper_margin = np.maximum(np.max(limit_counts, 0) - means, 0)
    if profile.is_unbounded(limits[1]):
        upper_margin[::2] = np.inf
    return means, lower_margin, upper_margin


def _append_sums(counts: Array) -> Array:
    return append_hidden_counts(np.vstack([counts, counts.sum(0)]).T)


def _compute_total_cumulants(profile: ProfileLikelihood, means: Array) -> tuple[Array, Array]:
    """Return the second and third cumulants of the counts.

    They are exact for the total. The visible and hidden counts use their covariance with the total as their variance.
    """
    partitions = list(
        zip(profile.problem.likelihoods, profile.parameter_vector.template.build_processes(), strict=True)
    )

    def compute_tilted_counts(tilt: float) -> Array:
        def count_partition(partition: tuple[Likelihood, Process]) -> Array:
            statistics = count_substitutions(partition[0], partition[1].tilt_substitutions(tilt, ~profile.is_saturated))
            return statistics.by_branch[::2] @ (~profile.is_saturated & (partition[0].sites > 0))

        return _append_sums(np.array(list(profile.problem.mapper(count_partition, partitions))))

    tilt = _scale_tilt(_CUMULANT_TILT, profile.parameter_vector.template, ~profile.is_saturated)
    at_positive_tilt = compute_tilted_counts(tilt)
    at_negative_tilt = compute_tilted_counts(-tilt)
    at_zero_tilt = _append_sums(means[:2].T)
    variance = (at_positive_tilt - at_negative_tilt) / (2 * tilt)
    third_cumulant = (at_positive_tilt + at_negative_tilt - 2 * at_zero_tilt) / tilt**2
    return variance, third_cumulant


def _scale_tilt(tilt: float, parameters: Parameters, is_tilted: NDArray[np.bool_]) -> float:
    """Reduce `tilt` so that its product with the expected count of the fastest rate category stays small."""
    max_rate = max(
        rate * model.category_rates.max() for rate, model in zip(parameters.rates, parameters.models, strict=True)
    )
    return tilt / (1 + max_rate * parameters.lengths[is_tilted].sum() / 1000)


def _build_partition_profile(profile: ProfileLikelihood, index: int) -> ProfileLikelihood:
    """Return the profile likelihood of one partition's rate and model parameters, with the branch lengths fixed."""
    fitted = profile.parameter_vector.template
    problem = PartitionedLikelihood([profile.problem.likelihoods[index]], np.zeros_like(profile.is_saturated))
    fixed_rates, parameters = profile.problem.fixed_rates, fitted.extract_partition(index)
    parameter_vector = ParameterVector(problem, parameters, lengths=False, scale=index not in fixed_rates)
    if profile.optimum and not (len(profile.parameter_vector.branches) or fixed_rates):
        rate_share = min(fitted.rates[index] * profile.problem.partition_weights[index], 1 - 1e-6)
        other_information = np.delete(profile.optimum.information[: len(fitted.rates)], index).sum()
        parameter_vector = _RatePenalisedParameters(
            parameter_vector, other_information * (rate_share / (1 - rate_share)) ** 2
        )
    return ProfileLikelihood(parameter_vector, profile.is_saturated)


class _RatePenalisedParameters(ParameterVector):
    """One partition's parameters, with a penalty on its rate for the likelihood of the other partitions.

    With fixed lengths, one rate can increase only if the others decrease. The penalty is quadratic, with second
    derivative `precision` and a linear term that makes the fitted rate the optimum.
    """

    def __init__(self, parameter_vector: ParameterVector, precision: float) -> None:
        super().__init__(parameter_vector.problem, parameter_vector.template, lengths=False, scale=True)
        self.rate_gradient = parameter_vector.evaluate_objective(
            parameter_vector.pack_parameters(parameter_vector.template)
        ).gradient[0]
        self.precision = precision

    def compute_derivatives(
        self, value: float, parameters: Parameters, partition_statistics: Sequence[MarginalStatistics]
    ) -> ObjectiveValue:
        relative_change = parameters.rates[0] / self.template.rates[0] - 1
        score = super().compute_derivatives(
            value - relative_change * (self.rate_gradient + self.precision * relative_change / 2),
            parameters,
            partition_statistics,
        )
        score.gradient[0] -= (self.rate_gradient + self.precision * relative_change) * (1 + relative_change)
        score.information[0] += self.precision
        return score


def build_log_total_quantity(profile: ProfileLikelihood) -> Quantity:
    """Return the `Quantity` log(1 + expected total count).

    The gradient of the count is the derivative of the log-likelihood gradient with respect to the tilt, computed by a
    finite difference.
    """
    problem, parameter_vector, is_counted = profile.problem, profile.parameter_vector, ~profile.is_saturated

    def compute_tilted_statistics(parameters: Parameters, tilt: float) -> list[MarginalStatistics]:
        def run_tilted_e_step(partition: tuple[Likelihood, Process]) -> MarginalStatistics:
            likelihood, process = partition
            statistics = likelihood.run_e_step(process.tilt_substitutions(tilt, is_counted))
            # The tilted matrices come last. Their off-diagonal entries are exp(tilt) times the original ones.
            gradients = statistics.rate_matrix_gradient.reshape(-1, *process.eigensystem.matrix.shape)
            gradient = gradients.sum(0) + np.expm1(tilt) * (1 - np.eye(process.n_states)) * gradients[-1]
            return MarginalStatistics.from_statistics(replace(statistics, rate_matrix_gradient=gradient), process)

        return list(
            problem.mapper(run_tilted_e_step, zip(problem.likelihoods, parameters.build_processes(), strict=True))
        )

    def evaluate_log_total(point: Array, score: ObjectiveValue) -> tuple[float, Callable[[], Array]]:
        (parameters, partition_statistics), gradient = score.auxiliary, score.gradient
        # Exclude the unobserved constant columns of +ASC from the count.
        if any(model.ascertained for model in parameters.models):
            partition_statistics = compute_tilted_statistics(parameters, 0.0)
            gradient = parameter_vector.compute_derivatives(0.0, parameters, partition_statistics).gradient
        total = sum(float(partition.by_branch[0] @ is_counted) for partition in partition_statistics) + 1.0

        def compute_gradient() -> Array:
            tilt = _scale_tilt(_GRADIENT_TILT, parameters, is_counted)
            tilted = parameter_vector.compute_derivatives(0.0, parameters, compute_tilted_statistics(parameters, tilt))
            return (tilted.gradient - gradient) / (tilt * total)

        return np.log(total), compute_gradient

    return evaluate_log_total
