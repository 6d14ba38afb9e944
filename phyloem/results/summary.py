"""Plain-text summaries, and the notebook view that every result shares."""

import html
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

# Applied to the messages in tables and reports. The command line sets it to replace parameter names with its options.
message_formatter: ContextVar[Callable[[str], str]] = ContextVar("message_formatter", default=str)


def format_columns(rows: Iterable[Sequence[object]], align: str = "") -> str:
    """Format `rows` as aligned columns. `align` has "<" or ">" for each; further columns are left-aligned."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    specs = [f"{side}{width}" for side, width in zip(align.ljust(len(widths), "<"), widths, strict=False)]
    return "\n".join("  ".join(map(format, row, specs)).rstrip() for row in cells)


class Result(ABC):
    """The base class of the results of public functions."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible data, as ``--json`` prints it."""

    @abstractmethod
    def summary(self) -> str:
        """Return the text that the command prints."""

    def to_json(self) -> str:
        """Return `to_dict` as one line of JSON."""
        return json.dumps(self.to_dict(), allow_nan=False) + "\n"

    def __str__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"
