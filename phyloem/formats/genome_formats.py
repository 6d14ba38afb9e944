"""Recognising the files that are read as sparse alignments, from their first characters."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from phyloem.errors import PhyloemError
from phyloem.formats.source import open_text

# A FASTA file with this many sequences and columns is a candidate for the methods for near-identical genomes.
MIN_OUTBREAK_SEQUENCES, MIN_OUTBREAK_COLUMNS = 1000, 1000
_BLOCK_SIZE = 1 << 17
_MAX_SCANNED_LENGTH = 300_000_000
# After this many records, their mean size and that of an uncompressed file give an estimate of their number.
_MIN_SAMPLED_RECORDS = 10
# The pattern starts with the literal ">", so that the search skips sequence data quickly.
_MAPLE_DIFFERENCE = re.compile(r">[^\n>]*\n\s*[A-Za-z?-][ \t]+\d+(?:[ \t]+\d+)?[ \t]*(?:\n|$)")


def detect_genome_format(source: Any) -> str | None:
    """Return "vcf" (BCF too), "maple", "fasta" or "large fasta"; None for any other source, or an unreadable one."""
    if not (isinstance(source, str | os.PathLike) and os.path.isfile(source)):  # noqa: PTH113 (never raises)
        return None
    with suppress(PhyloemError), open_text(source) as stream:  # the reader reports the error
        with Path(source).open("rb") as file:
            is_uncompressed = file.read(1) == b">"
        return _classify_stream(stream, Path(source).stat().st_size if is_uncompressed else math.inf)
    return None


def _classify_stream(stream: IO[str], size: float) -> str | None:
    """Read only as much as decides the format. `size` is at least the length of `stream`."""
    block = stream.read(_BLOCK_SIZE).lstrip()
    if block.startswith(("##fileformat=VCF", "BCF\x02")):
        return "vcf"
    if not block.startswith(">"):
        return None
    record_count = length = 0
    while block := block + stream.readline(_BLOCK_SIZE):
        if _MAPLE_DIFFERENCE.search(block):
            return "maple"
        record_count, length = record_count + block.count(">"), length + len(block)
        if record_count >= MIN_OUTBREAK_SEQUENCES or length > _MAX_SCANNED_LENGTH:
            return "large fasta" if length >= MIN_OUTBREAK_COLUMNS * record_count else "fasta"
        is_small = size < min(MIN_OUTBREAK_SEQUENCES / 2 * length / record_count, _MAX_SCANNED_LENGTH)
        if is_small and record_count >= _MIN_SAMPLED_RECORDS:
            break
        block = stream.read(_BLOCK_SIZE)
    return "fasta"
