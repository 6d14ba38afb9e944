"""The result of `phyloem.infer_time_tree`."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from phyloem import __version__
from phyloem.formats.dates import format_date
from phyloem.formats.newick import format_nexus_tree
from phyloem.results.auspice import format_auspice_json
from phyloem.results.output_directory import FileContents
from phyloem.results.record import Record
from phyloem.results.saved_result import SavedResult
from phyloem.results.summary import format_columns
from phyloem.results.tables import format_table_columns
from phyloem.results.traits import TRAIT_TABLE_FILENAMES, format_trait_summary, format_trait_tables, restore_traits
from phyloem.results.tree_files import replace_inner_colons
from phyloem.trees.tree import Tree

TIME_TREE_FILENAMES = ("timetree.json", "timetree.nwk", "timetree.nex", "dates.tsv", "auspice.json")
MAX_SUMMARY_OUTLIERS = 10


def list_time_tree_filenames(*, has_traits: bool) -> list[str]:
    return [*TIME_TREE_FILENAMES, *(TRAIT_TABLE_FILENAMES if has_traits else ())]


@dataclass(frozen=True, eq=False, repr=False)
class TimeTree(SavedResult):
    """A rooted tree with a date for every node. Dates are decimal years; estimates are posterior medians.

    Attributes
    ----------
    clock : {"strict", "relaxed"}
        The more probable clock. The estimates average over both, with `relaxed_probability` as the weight.
    clock_rate, clock_rate_interval : float and [low, high]
        The mean substitutions per site and year, and its 95% interval.
    rate_variation, rate_variation_interval : float and [low, high]
        The coefficient of variation of the rate among branches.
    root_date, root_date_interval : float and [low, high]
    root_probability : float or None
        The probability that the root is on this branch; None if the root was given.
    temporal_signal_p_value : float or None
        For a rate of zero; None if the rate was given.
    effective_sample_size : int
        The number of independent samples behind the intervals of the rate and the root.
    outliers : tuple of str
        The samples whose dates contradict their sequences. They stay in the tree, with estimated dates.
    tree : Tree
        With lengths in years, and a name on every node.
    nodes : tuple of dict
        Row i is node i of `tree`: `node`, `parent`, `date`, `date_interval`, `divergence` (from the root),
        `given_date` ([low, high], or None), `outlier`, `deviation` (an outlier's, in standard errors) and `mutations`.
    traits : tuple of dict
        For each trait, as in `TraitReconstruction.traits`.
    """

    sequences: int
    sites: int
    model: str
    length_unit: str
    clock: str
    relaxed_probability: float
    clock_rate: float
    clock_rate_interval: list[float]
    rate_variation: float
    rate_variation_interval: list[float]
    root_date: float
    root_date_interval: list[float]
    root_probability: float | None
    temporal_signal_p_value: float | None
    effective_sample_size: int
    outliers: tuple[str, ...]
    tree: Tree
    nodes: tuple[Record, ...]
    traits: tuple[Record, ...] = ()
    warnings: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    version: str = __version__

    def to_dict(self) -> dict[str, Any]:
        values = {key: list(value) if isinstance(value, tuple) else value for key, value in vars(self).items()}
        return {"format": self.format_version, "program": "phyloem", **values, "tree": self.tree.newick()}

    def format_files(self) -> FileContents:
        dates, intervals = [row["date"] for row in self.nodes], [row["date_interval"] for row in self.nodes]
        last_date = max(dates)
        annotations = {
            "date": dates,
            "date_interval": intervals,
            "height": [last_date - date for date in dates],
            "height_95%_HPD": [[last_date - high, last_date - low] for low, high in intervals],
            "outlier": [row["outlier"] or None for row in self.nodes],
        }
        table = {
            "node": list(self.tree.names),
            "parent": [row["parent"] or "" for row in self.nodes],
            "calendar_date": list(map(format_date, dates)),
            "date": dates,
            "date_low": [low for low, _ in intervals],
            "date_high": [high for _, high in intervals],
            "divergence": [row["divergence"] for row in self.nodes],
            "status": self._list_statuses(),
        }
        contents = (
            [self.to_json()],
            [self.tree.newick() + "\n"],
            [format_nexus_tree(replace_inner_colons(self.tree), annotations)],
            format_table_columns(table),
            format_auspice_json(self.tree, self.nodes, self.traits, self.sites),
        )
        trait_tables = format_trait_tables(self.traits) if self.traits else {}
        return {**dict(zip(TIME_TREE_FILENAMES, contents, strict=True)), **trait_tables}

    def _list_statuses(self) -> list[str]:
        return [
            "ancestor" if children else "outlier" if row["outlier"] else "dated" if row["given_date"] else "undated"
            for row, children in zip(self.nodes, self.tree.children, strict=True)
        ]

    @classmethod
    def list_saved_filenames(cls, record: dict[str, Any]) -> list[str]:
        return list_time_tree_filenames(has_traits=bool(record["traits"])) if record["program"] == "phyloem" else []

    @classmethod
    def from_record(cls, record: dict[str, Any], path: Path, *, ancestors: bool) -> "TimeTree":
        nodes = tuple(map(Record, record["nodes"]))
        indices = {row["node"]: node for node, row in enumerate(nodes)}
        parents = np.array([-1, *(indices[row["parent"]] for row in nodes[1:])])
        dates = np.array([row["date"] for row in nodes])
        values: dict[str, Any] = {item.name: record[item.name] for item in fields(cls)} | {
            "tree": Tree(parents, np.r_[np.nan, (dates[1:] - dates[parents[1:]]).clip(0)], tuple(indices)),
            "nodes": nodes,
            "outliers": tuple(record["outliers"]),
            "traits": restore_traits(record["traits"]),
            "warnings": tuple(record["warnings"]),
        }
        return cls(**values)

    def summary(self) -> str:
        statuses, (low_rate, high_rate) = self._list_statuses(), self.clock_rate_interval
        samples = [f"{statuses.count(key):,} {key}" for key in ("dated", "undated", "outlier") if key in statuses]
        clock = self.clock
        if self.clock == "relaxed":
            clock += f"; the rate varies by {self.rate_variation:.0%} among branches"
        if self.settings.get("clock", "auto") == "auto":
            clock += f" (probability {max(self.relaxed_probability, 1 - self.relaxed_probability):.2f})"
        rate_interval = f"95%: {low_rate:.2e} to {high_rate:.2e}" if low_rate < high_rate else "fixed"
        rows = [
            ("Alignment", f"{self.sequences:,} sequences, {self.sites:,} sites, {self.model}"),
            ("Samples", ", ".join(samples)),
            ("Clock", clock),
            ("Rate", f"{self.clock_rate:.2e} {self.length_unit} and year ({rate_interval})"),
            ("Root", f"{format_date(self.root_date)} (95%: {_format_range(self.root_date_interval)})"),
        ]
        sections = [format_columns(rows)]
        outliers = sorted((row for row in self.nodes if row["outlier"]), key=lambda row: -abs(row["deviation"]))
        if outliers:
            table = [
                (row["node"], _format_range(row["given_date"]), _format_range(row["date_interval"]))
                for row in outliers[:MAX_SUMMARY_OUTLIERS]
            ]
            omitted_count = len(outliers) - len(table)
            note = f"\n... and {omitted_count:,} more, which dates.tsv lists" * bool(omitted_count)
            sections.append(format_columns([("Outlier", "given date", "date from its sequence"), *table]) + note)
        return "\n\n".join([*sections, *map(format_trait_summary, self.traits)])

    def __repr__(self) -> str:
        return f"<TimeTree: {self.sequences} sequences, rate {self.clock_rate:.3g}, root {self.root_date:.2f}>"


def _format_range(dates: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(format_date, dates)))
