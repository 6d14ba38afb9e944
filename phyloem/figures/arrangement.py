"""The root, node order and branch lengths with which a tree is drawn."""

import logging
import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.figures.columns import COUNT_COLUMNS, Row
from phyloem.figures.options import Assignments, FigureOptions
from phyloem.figures.source import TreeData
from phyloem.formats.matching import find_name_indices
from phyloem.trees.clades import compute_depths, get_clade_tips
from phyloem.trees.edit import ladderise_tree, root_at_midpoint, root_by_outgroup
from phyloem.trees.tree import Tree

_MUTATION = re.compile(r"^((?:.*:)?)([A-Z*-]+)(\d+)([A-Z*-]+)$")
_INDEL, _OPPOSITE_INDELS = re.compile(r"(del|ins)(?=[\d-]+$)"), {"del": "ins", "ins": "del"}
_ADDITIVE_COLUMNS = ("length", "dn", "ds", "mutations", *COUNT_COLUMNS)


@dataclass(frozen=True)
class ArrangedTree:
    """A tree as it is drawn.

    rows : for each node of `tree`, the row of the input branch that it lies on
    origins : the index of that row in `data.rows`
    rooting : "input", "midpoint" or "outgroup"
    unlabelled_node : where the root splits a branch in two, the node of the shorter part; otherwise 0
    """

    data: TreeData
    tree: Tree
    rows: list[Row]
    origins: list[int]
    rooting: str
    unlabelled_node: int
    has_lengths: bool


def arrange_tree(data: TreeData, options: FigureOptions) -> ArrangedTree:
    """Apply `max_length`, `root`, `outgroup` and `ladderise`."""
    has_lengths = not np.isnan(data.tree.lengths).all()
    lengths = _compute_drawn_lengths(data, options.max_length) if has_lengths else np.ones(data.tree.n_nodes)
    tree = Tree(data.tree.parents, lengths, data.tree.names, {"index": tuple(range(len(lengths)))})
    rooting, order = "input", options.ladderise
    if options.outgroup:
        nodes = [node for clade in options.outgroup for node in _find_nodes(tree, clade, "outgroup")]
        names = [name for node in nodes for name in get_clade_tips(tree, node)]
        tree, rooting = root_by_outgroup(tree, names), "outgroup"
    elif options.root == "midpoint":
        tree, rooting = root_at_midpoint(tree)[0], "midpoint"
    if order == "auto":
        is_from_search = data.fit and not data.fit.rooted and data.fit.settings.get("search")
        order = "large-first" if rooting != "input" or is_from_search or data.presentation else "none"
    if order != "none":
        tree = ladderise_tree(tree, large_first=order == "large-first")
    old_nodes = tree.node_attributes["index"]
    rows, origins = _map_rows(data, tree, old_nodes)
    unlabelled_node = min(tree.children[0], key=tree.lengths.__getitem__) if old_nodes[0] is None else 0
    tree = Tree(tree.parents, tree.lengths if has_lengths else _compute_cladogram_lengths(tree), tree.names)
    return ArrangedTree(data, tree, rows, origins, rooting, unlabelled_node, has_lengths)


def _find_nodes(tree: Tree, clade: str, option_name: str) -> list[int]:
    """Return the node named `clade`, or the nodes of its comma-separated names."""
    nodes = _match_nodes(tree, clade)
    if None in nodes:
        name = clade.split(",")[nodes.index(None)].strip()
        raise PhyloemError(
            f"`{option_name}`: the tree has no tip or node {name!r}. "
            "Give a node's name, or tips separated by commas for their common ancestor."
        )
    return [node for node in nodes if node is not None]


def _find_common_ancestor(tree: Tree, nodes: list[int]) -> int:
    ancestor = min(nodes)
    while tree.clade_ends[ancestor] <= max(nodes):
        ancestor = int(tree.parents[ancestor])
    return ancestor


def resolve_assignments(tree: Tree, assignments: Assignments, option_name: str) -> dict[int, str]:
    """Map the node of each clade to its text. CLADE=TEXT is split at the first = that leaves an existing clade."""
    texts = {}
    for clade, text in assignments:
        if text is None:
            ends = [match.start() for match in re.finditer("=|$", clade)]
            end = next((end for end in ends if None not in _match_nodes(tree, clade[:end])), ends[0])
            clade, text = clade[:end], clade[end + 1 :]
        texts[_find_common_ancestor(tree, _find_nodes(tree, clade, option_name))] = text
    return texts


def _match_nodes(tree: Tree, clade: str) -> list[int | None]:
    if clade and clade in tree.names:
        return [tree.names.index(clade)]
    names = [name.strip() for name in clade.split(",")]
    return [node if name else None for name, node in zip(names, find_name_indices(names, tree.names), strict=True)]


def _compute_drawn_lengths(data: TreeData, max_length: float | None) -> NDArray[np.float64]:
    if invalid_count := int(np.sum(~(data.tree.lengths[1:] >= 0))):
        logging.getLogger("phyloem").warning("%d missing or negative branch lengths are drawn as 0.", invalid_count)
    lengths = np.nan_to_num(data.tree.lengths).clip(0, max_length)
    is_saturated = np.array([row.get("saturated") is True for row in data.rows])
    # A saturated branch's length is unbounded, so draw it at 20% of the remaining tree's depth.
    lengths[is_saturated] = 0.2 * (max(compute_depths(replace(data.tree, lengths=lengths * ~is_saturated))) or 1)
    return lengths


def _compute_cladogram_lengths(tree: Tree) -> NDArray[np.float64]:
    """Return lengths that align the tips."""
    heights, parents = [0.0] * tree.n_nodes, tree.parents.tolist()
    for node in range(tree.n_nodes - 1, 0, -1):
        heights[parents[node]] = max(heights[parents[node]], heights[node] + 1)
    return np.array([np.nan, *(heights[parents[node]] - heights[node] for node in range(1, tree.n_nodes))])


def _map_rows(data: TreeData, tree: Tree, old_nodes: tuple[int | None, ...]) -> tuple[list[Row], list[int]]:
    """Return the row and origin of each node of `tree`. `old_nodes` gives its input index; None for a new root."""
    old_parents, parents = data.tree.parents.tolist(), tree.parents.tolist()
    rows: list[Row] = [{} if old_nodes[0] is None else data.rows[0]]
    origins = [0]
    for node in range(1, tree.n_nodes):
        start, end = old_nodes[parents[node]], old_nodes[node]
        if start is None:  # Both children of a new root lie on the input path between them.
            start = old_nodes[sum(tree.children[0]) - node]
        assert start is not None and end is not None
        if old_parents[end] == start:
            row, origin = data.rows[end], end
        else:
            row, origin = _reverse_row(data.rows[start]), start
            if old_parents[start] != end:  # The path crosses the input root, which had two children.
                row, origin = _merge_rows(row, data.rows[end]), end
            branch_values = {key: value for key, value in row.items() if key not in data.node_columns}
            row = branch_values | {key: value for key, value in data.rows[end].items() if key in data.node_columns}
        rows.append(row)
        origins.append(origin)
    return rows, origins


def _reverse_row(row: Row) -> Row:
    if "mutations" not in row:
        return row
    return {**row, "mutations": tuple(map(_reverse_mutation, row["mutations"]))}


def _reverse_mutation(mutation: str) -> str:
    """Convert A123G to G123A, and del21-29 to ins21-29."""
    return _INDEL.sub(lambda match: _OPPOSITE_INDELS[match[0]], _MUTATION.sub(r"\1\4\3\2", mutation))


def _merge_rows(upper: Row, lower: Row) -> Row:
    """Return the row of two consecutive branches."""
    row = {**upper, **lower}
    for key in upper.keys() & lower.keys():
        if key.removesuffix("_low").removesuffix("_high") in _ADDITIVE_COLUMNS:
            row[key] = None if None in (upper[key], lower[key]) else upper[key] + lower[key]
    if row.get("hidden_share") is not None or upper.get("hidden_share") is not None:
        row["hidden_share"] = 100 * row["hidden"] / row["total"]
    return row
