"""Automatic selection of a profile mixture: from C10 upwards, for as long as BIC improves.

A profile set is scored by one postorder pass at the lengths of the last fit, because its weights need no further pass.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from phyloem.estimation.class_weights import compute_class_likelihoods, optimise_weights
from phyloem.estimation.homoplasy import ExcessHomoplasy, measure_excess_homoplasy
from phyloem.estimation.initialisation import apply_empirical_frequencies
from phyloem.estimation.mixture_fit import (
    COARSE_OMITTED_MASS,
    COARSE_TOLERANCE,
    maximise_mixture_likelihood,
    maximise_weights,
    run_mixture_round,
)
from phyloem.estimation.mixture_profiles import estimate_profiles, has_fitted_profiles, reset_profiles
from phyloem.estimation.model_ranking import Candidate, ModelRanker, replace_heterogeneity
from phyloem.estimation.partitioned_likelihood import Parameters
from phyloem.sequences.alphabet import PROTEIN
from phyloem.sequences.patterns import Patterns
from phyloem.substitution.continuous_rates import ContinuousGammaRates
from phyloem.substitution.model import Model
from phyloem.substitution.profiles import PROFILE_SETS, FittedProfiles, load_profile_set

# Fitting the lengths and the rates raises the first score by less than this, in log-likelihood.
MAX_FIT_GAIN = 5.0
# No larger set is tried after one that improves the penalised log-likelihood by less than this for each column.
MIN_GAIN_PER_SITE = 0.01
# An empirical matrix includes the sites' preferences in its exchangeabilities, so another may suit profiles better.
_GENERAL_MATRICES = "LG", "Poisson"
_PUBLISHED_SET = "C20"
# Profiles are estimated if the best model by BIC has an excess homoplasy of this many standard errors. If C10 or C20
# has the second number, no larger published set is tried.
MIN_HOMOPLASY_Z_SCORE, DECISIVE_HOMOPLASY_Z_SCORE = 2.0, 5.0
# Where BIC rejects C10, it must gain this log-likelihood, and one matrix must predict this many excess states a column.
MIN_NESTED_GAIN, MIN_EXCESS_HOMOPLASY = 8.0, 0.1
_PROFILES_PER_SEQUENCE, _PROFILES_PER_SITE = 1.5, 0.1


class _ScoredStart(NamedTuple):
    """score : the log-likelihood of `parameters`, less BIC's penalty for its model.

    nested_gain : the log-likelihood of the set with +F, less that of its matrix with +F alone
    """

    score: float
    parameters: Parameters
    nested_gain: float = 0.0


@cache
def _parse_mixture(text: str) -> Model:
    return Model(text).remove_rate_heterogeneity()


def _replace_matrices(parameters: Parameters, source: Model) -> Parameters:
    """Combine the lengths and the rate heterogeneity of `parameters` with the matrices of `source`."""
    return replace(parameters, models=(replace_heterogeneity(source, parameters.models[0]),))


def _get_score(ranker: ModelRanker, candidate: Candidate) -> float:
    return candidate.log_likelihood - candidate.model.n_parameters * ranker.parameter_cost


def _score_profile_set(ranker: ModelRanker, base: Parameters, matrix_name: str, set_name: str) -> _ScoredStart:
    """Return the best of published weights, estimated weights and +F, at the lengths and rates of `base`."""
    variants = [_parse_mixture(f"{matrix_name}+{set_name}{suffix}") for suffix in ("", "Opt", "+F")]
    variants[-1] = apply_empirical_frequencies(variants[-1], ranker.patterns)
    general = _replace_matrices(base, variants[-1])
    process, site_counts = general.build_process(0), ranker.patterns.weights
    pairs = ranker.problem.likelihoods[0].get_pairs(process)
    class_likelihoods = compute_class_likelihoods(pairs, general.models[0], process)
    log_scale, starts = site_counts @ pairs.compute_pair_likelihoods(process).log_scales, []
    for model in variants:
        assert model.profiles
        weights = model.profiles.weights
        likelihoods = class_likelihoods[-len(weights) :]
        if model.profiles.is_estimated:
            weights = optimise_weights(likelihoods, site_counts, weights)
            model = model.with_blocks(model.profiles.unpack_values(weights))
        parameters = _replace_matrices(base, model)
        penalty = parameters.models[0].n_parameters * ranker.parameter_cost
        log_likelihood = float(site_counts @ np.log(weights @ likelihoods) + log_scale)
        starts.append(_ScoredStart(log_likelihood - penalty, parameters))
    nested_gain = log_likelihood - site_counts @ np.log(np.maximum(class_likelihoods[0], 1e-300)) - log_scale
    return max(starts, key=lambda start: start.score)._replace(nested_gain=nested_gain)


def fit_mixture_candidate(ranker: ModelRanker, start: Parameters, *, is_final: bool = False) -> Candidate:
    """Fit and record the mixture of `start`: to convergence if `is_final`, and otherwise in one coarse round."""
    problem = ranker.problem
    if is_final:
        if has_fitted_profiles(start.models[0]):
            start = maximise_mixture_likelihood(problem, reset_profiles(start, [0]), scale=ranker.scale).parameters
            start = estimate_profiles(problem, start, [0], scale=ranker.scale)
        result = maximise_mixture_likelihood(problem, start, scale=ranker.scale)
        return ranker.add_candidate(result.parameters, result.log_likelihood, result.log_likelihood + 0.1, True)
    start = maximise_weights(problem, start)
    result = run_mixture_round(problem, start, COARSE_OMITTED_MASS, COARSE_TOLERANCE, scale=ranker.scale)
    parameters = maximise_weights(problem, result.parameters)
    log_likelihood = problem.compute_log_likelihood(parameters)
    return ranker.add_candidate(parameters, log_likelihood, log_likelihood + 2, True)


def _measure_homoplasy(ranker: ModelRanker, parameters: Parameters) -> ExcessHomoplasy:
    return measure_excess_homoplasy(ranker.problem.likelihoods[0], parameters.build_process(0))


def _fit_first_sets(
    ranker: ModelRanker, gamma_fit: Candidate, *, tests_homoplasy: bool = False
) -> tuple[Candidate, Candidate] | None:
    """Fit the best form of C10, and C20 with its published weights. Return None if the sites show no preferences.

    tests_homoplasy : also accept a gain that is too small for BIC, if `gamma_fit` leaves much excess homoplasy
    """
    if gamma_fit.model.alphabet != PROTEIN or gamma_fit.model.ascertained:
        return None
    matrix_names = dict.fromkeys([gamma_fit.model.matrix.name, *_GENERAL_MATRICES])
    starts = [_score_profile_set(ranker, gamma_fit.parameters, name, PROFILE_SETS[0]) for name in matrix_names]
    first = max(starts, key=lambda start: start.score)
    nested_gain, nested_penalty = (
        starts[0].nested_gain,
        len(load_profile_set(PROFILE_SETS[0])[0]) * ranker.parameter_cost,
    )
    if nested_gain < nested_penalty and first.score + MAX_FIT_GAIN < _get_score(ranker, gamma_fit):
        if not (tests_homoplasy and nested_gain > MIN_NESTED_GAIN):
            return None
        if _measure_homoplasy(ranker, gamma_fit.parameters).mean < MIN_EXCESS_HOMOPLASY:
            return None
    first_fit = fit_mixture_candidate(ranker, first.parameters)
    published = _parse_mixture(f"{first_fit.model.matrix.name}+{_PUBLISHED_SET}")
    return first_fit, fit_mixture_candidate(ranker, _replace_matrices(first_fit.parameters, published))


def _iterate_profile_sets(ranker: ModelRanker, fits: Sequence[Candidate]) -> Iterator[_ScoredStart]:
    """Score the sets from C20 until one gains little on the last. After each, yield the best of them and of `fits`."""
    base = min(fits, key=lambda fit: fit.bic)
    best, last_score = _ScoredStart(_get_score(ranker, base), base.parameters), _get_score(ranker, fits[0])
    for set_name in PROFILE_SETS[1:]:
        start = _score_profile_set(ranker, base.parameters, base.model.matrix.name, set_name)
        best = max(best, start, key=lambda start: start.score)
        yield best
        if start.score < last_score + MIN_GAIN_PER_SITE * ranker.patterns.n_sites:
            break
        last_score = start.score


def select_search_mixture(ranker: ModelRanker, gamma_fit: Candidate) -> Parameters | None:
    """Return a start under C10 or C20 with +G4, which suffices to compare trees; None if `gamma_fit` is better."""
    if not (fits := _fit_first_sets(ranker, gamma_fit)):
        return None
    best = next(_iterate_profile_sets(ranker, fits))
    return best.parameters if best.score + MAX_FIT_GAIN > _get_score(ranker, gamma_fit) else None


def _is_gamma_fit(fit: Candidate) -> bool:
    return bool(fit.model.gamma_shape and fit.model.invariant is None)


def find_profile_alternatives(ranker: ModelRanker) -> tuple[Candidate, Candidate] | None:
    """Return two fits with +G4 whose counts differ by the uncertainty about the sites' profiles, if any were tried.

    Where no profile matches a site, the likelihood prefers broad profiles or one matrix, which miss substitutions. The
    published weights keep the narrow profiles. The first fit stands for the selected model, and the second has those.
    """
    fits = list(filter(_is_gamma_fit, ranker.candidates.values()))
    mixtures = [fit for fit in fits if fit.model.profiles]
    if len(mixtures) < 2 or ranker.preferred:
        return None
    single = min((fit for fit in fits if not fit.model.profiles), key=lambda fit: fit.bic)
    return mixtures[0] if ranker.best.model.profiles else single, mixtures[1]


def _build_initial_profiles(patterns: Patterns) -> FittedProfiles:
    """The largest set that the data can estimate, and at least C20. More sequences distinguish more profiles."""
    max_count = min(_PROFILES_PER_SEQUENCE * len(patterns.codes), _PROFILES_PER_SITE * patterns.n_sites)
    set_names = [name for name in PROFILE_SETS[2:] if len(load_profile_set(name)[0]) <= max_count]
    return FittedProfiles.from_published([_PUBLISHED_SET, *set_names][-1])


def _fit_rate_kinds(
    ranker: ModelRanker, mixture_fit: Candidate, gamma_fit: Candidate, single_fits: list[Candidate]
) -> Candidate:
    """Return the best of `mixture_fit`, which has +G4, and of its profiles with other kinds of rate heterogeneity.

    Profiles hide the changes at fast sites, so a tail heavier than the gamma's is tried only if it was the best with
    one matrix.
    """
    mixed, single, kind_fits = mixture_fit.parameters, gamma_fit.parameters, [mixture_fit]
    length_ratios = np.divide(mixed.lengths, single.lengths, out=np.ones(len(mixed.lengths)), where=single.lengths > 0)
    for fit in single_fits:
        if fit is not gamma_fit and (
            fit is single_fits[0] or isinstance(fit.model.rate_heterogeneity, ContinuousGammaRates)
        ):
            lengths, rates = fit.parameters.lengths * length_ratios, fit.parameters.rates * mixed.rates / single.rates
            start = _replace_matrices(replace(fit.parameters, lengths=lengths, rates=rates), mixture_fit.model)
            kind_fits.append(fit_mixture_candidate(ranker, start))
    recorded_fits = [fit for fit in kind_fits if fit is mixture_fit or fit in ranker.candidates.values()]
    return min(recorded_fits, key=lambda fit: fit.bic)


def select_profile_mixture(ranker: ModelRanker, single_fits: list[Candidate], *, fit_profiles: bool = False) -> None:
    """Add profile mixtures to the candidates of a protein `ranker`, if the sites prefer different amino acids.

    single_fits : the fits of one matrix with each kind of rate heterogeneity, by ascending BIC
    fit_profiles : prefer estimated profiles if the best candidate by BIC leaves excess homoplasy
    """
    gamma_fit = next(filter(_is_gamma_fit, single_fits), None)
    if not (gamma_fit and (fits := _fit_first_sets(ranker, gamma_fit, tests_homoplasy=fit_profiles))):
        return
    (first_fit, published_fit), gamma_score = fits, _get_score(ranker, gamma_fit)

    @cache
    def measure_z_score(parameters: Parameters) -> float:
        return _measure_homoplasy(ranker, parameters).z_score

    for index, best in enumerate(_iterate_profile_sets(ranker, fits)):
        if fit_profiles and not index and measure_z_score(best.parameters) > DECISIVE_HOMOPLASY_Z_SCORE:
            break
    winner = best.parameters if best.score > gamma_score else gamma_fit.parameters
    if fit_profiles and measure_z_score(winner) > MIN_HOMOPLASY_Z_SCORE:
        # Where no published set beats one matrix, the sets say little about which matrix suits the sites.
        source = _parse_mixture(f"{winner.models[0].matrix.name}+{_PUBLISHED_SET}")
        start = _replace_matrices(
            published_fit.parameters, source.with_blocks(_build_initial_profiles(ranker.patterns))
        )
        gamma_mixture = fit_mixture_candidate(ranker, estimate_profiles(ranker.problem, start, [0], scale=ranker.scale))
        # Estimated profiles absorb some rate variation, so BIC would accept too few categories for the fast sites.
        kinds = [fit for fit in single_fits if fit.model.n_categories >= gamma_fit.model.n_categories]
        ranker.preferred = _fit_rate_kinds(ranker, gamma_mixture, gamma_fit, kinds)
    elif best.score + MAX_FIT_GAIN > gamma_score:
        # The kinds of rate heterogeneity are compared under the smallest set, where a fit costs least.
        best_kind = _fit_rate_kinds(ranker, first_fit, gamma_fit, single_fits)
        if best.parameters is not first_fit.parameters:
            fit_mixture_candidate(ranker, _replace_matrices(best_kind.parameters, best.parameters.models[0]))
