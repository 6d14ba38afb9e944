"""Writing tab-separated tables that spreadsheets, R and pandas parse identically."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[\t\r\n"]')


def format_tsv_lines(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    """Yield the table's lines, each with its line end.

    Numbers get 10 significant digits; None and NaN are empty; bools are true and false.
    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    yield "\t".join(map(_format_cell, header)) + "\n"
    for row in rows:
        yield "\t".join(map(_format_cell, row)) + "\n"


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}" if value == value else ""
    if type(value) is int:
        return str(value)
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    return _format_cell(value.item()) if isinstance(value, np.generic) else _escape_text(str(value))


def unescape_text(cell: str) -> str:
    """Remove the apostrophe that `format_tsv_lines` puts before a formula. `cell` has no enclosing quotes."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and text != "-"


@lru_cache(maxsize=4096)
def _escape_text(text: str) -> str:
    if _is_formula(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
