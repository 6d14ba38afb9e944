"""Splitting a delimited text file or a spreadsheet into a header and rows."""

import csv
import io
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetVisibleEnum,
    load_workbook,
)

from phyloem.errors import PhyloemError
from phyloem.formats.cells import MISSING_NUMBERS, Column, format_cell, normalise_text
from phyloem.formats.numbers import is_number

Row = tuple[int, list[str]]  # the line number and the cells

DELIMITERS = "\t;,| "
_N_SAMPLE_ROWS = 60
# An extra last line. `csv` ends a quoted cell at the end of the text without an error, and that cell then holds it.
_END_MARKER = "end"
_SUMMARY_LABEL = re.compile(r"(?i)(?:(?:grand )?totals?|sum|mean|average|median):?")
_BRACKETED_UNIT = re.compile(r"\(.*\)|\[.*\]")


class ParsedTable(NamedTuple):
    """delimiter : empty for a spreadsheet."""

    named_columns: list[tuple[str, Column]]
    line_numbers: list[int]
    delimiter: str


class _NumberCell(str):
    """The text of a spreadsheet cell whose type is numeric, so that its decimal mark is certain."""


def parse_spreadsheet(content: bytes, source_name: str, required_columns: Sequence[str]) -> ParsedTable | None:
    """Parse the largest visible sheet with the most `required_columns`. Return None if `content` is no spreadsheet."""
    try:
        workbook = load_workbook(io.BytesIO(content))
        sheet_names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        values_by_sheet = {name: _read_sheet_values(workbook, name) for name in sheet_names}
    except CalamineError:
        return None
    candidates = []
    for sheet_name, values in values_by_sheet.items():
        numbered_rows = enumerate((list(map(_format_sheet_cell, row)) for row in values), 1)
        rows = [(number, cells) for number, cells in numbered_rows if any(cells)]
        if header := _find_header([cells for _, cells in rows[:_N_SAMPLE_ROWS]], required_columns):
            n_filled = sum(sum(map(bool, cells)) for _, cells in rows)
            candidates.append(((header.n_required, n_filled), sheet_name, rows[header.row :]))
    if not candidates:
        raise PhyloemError(f"{source_name} is empty: no visible sheet has a table. Check the step that made it.")
    _, sheet_name, rows = max(candidates, key=lambda candidate: candidate[0])
    if len(candidates) > 1:
        logger = logging.getLogger("phyloem")
        logger.info("%s has %d sheets. The sheet %r was read.", source_name, len(candidates), sheet_name)
    return _split_columns(rows, "", source_name)


def _read_sheet_values(workbook: CalamineWorkbook, sheet_name: str) -> list[list[Any]]:
    """Return the rows from A1. A cell that is merged across rows is repeated in each of them."""
    try:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in ods and xlsb
        sheet, merged_ranges = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False), []
    values: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (first_row, column), (last_row, _) in merged_ranges:
        for row in values[first_row + 1 : last_row + 1]:
            row[column : column + 1] = values[first_row][column : column + 1]
    return values


def _format_sheet_cell(value: object) -> str:
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, bool):
        return str(value).upper()  # as the spreadsheet displays and exports it
    return _NumberCell(format_cell(value)) if isinstance(value, int | float) else format_cell(value)


def parse_delimited_text(text: str, source_name: str, required_columns: Sequence[str]) -> ParsedTable:
    """Detect the delimiter and the header of `text`, and parse it."""
    try:
        delimiter, header_index = _detect_layout(text, required_columns)
        *rows, (last_line, last_cells) = islice(_iter_rows(f"{text}\n{_END_MARKER}", delimiter), header_index, None)
    except (csv.Error, ValueError) as error:
        raise PhyloemError(f"{source_name} is not a table. Save it as CSV, with a header line.") from error
    if last_cells != [_END_MARKER]:
        raise PhyloemError(f"{source_name}, line {last_line}: a quote is never closed. Close or remove it.")
    return _split_columns(rows, delimiter, source_name)


def _split_columns(rows: list[Row], delimiter: str, source_name: str) -> ParsedTable:
    """Transpose `rows`, whose first is the header. Rows that are not data and empty columns are dropped."""
    (header_line, header), *rows = rows
    rows = [(line, cells) for line, cells in rows if cells != header and not _is_comment(cells)]
    while len(rows) > 1 and _is_summary_row(rows[-1][1]):
        logging.getLogger("phyloem").info("%s: the summary on line %d was skipped.", source_name, rows.pop()[0])
    if len(rows) > 1 and _is_units_row(rows[0][1], [cells for _, cells in rows[1:_N_SAMPLE_ROWS]]):
        logging.getLogger("phyloem").info("%s: the units on line %d were skipped.", source_name, rows.pop(0)[0])
    if delimiter in ("\t", " ") and rows and all(len(cells) == len(header) + 1 and cells[-1] for _, cells in rows):
        header = ["", *header]  # R writes no heading for its row names
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise PhyloemError(
                f"{source_name}, line {line}: more cells than the header on line {header_line} has ({len(header)}). "
                f"Put quotes around any cell that contains {delimiter!r}."
            )
        if len(cells) < len(header) and "\n" in cells[-1]:
            raise PhyloemError(f"{source_name}, line {line}: a quote is never closed. Close or remove it.")
        if "\ufffd" in "".join(cells):
            raise PhyloemError(f"{source_name}, line {line}: the text is not UTF-8. Save the file as CSV UTF-8.")
    padded_rows = (cells[: len(header)] + [""] * (len(header) - len(cells)) for _, cells in rows)
    columns = list(zip(*padded_rows, strict=True)) or [() for _ in header]
    named_columns = [
        (str(name) or f"column {number}", cells if delimiter else _convert_sheet_column(cells))
        for number, (name, cells) in enumerate(zip(header, columns, strict=True), 1)
        if name or any(cells)
    ]
    return ParsedTable(named_columns, [line for line, _ in rows], delimiter)


def _convert_sheet_column(cells: Sequence[str]) -> Column:
    if all(isinstance(cell, _NumberCell) or not cell for cell in cells):
        return np.array([float(cell) if cell else math.nan for cell in cells])
    return list(map(str, cells))


def _iter_rows(text: str, delimiter: str) -> Iterator[Row]:
    """Yield each row that is not blank, with the number of the line on which it starts."""
    lines = io.StringIO(text)
    stripped = (line.strip() for line in lines) if delimiter == " " else lines
    reader, line = csv.reader(stripped, delimiter=delimiter, skipinitialspace=True), 1
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield line, cells
        line = reader.line_num + 1


def _is_comment(cells: list[str]) -> bool:
    """Return whether `cells` is a comment or a Markdown code fence."""
    return cells[0].startswith(("# ", "##", "```")) or (cells[0].startswith("#") and not any(cells[1:]))


def _is_summary_row(cells: list[str]) -> bool:
    label, *values = filter(None, cells)
    return bool(_SUMMARY_LABEL.fullmatch(label) and values) and all(map(is_number, values))


def _is_units_row(cells: list[str], data_rows: list[list[str]]) -> bool:
    """Return whether each filled cell is text in brackets, or text above a column of numbers."""

    def is_unit(cell: str, column: int) -> bool:
        values = [row[column] for row in data_rows if column < len(row) and row[column].lower() not in MISSING_NUMBERS]
        is_numeric_column = bool(values) and all(map(is_number, values))
        return not is_number(cell) and (is_numeric_column or bool(_BRACKETED_UNIT.fullmatch(cell)))

    # In a single column, such a cell is more likely an invalid value.
    return len(cells) > 1 and all(is_unit(cell, column) for column, cell in enumerate(cells) if cell)


class _Header(NamedTuple):
    row: int
    n_required: int


def _find_header(rows: list[list[str]], required_columns: Sequence[str]) -> _Header | None:
    """Return the first candidate row with the most `required_columns`, or None if `rows` has only comments."""
    filled_counts = [0 if _is_comment(cells) else sum(map(bool, cells)) for cells in rows]
    if not any(filled_counts):
        return None
    is_candidate = _flag_header_candidates(rows, filled_counts)
    required_keys = set(map(normalise_text, required_columns))
    required_counts = [len(required_keys & set(map(normalise_text, cells))) if required_keys else 0 for cells in rows]
    index = max(range(len(rows)), key=lambda row: (required_counts[row], is_candidate[row], -row))
    return _Header(index, required_counts[index])


def _detect_layout(text: str, required_columns: Sequence[str]) -> tuple[str, int]:
    """Return the delimiter, and the header's index among the rows that are not blank."""
    layouts = []
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            rows = [cells for _, cells in islice(_iter_rows(text, delimiter), _N_SAMPLE_ROWS)]
            if header := _find_header(rows, required_columns):
                table_rows = rows[header.row :]
                width, count = Counter(map(len, table_rows)).most_common(1)[0]
                is_regular = width > 1 and abs(width - len(table_rows[0])) <= 1 and 2 * count >= len(table_rows)
                layouts.append((header.n_required, is_regular, -DELIMITERS.index(delimiter), delimiter, header.row))
    return max(layouts)[3:]


def _flag_header_candidates(rows: list[list[str]], filled_counts: list[int]) -> list[bool]:
    """A title has few filled cells. A header may have one empty cell, unless a fuller row of text follows it."""
    typical_count = sorted(filled_counts)[3 * len(filled_counts) // 4]
    is_candidate = [count >= max(typical_count - 1, min(typical_count, 2)) for count in filled_counts]
    for row, (cells, next_cells) in enumerate(pairwise(rows)):
        if (
            not cells[-1]
            and filled_counts[row] < typical_count <= filled_counts[row + 1]
            and not any(map(is_number, next_cells))
        ):
            is_candidate[row] = False
        # R writes a one-cell header for one column with row names. The next row then has a value, not a heading.
        if (
            filled_counts[row] == 1
            and cells[-1]
            and len(next_cells) == typical_count == 2
            and not any(is_candidate[:row])
        ):
            is_candidate[row] = is_number(next_cells[1]) or any(
                later[1:] == next_cells[1:] for later in rows[row + 2 :]
            )
    return is_candidate
