"""Rate heterogeneity among sites: discrete gamma (+G), free rates (+R) and invariant sites (+I)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from phyloem.sequences.multistate import is_multistate
from phyloem.sequences.patterns import Patterns
from phyloem.substitution.blocks import (
    Array,
    Derivatives,
    EstimateKey,
    ModelStatistics,
    ParameterBlock,
    Role,
    format_values,
    sum_by_category,
)

if TYPE_CHECKING:
    from phyloem.substitution.model import Model

# A rate of exactly zero would give every variable column probability zero in its category.
MIN_CATEGORY_RATE = 1e-20
SHAPE_BOUNDS = 0.02, 1000.0
MIN_INVARIANT_ODDS = 1e-7
INITIAL_SHAPE = 0.7


@lru_cache(maxsize=256)
def compute_gamma_rates(shape: float, n_categories: int) -> Array:
    """The mean of each equally probable interval of a gamma distribution with mean 1."""
    from scipy.special import gammainc, gammaincinv

    cumulative_means = gammainc(shape + 1, gammaincinv(shape, np.arange(n_categories + 1) / n_categories))
    rates = np.maximum((cumulative_means[1:] - cumulative_means[:-1]) * n_categories, MIN_CATEGORY_RATE)
    rates.flags.writeable = False
    return rates


@dataclass(frozen=True, eq=False)
class SiteRates(ParameterBlock):
    """rates, weights : (n_categories,), with a weighted mean rate of 1."""

    role = Role.SITE_RATES

    rates: Array
    weights: Array

    def to_dict(self, model: "Model") -> dict[str, Any]:
        categories = zip(self.rates.tolist(), self.weights.tolist(), strict=True)
        return {"categories": [{"rate": rate, "weight": weight} for rate, weight in categories]}

    def restore_values(self, record: dict[str, Any]) -> Self:
        rates, weights = (np.array([category[key] for category in record["categories"]]) for key in ("rate", "weight"))
        return self.replace(rates=rates, weights=weights)

    def match_second_moment(self, second_moment: float) -> Self:
        """Return a starting point whose rates have about this mean square."""
        return self


@dataclass(frozen=True, eq=False)
class ParametricRates(SiteRates):
    """The means of fixed probability intervals of a distribution with one `shape`.

    The packed value is 1 / shape, which is zero for equal rates.
    """

    bounds = 1 / SHAPE_BOUNDS[1], 1 / SHAPE_BOUNDS[0]
    label = "shape"

    shape: float

    def compute_rates(self, shape: float) -> Array:
        raise NotImplementedError

    def with_shape(self, shape: float) -> Self:
        return self.replace(shape=shape, rates=self.compute_rates(shape))

    def format_text(self, model: "Model") -> str:
        return self.name + format_values([self.shape])

    def pack_values(self) -> Array:
        return np.array([1 / self.shape])

    def unpack_values(self, values: Array) -> Self:
        return self.with_shape(1 / float(values[0]))

    def compute_derivatives(self, model: "Model", statistics: ModelStatistics) -> Derivatives:
        step = 1e-6
        log_rate_derivatives = np.log(self.compute_rates(self.shape * (1 + step)) / self.rates) / step
        changes, exposure = sum_by_category(statistics.by_component, len(self.rates))
        if statistics.observed_fraction is None:
            information = exposure @ log_rate_derivatives**2
        else:  # the information about the dispersion of a negative binomial count, which few categories limit
            n_sites, squares = statistics.site_counts[:-1].sum(), self.rates**2 * self.weights
            per_site = exposure.sum() * statistics.observed_fraction / n_sites
            sensitivity = 2 * per_site * (squares @ log_rate_derivatives) / (1 + per_site * (squares.sum() - 1))
            # With many substitutions per site each column's category is certain, and the curvature keeps growing.
            information = n_sites * sensitivity**2 * (1 + per_site / 8)
        return np.array([(exposure - changes) @ log_rate_derivatives]), np.array([information])

    def convert_limits(self, key: EstimateKey, low: float, high: float) -> list[float | None]:
        return [1 / high, 1 / low if low > 1.001 * self.bounds[0] else None]


class GammaRates(ParametricRates):
    """Equally probable categories."""

    restart_count = 1

    @classmethod
    def from_shape(cls, shape: float, n_categories: int, *, is_estimated: bool) -> Self:
        weights = np.full(n_categories, 1 / n_categories)
        return cls(np.ones(n_categories), weights, shape, is_estimated=is_estimated).with_shape(shape)

    @property
    def name(self) -> str:
        return f"G{len(self.rates)}"

    def compute_rates(self, shape: float) -> Array:
        return compute_gamma_rates(shape, len(self.rates))

    def to_dict(self, model: "Model") -> dict[str, Any]:
        return super().to_dict(model) | {"gamma_shape": self.shape}

    def restore_values(self, record: dict[str, Any]) -> Self:
        return self.with_shape(record["gamma_shape"])

    def copy_start(self, model: "Model", source: "Model", patterns: Patterns) -> Self:
        return self.with_shape(source.gamma_shape) if source.gamma_shape else self

    def match_second_moment(self, second_moment: float) -> Self:
        return self.with_shape(1 / max(second_moment - 1, 0.3))

    def build_restart(self, model: "Model", patterns: Patterns, index: int) -> "Model":
        """+ASC ignores a category that is too slow to vary, so a small shape can be a second optimum."""
        has_second_optimum = model.ascertained and is_multistate(model.alphabet) and self.shape < 1
        return model.with_blocks(self.with_shape(2.0)) if has_second_optimum else model

    def list_values_at_bounds(self, model: "Model") -> list[str]:
        return [] if 1.001 * SHAPE_BOUNDS[0] < self.shape < 0.999 * SHAPE_BOUNDS[1] else ["gamma shape"]

    def list_estimates(self, model: "Model") -> dict[EstimateKey, float]:
        return {("gamma_shape",): 1 / self.shape}


class FreeRates(SiteRates):
    """The packed values are the rates and then the weights, both up to a factor."""

    bounds = 1e-6, 1e4
    label = "mixture"
    # Each restart has the rates of a gamma with this shape, and weights that fall geometrically by this ratio.
    _RESTARTS = (0.3, 0.05), (1.5, 0.3)
    restart_count = len(_RESTARTS)

    @classmethod
    def from_categories(cls, rates: Array, weights: Array, count: int) -> Self:
        """Approximate a distribution by `count` estimated categories: merge the closest, or split the largest."""
        order = np.argsort(rates)
        rates, weights = rates[order], weights[order]
        while len(rates) > count:
            # Ward's criterion on the square roots, whose sampling variance does not depend on the rate.
            pair_weights = weights[1:] + weights[:-1]
            index = int(np.argmin(np.diff(np.sqrt(rates)) ** 2 * weights[1:] * weights[:-1] / pair_weights))
            rates[index + 1] = rates[index : index + 2] @ weights[index : index + 2] / pair_weights[index]
            weights[index + 1] = pair_weights[index]
            rates, weights = np.delete(rates, index), np.delete(weights, index)
        while len(rates) < count:
            index = int(np.argmax(rates * weights))
            rates, weights = np.insert(rates, index, rates[index]), np.insert(weights, index, weights[index])
            rates[index : index + 2] *= 0.75, 1.5
            weights[index : index + 2] *= 2 / 3, 1 / 3
        return cls(rates, weights, is_estimated=True).with_categories(np.maximum(rates, 1e-3), weights)

    @property
    def name(self) -> str:
        return f"R{len(self.rates)}"

    @property
    def parameter_count(self) -> int:
        return 2 * len(self.rates) - 2

    def with_categories(self, rates: Array, weights: Array) -> Self:
        """A copy with these `rates` and `weights`, normalised."""
        weights = weights / weights.sum()
        return self.replace(rates=rates / (weights @ rates), weights=weights)

    def format_text(self, model: "Model") -> str:
        return self.name + format_values(np.column_stack([self.weights, self.rates]).ravel())

    def pack_values(self) -> Array:
        return np.concatenate([self.rates, self.weights])

    def unpack_values(self, values: Array) -> Self:
        return self.with_categories(*values.reshape(2, -1))

    def compute_derivatives(self, model: "Model", statistics: ModelStatistics) -> Derivatives:
        changes, exposure = sum_by_category(statistics.by_component, len(self.rates))
        site_counts = sum_by_category(statistics.site_counts[:-1], len(self.rates))
        contributions, expected_sites = self.weights * self.rates, site_counts.sum() * self.weights
        normalisation = statistics.scale_gradient * contributions
        by_rate, by_weight = changes - exposure - normalisation, site_counts - normalisation
        if statistics.observed_fraction is not None:
            exposure = exposure * statistics.observed_fraction / (1 + 0.3 * exposure / expected_sites)
            expected_sites = expected_sites * 0.3
        scale_effects = np.concatenate([contributions, contributions - self.weights])
        information = np.concatenate([exposure, expected_sites]) + scale_effects**2 * statistics.scale_information
        return np.concatenate([by_rate, by_weight - self.weights * by_weight.sum()]), information

    def copy_start(self, model: "Model", source: "Model", patterns: Patterns) -> Self:
        other = source.rate_heterogeneity
        return self.replace(rates=other.rates, weights=other.weights) if other and other.name == self.name else self

    def build_restart(self, model: "Model", patterns: Patterns, index: int) -> "Model":
        (shape, weight_ratio), count = self._RESTARTS[index], len(self.rates)
        rates, weights = compute_gamma_rates(shape, count), np.geomspace(1, weight_ratio, count)
        return model.with_blocks(self.with_categories(rates, weights))

    def is_degenerate(self, site_count: int) -> bool:
        """A category of under half a column can take any rate, and with it much of the tree's length."""
        return bool((self.weights * self.rates) @ (self.weights * site_count < 0.5) > 0.05)

    def list_estimates(self, model: "Model") -> dict[EstimateKey, float]:
        tables = ("category_rates", self.rates), ("category_weights", self.weights)
        return {(key, str(number)): value for key, values in tables for number, value in enumerate(values, 1)}

    def convert_limits(self, key: EstimateKey, low: float, high: float) -> list[float | None]:
        return [low, min(high, 1.0) if key[0] == "category_weights" else high]


@dataclass(frozen=True, eq=False)
class InvariantSites(ParameterBlock):
    """The packed value is the odds of an invariant site."""

    role = Role.INVARIANT_SITES
    bounds = MIN_INVARIANT_ODDS, 1e6
    label = "invariant"
    name = "I"
    # Each restart makes this fraction of the constant columns invariant.
    _RESTARTS = 0.0, 0.85
    restart_count = len(_RESTARTS)

    proportion: float

    def format_text(self, model: "Model") -> str:
        return self.name + format_values([self.proportion])

    def to_dict(self, model: "Model") -> dict[str, Any]:
        return {"invariant": self.proportion}

    def restore_values(self, record: dict[str, Any]) -> Self:
        return self.replace(proportion=record["invariant"])

    def pack_values(self) -> Array:
        return np.array([1 / (1 - self.proportion) - 1])

    def unpack_values(self, values: Array) -> Self:
        return self.replace(proportion=float(values[0] / (1 + values[0])))

    def compute_derivatives(self, model: "Model", statistics: ModelStatistics) -> Derivatives:
        proportion, n_sites = self.proportion, statistics.site_counts.sum()
        gradient = statistics.site_counts[-1] - proportion * (n_sites - statistics.scale_gradient)
        information = n_sites * proportion * (1 - proportion) * (1 if statistics.observed_fraction is None else 0.5)
        information += proportion**2 * statistics.scale_information
        if statistics.observed_fraction is not None:  # among close sequences, only multiple hits are informative
            excess = statistics.by_component[1].sum() / n_sites * proportion / (1 - proportion)
            information = min(information, n_sites * excess * max(excess, 1e-3) / 2)
        return np.array([gradient]), np.array([information])

    def copy_start(self, model: "Model", source: "Model", patterns: Patterns) -> Self:
        default = patterns.n_constant / patterns.n_sites * (0.3 if model.rate_heterogeneity else 0.8)
        return self.replace(proportion=source.invariant or default)

    def build_restart(self, model: "Model", patterns: Patterns, index: int) -> "Model":
        """A slow category and the invariant class explain the same columns, so each can be a local optimum."""
        proportion = max(self._RESTARTS[index] * patterns.n_constant / patterns.n_sites, 1e-4)
        site_rates = model.rate_heterogeneity
        if not site_rates or abs(proportion - self.proportion) <= 0.05:
            return model
        if site_rates.is_estimated:  # keep the variance of the rates
            second_moment = (1 + 1 / (model.gamma_shape or 1)) / (1 - self.proportion)
            site_rates = site_rates.match_second_moment(second_moment * (1 - proportion))
        return model.with_blocks(self.replace(proportion=proportion), site_rates)

    def list_values_at_bounds(self, model: "Model") -> list[str]:
        return ["invariant share"] if self.proportion < 10 * MIN_INVARIANT_ODDS else []

    def list_estimates(self, model: "Model") -> dict[EstimateKey, float]:
        return {("invariant",): self.proportion / (1 - self.proportion)}

    def convert_limits(self, key: EstimateKey, low: float, high: float) -> list[float | None]:
        return [low / (1 + low), high / (1 + high)]
