"""Continues a single-matrix search under profile mixtures: mean profiles propose trees, and the mixture decides."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from phyloem.callbacks import Progress
from phyloem.estimation.dataset import Dataset
from phyloem.estimation.initialisation import apply_empirical_frequencies
from phyloem.estimation.mixture_fit import (
    COARSE_OMITTED_MASS,
    COARSE_TOLERANCE,
    FINE_OMITTED_MASS,
    maximise_weights,
    remove_profiles,
    run_mixture_round,
)
from phyloem.estimation.mixture_selection import select_search_mixture
from phyloem.estimation.model_selection import build_partition_ranker, rescale_rates
from phyloem.estimation.optimise import maximise_likelihood
from phyloem.estimation.partitioned_likelihood import Parameters, ParameterVector, PartitionedLikelihood
from phyloem.estimation.site_profiles import build_site_profile_partitions
from phyloem.search.evaluator import ScoredTree, TreeEvaluator
from phyloem.search.fusion import collect_clades
from phyloem.search.half_edge_tree import HalfEdgeTree
from phyloem.search.strategy import THOROUGH_SPR
from phyloem.sequences.alphabet import PROTEIN
from phyloem.substitution.model import Model
from phyloem.threads import Mapper

MAX_ACCEPTED_TREES = 30
# The neighbours that the mixture scores in each round: as many as this many tips x patterns x components allow,
# within the bounds. Mean profiles favour the tree that they come from, and most of all where it has few tips.
NEIGHBOUR_WORK, NEIGHBOUR_COUNT_BOUNDS = 6e7, (5, 16)
MIN_GAIN, TOLERANCE = 0.05, 0.02
_NEIGHBOUR_SPR = THOROUGH_SPR._replace(three_branch_cutoff=100.0, five_branch_cutoff=50.0)


def remove_dataset_profiles(dataset: Dataset) -> Dataset:
    return replace(dataset, models=tuple(map(remove_profiles, dataset.models)))


def approximate_mixtures(
    evaluator: TreeEvaluator, problem: PartitionedLikelihood, scored_tree: ScoredTree, mapper: Mapper = map
) -> tuple[TreeEvaluator, ScoredTree]:
    """Return an evaluator with one matrix for each partition, and `scored_tree`, the tree of `problem`, under it.

    The half-edges keep their numbers. Without a mixture, the arguments are returned.
    """
    if not any(model.has_site_frequencies for model in scored_tree.parameters.models):
        return evaluator, scored_tree
    patterns, parameters = build_site_profile_partitions(problem, scored_tree.parameters)
    surrogate = TreeEvaluator(patterns, evaluator.constraint)
    children, is_free = problem.likelihoods[0].children, problem.is_free
    surrogate_problem = PartitionedLikelihood.from_patterns(patterns, children, is_free, mapper=mapper)
    vector = ParameterVector(surrogate_problem, parameters, models=False)
    result = maximise_likelihood(surrogate_problem, parameters, parameter_vector=vector, tolerance=TOLERANCE)
    return surrogate, surrogate.build_scored_tree(surrogate_problem, result.parameters, result.log_likelihood)


class _Request(NamedTuple):
    model: Model
    automatic: bool


def _list_requests(dataset: Dataset, parameters: Parameters) -> list[_Request | None]:
    """Match the protein partitions of `dataset` to those of `parameters`, which may have more DNA partitions."""
    requests = (item for item in map(_Request, dataset.models, dataset.automatic) if item.model.alphabet == PROTEIN)
    return [next(requests) if model.alphabet == PROTEIN else None for model in parameters.models]


def _add_profiles(
    problem: PartitionedLikelihood, parameters: Parameters, requests: list[_Request | None]
) -> Parameters:
    """Give each partition its requested mixture, or under automatic selection one that improves BIC."""
    models, rates, lengths = list(parameters.models), parameters.rates.copy(), parameters.lengths
    for index, request in enumerate(requests):
        if request and request.automatic:
            ranker = build_partition_ranker(problem, parameters, index)
            log_likelihood = ranker.problem.compute_log_likelihood(ranker.pilot)
            start = select_search_mixture(ranker, ranker.add_candidate(ranker.pilot, log_likelihood, np.inf, True))
            if start:
                models[index], rates[index], lengths = start.models[0], start.rates[0], start.lengths
        elif request and request.model.has_site_frequencies:
            model = apply_empirical_frequencies(request.model, problem.likelihoods[index].patterns)
            models[index] = model.with_blocks(*models[index].optimised_blocks)
    return rescale_rates(problem, Parameters(lengths, tuple(models), rates))


class _MixtureSearch:
    def __init__(self, evaluator: TreeEvaluator, generator: np.random.Generator, mapper: Mapper) -> None:
        self.evaluator, self.generator, self.mapper = evaluator, generator, mapper
        self.visited_topologies: set[frozenset[int]] = set()

    def mark_visited(self, tree: HalfEdgeTree) -> bool:
        """Record the topology of `tree`, and return whether it is new."""
        count = len(self.visited_topologies)
        self.visited_topologies.add(frozenset(collect_clades(tree)))
        return len(self.visited_topologies) > count

    def fit_tree(
        self, tree: HalfEdgeTree, parameters: Parameters, min_log_likelihood: float, *, is_coarse: bool = False
    ) -> tuple[PartitionedLikelihood, ScoredTree] | None:
        """Fit `tree` under the mixtures. Return None as soon as it is clear that it stays below the minimum."""
        problem, lengths = self.evaluator.build_likelihood(tree, self.mapper)
        result = run_mixture_round(
            problem,
            replace(parameters, lengths=lengths),
            *((COARSE_OMITTED_MASS, COARSE_TOLERANCE) if is_coarse else (FINE_OMITTED_MASS, TOLERANCE)),
            should_abort=lambda value, predicted_gain, _: value + 5 * predicted_gain + 1 < min_log_likelihood,
        )
        if result.log_likelihood < min_log_likelihood - 1:
            return None
        parameters = maximise_weights(problem, result.parameters)
        scored_tree = self.evaluator.build_scored_tree(problem, parameters, problem.compute_log_likelihood(parameters))
        return (problem, scored_tree) if scored_tree.log_likelihood > min_log_likelihood else None

    def propose_trees(self, problem: PartitionedLikelihood, current: ScoredTree) -> Iterator[HalfEdgeTree]:
        """Yield the optimum under the mean profiles of `current`, and then the best neighbours of `current`."""
        surrogate, start = approximate_mixtures(self.evaluator, problem, current, self.mapper)
        with surrogate.acquire_spr_search(self.generator, start) as spr_search:
            spr_search.run_spr_rounds(THOROUGH_SPR, min_gain=0.01)
            optimum = spr_search.tree.copy()
        if self.mark_visited(optimum):
            yield optimum
        with surrogate.acquire_spr_search(self.generator, start) as spr_search:
            moves = [
                (-move.gain, move.pruned_edge, move.path[-1]) for move in spr_search.iterate_neighbours(_NEIGHBOUR_SPR)
            ]
        work = sum(
            likelihood.patterns.codes.size * len(process.rates)
            for likelihood, process in zip(problem.likelihoods, current.parameters.build_processes(), strict=True)
        )
        neighbours = (current.tree.copy_with_spr_move(*move[1:]) for move in sorted(moves))
        count = int(np.clip(NEIGHBOUR_WORK / work, *NEIGHBOUR_COUNT_BOUNDS))
        yield from islice(filter(self.mark_visited, neighbours), count)


def search_under_mixtures(
    evaluator: TreeEvaluator,
    start: ScoredTree,
    dataset: Dataset,
    seed: int,
    mapper: Mapper = map,
    progress: Progress | None = None,
) -> ScoredTree:
    """Improve `start`, the best tree for `remove_dataset_profiles(dataset)`, under the mixtures of `dataset`."""
    requests = _list_requests(dataset, start.parameters)
    if not any(request and (request.automatic or request.model.has_site_frequencies) for request in requests):
        return start
    problem, lengths = evaluator.build_likelihood(start.tree, mapper)
    parameters = _add_profiles(problem, replace(start.parameters, lengths=lengths), requests)
    if not any(model.has_site_frequencies for model in parameters.models):
        return start
    search = _MixtureSearch(evaluator, np.random.default_rng(seed), mapper)
    current = evaluator.build_scored_tree(problem, parameters, -np.inf)
    for is_coarse in (True, False):
        if refitted := search.fit_tree(current.tree, current.parameters, -np.inf, is_coarse=is_coarse):
            problem, current = refitted
    search.mark_visited(current.tree)
    for count in range(MAX_ACCEPTED_TREES):
        if progress:
            progress(count / (count + 3), f"Searching under profiles, best lnL {current.log_likelihood:.3f}")
        min_log_likelihood = current.log_likelihood + MIN_GAIN
        fits = (
            search.fit_tree(tree, current.parameters, min_log_likelihood)
            for tree in search.propose_trees(problem, current)
        )
        if not (improved := next(filter(None, fits), None)):
            break
        problem, current = improved
    # The final fit selects automatic models again, starting from one matrix.
    is_requested = [bool(request and not request.automatic) for request in requests]
    triples = zip(is_requested, current.parameters.models, start.parameters.models, strict=True)
    models = tuple(mixture if keeps_mixture else single for keeps_mixture, mixture, single in triples)
    return replace(current, parameters=replace(current.parameters, models=models))
