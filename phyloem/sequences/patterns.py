"""Site patterns: an alignment's distinct columns, with their counts."""

import random
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phyloem.sequences.alignment import Alignment
from phyloem.sequences.alphabet import Alphabet


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct columns of an alignment or partition.

    codes : (n_sequences, n_patterns)
    weights : (n_patterns,), the number of columns with each pattern
    pattern_indices : (n_columns,), the pattern of each column
    superset : the patterns of all sequences, after `select_sequences`
    unmasked : the patterns before `mask_constant_sites`
    """

    codes: NDArray[np.uint8]
    weights: NDArray[np.float64]
    pattern_indices: NDArray[np.int64]
    alphabet: Alphabet
    superset: "Patterns | None" = None
    unmasked: "Patterns | None" = None

    @property
    def n_sites(self) -> int:
        return round(self.weights.sum())

    @cached_property
    def code_counts(self) -> NDArray[np.int32]:
        """(n_patterns, n_codes): the number of sequences with each code."""
        from phyloem.sequences.pattern_kernels import count_codes

        code_counts = np.zeros((len(self.weights), self.alphabet.n_codes), np.int32)
        count_codes(self.codes, code_counts)
        return code_counts

    @cached_property
    def constant_states(self) -> NDArray[np.bool_]:
        """(n_patterns, n_states): whether every residue of the pattern allows the state."""
        return self.code_counts @ (1 - self.alphabet.indicator) == 0

    @property
    def n_constant(self) -> int:
        """The number of columns in which every residue allows one same state, excluding all-unknown columns."""
        observed = self.code_counts[:, -1] < len(self.codes)
        return round(self.weights[self.constant_states.any(1) & observed].sum())

    @property
    def state_counts(self) -> NDArray[np.float64]:
        """(n_states,): the number of unambiguous residues in each state."""
        if self.superset:
            return self.superset.state_counts
        return (self.weights @ self.code_counts)[: self.alphabet.n_states]

    def get_codes(self, indices: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Return the (n_sequences, len(indices)) codes of the patterns `indices`."""
        return self.codes.take(indices, axis=1)

    def add_constant_sites(self, counts: NDArray[np.float64]) -> "Patterns":
        """Return the patterns with ``counts[state]`` more constant columns of each state."""
        states = np.flatnonzero(counts).astype(np.uint8)
        codes = np.hstack([self.codes, np.tile(states, (len(self.codes), 1))])
        return Patterns(codes, np.r_[self.weights, counts[states]], self.pattern_indices, self.alphabet)

    def mask_constant_sites(self) -> "Patterns":
        """Return the patterns with every constant column set to unknown, which preserves `pattern_indices`."""
        if not self.n_constant:
            return self
        codes = np.where(self.constant_states.any(1), np.uint8(self.alphabet.unknown_code), self.codes)
        return replace(self, codes=codes, superset=self.superset and self.superset.mask_constant_sites(), unmasked=self)

    def select_sequences(self, rows: NDArray[np.int64]) -> "Patterns":
        """Return the patterns of the sequences `rows`, with the `state_counts` of all sequences."""
        return Patterns(self.codes[rows], self.weights, self.pattern_indices, self.alphabet, self)


def compress_patterns(alignment: Alignment, columns: NDArray[np.int64] | None = None) -> Patterns:
    """Return the patterns of `columns` (default: all), which must share an alphabet, in order of first occurrence."""
    from phyloem.sequences.pattern_kernels import are_columns_equal, hash_columns

    if columns is not None:
        alignment = alignment.select_columns(columns)
    alphabet, codes = alignment.alphabet, np.require(alignment.codes, requirements=["C", "W"])
    generator = random.Random(0)  # numpy.random is slow to import
    while True:
        # Columns are grouped by a hash and then compared, so a collision only costs a retry.
        hashes = np.zeros(codes.shape[1], np.uint64)
        hash_columns(codes, np.frombuffer(generator.randbytes(8 * len(codes)), np.uint64).copy(), hashes)
        _, first_columns, group_indices = np.unique(hashes, return_index=True, return_inverse=True)
        repeated_columns = np.flatnonzero(first_columns[group_indices] != np.arange(len(group_indices)))
        if are_columns_equal(codes, repeated_columns, first_columns[group_indices[repeated_columns]]):
            break
    distinct_columns = np.sort(first_columns)
    pattern_indices = np.searchsorted(distinct_columns, first_columns)[group_indices]
    distinct_codes = codes.take(distinct_columns, axis=1) if len(repeated_columns) else codes
    return Patterns(distinct_codes, np.bincount(pattern_indices).astype(float), pattern_indices, alphabet)
