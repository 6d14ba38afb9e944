"""Profile-likelihood limits of any smooth function of the parameters, using only first derivatives."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.counts import MAX_BRANCH_LENGTH, SATURATION_COST, count_substitutions
from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Process
from phyloem.estimation.lbfgs import OFFSET_COUNT, ObjectiveValue, iterate_lbfgs
from phyloem.estimation.partitioned_likelihood import ParameterVector

Array = NDArray[np.float64]
# Maps a point and its evaluated likelihood to a value, and to a function that computes the value's gradient with
# respect to the log parameters. The gradient may cost a sweep, and most rejected steps do not need it.
Quantity = Callable[[Array, ObjectiveValue], tuple[float, Callable[[], Array]]]
LOG_LIKELIHOOD_CUTOFF = SATURATION_COST
NORMAL_QUANTILE = 1.96
_TOLERANCE, _MAX_ITERATIONS = 0.02, 60
# For a quantity on the log scale, this is a limit within 5% of the estimate.
_NARROW_LOG_DISTANCE = 0.05


def count_total_and_visible(likelihood: Likelihood, process: Process) -> Array:
    """(2, n_nodes), and zero on the branches without data."""
    return np.maximum(count_substitutions(likelihood, process).by_branch[::2], 0) * (likelihood.sites > 0)


class ProfileLikelihood:
    """The log-likelihood around its maximum. Branches marked in `is_saturated` are excluded from all totals."""

    def __init__(self, parameter_vector: ParameterVector, is_saturated: NDArray[np.bool_]) -> None:
        self.parameter_vector = parameter_vector
        self.problem = parameter_vector.problem
        self.is_saturated = is_saturated
        self.estimate = parameter_vector.pack_parameters(parameter_vector.template)
        self.lower, self.upper = parameter_vector.lower, parameter_vector.upper
        self.evaluate_likelihood = parameter_vector.evaluate_objective
        self.optimum = self.evaluate_likelihood(self.estimate) if len(self.estimate) else None

    @cached_property
    def offset(self) -> Array:
        """The offset of the transformation log(value + offset), in which a parameter at zero can increase."""
        assert self.optimum
        return np.minimum(OFFSET_COUNT * self.estimate / np.maximum(self.optimum.information, 1e-300), 1.0)

    @cached_property
    def estimated_counts(self) -> Array:
        return self.compute_counts(self.estimate)

    def compute_counts(self, point: Array) -> Array:
        """Return the total and visible substitutions at `point`, with shape (n_partitions, 2, n_nodes)."""
        processes = self.parameter_vector.unpack_parameters(point).build_processes()
        pairs = zip(self.problem.likelihoods, processes, strict=True)
        return np.array(list(self.problem.mapper(lambda pair: count_total_and_visible(*pair), pairs)))

    def find_limits(self, quantity: Quantity) -> tuple[Array, Array]:
        """Return the points that minimise and maximise `quantity` within `LOG_LIKELIHOOD_CUTOFF` of the optimum."""
        if self.optimum is None:
            return self.estimate, self.estimate
        estimated_value, compute_gradient = quantity(self.estimate, self.optimum)
        gradient = compute_gradient()
        offset_factors, rank_one_term = 1 + self.offset / self.estimate, self.optimum.rank_one_term
        variance = 1 / (np.maximum(self.optimum.information, 1e-12) * offset_factors + OFFSET_COUNT)
        direction = gradient * offset_factors * variance + rank_one_term * (rank_one_term @ gradient)
        quantity_variance = float(gradient * offset_factors @ direction)
        if not quantity_variance > 1e-20:
            return self.estimate, self.estimate
        direction *= NORMAL_QUANTILE / quantity_variance**0.5
        start, start_score = self._search_line(-direction, 0.5)
        low = self._optimise_limit(quantity, estimated_value, -1, start, start_score)
        # The step to the lower limit, mirrored, is the better start unless a bound has cut it short. `direction` alone
        # does not show that, since it can be several times too long on a large tree.
        mirrored = -self._compute_step(low)
        steps = np.array([mirrored, direction, -self._compute_step(start)])
        mirrored_change, predicted_change, initial_change = steps @ (gradient * offset_factors)
        if mirrored_change > predicted_change / 2 or mirrored_change > 1.2 * initial_change > 0:
            direction = mirrored
        return low, self._optimise_limit(quantity, estimated_value, 1, *self._search_line(direction, 0.5))

    def restart_lower_limit(self, start: Array, quantity: Quantity, low: Array) -> Array:
        """Search for the lower limit again from `start`, and return the result or `low`, whichever is lower.

        The search is skipped if `quantity` at `low` is within `_NARROW_LOG_DISTANCE` of its estimate.
        """
        assert self.optimum
        estimated_value = quantity(self.estimate, self.optimum)[0]
        lower_value = quantity(low, self.evaluate_likelihood(low))[0]
        if 0 < estimated_value - lower_value < _NARROW_LOG_DISTANCE:
            return low
        restart_point = self._optimise_limit(quantity, estimated_value, -1, start, self.evaluate_likelihood(start))
        restart_value = quantity(restart_point, self.evaluate_likelihood(restart_point))[0]
        return restart_point if restart_value < lower_value else low

    def is_unbounded(self, point: Array) -> bool:
        """Return whether an unsaturated branch's length at `point` diverges towards `MAX_BRANCH_LENGTH`."""
        parameters, fitted_parameters = (
            self.parameter_vector.unpack_parameters(values) for values in (point, self.estimate)
        )
        lengths, fitted_lengths = (
            np.outer(values.rates, values.lengths)[:, ~self.is_saturated] for values in (parameters, fitted_parameters)
        )
        is_near_maximum = (parameters.lengths[~self.is_saturated] > MAX_BRANCH_LENGTH / 2) | (
            lengths > MAX_BRANCH_LENGTH / 2
        )
        return bool((is_near_maximum & (lengths > 2 * fitted_lengths)).any())

    def _optimise_limit(
        self, quantity: Quantity, estimated_value: float, sign: int, start: Array, start_score: ObjectiveValue
    ) -> Array:
        """Find one limit of `quantity`: the lower if `sign` is -1, the upper if it is 1.

        Maximise ``2 * cutoff * log(distance) - penalty(decrease)``, where `cutoff` is `LOG_LIKELIHOOD_CUTOFF` and the
        penalty's derivative is 1 at `cutoff`. For a quadratic log-likelihood that maximum is the limit, whatever the
        scale of `quantity`. Otherwise it lies on the profile path near the limit, and a line search from the estimate
        through it finds the limit.
        """
        assert self.optimum
        max_log_likelihood, current_objective = self.optimum.value, -np.inf

        def evaluate_objective(point: Array) -> ObjectiveValue:
            score = start_score if np.array_equal(point, start) else self.evaluate_likelihood(point)
            value, compute_gradient = quantity(point, score)
            distance, decrease = sign * (value - estimated_value), max_log_likelihood - score.value
            if not (distance > 1e-12 and np.isfinite(decrease)):
                return replace(score, value=-np.inf)
            squared_ratio = (max(decrease, 0) / LOG_LIKELIHOOD_CUTOFF) ** 2
            objective = 2 * LOG_LIKELIHOOD_CUTOFF * np.log(distance) - decrease * (0.2 + 0.8 / 3 * squared_ratio)
            if objective < current_objective:  # the line search rejects this point by its value alone
                return replace(score, value=objective)
            gradient = 2 * LOG_LIKELIHOOD_CUTOFF * sign / distance * compute_gradient()
            gradient += (0.2 + 0.8 * squared_ratio) * score.gradient
            return replace(score, value=objective, gradient=gradient, auxiliary=score)

        for iterate in islice(iterate_lbfgs(evaluate_objective, start, self.lower, self.upper), _MAX_ITERATIONS):
            current_objective = iterate.evaluation.value
            if current_objective == -np.inf:  # the estimate of `quantity` is already at its bound
                return self.estimate
            if iterate.predicted_gain < _TOLERANCE:
                break
        if (
            self.is_unbounded(iterate.point)
            and max_log_likelihood - iterate.evaluation.auxiliary.value < LOG_LIKELIHOOD_CUTOFF
        ):
            return iterate.point
        return self._search_line(self._compute_step(iterate.point), 0.02, iterate.evaluation.auxiliary)[0]

    def _compute_step(self, point: Array) -> Array:
        return np.log((point + self.offset) / (self.estimate + self.offset))

    def _search_line(
        self, step: Array, tolerance: float, known_score: ObjectiveValue | None = None
    ) -> tuple[Array, ObjectiveValue]:
        """Scale `step` until the log-likelihood decrease is `LOG_LIKELIHOOD_CUTOFF`, within a factor exp(tolerance)."""
        assert self.optimum
        offset, lower_bracket, upper_bracket = self.offset, 0.0, np.inf
        step_size = 1.0 if known_score else min(1.0, 2 / abs(step).max())
        for _ in range(12):
            unclipped_point = self.estimate + (self.estimate + offset) * np.expm1(np.minimum(step_size * step, 30))
            point = np.clip(unclipped_point, self.lower, self.upper)
            score, known_score = known_score or self.evaluate_likelihood(point), None
            decrease = max(self.optimum.value - score.value, 1e-6) if np.isfinite(score.value) else 1e6
            if abs(np.log(decrease / LOG_LIKELIHOOD_CUTOFF)) < tolerance or (
                decrease < LOG_LIKELIHOOD_CUTOFF and step_size > 8
            ):
                break
            lower_bracket, upper_bracket = (
                (step_size, upper_bracket) if decrease < LOG_LIKELIHOOD_CUTOFF else (lower_bracket, step_size)
            )
            exponent = (
                -step_size * (score.gradient * (1 + offset / point)) @ (step * (unclipped_point == point)) / decrease
            )
            step_size *= min((LOG_LIKELIHOOD_CUTOFF / decrease) ** (1 / np.clip(np.nan_to_num(exponent), 0.5, 4)), 3)
            step_size = step_size if lower_bracket < step_size < upper_bracket else (lower_bracket + upper_bracket) / 2
        return point, score
