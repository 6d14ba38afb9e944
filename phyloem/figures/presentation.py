"""The columns, title and tables with which dated trees and trait reconstructions are drawn."""

from dataclasses import replace
from typing import Any, NamedTuple

from phyloem.figures.chart import TextTable
from phyloem.figures.columns import CAPTIONS, PROBABILITY_SUFFIX
from phyloem.formats.dates import format_date
from phyloem.results.record import Record
from phyloem.results.time_tree import TimeTree
from phyloem.results.traits import TraitReconstruction, format_count
from phyloem.trees.tree import Tree

MAX_TABLE_STATES = 5
# A trait of one of these names would replace a column that has a meaning in figures.
_RESERVED_COLUMNS = {
    *CAPTIONS, "node", "name", "parent", "clade", "label", "support", "posterior", "date", "divergence", "outlier",
    "mutations",
}  # fmt: skip


class Presentation(NamedTuple):
    """What the annotated style shows of a result that is not a fit. `tables[0]` is its summary."""

    title: str
    colour_column: str
    tables: list[TextTable]


def annotate_result(result: TimeTree | TraitReconstruction) -> tuple[Tree, Presentation]:
    """Return the result's tree with its dates and its most probable states as attributes."""
    node_attributes: dict[str, tuple[Any, ...]] = {}
    branch_attributes, tables = {}, []
    if isinstance(result, TimeTree):
        for key in "date", "date_interval", "divergence":
            node_attributes[key] = tuple(row[key] for row in result.nodes)
        node_attributes["outlier"] = tuple(row.outlier or None for row in result.nodes)
        branch_attributes["mutations"] = tuple(row.mutations for row in result.nodes)
        title = f"Dated tree of {len(result.tree.tips):,} samples"
        tables.append(_build_clock_table(result))
    else:
        node_attributes |= {"date": result.dates} if result.dates else {}
        title = f"Ancestral states on a tree of {len(result.tree.tips):,} tips"
    columns = [trait.name + " (trait)" * (trait.name in _RESERVED_COLUMNS) for trait in result.traits]
    for column, trait in zip(columns, result.traits, strict=True):
        node_attributes[column] = tuple(row.state for row in trait.nodes)
        node_attributes[column + PROBABILITY_SUFFIX] = tuple(row.probabilities[row.state] for row in trait.nodes)
    for trait in result.traits[:1]:
        tables += [_build_trait_table(trait)] * (not tables) + [_build_introduction_table(trait)]
    tree = replace(result.tree, node_attributes=node_attributes, branch_attributes=branch_attributes)
    return tree, Presentation(title, columns[0] if columns else "", tables)


def _build_clock_table(result: TimeTree) -> TextTable:
    low_rate, high_rate = result.clock_rate_interval
    rows = [
        ["Rate per year", f"{result.clock_rate:.2e}"],
        ["95% interval", f"{low_rate:.2e} to {high_rate:.2e}" if low_rate < high_rate else "fixed"],
        ["Root", format_date(result.root_date)],
        ["95% interval", " to ".join(map(format_date, result.root_date_interval))],
    ]
    return TextTable(f"{result.clock.capitalize()} clock", rows)


def _build_trait_table(trait: Record) -> TextTable:
    rows = [
        ["Model", trait.model],
        ["Transitions (95%)", format_count(trait.total, trait.total_interval)],
        ["Hidden (95%)", format_count(trait.hidden, trait.hidden_interval)],
    ]
    return TextTable(f"Trait: {trait.name}", rows)


def _build_introduction_table(trait: Record) -> TextTable:
    states = sorted(trait.states, key=lambda row: -row.introductions)[:MAX_TABLE_STATES]
    rows = [[row.state, format_count(row.introductions, row.introductions_interval)] for row in states]
    subject = "Most introductions" if len(trait.states) > len(states) else "Introductions"
    return TextTable(f"{subject}, by {trait.name} (95%)", rows)
