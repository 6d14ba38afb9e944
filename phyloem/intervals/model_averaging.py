"""Widens count intervals for the uncertainty about the distribution of site rates.

Automatic selection has already fitted every kind of rate heterogeneity. Each gets a weight from its likelihood, and
the weighted spread of their counts is added to the selected model's own interval. Two errors that all the candidates
share are added too.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.counts import MAX_BRANCH_LENGTH, count_substitutions
from phyloem.engine.likelihood import Likelihood
from phyloem.estimation.mixture_profiles import has_fitted_profiles
from phyloem.estimation.mixture_selection import find_profile_alternatives
from phyloem.estimation.model_ranking import Candidate, ModelRanker
from phyloem.estimation.model_selection import get_heterogeneity_kind, list_heterogeneity_candidates
from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood
from phyloem.estimation.scheme_selection import Scheme
from phyloem.intervals.count_intervals import append_hidden_counts
from phyloem.intervals.profile_likelihood import NORMAL_QUANTILE, Array, count_total_and_visible

# In log-likelihood for each parameter. It is half of AIC's, because an interval must allow for rate categories
# that the data cannot confirm.
PARAMETER_PENALTY = 0.5
# Lighter candidates are not counted, unless they are the best of their kind.
MIN_WEIGHT = 0.005
# From this weight, a candidate whose lengths diverge leaves the count without an upper limit.
MIN_UNBOUNDED_WEIGHT = 0.05
# The sites of the fastest category share one rate in the model, but real rates have a long upper tail, and at a
# saturated site the data do not show it. This is their assumed coefficient of variation, for the upper limit only.
TAIL_VARIATION = 1.0
# The relative standard error of a hidden count that remains with unlimited data: from the categories' fixed
# boundaries, counted frequencies, and a matrix that BIC has simplified.
APPROXIMATION_ERROR = 0.02
# The relative standard error of a hidden count from estimated profiles, beyond that of the lengths and the rates.
PROFILE_ERROR = 0.15


class Alternatives(NamedTuple):
    """Fits of the same columns, one of which was selected.

    weights : (n_fits,), adding up to 1
    differences : (n_fits, 3, n_nodes), their total, visible and hidden counts less those of the selected fit
    tail_errors : (n_nodes,), the standard error that `TAIL_VARIATION` gives the hidden counts, on all branches at once
    is_unbounded : whether a likely fit has a diverging length on a branch that is not saturated
    """

    weights: Array
    differences: Array
    tail_errors: Array
    is_unbounded: bool = False


class CountedCandidates:
    """One partition's candidates for each kind of rate heterogeneity, with their (3, n_nodes) counts."""

    def __init__(self, ranker: ModelRanker) -> None:
        candidates = list_heterogeneity_candidates(ranker)
        self.selected, self.by_kind = candidates[0], dict[str, Candidate]()
        for candidate in candidates:
            self.by_kind.setdefault(get_heterogeneity_kind(candidate.model), candidate)
        weights = _compute_weights([(fit.log_likelihood, fit.n_parameters) for fit in candidates])
        self.weights = {fit: weight for fit, weight in zip(candidates, weights, strict=True) if weight > MIN_WEIGHT}
        self.profile_fits = find_profile_alternatives(ranker) or ()
        counted = dict.fromkeys([*self.by_kind.values(), *self.weights, *self.profile_fits])
        self.counts, self.tail_errors = dict[Candidate, Array](), dict[Candidate, Array]()
        for fit in counted:
            self.counts[fit], self.tail_errors[fit] = _count_candidate(ranker.problem.likelihoods[0], fit)

    def build_alternatives(self, is_saturated: NDArray[np.bool_]) -> Alternatives:
        weights = np.array([*self.weights.values()])
        differences = np.array([self.counts[fit] - self.counts[self.selected] for fit in self.weights])
        selected_lengths = _get_scaled_lengths(self.selected.parameters)[~is_saturated]
        threshold = np.maximum(MAX_BRANCH_LENGTH / 2, 2 * selected_lengths)
        diverges = [(_get_scaled_lengths(fit.parameters)[~is_saturated] > threshold).any() for fit in self.weights]
        tail_errors = weights @ np.array([self.tail_errors[fit] for fit in self.weights])
        is_unbounded = bool(weights @ diverges >= MIN_UNBOUNDED_WEIGHT)
        if self.profile_fits:  # an independent choice, whose two sides get equal weights
            selected, published = (self.counts[fit] for fit in self.profile_fits)
            weights, differences = np.tile(weights, 2), np.vstack([differences, differences + published - selected])
        if has_fitted_profiles(self.selected.model):
            errors = PROFILE_ERROR * np.outer([1, 0, 1], self.counts[self.selected][2])
            weights, differences = np.tile(weights, 2), np.vstack([differences - errors, differences + errors])
        return Alternatives(weights / weights.sum(), differences, tail_errors, is_unbounded)


def _count_candidate(likelihood: Likelihood, candidate: Candidate) -> tuple[Array, Array]:
    """Return the (3, n_nodes) counts, and the (n_nodes,) standard errors from the fastest category's sites."""
    process, has_sites = candidate.parameters.build_process(0), likelihood.sites > 0
    statistics, is_fastest = count_substitutions(likelihood, process), process.rates == process.rates.max()
    fastest_hidden = np.maximum((statistics.changes - statistics.visible) @ is_fastest, 0) * has_sites
    fastest_site_count = max(statistics.root_counts[:-1][is_fastest].sum(), 1.0)
    counts = append_hidden_counts(np.maximum(statistics.by_branch[::2], 0) * has_sites)
    return counts, TAIL_VARIATION * fastest_hidden / fastest_site_count**0.5


def _get_scaled_lengths(parameters: Parameters) -> Array:
    return parameters.lengths * parameters.rates[0]


def _compute_weights(fits: list[tuple[float, int]]) -> Array:
    """From each fit's log-likelihood and number of parameters."""
    scores = np.array([log_likelihood - PARAMETER_PENALTY * count for log_likelihood, count in fits])
    weights = np.exp(scores - scores.max())
    return weights / weights.sum()


def count_by_branch(problem: PartitionedLikelihood, parameters: Parameters) -> Array:
    """(3, n_nodes): total, visible and hidden substitutions, summed over the partitions."""
    counts = sum(map(count_total_and_visible, problem.likelihoods, parameters.build_processes()))
    return append_hidden_counts(np.asarray(counts))


def list_alternatives(
    scheme: Scheme, counted: dict[int, CountedCandidates], is_saturated: NDArray[np.bool_]
) -> dict[int | None, Alternatives]:
    """Return each partition's alternatives by its index, and under None any close choice of codon positions."""
    alternatives = _compare_schemes(scheme)
    alternatives.update({index: candidates.build_alternatives(is_saturated) for index, candidates in counted.items()})
    return alternatives


def _compare_schemes(scheme: Scheme) -> dict[int | None, Alternatives]:
    if scheme.runner_up is None:
        return {}
    schemes = scheme, scheme.runner_up
    weights = _compute_weights([(candidate.log_likelihood, candidate.count_parameters()) for candidate in schemes])
    if weights[1] < MIN_WEIGHT:
        return {}
    counts = np.array([count_by_branch(candidate.problem, candidate.parameters) for candidate in schemes])
    return {None: Alternatives(weights, counts - counts[0], np.zeros(counts.shape[2]))}


def widen_limits(
    limits: Array, estimates: Array, choices: Iterable[Alternatives], is_counted: NDArray[np.bool_] | None = None
) -> Array:
    """Extend the `limits` of the counts `estimates` to those of the model average.

    The `choices` are independent, so on a logarithmic scale their mean differences add, as do their variances on
    each side.

    limits, estimates : (3, n_nodes, 2) and (3, n_nodes); or (3, 2) and (3,) for the sum over the branches `is_counted`
    """
    scale, shift, variances = np.maximum(estimates, 0) + 1, np.zeros(estimates.shape), np.zeros(limits.shape)
    sides = np.array([-1.0, 1.0])
    variances[::2] = ((APPROXIMATION_ERROR * estimates[2] / scale[::2]) ** 2)[..., None]
    for weights, differences, tail_errors, is_unbounded in choices:
        if is_counted is not None:
            differences, tail_errors = differences @ is_counted, tail_errors @ is_counted
            variances[::2, 1] += np.inf if is_unbounded else 0
        variances[::2, ..., 1] += (tail_errors / scale[::2]) ** 2
        log_ratios = np.log(np.maximum(scale + differences, 1) / scale)
        mean = np.tensordot(weights, log_ratios, 1)
        shift += mean
        variances += 2 * np.tensordot(weights, np.maximum((log_ratios - mean)[..., None] * sides, 0) ** 2, 1)
    margins = np.hypot(np.log((np.maximum(limits, 0) + 1) / scale[..., None]), NORMAL_QUANTILE * variances**0.5)
    averaged = np.maximum(scale[..., None] * np.exp(shift[..., None] + sides * margins) - 1, 0)
    return sides * np.maximum(sides * limits, sides * averaged)
