"""Reference genomes and BED masks."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.formats.fasta import parse_fasta
from phyloem.formats.output import PathLike
from phyloem.formats.residues import ILLEGAL_CODE, build_code_table
from phyloem.formats.source import MAX_OTHER_BYTES, format_excerpt, get_source_name, read_text, read_text_chunks
from phyloem.sequences.alphabet import DNA
from phyloem.sequences.sparse_alignment import DELETED

Contigs = Sequence[tuple[str, int]]
MAX_GENOME_LENGTH = 100_000_000
# The codes of `DNA`, except that "-" is a deletion and not an unknown base.
CODE_TABLE = bytes(DELETED if byte == ord("-") else code for byte, code in enumerate(build_code_table(DNA)))
_BED_HEADER = re.compile(r"(?i)\s*(?:chrom|\S+\s+\W?start)")


@dataclass(frozen=True, eq=False)
class Genome:
    """codes : (n_columns,), of the concatenated `contigs`."""

    codes: NDArray[np.uint8]
    contigs: tuple[tuple[str, int], ...]


def encode_bases(text: str, subject: str) -> NDArray[np.uint8]:
    """Return the codes of `text`, without whitespace. `subject` starts the error message."""
    codes = text.encode("ascii", "backslashreplace").translate(CODE_TABLE, b" \t\n\r\v\f")
    if (column := codes.find(ILLEGAL_CODE)) >= 0:
        symbol = "".join(text.split())[column : column + 1]
        raise PhyloemError(f"{subject} has {symbol!r} in column {column + 1:,}, which is not a DNA symbol.")
    return np.frombuffer(codes, np.uint8)


def check_genome_length(length: int, source_name: str) -> None:
    if not 0 < length <= MAX_GENOME_LENGTH:
        raise PhyloemError(f"The genome of {source_name} has {length:,} bases; expected 1 to {MAX_GENOME_LENGTH:,}.")


def check_path(path: object, parameter_name: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise PhyloemError(f"`{parameter_name}` must be a path; not {type(path).__name__}.")


def read_reference(path: PathLike) -> Genome:
    """Read a FASTA file with one record for each contig, which is named by the first word of its header."""
    check_path(path, "reference")
    source_name, contigs = get_source_name(path), {}
    for header, text in parse_fasta(read_text_chunks(path, MAX_OTHER_BYTES), source_name):
        name = (header.split() or [""])[0]
        if name in contigs:
            raise PhyloemError(f"`reference` has two contigs named {name!r}. Rename or remove one.")
        contigs[name] = encode_bases(text, f"{source_name}: contig {name!r}")
        if DELETED in contigs[name]:
            raise PhyloemError(f"`reference` has gaps in {name!r}. Remove those columns from it and the alignment.")
    check_genome_length(sum(map(len, contigs.values())), source_name)
    return Genome(np.concatenate(list(contigs.values())), tuple((name, len(codes)) for name, codes in contigs.items()))


class ContigIndex:
    """Converts ranges on the contigs that `subject` names to columns of the concatenated genome.

    A genome with one contig matches any one name, since files often give the same genome different names.
    """

    def __init__(self, contigs: Contigs, subject: str, file_contigs: set[str]) -> None:
        offsets = np.cumsum([0, *(length for _, length in contigs)]).tolist()
        self.spans = {name: (offset, length) for (name, length), offset in zip(contigs, offsets, strict=False)}
        self.subject = subject
        if len(contigs) == len(file_contigs) == 1:
            self.spans = dict.fromkeys(file_contigs, (0, contigs[0][1]))

    def get_columns(self, contig: str, start: int, end: int) -> range:
        """Return the columns of the zero-based range ``[start, end)``."""
        if contig not in self.spans:
            known_names = format_excerpt(", ".join(self.spans))
            raise PhyloemError(f"{self.subject} names the contig {contig!r}, but the genome has {known_names}.")
        offset, length = self.spans[contig]
        if not 0 <= start <= end <= length:
            raise PhyloemError(
                f"{self.subject} has the positions {start + 1:,} to {end:,} on {contig!r}, which has {length:,} bases. "
                "Check that all files use the same reference."
            )
        return range(offset + start, offset + end)


def read_mask(path: PathLike, contigs: Contigs) -> NDArray[np.bool_]:
    """Return whether each column is in a range of the BED file: zero-based, with the end excluded."""
    check_path(path, "mask")
    ranges: list[tuple[str, int, int]] = []
    for line_number, line in enumerate(read_text(path, MAX_OTHER_BYTES).splitlines(), 1):
        fields = line.split()
        if not fields or fields[0].startswith("#") or fields[0] in ("track", "browser"):
            continue
        if len(fields) > 2 and all(field.isdecimal() and len(field) < 19 for field in fields[1:3]):
            ranges.append((fields[0], int(fields[1]), int(fields[2])))
            if ranges[-1][1] == ranges[-1][2]:
                raise PhyloemError(
                    f"`mask`, line {line_number}: the range is empty. BED counts from 0 and excludes the end, so "
                    f"position {fields[2]} is written as {max(int(fields[2]) - 1, 0)} {fields[2]}."
                )
        elif ranges or not _BED_HEADER.match(line):
            raise PhyloemError(
                f"`mask`, line {line_number}: expected BED's contig, start and end; not {format_excerpt(line)}."
            )
    index = ContigIndex(contigs, "`mask`", {contig for contig, _, _ in ranges})
    is_masked = np.zeros(sum(length for _, length in contigs), bool)
    for bed_range in ranges:
        columns = index.get_columns(*bed_range)
        is_masked[columns.start : columns.stop] = True
    return is_masked
