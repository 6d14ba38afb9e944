"""Tip metadata: joining a table to a tree, and colouring nodes by its columns."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from phyloem.errors import PhyloemError
from phyloem.figures.colours import MISSING_COLOUR, Legend, colour_categories, colour_numbers, interpolate_gradient
from phyloem.formats.matching import find_name_indices
from phyloem.formats.numbers import is_number
from phyloem.formats.tables import MISSING_NUMBERS, ROW_NAMES_COLUMN, Table, TableLike, read_table
from phyloem.formats.ticks import compute_date_ticks
from phyloem.trees.tree import Tree

MAX_NUMERIC_CATEGORIES = 6  # A numeric column with at most this many distinct values gets a colour for each.
_LINEAGE = re.compile(r"\d+[A-Za-z]\d?|\d+(\.\d+){2,}")  # 2a or 4.1.2: category names that resemble numbers


class NodeColours(NamedTuple):
    """`colours` has one list for each column, with one colour for each node."""

    colours: list[list[str]]
    legend: Legend


class Metadata:
    """A table whose rows are matched to the tips of `tree` by name."""

    def __init__(
        self, source: TableLike, tree: Tree, palette: Mapping[str, str], required_columns: Sequence[str] = ()
    ) -> None:
        self.table = table = read_table(source, required_columns=required_columns)
        self.tree, self.palette, self.used_colour_count = tree, palette, 0
        name_column, row_indices = table.find_identifier_column(lambda cells: find_name_indices(tree.tip_names, cells))
        self.row_by_tip = {
            tip: row for tip, row in zip(tree.tips.tolist(), row_indices, strict=True) if row is not None
        }
        self.value_columns = [name for name in table.names if name not in (name_column, ROW_NAMES_COLUMN)]
        if not self.row_by_tip:
            raise PhyloemError(
                f"No column of {table.source_name} holds unique tip names, such as {tree.tip_names[0]!r}. Add one."
            )
        if unmatched_names := [tree.names[tip] for tip in tree.tips.tolist() if tip not in self.row_by_tip]:
            message = "%s has no single row for %d of the tips, such as %r. They have no value."
            logging.getLogger("phyloem").info(message, table.source_name, len(unmatched_names), unmatched_names[0])

    def get_tip_texts(self, column: str) -> dict[int, str]:
        """Return the non-missing cells of `column` by tip."""
        cells = self._select_tip_rows(column).get_text(column)
        return {tip: cell for tip, cell in zip(self.row_by_tip, cells, strict=True) if cell is not None}

    def colour_nodes(self, columns: Sequence[str], *, prefer_gradient: bool = False) -> NodeColours:
        """Colour all nodes by `columns`, on one scale.

        An inner node gets the mean of its tips' numbers or dates, or the category that all its tips share.
        """
        columns = [self.table.require_column(column) for column in columns]
        kinds, tip_values = zip(*(self._read_column(column, prefer_gradient) for column in columns), strict=True)
        if len(set(kinds)) > 1:
            other = next(index for index, kind in enumerate(kinds) if kind != kinds[0])
            raise PhyloemError(
                f"The columns of `heatmap` share one scale, but {columns[0]!r} holds {kinds[0]} and "
                f"{columns[other]!r} holds {kinds[other]}. Use `strips` for one of them."
            )
        caption = columns[0] if len(columns) == 1 else ""
        observed = [value for values in tip_values for value in values.values()]
        if kinds[0] == "categories" or not observed:
            tip_colours, legend = colour_categories(observed, caption, self.palette, self.used_colour_count)
            colour_by_category = dict(zip(observed, tip_colours, strict=True))
            self.used_colour_count += len(legend.swatches)
            values = [value for values in tip_values for value in _find_shared_categories(self.tree, values)]
            colours = [colour_by_category.get(value, MISSING_COLOUR) for value in values]
        else:
            means = [mean for values in tip_values for mean in _compute_clade_means(self.tree, values)]
            colour_values = colour_dates if kinds[0] == "dates" else colour_numbers
            colours, legend = colour_values(means, caption, min(observed), max(observed))
        if len(observed) < len(columns) * len(self.tree.tips):
            legend = replace(legend, swatches=(*legend.swatches, (MISSING_COLOUR, "no value")))
        node_count = self.tree.n_nodes
        return NodeColours(
            [colours[start : start + node_count] for start in range(0, len(colours), node_count)], legend
        )

    def _read_column(self, column: str, prefer_gradient: bool) -> tuple[str, dict[int, Any]]:
        """Return the kind of `column` ("dates", "numbers" or "categories") and its values by tip."""
        table = self._select_tip_rows(column)
        cells = table.get_categories(column)
        categories = {tip: cell for tip, cell in zip(self.row_by_tip, cells, strict=True) if cell is not None}
        if table.is_date(column):
            return "dates", self._index_by_tip(table.get_dates(column).tolist())
        if not table.is_numeric(column):
            return "categories", categories
        words = {
            row: cell
            for row, cell in enumerate(cells)
            if cell and cell.lower() not in MISSING_NUMBERS and not is_number(cell)
        }
        if words and all(map(_LINEAGE.fullmatch, words.values())):
            message, row = "%s: %r is not a number, so the column %r holds categories.", min(words)
            logging.getLogger("phyloem").info(message, table.format_location(row), words[row], column)
            return "categories", categories
        numbers = self._index_by_tip(table.get_numbers(column).tolist())
        if prefer_gradient or len(set(numbers.values())) > MAX_NUMERIC_CATEGORIES:
            return "numbers", numbers
        return "categories", {tip: categories[tip] for tip in numbers}

    def _index_by_tip(self, numbers: list[float]) -> dict[int, float]:
        return {tip: number for tip, number in zip(self.row_by_tip, numbers, strict=True) if not math.isnan(number)}

    def _select_tip_rows(self, name: str) -> Table:
        """Return the table with one column limited to the tips' rows, so that other rows cannot raise an error."""
        table, rows, column = self.table, list(self.row_by_tip.values()), self.table.require_column(name)
        cells: Any = table.columns[column]
        cells = [cells[row] for row in rows] if isinstance(cells, Sequence) else cells[rows]
        line_numbers = [table.line_numbers[row] for row in rows]
        return replace(table, columns=table.columns | {column: cells}, line_numbers=line_numbers)


def colour_dates(values: Sequence[float | None], caption: str, low: float, high: float) -> tuple[list[str], Legend]:
    """Colour decimal years on a gradient from `low` to `high`, with calendar ticks."""
    high = max(high, low + 2 / 365)
    colours = [
        MISSING_COLOUR if value is None else interpolate_gradient((value - low) / (high - low)) for value in values
    ]
    ticks = tuple(((value - low) / (high - low), text) for value, text in compute_date_ticks(low, high, 6))
    return colours, Legend(caption, ticks=ticks)


def read_new_names(source: Any, tree: Tree) -> dict[int, str]:
    """Return new names by tip, from a dict or from a table of old and new names, with or without a header."""
    if isinstance(source, Mapping) and all(isinstance(name, str) for name in source.values()):
        pairs = [(str(old_name), new_name) for old_name, new_name in source.items()]
    else:
        table = read_table(source)
        if len(table.names) != 2:
            raise PhyloemError(
                f"`rename` needs two columns, the old and the new names; {table.source_name} has {len(table.names)}. "
                "For a wider table, use `metadata` and `tip_label`."
            )
        old_names, new_names = ([name, *table.get_text(name)] for name in table.names)
        pairs = [(old, new) for old, new in zip(old_names, new_names, strict=True) if old and new]
    indices = find_name_indices(tree.tip_names, [old_name for old_name, _ in pairs])
    names = {tip: pairs[index][1] for tip, index in zip(tree.tips.tolist(), indices, strict=True) if index is not None}
    if not names:
        raise PhyloemError(f"None of the old names in `rename` is a tip name, such as {tree.tip_names[0]!r}.")
    if len(names) < len(indices):
        logging.getLogger("phyloem").info("`rename` has names for %d of the %d tips.", len(names), len(indices))
    return names


def _compute_clade_means(tree: Tree, tip_values: dict[int, float]) -> list[float | None]:
    sums = [tip_values.get(node, 0.0) for node in range(tree.n_nodes)]
    counts = [int(node in tip_values) for node in range(tree.n_nodes)]
    for node, parent in reversed(list(enumerate(tree.parents.tolist()))[1:]):
        sums[parent] += sums[node]
        counts[parent] += counts[node]
    return [total / count if count else None for total, count in zip(sums, counts, strict=True)]


def _find_shared_categories(tree: Tree, tip_values: dict[int, str]) -> list[str | None]:
    categories = [tip_values.get(node) for node in range(tree.n_nodes)]
    for node in reversed(range(tree.n_nodes)):
        if len(child_categories := {categories[child] for child in tree.children[node]}) == 1:
            categories[node] = child_categories.pop()
    return categories
