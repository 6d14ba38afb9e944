"""The mutations on each branch, and their tables."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from phyloem.formats.tsv import unescape_text
from phyloem.results.fit_files import GENES_FILENAME, MUTATION_FILENAMES
from phyloem.results.record import Record
from phyloem.results.summary import format_columns
from phyloem.results.tables import format_table_columns, translate_parse_errors

MAX_SUMMARY_HOMOPLASIES = 8
_FILENAMES = dict(zip(("changes", "homoplasies", "genes"), (*MUTATION_FILENAMES, GENES_FILENAME), strict=True))
_COLUMN_TYPES = {
    **dict.fromkeys(("column", "end", "count", "reversions", "codons"), int),
    **dict.fromkeys(("synonymous", "nonsynonymous", "deletions"), int),
    **dict.fromkeys(("probability", "expected"), float),
    "reversion": "true".__eq__,
}


@dataclass(frozen=True, eq=False, repr=False)
class Mutations:
    """The mutations of a fit. Each table is a dict of equally long lists, which ``pandas.DataFrame`` accepts.

    Attributes
    ----------
    changes : dict of list
        One row for each change on a branch: `node`, `change`, `column`, `from`, `to`, `probability`, `end` and
        `reversion`; `contig` if there are several; `amino_acid` and `effect` with an annotation.
    homoplasies : dict of list
        One row for each change that occurs on several branches or is a reversion, the most frequent first:
        `change`, `column`, `count`, `expected` and `reversions`.
    genes : dict of list, or None
        With an annotation: `gene`, `codons`, `synonymous`, `nonsynonymous` and `deletions`.
    """

    changes: Record
    homoplasies: Record
    genes: Record | None = None

    def to_dict(self) -> dict[str, int]:
        """The number of rows of each table."""
        return {key: len(next(iter(table.values()))) for key, table in vars(self).items() if table}

    def format_files(self) -> dict[str, Iterable[str]]:
        return {_FILENAMES[key]: format_table_columns(table) for key, table in vars(self).items() if table}

    @classmethod
    def from_directory(cls, directory: Path, row_counts: Mapping[str, int]) -> "Mutations | None":
        """Read the tables that `to_dict` listed as `row_counts`. Return None if a file is absent."""
        paths = {key: directory / filename for key, filename in _FILENAMES.items() if key in row_counts}
        if not all(path.exists() for path in paths.values()):
            return None
        return cls(**{key: _read_table(path, row_counts[key]) for key, path in paths.items()})

    def format_summary(self) -> str:
        changes, homoplasies = self.changes, self.homoplasies
        deletion_count, insertion_count = changes["to"].count("deleted"), changes["to"].count("present")
        substitution_count = len(changes["to"]) - deletion_count - insertion_count
        repeated_count = sum(count > 1 for count in homoplasies["count"])
        rows = [
            (
                "Mutations",
                f"{substitution_count:,} substitutions, {deletion_count:,} deletions, {insertion_count:,} insertions",
            ),
            ("Homoplasies", f"{repeated_count:,} on more than one branch; {sum(changes.reversion):,} reversions"),
        ]
        if self.genes:
            synonymous_count, nonsynonymous_count = sum(self.genes.synonymous), sum(self.genes.nonsynonymous)
            rows.append(("In genes", f"{synonymous_count:,} synonymous, {nonsynonymous_count:,} non-synonymous"))
        label_keys = [key for key in ("contig", "change", "amino_acid") if key in homoplasies]
        table = [
            (
                " ".join(homoplasies[key][row] for key in label_keys).strip(),
                f"{homoplasies['count'][row]:,}",
                f"{homoplasies.expected[row]:,.1f}",
            )
            for row in range(min(repeated_count, MAX_SUMMARY_HOMOPLASIES))
        ]
        tables = [format_columns([("Most repeated", "branches", "expected"), *table], "<>>")] if table else []
        return "\n\n".join([format_columns(rows), *tables])

    def __repr__(self) -> str:
        return f"<Mutations: {len(self.changes.node):,} changes>"


def _read_table(path: Path, row_count: int) -> Record:
    with translate_parse_errors(path), path.open(encoding="utf-8-sig", newline="") as file:
        try:
            header, *rows = csv.reader(file, delimiter="\t")
        except csv.Error as error:
            raise ValueError(error) from error
        if len(rows) != row_count:
            raise ValueError(f"it has {len(rows)} rows; expected {row_count}")
        table = Record()
        for index, key in enumerate(header):
            convert: Any = _COLUMN_TYPES.get(key, unescape_text)
            table[key] = [convert(row[index]) for row in rows]
        return table
