"""`phyloem shifts`."""

from pathlib import Path
from typing import Any

import click

from phyloem.cli import console, options, paths
from phyloem.cli.outputs import open_outputs


@click.command("shifts")
@click.argument("alignment")
@click.option("-t", "--tree", required=True, metavar="TREE", help="Newick or NEXUS tree, rooted unless --outgroup.")
@options.outgroup
@click.option("--traits", metavar="TABLE", help="A row for each species; its columns are candidates too.")
@options.create_model_options(help="The background on which the shifts act.  [default: auto]")
@options.partitions
@options.codon_positions
@options.ascertainment
@options.allow_reversed
@click.option(
    "--max-shifts", type=click.IntRange(min=1), default=20, show_default=True, help="Maximum number to report."
)
@click.option("--figure", type=Path, metavar="FILE", help="Draw the tree with its shifts as SVG, PDF or PNG.")
@click.option("--plot", type=Path, metavar="FILE", help="Draw the regularisation plot as SVG, PDF or PNG.")
@options.output_directory
@options.constant_sites
@options.file_format
@options.common
def command(
    alignment: str,
    figure: Path | None,
    plot: Path | None,
    output: Path | None,
    as_json: bool,
    force: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Find the clades in which ts/tv or GC content changed.

    Any branch may start a shift, which its clade inherits. Each proposed set of shifts is refitted
    exactly, and eBIC decides. -o writes the shifts, and each branch's counts under them.
    """
    from phyloem.api.draw import draw
    from phyloem.results.shifts import SHIFTS_FILENAMES

    inputs = paths.check_inputs(
        alignment, settings["tree"], settings["partitions"], settings["traits"], model=settings["model"]
    )
    figures = {"--figure": figure, "--plot": plot}
    with open_outputs(output, SHIFTS_FILENAMES, inputs=inputs, force=force, figures=figures) as outputs:
        with console.report_progress(quiet) as progress:
            from phyloem.api.shifts import shifts

            result = shifts(alignment, **settings, progress=progress)
        outputs.save(result)
        console.print_result(result, as_json=as_json, quiet=quiet)
        if plot:
            from phyloem.figures.saving import save_figure
            from phyloem.figures.selection import draw_regularisation_figure

            with outputs.track_figure(plot):
                save_figure(draw_regularisation_figure(result.path, unit="Effect, in standard errors"), plot)
        if figure:
            with outputs.track_figure(figure):
                draw(result.fit, figure, force=True, marks=result.marks)
