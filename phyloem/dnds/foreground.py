"""Foreground branches, from marks in the tree or from the names of nodes and tips."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.formats.matching import match_names
from phyloem.trees.edit import assign_node_names
from phyloem.trees.tree import Tree

# The key of `Tree.branch_attributes` that holds each branch's class; 0 is the background.
CLASS_KEY = "foreground"
# PAML's #1 marks a branch and $1 a clade; HyPhy's {label} marks a branch.
_MARK = re.compile(r"(?s)(.*?)\s*(?:([#$])\s*(\d+)|\{([^{}]*)\})\s*")
_BACKGROUND_LABELS = ("", "background", "reference")


def mark_given_tree(tree: Tree, specifications: Sequence[str], sequence_names: Sequence[str] = ()) -> Tree:
    """Set `CLASS_KEY` from `specifications`, or without any from the marks in `tree`."""
    return _mark_branches(_extract_marks(tree, sequence_names), specifications, is_root_arbitrary=False)


def mark_inferred_tree(tree: Tree, specifications: Sequence[str]) -> Tree:
    """Set `CLASS_KEY` from `specifications`, each of which must list every tip on one side of its branch."""
    return _mark_branches(tree, specifications, is_root_arbitrary=True)


def _extract_marks(tree: Tree, sequence_names: Sequence[str]) -> Tree:
    """Move the marks of `tree` to `CLASS_KEY`. A tip that is spelt as one of `sequence_names` has no mark."""
    if CLASS_KEY in tree.branch_attributes:
        return tree
    attributes, known_names = dict(tree.branch_attributes), set(sequence_names)
    marks = attributes.pop("mark", (None,) * tree.n_nodes)
    names, classes, clade_classes = list(tree.names), [0] * tree.n_nodes, [0] * tree.n_nodes
    for node, parent in enumerate(tree.parents.tolist()):
        classes[node] = clade_classes[node] = clade_classes[parent] if node else 0
        match = None if names[node] in known_names else _MARK.fullmatch(names[node])
        names[node] = match[1] if match else names[node]
        if match := match or _MARK.fullmatch(marks[node] or ""):
            classes[node] = int(match[3]) if match[2] else int(match[4].strip().lower() not in _BACKGROUND_LABELS)
            clade_classes[node] = classes[node] if match[2] == "$" else clade_classes[node]
    return replace(tree, names=tuple(names), branch_attributes=attributes | {CLASS_KEY: (0, *classes[1:])})


def _mark_branches(tree: Tree, specifications: Sequence[str], *, is_root_arbitrary: bool) -> Tree:
    """Make the branch of each of `specifications`, and no other, the foreground. Without any, return `tree`."""
    if not specifications:
        return tree
    nodes = {_find_node(tree, specification, is_root_arbitrary) for specification in specifications}
    classes = tuple(int(node in nodes) for node in range(tree.n_nodes))
    return replace(tree, branch_attributes=tree.branch_attributes | {CLASS_KEY: classes})


def _find_common_ancestor(tree: Tree, tips: NDArray[np.int64]) -> tuple[int, bool]:
    """Return the last common ancestor of the ascending `tips`, and whether they are its whole clade."""
    ancestor = int(np.flatnonzero(tree.clade_ends[: tips[0] + 1] > tips[-1])[-1])
    first, end = tree.tips.searchsorted([ancestor, tree.clade_ends[ancestor]])
    return ancestor, end - first == len(tips)


def _find_node(tree: Tree, specification: str, is_root_arbitrary: bool) -> int:
    """Return the node of that name, or the one whose branch leads to the comma-separated tips."""
    for names in assign_node_names(tree), tree.names:
        if names[1:].count(specification) == 1:
            return names.index(specification, 1)
    tip_names = [name.strip() for name in specification.split(",")]
    try:
        tips = np.unique(tree.tips[match_names(tip_names, tree.tip_names)])
    except PhyloemError as error:
        raise PhyloemError(f"`foreground` must name a node, or tips with commas between them. {error}") from None
    if len(tips) == len(tree.tips):
        raise PhyloemError("`foreground` lists every tip, so it selects no branch. To test the whole tree, omit it.")
    ancestor, is_clade = _find_common_ancestor(tree, tips)
    if is_clade or not (is_root_arbitrary or ancestor == _find_common_ancestor(tree, tree.tips)[0]):
        return ancestor
    # The root may lie inside the group, whose branch is then that of all the other tips.
    ancestor, is_clade = _find_common_ancestor(tree, np.setdiff1d(tree.tips, tips))
    if is_clade:
        return ancestor
    if is_root_arbitrary:
        raise PhyloemError(
            f"No branch of the inferred tree separates {specification!r} in `foreground` from the other tips. "
            "List every tip on one side of the branch, or give a `tree`."
        )
    raise PhyloemError(
        f"The last common ancestor of {specification!r} in `foreground` is the root, which has no branch. "
        "Root the tree elsewhere, or list every tip on one side of the branch."
    )


def get_branch_classes(tree: Tree) -> NDArray[np.int64]:
    """(n_nodes,): each branch's class, renumbered without gaps. The root has class 0."""
    classes = np.array([value or 0 for value in tree.branch_attributes.get(CLASS_KEY, (0,) * tree.n_nodes)])
    classes[0] = 0
    return np.unique(classes, return_inverse=True)[1]
