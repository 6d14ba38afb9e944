"""The states of discrete traits at the tips, from the columns of a table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phyloem.errors import PhyloemError
from phyloem.formats.cells import Column
from phyloem.formats.matching import find_name_indices
from phyloem.formats.tables import Table, TableLike, read_table
from phyloem.results.fit_summary import format_names
from phyloem.variable_selection.covariates import clear_unknown_states

MAX_STATES = 200


class TipStates(NamedTuple):
    """One trait. `state_by_tip` omits the tips whose state is missing."""

    name: str
    state_by_tip: dict[str, str]


def read_tip_states(
    source: TableLike, columns: Sequence[str], tip_names: Sequence[str]
) -> tuple[list[TipStates], list[str]]:
    """Return the trait in each of `columns`, and warnings. Rows that name none of `tip_names` are ignored."""
    table, traits, warnings = read_table(source, required_columns=columns), [], []
    names = list(dict.fromkeys(map(table.require_column, columns)))
    other_columns = {name: cells for name, cells in table.columns.items() if name not in names}
    identifiers = replace(table, columns=other_columns or table.columns)
    _, tip_indices = identifiers.find_identifier_column(lambda cells: find_name_indices(cells, tip_names))
    tip_by_row = {row: tip_names[index] for row, index in enumerate(tip_indices) if index is not None}
    if not tip_by_row:
        raise PhyloemError(f"No column of {table.source_name} holds tip names, such as {tip_names[0]!r}. Add one.")
    matched_names = set(tip_by_row.values())
    if absent_names := [name for name in tip_names if name not in matched_names]:
        warnings.append(
            f"{table.source_name} has no row for {len(absent_names):,} of the {len(tip_names):,} tips, "
            f"whose states are inferred from their relatives: {format_names(absent_names)}."
        )
    table = clear_unknown_states(_select_rows(table, names, list(tip_by_row)))
    for name in names:
        traits.append(TipStates(name, _read_column(table, name, list(tip_by_row.values()))))
        states = list_states(traits[-1], tip_names)
        if 2 * len(states) > len(traits[-1].state_by_tip) > 20:
            warnings.append(
                f"The trait {name!r} has {len(states)} states among {len(traits[-1].state_by_tip):,} tips. "
                "They are treated as unordered categories; if they are measurements, group them."
            )
        if all(re.fullmatch("[A-Z]{2}", state) for state in states) and "NA" in table.columns[name]:
            warnings.append(f"NA in the column {name!r} was read as a missing value. If it is a state, rename it.")
    return traits, warnings


def list_states(trait: TipStates, tip_names: Sequence[str]) -> list[str]:
    """Return the sorted states that `tip_names` have. Raises unless there are from 2 to `MAX_STATES`."""
    states = sorted({trait.state_by_tip[name] for name in tip_names if name in trait.state_by_tip})
    if len(states) > MAX_STATES:
        raise PhyloemError(
            f"The trait {trait.name!r} has {len(states):,} states; the limit is {MAX_STATES}. Group the rare ones."
        )
    if len(states) < 2:
        observed = f"only the state {states[0]!r}" if states else "no value"
        advice = "Choose a column that varies."
        if any(name not in trait.state_by_tip for name in tip_names):
            advice += ' NA, ?, "unknown" and "missing" are read as no value; if one of them is a state, rename it.'
        raise PhyloemError(f"The trait {trait.name!r} has {observed} at the tips. {advice}")
    return states


def _select_rows(table: Table, names: list[str], rows: list[int]) -> Table:
    columns: dict[str, Column] = {
        name: cells[rows] if isinstance(cells := table.columns[name], np.ndarray) else [cells[row] for row in rows]
        for name in names
    }
    return replace(table, columns=columns, line_numbers=[table.line_numbers[row] for row in rows])


def _read_column(table: Table, name: str, tip_names: list[str]) -> dict[str, str]:
    """Return the state of each tip. `tip_names` has one name for each row of `table`."""
    state_by_tip: dict[str, str] = {}
    for row, (tip, state) in enumerate(zip(tip_names, table.get_categories(name), strict=True)):
        if state is not None and state_by_tip.setdefault(tip, state) != state:
            raise PhyloemError(
                f"{table.format_location(row)}: {tip!r} has the {name} {state!r}, and {state_by_tip[tip]!r} in an "
                "earlier row. Keep one row for each tip."
            )
    return state_by_tip
