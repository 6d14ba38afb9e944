"""Estimates the profiles of a mixture, as in ``LG+C20Fit``.

A few dozen profiles cannot match every site. Maximum likelihood then prefers broad profiles, which explain returns to
a state as common descent, and so miss substitutions. Here EM moves the published profiles towards the sites, and one
exponent then makes them as narrow as the alignment's homoplasy requires.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Process
from phyloem.estimation.homoplasy import measure_excess_homoplasy
from phyloem.estimation.mixture_fit import COARSE_OMITTED_MASS, COARSE_TOLERANCE, restrict_problem, run_mixture_round
from phyloem.estimation.model_parameters import summarise_statistics
from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood
from phyloem.substitution.model import Model
from phyloem.substitution.profiles import FittedProfiles

SELECTION_COUNT, EM_STEPS_PER_SELECTION = 2, 3
# The upper bound limits the effect of homoplasy that has another cause, such as a wrong tree.
EXPONENT_BOUNDS = 0.4, 1.4
_FIRST_EXPONENT_STEP, _EXPONENT_TOLERANCE, _MAX_SECANT_STEPS = 0.15, 0.1, 3


def has_fitted_profiles(model: Model) -> bool:
    return isinstance(model.profiles, FittedProfiles) and model.profiles.is_estimated


def _get_profiles(model: Model) -> FittedProfiles:
    return cast(FittedProfiles, model.profiles)


def _replace_profiles(
    parameters: Parameters, indices: Sequence[int], build_block: Callable[[int, Model], FittedProfiles]
) -> Parameters:
    models = list(parameters.models)
    for index in indices:
        models[index] = models[index].with_blocks(build_block(index, models[index]))
    return replace(parameters, models=tuple(models))


def reset_profiles(parameters: Parameters, indices: Sequence[int]) -> Parameters:
    """Give the partitions `indices`, which have `FittedProfiles`, the published profiles and weights."""
    return _replace_profiles(
        parameters, indices, lambda _, model: FittedProfiles.from_published(_get_profiles(model).set_name)
    )


def _run_em_step(problem: PartitionedLikelihood, parameters: Parameters, indices: Sequence[int]) -> Parameters:
    marginals = problem.run_e_step(parameters)[1]
    return _replace_profiles(
        parameters,
        indices,
        lambda index, model: _get_profiles(model).update_profiles(summarise_statistics(model, marginals[index])),
    )


def calibrate_profiles(likelihood: Likelihood, model: Model, lengths: np.ndarray) -> FittedProfiles:
    """Return the profiles of `model` with the exponent that leaves no excess homoplasy, found by the secant method."""
    block = _get_profiles(model)

    def measure_excess(exponent: float) -> float:
        process = Process.from_model(model.with_blocks(block.apply_exponent(exponent)), lengths)
        return measure_excess_homoplasy(likelihood, process).mean

    previous, previous_excess = 1.0, measure_excess(1.0)
    exponent = 1.0 + _FIRST_EXPONENT_STEP * float(np.sign(previous_excess))
    for _ in range(_MAX_SECANT_STEPS if previous_excess else 0):
        excess = measure_excess(exponent)
        gradient = (excess - previous_excess) / (exponent - previous)
        if gradient >= 0:  # the statistic does not respond, as with three tips or few substitutions
            return block.apply_exponent(previous)
        previous, previous_excess = exponent, excess
        exponent = float(np.clip(exponent - excess / gradient, *EXPONENT_BOUNDS))
        if abs(exponent - previous) < _EXPONENT_TOLERANCE:
            break
    return block.apply_exponent(exponent)


def estimate_profiles(
    problem: PartitionedLikelihood, start: Parameters, indices: Sequence[int], *, scale: bool = False
) -> Parameters:
    """Estimate the profiles and weights of the partitions `indices`. The other parameters end near their optimum.

    start : a fit with the published profiles
    scale : as in `run_mixture_round`
    """
    for _ in range(SELECTION_COUNT):
        restricted = restrict_problem(problem, start, COARSE_OMITTED_MASS)
        for _ in range(EM_STEPS_PER_SELECTION):
            start = _run_em_step(restricted, start, indices)
    fitted = run_mixture_round(problem, start, COARSE_OMITTED_MASS, COARSE_TOLERANCE, scale=scale).parameters
    return _replace_profiles(
        fitted,
        indices,
        lambda index, model: calibrate_profiles(
            problem.likelihoods[index], model, fitted.lengths * fitted.rates[index]
        ),
    )
