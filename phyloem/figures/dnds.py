"""The plot of dN/dS along a gene."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phyloem.figures.colours import CATEGORY_COLOURS, UNSELECTED_COLOUR
from phyloem.figures.saving import NotebookFigure
from phyloem.results.dnds import SELECTED_PROBABILITY, DnDs

MAX_LABEL_COUNT = 15
_SITE_COLOUR, _SELECTED_COLOUR = CATEGORY_COLOURS[:2]


def draw_site_figure(result: DnDs) -> Figure:
    """One panel of each codon's posterior mean omega, and one of its probability of omega > 1."""
    figure = NotebookFigure(figsize=(9, 4.4), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    codons = np.arange(1, result.codons + 1)
    is_selected = np.isin(codons, [site.codon for site in result.selected_sites])
    line_width = float(np.clip(400 / result.codons, 0.4, 5))
    for axes, key, threshold in (upper, "omega", 1.0), (lower, "probability_positive", SELECTED_PROBABILITY):
        values = np.array([site[key] for site in result.sites])
        axes.vlines(codons[~is_selected], 0, values[~is_selected], colors=_SITE_COLOUR, linewidth=line_width)
        axes.vlines(codons[is_selected], 0, values[is_selected], colors=_SELECTED_COLOUR, linewidth=max(line_width, 1))
        axes.axhline(threshold, color=UNSELECTED_COLOUR, linewidth=0.8, linestyle="--", zorder=0)
        axes.set_ylim(0, 1.2 * max(values.max(), 1) if axes is upper else 1.02)
        axes.spines[["top", "right"]].set_visible(False)
    labelled_codons: list[int] = []
    for site in sorted(result.selected_sites, key=lambda site: -site.probability_positive):
        has_room = all(abs(site.codon - codon) > result.codons / 65 for codon in labelled_codons)
        if has_room and len(labelled_codons) < MAX_LABEL_COUNT:
            labelled_codons.append(site.codon)
            label, position = f" {site.amino_acid}{site.codon}", (site.codon, site.omega)
            upper.annotate(label, position, rotation=90, ha="center", va="bottom", fontsize=8, color=_SELECTED_COLOUR)
    test = result.site_test
    assert test
    upper.set_title(
        f"{test.name} test: p = {test.p_value:.3g}; selected codons: {is_selected.sum():,}", loc="left", fontsize=10
    )
    upper.set_ylabel("Foreground dN/dS" if test.name == "branch-site" else "dN/dS")
    lower.set(xlabel="Codon", ylabel="P(dN/dS > 1)", xlim=(0, result.codons + 1))
    lower.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
