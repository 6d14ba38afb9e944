"""An unrooted binary tree of half-edges, like libpll's `pll_unode_t`, on which SPR moves take constant time.

Node n has the half-edges 3n, 3n + 1 and 3n + 2; a tip has only the first. Tips are numbered as the alignment's
rows. A half-edge also denotes the subtree that contains its node when its branch is cut.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.topology import Topology, renumber_postorder
from phyloem.jit import lean_subroutine
from phyloem.trees.tree import Tree


class HalfEdgeTree(NamedTuple):
    """The topology and branch lengths, indexed by half-edge.

    back : the opposite half-edge of the same branch, or -1
    lengths : the branch length, equal for both half-edges
    """

    back: NDArray[np.int64]
    lengths: NDArray[np.float64]

    @property
    def n_tips(self) -> int:
        return len(self.back) // 6 + 1

    def copy(self) -> "HalfEdgeTree":
        return HalfEdgeTree(self.back.copy(), self.lengths.copy())

    def get_branch_id(self, half_edge: int) -> int:
        """Identify a branch by the lower of its half-edges. The IDs below ``3 * n_tips`` are the tips' branches."""
        return int(min(half_edge, self.back[half_edge]))

    @staticmethod
    def list_other_edges(half_edge: int) -> list[int]:
        """List the two other half-edges of the same node, in cyclic order."""
        return [half_edge - half_edge % 3 + (half_edge + step) % 3 for step in (1, 2)]

    @classmethod
    def from_children(cls, children: NDArray[np.int64], lengths: NDArray[np.float64]) -> "HalfEdgeTree":
        """Build from a binary tree numbered as in `Topology`. Nodes keep their indices, and the root is removed."""
        n_tips = len(children) + 1
        unrooted_tree = cls(np.full(6 * n_tips - 6, -1), np.zeros(6 * n_tips - 6))
        child_nodes, (left, right) = children[:-1].ravel(), children[-1]
        parent_edges = (3 * np.arange(n_tips, 2 * n_tips - 2)[:, None] + (1, 2)).ravel()
        edge_pairs = np.append(3 * child_nodes, 3 * left), np.append(parent_edges, 3 * right)
        unrooted_tree.back[edge_pairs[0]], unrooted_tree.back[edge_pairs[1]] = edge_pairs[1], edge_pairs[0]
        unrooted_tree.lengths[edge_pairs[0]] = unrooted_tree.lengths[edge_pairs[1]] = np.append(
            lengths[child_nodes], lengths[left] + lengths[right]
        )
        return unrooted_tree

    @classmethod
    def from_tree(cls, tree: Tree, names: tuple[str, ...]) -> "HalfEdgeTree":
        topology = Topology.from_tree(tree, names)
        return cls.from_children(topology.children, topology.gather_lengths(np.maximum(np.nan_to_num(tree.lengths), 0)))

    def to_children(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the children in the numbering of `Topology`, and a half-edge of the branch above each node.

        The last two nodes have no branch: they are tip 0's neighbour and the root, which joins that to tip 0.
        """
        n_tips, entry_edges = self.n_tips, np.array(self.traverse_preorder())
        inner_edges = entry_edges[entry_edges >= 3 * n_tips][::-1]
        numbers = np.arange(2 * n_tips - 2)
        numbers[inner_edges // 3] = numbers[n_tips:].copy()
        child_edges = self.back[inner_edges[:, None] // 3 * 3 + (inner_edges[:, None] + (1, 2)) % 3]
        children, renumbered = renumber_postorder([*numbers[child_edges // 3].tolist(), (0, 2 * n_tips - 3)], n_tips)
        branch_edges = np.zeros(2 * n_tips - 3, np.int64)
        branch_edges[renumbered[numbers[child_edges // 3]]] = child_edges
        return children, branch_edges

    def copy_with_spr_move(self, pruned_edge: int, target_edge: int) -> "HalfEdgeTree":
        """Return a copy with the subtree across from `pruned_edge` regrafted at the midpoint of `target_edge`."""
        back, lengths = unrooted_tree = self.copy()
        left_edge, right_edge = self.list_other_edges(pruned_edge)
        merged_length, half_length = lengths[left_edge] + lengths[right_edge], lengths[target_edge] / 2
        edge_pairs = np.array(
            [[back[left_edge], back[right_edge]], [left_edge, target_edge], [right_edge, back[target_edge]]]
        )
        back[edge_pairs], lengths[edge_pairs] = edge_pairs[:, ::-1], [[merged_length], [half_length], [half_length]]
        return unrooted_tree

    def find_changed_nodes(self, other: "HalfEdgeTree") -> NDArray[np.bool_]:
        """Return a mask of the nodes whose neighbours differ in `other`, which has the same numbering."""
        return (self.back != other.back).reshape(-1, 3).any(1)

    def find_nearby_nodes(self, is_selected: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return a mask of the nodes within two branches of the selected ones."""
        is_near, neighbours = is_selected.copy(), (self.back // 3).reshape(-1, 3)
        for _ in range(2):
            adjacent_nodes = neighbours[is_near]
            is_near[adjacent_nodes[adjacent_nodes >= 0]] = True
        return is_near

    def traverse_preorder(self, start_tip: int = 0) -> list[int]:
        """List, in preorder from `start_tip`, the half-edge by which each other node is entered."""
        back, first_inner_edge = self.back.tolist(), 3 * self.n_tips
        entry_edges, pending = [], [back[3 * start_tip]]
        while pending:
            half_edge = pending.pop()
            entry_edges.append(half_edge)
            if half_edge >= first_inner_edge:
                first_half_edge = half_edge - half_edge % 3
                pending += back[first_half_edge + (half_edge + 2) % 3], back[first_half_edge + (half_edge + 1) % 3]
        return entry_edges

    def to_tree(self, names: tuple[str, ...]) -> Tree:
        """Convert to a `Tree` whose root has three children, the first of which is tip 0."""
        entry_edges = self.traverse_preorder()
        half_edges = np.array([entry_edges[0], 0, *entry_edges[1:]])
        preorder_indices = np.empty(len(half_edges), np.int64)
        preorder_indices[half_edges // 3] = np.arange(len(half_edges))
        parents, lengths = preorder_indices[self.back[half_edges] // 3], self.lengths[half_edges]
        parents[0], lengths[0] = -1, np.nan
        labels = names + ("",) * len(names)
        return Tree(parents, lengths, tuple(labels[node] for node in (half_edges // 3).tolist()))


@lean_subroutine
def get_next_half_edge(half_edge: int) -> int:
    """Return the next half-edge of the same node, cyclically."""
    return half_edge - 2 if half_edge % 3 == 2 else half_edge + 1


@lean_subroutine
def get_other_half_edges(half_edge: int) -> tuple[int, int]:
    """Return the two other half-edges of the same node, in cyclic order."""
    next_edge = get_next_half_edge(half_edge)
    return next_edge, get_next_half_edge(next_edge)


@lean_subroutine
def link_half_edges(unrooted_tree: HalfEdgeTree, first_edge: int, second_edge: int, length: float) -> None:
    unrooted_tree.back[first_edge], unrooted_tree.back[second_edge] = second_edge, first_edge
    unrooted_tree.lengths[first_edge] = unrooted_tree.lengths[second_edge] = length


@lean_subroutine
def reorient_nodes(back: NDArray, orientations: NDArray, root_edge: int, stale_edges: NDArray) -> int:
    """Orient every node towards the node of `root_edge`.

    Writes the nodes whose orientation changed to `stale_edges`, parents first, and returns their number.
    Each inner node caches values for one of its half-edges, `orientations[node]`. They stay valid as long as
    the tree changes only at the node towards which all others are oriented.
    """
    first_inner_edge, n_stale, n_processed = len(back) // 2 + 3, 0, 0
    first_half_edge, orientations[root_edge // 3] = root_edge - root_edge % 3, -1
    for half_edge in range(first_half_edge, first_half_edge + 3):
        if back[half_edge] >= first_inner_edge and orientations[back[half_edge] // 3] != back[half_edge]:
            stale_edges[n_stale] = back[half_edge]
            n_stale += 1
    while n_processed < n_stale:
        half_edge = orientations[stale_edges[n_processed] // 3] = stale_edges[n_processed]
        n_processed += 1
        for _ in range(2):
            half_edge = get_next_half_edge(half_edge)
            if back[half_edge] >= first_inner_edge and orientations[back[half_edge] // 3] != back[half_edge]:
                stale_edges[n_stale] = back[half_edge]
                n_stale += 1
    return n_stale
