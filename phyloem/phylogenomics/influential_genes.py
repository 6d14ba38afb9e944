"""Genes whose tree has a branch too long for incomplete lineage sorting, and which decide a branch of the species tree.

A large log-likelihood difference alone is no evidence of a bad gene: under the coalescent, most genes say little about
a short branch, and a few say a hundred times more. A paralogue or a contaminant differs from those in its tree, where
it adds a branch much longer than any that the other genes add.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from phyloem.phylogenomics.quartets import normalise_split
from phyloem.phylogenomics.supermatrix import Supermatrix
from phyloem.trees.splits import list_clades
from phyloem.trees.tree import Tree

Array = NDArray[np.float64]
# A gene's branch may be this many times as long as in the species tree, plus this many standard errors, with no excess.
LENGTH_TOLERANCE, STANDARD_ERROR_TOLERANCE = 1.5, 2.0
# An outlier's excess is this many times the mean of the next largest ones plus `_REFERENCE_FLOOR`, which is in mean
# branch lengths of the species tree. Both are calibrated with studies/species_tree.py.
MIN_OUTLIER_RATIO, _REFERENCE_FLOOR = 2.4, 0.6
# Among few genes the next largest excesses are often near 0 by chance, so the floor is at least this over their number.
_FLOOR_TIMES_GENE_COUNT = 12.0
MIN_GENE_COUNT, MAX_OUTLIER_FRACTION = 5, 0.2
_MIN_REFERENCE_COUNT, _MAX_REFERENCE_COUNT = 3, 10
# Outliers are influential if leaving them out changes a branch's summed difference by this factor, or changes its sign.
MIN_INFLUENCE_FACTOR = 2.0
# Even where the resolutions tie, a gene is named only if it contributes this much log-likelihood, and this fraction of
# the largest outlier's contribution.
MIN_CONTRIBUTION, MIN_RELATIVE_CONTRIBUTION = 2.0, 0.2


def compute_excess_lengths(species_tree: Tree, gene_trees: Sequence[Tree], supermatrix: Supermatrix) -> Array:
    """Return (2, n_genes): the most by which an inner, and a terminal, branch exceeds that in `species_tree`.

    The species tree is pruned to the gene's taxa and scaled to its rate; a branch that it lacks has length 0. The
    unit is the species tree's mean branch length.
    """
    names = supermatrix.alignment.names
    species_clades, excesses = list_clades(species_tree, names), []
    for tree, locus in zip(gene_trees, supermatrix.loci, strict=True):
        clades, site_count = list_clades(tree, names), len(locus.columns)
        gene_splits = _sum_split_lengths(clades, tree.lengths, clades[0])
        species_splits = _sum_split_lengths(species_clades, species_tree.lengths, clades[0])
        lengths = np.array(list(gene_splits.values()))
        expected = np.array([species_splits.get(split, 0.0) for split in gene_splits])
        species_total = sum(species_splits.values()) + 1e-12
        longest = (lengths - LENGTH_TOLERANCE * expected * lengths.sum() / species_total).argmax()
        rate = (lengths.sum() - lengths[longest] + 1 / site_count) / (species_total - expected[longest])
        lower_limits = lengths - STANDARD_ERROR_TOLERANCE * (lengths / site_count) ** 0.5
        is_inner = np.array([1 < split.bit_count() < clades[0].bit_count() - 1 for split in gene_splits])
        excess = lower_limits / rate - LENGTH_TOLERANCE * expected
        excesses.append([excess[is_inner].max(initial=0), excess[~is_inner].max(initial=0)])
    return np.transpose(excesses) / (species_tree.lengths[1:].sum() / (2 * len(names) - 3) + 1e-12)


def _sum_split_lengths(clades: Sequence[int], lengths: Array, taxa: int) -> dict[int, float]:
    """Return the length of each branch of the unrooted tree, pruned to `taxa`."""
    split_lengths: dict[int, float] = {}
    for clade, length in zip(clades[1:], lengths[1:].tolist(), strict=True):
        if split := normalise_split(clade & taxa, taxa):
            split_lengths[split] = split_lengths.get(split, 0.0) + length
    return split_lengths


def find_outliers(excesses: Array) -> NDArray[np.bool_]:
    """Compare each of `excesses` with the next smaller ones only, so that several outliers do not mask each other."""
    if len(excesses) < MIN_GENE_COUNT:
        return np.zeros(len(excesses), bool)
    descending, max_outlier_count = np.sort(excesses)[::-1], int(MAX_OUTLIER_FRACTION * len(excesses))
    reference_count = min(max(max_outlier_count, _MIN_REFERENCE_COUNT), _MAX_REFERENCE_COUNT)
    floor = max(_REFERENCE_FLOOR, _FLOOR_TIMES_GENE_COUNT / len(excesses))
    outlying = [
        excess
        for rank, excess in enumerate(descending[:max_outlier_count], 1)
        if excess > MIN_OUTLIER_RATIO * (descending[rank : rank + reference_count].mean() + floor)
    ]
    return excesses >= min(outlying, default=np.inf)


def find_influential_genes(gene_differences: Array, is_outlier: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return (n_quartets, n_genes): the outliers that together decide each branch, in one direction or the other.

    gene_differences : as in `ResolutionTable`
    """
    totals, is_influential = gene_differences.sum(2), np.zeros(gene_differences.shape, bool)
    largest = abs(gene_differences * is_outlier).max(2, keepdims=True)
    min_contributions = np.maximum(MIN_CONTRIBUTION, MIN_RELATIVE_CONTRIBUTION * largest)
    for sign in (-1, 1):
        contributions = np.maximum(sign * gene_differences, 0) * is_outlier
        remainders = totals - sign * contributions.sum(2)
        smaller, larger = np.sort([abs(totals), abs(remainders)], axis=0)
        is_decided = (totals * remainders < 0) | (larger > MIN_INFLUENCE_FACTOR * smaller)
        is_influential |= is_decided[..., None] & (contributions > min_contributions)
    return np.logical_or(is_influential[:, 0], is_influential[:, 1])
