"""`phyloem models`."""

from pathlib import Path
from typing import Any

import click

from phyloem.cli import console, options, paths
from phyloem.formats.output import write_text


@click.command("models")
@click.argument("alignment")
@options.tree
@click.option(
    "-m",
    "--model",
    "candidates",
    metavar="MODEL",
    multiple=True,
    help="Compare only these; auto is the standard set. May be repeated.",
)
@options.partitions
@options.output_file
@options.constant_sites
@options.ascertainment
@options.allow_reversed
@options.alignment_reading
@options.common
def command(alignment: str, output: Path | None, as_json: bool, force: bool, quiet: bool, **settings: Any) -> None:
    """Rank substitution models by BIC.

    -o writes them all as TSV, or as JSON where the name ends in .json.
    """
    inputs = paths.check_inputs(alignment, settings["tree"], settings["partitions"])
    inputs += [path for model in settings["candidates"] for path in paths.check_inputs(model=model)]
    paths.check_outputs(inputs, {"-o": output}, {}, force=force)
    with console.report_progress(quiet) as progress:
        from phyloem.api.models import models

        result = models(alignment, **settings, progress=progress)
    if output:
        as_table = output.suffix.lower() != ".json"
        write_text(output, result.format_tsv() if as_table else result.to_json())
    console.print_result(result, as_json=as_json, quiet=quiet)
