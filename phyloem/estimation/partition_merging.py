"""Merging of partitions by BIC, on a fixed tree whose branch lengths they share up to a rate.

`PartitionFeatures` shortlists the pairs of subsets, so the number of fits is about linear in the number of partitions.
Greedy merging cannot undo an early choice, so it alternates with moving single partitions to the subset that fits best.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.callbacks import Progress
from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Process
from phyloem.estimation.column_subsets import rebuild_likelihood
from phyloem.estimation.dataset import Dataset
from phyloem.estimation.initialisation import apply_empirical_frequencies
from phyloem.estimation.model_ranking import ModelRanker
from phyloem.estimation.model_selection import select_matrix
from phyloem.estimation.optimise import maximise_likelihood
from phyloem.estimation.partition_similarity import PartitionFeatures
from phyloem.estimation.partitioned_likelihood import (
    Parameters,
    ParameterVector,
    PartitionedLikelihood,
    filter_ascertained_patterns,
)
from phyloem.estimation.scheme_selection import propose_divisions
from phyloem.estimation.snps import correct_ascertainment
from phyloem.estimation.tree_fit import build_problem
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.partition import Partition
from phyloem.sequences.patterns import compress_patterns
from phyloem.substitution.model import Model
from phyloem.threads import Mapper
from phyloem.trees.tree import Tree

# Each subset is tried with this many of its nearest subsets, and so is each partition.
SHORTLIST_SIZE = 3
# Relative to the BIC penalty of one subset: below the first predicted loss a pair is merged without a fit, and above
# the second it is not tried.
CERTAIN_LOSS, MAX_LOSS = 0.3, 3.0
MAX_REASSIGNMENT_ROUNDS = 5
MAX_NAMED_MEMBERS = 3
_TOLERANCE = 0.02
# The pilot only has to give the branch lengths and the features: the subsets are fitted again.
_PILOT_TOLERANCE_PER_PARTITION = 0.3

# Ascending indices into the partitions of a `_SchemeSearch`.
Subset = tuple[int, ...]


class _Source(NamedTuple):
    """A partition before merging. `pilot` has its rate and its fitted `request`, or the pilot model if automatic."""

    partition: Partition
    likelihood: Likelihood
    pilot: Parameters
    request: Model
    is_automatic: bool


@dataclass(frozen=True, eq=False)
class _SubsetFit:
    """`score` is the log-likelihood minus half the BIC penalty of the model and the rate."""

    parameters: Parameters
    score: float

    @cached_property
    def process(self) -> Process:
        return self.parameters.build_process(0)


class MergedScheme(NamedTuple):
    """members : the names of each partition's sources; breakpoint_count : the inferred changes of reading frame."""

    dataset: Dataset
    members: dict[str, list[str]]
    breakpoint_count: int


def find_merged_scheme(
    dataset: Dataset,
    tree: Tree,
    *,
    fix_lengths: bool = False,
    codon_positions: bool = False,
    mapper: Mapper = map,
    progress: Progress | None = None,
) -> MergedScheme:
    """Merge the partitions of `dataset`. With `codon_positions`, first divide the automatic ones that have a frame.

    Only partitions with the same alphabet and the same requested model are merged, and none with a fixed rate.
    """
    _, problem, start = build_problem(dataset, tree, fix_lengths=fix_lengths, mapper=mapper)
    problem, start, _ = correct_ascertainment(problem, start, dataset.correctable)
    tolerance = _PILOT_TOLERANCE_PER_PARTITION * len(start.models)
    pilot = maximise_likelihood(problem, start, em_steps=1, tolerance=tolerance, progress=progress).parameters
    divisions = propose_divisions(dataset, problem, pilot) if codon_positions else {}
    sources = [
        _Source(*piece, dataset.models[index], dataset.automatic[index])
        for index, partition in enumerate(dataset.partitions)
        for piece in (
            divisions[index].pieces
            if index in divisions
            else [(partition, problem.likelihoods[index], pilot.extract_partition(index))]
        )
    ]
    subsets = sorted(
        [indices[member] for member in subset]
        for indices in _group_indices(map(_get_merging_key, sources))
        for subset in _SchemeSearch(
            dataset.alignment, [sources[index] for index in indices], problem.n_sites, progress
        ).find_scheme()
    )
    merged, members = _join_sources(dataset, [[sources[index] for index in subset] for subset in subsets])
    return MergedScheme(merged, members, sum(division.breakpoint_count for division in divisions.values()))


def _get_merging_key(source: _Source) -> Hashable:
    """Return a value that is equal for the partitions that may be merged."""
    if source.partition.fixed_rate is not None:
        return source.partition
    request = None if source.is_automatic else _describe_request(source.request)
    return source.request.alphabet, request, source.pilot.models[0].ascertained


def _group_indices(keys: Iterable[Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return list(groups.values())


def _join_sources(dataset: Dataset, subsets: list[list[_Source]]) -> tuple[Dataset, dict[str, list[str]]]:
    """Return `dataset` with one partition for each of `subsets`, and the names of each new partition's members."""
    members: dict[str, list[str]] = {}
    partitions = []
    for subset in subsets:
        names = [source.partition.name for source in subset]
        name = "_".join(names) if len(names) <= MAX_NAMED_MEMBERS else f"{names[0]}_and_{len(names) - 1}_more"
        while name in members:
            name += "_"
        members[name] = names
        partitions.append(replace(subset[0].partition, name=name, columns=_join_columns(subset)))
    models = tuple(subset[0].request for subset in subsets)
    joined = replace(
        dataset,
        partitions=tuple(partitions),
        patterns=tuple(compress_patterns(dataset.alignment, partition.columns) for partition in partitions),
        automatic=tuple(subset[0].is_automatic for subset in subsets),
    )
    return joined.apply_ascertainment(models), members


def _describe_request(model: Model) -> tuple:
    """Return the model's name and fixed values, which do not change when its other values are estimated."""
    return model.name, *(None if block.is_estimated else block.format_text(model) for block in model.blocks.values())


def _join_columns(sources: Iterable[_Source]) -> NDArray[np.int64]:
    return np.sort(np.concatenate([source.partition.columns for source in sources]))


class _SchemeSearch:
    """The search among `sources`, any of which may be merged. `site_count` is the sample size of BIC."""

    def __init__(
        self, alignment: Alignment, sources: Sequence[_Source], site_count: int, progress: Progress | None
    ) -> None:
        self.alignment, self.sources, self.site_count, self.progress = alignment, sources, site_count, progress
        self.is_automatic, self.pilot_model = sources[0].is_automatic, sources[0].pilot.models[0]
        self.parameter_cost = log(site_count) / 2
        self.subset_penalty = (self.pilot_model.n_parameters + 1) * self.parameter_cost
        self.features = PartitionFeatures.from_likelihoods(
            [source.likelihood for source in sources], [source.pilot for source in sources], automatic=self.is_automatic
        )
        # Selection among empirical matrices may add frequencies, and differences that the pilot model does not show.
        self.is_pilot_general = self.pilot_model.matrix.is_estimated or not self.is_automatic
        self.fits: dict[tuple[Subset, bool], _SubsetFit] = {}
        self.member_scores: dict[tuple[int, _SubsetFit], float] = {}

    def find_scheme(self) -> list[Subset]:
        """Merge the clear cases under the pilot model first, since selecting a model costs dozens of fits."""
        scheme: list[Subset] = [(member,) for member in range(len(self.sources))]
        if self.is_automatic and self.is_pilot_general:
            scheme = self.reassign_partitions(self.merge_subsets(scheme, select=False), select=False)
        while len(scheme) > 1:
            merged = self.merge_subsets(scheme, select=self.is_automatic)
            scheme = self.reassign_partitions(merged, select=self.is_automatic)
            if scheme == merged:
                break
        return scheme

    def fit_subset(self, subset: Subset, select: bool) -> _SubsetFit:
        """Fit the rate and the pilot model of `subset`, or with `select` the matrix with the best score."""
        if (subset, select) in self.fits:
            return self.fits[subset, select]
        sources = [self.sources[member] for member in subset]
        likelihood, lengths = sources[0].likelihood, sources[0].pilot.lengths
        if len(subset) > 1:
            patterns = compress_patterns(self.alignment, _join_columns(sources))
            (patterns,) = filter_ascertained_patterns([patterns], [self.pilot_model])
            likelihood = rebuild_likelihood(likelihood, patterns)
        problem = PartitionedLikelihood([likelihood], lengths > 0)
        if (subset, False) not in self.fits:
            weights = np.array([source.likelihood.sites.max() for source in sources]) + 1e-12
            model = apply_empirical_frequencies(sources[weights.argmax()].pilot.models[0], likelihood.patterns)
            start = Parameters(lengths, (model,), np.average([source.pilot.rates for source in sources], 0, weights))
            vector = ParameterVector(problem, start, lengths=False, scale=True)
            result = maximise_likelihood(problem, start, parameter_vector=vector, tolerance=_TOLERANCE)
            self.fits[subset, False] = self.score_fit(result.parameters, result.log_likelihood)
        if select:
            start = self.fits[subset, False].parameters
            select_matrix(ranker := ModelRanker(problem, start, scale=True, site_count=self.site_count))
            self.fits[subset, True] = self.score_fit(ranker.best.parameters, ranker.best.log_likelihood)
        return self.fits[subset, select]

    def score_fit(self, parameters: Parameters, log_likelihood: float) -> _SubsetFit:
        penalty = (parameters.models[0].n_parameters + 1) * self.parameter_cost
        return _SubsetFit(parameters, log_likelihood - penalty)

    def compute_gain(self, old: Sequence[Subset], new: Sequence[Subset], select: bool) -> float:
        old_score, new_score = (sum(self.fit_subset(subset, select).score for subset in side) for side in (old, new))
        return new_score - old_score

    def should_merge(self, pair: tuple[Subset, Subset], predicted_loss: float, select: bool) -> bool:
        if predicted_loss < CERTAIN_LOSS * self.subset_penalty and not select:
            return True
        merged = [tuple(sorted(pair[0] + pair[1]))]
        gain = self.compute_gain(pair, merged, select=False)
        if select:
            frequency_penalty = self.pilot_model.alphabet.n_states * self.parameter_cost
            max_deficit = self.subset_penalty / 4 if self.is_pilot_general else frequency_penalty
            return gain > -max_deficit and self.compute_gain(pair, merged, select=True) > 0
        # A selected model has about half the parameters of the pilot model, so merging saves that much less.
        return gain > self.is_automatic * self.subset_penalty / 2

    def merge_subsets(self, scheme: list[Subset], select: bool) -> list[Subset]:
        """Merge disjoint pairs in rounds, the most similar first, until no shortlisted pair improves the score."""
        while len(scheme) > 1:
            if self.progress:
                self.progress(1 - len(scheme) / len(self.sources), f"Merging partitions, {len(scheme):,} left")
            features, pairs = self.features.pool_rows(scheme), {}
            for row in range(len(scheme)):
                losses = features.predict_losses(row, features)
                losses[row] = np.inf
                for other in self.list_nearest(losses):
                    pairs[min(row, other), max(row, other)] = losses[other]
            remaining, merged, blocked = dict(enumerate(scheme)), [], set[int]()
            for rows in sorted(pairs, key=pairs.__getitem__):
                # A subset whose nearest partner was just merged waits for the next round, to be tried with the result.
                if blocked.intersection(rows):
                    blocked.update(rows)
                elif self.should_merge((scheme[rows[0]], scheme[rows[1]]), pairs[rows], select):
                    merged.append(tuple(sorted(remaining.pop(rows[0]) + remaining.pop(rows[1]))))
                    blocked.update(rows)
            if not merged:
                break
            scheme = sorted([*remaining.values(), *merged])
        return scheme

    def list_nearest(self, losses: NDArray[np.float64]) -> list[int]:
        rows = np.argpartition(losses, min(SHORTLIST_SIZE, len(losses)) - 1)[:SHORTLIST_SIZE]
        return rows[losses[rows] < (MAX_LOSS * self.subset_penalty if self.is_pilot_general else np.inf)].tolist()

    def reassign_partitions(self, scheme: list[Subset], select: bool) -> list[Subset]:
        """Run classification EM: move each partition to its most likely subset, refit, and repeat while that gains.

        A general pilot model is used for the rounds, and with `select` only the result is scored under selected models.
        """
        result, select_in_rounds = scheme, select and not self.is_pilot_general
        for _ in range(MAX_REASSIGNMENT_ROUNDS):
            if not 1 < len(result) < len(self.sources):
                break
            rows = [max(values, key=values.__getitem__) for values in self.score_members(result, select_in_rounds)]
            reassigned = sorted(map(tuple, _group_indices(rows)))
            if self.compute_gain(result, reassigned, select_in_rounds) <= _TOLERANCE:
                break
            result = reassigned
        return result if result != scheme and self.compute_gain(scheme, result, select) > 0 else scheme

    def score_members(self, scheme: list[Subset], select: bool) -> list[dict[int, float]]:
        """Return each partition's log-likelihood under the fits of its own and its nearest subsets, by row."""
        features, scores = self.features.pool_rows(scheme), [dict[int, float]() for _ in self.sources]
        for own_row, subset in enumerate(scheme):
            for member in subset:
                for row in own_row, *self.list_nearest(self.features.predict_losses(member, features)):
                    fit = self.fit_subset(scheme[row], select)
                    if (member, fit) not in self.member_scores:
                        likelihood = self.sources[member].likelihood
                        values = likelihood.compute_pattern_log_likelihoods(
                            fit.process, ascertained=self.pilot_model.ascertained
                        )
                        self.member_scores[member, fit] = float(values @ likelihood.patterns.weights)
                    scores[member][row] = self.member_scores[member, fit]
        return scores
