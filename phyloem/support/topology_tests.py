"""Tests among candidate trees (KH, SH, AU and expected likelihood weights) by resampling their log-likelihoods."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtr, ndtri, softmax

from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood
from phyloem.sequences.patterns import Patterns
from phyloem.support.replicates import resample_weights

N_REPLICATES = 50_000
# A replicate is a sum of blocks that each resample a tenth of the columns, drawn from a pool of this many.
N_POOLED_BLOCKS, BLOCKS_PER_ALIGNMENT = 10_000, 10
AU_BLOCK_COUNTS = range(5, 15)
# The AU fit needs three scales at which a tree both wins and loses this many replicates.
MIN_AU_COUNT = 10
# Trees whose log-likelihood difference and its standard error are both below this are the same hypothesis.
EQUIVALENCE_TOLERANCE = 0.1
MAX_BATCH_CELLS = 2_000_000


def compute_pattern_log_likelihoods(problem: PartitionedLikelihood, parameters: Parameters) -> list[NDArray]:
    """Return each partition's (n_patterns,) log-likelihoods."""
    partitions = zip(problem.likelihoods, parameters.models, parameters.build_processes(), strict=True)
    return [
        likelihood.compute_pattern_log_likelihoods(process, ascertained=model.ascertained)
        for likelihood, model, process in partitions
    ]


def compute_topology_tests(
    partition_patterns: Sequence[Patterns], log_likelihoods: Sequence[NDArray], generator: np.random.Generator
) -> dict[str, NDArray[np.float64]]:
    """Return `p_au`, `p_sh`, `p_kh`, `elw` and `bootstrap_proportion` for each tree.

    log_likelihoods : for each partition, (n_patterns, n_trees). Columns are resampled within partitions.

    Equivalent trees, such as two resolutions of a zero-length branch, get equal p-values and share their weight.
    """
    weights, stacked = np.hstack([patterns.weights for patterns in partition_patterns]), np.vstack(log_likelihoods)
    representatives, groups = _group_equivalent_trees(weights, stacked)
    observed = weights @ stacked[:, representatives]
    observed -= observed.max()
    blocks = sum(
        _resample_blocks(patterns, values[:, representatives] - values[:, representatives[:1]], generator)
        for patterns, values in zip(partition_patterns, log_likelihoods, strict=True)
    )
    blocks -= np.mean(blocks, axis=0)
    deviations, win_counts = np.zeros((N_REPLICATES, len(observed)), np.float32), []
    for n_blocks in range(1, AU_BLOCK_COUNTS.stop):
        deviations += blocks[generator.integers(N_POOLED_BLOCKS, size=N_REPLICATES)]
        if n_blocks in AU_BLOCK_COUNTS:
            winners = (deviations + observed * (n_blocks / BLOCKS_PER_ALIGNMENT)).argmax(1)
            win_counts.append(np.bincount(winners, minlength=len(observed)))
        if n_blocks == BLOCKS_PER_ALIGNMENT:
            statistics = _compute_single_scale_tests(observed, deviations)
            statistics["bootstrap_proportion"] = win_counts[-1] / N_REPLICATES
    statistics["p_au"] = np.array(list(map(_compute_au_p_value, np.transpose(win_counts))))
    group_sizes = np.bincount(groups)
    return {
        key: (values if key.startswith("p_") else values / group_sizes)[groups] for key, values in statistics.items()
    }


def _group_equivalent_trees(weights: NDArray, log_likelihoods: NDArray) -> tuple[list[int], NDArray[np.int64]]:
    """Return the most likely tree of each group, the best first, and each tree's group."""
    totals = weights @ log_likelihoods
    representatives: list[int] = []
    groups = np.empty(len(totals), np.int64)
    for tree in np.argsort(-totals, kind="stable").tolist():
        equivalent_groups = (
            group
            for group, other in enumerate(representatives)
            if totals[other] - totals[tree] < EQUIVALENCE_TOLERANCE
            and weights @ (log_likelihoods[:, other] - log_likelihoods[:, tree]) ** 2 < EQUIVALENCE_TOLERANCE**2
        )
        groups[tree] = next(equivalent_groups, len(representatives))
        if groups[tree] == len(representatives):
            representatives.append(tree)
    return representatives, groups


def _resample_blocks(patterns: Patterns, values: NDArray, generator: np.random.Generator) -> NDArray[np.float64]:
    """Return (N_POOLED_BLOCKS, n_trees) sums of `values` over a resampled tenth of the partition's columns."""
    block_size = patterns.n_sites / BLOCKS_PER_ALIGNMENT
    n_draws, batch_size = max(round(block_size), 1), max(MAX_BATCH_CELLS // len(patterns.weights), 1)
    batch_sizes = np.diff([*range(0, N_POOLED_BLOCKS, batch_size), N_POOLED_BLOCKS])
    sums = np.vstack([resample_weights(patterns, size, generator, n_draws) @ values for size in batch_sizes])
    return sums * (block_size / n_draws) ** 0.5  # corrects the variance for the rounding of `n_draws`


def _compute_single_scale_tests(observed: NDArray, deviations: NDArray) -> dict[str, NDArray[np.float64]]:
    """Test trees in descending order of `observed`. KH compares each with the first, and the first with the second."""
    comparators = np.zeros(len(observed), int)
    comparators[0] = len(observed) > 1
    return {
        "p_kh": (deviations[:, comparators] - deviations >= observed[comparators] - observed).mean(0),
        "p_sh": (deviations.max(1, keepdims=True) - deviations >= -observed).mean(0),
        "elw": softmax(deviations + observed, axis=1).mean(0),
    }


def _compute_au_p_value(win_counts: NDArray[np.int64]) -> float:
    """Fit P(win at scale r) = Phi(-(d sqrt(r) + c / sqrt(r))) by Fisher scoring, and return Phi(c - d).

    d is the signed distance to the boundary of the region in which the tree is best, and c its curvature.
    """
    proportions = win_counts / N_REPLICATES
    if np.count_nonzero(np.minimum(win_counts, N_REPLICATES - win_counts) >= MIN_AU_COUNT) < 3:
        return float(proportions[AU_BLOCK_COUNTS.index(BLOCKS_PER_ALIGNMENT)])
    scales = np.sqrt(np.array(AU_BLOCK_COUNTS) / BLOCKS_PER_ALIGNMENT)
    design, probits = -np.column_stack([scales, 1 / scales]), ndtri((win_counts + 0.5) / (N_REPLICATES + 1))
    for _ in range(10):
        density = np.exp(-(probits**2) / 2) / np.sqrt(2 * np.pi)
        weights = density * np.exp(-(log_ndtr(probits) + log_ndtr(-probits)) / 2)
        response = probits + (proportions - ndtr(probits)) / density
        distance, curvature = np.linalg.lstsq(design * weights[:, None], response * weights, rcond=None)[0]
        probits = np.clip(design @ (distance, curvature), -7, 7)
    return float(ndtr(curvature - distance))
