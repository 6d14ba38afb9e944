"""The state of the clock's Markov chain, and its likelihood.

A branch's count is Poisson with mean m = rate x sites x duration. Under a relaxed clock that mean is itself gamma
distributed with variance a m + b m^2, so the count is negative binomial. The additive dispersion a describes a rate
that fluctuates along a branch and averages out; the multiplicative b, a rate that differs between whole branches.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.dating.clock_tree import Array, ClockTree, Indices, get_sibling
from phyloem.dating.coalescent import Lineages
from phyloem.jit import lean_kernel, lean_subroutine

# Indices of `Chain.values`. The first two index `Priors.dispersions`. ROUGHNESS is the standard deviation of
# the change in log population size over the whole tree. The steps are half-widths of proposals on a log scale.
VARIATION, MIXTURE, RATE, ROUGHNESS, RATE_STEP, SCALE_STEP = range(6)
# Further factors of a rising factorial come from Stirling's series.
_MAX_FACTORS = 8
# The rate, and the additive and multiplicative dispersions.
Clock = tuple[float, float, float]


class Priors(NamedTuple):
    """What is constant in a chain.

    date_ranges : (n_tips, 2)
    dispersions : (n_variations, n_mixtures, 2) the additive and the multiplicative dispersion
    dispersion_log_priors : (n_variations, n_mixtures)
    log_rate_mean, log_rate_precision : a normal prior; precision 0 gives the density rate^-1/2, and infinity a constant
    polytomy_nodes : the inner nodes, sorted by polytomy
    polytomy_ranges : (n_nodes, 2), the slice of `polytomy_nodes` with each inner node's polytomy
    """

    date_ranges: Array
    dispersions: Array
    dispersion_log_priors: Array
    log_rate_mean: float
    log_rate_precision: float
    keep_root: bool
    polytomy_nodes: Indices
    polytomy_ranges: Indices


class Chain(NamedTuple):
    """The state besides the tree and the coalescent. The fields after `random_state` are scratch arrays.

    log_likelihoods : of the branch above each node; the two nodes at the root have the same
    """

    lineages: Lineages
    log_likelihoods: Array
    values: Array
    random_state: NDArray[np.uint64]
    proposal: Lineages
    proposed_log_likelihoods: Array
    order: Indices
    node_counts: Array
    bin_values: Array


@lean_subroutine
def draw_uniform(state: NDArray[np.uint64]) -> float:
    """Return a variate in (0, 1) by SplitMix64, since a lean kernel cannot call NumPy's generators."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52


@lean_subroutine
def should_accept(state: NDArray[np.uint64], log_ratio: float) -> bool:
    if log_ratio >= 0:
        return True
    uniform = draw_uniform(state)
    return uniform < 1 + log_ratio or uniform < math.exp(log_ratio)


@lean_subroutine
def get_clock(chain: Chain, priors: Priors) -> Clock:
    variation, mixture = int(chain.values[VARIATION]), int(chain.values[MIXTURE])
    return chain.values[RATE], priors.dispersions[variation, mixture, 0], priors.dispersions[variation, mixture, 1]


@lean_subroutine
def compute_duration(tree: ClockTree, dates: Array, node: int) -> float:
    """Return the duration of the unrooted tree's branch above `node`."""
    parent = tree.parents[node]
    duration = dates[node] - dates[parent]
    return duration + dates[get_sibling(tree, node)] - dates[parent] if parent == len(dates) - 1 else duration


@lean_kernel
def compute_log_probability(count: float, mean: float, additive: float, multiplicative: float) -> float:
    """Return the log probability of the integer `count`, plus log(count!)."""
    scale = additive + multiplicative * mean
    if additive + multiplicative == 0:
        return (count * math.log(mean) if count else 0.0) - mean
    shape = mean / scale
    result = -(count + shape) * math.log(1 + scale)
    if count:
        product = mean
        for index in range(1, min(int(count), _MAX_FACTORS)):
            product *= mean + index * scale
        result += math.log(product)
    if count > _MAX_FACTORS:
        start, end = shape + _MAX_FACTORS, shape + count
        result += (end - start) * (math.log(end * scale) - 1) + (start - 0.5) * math.log(end / start)
        result += (1 / end - 1 / start) / 12
    return result


@lean_subroutine
def score_branch(tree: ClockTree, node: int, duration: float, clock: Clock) -> float:
    return compute_log_probability(tree.counts[node], clock[0] * tree.site_counts[node] * duration, clock[1], clock[2])


@lean_subroutine
def score_proposal(tree: ClockTree, chain: Chain, dates: Array, clock: Clock) -> float:
    """Fill `chain.proposed_log_likelihoods`, and return the change in their sum."""
    proposed, change = chain.proposed_log_likelihoods, 0.0
    for node in range(len(dates) - 1):
        proposed[node] = score_branch(tree, node, compute_duration(tree, dates, node), clock)
        change += proposed[node] - chain.log_likelihoods[node]
    repeated_node = tree.children[len(dates) - 1, 1]
    return change - (proposed[repeated_node] - chain.log_likelihoods[repeated_node])


@lean_subroutine
def accept_proposal(chain: Chain) -> None:
    for node in range(len(chain.log_likelihoods)):
        chain.log_likelihoods[node] = chain.proposed_log_likelihoods[node]
