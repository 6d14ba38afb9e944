"""Confidence limits of each branch's length and substitution counts, indexed by `Topology` node."""

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.counts import MAX_BRANCH_LENGTH
from phyloem.history.branch_posteriors import Array, FittedPartition
from phyloem.intervals.branch_statistics import compute_count_cumulants, compute_log_likelihood_changes
from phyloem.intervals.count_intervals import append_hidden_counts, combine_lower_margins, compute_count_interval
from phyloem.intervals.covariance import RIDGE, Covariance
from phyloem.intervals.profile_likelihood import LOG_LIKELIHOOD_CUTOFF, NORMAL_QUANTILE, ProfileLikelihood

# The lengths at which the likelihood is evaluated: multiples of the predicted distance to a limit (near), then
# multiples of the outermost of those lengths (far).
_NEAR_GRID_FACTORS, _FAR_GRID_FACTORS = np.array([0.6, 1.0, 1.5, 2.5]), np.array([2.0, 5.0, 20.0, np.inf])
_SATURATED_LENGTH_GRID = np.array([40, 15, 7, 3.5, 1.8, 0.8, 0.2, 0])
# Replaces `LOG_LIKELIHOOD_CUTOFF` when no substitution is observed, for an exact 95% limit (the rule of three).
_ZERO_COUNT_CUTOFF = 3.0


def compute_length_limits(
    partitions: list[FittedPartition], profile: ProfileLikelihood, covariance: Covariance, expected_changes: Array
) -> Array:
    """Return the (n_nodes, 2) limits of the branch lengths.

    Each branch's conditional likelihood interval is widened by `covariance.variance_inflation` for its neighbours, then
    by `covariance.shared_variance` for the tree scale and the model parameters.
    """
    branches, min_length = partitions[0].branches, profile.problem.min_length
    lengths = np.maximum(profile.parameter_vector.template.lengths[branches], min_length)[:, None]
    inflation, saturated = covariance.variance_inflation[branches], profile.is_saturated[branches]
    standard_errors = np.sqrt(inflation / np.maximum(covariance.curvature[branches], 1e-12))
    relative_offsets = NORMAL_QUANTILE / 2 * standard_errors[:, None] * _NEAR_GRID_FACTORS
    shorter, longer = lengths * np.maximum(1 - relative_offsets, 0) ** 2, lengths * (1 + relative_offsets) ** 2
    shorter = np.hstack([shorter, shorter[:, -1:] / _FAR_GRID_FACTORS])
    longer = np.hstack([longer, longer[:, -1:] * _FAR_GRID_FACTORS])
    shorter[saturated] = np.minimum(lengths[saturated], _SATURATED_LENGTH_GRID)
    grid = np.clip(np.hstack([shorter, longer]), min_length, MAX_BRANCH_LENGTH)
    decreases = -sum(compute_log_likelihood_changes(partition, grid) for partition in partitions) / inflation[:, None]
    zero_count_probabilities = np.exp(-expected_changes[branches])
    upper_cutoffs = LOG_LIKELIHOOD_CUTOFF + (_ZERO_COUNT_CUTOFF - LOG_LIKELIHOOD_CUTOFF) * zero_count_probabilities
    (shorter, longer), (shorter_decreases, longer_decreases) = np.hsplit(grid, 2), np.hsplit(decreases, 2)
    low = _interpolate_crossing(lengths, shorter, shorter_decreases / LOG_LIKELIHOOD_CUTOFF)
    high = _interpolate_crossing(lengths, longer, longer_decreases / upper_cutoffs[:, None])
    shared_half_widths = NORMAL_QUANTILE * covariance.shared_variance[branches] ** 0.5
    limits = np.zeros((len(profile.is_saturated), 2))
    for side, (sign, conditional_limit) in enumerate([(-1, low), (1, high)]):
        log_distance = np.minimum(np.hypot(np.log(conditional_limit / lengths[:, 0]), shared_half_widths), 50)
        limits[branches, side] = lengths[:, 0] * np.exp(sign * log_distance)
    limits[profile.is_saturated | (profile.problem.sites == 0), 1] = MAX_BRANCH_LENGTH
    return np.minimum(limits, MAX_BRANCH_LENGTH)


def _interpolate_crossing(lengths: Array, grid: Array, relative_decreases: Array) -> Array:
    """Return the length at which each row of `relative_decreases` first reaches 1, or else the last length of `grid`.

    Interpolation is between square roots, on which scale the relation is nearly linear.
    """
    root_lengths = np.hstack([lengths, grid]) ** 0.5
    root_decreases = np.pad(np.maximum(relative_decreases, 0), ((0, 0), (1, 0))) ** 0.5
    rows = np.arange(len(root_lengths))
    crossing_indices = (root_decreases >= 1).argmax(1)
    has_crossing = (root_decreases >= 1).any(1)
    increments = np.where(
        has_crossing, root_decreases[rows, crossing_indices] - root_decreases[rows, crossing_indices - 1], 1
    )
    interpolated_roots = (
        root_lengths[rows, crossing_indices]
        - (root_lengths[rows, crossing_indices] - root_lengths[rows, crossing_indices - 1])
        * (root_decreases[rows, crossing_indices] - 1)
        / increments
    )
    return np.where(has_crossing, interpolated_roots**2, grid[:, -1])


def select_correlated_branches(covariance: Covariance) -> NDArray[np.int64]:
    """Return the nodes whose log length gains a large variance from other parameters, in decreasing order of it.

    The added variance must be large both in absolute terms and relative to the conditional variance.
    """
    conditional_variances = 1 / (covariance.curvature + RIDGE)
    added_variances = conditional_variances * (covariance.variance_inflation - 1) + covariance.shared_variance
    order = np.argsort(-added_variances, kind="stable")
    is_correlated = (added_variances > np.maximum(0.01, 0.25 * conditional_variances)) & (covariance.curvature > 0)
    return order[is_correlated[order]]


def select_weakly_bounded_zero_branches(
    profile: ProfileLikelihood, expected_changes: Array, limits: Array
) -> NDArray[np.int64]:
    """Return the zero-length branches whose upper limit depends on the curvature more than on the gradient.

    Re-optimising the neighbouring lengths may raise such a limit.
    """
    assert profile.optimum
    branches = profile.parameter_vector.branches
    linear_decreases = abs(profile.optimum.gradient / profile.estimate)[: len(branches)] * limits[branches, 1]
    is_weakly_bounded = (
        (expected_changes[branches] < 0.5)
        & (linear_decreases < LOG_LIKELIHOOD_CUTOFF / 2)
        & ~profile.is_saturated[branches]
    )
    return branches[is_weakly_bounded][np.argsort(linear_decreases[is_weakly_bounded], kind="stable")]


def compute_count_limits(
    partitions: list[FittedPartition],
    profile: ProfileLikelihood,
    covariance: Covariance,
    length_limits: Array,
    points: list[Array],
) -> Array:
    """Return the (3, n_nodes, 2) limits of each branch's total, visible and hidden count.

    length_limits : (n_nodes, 2)
    points : other parameter vectors inside the 95% confidence region
    """
    branches, sites, counts = partitions[0].branches, profile.problem.sites, profile.estimated_counts
    means, cumulants = np.maximum(append_hidden_counts(counts.sum(0)), 0), np.zeros((2, 3, counts.shape[2]))
    for partition, partition_counts in zip(partitions, counts, strict=True):
        cumulants[..., branches] += compute_count_cumulants(
            partition, append_hidden_counts(partition_counts)[:, branches]
        )

    # Each count is modelled as a power of the branch's own length, plus a normal residual.
    matrix = covariance.branches
    length_covariances = append_hidden_counts(matrix[0, 1:])
    variance = np.array([matrix[1, 1], matrix[2, 2], matrix[1, 1] + matrix[2, 2] - 2 * matrix[1, 2]])
    regression_coefficients = length_covariances / np.maximum(matrix[0, 0], 1e-30)
    residual_half_widths = (
        NORMAL_QUANTILE * np.maximum(variance - regression_coefficients * length_covariances, 0) ** 0.5
    )
    lengths = np.maximum(profile.parameter_vector.template.lengths, profile.problem.min_length)
    elasticities = np.clip(regression_coefficients / np.maximum(means, 1e-30), 0, 3)
    lower_margin, upper_margin = (
        abs(means * ((np.maximum(length_limit, 1e-30) / lengths) ** elasticities - 1))
        for length_limit in length_limits.T
    )
    upper_margin[1] = np.minimum(upper_margin[1], np.maximum(sites - means[1], 0))
    upper_margin[2] = np.minimum(
        upper_margin[2], np.maximum(sites, means[0] / lengths) * np.maximum(length_limits[:, 1] - lengths, 0)
    )
    lower_margin[0], upper_margin[0] = lower_margin[1] + lower_margin[2], upper_margin[1] + upper_margin[2]
    lower_margin[::2, profile.is_saturated] = (means[0] * (1 - length_limits[:, 0] / lengths))[profile.is_saturated]
    lower_margin = combine_lower_margins(
        means, lower_margin, means * -np.expm1(-residual_half_widths / np.maximum(means, 1e-30))
    )
    upper_margin = np.hypot(upper_margin, residual_half_widths)
    for point in points:
        count_changes = append_hidden_counts(profile.compute_counts(point).sum(0)) - means
        lower_margin, upper_margin = np.maximum(lower_margin, -count_changes), np.maximum(upper_margin, count_changes)

    count_limits = compute_count_interval(means, cumulants[0], cumulants[1], lower_margin, upper_margin)
    count_limits[1, :, 1] = np.minimum(count_limits[1, :, 1], sites)
    is_unbounded = (length_limits[:, 1] >= MAX_BRANCH_LENGTH) & (lengths != length_limits[:, 1])
    count_limits[::2, is_unbounded | profile.is_saturated, 1] = np.inf
    count_limits[:, sites == 0] = 0
    return count_limits
