"""Reading and validating partitions, from a RAxML or NEXUS file or from a dict."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from phyloem.errors import PhyloemError
from phyloem.formats.alignments import read_charset_files
from phyloem.formats.column_ranges import Columns, check_bounds, format_column_ranges, parse_columns
from phyloem.formats.signatures import detect_format
from phyloem.formats.source import MAX_ALIGNMENT_BYTES, format_excerpt, get_source_name, read_text
from phyloem.formats.statements import unquote_word
from phyloem.sequences.partition import Partition

PartitionsLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | tuple[Partition, ...]

_RAXML_LINE = re.compile(r"(?:((?:\{[^{}]*\}|[^,=])*+),)?([^=]*)=(.*)")


class SchemeText(str):
    """The lines of a RAxML partition file joined by semicolons, given in place of a model."""

    def parse_partitions(self, n_columns: int | None = None) -> list[Partition]:
        """By default the alignment ends at the largest column that the text names."""
        ranges = " ".join(re.findall("=([^;]*)", self))
        n_columns = n_columns or min(max(map(int, re.findall(r"\d{1,18}", ranges))), MAX_ALIGNMENT_BYTES)
        return _parse_raxml_partitions(self.replace(";", "\n"), n_columns, "`model`")


def is_scheme(model: object) -> bool:
    return bool(re.search(r",[^,=]+=\s*\d", str(model)))


def read_partitions(source: PartitionsLike, n_columns: int) -> tuple[tuple[Partition, ...], tuple[str, ...]]:
    r"""Return partitions that cover every column exactly once, and notices.

    `source` is a file, or a dict from each name to range text such as "1-300\3" or to column numbers.
    Both count from 1. Columns that it omits form a last partition, "unassigned".
    A tuple of `Partition` is returned unchanged.
    """
    partitions, unassigned, notices = read_declared_partitions(source, n_columns)
    if unassigned is None:
        return partitions, notices
    return (*partitions, unassigned), (*notices, format_unassigned_notice(unassigned))


def read_declared_partitions(
    source: PartitionsLike, n_columns: int
) -> tuple[tuple[Partition, ...], Partition | None, tuple[str, ...]]:
    """Return the partitions that `source` defines, the partition of any remaining columns, and notices."""
    if isinstance(source, tuple) and all(isinstance(partition, Partition) for partition in source):
        return source, None, ()
    notices: list[str] = []
    if isinstance(source, Mapping):
        source_name = "`partitions`"
        partitions = [
            Partition(str(name), _convert_to_columns(value, n_columns, f"Partition {name!r}"))
            for name, value in source.items()
        ]
    elif isinstance(source, SchemeText):
        source_name = "`model`"
        partitions = source.parse_partitions(n_columns)
    elif isinstance(source, str | os.PathLike):
        source_name = get_source_name(source)
        partitions, notices = _read_partition_file(source, n_columns)
    else:
        raise PhyloemError(f"`partitions` must be a path or a dict, not {type(source).__name__}.")

    unassigned_columns = _find_unassigned_columns(partitions, n_columns, source_name)
    name = "unassigned"
    while any(partition.name == name for partition in partitions):
        name += "_"
    return tuple(partitions), Partition(name, unassigned_columns) if len(unassigned_columns) else None, tuple(notices)


def format_unassigned_notice(unassigned: Partition) -> str:
    return (
        f"The columns in no partition, {len(unassigned.columns)} in all, form the partition {unassigned.name!r}: "
        f"{abbreviate_ranges(unassigned.columns)}."
    )


def abbreviate_ranges(columns: Columns) -> str:
    """Format the first six ranges of `columns` for a message."""
    ranges = format_column_ranges(columns).split(", ")
    return ", ".join(ranges[:6]) + (", ..." if ranges[6:] else "")


def _read_partition_file(path: str | os.PathLike[str], n_columns: int) -> tuple[list[Partition], list[str]]:
    source_name, text = get_source_name(path), read_text(path, MAX_ALIGNMENT_BYTES)
    detected_format = detect_format(text, source_name)
    if detected_format == "nexus" or re.match(r"(?i)\s*charset\s", text):
        return _parse_nexus_file(text, path, n_columns)
    if detected_format is not None:
        raise PhyloemError(
            f"{source_name} is a {detected_format.upper()} file, not a partition file. Check the arguments."
        )
    return _parse_raxml_partitions(text, n_columns, source_name), []


def _parse_nexus_file(text: str, path: str | os.PathLike[str], n_columns: int) -> tuple[list[Partition], list[str]]:
    """Charsets that name one file refer to the alignment. Those that name several refer to their concatenation."""
    from phyloem.formats.nexus_sets import list_charset_files, parse_nexus_partitions

    source_name = get_source_name(path)
    file_names = list_charset_files(text, source_name)
    if len(file_names) < 2:
        return parse_nexus_partitions(text, n_columns, source_name, {})
    file_columns, start = {}, 0
    for file_name, matrix in zip(file_names, read_charset_files(file_names, path), strict=True):
        file_columns[file_name] = range(start, start := start + matrix.n_columns)
    if start != n_columns:
        raise PhyloemError(
            f"{source_name}: its charsets name {len(file_names)} files with {start} columns in all, but the alignment "
            f"has {n_columns}. Give {source_name} as the alignment too, to concatenate those files."
        )
    partitions, notices = parse_nexus_partitions(text, n_columns, source_name, file_columns)
    order_notice = f"{source_name}: the alignment's columns were assigned to the charsets' files in their order there."
    return partitions, [order_notice, *notices]


def _parse_raxml_partitions(text: str, n_columns: int, source_name: str) -> list[Partition]:
    from phyloem.formats.partition_models import parse_model_field

    partitions = []
    for line_number, line in enumerate(text.split("\n"), 1):
        line = re.sub(r"(?:^|\s)#.*", "", line).strip().rstrip(";")
        if not line:
            continue
        location = f"{source_name}, line {line_number}"
        if not (fields := _RAXML_LINE.fullmatch(line)):
            raise PhyloemError(f'{location}: {format_excerpt(line)} is not a partition. Write "DNA, gene1 = 1-500".')
        name, columns = unquote_word(fields[2].strip()), parse_columns(fields[3], n_columns, location, {})
        partitions.append(Partition(name, columns, *parse_model_field(fields[1] or "", location)))
    return partitions


def _convert_to_columns(value: Any, n_columns: int, location: str) -> Columns:
    if isinstance(value, str):
        return parse_columns(value, n_columns, location, {})
    numbers = list(value) if isinstance(value, Iterable) else []
    if not numbers or not all(isinstance(n, int | np.integer) and not isinstance(n, bool) for n in numbers):
        raise PhyloemError(f'{location} has no columns. Give range text such as "1-500", or integers.')
    check_bounds(min(numbers), max(numbers), n_columns, location)
    return np.unique(np.array(numbers, np.int64)) - 1


def _find_unassigned_columns(partitions: Sequence[Partition], n_columns: int, source_name: str) -> Columns:
    """Return the columns in no partition. Raises on duplicate names and overlaps."""
    if not partitions:
        raise PhyloemError(f'{source_name}: no partition is defined. Write lines like "DNA, gene1 = 1-500".')
    name, name_count = Counter(partition.name for partition in partitions).most_common(1)[0]
    if name_count > 1:
        raise PhyloemError(f"{source_name}: {name_count} partitions are called {name!r}. Give each a unique name.")
    partition_indices = np.full(n_columns, -1)
    for index, partition in enumerate(partitions):
        if not partition.name or "\ufffd" in partition.name:
            raise PhyloemError(f"{source_name}: partition {index + 1} has no name in UTF-8. Give it one.")
        if (other_index := partition_indices[partition.columns].max()) >= 0:
            overlap = abbreviate_ranges(partition.columns[partition_indices[partition.columns] == other_index])
            raise PhyloemError(
                f"{source_name}: {partitions[other_index].name!r} and {partition.name!r} overlap at {overlap}. "
                "Put each column in one partition (in NEXUS, a charpartition can select among charsets)."
            )
        partition_indices[partition.columns] = index
    return np.flatnonzero(partition_indices < 0)
