"""Reading a tree from a file, from text or from another library's object."""

import math
import os
import re
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

import numpy as np

from phyloem.errors import PhyloemError
from phyloem.formats.newick import parse_newick
from phyloem.formats.signatures import detect_format
from phyloem.formats.source import MAX_OTHER_BYTES, check_names, format_excerpt, get_source_name, read_text
from phyloem.formats.statements import iter_statements
from phyloem.trees.edit import extract_support
from phyloem.trees.tree import Tree


class _EteTree(Protocol):
    children: Any
    dist: Any


class _PhyloTree(Protocol):
    root: Any


TreeLike: TypeAlias = str | os.PathLike[str] | Tree | _EteTree | _PhyloTree

# A line that starts with a parenthesis, after an optional tree count, and has a comma before the closing semicolon.
_APPENDED_TREE = re.compile(r"(?m)^[ \t\d]*+(\([(\s]*+[^;,\n]*+\s*,[^;]*+;)")


def read_tree(source: TreeLike) -> Tree:
    """Read a tree.

    Parameters
    ----------
    source : path, str, Tree, ete3 tree or Bio.Phylo tree
        Newick or NEXUS text or a file of it, or a PHYLIP alignment file with its tree appended.
        A file may be compressed, and "-" is standard input.

    Returns
    -------
    Tree
        With the root, order, names and internal labels of `source`. Missing lengths are NaN;
        negative ones are preserved.

    Raises
    ------
    PhyloemError
        If `source` cannot be read or parsed, holds several different trees, or has an unnamed or duplicate tip.

    Examples
    --------
    >>> import phyloem
    >>> phyloem.read_tree("((a:0.1,b:0.2):0.3,c:0.4);").tip_names
    ('a', 'b', 'c')
    """
    if isinstance(source, Tree):
        return source
    source_name = "The tree"
    if isinstance(source, str | os.PathLike):
        text, source_name = _read_tree_text(source)
        texts, translation, taxa = _split_tree_text(text, source_name)
        tree = _translate_tips(_parse_single_tree(texts, source_name), translation, taxa)
    elif hasattr(source, "children") and hasattr(source, "dist"):
        tree = _convert_ete_tree(source)
    elif hasattr(root := getattr(source, "root", None), "clades"):
        tree = _build_tree_from_nodes(root, lambda clade: (clade.clades, clade.branch_length, _get_phylo_label(clade)))
    else:
        raise PhyloemError(
            f"A tree must be a path, Newick text, or an ete3 or Bio.Phylo tree, not {type(source).__name__}."
        )
    return _validate_tree(tree, source_name)


def read_trees(source: TreeLike | Iterable[TreeLike]) -> list[Tree]:
    """Read every tree of a file or text, or of each item of a collection."""
    if not isinstance(source, str | os.PathLike):
        is_collection = isinstance(source, Iterable) and not hasattr(source, "children")  # ete3 trees are iterable
        return [tree for item in source for tree in read_trees(item)] if is_collection else [read_tree(source)]  # type: ignore[union-attr, arg-type]
    text, source_name = _read_tree_text(source)
    texts, translation, taxa = _split_tree_text(text, source_name, allow_invalid_notes=False)
    named_texts = ((f"{source_name}, number {number}", tree_text) for number, tree_text in enumerate(texts, 1))
    return [
        _validate_tree(_translate_tips(parse_newick(tree_text, name), translation, taxa), name)
        for name, tree_text in named_texts
    ]


def _read_tree_text(source: str | os.PathLike[str]) -> tuple[str, str]:
    """Return the text, and the name of its source for error messages."""
    if isinstance(source, str) and _is_tree_text(source):
        return re.sub(r"\r\n?", "\n", source), "The tree"
    return read_text(source, MAX_OTHER_BYTES), get_source_name(source)


def _validate_tree(tree: Tree, source_name: str) -> Tree:
    check_names(tree.tip_names, "tip", source_name)
    if any("\ufffd" in name for name in tree.names):
        raise PhyloemError(f"{source_name}: an internal label is not valid UTF-8. Save the file as UTF-8.")
    return extract_support(tree)


def _is_tree_text(text: str) -> bool:
    has_tree_syntax = text.lstrip().upper().startswith(("(", "[", "#NEXUS")) or text.rstrip().endswith(";")
    return has_tree_syntax and not os.path.exists(text)  # noqa: PTH110, as Path.exists raises on long text


def _split_tree_text(
    text: str, source_name: str, *, allow_invalid_notes: bool = True
) -> tuple[list[str], dict[str, str], list[str]]:
    """Return each tree's Newick text, and the translation table and the taxa of a NEXUS file."""
    detected_format = detect_format(text, source_name)
    if detected_format == "nexus":
        from phyloem.formats.nexus import parse_nexus_trees

        return parse_nexus_trees(text, source_name)
    if detected_format == "phylip" and (appended_tree := _APPENDED_TREE.search(text)):
        text = "1\n" + text[appended_tree.start(1) :]  # PHYLIP's tree count
    elif detected_format not in ("newick", None):
        raise PhyloemError(
            f"{source_name} is an alignment ({detected_format.upper()}), not a tree. Are the arguments swapped?"
        )
    text, has_count_header = re.subn(r"\A\s*\d+(?:[ \t]+\d+)?\s+", "", text, count=1)  # PAML's and PHYLIP's counts
    if "[" in text:  # RAxML's branch labels
        text = re.sub(r"\)(:[-+.\deE]+)\[(\d+)\]", r")\2\1", text)
    trees: list[str] = []
    try:
        for statement in iter_statements(text, source_name):
            if statement.startswith("("):
                trees.append(statement)
            elif has_count_header or not trees or "end of file" in statement:
                break  # PAML's notes may contain trees
            elif after_note := re.search(r"(?s)\n\s*(\(.*,.*\)[^\s]*)\Z", statement):
                trees.append(after_note[1])
    except PhyloemError:
        if not (trees and allow_invalid_notes):  # otherwise the error is in the notes after the tree
            raise
    if not trees:
        raise PhyloemError(
            f"{source_name} is not a tree in Newick or NEXUS format: it starts with {format_excerpt(text)}. "
            "A tree starts with a parenthesis and has at least two tips, like (A,B,C);"
        )
    return trees, {}, []


def _parse_single_tree(texts: list[str], source_name: str) -> Tree:
    """Parse `texts`, which must all be the same tree. MrBayes writes its consensus with and without support."""
    tree = parse_newick(texts[0], source_name)
    for text in texts[1:]:
        other = parse_newick(text, source_name)
        if not (
            other.tip_names == tree.tip_names
            and np.array_equal(other.parents, tree.parents)
            and np.array_equal(other.lengths, tree.lengths, equal_nan=True)
        ):
            raise PhyloemError(
                f"{source_name} holds {len(texts)} trees. Give a file with one, such as the best or consensus."
            )
    return tree


def _translate_tips(tree: Tree, translation: dict[str, str], taxa: list[str]) -> Tree:
    if not (translation or taxa):
        return tree
    if not translation and not set(taxa).issuperset(tree.tip_names):
        translation = {str(number): taxon for number, taxon in enumerate(taxa, 1)}
    names = list(tree.names)
    for tip in tree.tips.tolist():
        names[tip] = translation.get(names[tip], names[tip])
    return Tree(tree.parents, tree.lengths, tuple(names), branch_attributes=tree.branch_attributes)


def _convert_ete_tree(root: Any) -> Tree:
    """ete3's default support is 1, so support values become labels only if some node has another value."""
    has_support = any(node.children and node.support not in (1, None) for node in root.traverse())

    def get_label(node: Any) -> str:
        show_support = (
            has_support and node.children and node.support is not None and (node is not root or node.support != 1)
        )
        return node.name or (f"{node.support:g}" if show_support else "")

    return _build_tree_from_nodes(root, lambda node: (node.children, node.dist, get_label(node)))


def _get_phylo_label(clade: Any) -> str:
    return clade.name or ("" if clade.confidence is None else f"{float(clade.confidence):g}")


def _build_tree_from_nodes(
    root: Any, get_node_fields: Callable[[Any], tuple[Iterable[Any], float | None, str]]
) -> Tree:
    parents: list[int] = []
    lengths, names, stack = [], [], [(root, -1)]
    while stack:
        node, parent = stack.pop()
        children, length, name = get_node_fields(node)
        stack.extend((child, len(parents)) for child in list(children)[::-1])
        parents.append(parent)
        lengths.append(math.nan if length is None or parent < 0 else float(length))
        names.append(str(name))
        if math.isinf(lengths[-1]):
            raise PhyloemError(f"The tree has an infinite length, above {name or 'a node'}. Make it finite.")
    return Tree(np.array(parents), np.array(lengths), tuple(names))
