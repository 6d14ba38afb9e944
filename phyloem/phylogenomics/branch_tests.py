"""The evidence on each inner branch: concordance, influential genes, and refits without some genes or columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.callbacks import Progress
from phyloem.phylogenomics.concordance import compute_site_concordance, count_gene_resolutions
from phyloem.phylogenomics.fitted_columns import FittedColumns
from phyloem.phylogenomics.influential_genes import compute_excess_lengths, find_influential_genes, find_outliers
from phyloem.phylogenomics.quartets import Quartet, list_quartets, list_rows
from phyloem.phylogenomics.resolutions import MIN_MARGIN, ResolutionTable, compare_resolutions
from phyloem.phylogenomics.supermatrix import Supermatrix
from phyloem.results.fit import Fit
from phyloem.results.record import Record, build_records
from phyloem.results.species_tree import CONCORDANCE_KEYS, REMOVAL_TEXTS
from phyloem.support.branch_rows import merge_support
from phyloem.threads import Mapper
from phyloem.trees.tree import Tree

# The fraction of the variable columns that count as the fastest.
FAST_SITE_FRACTION = 0.2
MIN_BOOTSTRAP = 95.0
MAX_LABEL_NAMES = 2
_RESOLUTION_ORDERS = (0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2)


@dataclass(frozen=True, eq=False)
class SupermatrixFit:
    """A fit of a supermatrix, with the three resolutions of each of its inner branches."""

    supermatrix: Supermatrix
    fit: Fit
    fitted: FittedColumns
    quartets: list[Quartet]
    table: ResolutionTable

    @classmethod
    def from_fit(cls, supermatrix: Supermatrix, fit: Fit, mapper: Mapper) -> "SupermatrixFit":
        fitted = FittedColumns.from_fit(fit, supermatrix.alignment, mapper)
        quartets = list_quartets(fit.tree, supermatrix.alignment.names)
        return cls(supermatrix, fit, fitted, quartets, compare_resolutions(fitted, quartets, supermatrix.column_genes))

    def add_support(self, supports: Sequence[Mapping[str, float]]) -> "SupermatrixFit":
        """Add each quartet's item of `supports` to the rows of its branches and to the tree's branch attributes."""
        pairs = zip(self.quartets, supports, strict=True)
        support_by_node = {node: support for quartet, support in pairs for node in quartet.nodes}
        return replace(self, fit=merge_support(self.fit, support_by_node))


class Assessment(NamedTuple):
    """The fit with concordance factors, a row for each quartet and each locus, and the size of each removal."""

    fit: Fit
    inner_branches: tuple[Record, ...]
    genes: tuple[Record, ...]
    removed_sites: Record


def assess_branches(
    result: SupermatrixFit, gene_trees: Sequence[Tree], is_saturated: NDArray[np.bool_], seed: int, progress: Progress
) -> Assessment:
    """`gene_trees` and `is_saturated` have one item for each locus of the supermatrix."""
    supermatrix, quartets, table = result.supermatrix, result.quartets, result.table
    names, column_genes = supermatrix.alignment.names, supermatrix.column_genes
    progress(0.0, "Computing concordance factors")
    gene_counts = count_gene_resolutions(quartets, gene_trees, names)
    site_factors = compute_site_concordance(quartets, supermatrix.alignment, seed, result.fitted.mapper)
    rates = result.fitted.compute_column_rates()
    excess_lengths = compute_excess_lengths(result.fit.tree, gene_trees, supermatrix)
    is_outlier = find_outliers(excess_lengths[0]) | find_outliers(excess_lengths[1])
    is_influential = find_influential_genes(table.gene_differences, is_outlier)
    is_removed: dict[str, NDArray[np.bool_]] = {
        "influential_genes": np.asarray(is_influential.any(0))[column_genes],
        "fast_sites": rates > (np.quantile(rates[rates > 0], 1 - FAST_SITE_FRACTION) if rates.any() else 0),
        "saturated_genes": is_saturated[column_genes],
    }
    refits = {}
    for step, (key, mask) in enumerate(is_removed.items(), 1):
        if quartets and mask.any() and not mask.all():
            progress(step / (len(is_removed) + 1), f"Refitting without {REMOVAL_TEXTS[key]}")
            refitted = result.fitted.select_columns(~mask).refit_parameters()
            refits[key] = compare_resolutions(refitted, quartets, column_genes).differences
    rows, has_saturation = [], result.fit.saturation.verdict != "low" or bool(is_saturated.any())
    for index, quartet in enumerate(quartets):
        branch, decisive_count = result.fit.branches[quartet.nodes[0] - 1], int(gene_counts[index, 3])
        gene_factors = 100 * gene_counts[index, :3] / (decisive_count or np.nan)
        factors = np.round([*gene_factors, *site_factors[index, :3]], 2).tolist()
        row = Record(
            node=branch["node"],
            resolutions=_format_resolutions(quartet, names),
            differences=table.differences[index].tolist(),
            margin=float(table.margins[index]),
            bootstrap=branch.get("support", {}).get("bootstrap"),
            **{key: None if np.isnan(value) else value for key, value in zip(CONCORDANCE_KEYS, factors, strict=True)},
            decisive_genes=decisive_count,
            decisive_sites=round(float(site_factors[index, 3]), 2),
            influential_genes=[supermatrix.loci[gene].name for gene in np.flatnonzero(is_influential[index])],
            without=Record({key: _describe_refit(differences[index]) for key, differences in refits.items()}),
            gene_differences=table.gene_differences[index].round(4).tolist(),
        )
        reasons = _list_reasons(row, has_saturation)
        rows.append(Record(row, contested=bool(reasons), reasons=reasons))
    support_keys = ("gcf", "gdf1", "gdf2", "scf")
    fit = result.add_support([{key: row[key] for key in support_keys if row[key] is not None} for row in rows]).fit
    gene_columns = {
        "influential": is_influential.any(0).tolist(),
        "outlier": is_outlier.tolist(),
        "excess_length": excess_lengths.max(0).tolist(),
        "saturated": is_saturated.tolist(),
    }
    removed_sites = Record({key: int(mask.sum()) for key, mask in is_removed.items()})
    return Assessment(fit, tuple(rows), build_records(gene_columns), removed_sites)


def _format_resolutions(quartet: Quartet, names: Sequence[str]) -> list[str]:
    def format_clade(clade: int) -> str:
        rows = list_rows(clade)
        text = ", ".join(names[row] for row in rows[:MAX_LABEL_NAMES])
        text += f" and {len(rows) - MAX_LABEL_NAMES} more" * (len(rows) > MAX_LABEL_NAMES)
        return f"({text})" if len(rows) > 1 else text

    labels = list(map(format_clade, quartet.clades))
    return ["{} + {} | {} + {}".format(*(labels[index] for index in order)) for order in _RESOLUTION_ORDERS]


def _describe_refit(differences: NDArray[np.float64]) -> Record:
    """`best` is the index of the most likely resolution, or None if the best two tie."""
    log_likelihoods = np.append(0, -differences)
    second, first = np.sort(log_likelihoods)[1:]
    best = int(log_likelihoods.argmax()) if first - second > MIN_MARGIN else None
    return Record(survives=best == 0, margin=float(differences.min()), best=best)


def _list_reasons(row: Record, has_saturation: bool) -> list[str]:
    """List why the branch of `row` is contested.

    Without `has_saturation` the fastest sites are merely the most informative, so a branch may depend on them.
    """
    if abs(row.margin) <= MIN_MARGIN:
        reasons = ["it is no more likely than another resolution"]
    elif row.margin < 0:
        reasons = ["another resolution is more likely"]
    else:
        reasons = [
            f"it is lost without {REMOVAL_TEXTS[key]}"
            for key, refit in row.without.items()
            if not refit.survives and (has_saturation or key != "fast_sites")
        ]
        if row.bootstrap is not None and row.bootstrap < MIN_BOOTSTRAP:
            reasons.append(f"its bootstrap is {row.bootstrap:.3g}%")
    if row.decisive_genes and max(row.gdf1, row.gdf2) > row.gcf:
        reasons.append("more gene trees have another resolution")
    if count := len(row.influential_genes):
        reasons.insert(0, f"{count} genes are influential" if count > 1 else "1 gene is influential")
    return reasons
