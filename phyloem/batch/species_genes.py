"""The gene trees of a species tree, under the models that were selected for the supermatrix."""

import json
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem import __version__
from phyloem.batch.dispatch import dispatch_genes
from phyloem.batch.listing import Gene, list_genes
from phyloem.batch.run import GeneRun
from phyloem.batch.tasks import BatchConfig, GeneResult, GeneTask
from phyloem.callbacks import Progress
from phyloem.phylogenomics.branch_tests import SupermatrixFit
from phyloem.phylogenomics.gene_trees import collapse_zero_branches
from phyloem.results.gene_directory import BatchDirectory, compute_digest
from phyloem.results.genes import TABLE_FILENAMES, GeneRow
from phyloem.results.saturation import HIGH_SHARE
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.partition import Partition
from phyloem.trees.tree import Tree

LocusPartitions = Mapping[str, tuple[Partition, ...]]


class GeneTree(NamedTuple):
    row: GeneRow
    tree: Tree

    @property
    def is_saturated(self) -> bool:
        return bool((self.row.hidden_share or 0) >= HIGH_SHARE or self.row.saturated_branches)


@dataclass(frozen=True, eq=False)
class _LocusConfig(BatchConfig):
    """A batch in which each gene may have its own partitions."""

    partitions_by_gene: LocusPartitions

    def prepare_task(self, gene: Gene, *, threads: int = 1, local: bool = False) -> GeneTask | GeneResult:
        config = replace(self, partitions=self.partitions_by_gene.get(gene.name))
        return BatchConfig.prepare_task(config, gene, threads=threads, local=local)


def list_locus_partitions(result: SupermatrixFit) -> LocusPartitions:
    """Divide each locus as the partitions of the supermatrix do, each part with that partition's fitted model."""
    partition_indices = np.empty(result.supermatrix.alignment.n_columns, np.int64)
    for index, columns in enumerate(result.fitted.columns):
        partition_indices[columns] = index
    labels = [(partition.name, partition.model.text) for partition in result.fit.partitions]

    def divide_locus(indices: NDArray[np.int64]) -> tuple[Partition, ...]:
        return tuple(
            Partition(labels[index][0], np.flatnonzero(indices == index), labels[index][1])
            for index in np.unique(indices)
        )

    return {locus.name: divide_locus(partition_indices[locus.columns]) for locus in result.supermatrix.loci}


def infer_gene_trees(
    loci: Mapping[str, Alignment],
    partitions: LocusPartitions,
    fit_options: dict[str, Any],
    *,
    outgroup: Sequence[str],
    output: Path | None,
    executor: Executor | None,
    threads: int | None,
    progress: Progress | None,
) -> tuple[dict[str, GeneTree], dict[str, str]]:
    """Return each gene's tree, and the error of each that failed. A saved gene whose input changed is refitted."""
    directory_names = {name: re.sub(r"[/\\]", "_", name) for name in loci}  # a charset's name may have a slash
    alignments = {directory_names[name]: locus for name, locus in loci.items()}
    genes = list_genes(alignments, other_inputs=[], output=output)[0]
    if output:
        BatchDirectory(output).check_files(TABLE_FILENAMES)
    options_digest = compute_digest(json.dumps([fit_options, outgroup], default=lambda model: model.text))
    config = _LocusConfig(
        species=None,
        partitions=None,
        partitions_by_gene={directory_names[name]: parts for name, parts in partitions.items()},
        outgroup=tuple(outgroup),
        fit_options=fit_options,
        read_options={},
        sources={},
        input_digests={"the options": options_digest, "phyloem's version": __version__},
        output=output,
        force=True,
        keep_fits=True,
    )
    locus_names = {directory_name: name for name, directory_name in directory_names.items()}
    gene_trees, errors = {}, {}
    with GeneRun(config, dispatch_genes(config, genes, executor, threads), len(genes), (), progress) as run:
        for gene in run:
            if gene.fit:
                gene_trees[locus_names[gene.name]] = GeneTree(gene.row, collapse_zero_branches(gene.fit.tree))
            else:
                errors[locus_names[gene.name]] = gene.row.message
    return gene_trees, errors
