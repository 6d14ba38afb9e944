"""`phyloem draw`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from phyloem.api import draw as api
from phyloem.cli import console, options
from phyloem.figures.options import CHOICES, PARTS


def _parse_width(_context: click.Context, _option: click.Parameter, text: str | None) -> float | str | None:
    try:
        return text and float(text)
    except ValueError:
        return text


def _create_choice(name: str) -> click.Choice:
    return click.Choice(CHOICES[name])


@click.command("draw")
@click.argument("source", metavar="DIR|TREE", type=Path)
@click.argument("file", type=Path)
@click.option(
    "--plot",
    type=click.Choice(["tree", "saturation", "rates", "sites", "convergence", "root-to-tip", "transitions"]),
    default="tree",
    show_default=True,
    help="What to draw.",
)
@click.option("--config", metavar="TOML", type=Path, help="Read options from this file. Those given here override it.")
@click.option("--style", type=_create_choice("style"), help="auto is annotated for a result, plain for a bare tree.")
@click.option("--layout", type=_create_choice("layout"), help="auto depends on the number of tips.")
@click.option("--hide", metavar="PART", multiple=True, help=f"Omit parts: {', '.join(PARTS)}.")
@click.option("--show", metavar="PART", multiple=True, help="Add parts that the style omits.")
@click.option("--root", type=_create_choice("root"), help="[default: input, the root of the tables]")
@click.option("--outgroup", metavar="TIP,TIP", multiple=True, help="Root on the branch above these tips, or this node.")
@click.option("--ladderise", "--ladderize", type=_create_choice("ladderise"), help="Order sister clades by size.")
@click.option("--collapse", metavar="CLADE[=TEXT]", multiple=True, help="Draw a clade as a triangle.")
@click.option("--clade", "clades", metavar="CLADE=TEXT", multiple=True, help="Label a clade with a bracket.")
@click.option("--shade", metavar="CLADE[=COLOUR]", multiple=True, help="Shade a clade.")
@click.option("--mark", "marks", metavar="CLADE=TEXT", multiple=True, help="Highlight the branch above a clade.")
@click.option("--support", metavar="COLUMN", multiple=True, help="Show these support values.  [default: all]")
@click.option("--min-support", metavar="N[/N]", help="Show support only from this percentage.")
@click.option("--support-style", type=_create_choice("support_style"), help="Numbers, or circles at the nodes.")
@click.option(
    "--colour", "--color", metavar="COLUMN", help="Colour branches by this.  [default: hidden_share, or a trait]"
)
@click.option(
    "--label",
    "labels",
    metavar="COLUMN",
    multiple=True,
    help="Write this above each branch, and a second below; or `none`.  [default: length, counts]",
)
@click.option("--mutations/--no-mutations", default=None, help="Write each branch's mutations beside it.")
@click.option("--metadata", metavar="TABLE", help="A table with a row for each tip.")
@click.option("--tip-colour", "--tip-color", metavar="COLUMN", help="Colour tips by this column of the metadata.")
@click.option("--tip-label", metavar="COLUMN", help="Name tips by this column of the metadata.")
@click.option("--rename", metavar="TABLE", help="Name tips from two columns: old and new names.")
@click.option("--strip", "strips", metavar="COLUMN", multiple=True, help="Draw a colour strip of this metadata column.")
@click.option("--heatmap", metavar="COLUMN", multiple=True, help="Add this metadata column to the heat map.")
@click.option("--palette", metavar="CATEGORY=COLOUR", multiple=True, help="Set the colour of a category.")
@click.option("--title", help='The heading; "" for none.')
@click.option("--length-unit", metavar="TEXT", help="The unit on the scale bar.")
@click.option("--max-length", type=float, metavar="LENGTH", help="Cut longer branches short, and mark the cut.")
@click.option("--font", metavar="NAME|FILE", help="An installed font, or a .ttf or .otf file.  [default: DejaVu Sans]")
@click.option("--font-size", type=float, metavar="POINTS", help="Of tip names. With it, --width does not scale text.")
@click.option("--italic/--no-italic", default=None, help="Of tip names.  [default: if most are binomials]")
@click.option(
    "--width",
    metavar="MM|single|double",
    callback=_parse_width,
    help="Millimetres, or journal columns (85 or 175 mm, 7 points).  [default: 180, more for a large tree]",
)
@click.option("--height", type=float, metavar="MM", help="Of the tree, without its title and legends.")
@click.option("--dpi", type=float, metavar="N", help="Of a PNG.  [default: 300, less for a very large figure]")
@options.force
@options.quiet
def command(source: Path, file: Path, plot: str, force: bool, quiet: bool, **settings: Any) -> None:
    """Draw a saved result or a tree file, without fitting again.

    TREE is a Newick or NEXUS file. FILE ends in .svg, .pdf or .png; or in .html, for the report.

    A CLADE is a node's name, or tips separated by commas for their common ancestor. A COLUMN of branches is one of
    branches.tsv, hidden_share, or an annotation of the tree; --colour also takes a column of the metadata.
    Options that take a CLADE, a PART or a list of columns may be repeated.
    """
    with console.report_progress(quiet):
        if file.suffix.lower() in (".html", ".htm"):
            _reject_unused_options({"plot", *settings}, "the report")
            api.report(source, file, force=force)
        elif plot != "tree":
            _reject_unused_options(settings.keys() - {"width", "dpi"}, f"--plot {plot}")
            api.plot(source, plot, file, force=force, width=settings["width"], dpi=settings["dpi"])
        else:
            api.draw(source, file, force=force, **{name: value for name, value in settings.items() if value != ()})
    if not quiet:
        click.echo(f"Wrote {file}")


def _reject_unused_options(names: set[str], output_name: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} does not apply to {output_name}. Omit it.")
