"""Detecting whether residues are DNA, protein or multistate. Any other alphabet must be declared."""

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.sequences.alphabet import DNA, PROTEIN, Alphabet
from phyloem.sequences.multistate import MULTISTATE, STATE_SYMBOLS, get_multistate_alphabet, is_multistate

_SAMPLE_SIZE = 30_000
_MAX_SAMPLE_ROWS = 200
_MAX_SAMPLE_COLUMNS = 2000
# About a third of real amino acids are in _PROTEIN_ONLY, so 30 protein columns lack one with probability 1e-5.
_MIN_DNA_COLUMNS = 30
_MIN_NUCLEOTIDE_RUN = 100
_UNKNOWN = b"-?.~!XxNn"
_BASES = b"ACGTUacgtu"
_PROTEIN_ONLY = b"EFIJLPQZefijlpqz"


def _count_letter_classes(symbols: NDArray[np.uint8]) -> tuple[int, int, int]:
    """Count the known, the non-base and the protein-only residues among the first 30,000 or so known ones."""
    cells = symbols.ravel()
    n_known = n_not_bases = n_protein_only = 0
    for start in range(0, len(cells), _SAMPLE_SIZE):
        known = cells[start : start + _SAMPLE_SIZE].tobytes().translate(None, _UNKNOWN)
        not_bases = known.translate(None, _BASES)
        n_known += len(known)
        n_not_bases += len(not_bases)
        n_protein_only += len(not_bases) - len(not_bases.translate(None, _PROTEIN_ONLY))
        if n_known >= _SAMPLE_SIZE:
            break
    return n_known, n_not_bases, n_protein_only


def _has_protein_composition(n_known: int, n_not_bases: int, n_protein_only: int) -> bool:
    """The thresholds leave DNA with a few invalid letters as DNA, so that those letters are reported."""
    return n_not_bases > 0.1 * n_known and n_protein_only > 0.03 * n_known


def has_digit_states(symbols: NDArray[np.uint8]) -> bool:
    """Return whether a quarter of the first known `symbols` are digits. Position numbers among residues are fewer."""
    known = symbols.ravel()[:_SAMPLE_SIZE].tobytes().translate(None, _UNKNOWN)
    return len(known.translate(None, b"0123456789")) < 0.75 * len(known)


def find_multistate_alphabet(symbols: NDArray[np.uint8]) -> Alphabet:
    """Return the alphabet that ends with the highest state in `symbols`, or in a set among them."""
    is_used = np.bincount(symbols.ravel(), minlength=256) > 0
    is_used[: ord("Z")] |= np.pad(is_used[ord("a") : ord("z")], (ord("A"), 0))
    states = np.flatnonzero(is_used[list(MULTISTATE.symbol_bytes[:-1])] @ MULTISTATE.indicator[:-1])
    n_states = int(states.max(initial=1)) + 1
    if n_states > 10 and 2 * len(states) <= n_states:
        raise PhyloemError(
            f"The multistate characters have the symbols {''.join(STATE_SYMBOLS[state] for state in states)}, but "
            f"states run from 0 to 9 and then from A to V, so that would be {n_states} states. Number the states "
            "from 0, and give any DNA or protein columns their own partition."
        )
    return get_multistate_alphabet(n_states)


def detect_alphabet(symbols: NDArray[np.uint8]) -> Alphabet:
    """Return the alphabet of a whole alignment, from its ASCII symbols. It may be `MULTISTATE`."""
    if has_digit_states(symbols):
        return MULTISTATE
    n_known, n_not_bases, n_protein_only = _count_letter_classes(symbols)
    is_protein = _has_protein_composition(n_known, n_not_bases, n_protein_only) or n_not_bases > 0.75 * n_known
    return PROTEIN if is_protein else DNA


def detect_column_alphabet(
    symbols: NDArray[np.uint8], columns: NDArray[np.int64], declared: Alphabet | None, default: Alphabet
) -> Alphabet:
    """Return the alphabet that the symbols in `columns` prove; else `declared`; else the alignment's `default`."""
    sample = _sample_rows(symbols, columns[:: -(-len(columns) // _MAX_SAMPLE_COLUMNS)])
    if has_digit_states(sample):
        return next(filter(is_multistate, (declared, default)), MULTISTATE)
    n_known, n_not_bases, n_protein_only = _count_letter_classes(sample)
    n_filled_columns = np.count_nonzero(np.isin(sample, list(_UNKNOWN), invert=True).any(axis=0))
    if _has_protein_composition(n_known, n_not_bases, n_protein_only):
        return PROTEIN
    if n_known and n_protein_only <= 0.005 * n_known and (n_filled_columns >= _MIN_DNA_COLUMNS or default != PROTEIN):
        return DNA
    return declared or default


def find_nucleotide_run(protein_codes: NDArray[np.uint8], columns: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the longest run of `columns` with only A, C, G, T and N, or no columns if it is too short to be DNA."""
    sample = _sample_rows(protein_codes, columns)
    is_filled = (sample != PROTEIN.unknown_code).any(axis=0)
    is_nucleotide_code = np.array([label in "ACGTN-" for label in PROTEIN.labels])
    is_nucleotide = is_nucleotide_code[sample[:, is_filled]].all(axis=0)
    breaks = np.flatnonzero(np.r_[True, ~is_nucleotide, True])
    longest = np.diff(breaks).argmax()
    run = columns[is_filled][breaks[longest] : breaks[longest + 1] - 1]
    return run if len(run) >= _MIN_NUCLEOTIDE_RUN else run[:0]


def _sample_rows(matrix: NDArray[np.uint8], columns: NDArray[np.int64]) -> NDArray[np.uint8]:
    return matrix[:: -(-len(matrix) // _MAX_SAMPLE_ROWS)][:, columns]
