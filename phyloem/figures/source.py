"""Conversion of every drawable input (fit, other result, tree, file or directory) to a `TreeData`."""

import codecs
import csv
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloem.errors import PhyloemError
from phyloem.figures.annotations import attach_annotations
from phyloem.figures.columns import Row
from phyloem.formats.source import MAX_OTHER_BYTES, read_text
from phyloem.formats.trees import read_tree
from phyloem.results.fit import PER_SITE, Fit
from phyloem.results.fit_files import CHANGES_FILENAME, flatten_branch
from phyloem.results.genes import SUMMARY_FILENAME
from phyloem.results.loading import read_result
from phyloem.results.registry import RESULT_CLASSES
from phyloem.results.saturation import MIN_SUBSTITUTIONS, compute_hidden_share
from phyloem.results.tables import escape_cells
from phyloem.results.tree_files import list_node_names
from phyloem.trees.edit import assign_node_names
from phyloem.trees.tree import SUPPORT_KEYS, Tree

if TYPE_CHECKING:
    from phyloem.figures.presentation import Presentation

_NUMBERS = re.compile(r"[\d./]+")
_INTERVAL_SUFFIX = re.compile(r"_(interval|95%_?HPD)$")


@dataclass(frozen=True)
class TreeData:
    """A tree with a table row for each node.

    tree : with a unique name for every node
    rows : the columns of each node and of the branch above it, the root first
    node_columns : the columns that stay with their node when the tree is rerooted
    probabilities : for each node, those of its row's `mutations`, where known
    ancestor_method : "marginal" or "joint" if the mutations come from reconstructed ancestors
    result : the object that was converted
    presentation : of a dated tree or a trait reconstruction
    """

    tree: Tree
    rows: list[Row]
    node_columns: frozenset[str]
    fit: Fit | None = None
    length_unit: str = ""
    marks: Mapping[str, str] = field(default_factory=dict)
    probabilities: Mapping[int, list[float]] = field(default_factory=dict)
    ancestor_method: str = ""
    result: object = None
    presentation: "Presentation | None" = None

    @cached_property
    def has_counts(self) -> bool:
        return all("total" in row and "hidden" in row for row in self.rows[1:])

    @cached_property
    def has_mutations(self) -> bool:
        return any("mutations" in row for row in self.rows)


def load_result(source: object) -> object:
    """Return `source`, or for a directory or a JSON file, the result in it without its ancestors."""
    return _read_result(Path(source))[0] if isinstance(source, str | os.PathLike) else source


def load_fit(source: object) -> Fit:
    """Return the `Fit` of what `load_result` returns."""
    result = load_result(source)
    if not isinstance(fit := getattr(result, "fit", result), Fit):
        raise PhyloemError(f"Cannot draw a {type(result).__name__}. Give the result of phyloem.fit, or its directory.")
    return fit


def load_tree_data(source: Any, *, with_mutations: bool = False) -> TreeData:
    """Convert `source`, as `phyloem.draw` documents it. A fit's mutations are read only `with_mutations`."""
    if isinstance(source, str | os.PathLike):
        return _load_path(source, with_mutations)
    fit, tree = getattr(source, "fit", source), getattr(source, "tree", None)
    if isinstance(fit, Fit) and (tree is None or tree is fit.tree):
        data = _convert_fit(fit)
        if with_mutations and fit.ancestors:
            changes = fit.ancestors.changes
            triples = zip(changes["node"], changes["change"], changes["probability"], strict=True)
            data = _add_mutations(data, triples, fit.ancestors.method)
        elif with_mutations and fit.mutations:
            changes = fit.mutations.changes
            labels = changes.change
            if "contig" in changes:
                labels = [f"{contig}:{label}" for contig, label in zip(changes.contig, labels, strict=True)]
            data = _add_mutations(data, zip(changes.node, labels, changes.probability, strict=True), "")
    elif isinstance(tree, Tree) and hasattr(source, "traits"):
        from phyloem.figures.presentation import annotate_result

        tree, presentation = annotate_result(source)
        length_unit = "years" * ("date" in tree.node_attributes)
        return replace(_convert_tree(tree), length_unit=length_unit, result=source, presentation=presentation)
    elif isinstance(tree, Tree):
        data = _convert_tree(tree)
    elif isinstance(source, Tree) or hasattr(source, "children") or hasattr(source, "root"):
        data = _convert_tree(read_tree(source))
    else:
        raise PhyloemError(
            f"Cannot draw a {type(source).__name__}. Give a result with a tree, its directory, or a tree."
        )
    length_unit = getattr(source, "length_unit", data.length_unit)
    return replace(data, length_unit=length_unit, marks=getattr(source, "marks", {}), result=source)


def _read_result(path: Path) -> tuple[Any, dict[str, Any]]:
    if os.path.lexists(path / SUMMARY_FILENAME) and not _has_record(path):
        raise PhyloemError(f"{path} holds many genes. Give one gene's directory: {path / 'GENE'}.")
    return read_result(path, ancestors=False)


def _has_record(directory: Path) -> bool:
    return any((directory / name).exists() for name in RESULT_CLASSES)


def _load_path(source: str | os.PathLike[str], with_mutations: bool) -> TreeData:
    path = Path(source)
    # The os.path functions return False for Newick text that is too long for a path, where Path's methods raise.
    is_directory, is_present = os.path.isdir(source), os.path.exists(source)  # noqa: PTH110, PTH112
    if isinstance(source, str) and not is_present and re.match(r"\s*([(\[]|#NEXUS)", source, re.IGNORECASE):
        return _convert_tree(attach_annotations(read_tree(source), source))
    is_result = is_directory or (not is_present and not path.suffix and str(path) != "-")
    if is_result or path.suffix.lower() == ".json" or _starts_with_brace(path):
        result, record = _read_result(path)
        data = load_tree_data(result, with_mutations=with_mutations)
        # The changes between ancestors are read alone, since the table of their probabilities can be very large.
        changes_path = (path if is_directory else path.parent) / CHANGES_FILENAME
        has_changes = "ancestors" in record and (is_directory or path.name in RESULT_CLASSES) and changes_path.exists()
        if with_mutations and has_changes:
            data = _add_mutations(data, _read_changes(changes_path, data.tree), record["ancestors"]["method"])
        return data
    text = read_text(os.fspath(source), MAX_OTHER_BYTES)
    # A regular file is read again, so that errors name it. A pipe can be read only once.
    return _convert_tree(attach_annotations(read_tree(path if path.is_file() else text), text))


def _starts_with_brace(path: Path) -> bool:
    """Return whether `path` is a regular file of JSON, such as the redirected output of `phyloem fit --json`."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return stream.read(64).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return False


def _convert_fit(fit: Fit) -> TreeData:
    names = list_node_names(fit.branches)
    branches = [{"node": names[0]}, *map(flatten_branch, fit.branches)]
    data = _build_tree_data(fit.tree, names, branches)
    return replace(data, fit=fit, length_unit=fit.length_unit)


def _convert_tree(tree: Tree) -> TreeData:
    # The reader takes the last two numbers of a label for phyloem's support. Where numbers remain among the labels,
    # as in 98.2/1/100, the file is another program's, and its labels are shown whole.
    if (
        any(children and _NUMBERS.fullmatch(name) for name, children in zip(tree.names, tree.children, strict=True))
        and tree.labels != tree.names
    ):
        attributes = {key: values for key, values in tree.branch_attributes.items() if key not in SUPPORT_KEYS}
        tree = replace(tree, names=tree.labels, branch_attributes=attributes)
    names, lengths = assign_node_names(tree), tree.lengths.tolist()
    branches: list[dict[str, Any]] = [{"node": names[0]}]
    for node, parent in enumerate(tree.parents[1:].tolist(), 1):
        branch: dict[str, Any] = {"node": names[node], "parent": names[parent]}
        if not math.isnan(lengths[node]):
            branch["length"] = lengths[node]
        if tree.names[node] not in ("", names[node]):
            branch["label"] = re.sub(r"^node\d+/", "", tree.names[node])
        branches.append(branch)
    data = _build_tree_data(tree, names, branches)
    return replace(data, length_unit=PER_SITE * data.has_counts)


def _build_tree_data(tree: Tree, names: tuple[str, ...], branches: Iterable[Row]) -> TreeData:
    """Merge the attributes of `tree` into `branches`, whose own values take precedence."""
    rows: list[Row] = []
    node_columns: set[str] = set()
    # A fit's tree repeats the columns `node` and `label` as node attributes, but a support label belongs to its branch.
    node_attributes = {key: values for key, values in tree.node_attributes.items() if key not in ("name", "label")}
    for node, branch in enumerate(branches):
        node_values = dict(_flatten_attributes(node_attributes, node))
        node_columns.update(node_values)
        row = dict(branch)
        for key, value in (*node_values.items(), *_flatten_attributes(tree.branch_attributes, node)):
            if key != "length":  # BEAST repeats the branch length as an annotation
                row.setdefault(key, value)
        if all(isinstance(row.get(key), float | int) for key in ("total", "hidden")):
            row.setdefault("visible", row["total"] - row["hidden"])
            row["hidden_share"] = 100 * compute_hidden_share(row) if row["total"] >= MIN_SUBSTITUTIONS else None
        else:
            row = {key: value for key, value in row.items() if key != "hidden"}
        rows.append(row)
    return TreeData(Tree(tree.parents, tree.lengths, names), rows, frozenset(node_columns))


def _flatten_attributes(attributes: Mapping[str, tuple[Any, ...]], node: int) -> Iterator[tuple[str, Any]]:
    """Yield the (column, value) pairs of `node`. A pair of numbers becomes a `_low` and a `_high` column."""
    for key, values in attributes.items():
        value = values[node].tolist() if isinstance(values[node], np.generic | np.ndarray) else values[node]
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            continue
        if key == "mutations":
            yield key, tuple(map(str, value) if isinstance(value, list | tuple) else re.findall(r"[^\s,]+", str(value)))
        elif isinstance(value, list | tuple):
            if len(value) == 2 and all(limit is None or isinstance(limit, float | int) for limit in value):
                stem = _INTERVAL_SUFFIX.sub("", key)
                yield from ((f"{stem}_low", value[0]), (f"{stem}_high", value[1]))
        elif key == "sites" and isinstance(value, float):
            yield key, int(value)
        elif isinstance(value, str | float | int):
            yield key, value


def _read_changes(path: Path, tree: Tree) -> list[tuple[str, str, float]]:
    cells = (row[0] for row in csv.reader(escape_cells(tree.names), delimiter="\t"))
    names = dict(zip(cells, tree.names, strict=True))
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            rows = csv.reader(stream, delimiter="\t")
            node, change, probability = map(next(rows, [""]).index, ("node", "change", "probability"))
            return [(names[row[node]], row[change], float(row[probability])) for row in rows]
    except (OSError, ValueError, LookupError, csv.Error) as error:
        raise PhyloemError(f"{path} is not this fit's table of changes ({error!r}). Run the fit again.") from error


def _add_mutations(data: TreeData, changes: Iterable[tuple[str, str, float]], ancestor_method: str) -> TreeData:
    """Add a `mutations` column from (node name, change, probability) triples."""
    indices = {name: node for node, name in enumerate(data.tree.names)}
    mutations, probabilities = defaultdict(list), defaultdict(list)
    for name, change, probability in changes:
        mutations[indices[name]].append(change)
        probabilities[indices[name]].append(float(probability))
    rows: list[Row] = [{**row, "mutations": tuple(mutations[node])} for node, row in enumerate(data.rows)]
    return replace(data, rows=rows, probabilities=dict(probabilities), ancestor_method=ancestor_method)
