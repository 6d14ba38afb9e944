"""Nearest-neighbour interchanges (NNI): scoring both at every inner branch, and testing the close ones exactly."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from phyloem.search.evaluator import ScoredTree, TreeEvaluator
from phyloem.search.fusion import fuse_trees
from phyloem.search.half_edge_tree import HalfEdgeTree
from phyloem.search.rate_classes import omit_unlikely_categories
from phyloem.search.spr_context import SprSettings
from phyloem.search.spr_search import SprNeighbour, SprSearch
from phyloem.threads import Mapper

NNI_SETTINGS = SprSettings(
    shortlist_size=1,
    max_parsimony_z=-np.inf,
    max_nni_parsimony_z=np.inf,
    three_branch_cutoff=np.inf,
    five_branch_cutoff=np.inf,
    tolerance=0.05,
    radius=1,
)
# With a smaller standard error of its gain, an NNI only resolves a zero-length branch in another way.
MIN_STANDARD_ERROR = 0.1
MIN_EXACT_GAIN = 0.01
MAX_EXACT_ROUNDS = 20


def iterate_interchanges(spr_search: SprSearch, settings: SprSettings = NNI_SETTINGS) -> Iterator[SprNeighbour]:
    """Yield the two NNIs of each inner branch in succession, with the five adjacent branches optimised.

    `settings` with finite cutoffs omit some.
    """
    tree, parent_edges = spr_search.tree, {}
    for parent_edge in tree.traverse_preorder()[1:]:
        if parent_edge // 3 >= tree.n_tips:
            # The kernel also scores the targets in the other child's clade, so that child is a tip if possible.
            parent_edges[max(tree.list_other_edges(parent_edge), key=tree.back.__getitem__)] = parent_edge
    for neighbour in spr_search.iterate_neighbours(settings, np.array(list(parent_edges))):
        if list_crossed_edges(tree, neighbour) == [parent_edges[neighbour.pruned_edge]]:
            yield neighbour


def list_crossed_edges(tree: HalfEdgeTree, neighbour: SprNeighbour) -> list[int]:
    """List one half-edge of each branch whose split the move to `neighbour` removes."""
    left_edge, right_edge = tree.list_other_edges(neighbour.pruned_edge)
    return [left_edge if tree.back[left_edge] // 3 == neighbour.path[0] // 3 else right_edge, *neighbour.path[:-1]]


def run_exact_interchanges(
    max_z_score: float,
    evaluator: TreeEvaluator,
    scored_tree: ScoredTree,
    generator: np.random.Generator,
    mapper: Mapper,
) -> ScoredTree:
    """Apply NNIs at weak branches until none gains under a refit of all lengths, models and partition rates.

    A branch is weak if an NNI loses less than `max_z_score` standard errors of its gain under fixed parameters.
    What a refit adds grows with that standard error.
    """
    tested_scores: set[tuple[float, float]] = set()
    settings = NNI_SETTINGS._replace(max_nni_parsimony_z=3 + max_z_score, five_branch_cutoff=5 + 50 * max_z_score)
    settings = settings._replace(three_branch_cutoff=2 * settings.five_branch_cutoff)
    for _ in range(MAX_EXACT_ROUNDS):
        with evaluator.acquire_spr_search(generator, scored_tree, omit_unlikely_categories) as spr_search:
            weights, moves = spr_search.pattern_weights, {}
            for neighbour in iterate_interchanges(spr_search, settings):
                standard_error = float(neighbour.pattern_gains**2 @ weights) ** 0.5
                if standard_error > MIN_STANDARD_ERROR and neighbour.gain > -max_z_score * standard_error:
                    moves[neighbour.pruned_edge, neighbour.path[0]] = round(neighbour.gain, 2), round(standard_error, 2)
            candidate_trees = [
                spr_search.apply_move(scored_tree.tree, *move)
                for move, score in moves.items()
                if score not in tested_scores  # an unchanged score shows that the last round did not affect the move
            ]
        min_log_likelihood = scored_tree.log_likelihood + MIN_EXACT_GAIN
        refit_tree = partial(
            evaluator.refit_tree,
            parameters=scored_tree.parameters,
            optimise_models=True,
            min_log_likelihood=min_log_likelihood,
        )
        better_trees = [
            tree for tree in mapper(refit_tree, candidate_trees) if tree.log_likelihood > min_log_likelihood
        ]
        if not better_trees:
            break
        tested_scores.update(score for score in moves.values() if score[0] < -0.1 * score[1])
        scored_tree, *donors = sorted(better_trees, key=lambda tree: -tree.log_likelihood)
        scored_tree = fuse_trees(evaluator, scored_tree, donors, mapper)
    return scored_tree
