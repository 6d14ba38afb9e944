"""The sections with which the report of a species tree begins."""

import io
from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from phyloem.results.genes import OK
from phyloem.results.record import Record
from phyloem.results.species_summary import (
    RESOLUTION_HEADER,
    RESOLUTION_NAMES,
    build_overview_rows,
    build_resolution_rows,
    describe_influential_genes,
    describe_refits,
    format_percentage,
)
from phyloem.results.species_tree import REMOVAL_TEXTS, SpeciesTreeAnalysis
from phyloem.results.summary import message_formatter

MAX_DETAILED_BRANCHES, MAX_LABELLED_GENES = 20, 70
_BAR_COLOUR, _INFLUENTIAL_COLOUR = "#0072b2", "#d55e00"
# In SVG units.
_WIDTH, _CHART_HEIGHT, _AXIS_WIDTH, _LINE_HEIGHT, _CHARACTER_WIDTH = 960, 150, 60, 15, 6.8


def format_species_title(result: SpeciesTreeAnalysis) -> str:
    return f"A species tree of {len(result.taxa):,} taxa from {len(result.used_genes):,} genes"


def render_species_sections(result: SpeciesTreeAnalysis) -> str:
    """Return the HTML of the contested branches, all inner branches, the genes and the occupancy matrix."""
    contested = result.contested_branches
    details = "".join(_render_contested_branch(result, row) for row in contested[:MAX_DETAILED_BRANCHES])
    introduction = (
        f"{len(contested):,} of {len(result.inner_branches):,} inner branches are contested."
        + f" The first {MAX_DETAILED_BRANCHES} are shown in full." * (len(contested) > MAX_DETAILED_BRANCHES)
    )
    overview = "".join(f"<tr><th>{name}</th><td>{escape(text)}</td></tr>" for name, text in build_overview_rows(result))
    sections = [
        ("contested", "Contested branches", f"<p>{introduction}</p>{details}"),
        ("inner-branches", "All inner branches", _render_inner_branches(result)),
        ("genes", "Genes", f"<table>{overview}</table><br>{_render_genes(result)}"),
        ("occupancy", "Occupancy", _render_occupancy(result)),
    ]
    return "".join(f'<section id="{key}"><h2>{heading}</h2>{content}</section>' for key, heading, content in sections)


def _render_table(header: Sequence[str], html_rows: Iterable[Iterable[str]]) -> str:
    rows = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>\n" for row in html_rows)
    return f"<table><tr>{''.join(f'<th>{escape(text)}</th>' for text in header)}</tr>{rows}</table>"


def _render_text(x: float, y: float, text: str, attributes: str = 'text-anchor="end"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="11" {attributes}>{escape(text)}</text>'


def _render_contested_branch(result: SpeciesTreeAnalysis, row: Record) -> str:
    table_rows = ([name.replace(" ", "&nbsp;"), *map(escape, texts)] for name, *texts in build_resolution_rows(row))
    sentences = [*describe_influential_genes(result, row), *describe_refits(row)]
    return (
        f"<h3>{escape(row.node)}: {escape('; '.join(row.reasons))}</h3>{_render_table(RESOLUTION_HEADER, table_rows)}"
        f"<ul>{''.join(f'<li>{escape(sentence)}</li>' for sentence in sentences)}</ul>"
        + _render_gene_differences(result, row)
    )


def _render_gene_differences(result: SpeciesTreeAnalysis, row: Record) -> str:
    """Draw one bar for each gene, in descending order, against the better of the two alternatives."""
    alternative, genes = int(np.argmin(row.differences)), result.used_genes
    differences = np.array(row.gene_differences[alternative])
    top, bottom = max(differences.max(), 0.0), min(differences.min(), 0.0)
    scale, bar_width = _CHART_HEIGHT / (top - bottom + 1e-9), (_WIDTH - _AXIS_WIDTH) / len(genes)
    baseline = _LINE_HEIGHT + top * scale
    shapes = [f'<path d="M{_AXIS_WIDTH} {baseline:.1f}H{_WIDTH}" stroke="#59616d" stroke-width="0.5"/>']
    shapes += [
        _render_text(_AXIS_WIDTH - 6, baseline - value * scale + 4, f"{value:.3g}")
        for value in (top, 0, bottom)
        if not value or abs(value) * scale > _LINE_HEIGHT
    ]
    for rank, index in enumerate(np.argsort(-differences, kind="stable")):
        name, difference = genes[index].name, differences[index]
        is_influential = name in row.influential_genes
        if abs(difference) * scale > 0.05:
            shapes.append(
                f'<rect x="{_AXIS_WIDTH + rank * bar_width:.1f}" y="{baseline - max(difference, 0) * scale:.1f}" '
                f'width="{max(0.85 * bar_width, 2 * is_influential):.2f}" height="{abs(difference) * scale:.1f}" '
                f'fill="{_INFLUENTIAL_COLOUR if is_influential else _BAR_COLOUR}">'
                f"<title>{escape(name)}: {difference:+.1f}</title></rect>"
            )
    caption = f"Each gene's log-likelihood under this tree minus that under {RESOLUTION_NAMES[alternative + 1]}."
    caption += " Influential genes are orange." * bool(row.influential_genes)
    return _render_figure(shapes, _CHART_HEIGHT + 2 * _LINE_HEIGHT, caption)


def _render_figure(shapes: Iterable[str], height: float, caption: str) -> str:
    svg = f'<svg viewBox="0 0 {_WIDTH} {height:.0f}" role="img" aria-label="{escape(caption)}">{"".join(shapes)}</svg>'
    return f"<figure>{svg}<figcaption>{escape(caption)}</figcaption></figure>"


def _render_inner_branches(result: SpeciesTreeAnalysis) -> str:
    def format_row(row: Record) -> list[str]:
        refits = (row.without.get(key) for key in REMOVAL_TEXTS)
        return [
            escape(row.node),
            *map(format_percentage, (row.bootstrap, row.gcf, row.scf)),
            f"{row.margin:,.1f}",
            *("-" if refit is None else "survives" if refit.survives else "<b>lost</b>" for refit in refits),
            escape(row.resolutions[0]),
        ]

    header = ["Node", "bootstrap", "gCF", "sCF", "margin", *(f"without {text}" for text in REMOVAL_TEXTS.values())]
    rows = [*result.contested_branches, *(row for row in result.inner_branches if not row.contested)]
    note = "The margin is the tree's log-likelihood minus that of the better of the branch's other two resolutions."
    table = _render_table([*header, "clades"], map(format_row, rows))
    return f'<p class="note">{note}</p><div class="scroll">{table}</div>'


def _render_genes(result: SpeciesTreeAnalysis) -> str:
    format_message = message_formatter.get()

    def format_row(gene: Record) -> list[str]:
        notes = [key for key in ("influential", "outlier", "saturated") if gene[key]]
        note = f"<b>{', '.join(notes).capitalize()}.</b> " * bool(notes) + escape(format_message(gene.message or ""))
        if gene.hidden_share is None:
            return [escape(gene.name), "", "", "", "", f"<b>Failed.</b> {note}"]
        colour = _INFLUENTIAL_COLOUR if gene.influential else _BAR_COLOUR
        bar = f'<span class="gradient" style="width:{7 * gene.hidden_share:.2f}rem;background:{colour}"></span>'
        counts = f"{gene.sequences:,}", f"{gene.sites:,}", f"{gene.tree_length:.3g}"
        share = f'<span style="white-space:nowrap">{bar}&nbsp;{gene.hidden_share:.0%}</span>'
        return [escape(gene.name), *counts, share, note]

    genes = sorted(result.genes, key=lambda gene: (not gene.influential, gene.status == OK, -(gene.hidden_share or 0)))
    table = _render_table(("Gene", "taxa", "sites", "tree length", "hidden share", "notes"), map(format_row, genes))
    return f'<div class="scroll">{table}</div>'


def _render_occupancy(result: SpeciesTreeAnalysis) -> str:
    """The cells are one image with a pixel for each, since there may be a million."""
    from matplotlib.image import imsave

    genes = sorted(result.used_genes, key=lambda gene: -sum(gene.occupancy))
    occupancy = np.array([gene.occupancy for gene in genes]).T
    rows = np.argsort(-occupancy.sum(1), kind="stable")
    imsave(
        image := io.BytesIO(), occupancy[rows], vmin=0, vmax=1, cmap="Blues", format="png", metadata={"Software": ""}
    )
    labels = [f"{result.taxa[row]} ({(occupancy[row] > 0).mean():.0%})" for row in rows]
    left = min(_CHARACTER_WIDTH * max(map(len, labels)) + 8, _WIDTH / 3)
    width, height = min(_WIDTH - left, 3 * _LINE_HEIGHT * len(genes)), _LINE_HEIGHT * len(rows)
    shapes = [
        f'<image x="{left:.1f}" width="{width:.1f}" height="{height}" preserveAspectRatio="none" '
        f'style="image-rendering:pixelated" href="data:image/png;base64,{b64encode(image.getvalue()).decode()}"/>',
        *(_render_text(left - 6, _LINE_HEIGHT * (index + 0.75), label) for index, label in enumerate(labels)),
    ]
    if len(genes) <= MAX_LABELLED_GENES:
        for index, gene in enumerate(genes):
            x, y = left + width * (index + 0.5) / len(genes) + 4, height + 6
            shapes.append(_render_text(x, y, gene.name, f'text-anchor="end" transform="rotate(-90 {x:.1f} {y})"'))
        height += round(1.15 * _CHARACTER_WIDTH * max(len(gene.name) for gene in genes)) + 10
    caption = (
        "The fraction of each gene's columns in which a taxon has a residue, from white (none) to dark blue (all). "
        "Each taxon has the percentage of genes that include it."
    )
    return _render_figure(shapes, height, caption)
