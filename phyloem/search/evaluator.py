"""Exact likelihoods of candidate trees for one dataset, and a pool of `SprSearch` objects."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.pruning import Workspace
from phyloem.errors import PhyloemError
from phyloem.estimation.initialisation import build_initial_parameters
from phyloem.estimation.optimise import maximise_likelihood
from phyloem.estimation.partitioned_likelihood import Parameters, ParameterVector, PartitionedLikelihood
from phyloem.resources import get_memory_limit
from phyloem.search.half_edge_tree import HalfEdgeTree
from phyloem.search.parsimony import pack_tip_states
from phyloem.search.partials import compute_pool_size
from phyloem.search.rate_classes import RateApproximation, RateClasses, compute_category_posteriors
from phyloem.search.spr_search import SprSearch
from phyloem.search.vectors import WIDTH
from phyloem.sequences.patterns import Patterns
from phyloem.substitution.model import Model
from phyloem.threads import Mapper
from phyloem.trees.tree import Tree


@dataclass(frozen=True, eq=False)
class ScoredTree:
    """A tree with the parameters and log-likelihood that the engine fitted. The branch lengths are `tree.lengths`.

    unobserved_counts : for each partition, the expected counts of the constant columns that +ASC implies.
        Scoring moves with these held fixed is an M-step on the topology.
    """

    tree: HalfEdgeTree
    parameters: Parameters
    log_likelihood: float
    unobserved_counts: list[NDArray[np.float64]]


class TreeEvaluator:
    """Fits and searches trees whose tips are the rows of `partition_patterns`.

    constraint : a tree whose tip names are row numbers; the searches keep its splits
    """

    def __init__(self, partition_patterns: Sequence[Patterns], constraint: Tree | None = None) -> None:
        self.partition_patterns, self.constraint, self.threads_per_search = partition_patterns, constraint, 1
        self.names = tuple(map(str, range(len(partition_patterns[0].codes))))
        self.tip_sets = pack_tip_states(partition_patterns)
        self.workspace, self.cancel_event = Workspace(), threading.Event()
        self.idle_searches: dict[tuple, list[SprSearch]] = {}

    def build_likelihood(
        self, unrooted_tree: HalfEdgeTree, mapper: Mapper = map
    ) -> tuple[PartitionedLikelihood, NDArray[np.float64]]:
        """Return the engine's likelihood on `unrooted_tree`, and the branch lengths in the engine's node order."""
        return self._build_likelihood(unrooted_tree, *unrooted_tree.to_children(), mapper)

    def _build_likelihood(
        self, unrooted_tree: HalfEdgeTree, children: NDArray[np.int64], branch_edges: NDArray[np.int64], mapper: Mapper
    ) -> tuple[PartitionedLikelihood, NDArray[np.float64]]:
        lengths = np.append(unrooted_tree.lengths[branch_edges], (0.0, 0.0))
        is_branch = np.arange(len(lengths)) < len(branch_edges)
        partitioned_likelihood = PartitionedLikelihood.from_patterns(
            self.partition_patterns, children, is_branch, mapper=mapper, workspace=self.workspace
        )
        return partitioned_likelihood, lengths

    def refit_tree(
        self,
        unrooted_tree: HalfEdgeTree,
        parameters: Parameters,
        *,
        optimise_models: bool,
        mapper: Mapper = map,
        min_log_likelihood: float = -np.inf,
        tolerance: float = 0.005,
    ) -> ScoredTree:
        """Optimise the branch lengths of `unrooted_tree`, and the model parameters if `optimise_models`.

        The half-edges keep their numbers. The optimisation stops early once `min_log_likelihood` is far beyond the
        gain that the gradient predicts.
        """
        children, branch_edges = unrooted_tree.to_children()
        partitioned_likelihood, lengths = self._build_likelihood(unrooted_tree, children, branch_edges, mapper)
        initial = replace(parameters, lengths=lengths)
        if not lengths.any():  # a parsimony tree: one E-step estimates its lengths
            initial = build_initial_parameters(partitioned_likelihood, parameters.models, lengths * np.nan)
            initial = replace(
                parameters,
                lengths=partitioned_likelihood.update_branch_lengths(
                    initial, partitioned_likelihood.run_e_step(initial)[1]
                ).lengths,
            )
        result = maximise_likelihood(
            partitioned_likelihood,
            initial,
            parameter_vector=ParameterVector(partitioned_likelihood, initial, models=optimise_models),
            tolerance=tolerance,
            should_abort=lambda value, predicted_gain, _: value + 10 * predicted_gain < min_log_likelihood,
        )
        back, lengths = refitted_tree = unrooted_tree.copy()
        lengths[branch_edges] = lengths[back[branch_edges]] = result.parameters.lengths[:-2]
        return self.build_scored_tree(partitioned_likelihood, result.parameters, result.log_likelihood, refitted_tree)

    def build_scored_tree(
        self,
        partitioned_likelihood: PartitionedLikelihood,
        parameters: Parameters,
        log_likelihood: float,
        tree: HalfEdgeTree | None = None,
    ) -> ScoredTree:
        """`tree` is the topology of `partitioned_likelihood` with the lengths of `parameters`, in any numbering."""
        partitions = zip(
            partitioned_likelihood.likelihoods, parameters.models, parameters.build_processes(), strict=True
        )
        unobserved_counts = [
            likelihood.estimate_unobserved_columns(process) if model.ascertained else np.empty(0)
            for likelihood, model, process in partitions
        ]
        tree = tree or HalfEdgeTree.from_children(partitioned_likelihood.likelihoods[0].children, parameters.lengths)
        return ScoredTree(tree, parameters, log_likelihood, unobserved_counts)

    def list_pattern_weights(self, scored_tree: ScoredTree) -> list[NDArray[np.float64]]:
        """Return each partition's pattern weights, followed by its `unobserved_counts`."""
        pairs = zip(self.partition_patterns, scored_tree.unobserved_counts, strict=True)
        return [np.append(patterns.weights, counts) for patterns, counts in pairs]

    def build_rate_classes(self, scored_tree: ScoredTree, approximation: RateApproximation) -> list[RateClasses]:
        problem, lengths = self.build_likelihood(scored_tree.tree)
        parameters = replace(scored_tree.parameters, lengths=lengths)
        partitions = problem.likelihoods, parameters.build_processes(), parameters.models
        return [
            approximation(compute_category_posteriors(likelihood, process, model.ascertained), process.rates, weights)
            for likelihood, process, model, weights in zip(
                *partitions, self.list_pattern_weights(scored_tree), strict=True
            )
        ]

    def get_max_worker_count(self, models: Sequence[Model]) -> float:
        """Return how many `SprSearch` objects fit in 80% of the available memory; raise PhyloemError if none does.

        The operating system would overcommit a larger allocation, and kill the process once the pages were written.
        """
        required_bytes = (
            4 * WIDTH * compute_pool_size(self.partition_patterns, max(model.n_categories for model in models))
        )
        available_bytes = get_memory_limit()
        if required_bytes > 0.8 * available_bytes:
            raise PhyloemError(
                f"A tree search or `support` on this alignment needs {required_bytes / 1e9:.1f} GB, more than 80% of "
                f"the {available_bytes / 1e9:.1f} GB of available memory. Pass a `tree`, or use a model without rate "
                "categories, fewer sequences or a machine with more memory."
            )
        return 0.8 * available_bytes / required_bytes

    @contextmanager
    def acquire_spr_search(
        self,
        generator: np.random.Generator,
        scored_tree: ScoredTree | None = None,
        approximation: RateApproximation | None = None,
    ) -> Iterator[SprSearch]:
        """Yield a pooled `SprSearch` initialised with the topology and parameters of `scored_tree`.

        Without `scored_tree`, it supports only parsimony. An `approximation` reorders its patterns.
        """
        models = scored_tree.parameters.models if scored_tree else ()
        pool_key = max((model.n_categories for model in models), default=0), *(model.ascertained for model in models)
        idle_searches = self.idle_searches.setdefault(pool_key, [])
        try:
            spr_search = idle_searches.pop()
        except IndexError:
            if models:
                self.get_max_worker_count(models)
            partition_patterns = list(self.partition_patterns)
            for partition in np.flatnonzero(pool_key[1:]):
                partition_patterns[partition] = partition_patterns[partition].add_constant_sites(
                    np.ones(partition_patterns[partition].alphabet.n_states)
                )
            spr_search = SprSearch(partition_patterns, self.tip_sets, pool_key[0], self.cancel_event, self.constraint)
        spr_search.generator, spr_search.max_threads = generator, self.threads_per_search
        if scored_tree:
            rate_classes = []
            if approximation and spr_search.n_categories > 1:
                rate_classes = self.build_rate_classes(scored_tree, approximation)
            spr_search.load_tree(scored_tree.tree)
            spr_search.set_parameters(self.list_pattern_weights(scored_tree), scored_tree.parameters, rate_classes)
        yield spr_search
        idle_searches.append(spr_search)
