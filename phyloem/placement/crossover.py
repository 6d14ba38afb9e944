"""Partition crossover: combining the better parts of two mutation-annotated trees of the same tips.

A node is *shared* if it is a tip, or if both trees have one node with its genome. The other nodes join the branches of
the two trees into connected components. The cost is a sum over branches, so each component can come from either tree.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_kernel, lean_subroutine
from phyloem.placement.mutation_tree import MUTATION_TOP, NEW, NODE, NODE_TOP, OLD, PARENT, ROOT, SITE, MutationTree
from phyloem.placement.scoring import MIN_GAIN, Scores


class TreeSnapshot(NamedTuple):
    """A compact copy of a `MutationTree`. The tips come first, then the root, which is its own parent.

    changes : (n_mutations, 4), node, site, old base and new base
    """

    parents: NDArray[np.int64]
    changes: NDArray[np.int64]

    @classmethod
    def from_tree(cls, tree: MutationTree) -> "TreeSnapshot":
        parents = tree.nodes[: tree.counters[NODE_TOP], PARENT].astype(np.int64)
        parents[tree.counters[ROOT]] = tree.counters[ROOT]
        changes = tree.mutations[: tree.counters[MUTATION_TOP], [NODE, SITE, OLD, NEW]].astype(np.int64)
        return cls(parents, changes[changes[:, 0] >= 0]).select_nodes(parents >= 0)

    def select_nodes(self, is_kept: NDArray[np.bool_]) -> "TreeSnapshot":
        numbers, changes = is_kept.cumsum() - 1, self.changes[is_kept[self.changes[:, 0]]]
        changes[:, 0] = numbers[changes[:, 0]]
        return TreeSnapshot(numbers[self.parents[is_kept]], changes)


def cross_trees(first_tree: MutationTree, second_tree: MutationTree, scores: Scores) -> tuple[TreeSnapshot, float]:
    """Return a tree, and by how much it costs less than `first_tree`. An inner node may have under two children."""
    first, second = TreeSnapshot.from_tree(first_tree), TreeSnapshot.from_tree(second_tree)
    root = int(first_tree.counters[ROOT])
    numbers = _match_nodes(first, second, root)
    n_first, n_nodes = len(first.parents), max(len(first.parents), int(numbers.max()) + 1)
    is_shared = np.zeros(n_nodes, bool)
    is_shared[numbers[numbers < n_first]] = True
    children, parents = np.r_[np.arange(n_first), numbers], np.r_[first.parents, numbers[second.parents]]
    links = np.column_stack([np.r_[children, root], np.r_[parents, numbers[root]]])
    components = np.arange(n_nodes)
    _label_components(links[~is_shared[links[:, 1]]], components)

    changes = np.concatenate([first.changes, second.changes + np.array([n_first, 0, 0, 0])])
    is_second = np.arange(len(children)) >= n_first
    costs = _compute_branch_costs(changes[children[changes[:, 0]] != parents[changes[:, 0]]], is_second, scores)
    # A tie goes to the second tree, so that the search can cross plateaus.
    takes_second = np.bincount(components[children], np.where(is_second, costs, -costs), n_nodes) < MIN_GAIN
    while True:
        is_taken = takes_second[components[children]] == is_second
        merged_parents, new_root = np.full(n_nodes, -1), numbers[root] if takes_second[components[root]] else root
        merged_parents[children[is_taken]] = parents[is_taken]
        is_present, ancestors = merged_parents >= 0, merged_parents
        for _ in range(n_nodes.bit_length()):
            ancestors = ancestors[ancestors]
        # Two components form a cycle if each puts a node below the other's. `ancestors` then holds the cycle's nodes.
        if not len(cycle_nodes := ancestors[is_present & (ancestors != new_root)]):
            break
        takes_second[components[cycle_nodes]] = False
    changes = changes[is_taken[changes[:, 0]]]
    changes[:, 0] = children[changes[:, 0]]
    if new_root != root:
        merged_parents[merged_parents == new_root], changes[changes[:, 0] == new_root, 0] = root, root
        merged_parents[root], is_present[root], is_present[new_root] = root, True, False
    gain = float(costs[~is_second].sum() - costs[is_taken].sum())
    return TreeSnapshot(merged_parents, changes).select_nodes(is_present), gain


def _match_nodes(first: TreeSnapshot, second: TreeSnapshot, root: int) -> NDArray[np.int64]:
    """Return the number in `first` of each shared node of `second`, and new numbers for the others."""
    first_hashes, second_hashes = _hash_genomes(first, root), _hash_genomes(second, root)
    numbers = np.arange(len(second.parents))
    numbers[root + (first_hashes[0] == second_hashes[0]) :] = -1
    _, first_rows, second_rows = np.intersect1d(first_hashes[1:], second_hashes[1:], return_indices=True)
    numbers[root + 1 + second_rows] = root + 1 + first_rows
    numbers[numbers < 0] = len(first.parents) + np.arange(np.count_nonzero(numbers < 0))
    return numbers


def _hash_genomes(snapshot: TreeSnapshot, root: int) -> NDArray[np.uint64]:
    """Return a hash of the genome of each inner node, starting with the root."""
    nodes, sites, old, new = snapshot.changes[snapshot.changes[:, 0] >= root].T
    keys = (4 * sites + np.array([old, new])).astype(np.uint64)
    for _ in range(2):
        keys = (keys + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    # The last element stands for the reference, above the root.
    hashes, ancestors = np.zeros(len(snapshot.parents) - root + 1, np.uint64), np.r_[snapshot.parents[root:] - root, -1]
    ancestors[0] = -1
    np.bitwise_xor.at(hashes, nodes - root, keys[0] ^ keys[1])
    while ancestors.max() >= 0:
        hashes, ancestors = hashes ^ hashes[ancestors], ancestors[ancestors]
    return hashes[:-1]


def _compute_branch_costs(changes: NDArray[np.int64], is_second: NDArray[np.bool_], scores: Scores) -> NDArray:
    """Return the cost of each branch of both trees. A site's cost is exact where their counts differ by one."""
    branches, sites, old, new = changes.T
    site_counts = np.bincount(2 * sites + is_second[branches], minlength=2 * len(scores.site_weights))
    other_counts = np.maximum(site_counts[2 * sites], site_counts[2 * sites + 1]) - 1
    costs = scores.base_costs[old, 1 << new] + scores.recurrence_costs.take(other_counts, mode="clip")
    counts = np.bincount(branches, minlength=len(is_second))
    return np.bincount(branches, costs, len(is_second)) - counts * np.log(counts.clip(1))


@lean_subroutine
def _find_label(labels: NDArray, node: int) -> int:
    while labels[node] != node:
        labels[node] = labels[labels[node]]
        node = labels[node]
    return node


@lean_kernel
def _label_components(links: NDArray, labels: NDArray) -> None:
    """Union-find. links : (n, 2), pairs of nodes; labels : each node's own index, replaced by its component's."""
    for row in range(len(links)):
        labels[_find_label(labels, links[row, 0])] = _find_label(labels, links[row, 1])
    for node in range(len(labels)):
        labels[node] = _find_label(labels, node)
