"""Alternatives to a tree that are several SPR moves away, found by searching among the trees that lack a branch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.search.half_edge_tree import HalfEdgeTree
from phyloem.search.spr_search import SprSearch
from phyloem.search.strategy import QUICK_SPR

MAX_ROUNDS = 4


class DistantTree(NamedTuple):
    """A tree that lacks a branch, compared with the reference tree and with a control tree.

    The control is the optimum that `tree` leads to once the branch is allowed again, if that has the branch, and
    otherwise the reference tree. It shares the changes of `tree` that are unrelated to the branch.

    removed_branches : the IDs of the branches that both have and `tree` lacks
    pattern_gains : each pattern's gain in log-likelihood over the reference tree, and over the control
    """

    removed_branches: list[int]
    tree: HalfEdgeTree
    pattern_gains: tuple[NDArray[np.float64], NDArray[np.float64]]


class DistantTreeSearch:
    """Searches near single branches of the tree that `spr_search` holds, which is the reference tree."""

    def __init__(self, spr_search: SprSearch) -> None:
        self.spr_search, self.log_likelihoods = spr_search, spr_search.optimise_lengths([spr_search.n_tips])
        self.tree = spr_search.tree.copy()
        self.branch_ids, self.split_hashes = spr_search.list_split_hashes()

    def optimise_without_branch(self, branch_id: int, start: HalfEdgeTree) -> DistantTree:
        """Run SPR rounds around the differences of `start` from the reference tree, never restoring `branch_id`."""
        spr_search, is_target = self.spr_search, self.branch_ids == branch_id
        spr_search.update_tree(start)
        with spr_search.forbid_split(self.split_hashes[is_target][0]):
            is_kept, log_likelihoods = self._optimise_changed_region()
        tree, is_removed, control_log_likelihoods = spr_search.tree.copy(), ~is_kept, self.log_likelihoods
        if np.count_nonzero(is_removed) > 1:
            is_restored, restored_log_likelihoods = self._optimise_changed_region()
            if is_restored[is_target].all():
                is_removed, control_log_likelihoods = is_removed & is_restored, restored_log_likelihoods
        gains = log_likelihoods - self.log_likelihoods, log_likelihoods - control_log_likelihoods
        return DistantTree(self.branch_ids[is_removed].tolist(), tree, gains)

    def _optimise_changed_region(self) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        """Return whether the optimised tree has each of the reference tree's splits, and its log-likelihoods."""
        spr_search = self.spr_search
        spr_search.workspace.is_modified[:] = is_changed = spr_search.tree.find_changed_nodes(self.tree)
        for _ in range(MAX_ROUNDS):
            # Unlike `run_spr_round`, this does not traverse the whole tree in Python.
            pruned_edges = np.flatnonzero(spr_search.find_nodes_near_moves().repeat(3))
            spr_search.workspace.is_modified[:] = False
            if spr_search.regraft_subtrees(pruned_edges[pruned_edges >= 3 * spr_search.n_tips], QUICK_SPR) < 0.1:
                break
        changed_nodes = np.flatnonzero(is_changed | spr_search.tree.find_changed_nodes(self.tree))
        log_likelihoods = spr_search.optimise_lengths(changed_nodes[changed_nodes >= spr_search.n_tips])
        return np.isin(self.split_hashes, spr_search.list_split_hashes()[1]), log_likelihoods
