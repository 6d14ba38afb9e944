"""Support values in the rows and the tree of a `Fit`."""

from collections.abc import Mapping
from dataclasses import replace

from phyloem.results.fit import Fit
from phyloem.results.record import Record
from phyloem.results.tree_files import attach_branch_values


def merge_support(fit: Fit, support_by_node: Mapping[int, Mapping[str, float]]) -> Fit:
    """Add the percentages for each node of ``fit.tree`` to its branch's row and to the tree's branch attributes."""
    branches = tuple(
        Record(row, support=row.get("support", {}) | support_by_node[node]) if node in support_by_node else row
        for node, row in enumerate(fit.branches, 1)
    )
    return replace(fit, branches=branches, tree=attach_branch_values(fit.tree, branches))
