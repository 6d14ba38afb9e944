"""SH-aLRT and a fast bootstrap, by resampling estimated log-likelihoods (RELL) of alternatives to the tree."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.callbacks import Progress, ignore_progress
from phyloem.results.fit import Fit
from phyloem.search.half_edge_tree import HalfEdgeTree
from phyloem.search.interchanges import iterate_interchanges, list_crossed_edges
from phyloem.search.spr_context import SprSettings
from phyloem.search.spr_search import SprNeighbour, SprSearch
from phyloem.support.distant_trees import DistantTreeSearch
from phyloem.support.reference_tree import ReferenceTree
from phyloem.support.replicates import TIE_TOLERANCE, resample_weights
from phyloem.support.terraces import TerraceWalker, pack_tip_loci

N_REPLICATES = 1000
NEIGHBOUR_SPR_SETTINGS = SprSettings(
    shortlist_size=10,
    max_parsimony_z=2.5,
    max_nni_parsimony_z=3.0,
    expansion_cutoff=10.0,
    three_branch_cutoff=25.0,
    five_branch_cutoff=15.0,
    tolerance=0.3,
)
# RELL keeps the branch lengths fixed, so it credits a neighbour with the gain, about one unit, that the tree itself
# would make by shrinking a branch whose few substitutions were not resampled. Up to this much is subtracted.
RELL_BIAS_CORRECTION = 1.3
# A branch that a tree on the replicate's terrace lacks counts like one of three equally likely resolutions.
TERRACE_RETENTION = 1 / 3
TERRACE_SWEEPS = 30
# Distant trees are sought for the branches that at most this many replicates remove, starting from the neighbours
# that lose least, and less than this many standard errors.
MAX_REMOVALS, N_DISTANT_STARTS, MAX_START_Z_SCORE = 100, 2, 4.0


class _Move(NamedTuple):
    """An alternative to the tree.

    removed_branches : the IDs of the branches that it lacks
    gain, replicate_gains : its gain in log-likelihood on the alignment, and on each replicate
    """

    removed_branches: list[int]
    build_tree: Callable[[], HalfEdgeTree]
    gain: float
    replicate_gains: NDArray[np.float32]

    @property
    def z_score(self) -> float:
        return -self.gain / (float(self.replicate_gains.std()) + 1e-9)

    @property
    def corrected_gains(self) -> NDArray[np.float32]:
        return self.replicate_gains - min(max(-self.gain, 0.0), RELL_BIAS_CORRECTION)


_UnscoredMove = tuple[list[int], Callable[[], HalfEdgeTree], NDArray[np.float64]]


def add_support(fit: Fit, reference: ReferenceTree, seed: int, progress: Progress | None = None) -> Fit:
    """Add SH-aLRT and bootstrap percentages to each inner branch's row and to the tree's branch attributes."""
    generator = np.random.default_rng(seed)
    evaluator, scored_tree, report_progress = reference.evaluator, reference.scored_tree, progress or ignore_progress
    with evaluator.acquire_spr_search(generator, scored_tree) as spr_search:
        score_moves = partial(_score_moves, spr_search.pattern_weights, _draw_replicates(reference, spr_search))
        report_progress(0.0, "Support: SH-aLRT")
        interchanges = list(score_moves(_convert_neighbours(spr_search.tree, iterate_interchanges(spr_search))))
        report_progress(0.2, "Support: bootstrap")
        neighbours = (move for move in spr_search.iterate_neighbours(NEIGHBOUR_SPR_SETTINGS) if len(move.path) > 1)
        moves = score_moves(_convert_neighbours(spr_search.tree, neighbours))
        applied_moves = _apply_moves_greedily(
            [*interchanges, *(move for move in moves if move.corrected_gains.max() > -TIE_TOLERANCE)], generator
        )
        report_progress(0.8, "Support: distant trees")
        # A distant tree competes with the tree itself, not with the tree's neighbours, since its own neighbours are
        # unknown and would gain about as much.
        distant_moves = list(score_moves(_find_distant_trees(spr_search, interchanges, applied_moves)))
    for move, control in zip(distant_moves[::2], distant_moves[1::2], strict=True):
        is_better = np.minimum(move.corrected_gains, control.corrected_gains) > TIE_TOLERANCE
        applied_moves.append((move, np.flatnonzero(is_better).tolist()))
    pairs = zip(interchanges[::2], interchanges[1::2], strict=True)
    alrt = {pair[0].removed_branches[0]: _compute_sh_alrt(pair) for pair in pairs}
    n_tips = scored_tree.tree.n_tips
    retention = np.ones((len(scored_tree.tree.back), N_REPLICATES), np.float32)
    if (tip_loci := pack_tip_loci(evaluator.partition_patterns)) is not None:
        walker = TerraceWalker(scored_tree.tree, tip_loci, generator)
        # A subtree needs a number of sweeps proportional to the tree's size to visit all its equivalent positions.
        unresolved_branches = walker.find_lost_branches(scored_tree.tree, 10 * n_tips)
        alrt |= dict.fromkeys(unresolved_branches, 0.0)
        retention[unresolved_branches] = TERRACE_RETENTION
        for move, replicates in applied_moves:
            lost_branches = walker.find_lost_branches(move.build_tree(), TERRACE_SWEEPS)
            retention[np.ix_(lost_branches, replicates)] = TERRACE_RETENTION
    for move, replicates in applied_moves:
        retention[np.ix_(move.removed_branches, replicates)] = 0
    return reference.annotate_fit(fit, {"alrt": alrt, "bootstrap": dict(enumerate(100 * retention.mean(1, float)))})


def _draw_replicates(reference: ReferenceTree, spr_search: SprSearch) -> NDArray[np.float32]:
    """Return (N_REPLICATES, n_padded_patterns) weights. The constant columns that +ASC implies are not resampled."""
    replicates, batch_size = np.empty((N_REPLICATES, spr_search.partials.log_likelihoods.size), np.float32), 50
    partitions = list(zip(reference.evaluator.partition_patterns, reference.scored_tree.unobserved_counts, strict=True))
    for start in range(0, N_REPLICATES, batch_size):
        replicates[start : start + batch_size] = spr_search.partials.concatenate_padded(
            [
                np.hstack([resample_weights(patterns, batch_size, spr_search.generator), [unobserved] * batch_size])
                for patterns, unobserved in partitions
            ]
        )
    return replicates


def _convert_neighbours(tree: HalfEdgeTree, neighbours: Iterable[SprNeighbour]) -> Iterator[_UnscoredMove]:
    for neighbour in neighbours:
        removed_branches = list(map(tree.get_branch_id, list_crossed_edges(tree, neighbour)))
        build_tree = partial(tree.copy_with_spr_move, neighbour.pruned_edge, neighbour.path[-1])
        yield removed_branches, build_tree, neighbour.pattern_gains


def _find_distant_trees(
    spr_search: SprSearch, interchanges: Sequence[_Move], applied_moves: Sequence[tuple[_Move, list[int]]]
) -> Iterator[_UnscoredMove]:
    """For each branch that few replicates remove, optimise the neighbours that come closest to removing it.

    Each result is yielded twice: with its gains over the reference tree, and then over its control.
    """
    search, removal_counts = DistantTreeSearch(spr_search), Counter[int]()
    for move, replicates in applied_moves:
        removal_counts.update(dict.fromkeys(move.removed_branches, len(replicates)))
    starts_by_branch: dict[int, list[_Move]] = {}
    moves = {id(move): move for move in (*interchanges, *(move for move, _ in applied_moves))}.values()
    for move in sorted((move for move in moves if move.z_score < MAX_START_Z_SCORE), key=lambda move: move.z_score):
        for branch_id in move.removed_branches:
            starts_by_branch.setdefault(branch_id, []).append(move)
    for branch_id, starts in sorted(starts_by_branch.items()):
        for move in starts[: N_DISTANT_STARTS if removal_counts[branch_id] <= MAX_REMOVALS else 0]:
            removed_branches, tree, pattern_gains = search.optimise_without_branch(branch_id, move.build_tree())
            if not set(removed_branches).issubset(move.removed_branches):
                yield from ((removed_branches, tree.copy, gains) for gains in pattern_gains)


def _score_moves(weights: NDArray, replicates: NDArray, moves: Iterator[_UnscoredMove]) -> Iterator[_Move]:
    """Replace the moves' pattern gains, which would take too much memory to keep, by their weighted sums."""
    while batch := list(islice(moves, 64)):
        replicate_gains = np.array([pattern_gains for *_, pattern_gains in batch], np.float32) @ replicates.T
        for (removed_branches, build_tree, pattern_gains), gains in zip(batch, replicate_gains, strict=True):
            yield _Move(removed_branches, build_tree, float(pattern_gains @ weights), gains)


def _compute_sh_alrt(interchanges: Sequence[_Move]) -> float:
    """Return the percentage of replicates in which the observed statistic exceeds the centred, resampled one.

    The statistic is the log-likelihood difference between the best and the second best of the three NNI topologies.
    """
    test_statistic = -max(move.gain for move in interchanges)
    centred = np.sort([np.zeros(N_REPLICATES), *(move.replicate_gains - move.gain for move in interchanges)], axis=0)
    return 100 * float(np.mean(test_statistic > centred[2] - centred[1] + 0.05))


def _apply_moves_greedily(moves: Sequence[_Move], generator: np.random.Generator) -> list[tuple[_Move, list[int]]]:
    """List the moves that some replicate applies, each with those replicates.

    A replicate applies its improving moves in order of gain, skipping those that remove an already removed branch.
    """
    replicates_by_move: dict[int, list[int]] = {}
    for replicate, gains in enumerate(np.array([move.corrected_gains for move in moves]).T):
        gains = gains + generator.uniform(0, TIE_TOLERANCE, len(gains)) - generator.uniform(0, TIE_TOLERANCE)
        removed_branches: set[int] = set()
        improving_moves = np.flatnonzero(gains > 0)
        for index in improving_moves[np.argsort(-gains[improving_moves])].tolist():
            if removed_branches.isdisjoint(moves[index].removed_branches):
                removed_branches.update(moves[index].removed_branches)
                replicates_by_move.setdefault(index, []).append(replicate)
    return [(moves[index], replicates) for index, replicates in replicates_by_move.items()]
