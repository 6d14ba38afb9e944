"""The three steps for one gene: `prepare_task` and `save_result` access files, and `run_task` does not."""

import json
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem import __version__
from phyloem.api.arguments import get_source_name
from phyloem.api.fit import fit
from phyloem.api.tree_options import restrict_constraint
from phyloem.batch.listing import Gene
from phyloem.batch.species_tree import BranchMapping, SpeciesTree
from phyloem.errors import PhyloemError
from phyloem.formats.alignments import read_alignment
from phyloem.formats.column_ranges import format_column_ranges
from phyloem.formats.matching import find_name_indices, split_name_lists
from phyloem.formats.partitioned_alignments import read_partitioned_alignment
from phyloem.formats.partitions import PartitionsLike
from phyloem.resources import format_memory_error
from phyloem.results.fit import Fit
from phyloem.results.fit_files import format_fit_files, list_fit_filenames
from phyloem.results.gene_directory import INPUT_DIGESTS_FILENAME, GeneDirectory, compute_digest
from phyloem.results.genes import CHANGED, FAILED, OK, GeneFit, GeneRow
from phyloem.results.loading import load
from phyloem.results.record import Record


@dataclass(frozen=True, eq=False)
class GeneTask:
    """The self-contained input of a worker.

    input_digests : a digest of each input, used to detect changes when a run resumes
    """

    arguments: dict[str, Any]
    branch_mapping: BranchMapping | None
    sources: dict[str, Any]
    notices: tuple[str, ...]
    input_digests: dict[str, str]
    render_files: bool
    keep_fit: bool
    version: str

    def run_analysis(self) -> "TaskOutput":
        """Fit the gene and render its files. Other analyses of many genes override this."""
        result = fit(**self.arguments)
        warnings = tuple(dict.fromkeys(self.notices + result.warnings))  # `fit` repeats some of the reader's notices
        result = replace(result, settings=result.settings | self.sources, warnings=warnings)
        if self.branch_mapping:
            result = self.branch_mapping.annotate_fit(result)
        files = {name: "".join(text) for name, text in format_fit_files(result).items()} if self.render_files else None
        return _build_task_output(self, result)._replace(files=files)


class TaskOutput(NamedTuple):
    """values : the gene's further columns, in an analysis other than a fit."""

    row: GeneRow
    fit: Fit | None = None
    counts: NDArray[np.int64] | None = None
    files: dict[str, str] | None = None
    values: Record | None = None


class GeneResult(NamedTuple):
    gene: GeneFit
    counts: NDArray[np.int64] | None = None
    values: Record | None = None


@dataclass(frozen=True, eq=False)
class GeneProcessor(ABC):
    """The configuration that all genes of an analysis share, as `dispatch_genes` uses it.

    input_digests : the digests of the tree and the options, and the package version
    """

    sources: dict[str, Any]
    input_digests: dict[str, str]
    output: Path | None
    force: bool

    @abstractmethod
    def prepare_task(self, gene: Gene, *, threads: int = 1, local: bool = False) -> GeneTask | GeneResult: ...

    @abstractmethod
    def warm_up_kernels(self, gene: Gene) -> None: ...

    def save_result(self, gene: Gene, task: GeneTask, task_output: TaskOutput) -> GeneResult:
        """Save a gene's files. A write error, such as a full disk, would affect every gene, so it aborts the run."""
        if self.output and task_output.files:
            GeneDirectory(self.output / gene.name).save_gene(task_output.files, task.input_digests)
        return build_result(gene, task_output)


def run_task(task: GeneTask) -> TaskOutput:
    """Run a gene's analysis. The caller fills in the gene's name in the row."""
    try:
        if task.version != __version__:
            raise PhyloemError(f"A worker has phyloem {__version__}, not {task.version}. Install one version on all.")
        return task.run_analysis()
    except Exception as error:
        return TaskOutput(GeneRow("", FAILED, message=format_error(error)))


def _build_task_output(task: GeneTask, result: Fit) -> TaskOutput:
    counts = task.branch_mapping.distribute_counts(result) if task.branch_mapping else None
    return TaskOutput(GeneRow.from_fit(OK, result), result if task.keep_fit else None, counts)


def format_error(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return format_memory_error(error)
    text = " ".join(str(error).split())
    return text if isinstance(error, PhyloemError) else f"Unexpected {type(error).__name__}: {text}"


def build_failed_result(gene: Gene, message: str) -> GeneResult:
    return build_result(gene, TaskOutput(GeneRow("", FAILED, message=message)))


def _build_changed_result(gene: Gene, gene_directory: Path, message: str) -> GeneResult:
    """Return a result with status `CHANGED` and the values of the saved fit."""
    return build_result(gene, TaskOutput(GeneRow.from_fit(CHANGED, load(gene_directory, ancestors=False), message)))


def build_result(gene: Gene, task_output: TaskOutput, *, resumed: bool = False) -> GeneResult:
    return GeneResult(
        GeneFit(task_output.row._replace(gene=gene.name, file=gene.file), task_output.fit, resumed),
        task_output.counts,
        task_output.values,
    )


@dataclass(frozen=True, eq=False)
class BatchConfig(GeneProcessor):
    """The configuration of `fit_many`.

    fit_options, read_options : keyword arguments of `fit` and `read_alignment`
    """

    species: SpeciesTree | None
    partitions: PartitionsLike | None
    outgroup: tuple[str, ...]
    fit_options: dict[str, Any]
    read_options: dict[str, Any]
    keep_fits: bool

    def prepare_task(self, gene: Gene, *, threads: int = 1, local: bool = False) -> GeneTask | GeneResult:
        """Return the task for `gene`, or its result if it is already finished or cannot be read."""
        directory = GeneDirectory(self.output / gene.name, [gene.source]) if self.output else None
        try:
            task = self._build_task(gene, threads)
            if directory is None:
                return task
            if directory.is_finished and (saved_result := self._load_saved_result(gene, task, directory)):
                return saved_result
            if os.path.lexists(directory.path):
                names = list_fit_filenames(**task.arguments)
                directory.check_files([*names, INPUT_DIGESTS_FILENAME])
            if local:
                task.arguments["checkpoint"] = directory.checkpoint_path
            return task
        except Exception as error:
            if directory and not self.force and directory.is_finished:
                with suppress(PhyloemError):
                    message = f"A saved fit exists, but the input now fails: {format_error(error)}"
                    return _build_changed_result(gene, directory.path, message)
            return build_failed_result(gene, format_error(error))

    def warm_up_kernels(self, gene: Gene) -> None:
        """Load or compile the kernels by fitting a small sample of `gene`, once before the workers start."""
        with suppress(Exception):
            alignment = read_alignment(gene.source, **self.read_options)
            sample = replace(alignment, names=alignment.names[:6], codes=alignment.codes[:6, :200].copy())
            run_task(replace(self, partitions=None)._build_task(Gene(gene.name, sample), 1))

    def _build_task(self, gene: Gene, threads: int) -> GeneTask:
        alignment, partitions, notices = read_partitioned_alignment(
            gene.source, self.partitions or None, **self.read_options
        )
        # Drop all-gap rows: genes split from a supermatrix are padded with gaps for their missing taxa.
        filled_alignment = replace(alignment.drop_empty_sequences(), notices=())
        if filled_alignment.n_sequences < 2:
            raise PhyloemError("The alignment has fewer than two sequences with residues. Exclude this gene.")
        alphabet_name = "+".join(alphabet.name for alphabet in alignment.alphabets)
        partition_specs = [
            (
                partition.name,
                partition.model,
                format_column_ranges(partition.columns),
                *filter(None, [partition.fixed_rate]),
            )
            for partition in partitions
        ]
        input_digests = self.input_digests | {
            "the alignment": compute_digest(json.dumps(alignment.names), alphabet_name, alignment.codes.data),
            "the partitions": compute_digest(json.dumps(partition_specs)),
        }
        alignment, branch_mapping = filled_alignment, None
        if self.species:
            alignment, branch_mapping = self.species.map_alignment(alignment)
        outgroup_rows = find_name_indices(split_name_lists(self.outgroup, alignment.names), alignment.names)
        outgroup = [alignment.names[row] for row in outgroup_rows if row is not None]
        if self.outgroup and not 0 < len(outgroup) < alignment.n_sequences:
            outgroup, notices = [], (*notices, "The gene lacks the outgroup or the ingroup, so it was not rooted.")
        arguments = self.fit_options | {
            "alignment": alignment,
            "tree": branch_mapping and branch_mapping.tree,
            "partitions": partitions or None,
            "outgroup": outgroup,
            "threads": threads,
        }
        if constraint := self.fit_options.get("constraint"):
            arguments["constraint"] = restrict_constraint(constraint, alignment.names)
        if branch_mapping and self.fit_options.get("search"):  # the species tree is only a starting tree
            arguments["tree"], branch_mapping = replace(branch_mapping.tree, names=branch_mapping.labels), None
        sources = self.sources | {"alignment": get_source_name(gene.source)}
        return GeneTask(
            arguments, branch_mapping, sources, notices, input_digests, bool(self.output), self.keep_fits, __version__
        )

    def _load_saved_result(self, gene: Gene, task: GeneTask, directory: GeneDirectory) -> GeneResult | None:
        """Return the saved result of a finished gene, or None if it must be refitted."""
        changed_inputs = directory.list_changed_inputs(task.input_digests, include_edits=self.force)
        if changed_inputs and self.force:
            return None
        if changed_inputs:
            return _build_changed_result(
                gene, directory.path, f"Changed since it was fitted: {', '.join(changed_inputs)}."
            )
        directory.remove_stale_files()
        return build_result(
            gene, _build_task_output(task, load(directory.path, ancestors=self.keep_fits)), resumed=True
        )
