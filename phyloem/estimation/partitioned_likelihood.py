"""The likelihood as a function of branch lengths, models and partition rates on a fixed topology."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.counts import MAX_BRANCH_LENGTH
from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Process
from phyloem.engine.pruning import Workspace
from phyloem.estimation.column_subsets import rebuild_likelihood
from phyloem.estimation.lbfgs import ObjectiveValue
from phyloem.estimation.model_parameters import ModelParameterVector, summarise_statistics
from phyloem.estimation.sufficient_statistics import MarginalStatistics
from phyloem.sequences.patterns import Patterns
from phyloem.substitution.model import Model
from phyloem.threads import Mapper

Array = NDArray[np.float64]
PARTITION_RATE_BOUNDS = 1e-6, 1e4


@dataclass(frozen=True, eq=False)
class Parameters:
    """The parameters of a `PartitionedLikelihood`.

    lengths : (n_nodes,), indexed as in `Topology`
    models, rates : one per partition; the site-weighted mean of `rates` is 1
    """

    lengths: Array
    models: tuple[Model, ...]
    rates: Array

    def build_process(self, partition_index: int) -> Process:
        return Process.from_model(self.models[partition_index], self.lengths * self.rates[partition_index])

    def build_processes(self) -> list[Process]:
        return [self.build_process(index) for index in range(len(self.models))]

    def extract_partition(self, index: int) -> "Parameters":
        """Return the lengths with the model and the rate of partition `index` alone."""
        return Parameters(self.lengths, self.models[index : index + 1], self.rates[index : index + 1])

    def to_trace_record(self) -> dict[str, Any]:
        models = [model.to_dict() for model in self.models]
        keys = ("rates", "frequencies", "gamma_shape", "invariant", "categories")
        models = [{key: model[key] for key in keys if model.get(key) is not None} for model in models]
        record = {"tree_length": float(self.lengths.sum())}
        if len(models) == 1:
            return record | models[0]
        rates = self.rates.tolist()
        return record | {"partitions": [{"rate": rate, **model} for rate, model in zip(rates, models, strict=True)]}


def get_min_branch_length(n_sites: int) -> float:
    return min(1e-6, 0.01 / n_sites)


def filter_ascertained_patterns(data: Sequence[Patterns], models: Sequence[Model]) -> tuple[Patterns, ...]:
    """Drop the constant columns of each partition whose model has +ASC."""
    return tuple(
        patterns.mask_constant_sites() if model.ascertained else patterns
        for patterns, model in zip(data, models, strict=True)
    )


class PartitionedLikelihood:
    """The likelihood of each partition on one topology, and the indices of the branches to estimate."""

    def __init__(self, likelihoods: Sequence[Likelihood], is_free: NDArray[np.bool_], mapper: Mapper = map) -> None:
        self.likelihoods, self.mapper = likelihoods, mapper
        sizes = np.array([likelihood.patterns.weights.sum() for likelihood in likelihoods])
        # The rate of a partition in which no column has two residues is unidentifiable, so it gets weight 0 in the
        # normalisation of the rates.
        comparable_sizes = sizes * [likelihood.sites.any() for likelihood in likelihoods]
        self.n_sites, self.partition_weights = (
            round(sizes.sum()),
            comparable_sizes / comparable_sizes.sum() if comparable_sizes.any() else sizes / sizes.sum(),
        )
        self.min_length = get_min_branch_length(self.n_sites)
        self.sites = np.sum([likelihood.sites for likelihood in likelihoods], axis=0)
        self.free_branches = np.flatnonzero(is_free & (self.sites > 0))
        # The E-step includes columns with no residue outside a clade, which are uninformative about its branch.
        self.informative_fractions = [
            likelihood.sites / np.maximum(likelihood.coverage[0], 1) for likelihood in likelihoods
        ]
        self.sweeps = 0
        # By partition index. If any rate is fixed, it sets the scale, so the mean rate is not constrained.
        self.fixed_rates: dict[int, float] = {}

    def constrain_rates(self, rates: Array) -> Array:
        """Return `rates` with the `fixed_rates` or, if there are none, with a site-weighted mean of 1."""
        if self.fixed_rates:
            return np.array([self.fixed_rates.get(index, rate) for index, rate in enumerate(rates)])
        return rates / (rates @ self.partition_weights)

    @classmethod
    def from_patterns(
        cls,
        data: Sequence[Patterns],
        children: NDArray[np.int64],
        is_free: NDArray[np.bool_],
        *,
        mapper: Mapper = map,
        workspace: Workspace | None = None,
    ) -> "PartitionedLikelihood":
        """Build the likelihoods. `mapper` parallelises over partitions if there are many, and otherwise over chunks."""
        workspace, sizes = workspace or Workspace(), [len(patterns.weights) for patterns in data]
        use_threads = len(children) * sum(sizes) > 250_000 * len(data)
        partition_mapper, chunk_mapper = (
            (mapper, map) if use_threads and 2 * max(sizes) <= sum(sizes) else (map, mapper)
        )

        def build_likelihood(patterns: Patterns) -> Likelihood:
            return Likelihood(patterns, children, mapper=chunk_mapper, workspace=workspace)

        return cls(list(partition_mapper(build_likelihood, data)), is_free, partition_mapper)

    def apply_ascertainment(self, models: Sequence[Model]) -> "PartitionedLikelihood":
        """Return a copy without the constant columns of the partitions whose entry in `models` has +ASC."""
        data = filter_ascertained_patterns([likelihood.patterns for likelihood in self.likelihoods], models)
        likelihoods = [
            old if patterns is old.patterns else rebuild_likelihood(old, patterns)
            for old, patterns in zip(self.likelihoods, data, strict=True)
        ]
        return self.replace_likelihoods(likelihoods)

    @property
    def is_free(self) -> NDArray[np.bool_]:
        """(n_nodes,): `free_branches` as a mask."""
        return np.isin(np.arange(len(self.sites)), self.free_branches)

    def replace_likelihoods(self, likelihoods: Sequence[Likelihood]) -> "PartitionedLikelihood":
        """Return the problem of other partitions on the same topology."""
        return PartitionedLikelihood(likelihoods, self.is_free, self.mapper)

    def run_e_step(self, parameters: Parameters) -> tuple[float, list[MarginalStatistics]]:
        """Return the log-likelihood and the marginal statistics of each partition."""

        def run_partition(partition: tuple[Likelihood, Model, Process]) -> tuple[float, MarginalStatistics]:
            likelihood, model, process = partition
            statistics = likelihood.run_e_step(process, ascertained=model.ascertained)
            return statistics.log_likelihood, MarginalStatistics.from_statistics(statistics, process)

        self.sweeps += 1
        partitions = zip(self.likelihoods, parameters.models, parameters.build_processes(), strict=True)
        log_likelihoods, marginals = zip(*self.mapper(run_partition, partitions), strict=True)
        return sum(log_likelihoods), list(marginals)

    def compute_log_likelihood(self, parameters: Parameters) -> float:
        """Return the log-likelihood only, at a third of the cost of `run_e_step`."""
        return sum(self.compute_partition_log_likelihoods(parameters))

    def compute_partition_log_likelihoods(self, parameters: Parameters) -> list[float]:
        def evaluate_partition(partition: tuple[Likelihood, Model, Process]) -> float:
            likelihood, model, process = partition
            values = likelihood.compute_pattern_log_likelihoods(process, ascertained=model.ascertained)
            return float(values @ likelihood.patterns.weights)

        partitions = zip(self.likelihoods, parameters.models, parameters.build_processes(), strict=True)
        return list(self.mapper(evaluate_partition, partitions))

    def update_branch_lengths(self, parameters: Parameters, marginals: Sequence[MarginalStatistics]) -> Parameters:
        """Run the M-step for lengths: multiply each by its expected substitutions over its integrated exit rate."""
        changes, integrated_exit_rate = np.sum(
            [partition_marginals.by_branch for partition_marginals in marginals], axis=0
        )[:, self.free_branches]
        lengths = parameters.lengths.copy()
        lengths[self.free_branches] = np.clip(
            lengths[self.free_branches] * changes / integrated_exit_rate, self.min_length, MAX_BRANCH_LENGTH
        )
        return replace(parameters, lengths=lengths)


class ParameterVector:
    """The free parameters as one vector: branch lengths, then partition rates, then each model's parameters.

    template : supplies the values of the fixed parameters
    lengths : estimate each branch length
    models : estimate the model parameters and the partition rates
    scale : for a single partition, estimate one scale factor for all branch lengths
    """

    def __init__(
        self,
        problem: PartitionedLikelihood,
        template: Parameters,
        *,
        lengths: bool = True,
        models: bool = True,
        scale: bool = False,
    ) -> None:
        self.problem, self.template = problem, template
        self.branches = problem.free_branches if lengths else problem.free_branches[:0]
        has_free_rates = models and len(template.rates) > max(len(problem.fixed_rates), 1)
        self.n_rates = len(template.rates) if scale or has_free_rates else 0
        self.model_vectors = [
            ModelParameterVector(model if models else model.fix_values()) for model in template.models
        ]
        sizes = [len(self.branches), self.n_rates]
        self.offsets = np.cumsum([*sizes, *(model.size for model in self.model_vectors)]).tolist()
        lower, upper = np.repeat([[problem.min_length, MAX_BRANCH_LENGTH], PARTITION_RATE_BOUNDS], sizes, axis=0).T
        self.lower = np.concatenate([lower, *(model.lower for model in self.model_vectors)])
        self.upper = np.concatenate([upper, *(model.upper for model in self.model_vectors)])

    def pack_parameters(self, parameters: Parameters) -> Array:
        values = [parameters.lengths[self.branches], parameters.rates[: self.n_rates]]
        for model_vector, model in zip(self.model_vectors, parameters.models, strict=True):
            values += model_vector.pack_values(model)
        return np.clip(np.concatenate(values), self.lower, self.upper)

    def unpack_parameters(self, point: Array) -> Parameters:
        offsets, lengths, rates = self.offsets, self.template.lengths.copy(), self.template.rates
        lengths[self.branches] = point[: offsets[0]]
        if self.n_rates:
            rates = point[offsets[0] : offsets[1]]
            rates = self.problem.constrain_rates(rates) if self.n_rates > 1 else rates
        spans = zip(self.model_vectors, self.template.models, offsets[1:], offsets[2:], strict=False)
        return Parameters(
            lengths,
            tuple(model_vector.unpack_values(model, point[start:end]) for model_vector, model, start, end in spans),
            rates,
        )

    def compute_derivatives(
        self, value: float, parameters: Parameters, marginals: Sequence[MarginalStatistics]
    ) -> ObjectiveValue:
        """Compute the gradient and the preconditioner from `marginals`."""
        summaries = [
            summarise_statistics(model, partition_marginals)
            for model, partition_marginals in zip(parameters.models, marginals, strict=True)
        ]
        length_gradient, information = np.zeros((2, len(parameters.lengths)))
        for partition_marginals, informative_fraction in zip(
            marginals, self.problem.informative_fractions, strict=True
        ):
            changes, integrated_exit_rate = partition_marginals.by_branch
            length_gradient += changes - integrated_exit_rate
            information += (
                integrated_exit_rate
                if partition_marginals.visible_fraction is None
                else integrated_exit_rate * partition_marginals.visible_fraction**1.5 * informative_fraction
            )
        derivatives = [(length_gradient[self.branches], information[self.branches])]
        scale_information = np.array([summary.scale_information for summary in summaries])
        if self.n_rates:
            scale_gradients = np.array([summary.scale_gradient for summary in summaries])
            rescaling = scale_gradients.sum() * self.problem.partition_weights * parameters.rates * (self.n_rates > 1)
            if fixed_indices := list(self.problem.fixed_rates):
                rescaling = scale_gradients * np.isin(np.arange(self.n_rates), fixed_indices)
            derivatives.append((scale_gradients - rescaling, scale_information))
        for model_vector, model, summary in zip(self.model_vectors, parameters.models, summaries, strict=True):
            derivatives += model_vector.compute_derivatives(model, summary)
        gradient, information = (np.concatenate(blocks) for blocks in zip(*derivatives, strict=True))
        rank_one_term = np.zeros(len(gradient))
        if len(self.branches):
            excess_variance = 1 / (scale_information.sum() + 1) - 1 / (derivatives[0][1].sum() + 1)
            rank_one_term[: self.offsets[0]] = max(excess_variance, 0) ** 0.5
        return ObjectiveValue(value, gradient, information, rank_one_term, (parameters, marginals))

    def evaluate_objective(self, point: Array) -> ObjectiveValue:
        parameters = self.unpack_parameters(point)
        value, marginals = self.problem.run_e_step(parameters)
        return self.compute_derivatives(value, parameters, marginals)
