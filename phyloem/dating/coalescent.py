"""The prior on dates: a coalescent whose population size changes exponentially between several knots.

The two oldest lineages often come from separate populations, so the size may also be far greater before the second
oldest node. Time is divided into bins, each with its total lineage time. Moving a node then costs only the bins that
it crosses.
"""

import math
from typing import NamedTuple

import numpy as np

from phyloem.dating.clock_tree import Array, Indices
from phyloem.jit import lean_kernel, lean_subroutine

QUANTILE_BIN_COUNT, UNIFORM_BIN_COUNT = 48, 32
# Beyond the tree, bin boundaries are at these multiples of its height.
_TAIL_OFFSETS = np.geomspace(1.03, 1000, 40) - 1
MIN_KNOT_COUNT, MAX_KNOT_COUNT, TIPS_PER_KNOT = 4, 16, 12


class Coalescent(NamedTuple):
    """A size is the effective population size x the generation time, in years.

    boundaries : (n_bins + 1,) increasing dates
    weights : (n_knots + 1, n_bins) the weight of each of `coefficients` in each bin's log size
    knot_gaps : (n_knots - 1,) the time between knots, as a fraction of that between the first and the last
    coefficients : (n_knots + 1,) the log size at each knot, then the excess log size before the second oldest node
    log_sizes, inverse_sizes : (n_bins,)
    """

    boundaries: Array
    weights: Array
    knot_gaps: Array
    coefficients: Array
    log_sizes: Array
    inverse_sizes: Array


class Lineages(NamedTuple):
    """dates, bins : for each node, the tips first
    durations : (n_bins,) the time that all lineages together spend in each bin
    """

    dates: Array
    bins: Indices
    durations: Array


def build_coalescent(dates: Array, max_date: float, previous: Coalescent | None) -> tuple[Coalescent, Lineages]:
    """Return bins and knots that suit `dates`, with the sizes of `previous`, or else a constant estimate."""
    tip_count, root_date, last_date = (len(dates) + 1) // 2, dates[-1], dates.max()
    height, inner_dates = last_date - root_date, np.sort(dates[tip_count:])
    boundaries = np.unique(
        np.r_[
            root_date - height * _TAIL_OFFSETS,
            inner_dates[1],
            np.quantile(dates, np.linspace(0, 1, QUANTILE_BIN_COUNT + 1)),
            np.linspace(root_date, last_date, UNIFORM_BIN_COUNT + 1),
            np.linspace(last_date, max(max_date, last_date) + 0.01 * height, 8),
        ]
    )
    boundaries = boundaries[np.r_[True, np.diff(boundaries) > 1e-7 * height]]
    midpoints = (boundaries[1:] + boundaries[:-1]) / 2
    # Knots are evenly spaced in the mean of two measures: the fraction of the nodes, and the fraction of the time.
    inner_dates[-1] += 1e-7 * height
    span, knot_count = inner_dates[-1] - root_date, np.clip(tip_count // TIPS_PER_KNOT, MIN_KNOT_COUNT, MAX_KNOT_COUNT)
    positions = (np.linspace(0, 1, len(inner_dates)) + (inner_dates - root_date) / span) / 2
    knots = np.interp(np.linspace(0, 1, knot_count), positions, inner_dates)
    weights = np.array([*(np.interp(midpoints, knots, row) for row in np.eye(knot_count)), midpoints < inner_dates[1]])
    gaps, bin_count = (np.diff(knots) / span).clip(1e-3), len(midpoints)
    coalescent = Coalescent(boundaries, weights, gaps, np.zeros(len(weights)), np.zeros(bin_count), np.ones(bin_count))
    lineages = Lineages(dates.copy(), np.searchsorted(boundaries, dates, "right") - 1, np.zeros(bin_count))
    tabulate_lineages(coalescent, lineages, np.zeros(bin_count))
    if previous is None:
        coalescent.coefficients[:-1] = math.log(compute_intensity(coalescent, lineages) / len(inner_dates))
    else:
        log_sizes = previous.coefficients[:-1] @ previous.weights[:-1]
        coalescent.coefficients[:] = *np.interp(knots, previous.boundaries[:-1], log_sizes), previous.coefficients[-1]
    coalescent.log_sizes[:] = coalescent.coefficients @ weights
    coalescent.inverse_sizes[:] = np.exp(-coalescent.log_sizes)
    return coalescent, lineages


@lean_subroutine
def compute_pair_time(duration: float, width: float) -> float:
    """Return the integral of k (k - 1) / 2 over a bin, where k takes the two integers around its mean."""
    lineage_count = float(int(duration / width))
    return lineage_count * (duration - (lineage_count + 1) * width / 2)


@lean_kernel
def tabulate_lineages(coalescent: Coalescent, lineages: Lineages, count_changes: Array) -> None:
    """Recompute `lineages.bins`, starting from their present values, and `durations`. `count_changes` is scratch."""
    boundaries, dates, bins, durations = coalescent.boundaries, lineages.dates, lineages.bins, lineages.durations
    for index in range(len(durations)):
        durations[index] = count_changes[index] = 0.0
    for node in range(len(dates)):
        index, sign = bins[node], 1.0 if 2 * node > len(dates) else -1.0
        while dates[node] < boundaries[index]:
            index -= 1
        while dates[node] >= boundaries[index + 1]:
            index += 1
        bins[node] = index
        count_changes[index] += sign
        durations[index] += sign * (boundaries[index + 1] - dates[node])
    lineage_count = 1.0
    for index in range(len(durations)):
        durations[index] += lineage_count * (boundaries[index + 1] - boundaries[index])
        lineage_count += count_changes[index]


@lean_kernel
def compute_intensity(coalescent: Coalescent, lineages: Lineages) -> float:
    """Return the integral of the rate of coalescence."""
    total = 0.0
    for index in range(len(lineages.durations)):
        width = coalescent.boundaries[index + 1] - coalescent.boundaries[index]
        total += compute_pair_time(lineages.durations[index], width) * coalescent.inverse_sizes[index]
    return total


@lean_subroutine
def scale_sizes(coalescent: Coalescent, log_factor: float) -> None:
    factor = math.exp(-log_factor)
    for knot in range(len(coalescent.coefficients) - 1):
        coalescent.coefficients[knot] += log_factor
    for index in range(len(coalescent.log_sizes)):
        coalescent.log_sizes[index] += log_factor
        coalescent.inverse_sizes[index] *= factor


@lean_subroutine
def shift_node(coalescent: Coalescent, lineages: Lineages, node: int, date: float, should_apply: bool) -> float:
    """Return the change in the log prior if `node` moves to `date`, and move it if `should_apply`."""
    boundaries, index, position = coalescent.boundaries, lineages.bins[node], lineages.dates[node]
    is_inner, first_index, change = 2 * node > len(lineages.dates), index, 0.0
    while True:
        start, end, duration = boundaries[index], boundaries[index + 1], lineages.durations[index]
        next_position = min(max(date, start), end)
        new_duration = duration + (position - next_position if is_inner else next_position - position)
        if should_apply:
            lineages.durations[index] = new_duration
        else:
            pair_time_change = compute_pair_time(new_duration, end - start) - compute_pair_time(duration, end - start)
            change -= pair_time_change * coalescent.inverse_sizes[index]
        if start <= date < end:
            break
        index, position = index + (1 if date >= end else -1), next_position
    if should_apply:
        lineages.dates[node], lineages.bins[node] = date, index
    elif is_inner:
        change += coalescent.log_sizes[first_index] - coalescent.log_sizes[index]
    return change
