"""`phyloem timetree`."""

from pathlib import Path
from typing import Any

import click

from phyloem.cli import console, options, paths
from phyloem.cli.outputs import open_outputs
from phyloem.results.output_directory import CHECKPOINT_FILENAME


@click.command("timetree")
@click.argument("alignment")
@click.option("--metadata", metavar="TABLE", help="Table of sequence names and dates.  [default: dates in the names]")
@options.tree
@click.option("--trait", metavar="COLUMN", multiple=True, help="Reconstruct this column over time; may be repeated.")
@click.option("--date-column", metavar="COLUMN", help="The table's column of dates.  [default: date]")
@click.option("--date-format", metavar="FORMAT", help="day-first, month-first, year-first, excel, number or %d/%m/%Y.")
@click.option("--date-pattern", metavar="REGEX", help="Read dates from the names, as this pattern's first group.")
@click.option(
    "--clock",
    type=click.Choice(["auto", "strict", "relaxed"]),
    default="auto",
    show_default=True,
    help="Whether the rate varies among branches.",
)
@click.option("--clock-rate", type=float, metavar="RATE", help="Fix the substitutions per site and year.")
@click.option("--clock-rate-sd", type=float, metavar="SD", help="The uncertainty of --clock-rate.")
@options.outgroup
@click.option("--keep-root", is_flag=True, help="Keep the root of the tree.")
@click.option("--keep-outliers", is_flag=True, help="Use every date, even one that contradicts its sequence.")
@click.option("--fix-topology", is_flag=True, help="Treat branches without a substitution as known.")
@options.create_model_options(help="Such as HKY+G4, or auto.  [default for DNA: GTR with rate variation]")
@options.partitions
@options.constant_sites
@click.option("--reference", metavar="FASTA", help="The genome to which the sequences were aligned.")
@click.option("--mask", metavar="BED", help="Exclude these positions of the genome.")
@options.ascertainment
@options.allow_reversed
@options.output_directory
@click.option("--figure", type=Path, metavar="FILE", help="Draw the tree on a calendar axis, as SVG, PDF or PNG.")
@click.option("--plot", type=Path, metavar="FILE", help="Plot each sample's divergence from the root against its date.")
@options.alignment_reading
@options.common
def command(
    alignment: str,
    output: Path | None,
    figure: Path | None,
    plot: Path | None,
    as_json: bool,
    force: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Root and date a tree from the samples' dates.

    Gives the clock rate and the date of every node, with 95% intervals. Samples whose dates contradict
    their sequences are named, and missing dates are estimated. Without -t, the tree is inferred.
    """
    from phyloem.api import draw
    from phyloem.results.time_tree import list_time_tree_filenames

    input_keys = "metadata", "tree", "partitions", "reference", "mask"
    inputs = paths.check_inputs(alignment, *map(settings.get, input_keys), model=settings["model"])
    directory = output or paths.build_default_directory(alignment, "timetree")
    filenames = list_time_tree_filenames(has_traits=bool(settings["trait"]))
    figures = {"--figure": figure, "--plot": plot}
    with open_outputs(directory, filenames, inputs=inputs, force=force, figures=figures) as outputs:
        with console.report_progress(quiet) as progress:
            from phyloem.api.time_tree import infer_time_tree

            checkpoint = directory / CHECKPOINT_FILENAME
            result = infer_time_tree(alignment, **settings, checkpoint=checkpoint, progress=progress)
        outputs.save(result)
        console.print_result(result, as_json=as_json, quiet=quiet)
        if plot:
            with outputs.track_figure(plot):
                draw.plot(result, "root-to-tip", plot, force=True)
        if figure:
            with outputs.track_figure(figure):
                draw.draw(result, figure, force=True)
    if not (as_json or quiet):
        click.echo(f"\nThe results are in {click.format_filename(directory)}")
