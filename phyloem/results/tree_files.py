"""A fit's tree and partitions in the forms that other programs read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloem.formats.newick import NEXUS_PUNCTUATION, format_newick
from phyloem.formats.trees import read_tree
from phyloem.results.codon_summary import convert_codon_ranges
from phyloem.sequences.alphabet import DNA
from phyloem.substitution.codon_blocks import is_codon_model
from phyloem.substitution.model import Model
from phyloem.substitution.rate_heterogeneity import FreeRates, InvariantSites
from phyloem.trees.notation import quote_name
from phyloem.trees.tree import Tree

if TYPE_CHECKING:
    from phyloem.results.fit import PartitionFit

Branches = Sequence[Mapping[str, Any]]
# In order of preference for support.nwk.
_BOOTSTRAP_KEYS = ("standard_bootstrap", "bootstrap", "placement")


def list_node_names(branches: Branches) -> tuple[str, ...]:
    """Return the name of each node in the tables, the root first."""
    return branches[0]["parent"], *(branch["node"] for branch in branches)


def list_node_supports(branches: Branches) -> list[Mapping[str, float]]:
    """Return the support values of the branch above each node, the root first."""
    return [{}, *(branch.get("support") or {} for branch in branches)]


def read_saved_tree(newick: str, branches: Branches) -> Tree:
    """Parse `newick`, and replace its rounded lengths with the exact ones in `branches`."""
    return replace(read_tree(newick), lengths=np.array([np.nan, *(branch["length"] for branch in branches)]))


def attach_branch_values(tree: Tree, branches: Branches) -> Tree:
    """Return `tree` with the counts and support of `branches` as attributes, which `to_ete3` and `to_phylo` copy.

    Where an input label, such as a support value, is not the node's name in the tables, the attributes `name` and
    `label` hold the two.
    """
    counts = {key: (None, *(branch[key] for branch in branches)) for key in ("total", "visible", "hidden")}
    supports = list_node_supports(branches)
    for key in dict.fromkeys(key for support in supports for key in support):
        counts[key] = tuple(support.get(key) for support in supports)
    node_attributes = {key: values for key, values in tree.node_attributes.items() if key not in ("name", "label")}
    if (names := list_node_names(branches)) != tree.names:
        labels = tuple(None if label == name else label for label, name in zip(tree.names, names, strict=True))
        node_attributes |= {"name": names, "label": labels}
    return replace(tree, node_attributes=node_attributes, branch_attributes=tree.branch_attributes | counts)


def replace_inner_colons(tree: Tree) -> Tree:
    """treeio splits a NEXUS tree at every colon, even in a quoted label. Tips are in a translation table."""
    labels = zip(tree.names, tree.children, strict=True)
    return replace(tree, names=tuple(name.replace(":", "_") if children else name for name, children in labels))


def format_support_tree(tree: Tree, branches: Branches) -> str | None:
    """Return Newick text whose inner labels are bootstrap percentages, or None if `branches` have none."""
    supports = list_node_supports(branches)
    key = next((key for key in _BOOTSTRAP_KEYS if any(support.get(key) is not None for support in supports)), None)
    if key is None:
        return None
    labels = [
        name if not children else "" if support.get(key) is None else f"{support[key]:g}"
        for name, children, support in zip(tree.names, tree.children, supports, strict=True)
    ]
    return format_newick(tree, labels)


def format_partition_scheme(partitions: Sequence["PartitionFit"]) -> str:
    """Return a NEXUS sets block with each partition's columns and its model, whose values are fixed."""
    names = [quote_name(partition.name, NEXUS_PUNCTUATION) for partition in partitions]
    named_partitions = list(zip(names, partitions, strict=True))
    ranges = [
        convert_codon_ranges(partition.columns) if is_codon_model(partition.model) else partition.columns
        for partition in partitions
    ]
    charsets = [f"  charset {name} = {text.replace(',', '')};" for name, text in zip(names, ranges, strict=True)]
    models = ",\n".join(f"    {format_iqtree_model(partition.model)}: {name}" for name, partition in named_partitions)
    return "\n".join(["#nexus", "begin sets;", *charsets, "  charpartition mymodels =", models + ";", "end;\n"])


def format_iqtree_model(model: Model) -> str:
    """Return text for the same process as `model`, in terms that IQ-TREE reads as phyloem does."""
    if (site_rates := model.rate_heterogeneity) and not re.fullmatch(r"[GR]\d+", site_rates.name):
        model = model.with_blocks(FreeRates(site_rates.rates, site_rates.weights, is_estimated=False))
    if model.invariant is not None:
        model = model.with_blocks(InvariantSites(model.invariant, is_estimated=False))
    if model.alphabet == DNA and not model.frequency_block.rule:  # IQ-TREE 2.0 counts them for a bare TPM2 or TPM3
        model = model.with_blocks(model.frequency_block.replace(rule="FQ"))
    return model.text
