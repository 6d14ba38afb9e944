"""Partitions in NEXUS: charset, charpartition and MrBayes's partition commands."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from phyloem.errors import PhyloemError
from phyloem.formats.column_ranges import RANGE_OR_WORD, Columns, parse_columns
from phyloem.formats.partition_models import ModelField, flag_model_labels, parse_model_field
from phyloem.formats.residues import DATA_TYPES
from phyloem.formats.source import format_excerpt
from phyloem.formats.statements import QUOTED_WORD, iter_nexus_commands, unquote_word
from phyloem.sequences.multistate import MULTISTATE, is_multistate
from phyloem.sequences.partition import Partition

# Model parameters contain commas, inside braces.
_FIELD = rf"(?:{QUOTED_WORD}|\{{[^{{}}]*\}}|[^,:])*+"
_DEFINITION = re.compile(rf"\*?\s*({QUOTED_WORD}|[^=(]*)\s*(?:\([^)]*\)\s*)?=(.*)", re.DOTALL)
_DATA_TYPE_PREFIX = re.compile(r"\s*([A-Za-z]\w*)\s*[,:]")
_UNSUPPORTED_DATA_TYPE = re.compile(r"(?:codon|nt2aa)\d*")


class _Definition(NamedTuple):
    keyword: str
    name: str
    body: str
    is_default: bool


def _iter_definitions(text: str, source_name: str) -> Iterator[_Definition]:
    """Yield each charset and scheme. MrBayes's "set partition=name" is a default definition with no body."""
    for _, keyword, arguments in iter_nexus_commands(text, source_name):
        if keyword == "set" and (selection := re.search(r"(?i)\bpartition\s*=\s*(\S+)", arguments)):
            yield _Definition(keyword, unquote_word(selection[1]), "", True)
        elif keyword in ("charset", "charpartition", "partition"):
            if not (match := _DEFINITION.fullmatch(arguments)):
                raise PhyloemError(
                    f"{source_name}: {keyword} {format_excerpt(arguments)} has no =. Write name = columns;"
                )
            is_default = keyword != "charset" and arguments.startswith("*")
            yield _Definition(keyword, unquote_word(match[1].strip()), match[2], is_default)


def _split_file_name(body: str) -> tuple[str, str]:
    """Split IQ-TREE's "file: ranges". The file name is empty if the charset has none."""
    file_name, _, ranges = body.rpartition(":")
    if not (file_name := file_name.strip()) or file_name.lower() in DATA_TYPES or file_name.count("'") % 2:
        return "", body
    return unquote_word(file_name), ranges if ranges.strip() else "*"


def list_charset_files(text: str, source_name: str) -> list[str]:
    """Return the distinct alignment files that the charsets name, in order."""
    charsets = (definition for definition in _iter_definitions(text, source_name) if definition.keyword == "charset")
    return list(dict.fromkeys(filter(None, (_split_file_name(charset.body)[0] for charset in charsets))))


def parse_nexus_partitions(
    text: str, n_columns: int, source_name: str, file_columns: Mapping[str, range]
) -> tuple[list[Partition], list[str]]:
    """Return the partitions of the selected scheme, or else one for each charset, and notices.

    file_columns : the alignment's columns that come from each file; a file that is absent is the whole alignment
    """
    charsets: dict[str, Partition] = {}
    charset_columns: dict[str, Columns] = {}
    schemes: dict[str, _Definition] = {}
    scheme_name = ""
    for definition in _iter_definitions(text, source_name):
        key = definition.name.lower()
        scheme_name = key if definition.is_default else scheme_name
        if definition.keyword == "charset":
            location = f"{source_name}, charset {definition.name!r}"
            charsets[key] = _parse_charset(definition, n_columns, location, charset_columns, file_columns)
            if not np.array_equal(charset_columns.setdefault(key, charsets[key].columns), charsets[key].columns):
                raise PhyloemError(f"{source_name}: two charsets are called {definition.name!r}. Rename one.")
        elif definition.keyword != "set":
            schemes[key] = definition
    if not schemes:
        return list(charsets.values()), []
    notices = []
    if scheme_name not in schemes:
        scheme_name = next(iter(schemes))
        if len(schemes) > 1:
            notices.append(f"{source_name} has {len(schemes)} partition schemes. The first, {scheme_name!r}, was used.")
    partitions, label_notices = _parse_scheme(schemes[scheme_name], n_columns, source_name, charsets)
    return partitions, notices + label_notices


def _parse_charset(
    definition: _Definition,
    n_columns: int,
    location: str,
    charset_columns: Mapping[str, Columns],
    file_columns: Mapping[str, range],
) -> Partition:
    """Parse "[file:] [data type,] ranges"."""
    file_name, ranges = _split_file_name(definition.body)
    alphabet = None
    if (prefix := _DATA_TYPE_PREFIX.match(ranges)) and (data_type := prefix[1].lower()) not in charset_columns:
        if _UNSUPPORTED_DATA_TYPE.fullmatch(data_type):
            raise PhyloemError(f"{location}: the data type {prefix[1]} is not supported. Write DNA, AA, BIN or MORPH.")
        if alphabet := DATA_TYPES.get(data_type):
            ranges = ranges[prefix.end() :].strip() or "*"
    if file_name in file_columns:
        span = file_columns[file_name]
        return Partition(definition.name, span.start + parse_columns(ranges, len(span), location, {}), None, alphabet)
    return Partition(definition.name, parse_columns(ranges, n_columns, location, charset_columns), None, alphabet)


def _parse_scheme(
    scheme: _Definition, n_columns: int, source_name: str, charsets: Mapping[str, Partition]
) -> tuple[list[Partition], list[str]]:
    location = f"{source_name}, {scheme.keyword} {scheme.name.lower()!r}"
    charset_columns = {key: charset.columns for key, charset in charsets.items()}
    labels, subset_columns, subset_charsets = [], [], []
    for label, members in _split_subsets(scheme, location):
        # Quote a number that is the name of a charset, so that it is not parsed as a column.
        members = RANGE_OR_WORD.sub(lambda item: f"'{item[1]}'" if item[0] == item[1] in charsets else item[0], members)
        keys = [unquote_word(item[0]).lower() for item in RANGE_OR_WORD.finditer(members)]
        labels.append(label)
        subset_columns.append(parse_columns(members, n_columns, location, charset_columns))
        subset_charsets.append([charsets[key] for key in keys] if all(key in charsets for key in keys) else [])
    charset_names = [[charset.name for charset in subset] for subset in subset_charsets]
    is_model, notices = flag_model_labels(labels, charset_names, scheme.name.lower(), location)

    partitions = []
    for index, label in enumerate(labels):
        field = parse_model_field(label, location) if is_model[index] else ModelField()
        name = label
        if is_model[index] or not label or label.isdigit():
            name = "_".join(charset_names[index]) or f"part{index + 1}"
        alphabets = {field.alphabet, *(charset.alphabet for charset in subset_charsets[index])}
        if any(is_multistate(alphabet) for alphabet in alphabets - {MULTISTATE}):
            alphabets.discard(MULTISTATE)
        alphabet_names = sorted(alphabet.name for alphabet in alphabets if alphabet)
        if len(alphabet_names) > 1:
            raise PhyloemError(
                f"{location}: {name!r} is declared as both {' and '.join(alphabet_names)}. "
                "Give its model and its charsets one data type."
            )
        alphabet = next(filter(None, alphabets), None)
        partitions.append(Partition(name, subset_columns[index], field.model, alphabet, field.fixed_rate))
    return partitions, notices


def _split_subsets(scheme: _Definition, location: str) -> list[tuple[str, str]]:
    """Return the (label, members) pairs of a charpartition, or of MrBayes's "partition name = 2: a, b"."""
    if scheme.keyword == "partition":
        return [("", members) for members in scheme.body.partition(":")[2].split(",")]
    subsets: list[tuple[str, str]] = []
    for label, members in re.findall(rf"(?!\Z)({_FIELD})(:{_FIELD})?[,:]?", scheme.body.strip()):
        if members:
            if "{" in members:
                members = re.sub(r"\{[^{}]*\}\s*$", "", members)  # IQ-TREE's fitted rate, which is estimated again
            subsets.append((unquote_word(label.strip()), members[1:]))
        elif subsets:
            subsets[-1] = subsets[-1][0], f"{subsets[-1][1]} {label}"
        else:
            raise PhyloemError(f"{location}: {format_excerpt(label)} has no label. Write label: columns, ...;")
    return subsets
