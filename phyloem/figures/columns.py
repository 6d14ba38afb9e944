"""Captions and text formats of the branch table's columns."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from phyloem.errors import PhyloemError

Row = Mapping[str, Any]
PROBABILITY_SUFFIX = "_probability"  # of the column that holds the probability of another column's state
CAPTIONS = {
    "hidden_share": "hidden share (%)",
    "length": "branch length",
    "total": "total substitutions",
    "visible": "visible substitutions",
    "hidden": "hidden substitutions",
    "counts": "total (hidden)",
    "at_to_gc": "AT to GC",
    "gc_to_at": "GC to AT",
    "alrt": "SH-aLRT (%)",
    "bootstrap": "bootstrap (%)",
    "standard_bootstrap": "standard bootstrap (%)",
    "transfer_bootstrap": "transfer bootstrap (%)",
    "gcf": "gCF (%)",
    "scf": "sCF (%)",
    "placement": "placement (%)",
    "prob": "posterior",
    "omega": "dN/dS",
    "dn": "dN",
    "ds": "dS",
}
COUNT_COLUMNS = (
    "total", "visible", "hidden", "events", "transitions", "transversions", "at_to_gc", "gc_to_at",
    "synonymous", "nonsynonymous", "hidden_synonymous", "hidden_nonsynonymous",
)  # fmt: skip
PERCENT_SUPPORT_COLUMNS = ("alrt", "bootstrap", "standard_bootstrap", "transfer_bootstrap", "gcf", "scf", "placement")


def list_columns(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(rows)))


def match_column(name: str, available_columns: list[str]) -> str | None:
    """Return the column that equals `name`, ignoring letter case and the choice of space, hyphen or underscore."""
    if name in available_columns:
        return name
    key = _normalise_column(name)
    return next((column for column in available_columns if _normalise_column(column) == key), None)


def _normalise_column(name: str) -> str:
    return name.strip().lower().replace("-", "_").replace(" ", "_")


def find_column(name: str, available_columns: list[str]) -> str:
    """Return the result of `match_column`, or raise if there is none."""
    if (column := match_column(name, available_columns)) is None:
        raise PhyloemError(f"The branches have no column {name!r}. Choose from {', '.join(available_columns)}.")
    return column


def get_caption(column: str) -> str:
    return CAPTIONS.get(column, column.replace("_", " "))


def format_count(count: float) -> str:
    return f"{count:,.0f}" if count >= 9.95 else f"{count:.1f}"


def format_cell(row: Row, column: str, decimals: int) -> str:
    """Format `row[column]` as a short label. `decimals` applies to lengths."""
    if column == "counts":
        hidden = f"{row['hidden']:,.0f}" if row["total"] >= 9.95 else f"{row['hidden']:.1f}"
        return f"{format_count(row['total'])} ({hidden})"
    value, stem = row.get(column), column.removesuffix("_low").removesuffix("_high")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return " ".join(value)
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if stem == "length":
        return f"{value:.{decimals}f}"
    if stem in COUNT_COLUMNS:
        return format_count(value)
    if stem == "date":
        return f"{value:.2f}"
    return f"{value:.0f}" if column in PERCENT_SUPPORT_COLUMNS else f"{value:.3g}"
