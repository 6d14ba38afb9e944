"""Confidence limits of the model parameters and the partition rates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from phyloem.estimation.lbfgs import ObjectiveValue
from phyloem.intervals.profile_likelihood import NORMAL_QUANTILE, Array, ProfileLikelihood, Quantity
from phyloem.substitution.blocks import EstimateKey
from phyloem.substitution.model import Model

# Above this standard error of a parameter's logarithm, its limits are too asymmetric for a normal approximation.
MAX_WALD_STANDARD_ERROR = 0.1


def _get_estimates(model: Model) -> dict[EstimateKey, float]:
    return {key: value for block in model.optimised_blocks for key, value in block.list_estimates(model).items()}


@dataclass(eq=False)
class ModelLimits:
    """Confidence limits of one partition's model parameters.

    `limits` are initialised by the normal approximation; `profile_value` and `extend_limits` refine them.

    covariance : the covariance matrix of this partition's log model parameters
    """

    profile_likelihood: ProfileLikelihood
    partition_index: int
    covariance: Array

    def __post_init__(self) -> None:
        parameter_vector = self.profile_likelihood.parameter_vector
        self.model = parameter_vector.template.models[self.partition_index]
        self.model_parameters = parameter_vector.model_vectors[self.partition_index]
        self.parameter_indices = np.arange(
            *parameter_vector.offsets[self.partition_index + 1 : self.partition_index + 3]
        )
        self.keys = list(_get_estimates(self.model))
        self.values = self._compute_values(self.profile_likelihood.estimate)
        jacobian = self._compute_jacobian(self.profile_likelihood.estimate) / self.values[:, None]
        self.standard_errors = np.maximum(((jacobian @ self.covariance) * jacobian).sum(1), 0) ** 0.5
        self.limits = compute_wald_limits(self.values, self.standard_errors)

    def _compute_values(self, point: Array) -> Array:
        return self._convert_parameters(point[self.parameter_indices])

    def _convert_parameters(self, model_values: Array) -> Array:
        return np.array(list(_get_estimates(self.model_parameters.unpack_values(self.model, model_values)).values()))

    def _compute_jacobian(self, point: Array) -> Array:
        jacobian, values = np.empty((len(self.keys), len(self.parameter_indices))), self._compute_values(point)
        for column, factors in enumerate(1 + 1e-6 * np.eye(len(self.parameter_indices))):
            jacobian[:, column] = (self._convert_parameters(point[self.parameter_indices] * factors) - values) / 1e-6
        return jacobian

    def get_distinct_rows(self) -> list[int]:
        """Return one row index for each group of parameters with equal values."""
        return np.unique(self.values, return_index=True)[1].tolist()

    def profile_value(self, row: int) -> tuple[Array, Array]:
        points = self.profile_likelihood.find_limits(self._build_quantity(row))
        self.limits[self.values == self.values[row]] = [self._compute_values(point)[row] for point in points]
        return points

    def extend_limits(self, point: Array) -> None:
        """Extend `limits` to include `point`, which must lie inside the 95% confidence region."""
        values = self._compute_values(point)
        self.limits = np.column_stack([np.minimum(self.limits[:, 0], values), np.maximum(self.limits[:, 1], values)])

    def _build_quantity(self, row: int) -> Quantity:
        offset = min(self.values[row] * self.standard_errors[row] ** 2, 1.0)

        def compute_gradient(point: Array, value: float) -> Array:
            gradient = np.zeros(len(point))
            gradient[self.parameter_indices] = self._compute_jacobian(point)[row] / value
            return gradient

        def evaluate_log_value(point: Array, _: ObjectiveValue) -> tuple[float, Callable[[], Array]]:
            value = self._compute_values(point)[row] + offset
            return np.log(value), partial(compute_gradient, point, value)

        return evaluate_log_value

    def to_dict(self) -> dict[str, Any]:
        record: dict[str, Any] = {}
        blocks = {key: block for block in self.model.optimised_blocks for key in block.list_estimates(self.model)}
        for key, (low, high) in zip(self.keys, self.limits.tolist(), strict=True):
            table = record.setdefault(key[0], {}) if len(key) > 1 else record
            table[key[-1]] = blocks[key].convert_limits(key, low, high)
        return record


def compute_wald_limits(values: Array, standard_errors: Array) -> Array:
    """Return (n_values, 2) limits, given the `standard_errors` of the logarithms of `values`.

    The normal approximation is on the square-root scale, where it also holds at zero.
    """
    return (
        values[:, None] * np.maximum(1 + np.outer(standard_errors, [-NORMAL_QUANTILE / 2, NORMAL_QUANTILE / 2]), 0) ** 2
    )
