"""Detection of alignments whose columns were selected for varying (SNPs), and their ascertainment correction.

Under any distribution of site rates, the numbers of columns with 0, 1 and 2 substitutions obey Chao's inequality,
``2 n0 n2 >= n1**2``, with equality for equal rates. Selection for variable columns violates it: too few columns are
constant, or, if samples were removed afterwards, too few are hit twice. The test uses parsimony scores, so the
decision does not depend on the substitution model.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from phyloem.estimation.parsimony_counts import count_parsimony_changes
from phyloem.estimation.partitioned_likelihood import Array, Parameters, PartitionedLikelihood
from phyloem.sequences.alphabet import DNA, PROTEIN
from phyloem.sequences.multistate import is_multistate
from phyloem.sequences.patterns import Patterns
from phyloem.substitution.blocks import Role
from phyloem.substitution.model import Model

SNP_ALPHABETS = (DNA, PROTEIN)
# With a larger share of constant columns, a matrix was not compiled from variable characters.
MAX_CONSTANT_SHARE = 0.25
# A violation is significant if its log-likelihood ratio exceeds this.
MIN_LOG_LIKELIHOOD_RATIO = 7.0
# Only this fraction of each lower bound is required, so that a small effect in a long alignment is not significant.
BOUND_MARGIN = 0.75
# A column is tested if it has this fraction of the residues of a well covered column.
_MIN_RELATIVE_COVERAGE = 0.8
SNP_WARNING = (
    "Too few columns are constant or multiply hit for a complete alignment, so this one is treated as SNPs: the model "
    "corrects for ascertainment bias (+ASC) and uses only the variable columns. If the number of removed columns is "
    'known, `constant_sites` is more precise. `ascertainment="off"` disables the correction.'
)
MULTISTATE_WARNING = (
    "Few or no multistate characters are constant, so the model corrects for their being chosen to vary (+ASC) and "
    'uses only the variable ones. `ascertainment="off"` disables the correction.'
)


class _Evidence(NamedTuple):
    """Additive over partitions.

    histogram : (4,), the columns with a parsimony score of 0, 1, 2 and more
    pair_counts : (n_states, n_states), the columns that hold exactly these two states
    coverage, min_constant_count : weighted by the columns: the fraction of sequences with a residue, and the
        probability of a constant column among unrelated sequences
    """

    histogram: Array
    branch_changes: Array
    pair_counts: Array
    coverage: Array
    min_constant_count: Array


def correct_ascertainment(
    problem: PartitionedLikelihood, start: Parameters, is_correctable: Sequence[bool]
) -> tuple[PartitionedLikelihood, Parameters, tuple[str, ...]]:
    """Give +ASC to each correctable partition of SNPs, and drop its constant columns. Also return the warning."""
    if not any(is_correctable):
        return problem, start, ()
    data = [likelihood.patterns.unmasked or likelihood.patterns for likelihood in problem.likelihoods]
    is_corrected = detect_snps(data, problem.likelihoods[0].children) | [model.ascertained for model in start.models]
    is_corrected &= is_correctable
    if not is_corrected.any():
        return problem, start, ()
    models = tuple(_add_correction(m) if flag else m for m, flag in zip(start.models, is_corrected, strict=True))
    corrected_alphabets = [patterns.alphabet for patterns, flag in zip(data, is_corrected, strict=True) if flag]
    warnings = (MULTISTATE_WARNING if is_multistate(alphabet) else SNP_WARNING for alphabet in corrected_alphabets)
    return problem.apply_ascertainment(models), replace(start, models=models), tuple(dict.fromkeys(warnings))


def _add_correction(model: Model) -> Model:
    """Invariant sites cannot occur among variable columns, so +I is removed."""
    blocks = {role: block for role, block in model.blocks.items() if role != Role.INVARIANT_SITES}
    return model.replace(blocks=blocks, ascertained=True)


def detect_snps(data: Sequence[Patterns], children: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return whether each partition's columns were selected for varying, on the tree `children` of a `Topology`."""
    is_snps = np.array(
        [is_multistate(item.alphabet) and item.n_constant <= MAX_CONSTANT_SHARE * item.n_sites for item in data]
    )
    for alphabet in SNP_ALPHABETS:
        indices = [index for index, patterns in enumerate(data) if patterns.alphabet == alphabet]
        evidence = [_collect_evidence(data[index], children) for index in indices]
        is_snps[indices] = [_violates_bounds(item, children) for item in evidence]
        pooled = _Evidence(*(np.sum(values, 0) for values in zip(*evidence, strict=True))) if evidence[1:] else None
        if pooled and _violates_bounds(pooled, children):
            # A partition takes the pooled result, unless it has significantly more constant columns.
            constant_share = pooled.histogram[0] / pooled.histogram.sum()
            for index, (histogram, *_) in zip(indices, evidence, strict=True):
                excess = histogram[0] - constant_share * histogram.sum()
                is_snps[index] |= excess <= 0 or not _is_significant(histogram[0], histogram.sum(), constant_share)
    return is_snps & [not patterns.constant_states.any(1).all() for patterns in data]


def _collect_evidence(patterns: Patterns, children: NDArray[np.int64]) -> _Evidence:
    n_sequences, state_counts = len(patterns.codes), patterns.code_counts[:, : patterns.alphabet.n_states]
    residue_counts = state_counts.sum(1)
    column_counts = np.bincount(residue_counts, patterns.weights).cumsum()
    well_covered_count = np.searchsorted(column_counts, 0.9 * column_counts[-1])
    weights = patterns.weights * (residue_counts >= max(_MIN_RELATIVE_COVERAGE * well_covered_count, 2))
    histogram, branch_changes, fraction = count_parsimony_changes(patterns, children, weights)
    weights *= fraction
    has_state = state_counts > 0
    is_biallelic = has_state.sum(1) == 2
    pair_counts = (has_state[is_biallelic].T * weights[is_biallelic]) @ has_state[is_biallelic]
    np.fill_diagonal(pair_counts, 0)
    totals = weights @ state_counts
    chance_probability = ((totals / max(totals.sum(), 1)) ** well_covered_count).sum()
    return _Evidence(
        np.append(histogram[:3], histogram[3:].sum()),
        branch_changes,
        pair_counts,
        weights @ residue_counts / n_sequences,
        weights.sum() * chance_probability,
    )


def _violates_bounds(evidence: _Evidence, children: NDArray[np.int64]) -> bool:
    n_columns, n_constant = evidence.histogram.sum(), evidence.histogram[0]
    if n_constant >= n_columns:
        return False
    # With two or three sequences second hits are invisible, but even unrelated sequences share some columns.
    min_share = BOUND_MARGIN * float(evidence.min_constant_count) / n_columns
    if n_constant < min_share * n_columns and _is_significant(n_constant, n_columns, min_share):
        return True
    counts = evidence.histogram[:3]
    return _violates_chao_bound(counts, BOUND_MARGIN) and _violates_chao_bound(
        counts, BOUND_MARGIN * _estimate_visibility(evidence, children)
    )


def _is_significant(count: float, size: float, probability: float) -> bool:
    """Binomial likelihood-ratio test of `count` successes in `size` trials."""
    ratio = rel_entr(count, size * probability) + rel_entr(size - count, size * (1 - probability))
    return bool(ratio > MIN_LOG_LIKELIHOOD_RATIO)


def _violates_chao_bound(counts: Array, factor: float) -> bool:
    """Likelihood-ratio test of ``2 n0 n2 >= factor * n1**2``, for the means of the three `counts`."""
    n0, n1, n2 = counts.tolist()
    # The constrained estimate is (n0 + shift, n1 - 2 shift, n2 + shift), where the shift solves a quadratic equation.
    a, b, c = 2 - 4 * factor, 2 * (n0 + n2) + 4 * factor * n1, 2 * n0 * n2 - factor * n1**2
    if c >= 0:
        return False
    shift = -2 * c / (b + max(b * b - 4 * a * c, 0) ** 0.5)
    return bool(rel_entr(counts, counts + shift * np.array([1, -2, 1])).sum() > MIN_LOG_LIKELIHOOD_RATIO)


def _estimate_visibility(evidence: _Evidence, children: NDArray[np.int64]) -> float:
    """Return a low estimate of the probability that two substitutions in one column have a parsimony score of 2.

    They do not if they are on one branch, or if they give the same state on adjacent branches. Branches count as
    adjacent across inner branches with at most one change, since a tree search can join any two of those.
    """
    changes, n_columns, n_tips = evidence.branch_changes.copy(), evidence.histogram.sum(), len(children) + 1
    # Merge the two branches at the root into the one that leads to a tip, if one does.
    kept, merged = np.sort(children[-1])
    changes[kept], changes[merged] = changes[kept] + changes[merged], 0
    if merged < n_tips or not changes.any():
        return 0.0
    odds = changes / np.maximum(n_columns - changes, 1)
    shares, is_collapsed = odds / odds.sum(), (changes <= 1) & (np.arange(len(changes)) >= n_tips)
    upper_cluster, lower_cluster = list(range(len(changes))), list(range(len(changes)))
    for node, pair in zip(range(len(changes) - 1, n_tips - 1, -1), children[::-1].tolist(), strict=True):
        for child in pair:
            upper_cluster[child] = lower_cluster[node]
            lower_cluster[child] = lower_cluster[node] if is_collapsed[child] else child
    cluster_shares = np.bincount(upper_cluster + lower_cluster, np.r_[shares, shares * ~is_collapsed])
    same_branch = shares @ shares
    adjacent = cluster_shares @ cluster_shares - same_branch - shares**2 @ ~is_collapsed
    pair_counts = evidence.pair_counts
    same_state = ((pair_counts**2).sum(1) / np.maximum(pair_counts.sum(1), 1e-9)).sum() / max(pair_counts.sum(), 1e-9)
    visibility = 1 - same_branch - adjacent * (1 + same_state) / 2
    return max(float(visibility * evidence.coverage) / n_columns, 0.0)
