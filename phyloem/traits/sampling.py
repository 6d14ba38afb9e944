"""Histories of a trait, sampled together with its rates, from which the intervals come.

Intervals that trusted the fitted model would be too narrow wherever some states or pairs of states are favoured, as
they are in most real data. So the sampler uses the general reversible model that contains both fitted ones: the rate
from i to j is ``scale * pair_factors[i, j] * state_factors[j]``. The factors have gamma priors of mean 1, whose shapes
are sampled too. All conditional distributions given a history are gamma; a Metropolis step on `scale`, with the
history integrated out, keeps the chain mixing where most transitions are hidden.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from phyloem.callbacks import Progress
from phyloem.substitution.catalogue import get_state_pairs
from phyloem.substitution.eigensystem import Array
from phyloem.traits.kernels import History, TraitData, sample_trait_history
from phyloem.traits.likelihood import TraitPosterior, build_eigensystem

Indices = NDArray[np.int64]
# The number of iterations is this budget over n_nodes * n_states**2, within the limits.
_OPERATION_BUDGET, _MIN_ITERATIONS, _MAX_ITERATIONS = 1e8, 60, 300
_HISTORIES_PER_ITERATION = 3
_PAIR_SHAPES, _STATE_SHAPES = np.geomspace(0.05, 20, 12), np.geomspace(1, 30, 8)
_MIN_FACTOR = 1e-4
# The likelihood stays positive at infinite rates. The prior is therefore proportional to ``scale**(shape - 1)`` times
# the probability of no transition during a dwell time in each state: a fraction of the mean branch length, but for all
# states together at most a fraction of the tree's length.
_PRIOR_SHAPE, _PRIOR_BRANCH_FRACTION, _MAX_PRIOR_TREE_FRACTION = 0.5, 0.5, 0.05


class SampledHistories(NamedTuple):
    """The transitions of all draws, in arrays of one length.

    fractions : each transition's position on the branch above its node, from 0 at the parent to 1
    is_necessary : False for a transition that could be shared with a sibling's if their polytomy were resolved
    hidden_counts : (n_draws,), the transitions less the branches whose ends differ
    """

    draws: Indices
    nodes: Indices
    old_states: Indices
    new_states: Indices
    fractions: Array
    is_necessary: NDArray[np.bool_]
    hidden_counts: Indices


def sample_histories(fitted: TraitPosterior, generator: np.random.Generator, progress: Progress) -> SampledHistories:
    """Run the Markov chain, starting from a history under the `fitted` equal-rate model."""
    data, n_states = fitted.data, len(fitted.root_probabilities)
    n_iterations = int(np.clip(_OPERATION_BUDGET / (len(data.parents) * n_states**2), _MIN_ITERATIONS, _MAX_ITERATIONS))
    chain, histories = _RateChain(data, n_states, fitted.eigensystem.matrix[0, 1], generator), []
    n_discarded = n_iterations // 5
    history = sample_history(chain.update_scale(), generator)
    for iteration in range(n_discarded + n_iterations):
        progress(iteration / (n_discarded + n_iterations), "Sampling histories")
        chain.update_rates(history)
        posterior = chain.update_scale()
        for _ in range(_HISTORIES_PER_ITERATION):
            histories.append(history := sample_history(posterior, generator))
    histories = histories[n_discarded * _HISTORIES_PER_ITERATION :]
    totals = np.array([len(history.fractions) for history in histories])
    visible = [_count_visible_transitions(data, history) for history in histories]
    nodes, old_states, new_states = np.concatenate([history.transitions for history in histories]).T
    fractions = np.concatenate([history.fractions for history in histories])
    draws = np.arange(len(totals)).repeat(totals)
    is_necessary = ~_find_shareable_transitions(data, draws, nodes, new_states)
    return SampledHistories(draws, nodes, old_states, new_states, fractions, is_necessary, totals - visible)


def _count_visible_transitions(data: TraitData, history: History) -> int:
    return int((history.node_states[1:] != history.node_states[data.parents[1:]]).sum())


def _find_shareable_transitions(data: TraitData, draws: Indices, nodes: Indices, new_states: Indices) -> NDArray:
    """Mark each first transition on a branch of a polytomy whose new state is that of an earlier sibling's first."""
    n_nodes, ancestors, is_contracted = len(data.parents), data.parents.tolist(), (data.lengths == 0).tolist()
    for node, parent in enumerate(ancestors):
        if parent > 0 and is_contracted[parent]:
            ancestors[node] = ancestors[parent]
    parents = np.maximum(ancestors, 0)
    is_polytomy = np.bincount(parents[data.lengths > 0], minlength=n_nodes) > 2
    is_shareable = (np.diff(draws * n_nodes + nodes, prepend=-1) != 0) & is_polytomy[parents[nodes]]
    indices = np.flatnonzero(is_shareable)
    keys = (draws[indices] * n_nodes + parents[nodes[indices]]) * (data.states.max() + 1) + new_states[indices]
    is_shareable[indices[np.unique(keys, return_index=True)[1]]] = False
    return is_shareable


def sample_history(posterior: TraitPosterior, generator: np.random.Generator) -> History:
    """Sample one complete history, given the tips and the rates of `posterior`."""
    data, matrix = posterior.data, posterior.eigensystem.matrix
    n_nodes, n_states, uniform_rate = len(data.parents), len(matrix), -matrix.diagonal().min()
    jump_matrix = np.maximum(np.eye(n_states) + matrix / uniform_rate, 0)
    max_mean = uniform_rate * data.lengths.max()
    backward_vectors = np.empty((int(max_mean + 10 * max_mean**0.5) + 30, n_states))
    capacity = int(2 * uniform_rate * data.lengths.sum()) + 4 * n_states + 50
    uniforms, node_states = generator.random(n_nodes + 2 * capacity), np.empty(n_nodes, np.int64)
    node_states[0] = _sample_index(posterior.root_probabilities, uniforms[0])
    while True:
        history = History(node_states, np.zeros(n_states), np.empty((capacity, 3), np.int64), np.empty(capacity))
        count = sample_trait_history(
            data, posterior.partials, jump_matrix, uniform_rate, uniforms, backward_vectors, history
        )
        if count >= 0:
            transitions, fractions = history.transitions[:count].copy(), history.fractions[:count].copy()
            return History(node_states, history.dwell, transitions, fractions)
        # Keeping the earlier variates leaves the distribution unchanged.
        uniforms, capacity = np.append(uniforms, generator.random(2 * capacity)), 2 * capacity


def _sample_index(weights: Array, uniform: float) -> int:
    cumulative = weights.cumsum()
    return int(cumulative.searchsorted(uniform * cumulative[-1], "right"))


class _RateChain:
    """The current rates of the Markov chain."""

    def __init__(self, data: TraitData, n_states: int, scale: float, generator: np.random.Generator) -> None:
        self.data, self.generator = data, generator
        self.pair_factors, self.state_factors = 1 - np.eye(n_states), np.ones(n_states)
        tree_fraction = _PRIOR_BRANCH_FRACTION / (2 * (data.states >= 0).sum())
        self.prior_dwell = data.lengths.sum() * min(tree_fraction, _MAX_PRIOR_TREE_FRACTION / n_states)
        self.scale, self.step_size = min(scale, 1 / (self.prior_dwell * (n_states - 1))), 0.0

    def update_rates(self, history: History) -> None:
        """Sample the factors and the scale from their conditional distributions."""
        n_states, dwell = len(self.state_factors), history.dwell + self.prior_dwell
        keys = history.transitions[:, 1] * n_states + history.transitions[:, 2]
        counts = np.bincount(keys, minlength=n_states**2).reshape(n_states, n_states)
        if n_states > 2:
            pairs, exposures = get_state_pairs(n_states), self.scale * np.outer(dwell, self.state_factors)
            factors = self._sample_factors((counts + counts.T)[pairs], (exposures + exposures.T)[pairs], _PAIR_SHAPES)
            self.pair_factors[pairs] = self.pair_factors[pairs[::-1]] = factors
        state_exposures = dwell @ self.pair_factors
        self.state_factors = self._sample_factors(counts.sum(0), self.scale * state_exposures, _STATE_SHAPES)
        exposure = state_exposures @ self.state_factors
        self.scale = self.generator.gamma(_PRIOR_SHAPE + len(keys)) / exposure
        self.step_size = 3 / np.sqrt(1 + _count_visible_transitions(self.data, history))

    def update_scale(self) -> TraitPosterior:
        """Make a Metropolis step on the logarithm of the scale, and return the posterior under the resulting rates."""
        eigensystem = build_eigensystem(self.scale * self.pair_factors * self.state_factors, self.state_factors)
        ratio = np.exp(self.step_size * self.generator.normal())
        scaled = replace(eigensystem, matrix=ratio * eigensystem.matrix, eigenvalues=ratio * eigensystem.eigenvalues)
        current = TraitPosterior(self.data, eigensystem)
        log_prior_ratio = _PRIOR_SHAPE * np.log(ratio) + self.prior_dwell * eigensystem.matrix.trace() * (ratio - 1)
        proposed = TraitPosterior(self.data, scaled)
        if proposed.log_likelihood - current.log_likelihood + log_prior_ratio < -self.generator.exponential():
            return current
        self.scale *= ratio
        return proposed

    def _sample_factors(self, counts: Indices, exposures: Array, shapes: Array) -> Array:
        """Sample one of `shapes` with the factors integrated out, then the factor of each Poisson count."""
        grid, is_positive = shapes[:, None], counts > 0
        log_likelihoods = (gammaln(grid + counts[is_positive]) - gammaln(grid)).sum(1) - counts.sum() * np.log(shapes)
        log_likelihoods -= ((grid + counts) * np.log1p(exposures / grid)).sum(1)
        shape = shapes[_sample_index(np.exp(log_likelihoods - log_likelihoods.max()), self.generator.random())]
        return np.maximum(self.generator.gamma(shape + counts) / (shape + exposures), _MIN_FACTOR)


def compute_count_quantiles(histories: SampledHistories, keys: Indices, n_keys: int) -> Array:
    """(n_keys, 2): the 2.5% and 97.5% quantiles over draws of the number of transitions with each of `keys`.

    The lower one counts only the transitions that remain however polytomies are resolved.
    """
    n_draws, quantiles = len(histories.hidden_counts), np.zeros((n_keys, 2))
    is_frequent = np.bincount(keys, minlength=n_keys) >= 0.02 * n_draws  # both quantiles of the others are 0
    rows, is_counted = is_frequent.cumsum() - 1, is_frequent[keys]
    cells = rows[keys[is_counted]] * n_draws + histories.draws[is_counted]
    for side, side_cells in enumerate((cells[histories.is_necessary[is_counted]], cells)):
        counts = np.bincount(side_cells, minlength=is_frequent.sum() * n_draws).reshape(-1, n_draws)
        quantiles[is_frequent, side] = compute_quantiles(counts)[:, side]
    return quantiles


def compute_quantiles(counts: Indices) -> Indices:
    """Return the 2.5% and 97.5% order statistics along the last axis."""
    rank = int(0.025 * counts.shape[-1])
    return np.sort(counts)[..., [rank, -1 - rank]]
