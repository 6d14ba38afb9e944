"""The binary form of a tree that the kernels traverse."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phyloem.trees.tree import Tree


@dataclass(frozen=True, eq=False)
class Topology:
    """Tips are numbered as the alignment's rows; inner nodes follow in postorder, and the last is the root.

    children : (n_tips - 1, 2), of each inner node
    is_branch : (n_nodes,), False for the root and for the zero-length branches that resolve a polytomy
    branch_index : for each node of the user's tree, the node here whose branch contains its branch; -1 if none
    branch_fraction : that node's fraction of the branch's length and counts
    """

    children: NDArray[np.int64]
    is_branch: NDArray[np.bool_]
    branch_index: NDArray[np.int64]
    branch_fraction: NDArray[np.float64]

    @property
    def n_nodes(self) -> int:
        return len(self.is_branch)

    @classmethod
    def from_tree(cls, tree: Tree, names: tuple[str, ...], *, rooted: bool = False) -> "Topology":
        """Unless `rooted`, the two branches at a root are merged, as those at a unary node always are."""
        row_by_name = {name: row for row, name in enumerate(names)}
        n_tips, tree_children = len(names), tree.children
        pairs: list[tuple[int, int]] = []
        branch_index, resolution_nodes = [0] * tree.n_nodes, []
        for node in range(tree.n_nodes - 1, -1, -1):
            child_nodes = [branch_index[child] for child in tree_children[node]] or [row_by_name[tree.names[node]]]
            for start in range(0, 2 * len(child_nodes) - 2, 2):
                pairs.append((child_nodes[start], child_nodes[start + 1]))
                child_nodes.append(n_tips + len(pairs) - 1)
            resolution_nodes += child_nodes[len(child_nodes) // 2 + 1 : -1]
            branch_index[node] = child_nodes[-1]
        children, renumbered = renumber_postorder(pairs, n_tips)
        branch, root = renumbered[branch_index], 2 * n_tips - 2
        is_branch = np.ones(root + 1, bool)
        is_branch[renumbered[resolution_nodes]] = is_branch[root] = False
        if not rooted and is_branch[children[-1]].all():
            kept, merged = np.sort(children[-1])
            branch[branch == merged] = kept
            is_branch[merged] = False
        branch[branch == root] = -1
        return cls(children, is_branch, branch, compute_branch_fractions(branch, tree.lengths))

    def gather_lengths(self, lengths: NDArray[np.float64]) -> NDArray:
        """Sum `lengths` on the user's tree onto the branches of this topology."""
        return np.bincount(self.branch_index + 1, lengths, self.n_nodes + 1)[1:]

    def scatter_values(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Divide `values` for the branches of this topology (last axis) among the user's branches."""
        return values[..., self.branch_index] * self.branch_fraction


def renumber_postorder(pairs: list[tuple[int, int]], n_tips: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Renumber depth first, the larger clade before the smaller, which keeps the kernels' stacks short."""
    sizes = [0] * n_tips
    for left, right in pairs:
        sizes.append(sizes[left] + sizes[right] + 1)
    numbers, ordered = list(range(len(sizes))), list(pairs)
    for node in range(len(sizes) - 1, n_tips - 1, -1):
        large, small = pairs[node - n_tips]
        if sizes[large] < sizes[small]:
            large, small = small, large
        if small >= n_tips:
            numbers[small] = numbers[node] - 1
        if large >= n_tips:
            numbers[large] = numbers[node] - 1 - sizes[small]
        ordered[numbers[node] - n_tips] = numbers[large], numbers[small]
    return np.array(ordered), np.array(numbers)


def compute_branch_fractions(branch: NDArray[np.int64], lengths: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each node's fraction of its `branch` (-1 for none): proportional to `lengths`, or equal if one is missing."""
    group = branch + 1
    lengths = np.maximum(lengths, 0)
    has_length = np.bincount(group, lengths)[group] > 0  # False where a segment has no length
    weights = np.where(has_length, lengths, 1.0)
    return np.where(branch >= 0, weights / np.bincount(group, weights)[group], 0.0)
