"""Reading an alignment from a file or from Python objects."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from phyloem.errors import PhyloemError
from phyloem.formats.data_types import detect_alphabet, find_multistate_alphabet
from phyloem.formats.fasta import parse_fasta
from phyloem.formats.residues import (
    Record,
    SymbolMatrix,
    build_encoding,
    build_symbol_matrix,
    check_cell_count,
    encode_alignment,
)
from phyloem.formats.signatures import CLUSTAL_HEADER, detect_format
from phyloem.formats.source import MAX_ALIGNMENT_BYTES, format_excerpt, get_source_name, read_text_chunks
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.alphabet import DNA, PROTEIN, Alphabet
from phyloem.sequences.multistate import BINARY, MULTISTATE, is_multistate

AlignmentLike: TypeAlias = str | os.PathLike[str] | Alignment | Mapping[str, Any] | Iterable[Any]

FORMATS = ("fasta", "phylip", "phylip-sequential", "phylip-interleaved", "nexus", "clustal", "stockholm")
ALPHABETS = {"dna": DNA, "rna": DNA, "protein": PROTEIN, "binary": BINARY, "multistate": MULTISTATE}


def read_alignment(
    source: AlignmentLike, *, format: str | None = None, alphabet: str | Alphabet | None = None
) -> Alignment:
    """Read and validate an alignment.

    Parameters
    ----------
    source : path, Alignment, MultipleSeqAlignment, list of SeqRecord, or dict of name to sequence
        A file may be compressed with gzip, bzip2, xz or zstd, and "-" is standard input.
    format : str, optional
        "fasta", "phylip", "phylip-sequential", "phylip-interleaved", "nexus", "clustal" or
        "stockholm". By default it is detected from the content.
    alphabet : str, optional
        "dna", "rna", "protein", "binary" or "multistate". By default it is the declared data type, or else
        detected from the residues.

    Returns
    -------
    Alignment
        In the order of `source`. A FASTA sequence is named by its whole header line.

    Raises
    ------
    PhyloemError
        If `source` cannot be read, has fewer than two sequences, or has duplicate names, sequences of
        different lengths or a symbol outside the alphabet.

    Examples
    --------
    >>> import phyloem
    >>> phyloem.read_alignment({"a": "ACGU", "b": "acgn"}).to_dict()
    {'a': 'ACGT', 'b': 'ACG-'}
    """
    alphabet = get_alphabet(alphabet)
    if format is not None:
        _validate_choice("format", format, FORMATS)
    if isinstance(source, Alignment):
        if alphabet in (None, source.encoding) or (alphabet == MULTISTATE and is_multistate(source.encoding)):
            return source
        alphabet_names = " and ".join(source_alphabet.name for source_alphabet in source.alphabets)
        raise PhyloemError(f"The alignment was read as {alphabet_names}. Read its source again with `alphabet`.")
    matrix = read_symbol_matrix(source, format, alphabet)
    return encode_alignment(matrix, alphabet or matrix.declared_encoding or detect_alphabet(matrix.symbols))


def get_alphabet(alphabet: str | Alphabet | None) -> Alphabet | None:
    """Return the alphabet that the parameter `alphabet` names."""
    if alphabet is None or isinstance(alphabet, Alphabet):
        return alphabet
    return ALPHABETS[_validate_choice("alphabet", alphabet, ALPHABETS)]


def _validate_choice(parameter_name: str, value: object, choices: Iterable[str]) -> str:
    if str(value).lower() not in choices:
        raise PhyloemError(f"Unknown `{parameter_name}` {value!r}. Choose from {', '.join(choices)}.")
    return str(value).lower()


def read_symbol_matrix(source: AlignmentLike, format: str | None, alphabet: Alphabet | None) -> SymbolMatrix:
    """Read any source of `read_alignment` except an `Alignment`, without encoding it."""
    if format is not None:
        format = _validate_choice("format", format, FORMATS)
    if isinstance(source, str) and "\n" in source:
        raise PhyloemError("An alignment given as a string must be a path. Pass sequences as a dict.")
    if isinstance(source, str | os.PathLike):
        return _read_file(source, format, alphabet, follow_charsets=True)
    return build_symbol_matrix(_iter_object_records(source), "The alignment", alphabet)


def _read_file(
    path: str | os.PathLike[str], format: str | None, alphabet: Alphabet | None, *, follow_charsets: bool
) -> SymbolMatrix:
    source_name = get_source_name(path)
    chunks = read_text_chunks(path, MAX_ALIGNMENT_BYTES)
    first_chunk = next((chunk for chunk in chunks if not chunk.isspace()), "")
    detected_format = detect_format(first_chunk, source_name)
    format = format or detected_format
    if format is None:
        raise PhyloemError(
            f"{source_name} is not in a recognised format: it starts with {format_excerpt(first_chunk)}. Alignments "
            "can be FASTA, PHYLIP, NEXUS, Clustal or Stockholm; remove any text before the format's first line."
        )
    if format == "newick":
        raise PhyloemError(f"{source_name} is a Newick tree, not an alignment. Are the arguments swapped?")
    if format == "fasta":
        return build_symbol_matrix(parse_fasta(chain([first_chunk], chunks), source_name), source_name, alphabet)

    text, declared_encoding = "".join([first_chunk, *chunks]), None
    notices: tuple[str, ...] = ()
    if format == "nexus":
        from phyloem.formats.nexus import parse_nexus_matrix
        from phyloem.formats.nexus_sets import list_charset_files

        may_name_files = follow_charsets and not re.search(r"(?i)(?:^|[\s;])matrix\s", text)
        if may_name_files and (file_names := list_charset_files(text, source_name)):
            return _concatenate_matrices(read_charset_files(file_names, path), source_name)
        records, declared_encoding, notices = parse_nexus_matrix(text, source_name)
    elif format.startswith("phylip"):
        from phyloem.formats.phylip import parse_phylip

        records, notices = parse_phylip(text, source_name, format.partition("-")[2])
    else:
        records = _parse_with_biopython(text, format, source_name)
    del text
    matrix = build_symbol_matrix(records, source_name, alphabet)
    return replace(matrix, declared_encoding=declared_encoding, notices=notices + matrix.notices)


def read_charset_files(file_names: Sequence[str], nexus_path: str | os.PathLike[str]) -> list[SymbolMatrix]:
    """Read the alignments that IQ-TREE's charsets name, relative to the NEXUS file or else the working directory."""
    matrices = []
    for file_name in file_names:
        path = Path(nexus_path).parent / file_name
        exists = os.path.exists(path)  # noqa: PTH110, as Path.exists raises on an invalid name
        matrices.append(_read_file(path if exists else Path(file_name), None, None, follow_charsets=False))
    return matrices


def _concatenate_matrices(matrices: Sequence[SymbolMatrix], source_name: str) -> SymbolMatrix:
    """Join the matrices side by side. A sequence has gaps in the columns of a matrix that lacks it."""
    names = tuple(dict.fromkeys(chain.from_iterable(matrix.names for matrix in matrices)))
    row_indices, n_columns = {name: row for row, name in enumerate(names)}, sum(m.n_columns for m in matrices)
    check_cell_count(len(names) * n_columns, source_name)
    symbols, start = np.full((len(names), n_columns), ord("-"), np.uint8), 0
    column_alphabets: list[tuple[Alphabet, np.ndarray]] = []
    for matrix in matrices:
        columns = np.arange(start, start := start + matrix.n_columns)
        symbols[[row_indices[name] for name in matrix.names], columns[0] : start] = matrix.symbols
        encoding = matrix.declared_encoding or detect_alphabet(matrix.symbols)
        if not isinstance(encoding, Alphabet):
            raise PhyloemError(f"{matrix.source_name} mixes data types, but a charset's file must hold one type.")
        column_alphabets.append(
            (find_multistate_alphabet(matrix.symbols) if encoding == MULTISTATE else encoding, columns)
        )
    notices = tuple(chain.from_iterable(matrix.notices for matrix in matrices))
    return SymbolMatrix(names, symbols, source_name, build_encoding(column_alphabets, n_columns), notices)


def _parse_with_biopython(text: str, format: str, source_name: str) -> list[Record]:
    from Bio import AlignIO

    # Biopython fails on tabs, and on conservation lines without their trailing spaces.
    text = re.sub(r"(?m)^[ *:.]+$", "", text.lstrip().expandtabs())
    if re.match(rf"\s*(?:{CLUSTAL_HEADER})(?!\S)", text.rstrip().rpartition("\n")[2]):
        # Biopython would loop forever looking for a line after the header.
        raise PhyloemError(f"{source_name} has no sequences after its header. Check that the file is complete.")
    try:
        alignments = list(AlignIO.parse(io.StringIO(text + "\n\n"), format))
    except (ValueError, AssertionError, IndexError, KeyError) as error:
        reason = " ".join(str(error)[:200].split()) or "its blocks are uneven or truncated"
        raise PhyloemError(
            f"{source_name} is not valid {format.capitalize()} ({reason}). Correct it, or export it as FASTA."
        ) from error
    if len(alignments) > 1:
        raise PhyloemError(f"{source_name} holds {len(alignments)} alignments. Put each in its own file.")
    if format == "stockholm" and "\n//" not in text:
        raise PhyloemError(f"{source_name} lacks Stockholm's closing // line. Check that the file is complete.")
    return [(record.id, str(record.seq)) for alignment in alignments for record in alignment]


def _iter_object_records(source: Any) -> Iterator[Record]:
    if isinstance(source, Mapping):
        for name, sequence in source.items():
            yield str(name), _convert_sequence_to_text(name, getattr(sequence, "seq", sequence))
        return
    for record in source if isinstance(source, Iterable) else [source]:
        if not (hasattr(record, "id") and hasattr(record, "seq")):
            raise PhyloemError(
                "An alignment must be a path, a MultipleSeqAlignment, a list of SeqRecord or a dict of "
                f"strings, but this one holds {type(record).__name__}."
            )
        # Biopython's id is the first word of a FASTA header, and its description is the whole header.
        name, description = str(record.id), str(getattr(record, "description", ""))
        yield description if description.split()[:1] == [name] else name, _convert_sequence_to_text(name, record.seq)


def _convert_sequence_to_text(name: object, sequence: Any) -> str:
    if isinstance(sequence, str):
        return sequence
    try:
        is_bytes = isinstance(sequence, bytearray) or hasattr(sequence, "__bytes__")
        return bytes(sequence).decode() if is_bytes else "".join(sequence)
    except (TypeError, ValueError) as error:
        raise PhyloemError(f"The sequence of {name!r} is not text. Give a string or a Seq.") from error
