"""From a fit and the dates of its samples to a dated tree."""

from dataclasses import replace
from functools import partial

import numpy as np

from phyloem.callbacks import Progress
from phyloem.dating.clock_tree import Array, build_clock_tree
from phyloem.dating.outliers import find_outliers
from phyloem.dating.regression import ClockRegression
from phyloem.dating.sampler import ClockSampler
from phyloem.dating.screening import build_regression, fit_regression
from phyloem.dating.summary import QUANTILES, build_rooted_tree, map_branches, summarise_dates
from phyloem.errors import PhyloemError
from phyloem.results.fit import Fit
from phyloem.results.fit_summary import format_names
from phyloem.results.record import build_records
from phyloem.results.time_tree import TimeTree
from phyloem.trees.clades import compute_depths

SIGNAL_LEVEL = 0.05
MIN_DATED_SAMPLES = 4
MIN_EFFECTIVE_SIZE = 30
_RATE_REMEDY = "Add samples from other dates, or set `clock_rate` from a published estimate."


def check_dates(date_ranges: Array, *, has_rate: bool) -> None:
    """Raise if `date_ranges`, with NaN for undated samples, cannot determine a time tree."""
    ranges = date_ranges[~np.isnan(date_ranges[:, 0])]
    if len(date_ranges) < 3:
        raise PhyloemError(f"A time tree requires at least 3 sequences; the alignment has {len(date_ranges)}.")
    if len(ranges) < (minimum := 2 if has_rate else MIN_DATED_SAMPLES):
        remedy = "Add dates." if has_rate else _RATE_REMEDY
        raise PhyloemError(f"Only {len(ranges)} sample(s) have a date; at least {minimum} are required. {remedy}")
    if not has_rate and ranges[:, 0].max() <= ranges[:, 1].min() and np.ptp(ranges.mean(1)) < np.ptp(ranges) / 2 + 1e-9:
        raise PhyloemError(f"There is no temporal signal: all samples may have the same date. {_RATE_REMEDY}")


def estimate_time_tree(
    fit: Fit,
    date_ranges: Array,
    *,
    clock: str,
    clock_rate: float | None,
    clock_rate_sd: float | None,
    keep_root: bool,
    keep_outliers: bool,
    fix_topology: bool,
    collapse: bool,
    seed: int,
    progress: Progress,
) -> TimeTree:
    """Date `fit.tree`. `date_ranges` has a row for each of its tips, with NaN where the date is missing.

    collapse : omit the inner branches without a substitution from the result
    """
    check_dates(date_ranges, has_rate=clock_rate is not None)
    progress(0.0, "Finding the root")
    reference_date = float(np.nanmedian(date_ranges))  # keeps the precision of short durations
    relative_ranges = date_ranges - reference_date
    clock_tree = build_clock_tree(
        fit.tree,
        *compute_effective_counts(fit),
        np.nan_to_num(relative_ranges[:, 0], nan=np.inf),
        fix_topology=fix_topology,
        keep_root=keep_root,
    )
    regression = build_regression(clock_tree, relative_ranges, clock_rate)
    create_sampler = partial(
        ClockSampler, date_ranges=relative_ranges, clock=clock, rate_sd=clock_rate_sd, keep_root=keep_root, seed=seed
    )
    tip_deviations = np.zeros(clock_tree.tip_count)
    if not keep_outliers:
        tip_deviations = find_outliers(regression, relative_ranges, create_sampler, keep_root)
    is_outlier_tip = tip_deviations != 0
    regression, p_value = fit_regression(replace(regression, is_used=regression.is_used & ~is_outlier_tip), keep_root)
    if clock_rate is None:
        _check_temporal_signal(regression, p_value, fit)
    sampler = create_sampler(regression)
    sampler.burn_in(progress)
    samples = sampler.sample(progress)

    branch_ids, frequencies = np.unique(samples.root_branch_ids, return_counts=True)
    tree, origins = build_rooted_tree(
        fit, -1 if keep_root else int(branch_ids[frequencies.argmax()]), collapse=collapse
    )
    tip_indices = np.searchsorted(fit.tree.tips, [origins[tip] or 0 for tip in tree.tips.tolist()])
    dates = summarise_dates(tree, tip_indices, samples) + reference_date
    tree = replace(tree, lengths=np.r_[np.nan, (dates[1:, 0] - dates[tree.parents[1:], 0]).clip(0)])
    lengths, mutations = map_branches(fit, tree, origins)
    given_dates, is_outlier = np.full((tree.n_nodes, 2), np.nan), np.zeros(tree.n_nodes, bool)
    given_dates[tree.tips], is_outlier[tree.tips] = date_ranges[tip_indices], is_outlier_tip[tip_indices]
    deviations = np.zeros(tree.n_nodes)
    deviations[tree.tips] = tip_deviations[tip_indices].round(2)
    nodes = build_records(
        {
            "node": tree.names,
            "parent": [None, *(tree.names[parent] for parent in tree.parents[1:].tolist())],
            "date": dates[:, 0].tolist(),
            "date_interval": dates[:, 1:].tolist(),
            "divergence": compute_depths(replace(tree, lengths=lengths)),
            "given_date": [None if np.isnan(low) else [low, high] for low, high in given_dates.tolist()],
            "outlier": is_outlier.tolist(),
            "deviation": np.where(is_outlier, deviations.astype(object), None).tolist(),  # type: ignore[call-overload]
            "mutations": mutations,
        }
    )
    rate, *rate_interval = np.quantile(samples.rates, QUANTILES).tolist()
    if clock_rate is not None and not clock_rate_sd:
        rate, rate_interval = clock_rate, [clock_rate, clock_rate]
    rate_variation, *variation_interval = np.quantile(samples.rate_variations, QUANTILES).tolist()
    relaxed_probability, effective_size = float((samples.rate_variations > 0).mean()), samples.compute_effective_size()
    outliers, warnings = tuple(node["node"] for node in nodes if node["outlier"]), fit.warnings
    if outliers:
        warnings += (
            f"The dates of {len(outliers):,} sample(s) contradict their sequences, and were replaced by estimates: "
            f"{format_names(outliers)}. Check them, or set `keep_outliers`.",
        )
    if effective_size < MIN_EFFECTIVE_SIZE:
        warnings += (
            f"The sampler mixed slowly (effective sample size {effective_size:.0f}), so the intervals are "
            "approximate. Compare a run with another `seed`.",
        )
    return TimeTree(
        sequences=fit.sequences,
        sites=fit.sites,
        model=fit.format_model_name(),
        length_unit=fit.length_unit,
        clock="relaxed" if relaxed_probability > 0.5 else "strict",
        relaxed_probability=relaxed_probability,
        clock_rate=rate,
        clock_rate_interval=rate_interval,
        rate_variation=rate_variation,
        rate_variation_interval=variation_interval,
        root_date=nodes[0]["date"],
        root_date_interval=nodes[0]["date_interval"],
        root_probability=None if keep_root else float(frequencies.max() / frequencies.sum()),
        temporal_signal_p_value=p_value if clock_rate is None else None,
        effective_sample_size=round(effective_size),
        outliers=outliers,
        tree=tree,
        nodes=nodes,
        warnings=warnings,
    )


def compute_effective_counts(fit: Fit) -> tuple[Array, Array]:
    """Return for each node a Poisson count and a number of sites that are as informative as its branch's length.

    Hidden substitutions make a length less certain than a count. With exponentially distributed site rates, the
    information falls by the cube of the visible fraction, which is also close for other distributions.
    """
    keys = "length", "sites", "total", "visible"
    lengths, sites, totals, visible = np.array([[0.0] * 4, *([row[key] for key in keys] for row in fit.branches)]).T
    if totals.sum() < 0.5:
        return np.zeros(len(sites)), sites.clip(1e-3)
    sites = sites * totals.sum() / (lengths @ sites)  # lengths may be per SNP column
    weights = (((visible + 1) / (totals + 1)) ** 3 / (1 - visible / (sites + 1)).clip(0.05)).clip(max=1)
    return lengths * sites * weights, (sites * weights).clip(1e-3)


def _check_temporal_signal(regression: ClockRegression, p_value: float, fit: Fit) -> None:
    if p_value > SIGNAL_LEVEL:
        span = np.ptp(regression.dates[regression.is_used])
        raise PhyloemError(
            "There is no temporal signal, so no rate can be estimated: later samples are not detectably further from "
            f"the root, wherever it is placed (p = {p_value:.2g}; {SIGNAL_LEVEL} is required). The "
            f"dates span {span:.3g} years, and the tree has {fit.substitutions['total']:,.0f} substitutions. "
            f"Check that the dates belong to these samples. {_RATE_REMEDY}"
        )
