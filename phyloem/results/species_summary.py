"""The text that `phyloem species-tree` prints, whose sentences the report also uses."""

from collections import Counter

from phyloem.results.fit_summary import MAX_SUMMARY_ROWS, format_counts, format_names
from phyloem.results.record import Record
from phyloem.results.species_tree import REMOVAL_TEXTS, SpeciesTreeAnalysis
from phyloem.results.summary import format_columns

RESOLUTION_NAMES = ("this tree", "alternative 1", "alternative 2")
RESOLUTION_HEADER = ("Resolution", "lnL", "gene trees", "sites", "clades")


def summarise_species_tree(result: SpeciesTreeAnalysis) -> str:
    contested = result.contested_branches
    sections = [format_columns(build_overview_rows(result))]
    for row in contested[:MAX_SUMMARY_ROWS]:
        table = format_columns([RESOLUTION_HEADER, *build_resolution_rows(row)], "<>>>")
        lines = [*table.splitlines(), *describe_influential_genes(result, row), *describe_refits(row)]
        sections.append("\n  ".join([f"{row.node}: {'; '.join(row.reasons)}", *lines]))
    if len(contested) > MAX_SUMMARY_ROWS:
        sections.append(
            f"The other {len(contested) - MAX_SUMMARY_ROWS:,} contested branches are in inner_branches.tsv."
        )
    return "\n\n".join(sections)


def build_overview_rows(result: SpeciesTreeAnalysis) -> list[tuple[str, str]]:
    fit, genes = result.fit, result.used_genes
    data_types = ", ".join(f"{count:,} {name}" for name, count in Counter(gene.data_type for gene in genes).items())
    failed_count = len(result.genes) - len(genes)
    saturated_names = [gene.name for gene in genes if gene.saturated]
    outlier_names = [gene.name for gene in genes if gene.outlier and not gene.influential]
    return [
        ("Loci", data_types + f"; {failed_count:,} failed" * bool(failed_count)),
        ("Supermatrix", f"{fit.sequences:,} taxa, {fit.sites:,} sites, {fit.missing_share or 0:.0%} missing"),
        ("Partitions", f"{len(fit.partitions):,}, with BIC {fit.bic:.1f}"),
        (
            "Log-likelihood",
            f"{fit.log_likelihood:.3f}, on the {'inferred' if fit.settings['search'] else 'given'} tree",
        ),
        ("Substitutions", format_counts(fit.unsaturated_substitutions)),
        ("Saturated genes", f"{len(saturated_names):,} of {len(genes):,}"),
        ("Influential genes", format_names(result.influential_genes) or "none"),
        *([("Other outlying genes", format_names(outlier_names))] if outlier_names else []),
        ("Contested", f"{len(result.contested_branches):,} of {len(result.inner_branches):,} inner branches"),
    ]


def format_percentage(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}%"


def build_resolution_rows(row: Record) -> list[tuple[str, ...]]:
    """Return the rows under `RESOLUTION_HEADER`. Log-likelihoods are relative to that of the tree."""
    log_likelihoods = ["0", *(f"{-difference:+.1f}" for difference in row.differences)]
    gene_factors, site_factors = (
        [format_percentage(row[kind + suffix]) for suffix in ("cf", "df1", "df2")] for kind in "gs"
    )
    return list(zip(RESOLUTION_NAMES, log_likelihoods, gene_factors, site_factors, row.resolutions, strict=True))


def describe_influential_genes(result: SpeciesTreeAnalysis, row: Record) -> list[str]:
    sentences = []
    for gene, *differences in zip(result.used_genes, *row.gene_differences, strict=True):
        if gene.name in row.influential_genes:
            log_likelihoods = [0.0, -differences[0], -differences[1]]
            best = log_likelihoods.index(max(log_likelihoods))
            other = 0 if best else log_likelihoods.index(min(log_likelihoods))
            gain = log_likelihoods[best] - log_likelihoods[other]
            sentences.append(
                f"{gene.name} favours {RESOLUTION_NAMES[best]} over {RESOLUTION_NAMES[other]} by {gain:.1f}."
            )
    return sentences


def describe_refits(row: Record) -> list[str]:
    def describe_outcome(refit: Record) -> str:
        if refit.survives:
            return f"the branch survives, by {refit.margin:.1f}"
        if refit.best is None:
            return "the branch is lost, and no resolution is best"
        return f"the branch is lost: {RESOLUTION_NAMES[refit.best]} is better by {-refit.margin:.1f}"

    return [f"Without {REMOVAL_TEXTS[key]}, {describe_outcome(refit)}." for key, refit in row.without.items()]
