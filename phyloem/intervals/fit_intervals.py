"""Add 95% intervals to a fit: for the whole-tree counts, and optionally for every estimated quantity."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from phyloem.callbacks import Progress
from phyloem.engine.counts import MAX_BRANCH_LENGTH
from phyloem.estimation.lbfgs import ObjectiveValue
from phyloem.estimation.partitioned_likelihood import ParameterVector
from phyloem.estimation.tree_fit import FittedTree
from phyloem.intervals.count_intervals import COUNT_NAMES, append_hidden_counts, round_limits_outward
from phyloem.intervals.model_averaging import Alternatives, CountedCandidates, list_alternatives, widen_limits
from phyloem.intervals.model_sensitivity import build_sensitivity_table
from phyloem.intervals.profile_likelihood import Array, ProfileLikelihood
from phyloem.intervals.total_counts import compute_total_intervals
from phyloem.results.fit import Fit
from phyloem.results.record import Record
from phyloem.results.saturation import MODERATE_SHARE

if TYPE_CHECKING:
    from phyloem.intervals.covariance import Covariance

# The maximum number of lengths, and of model parameters, that get a full profile. Each costs about one fit.
MAX_PROFILES = 10


def add_intervals(fit: Fit, fitted: FittedTree, *, all_quantities: bool, progress: Progress) -> Fit:
    topology = fitted.topology
    saturated = np.zeros(topology.n_nodes, bool)
    saturated[topology.branch_index[1:][[branch["saturated"] for branch in fit.branches]]] = True
    progress(0.0, "Finding intervals")
    profile = ProfileLikelihood(ParameterVector(fitted.problem, fitted.parameters), saturated)
    # An interval can change a partition's saturation verdict only if its hidden share reaches the moderate threshold.
    partition_indices = [
        index
        for index, partition in enumerate(fit.partitions)
        if all_quantities or partition.saturation.hidden_share >= MODERATE_SHARE
    ]
    alternatives: dict[int | None, Alternatives] = {}
    if scheme := fitted.scheme:
        counted = dict(
            zip(scheme.rankers, fitted.problem.mapper(CountedCandidates, scheme.rankers.values()), strict=True)
        )
        alternatives = list_alternatives(scheme, counted, saturated)
        fit = replace(fit, model_sensitivity=build_sensitivity_table(fit, scheme, counted, saturated))
    records, total_limit_points = compute_total_intervals(profile, partition_indices, alternatives)
    if all_quantities:
        from phyloem.intervals.covariance import estimate_covariance

        branch_covariance = estimate_covariance(
            profile, lambda fraction: progress(0.1 + 0.4 * fraction, "Finding intervals")
        )
        points = list(total_limit_points)
        progress(0.5, "Finding intervals")
        length_limits, count_limits = _compute_branch_limits(fitted, profile, branch_covariance, points)
        if alternatives:
            length_limits, count_limits = _widen_branch_limits(profile, length_limits, count_limits, alternatives)
        progress(0.8, "Finding intervals")
        _add_model_intervals(records[-len(fitted.parameters.models) :], profile, branch_covariance, points)
        columns = {
            f"{key}_interval": round_limits_outward(_apportion_limits(fitted, values))
            for key, values in zip(COUNT_NAMES, count_limits, strict=True)
        }
        if len(profile.parameter_vector.branches):
            columns = {"length_interval": _apportion_limits(fitted, length_limits).tolist()} | columns
        branches = [
            Record(row, **{key: values[index] for key, values in columns.items()})
            for index, row in enumerate(fit.branches)
        ]
        fit = replace(fit, branches=tuple(branches))
    record_by_partition = dict(zip(partition_indices, records[1:], strict=True))
    partitions = [
        replace(partition, intervals=record_by_partition.get(index)) for index, partition in enumerate(fit.partitions)
    ]
    return replace(fit, intervals=records[0], partitions=tuple(partitions))


def _widen_branch_limits(
    profile: ProfileLikelihood, length_limits: Array, count_limits: Array, alternatives: dict[int | None, Alternatives]
) -> tuple[Array, Array]:
    """Allow for the other rate distributions. A length's limits move by the same factor as its total's."""
    widened = widen_limits(count_limits, append_hidden_counts(profile.estimated_counts.sum(0)), alternatives.values())
    widened[1, :, 1] = np.minimum(widened[1, :, 1], profile.problem.sites)
    factors = np.divide(
        widened[0] + 1, count_limits[0] + 1, out=np.ones(length_limits.shape), where=np.isfinite(widened[0])
    )
    return np.minimum(length_limits * factors, MAX_BRANCH_LENGTH), widened


def _apportion_limits(fitted: FittedTree, limits: Array) -> Array:
    share = fitted.topology.branch_fraction[1:, None]
    return np.where(share > 0, limits[fitted.topology.branch_index[1:]], 0) * share


def _compute_branch_limits(
    fitted: FittedTree, profile: ProfileLikelihood, branch_covariance: "Covariance", points: list[Array]
) -> tuple[Array, Array]:
    """Return the limits of the lengths and of the counts, and append the limit points of each profile to `points`."""
    from phyloem.history.branch_posteriors import build_fitted_partitions
    from phyloem.intervals.branch_limits import (
        compute_count_limits,
        compute_length_limits,
        select_correlated_branches,
        select_weakly_bounded_zero_branches,
    )

    partitions = build_fitted_partitions(fitted)
    branches = profile.parameter_vector.branches
    expected_changes, limits = profile.estimated_counts[:, 0].sum(0), np.column_stack([fitted.parameters.lengths] * 2)
    profiled_nodes = []
    if len(branches):
        limits = compute_length_limits(partitions, profile, branch_covariance, expected_changes)
        profiled_nodes = [
            *select_correlated_branches(branch_covariance)[:MAX_PROFILES],
            *select_weakly_bounded_zero_branches(profile, expected_changes, limits)[: MAX_PROFILES // 2],
        ]
    for node in dict.fromkeys(profiled_nodes):
        length_index = int(np.searchsorted(branches, node))
        low, high = _profile_length(profile, length_index)
        limits[node] = low[length_index], max(high[length_index], limits[node, 1] * (expected_changes[node] < 3))
        points += [low, high]
    # At a point where one length diverges, the other lengths are not meaningful.
    bounded_points = [point for point in points if not profile.is_unbounded(point)]
    lengths = np.array([profile.estimate, *bounded_points])[:, : len(branches)]
    limits[branches, 0] = np.minimum(limits[branches, 0], lengths.min(0))
    limits[branches, 1] = np.maximum(limits[branches, 1], lengths.max(0))
    branch_count_limits = compute_count_limits(partitions, profile, branch_covariance, limits, bounded_points)
    limits[limits[:, 0] <= 2 * profile.problem.min_length, 0] = 0
    return np.minimum(limits, MAX_BRANCH_LENGTH), branch_count_limits


def _profile_length(profile: ProfileLikelihood, length_index: int) -> tuple[Array, Array]:
    offset = profile.offset[length_index]

    def evaluate_log_length(point: Array, _: ObjectiveValue) -> tuple[float, Callable[[], Array]]:
        shifted_length, gradient = point[length_index] + offset, np.zeros(len(point))
        gradient[length_index] = point[length_index] / shifted_length
        return np.log(shifted_length), lambda: gradient

    return profile.find_limits(evaluate_log_length)


def _add_model_intervals(
    records: list[Record], profile: ProfileLikelihood, covariance: "Covariance", points: list[Array]
) -> None:
    from phyloem.intervals.model_limits import MAX_WALD_STANDARD_ERROR, ModelLimits, compute_wald_limits

    models = [ModelLimits(profile, index, matrix) for index, matrix in enumerate(covariance.models)]
    rows = [
        (model, row)
        for model in models
        for row in model.get_distinct_rows()
        if model.standard_errors[row] > MAX_WALD_STANDARD_ERROR
    ]
    # The gamma shape and the invariant proportion have a curved likelihood ridge, so they are profiled first.
    rows.sort(key=lambda item: (len(item[0].keys[item[1]]), -item[0].standard_errors[item[1]]))
    points = [
        profile.estimate,
        *points,
        *(point for model, row in rows[:MAX_PROFILES] for point in model.profile_value(row)),
    ]
    for record, model in zip(records, models, strict=True):
        for point in points:
            model.extend_limits(point)
        record["model"] = model.to_dict()
    rate_limits = compute_wald_limits(profile.parameter_vector.template.rates, covariance.rate_variances**0.5)
    for record, limits in zip(records, rate_limits, strict=True) if len(records) > 1 else ():
        record["rate"] = limits.tolist()
