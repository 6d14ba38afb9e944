"""`phyloem pair`."""

from typing import Any

import click

from phyloem.cli import options, textbook


@click.command("pair")
@click.argument("alignment")
@click.argument("names", nargs=-1, metavar="[NAME NAME]")
@click.option(
    "--start", metavar="S,A,C,G,T", help="Initial events per site and frequencies.  [default: 0.1,0.2,0.25,0.4,0.15]"
)
@options.alignment_reading
@textbook.add_output_options
def command(
    alignment: str, names: tuple[str, ...], start: Any, format: str | None, alphabet: str | None, **outputs: Any
) -> None:
    """Estimate the distance between two sequences by EM.

    Name the two unless ALIGNMENT has no others. -o writes the result as JSON.
    """
    from phyloem.api.pair import pair

    settings = {"start": start and start.split(","), "format": format, "alphabet": alphabet}
    textbook.run_estimator(lambda trace: pair(alignment, names, trace=trace, **settings), inputs=[alignment], **outputs)
