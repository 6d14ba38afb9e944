"""A fit on some columns of the supermatrix, from which further columns can be removed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.topology import Topology
from phyloem.estimation.initialisation import apply_empirical_frequencies
from phyloem.estimation.optimise import maximise_likelihood
from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood, filter_ascertained_patterns
from phyloem.formats.partitions import read_declared_partitions
from phyloem.results.fit import Fit
from phyloem.search.rate_classes import compute_category_posteriors
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.patterns import Patterns, compress_patterns
from phyloem.threads import Mapper

_REFIT_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class FittedColumns:
    """`columns` has the columns of `alignment` in each partition of `parameters`."""

    alignment: Alignment
    columns: tuple[NDArray[np.int64], ...]
    topology: Topology
    parameters: Parameters
    mapper: Mapper = map

    @classmethod
    def from_fit(cls, fit: Fit, alignment: Alignment, mapper: Mapper = map) -> "FittedColumns":
        """`fit` must have partitions."""
        ranges = {partition.name: partition.columns for partition in fit.partitions}
        partitions = read_declared_partitions(ranges, alignment.n_columns)[0]
        topology = Topology.from_tree(fit.tree, alignment.names)
        parameters = Parameters(
            topology.gather_lengths(np.nan_to_num(fit.tree.lengths) / fit.length_scale),
            tuple(partition.model for partition in fit.partitions),
            np.array([partition.rate for partition in fit.partitions]),
        )
        return cls(alignment, tuple(partition.columns for partition in partitions), topology, parameters, mapper)

    @cached_property
    def patterns(self) -> tuple[Patterns, ...]:
        patterns = [compress_patterns(self.alignment, columns) for columns in self.columns]
        return filter_ascertained_patterns(patterns, self.parameters.models)

    def build_problem(self) -> PartitionedLikelihood:
        children, is_branch = self.topology.children, self.topology.is_branch
        return PartitionedLikelihood.from_patterns(self.patterns, children, is_branch, mapper=self.mapper)

    def select_columns(self, is_kept: NDArray[np.bool_]) -> "FittedColumns":
        """Keep the alignment columns where `is_kept`, and the partitions that have any, with the same parameters."""
        columns = [partition_columns[is_kept[partition_columns]] for partition_columns in self.columns]
        indices = [index for index, partition_columns in enumerate(columns) if len(partition_columns)]
        models, rates = tuple(self.parameters.models[index] for index in indices), self.parameters.rates[indices]
        parameters = Parameters(self.parameters.lengths, models, rates)
        return replace(self, columns=tuple(columns[index] for index in indices), parameters=parameters)

    def refit_parameters(self) -> "FittedColumns":
        """Estimate the branch lengths, the rates and the model parameters again."""
        problem, parameters = self.build_problem(), self.parameters
        mean_rate = parameters.rates @ problem.partition_weights
        models = tuple(map(apply_empirical_frequencies, parameters.models, self.patterns))
        start = Parameters(parameters.lengths * mean_rate, models, parameters.rates / mean_rate)
        return replace(self, parameters=maximise_likelihood(problem, start, tolerance=_REFIT_TOLERANCE).parameters)

    def compute_column_rates(self) -> NDArray[np.float64]:
        """Return the posterior mean rate of each variable column of `alignment`, and 0 for the other columns."""
        rates, problem = np.zeros(self.alignment.n_columns), self.build_problem()
        for index, (likelihood, patterns) in enumerate(zip(problem.likelihoods, self.patterns, strict=True)):
            process, partition_rate = self.parameters.build_process(index), self.parameters.rates[index]
            pattern_rates = partition_rate * compute_category_posteriors(likelihood, process, False) @ process.rates
            rates[self.columns[index]] = (pattern_rates * ~patterns.constant_states.any(1))[patterns.pattern_indices]
        return rates
