"""The result of `phyloem.estimate_dnds_many`: one row for each gene, with false discovery rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from phyloem.results.dnds import SIGNIFICANCE_LEVEL, DnDs
from phyloem.results.fit_summary import MAX_SUMMARY_ROWS
from phyloem.results.genes import OK, SUMMARY_FILENAME, GeneRow, format_gene_table
from phyloem.results.output_directory import FileContents
from phyloem.results.record import Record
from phyloem.results.saved_result import SavedResult
from phyloem.results.summary import format_columns

DNDS_TABLE_FILENAMES = ("dnds_genes.json", SUMMARY_FILENAME)


def _get_column(prefix: str, test_name: str) -> str:
    return f"{prefix}_{test_name.replace('-', '_')}"


def summarise_gene(result: DnDs) -> Record:
    """The values of a gene's row that do not depend on the other genes."""
    values = Record(sequences=result.sequences, codons=result.codons, omega=result.omega)
    for test in result.tests:
        values |= {_get_column("statistic", test.name): test.statistic, _get_column("p", test.name): test.p_value}
    return Record(values, selected_sites=len(result.selected_sites))


@dataclass(frozen=True, eq=False, repr=False)
class DnDsGenes(SavedResult):
    """Tests for selection on many genes.

    Attributes
    ----------
    tests : tuple of str
    genes : tuple of dict
        Sorted by name: `gene`, `status` ("ok", "failed" or "changed"), `sequences`, `codons` and `omega`; for each
        test, as in ``p_m1a_m2a``, its `statistic`, `p` and Benjamini and Hochberg's `q`; and the number of
        `selected_sites`, the `file` and a `message`. Only the genes with status "ok" have a `q`.
    resumed : int
        The number of genes that an earlier run had finished. It is not saved.
    """

    tests: tuple[str, ...]
    genes: tuple[Record, ...]
    resumed: int = 0
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_rows(
        cls, tests: Sequence[str], rows: Sequence[tuple[GeneRow, Record]], resumed: int, warnings: tuple[str, ...]
    ) -> "DnDsGenes":
        """rows : each gene's name and status, with its `summarise_gene`."""
        from scipy.stats import false_discovery_control

        test_columns = [_get_column(prefix, name) for name in tests for prefix in ("statistic", "p", "q")]
        columns = ["sequences", "codons", "omega", *test_columns, "selected_sites"]
        genes = [
            Record(gene=row.gene, status=row.status, **{key: values.get(key) for key in columns})
            for row, values in rows
        ]
        for gene, (row, _) in zip(genes, rows, strict=True):
            gene.update(file=row.file, message=row.message)
        tested = [gene for gene in genes if gene.status == OK]
        for name in tests if tested else ():
            q_values = false_discovery_control([gene[_get_column("p", name)] for gene in tested]).reshape(-1)
            for gene, q_value in zip(tested, q_values.tolist(), strict=True):
                gene[_get_column("q", name)] = q_value
        return cls(tuple(tests), tuple(sorted(genes, key=lambda gene: gene.gene)), resumed, warnings)

    def filter_by_status(self, status: str) -> list[Record]:
        return [gene for gene in self.genes if gene.status == status]

    def to_dict(self) -> dict[str, Any]:
        values = {key: list(value) if isinstance(value, tuple) else value for key, value in vars(self).items()}
        del values["resumed"]  # an interrupted run must write the same files as an uninterrupted one
        return {"format": self.format_version, "program": "phyloem", **values}

    @classmethod
    def from_record(cls, record: dict[str, Any], path: Path, *, ancestors: bool) -> "DnDsGenes":
        genes = tuple(map(Record, record["genes"]))
        return cls(tuple(record["tests"]), genes, warnings=tuple(record["warnings"]))

    @classmethod
    def list_saved_filenames(cls, record: dict[str, Any]) -> list[str]:
        return list(DNDS_TABLE_FILENAMES) * (record["program"] == "phyloem")

    def format_files(self) -> FileContents:
        texts = [self.to_json()], format_gene_table(self.genes, list(self.genes[0]))
        return dict(zip(DNDS_TABLE_FILENAMES, texts, strict=True))

    def summary(self) -> str:
        tested = self.filter_by_status(OK)
        resumed_text = f" ({self.resumed:,} from an earlier run)" if self.resumed else ""
        overview = [("Genes", f"{len(tested):,} of {len(self.genes):,} tested{resumed_text}")]
        for name in self.tests:
            count = sum(gene[_get_column("q", name)] <= SIGNIFICANCE_LEVEL for gene in tested)
            overview.append((f"Test {name}", f"{count:,} significant at a false discovery rate of 5%"))
        p_column, q_column = (_get_column(prefix, self.tests[0]) for prefix in "pq")
        rows = [
            (gene.gene, f"{gene[p_column]:.3g}", f"{gene[q_column]:.3g}", gene.selected_sites)
            for gene in sorted(tested, key=lambda gene: gene[p_column])[:MAX_SUMMARY_ROWS]
        ]
        table = format_columns([("Lowest p", "p", "q", "selected sites"), *rows], "<>>>")
        return format_columns(overview) + f"\n\n{table}" * bool(rows)

    def __repr__(self) -> str:
        return f"<DnDsGenes: {len(self.genes):,} genes>"
