"""`phyloem species-tree`."""

from pathlib import Path
from typing import Any

import click

from phyloem.cli import console, options, paths
from phyloem.cli.fit_figures import REPORT_FILENAME, format_command_line
from phyloem.cli.outputs import open_outputs
from phyloem.cli.scheduler import connect_to_scheduler
from phyloem.errors import PhyloemError

_SEARCHES = click.Choice(["fast", "normal"])


@click.command("species-tree")
@click.argument("loci", metavar="LOCI...", nargs=-1, required=True)
@click.option("-t", "--tree", metavar="TREE", help="Assess this species tree.  [default: infer one]")
@options.model
@click.option("-p", "--partitions", metavar="FILE", help="The genes' columns, if LOCI is one alignment.")
@options.output_directory
@click.option("--merge-partitions/--no-merge-partitions", default=True, help="Merge partitions by BIC.  [default: yes]")
@options.codon_positions
@options.ascertainment
@options.allow_reversed
@click.option("--search", type=_SEARCHES, default="normal", show_default=True, help="For the species tree.")
@click.option("--gene-search", type=_SEARCHES, default="fast", show_default=True, help="For each gene's tree.")
@options.outgroup
@click.option("--intervals", is_flag=True, help="Add 95% intervals for lengths, parameters and counts.")
@click.option("--figure", type=Path, metavar="FILE", help="Draw the tree as SVG, PDF or PNG.")
@click.option("--report", is_flag=True, help="Write report.html.")
@click.option("--scheduler", metavar="ADDRESS", help="Infer the gene trees on this Dask scheduler's workers.")
@options.alignment_reading
@options.common
def command(
    loci: tuple[str, ...],
    output: Path | None,
    figure: Path | None,
    report: bool,
    scheduler: str | None,
    as_json: bool,
    force: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Infer a species tree from many loci, and test its branches.

    LOCI is a directory of DNA or protein alignments, or the files themselves. They are concatenated, and
    each also gets its own tree. Running the command again resumes an interrupted run.
    """
    from phyloem.cli.genes import format_gene_messages
    from phyloem.results.genes import FAILED
    from phyloem.results.species_tree import SPECIES_TREE_FILENAMES

    inputs = paths.check_inputs(*loci, settings["tree"], settings["partitions"], model=settings["model"])
    source_name = "loci" if len(loci) > 1 else Path(loci[0]).resolve().name
    output_directory = output or paths.build_default_directory(source_name, "species_tree")
    if output_directory.resolve() in [Path(path).resolve() for path in loci]:
        raise PhyloemError("`output` cannot be the directory of the loci, where the supermatrix would be read as one.")
    with open_outputs(
        output_directory,
        SPECIES_TREE_FILENAMES,
        inputs=inputs,
        force=force,
        figures={"--figure": figure},
        figure_filenames=[REPORT_FILENAME] * report,
    ) as outputs:
        with (
            console.report_progress(quiet) as progress,
            connect_to_scheduler(scheduler) as executor,
        ):
            from phyloem.batch.species_inference import infer_species_tree

            result = infer_species_tree(
                loci if len(loci) > 1 else loci[0],
                **settings,
                executor=executor,
                checkpoint=output_directory,
                progress=progress,
            )
        outputs.save(result)
        console.print_result(result, as_json=as_json, quiet=quiet)
        if report or figure:
            from phyloem.api import draw

            if report:
                with outputs.track_figure(output_directory / REPORT_FILENAME):
                    draw.report(result, output_directory / REPORT_FILENAME, force=True, command=format_command_line())
            if figure:
                with outputs.track_figure(figure):
                    draw.draw(result.fit, figure, force=True, marks=result.marks)
    if not (as_json or quiet):
        click.echo(f"\nThe results are in {click.format_filename(output_directory)}")
    if messages := {gene.name: gene.message for gene in result.genes if gene.status == FAILED}:
        heading = f"{len(messages):,} of {len(result.genes):,} loci failed, and the species tree is without them:"
        raise PhyloemError("\n".join([heading, *format_gene_messages(messages, output_directory / "genes.tsv")]))
