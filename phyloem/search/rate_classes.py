"""Approximations of a mixture of rates, which make scoring a move several times cheaper.

Both rest on each pattern's posterior over the rate categories on the current tree. With many tips that posterior is
narrow, so moves rank almost as they do under the whole mixture.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Process
from phyloem.search.vectors import WIDTH

CLASS_COUNT = 8
MIN_CATEGORY_POSTERIOR = 0.02


class RateClasses(NamedTuple):
    """A partition's patterns in order of their mean rate, and the run of whole blocks to which each rate applies.

    pattern_order : (n_patterns,), the pattern indices
    block_ranges : (n_classes, 2), the first and the end block of each class; neither column decreases
    rates : (n_classes,)
    is_mixture : the classes are the model's categories, with their weights; otherwise each block is in one class
    """

    pattern_order: NDArray[np.int64]
    block_ranges: NDArray[np.int64]
    rates: NDArray[np.float64]
    is_mixture: bool


# Takes the (n_patterns, n_categories) posteriors, the categories' rates and the patterns' weights.
RateApproximation = Callable[[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]], RateClasses]


def assign_mean_rates(posteriors: NDArray, category_rates: NDArray, weights: NDArray) -> RateClasses:
    """Give each pattern one of `CLASS_COUNT` rates, near its posterior mean."""
    pattern_rates = posteriors @ category_rates
    pattern_order = np.argsort(pattern_rates, kind="stable")
    sorted_rates, weights = pattern_rates[pattern_order], weights[pattern_order] + 1e-9
    # Equal steps of this measure minimise the squared error of sqrt(rate), which stabilises a Poisson variance.
    block_values = np.sqrt(sorted_rates[::WIDTH])
    measure = np.cumsum(np.diff(block_values, prepend=block_values[0]) ** (2 / 3))
    block_starts = np.searchsorted(measure, np.linspace(0, measure[-1], CLASS_COUNT + 1))
    block_starts[-1] = len(measure)
    class_indices = np.repeat(np.arange(CLASS_COUNT), np.diff(block_starts) * WIDTH)[: len(weights)]
    class_weights = np.bincount(class_indices, weights, CLASS_COUNT)
    rates = np.bincount(class_indices, weights * sorted_rates, CLASS_COUNT) / np.maximum(class_weights, 1e-300)
    return RateClasses(pattern_order, np.column_stack([block_starts[:-1], block_starts[1:]]), rates, False)


def omit_unlikely_categories(posteriors: NDArray, category_rates: NDArray, _: NDArray) -> RateClasses:
    """Keep the mixture, but apply each category only to the blocks in which a pattern is likely to belong to it."""
    pattern_order = np.argsort(posteriors @ category_rates, kind="stable")
    is_likely = posteriors >= MIN_CATEGORY_POSTERIOR * posteriors.max(1, keepdims=True)
    is_needed = np.logical_or.reduceat(is_likely[pattern_order], np.arange(0, len(posteriors), WIDTH))
    blocks = np.arange(len(is_needed))[:, None]
    ends = np.maximum.accumulate(((blocks + 1) * is_needed).max(0))
    starts = np.minimum.accumulate(np.where(is_needed, blocks, ends).min(0)[::-1])[::-1]
    return RateClasses(pattern_order, np.column_stack([starts, ends]), category_rates, True)


def compute_category_posteriors(likelihood: Likelihood, process: Process, ascertained: bool) -> NDArray[np.float64]:
    """Return (n_patterns, n_categories). If `ascertained`, rows for the constant columns follow."""
    posteriors = np.empty((len(likelihood.patterns.weights), len(process.rates)))
    for chunk, chunk_posteriors in likelihood.map_passes(lambda result: (result.chunk, result.posteriors), process):
        posteriors[chunk.patterns] = chunk_posteriors
    return np.vstack([posteriors, likelihood.run_constant_pruning(process).posteriors]) if ascertained else posteriors
