"""Maximum-likelihood estimation under profile mixtures.

Each round evaluates the mixture exactly once, selects the components that matter to each pattern, and maximises the
likelihood over only those. The weights are maximised within each sweep, so L-BFGS sees only the other parameters.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from phyloem.callbacks import Progress
from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Array, Process
from phyloem.estimation.class_weights import update_class_weights
from phyloem.estimation.em import OptimisationResult
from phyloem.estimation.lbfgs import ObjectiveValue
from phyloem.estimation.optimise import maximise_likelihood, run_multistart, select_better_result
from phyloem.estimation.partitioned_likelihood import Parameters, ParameterVector, PartitionedLikelihood
from phyloem.substitution.blocks import Role
from phyloem.substitution.model import Model
from phyloem.substitution.rate_heterogeneity import InvariantSites

# Upper bounds on the posterior probability that a selection leaves out of a pattern. The mean is about a tenth of it.
COARSE_OMITTED_MASS, FINE_OMITTED_MASS = 0.3, 0.03
COARSE_TOLERANCE, FINE_TOLERANCE = 0.3, 0.003
# A fine round that gains less than this ends near the point of its selection, so it is the last.
MAX_FINAL_GAIN = 3.0
MAX_ROUNDS = 12
# A restart whose coarse round ends this far below the best log-likelihood is dropped.
_MAX_RESTART_DEFICIT = 2.0


def has_profiles(parameters: Parameters) -> bool:
    return any(model.profiles for model in parameters.models)


def _has_concave_weights(model: Model) -> bool:
    """Whether `update_class_weights` applies. The correction of +ASC depends on the weights."""
    return bool(model.profiles and model.profiles.is_optimised and not model.ascertained)


def remove_profiles(model: Model) -> Model:
    """Return `model` with a single matrix: without its profiles, or with LG in place of LG4M or LG4X."""
    if not model.has_site_frequencies:
        return model
    blocks = {role: block for role, block in model.blocks.items() if role != Role.SITE_CLASSES}
    return model.replace(blocks=blocks).with_blocks(model.matrix.replace() if model.profiles else Model("LG").matrix)


def maximise_weights(problem: PartitionedLikelihood, parameters: Parameters) -> Parameters:
    """Return `parameters` with the best weights of each profile mixture that estimates them."""

    def update_model(index: int) -> Model:
        if not _has_concave_weights(model := parameters.models[index]):
            return model
        process = parameters.build_process(index)
        return update_class_weights(problem.likelihoods[index].get_pairs(process), model, process)

    return replace(parameters, models=tuple(problem.mapper(update_model, range(len(parameters.models)))))


def restrict_problem(
    problem: PartitionedLikelihood, parameters: Parameters, omitted_mass: float = FINE_OMITTED_MASS
) -> PartitionedLikelihood:
    """Return a fast approximation of `problem` that is exact at `parameters`, and close to it nearby."""

    def restrict_likelihood(likelihood: Likelihood, model: Model, process: Process) -> Likelihood:
        if not model.profiles:
            return likelihood
        # A class whose weight is now 0 keeps the patterns that it would explain, so that its weight can grow.
        weights = model.profiles.weights + 0.05 / len(model.profiles.weights) * model.profiles.is_optimised
        smoothed = replace(process, weights=np.outer(weights / weights.sum(), model.category_weights).ravel())
        all_pairs = likelihood.get_pairs(process)
        pairs = all_pairs.select_pairs(smoothed, omitted_mass / len(process.rates))
        pairs.match_log_likelihoods(all_pairs, process)
        return likelihood.restrict_to_pairs(pairs)

    restricted = copy.copy(problem)
    partitions = zip(problem.likelihoods, parameters.models, parameters.build_processes(), strict=True)
    restricted.likelihoods = list(problem.mapper(lambda partition: restrict_likelihood(*partition), partitions))
    return restricted


def restrict_for_intervals(problem: PartitionedLikelihood, parameters: Parameters) -> PartitionedLikelihood:
    """With few residues the limits of an interval lie far from `parameters`, so the selection omits less."""
    residue_count = sum(likelihood.patterns.codes.size for likelihood in problem.likelihoods)
    return restrict_problem(problem, parameters, min(residue_count / 1e6, 0.05))


class _WeightProfilingVector(ParameterVector):
    """The parameters other than the weights, which each evaluation maximises. The gradient is then unaffected."""

    def __init__(self, problem: PartitionedLikelihood, template: Parameters, scale: bool) -> None:
        fixed_weights = tuple(
            model.with_blocks(model.profiles.replace(is_estimated=False))
            if model.profiles and _has_concave_weights(model)
            else model
            for model in template.models
        )
        super().__init__(problem, replace(template, models=fixed_weights), lengths=not scale, scale=scale)
        self.template = template

    def evaluate_objective(self, point: Array) -> ObjectiveValue:
        self.template = parameters = maximise_weights(self.problem, self.unpack_parameters(point))
        value, marginals = self.problem.run_e_step(parameters)
        return self.compute_derivatives(value, parameters, marginals)


def run_mixture_round(
    problem: PartitionedLikelihood,
    start: Parameters,
    omitted_mass: float,
    tolerance: float,
    *,
    should_abort: Callable[[float, float, Parameters], bool] | None = None,
    scale: bool = False,
    trace: bool = False,
    progress: Progress | None = None,
) -> OptimisationResult[Parameters]:
    """Maximise the approximation of `problem` at `start`, whose log-likelihood the result has.

    scale : estimate one factor on the branch lengths, in place of each length
    """
    restricted = restrict_problem(problem, start, omitted_mass)
    vector = _WeightProfilingVector(restricted, start, scale)
    return maximise_likelihood(
        restricted,
        start,
        parameter_vector=vector,
        tolerance=tolerance,
        should_abort=should_abort,
        trace=trace,
        progress=progress,
    )


def maximise_mixture_likelihood(
    problem: PartitionedLikelihood,
    start: Parameters,
    *,
    is_near_optimum: bool = False,
    scale: bool = False,
    trace: bool = False,
    progress: Progress | None = None,
) -> OptimisationResult[Parameters]:
    """Run rounds until the approximation holds at its own optimum. The result's log-likelihood is exact."""
    rounds: list[OptimisationResult[Parameters]] = []
    stop_reason: str | None = f"it was ended after {MAX_ROUNDS} selections of the mixture's components"
    start = maximise_weights(problem, start)
    log_likelihood = problem.compute_log_likelihood(start)
    for index in range(MAX_ROUNDS):
        is_coarse = not (index or is_near_optimum)
        mass, tolerance = (COARSE_OMITTED_MASS, COARSE_TOLERANCE) if is_coarse else (FINE_OMITTED_MASS, FINE_TOLERANCE)
        result = run_mixture_round(problem, start, mass, tolerance, scale=scale, trace=trace, progress=progress)
        rounds.append(result)
        end = maximise_weights(problem, result.parameters)
        if (gain := problem.compute_log_likelihood(end) - log_likelihood) > 0:
            start, log_likelihood = end, log_likelihood + gain
        if not (is_coarse or gain > MAX_FINAL_GAIN):
            stop_reason = result.stop_reason
            break
    sweeps = sum(result.sweeps + 1 for result in rounds)
    problem.sweeps += sweeps
    steps = tuple(step for result in rounds for step in result.trace)
    return OptimisationResult(
        start, log_likelihood, sum(result.iterations for result in rounds), sweeps, stop_reason, steps
    )


def estimate_mixture_parameters(
    problem: PartitionedLikelihood,
    start: Parameters,
    *,
    is_near_optimum: bool = False,
    trace: bool = False,
    progress: Progress | None = None,
) -> OptimisationResult[Parameters]:
    """Unless `is_near_optimum`, first fit the models without their profiles, with restarts."""
    if is_near_optimum:
        return maximise_mixture_likelihood(problem, start, is_near_optimum=True, progress=progress)
    if not ParameterVector(problem, start).lower.size:
        return maximise_likelihood(problem, start, trace=trace)
    sweeps = problem.sweeps
    single = replace(start, models=tuple(remove_profiles(model) if model.profiles else model for model in start.models))
    pilot = maximise_likelihood(problem, single, em_steps=1, tolerance=0.05, progress=progress)
    pilot = run_multistart(problem, pilot, progress)
    pairs = zip(start.models, pilot.parameters.models, strict=True)
    models = tuple(model.with_blocks(*fitted.optimised_blocks) for model, fitted in pairs)
    best = maximise_mixture_likelihood(
        problem, replace(pilot.parameters, models=models), trace=trace, progress=progress
    )
    for restart in _iterate_restarts(problem, best.parameters, start.models):
        coarse = run_mixture_round(problem, restart, COARSE_OMITTED_MASS, COARSE_TOLERANCE, progress=progress)
        if problem.compute_log_likelihood(coarse.parameters) > best.log_likelihood - _MAX_RESTART_DEFICIT:
            result = maximise_mixture_likelihood(problem, coarse.parameters, is_near_optimum=True, progress=progress)
            best = select_better_result(problem, best, result)
    return replace(best, sweeps=problem.sweeps - sweeps)


def _iterate_restarts(
    problem: PartitionedLikelihood, parameters: Parameters, initial_models: tuple[Model, ...]
) -> Iterator[Parameters]:
    """Yield restarts of +I with +G or +R. Profiles explain constant columns too, which adds local optima."""

    def restart_model(index: int, model: Model, initial: Model, likelihood: Likelihood) -> Model:
        block = initial.blocks.get(Role.INVARIANT_SITES)
        if not (model.profiles and block and block.is_optimised and initial.rate_heterogeneity):
            return model
        return block.build_restart(model.with_blocks(block, initial.rate_heterogeneity), likelihood.patterns, index)

    for index in range(InvariantSites.restart_count):
        models = tuple(map(partial(restart_model, index), parameters.models, initial_models, problem.likelihoods))
        if models != parameters.models:
            yield replace(parameters, models=models)
