"""Add per-site counts, ancestral states and intervals to a fit."""

import math
from dataclasses import replace

import numpy as np

from phyloem.api.fit_arguments import FitArguments
from phyloem.callbacks import ignore_progress
from phyloem.engine.counts import MAX_BRANCH_LENGTH
from phyloem.estimation.length_units import compute_snp_length_limits, count_removed_substitutions, is_snp_problem
from phyloem.estimation.mixture_fit import has_profiles, restrict_for_intervals
from phyloem.estimation.tree_fit import FittedTree
from phyloem.formats.partitions import is_scheme
from phyloem.results.fit import Fit
from phyloem.results.partition_scheme import PartitionScheme
from phyloem.results.record import Record
from phyloem.substitution.codon_blocks import is_codon_model


def annotate_fit(arguments: FitArguments, fit: Fit, fitted: FittedTree) -> Fit:
    """Return `fit` with the analyses that `arguments` request, all of which are deterministic.

    A fit with an automatically selected model always gets the whole-tree intervals.
    """
    report_progress, intervals = arguments.progress or ignore_progress, arguments.intervals
    if scheme := fitted.scheme:
        fit = replace(fit, parameters=fit.parameters + scheme.breakpoint_count)
    if is_scheme(arguments.model) or (scheme and scheme.is_divided):
        fit = replace(fit, model=PartitionScheme.from_partitions(fit.partitions))
    if arguments.per_site:
        from phyloem.history.column_counts import build_site_table

        report_progress(0.0, "Counting in each column")
        fit = replace(fit, per_site=build_site_table(fitted))
    if is_codon_model(fitted.parameters.models[0]):
        from phyloem.history.codon_counts import add_codon_counts

        fit = add_codon_counts(fit, fitted)
    if arguments.ancestors:
        from phyloem.history.ancestors import reconstruct_ancestors

        report_progress(0.0, "Reconstructing ancestors")
        fit = replace(fit, ancestors=reconstruct_ancestors(fitted, joint=arguments.ancestors == "joint"))
    if intervals or scheme:
        from phyloem.intervals.fit_intervals import add_intervals

        if has_profiles(fitted.parameters):
            fitted = replace(fitted, problem=restrict_for_intervals(fitted.problem, fitted.parameters))
        fit = add_intervals(fit, fitted, all_quantities=intervals, progress=report_progress)
        if is_snp_problem(fitted.parameters):
            fit = _allow_for_removed_columns(fit, fitted)
        if fitted.is_per_snp_column and "length_interval" in fit.branches[0]:
            fit = _set_snp_length_intervals(fit, fitted)
    if intervals and is_codon_model(fitted.parameters.models[0]):
        from phyloem.intervals.codon_intervals import add_codon_intervals

        fit = add_codon_intervals(fit, fitted)
    return fit


def _allow_for_removed_columns(fit: Fit, fitted: FittedTree) -> Fit:
    """Raise the upper limits so that they also cover the reversals in the constant columns that were removed."""
    assert fit.intervals
    counts, limits = fit.unsaturated_substitutions, fit.intervals
    if limits.hidden[1] is None or any(branch["saturated"] for branch in fit.branches):
        return fit
    removed_count = count_removed_substitutions(fitted.problem, fitted.parameters)
    # A reversal is two substitutions, so the removed count has about twice the variance per substitution.
    variance_ratio = 1 + 2 * removed_count / max(counts.hidden, removed_count / 10, 1e-9)
    increase = removed_count + max(limits.hidden[1] - counts.hidden, 0) * (variance_ratio**0.5 - 1)
    raised = {
        key: [low, None if high is None else math.ceil(10 * (high + increase)) / 10]
        for key in ("total", "hidden")
        for low, high in [limits[key]]
    }
    return replace(fit, intervals=Record(limits, **raised))


def _set_snp_length_intervals(fit: Fit, fitted: FittedTree) -> Fit:
    count_limits = np.nan_to_num(np.array([row["total_interval"] for row in fit.branches], float), nan=np.inf)
    variable_fraction = sum(likelihood.coverage[0, -1] for likelihood in fitted.problem.likelihoods) / fit.sites
    column_counts = np.array([row["sites"] for row in fit.branches]) / variable_fraction
    limits = compute_snp_length_limits(count_limits, column_counts).clip(0, MAX_BRANCH_LENGTH).tolist()
    branches = (
        Record(row, length_interval=[min(low, row["length"]), max(high, row["length"])])
        for row, (low, high) in zip(fit.branches, limits, strict=True)
    )
    return replace(fit, branches=tuple(branches))
