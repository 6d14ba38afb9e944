"""Automatic model selection by BIC: first the matrix under +G4, then the rate heterogeneity, then the matrix again."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import inf

import numpy as np

from phyloem.callbacks import Progress
from phyloem.estimation.mixture_selection import fit_mixture_candidate, select_profile_mixture
from phyloem.estimation.model_ranking import (
    LOOSE_DEFICIT,
    Candidate,
    ModelRanker,
    get_matrix_key,
    is_nested,
    replace_heterogeneity,
)
from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood
from phyloem.estimation.rate_categories import add_rate_category
from phyloem.sequences.alphabet import DNA, PROTEIN, Alphabet
from phyloem.sequences.multistate import BINARY, is_multistate
from phyloem.substitution.catalogue import DNA_MODELS, PROTEIN_MODELS
from phyloem.substitution.model import Model
from phyloem.substitution.multistate import apply_alphabet
from phyloem.substitution.rate_heterogeneity import FreeRates, InvariantSites

MAX_FREE_RATE_CATEGORIES = 12
# For the kinds of rate heterogeneity that lose by far. Their counts are reported, so they are not abandoned.
_KIND_TOLERANCE = 0.003
# For the losers in a full ranking.
_RANKING_TOLERANCE = 1e-5
# For each alphabet, the pilot's matrix and the candidates, each before those that it contains.
_MATRICES = {
    DNA: ("GTR+F", tuple(reversed(DNA_MODELS))),
    PROTEIN: ("LG", tuple(name + frequencies for name in PROTEIN_MODELS for frequencies in ("", "+F"))),
    BINARY: ("GTR2", ("GTR2", "JC2")),
}


def _get_matrices(alphabet: Alphabet) -> tuple[str, tuple[str, ...]]:
    """Multistate characters have only MK, because a state's number means something different in each column."""
    return ("MK", ("MK",)) if is_multistate(alphabet) and alphabet != BINARY else _MATRICES[alphabet]


@cache
def _parse_model(matrix: str, heterogeneity: str, ascertained: bool, alphabet: Alphabet = DNA) -> Model:
    return apply_alphabet(Model(matrix + heterogeneity + "+ASC" * ascertained), alphabet)


def get_pilot_model(alphabet: Alphabet, ascertained: bool = False) -> Model:
    """Return the general-purpose model used to build an initial tree and to initialise the candidates."""
    return _parse_model(_get_matrices(alphabet)[0], "+G4", ascertained, alphabet)


def get_heterogeneity_kind(model: Model) -> str:
    """Such as "+I+G4", "+R" or "+C+G4". Free rates are one kind, as are the profile sets, whatever their size."""
    rates = model.rate_heterogeneity
    term = "+R" if isinstance(rates, FreeRates) else f"+{rates.name}" if rates else ""
    return "+C" * bool(model.profiles) + "+I" * (model.invariant is not None) + term


def list_heterogeneity_candidates(ranker: ModelRanker) -> list[Candidate]:
    """Return the fits of the matrix, and of the mixture, that were tried with the most kinds of rate heterogeneity.

    They are in ascending order of BIC, except that mixtures come first if one is the best, and otherwise last. The
    mixture of `ranker.preferred` replaces the others.
    """
    candidates = []
    for is_mixture in (True, False) if ranker.best.model.profiles else (False, True):
        fits = {key: fit for key, fit in ranker.candidates.items() if bool(fit.model.profiles) == is_mixture}
        if is_mixture and ranker.preferred:
            fits = {key: fit for key, fit in fits.items() if key[0] == get_matrix_key(ranker.preferred.model)}
        for matrix, _ in Counter(key[0] for key in fits).most_common(1):
            candidates += sorted((fit for key, fit in fits.items() if key[0] == matrix), key=lambda fit: fit.bic)
    return candidates


def select_matrix(ranker: ModelRanker) -> None:
    """Fit the candidate matrices under +G4, except those that the other fits show cannot have the best BIC."""
    pilot = ranker.pilot.models[0]
    models = [
        _parse_model(matrix, "+G4", pilot.ascertained, pilot.alphabet) for matrix in _get_matrices(pilot.alphabet)[1]
    ]
    if any(model.matrix.is_estimated for model in models) or is_multistate(pilot.alphabet):
        _fit_nested_matrices(ranker, models)
    else:
        _fit_empirical_matrices(ranker, models)


def _fit_nested_matrices(ranker: ModelRanker, models: Sequence[Model]) -> None:
    """A matrix is no more likely than one that contains it."""
    upper_bounds: dict[str, float] = {}
    for model in models:
        name = model.matrix.name
        bound = min((bound for other, bound in upper_bounds.items() if is_nested(name, other)), default=inf)
        if bound > ranker.get_required_log_likelihood(model):
            bound = min(bound, ranker.fit_start(ranker.build_start(model)).upper_bound)
        upper_bounds[name] = bound


def _fit_empirical_matrices(ranker: ModelRanker, models: Sequence[Model]) -> None:
    """Score each matrix at the pilot's lengths, and fit those that could gain enough from new lengths."""
    starts = [ranker.build_start(model) for model in models]
    log_likelihoods = [ranker.problem.compute_log_likelihood(start) for start in starts]
    penalties = [model.n_parameters * ranker.parameter_cost for model in models]
    max_gain = 0.0
    for index in np.argsort(np.subtract(penalties, log_likelihoods), kind="stable").tolist():
        deficit = ranker.get_required_log_likelihood(models[index]) - log_likelihoods[index]
        if 0.8 * deficit < 5 + 2 * max_gain:
            max_gain = max(max_gain, ranker.fit_start(starts[index]).log_likelihood - log_likelihoods[index])


def select_rate_heterogeneity(ranker: ModelRanker) -> None:
    """Fit the best matrix so far with every kind of rate heterogeneity."""
    gamma_fit = ranker.best
    model, fits = gamma_fit.model, [gamma_fit]
    for kind in ("+GQ", "+PT", "+LN", "") + ("+I+G4", "+I") * (not model.ascertained):
        template = _parse_model("JC", kind, False)
        start = replace_heterogeneity(model, template)
        blocks = [block.copy_start(start, model, ranker.patterns) for block in template.optimised_blocks]
        start_parameters = replace(gamma_fit.parameters, models=(start.with_blocks(*blocks),))
        fits.append(ranker.fit_start(start_parameters, loose_tolerance=_KIND_TOLERANCE))
    parametric_fits = (fit for fit in fits if fit.model.rate_heterogeneity and fit.model.invariant is None)
    free_rate_fits = _fit_free_rates(ranker, max(parametric_fits, key=lambda fit: fit.log_likelihood))
    for candidate in free_rate_fits * (not model.ascertained):
        _fit_invariant_free_rates(ranker, candidate)


def _fit_free_rates(ranker: ModelRanker, parametric_fit: Candidate) -> list[Candidate]:
    """Add categories while that improves BIC, and so fit one more than BIC would choose.

    parametric_fit : the most likely of +G4 and the continuous distributions, whose categories give the first starts
    """
    source, fits = parametric_fit, list[Candidate]()
    for count in range(2, MAX_FREE_RATE_CATEGORIES + 1):
        model = source.model
        rates = FreeRates.from_categories(model.relative_rates, model.relative_weights, count)
        start = replace(source.parameters, models=(model.with_blocks(rates),))
        fit = ranker.fit_start(start, loose_tolerance=_KIND_TOLERANCE)
        if fits and fit.bic > fits[-1].bic and (restart := _find_category_start(ranker, fits[-1])):
            fit = min(fit, ranker.fit_start(restart, loose_tolerance=_KIND_TOLERANCE), key=lambda fit: fit.bic)
        fits.append(fit)
        if count > 2 and fit.bic > fits[-2].bic:
            break
        # If +R4 loses by far to the +G4 that it contains, +R5 is fitted only where the data lack a category.
        contains_gamma, deficit = count == parametric_fit.model.n_categories == 4, (fit.bic - parametric_fit.bic) / 2
        if contains_gamma and deficit > LOOSE_DEFICIT and not _find_category_start(ranker, fit):
            break
        source = fit if fit.log_likelihood > parametric_fit.log_likelihood or count >= 5 else parametric_fit
    return fits


def _find_category_start(ranker: ModelRanker, free_rate_fit: Candidate) -> Parameters | None:
    """Add a category at the rate that the fit lacks most. Return None if that is unlikely to improve BIC."""
    start, gain = add_rate_category(ranker.problem.likelihoods[0], free_rate_fit.parameters)
    if gain < ranker.parameter_cost:
        return None
    return start if ranker.scale else rescale_rates(ranker.problem, start)


def _fit_invariant_free_rates(ranker: ModelRanker, free_rate_fit: Candidate) -> None:
    """Make the slowest category invariant, which saves a parameter and cannot raise the likelihood."""
    model = free_rate_fit.model
    required = ranker.get_required_log_likelihood(model) - ranker.parameter_cost
    if model.n_categories < 3 or free_rate_fit.upper_bound < required:
        return
    slowest, *others = np.argsort(model.relative_rates).tolist()
    rates = FreeRates.from_categories(model.relative_rates[others], model.relative_weights[others], len(others))
    proportion = min(model.relative_weights[slowest], 0.95 * ranker.patterns.n_constant / ranker.patterns.n_sites)
    start = model.with_blocks(rates, InvariantSites(max(float(proportion), 1e-4), is_estimated=True))
    ranker.fit_start(replace(free_rate_fit.parameters, models=(start,)), loose_tolerance=_KIND_TOLERANCE)


def recheck_matrices(ranker: ModelRanker, gamma_fit: Candidate) -> None:
    """Give the best rate heterogeneity to the matrices that came close to `gamma_fit`, the best under +G4."""
    best = ranker.best
    if best is gamma_fit:
        return
    gamma_fits, gain = ranker.list_candidates_like(gamma_fit.model), best.log_likelihood - gamma_fit.log_likelihood
    margin = 1 + min(0.05 * abs(gain), 15)
    for other in sorted(gamma_fits, key=lambda fit: fit.bic):
        model = replace_heterogeneity(other.model, best.model)
        estimate = (other.upper_bound if other.is_complete else (other.upper_bound + other.log_likelihood) / 2) + gain
        if other is not gamma_fit and estimate + margin > ranker.get_required_log_likelihood(model):
            ranker.fit_start(ranker.build_start(model))


def select_model(ranker: ModelRanker, *, fit_profiles: bool = False) -> ModelRanker:
    """Run the whole selection, and return `ranker` with its candidates.

    fit_profiles : as in `select_profile_mixture`
    """
    select_matrix(ranker)
    gamma_fit = ranker.best
    select_rate_heterogeneity(ranker)
    recheck_matrices(ranker, gamma_fit)
    select_profile_mixture(ranker, list_heterogeneity_candidates(ranker), fit_profiles=fit_profiles)
    return ranker


def build_partition_ranker(problem: PartitionedLikelihood, pilot: Parameters, index: int) -> ModelRanker:
    """Return a ranker for partition `index`. Among several partitions, it fixes the lengths up to a factor."""
    if len(pilot.models) == 1:
        return ModelRanker(problem, pilot)
    partition_problem = PartitionedLikelihood([problem.likelihoods[index]], pilot.lengths > 0)
    return ModelRanker(partition_problem, pilot.extract_partition(index), scale=True, site_count=problem.n_sites)


def select_models(
    problem: PartitionedLikelihood,
    pilot: Parameters,
    automatic: Sequence[bool],
    progress: Progress | None = None,
    *,
    matrix_only: bool = False,
    fit_profiles: bool = False,
) -> tuple[Parameters, dict[int, ModelRanker]]:
    """Select a model for each partition where `automatic` is true. Return them, and each one's ranker by index.

    matrix_only : keep +G4, which suffices to compare trees
    fit_profiles : as in `select_profile_mixture`
    """

    def select_partition_model(index: int) -> ModelRanker:
        if progress:
            progress(index / len(automatic), "Comparing models")
        ranker = build_partition_ranker(problem, pilot, index)
        if matrix_only:
            select_matrix(ranker)
        else:
            select_model(ranker, fit_profiles=fit_profiles)
        return ranker

    indices = np.flatnonzero(automatic).tolist()
    rankers = dict(zip(indices, problem.mapper(select_partition_model, indices), strict=True))
    if len(pilot.models) == 1:
        return rankers[0].best.parameters, rankers
    models, rates = list(pilot.models), pilot.rates.copy()
    for index, ranker in rankers.items():
        models[index], rates[index] = ranker.best.model, ranker.best.parameters.rates[0]
    return rescale_rates(problem, Parameters(pilot.lengths, tuple(models), rates)), rankers


def rescale_rates(problem: PartitionedLikelihood, parameters: Parameters) -> Parameters:
    """Give the partition rates a mean of 1, and move their common factor into any estimated lengths."""
    mean_rate = parameters.rates @ problem.partition_weights
    lengths = parameters.lengths * (mean_rate if len(problem.free_branches) else 1)
    return replace(parameters, lengths=lengths, rates=parameters.rates / mean_rate)


def rank_models(
    ranker: ModelRanker, models: Sequence[Model], *, add_standard: bool, progress: Progress | None = None
) -> list[Candidate]:
    """Fit all `models`, and return the candidates in ascending order of BIC.

    add_standard : also fit the automatic selection's candidates, and every matrix with the winning rate
        heterogeneity, without any, and with +I, +G4 and +I+G4
    """
    if add_standard:
        single_fits = (fit for fit in select_model(ranker).candidates.values() if not fit.model.profiles)
        winner = min(single_fits, key=lambda fit: fit.bic).model
        kinds = ("+G4", "") + ("+I+G4", "+I") * (not winner.ascertained)
        matrices = _get_matrices(winner.alphabet)[1]
        standard = [
            _parse_model(matrix, kind, winner.ascertained, winner.alphabet) for kind in kinds for matrix in matrices
        ]
        if get_heterogeneity_kind(winner) not in kinds:
            standard += [replace_heterogeneity(model, winner) for model in standard[: len(matrices)]]
        models = [*standard, *(fit.model for fit in ranker.candidates.values() if fit.model.profiles), *models]
    for index, model in enumerate(models):
        if progress:
            progress(index / len(models), "Comparing models")
        matrix = get_matrix_key(model)
        fitted = [fit for fit in ranker.list_candidates_like(model) if get_matrix_key(fit.model) == matrix]
        candidate = fitted[0] if fitted else None
        if model.profiles:
            fit_mixture_candidate(
                ranker, candidate.parameters if candidate else ranker.build_start(model), is_final=True
            )
            continue
        if not (candidate and candidate.upper_bound < candidate.log_likelihood + 0.2):
            start = candidate.parameters if candidate else ranker.build_start(model)
            candidate = ranker.fit_start(start, loose_tolerance=_RANKING_TOLERANCE)
        is_close = candidate.log_likelihood > ranker.get_required_log_likelihood(model) - 1
        if not ranker.scale and (is_close or (isinstance(model.rate_heterogeneity, FreeRates) and not add_standard)):
            ranker.restart_candidate(candidate)
    return sorted(ranker.candidates.values(), key=lambda candidate: candidate.bic)
