"""`phyloem.estimate_dnds_many`."""

import json
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from phyloem import __version__
from phyloem.api.arguments import check_run_options, get_source_name, normalise_names
from phyloem.api.dnds import estimate_dnds, normalise_tests
from phyloem.batch.dispatch import dispatch_genes
from phyloem.batch.listing import Gene, GenesLike, list_genes
from phyloem.batch.tasks import (
    GeneProcessor,
    GeneResult,
    GeneTask,
    TaskOutput,
    build_failed_result,
    build_result,
    format_error,
)
from phyloem.callbacks import Progress
from phyloem.dnds.foreground import get_branch_classes, mark_given_tree
from phyloem.formats.alignments import read_alignment
from phyloem.formats.output import PathLike
from phyloem.formats.trees import TreeLike, read_tree
from phyloem.results.dnds import DNDS_FILENAMES, DnDs
from phyloem.results.dnds_genes import DNDS_TABLE_FILENAMES, DnDsGenes, summarise_gene
from phyloem.results.gene_directory import INPUT_DIGESTS_FILENAME, BatchDirectory, GeneDirectory, compute_digest
from phyloem.results.genes import CHANGED, OK, GeneRow
from phyloem.results.loading import load
from phyloem.results.record import Record
from phyloem.sequences.codons import get_codon_alphabet

_WARM_UP_GENE = {"a": "ATGAAACCC", "b": "ATGAAGCCA", "c": "ATGAGGCCA"}


def _build_output(result: DnDs, status: str = OK, message: str = "") -> TaskOutput:
    return TaskOutput(GeneRow("", status, message=message or " ".join(result.warnings)), values=summarise_gene(result))


class _DnDsTask(GeneTask):
    def run_analysis(self) -> TaskOutput:
        result = estimate_dnds(**self.arguments)
        result = replace(result, settings=result.settings | self.sources)
        files = {name: "".join(text) for name, text in result.format_files().items()} if self.render_files else None
        return _build_output(result)._replace(files=files)


@dataclass(frozen=True, eq=False)
class _DnDsConfig(GeneProcessor):
    """arguments : those of `estimate_dnds` that all genes share."""

    arguments: dict[str, Any]
    format: str | None

    def prepare_task(self, gene: Gene, *, threads: int = 1, local: bool = False) -> GeneTask | GeneResult:
        try:
            alignment = read_alignment(gene.source, format=self.format)
            digest = compute_digest(json.dumps(alignment.names), alignment.codes.tobytes())
            input_digests = self.input_digests | {"the alignment": digest}
            if self.output:
                directory = GeneDirectory(self.output / gene.name, [gene.source])
                if directory.is_finished and (saved_result := self._load_saved_result(gene, directory, input_digests)):
                    return saved_result
                if directory.path.exists():
                    directory.check_files([*DNDS_FILENAMES, INPUT_DIGESTS_FILENAME])
        except Exception as error:
            return build_failed_result(gene, format_error(error))
        arguments = self.arguments | {"alignment": alignment, "threads": threads}
        sources = self.sources | {"alignment": get_source_name(gene.source)}
        return _DnDsTask(arguments, None, sources, (), input_digests, bool(self.output), False, __version__)

    def _load_saved_result(self, gene: Gene, directory: GeneDirectory, digests: dict[str, str]) -> GeneResult | None:
        if not (changed_inputs := directory.list_changed_inputs(digests, include_edits=self.force)):
            directory.remove_stale_files()
            return build_result(gene, _build_output(load(directory.path)), resumed=True)
        message = f"Changed since it was tested: {', '.join(changed_inputs)}."
        return None if self.force else build_result(gene, TaskOutput(GeneRow("", CHANGED, message=message)))

    def warm_up_kernels(self, gene: Gene) -> None:
        with suppress(Exception):
            estimate_dnds(_WARM_UP_GENE, "(a,b,c);", test="m1a-m2a", threads=1)


def estimate_dnds_many(
    alignments: GenesLike,
    tree: TreeLike | None = None,
    *,
    test: str | Sequence[str] = "gene",
    foreground: str | Sequence[str] = (),
    genetic_code: int | None = None,
    allow_reversed: bool = False,
    output: PathLike | None = None,
    force: bool = False,
    executor: Executor | None = None,
    format: str | None = None,
    threads: int | None = None,
    seed: int = 1,
    progress: Progress | None = None,
) -> DnDsGenes:
    """Test many genes for positive selection, and control the false discovery rate.

    Parameters
    ----------
    alignments : path, iterable of paths, or dict
        A directory, a list of files and directories, or a dict from gene names to alignments.
    tree : path, Newick text, ete3 tree or Bio.Phylo tree, optional
        The species tree, which is pruned to each gene's taxa. By default, each gene's tree is inferred.
    test, foreground, genetic_code, allow_reversed, format, seed
        As for `estimate_dnds`, applied to every gene.
    output : path, optional
        A directory for the table and one subdirectory per gene. Repeating the call resumes the run.
    force : bool, default False
        Test again the finished genes whose inputs or options have changed.
    executor : concurrent.futures.Executor, optional
        Runs the tests; its workers need no file access. For Dask, ``client.get_executor(pure=False)``.
    threads : int, optional
        The number of cores; all by default.
    progress : callable, optional
        Called as ``progress(fraction, text)`` after each gene.

    Returns
    -------
    DnDsGenes
        One row for each gene. An invalid gene raises no error, but has the status "failed".

    Raises
    ------
    PhyloemError
        If no alignment is found, an argument shared by all genes is invalid, `output` cannot be written, or
        `executor` fails.

    Examples
    --------
    >>> import phyloem
    >>> tree = "((a:0.3,b:0.3):0.2,(c:0.3,d:0.3):0.2,e:0.4);"
    >>> genes = {"conserved": phyloem.simulate(tree, "M0{0.1,2}+FQ", sites=100).alignment}
    >>> phyloem.estimate_dnds_many(genes, tree, test="m1a-m2a").genes[0]["q_m1a_m2a"] > 0.05
    True
    """
    check_run_options(threads, seed, progress)
    specifications = normalise_names(foreground)
    names = normalise_tests(test, specifications)
    genetic_code = get_codon_alphabet(1 if genetic_code is None else genetic_code).genetic_code
    species = None if tree is None else mark_given_tree(read_tree(tree), specifications)
    genes, notices = list_genes(alignments, other_inputs=[tree], output=output)
    options = {"test": names, "foreground": [] if species else specifications, "genetic_code": genetic_code}
    options |= {"allow_reversed": bool(allow_reversed), "seed": int(seed)}
    tree_digest = compute_digest(species.newick(), get_branch_classes(species).tobytes()) if species else ""
    config = _DnDsConfig(
        arguments=options | {"tree": species},
        format=format,
        sources={"tree": get_source_name(tree), "foreground": specifications},
        input_digests={
            "the tree": tree_digest,
            "the options": compute_digest(json.dumps(options)),
            "phyloem's version": __version__,
        },
        output=None if output is None else Path(output),
        force=force,
    )
    directory = config.output and BatchDirectory(config.output, [tree, *(gene.source for gene in genes)])
    rows, resumed_count = [], 0
    with directory.hold_lock() if directory else nullcontext():
        if directory:
            directory.check_files(DNDS_TABLE_FILENAMES)
        with closing(dispatch_genes(config, genes, executor, threads)) as results:
            for result in results:
                rows.append((result.gene.row, result.values or Record()))
                resumed_count += result.gene.resumed
                if progress:
                    progress(len(rows) / len(genes), f"{len(rows):,} of {len(genes):,} genes")
        table = DnDsGenes.from_rows(names, rows, resumed_count, notices)
        if directory:
            directory.write_files(table.format_files())
    return table
