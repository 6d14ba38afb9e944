"""Options that mean the same in every command."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and nothing else.")
force = click.option("--force", is_flag=True, help="Replace existing results.")
quiet = click.option("--quiet", "-q", is_flag=True, help="Print no summary and no progress.")
threads = click.option("--threads", type=click.IntRange(min=1), help="Threads to use.  [default: all cores]")
seed = click.option("--seed", type=click.IntRange(min=0), default=1, show_default=True, help="Random seed.")
output_file = click.option("-o", "--output", type=Path, metavar="FILE", help="Write the result here.")
output_directory = click.option("-o", "--output", type=Path, metavar="DIR", help="Directory for the result files.")
output_stream = click.option(
    "-o",
    "--output",
    type=Path,
    metavar="FILE",
    callback=lambda context, option, path: None if path == Path("-") else path,
    help="Write the result here.  [default: standard output]",
)
tree = click.option("-t", "--tree", metavar="TREE", help="Newick or NEXUS tree file.")
file_format = click.option(
    "--format",
    type=click.Choice(
        ["fasta", "phylip", "phylip-sequential", "phylip-interleaved", "nexus", "clustal", "stockholm"],
        case_sensitive=False,
    ),
    help="Alignment format.  [default: from the content]",
)
alphabet = click.option(
    "--alphabet",
    type=click.Choice(["dna", "rna", "protein", "binary", "multistate"], case_sensitive=False),
    help="Kind of sequence.  [default: from the content]",
)
genetic_code = click.option(
    "--genetic-code", type=int, metavar="N", help="NCBI table number, for codon models.  [default: 1]"
)
partitions = click.option("-p", "--partitions", metavar="FILE", help="RAxML or NEXUS partition file.")
codon_positions = click.option(
    "--codon-positions",
    type=click.Choice(["auto", "off"]),
    default="auto",
    show_default=True,
    help="With an automatic model, find codon positions and give each its own model where that fits better.",
)
ascertainment = click.option(
    "--ascertainment",
    type=click.Choice(["auto", "off"]),
    default="auto",
    show_default=True,
    help="Detect an alignment of SNPs, and correct for its missing constant columns.",
)
allow_reversed = click.option(
    "--allow-reversed", is_flag=True, help="Accept sequences that are reverse-complemented relative to the rest."
)
outgroup = click.option(
    "--outgroup", metavar="NAME", multiple=True, help="Root on these tips, such as A,B; may be repeated."
)
trace = click.option("--trace", is_flag=True, help="Keep each iteration's parameters and log-likelihood.")


def _parse_counts(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(count) for count in text.split(",")]
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a comma-separated list of integers, such as 900,700,700,900."
        ) from None


constant_sites = click.option(
    "--constant-sites", metavar="A,C,G,T", callback=_parse_counts, help="Constant columns left out of the alignment."
)


def _store_definitions(context: click.Context, parameter: click.Parameter, path: str | None) -> None:
    context.meta["definitions"] = path


def _apply_definitions(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if not (path := context.meta["definitions"]):
        return text
    if text is None:
        raise click.UsageError("--mdef defines names for -m, so it needs -m.")
    from phyloem.substitution.definitions import expand_definitions, read_definitions

    return expand_definitions(text, read_definitions(path))


def create_model_options(**settings: Any) -> Callable[[Any], Any]:
    """Return -m, with these `settings` of `click.option`, and --mdef, whose names -m may use."""
    return _combine_options(
        click.option("-m", "--model", metavar="MODEL", callback=_apply_definitions, **settings),
        click.option(
            "--mdef",
            type=click.Path(exists=True, dir_okay=False),
            is_eager=True,
            expose_value=False,
            callback=_store_definitions,
            help="NEXUS file of profiles and models that -m may name.",
        ),
    )


def _combine_options(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


model = create_model_options(help="Such as HKY, GTR+F+I+G4 or LG+C20+F+G4.  [default: auto]")
alignment_reading = _combine_options(file_format, alphabet)
common = _combine_options(as_json, force, threads, seed, quiet)
