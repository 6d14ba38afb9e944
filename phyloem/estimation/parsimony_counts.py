"""Fitch parsimony on a fixed topology: a model-free count of substitutions, for checking a fit's inputs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_kernel
from phyloem.sequences.patterns import Patterns

Array = NDArray[np.float64]
MAX_STATES = 64
# Above this many (node, variable pattern) cells, an evenly spaced sample of the patterns is scored.
_MAX_CELLS, _MIN_SAMPLE_SIZE, _BLOCK_SIZE = 10_000_000, 1000, 64


class ParsimonyCounts(NamedTuple):
    """The counts in a fraction `sampled_fraction` of the columns.

    histogram : the number of columns with each score; it has at least three entries
    branch_changes : (n_nodes,), the changes on each branch in one most parsimonious history
    """

    histogram: Array
    branch_changes: Array
    sampled_fraction: float

    @property
    def total(self) -> float:
        """The score of all columns."""
        return float(self.branch_changes.sum()) / self.sampled_fraction


def count_parsimony_changes(patterns: Patterns, children: NDArray[np.int64], weights: Array) -> ParsimonyCounts:
    """Score `patterns`, with these `weights`, on the binary tree `children` of a `Topology`."""
    n_nodes, is_constant = 2 * len(children) + 1, patterns.constant_states.any(1)
    variable = np.flatnonzero(~is_constant & (weights > 0))
    sample = variable[:: len(variable) // max(_MAX_CELLS // n_nodes, _MIN_SAMPLE_SIZE) + 1].copy()
    sampled_fraction = weights[sample].sum() / weights[variable].sum() if len(variable) else 1.0
    scores, branch_changes = score_patterns(patterns, children, sample, weights[sample])
    histogram = np.bincount(scores, weights[sample], 3).astype(float)
    histogram[0] = weights[is_constant].sum() * sampled_fraction
    return ParsimonyCounts(histogram, branch_changes, sampled_fraction)


def score_patterns(
    patterns: Patterns, children: NDArray[np.int64], sample: NDArray[np.int64], weights: Array
) -> tuple[NDArray[np.int64], Array]:
    """Return the score of each pattern in `sample`, and the changes on each branch summed with these `weights`."""
    n_nodes, bits = 2 * len(children) + 1, np.uint64(1) << np.arange(patterns.alphabet.n_states, dtype=np.uint64)
    state_sets = patterns.alphabet.indicator.astype(np.uint64) @ bits
    scores, branch_changes = np.zeros(len(sample), np.int64), np.zeros(n_nodes)
    workspace = np.empty((n_nodes, _BLOCK_SIZE), np.uint64)
    codes = np.require(patterns.codes, requirements=["C", "W"])
    _run_fitch(codes, sample, weights, state_sets, children, workspace, scores, branch_changes)
    return scores, branch_changes


@lean_kernel
def _run_fitch(
    codes: NDArray,
    sample: NDArray,
    weights: NDArray,
    state_sets: NDArray,
    children: NDArray,
    sets: NDArray,
    scores: NDArray,
    branch_changes: NDArray,
) -> None:
    """Add the changes in the patterns `sample` to `scores` and `branch_changes`. `sets` is a workspace of bit sets."""
    n_tips, root = len(codes), len(sets) - 1
    for start in range(0, len(sample), sets.shape[1]):
        size = min(sets.shape[1], len(sample) - start)
        for tip in range(n_tips):
            for index in range(size):
                sets[tip, index] = state_sets[codes[tip, sample[start + index]]]
        for node in range(n_tips, root + 1):
            left, right = children[node - n_tips, 0], children[node - n_tips, 1]
            for index in range(size):
                shared = sets[left, index] & sets[right, index]
                sets[node, index] = shared if shared else sets[left, index] | sets[right, index]
        for index in range(size):
            sets[root, index] &= ~(sets[root, index] - np.uint64(1))  # keep the lowest bit
        for node in range(root, n_tips - 1, -1):
            for side in range(2):
                child = children[node - n_tips, side]
                for index in range(size):
                    if sets[child, index] & sets[node, index]:
                        sets[child, index] = sets[node, index]
                    else:
                        sets[child, index] &= ~(sets[child, index] - np.uint64(1))
                        scores[start + index] += 1
                        branch_changes[child] += weights[start + index]
