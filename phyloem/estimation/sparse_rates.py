"""Site rates in the limit of short branches, where a column's number of substitutions is a Poisson variable."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood
from phyloem.substitution.rate_heterogeneity import FreeRates

EM_ITERATIONS = 300
# Close to 1, so that no posterior underflows at a column with under 5,000 substitutions.
_PROBE_RATES = np.array([0.95, 1.0, 1.05])
_MIN_VALUE = 1e-6


class PoissonMixture(NamedTuple):
    """rates, weights : (n_categories,); gain : the log-likelihood less that of a single rate."""

    rates: NDArray
    weights: NDArray
    gain: float

    @classmethod
    def from_counts(
        cls, counts: NDArray, exposures: NDArray, column_counts: NDArray, n_categories: int
    ) -> "PoissonMixture":
        """Fit by EM to groups of `column_counts` columns. A column's mean count is its rate times its exposure."""
        mean_rate = max(float(column_counts @ counts / (column_counts @ exposures)), _MIN_VALUE)
        rates = np.geomspace(mean_rate / 2, max(2 * mean_rate, counts.max() / exposures.max() / 2), n_categories)
        weights = 1 / rates / (1 / rates).sum()
        for _ in range(EM_ITERATIONS):
            posteriors = cls(rates, weights, 0.0).compute_posteriors(counts, exposures)[0] * column_counts
            weights = np.maximum(posteriors.sum(1), _MIN_VALUE) / column_counts.sum()
            rates = np.maximum(posteriors @ counts / (posteriors @ exposures + 1e-300), 1e-3 * mean_rate)
        log_likelihoods = cls(rates, weights, 0.0).compute_posteriors(counts, exposures)[1]
        gains = log_likelihoods - counts * np.log(mean_rate) + mean_rate * exposures
        return cls(rates, weights, float(column_counts @ gains))

    def compute_posteriors(self, counts: NDArray, exposures: NDArray) -> tuple[NDArray, NDArray]:
        """Return the (n_categories, n_counts) posteriors, and the log-likelihoods without their constant terms."""
        rates = self.rates[:, None]
        log_joints = np.log(self.weights)[:, None] + np.log(rates) * counts - rates * exposures
        log_likelihoods = np.logaddexp.reduce(log_joints)
        return np.exp(log_joints - log_likelihoods), log_likelihoods


def estimate_free_rates(problem: PartitionedLikelihood, parameters: Parameters, n_categories: int) -> PoissonMixture:
    """Approximate the optimal free rates for the lengths and the matrix of `parameters`, from one postorder pass.

    At rate r, a column's log-likelihood is count * log(r) - exposure * r + constant, so three rates determine it.
    """
    likelihood = problem.likelihoods[0]
    site_rates = FreeRates(_PROBE_RATES, np.full(3, 1 / 3), is_estimated=False)
    probe = parameters.models[0].remove_rate_heterogeneity().with_blocks(site_rates)
    process = replace(parameters, models=(probe,)).build_process(0)
    passes = likelihood.map_passes(lambda pruning_pass: (pruning_pass.posteriors, pruning_pass.chunk.weights), process)
    posteriors, weights = map(np.concatenate, zip(*passes, strict=True))
    design = np.column_stack([np.log(process.rates), -process.rates, np.ones(3)])
    counts, exposures, _ = np.maximum(np.linalg.solve(design, np.log(posteriors.T + 1e-300)), _MIN_VALUE)
    # Similar patterns are merged, so that the cost of EM does not depend on their number.
    bins = np.unique(np.rint(counts) * 1000 + np.rint(8 * np.log(exposures)), return_inverse=True)[1]
    column_counts = np.bincount(bins, weights)
    counts, exposures = (np.bincount(bins, weights * values) / column_counts for values in (counts, exposures))
    return PoissonMixture.from_counts(counts, exposures, column_counts, n_categories)
