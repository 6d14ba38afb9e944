"""EM on a tree, where the latent variables are the substitution paths on every branch."""

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.likelihood import Likelihood
from phyloem.estimation.column_subsets import rebuild_likelihood
from phyloem.estimation.lbfgs import ObjectiveValue, iterate_lbfgs, predict_gain
from phyloem.estimation.partitioned_likelihood import Parameters, ParameterVector, PartitionedLikelihood
from phyloem.estimation.sufficient_statistics import MarginalStatistics, PathStatistics
from phyloem.sequences.patterns import Patterns

# Parameters are stationary if the predicted log-likelihood gain is below this value.
TOLERANCE = 5e-5
N_BLOCKS = 8


class TreeEM:
    """A `HiddenDataProblem`. The columns form `N_BLOCKS` blocks if `incremental` is true, and otherwise one."""

    def __init__(self, problem: PartitionedLikelihood, template: Parameters, *, incremental: bool) -> None:
        self.problem, self.parameter_vector = problem, ParameterVector(problem, template)
        self.model_vector = ParameterVector(problem, template, lengths=False)
        self.blocks = [dict(enumerate(problem.likelihoods))]
        if incremental:
            split_partitions = [_split_into_blocks(likelihood) for likelihood in problem.likelihoods]
            self.blocks = [
                {
                    partition_index: block_likelihoods[block]
                    for partition_index, block_likelihoods in enumerate(split_partitions)
                    if block < len(block_likelihoods)
                }
                for block in range(max(map(len, split_partitions)))
            ]

    @property
    def n_blocks(self) -> int:
        return len(self.blocks)

    def run_e_step(self, parameters: Parameters, block: int) -> tuple[float, dict[int, PathStatistics]]:
        processes, log_likelihood, paths = parameters.build_processes(), 0.0, {}
        for partition_index, likelihood in self.blocks[block].items():
            statistics = likelihood.run_e_step(
                processes[partition_index], ascertained=parameters.models[partition_index].ascertained, needs_dwell=True
            )
            log_likelihood += statistics.log_likelihood
            paths[partition_index] = PathStatistics.from_statistics(statistics, processes[partition_index])
        return log_likelihood, paths

    def compute_q(self, parameters: Parameters, statistics: Sequence[dict[int, PathStatistics]]) -> float:
        return _evaluate_q(parameters, _sum_by_partition(statistics))[0]

    def run_m_step(self, parameters: Parameters, statistics: Sequence[dict[int, PathStatistics]]) -> Parameters:
        """Update the branch lengths in closed form, then the models and partition rates by L-BFGS steps on Q."""
        paths, parameter_vector = _sum_by_partition(statistics), self.model_vector
        parameters = self.problem.update_branch_lengths(parameters, _evaluate_q(parameters, paths)[1])
        if not len(parameter_vector.lower):
            return parameters
        parameter_vector.template = parameters

        def evaluate_objective(point: NDArray[np.float64]) -> ObjectiveValue:
            trial = parameter_vector.unpack_parameters(point)
            value, marginals = _evaluate_q(trial, paths)
            return parameter_vector.compute_derivatives(value, trial, marginals)

        start = parameter_vector.pack_parameters(parameters)
        iterates = iterate_lbfgs(evaluate_objective, start, parameter_vector.lower, parameter_vector.upper)
        iterate = first = next(iterates)
        for iterate in islice(iterates, 20):
            if iterate.predicted_gain < 0.02 * first.predicted_gain:
                break
        # Normalisation can leave a parameter below its lower bound, and clipping it can lower Q by more than L-BFGS
        # gains.
        if (start == parameter_vector.lower).any() and iterate.evaluation.value < _evaluate_q(parameters, paths)[0]:
            return parameters
        return iterate.evaluation.auxiliary[0]

    def is_stationary(self, parameters: Parameters, statistics: Sequence[dict[int, PathStatistics]]) -> bool:
        vector = self.parameter_vector
        if not len(vector.lower):
            return True
        marginals = _evaluate_q(parameters, _sum_by_partition(statistics), observed=True)[1]
        evaluation = vector.compute_derivatives(0.0, parameters, marginals)
        return predict_gain(vector.pack_parameters(parameters), evaluation, vector.lower, vector.upper) < TOLERANCE

    def describe_parameters(self, parameters: Parameters) -> dict[str, Any]:
        return parameters.to_trace_record()


def _split_into_blocks(likelihood: Likelihood) -> list[Likelihood]:
    """Assign the columns to `N_BLOCKS` blocks in round-robin order.

    Incremental EM converges faster if each block is representative of the alignment, so the weight of a frequent
    pattern is divided among all blocks.
    """
    patterns, block_likelihoods = likelihood.patterns, []
    offsets = np.r_[0, patterns.weights.cumsum()]
    for block in range(min(N_BLOCKS, patterns.n_sites)):
        weights = np.diff(np.ceil((offsets - block) / N_BLOCKS))
        kept = np.flatnonzero(weights)
        block_patterns = Patterns(patterns.get_codes(kept), weights[kept], kept[:0], patterns.alphabet)
        block_likelihoods.append(rebuild_likelihood(likelihood, block_patterns))
    return block_likelihoods


def _sum_by_partition(statistics: Sequence[dict[int, PathStatistics]]) -> dict[int, PathStatistics]:
    partition_indices = sorted({partition_index for block in statistics for partition_index in block})
    return {
        partition_index: reduce(
            operator.add, (block[partition_index] for block in statistics if partition_index in block)
        )
        for partition_index in partition_indices
    }


def _evaluate_q(
    parameters: Parameters, paths: dict[int, PathStatistics], observed: bool = False
) -> tuple[float, list[MarginalStatistics]]:
    """Return Q and the marginal statistics that determine its gradient."""
    value, marginals = 0.0, []
    for partition_index, partition_paths in paths.items():
        process = parameters.build_process(partition_index)
        marginals.append(partition_paths.compute_marginals(process, observed))
        value += marginals[-1].compute_q(process)
    return value, marginals
