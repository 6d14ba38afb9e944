"""`phyloem check`."""

from pathlib import Path
from typing import Any

import click

from phyloem.cli import console, options, paths
from phyloem.formats.output import write_text


@click.command("check")
@click.argument("alignment")
@options.tree
@options.model
@options.partitions
@options.codon_positions
@options.ascertainment
@options.allow_reversed
@click.option("--replicates", type=int, default=99, show_default=True, help="Alignments to simulate and refit.")
@options.alignment_reading
@options.output_file
@options.common
def command(alignment: str, output: Path | None, as_json: bool, force: bool, quiet: bool, **settings: Any) -> None:
    """Test whether a model fits the data, by simulation.

    The tests are for the spread of counts across sites, unequal composition between sequences,
    pattern diversity, the states per column, and unmodelled codon positions. -o writes the result as JSON.
    """
    inputs = paths.check_inputs(alignment, settings["tree"], settings["partitions"], model=settings["model"])
    paths.check_outputs(inputs, {"-o": output}, {}, force=force)
    with console.report_progress(quiet) as progress:
        from phyloem.api.check import check

        result = check(alignment, **settings, progress=progress)
    if output:
        write_text(output, result.to_json())
    console.print_result(result, as_json=as_json, quiet=quiet)
