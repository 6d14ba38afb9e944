"""`phyloem compare-trees`."""

from pathlib import Path
from typing import Any

import click

from phyloem.cli import console, options, paths
from phyloem.cli.outputs import open_outputs


@click.command("compare-trees")
@click.argument("alignment")
@click.argument("trees")
@options.create_model_options(help="Such as HKY or GTR+F+I+G4.  [default: auto, on the first tree]")
@options.partitions
@options.codon_positions
@options.genetic_code
@options.ascertainment
@options.allow_reversed
@options.output_directory
@options.constant_sites
@options.alignment_reading
@options.common
def command(
    alignment: str, trees: str, output: Path | None, as_json: bool, force: bool, quiet: bool, **settings: Any
) -> None:
    """Test which of several trees the data reject: AU, SH and KH.

    TREES is a Newick or NEXUS file with two or more trees. The model and the branch lengths are fitted
    on each. -o writes the table and the fitted trees.
    """
    from phyloem.results.tree_comparison import COMPARISON_FILENAMES

    inputs = paths.check_inputs(alignment, trees, settings["partitions"], model=settings["model"])
    with open_outputs(output, COMPARISON_FILENAMES, inputs=inputs, force=force, figures={}) as outputs:
        with console.report_progress(quiet) as progress:
            from phyloem.api.compare_trees import compare_trees

            result = compare_trees(alignment, trees, **settings, progress=progress)
        outputs.save(result)
        console.print_result(result, as_json=as_json, quiet=quiet)
