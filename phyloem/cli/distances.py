"""`phyloem distances`."""

from pathlib import Path
from typing import Any

import click

from phyloem.cli import console, options, paths
from phyloem.formats.output import write_text


@click.command("distances")
@click.argument("alignment")
@options.model
@click.option("--tsv", is_flag=True, help="Write a row for each pair, with its differences and hidden substitutions.")
@click.option("--strict", is_flag=True, help="Shorten names to 10 characters, as PHYLIP's own programs require.")
@click.option("--fill", is_flag=True, help="Give saturated and non-overlapping pairs a finite substitute.")
@options.output_stream
@options.constant_sites
@options.ascertainment
@options.allow_reversed
@options.alignment_reading
@options.common
def command(
    alignment: str,
    tsv: bool,
    strict: bool,
    output: Path | None,
    as_json: bool,
    force: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Estimate the distances between all pairs of sequences.

    Prints a square PHYLIP matrix. With -o, a name that ends in .tsv or .json chooses that layout.
    """
    suffix = output.suffix.lower() if output else ""
    if strict and (tsv or as_json or suffix in (".tsv", ".json")):
        raise click.UsageError("--strict applies only to a PHYLIP matrix, not to TSV or JSON.")
    paths.check_outputs(paths.check_inputs(alignment, model=settings["model"]), {"-o": output}, {}, force=force)
    with console.report_progress(quiet) as progress:
        from phyloem.api.distances import distances

        result = distances(alignment, **settings, progress=progress)
    lines = result.format_tsv() if tsv or suffix == ".tsv" else result.format_phylip(strict=strict)
    if strict:
        from phyloem.results.distances import make_strict_phylip_names

        pairs = zip(result.names, make_strict_phylip_names(result.names), strict=True)
        console.print_warnings(
            f"{name!r} is written as {short_name}." for name, short_name in pairs if name != short_name
        )
    if output:
        write_text(output, result.to_json() if suffix == ".json" and not tsv else lines)
    console.print_result_or_lines(result, lines, saved=bool(output), as_json=as_json, quiet=quiet)
