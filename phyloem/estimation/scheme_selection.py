"""Automatic selection of the whole scheme: each partition's model, and its division into codon positions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.callbacks import Progress
from phyloem.engine.likelihood import Likelihood
from phyloem.estimation.column_subsets import select_columns
from phyloem.estimation.dataset import Dataset
from phyloem.estimation.initialisation import apply_empirical_frequencies
from phyloem.estimation.mixture_fit import COARSE_OMITTED_MASS, has_profiles, run_mixture_round
from phyloem.estimation.model_ranking import ModelRanker
from phyloem.estimation.model_selection import rescale_rates, select_models
from phyloem.estimation.optimise import maximise_likelihood
from phyloem.estimation.partitioned_likelihood import Parameters, ParameterVector, PartitionedLikelihood
from phyloem.estimation.reading_frames import NON_CODING, Annotation, ColumnEvidence, find_reading_frames
from phyloem.sequences.alphabet import DNA
from phyloem.sequences.partition import Partition

PILOT_TOLERANCE = 0.05
# A shorter partition is not divided.
MIN_CODING_COLUMNS = 90
# With fewer columns, the reverse strand joins the forward one, and the non-coding columns join first positions.
_MIN_REVERSE_COLUMNS, _MIN_NON_CODING_COLUMNS = 300, 30
_STATE_NAMES = "pos1", "pos2", "pos3", "reverse_pos1", "reverse_pos2", "reverse_pos3", "noncoding"


@dataclass(frozen=True, eq=False)
class Scheme:
    """Partitions with their selected models.

    rankers : by partition index, the candidates of each partition that has an automatic model
    breakpoint_count : the inferred changes of reading frame, each of which counts as a parameter
    is_divided : whether some partitions are inferred codon positions
    runner_up : the other scheme, where codon positions were compared with undivided partitions
    """

    dataset: Dataset
    problem: PartitionedLikelihood
    parameters: Parameters
    rankers: dict[int, ModelRanker]
    breakpoint_count: int = 0
    is_divided: bool = False
    runner_up: "Scheme | None" = None

    def count_parameters(self) -> int:
        """Not counting the branch lengths."""
        models = self.parameters.models
        return len(models) - 1 + sum(model.n_parameters for model in models) + self.breakpoint_count

    @cached_property
    def partition_log_likelihoods(self) -> NDArray[np.float64]:
        return np.array(self.problem.compute_partition_log_likelihoods(self.parameters))

    @property
    def log_likelihood(self) -> float:
        return float(self.partition_log_likelihoods.sum())

    def compute_partition_scores(self) -> NDArray[np.float64]:
        """Each partition's log-likelihood, less BIC's penalty for its model and rate."""
        parameter_counts = np.array([model.n_parameters + 1 for model in self.parameters.models])
        return self.partition_log_likelihoods - parameter_counts * log(self.problem.n_sites) / 2


class _Piece(NamedTuple):
    """One codon position of a partition. `parameters` has its pilot model and rate."""

    partition: Partition
    likelihood: Likelihood
    parameters: Parameters


class _Division(NamedTuple):
    pieces: list[_Piece]
    breakpoint_count: int
    score: float


def select_scheme(
    dataset: Dataset,
    problem: PartitionedLikelihood,
    pilot: Parameters,
    *,
    codon_positions: bool,
    matrix_only: bool = False,
    fit_profiles: bool = False,
    progress: Progress | None = None,
) -> Scheme:
    """Select the automatic models. With `codon_positions`, divide automatic DNA partitions where BIC is lower.

    pilot : a rough fit in which the automatic partitions have the pilot model
    matrix_only, fit_profiles : as in `select_models`
    """

    def select_for(dataset: Dataset, problem: PartitionedLikelihood, pilot: Parameters) -> Scheme:
        parameters, rankers = select_models(
            problem, pilot, dataset.automatic, progress, matrix_only=matrix_only, fit_profiles=fit_profiles
        )
        if len(parameters.models) > 1 and has_profiles(parameters):
            parameters = run_mixture_round(problem, parameters, COARSE_OMITTED_MASS, PILOT_TOLERANCE).parameters
        elif len(parameters.models) > 1:
            parameters = maximise_likelihood(problem, parameters, tolerance=PILOT_TOLERANCE).parameters
        return Scheme(dataset.apply_ascertainment(parameters.models), problem, parameters, rankers)

    def select_divided(divisions: dict[int, _Division]) -> Scheme:
        scheme = select_for(*apply_divisions(dataset, problem, pilot, divisions))
        count = sum(division.breakpoint_count for division in divisions.values())
        return replace(scheme, breakpoint_count=count, is_divided=True)

    undivided = select_for(dataset, problem, pilot)
    divisions = propose_divisions(dataset, problem, pilot) if codon_positions else {}
    if not divisions:
        return undivided
    divided, cost = select_divided(divisions), log(problem.n_sites) / 2
    undivided_scores = undivided.compute_partition_scores()
    sources = [
        index for index in range(len(pilot.models)) for _ in (divisions[index].pieces if index in divisions else [0])
    ]
    gains = np.bincount(sources, divided.compute_partition_scores()) - undivided_scores
    accepted = {
        index: division for index, division in divisions.items() if gains[index] > division.breakpoint_count * cost
    }
    if 0 < len(accepted) < len(divisions):
        divided = select_divided(accepted)
    if divided.compute_partition_scores().sum() - divided.breakpoint_count * cost > undivided_scores.sum():
        return replace(divided, runner_up=undivided)
    return replace(undivided, runner_up=divided)


def propose_divisions(dataset: Dataset, problem: PartitionedLikelihood, pilot: Parameters) -> dict[int, _Division]:
    """Return, by partition index, the best division of each automatic partition that has a reading frame."""
    indices = np.flatnonzero(dataset.automatic).tolist()
    proposals = problem.mapper(lambda index: _find_best_division(dataset, problem, pilot, index), indices)
    return {index: division for index, division in zip(indices, proposals, strict=True) if division}


def _find_best_division(
    dataset: Dataset, problem: PartitionedLikelihood, pilot: Parameters, index: int
) -> _Division | None:
    """Return the best division of partition `index` into codon positions, if its columns have a period of three."""
    likelihood, model = problem.likelihoods[index], pilot.models[index]
    patterns = likelihood.patterns
    source = dataset.partitions[index] if dataset.partitions else Partition("", np.arange(dataset.alignment.n_columns))
    is_complete = not model.ascertained and patterns.n_sites == len(source.columns) >= MIN_CODING_COLUMNS
    if not (is_complete and patterns.alphabet == DNA and (np.diff(source.columns) == 1).mean() > 0.95):
        return None
    process, ratios = pilot.build_process(index), np.empty((len(patterns.weights), model.n_categories))
    for rows, posteriors in likelihood.map_passes(lambda run: (run.chunk.patterns, run.posteriors), process):
        ratios[rows] = posteriors / process.weights
    base_counts = patterns.code_counts[:, :4]
    consensus = np.where(base_counts.any(1), base_counts.argmax(1), 4)
    annotations = find_reading_frames(ColumnEvidence(patterns.pattern_indices, ratios, consensus))
    start, cost = pilot.extract_partition(index), log(problem.n_sites) / 2
    divisions = [_fit_division(likelihood, start, source, annotation, cost) for annotation in annotations]
    return max(filter(None, divisions), key=lambda division: division.score, default=None)


def _fit_division(
    likelihood: Likelihood, start: Parameters, source: Partition, annotation: Annotation, cost: float
) -> _Division | None:
    """Fit the pilot model to each codon position at fixed lengths. `cost` is BIC's penalty for one parameter."""
    states, pieces, score = _merge_small_states(annotation.states), [], -annotation.breakpoint_count * cost
    for state in np.unique(states).tolist():
        name = "_".join(filter(None, (source.name, _STATE_NAMES[state])))
        partition = replace(source, name=name, columns=source.columns[states == state])
        piece = select_columns(likelihood, states == state)
        if not piece.sites.any():
            return None
        problem = PartitionedLikelihood([piece], start.lengths > 0)
        parameters = replace(start, models=(apply_empirical_frequencies(start.models[0], piece.patterns),))
        parameter_vector = ParameterVector(problem, parameters, lengths=False, scale=True)
        result = maximise_likelihood(problem, parameters, parameter_vector=parameter_vector, tolerance=0.2)
        pieces.append(_Piece(partition, piece, result.parameters))
        score += result.log_likelihood - cost * (start.models[0].n_parameters + 1) / 2  # selection drops about half
    return _Division(pieces, annotation.breakpoint_count, score)


def _merge_small_states(states: NDArray[np.int64]) -> NDArray[np.int64]:
    counts, targets = np.bincount(states, minlength=NON_CODING + 1), np.arange(NON_CODING + 1)
    if min(counts[:3].sum(), counts[3:NON_CODING].sum()) < _MIN_REVERSE_COLUMNS:
        targets[3:NON_CODING] -= 3
    if counts[NON_CODING] < _MIN_NON_CODING_COLUMNS:
        targets[NON_CODING] = 0
    return targets[states]


def apply_divisions(
    dataset: Dataset, problem: PartitionedLikelihood, pilot: Parameters, divisions: dict[int, _Division]
) -> tuple[Dataset, PartitionedLikelihood, Parameters]:
    """Replace each divided partition by its pieces, and refit the pilot."""
    pieces: list[_Piece] = []
    automatic: list[bool] = []
    for index, likelihood in enumerate(problem.likelihoods):
        if index in divisions:
            pieces += divisions[index].pieces
        else:
            pieces.append(_Piece(dataset.partitions[index], likelihood, pilot.extract_partition(index)))
        automatic += [dataset.automatic[index]] * (len(pieces) - len(automatic))
    models = tuple(piece.parameters.models[0] for piece in pieces)
    dataset = replace(
        dataset,
        partitions=_make_names_unique([piece.partition for piece in pieces]),
        patterns=tuple(piece.likelihood.patterns for piece in pieces),
        models=models,
        automatic=tuple(automatic),
    )
    problem = problem.replace_likelihoods([piece.likelihood for piece in pieces])
    start = Parameters(pilot.lengths, models, np.concatenate([piece.parameters.rates for piece in pieces]))
    result = maximise_likelihood(problem, rescale_rates(problem, start), tolerance=PILOT_TOLERANCE)
    return dataset, problem, result.parameters


def _make_names_unique(partitions: Sequence[Partition]) -> tuple[Partition, ...]:
    by_name: dict[str, Partition] = {}
    for partition in partitions:
        while partition.name in by_name:
            partition = replace(partition, name=partition.name + "_")
        by_name[partition.name] = partition
    return tuple(by_name.values())
