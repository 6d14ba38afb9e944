"""The binary tree on which clocks are fitted, with a substitution count on each branch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_kernel
from phyloem.trees.tree import Tree

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
# An inner branch with fewer expected substitutions is unresolved: the alignment is no evidence for its clade.
MIN_RESOLVED_COUNT = 0.1


class ClockTree(NamedTuple):
    """A mutable rooted binary tree. The tips come first, in the input tree's order, and the root is the last node.

    The two branches at the root are one branch of the unrooted tree, and each holds the values of that whole branch.

    children : (n_nodes, 2); -1 for tips
    counts : the substitutions on the branch above each node
    fitted_counts : those that the regression expects, which set its weights
    site_counts : the number of sites at which they could be observed
    branch_ids : the input tree's node below that branch; for an unresolved branch, -1 - its polytomy
    polytomies : for each inner node, the input tree's top node among those joined to it by unresolved branches
    """

    parents: Indices
    children: Indices
    counts: Array
    fitted_counts: Array
    site_counts: Array
    branch_ids: Indices
    polytomies: Indices

    @property
    def tip_count(self) -> int:
        return (len(self.parents) + 1) // 2

    def copy(self) -> "ClockTree":
        return ClockTree._make(values.copy() for values in self)  # type: ignore[attr-defined]

    def list_preorder(self) -> Indices:
        order = np.empty_like(self.parents)
        fill_preorder(self.children, order)
        return order

    def reroot(self, node: int) -> None:
        """Move the root to the branch above `node`."""
        path = [node]
        while (parent := int(self.parents[path[-1]])) != len(self.parents) - 1:
            path.append(parent)
        for grandchild in reversed(path[:-1]):
            move_root(self, grandchild)

    def get_branch_nodes(self) -> Indices:
        """Return one node for each branch of the unrooted tree."""
        return np.delete(np.arange(len(self.parents) - 1), self.children[-1, 1])


def build_clock_tree(
    tree: Tree, counts: Array, site_counts: Array, tip_dates: Array, *, fix_topology: bool, keep_root: bool
) -> ClockTree:
    """Convert `tree`, resolving its polytomies by joining the children that are closest in `tip_dates`.

    counts, site_counts : for the branch above each node of `tree`
    fix_topology : treat every branch of `tree` as resolved, even without a substitution
    keep_root : treat the branch at a bifurcating root as resolved
    """
    tip_count = len(tree.tips)
    children, origins, dates = [(-1, -1)] * tip_count, tree.tips.tolist(), tip_dates.tolist()
    n_nodes = 2 * tip_count - 1
    new_counts, new_site_counts, branch_ids = np.zeros(n_nodes), np.zeros(n_nodes), np.full(n_nodes, -1)
    new_nodes = {tip: index for index, tip in enumerate(origins)}
    for node in range(tree.n_nodes - 1, -1, -1):
        if subtrees := sorted((new_nodes[child] for child in tree.children[node]), key=dates.__getitem__):
            polytomy_site_count = max(new_site_counts[subtree] for subtree in subtrees)
            while len(subtrees) > 1:
                pairs = list(zip(subtrees[::2], subtrees[1::2], strict=False))
                subtrees = [*range(len(children), len(children) + len(pairs)), *subtrees[2 * len(pairs) :]]
                new_site_counts[len(children) : len(children) + len(pairs)] = polytomy_site_count
                children += pairs
                origins += [node] * len(pairs)
                dates += [min(dates[first], dates[second]) for first, second in pairs]
            new_nodes[node] = subtrees[0]
        new_node = new_nodes[node]  # a node with one child is merged with it
        new_counts[new_node] += counts[node]
        new_site_counts[new_node], branch_ids[new_node] = site_counts[node], origins[new_node]

    parents, child_array = np.full(n_nodes, -1), np.array(children)
    parents[child_array[tip_count:]] = np.arange(tip_count, n_nodes)[:, None]
    is_unresolved = branch_ids < 0
    root_children = child_array[-1]
    if is_unresolved[root_children].any():  # the root is a polytomy, so the branch is that of an input child, if any
        source = root_children[np.argmax(branch_ids[root_children])]
    else:
        source = root_children.min()
    for values, value in (new_counts, new_counts[root_children].sum()), (new_site_counts, new_site_counts[source]):
        values[root_children] = value
    branch_ids[root_children] = branch_ids[source]
    is_unsupported = (new_counts < MIN_RESOLVED_COUNT) & (np.arange(n_nodes) >= tip_count) & (not fix_topology)
    is_unsupported[root_children] &= root_children.min() >= tip_count and not keep_root
    is_unresolved = (branch_ids < 0) | is_unsupported

    polytomies = np.array(origins)
    for node in range(n_nodes - 2, tip_count - 1, -1):
        if is_unresolved[node]:
            polytomies[node] = polytomies[parents[node]]
    branch_ids[is_unresolved], new_counts[is_unresolved] = -1 - polytomies[is_unresolved], 0.0
    # The likelihood is for whole counts. Scaling the sites with them keeps each branch's length.
    whole_counts = new_counts.round()
    new_site_counts *= np.divide(whole_counts, new_counts, out=np.ones(n_nodes), where=whole_counts > 0)
    polytomies[:tip_count] = polytomies[-1] = -1
    return ClockTree(parents, child_array, whole_counts, whole_counts.copy(), new_site_counts, branch_ids, polytomies)


@lean_kernel
def fill_preorder(children: Indices, order: Indices) -> None:
    """Fill `order` breadth-first, so that each node follows its parent."""
    order[0], end = len(order) - 1, 1
    for index in range(len(order)):
        node = order[index]
        if children[node, 0] >= 0:
            order[end], order[end + 1] = children[node, 0], children[node, 1]
            end += 2


@lean_kernel
def get_sibling(tree: ClockTree, node: int) -> int:
    parent = tree.parents[node]
    return tree.children[parent, 0] + tree.children[parent, 1] - node


@lean_kernel
def exchange_subtrees(tree: ClockTree, first: int, second: int) -> None:
    """Swap the parents of two nodes that are not siblings."""
    first_parent, second_parent = tree.parents[first], tree.parents[second]
    tree.children[first_parent, int(tree.children[first_parent, 1] == first)] = second
    tree.children[second_parent, int(tree.children[second_parent, 1] == second)] = first
    tree.parents[first], tree.parents[second] = second_parent, first_parent


@lean_kernel
def move_root(tree: ClockTree, grandchild: int) -> None:
    """Move the root to the branch above one of its grandchildren. The unrooted tree is unchanged."""
    child = tree.parents[grandchild]
    exchange_subtrees(tree, grandchild, get_sibling(tree, child))
    tree.counts[child], tree.site_counts[child] = tree.counts[grandchild], tree.site_counts[grandchild]
    tree.branch_ids[child], tree.fitted_counts[child] = tree.branch_ids[grandchild], tree.fitted_counts[grandchild]
