"""The options of `phyloem.fit` that concern the tree search: its effort, its constraint and its outgroup."""

from collections.abc import Sequence
from dataclasses import replace

from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import Dataset
from phyloem.formats.matching import find_name_indices, match_names
from phyloem.formats.trees import TreeLike, read_tree
from phyloem.results.fit_summary import format_names
from phyloem.trees.edit import find_closest_clade, prune_tree, root_by_outgroup
from phyloem.trees.splits import find_missing_split, has_inner_branch
from phyloem.trees.tree import Tree

# The limits of the default "normal" search. Partials are sequences x patterns x states.
MAX_NORMAL_SEQUENCES, MAX_NORMAL_PARTIALS = 3000, 200_000_000


def choose_search(dataset: Dataset) -> str:
    """Return the default search: "normal", or "fast" for an input on which "normal" would take many minutes."""
    n_sequences = dataset.alignment.n_sequences
    n_partials = n_sequences * sum(len(patterns.weights) * patterns.alphabet.n_states for patterns in dataset.patterns)
    return "fast" if n_sequences > MAX_NORMAL_SEQUENCES or n_partials > MAX_NORMAL_PARTIALS else "normal"


def use_pilot_models(dataset: Dataset) -> Dataset:
    """Return `dataset` without model selection, for a preliminary tree. Automatic partitions keep the pilot model."""
    return replace(dataset, automatic=(False,) * len(dataset.automatic))


def read_constraint(
    constraint: TreeLike | None, names: Sequence[str], start: Tree | None, search: str | None
) -> Tree | None:
    """Return the constraint tree with its tips spelled as in `names`, after checking it against the `start` tree."""
    if constraint is None:
        return None
    if not search:
        raise PhyloemError("`constraint` restricts a tree search. Omit `tree`, or set `search` to start from it.")
    tree = read_tree(constraint)
    if not has_inner_branch(tree):
        raise PhyloemError(
            "`constraint` has no inner branch, so it allows every tree. A clade needs at least two tips inside it "
            "and two outside, as in ((A,B),C,D); tips that are not listed may go anywhere."
        )
    node_names = [""] * tree.n_nodes
    for tip, row in zip(tree.tips, match_names(tree.tip_names, names, source_name="the alignment"), strict=True):
        node_names[tip] = names[row]
    tree = replace(tree, names=tuple(node_names))
    if start and (missing_clade := find_missing_split(start, tree)):
        raise PhyloemError(
            f"`tree` lacks the clade ({format_names(missing_clade)}) of `constraint`, so the search cannot start "
            "from it. Omit `tree`."
        )
    return tree


def restrict_constraint(constraint: TreeLike, names: Sequence[str]) -> Tree | None:
    """Prune `constraint` to the tips that match `names`. Return None if no inner branch remains."""
    tree = read_tree(constraint)
    rows = find_name_indices(tree.tip_names, names)
    kept_names = [name for name, row in zip(tree.tip_names, rows, strict=True) if row is not None]
    return tree if kept_names and has_inner_branch(tree := prune_tree(tree, kept_names)) else None


def find_root_clade(tree: Tree, outgroup: Sequence[str]) -> tuple[Sequence[str], tuple[str, ...]]:
    """Return `outgroup` if it is empty or a clade of `tree`; else the most similar clade, and a warning."""
    if not outgroup or set(clade := find_closest_clade(tree, outgroup)) == set(outgroup):
        return outgroup, ()
    warning = (
        f"`outgroup` ({format_names(outgroup)}) is not a clade of the inferred tree, which is rooted on the most "
        f"similar clade instead: {format_names(clade)}. `constraint` can force the outgroup to be a clade."
    )
    return clade, (warning,)


def apply_outgroup(tree: Tree, outgroup: Sequence[str], *, is_inferred: bool) -> tuple[Tree, tuple[str, ...]]:
    """Return `tree` rooted on any `outgroup`, and warnings.

    If an inferred tree lacks that clade, it is rooted on the most similar one, so that the search's result is not lost.
    """
    clade, warnings = find_root_clade(tree, outgroup) if is_inferred else (outgroup, ())
    return root_by_outgroup(tree, clade) if clade else tree, warnings
