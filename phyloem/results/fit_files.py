"""The files of a saved fit: formatting them, and reading its tables."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phyloem.formats.newick import format_newick, format_nexus_tree
from phyloem.formats.partitions import read_declared_partitions
from phyloem.results.by_type import SUBSTITUTION_CLASSES, ByType
from phyloem.results.tables import (
    build_partition_labels,
    format_alignment_fasta,
    format_site_table,
    format_table_columns,
    read_site_table,
)
from phyloem.results.tree_files import (
    format_partition_scheme,
    format_support_tree,
    list_node_names,
    replace_inner_colons,
)
from phyloem.sequences.alphabet import merge_alphabets
from phyloem.trees.tree import Tree

if TYPE_CHECKING:
    from phyloem.results.fit import Fit

FIT_FILENAME = "fit.json"
TYPES_FILENAME, SITES_FILENAME = "types.tsv", "sites.tsv"
BASE_FILENAMES = (FIT_FILENAME, "tree.nwk", "tree.nex", "branches.tsv", TYPES_FILENAME)
SUPPORT_FILENAME, PARTITIONS_FILENAME = "support.nwk", "partitions.nex"
BOOTSTRAP_FILENAME = "bootstrap_trees.nwk"
SEQUENCES_FILENAME, PROBABILITIES_FILENAME, CHANGES_FILENAME = "ancestors.fasta", "ancestors.tsv", "changes.tsv"
ANCESTOR_FILENAMES = SEQUENCES_FILENAME, PROBABILITIES_FILENAME, CHANGES_FILENAME
MUTATION_FILENAMES, GENES_FILENAME = (CHANGES_FILENAME, "homoplasies.tsv"), "gene_changes.tsv"
_FILENAMES_BY_OPTION: dict[str, tuple[str, ...]] = {
    "per_site": (SITES_FILENAME,),
    "ancestors": ANCESTOR_FILENAMES,
    "mutations": MUTATION_FILENAMES,
    "annotation": (*MUTATION_FILENAMES, GENES_FILENAME),
    "support": (SUPPORT_FILENAME,),
    "bootstrap": (SUPPORT_FILENAME, BOOTSTRAP_FILENAME),
    "partitions": (PARTITIONS_FILENAME,),
}


def list_fit_filenames(**options: object) -> list[str]:
    """Return the names of the files that `fit` writes with these `options`."""
    optional_names = (name for option, names in _FILENAMES_BY_OPTION.items() if options.get(option) for name in names)
    return [*BASE_FILENAMES, *dict.fromkeys(optional_names)]


def format_fit_files(fit: "Fit") -> dict[str, Iterable[str]]:
    """Return the text of each result file, by file name."""
    value_types = set(map(type, chain.from_iterable(map(dict.values, fit.branches))))
    has_nested_values = any(issubclass(value_type, dict | list) for value_type in value_types)
    rows = list(map(flatten_branch, fit.branches)) if has_nested_values else fit.branches
    columns = {key: [row.get(key) for row in rows] for key in dict.fromkeys(chain.from_iterable(rows))}
    annotations = {
        key: [None, *values]
        for key, values in columns.items()
        if key not in ("node", "parent", "label", "length", *SUBSTITUTION_CLASSES)
    }
    tree = Tree(fit.tree.parents, fit.tree.lengths, list_node_names(fit.branches))
    files: dict[str, Iterable[str]] = {
        FIT_FILENAME: [fit.to_json()],
        "tree.nwk": [format_newick(tree), "\n"],
        "tree.nex": [format_nexus_tree(replace_inner_colons(tree), annotations)],
        "branches.tsv": format_table_columns(columns),
    }
    if support_tree := format_support_tree(tree, fit.branches):
        files[SUPPORT_FILENAME] = [support_tree, "\n"]
    if fit.bootstrap_trees:
        files[BOOTSTRAP_FILENAME] = [f"{replicate_tree}\n" for replicate_tree in fit.bootstrap_trees]
    if fit.partitions:
        files[PARTITIONS_FILENAME] = [format_partition_scheme(fit.partitions)]
    if fit.by_type:
        files[TYPES_FILENAME] = fit.by_type.format_table([row["node"] for row in rows])
    if fit.per_site:
        files[SITES_FILENAME] = format_site_table(fit.per_site)
    if fit.mutations:
        files.update(fit.mutations.format_files())
    if ancestors := fit.ancestors:
        texts = (
            format_alignment_fasta(ancestors.alignment),
            ancestors.format_probabilities(),
            ancestors.format_changes(),
        )
        files.update(zip(ANCESTOR_FILENAMES, texts, strict=True))
    return files


def flatten_branch(branch: Mapping[str, Any]) -> Mapping[str, Any]:
    """Expand nested values: one column per support value, and `_low` and `_high` columns per interval."""
    row: dict[str, Any] = {}
    for key, value in branch.items():
        if isinstance(value, dict):
            row.update(value)
        elif isinstance(value, list):
            stem = key.removesuffix("_interval")
            row[f"{stem}_low"], row[f"{stem}_high"] = value
        elif value is not None:
            row[key] = value
    return row


def read_fit_tables(fit: "Fit", record: dict[str, Any], directory: Path, *, ancestors: bool) -> "Fit":
    """Return `fit` with those tables that `record` mentions and `directory` holds."""
    alphabets = [model.alphabet for model in fit.models]
    if (directory / TYPES_FILENAME).exists():
        nodes = [branch["node"] for branch in fit.branches]
        fit = replace(fit, by_type=ByType.from_file(directory / TYPES_FILENAME, alphabets, nodes))
    if "bootstrap" in fit.settings and (directory / BOOTSTRAP_FILENAME).exists():
        fit = replace(fit, bootstrap_trees=tuple((directory / BOOTSTRAP_FILENAME).read_text("utf-8").splitlines()))
    if "per_site" in record and (directory / SITES_FILENAME).exists():
        table = read_site_table(
            directory / SITES_FILENAME,
            record["per_site"]["columns"],
            has_codons="synonymous" in fit.branches[0],
            has_profiles=any(model.profiles for model in fit.models),
        )
        if fit.partitions:
            column_ranges, n_columns = {p.name: p.columns for p in fit.partitions}, len(table.column)
            partitions = read_declared_partitions(column_ranges, n_columns)[0]
            table["partition"] = build_partition_labels(partitions, n_columns)
        fit = replace(fit, per_site=table)
    if "mutations" in record:
        from phyloem.results.mutations import Mutations

        fit = replace(fit, mutations=Mutations.from_directory(directory, record["mutations"]))
    if ancestors and "ancestors" in record and all((directory / name).exists() for name in ANCESTOR_FILENAMES):
        from phyloem.results.ancestors import Ancestors

        alphabet = merge_alphabets(alphabets)
        fit = replace(fit, ancestors=Ancestors.from_directory(directory, record["ancestors"], fit.tree, alphabet))
    return fit
