"""EM for two sequences under F81.

Each site has K ~ Poisson(s) events, and each event resamples the base from the stationary frequencies.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import exprel, xlogy

from phyloem.engine.counts import SATURATION_COST
from phyloem.estimation.em import OptimisationResult, apply_direct_solution, run_em
from phyloem.results.fit import make_substitution_totals
from phyloem.results.pair import Pair
from phyloem.results.record import Record
from phyloem.sequences.alphabet import DNA

Array = NDArray[np.float64]
MAX_ITERATIONS = 1000
# Above this value of s, exp(-s) is below rounding error and the sequences are independent.
MAX_EVENTS = 40.0
_TOLERANCE = 1e-11
_IDENTITY = np.eye(4)


class PairParameters(NamedTuple):
    s: float
    frequencies: Array

    @property
    def heterozygosity(self) -> float:
        """The probability that an event changes the base."""
        return float(1 - self.frequencies @ self.frequencies)

    @property
    def joint_with_events(self) -> Array:
        """(4, 4): the probability of base i in the first sequence, base j in the second, and K >= 1."""
        return -np.expm1(-self.s) * np.outer(self.frequencies, self.frequencies)

    @property
    def joint_without_events(self) -> Array:
        return np.exp(-self.s) * np.diag(self.frequencies)


class PairStatistics(NamedTuple):
    """Expected sufficient statistics.

    events : K, summed over sites
    bases : (4,), the number of times each base was sampled, initially or by an event
    sites_with_events : (4, 4), the number of sites with each pair of bases and K >= 1
    """

    events: float
    bases: Array
    sites_with_events: Array


class PairEM:
    """A `HiddenDataProblem`. The base underlying an ambiguity code is also a latent variable.

    A residue aligned to a gap is one sample from the frequencies, and carries no information about s.
    """

    n_blocks = 1

    def __init__(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> None:
        size = len(DNA.symbols)
        table = np.bincount(first.astype(int) * size + second, minlength=size**2).reshape(size, size)
        self.counts, self.unpaired_counts = table[:-1, :-1], table[:-1, -1] + table[-1, :-1]
        self.indicator, self.n_sites = DNA.indicator[:-1], int(self.counts.sum())

    def sum_by_code(self, joint: Array) -> Array:
        return self.indicator @ joint @ self.indicator.T

    def compute_log_likelihood(self, parameters: PairParameters) -> float:
        paired = xlogy(
            self.counts, self.sum_by_code(parameters.joint_with_events + parameters.joint_without_events)
        ).sum()
        return float(paired + xlogy(self.unpaired_counts, self.indicator @ parameters.frequencies).sum())

    def run_e_step(self, parameters: PairParameters, block: int = 0) -> tuple[float, PairStatistics]:
        frequencies, joint = parameters.frequencies, parameters.joint_with_events + parameters.joint_without_events
        weights = self.indicator.T @ _divide_or_zero(self.counts, self.sum_by_code(joint)) @ self.indicator
        sites_with_events, conditional_mean = weights * parameters.joint_with_events, 1 / exprel(-parameters.s)
        unpaired_weights = _divide_or_zero(self.unpaired_counts, self.indicator @ frequencies)
        initial_bases = (weights * joint).sum(1) + unpaired_weights @ self.indicator * frequencies
        bases = (
            initial_bases + sites_with_events.sum(0) + sites_with_events.sum() * (conditional_mean - 1) * frequencies
        )
        return self.compute_log_likelihood(parameters), PairStatistics(
            float(sites_with_events.sum() * conditional_mean), bases, sites_with_events
        )

    def compute_q(self, parameters: PairParameters, statistics: Sequence[PairStatistics]) -> float:
        (s, frequencies), (events, bases, _) = parameters, statistics[0]
        return float(xlogy(events, s) - self.n_sites * s + xlogy(bases, frequencies).sum())

    def run_m_step(self, parameters: PairParameters, statistics: Sequence[PairStatistics]) -> PairParameters:
        events, bases, _ = statistics[0]
        return PairParameters(events / self.n_sites, bases / bases.sum())

    def is_stationary(self, parameters: PairParameters, statistics: Sequence[PairStatistics]) -> bool:
        (s, frequencies), (events, bases, _) = parameters, statistics[0]
        # Of the complete data's information on log s, n_sites x s, about exp(-2s) is observed.
        s_gain = (events - self.n_sites * s) ** 2 / (self.n_sites * s * np.exp(-2 * s) + 1e-300)
        frequency_gains = _divide_or_zero((bases - bases.sum() * frequencies) ** 2, bases.sum() * frequencies)
        return bool(s_gain + frequency_gains.sum() < _TOLERANCE)

    def describe_parameters(self, parameters: PairParameters) -> dict[str, Any]:
        return {"s": parameters.s, "frequencies": dict(zip(DNA.states, parameters.frequencies.tolist(), strict=True))}

    def solve_mle(self, frequencies: Array) -> PairParameters:
        """Find the MLE by coordinate ascent: s by root finding, the frequencies by EM with only "K >= 1" latent."""
        for _ in range(MAX_ITERATIONS):
            s = self._optimise_s(frequencies)
            _, bases, sites_with_events = self.run_e_step(PairParameters(s, frequencies))[1]
            endpoint_bases = np.maximum(bases - sites_with_events.sum() * (1 / exprel(-s) - 1) * frequencies, 0)
            previous, frequencies = frequencies, endpoint_bases / endpoint_bases.sum()
            if abs(frequencies - previous).max() < 1e-13:
                break
        return PairParameters(s, frequencies)

    def _optimise_s(self, frequencies: Array) -> float:
        """Maximise over s. The log-likelihood is concave in exp(-s), so its derivative has at most one root."""
        same, independent = self.sum_by_code(np.diag(frequencies)), self.sum_by_code(np.outer(frequencies, frequencies))

        def compute_gradient(s: float) -> float:
            probabilities = np.exp(-s) * same - np.expm1(-s) * independent
            return float((_divide_or_zero(self.counts, probabilities) * (independent - same)).sum())

        if compute_gradient(1e-15) <= 0:
            return 0.0
        return (
            MAX_EVENTS if compute_gradient(MAX_EVENTS) >= 0 else brentq(compute_gradient, 1e-15, MAX_EVENTS, xtol=1e-18)
        )


def _divide_or_zero(counts: NDArray, probabilities: Array) -> Array:
    return np.divide(counts, probabilities, out=np.zeros(counts.shape), where=(counts > 0) & (probabilities > 0))


def fit_pair(names: tuple[str, str], problem: PairEM, start: PairParameters, *, trace: bool = False) -> Pair:
    result = run_em(problem, start, max_iterations=MAX_ITERATIONS, min_iterations=10, trace=trace)
    mle = problem.solve_mle(result.parameters.frequencies)
    if not result.converged or not mle.s or problem.compute_log_likelihood(mle) > result.log_likelihood + 1e-7:
        result = apply_direct_solution(problem, result, mle)
    return _build_pair_result(names, problem, result)


def _build_pair_result(names: tuple[str, str], problem: PairEM, result: OptimisationResult[PairParameters]) -> Pair:
    parameters = result.parameters
    (s, frequencies), (events, bases, sites_with_events) = parameters, problem.run_e_step(parameters)[1]

    def compute_excess_cost(trial_s: float) -> float:
        return (
            result.log_likelihood
            - problem.compute_log_likelihood(PairParameters(trial_s, frequencies))
            - SATURATION_COST
        )

    saturated, visible = compute_excess_cost(MAX_EVENTS) < 0, float((sites_with_events * (1 - _IDENTITY)).sum())
    min_s = brentq(compute_excess_cost, 1e-15, s) if s and compute_excess_cost(1e-15) > 0 else 0.0
    estimates: dict[str, Any] = dict.fromkeys(("s", "distance", "standard_error", "events", "bases"))
    estimates["substitutions"] = Record(total=None, visible=visible, hidden=None)
    if not saturated:
        estimates = {
            "s": s,
            "distance": s * parameters.heterozygosity,
            "standard_error": _compute_standard_error(problem, parameters),
            "events": events,
            "bases": Record(zip(DNA.states, bases.tolist(), strict=True)),
            "substitutions": make_substitution_totals(
                max(_count_expected_substitutions(parameters, sites_with_events), visible), visible
            ),
        }
    message = "The pair is saturated: the data put no upper bound on its distance."
    return Pair(
        names=names,
        sites=problem.n_sites,
        counts=tuple(map(tuple, problem.counts[:4, :4].tolist())),
        frequencies=Record(problem.describe_parameters(parameters)["frequencies"]),
        saturated=saturated,
        distance_at_least=min_s * parameters.heterozygosity,
        log_likelihood=result.log_likelihood,
        iterations=result.iterations,
        solved_directly=result.solved_directly,
        trace=result.trace,
        warnings=(message,) * saturated,
        **estimates,
    )


def _count_expected_substitutions(parameters: PairParameters, sites_with_events: Array) -> float:
    """Count expected substitutions. With K = 1, i changes directly to j; otherwise intermediate bases are i.i.d."""
    s, frequencies = parameters
    single_event_probability, conditional_mean = 1 / exprel(s), 1 / exprel(-s)
    first_and_last = 2 - np.add.outer(frequencies, frequencies)
    intermediate_changes = (conditional_mean + single_event_probability - 2) * parameters.heterozygosity
    end_changes = single_event_probability * (1 - _IDENTITY) + (1 - single_event_probability) * first_and_last
    return float((sites_with_events * (end_changes + intermediate_changes)).sum())


def _compute_standard_error(problem: PairEM, parameters: PairParameters) -> float:
    """Return the standard error of the distance, from a finite-difference Hessian in distance and frequencies."""
    s, frequencies = parameters
    if not s:
        return 0.0
    distance, step = s * parameters.heterozygosity, 2e-3 / max(s, 1)
    free_bases = [base for base in np.argsort(-frequencies)[1:] if frequencies[base] * problem.n_sites > 1e-3]

    def evaluate_offset(offset: Array) -> float:
        perturbed = frequencies * np.exp(offset[1:] @ _IDENTITY[free_bases])
        perturbed /= perturbed.sum()
        return problem.compute_log_likelihood(
            PairParameters(distance * np.exp(offset[0]) / (1 - perturbed @ perturbed), perturbed)
        )

    steps = np.eye(len(free_bases) + 1) * step
    information = [
        [
            evaluate_offset(a - b) + evaluate_offset(b - a) - evaluate_offset(a + b) - evaluate_offset(-a - b)
            for a in steps
        ]
        for b in steps
    ]
    return float(2 * step * distance * abs(np.linalg.pinv(information)[0, 0]) ** 0.5)
