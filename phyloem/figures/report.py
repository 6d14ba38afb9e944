"""The self-contained HTML report."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import TYPE_CHECKING

from phyloem.errors import PhyloemError
from phyloem.figures.arrangement import arrange_tree
from phyloem.figures.chart import Chart, TextTable
from phyloem.figures.colours import GRADIENT_STOPS
from phyloem.figures.compose import compose_chart
from phyloem.figures.headline import Headline, build_dnds_headline, build_fit_headline, build_outbreak_headline
from phyloem.figures.methods import build_methods
from phyloem.figures.model_panel import build_model_summary, build_model_tables, build_sensitivity_table
from phyloem.figures.options import FigureOptions
from phyloem.figures.report_data import TableColumn, build_table_columns, build_viewer_data
from phyloem.figures.source import TreeData
from phyloem.figures.species_report import format_species_title, render_species_sections
from phyloem.figures.worker import render_chart
from phyloem.results.dnds import DnDs
from phyloem.results.fit import Fit
from phyloem.results.species_tree import SpeciesTreeAnalysis
from phyloem.results.summary import Result, message_formatter
from phyloem.results.time_tree import TimeTree
from phyloem.results.traits import TraitReconstruction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_CAPTIONS = {
    "saturation": "<b>Saturation.</b> The further a branch lies below the diagonal, the more of its history is hidden.",
    "rates": "<b>The rate matrix,</b> scaled to one expected substitution per site in a unit of length.",
    "sites": "<b>Along the alignment.</b> Expected substitutions in each column, summed over the branches.",
    "convergence": "<b>Convergence.</b> The log-likelihood and the parameters at each iteration.",
    "root-to-tip": "<b>Root to tip.</b> Each sample's divergence from the root against its date, and the fitted clock.",
    "transitions": "<b>Transitions.</b> The expected changes of state, including those that a branch's ends hide.",
    "codons": "<b>Along the gene.</b> Each codon's posterior mean dN/dS, and the probability that it exceeds 1.",
}
PAGE_ROW_COUNT = 500
MAX_FIGURE_TIPS = 2000  # The static figure of a larger tree would make the page slow to open.


def build_report_page(data: TreeData, command: str | None) -> str:
    """Return the report of a result, or of a tree, which has only the tree and table sections."""
    fit, options = data.fit, FigureOptions()
    arranged = arrange_tree(data, options)
    chart, columns = compose_chart(arranged, options), build_table_columns(data)
    page_data = {
        "tree": build_viewer_data(arranged, chart),
        "table": {"columns": [column._asdict() for column in columns], "pageSize": PAGE_ROW_COUNT},
    }
    sections = {"title": f"A tree of {len(data.tree.tips):,} tips", "byline": "", "overview": "", "results": ""}
    sections |= {"methods": ""} if fit is None else _render_fit_sections(fit, data, command)
    if isinstance(data.result, TimeTree | TraitReconstruction):
        headline, figures = build_outbreak_headline(data.result), _plot_outbreak(data.result)
        sections |= _render_result_sections(data.result, chart.title, headline, figures)
    elif isinstance(data.result, DnDs):
        headline, figures = build_dnds_headline(data.result), _plot_dnds(data.result)
        sections |= _render_result_sections(data.result, "Tests for selection", headline, figures)
    elif isinstance(data.result, SpeciesTreeAnalysis):
        sections["title"] = escape(format_species_title(data.result))
        sections["overview"] = render_species_sections(data.result) + sections["overview"]
    return Template(_read_template("report.html")).substitute(
        sections,
        # Without "<", no text in the data can end the script element or open a comment.
        data=json.dumps(page_data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        viewer=_read_template("tree_viewer.html"),
        viewer_legend=_render_viewer_legend(chart),
        figure=_render_figure(chart),
        length_note=f"Lengths are in {escape(data.length_unit)}. " * bool(data.length_unit),
        branches=_render_branch_table(columns),
        table_script=_read_template("branch_table.html"),
    )


def _read_template(filename: str) -> str:
    return files(__package__).joinpath(filename).read_text("utf-8")


def _render_fit_sections(fit: Fit, data: TreeData, command: str | None) -> dict[str, str]:
    source = fit.settings.get("alignment")
    tables = [build_model_summary(fit), *build_model_tables(fit, len(fit.partitions))]
    tables += [build_sensitivity_table(fit)] * bool(fit.model_sensitivity)
    verdict = escape(f"Saturation is {fit.saturation['verdict']}: {fit.saturation['text']}.")
    return {
        "title": escape(f"Hidden substitutions in {PurePath(source).name}" if source else "Hidden substitutions"),
        "byline": f" {escape(fit.version)}",
        "overview": _render_headline(build_fit_headline(fit))
        + f'<p id="verdict">{verdict}</p>'
        + _render_warnings(fit.warnings),
        "results": _render_summary(fit)
        + f'<section><h2>Model</h2><div id="model">{"".join(map(_render_table, tables))}</div></section>'
        + _render_plots(_plot_fit(fit)),
        "methods": _render_methods(fit, data, command),
    }


def _render_result_sections(
    result: TimeTree | TraitReconstruction | DnDs, title: str, headline: Headline, figures: dict[str, "Figure"]
) -> dict[str, str]:
    return {
        "title": escape(title),
        "byline": f" {escape(result.version)}",
        "overview": _render_headline(headline) + _render_warnings(result.warnings),
        "results": _render_summary(result) + (_render_plots(figures) if figures else ""),
    }


def _render_headline(headline: Headline) -> str:
    boxes = "".join(f"<div><b>{escape(value)}</b>{escape(caption)}</div>" for value, caption in headline)
    return f'<div id="headline">{boxes}</div>'


def _render_warnings(warnings: Sequence[str]) -> str:
    items = "".join(f"<li>{escape(message_formatter.get()(warning))}</li>" for warning in warnings)
    return f'<section id="warnings"><h2>Warnings</h2><ul>{items}</ul></section>' * bool(items)


def _render_summary(result: Result) -> str:
    return f'<section><h2>Summary</h2><pre id="summary">{escape(result.summary())}</pre></section>'


def _render_methods(fit: Fit, data: TreeData, command: str | None) -> str:
    text, references = build_methods(fit, data.ancestor_method)
    command_block = f"<p>The command was:</p><pre>{escape(command)}</pre>" if command else ""
    items = "".join(f"<li>{escape(reference)}</li>" for reference in references)
    content = f'<p>{escape(text)}</p>{command_block}<ul id="references">{items}</ul>'
    return f'<section id="methods"><h2>Methods</h2>{content}</section>'


def _strip_xml_prolog(svg: bytes) -> str:
    text = svg.decode()
    return text[text.index("<svg") :]


def _render_viewer_legend(chart: Chart) -> str:
    entries = [f"At nodes: {escape(chart.label_captions[1])}."] * bool(chart.label_captions[1])
    for _, legend in chart.legends:
        if not legend.ticks:
            swatches = (
                f'<span style="color:{colour}">\u25a0</span>\u00a0{escape(name)}' for colour, name in legend.swatches
            )
            entries.append(f"{escape(legend.caption)}: {' '.join(swatches)}")
            continue
        gradient = (
            f'<span class="gradient" style="background:linear-gradient(90deg,{",".join(GRADIENT_STOPS)})"></span>'
        )
        entries.append(f"{escape(legend.caption)}: {legend.ticks[0][1]} {gradient} {legend.ticks[-1][1]}")
    return " ".join(entries)


def _render_figure(chart: Chart) -> str:
    """Return the section with the static figure, or with an error paragraph if Qt fails."""
    if len(chart.tree.tips) > MAX_FIGURE_TIPS:
        return ""
    try:
        content = f'<div id="tree">{_strip_xml_prolog(render_chart(lambda: chart, "svg"))}</div>'
    except PhyloemError as error:
        logging.getLogger("phyloem").warning("The report has no static tree figure. %s", error)
        content = f'<p class="absent">{escape(str(error))}</p>'
    return f'<section id="static-figure"><h2>Figure</h2>{content}</section>'


def _plot_fit(fit: Fit) -> dict[str, "Figure"]:
    from phyloem.figures.plots import PLOTS

    is_unavailable = {"sites": fit.per_site is None, "convergence": not fit.trace}
    return {kind: plot(fit) for kind, plot in PLOTS.items() if not is_unavailable.get(kind)}


def _plot_outbreak(result: TimeTree | TraitReconstruction) -> dict[str, "Figure"]:
    from phyloem.figures.outbreak_plots import OUTBREAK_PLOTS

    kinds = ["root-to-tip"] * isinstance(result, TimeTree) + ["transitions"] * bool(result.traits)
    return {kind: OUTBREAK_PLOTS[kind](result) for kind in kinds}


def _plot_dnds(result: DnDs) -> dict[str, "Figure"]:
    from phyloem.figures.dnds import draw_site_figure

    return {"codons": draw_site_figure(result)} if result.sites else {}


def _render_plots(figures: dict[str, "Figure"]) -> str:
    from phyloem.figures.saving import encode_figure

    elements = []
    for kind, figure in figures.items():
        # Inside a page, matplotlib's style rule would apply to every SVG, and its group ids would repeat.
        svg = _strip_xml_prolog(encode_figure(figure, "svg", dpi=200)).replace('css">*{', 'css">#plots *{')
        svg, width = re.sub('<g id="[^"]*"', "<g", svg), round(80 * figure.get_figwidth())
        caption = f"<figcaption>{PLOT_CAPTIONS[kind]}</figcaption>"
        elements.append(f'<figure id="{kind}" style="width:{width}px">{svg}{caption}</figure>')
    return f'<section><h2>Plots</h2><div id="plots">{"".join(elements)}</div></section>'


def _render_row(tag: str, texts: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"


def _render_table(table: TextTable) -> str:
    rows = (_render_row("th" if index in table.header_rows else "td", row) for index, row in enumerate(table.rows))
    return f"<table><caption>{escape(table.heading)}</caption>{''.join(rows)}</table>"


def _render_branch_table(columns: list[TableColumn]) -> str:
    """Return the table with its first page of rows, which needs no JavaScript."""
    classes = [' class="number"' * bool(column.values) for column in columns]
    header = "".join(
        f"<th{css_class}><button>{escape(column.caption)}</button></th>"
        for column, css_class in zip(columns, classes, strict=True)
    )
    rows = []
    for texts in zip(*(column.texts[:PAGE_ROW_COUNT] for column in columns), strict=True):
        contents = [f"<button>{escape(texts[0])}</button>", *map(escape, texts[1:])]
        cells = (f"<td{css_class}>{content}</td>" for css_class, content in zip(classes, contents, strict=True))
        rows.append(f"<tr>{''.join(cells)}</tr>\n")
    return f'<table id="branches"><thead><tr>{header}</tr></thead><tbody>{"".join(rows)}</tbody></table>'
