"""Starting points and restarts for codon models with classes of omega, whose likelihood has local maxima.

Each column's likelihood is computed on a grid of omega, with the synonymous rate fixed. Interpolation then gives the
likelihood of any distribution of omega without a pass over the tree, so many starting points can be tried.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from phyloem.callbacks import Progress
from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Process
from phyloem.estimation.codon_precision import SinglePrecisionLikelihood, maximise_codon_likelihood, reduce_precision
from phyloem.estimation.em import OptimisationResult
from phyloem.estimation.optimise import maximise_likelihood, run_multistart
from phyloem.estimation.partitioned_likelihood import Array, Parameters, PartitionedLikelihood
from phyloem.estimation.rate_categories import compute_component_log_likelihoods
from phyloem.results.trace import Step
from phyloem.substitution.codon_blocks import OmegaClasses, get_codon_matrix, get_omega_classes, is_codon_model
from phyloem.substitution.components import Components, MatrixMixture
from phyloem.substitution.eigensystem import EigenSystem
from phyloem.substitution.model import Model
from phyloem.substitution.omega_layouts import ABOVE_ONE, MIN_BETA_SHAPE, OMEGA, SITE_LAYOUTS, WEIGHT, OmegaLayout

PILOT_TOLERANCE = 1.0
# A restart is run if the interpolated log-likelihood exceeds that of the current values by this much.
MIN_PREDICTED_GAIN = 0.02
# The grid is evenly spaced in log(omega + _OMEGA_OFFSET). Cubic splines on it err by about 0.02 for each column.
_OMEGA_OFFSET = 0.01
_GRID_NODES = np.linspace(np.log(2e-3 + _OMEGA_OFFSET), np.log(30.0), 10)
_GRID_OMEGAS = np.exp(_GRID_NODES) - _OMEGA_OFFSET
# The highest omega, and its weight, at each starting point on the interpolated likelihood.
_POSITIVE_STARTS = ((1.5, 0.2), (4.0, 0.04), (15.0, 0.005))
# Bounds of the packed values. Above the last, a beta's quantiles form steps, each with a local maximum.
_MIN_VALUE, _MAX_VALUE, _MAX_DISPERSION = 1e-4, 100.0, 4.0
# A beta distribution counts as bimodal if p + q is below the first value. It restarts with q at the second.
_MAX_BIMODAL_SHAPE_SUM, _RESTART_BETA_Q = 0.25, 2.0


def compute_synonymous_rate(model: Model) -> float:
    """The factor that normalises the model's matrices. Lengths times this factor do not depend on omega."""
    synonymous, nonsynonymous = get_codon_matrix(model).compute_fluxes(model)
    return 1 / (synonymous + nonsynonymous * get_omega_classes(model).mean_omega)


def build_omega_eigensystem(model: Model, omegas: Array) -> EigenSystem:
    """The model's matrix at each of `omegas`, with the synonymous rates of the model's own matrices."""
    return get_codon_matrix(model).build_eigensystem(model, omegas, get_omega_classes(model).mean_omega)


def compute_omega_log_likelihoods(likelihood: Likelihood, model: Model, lengths: Array, omegas: Array) -> Array:
    """(n_patterns, n_omegas): each pattern's log-likelihood at each omega, averaged over the rate categories."""
    mixture = MatrixMixture(build_omega_eigensystem(model, omegas), np.ones(len(omegas)))
    components = Components.from_mixture(mixture, model.category_rates, model.relative_weights, 0.0)
    values = compute_component_log_likelihoods(likelihood, Process.from_components(components, lengths))
    return np.logaddexp.reduce(values.reshape(len(values), len(omegas), -1), axis=2)


def _build_spline_basis(omegas: Array) -> Array:
    """(*omegas.shape, 11): the terms of a not-a-knot cubic spline, and last log(omega) relative to the grid's start."""
    positions = np.log(omegas.clip(_GRID_OMEGAS[0], _GRID_OMEGAS[-1]) + _OMEGA_OFFSET)[..., None]
    excess = np.maximum(positions - _GRID_NODES[2:-2], 0)
    below_grid = np.log(np.minimum(omegas / _GRID_OMEGAS[0], 1))[..., None]
    return np.concatenate([positions ** np.arange(4), excess * excess * excess, below_grid], axis=-1)


class OmegaSurface:
    """The interpolated likelihood of distributions of omega over sites, with all else as in `model` and `lengths`."""

    def __init__(self, likelihood: Likelihood, model: Model, lengths: Array) -> None:
        values = compute_omega_log_likelihoods(SinglePrecisionLikelihood(likelihood), model, lengths, _GRID_OMEGAS)
        self.pattern_weights = likelihood.patterns.weights
        # Below the grid, a likelihood is proportional to a power of omega. The last row holds that exponent.
        exponents = np.maximum((values[:, 1] - values[:, 0]) / np.log(_GRID_OMEGAS[1] / _GRID_OMEGAS[0]), 0)
        spline = np.linalg.solve(_build_spline_basis(_GRID_OMEGAS)[:, :-1], values.T - values.max(1))
        self.coefficients = np.vstack([spline, exponents])

    def compute_pattern_log_likelihoods(self, layout: OmegaLayout, log_packed: Array) -> Array:
        """Map (..., n_parameters) to (..., n_patterns), up to a constant for each pattern."""
        omegas, weights = layout.compute_classes(layout.unpack_values(np.exp(log_packed)))
        basis = _build_spline_basis(omegas)
        return np.log((weights[..., None, :] @ np.exp(basis @ self.coefficients))[..., 0, :] + 1e-300)

    def fit_classes(self, classes: OmegaClasses) -> tuple[OmegaClasses, float]:
        """Return the best classes and their gain over `classes`, by Levenberg-Marquardt from several starts."""
        layout, starts = classes.layout, classes.values[None]
        if has_free_highest_omega(layout):
            starts, weight_indices = starts.repeat(len(_POSITIVE_STARTS), 0), np.flatnonzero(layout.kinds == WEIGHT)
            starts[:, weight_indices] = np.maximum(starts[:, weight_indices], 0.02)
            starts[:, [-1, weight_indices[-1]]] = _POSITIVE_STARTS
        bounds = np.log(_MIN_VALUE), np.full(len(layout.kinds), np.log(_MAX_VALUE))
        bounds[1][layout.shape_indices[1:]] = np.log(_MAX_DISPERSION)
        points = np.log(layout.pack_values(starts) + 1e-300).clip(*bounds)
        identity, step_size = np.eye(points.shape[1]), 1e-5
        offsets, damping = step_size * np.vstack([0 * identity[0], identity]), np.ones(len(points))
        by_pattern = self.compute_pattern_log_likelihoods(layout, points[:, None] + offsets)
        for _ in range(20):
            scores = (by_pattern[:, 1:] - by_pattern[:, :1]) / step_size
            gradients = scores @ self.pattern_weights
            information = scores * self.pattern_weights @ scores.swapaxes(1, 2) + damping[:, None, None] * identity
            steps = np.linalg.solve(information, gradients[..., None])[..., 0]
            trials = (points + steps / np.maximum(abs(steps).max(1, keepdims=True), 1)).clip(*bounds)
            if ((trials - points) * gradients).sum(1).max() < 0.005:
                break
            trial_values = self.compute_pattern_log_likelihoods(layout, trials[:, None] + offsets)
            is_better = (trial_values[:, 0] - by_pattern[:, 0]) @ self.pattern_weights > 0
            points[is_better], by_pattern[is_better] = trials[is_better], trial_values[is_better]
            damping = np.where(is_better, damping * 0.3, damping * 4 + 1)
        current = self.compute_pattern_log_likelihoods(layout, np.log(classes.pack_values() + 1e-300))
        gains = (by_pattern[:, 0] - current) @ self.pattern_weights
        return classes.unpack_values(np.exp(points[gains.argmax()])), float(gains.max())


def has_free_highest_omega(layout: OmegaLayout) -> bool:
    return bool(layout.weight_groups) and layout.kinds[-1] in (ABOVE_ONE, OMEGA)


def replace_models(problem: PartitionedLikelihood, parameters: Parameters, models: Sequence[Model]) -> Parameters:
    """Substitute codon `models`, and rescale any free lengths so that the synonymous rates stay the same."""
    rates = parameters.rates * [
        compute_synonymous_rate(old) / compute_synonymous_rate(new)
        for old, new in zip(parameters.models, models, strict=True)
    ]
    scale, lengths = rates @ problem.partition_weights, parameters.lengths.copy()
    lengths[problem.free_branches] *= scale
    return replace(parameters, lengths=lengths, models=tuple(models), rates=rates / scale)


def replace_classes(problem: PartitionedLikelihood, parameters: Parameters, classes: OmegaClasses) -> Parameters:
    """Substitute `classes` in the one model, and keep the synonymous rate."""
    return replace_models(problem, parameters, [parameters.models[0].with_blocks(classes)])


def find_omega_restart(problem: PartitionedLikelihood, parameters: Parameters) -> Parameters | None:
    """Return `parameters` with better classes of omega, or None if the interpolated likelihood has none."""

    def restart_model(model: Model, likelihood: Likelihood, rate: float) -> Model:
        if not is_codon_model(model):
            return model
        classes = get_omega_classes(model)
        if not (classes.is_estimated and has_free_highest_omega(classes.layout)):
            return model
        best, gain = OmegaSurface(likelihood, model, parameters.lengths * rate).fit_classes(classes)
        # Close to the current maximum, a gain is only the error of the interpolation.
        is_distinct = abs(np.log(best.omegas.max() / classes.omegas.max())) > 0.2
        return model.with_blocks(best) if gain > MIN_PREDICTED_GAIN and is_distinct else model

    models = tuple(map(restart_model, parameters.models, problem.likelihoods, parameters.rates.tolist()))
    return None if models == parameters.models else replace_models(problem, parameters, models)


def restart_omega_classes(
    problem: PartitionedLikelihood, result: OptimisationResult[Parameters]
) -> OptimisationResult[Parameters]:
    """Refit from `find_omega_restart`, and return the better result. Other than codon models are left unchanged."""
    start = find_omega_restart(problem, result.parameters)
    return result if start is None else _run_restart(problem, result, start, min_lbfgs_steps=2)


def restart_bimodal_beta(
    problem: PartitionedLikelihood, result: OptimisationResult[Parameters]
) -> OptimisationResult[Parameters]:
    """If the one model is M8 or M8a with a bimodal beta, also try the upper mode in the last class.

    Each quantile of such a beta is close to 0 or 1, so every number of quantiles at 1 is a local maximum.
    """
    classes = get_omega_classes(result.parameters.models[0])
    layout, values, omegas, weights = classes.layout, classes.named_values, classes.omegas, classes.weights
    is_low, is_free = omegas < 0.5, classes.is_estimated and len(result.parameters.models) == 1
    if not (is_free and layout.name in ("M8", "M8a") and is_low.any()):
        return result
    if values["p"] + values["q"] >= _MAX_BIMODAL_SHAPE_SUM:
        return result
    low_weight = float(np.clip(weights[is_low].sum(), 0.01, 0.99))
    low_omega, high_omega = (np.average(omegas[mask], weights=weights[mask] + 1e-9) for mask in (is_low, ~is_low))
    p = 2 * MIN_BETA_SHAPE + _RESTART_BETA_Q * low_omega / (1 - low_omega)
    start_values = np.array([low_weight, 1 - low_weight, p, _RESTART_BETA_Q, max(high_omega, 1.1)])
    start = replace_classes(
        problem, result.parameters, OmegaClasses.from_layout(layout, start_values[: len(layout.kinds)])
    )
    return _run_restart(problem, result, start, min_lbfgs_steps=4)


def _run_restart(
    problem: PartitionedLikelihood, result: OptimisationResult[Parameters], start: Parameters, min_lbfgs_steps: int
) -> OptimisationResult[Parameters]:
    """Fit from `start`. Return `result` unless that is better, in which case it continues the counts and the trace."""
    candidate = maximise_codon_likelihood(problem, start, min_lbfgs_steps=min_lbfgs_steps)
    if candidate.log_likelihood <= result.log_likelihood:
        return result
    trace = result.trace and (*result.trace, Step(candidate.log_likelihood, candidate.parameters.to_trace_record()))
    iterations, sweeps = result.iterations + candidate.iterations, result.sweeps + candidate.sweeps
    return replace(candidate, iterations=iterations, sweeps=sweeps, trace=trace)


def start_from_pilot(problem: PartitionedLikelihood, pilot: Parameters, model: Model) -> Parameters:
    """Start the one codon `model` from the lengths of `pilot`, a fit of one omega, and from its best classes there."""
    classes, model = get_omega_classes(model), model.with_blocks(get_omega_classes(pilot.models[0]))
    if len(classes.weights) > 1:
        model = model.with_blocks(OmegaSurface(problem.likelihoods[0], model, pilot.lengths).fit_classes(classes)[0])
    return replace_models(problem, pilot, [model])


def initialise_beta_classes(problem: PartitionedLikelihood, start: Parameters) -> Parameters:
    """Improve `start` if it has one model with a beta distribution of omega, whose E-step costs ten times a pilot's."""
    model = start.models[0]
    if not (len(start.models) == 1 and is_codon_model(model) and len(problem.free_branches)):
        return start
    if not (get_omega_classes(model).is_estimated and get_omega_classes(model).layout.shape_indices):
        return start
    pilot_model = model.remove_rate_heterogeneity().with_blocks(OmegaClasses.from_layout(SITE_LAYOUTS["M0"]))
    pilot = fit_single_omega(problem, replace(start, models=(pilot_model,)))
    return start_from_pilot(problem, pilot, model.with_blocks(pilot.models[0].matrix))


def fit_single_omega(problem: PartitionedLikelihood, start: Parameters) -> Parameters:
    return maximise_likelihood(reduce_precision(problem), start, em_steps=2, tolerance=PILOT_TOLERANCE).parameters


def estimate_codon_parameters(
    problem: PartitionedLikelihood, start: Parameters, *, trace: bool = False, progress: Progress | None = None
) -> OptimisationResult[Parameters]:
    """As `estimate_parameters` with the accelerated algorithm, for codon models."""
    improved = initialise_beta_classes(problem, start)
    result = maximise_codon_likelihood(
        problem, improved, em_steps=int(improved is start), min_lbfgs_steps=4, trace=trace, progress=progress
    )
    sweeps = problem.sweeps - result.sweeps
    result = replace(run_multistart(problem, result, progress), sweeps=problem.sweeps - sweeps)
    return restart_bimodal_beta(problem, restart_omega_classes(problem, result))
