"""Plots of dated trees and traits, with matplotlib: divergence against date, and transitions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from phyloem.errors import PhyloemError
from phyloem.figures.colours import CATEGORY_COLOURS, INTERVAL_COLOUR, MARK_COLOUR, MUTED_COLOUR, TEXT_COLOUR
from phyloem.figures.plots import create_axes
from phyloem.figures.saving import NotebookFigure, escape_label, escape_labels
from phyloem.formats.dates import format_date
from phyloem.formats.ticks import compute_date_ticks
from phyloem.results.record import Record
from phyloem.results.time_tree import TimeTree

MAX_NAMED_OUTLIERS, MAX_PAIRS = 8, 12
_POINT_COLOUR = CATEGORY_COLOURS[0]


def plot_root_to_tip(result: Any) -> Figure:
    """Plot each dated sample's divergence from the root against its given date, with the fitted clock."""
    if not isinstance(result, TimeTree):
        raise PhyloemError("The root-to-tip plot needs the result of timetree, or its directory.")
    figure, axes = create_axes(6.4, 4.4)
    samples = [row for row in result.nodes if row.given_date]
    outliers = sorted((row for row in samples if row.outlier), key=lambda row: -abs(row.deviation))
    groups = (
        ([row for row in samples if not row.outlier], "o", _POINT_COLOUR, "samples"),
        (outliers, "X", MARK_COLOUR, "outliers"),
    )
    is_dense = len(samples) > 1000
    for rows, marker, colour, name in (group for group in groups if group[0]):
        dates, divergences = np.array([row.given_date for row in rows]), [row.divergence for row in rows]
        axes.hlines(divergences, dates[:, 0], dates[:, 1], colors=colour, linewidth=0.6, alpha=0.4, rasterized=is_dense)
        size, opacity = (40, 1.0) if rows is outliers else (5, 0.3) if is_dense else (18, 0.7)
        axes.scatter(
            dates.mean(1), divergences, size, colour, marker=marker, alpha=opacity, linewidths=0, zorder=3,
            clip_on=False, rasterized=is_dense, label=f"{name} ({len(rows):,})",
        )  # fmt: skip
    limits = np.array([result.root_date, max(row.given_date[1] for row in samples)])
    label = f"clock: {result.clock_rate:.2e} a year, from {format_date(result.root_date)}"
    axes.plot(limits, result.clock_rate * (limits - result.root_date), color=TEXT_COLOUR, linewidth=1.1, label=label)
    axes.plot(
        result.root_date_interval, [0, 0], color=INTERVAL_COLOUR, linewidth=6, solid_capstyle="butt", clip_on=False,
        label="root date (95%)",
    )  # fmt: skip
    _label_outliers(axes, outliers[:MAX_NAMED_OUTLIERS])
    axes.set(xlabel="Sampling date", ylabel=f"{result.length_unit.capitalize()} from the root", ylim=(0, None))
    _set_date_ticks(axes)
    figure.legend(loc="outside upper left", ncols=2, frameon=False, fontsize=9)
    return figure


def _label_outliers(axes: Axes, outliers: list[Record]) -> None:
    """Name each outlier on the side with more room, unless the name would overlap an earlier one."""
    (left, right), top = axes.get_xlim(), axes.get_ylim()[1]
    labelled_heights: list[float] = []
    for row, name in zip(outliers, escape_labels((row.node for row in outliers), 30), strict=True):
        date = sum(row.given_date) / 2
        if all(abs(row.divergence - height) > 0.04 * top for height in labelled_heights):
            labelled_heights.append(row.divergence)
            offset, alignment = (-6, "right") if date > (left + right) / 2 else (6, "left")
            axes.annotate(
                name, (date, row.divergence), (offset, 0), textcoords="offset points", ha=alignment, va="center",
                fontsize=7.5, color=MARK_COLOUR, bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
            )  # fmt: skip


def _set_date_ticks(axes: Axes, step_count: int = 6) -> None:
    ticks = compute_date_ticks(*axes.get_xlim(), step_count)
    axes.set_xticks([date for date, _ in ticks], [text for _, text in ticks])


def plot_transitions(result: Any) -> Figure:
    """Plot each trait's most frequent transitions and, on a dated tree, all its transitions in each period."""
    if not (traits := getattr(result, "traits", None)) or not hasattr(result, "tree"):
        raise PhyloemError("The plot of transitions needs the result of traits, or of timetree with `trait`.")
    column_count = 1 + (len(traits[0].periods) > 1)
    figure = NotebookFigure(figsize=(1.5 + 4 * column_count, 3.6 * len(traits)), layout="constrained")
    for trait, panels in zip(traits, figure.subplots(len(traits), column_count, squeeze=False), strict=True):
        _draw_pairs(panels[0], trait)
        if column_count > 1:
            _draw_periods(panels[1], trait)
        for axes in panels:
            axes.spines[["top", "right"]].set_visible(False)
    return figure


def _list_limits(counts: list[float], intervals: list[list[float | None]]) -> tuple[list[float], list[float]]:
    """An interval without an upper limit runs to the edge of the plot, at twice the largest count."""
    return [low or 0.0 for low, _ in intervals], [2 * max(counts) if high is None else high for _, high in intervals]


def _describe_intervals(trait: Record) -> str:
    return "no upper limit" if trait.total_interval[1] is None else "95% interval"


def _draw_pairs(axes: Axes, trait: Record) -> None:
    pairs = sorted(trait.transitions, key=lambda row: -row.expected)[:MAX_PAIRS]
    states = [row.state for row in trait.states]
    names = dict(zip(states, escape_labels(states, 18), strict=True))
    rows, counts = range(len(pairs)), [row.expected for row in pairs]
    axes.hlines(rows, *_list_limits(counts, [row.interval for row in pairs]), colors=INTERVAL_COLOUR, linewidth=6)
    axes.scatter(counts, rows, 22, _POINT_COLOUR, zorder=3, clip_on=False)
    axes.set_yticks(rows, [f"{names[row['from']]} \u2192 {names[row.to]}" for row in pairs], fontsize=8.5)
    axes.set(
        xlabel=f"Expected transitions ({_describe_intervals(trait)})", xlim=(0, None), ylim=(len(pairs) - 0.5, -0.5)
    )
    selection = f": the {len(pairs)} most frequent" * (len(pairs) < len(trait.transitions))
    axes.set_title(escape_label(trait.name, 24) + selection, fontsize=10)


def _draw_periods(axes: Axes, trait: Record) -> None:
    edges = [trait.periods[0].start, *(period.end for period in trait.periods)]
    counts = [period.total for period in trait.periods]
    lows, highs = _list_limits(counts, [period.total_interval for period in trait.periods])
    axes.stairs(highs, edges, baseline=lows, fill=True, color=INTERVAL_COLOUR, label=_describe_intervals(trait))
    axes.stairs(counts, edges, baseline=None, color=_POINT_COLOUR, linewidth=1.6, label="expected")
    axes.set(xlabel="Date", ylabel="Transitions in each period", ylim=(0, None))
    axes.set_title("All transitions over time", fontsize=10)
    axes.legend(frameon=False, fontsize=9, labelcolor=MUTED_COLOUR)
    _set_date_ticks(axes, 4)


OUTBREAK_PLOTS: dict[str, Callable[[Any], Figure]] = {"root-to-tip": plot_root_to_tip, "transitions": plot_transitions}
