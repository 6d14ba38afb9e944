"""Variants of the rate heterogeneity terms that IQ-TREE's and RAxML-NG's notations define."""

from typing import TYPE_CHECKING, Self

import numpy as np

from phyloem.sequences.patterns import Patterns
from phyloem.substitution.blocks import Array, Derivatives, EstimateKey, ModelStatistics
from phyloem.substitution.rate_heterogeneity import MIN_CATEGORY_RATE, FreeRates, GammaRates, InvariantSites

if TYPE_CHECKING:
    from phyloem.substitution.model import Model

MAX_COUNTED_INVARIANT_PROPORTION = 1 - 1e-6


class MedianGammaRates(GammaRates):
    """RAxML-NG's +G4a: each category has the median of its interval, scaled so that the mean rate is 1."""

    @property
    def name(self) -> str:
        return f"G{len(self.rates)}a"

    def compute_rates(self, shape: float) -> Array:
        from scipy.special import gammaincinv

        medians = gammaincinv(shape, (np.arange(len(self.rates)) + 0.5) / len(self.rates))
        return np.maximum(medians / medians.mean(), MIN_CATEGORY_RATE)

    def compute_derivatives(self, model: "Model", statistics: ModelStatistics) -> Derivatives:
        """The information is approximated by that of the intervals' means."""
        mean_rates = GammaRates.from_shape(self.shape, len(self.rates), is_estimated=True)
        return super().compute_derivatives(model, statistics)[0], mean_rates.compute_derivatives(model, statistics)[1]


class FixedWeightRates(FreeRates):
    """IQ-TREE's +R2{w1,w2}: the weights are fixed, and only the rates are packed."""

    restart_count = 2

    @property
    def parameter_count(self) -> int:
        return len(self.rates) - 1

    @property
    def structure_key(self) -> tuple:
        return self.role, self.name, self.weights.tobytes()

    def pack_values(self) -> Array:
        return self.rates

    def unpack_values(self, values: Array) -> Self:
        return self.with_categories(values, self.weights)

    def compute_derivatives(self, model: "Model", statistics: ModelStatistics) -> Derivatives:
        gradient, information = super().compute_derivatives(model, statistics)
        return gradient[: len(self.rates)], information[: len(self.rates)]

    def copy_start(self, model: "Model", source: "Model", patterns: Patterns) -> Self:
        return self

    def build_restart(self, model: "Model", patterns: Patterns, index: int) -> "Model":
        """Each assignment of the weights to the ordered rates has its own maximum, so try other assignments."""
        rates = np.roll(self.rates, 1) if index else self.rates[::-1]
        return model.with_blocks(self.unpack_values(rates))

    def list_estimates(self, model: "Model") -> dict[EstimateKey, float]:
        return {key: value for key, value in super().list_estimates(model).items() if key[0] == "category_rates"}


class CountedInvariantSites(InvariantSites):
    """RAxML-NG's +IC: the proportion is that of the constant columns."""

    name = "IC"

    @property
    def is_optimised(self) -> bool:
        return False

    def initialise_values(self, model: "Model", patterns: Patterns) -> Self:
        all_patterns = patterns.superset or patterns
        return self.replace(
            proportion=min(all_patterns.n_constant / all_patterns.n_sites, MAX_COUNTED_INVARIANT_PROPORTION)
        )
