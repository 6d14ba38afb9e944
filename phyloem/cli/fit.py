"""`phyloem fit`."""

import os
from pathlib import Path
from typing import Any

import click

from phyloem.cli import console, options, paths
from phyloem.cli.fit_figures import REPORT_FILENAME, FitFigures
from phyloem.cli.outputs import open_outputs
from phyloem.cli.scheduler import connect_to_scheduler
from phyloem.results.output_directory import CHECKPOINT_FILENAME

_GENOME_FILE_OPTIONS = "annotation", "reference", "mask"


@click.command("fit")
@click.argument("alignments", metavar="ALIGNMENT...", nargs=-1, required=True)
@options.tree
@options.model
@options.partitions
@click.option("--merge-partitions", is_flag=True, help="Merge the partitions wherever that lowers BIC.")
@options.output_directory
@options.constant_sites
@options.codon_positions
@options.genetic_code
@options.ascertainment
@options.allow_reversed
@click.option("--fix-lengths", is_flag=True, help="Keep the tree's branch lengths.")
@click.option(
    "--search",
    type=click.Choice(["fast", "normal", "placement"]),
    help="Search for the tree.  [default without -t: normal; fast for a very large alignment; placement for outbreaks]",
)
@click.option("--constraint", metavar="TREE", help="Search only among trees with all the clades of this one.")
@options.outgroup
@click.option("--root", type=click.Choice(["midpoint"]), help="Root midway between the two most distant tips.")
@click.option("--support", is_flag=True, help="Add SH-aLRT and fast bootstrap support.")
@click.option("--bootstrap", type=int, default=0, metavar="N", help="Search N replicates for the standard bootstrap.")
@click.option("--per-site", is_flag=True, help="Write each column's counts to sites.tsv.")
@click.option("--ancestors", is_flag=True, help="Write ancestral sequences and each branch's changes.")
@click.option("--joint", is_flag=True, help="Make those ancestors the joint reconstruction.")
@click.option("--intervals", is_flag=True, help="Add 95% intervals for lengths, parameters and counts.")
@click.option("--mutations", is_flag=True, help="Write each branch's substitutions and deletions, and the homoplasies.")
@click.option("--annotation", metavar="GFF|GENBANK", help="Add amino-acid changes to those mutations.")
@click.option("--reference", metavar="FASTA", help="The genome to which the sequences were aligned.")
@click.option("--mask", metavar="BED", help="Exclude these positions of the genome.")
@click.option("--figure", type=Path, metavar="FILE", help="Draw the tree as SVG, PDF or PNG.")
@click.option("--report", is_flag=True, help="Write report.html.")
@click.option(
    "--algorithm", type=click.Choice(["accelerated", "em", "incremental"]), default="accelerated", show_default=True
)
@options.trace
@click.option("--scheduler", metavar="ADDRESS", help="Run many genes, or --bootstrap, on this Dask scheduler.")
@options.alignment_reading
@options.common
def command(
    alignments: tuple[str, ...],
    output: Path | None,
    figure: Path | None,
    report: bool,
    joint: bool,
    scheduler: str | None,
    as_json: bool,
    force: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Fit a tree and a model, and count the substitutions.

    ALIGNMENT is a file, or - for standard input. Several files, or a directory, are fitted as separate
    genes: each gets a subdirectory, -t is their species tree, and running the command again resumes.
    """
    if joint:
        settings["ancestors"] = "joint"
    inputs = paths.check_inputs(
        *alignments,
        *(settings[name] for name in ("tree", "constraint", "partitions", *_GENOME_FILE_OPTIONS)),
        model=settings["model"],
    )
    figures = FitFigures(figure, report)
    has_many_genes = len(alignments) > 1 or os.path.isdir(alignments[0])  # noqa: PTH112 (never raises)
    if has_many_genes or (scheduler and not settings["bootstrap"]):
        from phyloem.cli.genes import fit_genes

        for name in ("mutations", *_GENOME_FILE_OPTIONS):
            if settings.pop(name):
                raise click.UsageError(f"--{name} applies to one alignment, fitted on this machine.")
        fit_genes(alignments, output, figures, scheduler, settings, as_json=as_json, force=force, quiet=quiet)
    else:
        _fit_alignment(
            alignments[0], inputs, output, figures, scheduler, settings, as_json=as_json, force=force, quiet=quiet
        )


def _fit_alignment(
    alignment: str,
    inputs: list[str | None],
    output: Path | None,
    figures: FitFigures,
    scheduler: str | None,
    settings: dict[str, Any],
    *,
    as_json: bool,
    force: bool,
    quiet: bool,
) -> None:
    from phyloem.results.fit_files import list_fit_filenames

    output_directory = output or paths.build_default_directory(alignment, "phyloem")
    with open_outputs(
        output_directory,
        list_fit_filenames(**settings),
        inputs=inputs,
        force=force,
        figures={"--figure": figures.figure},
        figure_filenames=[REPORT_FILENAME] * figures.report,
    ) as outputs:
        with (
            console.report_progress(quiet) as progress,
            connect_to_scheduler(scheduler) as executor,
        ):
            from phyloem.api.fit import fit

            checkpoint = output_directory / CHECKPOINT_FILENAME
            result = fit(alignment, **settings, executor=executor, checkpoint=checkpoint, progress=progress)
        outputs.save(result)
        try:
            figures.draw(result, output_directory, outputs)
        finally:
            console.print_result(result, as_json=as_json, quiet=quiet)
    if not (as_json or quiet):
        if result.trace:
            from phyloem.results.trace_table import format_trace_table

            click.echo(f"\n{format_trace_table(result.trace)}")
        figure = f", and the figure is {click.format_filename(figures.figure)}" if figures.figure else ""
        click.echo(f"\nThe results are in {click.format_filename(output_directory)}{figure}")
