"""Optimisation of codon models in single precision, which is twice as fast, with the result checked in double."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from phyloem.engine.dense_pruning import SinglePrecisionPass, is_dense
from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Process
from phyloem.engine.pruning import PruningPass
from phyloem.engine.site_repeats import Chunk
from phyloem.engine.statistics import Statistics
from phyloem.estimation.em import OptimisationResult
from phyloem.estimation.optimise import TOLERANCE, maximise_likelihood
from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood

# Times the sites and the square root of the branches, this bounds the rounding noise of the log-likelihood.
_NOISE_PER_SITE = 2e-8
# A larger relative difference between the two log-likelihoods means that some column has underflowed.
_MAX_RELATIVE_ERROR = 3e-7
# The rescaled likelihood of a column is below this value only if it has underflowed.
_MIN_ROOT_TOTAL = 1e-30


class SinglePrecisionLikelihood(Likelihood):
    """`likelihood` with the dense kernels in single precision. After an underflow or overflow it uses double."""

    def __init__(self, likelihood: Likelihood) -> None:
        vars(self).update(vars(likelihood))
        self.exact_likelihood = likelihood

    def run_pruning(self, chunk: Chunk, process: Process) -> PruningPass:
        if is_dense(process, self.children):
            pruning_pass = SinglePrecisionPass(chunk, self.children, self.patterns.alphabet, process, self.workspace)
            if pruning_pass.root_totals.max(0).min() > _MIN_ROOT_TOTAL:
                return pruning_pass
        return super().run_pruning(chunk, process)

    def run_e_step(self, process: Process, *, ascertained: bool = False, needs_dwell: bool = False) -> Statistics:
        if not (ascertained or needs_dwell):
            statistics = super().run_e_step(process)
            if np.isfinite(statistics.sums).all() and np.isfinite(statistics.rate_matrix_gradient).all():
                return statistics
        return self.exact_likelihood.run_e_step(process, ascertained=ascertained, needs_dwell=needs_dwell)


def reduce_precision(problem: PartitionedLikelihood) -> PartitionedLikelihood:
    reduced = copy(problem)
    reduced.likelihoods = list(map(SinglePrecisionLikelihood, problem.likelihoods))
    return reduced


def maximise_codon_likelihood(
    problem: PartitionedLikelihood, start: Parameters, *, trace: bool = False, **options: Any
) -> OptimisationResult[Parameters]:
    """`maximise_likelihood` with these `options`. The log-likelihood of the result is computed in double precision."""
    if trace or not len(problem.free_branches):  # fixed lengths can be too short for single precision
        return maximise_likelihood(problem, start, trace=trace, **options)
    tolerance = max(_NOISE_PER_SITE * problem.n_sites * len(problem.free_branches) ** 0.5, TOLERANCE)
    result = maximise_likelihood(reduce_precision(problem), start, tolerance=tolerance, **options)
    if result.converged and tolerance == TOLERANCE:
        log_likelihood = problem.compute_log_likelihood(result.parameters)
        if abs(log_likelihood - result.log_likelihood) <= _MAX_RELATIVE_ERROR * abs(log_likelihood):
            return replace(result, log_likelihood=log_likelihood)
    exact = maximise_likelihood(problem, result.parameters, min_lbfgs_steps=2, progress=options.get("progress"))
    return replace(exact, iterations=result.iterations + exact.iterations, sweeps=result.sweeps + exact.sweeps)
