"""Tables with named columns, from delimited text, spreadsheets, dicts and data frames."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.formats.cells import (
    MISSING_NUMBERS,
    MISSING_VALUES,
    SPREADSHEET_ERROR,
    Column,
    format_cell,
    merge_spellings,
    normalise_text,
)
from phyloem.formats.dates import parse_dates
from phyloem.formats.numbers import detect_decimal_mark, is_number, parse_number
from phyloem.formats.signatures import detect_format
from phyloem.formats.source import (
    MAX_ALIGNMENT_BYTES,
    MAX_OTHER_BYTES,
    decode_text,
    format_excerpt,
    get_source_name,
    read_bytes,
)
from phyloem.formats.table_files import ParsedTable, parse_delimited_text, parse_spreadsheet

TableLike = Any  # a path, a Table, a data frame, a dict of columns or a list of dicts

ROW_NAMES_COLUMN = "column 1"  # the name of a first column without a heading


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns, converted on request. Column names are matched in any letter case.

    source_name : the table's name in messages
    line_numbers : each row's line in a text file, or else its row number
    delimiter : empty unless the table is from a text file
    """

    source_name: str
    columns: dict[str, Column]
    line_numbers: Sequence[int]
    delimiter: str = ""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def format_location(self, row: int) -> str:
        """Return the start of a message about `row`."""
        return f"{self.source_name}, {'line' if self.delimiter else 'row'} {self.line_numbers[row]}"

    def find_column(self, name: str) -> str | None:
        """Return the table's spelling of the column `name`, or None."""
        if name in self.columns:
            return name
        matches = [other for other in self.columns if normalise_text(other) == normalise_text(name)]
        return matches[0] if len(matches) == 1 else None

    def require_column(self, name: str) -> str:
        """Like `find_column`, but raise if the column is absent."""
        if (column_name := self.find_column(name)) is None:
            suggestions = list(dict.fromkeys([*get_close_matches(str(name), self.names), *self.names]))
            listed = ", ".join(map(format_excerpt, suggestions[:12])) + (", ..." if len(suggestions) > 12 else "")
            raise PhyloemError(f"{self.source_name} has no column {name!r}. Choose from {listed}.")
        return column_name

    def get_text(self, name: str) -> list[str | None]:
        """Return a column as text, with None for missing cells. Raises on a spreadsheet error such as #DIV/0!."""
        cells = self._get_raw_text(name)
        for row, cell in enumerate(cells):
            if cell and SPREADSHEET_ERROR.fullmatch(cell):
                raise self._build_cell_error(name, row, "is a spreadsheet error. Correct it, or write NA")
        return cells

    def _get_raw_text(self, name: str) -> list[str | None]:
        cells = self.columns[self.require_column(name)]
        texts = map(format_cell, cells.tolist()) if isinstance(cells, np.ndarray) else cells
        # NULL is a database's missing value, but null is a genotype.
        return [None if cell.lower() in MISSING_VALUES or cell == "NULL" else cell for cell in texts]

    def get_categories(self, name: str) -> list[str | None]:
        """Like `get_text`, but with one spelling for cells that differ only in letter case, spaces or Unicode form."""
        return merge_spellings(self.get_text(name))

    def find_identifier_column(self, match: Callable[[list[str]], list[int | None]]) -> tuple[str, list[int | None]]:
        """Return the column in which `match` finds the most names, and the result of `match` for it."""
        text_names = [name for name in self.names if not self.is_numeric(name)]
        for names in text_names, self.names:  # converting numeric columns to text is slow
            matches = {name: match([cell or "" for cell in self._get_raw_text(name)]) for name in names}
            counts = {name: len(set(indices) - {None}) for name, indices in matches.items()}
            if max_count := max(counts.values(), default=0):
                break
        best_names = [name for name, count in counts.items() if count == max_count]
        # R's row numbers can match numbered tips.
        first, *others = [name for name in best_names if name != ROW_NAMES_COLUMN] or best_names
        if conflicting_names := [name for name in others if matches[name] != matches[first]]:
            raise PhyloemError(
                f"{self.source_name}: both {first!r} and {conflicting_names[0]!r} could name the tips. Remove one."
            )
        return first, matches[first]

    def is_numeric(self, name: str) -> bool:
        """Return whether most cells are numbers. Any other cell is then an error, not a category."""
        cells = self.columns[self.require_column(name)]
        if isinstance(cells, np.ndarray) or _parse_plain_numbers(cells) is not None:
            return True
        filled_cells = [cell for cell in cells if cell.lower() not in MISSING_NUMBERS]
        return 2 * sum(map(is_number, filled_cells)) > len(filled_cells)

    def get_numbers(self, name: str) -> NDArray[np.float64]:
        """Return a column as finite numbers, with NaN for missing cells."""
        cells = self.columns[self.require_column(name)]
        if isinstance(cells, np.ndarray):
            values = cells.copy()
        else:
            values = _parse_numbers(cells, self._resolve_decimal_mark(name, cells))
        if np.isinf(values).any():
            row = int(np.argmax(np.isinf(values)))
            raise self._build_cell_error(name, row, "is not a number like the others. Correct it, or write NA")
        return values

    def is_date(self, name: str) -> bool:
        """Return whether most cells are calendar dates or years, and not all of those are years."""
        cells = self.columns[self.require_column(name)]
        if isinstance(cells, np.ndarray):
            return False
        filled_cells = [cell for cell in cells if cell.lower() not in MISSING_NUMBERS]
        years = parse_dates(set(filled_cells))[0]
        return 2 * sum(cell in years for cell in filled_cells) > len(filled_cells) and not all(map(is_number, years))

    def get_dates(self, name: str) -> NDArray[np.float64]:
        """Return a column of dates as decimal years, with NaN for missing cells."""
        cells = [None if not cell or cell.lower() in MISSING_NUMBERS else cell for cell in self.get_text(name)]
        years, *other_readings = parse_dates(set(filter(None, cells)))
        for row, cell in enumerate(cells):
            if cell and cell not in years:
                raise self._build_cell_error(name, row, "is not a date like the others. Write YYYY-MM-DD, or NA")
            if cell and any(other.get(cell) != years[cell] for other in other_readings):
                raise self._build_cell_error(
                    name, row, "may have the day or the month first, or a two-digit year. Write YYYY-MM-DD"
                )
        return np.array([years[cell] if cell else np.nan for cell in cells])

    def _build_cell_error(self, name: str, row: int, problem: str) -> PhyloemError:
        cell = format_excerpt(str(self.columns[self.require_column(name)][row]))
        return PhyloemError(f"{self.format_location(row)}: {cell} in the column {name!r} {problem}.")

    @cached_property
    def _table_decimal_mark(self) -> str | None:
        text_columns = (cells for cells in self.columns.values() if not isinstance(cells, np.ndarray))
        return detect_decimal_mark(chain.from_iterable(text_columns))

    def _resolve_decimal_mark(self, name: str, cells: Sequence[str]) -> str:
        if mark := detect_decimal_mark(cells):
            return mark
        marked_row = next((row for row, cell in enumerate(cells) if re.search(r"\d[.,]\d", cell)), None)
        if marked_row is None:
            return "."
        mark = "," if "," in cells[marked_row] else "."
        if mark == "." and self.delimiter != ";" and self._table_decimal_mark != ",":
            return mark
        if self._table_decimal_mark:
            return self._table_decimal_mark
        # In a column with 950, the cell 1,234 is probably above one thousand.
        if self.delimiter != "," and not any(re.fullmatch(r"-?\d{3}", cell) for cell in cells):
            return mark
        raise self._build_cell_error(
            name,
            marked_row,
            "may have a decimal mark or a thousands separator. "
            "Save the numbers without thousands separators, or with 4 decimals",
        )


def read_table(source: TableLike, *, required_columns: Sequence[str] = ()) -> Table:
    """Read a table with a header.

    Parameters
    ----------
    source : path, data frame, dict of columns, or list of dicts
        A file is a spreadsheet, or text separated by commas, semicolons, tabs or spaces. It may be compressed,
        and "-" is standard input. Blank rows and columns, and titles above the header, are skipped.
    required_columns : sequence of str
        Columns that must be present. They also determine the header's line and the spreadsheet's sheet.
    """
    if isinstance(source, str | os.PathLike):
        table = _read_file(source, required_columns, MAX_OTHER_BYTES, ("fasta", "nexus", "stockholm"))
        if table is None:
            source_name = get_source_name(source)
            raise PhyloemError(f"{source_name} holds sequences, not a table. Give a CSV or TSV file with a header.")
    else:
        table = source if isinstance(source, Table) else _convert_to_table(source)
    if not table.line_numbers:
        raise PhyloemError(f"{table.source_name} has no rows of data. Check the step that made it.")
    for name in required_columns:
        table.require_column(name)
    return table


def read_table_unless_alignment(path: str | os.PathLike[str], *, required_columns: Sequence[str] = ()) -> Table | None:
    """Like `read_table` for a file, but return None if it is in an alignment or tree format."""
    other_formats = ("fasta", "nexus", "stockholm", "clustal", "phylip", "newick")
    table = _read_file(path, required_columns, MAX_ALIGNMENT_BYTES, other_formats)
    return table and read_table(table, required_columns=required_columns)


def _read_file(
    path: str | os.PathLike[str], required_columns: Sequence[str], max_bytes: int, other_formats: Sequence[str]
) -> Table | None:
    """Return the file's table, or None if it is in one of `other_formats`."""
    source_name, content = get_source_name(path), read_bytes(path, max_bytes)
    if not (parsed := parse_spreadsheet(content, source_name, required_columns)):
        text = decode_text(content)
        del content
        if detect_format(text, source_name) in other_formats:
            return None
        parsed = parse_delimited_text(text, source_name, required_columns)
    return _build_table(parsed, source_name)


def _convert_to_table(source: Any) -> Table:
    source_name = "The table"
    if hasattr(source, "reset_index") and (any(source.index.names) or source.index.inferred_type == "string"):
        source = source.reset_index(drop=set(source.index.names) <= set(source.columns))
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        source = {name: [row.get(name) for row in source] for name in dict.fromkeys(chain(*source))}
    if not hasattr(source, "items"):
        raise PhyloemError(f"A table is a path, a data frame or a dict of columns, not {type(source).__name__}.")
    named_columns: list[tuple[str, Column]] = []
    for name, values in source.items():
        cells = np.asarray(values)
        if cells.ndim != 1 or (named_columns and len(cells) != len(named_columns[0][1])):
            raise PhyloemError(f"{source_name}: the column {name!r} must be a list as long as the others.")
        # Integers above 2**53 are identifiers, which floats would round.
        is_numeric = cells.dtype.kind in "fb" or (cells.dtype.kind in "iu" and np.abs(cells).max(initial=0) < 2**53)
        named_columns.append((str(name), cells.astype(float) if is_numeric else list(map(format_cell, values))))
    n_rows = len(named_columns[0][1]) if named_columns else 0
    return _build_table(ParsedTable(named_columns, list(range(1, n_rows + 1)), ""), source_name)


def _build_table(parsed: ParsedTable, source_name: str) -> Table:
    for name, count in Counter(name for name, _ in parsed.named_columns).items():
        if count > 1:
            raise PhyloemError(f"{source_name} has {count} columns called {name!r}. Rename or remove the duplicate.")
    return Table(source_name, dict(parsed.named_columns), parsed.line_numbers, parsed.delimiter)


def _parse_numbers(cells: Sequence[str], decimal_mark: str) -> NDArray[np.float64]:
    """Return NaN for a missing cell, and infinity for one that is not a number."""
    if decimal_mark == "." and (values := _parse_plain_numbers(cells)) is not None:
        return values
    parsed = {
        cell: np.nan if cell.lower() in MISSING_NUMBERS else parse_number(cell, decimal_mark) for cell in set(cells)
    }
    return np.array([np.inf if parsed[cell] is None else parsed[cell] for cell in cells], float)


def _parse_plain_numbers(cells: Sequence[str]) -> NDArray[np.float64] | None:
    """Fast path for columns that `float` parses. Underscores are excluded, since it would parse 1_2 as 12."""
    try:
        return None if "_" in "".join(cells) else np.array(cells, float)
    except ValueError:
        return None
