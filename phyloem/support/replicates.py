"""Bootstrap replicates: resampling the columns within each partition, and searching for a replicate's tree."""

from dataclasses import dataclass
from threading import Event

import numpy as np
from numpy.typing import NDArray

from phyloem.jit import lean_kernel
from phyloem.search.evaluator import ScoredTree, TreeEvaluator
from phyloem.search.half_edge_tree import HalfEdgeTree
from phyloem.search.spr_search import SprSearch
from phyloem.search.strategy import QUICK_SPR, STANDARD_SPR
from phyloem.sequences.patterns import Patterns
from phyloem.trees.tree import Tree

# Separates the replicates' random streams from those of the search's chains.
REPLICATE_STREAM = 1000
# A binomial draw for each pattern costs about as much as drawing this many columns.
MAX_COLUMNS_PER_PATTERN = 30
# Two trees of a replicate whose log-likelihoods differ by less than this are tied.
TIE_TOLERANCE = 0.25


def resample_weights(
    patterns: Patterns, n_replicates: int, generator: np.random.Generator, n_draws: int | None = None
) -> NDArray[np.int64]:
    """Return (n_replicates, n_patterns) counts of `n_draws` columns (default: all) drawn with replacement."""
    n_sites, n_patterns, n_draws = patterns.n_sites, len(patterns.weights), n_draws or patterns.n_sites
    if n_draws > MAX_COLUMNS_PER_PATTERN * n_patterns:
        return generator.multinomial(n_draws, patterns.weights / n_sites, n_replicates)
    column_patterns = np.arange(n_patterns).repeat(patterns.weights.astype(int))
    counts = np.zeros((n_replicates, n_patterns), np.int64)
    random_words = generator.bit_generator.random_raw((n_replicates, -(-n_draws // 2))).view(np.uint32)
    _count_draws(random_words, n_draws, column_patterns, counts)
    return counts


@lean_kernel
def _count_draws(random_words: NDArray, n_draws: int, column_patterns: NDArray, counts: NDArray) -> None:
    """Scale the first `n_draws` 32-bit words of each row to columns, and add their patterns to that row of `counts`."""
    n_sites = np.uint64(len(column_patterns))
    for replicate in range(len(counts)):
        for draw in range(n_draws):
            column = np.uint64(random_words[replicate, draw]) * n_sites >> np.uint64(32)
            counts[replicate, column_patterns[column]] += 1


@dataclass(frozen=True, eq=False)
class ReplicateSearch:
    """The self-contained input of the searches, which can be sent to a worker.

    scored_tree : the tree and the parameters that were fitted to the alignment
    length_scale : the ratio of the reported branch lengths to those of the model
    constraint : a tree whose tip names are row numbers
    """

    partition_patterns: tuple[Patterns, ...]
    names: tuple[str, ...]
    scored_tree: ScoredTree
    length_scale: float
    seed: int
    constraint: Tree | None = None

    def search_replicate(self, index: int, cancel_event: Event | None = None) -> str:
        """Run SPR rounds from the replicate's own parsimony tree, and from the fitted tree, and refine the better.

        The first wins a tie, so that a branch for which the replicate has no evidence is resolved at random.
        Returns the tree as Newick text.
        """
        generator, resampled = np.random.default_rng([self.seed, REPLICATE_STREAM, index]), []
        for patterns in self.partition_patterns:
            weights = resample_weights(patterns, 1, generator)[0]
            codes = patterns.codes.compress(weights > 0, axis=1)
            resampled.append(Patterns(codes, weights[weights > 0].astype(float), np.empty(0, int), patterns.alphabet))
        evaluator = TreeEvaluator(resampled, self.constraint)
        evaluator.cancel_event = cancel_event or evaluator.cancel_event
        with evaluator.acquire_spr_search(generator, self.scored_tree) as spr_search:
            fitted_start_value, fitted_start_tree = _optimise_tree(spr_search), spr_search.tree
            tree = spr_search.build_parsimony_tree()
            tree.lengths[:] = self.scored_tree.tree.lengths[tree.back >= 0].mean()
            spr_search.load_tree(tree)
            spr_search.optimise_lengths()
            if _optimise_tree(spr_search) < fitted_start_value - TIE_TOLERANCE:
                spr_search.load_tree(fitted_start_tree)
            spr_search.run_spr_rounds(STANDARD_SPR, min_gain=0.1)
            back, lengths = spr_search.tree
        return HalfEdgeTree(back, lengths * self.length_scale).to_tree(self.names).newick()


def _optimise_tree(spr_search: SprSearch) -> float:
    """Run quick SPR rounds under fixed models, and return the log-likelihood."""
    spr_search.run_spr_rounds(QUICK_SPR, min_gain=0.5)
    return float(spr_search.optimise_lengths() @ spr_search.pattern_weights)
