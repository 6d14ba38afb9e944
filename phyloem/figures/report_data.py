"""The data that the report's scripts display."""

import math
from typing import Any, NamedTuple

import numpy as np

from phyloem.figures.arrangement import ArrangedTree
from phyloem.figures.chart import Chart
from phyloem.figures.columns import (
    COUNT_COLUMNS,
    PERCENT_SUPPORT_COLUMNS,
    PROBABILITY_SUFFIX,
    get_caption,
    list_columns,
)
from phyloem.figures.source import TreeData
from phyloem.formats.dates import format_date
from phyloem.results.fit_files import CHANGES_FILENAME
from phyloem.trees.clades import count_tips, describe_clade

LEADING_COLUMNS = (
    "node", "clade", "parent", "length", *PERCENT_SUPPORT_COLUMNS, "sites", *COUNT_COLUMNS[:3], "hidden_share",
)  # fmt: skip
DATE_COLUMNS = ("date", "date_low", "date_high")
# The viewer shows the finest of these sets of ticks whose labels have room at its zoom.
TICK_STEP_COUNTS = tuple(3 * 2**level for level in range(8))
MUTATION_BUDGET, MIN_LISTED_MUTATIONS = 300_000, 10  # for the whole tree, and for one branch


class TableColumn(NamedTuple):
    """`values` holds the sort keys of a numeric column, and is None for a column of text."""

    key: str
    caption: str
    texts: list[str]
    values: list[float | None] | None


def _get_first_table_node(data: TreeData) -> int:
    """The root has no branch, so it has a row only if nodes have values of their own, such as dates."""
    return 0 if data.node_columns else 1


def build_table_columns(data: TreeData) -> list[TableColumn]:
    """Return the branch table, with a `clade` column that describes each inner node by its tips."""
    first_node, tip_counts = _get_first_table_node(data), count_tips(data.tree)
    rows = data.rows[first_node:]
    cells = {key: [row.get(key) for row in rows] for key in list_columns(rows) if key != "mutations"}
    cells["clade"] = [
        f"{describe_clade(data.tree, node)} ({tip_counts[node]:,} tips)" if tip_counts[node] > 1 else ""
        for node in range(first_node, data.tree.n_nodes)
    ]
    keys = dict.fromkeys([*(key for key in LEADING_COLUMNS if key in cells), *cells])
    return [_build_column(key, cells[key]) for key in keys]


def _build_column(key: str, cells: list[Any]) -> TableColumn:
    caption, types = get_caption(key).removesuffix(" substitutions"), set(map(type, cells)) - {type(None)}
    if not types or not all(issubclass(cell_type, float) or cell_type is int for cell_type in types):
        texts = [
            ("yes" if cell else "no") if isinstance(cell, bool) else "" if cell is None else str(cell) for cell in cells
        ]
        return TableColumn(key, caption, texts, None)
    has_two_decimals = key.startswith((*COUNT_COLUMNS, *PERCENT_SUPPORT_COLUMNS)) or key.endswith(PROBABILITY_SUFFIX)
    template = "{:,}" if types == {int} else "{:,.2f}" if has_two_decimals else "{:.4g}"
    format_number = format_date if key in DATE_COLUMNS else template.format
    texts = ["" if cell is None else format_number(cell) for cell in cells]
    values = [None if cell is None or not math.isfinite(cell) else float(f"{cell:.7g}") for cell in cells]
    return TableColumn(key, caption, texts, values)


def build_viewer_data(arranged: ArrangedTree, chart: Chart) -> dict[str, Any]:
    """Return the arrays of tree_viewer.html, with one entry for each node in preorder."""
    tree, first_node = arranged.tree, _get_first_table_node(arranged.data)
    return {
        "parents": tree.parents.tolist(),
        "lengths": [0, *(float(f"{length:.6g}") for length in tree.lengths[1:].tolist())],
        "names": [tree.names[0] or "root", *tree.names[1:]],
        "colours": [branch.colour for branch in chart.branches],
        "support": [branch.node_label for branch in chart.branches],
        "rowIndices": [origin - first_node for origin in arranged.origins],
        "mutations": _format_mutations(arranged) if arranged.data.has_mutations else None,
        "lengthUnit": chart.length_unit if arranged.has_lengths else None,
        "tickSets": chart.time_axis and [chart.time_axis.compute_ticks(0, chart.depth, n) for n in TICK_STEP_COUNTS],
    }


def _format_mutations(arranged: ArrangedTree) -> list[str]:
    """Return each branch's mutations as text, with the probabilities that do not round to 1."""
    counts = np.array([len(row.get("mutations", ())) for row in arranged.rows])
    max_count = max(int(counts.max()), 1)
    while max_count > MIN_LISTED_MUTATIONS and np.minimum(counts, max_count).sum() > MUTATION_BUDGET:
        max_count = max(max_count // 2, MIN_LISTED_MUTATIONS)
    texts = []
    for row, origin in zip(arranged.rows, arranged.origins, strict=True):
        mutations = row.get("mutations", ())
        probabilities = arranged.data.probabilities.get(origin) or [1.0] * len(mutations)
        entries = [
            mutation + f" ({probability:.2f})" * (probability < 0.995)
            for mutation, probability in zip(mutations[:max_count], probabilities, strict=False)
        ]
        if len(mutations) > max_count:
            entries.append(f"and {len(mutations) - max_count:,} more in {CHANGES_FILENAME}")
        texts.append(", ".join(entries))
    return texts
