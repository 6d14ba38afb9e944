"""`phyloem fit` on many genes, and the reports of the commands that take many genes."""

from pathlib import Path
from typing import Any

import click

from phyloem import PhyloemError
from phyloem.cli import console
from phyloem.cli.fit_figures import REPORT_FILENAME, FitFigures
from phyloem.cli.outputs import CommandOutputs
from phyloem.cli.paths import check_outputs
from phyloem.cli.scheduler import connect_to_scheduler
from phyloem.formats.output import remove_temporary_files
from phyloem.results.dnds_genes import DnDsGenes
from phyloem.results.fit_summary import MAX_SUMMARY_ROWS
from phyloem.results.gene_directory import BatchDirectory, GeneDirectory
from phyloem.results.genes import CHANGED, FAILED, OK, SUMMARY_FILENAME, GeneTables
from phyloem.results.loading import load


def fit_genes(
    alignments: tuple[str, ...],
    output: Path | None,
    figures: FitFigures,
    scheduler: str | None,
    settings: dict[str, Any],
    *,
    as_json: bool,
    force: bool,
    quiet: bool,
) -> None:
    output_directory = output or get_default_directory(alignments, "phyloem")
    if figures.figure:
        if figures.figure.parent != Path():
            raise PhyloemError(
                "Each gene's figure goes in its own directory. Give --figure a bare name, such as tree.svg."
            )
        check_outputs((), {}, {"--figure": output_directory / figures.figure}, force=True)
    with (
        console.report_progress(quiet) as progress,
        connect_to_scheduler(scheduler) as executor,
    ):
        from phyloem.batch import fit_many

        tables = fit_many(
            alignments,
            **settings,
            output=output_directory,
            force=force,
            executor=executor,
            keep_fits=False,
            progress=progress,
        ).finish()
        if any(figures):
            fitted_rows = tables.filter_by_status(OK)
            with BatchDirectory(output_directory).hold_lock():
                for index, row in enumerate(fitted_rows):
                    progress(index / len(fitted_rows), f"Drawing {row.gene}")
                    _draw_missing_figures(figures, output_directory / row.gene)
    report_gene_tables(tables, output_directory, as_json=as_json, quiet=quiet)


def get_default_directory(alignments: tuple[str, ...], suffix: str) -> Path:
    first_path = Path(alignments[0])
    return Path(f"{first_path.resolve().name if len(alignments) == 1 and first_path.is_dir() else 'genes'}_{suffix}")


def report_gene_tables(tables: GeneTables | DnDsGenes, output_directory: Path, *, as_json: bool, quiet: bool) -> None:
    """Print `tables`, then raise `PhyloemError` if a gene failed or changed."""
    console.print_result(tables, as_json=as_json, quiet=quiet)
    if not (as_json or quiet):
        click.echo(f"\nThe results are in {click.format_filename(output_directory)}; start with {SUMMARY_FILENAME}")
    if failures := _format_failures(tables, output_directory):
        raise PhyloemError(failures)


def _draw_missing_figures(figures: FitFigures, gene_directory: Path) -> None:
    """Figures are removed when a gene is refitted, so one that exists shows the current fit."""
    figure_path = figures.figure and gene_directory / figures.figure
    directory = GeneDirectory(gene_directory)
    with directory.hold_lock():
        directory.check_files([*([figure_path.name] if figure_path else []), *[REPORT_FILENAME] * figures.report])
        missing_figures = FitFigures(
            None if figure_path and figure_path.exists() else figure_path,
            figures.report and not (gene_directory / REPORT_FILENAME).exists(),
        )
        if any(missing_figures):
            remove_temporary_files(gene_directory)
            missing_figures.draw(load(gene_directory, ancestors=False), gene_directory, CommandOutputs(directory))


def _format_failures(tables: GeneTables | DnDsGenes, output_directory: Path) -> str:
    lines = []
    for status, description in (FAILED, "failed"), (CHANGED, "changed, and kept earlier results; --force redoes them"):
        if messages := {row.gene: row.message for row in tables.filter_by_status(status)}:
            lines.append(f"{len(messages):,} of {len(tables.genes):,} genes {description}:")
            lines += format_gene_messages(messages, output_directory / SUMMARY_FILENAME)
    return "\n".join(lines)


def format_gene_messages(message_by_gene: dict[str, str], table_path: Path) -> list[str]:
    """Return an indented line for each of the first genes. `table_path` is the table that has all of them."""
    lines = [f"  {name}: {message}" for name, message in message_by_gene.items()]
    if (omitted_count := len(lines) - MAX_SUMMARY_ROWS) > 0:
        lines[MAX_SUMMARY_ROWS:] = [f"  and {omitted_count:,} more, all named in {table_path}"]
    return lines
