"""`phyloem traits`."""

from pathlib import Path
from typing import Any

import click

from phyloem.cli import console, options, paths
from phyloem.cli.outputs import open_outputs


@click.command("traits")
@click.argument("tree")
@click.argument("table")
@click.option("--trait", "traits", metavar="COLUMN", multiple=True, required=True, help="May be repeated.")
@click.option(
    "-m",
    "--model",
    type=click.Choice(["auto", "ER", "SYM"], case_sensitive=False),
    metavar="auto|ER|SYM",
    default="auto",
    show_default=True,
    help="One rate for all transitions, or one for each pair of states.",
)
@options.outgroup
@click.option("--latest-date", metavar="DATE", help="Of the most recent tip, for a tree whose lengths are in years.")
@click.option(
    "--min-tip-length",
    type=float,
    metavar="LENGTH",
    help="Extend shorter terminal branches.  [default: 0, or estimated if identical tips differ in state]",
)
@click.option("--figure", type=Path, metavar="FILE", help="Draw the tree, coloured by the first trait.")
@options.output_directory
@options.common
def command(
    tree: str,
    table: str,
    figure: Path | None,
    output: Path | None,
    as_json: bool,
    force: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Reconstruct a discrete trait, and count its transitions.

    TREE is a rooted Newick or NEXUS tree, or the directory of a result. TABLE has a column of tip names, and
    the column of each --trait. On a dated tree, transitions are also counted over time. -o writes the
    ancestral probabilities and the transitions between all pairs of states.
    """
    from phyloem.results.traits import TRAITS_FILENAMES

    inputs = paths.check_inputs(tree, table)
    with open_outputs(output, TRAITS_FILENAMES, inputs=inputs, force=force, figures={"--figure": figure}) as outputs:
        with console.report_progress(quiet) as progress:
            from phyloem.api.traits import reconstruct_traits

            result = reconstruct_traits(tree, table, **settings, progress=progress)
        outputs.save(result)
        console.print_result(result, as_json=as_json, quiet=quiet)
        if figure:
            from phyloem.api.draw import draw

            with outputs.track_figure(figure):
                draw(result, figure, force=True)
