"""Reading a sparse alignment from VCF, BCF or MAPLE format, or one sequence at a time from any other source."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.formats.alignments import read_symbol_matrix
from phyloem.formats.fasta import parse_fasta
from phyloem.formats.genome_files import Genome, check_genome_length, encode_bases, read_mask, read_reference
from phyloem.formats.maple import parse_maple
from phyloem.formats.output import PathLike
from phyloem.formats.source import MAX_ALIGNMENT_BYTES, MAX_SEQUENCES, check_names, get_source_name, read_text_chunks
from phyloem.formats.vcf import read_vcf
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.sparse_alignment import MISSING, Runs, SparseAlignment

# Aligned sequences are stored as differences from the consensus of this many, the first in the file.
CONSENSUS_SEQUENCES = 15


def read_sparse_alignment(
    source: Any,
    genome_format: str | None,
    *,
    reference: PathLike | None = None,
    mask: PathLike | None = None,
    format: str | None = None,
    max_divergence: float = 1.0,
) -> SparseAlignment:
    """Read `source`, whose `genome_format` is from `detect_genome_format`. `format` is for the dense readers.

    max_divergence : raise if the first aligned sequences differ from their consensus in a larger fraction of columns
    """
    genome = None if reference is None else read_reference(reference)
    source_name = get_source_name(source) if genome_format else "The alignment"
    if genome_format == "vcf":
        alignment = read_vcf(source, genome)
    elif genome_format == "maple":
        alignment = parse_maple(read_text_chunks(source, MAX_ALIGNMENT_BYTES), source_name, genome)
    else:
        records = _iter_records(source, source_name, genome_format, format)
        alignment = _compress_sequences(records, source_name, genome, max_divergence)
    check_names(alignment.names, "sequence", source_name)
    if alignment.n_sequences < 2:
        raise PhyloemError(f"{source_name} holds {alignment.n_sequences} sequence(s). An alignment needs at least two.")
    alignment = alignment.normalise_runs()
    if mask is not None:
        alignment = alignment.mask_columns(read_mask(mask, alignment.contigs))
    if (alignment.count_missing_columns() == alignment.n_columns).all():
        raise PhyloemError(f"{source_name} has only missing and masked columns, so there is nothing to fit.")
    return alignment


def _iter_records(
    source: Any, source_name: str, genome_format: str | None, format: str | None
) -> Iterator[tuple[str, str]]:
    if genome_format == "large fasta":
        return parse_fasta(read_text_chunks(source), source_name)
    if isinstance(source, Alignment):  # it does not distinguish a gap from an unknown base
        return ((name, text.replace("-", "N")) for name, text in source.to_dict().items())
    matrix = read_symbol_matrix(source, format, None)
    return zip(matrix.names, (row.tobytes().decode("latin-1").replace(".", "-") for row in matrix.symbols), strict=True)


def _compress_sequences(
    records: Iterable[tuple[str, str]], source_name: str, genome: Genome | None, max_divergence: float
) -> SparseAlignment:
    rows = _encode_rows(records, source_name, genome)
    first_rows = list(islice(rows, CONSENSUS_SEQUENCES))
    check_genome_length(len(first_rows[0][1]) if first_rows else 0, source_name)
    sample = np.array([codes for _, codes in first_rows])
    consensus = np.array([(sample == base).sum(0, np.uint8) for base in range(4)]).argmax(0).astype(np.uint8)
    if ((sample != consensus) & (sample < 4)).mean() > max_divergence:
        raise PhyloemError(f"The sequences of {source_name} differ in over {max_divergence:.0%} of their columns.")
    reference = np.where(genome.codes < 4, genome.codes, consensus) if genome else consensus
    names, runs = [], []
    for name, codes in islice(chain(first_rows, rows), MAX_SEQUENCES + 1):
        columns = np.flatnonzero(codes != reference).astype(np.int32)
        differences = codes[columns]
        is_boundary = np.ones(len(columns) + 1, bool)
        is_boundary[1:-1] = (np.diff(columns) > 1) | (np.diff(differences) != 0) | (differences[1:] < MISSING)
        names.append(name)
        runs.append((columns[is_boundary[:-1]], columns[is_boundary[1:]] + 1, differences[is_boundary[:-1]]))
    offsets = np.cumsum([0, *(len(starts) for starts, _, _ in runs)])
    contigs = genome.contigs if genome else (("", len(reference)),)
    return SparseAlignment(
        tuple(names), reference, Runs(offsets, *map(np.concatenate, zip(*runs, strict=True))), contigs
    )


def _encode_rows(
    records: Iterable[tuple[str, str]], source_name: str, genome: Genome | None
) -> Iterator[tuple[str, NDArray[np.uint8]]]:
    expected = ("`reference`", len(genome.codes)) if genome else None
    for name, text in records:
        if "." in text:
            raise PhyloemError(f"{source_name}: {name!r} has dots, which may be gaps or matches. Replace them.")
        codes = encode_bases(text, f"{source_name}: {name!r}")
        expected = expected or (repr(name), len(codes))
        if len(codes) != expected[1]:
            raise PhyloemError(
                f"{source_name}: the sequences differ in length. {expected[0]} has {expected[1]:,} columns, but "
                f"{name!r} has {len(codes):,}. Align them to one reference, for example with mafft --keeplength."
            )
        yield name, codes
