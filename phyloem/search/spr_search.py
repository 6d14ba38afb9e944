"""Rounds of SPR moves on one tree."""

from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import takewhile
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.simd import allocate_aligned
from phyloem.estimation.partitioned_likelihood import Parameters, get_min_branch_length
from phyloem.search.constraint import ConstraintHashes, resolve_constraint
from phyloem.search.half_edge_tree import HalfEdgeTree
from phyloem.search.move_cache import allocate_move_cache
from phyloem.search.parallel_spr import ParallelSpr
from phyloem.search.parsimony import PARENT_ROW, TARGET_EDGE, FitchWorkspace
from phyloem.search.partials import SPR_RADIUS, WEIGHT, Partials, compute_pool_size
from phyloem.search.rate_classes import RateClasses
from phyloem.search.spr import regraft_subtrees
from phyloem.search.spr_context import SprContext, SprSettings, SprWorkspace
from phyloem.search.vectors import WIDTH
from phyloem.sequences.patterns import Patterns
from phyloem.trees.tree import Tree

PARSIMONY_SPR = SprSettings()
LENGTHS_ONLY = SprSettings(shortlist_size=1, tolerance=np.inf, radius=0)
# A call of the kernel covers about this many patterns x prunings, which bounds the latency of Ctrl-C.
PATTERN_PRUNINGS_PER_CALL = 400_000
MAX_NEIGHBOURS = 24


class SprNeighbour(NamedTuple):
    """A tree one SPR move away.

    pruned_edge : the subtree across from this half-edge moves
    path : the half-edges that the subtree passes, ending with the regraft target
    pattern_gains : each pattern's gain in log-likelihood, padded as in `Partials`
    gain : the weighted sum of `pattern_gains`
    """

    pruned_edge: int
    path: list[int]
    pattern_gains: NDArray[np.float64]
    gain: float


class SprSearch:
    """Owns the large arrays, so each chain needs its own. With `n_categories` 0, it supports only parsimony.

    constraint : a tree whose tip names are row numbers; no move removes one of its splits
    """

    def __init__(
        self,
        partition_patterns: Sequence[Patterns],
        tip_sets: NDArray[np.uint64],
        n_categories: int,
        cancel_event: Event,
        constraint: Tree | None = None,
    ) -> None:
        self.partition_patterns, self.n_tips = partition_patterns, len(partition_patterns[0].codes)
        self.fitch = FitchWorkspace.from_tip_sets(tip_sets, ConstraintHashes.from_tree(constraint, self.n_tips))
        self.constraint, self.parallel_spr, self.max_threads = constraint, ParallelSpr(), 1
        self.n_categories, self.is_reordered = n_categories, False
        pool = allocate_aligned((compute_pool_size(partition_patterns, n_categories), WIDTH), np.float32)
        self.partials = Partials.from_patterns(partition_patterns, pool, n_categories)
        max_targets = 2 * self.n_tips
        self.workspace = SprWorkspace(
            np.empty(4099),
            np.zeros(max_targets - 2, bool),
            np.empty(max_targets, np.int64),
            np.empty(max_targets),
            np.empty((0, self.partials.log_likelihoods.size)),
            np.empty(MAX_NEIGHBOURS + 1, np.int64),
            np.empty(SPR_RADIUS + 1, np.int64),
            allocate_move_cache(0),
        )
        self.batch_size = max(
            1, 4 * PATTERN_PRUNINGS_PER_CALL // (len(self.partials.states) * (self.partials.log_likelihoods.size + 100))
        )
        self.cancel_event, self.generator = cancel_event, np.random.default_rng(0)

    def load_tree(self, tree: HalfEdgeTree) -> None:
        self.tree = tree.copy()
        self.fitch.orientations[:] = self.partials.orientations[:] = -1

    @contextmanager
    def cache_moves(self) -> Iterator[None]:
        """Within the block, a move is not scored again while its last score makes it hopeless."""
        workspace = self.workspace
        self.workspace = workspace._replace(move_cache=allocate_move_cache(self.n_tips))
        yield
        self.workspace = workspace

    def update_tree(self, tree: HalfEdgeTree) -> None:
        """Like `load_tree`, but keep the partials that the differences from the current tree do not affect."""
        back = self.tree.back
        changed_nodes = np.flatnonzero((back != tree.back) | (self.tree.lengths != tree.lengths)) // 3
        for orientations in self.fitch.orientations, self.partials.orientations:
            for node in changed_nodes.tolist():
                while (half_edge := orientations[node]) >= 0:
                    orientations[node], node = -1, back[half_edge] // 3
        self.tree = tree.copy()

    def apply_move(self, tree: HalfEdgeTree, pruned_edge: int, target_edge: int) -> HalfEdgeTree:
        """Return `tree` after this SPR move, with the branches at the regraft point optimised."""
        self.update_tree(tree.copy_with_spr_move(pruned_edge, target_edge))
        self.optimise_lengths([pruned_edge // 3, target_edge // 3] * 2)
        return self.tree.copy()

    def optimise_lengths(self, nodes: Sequence[int] | NDArray[np.int64] | None = None) -> NDArray[np.float64]:
        """Optimise the branches of the inner `nodes` (default: all) once, and return the patterns' log-likelihoods."""
        self.regraft_subtrees(self.list_pruned_edges()[::3] if nodes is None else 3 * np.asarray(nodes), LENGTHS_ONLY)
        return self.partials.log_likelihoods.flatten()

    def list_split_hashes(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the inner branches' IDs and hashes of their splits. Valid after `optimise_lengths`."""
        nodes = np.flatnonzero(self.fitch.orientations >= 0)
        half_edges, hashes = self.fitch.orientations[nodes], self.fitch.clade_hashes[nodes]
        branch_ids = np.minimum(half_edges, self.tree.back[half_edges])
        return branch_ids, np.minimum(hashes, hashes ^ self.fitch.constraint.total_hash)

    @contextmanager
    def forbid_split(self, split_hash: int) -> Iterator[None]:
        """Within the block, no move creates the split with this hash from `list_split_hashes`."""
        fitch = self.fitch
        self.fitch = fitch._replace(constraint=fitch.constraint._replace(forbidden_hash=int(split_hash)))
        yield
        self.fitch = fitch

    @property
    def pattern_weights(self) -> NDArray[np.float64]:
        return self.partials.sites[:, WEIGHT].ravel().astype(float)

    def set_parameters(
        self, weights: Sequence[NDArray], parameters: Parameters, rate_classes: Sequence[RateClasses] = ()
    ) -> None:
        """With `rate_classes`, one for each partition, the patterns take their order."""
        partition_patterns, weights = list(self.partition_patterns), list(weights)
        for index, (patterns, classes) in enumerate(zip(self.partition_patterns, rate_classes, strict=False)):
            codes, weights[index] = patterns.codes.take(classes.pattern_order, 1), weights[index][classes.pattern_order]
            partition_patterns[index] = Patterns(codes, weights[index], np.empty(0, int), patterns.alphabet)
        if rate_classes or self.is_reordered:
            self.partials = Partials.from_patterns(
                partition_patterns, self.partials.pool, self.n_categories, rate_classes
            )
            self.is_reordered = bool(rate_classes)
        min_length = get_min_branch_length(sum(patterns.n_sites for patterns in self.partition_patterns))
        self.partials.set_parameters(partition_patterns, weights, parameters, min_length, rate_classes)

    def regraft_subtrees(self, pruned_edges: NDArray[np.int64], settings: SprSettings) -> float:
        context, total_gain = SprContext(self.tree, self.fitch, self.partials, self.workspace, settings), 0.0
        for start in range(0, len(pruned_edges), self.batch_size):
            if self.cancel_event.is_set():
                raise CancelledError
            self.workspace.uniforms[:] = self.generator.uniform(1e-12, 1, len(self.workspace.uniforms))
            batch = np.ascontiguousarray(pruned_edges[start : start + self.batch_size])
            total_gain += self.parallel_spr.regraft_subtrees(context, batch, self.max_threads)
        return total_gain

    def run_spr_round(self, settings: SprSettings, is_active: NDArray[np.bool_] | None = None) -> float:
        """Regraft the three subtrees at each active node. Preorder minimises the partials to recompute."""
        self.workspace.is_modified[:] = False
        return self.regraft_subtrees(self.list_pruned_edges(is_active), settings)

    def list_pruned_edges(self, is_active: NDArray[np.bool_] | None = None) -> NDArray[np.int64]:
        nodes = np.array(self.tree.traverse_preorder(int(self.generator.integers(self.n_tips)))) // 3
        nodes = nodes[nodes >= self.n_tips]
        if is_active is not None:
            nodes = nodes[is_active[nodes]]
        return (3 * nodes[:, None] + np.arange(3)).ravel()

    def iterate_neighbours(self, settings: SprSettings, pruned_edges: NDArray | None = None) -> Iterator[SprNeighbour]:
        """Yield the SPR neighbours within the cutoffs of `settings`, for `pruned_edges` (default: all)."""
        workspace = self.workspace._replace(
            neighbour_log_likelihoods=np.empty((MAX_NEIGHBOURS, self.workspace.neighbour_log_likelihoods.shape[1]))
        )
        workspace.uniforms[:] = self.generator.uniform(1e-12, 1, len(workspace.uniforms))
        weights, targets = self.pattern_weights, self.fitch.targets
        context = SprContext(self.tree, self.fitch, self.partials, workspace, settings)
        for pruned_edge in (self.list_pruned_edges() if pruned_edges is None else pruned_edges)[:, None]:
            workspace.neighbour_rows[:2] = 0, -1
            regraft_subtrees(context, pruned_edge)
            for index, row in enumerate(takewhile(lambda row: row > 0, workspace.neighbour_rows[1:].tolist()), 1):
                pattern_gains = workspace.neighbour_log_likelihoods[index] - workspace.neighbour_log_likelihoods[0]
                path = []
                while row:
                    path.append(int(targets[row, TARGET_EDGE]))
                    row = targets[row, PARENT_ROW]
                yield SprNeighbour(int(pruned_edge[0]), path[::-1], pattern_gains, float(pattern_gains @ weights))

    def find_nodes_near_moves(self) -> NDArray[np.bool_]:
        return self.tree.find_nearby_nodes(self.workspace.is_modified)

    def run_spr_rounds(self, settings: SprSettings, min_gain: float) -> None:
        """Run one full round, then rounds restricted to the nodes near moves while each gains `min_gain`."""
        gain = self.run_spr_round(settings)
        for _ in range(30):
            if gain < min_gain:
                break
            gain = self.run_spr_round(settings, self.find_nodes_near_moves())

    def build_parsimony_tree(self) -> HalfEdgeTree:
        """Build a tree by randomised stepwise addition under parsimony, and improve it by SPR."""
        n_tips = self.n_tips
        tip_edges = 3 * (1 + self.generator.permutation(n_tips - 1))
        if self.constraint:
            back = resolve_constraint(self.constraint, n_tips, self.generator)
        else:
            back = np.full(6 * n_tips - 6, -1)
            back[0], back[tip_edges[0]] = tip_edges[0], 0
        new_tip_edges = tip_edges[back[tip_edges] < 0]
        inner_edges = 3 * np.arange(2 * n_tips - 2 - len(new_tip_edges), 2 * n_tips - 2)
        back[inner_edges], back[new_tip_edges] = new_tip_edges, inner_edges
        self.load_tree(HalfEdgeTree(back, np.zeros(len(back))))
        self.regraft_subtrees(inner_edges, PARSIMONY_SPR)
        for _ in range(30 if self.constraint else 4):
            if self.run_spr_round(PARSIMONY_SPR) < 1:
                break
        return self.tree
