"""A mutation-annotated tree: a rooted tree with polytomies, with a list of base changes on every branch.

A *site* is a variable column. Each site has a list of the mutations at it, which is the index through which the
search finds its candidate branches. The root's own mutations are its differences from the reference, and are not
in the index. Tips are numbered as the alignment's rows, and -1 ends a list.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_kernel, lean_subroutine

# The columns of `nodes`, `mutations` and `sites`, and the elements of `counters`.
PARENT, FIRST_CHILD, NEXT_SIBLING, PREVIOUS_SIBLING, CHILD_COUNT, FIRST_MUTATION, MUTATION_COUNT, IS_INACTIVE = range(8)
SITE, OLD, NEW, NODE, NEXT_ON_BRANCH, NEXT_AT_SITE, PREVIOUS_AT_SITE = range(7)
FIRST_AT_SITE, SITE_COUNT, MERGE_PARTNER = range(3)
ROOT, NODE_TOP, FREE_NODE, MUTATION_TOP, FREE_MUTATION = range(5)


class MutationTree(NamedTuple):
    """A node that is not in the tree has the parent -1, and so has the root. A freed mutation has the node -1.

    A node is *inactive* from a move that found no other competitive position until its branch gets a mutation.
    """

    nodes: NDArray[np.int32]
    mutations: NDArray[np.int32]
    sites: NDArray[np.int32]
    counters: NDArray[np.int64]

    @classmethod
    def from_sizes(cls, n_tips: int, n_sites: int, mutation_capacity: int) -> "MutationTree":
        """Return a tree that has only its root, which is node `n_tips`."""
        nodes = np.tile(np.array([-1, -1, -1, -1, 0, -1, 0, 0], np.int32), (3 * n_tips + 3, 1))
        sites = np.tile(np.array([-1, 0, -1], np.int32), (n_sites, 1))
        return cls(nodes, np.empty((mutation_capacity, 7), np.int32), sites, np.array([n_tips, n_tips + 1, -1, 0, -1]))

    def grow_mutations(self) -> "MutationTree":
        return self._replace(mutations=np.concatenate([self.mutations, np.empty_like(self.mutations)]))


@lean_subroutine
def create_node(tree: MutationTree) -> int:
    node = tree.counters[FREE_NODE]
    if node >= 0:
        tree.counters[FREE_NODE], tree.nodes[node, IS_INACTIVE] = tree.nodes[node, NEXT_SIBLING], 0
        return node
    tree.counters[NODE_TOP] += 1
    return tree.counters[NODE_TOP] - 1


@lean_subroutine
def attach_node(tree: MutationTree, node: int, parent: int) -> None:
    nodes = tree.nodes
    sibling = nodes[parent, FIRST_CHILD]
    nodes[node, PARENT], nodes[node, NEXT_SIBLING], nodes[node, PREVIOUS_SIBLING] = parent, sibling, -1
    if sibling >= 0:
        nodes[sibling, PREVIOUS_SIBLING] = node
    nodes[parent, FIRST_CHILD] = node
    nodes[parent, CHILD_COUNT] += 1


@lean_subroutine
def detach_node(tree: MutationTree, node: int) -> None:
    nodes = tree.nodes
    parent, following, previous = nodes[node, PARENT], nodes[node, NEXT_SIBLING], nodes[node, PREVIOUS_SIBLING]
    if previous >= 0:
        nodes[previous, NEXT_SIBLING] = following
    else:
        nodes[parent, FIRST_CHILD] = following
    if following >= 0:
        nodes[following, PREVIOUS_SIBLING] = previous
    nodes[parent, CHILD_COUNT] -= 1
    nodes[node, PARENT] = -1


@lean_subroutine
def dissolve_node(tree: MutationTree, node: int) -> None:
    """Give the children of `node`, whose branch has no mutation, to its parent, and free it."""
    while tree.nodes[node, FIRST_CHILD] >= 0:
        child = np.int64(tree.nodes[node, FIRST_CHILD])
        detach_node(tree, child)
        attach_node(tree, child, np.int64(tree.nodes[node, PARENT]))
    detach_node(tree, node)
    tree.nodes[node, NEXT_SIBLING], tree.counters[FREE_NODE] = tree.counters[FREE_NODE], node


@lean_subroutine
def push_mutation(tree: MutationTree, node: int, mutation: int) -> None:
    tree.mutations[mutation, NODE], tree.mutations[mutation, NEXT_ON_BRANCH] = node, tree.nodes[node, FIRST_MUTATION]
    tree.nodes[node, FIRST_MUTATION] = mutation
    tree.nodes[node, MUTATION_COUNT] += 1
    tree.nodes[node, IS_INACTIVE] = 0


@lean_subroutine
def take_mutations(tree: MutationTree, node: int) -> int:
    """Empty the list of `node`, and return its first mutation."""
    mutation = tree.nodes[node, FIRST_MUTATION]
    tree.nodes[node, FIRST_MUTATION], tree.nodes[node, MUTATION_COUNT] = -1, 0
    return np.int64(mutation)  # type: ignore[return-value]


@lean_subroutine
def add_mutation(tree: MutationTree, node: int, site: int, old: int, new: int) -> None:
    _, mutations, sites, counters = tree
    mutation = counters[FREE_MUTATION]
    if mutation >= 0:
        counters[FREE_MUTATION] = mutations[mutation, NEXT_ON_BRANCH]
    else:
        mutation = counters[MUTATION_TOP]
        counters[MUTATION_TOP] += 1
    mutations[mutation, SITE], mutations[mutation, OLD], mutations[mutation, NEW] = site, old, new
    push_mutation(tree, node, mutation)
    if node != counters[ROOT]:
        following = sites[site, FIRST_AT_SITE]
        mutations[mutation, NEXT_AT_SITE], mutations[mutation, PREVIOUS_AT_SITE] = following, -1
        if following >= 0:
            mutations[following, PREVIOUS_AT_SITE] = mutation
        sites[site, FIRST_AT_SITE] = mutation
        sites[site, SITE_COUNT] += 1


@lean_subroutine
def free_mutation(tree: MutationTree, mutation: int) -> None:
    """Remove from the index a mutation that is no longer in the list of a branch."""
    _, mutations, sites, counters = tree
    if mutations[mutation, NODE] != counters[ROOT]:
        following, previous = mutations[mutation, NEXT_AT_SITE], mutations[mutation, PREVIOUS_AT_SITE]
        if previous >= 0:
            mutations[previous, NEXT_AT_SITE] = following
        else:
            sites[mutations[mutation, SITE], FIRST_AT_SITE] = following
        if following >= 0:
            mutations[following, PREVIOUS_AT_SITE] = previous
        sites[mutations[mutation, SITE], SITE_COUNT] -= 1
    mutations[mutation, NODE], mutations[mutation, NEXT_ON_BRANCH] = -1, counters[FREE_MUTATION]
    counters[FREE_MUTATION] = mutation


@lean_subroutine
def remove_site_mutation(tree: MutationTree, node: int, site: int) -> None:
    """Free the mutation at `site` on the branch of `node`, if there is one."""
    mutation = take_mutations(tree, node)
    while mutation >= 0:
        following = np.int64(tree.mutations[mutation, NEXT_ON_BRANCH])
        if tree.mutations[mutation, SITE] == site:
            free_mutation(tree, mutation)
        else:
            push_mutation(tree, node, mutation)
        mutation = following


@lean_subroutine
def prune_subtree(tree: MutationTree, node: int) -> int:
    """Detach `node` and drop the mutations of its branch. Return the node on whose branch it was attached."""
    parent = np.int64(tree.nodes[node, PARENT])
    _clear_branch(tree, node)
    detach_node(tree, node)
    if tree.nodes[parent, CHILD_COUNT] > 1 or parent == tree.counters[ROOT]:
        return parent  # type: ignore[return-value]
    return _join_branches(tree, parent)


@lean_subroutine
def _clear_branch(tree: MutationTree, node: int) -> None:
    mutation = take_mutations(tree, node)
    while mutation >= 0:
        following = np.int64(tree.mutations[mutation, NEXT_ON_BRANCH])
        free_mutation(tree, mutation)
        mutation = following


@lean_subroutine
def _join_branches(tree: MutationTree, parent: int) -> int:
    """Remove the unary node `parent`, and return its child. Two mutations at one site become one, or cancel."""
    nodes, mutations, sites, _ = tree
    sibling = np.int64(nodes[parent, FIRST_CHILD])
    mutation = np.int64(nodes[parent, FIRST_MUTATION])
    while mutation >= 0:
        sites[mutations[mutation, SITE], MERGE_PARTNER] = mutation
        mutation = np.int64(mutations[mutation, NEXT_ON_BRANCH])
    for source in (sibling, parent):
        mutation = take_mutations(tree, source)
        while mutation >= 0:
            following, site = np.int64(mutations[mutation, NEXT_ON_BRANCH]), mutations[mutation, SITE]
            partner, sites[site, MERGE_PARTNER] = sites[site, MERGE_PARTNER], -1
            if source == sibling and partner >= 0:
                mutations[partner, NEW], mutations[mutation, NEW] = mutations[mutation, NEW], mutations[mutation, OLD]
            if mutations[mutation, OLD] == mutations[mutation, NEW]:
                free_mutation(tree, mutation)
            else:
                push_mutation(tree, sibling, mutation)
            mutation = following
    dissolve_node(tree, parent)
    return sibling  # type: ignore[return-value]


@lean_kernel
def remove_redundant_nodes(tree: MutationTree) -> None:
    """Remove the inner nodes below the root that have no tip below them, and then those with one child."""
    root = tree.counters[ROOT]
    for node in range(root + 1, tree.counters[NODE_TOP]):
        while node > root and tree.nodes[node, PARENT] >= 0 and not tree.nodes[node, CHILD_COUNT]:
            parent = np.int64(tree.nodes[node, PARENT])
            _clear_branch(tree, node)
            dissolve_node(tree, node)
            node = parent  # type: ignore[assignment]
    for node in range(root + 1, tree.counters[NODE_TOP]):
        if tree.nodes[node, CHILD_COUNT] == 1:
            _join_branches(tree, node)


@lean_kernel
def load_branches(tree: MutationTree, branches: NDArray, changes: NDArray) -> None:
    """branches : (n, 2), node and parent; changes : (n, 4), node, site, old base and new base."""
    for row in range(len(branches)):
        attach_node(tree, branches[row, 0], branches[row, 1])
        tree.counters[NODE_TOP] = max(tree.counters[NODE_TOP], branches[row, 0] + 1)
    for row in range(len(changes)):
        add_mutation(tree, changes[row, 0], changes[row, 1], changes[row, 2], changes[row, 3])
