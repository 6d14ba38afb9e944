"""Continuous distributions of site rates (+GQ, +LN, +PT), by a quadrature that resolves the fast tail.

Most hidden substitutions lie in the fastest few percent of sites, which equally probable categories average away.
"""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from phyloem.sequences.patterns import Patterns
from phyloem.substitution.blocks import Array, EstimateKey, format_values
from phyloem.substitution.rate_heterogeneity import INITIAL_SHAPE, MIN_CATEGORY_RATE, SHAPE_BOUNDS, ParametricRates

if TYPE_CHECKING:
    from phyloem.substitution.model import Model

# The probabilities at the categories' boundaries. Eight categories fill two of the engine's bundles.
BOUNDARIES = np.array([0, 0.22, 0.45, 0.65, 0.8, 0.905, 0.965, 0.992, 1])
WEIGHTS = np.diff(BOUNDARIES)


class ContinuousRates(ParametricRates):
    """Its text is that of fixed free rates, which other programs read too."""

    @classmethod
    def from_shape(cls, shape: float = INITIAL_SHAPE, *, is_estimated: bool = True) -> Self:
        return cls(WEIGHTS, WEIGHTS, shape, is_estimated=is_estimated).with_shape(shape)

    def compute_partial_means(self, shape: float) -> Array:
        """The fraction of the mean rate that the sites below each of `BOUNDARIES` contribute."""
        raise NotImplementedError

    def compute_rates(self, shape: float) -> Array:
        return np.maximum(np.diff(self.compute_partial_means(shape)) / WEIGHTS, MIN_CATEGORY_RATE)

    def convert_gamma_shape(self, shape: float) -> float:
        """Return the shape that roughly matches a gamma distribution with this `shape`."""
        return shape

    def copy_start(self, model: "Model", source: "Model", patterns: Patterns) -> Self:
        other = source.rate_heterogeneity
        if not isinstance(other, ParametricRates):
            return self
        return self.with_shape(other.shape if other.name == self.name else self.convert_gamma_shape(other.shape))

    def format_text(self, model: "Model") -> str:
        return f"R{len(WEIGHTS)}" + format_values(np.column_stack([self.weights, self.rates]).ravel())

    def to_dict(self, model: "Model") -> dict[str, Any]:
        return super().to_dict(model) | {"rate_shape": self.shape}

    def restore_values(self, record: dict[str, Any]) -> Self:
        return self.with_shape(record["rate_shape"])

    def list_values_at_bounds(self, model: "Model") -> list[str]:
        return [] if 1.001 / self.bounds[1] < self.shape < 0.999 / self.bounds[0] else ["rate shape"]

    def list_estimates(self, model: "Model") -> dict[EstimateKey, float]:
        return {("rate_shape",): 1 / self.shape}


class ContinuousGammaRates(ContinuousRates):
    name = "GQ"

    def compute_partial_means(self, shape: float) -> Array:
        from scipy.special import gammainc, gammaincinv

        return gammainc(shape + 1, gammaincinv(shape, BOUNDARIES))


class LognormalRates(ContinuousRates):
    """shape : 1 / the variance of the logarithm of the rates."""

    bounds = 1 / SHAPE_BOUNDS[1], 6.0
    name = "LN"

    def compute_partial_means(self, shape: float) -> Array:
        from scipy.special import ndtr, ndtri

        return ndtr(ndtri(BOUNDARIES) - shape**-0.5)

    def convert_gamma_shape(self, shape: float) -> float:
        return 1 / min(1.3 * np.log1p(1 / shape), 4)


class PowerTailRates(ContinuousRates):
    """A beta prime distribution: like a gamma with this shape among slow sites, with a power law among fast ones."""

    name = "PT"
    TAIL_INDEX = 3.0

    def compute_partial_means(self, shape: float) -> Array:
        from scipy.special import betainc, betaincinv

        return betainc(shape + 1, self.TAIL_INDEX - 1, betaincinv(shape, self.TAIL_INDEX, BOUNDARIES))

    def convert_gamma_shape(self, shape: float) -> float:
        return 1.3 * shape


CONTINUOUS_RATES: dict[str, type[ContinuousRates]] = {
    "GQ": ContinuousGammaRates,
    "LN": LognormalRates,
    "PT": PowerTailRates,
}
