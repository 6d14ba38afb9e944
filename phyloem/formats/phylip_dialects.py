"""The PHYLIP dialects that Biopython cannot read, such as PAML's.

These have relaxed names with wrapped sequential data, names with spaces or on their own line, names repeated in
every block, position numbers, or notes after the data.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from phyloem.formats.residues import Record
from phyloem.formats.source import format_excerpt

NameSplitter = Callable[[str], Record]


class Parse(NamedTuple):
    """One interpretation of a file's lines."""

    records: list[Record]
    trailing_lines: list[str]


class DialectMismatchError(Exception):
    """The lines do not fit a dialect. `progress` is about the number of sequences that did fit."""

    def __init__(self, progress: float, reason: str) -> None:
        self.progress, self.reason = progress, reason


def split_relaxed_name(line: str) -> Record:
    name, *rest = line.split(None, 1)
    return name, "".join(rest)


def _split_strict_name(line: str) -> Record:
    return line[:10].strip(), line[10:]


def split_paml_name(line: str) -> Record:
    """A name may contain single spaces, and ends at two spaces, a tab or the line end."""
    name, *rest = re.split(r"  |\t", line.strip(), maxsplit=1)
    return name.strip(), "".join(rest)


def _split_at_last_word(line: str) -> Record:
    *name, residues = line.strip().rsplit(None, 1)
    return "".join(name), residues


NAME_SPLITTERS = split_relaxed_name, _split_strict_name, split_paml_name, _split_at_last_word


def extract_residues(text: str, digit_states: bool = False) -> str:
    """Remove whitespace and, unless digits are states, the position numbers that may start or end a line."""
    words = text.split()
    if words and not digit_states and (words[0].isdigit() or words[-1].isdigit()):
        words = [word for word in words if not word.isdigit()]
    return "".join(words)


def _parse_name_line(line: str, split_name: NameSplitter, n_parsed: int, digit_states: bool) -> Record:
    name, rest = split_name(line)
    if not name or (rest.lstrip()[:1].isdigit() and not digit_states):  # the digits are part of the name
        raise DialectMismatchError(n_parsed - 1, f"the line {format_excerpt(line)} is not a name followed by residues")
    return name, extract_residues(rest, digit_states)


def _build_length_error(n_parsed: int, name: str, length: int, n_columns: int) -> DialectMismatchError:
    progress = n_parsed + 1 / (1 + abs(length - n_columns))
    return DialectMismatchError(progress, f"{format_excerpt(name)} has {length} columns")


def _collect_fragments(first_fragment: str, lines: Iterable[str], n_columns: int, digit_states: bool) -> list[str]:
    """Return `first_fragment` and the residues of as many `lines` as it takes to reach `n_columns`."""
    fragments, length = [first_fragment], len(first_fragment)
    for line in lines:
        if length >= n_columns:
            break
        fragments.append(extract_residues(line, digit_states))
        length += len(fragments[-1])
    return fragments


def parse_sequential(
    lines: list[str],
    split_name: NameSplitter,
    n_sequences: int,
    n_columns: int,
    digit_states: bool,
    *,
    allow_surplus: bool = False,
) -> Parse:
    """Parse one sequence after another. With `allow_surplus`, a sequence's last line may run past `n_columns`."""
    records: list[Record] = []
    index = n_continuations = 0
    while len(records) < n_sequences:
        if index == len(lines):
            raise DialectMismatchError(len(records) + 1, f"the file ends after {len(records)} sequences")
        name, residues = _parse_name_line(lines[index], split_name, len(records), digit_states)
        index += 1
        # Fast path: most sequences have as many lines as the previous one.
        sequence = residues + "".join(lines[index : index + n_continuations]).replace(" ", "")
        if len(sequence) != n_columns or index + n_continuations > len(lines):
            fragments = _collect_fragments(
                residues, (lines[i] for i in range(index, len(lines))), n_columns, digit_states
            )
            sequence, n_continuations = "".join(fragments), len(fragments) - 1
            if len(sequence) < n_columns or (len(sequence) > n_columns and not allow_surplus):
                # The last line may belong to the next sequence.
                lengths = len(sequence), len(sequence) - len(fragments[-1]) * bool(n_continuations)
                length = min(lengths, key=lambda length: abs(length - n_columns))
                raise _build_length_error(len(records), name, length, n_columns)
        records.append((name, sequence))
        index += n_continuations
    return Parse(records, lines[index:])


def parse_interleaved(
    lines: list[str], split_name: NameSplitter, n_sequences: int, n_columns: int, digit_states: bool
) -> Parse:
    """Parse two or more blocks of `n_sequences` lines."""
    if len(lines) < 2 * n_sequences:
        raise DialectMismatchError(-1, "there are too few lines for two blocks")
    block_lines = lines[n_sequences:]
    # PAML starts each block with the number of its first column.
    if block_lines[0].strip().isdigit() and not digit_states:
        block_lines = [line for line in block_lines if not line.strip().isdigit()]
    records: list[Record] = []
    n_blocks, has_repeated_names = 0, False
    for index, line in enumerate(lines[:n_sequences]):
        name, residues = _parse_name_line(line, split_name, index, digit_states)
        sequence_lines = block_lines[index::n_sequences]
        if not index and sequence_lines:
            has_repeated_names = bool(residues) and split_name(sequence_lines[0])[0] == name
        if has_repeated_names:
            sequence_lines = [text.lstrip().removeprefix(name) for text in sequence_lines]
        if not index:
            n_blocks = len(_collect_fragments(residues, sequence_lines, n_columns, digit_states)) - 1
        sequence = residues + "".join(extract_residues(text, digit_states) for text in sequence_lines[:n_blocks])
        if len(sequence) != n_columns:
            raise _build_length_error(index, name, len(sequence), n_columns)
        records.append((name, sequence))
    return Parse(records, block_lines[n_blocks * n_sequences :])
