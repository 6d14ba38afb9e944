"""The regularisation plot, inclusion probabilities and fitted curves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from phyloem.figures.colours import CATEGORY_COLOURS, UNSELECTED_COLOUR
from phyloem.figures.saving import NotebookFigure, escape_label
from phyloem.results.selection import RegularisationPath, Selection

MAX_PANEL_COUNT, MAX_BAR_COUNT = 24, 20  # the numbers of individuals and of effects that are drawn
COLOURS = CATEGORY_COLOURS[:8]  # a longer legend would hide the paths


def _create_panels(
    panel_count: int, column_count: int, width: float, height: float, **sharing: bool
) -> tuple[Figure, list[Axes]]:
    column_count = min(panel_count, column_count)
    row_count = -(-panel_count // column_count)
    figure = NotebookFigure(figsize=(width * column_count + 0.4, height * row_count + 0.4), layout="constrained")
    panels = list(figure.subplots(row_count, column_count, squeeze=False, **sharing).flat)  # type: ignore[call-overload]
    for index in range(panel_count, len(panels)):
        panels[index].remove()
        panels[index - column_count].tick_params(labelbottom=True)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels[:panel_count]


def _draw_coefficients(axes: Axes, path: RegularisationPath, parameter: int) -> None:
    coefficients, band = path.coefficients[:, parameter], path.thresholds[:, parameter]
    axes.fill_between(path.spikes, -band, band, color="#E8EEF4", linewidth=0)
    axes.plot(path.spikes, np.column_stack([band, -band]), color="#51606F", linewidth=0.8, linestyle="--")
    unselected = np.flatnonzero(~path.selected[parameter])
    # Beyond the largest few hundred, paths overlap.
    unselected = unselected[np.argsort(-np.abs(coefficients[:, unselected]).max(0))[:300]]
    lines = [np.column_stack([path.spikes, coefficients[:, candidate]]) for candidate in unselected]
    axes.add_collection(LineCollection(lines, colors=UNSELECTED_COLOUR, linewidths=0.5))
    selected = sorted(np.flatnonzero(path.selected[parameter]), key=lambda candidate: -coefficients[0, candidate])
    handles = [
        axes.plot(path.spikes, coefficients[:, candidate], color=COLOURS[number % len(COLOURS)], linewidth=1.8)[0]
        for number, candidate in enumerate(selected)
    ]
    if handles:
        names = [escape_label(path.candidates[candidate]) for candidate in selected[: len(COLOURS)]]
        axes.legend(handles[: len(names)], names, fontsize=8, loc="best", framealpha=0.85, edgecolor="none")
    axis_limit = 1.15 * max(np.abs(coefficients).max(), band.min(), 1e-300)
    axes.set(ylim=(-axis_limit, axis_limit), title=escape_label(path.parameters[parameter]), ylabel="Effect")


def draw_regularisation_figure(path: RegularisationPath, *, unit: str = "Effect per SD of the covariate") -> Figure:
    """A panel of coefficients for each parameter, with the selection band, and one of eBIC."""
    panel_count = len(path.parameters) + 1
    figure, panels = _create_panels(panel_count, 2 if panel_count == 4 else 3, 4.2, 3.4)
    for parameter, axes in enumerate(panels[:-1]):
        _draw_coefficients(axes, path, parameter)
        axes.set_ylabel(unit)
    score_axes, best_index = panels[-1], int(np.argmin(path.ebic))
    score_axes.plot(path.spikes, np.where(np.isfinite(path.ebic), path.ebic, np.nan), "o-", color="#333333", ms=3, lw=1)
    score_axes.axhline(path.best_ebic, color=COLOURS[1], linewidth=0.8, linestyle=":", label="chosen model")
    if np.isfinite(path.ebic[best_index]):
        score_axes.plot(
            path.spikes[best_index], path.ebic[best_index], "o", color=COLOURS[1], label="minimum on the path"
        )
    score_axes.legend(fontsize=8, frameon=False)
    score_axes.set(title="Refitted supports", ylabel="eBIC")
    score_axes.ticklabel_format(axis="y", useOffset=False)
    for axes in panels:
        axes.axvline(path.spikes[best_index], color=COLOURS[1], linewidth=0.6, alpha=0.5)
        axes.set(xscale="log", xlim=(path.spikes.min() / 1.2, path.spikes.max() * 1.2), xlabel="Spike variance")
    return figure


def _draw_inclusion_figure(result: Selection) -> Figure:
    """The most probable effects of the method "marginal"."""
    records = result.inclusion[:MAX_BAR_COUNT]
    figure, (axes,) = _create_panels(1, 1, 6, 1 + 0.28 * max(len(records), 2))
    values = [record["probability"] for record in records]
    selected = {(record["parameter"], record["covariate"]) for record in result.selected}
    colours = [
        COLOURS[0] if (record["parameter"], record["covariate"]) in selected else UNSELECTED_COLOUR
        for record in records
    ]
    axes.barh(range(len(values)), values, color=colours)
    axes.set_yticks(
        range(len(values)), [f"{escape_label(record['covariate'])} on {record['parameter']}" for record in records]
    )
    axes.axvline(0.5, color="#333333", linewidth=0.8, linestyle="--")
    axes.set(xlim=(0, 1), ylim=(max(len(values), 1) - 0.4, -0.6), xlabel="Posterior inclusion probability")
    if not values:
        axes.set_title("No effect reaches 0.01")
    return figure


def selection_figure(result: Selection) -> Figure:
    """The regularisation plot, or the inclusion probabilities; for a fit without candidates, the curves."""
    if result.path:
        return draw_regularisation_figure(result.path)
    return _draw_inclusion_figure(result) if result.method else curves_figure(result)


def curves_figure(result: Selection) -> Figure:
    """A panel for each individual, or for 24 spread evenly over the range of mean responses."""
    curves, individual_count = result.curves, len(result.individuals)
    shown_indices = np.arange(individual_count)
    if individual_count > MAX_PANEL_COUNT:
        ranked = np.argsort(np.bincount(curves.owner, curves.response) / np.bincount(curves.owner))
        shown_indices = ranked[np.linspace(0, individual_count - 1, MAX_PANEL_COUNT).round().astype(int)]
    figure, panels = _create_panels(
        len(shown_indices), 4 if 6 < individual_count <= 16 else 6, 2.1, 1.9, sharex=True, sharey=True
    )
    styles: list[dict] = [
        {"color": "#222222", "marker": "o", "markersize": 2.5, "linestyle": "", "zorder": 3},
        {"color": COLOURS[0], "linewidth": 1.5},
        {"color": UNSELECTED_COLOUR, "linewidth": 1, "linestyle": "--"},
    ]
    for axes, individual in zip(panels, shown_indices, strict=True):
        is_individual = curves.owner == individual
        axes.plot(curves.time[is_individual], curves.response[is_individual], **styles[0])
        axes.plot(curves.grid, curves.individual[individual], **styles[1])
        axes.plot(curves.grid, curves.population[individual], **styles[2])
        axes.set_title(escape_label(curves.names[individual]), fontsize=9, pad=2)
        axes.tick_params(labelsize=8)
    low, high = curves.response.min(), curves.response.max()
    panels[0].set_ylim(low - 0.08 * (high - low), high + 0.12 * (high - low))
    figure.supxlabel(escape_label(curves.time_name), fontsize=10)
    figure.supylabel(escape_label(curves.response_name), fontsize=10)
    figure.legend(
        [Line2D([], [], **style) for style in styles],
        ["measured", "individual", "population"],
        title=f"{MAX_PANEL_COUNT} of {individual_count} individuals" if individual_count > MAX_PANEL_COUNT else None,
        loc="outside upper center",
        ncols=3,
        fontsize=9,
        frameon=False,
    )
    return figure
