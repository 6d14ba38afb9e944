"""`phyloem.fit_many`."""

import inspect
import json
import os
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from phyloem import __version__
from phyloem.api.arguments import get_source_name, normalise_names
from phyloem.api.fit import fit
from phyloem.api.fit_arguments import FitArguments
from phyloem.batch.dispatch import dispatch_genes
from phyloem.batch.listing import GenesLike, list_genes
from phyloem.batch.run import GeneRun
from phyloem.batch.species_tree import SpeciesTree
from phyloem.batch.tasks import BatchConfig
from phyloem.callbacks import Progress
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import ModelLike, resolve_model
from phyloem.formats.matching import match_names, split_name_lists
from phyloem.formats.output import PathLike
from phyloem.formats.partitions import PartitionsLike
from phyloem.formats.trees import TreeLike, read_tree
from phyloem.results.fit_summary import format_names
from phyloem.results.gene_directory import BatchDirectory, compute_digest
from phyloem.results.genes import TABLE_FILENAMES
from phyloem.trees.edit import root_by_outgroup

_FIT_DEFAULTS = {name: parameter.default for name, parameter in inspect.signature(fit).parameters.items()}
_FORWARDED_OPTIONS = (
    "constant_sites", "fix_lengths", "search", "support", "per_site", "ancestors", "intervals", "algorithm", "trace",
    "seed", "codon_positions", "merge_partitions", "genetic_code", "constraint", "bootstrap",
    "ascertainment", "allow_reversed", "root",
)  # fmt: skip


def fit_many(
    alignments: GenesLike,
    tree: TreeLike | None = None,
    model: ModelLike | None = None,
    *,
    output: PathLike | None = None,
    force: bool = False,
    executor: Executor | None = None,
    keep_fits: bool = True,
    partitions: PartitionsLike | None = None,
    outgroup: str | Sequence[str] = (),
    format: str | None = None,
    alphabet: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> GeneRun:
    """Fit many genes independently, and yield the results in order of completion.

    Parameters
    ----------
    alignments : path, iterable of paths, or dict
        A directory, a list of files and directories, or a dict from gene names to alignments.
    tree : path, Newick text, ete3 tree or Bio.Phylo tree, optional
        The species tree. Each gene is fitted on this tree pruned to the gene's taxa, and the counts are
        summed on its branches. By default, each gene's tree is inferred.
    model : str or Model, optional
        By default, the model with the lowest BIC for each gene.
    output : path, optional
        A directory for the tables and one subdirectory per gene. Repeating the call resumes the run.
    force : bool, default False
        Refit the finished genes whose inputs or options have changed.
    executor : concurrent.futures.Executor, optional
        Runs the fits; its workers need no file access. For Dask, ``client.get_executor(pure=False)``.
    keep_fits : bool, default True
        If False, yield only each gene's summary row, which avoids sending every fit between processes.
    outgroup : str or sequence of str, optional
        Root the species tree on these tips. If gene trees are inferred, root each on those that it has.
    threads : int, optional
        The number of cores; all by default. With `executor`, give its core count if that exceeds 256.
    progress : callable, optional
        Called as ``progress(fraction, text)`` after each gene.
    partitions, format, alphabet, **options
        As for `fit`, applied to every gene. `checkpoint` is not accepted.

    Returns
    -------
    GeneRun
        A lazy iterator of `GeneFit`: genes are fitted as it is consumed. An invalid gene raises no error,
        but has the status "failed". ``finish()`` fits the remaining genes and returns the tables.

    Raises
    ------
    PhyloemError
        If no alignment is found, an argument shared by all genes is invalid, or `output` cannot be used.
        During iteration, if a result cannot be written or `executor` fails.
    TypeError
        If `options` has an unknown keyword.

    Examples
    --------
    >>> import phyloem
    >>> tree = "((a:0.1,b:0.2):0.05,c:0.3,d:0.1);"
    >>> genes = {f"gene{seed}": phyloem.simulate(tree, "JC", sites=200, seed=seed).alignment for seed in (1, 2)}
    >>> tables = phyloem.fit_many(genes, tree, "JC", threads=1).finish()
    >>> [(row.gene, row.status) for row in tables.genes]
    [('gene1', 'ok'), ('gene2', 'ok')]
    """
    constraint_source, options = options.get("constraint"), _normalise_options(options)
    shared_arguments: dict[str, Any] = {"tree": tree, "outgroup": outgroup, "threads": threads, "progress": progress}
    FitArguments(**_FIT_DEFAULTS | options | shared_arguments)  # an invalid option would fail every gene
    parsed_model = resolve_model(model)
    if options["root"] and tree is not None and not options["search"]:
        raise PhyloemError("All genes share the root of the species tree, so `root` cannot be used. Set `outgroup`.")
    if isinstance(partitions, str | os.PathLike) and not Path(partitions).is_file():
        raise PhyloemError(f"`partitions` must be a regular file, since it is read for every gene; not {partitions}.")
    genes, notices = list_genes(alignments, other_inputs=[tree, constraint_source, partitions], output=output)
    outgroup_names = normalise_names(outgroup)
    # model="auto" differs from model=None only with `partitions`, whose models it overrides.
    settings = json.dumps(
        [
            parsed_model.text if parsed_model else bool(model and partitions),
            sorted(outgroup_names),
            _select_digest_options(options),
        ]
    )
    sources: dict[str, Any] = {"tree": get_source_name(tree)}
    species = None if tree is None else read_tree(tree)
    if species and outgroup_names and not options["search"]:
        outgroup_names = split_name_lists(outgroup_names, species.tip_names)
        outgroup_names = [species.tip_names[tip] for tip in match_names(outgroup_names, species.tip_names)]
        species = root_by_outgroup(species, outgroup_names)
        sources["outgroup"], outgroup_names = outgroup_names, []
    output_directory = None if output is None else Path(output)
    if output_directory:
        batch_directory = BatchDirectory(output_directory, [tree, partitions, *(gene.source for gene in genes)])
        batch_directory.check_files(TABLE_FILENAMES)
        if unlisted_genes := batch_directory.list_other_genes(gene.name for gene in genes):
            notices += (
                f"{output_directory} contains results for genes that are not inputs of this run, which the tables "
                f"omit: {format_names(unlisted_genes)}.",
            )
    config = BatchConfig(
        species=SpeciesTree(species) if species else None,
        partitions=partitions,
        outgroup=tuple(outgroup_names),
        fit_options=options | {"model": model},
        read_options={"format": format, "alphabet": alphabet},
        sources=sources,
        input_digests={
            "the tree": compute_digest(species.newick() if species else ""),
            "the options": compute_digest(settings),
            "phyloem's version": __version__,
        },
        output=output_directory,
        force=force,
        keep_fits=keep_fits,
    )
    results = dispatch_genes(config, genes, executor, threads)
    return GeneRun(config, results, len(genes), notices, progress)


def _select_digest_options(options: dict[str, Any]) -> dict[str, Any]:
    """Omit the defaults of the options after `seed`, which the digests saved in format 1 do not contain."""
    optional = _FORWARDED_OPTIONS[_FORWARDED_OPTIONS.index("seed") + 1 :]
    return {name: value for name, value in options.items() if name not in optional or value != _FIT_DEFAULTS[name]}


def _normalise_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return all forwarded options as JSON values, so that an explicit default has the digest of an omitted one."""
    if unknown := set(options).difference(_FORWARDED_OPTIONS):
        raise TypeError(f"fit_many() got an unexpected keyword argument {min(unknown)!r}")
    values = {name: options.get(name, _FIT_DEFAULTS[name]) for name in _FORWARDED_OPTIONS}
    if values["constraint"] is not None:
        values["constraint"] = read_tree(values["constraint"]).newick()
    return json.loads(json.dumps(values, default=lambda array: array.tolist()))
