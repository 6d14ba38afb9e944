"""The samples' dates, from a column of a table or from the sequence names."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np

from phyloem.dating.clock_tree import Array
from phyloem.errors import PhyloemError
from phyloem.formats.cells import MISSING_NUMBERS, format_cell, normalise_text
from phyloem.formats.dates import NAMED_FORMATS, DateRange, parse_date_ranges
from phyloem.formats.matching import find_name_indices
from phyloem.formats.source import format_excerpt
from phyloem.formats.tables import Table
from phyloem.results.fit_summary import format_names

# Besides the missing values of any table: the sequence archives' terms, and Nextstrain's XXXX-XX-XX.
_MISSING_DATE = re.compile(r"unknown|missing.*|not (collected|provided|applicable|available)|x{4}([-/].*)?|[?0/-]{4,}")
# Each splits a name into fields, of which the first and the last `MAX_NAME_FIELDS` are candidates.
_NAME_SEPARATORS = r"\|", r"[|_@ ]", r"[|_@ /]"
_EMBEDDED_DATE = r"(?<!\d)(\d{4}([-_.])(?:\d\d|XX)\2(?:\d\d|XX))(?!\d)"
MAX_NAME_FIELDS, MAX_PROBED_NAMES = 8, 40
# A number in a name that is an earlier year, or a future one, is not taken for a date.
MIN_YEAR_IN_NAME = 1850


def check_date_format(date_format: object) -> None:
    if date_format is not None and date_format not in NAMED_FORMATS and not re.search("%[Yy]", str(date_format)):
        raise PhyloemError(
            f"`date_format` must be {', '.join(NAMED_FORMATS)}, or a pattern with a year such as %d/%m/%Y; "
            f"not {date_format!r}."
        )


def read_table_dates(
    table: Table, column: str, names: Sequence[str], date_format: str | None
) -> tuple[Array, list[str]]:
    """Return the (n_names, 2) ranges of decimal years, with NaN where a date is missing, and warnings."""
    column = table.require_column(column)
    identifiers = replace(table, columns={key: cells for key, cells in table.columns.items() if key != column})
    indices: Sequence[int | None] = ()
    if identifiers.columns:
        indices = identifiers.find_identifier_column(lambda cells: find_name_indices(cells, names))[1]
    index_by_row = {row: index for row, index in enumerate(indices) if index is not None}
    if not index_by_row:
        raise PhyloemError(f"No column of {table.source_name} holds sequence names, such as {names[0]!r}. Add one.")
    cells = table.columns[column]
    cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
    texts = [format_cell(cells[row]) for row in index_by_row]
    locations = list(map(table.format_location, index_by_row))
    ranges = np.full((len(names), 2), np.nan)
    for index, location, span in zip(
        index_by_row.values(), locations, _parse_cells(texts, locations, date_format), strict=True
    ):
        if span and not np.isnan(ranges[index, 0]) and tuple(ranges[index]) != span:
            raise PhyloemError(f"{location}: {names[index]!r} has another date in an earlier row. Keep one row.")
        ranges[index] = span or ranges[index]
    matched_indices = set(index_by_row.values())
    absent_names = [name for index, name in enumerate(names) if index not in matched_indices]
    return ranges, _warn_of_undated(f"{table.source_name} has no row", absent_names)


def read_name_dates(names: Sequence[str], pattern: str | None, date_format: str | None) -> tuple[Array, list[str]]:
    """Like `read_table_dates`, from the first group of `pattern` in each name, or from the field that has dates."""
    texts = _find_date_field(names, date_format) if pattern is None else _search_names(names, pattern)
    spans = _parse_cells(texts, [f"The name {format_excerpt(name)}" for name in names], date_format)
    if not any(spans):
        raise PhyloemError(f"`date_pattern` finds no date in any name, such as {names[0]!r}.")
    undated_names = [name for name, span in zip(names, spans, strict=True) if not span]
    ranges = np.array([span or (np.nan, np.nan) for span in spans])
    return ranges, _warn_of_undated("The name has no date", undated_names)


def _warn_of_undated(cause: str, names: list[str]) -> list[str]:
    if not names:
        return []
    return [f"{cause} for {len(names):,} sequence(s), whose dates are estimated: {format_names(names)}."]


def _parse_cells(cells: list[str], locations: list[str], date_format: str | None) -> list[DateRange | None]:
    """Return the range of each cell, or None if it is missing. Raises on any other cell without exactly one reading."""
    keys = {cell: normalise_text(cell) for cell in cells}
    filled_cells = {cell for cell, key in keys.items() if not (key in MISSING_NUMBERS or _MISSING_DATE.fullmatch(key))}
    spans, *other_readings = parse_date_ranges(filled_cells, date_format)
    for cell, location in zip(cells, locations, strict=True):
        if cell in filled_cells and cell not in spans:
            remedy = "Write YYYY-MM-DD, or NA; or set `date_format`"
            if re.fullmatch(r"-?[\d.]+", cell) and date_format is None:
                remedy = (
                    'Set `date_format="excel"` for a spreadsheet\'s day numbers, or `date_format="number"` for years'
                )
            raise PhyloemError(f"{location}: {format_excerpt(cell)} is not a date like the others. {remedy}.")
        if any(other.get(cell) != spans.get(cell) for other in other_readings):
            raise PhyloemError(
                f"{location}: {format_excerpt(cell)} may have the day or the month first, or a two-digit year. "
                'Set `date_format="day-first"`, `date_format="month-first"` or `date_format="year-first"`.'
            )
    return [spans.get(cell) for cell in cells]


def _search_names(names: Sequence[str], pattern: str) -> list[str]:
    try:
        expression = re.compile(pattern)
    except (re.error, TypeError) as error:
        raise PhyloemError(f"`date_pattern` is not a regular expression: {error}.") from None
    matches = map(expression.search, names)
    return [(match[min(expression.groups, 1)] or "").replace("_", "-") if match else "" for match in matches]


def _find_date_field(names: Sequence[str], date_format: str | None) -> list[str]:
    """Return each name's text in the field that has the most precise dates; "" where that has no date."""

    def get_field(names: Sequence[str], separator: str | None, index: int) -> list[str]:
        if separator is None:
            return _search_names(names, _EMBEDDED_DATE)
        split_names = (re.split(separator, name) for name in names)
        return [fields[index].strip() if -len(fields) <= index < len(fields) else "" for fields in split_names]

    def parse_plausible(texts: list[str]) -> dict[str, DateRange]:
        low, high = (-np.inf, np.inf) if date_format == "number" else (MIN_YEAR_IN_NAME, date.today().year + 1)
        readings = parse_date_ranges({text for text in texts if re.search(r"\d", text)}, date_format)
        return {text: span for reading in readings for text, span in reading.items() if low <= span[0] < high}

    probed_names = names[:: -(-len(names) // MAX_PROBED_NAMES)]
    candidates: dict[tuple[str, ...], tuple[str | None, int]] = {}
    indices = range(-MAX_NAME_FIELDS, MAX_NAME_FIELDS)
    for field in (None, 0), *((separator, index) for separator in _NAME_SEPARATORS for index in indices):
        candidates.setdefault(tuple(get_field(probed_names, *field)), field)
    scored_fields = []
    for probed_texts, field in candidates.items():
        spans = parse_plausible(list(probed_texts))
        ranges = np.array([spans.get(text, (np.nan, np.nan)) for text in probed_texts])
        if 2 * np.isfinite(ranges[:, 0]).sum() >= len(ranges):  # a day scores 1, and a year 1/2
            scored_fields.append((np.nansum(1 / (1 + np.ptp(ranges, axis=1))), field, ranges, probed_texts))
    if not scored_fields:
        raise PhyloemError(
            f"The sequence names, such as {names[0]!r}, have no dates. Set `metadata` to a table with a date column, "
            "or `date_pattern` to a regular expression that finds the date in a name."
        )
    score, field, ranges, probed_texts = max(scored_fields, key=lambda candidate: candidate[0])
    for other_score, _, other_ranges, other_texts in scored_fields:
        conflicts = np.flatnonzero((other_ranges[:, 0] > ranges[:, 1]) | (other_ranges[:, 1] < ranges[:, 0]))
        if other_score > 0.8 * score and 2 * len(conflicts) > len(ranges):
            index = conflicts[0]
            raise PhyloemError(
                f"In {probed_names[index]!r}, both {probed_texts[index]!r} and {other_texts[index]!r} could be the "
                "date. Set `date_pattern` to a regular expression whose first group is the date, or set `metadata`."
            )
    texts = get_field(names, *field)
    spans = parse_plausible(texts)
    example = next(index for index, text in enumerate(texts) if text in spans)
    logging.getLogger("phyloem").info("Dates are from the names, such as %s in %s.", texts[example], names[example])
    return [text if text in spans else "" for text in texts]
