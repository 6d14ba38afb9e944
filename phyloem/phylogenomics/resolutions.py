"""Each column's, and so each gene's, log-likelihood under the three resolutions of every inner branch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood
from phyloem.phylogenomics.fitted_columns import FittedColumns
from phyloem.phylogenomics.quartets import Quartet, normalise_split
from phyloem.search.evaluator import TreeEvaluator
from phyloem.search.half_edge_tree import HalfEdgeTree
from phyloem.search.interchanges import iterate_interchanges
from phyloem.search.vectors import WIDTH
from phyloem.sequences.alignment import Alignment
from phyloem.support.rell import N_REPLICATES, RELL_BIAS_CORRECTION
from phyloem.support.topology_tests import compute_pattern_log_likelihoods
from phyloem.trees.tree import Tree

Array = NDArray[np.float64]
# The search's partials hold this many taxa x columns x states x rate categories at once, in about 1.5 GB.
MAX_PARTIAL_VALUES = 160_000_000
# Batches of columns optimise their branch lengths separately, so an alternative within this much log-likelihood per
# batch of the tree is refitted on all columns.
_NEAR_TIE_PER_BATCH = 4.0
# A resolution must exceed another by this much log-likelihood to count as better.
MIN_MARGIN = 0.1


@dataclass(frozen=True, eq=False)
class ResolutionTable:
    """The tree compared with the two NNI alternatives of each quartet, their adjacent branch lengths optimised.

    gene_differences : (n_quartets, 2, n_genes), each gene's log-likelihood under the tree minus the alternative's
    variances : (n_quartets, 2), of the summed difference when each gene's columns are resampled
    moves : (n_quartets, 2, 2), the pruned and the target half-edge in `unrooted_tree`
    """

    gene_differences: Array
    variances: Array
    moves: NDArray[np.int64]
    unrooted_tree: HalfEdgeTree

    @cached_property
    def differences(self) -> Array:
        return self.gene_differences.sum(2)

    @cached_property
    def margins(self) -> Array:
        """(n_quartets,): the tree's log-likelihood minus that of the better alternative."""
        return self.differences.min(1)

    def apply_improving_moves(self, names: tuple[str, ...]) -> Tree | None:
        """Return the tree after the improving NNIs that share no node, the best first; None if there is none."""
        tree, used_nodes = self.unrooted_tree, set[int]()
        for index in np.argsort(self.margins)[: (self.margins < -MIN_MARGIN).sum()]:
            move = self.moves[index, self.differences[index].argmin()]
            if used_nodes.isdisjoint(move // 3):
                tree = tree.copy_with_spr_move(*move)
                used_nodes.update(move // 3)
        return tree.to_tree(names) if used_nodes else None


def count_column_batches(alignment: Alignment, category_count: int = 4) -> int:
    """Return the number of batches of columns that keeps the partials of each within `MAX_PARTIAL_VALUES`."""
    value_count = alignment.codes.size * max(alphabet.n_states for alphabet in alignment.alphabets) * category_count
    return -(-value_count // MAX_PARTIAL_VALUES)


def compare_resolutions(
    fitted: FittedColumns, quartets: Sequence[Quartet], column_genes: NDArray[np.int64]
) -> ResolutionTable:
    """`column_genes` has the index of each alignment column's gene."""
    models, gene_count = fitted.parameters.models, int(column_genes.max()) + 1
    tree = HalfEdgeTree.from_children(fitted.topology.children, fitted.parameters.lengths)
    far_taxa, all_taxa = _compute_far_taxa(tree, fitted.topology.children), (1 << tree.n_tips) - 1

    def get_added_split(pruned_edge: int, target_edge: int) -> int:
        return normalise_split(far_taxa[pruned_edge] | far_taxa[target_edge], all_taxa)

    def sum_by_gene(genes: NDArray[np.int64], column_gains: Array) -> Array:
        return np.array([np.bincount(genes, column_gains**power, gene_count) for power in (1, 2)])

    splits = [normalise_split(side, all_taxa) for quartet in quartets for side in quartet.resolutions[1:]]
    move_by_split = {get_added_split(*move): move for move in _list_interchanges(tree)}
    moves = np.array([move_by_split[split] for split in splits], np.int64).reshape(-1, 2)
    sums_by_split = {split: np.zeros((2, gene_count)) for split in move_by_split}
    # The search's kernels have one matrix for each partition, so the alternatives of a mixture are all refitted.
    is_mixture = any(model.has_site_frequencies for model in models)
    batch_count = count_column_batches(fitted.alignment, max(model.n_categories for model in models))
    column_batches = np.random.default_rng(0).permutation(len(column_genes)) % batch_count
    for batch in range(batch_count if splits and not is_mixture else 0):
        selection = fitted.select_columns(column_batches == batch)
        genes = column_genes[np.concatenate(selection.columns)]
        for move, column_gains in _score_interchanges(selection):
            sums_by_split[get_added_split(*move)] += sum_by_gene(genes, column_gains)
    sums = np.reshape([sums_by_split[split] for split in splits], (-1, 2, gene_count))
    is_near_tie = abs(sums[:, 0].sum(1)) < _NEAR_TIE_PER_BATCH * batch_count * (batch_count > 1)
    indices = np.flatnonzero(is_near_tie | is_mixture)
    for index, column_gains in zip(indices, _refit_alternatives(fitted, tree, moves[indices]), strict=True):
        sums[index] = sum_by_gene(column_genes, column_gains)
    gains, squares = sums.swapaxes(0, 1)
    variances = np.maximum(squares - gains**2 / np.bincount(column_genes), 0).sum(1)
    return ResolutionTable(-gains.reshape(-1, 2, gene_count), variances.reshape(-1, 2), moves.reshape(-1, 2, 2), tree)


def _list_interchanges(tree: HalfEdgeTree) -> Iterator[tuple[int, int]]:
    """Yield the pruned and the target half-edge of both NNIs of each inner branch."""
    for half_edge, opposite_edge in enumerate(tree.back.tolist()):
        if 3 * tree.n_tips <= half_edge < opposite_edge:
            pruned_edge = tree.list_other_edges(half_edge)[0]
            yield from ((pruned_edge, target_edge) for target_edge in tree.list_other_edges(opposite_edge))


def _score_interchanges(fitted: FittedColumns) -> Iterator[tuple[tuple[int, int], Array]]:
    """Yield each NNI with the log-likelihood gain of each of the concatenated `fitted.columns`."""
    evaluator = TreeEvaluator(fitted.patterns)
    scored_tree = evaluator.build_scored_tree(fitted.build_problem(), fitted.parameters, 0.0)
    with evaluator.acquire_spr_search(np.random.default_rng(0), scored_tree) as spr_search:
        starts = zip(fitted.patterns, spr_search.partials.block_starts * WIDTH, strict=False)
        pattern_indices = np.concatenate([patterns.pattern_indices + start for patterns, start in starts])
        for neighbour in iterate_interchanges(spr_search):
            gains = neighbour.pattern_gains[pattern_indices]
            gains += (neighbour.gain - gains.sum()) / len(gains)  # the correction of +ASC
            yield (neighbour.pruned_edge, neighbour.path[0]), gains


def _compute_far_taxa(tree: HalfEdgeTree, children: NDArray[np.int64]) -> dict[int, int]:
    """Return the taxa across the branch of each half-edge of `tree`, which was built from `children`."""
    masks = [1 << tip for tip in range(len(children) + 1)]
    for left, right in children.tolist():
        masks.append(masks[left] | masks[right])
    far_taxa = {}
    for node, mask in enumerate(masks[:-1]):
        far_taxa[3 * node], far_taxa[int(tree.back[3 * node])] = masks[-1] ^ mask, mask
    return far_taxa


def _refit_alternatives(fitted: FittedColumns, tree: HalfEdgeTree, moves: NDArray[np.int64]) -> Iterator[Array]:
    """Yield each column's log-likelihood gain under each of `moves`, with all branch lengths optimised."""
    if not len(moves):
        return

    def compute_column_log_likelihoods(problem: PartitionedLikelihood, parameters: Parameters) -> Array:
        values = np.zeros(fitted.alignment.n_columns)
        partitions = fitted.columns, fitted.patterns, compute_pattern_log_likelihoods(problem, parameters)
        for columns, patterns, pattern_values in zip(*partitions, strict=True):
            values[columns] = pattern_values[patterns.pattern_indices]
        return values

    baseline = compute_column_log_likelihoods(fitted.build_problem(), fitted.parameters)
    evaluator = TreeEvaluator(fitted.patterns)
    for move in moves:
        moved_tree = tree.copy_with_spr_move(*move)
        refitted = evaluator.refit_tree(moved_tree, fitted.parameters, optimise_models=False, mapper=fitted.mapper)
        problem, lengths = evaluator.build_likelihood(refitted.tree, fitted.mapper)
        yield compute_column_log_likelihoods(problem, replace(fitted.parameters, lengths=lengths)) - baseline


def compute_asymptotic_support(table: ResolutionTable, seed: int) -> Array:
    """Return the (n_quartets, 2) SH-aLRT and bootstrap percentages, for more columns than can be resampled in memory.

    Sums over so many resampled columns are normal. The correlation of a branch's two differences is taken from the
    genes, and the bootstrap is that of the three resolutions.
    """
    generator, supports = np.random.default_rng(seed), []
    for gene_differences, variances in zip(table.gene_differences, table.variances, strict=True):
        residuals = gene_differences - gene_differences.mean(1, keepdims=True)
        correlation = residuals[0] @ residuals[1] / (np.linalg.norm(residuals, axis=1).prod() + 1e-12)
        first, second = generator.standard_normal((2, N_REPLICATES))
        noise = variances[:, None] ** 0.5 * [first, correlation * first + max(1 - correlation**2, 0) ** 0.5 * second]
        differences, centred = gene_differences.sum(1), np.sort([np.zeros(N_REPLICATES), *-noise], axis=0)
        is_significant = differences.min() > centred[2] - centred[1] + MIN_MARGIN / 2
        tie_breaks = generator.uniform(-MIN_MARGIN, MIN_MARGIN, noise.shape)
        corrected = differences + np.clip(differences, 0, RELL_BIAS_CORRECTION)
        supports.append([is_significant.mean(), (corrected[:, None] + noise + tie_breaks > 0).all(0).mean()])
    return np.round(100 * np.reshape(supports, (-1, 2)), 1)
