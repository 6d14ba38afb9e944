"""Newick serialisation, and the notation of support in node labels."""

import math
import re
from collections.abc import Sequence

# Underscores stay bare, as every tree program writes them.
_NEEDS_QUOTES = re.compile(r"""[\s()\[\]{}'":;,=\\]|^[#$*]""")
# A name and two percentages exactly as `format_label` writes them, so that parsing and formatting restores the text.
_PERCENTAGE = r"(100|[1-9]?[0-9](?:\.[1-9])?)"
# A label that starts with a number has no name: it is three support values, or a date.
_LABEL_WITH_SUPPORT = re.compile(rf"(?![\d.]+/)(.+)/{_PERCENTAGE}/{_PERCENTAGE}", re.DOTALL)


def quote_name(name: str, punctuation: re.Pattern[str] = _NEEDS_QUOTES) -> str:
    """Return `name` as one Newick or NEXUS token, quoted if it matches `punctuation`."""
    return "'" + name.replace("'", "''") + "'" if punctuation.search(name) else name


def format_label(name: str, support: Sequence[float]) -> str:
    """Append the `support` percentages to an inner node's `name`, as in ``node5/98.2/100``."""
    return "/".join(filter(None, [name, *(f"{percentage:g}" for percentage in support)]))


def parse_label(label: str) -> tuple[str, tuple[float, float]] | None:
    """Split a label such as ``node5/98.2/100`` into its name and support; None if it has another form."""
    match = _LABEL_WITH_SUPPORT.fullmatch(label)
    return (match[1], (float(match[2]), float(match[3]))) if match else None


def serialise_newick(parents: Sequence[int], lengths: Sequence[float], labels: Sequence[str]) -> str:
    """Return Newick text for nodes in preorder, whose `labels` are already quoted. NaN lengths are omitted."""
    tokens: list[str] = []
    open_nodes: list[tuple[int, str]] = []
    for node, next_parent in enumerate([*parents[1:], -1]):
        text = labels[node] if math.isnan(lengths[node]) else f"{labels[node]}:{lengths[node]:.12g}"
        if next_parent == node:
            open_nodes.append((node, text))
            tokens.append("(")
            continue
        tokens.append(text)
        while open_nodes and open_nodes[-1][0] != next_parent:
            tokens.append(")" + open_nodes.pop()[1])
        tokens.append("," if open_nodes else ";")
    return "".join(tokens)
