"""Cheap checks for sequences that would distort a fit: nearly empty, disjoint, reversed or of deviant composition."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_kernel
from phyloem.sequences.alphabet import DNA, PROTEIN
from phyloem.sequences.codons import CodonAlphabet
from phyloem.sequences.patterns import Patterns

Rows = NDArray[np.int64]
# A larger alignment is summarised from an evenly spaced sample of its columns.
_MAX_CELLS, _MIN_SAMPLE_SIZE = 4_000_000, 1000
# A deviant composition differs from the median by this total variation distance, and by this multiple of the
# median sequence's distance, at this family-wise significance level.
MIN_COMPOSITION_DISTANCE, MIN_COMPOSITION_RATIO, COMPOSITION_LEVEL = 0.04, 3.0, 0.01
# Aligned to unrelated text, a sequence differs from the consensus in at least this fraction of its residues.
MIN_REVERSED_MISMATCH = 0.15
_N_SCREENED_SEQUENCES, _MAX_QUERY_LENGTH = 8, 5000


class SequenceSummary(NamedTuple):
    """Of one partition's sampled columns.

    state_counts : (n_sequences, n_states); residue_counts : (n_sequences,), with the partial ambiguities
    mismatch_counts : (n_sequences,), the unambiguous residues that differ from their column's commonest
    """

    patterns: Patterns
    state_counts: NDArray[np.float64]
    residue_counts: NDArray[np.float64]
    mismatch_counts: NDArray[np.float64]
    n_columns: int


def summarise_sequences(data: Sequence[Patterns]) -> list[SequenceSummary]:
    n_sequences, n_patterns = len(data[0].codes), sum(len(patterns.weights) for patterns in data)
    # An odd stride that is not a multiple of 3 samples the codon positions equally.
    stride = n_patterns // max(_MAX_CELLS // n_sequences, _MIN_SAMPLE_SIZE) + 1
    stride += stride % 3 == 0
    summaries = []
    for patterns in data:
        weights, n_states = np.bincount(patterns.pattern_indices[::stride]), patterns.alphabet.n_states
        sample = np.flatnonzero(weights)
        consensus = patterns.code_counts[sample, :n_states].argmax(1)
        counts = np.zeros((n_sequences, 2, patterns.alphabet.n_codes), np.int64)
        _count_row_codes(
            np.require(patterns.codes, requirements=["C", "W"]), sample, weights[sample], consensus, counts
        )
        totals, mismatch_counts = counts.sum(1, float), counts[:, 1, :n_states].sum(1, float)
        summaries.append(
            SequenceSummary(patterns, totals[:, :n_states], totals[:, :-1].sum(1), mismatch_counts, int(weights.sum()))
        )
    return summaries


@lean_kernel
def _count_row_codes(codes: NDArray, sample: NDArray, weights: NDArray, consensus: NDArray, counts: NDArray) -> None:
    """counts : (n_sequences, 2, n_codes), the residues that equal `consensus` and those that do not."""
    for row in range(len(codes)):
        for index in range(len(sample)):
            code = codes[row, sample[index]]
            counts[row, np.int64(code != consensus[index]), code] += weights[index]


def find_sparse_sequences(summaries: Sequence[SequenceSummary]) -> NDArray[np.bool_]:
    """Flag the sequences with under half as many residues as the median sequence."""
    residue_counts = np.sum([summary.residue_counts for summary in summaries], 0)
    return residue_counts < np.sort(residue_counts)[len(residue_counts) // 2] / 2


def find_disjoint_sequences(data: Sequence[Patterns], has_residues: NDArray[np.bool_]) -> Rows:
    """Return the sequences with residues that no chain of shared columns connects to the best covered column."""
    best = min(data, key=lambda patterns: patterns.code_counts[:, -1].min())
    is_reached = best.codes[:, best.code_counts[:, -1].argmin()] != best.alphabet.unknown_code
    frontier = np.flatnonzero(is_reached)
    while len(remaining := np.flatnonzero(has_residues & ~is_reached)) and len(frontier):
        is_connected = np.zeros(len(remaining), bool)
        for patterns in data:
            unknown_code = patterns.alphabet.unknown_code
            is_covered = patterns.codes[frontier].min(0) != unknown_code
            is_connected |= ((patterns.codes[remaining] != unknown_code) & is_covered).any(1)
        frontier = remaining[is_connected]
        is_reached[frontier] = True
    return remaining


def find_deviant_compositions(summaries: Sequence[SequenceSummary], is_tested: NDArray[np.bool_]) -> Rows:
    """Return the tested sequences whose composition is an outlier. Each partition has its own expected composition."""
    is_deviant = np.zeros(len(is_tested), bool)
    for alphabet in (DNA, PROTEIN) if is_tested.sum() > 2 else ():
        tables = [summary.state_counts[is_tested] for summary in summaries if summary.patterns.alphabet == alphabet]
        if not tables:
            continue
        observed = np.sum(tables, 0)
        expected = sum(np.outer(table.sum(1), table.sum(0) / max(table.sum(), 1)) for table in tables)
        sizes = np.maximum(observed.sum(1, keepdims=True), 1)
        deviations = (observed - expected) / sizes
        deviations -= np.median(deviations, 0)  # the pooled composition includes the outliers
        distances = abs(deviations).sum(1) / 2
        is_outlier = distances > max(MIN_COMPOSITION_DISTANCE, MIN_COMPOSITION_RATIO * np.median(distances))
        if not is_outlier.any():
            continue
        from scipy.special import chdtrc  # slow to import

        p_values = chdtrc(alphabet.n_states - 1, ((deviations * sizes) ** 2 / (expected + 0.5)).sum(1))
        is_deviant[is_tested] |= is_outlier & (p_values < COMPOSITION_LEVEL / len(p_values))
    return np.flatnonzero(is_deviant)


def find_reversed_sequences(summary: SequenceSummary) -> Rows:
    """Return the DNA or codon sequences that share more words with a central one after reversal than before.

    Reversal is with or without the complement. If the most distant sequences are all forward, the rest are not tested.
    """
    patterns, sizes = summary.patterns, summary.state_counts.sum(1)
    mismatches = summary.mismatch_counts / np.maximum(sizes, 1)
    is_codon = isinstance(patterns.alphabet, CodonAlphabet)
    if not (patterns.alphabet == DNA or is_codon) or mismatches.max() < MIN_REVERSED_MISMATCH:
        return np.zeros(0, np.int64)

    def get_bases(row: int) -> NDArray[np.int64]:
        codes = patterns.codes[row].take(patterns.pattern_indices)
        if isinstance(patterns.alphabet, CodonAlphabet):
            codes = patterns.alphabet.bases[codes].ravel()
        return codes[codes < DNA.n_states].astype(np.int64)

    reference = get_bases(int((sizes - 2 * summary.mismatch_counts).argmax()))
    word_length = 4 + int(np.log2(len(reference) + 1) / 2 + 1)  # a random word matches with probability below 4**-4
    reference_words = np.sort(_encode_words(reference, word_length))
    if not len(reference_words):
        return np.zeros(0, np.int64)

    def count_shared_words(bases: NDArray[np.int64]) -> int:
        words = _encode_words(bases, word_length)
        is_shared = reference_words.take(np.searchsorted(reference_words, words), mode="clip") == words
        return len(set(words[is_shared].tolist()))  # a repeat counts once

    def is_reversed(row: int) -> bool:
        bases = get_bases(row)[:_MAX_QUERY_LENGTH]
        reverse_count = max(count_shared_words(bases[::-1]), count_shared_words(3 - bases[::-1]))
        return reverse_count > 20 + 0.02 * len(bases) and reverse_count > 5 * count_shared_words(bases)

    candidates = np.argsort(-mismatches)[: np.count_nonzero(mismatches >= MIN_REVERSED_MISMATCH)].tolist()
    if not any(map(is_reversed, candidates[:_N_SCREENED_SEQUENCES])):
        return np.zeros(0, np.int64)
    return np.flatnonzero(list(map(is_reversed, range(len(sizes)))))


def _encode_words(bases: NDArray[np.int64], word_length: int) -> NDArray[np.int64]:
    """Return each run of `word_length` bases as a number in base 4."""
    return np.convolve(bases, 4 ** np.arange(word_length), "valid") if len(bases) >= word_length else bases[:0]
