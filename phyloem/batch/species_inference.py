"""`phyloem.infer_species_tree`."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from phyloem.api.arguments import check_choice, check_run_options, get_source_name
from phyloem.api.inputs import read_inputs, read_outgroup
from phyloem.api.supermatrix_fit import fit_supermatrix
from phyloem.batch.listing import GenesLike
from phyloem.batch.loci import Loci, read_loci
from phyloem.batch.species_genes import GeneTree, infer_gene_trees, list_locus_partitions
from phyloem.batch.tasks import format_error
from phyloem.callbacks import Progress, ignore_progress
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import ModelLike, resolve_model
from phyloem.formats.column_ranges import format_column_ranges
from phyloem.formats.output import PathLike
from phyloem.formats.partitions import PartitionsLike
from phyloem.formats.trees import TreeLike, read_tree
from phyloem.phylogenomics.branch_tests import assess_branches
from phyloem.phylogenomics.supermatrix import Supermatrix
from phyloem.results.fit_summary import format_names
from phyloem.results.genes import FAILED, OK
from phyloem.results.output_directory import CHECKPOINT_FILENAME
from phyloem.results.record import Record
from phyloem.results.species_tree import GENE_COLUMNS, GENE_DIRECTORY, SpeciesTreeAnalysis
from phyloem.substitution.codon_blocks import is_codon_model
from phyloem.threads import open_thread_pool

MIN_TAXON_COUNT = 4


def infer_species_tree(
    loci: GenesLike,
    tree: TreeLike | None = None,
    model: ModelLike | None = None,
    *,
    partitions: PartitionsLike | None = None,
    merge_partitions: bool = True,
    codon_positions: str = "auto",
    ascertainment: str = "auto",
    allow_reversed: bool = False,
    search: str = "normal",
    gene_search: str = "fast",
    outgroup: str | Sequence[str] = (),
    intervals: bool = False,
    format: str | None = None,
    alphabet: str | None = None,
    threads: int | None = None,
    seed: int = 1,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
) -> SpeciesTreeAnalysis:
    """Infer a species tree from concatenated loci, and find the genes and sites that decide each branch.

    Parameters
    ----------
    loci : path, iterable of paths, or dict
        A directory of DNA or protein alignments, a list of them, or a dict from gene names to alignments.
        Each may lack taxa. With `partitions`, one concatenated alignment.
    tree : path, Newick text, ete3 tree or Bio.Phylo tree, optional
        The species tree to assess. By default it is inferred.
    model : str or Model, optional
        The model of every gene and partition. By default, each partition gets the one with the lowest BIC, and
        each gene's tree is inferred under the fitted models of the partitions that hold its columns.
    partitions : path or dict, optional
        The columns of each gene, if `loci` is one alignment.
    merge_partitions : bool, default True
        Merge the loci's partitions wherever that lowers BIC.
    allow_reversed : bool, default False
        Use the loci that have a reverse-complemented sequence as they are. By default they fail, and are left out.
    search, gene_search : {"normal", "fast"}
        The search for the species tree, "normal" by default, and for each gene's tree, "fast" by default.
    executor : concurrent.futures.Executor, optional
        Infers the gene trees, as in `fit_many`.
    checkpoint : path, optional
        A directory in which each gene's fit and the state of the search are saved, so that repeating the call resumes.
    codon_positions, ascertainment, outgroup, intervals, format, alphabet, threads, seed, progress
        As for `fit`.

    Returns
    -------
    SpeciesTreeAnalysis
        The supermatrix's `fit` and `tree`, a row for each of the `genes`, and the evidence on the `inner_branches`.
        A locus that cannot be read or fitted has the status "failed", and is left out.

    Raises
    ------
    PhyloemError
        If no locus can be used, the loci have fewer than four taxa or share none, `tree` lacks one of their taxa, an
        option is invalid, or `executor` fails.

    Examples
    --------
    >>> import phyloem
    >>> tree = "((a:0.1,b:0.2):0.1,c:0.1,d:0.1);"
    >>> loci = {f"gene{seed}": phyloem.simulate(tree, "JC", sites=300, seed=seed).alignment for seed in (1, 2, 3)}
    >>> result = phyloem.infer_species_tree(loci, model="JC", threads=1)
    >>> result.inner_branches[0].gcf, result.influential_genes
    (100.0, [])
    """
    check_choice("search", search, ("normal", "fast"))
    check_choice("gene_search", gene_search, ("normal", "fast"))
    check_run_options(threads, seed, progress)
    parsed_model = resolve_model(model)
    if is_codon_model(parsed_model):
        raise PhyloemError("`model` must be a DNA or protein model. Omit it to give each codon position its own.")
    directory, species_tree = checkpoint and Path(checkpoint), None if tree is None else read_tree(tree)
    usable = read_loci(loci, partitions, tree=tree, output=checkpoint, format=format, alphabet=alphabet)
    usable = usable.match_tree_names(species_tree) if species_tree else usable
    _check_taxon_count(usable)
    outgroup = read_outgroup(outgroup, usable.list_taxa(), ())
    usable = usable.exclude_loci(_list_input_errors(usable, model, allow_reversed))
    options: dict[str, Any] = {
        "model": parsed_model,
        "allow_reversed": bool(allow_reversed),
        "seed": int(seed),
        "ascertainment": ascertainment,
    }
    while True:
        _check_taxon_count(usable)
        supermatrix = Supermatrix.from_loci(usable.alignments)
        with open_thread_pool(threads) as mapper:
            supermatrix_fit = fit_supermatrix(
                supermatrix,
                species_tree,
                mapper,
                search=search,
                intervals=intervals,
                merge_partitions=merge_partitions,
                codon_positions=codon_positions,
                outgroup=outgroup,
                checkpoint=Path(directory, CHECKPOINT_FILENAME) if directory else None,
                threads=threads,
                progress=progress,
                **options,
            )
        gene_trees, errors = infer_gene_trees(  # outside the thread pool, since it may fork
            usable.alignments,
            {} if parsed_model else list_locus_partitions(supermatrix_fit),
            options | {"search": gene_search},
            outgroup=outgroup,
            output=Path(directory, GENE_DIRECTORY) if directory else None,
            executor=executor,
            threads=threads,
            progress=progress,
        )
        if not errors:
            break
        usable = usable.exclude_loci(errors)
    genes = [gene_trees[name] for name in usable.alignments]
    with open_thread_pool(threads) as mapper:
        fit, inner_branches, gene_verdicts, removed_sites = assess_branches(
            replace(supermatrix_fit, fitted=replace(supermatrix_fit.fitted, mapper=mapper)),
            [gene.tree for gene in genes],
            np.array([gene.is_saturated for gene in genes]),
            seed,
            progress or ignore_progress,
        )
    warnings = usable.notices + fit.warnings
    if usable.errors:
        warnings += (f"These loci failed and were left out: {format_names(sorted(usable.errors))}. See their rows.",)
    settings = fit.settings | {"alignment": get_source_name(loci), "tree": get_source_name(tree)}
    return SpeciesTreeAnalysis(
        replace(fit, warnings=warnings, settings=settings),
        _build_gene_rows(usable, supermatrix, gene_trees, gene_verdicts),
        inner_branches,
        removed_sites,
        supermatrix.alignment.to_dict(),
    )


def _check_taxon_count(loci: Loci) -> None:
    """Raise if the loci have too few taxa for an inner branch."""
    taxa = loci.list_taxa()
    if len(taxa) < MIN_TAXON_COUNT:
        raise PhyloemError(f"The usable loci have {len(taxa)} taxa; a species tree needs at least {MIN_TAXON_COUNT}.")


def _list_input_errors(loci: Loci, model: ModelLike | None, allow_reversed: bool) -> dict[str, str]:
    """Return the error of each locus that `fit` would refuse."""
    errors = {}
    for name, locus in loci.alignments.items():
        try:
            read_inputs(locus, None, model, allow_reversed=allow_reversed)
        except PhyloemError as error:
            errors[name] = format_error(error)
    return errors


def _build_gene_rows(
    loci: Loci, supermatrix: Supermatrix, gene_trees: dict[str, GeneTree], gene_verdicts: Sequence[Record]
) -> tuple[Record, ...]:
    rows = {
        name: Record(dict.fromkeys(GENE_COLUMNS), name=name, status=FAILED, influential=False, file=file)
        for name, file in loci.files.items()
    }
    for name, message in loci.errors.items():
        rows[name]["message"] = message
    for locus, occupancy, verdicts in zip(supermatrix.loci, supermatrix.occupancy, gene_verdicts, strict=True):
        gene = gene_trees[locus.name]
        rows[locus.name].update(
            {key: value for key, value in gene.row._asdict().items() if key in GENE_COLUMNS and key != "file"},
            status=OK,
            **verdicts,
            data_type=loci.alignments[locus.name].alphabet.name,
            columns=format_column_ranges(locus.columns),
            tree=gene.tree.newick(),
            occupancy=occupancy.round(4).tolist(),
        )
    return tuple(rows.values())
