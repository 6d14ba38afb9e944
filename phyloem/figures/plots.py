"""Plots of a fit, with matplotlib: saturation, the rate matrix, and substitutions along the alignment."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.figures.colours import (
    CATEGORY_COLOURS,
    GRADIENT_STOPS,
    HIDDEN_COLOUR,
    MUTED_COLOUR,
    TEXT_COLOUR,
    VISIBLE_COLOUR,
)
from phyloem.figures.saving import NotebookFigure, escape_labels
from phyloem.results.fit import Fit
from phyloem.results.saturation import MIN_SUBSTITUTIONS, compute_hidden_share
from phyloem.substitution.model import Model

MAX_MATRICES, MAX_WINDOWS = 12, 300


def create_axes(width: float, height: float) -> tuple[NotebookFigure, Axes]:
    figure = NotebookFigure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def compute_expected_differences(fit: Fit, lengths: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the expected fraction of sites at which a branch's ends differ, for each of `lengths`."""
    partitions = [(partition.model, partition.rate, partition.sites) for partition in fit.partitions]
    if isinstance(fit.model, Model):
        partitions = [(fit.model, 1.0, 1)]
    difference_counts = np.zeros(len(lengths))
    for model, rate, sites in partitions:
        components = model.components
        matrix_index = [0] * len(components.rates) if components.matrix_index is None else components.matrix_index[:, 0]
        roots = np.broadcast_to(components.root, (len(components.rates), components.root.shape[-1]))
        eigensystem = components.eigensystem
        eigenvalues = np.atleast_2d(eigensystem.eigenvalues)[matrix_index]
        # P(t)[i, i] is the sum over k of U[i, k] U^-1[k, i] exp(eigenvalues[k] t).
        diagonals = eigensystem.eigenvectors * np.swapaxes(eigensystem.inverse_eigenvectors, -1, -2)
        amplitudes = np.einsum("ci,cik->ck", roots, diagonals.reshape(-1, *diagonals.shape[-2:])[matrix_index])
        exponents = rate * lengths[:, None, None] * components.rates[:, None] * eigenvalues
        difference_counts -= sites * (np.expm1(exponents) * amplitudes).sum(-1) @ components.weights
    return difference_counts / sum(sites for *_, sites in partitions)


def plot_saturation(fit: Fit) -> Figure:
    """Plot each branch's visible differences against its substitutions; the gap to the diagonal is hidden."""
    figure, axes = create_axes(5.6, 4.2)
    usable = [branch for branch in fit.branches if branch["total"] >= MIN_SUBSTITUTIONS and not branch["saturated"]]
    total, visible = (np.array([branch[key] / branch["sites"] for branch in usable]) for key in ("total", "visible"))
    x_limit = 1.08 * total.max(initial=0) or 1.0
    lengths = np.linspace(0, x_limit, 100)
    curve = compute_expected_differences(fit, lengths)
    axes.plot([0, x_limit], [0, x_limit], color=MUTED_COLOUR, linewidth=0.9, linestyle="--", label="nothing hidden")
    # Under +ASC the curve includes the unobserved constant columns, and the counts exclude them.
    if not any(model.ascertained for model in fit.models):
        axes.plot(lengths, curve, color=TEXT_COLOUR, linewidth=1.1, label="expected under the model")
    shares = [100 * compute_hidden_share(branch) for branch in usable]
    points = axes.scatter(
        total, visible, s=30 if len(usable) < 200 else 10, c=shares, vmin=0, vmax=max([1.0, *shares]), zorder=3,
        cmap=LinearSegmentedColormap.from_list("hidden", GRADIENT_STOPS), linewidths=0, rasterized=len(usable) > 1000,
        clip_on=False,
    )  # fmt: skip
    figure.colorbar(points, label="Hidden share of substitutions (%)", aspect=30).outline.set_visible(False)  # type: ignore[operator]
    saturated = sum(branch["saturated"] for branch in fit.branches)
    axes.set_title("One point for each branch" + f" ({saturated} saturated left out)" * bool(saturated), fontsize=10)
    axes.set(
        xlabel=f"Expected {fit.length_unit}",
        ylabel=f"Visible differences {fit.length_unit.removeprefix('substitutions ')}",
        xlim=(0, x_limit),
    )
    axes.set_ylim(0, min(x_limit, 1.4 * max(curve[-1], visible.max(initial=0))))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.legend(frameon=False, fontsize=9, loc="lower right")
    return figure


def _list_models(fit: Fit) -> list[tuple[str, Model]]:
    if isinstance(fit.model, Model):
        return [(fit.model.name, fit.model)]
    names = escape_labels((partition.name for partition in fit.partitions), 22)
    return [
        (f"{name}\n{partition.model.name}", partition.model)
        for name, partition in zip(names, fit.partitions, strict=True)
    ]


def _average_rate_matrix(model: Model) -> NDArray[np.float64]:
    """Return `model.Q`, averaged over the dN/dS classes of a codon model that has several."""
    return model.Q if model.Q.ndim == 2 else np.average(model.Q, 0, model.mixture.weights)


def plot_rates(fit: Fit) -> Figure:
    """Plot the rate matrix Q, or one for each partition on a shared colour scale."""
    models = _list_models(fit)[:MAX_MATRICES]
    column_count = min(len(models), 3 if len(models) != 4 else 2)
    row_count = -(-len(models) // column_count)
    panel_size = (3.8 if len(models) == 1 else 2.5) * (
        1.3 if any(len(model.frequencies) > 4 for _, model in models) else 1
    )
    figure = NotebookFigure(figsize=(panel_size * column_count + 1, panel_size * row_count + 0.4), layout="compressed")
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(len(models))]
    matrices = [
        np.ma.masked_array(_average_rate_matrix(model), np.eye(len(model.frequencies), dtype=bool))
        for _, model in models
    ]
    max_rate = max(matrix.max() for matrix in matrices)
    for axes, (title, model), matrix in zip(panels, models, matrices, strict=True):
        states, is_small = list(model.alphabet.states), len(matrix) == 4
        mesh = axes.pcolormesh(matrix, cmap="Blues", vmin=0, vmax=max_rate, edgecolors="white", linewidth=0.5)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(
                np.arange(len(states)) + 0.5, states, fontsize=10 if is_small else 7 if len(states) <= 20 else 4
            )
        axes.set(aspect=1, ylim=(len(states), 0), xlabel="To", ylabel="From")
        axes.set_title(title, fontsize=10)
        axes.tick_params(length=0)
        axes.tick_params("x", labelrotation=90 * (len(states[0]) > 1))
        axes.spines[:].set_visible(False)
        for (start, end), rate in np.ndenumerate(model.Q if is_small else np.empty((0, 0))):
            colour = MUTED_COLOUR if start == end else "white" if rate > 0.6 * max_rate else TEXT_COLOUR
            text = f"{rate:.3f}".replace("-", "\u2212")
            axes.text(
                end + 0.5, start + 0.5, text, ha="center", va="center", color=colour, fontsize=1.5 + 2.3 * panel_size
            )
    figure.colorbar(mesh, ax=panels, label="Rate per unit of branch length", aspect=30).outline.set_visible(False)  # type: ignore[operator]
    if len(fit.partitions) > MAX_MATRICES:
        figure.suptitle(f"The first {MAX_MATRICES} of {len(fit.partitions)} partitions", fontsize=10)
    return figure


def plot_sites(fit: Fit) -> Figure:
    """Plot visible and hidden substitutions per column, or their window means for a long alignment."""
    if fit.per_site is None:
        raise PhyloemError("`fit` has no counts for single columns. Fit again with `per_site`.")
    figure, axes = create_axes(9, 3)
    columns = np.asarray(fit.per_site["column"]) - 1
    site_count = int(columns.max()) + 1
    window = 1 if site_count <= MAX_WINDOWS else 3 * -(-site_count // (3 * MAX_WINDOWS))  # whole codons
    sizes = np.bincount(columns // window).clip(1)
    visible, total = (np.bincount(columns // window, fit.per_site[key]) / sizes for key in ("visible", "total"))
    edges = np.minimum(np.arange(len(sizes) + 1) * window, site_count) + 0.5
    axes.stairs(total, edges, baseline=visible, fill=True, color=HIDDEN_COLOUR, linewidth=0, label="hidden")
    axes.stairs(visible, edges, fill=True, color=VISIBLE_COLOUR, linewidth=0, label="visible")
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.05 * total.max() or 1), ylabel="Substitutions per column")
    axes.set_xlabel("Alignment column" + f" (means of {window:,})" * (window > 1))
    axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if any(branch["saturated"] for branch in fit.branches):
        axes.set_title("Includes saturated branches, whose counts reflect the cap on lengths", fontsize=9, loc="left")
    if "partition" in fit.per_site:
        partitions = np.asarray(fit.per_site["partition"])
        starts = np.flatnonzero(partitions[1:] != partitions[:-1]) + 1
        for index, start in enumerate(starts if len(starts) <= 40 else ()):
            label = None if index else "partition boundary"
            axes.axvline(columns[start] + 0.5, color=CATEGORY_COLOURS[1], linewidth=0.7, linestyle=":", label=label)
    figure.legend(loc="outside upper right", ncols=3, frameon=False, fontsize=9)
    return figure


def plot_trace(fit: Fit) -> Figure:
    from phyloem.figures.convergence import convergence_plot

    return convergence_plot(fit.trace)


PLOTS = {"saturation": plot_saturation, "rates": plot_rates, "sites": plot_sites, "convergence": plot_trace}
