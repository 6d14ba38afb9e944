"""Maps input tree nodes onto `Topology` branches, which merge the branches at a binary root or a unary node."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.topology import Topology
from phyloem.trees.tree import Tree


@dataclass(frozen=True, eq=False)
class BranchMapping:
    """Arrays of shape (n_nodes,), indexed by input tree node.

    The nodes from the root to the first branching node all map to one point on a branch.

    branch : the `Topology` branch that contains the node's branch
    fraction_below, fraction_above : the fractions of `branch` outside the node's branch, at its lower and upper end
    is_reversed : whether the node's branch has the opposite direction to `branch`, as on one side of a root
    """

    branch: NDArray[np.int64]
    fraction_below: NDArray[np.float64]
    fraction_above: NDArray[np.float64]
    is_reversed: NDArray[np.bool_]

    @classmethod
    def from_tree(cls, tree: Tree, topology: Topology, names: tuple[str, ...]) -> "BranchMapping":
        branch, branch_fraction = topology.branch_index.copy(), topology.branch_fraction
        first_branching_node = int(np.flatnonzero(branch < 0)[-1])
        first, second = tree.children[first_branching_node][:2]
        fraction_below, is_reversed = np.zeros(len(branch)), np.zeros(len(branch), bool)
        if branch[first] == branch[second]:
            tip = int(branch[first])
            while tip >= len(names):
                tip = topology.children[tip - len(names), 1]
            first_is_below = names[tip] in (tree.names[node] for node in tree.tips[tree.tips < second].tolist())
            first, second = (first, second) if first_is_below else (second, first)
            is_reversed[second : tree.clade_ends[second]] = True
            is_reversed &= branch == branch[first]
        unary_nodes = np.flatnonzero(np.bincount(tree.parents[1:]) == 1)
        # In preorder, the child of a unary node is node + 1.
        for node in reversed(unary_nodes[unary_nodes > first_branching_node].tolist()):
            fraction_below[node] = fraction_below[node + 1] + branch_fraction[node + 1]
        remainder = np.maximum(1 - branch_fraction - fraction_below, 0)
        fraction_below, fraction_above = (
            np.where(is_reversed, remainder, fraction_below),
            np.where(is_reversed, fraction_below, remainder),
        )
        root_nodes = slice(first_branching_node + 1)
        branch[root_nodes], fraction_above[root_nodes] = branch[first], fraction_above[first]
        fraction_below[root_nodes] = 1 - fraction_above[first]
        return cls(branch, fraction_below, fraction_above, is_reversed)
