"""The results of `phyloem.fit_many`: one gene, and the tables aggregated over all genes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from phyloem.formats.newick import format_nexus_tree
from phyloem.formats.tsv import format_tsv_lines
from phyloem.results.fit import FORMAT_VERSION, Fit
from phyloem.results.fit_summary import MAX_SUMMARY_ROWS, format_counts, format_names
from phyloem.results.record import Record
from phyloem.results.saturation import compute_hidden_share
from phyloem.results.summary import Result, format_columns, message_formatter
from phyloem.trees.tree import Tree

OK, FAILED, CHANGED = "ok", "failed", "changed"
SUMMARY_FILENAME, SPECIES_BRANCHES_FILENAME, SPECIES_TREE_FILENAME = TABLE_FILENAMES = (
    "summary.tsv",
    "species_branches.tsv",
    "species_tree.nex",
)


def format_gene_table(genes: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> Iterator[str]:
    """Return the TSV lines of `genes`, with `message_formatter` applied to the column `message`."""
    format_message = message_formatter.get()
    rows = ({**gene, "message": format_message(gene.get("message") or "")} for gene in genes)
    return format_tsv_lines(columns, (map(row.get, columns) for row in rows))


class GeneRow(NamedTuple):
    """A row of summary.tsv. The counts exclude saturated branches."""

    gene: str
    status: str
    model: str | None = None
    log_likelihood: float | None = None
    tree_length: float | None = None
    hidden_share: float | None = None
    saturated_branches: int | None = None
    total: float | None = None
    visible: float | None = None
    hidden: float | None = None
    sequences: int | None = None
    sites: int | None = None
    merged_branches: int | None = None
    converged: bool | None = None
    file: str | None = None
    message: str = ""

    @classmethod
    def from_fit(cls, status: str, fit: Fit, message: str = "") -> "GeneRow":
        """Build the row of `fit`. The caller fills in `gene` and `file`."""
        counts, branches = fit.unsaturated_substitutions, fit.branches
        return cls(
            "",
            status,
            model=",".join(model.name for model in fit.models),
            log_likelihood=fit.log_likelihood,
            tree_length=fit.tree_length,
            hidden_share=compute_hidden_share(counts),
            saturated_branches=sum(branch["saturated"] for branch in branches),
            total=counts.total,
            visible=counts.visible,
            hidden=counts.hidden,
            sequences=fit.sequences,
            sites=fit.sites,
            merged_branches=sum(branch["merged"] for branch in branches) if "merged" in branches[0] else None,
            converged=fit.converged,
            message=message or " ".join(fit.warnings),
        )


@dataclass(frozen=True, eq=False)
class GeneFit(Result):
    """The result for one gene.

    Attributes
    ----------
    row : named tuple
        Its row of summary.tsv.
    fit : Fit or None
        None unless the status is "ok".
    resumed : bool
        Whether an earlier run had already saved this fit.
    """

    row: GeneRow
    fit: Fit | None = None
    resumed: bool = False

    @property
    def name(self) -> str:
        return self.row.gene

    @property
    def status(self) -> str:
        """One of "ok", "failed", and "changed" where saved results come from other inputs and were kept."""
        return self.row.status

    @property
    def warnings(self) -> tuple[str, ...]:
        return (self.row.message,) if self.row.message else ()

    def to_dict(self) -> dict[str, Any]:
        return self.row._asdict()

    def summary(self) -> str:
        return f"{self.name}\n{self.fit.summary()}" if self.fit else f"{self.name} {self.status}: {self.row.message}"


@dataclass(frozen=True, eq=False)
class GeneTables(Result):
    """Every gene's row, and the counts summed on the species tree.

    Attributes
    ----------
    genes : tuple of named tuple
        In the order of their names. ``pandas.DataFrame(tables.genes)`` works.
    tree : Tree or None
        The species tree with the genes' mean lengths. None without one, or while a gene is "changed".
    branches : tuple of dict
        Row i is the branch above node i + 1 of that tree.
    """

    genes: tuple[GeneRow, ...] = field(repr=False)
    tree: Tree | None
    branches: tuple[Record, ...] = field(repr=False)
    resumed: int
    warnings: tuple[str, ...]

    def filter_by_status(self, status: str) -> list[GeneRow]:
        return [row for row in self.genes if row.status == status]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            "genes": [row._asdict() for row in self.genes],
            "tree": self.tree and self.tree.newick(),
            "branches": list(self.branches),
            "warnings": list(self.warnings),
        }

    def format_files(self) -> dict[str, Iterable[str]]:
        """Return the text of each table, by file name."""
        summary_lines = format_gene_table(map(GeneRow._asdict, self.genes), GeneRow._fields)
        files: dict[str, Iterable[str]] = {SUMMARY_FILENAME: summary_lines}
        if self.tree:
            header = list(self.branches[0])
            annotations = {key: [None, *(row[key] for row in self.branches)] for key in header[3:]}
            files[SPECIES_BRANCHES_FILENAME] = format_tsv_lines(header, (row.values() for row in self.branches))
            files[SPECIES_TREE_FILENAME] = [format_nexus_tree(self.tree, annotations)]
        return files

    def summary(self) -> str:
        fitted_rows = [row._asdict() for row in self.filter_by_status(OK)]
        status_counts = ", ".join(
            f"{count:,} {status}" for status, count in Counter(row.status for row in self.genes).most_common()
        )
        rows = [("Genes", status_counts + (f" ({self.resumed:,} from an earlier run)" if self.resumed else ""))]
        if fitted_rows:
            totals = {key: sum(row[key] for row in fitted_rows) for key in ("total", "visible", "hidden")}
            models = Counter(row["model"] for row in fitted_rows).most_common()
            rows += [
                ("Models", format_names([f"{name} ({count:,})" for name, count in models])),
                ("Substitutions", format_counts(totals)),
            ]
        if saturated := [row["gene"] for row in fitted_rows if row["saturated_branches"]]:
            rows.append(("Saturated", f"branches in {format_names(saturated)} (left out of these totals)"))
        if merged := sum(row["merged_genes"] > 0 for row in self.branches):
            rows.append(("Merged", f"pruning joins {merged:,} species branches to others in some genes"))
        ranked = sorted((row for row in fitted_rows if row["hidden_share"]), key=lambda row: -row["hidden_share"])
        top_rows = [
            (row["gene"], f"{row['tree_length']:.4g}", f"{row['total']:,.1f}", f"{row['hidden_share']:.0%}")
            for row in ranked[:MAX_SUMMARY_ROWS]
        ]
        table = (
            format_columns([("Most hidden", "tree length", "total", "hidden"), *top_rows], "<>>>") if top_rows else ""
        )
        return "\n\n".join(filter(None, [format_columns(rows), table]))
