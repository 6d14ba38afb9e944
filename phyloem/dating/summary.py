"""Summarising the sampled trees on one rooted tree."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from phyloem.dating.clock_tree import MIN_RESOLVED_COUNT, Array, Indices
from phyloem.dating.sampler import Samples
from phyloem.jit import lean_kernel
from phyloem.results.fit import Fit
from phyloem.results.tree_files import list_node_names
from phyloem.trees.edit import assign_node_names, build_tree, reroot_tree
from phyloem.trees.tree import Tree

QUANTILES = (0.5, 0.025, 0.975)
_NODES_PER_BLOCK = 2048
# The prefix that names a contig, the old base, the position and the new base.
Change = tuple[str, str, int, str]


def build_rooted_tree(fit: Fit, branch_id: int, *, collapse: bool) -> tuple[Tree, list[int | None]]:
    """Root `fit.tree` at `branch_id` of `ClockTree.branch_ids`. Also return each node's index in `fit.tree`.

    collapse : remove the inner branches that have no substitution
    """
    source = fit.tree
    tree = Tree(source.parents, source.lengths, list_node_names(fit.branches), {"origin": tuple(range(source.n_nodes))})
    totals = (None, *(branch["total"] for branch in fit.branches))
    tree = replace(tree, branch_attributes={"total": totals})
    node = branch_id if branch_id >= 0 else -1 - branch_id
    is_at_root = node == 0 or (branch_id >= 0 and tree.parents[node] == 0 and len(tree.children[0]) == 2)
    tree = tree if is_at_root else reroot_tree(tree, node)
    origins, is_removed = tree.node_attributes["origin"], np.zeros(tree.n_nodes, bool)
    if collapse:
        is_removed[1:] = np.array(tree.branch_attributes["total"][1:]) < MIN_RESOLVED_COUNT
        is_removed[tree.tips] = False
        is_removed[tree.children[0]] &= branch_id < 0
    names = list(tree.names)
    if branch_id < 0 and not is_at_root:  # the polytomy itself becomes the root
        is_removed[origins.index(node)], names[0] = True, names[origins.index(node)]
        origins = (node, *origins[1:])
    parents = tree.parents.tolist()
    for node in range(1, tree.n_nodes):
        parents[node] = parents[parents[node]] if is_removed[parents[node]] else parents[node]
    kept = np.flatnonzero(~is_removed).tolist()
    new_parents = np.r_[-1, np.searchsorted(kept, np.array(parents)[kept[1:]])]
    tree = build_tree(new_parents, np.zeros(len(kept)), [names[node] for node in kept])
    return replace(tree, names=assign_node_names(tree)), [origins[node] for node in kept]


def summarise_dates(tree: Tree, tip_indices: Indices, samples: Samples) -> Array:
    """Return the `QUANTILES` of the date of the common ancestor of each node's tips, as (n_nodes, 3).

    tip_indices : the column of `samples` for each tip of `tree`
    """
    dates = np.empty((len(samples.rates), tree.n_nodes))
    initial_ancestors = np.full(tree.n_nodes, -1)
    initial_ancestors[tree.tips] = tip_indices
    for row, (sampled_parents, sampled_dates) in enumerate(zip(samples.parents, samples.dates, strict=True)):
        ancestors = initial_ancestors.copy()
        _find_common_ancestors(tree.parents, sampled_parents, sampled_dates, ancestors)
        dates[row] = sampled_dates[ancestors]
    blocks = (dates[:, start : start + _NODES_PER_BLOCK] for start in range(0, tree.n_nodes, _NODES_PER_BLOCK))
    return np.concatenate([np.quantile(np.sort(block.T), QUANTILES, axis=1).T for block in blocks])


@lean_kernel
def _find_common_ancestors(
    parents: Indices, sampled_parents: NDArray[np.int32], sampled_dates: Array, ancestors: Indices
) -> None:
    """Fill `ancestors`, which is set for the tips and -1 elsewhere, with nodes of the sampled tree."""
    for node in range(len(parents) - 1, 0, -1):
        first, second = ancestors[node], ancestors[parents[node]]
        while second >= 0 and first != second:
            if sampled_dates[first] > sampled_dates[second]:
                first = sampled_parents[first]
            else:
                second = sampled_parents[second]
        ancestors[parents[node]] = first


def map_branches(fit: Fit, tree: Tree, origins: list[int | None]) -> tuple[Array, list[list[str]]]:
    """Return the length in substitutions per site and the mutations of each branch of the dated `tree`.

    The data do not say where on its branch a bifurcating root is, so its sides share both in proportion to time.
    """
    parents, clade_ends, old_lengths = fit.tree.parents.tolist(), fit.tree.clade_ends.tolist(), fit.tree.lengths
    changes_by_node = _list_changes(fit)

    def follow_path(start: int, end: int) -> tuple[float, list[Change]]:
        ascent, descent = [], []
        while not start <= end < clade_ends[start]:
            ascent.append(start)
            start = parents[start]
        while end != start:
            descent.append(end)
            end = parents[end]
        changes = [_reverse_change(change) for node in ascent for change in changes_by_node.get(node, ())]
        changes += [change for node in reversed(descent) for change in changes_by_node.get(node, ())]
        return float(sum(old_lengths[node] for node in ascent + descent)), changes

    paths: list[tuple[float, list[Change]]] = [(0.0, [])] * tree.n_nodes
    for node, parent in enumerate(tree.parents.tolist()):
        if node and (start := origins[parent]) is not None:
            paths[node] = follow_path(start, origins[node] or 0)
    if len(tree.children[0]) == 2:
        first, second = tree.children[0]
        length, changes = follow_path(origins[first] or 0, origins[second] or 0)
        fraction = tree.lengths[first] / max(tree.lengths[first] + tree.lengths[second], 1e-300)
        split = round(fraction * len(changes))
        paths[first] = fraction * length, list(map(_reverse_change, changes[:split]))
        paths[second] = (1 - fraction) * length, changes[split:]
    return np.array([length for length, _ in paths]), [_format_changes(changes) for _, changes in paths]


def _list_changes(fit: Fit) -> dict[int, list[Change]]:
    """Return the substitutions on the branch above each node of `fit.tree`, without the indels."""
    changes_by_node: dict[int, list[Change]] = defaultdict(list)
    if fit.mutations:
        table, nodes = fit.mutations.changes, {name: node for node, name in enumerate(list_node_names(fit.branches))}
        prefixes = [f"{contig}:" for contig in table["contig"]] if "contig" in table else [""] * len(table.node)
        for name, prefix, old, column, new in zip(
            table.node, prefixes, table["from"], table.column, table.to, strict=True
        ):
            if len(old) == 1:
                changes_by_node[nodes[name]].append((prefix, old, column, new))
    return changes_by_node


def _reverse_change(change: Change) -> Change:
    return change[0], change[3], change[2], change[1]


def _format_changes(changes: list[Change]) -> list[str]:
    return ["".join(map(str, change)) for change in sorted(changes, key=lambda change: (change[0], change[2]))]
