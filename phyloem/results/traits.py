"""The result of `phyloem.reconstruct_traits`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from phyloem import __version__
from phyloem.formats.trees import read_tree
from phyloem.formats.tsv import format_tsv_lines
from phyloem.results.output_directory import FileContents
from phyloem.results.record import Record
from phyloem.results.saved_result import SavedResult
from phyloem.results.summary import format_columns
from phyloem.trees.tree import Tree

TRAIT_TABLE_FILENAMES = ("transitions.tsv", "introductions.tsv", "node_states.tsv")
TRAITS_FILENAMES = ("traits.json", "tree.nwk", *TRAIT_TABLE_FILENAMES)
MAX_SUMMARY_ROWS = 10
MIN_TABLE_PROBABILITY = 0.001
_MODEL_NAMES = {"ER": "equal rates", "SYM": "symmetric rates"}


@dataclass(frozen=True, eq=False, repr=False)
class TraitReconstruction(SavedResult):
    """Discrete traits on a tree: the probabilities of ancestral states, and the expected transitions.

    Attributes
    ----------
    tree : Tree
        With a unique name for every node.
    traits : tuple of dict
        For each trait: `name`, `model`, `log_likelihood`, the `models` that were fitted, the `min_tip_length`, the
        number of tips with a `missing` state, and the expected transitions `total` and `hidden`, with
        `total_interval` and `hidden_interval`. Its tables are `states` (`state`, `tips`, `introductions`,
        `exports` and their intervals), `transitions` (`from`, `to`, `expected`, `interval`, `rate`), `nodes`
        (`node`, `state`, `probabilities`; in the order of `tree`) and, on a dated tree, `periods` (`label`, `start`,
        `end`, and the period's own `total`, `total_interval`, `states` and `transitions`).
        Intervals are 95%; None is no limit.
    dates : tuple of float or None
        Each node's date in decimal years, if the tree is dated.
    """

    tree: Tree
    traits: tuple[Record, ...]
    dates: tuple[float, ...] | None
    seed: int
    warnings: tuple[str, ...] = ()
    version: str = __version__

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": self.format_version,
            "program": "phyloem",
            "version": self.version,
            "seed": self.seed,
            "tree": self.tree.newick(),
            "lengths": [None if np.isnan(length) else length for length in self.tree.lengths.tolist()],
            "dates": self.dates and list(self.dates),
            "traits": list(self.traits),
            "warnings": list(self.warnings),
        }

    def format_files(self) -> FileContents:
        contents = [self.to_json()], [self.tree.newick() + "\n"]
        return {**dict(zip(TRAITS_FILENAMES, contents, strict=False)), **format_trait_tables(self.traits)}

    @classmethod
    def list_saved_filenames(cls, record: dict[str, Any]) -> list[str]:
        return list(TRAITS_FILENAMES) if record["program"] == "phyloem" else []

    @classmethod
    def from_record(cls, record: dict[str, Any], path: Path, *, ancestors: bool) -> "TraitReconstruction":
        traits, dates = restore_traits(record["traits"]), record["dates"] and tuple(record["dates"])
        tree = replace(read_tree(record["tree"]), lengths=np.array(record["lengths"], float))
        return cls(tree, traits, dates, record["seed"], tuple(record["warnings"]), record["version"])

    def summary(self) -> str:
        return "\n\n".join(map(format_trait_summary, self.traits))

    def __repr__(self) -> str:
        return f"<TraitReconstruction: {', '.join(trait.name for trait in self.traits)} on {len(self.tree.tips)} tips>"


def restore_traits(records: Iterable[dict[str, Any]]) -> tuple[Record, ...]:
    """Convert the traits of a JSON record, and the rows of their tables, to `Record`."""

    def restore_record(record: dict[str, Any]) -> Record:
        keys = record.keys() & {"models", "states", "transitions", "periods", "nodes"}
        return Record(record | {key: list(map(restore_record, record[key])) for key in keys})

    return tuple(map(restore_record, records))


def _iterate_periods(traits: Sequence[Record]) -> Iterator[tuple[tuple[Any, ...], Record]]:
    """Yield the first cells of a table's rows and their counts: each trait's whole tree, then its periods."""
    for trait in traits:
        yield (trait.name, "all", None, None), trait
        for period in trait.periods if len(trait.periods) > 1 else ():
            yield (trait.name, period.label, period.start, period.end), period


def format_trait_tables(traits: Sequence[Record]) -> FileContents:
    """Return the lines of each of `TRAIT_TABLE_FILENAMES`."""
    period_keys = ("trait", "period", "start", "end")
    transitions = format_tsv_lines(
        (*period_keys, "from", "to", "expected", "low", "high"),
        (
            (*cells, row["from"], row.to, row.expected, *row.interval)
            for cells, counts in _iterate_periods(traits)
            for row in counts.transitions
        ),
    )
    count_keys = [key + suffix for key in ("introductions", "exports") for suffix in ("", "_low", "_high")]
    introductions = format_tsv_lines(
        (*period_keys, "state", *count_keys),
        (
            (*cells, row.state, row.introductions, *row.introductions_interval, row.exports, *row.exports_interval)
            for cells, counts in _iterate_periods(traits)
            for row in counts.states
        ),
    )
    node_states = format_tsv_lines(
        ("trait", "node", "state", "probability"),
        (
            (trait.name, row.node, state, probability)
            for trait in traits
            for row in trait.nodes
            for state, probability in sorted(row.probabilities.items(), key=lambda item: -item[1])
            if probability >= MIN_TABLE_PROBABILITY
        ),
    )
    return dict(zip(TRAIT_TABLE_FILENAMES, (transitions, introductions, node_states), strict=True))


def format_count(expected: float, interval: Sequence[float | None]) -> str:
    """Format an expected count with its interval, as in "12.3 (10 to 17)"."""
    low, high = (None if limit is None else f"{limit:,.1f}".removesuffix(".0") for limit in interval)
    return f"{expected:,.1f} ({low} to {high})" if high else f"{expected:,.1f} ({low} or more)"


def format_trait_summary(trait: Record) -> str:
    """Return the text for one trait: its totals, and its most frequent introductions and transitions."""
    root = sorted(trait.nodes[0].probabilities.items(), key=lambda item: -item[1])
    n_tips = sum(row.tips for row in trait.states)
    missing_note = f", {trait.missing:,} missing" * bool(trait.missing)
    overview = [
        ("Trait", f"{trait.name}: {len(trait.states)} states at {n_tips:,} tips{missing_note}"),
        ("Model", f"{trait.model} ({_MODEL_NAMES[trait.model]}), lnL {trait.log_likelihood:.3f}"),
        ("Transitions", format_count(trait.total, trait.total_interval)),
        ("Hidden", format_count(trait.hidden, trait.hidden_interval)),
        ("Root", ", ".join(f"{state} {probability:.0%}" for state, probability in root[:3] if probability >= 0.005)),
    ]
    state_rows = [
        (
            row.state,
            f"{row.tips:,}",
            format_count(row.introductions, row.introductions_interval),
            format_count(row.exports, row.exports_interval),
        )
        for row in sorted(trait.states, key=lambda row: -row.introductions)
    ]
    pairs = sorted(trait.transitions, key=lambda row: -row.expected)
    pair_rows = [(row["from"], row.to, format_count(row.expected, row.interval)) for row in pairs]
    tables = [
        format_columns(overview),
        _format_first_rows(("State", "Tips", "Introductions", "Exports"), state_rows, "<>"),
        _format_first_rows(("From", "To", "Transitions"), pair_rows),
    ]
    if len(trait.periods) > 1:
        period_rows = [(row.label, format_count(row.total, row.total_interval)) for row in trait.periods]
        tables.append(format_columns([("Period", "Transitions"), *period_rows]))
    return "\n\n".join(tables)


def _format_first_rows(header: Sequence[str], rows: Sequence[Sequence[str]], align: str = "") -> str:
    n_omitted = len(rows) - MAX_SUMMARY_ROWS
    note = f"\n... and {n_omitted:,} more, which --json or -o lists" * (n_omitted > 0)
    return format_columns([header, *rows[:MAX_SUMMARY_ROWS]], align) + note
