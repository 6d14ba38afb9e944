"""Reading an alignment together with its partitions, so that each partition is encoded in its own alphabet."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from phyloem.errors import PhyloemError
from phyloem.formats.alignments import AlignmentLike, get_alphabet, read_alignment, read_symbol_matrix
from phyloem.formats.column_ranges import Columns
from phyloem.formats.data_types import detect_alphabet, detect_column_alphabet, find_nucleotide_run
from phyloem.formats.partitions import (
    PartitionsLike,
    abbreviate_ranges,
    format_unassigned_notice,
    read_declared_partitions,
    read_partitions,
)
from phyloem.formats.residues import SymbolMatrix, build_encoding, decode_alignment, encode_alignment
from phyloem.sequences.alignment import Alignment, MixedEncoding
from phyloem.sequences.alphabet import DNA, PROTEIN, Alphabet
from phyloem.sequences.multistate import MULTISTATE, is_multistate
from phyloem.sequences.partition import Partition

_DETECTABLE_ALPHABETS = {DNA, PROTEIN}


def read_partitioned_alignment(
    source: AlignmentLike,
    partitions: PartitionsLike | None = None,
    *,
    format: str | None = None,
    alphabet: str | Alphabet | None = None,
) -> tuple[Alignment, tuple[Partition, ...], tuple[str, ...]]:
    """Return the alignment, its partitions with their `alphabet` set, and the notices of both.

    A partition's alphabet is `alphabet` if given; else the one that the partition file or a mixed NEXUS matrix
    declares; else the one that its residues show. Without `partitions`, a mixed alignment gets one partition for
    each alphabet, and any other gets none. Undeclared columns that hold no residue belong to no partition.
    """
    if partitions is None:
        alignment = read_alignment(source, format=format, alphabet=alphabet)
        by_alphabet = _split_by_alphabet(alignment)
        notices = () if alphabet else tuple(_iter_nucleotide_notices(alignment, by_alphabet))
        if notices and not (by_alphabet or isinstance(source, Alignment)):
            raise PhyloemError(f"{notices[0]} If they are amino acids, set `alphabet` to protein.")
        return alignment, by_alphabet, alignment.notices + notices
    forced_alphabet = get_alphabet(alphabet)
    if isinstance(source, Alignment):
        source = read_alignment(source, format=format, alphabet=alphabet)
        if not _DETECTABLE_ALPHABETS.issuperset(source.alphabets):
            declared, notices = read_partitions(partitions, source.n_columns)
            resolved = tuple(replace(p, alphabet=source.select_columns(p.columns).alphabet) for p in declared)
            return source, resolved, source.notices + notices
        matrix = decode_alignment(source)
    else:
        matrix = read_symbol_matrix(source, format, forced_alphabet)

    default_encoding = forced_alphabet or matrix.declared_encoding or detect_alphabet(matrix.symbols)
    resolved, notices = _resolve_partitions(partitions, matrix, default_encoding, forced_alphabet)
    column_alphabets = [(partition.alphabet, partition.columns) for partition in resolved if partition.alphabet]
    if isinstance(source, Alignment):
        _reject_lost_uracil(matrix, resolved)
    alignment = encode_alignment(matrix, build_encoding(column_alphabets, matrix.n_columns))
    resolved = tuple(
        replace(p, alphabet=alignment.select_columns(p.columns).alphabet) if p.alphabet == MULTISTATE else p
        for p in resolved
    )
    if not forced_alphabet:
        notices += tuple(_iter_nucleotide_notices(alignment, resolved))
    return alignment, resolved, alignment.notices + notices


def _split_by_alphabet(alignment: Alignment) -> tuple[Partition, ...]:
    if not isinstance(encoding := alignment.encoding, MixedEncoding):
        return ()
    return tuple(
        Partition(alphabet.name, np.flatnonzero(encoding.alphabet_indices == index), alphabet=alphabet)
        for index, alphabet in enumerate(encoding.alphabets)
    )


def _resolve_partitions(
    source: PartitionsLike,
    matrix: SymbolMatrix,
    default_encoding: Alphabet | MixedEncoding,
    forced_alphabet: Alphabet | None,
) -> tuple[tuple[Partition, ...], tuple[str, ...]]:
    """Read the partitions and set their alphabets. Spacer columns of `matrix` are overwritten with gaps."""

    def set_alphabet(partition: Partition) -> Partition:
        return replace(partition, alphabet=forced_alphabet or _resolve_alphabet(partition, matrix, default_encoding))

    declared, unassigned, notices = read_declared_partitions(source, matrix.n_columns)
    partitions = tuple(map(set_alphabet, declared))
    if unassigned is None:
        return partitions, notices
    if not _are_spacers(matrix, unassigned.columns, partitions):
        return (*partitions, set_alphabet(unassigned)), (*notices, format_unassigned_notice(unassigned))
    matrix.symbols[:, unassigned.columns] = ord("-")
    return partitions, (
        *notices,
        f"The columns in no partition, {len(unassigned.columns)} in all, hold only gaps and unknown residues and "
        f"were ignored: {abbreviate_ranges(unassigned.columns)}.",
    )


def _are_spacers(matrix: SymbolMatrix, columns: Columns, partitions: Sequence[Partition]) -> bool:
    """Return whether every symbol in `columns` is an unknown residue in the alphabet of some partition."""
    alphabets = {partition.alphabet for partition in partitions if partition.alphabet}
    unknown_symbols = "".join(alphabet.unknown_symbols for alphabet in alphabets).encode()
    return not matrix.symbols.take(columns, axis=1).tobytes().upper().translate(None, unknown_symbols)


def _resolve_alphabet(partition: Partition, matrix: SymbolMatrix, default: Alphabet | MixedEncoding) -> Alphabet:
    subject = f"{matrix.source_name}: partition {partition.name!r}"
    if isinstance(default, MixedEncoding):
        alphabet, *others = (default.alphabets[i] for i in np.unique(default.alphabet_indices[partition.columns]))
        if others:
            raise PhyloemError(f"{subject} has both {alphabet.name} and {others[0].name} columns. Split it by type.")
    else:
        alphabet = detect_column_alphabet(matrix.symbols, partition.columns, partition.alphabet, default)
    if is_multistate(alphabet) and is_multistate(partition.alphabet):
        return alphabet if partition.alphabet == MULTISTATE else partition.alphabet
    if partition.alphabet not in (None, alphabet):
        raise PhyloemError(
            f"{subject} is declared as {partition.alphabet.name}, by its data type or its model, but its columns "
            f"({abbreviate_ranges(partition.columns)}) hold {alphabet.name}. Correct the partitions, or set `alphabet`."
        )
    return alphabet


def _reject_lost_uracil(matrix: SymbolMatrix, partitions: Sequence[Partition]) -> None:
    """The protein alphabet encodes U as unknown, so an `Alignment` that was read as protein has lost RNA's U."""
    if matrix.declared_encoding != PROTEIN:
        return
    for partition in partitions:
        if partition.alphabet == DNA and ord("T") not in matrix.symbols[:, partition.columns]:
            raise PhyloemError(
                f"Partition {partition.name!r} seems to be RNA, but the Alignment was read as protein, which does "
                "not preserve U. Pass the alignment's file or sequences instead."
            )


def _iter_nucleotide_notices(alignment: Alignment, partitions: Sequence[Partition]) -> Iterator[str]:
    """Yield a notice for each long run of nucleotide columns that is encoded as protein."""
    protein_columns = [partition.columns for partition in partitions if partition.alphabet == PROTEIN]
    if not partitions and alignment.alphabet == PROTEIN:
        protein_columns = [np.arange(alignment.n_columns)]
    for columns in protein_columns:
        if len(run := find_nucleotide_run(alignment.codes, columns)):
            yield (
                f"Columns {run[0] + 1}-{run[-1] + 1} hold only A, C, G, T and N, but were read as protein. "
                "If they are DNA, give them their own partition."
            )
