"""MCMC for the first-order marginal model under the Dirac-Laplace prior.

Linearising the curve gives the likelihood in closed form. Moves are proposed from the linear model at the
current state, which scores all candidates in one pass, and are accepted on the marginal likelihood itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import log, pi

import numpy as np
from numpy.typing import NDArray

from phyloem.growth_curves.model import compute_mean_information
from phyloem.growth_curves.problem import SLAB_VARIANCE, SelectionProblem, Support, build_design
from phyloem.growth_curves.refit import Estimate
from phyloem.jit import kernel
from phyloem.variable_selection.spike_slab import Array

Linearisation = Callable[[Array, Array], Array]  # the signature of CurveModel.linearise_curve

SPARSITY_EXPONENT = 1.1  # the fraction of non-zero effects is Beta(1, n_entries ** SPARSITY_EXPONENT)
SWAPS_PER_SWEEP = 2
MIN_LOG_DELETION_PROBABILITY = log(0.1)  # a lower bound on the probability of proposing a deletion


@dataclass(frozen=True, eq=False)
class ChainState:
    """One state of a chain.

    effects : (q, p), sparse; products, weighted : as in `CurveModel.integrate_random_effects`
    """

    effects: Array
    means: Array
    shared: Array
    factor: Array
    variance: float
    products: Array
    log_likelihood: float
    weighted: Array


@kernel
def _regress_candidates(candidates: Array, weights: Array, weighted_residuals: Array, sums: Array) -> None:
    """Fill `sums` (2, p) with each candidate's weighted sum of squares and its product with `weighted_residuals`."""
    for candidate in range(len(candidates)):
        square, product = 0.0, 0.0
        for i in range(candidates.shape[1]):
            square += candidates[candidate, i] ** 2 * weights[i]
            product += candidates[candidate, i] * weighted_residuals[i]
        sums[0, candidate], sums[1, candidate] = square, product


def linearise_at_modes(estimate: Estimate) -> Linearisation:
    """Linearise once, at the individuals' own fitted values.

    Linearised at its mean, a precisely measured individual far from that mean fits badly, and any
    covariate that happens to move the mean towards it seems to have an effect.
    """
    products, modes, centre = estimate.posterior.products, estimate.posterior.modes, estimate.population.shared

    def shift_products(means: Array, shared: Array) -> Array:
        shift = np.empty((len(products) - 1, modes.shape[1]))
        shift[: len(modes)], shift[len(modes) :] = means - modes, (shared - centre)[:, None]
        shifted = products.copy()
        shifted[:, -1] -= np.einsum("abi,bi->ai", products[:, :-1], shift)
        shifted[-1, -1] -= np.einsum("ai,ai->i", shifted[:-1, -1], shift)
        shifted[-1] = shifted[:, -1]
        return shifted

    return shift_products


def _compute_normal_log_density(value: float, mean: float, precision: float) -> float:
    return 0.5 * (log(precision / (2 * pi)) - precision * (value - mean) ** 2)


class MarkovChain:
    """One chain, started from least squares on `support`."""

    def __init__(
        self, problem: SelectionProblem, linearisation: Linearisation, support: Support, rng: np.random.Generator
    ) -> None:
        self.problem, self.model, self.rng = problem, problem.model, rng
        self.candidates, self.linearisation = problem.adjusted_candidates, linearisation
        self.laplace_rates = np.sqrt(2 / SLAB_VARIANCE) / problem.scale
        self.traces: list[Array] = []
        self.supports: list[NDArray[np.int64]] = []

        base, n = problem.null_fit, self.model.data.n_individuals
        design = build_design(self.model, problem.fixed, self.candidates, support)
        coefficients = design.regress_values(base.posterior_means)
        effects = np.zeros((self.model.n_random, len(self.candidates)))
        for entry, value in zip(support, coefficients[len(coefficients) - len(support) :], strict=True):
            effects[entry] = value
        means = design.compute_means(coefficients)
        residuals = base.posterior_means - means
        covariance = residuals @ residuals.T / n + 0.01 * np.diag(problem.scale**2)
        start = design.unpack_vector(design.pack_vector(coefficients, base.population.shared, covariance, 1.0))
        self.state = self._build_state(effects, means, start.shared, start.factor, base.population.variance)

    def _build_state(self, effects: Array, means: Array, shared: Array, factor: Array, variance: float) -> ChainState:
        products = self.linearisation(means, shared)
        integrated = self.model.integrate_random_effects(products, factor, variance)
        return ChainState(effects, means, shared, factor, variance, products, *integrated)

    def _replace_effects(self, m: int, changes: dict[int, float]) -> ChainState:
        """The current state with some effects on parameter m set to other values."""
        old = self.state
        effects, means = old.effects.copy(), old.means.copy()
        for candidate, value in changes.items():
            means[m] += (value - effects[m, candidate]) * self.candidates[candidate]
            effects[m, candidate] = value
        return self._build_state(effects, means, old.shared, old.factor, old.variance)

    def _accept_or_reject(self, new: ChainState, log_ratio: float) -> bool:
        accepted = new.log_likelihood - self.state.log_likelihood + log_ratio > -self.rng.exponential()
        if accepted:
            self.state = new
        return bool(accepted)

    def _compute_slab_log_density(self, m: int, value: Array | float) -> Array:
        return log(self.laplace_rates[m] / 2) - self.laplace_rates[m] * np.abs(value)

    def _compute_entry_log_odds(self, other_count: int) -> float:
        """The prior odds of one more effect."""
        total = self.problem.n_entries
        return log((other_count + 1) / (total**SPARSITY_EXPONENT + total - other_count - 1))

    def _compute_conditionals(
        self, state: ChainState, m: int, excluded: int | None = None
    ) -> tuple[Array, Array, Array]:
        """Each effect's mean, precision and log Bayes factor in the linear model, given all the others.

        The candidate `excluded` is first removed from the model.
        """
        weights, weighted_residuals, current_effects = state.weighted[m, m], state.weighted[m, -1], state.effects[m]
        if excluded is not None:
            weighted_residuals = weighted_residuals + weights * self.candidates[excluded] * current_effects[excluded]
        sums = np.empty((2, len(current_effects)))
        _regress_candidates(self.candidates, weights, weighted_residuals, sums)
        precision = sums[0] + self.laplace_rates[m] ** 2 / 2
        mean = (sums[1] + (sums[0] * current_effects if excluded is None else 0)) / precision
        return (
            mean,
            precision,
            self._compute_slab_log_density(m, mean) + 0.5 * (mean**2 * precision - np.log(precision / (2 * pi))),
        )

    def _compute_flip_proposals(self, state: ChainState, m: int) -> tuple[Array, Array, Array]:
        """Each effect's proposal, and the log probability of proposing its addition or deletion."""
        mean, precision, log_bayes_factors = self._compute_conditionals(state, m)
        active, size = state.effects[m] != 0, int(np.count_nonzero(state.effects))
        log_flip_probabilities = log_bayes_factors + self._compute_entry_log_odds(min(size, self.problem.n_entries - 1))
        if size:
            log_flip_probabilities[active] = np.maximum(
                -log_bayes_factors[active] - self._compute_entry_log_odds(size - 1), MIN_LOG_DELETION_PROBABILITY
            )
        return mean, precision, np.minimum(log_flip_probabilities, 0)

    def update_inclusions(self, m: int) -> None:
        """Visit every candidate in random order. The likelihood is evaluated only for proposed changes."""
        order = self.rng.permutation(len(self.candidates))
        log_uniforms = -self.rng.standard_exponential(len(order))
        mean, precision, log_flip_probabilities = self._compute_flip_proposals(self.state, m)
        while (proposed := np.flatnonzero(log_uniforms < log_flip_probabilities[order])).size:
            candidate = int(order[proposed[0]])
            order, log_uniforms = order[proposed[0] + 1 :], log_uniforms[proposed[0] + 1 :]
            value, size = self.state.effects[m, candidate], int(np.count_nonzero(self.state.effects))
            adding = value == 0
            if adding:
                value = mean[candidate] + self.rng.normal() / np.sqrt(precision[candidate])
            new = self._replace_effects(m, {candidate: value if adding else 0.0})
            if not np.isfinite(new.log_likelihood):
                continue
            reverse = self._compute_flip_proposals(new, m)
            proposal_mean, proposal_precision = (mean, precision) if adding else reverse[:2]
            log_ratio = self._compute_entry_log_odds(size if adding else size - 1) + self._compute_slab_log_density(
                m, value
            )
            log_ratio -= _compute_normal_log_density(value, proposal_mean[candidate], proposal_precision[candidate])
            if self._accept_or_reject(
                new, (log_ratio if adding else -log_ratio) + reverse[2][candidate] - log_flip_probabilities[candidate]
            ):
                mean, precision, log_flip_probabilities = reverse

    def _compute_swap_proposals(self, state: ChainState, m: int, removed: int) -> tuple[Array, Array, Array]:
        mean, precision, log_bayes_factors = self._compute_conditionals(state, m, removed)
        is_retained = state.effects[m] != 0
        is_retained[removed] = False
        log_bayes_factors[is_retained] = -np.inf
        log_bayes_factors -= log_bayes_factors.max()
        return mean, precision, log_bayes_factors - log(np.exp(np.maximum(log_bayes_factors, -100)).sum())

    def swap_effect(self) -> None:
        """Transfer one effect to a candidate sampled by its Bayes factor, to mix over linked markers."""
        active = np.flatnonzero(self.state.effects)
        if not active.size:
            return
        m, removed = divmod(int(active[self.rng.integers(active.size)]), len(self.candidates))
        mean, precision, log_probabilities = self._compute_swap_proposals(self.state, m, removed)
        cumulative = np.exp(log_probabilities).cumsum()
        added = int(np.searchsorted(cumulative, self.rng.random() * cumulative[-1], side="right"))
        if added == removed:
            return
        old = self.state.effects[m, removed]
        value = mean[added] + self.rng.normal() / np.sqrt(precision[added])
        forward = log_probabilities[added] + _compute_normal_log_density(value, mean[added], precision[added])
        new = self._replace_effects(m, {removed: 0.0, added: value})
        if np.isfinite(new.log_likelihood):
            mean, precision, log_probabilities = self._compute_swap_proposals(new, m, added)
            reverse = log_probabilities[removed] + _compute_normal_log_density(old, mean[removed], precision[removed])
            self._accept_or_reject(new, self.laplace_rates[m] * (abs(old) - abs(value)) + reverse - forward)

    def update_means(self) -> None:
        """Move all coefficients and shared parameters part of the way towards a draw from the linear model."""
        old, q = self.state, self.model.n_random
        active = np.nonzero(old.effects)
        design = build_design(self.model, self.problem.fixed, self.candidates, zip(*active, strict=True))
        columns, targets = design.with_shared
        k, fixed_count = len(design.targets), q * len(self.problem.fixed)
        ridge = 1e-6 / self.model.parameter_scales[targets] ** 2
        ridge[fixed_count:k] = self.laplace_rates[active[0]] ** 2 / 2
        step_size = (1.0, 1.0, 0.3, 0.03)[self.rng.integers(4)]
        noise_scale = np.sqrt(step_size * (2 - step_size))

        def compute_proposal(state: ChainState) -> tuple[Array, Array]:
            gradient, information = compute_mean_information(state.weighted, columns, targets)
            root = np.asarray(np.linalg.cholesky(information + np.diag(ridge)), float)
            return root, step_size * np.linalg.solve(root, gradient)

        try:
            root, drift = compute_proposal(old)
            noise = self.rng.normal(size=len(targets))
            step = np.linalg.solve(root.T, drift + noise_scale * noise)
            effects = old.effects.copy()
            effects[active] += step[fixed_count:k]
            means = old.means + design.compute_means(step[:k])
            new = self._build_state(effects, means, old.shared + step[k:], old.factor, old.variance)
            reverse_root, reverse_drift = compute_proposal(new)
        except np.linalg.LinAlgError:
            return
        reverse_noise = (reverse_root.T @ step + reverse_drift) / noise_scale
        ratio = np.log(reverse_root.diagonal() / root.diagonal()).sum()
        ratio += self.laplace_rates[active[0]] @ (np.abs(old.effects[active]) - np.abs(effects[active]))
        self._accept_or_reject(new, ratio + 0.5 * (noise @ noise - reverse_noise @ reverse_noise))

    def _compute_variance_log_prior(self, factor: Array, variance: float) -> float:
        """Inverse Wishart and inverse gamma densities, with the Jacobians of the multiplicative moves."""
        q, ratio = self.model.n_random, self.problem.null_fit.population.variance / variance
        powers = -np.ones(q) if self.model.diagonal else -1.0 - 2 * np.arange(q)
        # A smaller scale would concentrate the prior at zero, where the likelihood is flat.
        trace = (np.linalg.inv(factor) ** 2 @ self.problem.min_resolvable_variance).sum()
        return powers @ np.log(factor.diagonal()) + 0.5 * (log(ratio) - ratio - trace)

    def update_variances(self) -> None:
        """Random walks that scale or shear the covariance's Cholesky factor, and scale the residual variance."""
        q, data = self.model.n_random, self.model.data
        moves = [(m, k) for m in range(q) for k in range(m if self.model.diagonal else 0, m + 1)]
        prior = self._compute_variance_log_prior(self.state.factor, self.state.variance)
        for move in [*moves, *moves, None]:
            old, step = self.state, self.rng.normal()
            factor, variance = old.factor.copy(), old.variance
            if move is None:
                variance *= np.exp(3.4 * step / np.sqrt(data.n_observations))
            else:
                # Noisy measurements widen the posterior of the covariance, and then long steps mix better.
                step *= (1.7, 1.7, 5.0)[self.rng.integers(3)] / np.sqrt(data.n_individuals)
                m, k = move
                factor[:, k] += factor[:, m] * (np.expm1(step) if m == k else 1.4 * step)
            log_likelihood, weighted = self.model.integrate_random_effects(old.products, factor, variance)
            new = replace(old, factor=factor, variance=variance, log_likelihood=log_likelihood, weighted=weighted)
            new_prior = self._compute_variance_log_prior(factor, variance)
            if self._accept_or_reject(new, new_prior - prior):
                prior = new_prior

    def run_sweeps(self, sweeps: int) -> None:
        with np.errstate(all="ignore"):
            for _ in range(sweeps):
                for m in range(self.model.n_random):
                    self.update_inclusions(m)
                for _ in range(SWAPS_PER_SWEEP):
                    self.swap_effect()
                self.update_means()
                self.update_variances()
                state = self.state
                self.supports.append(np.flatnonzero(state.effects))
                log_variances = np.log([*(state.factor**2).sum(1), state.variance])
                self.traces.append(
                    np.array([state.log_likelihood, *state.means.mean(1), *state.shared, *log_variances])
                )
