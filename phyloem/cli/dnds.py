"""`phyloem dnds`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from phyloem.cli import console, options, paths
from phyloem.cli.outputs import CommandOutputs, open_outputs
from phyloem.errors import PhyloemError

if TYPE_CHECKING:
    from phyloem.results.dnds import DnDs

PLOT_FILENAME, FIGURE_FILENAME = "sites.svg", "tree.svg"


@click.command("dnds")
@click.argument("alignments", metavar="ALIGNMENT...", nargs=-1, required=True)
@options.tree
@click.option(
    "--test",
    metavar="NAME",
    multiple=True,
    help="gene, m1a-m2a, m7-m8, m8a-m8, branch or branch-site; may be repeated.  [default: gene]",
)
@click.option(
    "--foreground", metavar="NODE|TIP,TIP", multiple=True, help="The branch above this node or clade; may be repeated."
)
@options.genetic_code
@options.allow_reversed
@options.output_directory
@click.option("--figure", type=Path, metavar="FILE", help=f"Draw the tree here.  [default: {FIGURE_FILENAME} in -o]")
@click.option("--plot", type=Path, metavar="FILE", help=f"Plot the sites here.  [default: {PLOT_FILENAME} in -o]")
@click.option("--no-figures", is_flag=True, help="Omit the two default figures.")
@click.option("--scheduler", metavar="ADDRESS", help="Test many genes on this Dask scheduler's workers.")
@options.file_format
@options.common
def command(
    alignments: tuple[str, ...],
    output: Path | None,
    figure: Path | None,
    plot: Path | None,
    no_figures: bool,
    scheduler: str | None,
    as_json: bool,
    force: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Estimate dN/dS, and test genes for positive selection.

    The default test allows for synonymous rate variation and for double and triple changes; the others
    are codeml's. Without a foreground, branch-site tests every branch. Several files, or a directory, give
    one table with false discovery rates, and running the command again resumes.
    """
    from phyloem.results.dnds import DNDS_FILENAMES

    inputs = paths.check_inputs(*alignments, settings["tree"])
    if len(alignments) > 1 or os.path.isdir(alignments[0]) or scheduler:  # noqa: PTH112 (never raises)
        if figure or plot:
            raise PhyloemError("--figure and --plot are for one gene. Run `phyloem dnds` on that gene's file.")
        _test_genes(alignments, output, scheduler, settings | {"force": force}, as_json=as_json, quiet=quiet)
        return
    has_sites = {name.strip().lower() for name in settings["test"]} != {"branch"}
    if plot and not has_sites:
        raise PhyloemError("The branch test has no estimates for sites. Omit --plot, or add another --test.")
    directory = output or paths.build_default_directory(alignments[0], "dnds")
    default_names = [] if no_figures else [PLOT_FILENAME] * (has_sites and not plot) + [FIGURE_FILENAME] * (not figure)
    figures = {"--figure": figure, "--plot": plot}
    with open_outputs(
        directory, DNDS_FILENAMES, inputs=inputs, force=force, figures=figures, figure_filenames=default_names
    ) as outputs:
        with console.report_progress(quiet) as progress:
            from phyloem.api.dnds import estimate_dnds

            result = estimate_dnds(alignments[0], **settings, progress=progress)
        outputs.save(result)
        console.print_result(result, as_json=as_json, quiet=quiet)
        defaults = {name: directory / name for name in default_names}
        _draw_figures(result, outputs, defaults.get(PLOT_FILENAME, plot), defaults.get(FIGURE_FILENAME, figure))
    if not (as_json or quiet):
        click.echo(f"\nThe results are in {click.format_filename(directory)}")


def _draw_figures(result: "DnDs", outputs: CommandOutputs, plot: Path | None, figure: Path | None) -> None:
    from phyloem.api.dnds import plot_dnds
    from phyloem.api.draw import draw

    if plot:
        with outputs.track_figure(plot):
            plot_dnds(result, plot, force=True)
    if figure:
        with outputs.track_figure(figure):
            draw(result, figure, force=True, colour="omega", labels=("omega", "counts"), title="dN/dS on each branch")


def _test_genes(
    alignments: tuple[str, ...],
    output: Path | None,
    scheduler: str | None,
    settings: dict[str, Any],
    *,
    as_json: bool,
    quiet: bool,
) -> None:
    from phyloem.batch.dnds import estimate_dnds_many
    from phyloem.cli.genes import get_default_directory, report_gene_tables
    from phyloem.cli.scheduler import connect_to_scheduler

    directory = output or get_default_directory(alignments, "dnds")
    with (
        console.report_progress(quiet) as progress,
        connect_to_scheduler(scheduler) as executor,
    ):
        table = estimate_dnds_many(alignments, **settings, output=directory, executor=executor, progress=progress)
    report_gene_tables(table, directory, as_json=as_json, quiet=quiet)
