"""The result of `phyloem.infer_species_tree`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from phyloem.formats.fasta import format_fasta_lines
from phyloem.formats.newick import format_newick
from phyloem.formats.trees import read_tree
from phyloem.formats.tsv import format_tsv_lines
from phyloem.results.fit import Fit
from phyloem.results.fit_files import FIT_FILENAME, list_fit_filenames
from phyloem.results.genes import OK, format_gene_table
from phyloem.results.output_directory import FileContents
from phyloem.results.record import Record
from phyloem.results.saved_result import SavedResult
from phyloem.results.tree_files import list_node_supports
from phyloem.trees.tree import Tree

GENE_DIRECTORY, SUPERMATRIX_FILENAME = "genes", "supermatrix.fasta"
_OWN_FILENAMES = (
    "species_tree.json", "genes.tsv", "inner_branches.tsv", "gene_differences.tsv", "occupancy.tsv", "gene_trees.nwk",
    "concordance.nwk", SUPERMATRIX_FILENAME,
)  # fmt: skip
SPECIES_TREE_FILENAMES = (*list_fit_filenames(support=True, partitions=True), *_OWN_FILENAMES)
GENE_COLUMNS = (
    "name", "status", "influential", "outlier", "excess_length", "saturated", "data_type", "sequences", "sites",
    "columns", "model", "log_likelihood", "tree_length", "total", "hidden", "hidden_share", "file", "message",
)  # fmt: skip
CONCORDANCE_KEYS = ("gcf", "gdf1", "gdf2", "scf", "sdf1", "sdf2")
REMOVAL_TEXTS = {
    "influential_genes": "the influential genes",
    "fast_sites": "the fastest sites",
    "saturated_genes": "the saturated genes",
}
_MIN_GENE_TREE_TIPS = 4


@dataclass(frozen=True, eq=False, repr=False)
class SpeciesTreeAnalysis(SavedResult):
    """A species tree, the fit of the concatenated loci on it, and the evidence on each inner branch.

    Attributes
    ----------
    fit : Fit
        Each inner branch's ``support`` also has ``gcf``, ``gdf1``, ``gdf2`` and ``scf``.
    genes : tuple of dict
        For each locus, its ``name``, its ``status`` ("ok", or "failed" with a ``message``), whether it is
        ``influential``, an ``outlier`` or ``saturated``, and its own fit: ``model``, ``hidden_share``, the Newick
        ``tree`` and more. ``occupancy`` has the fraction of its columns with a residue, for each of `taxa`.
    inner_branches : tuple of dict
        For each branch with four clades around it: its ``node``; its three ``resolutions``, that of the tree first;
        the ``differences`` in log-likelihood from the other two, and the smaller as ``margin``; the same differences
        for each of `used_genes` as ``gene_differences``; the concordance factors; its ``influential_genes``; under
        ``without``, whether it ``survives`` each refit; and whether it is ``contested``, with the ``reasons``.
    removed_sites : dict
        The number of columns that each refit leaves out. There is no refit without none, or without all.
    supermatrix : dict of str
        Each taxon's concatenated sequence. The sequences are empty if a loaded result lacks their file.
    """

    format_version = Fit.format_version

    fit: Fit
    genes: tuple[Record, ...]
    inner_branches: tuple[Record, ...]
    removed_sites: Record
    supermatrix: dict[str, str]

    @property
    def tree(self) -> Tree:
        return self.fit.tree

    @property
    def branches(self) -> tuple[Record, ...]:
        return self.fit.branches

    @property
    def log_likelihood(self) -> float:
        return self.fit.log_likelihood

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.fit.warnings

    @property
    def taxa(self) -> list[str]:
        return list(self.supermatrix)

    @property
    def used_genes(self) -> list[Record]:
        """The rows of the genes in the supermatrix, in its order."""
        return [gene for gene in self.genes if gene.status == OK]

    @property
    def influential_genes(self) -> list[str]:
        return [gene.name for gene in self.genes if gene.influential]

    @property
    def contested_branches(self) -> list[Record]:
        """Those with influential genes first, then by the number of reasons, then by ascending margin."""
        rows = [row for row in self.inner_branches if row.contested]
        return sorted(rows, key=lambda row: (not row.influential_genes, -len(row.reasons), row.margin))

    @property
    def marks(self) -> dict[str, str]:
        """A label for each branch with influential genes, for ``phyloem.draw(result, path, marks=result.marks)``."""
        counts = {row.node: len(row.influential_genes) for row in self.inner_branches if row.influential_genes}
        return {node: f"{count} influential gene{'s' * (count > 1)}" for node, count in counts.items()}

    def to_dict(self) -> dict[str, Any]:
        return self.fit.to_dict() | {
            "taxa": self.taxa,
            "genes": list(self.genes),
            "inner_branches": list(self.inner_branches),
            "removed_sites": self.removed_sites,
        }

    def summary(self) -> str:
        from phyloem.results.species_summary import summarise_species_tree

        return summarise_species_tree(self)

    def format_files(self) -> FileContents:
        genes, branch_rows = self.used_genes, list(map(_flatten_inner_branch, self.inner_branches))
        difference_rows = (
            (row.node, gene.name, *differences, gene.name in row.influential_genes)
            for row in self.inner_branches
            for gene, *differences in zip(genes, *row.gene_differences, strict=True)
        )
        texts = (
            [self.to_json()],
            format_gene_table(self.genes, GENE_COLUMNS),
            format_tsv_lines(branch_rows[0] if branch_rows else ["node"], map(dict.values, branch_rows)),
            format_tsv_lines(("node", "gene", "difference1", "difference2", "influential"), difference_rows),
            format_tsv_lines(["gene", *self.taxa], ((gene.name, *gene.occupancy) for gene in genes)),
            self._format_gene_trees(),
            [self._format_concordance_tree(), "\n"],
            format_fasta_lines(self.taxa, self.supermatrix.values()),
        )
        return {**self.fit.format_files(), **dict(zip(_OWN_FILENAMES, texts, strict=True))}

    def _format_gene_trees(self) -> Iterator[str]:
        """ASTRAL reads no quoted names, so other characters become underscores, which `-t` matches again."""
        plain_names = {name: re.sub(r"[^\w.-]", "_", "_".join(name.split())) for name in self.taxa}
        used_names = set(self.taxa)
        for name in (name for name in self.taxa if plain_names[name] != name):
            while plain_names[name] in used_names:
                plain_names[name] += "_"
            used_names.add(plain_names[name])
        for gene in self.used_genes:
            if gene.sequences >= _MIN_GENE_TREE_TIPS:
                tree = read_tree(gene.tree)
                yield format_newick(tree, [plain_names.get(name, name) for name in tree.names]) + "\n"

    def _format_concordance_tree(self) -> str:
        supports = list_node_supports(self.branches)
        labels = [
            "/".join(f"{support[key]:g}" if key in support else "NA" for key in ("bootstrap", "gcf", "scf"))
            for support in supports
        ]
        nodes = zip(self.tree.names, self.tree.children, supports, labels, strict=True)
        return format_newick(
            self.tree, [label * bool(support) if children else name for name, children, support, label in nodes]
        )

    @classmethod
    def list_saved_filenames(cls, record: dict[str, Any]) -> list[str]:
        fit_filenames = Fit.list_saved_filenames(record)
        return fit_filenames and [*fit_filenames, *_OWN_FILENAMES]

    @classmethod
    def from_record(cls, record: dict[str, Any], path: Path, *, ancestors: bool) -> "SpeciesTreeAnalysis":
        fit = Fit.from_record(record, path.with_name(FIT_FILENAME), ancestors=ancestors)
        inner_branches = tuple(
            Record(row, without=Record({key: Record(refit) for key, refit in row["without"].items()}))
            for row in record["inner_branches"]
        )
        sequences, supermatrix_path = [""] * len(record["taxa"]), path.with_name(SUPERMATRIX_FILENAME)
        if supermatrix_path.exists():
            entries = ("\n" + supermatrix_path.read_text("utf-8")).split("\n>")[1:]
            sequences = [entry.partition("\n")[2].replace("\n", "") for entry in entries]
        supermatrix = dict(zip(record["taxa"], sequences, strict=True))
        return cls(
            fit, tuple(map(Record, record["genes"])), inner_branches, Record(record["removed_sites"]), supermatrix
        )

    def __repr__(self) -> str:
        return f"<SpeciesTreeAnalysis: {len(self.taxa)} taxa, {len(self.used_genes)} genes>"


def _flatten_inner_branch(row: Record) -> dict[str, Any]:
    return {
        **{key: row[key] for key in ("node", "contested", "margin", "bootstrap", *CONCORDANCE_KEYS)},
        **{key: row[key] for key in ("decisive_genes", "decisive_sites")},
        **dict(zip(("difference1", "difference2"), row.differences, strict=True)),
        "influential_genes": ",".join(row.influential_genes),
        **{
            f"{value_key}_without_{key}": row.without.get(key, {}).get(value_key)
            for key in REMOVAL_TEXTS
            for value_key in ("survives", "margin")
        },
        **dict(zip(("resolution", "alternative1", "alternative2"), row.resolutions, strict=True)),
        "reasons": "; ".join(row.reasons),
    }
