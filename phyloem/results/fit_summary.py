"""The text that `phyloem fit` prints."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from phyloem.results.by_type import SUBSTITUTION_CLASSES
from phyloem.results.codon_summary import build_codon_count_rows, build_codon_model_rows
from phyloem.results.record import Record
from phyloem.results.saturation import MIN_SUBSTITUTIONS, compute_hidden_share
from phyloem.results.summary import format_columns
from phyloem.results.support_summary import format_weak_branches
from phyloem.sequences.alphabet import DNA
from phyloem.sequences.multistate import is_multistate
from phyloem.substitution.model import Model

if TYPE_CHECKING:
    from phyloem.results.fit import Fit

MAX_SUMMARY_ROWS = 8
_UNROOTED_MUTATIONS_NOTE = "The tree is unrooted, so a mutation such as A123G may have happened in the other direction."
# Below this hidden share, the summary and the figure's title lead with mutations.
NEGLIGIBLE_HIDDEN_SHARE = 0.01


def summarise_fit(fit: "Fit") -> str:
    convergence_text = "converged" if fit.converged else f"not converged: {fit.stopped}"
    saturated = [branch["node"] for branch in fit.branches if branch["saturated"]]
    branches_without_data = [branch["node"] for branch in fit.branches if not branch["sites"]]
    rows = [
        ("Alignment", f"{fit.sequences:,} sequences, {fit.sites:,} sites"),
        *(
            [("", f"{fit.informative_sites:,} informative sites, {fit.missing_share:.1%} gaps or unknown residues")]
            if fit.missing_share is not None
            else []
        ),
        *(
            _build_model_rows(fit.model, (fit.intervals or Record()).get("model", {}))
            if isinstance(fit.model, Model)
            else _build_scheme_rows(fit)
        ),
        *([("At a bound", format_names(fit.at_bounds))] if fit.at_bounds else []),
        ("Log-likelihood", f"{fit.log_likelihood:.3f} ({convergence_text})"),
        ("AIC, BIC", f"{fit.aic:.2f}, {fit.bic:.2f} ({fit.parameters:,} parameters)"),
        ("Tree length", f"{fit.tree_length:.5g} {fit.length_unit}, {'rooted' if fit.rooted else 'unrooted'}"),
        ("Substitutions", format_counts(fit.unsaturated_substitutions)),
        *build_codon_count_rows(fit.unsaturated_substitutions),
        *_build_history_rows(fit),
        *([("Saturated", f"{format_names(saturated)} (left out of these totals)")] if saturated else []),
        *([("No data", format_names(branches_without_data))] if branches_without_data else []),
    ]
    tables = [
        format_columns(rows),
        fit.mutations.format_summary() if fit.mutations else "",
        _UNROOTED_MUTATIONS_NOTE if fit.mutations and not fit.rooted else "",
        _format_partition_table(fit),
        _format_sensitivity_table(fit),
        _format_branch_table(fit),
        format_weak_branches(fit),
    ]
    return "\n\n".join(filter(None, tables))


def _build_history_rows(fit: "Fit") -> list[tuple[str, str]]:
    rows = []
    if fit.intervals:
        rows.append(
            ("95% intervals", ", ".join(f"{format_interval(fit.intervals[key])} {key}" for key in ("total", "hidden")))
        )
    if "transitions" in fit.substitutions_by_type:
        unsaturated_branches = [branch for branch in fit.branches if not branch["saturated"]]
        transitions, transversions, at_to_gc, gc_to_at = (
            sum(branch[key] for branch in unsaturated_branches) for key in SUBSTITUTION_CLASSES
        )
        rows.append(("By type", f"{transitions:,.1f} transitions, {transversions:,.1f} transversions"))
        rows.append(("", f"{at_to_gc:,.1f} AT to GC, {gc_to_at:,.1f} GC to AT (directions depend on the root)"))
    verdict = fit.saturation
    lines = textwrap.wrap(f"{verdict.verdict}: {verdict.text}", 72)
    return rows + [("" if index else "Saturation", line) for index, line in enumerate(lines)]


def format_interval(interval: Sequence[float | None], spec: str = "") -> str:
    low, high = interval
    spec = spec or (",.1f" if high is not None and high < 100 else ",.0f")
    return f"at least {low:{spec}}" if high is None else f"{low:{spec}} to {high:{spec}}"


def _build_scheme_rows(fit: "Fit") -> list[tuple[str, str]]:
    rows = [("Model", fit.format_model_name())]
    if fit.model and fit.settings.get("automatic_model"):
        rows.append(("Codon positions", "were found in the data, and fit better with a model each"))
    return rows


def _format_sensitivity_table(fit: "Fit") -> str:
    rows = [
        (row.name, f"{row.bic - fit.model_sensitivity[0].bic:+,.1f}", f"{row.total:,.1f}", f"{row.hidden:,.1f}")
        for row in fit.model_sensitivity[:MAX_SUMMARY_ROWS]
    ]
    return format_columns([("Counts by model", "BIC", "total", "hidden"), *rows], "<>>>") if rows else ""


def _build_model_rows(model: Model, intervals: Mapping[str, Any]) -> list[tuple[str, str]]:
    rows = [("Model", model.name), *build_codon_model_rows(model)]
    interval_texts = {
        key: f" (95%: {format_interval(intervals[key], '.3g')})"
        for key in ("invariant", "gamma_shape")
        if key in intervals
    }
    if model.alphabet == DNA:
        rows.append(("Rates (mean 1)", "  ".join(f"{pair} {rate:.3f}" for pair, rate in model.rates.items())))
    if model.alphabet == DNA or is_multistate(model.alphabet):
        frequencies = zip(model.alphabet.states, model.frequencies, strict=True)
        rows.append(("Frequencies", "  ".join(f"{state} {frequency:.3f}" for state, frequency in frequencies)))
    if model.invariant is not None:
        rows.append(("Invariant sites", f"{model.invariant:.3f}" + interval_texts.get("invariant", "")))
    if model.gamma_shape is not None:
        rows.append(("Gamma shape", f"{model.gamma_shape:.4g}" + interval_texts.get("gamma_shape", "")))
    elif model.rate_heterogeneity:
        categories = zip(model.category_rates, model.category_weights, strict=True)
        rows.append(("Site rates", "  ".join(f"{rate:.3g} ({weight:.1%})" for rate, weight in categories)))
    return rows


def format_counts(counts: Mapping[str, float]) -> str:
    share = f" ({compute_hidden_share(counts):.0%})" if counts["total"] >= MIN_SUBSTITUTIONS else ""
    return f"{counts['total']:,.1f} expected: {counts['visible']:,.1f} visible, {counts['hidden']:,.1f} hidden{share}"


def format_names(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_SUMMARY_ROWS]) + (
        f" and {len(names) - MAX_SUMMARY_ROWS} more" if len(names) > MAX_SUMMARY_ROWS else ""
    )


def _format_partition_table(fit: "Fit") -> str:
    rows = [
        (partition.name, partition.model.name, f"{partition.sites:,}", f"{partition.rate:.3f}")
        + tuple(f"{partition.unsaturated_substitutions[key]:,.1f}" for key in ("total", "visible", "hidden"))
        + (partition.saturation.verdict,)
        for partition in fit.partitions
    ]
    header = "Partition", "model", "sites", "rate", "total", "visible", "hidden", "saturation"
    return format_columns([header, *rows], "<<>>>>>") if rows else ""


def has_negligible_hidden_share(fit: "Fit") -> bool:
    counts = fit.unsaturated_substitutions
    return counts.hidden < NEGLIGIBLE_HIDDEN_SHARE * counts.total


def _format_branch_table(fit: "Fit") -> str:
    measured_branches = [branch for branch in fit.branches if branch["sites"] and not branch["saturated"]]
    sort_key, title = ("total", "Most mutations") if has_negligible_hidden_share(fit) else ("hidden", "Most hidden")
    top_branches = sorted(measured_branches, key=lambda branch: -branch[sort_key])[:MAX_SUMMARY_ROWS]
    rows = [
        (branch["node"], f"{branch['length']:.4g}", *(f"{branch[key]:,.1f}" for key in ("total", "visible", "hidden")))
        for branch in top_branches
    ]
    header = [
        title if len(measured_branches) > MAX_SUMMARY_ROWS else "Branch",
        "length",
        "total",
        "visible",
        "hidden",
    ]
    if top_branches and "hidden_interval" in top_branches[0]:
        header.append("hidden, 95%")
        rows = [
            (*row, format_interval(branch["hidden_interval"])) for row, branch in zip(rows, top_branches, strict=True)
        ]
    return format_columns([header, *rows], "<>>>>>") if rows else ""
