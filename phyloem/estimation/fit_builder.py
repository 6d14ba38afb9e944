"""Conversion of a `FittedTree` to the public `Fit` result."""

from dataclasses import replace

import numpy as np

from phyloem.engine.counts import count_substitutions_by_type, find_saturated_branches
from phyloem.estimation.branch_mapping import BranchMapping
from phyloem.estimation.tree_fit import FittedTree
from phyloem.formats.column_ranges import format_column_ranges
from phyloem.results.by_type import ByType
from phyloem.results.fit import PER_SITE, PER_SNP_COLUMN, Fit, PartitionFit, make_substitution_totals
from phyloem.results.record import build_records
from phyloem.results.tree_files import attach_branch_values
from phyloem.trees.edit import assign_node_names


def build_fit(fitted: FittedTree) -> Fit:
    """Compute the expected substitutions on every branch, and map all results onto the input tree."""
    dataset, tree, topology, problem = fitted.dataset, fitted.tree, fitted.topology, fitted.problem
    parameters, result = fitted.parameters, fitted.result
    processes, rates = parameters.build_processes(), parameters.rates.tolist()
    models = [model.replace(fitted=True) for model in parameters.models]

    def count_partition(index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return total, visible and event counts per input branch, and counts by type per `Topology` branch."""
        likelihood, model = problem.likelihoods[index], models[index]
        statistics, by_type = count_substitutions_by_type(likelihood, processes[index])
        has_sites = likelihood.sites > 0
        total, integrated_exit_rate, visible = np.maximum(statistics.by_branch, 0) * has_sites
        integrated_event_rate = (
            statistics.dwell.sum((1, 2)) / (1 - model.frequencies @ model.frequencies)
            if model.matrix.is_f81
            else integrated_exit_rate
        )
        events = total + np.maximum(integrated_event_rate - integrated_exit_rate, 0) * has_sites
        by_branch = topology.scatter_values(np.array([total, np.minimum(visible, total), events]))
        return by_branch, by_type * has_sites[:, None, None]

    counts, matrices = [], {model.alphabet: np.zeros(()) for model in models}
    for index, (branch_counts, partition_matrices) in enumerate(problem.mapper(count_partition, range(len(models)))):
        counts.append(branch_counts)
        matrices[models[index].alphabet] = matrices[models[index].alphabet] + partition_matrices
    total, visible, events = np.sum(counts, axis=0)
    by_type = ByType.from_counts_by_alphabet({key: _map_counts(fitted, values) for key, values in matrices.items()})
    partition_processes = list(zip(problem.likelihoods, processes, rates, strict=True))
    saturated = find_saturated_branches(
        partition_processes, topology.is_branch & (problem.sites > 0), [model.ascertained for model in models]
    )
    length_scale = fitted.length_scale
    lengths, names = topology.scatter_values(parameters.lengths * length_scale), assign_node_names(tree)
    has_branch = topology.branch_index >= 0
    lengths[0], is_saturated = np.nan, saturated[topology.branch_index] & has_branch
    columns = {
        "node": names,
        "parent": [names[parent] for parent in tree.parents.tolist()],
        "length": lengths.tolist(),
        "sites": (problem.sites[topology.branch_index] * has_branch).round().astype(int).tolist(),
        "total": total.tolist(),
        "visible": visible.tolist(),
        "hidden": (total - visible).tolist(),
        **({"events": events.tolist()} if all(model.matrix.is_f81 for model in models) else {}),
        "saturated": is_saturated.tolist(),
        **{name: [0.0, *values.tolist()] for name, values in by_type.classes.items()},
    }
    labels = [None if label in ("", name) else label for label, name in zip(tree.labels, names, strict=True)]
    if any(labels):
        columns["label"] = labels
    partitions = [
        PartitionFit(
            partition.name,
            format_column_ranges(partition.columns),
            len(partition.columns),
            rate,
            model,
            make_substitution_totals(*partition_counts[:2].sum(1).tolist()),
            tuple(model.list_values_at_bounds()),
            make_substitution_totals(*(partition_counts[:2] @ ~is_saturated).tolist()),
            int((is_saturated & (partition_counts[0] > 0)).sum()),
        )
        for partition, rate, model, partition_counts in zip(dataset.partitions, rates, models, counts, strict=False)
    ]
    filled_names = tuple(label or name for label, name in zip(tree.names, names, strict=True))
    branches = build_records(columns)[1:]
    free_rate_count = len(models) - max(len(problem.fixed_rates), 1)
    return Fit(
        sequences=dataset.alignment.n_sequences,
        sites=problem.n_sites,
        log_likelihood=result.log_likelihood,
        parameters=len(problem.free_branches) + free_rate_count + sum(model.n_parameters for model in models),
        model=None if partitions else models[0],
        partitions=tuple(partitions),
        tree=attach_branch_values(replace(tree, lengths=lengths, names=filled_names), branches),
        rooted=len(tree.children[0]) <= 2,
        branches=branches,
        at_bounds=() if partitions else tuple(models[0].list_values_at_bounds()),
        iterations=result.iterations,
        sweeps=result.sweeps,
        stopped=result.stop_reason,
        trace=result.trace,
        warnings=fitted.warnings,
        substitutions_by_type=by_type.sum_over_branches(),
        by_type=by_type,
        length_unit=PER_SNP_COLUMN if fitted.is_per_snp_column else PER_SITE,
        length_scale=length_scale,
        informative_sites=dataset.count_informative_sites(),
        missing_share=dataset.compute_missing_share(),
    )


def _map_counts(fitted: FittedTree, matrices: np.ndarray) -> np.ndarray:
    """Distribute `matrices` over the input branches, transposed where the input root reverses a branch."""
    topology, alignment = fitted.topology, fitted.dataset.alignment
    node_matrices = matrices[topology.branch_index] * topology.branch_fraction[:, None, None]
    is_reversed = BranchMapping.from_tree(fitted.tree, topology, alignment.names).is_reversed
    node_matrices[is_reversed] = node_matrices[is_reversed].swapaxes(1, 2)
    return node_matrices[1:]
