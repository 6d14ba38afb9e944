"""What precedes the sampler: a first root and rate, the test for temporal signal, and the suspect dates."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtr, xlogy

from phyloem.dating.clock_tree import Array, ClockTree
from phyloem.dating.regression import ClockRegression

RATE_VARIATIONS = (0.0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.1, 1.5)
MIN_DISPERSION = 0.4
MIN_SCREENED_SAMPLES, MAX_SUSPECT_FRACTION = 8, 0.25
# The expected number of correct dates that become suspects, at this rate variation, if deviations were normal.
FALSE_SUSPECT_COUNT, SUSPECT_RATE_VARIATION = 1.0, 0.2
# A date that could determine the rate is always a suspect: one this many interquartile ranges from the middle, or
# with this multiple of the mean leverage and at least `MIN_LEVERAGE`.
MAX_INTERQUARTILE_RANGES, MAX_LEVERAGE_RATIO, MIN_LEVERAGE = 5.5, 5.0, 0.1
MAX_ROUNDS = 60


def build_regression(tree: ClockTree, date_ranges: Array, fixed_rate: float | None) -> ClockRegression:
    """`date_ranges` is (n_tips, 2), with NaN for an undated tip."""
    ranges, is_dated = np.nan_to_num(date_ranges), ~np.isnan(date_ranges[:, 0])
    return ClockRegression(tree, ranges.mean(1), np.ptp(ranges, axis=1) ** 2 / 12, is_dated, fixed_rate=fixed_rate)


def fit_regression(regression: ClockRegression, keep_root: bool) -> tuple[ClockRegression, float]:
    """Return the fit on a rerooted copy of the tree, and the one-sided p-value for a rate of 0.

    The rate variation is the least that explains the residuals.
    """
    regression = _fit_ordinary(replace(regression, tree=regression.tree.copy()), keep_root)
    freedom = max(int(regression.is_used.sum()) - 3, 1)
    for rate_variation in RATE_VARIATIONS:
        regression, chi_square, _ = _fit_root(replace(regression, rate_variation=rate_variation), keep_root)
        if chi_square <= freedom:
            break
    regression, chi_square, null_chi_square = _fit_root(regression, keep_root)
    statistic = np.sqrt(max(null_chi_square - chi_square, 0) / max(chi_square / freedom, MIN_DISPERSION))
    return regression, float(stdtr(freedom, -statistic))


def _fit_root(regression: ClockRegression, keep_root: bool) -> tuple[ClockRegression, float, float]:
    """Reroot and reweight `regression.tree` in place. Also return the least chi-square, and that with a rate of 0."""
    scores, tree = regression.score_roots(), regression.tree
    candidates = tree.children[-1, :1].copy() if keep_root else np.arange(len(scores.rates))
    node = int(candidates[scores.chi_squares[candidates].argmin()])
    tree.reroot(node)
    regression = replace(regression, rate_guess=float(scores.rates[node]), is_ordinary=False)
    regression.update_weights()
    return regression, float(scores.chi_squares[node]), float(scores.null_chi_squares[candidates].min())


def _fit_ordinary(regression: ClockRegression, keep_root: bool) -> ClockRegression:
    return _fit_root(replace(regression, is_ordinary=True), keep_root)[0]


def score_suspects(regression: ClockRegression, date_ranges: Array, keep_root: bool) -> Array:
    """Return the absolute deviation of each date that may be wrong, erring towards too many, and 0 for the others.

    The root and the rate are from the ordinary regression, since one wrong date can capture the generalised one.
    """
    is_dated, dates, dated_count = regression.is_used, regression.dates, int(regression.is_used.sum())
    if dated_count < MIN_SCREENED_SAMPLES:
        return np.zeros(len(is_dated))
    low, high = np.quantile(dates[is_dated], [0.25, 0.75])
    is_used = is_dated & ((np.abs(dates - (low + high) / 2) <= MAX_INTERQUARTILE_RANGES * (high - low)) | (high == low))
    squares = (dates - dates[is_used].mean()) ** 2
    is_used &= squares <= max(MAX_LEVERAGE_RATIO / dated_count, MIN_LEVERAGE) * squares[is_used].sum()
    regression = replace(regression, tree=regression.tree.copy(), rate_variation=SUSPECT_RATE_VARIATION)
    threshold = -ndtri(FALSE_SUSPECT_COUNT / 2 / dated_count)
    scores = threshold * (is_dated & ~is_used)
    for round_index in range(MAX_ROUNDS):
        regression = _fit_ordinary(replace(regression, is_used=is_used), keep_root)
        sizes = np.abs(_compute_deviations(regression, np.nan_to_num(date_ranges))) * is_used
        # An outlier makes its neighbours deviate too, though less. It can also lower its own deviation, through the
        # root and the rate, so the first round always takes the largest.
        is_deviant = sizes > max(threshold * bool(round_index), 0.85 * sizes.max())
        if not is_deviant.any() or (is_used & ~is_deviant).sum() < (1 - MAX_SUSPECT_FRACTION) * dated_count:
            break
        is_used, scores[is_deviant] = is_used & ~is_deviant, sizes[is_deviant]
    return scores


def _compute_deviations(regression: ClockRegression, ranges: Array) -> Array:
    """Return each tip's signed root deviance from the clock of the others, at the best date in its range.

    The deviance is minimised over the position of the tip's parent. It is negative binomial for the tip's count. For
    the parent, it is normal towards the present and gamma towards the past, where a Poisson process has a long tail.
    """
    tree, tip_count, variation = regression.tree, len(ranges), regression.rate_variation
    predicted, variances = regression.predict_tips()
    scales = tree.site_counts[:tip_count] / regression.site_count
    observed = regression.compute_lengths()[0][:tip_count]
    is_at_root = tree.parents[:tip_count] == len(tree.parents) - 1
    slack = regression.rate_guess * np.ptp(ranges, axis=1) / 2
    # A tip at the root may be older or younger than its sibling, by up to the length of the branch between them.
    predicted = np.where(is_at_root, np.maximum(np.abs(predicted), observed), predicted)
    predicted += (observed - predicted).clip(-slack, slack)
    variances = variances + 1

    lowest = predicted.clip(0)
    lengths = lowest + np.linspace(0, 1, 21)[:, None] * (observed - lowest) + 1e-9
    counts, means, shape = observed * scales, lengths * scales, 1 / max(variation**2, 1e-8)
    count_deviances = xlogy(counts, counts / means) - (counts + shape) * np.log1p((counts - means) / (means + shape))
    shifts, tail_scales = lengths - predicted, 1 + variation * np.sqrt(variances)
    ratios = shifts.clip(0) * tail_scales / variances
    past_deviances = variances / tail_scales**2 * (ratios - np.log1p(ratios))
    deviances = 2 * (count_deviances + np.where(shifts > 0, past_deviances, shifts**2 / variances / 2))
    return np.sign(observed - predicted) * np.sqrt(deviances.min(0).clip(0))
