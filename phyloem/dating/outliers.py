"""Deciding which suspect dates contradict their sequences."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from phyloem.callbacks import ignore_progress
from phyloem.dating.clock_tree import Array
from phyloem.dating.regression import ClockRegression
from phyloem.dating.sampler import ClockSampler
from phyloem.dating.screening import fit_regression, score_suspects

# About the probability that a set of correct dates loses a sample.
OUTLIER_LEVEL = 0.03
MAX_THRESHOLD = 8.0
# With a greater p-value for temporal signal, the other dates predict nothing about the suspects.
PILOT_SIGNAL_LEVEL = 0.15
MAX_PILOT_COUNT, MIN_RETEST_SCORE = 3, 2.5


def find_outliers(
    regression: ClockRegression,
    date_ranges: Array,
    create_sampler: Callable[[ClockRegression], ClockSampler],
    keep_root: bool,
) -> Array:
    """Return each outlier's deviation in standard errors, and 0 for the other tips.

    A short chain without the suspects' dates predicts them. It is repeated with the dates that agree, since leaving
    those out understates the rate variation.
    """
    scores = score_suspects(regression, date_ranges, keep_root)
    is_dated, is_suspect = regression.is_used, scores > 0
    # Bonferroni's threshold for exponential tails, which the date of a tip with no substitution has.
    threshold = min(math.log(is_dated.sum() / OUTLIER_LEVEL / 2) / math.sqrt(2), MAX_THRESHOLD)
    deviations = np.zeros(len(is_dated))
    for _ in range(MAX_PILOT_COUNT):
        if not is_suspect.any():
            break
        pilot_regression, p_value = fit_regression(replace(regression, is_used=is_dated & ~is_suspect), keep_root)
        if not regression.fixed_rate and p_value > PILOT_SIGNAL_LEVEL:
            break
        pilot = create_sampler(pilot_regression)
        pilot.burn_in(ignore_progress)
        predicted_dates, rate = pilot.sample_tip_dates(np.flatnonzero(is_suspect))
        # No sequence dates a sample more precisely than the wait for one substitution, whatever the prior predicts.
        min_error = 1 / (rate * regression.site_count)
        deviations[is_suspect] = _compute_deviations(predicted_dates, date_ranges[is_suspect], min_error)
        deviations[np.abs(deviations) <= threshold] = 0.0
        if is_suspect.sum() == max(np.count_nonzero(deviations), 1):
            break
        is_suspect = deviations != 0
        # A wrong date makes its neighbours suspects too, and without their dates its own is poorly predicted.
        is_suspect[scores.argmax()] |= not is_suspect.any() and scores.max() > MIN_RETEST_SCORE
    return deviations


def _compute_deviations(predicted_dates: Array, date_ranges: Array, min_error: float) -> Array:
    """Return how far each range is after (positive) or before the date that its sequence predicts, in standard errors.

    predicted_dates : (n_samples, n_suspects), sampled without `date_ranges`. They are skewed, so each side of their
    median has its own standard error.
    """
    medians = np.median(predicted_dates, axis=0)
    errors = medians.clip(*date_ranges.T) - medians
    side_residuals = ((predicted_dates - medians) * np.where(errors < 0, -1, 1)).clip(0)
    return errors / np.sqrt(2 * (side_residuals**2).mean(0)).clip(min_error)
