"""Maximum-likelihood rates of a trait under the equal-rate and symmetric models, and the choice between them."""

from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.estimation.lbfgs import ObjectiveValue, iterate_lbfgs
from phyloem.intervals.profile_likelihood import NORMAL_QUANTILE
from phyloem.substitution.catalogue import get_state_pairs
from phyloem.substitution.eigensystem import Array
from phyloem.traits.kernels import INNER_NODE, TraitData
from phyloem.traits.likelihood import TraitPosterior, build_eigensystem

EQUAL_RATES, SYMMETRIC = "ER", "SYM"
# The limits of a rate: relative to the equal rate, and as expected transitions for each tip.
_MIN_RELATIVE_RATE, _MAX_TRANSITIONS_PER_TIP = 1e-7, 100.0
_NEGLIGIBLE_LENGTH = 0.01  # relative to the mean branch length
_MIN_TIP_LENGTH_GRID = 0.5 ** np.arange(7)  # relative to the mean of the other lengths
_MIN_BIC_GAIN = 10.0
_SATURATING_RATE = 1e3  # transitions on a branch of the mean length; stands for an infinite rate
_MAX_ITERATIONS, _TOLERANCE = 500, 1e-8


class RateFit(NamedTuple):
    model: str
    posterior: TraitPosterior
    n_parameters: int

    @property
    def log_likelihood(self) -> float:
        return self.posterior.log_likelihood

    @property
    def bic(self) -> float:
        return _compute_penalty(self.posterior.data, self.n_parameters) - 2 * self.log_likelihood


def extend_tips(data: TraitData, min_length: float) -> TraitData:
    """Return `data` with every terminal branch at least `min_length` long."""
    return data._replace(lengths=np.where(data.states == INNER_NODE, data.lengths, data.lengths.clip(min_length)))


def estimate_min_tip_length(data: TraitData, n_states: int) -> float:
    """Return the most likely minimum length of terminal branches under equal rates, or 0 if the data need none.

    In a tree of sequences, identical ones are at distance zero although time separates them. If their states differ,
    the rate is inflated, and with it the hidden transitions on all other branches.
    """
    is_negligible = data.lengths < _NEGLIGIBLE_LENGTH * data.lengths[1:].mean()
    if not is_negligible[data.states >= 0].any():
        return 0.0
    # The likelihood is flat where the other branches are saturated, so a grid is safer than a line search.
    grid = [float(f"{length:.2g}") for length in data.lengths[~is_negligible].mean() * _MIN_TIP_LENGTH_GRID]
    bics = {length: fit_rate_models(extend_tips(data, length), n_states, EQUAL_RATES)[0].bic for length in (*grid, 0.0)}
    best_length = min(grid, key=bics.__getitem__)
    return best_length if bics[best_length] + _compute_penalty(data, 1) + _MIN_BIC_GAIN < bics[0.0] else 0.0


def fit_rate_models(data: TraitData, n_states: int, model: str) -> list[RateFit]:
    """Fit the equal-rate model, then the symmetric one if `model` is "SYM", or is "auto" and BIC could select it."""
    n_pairs = n_states * (n_states - 1) // 2
    unit_rate = 1 / ((n_states - 1) * data.lengths.sum())  # one expected transition on the tree
    n_tips = (data.states >= 0).sum()
    max_rate = unit_rate * _MAX_TRANSITIONS_PER_TIP * n_tips
    # The likelihood has a plateau at high rates, so the optimiser starts from the best point of a grid.
    grid = unit_rate * np.geomspace(n_states - 1, 4 * n_tips, 6)
    start = max(grid, key=lambda rate: _build_posterior(data, n_states, rate).log_likelihood)
    fits = [RateFit(EQUAL_RATES, _maximise_likelihood(data, n_states, np.array([start]), unit_rate / 100, max_rate), 1)]
    # A likelihood is at most 1, so a model's BIC is at least its penalty.
    if model == SYMMETRIC or (model == "auto" and n_pairs > 1 and _compute_penalty(data, n_pairs) < fits[0].bic):
        equal_rate = fits[0].posterior.eigensystem.matrix[0, 1]
        posteriors = [
            _maximise_likelihood(data, n_states, np.full(n_pairs, rate), _MIN_RELATIVE_RATE * grid[0], max_rate)
            for rate in (equal_rate, min(equal_rate, n_tips * unit_rate) / 4)
        ]
        fits.append(RateFit(SYMMETRIC, max(posteriors, key=lambda posterior: posterior.log_likelihood), n_pairs))
    return fits


def find_saturated_pairs(fit: RateFit, equal_rate: float) -> NDArray[np.bool_]:
    """(n_states, n_states): the pairs for which an infinite rate is within the 95% likelihood-ratio interval.

    The data then give no upper limit for their transitions. Only the pairs above `equal_rate` are tested one by one.
    """
    data, rates = fit.posterior.data, fit.posterior.eigensystem.off_diagonal
    n_states, min_log_likelihood = len(rates), fit.log_likelihood - NORMAL_QUANTILE**2 / 2
    # If all rates are infinite, the tips are independent and uniform.
    is_saturated = np.full(rates.shape, -(data.states >= 0).sum() * np.log(n_states) >= min_log_likelihood)
    if fit.n_parameters > 1 and not is_saturated.any():
        for pair in np.argwhere(np.triu(rates > equal_rate)):
            saturated_rates = rates.copy()
            saturated_rates[pair, pair[::-1]] = _SATURATING_RATE / data.lengths[1:].mean()
            posterior = TraitPosterior(data, build_eigensystem(saturated_rates))
            is_saturated[pair, pair[::-1]] = posterior.log_likelihood >= min_log_likelihood
    return is_saturated


def _compute_penalty(data: TraitData, n_parameters: int) -> float:
    return float(n_parameters * np.log((data.states >= 0).sum()))


def _build_posterior(data: TraitData, n_states: int, pair_rates: Array) -> TraitPosterior:
    rates = np.zeros((n_states, n_states))
    rates[get_state_pairs(n_states)] = pair_rates
    return TraitPosterior(data, build_eigensystem(rates + rates.T))


def _maximise_likelihood(data: TraitData, n_states: int, start: Array, lower: float, upper: float) -> TraitPosterior:
    """start : one rate for all pairs of states, or one for each pair."""
    first, second = get_state_pairs(n_states)
    # The optimiser's offsets assume parameters of the size of branch lengths, whatever the unit of the tree.
    unit = 100 * start[0]

    def evaluate_objective(point: Array) -> ObjectiveValue:
        posterior = _build_posterior(data, n_states, point * unit)
        gradient = posterior.compute_rate_gradient()
        counts, exposures = (
            (point * unit * values).reshape(len(point), -1).sum(1)
            for values in ((gradient + gradient.T)[first, second], gradient[first, first] + gradient[second, second])
        )
        information = np.maximum(counts, exposures)
        return ObjectiveValue(posterior.log_likelihood, counts - exposures, information, 0 * point, posterior)

    bounds = (np.full(len(start), bound / unit) for bound in (lower, upper))
    for iterate in islice(iterate_lbfgs(evaluate_objective, start / unit, *bounds), _MAX_ITERATIONS):
        if iterate.predicted_gain < _TOLERANCE:
            break
    return iterate.evaluation.auxiliary
