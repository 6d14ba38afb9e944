"""Expected substitutions on each branch, and whether the data bound its length."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.likelihood import ComputeStatistics, Likelihood
from phyloem.engine.process import Process
from phyloem.engine.site_repeats import Chunk
from phyloem.engine.statistics import Statistics

MAX_BRANCH_LENGTH = 100.0
# Half the 95% quantile of chi-squared with one degree of freedom.
SATURATION_COST = 1.92
# A branch is not saturated once the patterns evaluated so far make the maximum length cost this much.
_EARLY_EXIT_COST = 25.0
_MAX_BLOCK_VALUES = 400_000


def count_substitutions(
    likelihood: Likelihood, process: Process, *, slots: NDArray[np.int64] | None = None
) -> Statistics:
    """Run the E-step on only those columns that have a residue on both sides of each branch.

    slots : as in `PruningPass.compute_statistics`
    """
    has_clade_only_sites = likelihood.coverage[1, :-1].any()

    def count_subset(compute_statistics: ComputeStatistics) -> Statistics:
        statistics = compute_statistics(slots=slots)
        if not has_clade_only_sites:
            return statistics
        clade_only = compute_statistics(slots=slots, clade_only=True)
        return replace(
            statistics,
            sums=statistics.sums - clade_only.sums,
            dwell=statistics.dwell - clade_only.dwell,
            rate_matrix_gradient=statistics.rate_matrix_gradient - clade_only.rate_matrix_gradient,
        )

    return likelihood.sum_pass_statistics(count_subset, process)


def count_substitutions_by_type(likelihood: Likelihood, process: Process) -> tuple[Statistics, NDArray[np.float64]]:
    """Return `count_substitutions`, and each branch's i-to-j substitutions with the dwell times on the diagonal.

    The second result is (n_nodes, n_states, n_states).
    """
    n_nodes, n_states = len(process.lengths), process.n_states
    matrices, slots = process.eigensystem.matrix, np.arange(n_nodes)
    if process.matrix_index is not None:
        # Components that have the same matrix on every branch share their slots.
        index, groups = np.unique(np.atleast_2d(process.matrix_index), axis=0, return_inverse=True)
        matrices, slots = matrices[index], groups.reshape(-1, 1) * n_nodes + slots
    statistics = count_substitutions(likelihood, process, slots=slots)
    by_type = np.zeros((n_nodes, n_states, n_states))
    gradients = statistics.rate_matrix_gradient.reshape(-1, *by_type.shape)
    # One group at a time, because under a codon mixture the temporaries of all groups take tens of megabytes.
    for gradient, matrix in zip(gradients, matrices if matrices.ndim == 4 else [matrices], strict=True):
        by_type += np.maximum(gradient, 0) * np.where(np.eye(n_states), 1.0, matrix)
    return statistics, by_type


def find_saturated_branches(
    partitions: Sequence[tuple[Likelihood, Process, float]], candidates: NDArray[np.bool_], ascertained: Sequence[bool]
) -> NDArray[np.bool_]:
    """Return the `candidates` at which `MAX_BRANCH_LENGTH` lowers the log-likelihood by under `SATURATION_COST`.

    partitions : each partition's likelihood, process and relative rate
    """
    costs, nodes = np.zeros(len(candidates)), np.flatnonzero(candidates)
    # The ascertainment correction only adds to the cost, since longer branches leave fewer columns constant.
    for likelihood, process, rate in partitions:
        for chunk in likelihood.get_chunks(process):
            if len(nodes):
                nodes = _accumulate_saturation_costs(likelihood, chunk, process, rate, nodes, costs)
    for (likelihood, process, rate), corrected in zip(partitions, ascertained, strict=True):
        for node in nodes if corrected else ():
            capped = replace(
                process, lengths=np.where(np.arange(len(costs)) == node, MAX_BRANCH_LENGTH * rate, process.lengths)
            )
            variable = [
                1 - likelihood.compute_constant_probability(trial_process) for trial_process in (capped, process)
            ]
            costs[node] += likelihood.coverage[0, -1] * np.log(variable[0] / max(variable[1], 1e-15))
    return candidates & (costs < SATURATION_COST)


def _accumulate_saturation_costs(
    likelihood: Likelihood, chunk: Chunk, process: Process, rate: float, nodes: NDArray, costs: NDArray
) -> NDArray[np.int64]:
    """Add the patterns of `chunk` to `costs`, by falling weight, and return the `nodes` that are still undecided."""
    pruning_pass = likelihood.run_pruning(chunk, process)
    n_components, n_states = len(process.rates), process.n_states
    max_times = MAX_BRANCH_LENGTH * rate * process.rates
    capped = process.select_eigensystems(nodes).compute_transition_matrix(max_times[None])
    invariant = np.maximum(1 - pruning_pass.posteriors.sum(1), 0) * bool(process.invariant)
    order = np.random.default_rng(0).permutation(len(chunk.weights))
    order = order[np.argsort(-chunk.weights[order], kind="stable")]
    start, values_per_pattern = 0, len(nodes) * n_components * n_states
    # Under a large mixture, eight patterns' partials would take as much memory as the chunk's messages.
    size = min_size = min(max(2 * _MAX_BLOCK_VALUES // values_per_pattern, 1), 8) if n_components > 32 else 8
    while start < len(order) and len(nodes):
        patterns = order[start : start + size]
        outside_partials, inside_partials = pruning_pass.compute_branch_posteriors(nodes, patterns)
        if len(capped) == 1:  # the same matrices on every branch: one matrix product for each component
            flat_shape = -1, n_components, n_states
            carried = outside_partials.reshape(flat_shape).swapaxes(0, 1) @ capped[0]
            ratios = np.einsum("cpi,pci->p", carried, inside_partials.reshape(flat_shape)).reshape(len(nodes), -1)
        else:
            ratios = np.einsum("npci,ncij,npcj->np", outside_partials, capped, inside_partials)
        costs[nodes] -= np.log(np.maximum(ratios + invariant[patterns], 1e-300)) @ chunk.weights[patterns]
        is_undecided = costs[nodes] < _EARLY_EXIT_COST
        nodes, capped = nodes[is_undecided], capped if len(capped) == 1 else capped[is_undecided]
        start += size
        size = max(min_size, min(2 * size, _MAX_BLOCK_VALUES // (max(len(nodes), 1) * n_components * n_states)))
    return nodes
