"""The site patterns of a sparse alignment, which are never stored as a matrix.

The ends of all missing runs divide the columns into *segments*. Each variable column is a pattern, and so are the
other columns of a segment that share a reference base. Patterns are sorted by reference base, segment and column, so
a missing run covers one range of each base's patterns. Two patterns may be equal; site repeats merge those.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phyloem.sequences.alphabet import DNA
from phyloem.sequences.patterns import Patterns
from phyloem.sequences.sparse_alignment import MISSING, Runs, SparseAlignment, count_coverage


@dataclass(frozen=True, eq=False)
class SparsePatterns(Patterns):
    """`codes` has a row for each sequence but no columns, and `pattern_indices` omits the masked columns.

    runs : the alignment's runs; a call's start is its pattern, and a missing run's limits are segments
    segment_offsets : (4, n_segments + 1), the first pattern of each reference base and segment
    bases : (n_patterns,), the reference base
    columns : (n_patterns,), the column of a variable pattern, and otherwise -1
    missing_counts : (n_patterns,), the number of sequences without a residue
    """

    runs: Runs = field(kw_only=True)
    segment_offsets: NDArray[np.int64] = field(kw_only=True)
    bases: NDArray[np.int64] = field(kw_only=True)
    columns: NDArray[np.int64] = field(kw_only=True)
    missing_counts: NDArray[np.int64] = field(kw_only=True)

    @classmethod
    def from_alignment(cls, alignment: SparseAlignment) -> "SparsePatterns":
        runs, n_columns = alignment.runs, alignment.n_columns
        is_missing = runs.codes >= MISSING
        is_boundary = np.zeros(n_columns + 1, bool)
        is_boundary[0] = is_boundary[runs.starts[is_missing]] = is_boundary[runs.ends[is_missing]] = True
        segments = is_boundary.cumsum(dtype=np.int32)
        n_segments = int(segments[-1]) + 1
        starts, ends = segments[runs.starts], segments[runs.ends]
        coverage = count_coverage(starts[is_missing], ends[is_missing], n_segments)
        # Segment 0 collects the constant columns in which nothing is missing.
        keys = np.where(coverage[segments[:-1]] > 0, segments[:-1], 0).astype(np.int64)
        variable = alignment.variable_columns
        keys[variable] = segments[variable]
        keys += alignment.reference.astype(np.int64) * n_segments
        keys *= n_columns + 1
        keys[variable] += variable + 1
        pattern_keys, weights = np.unique(keys[alignment.reference < 4], return_counts=True)
        column_patterns = np.searchsorted(pattern_keys, keys)
        groups, columns = np.divmod(pattern_keys, n_columns + 1)
        starts[~is_missing] = column_patterns[runs.starts[~is_missing]]
        return cls(
            np.empty((alignment.n_sequences, 0), np.uint8),
            weights.astype(float),
            column_patterns[alignment.reference < 4],
            DNA,
            runs=Runs(runs.offsets, starts, ends, runs.codes),
            segment_offsets=np.searchsorted(groups, np.arange(4)[:, None] * n_segments + np.arange(n_segments + 1)),
            bases=groups // n_segments,
            columns=columns - 1,
            missing_counts=coverage[groups % n_segments],
        )

    def get_codes(self, indices: NDArray[np.int64]) -> NDArray[np.uint8]:
        runs, codes = self.runs, np.empty((len(self.codes), len(indices)), np.uint8)
        is_missing, rows = runs.codes >= MISSING, runs.rows
        for base in np.unique(self.bases[indices]).tolist():
            columns, offsets = np.flatnonzero(self.bases[indices] == base), self.segment_offsets[base]
            starts = np.where(is_missing, offsets[runs.starts * is_missing], runs.starts)
            ends = np.where(is_missing, offsets[runs.ends], starts + 1)
            candidates = np.flatnonzero((starts <= indices[columns].max()) & (ends > indices[columns].min()))
            is_covered = (starts[candidates, None] <= indices[columns]) & (indices[columns] < ends[candidates, None])
            covering_runs, covered_columns = np.nonzero(is_covered)
            covering_runs, codes[:, columns] = candidates[covering_runs], base
            codes[rows[covering_runs], columns[covered_columns]] = np.minimum(runs.codes[covering_runs], MISSING)
        return codes

    @cached_property
    def code_counts(self) -> NDArray[np.int32]:
        is_call, n_patterns = self.runs.codes < MISSING, len(self.weights)
        cells = self.runs.starts[is_call].astype(np.int64) * DNA.n_codes + self.runs.codes[is_call]
        counts = np.bincount(cells, minlength=n_patterns * DNA.n_codes).reshape(n_patterns, -1).astype(np.int32)
        counts[:, MISSING] = self.missing_counts
        counts[np.arange(n_patterns), self.bases] = len(self.codes) - counts.sum(1)
        return counts
