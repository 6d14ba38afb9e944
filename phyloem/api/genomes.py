"""The part of `phyloem.fit` for near-identical genomes: choosing the sparse methods, and running them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from phyloem.api.arguments import get_source_name
from phyloem.api.fit_arguments import FitArguments
from phyloem.api.inputs import read_outgroup
from phyloem.api.tree_options import apply_outgroup
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import resolve_model
from phyloem.estimation.fit_builder import build_fit
from phyloem.estimation.rooting import root_fit_at_midpoint
from phyloem.estimation.sparse_fit import fit_sparse_tree
from phyloem.estimation.tree_fit import FittedTree
from phyloem.formats.gene_annotations import Gene, read_genes
from phyloem.formats.genome_formats import MIN_OUTBREAK_COLUMNS
from phyloem.formats.matching import find_name_indices, match_tree
from phyloem.formats.partitions import is_scheme
from phyloem.formats.sparse_alignments import read_sparse_alignment
from phyloem.formats.trees import read_tree
from phyloem.history.mutation_tables import find_mutations
from phyloem.placement.search import compute_placement_support, search_tree
from phyloem.results.fit import Fit
from phyloem.results.fit_summary import format_names
from phyloem.results.record import Record
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.alphabet import DNA
from phyloem.sequences.sparse_alignment import SparseAlignment
from phyloem.sequences.sparse_patterns import SparsePatterns
from phyloem.substitution.model import Model
from phyloem.support.branch_rows import merge_support
from phyloem.threads import Mapper, open_thread_pool
from phyloem.trees.tree import Tree

# Genomes are near-identical if, on average, they differ from their consensus in at most this fraction of columns.
MAX_DIVERGENCE = 0.005
# An alignment with a larger fraction of variable columns may be of SNPs only, which the dense methods correct for.
MAX_VARIABLE_FRACTION = 0.98
MAX_EXPANDED_CELLS = 1_000_000_000
# For an option whose time is proportional to the sequences times the site patterns.
MAX_PATTERN_CELLS = 100_000_000
# These options work on the sparse form, but visit every pattern on every branch.
_PATTERN_OPTIONS = "per_site", "intervals"


@dataclass(frozen=True, eq=False)
class Genomes:
    """The input in sparse form.

    dense_source : what the dense methods read instead; None if the sparse methods apply
    genes : those of the annotation
    """

    alignment: SparseAlignment
    dense_source: Any
    genes: Sequence[Gene]
    needs_mutations: bool

    def add_mutations(self, result: Fit, fitted: FittedTree, mapper: Mapper) -> Fit:
        if not self.needs_mutations:
            return result
        if any(model.alphabet != DNA for model in fitted.parameters.models):
            raise PhyloemError("`mutations` requires a DNA model. Use `ancestors` for other data.")
        alignment = replace(self.alignment, names=fitted.dataset.alignment.names)
        return replace(result, mutations=find_mutations(alignment, fitted, self.genes, mapper))


def _list_dense_options(arguments: FitArguments) -> list[str]:
    """List the options that are set, among those that only the dense methods have and `_PATTERN_OPTIONS`."""
    model = None if is_scheme(arguments.model) else resolve_model(arguments.model)
    is_set = {
        "partitions": arguments.partitions is not None,
        "constant_sites": arguments.constant_sites is not None,
        "constraint": arguments.constraint is not None,
        "merge_partitions": arguments.merge_partitions,
        "genetic_code": arguments.genetic_code,
        "bootstrap": arguments.bootstrap,
        "per_site": arguments.per_site,
        "ancestors": arguments.ancestors,
        "intervals": arguments.intervals,
        "algorithm": arguments.algorithm != "accelerated",
        "alphabet": str(arguments.alphabet or "dna").lower() not in ("dna", "rna"),
        "model": is_scheme(arguments.model) or (model and (model.ascertained or model.alphabet != DNA)),
        "search": arguments.search in ("normal", "fast"),
    }
    return [name for name, value in is_set.items() if value]


def read_genomes(arguments: FitArguments, genome_format: str | None) -> Genomes | None:
    """Read the alignment and choose the methods. Return None for a FASTA file that has no use for the sparse form."""
    source, search, annotation = arguments.alignment, arguments.search, arguments.annotation
    mutations, set_options = arguments.needs_mutations, _list_dense_options(arguments)
    if mutations and arguments.ancestors:
        raise PhyloemError("`mutations` and `ancestors` both write changes.tsv. Set one of them.")
    dense_option = next((name for name in set_options if name not in _PATTERN_OPTIONS), None)
    is_sparse_file = genome_format in ("vcf", "maple")
    is_required = is_sparse_file or arguments.needs_sparse_alignment
    if dense_option and search == "placement":
        raise PhyloemError(f'This `{dense_option}` cannot be combined with `search` "placement". Omit one of them.')
    if dense_option and not is_required:
        return None
    try:
        alignment = read_sparse_alignment(
            source,
            genome_format,
            reference=arguments.reference,
            mask=arguments.mask,
            format=arguments.format,
            max_divergence=1.0 if is_required else 4 * MAX_DIVERGENCE,
        )
    except PhyloemError:
        if is_required:
            raise
        return None  # the dense reader accepts more, or reports the error
    if (annotation is not None or arguments.per_site) and not alignment.has_reference_bases:
        option = "per_site" if annotation is None else "annotation"
        raise PhyloemError(f"`{option}` requires the bases between the VCF's records. Set `reference`.")
    genes = [] if annotation is None else read_genes(annotation, alignment.contigs)
    can_expand = alignment.has_reference_bases and alignment.n_sequences * alignment.n_columns <= MAX_EXPANDED_CELLS
    if not dense_option and (search == "placement" or not can_expand or _is_outbreak(alignment)):
        if set_options:
            _check_pattern_cells(alignment, set_options[0])
        return Genomes(alignment, None, genes, mutations)
    is_stream = isinstance(source, Iterator | str | os.PathLike) and not get_source_name(source)  # can be read once
    if not (is_sparse_file or arguments.mask is not None or is_stream):
        return Genomes(alignment, source, genes, mutations)
    if not can_expand:
        remedy = "Take a subset of the sequences" if alignment.has_reference_bases else "Set `reference`"
        raise PhyloemError(
            f"This `{dense_option}` requires every base of every sequence, up to {MAX_EXPANDED_CELLS:,} in all. "
            f"{remedy}, or omit `{dense_option}`."
        )
    if dense_option:
        _check_pattern_cells(alignment, dense_option)
    return Genomes(alignment, alignment.to_dense(), genes, mutations)


def _check_pattern_cells(alignment: SparseAlignment, option: str) -> None:
    pattern_count = len(SparsePatterns.from_alignment(alignment).weights)
    if alignment.n_sequences * pattern_count > MAX_PATTERN_CELLS:
        raise PhyloemError(
            f"This `{option}` is limited to {MAX_PATTERN_CELLS:,} sequences times site patterns, but the alignment has "
            f"{alignment.n_sequences:,} times {pattern_count:,}. Take a subset of the sequences, or omit `{option}`."
        )


def _is_outbreak(alignment: SparseAlignment) -> bool:
    return bool(
        alignment.n_columns >= MIN_OUTBREAK_COLUMNS
        and len(alignment.variable_columns) <= MAX_VARIABLE_FRACTION * alignment.n_columns
        and alignment.count_consensus_differences().mean()
        <= MAX_DIVERGENCE * (alignment.n_columns - alignment.count_missing_columns().mean())
    )


def fit_genomes(arguments: FitArguments, genomes: Genomes) -> Fit:
    """Run the sparse methods."""
    alignment, requested_model, topology = genomes.alignment, resolve_model(arguments.model), None
    notices, search = alignment.notices, arguments.search
    if arguments.tree is not None:
        topology, alignment, matching_notices = _match_tree(read_tree(arguments.tree), alignment)
        notices += matching_notices
    new_count = alignment.n_sequences - (len(topology.tips) if topology else 0)
    if new_count and arguments.fix_lengths:
        raise PhyloemError(f"`tree` lacks {new_count:,} of the sequences, so `fix_lengths` cannot be used.")
    is_empty = alignment.count_missing_columns() == alignment.n_columns
    empty_names = [alignment.names[row] for row in is_empty.nonzero()[0]] if search or new_count else []
    if empty_names:
        notices += (f"These sequences have no bases, so their position is arbitrary: {format_names(empty_names)}.",)
    outgroup = read_outgroup(arguments.outgroup, alignment.names, empty_names)
    if search or new_count:
        keeps_start = bool(topology and not search)
        topology = search_tree(
            alignment,
            topology,
            keeps_start=keeps_start,
            has_site_rates=_has_site_rates(requested_model),
            seed=int(arguments.seed),
            progress=arguments.progress,
        )
        search = None if keeps_start else "placement"
    assert topology is not None
    topology, rooting_notices = apply_outgroup(topology, outgroup, is_inferred=bool(search or new_count))
    notices += rooting_notices
    settings = arguments.build_settings(automatic_model=requested_model is None, search=search, outgroup=outgroup)
    with open_thread_pool(arguments.threads) as mapper:
        fit_topology = partial(
            fit_sparse_tree,
            alignment,
            model=requested_model,
            fix_lengths=arguments.fix_lengths,
            trace=arguments.trace,
            mapper=mapper,
            progress=arguments.progress,
        )
        fitted = fit_topology(topology)
        if arguments.root:
            fitted = fit_topology(root_fit_at_midpoint(fitted))
        result = replace(build_fit(fitted), warnings=notices + fitted.warnings, settings=settings)
        result = genomes.add_mutations(result, fitted, mapper)
        if arguments.per_site or arguments.intervals:
            result = _annotate_fit(arguments, genomes, result, fitted)
    if arguments.support:
        percentages = compute_placement_support(
            alignment, fitted.tree, has_site_rates=_has_site_rates(fitted.parameters.models[0])
        )
        result = merge_support(result, {node: {"placement": value} for node, value in percentages.items()})
    return result


def _annotate_fit(arguments: FitArguments, genomes: Genomes, result: Fit, fitted: FittedTree) -> Fit:
    from phyloem.api.fit_annotations import annotate_fit

    result = annotate_fit(arguments, result, fitted)
    if result.per_site is None:
        return result
    # The fit omits masked columns. They get the values of a column without residues: the mean rate, and otherwise 0.
    is_fitted = genomes.alignment.reference < 4
    table = Record({key: np.full(len(is_fitted), float(key == "rate")) for key in result.per_site})
    for key, values in result.per_site.items():
        table[key][is_fitted] = values
    return replace(result, per_site=Record(table, column=np.arange(1, len(is_fitted) + 1)))


def _has_site_rates(model: Model | None) -> bool:
    return model is None or len(model.remove_rate_heterogeneity().blocks) < len(model.blocks)


def _match_tree(tree: Tree, alignment: SparseAlignment) -> tuple[Tree, SparseAlignment, tuple[str, ...]]:
    """Like `match_tree`, but the tree may lack some of the sequences."""
    tips = find_name_indices(alignment.names, tree.tip_names)
    matched_names = [tree.tip_names[tip] for tip in tips if tip is not None]
    new_names = [name for name, tip in zip(alignment.names, tips, strict=True) if tip is None]
    if new_names and not matched_names:
        raise PhyloemError(
            f"`alignment` has none of the tips of `tree`, such as {tree.tip_names[0]!r}; its first sequence is "
            f"{new_names[0]!r}. To add genomes to `tree`, `alignment` must hold the genomes of its tips too, under the "
            "same names."
        )
    # Unmatched names on both sides are more probably misspelt than new, and `match_tree` reports them.
    if not new_names or len(matched_names) < max(len(tree.tips), 2):
        header = Alignment(alignment.names, alignment.reference[:0].reshape(len(tips), 0), DNA)
        tree, header, notices = match_tree(tree, header)
        return tree, replace(alignment, names=header.names), notices
    names = tuple(name if tip is None else tree.tip_names[tip] for name, tip in zip(alignment.names, tips, strict=True))
    notice = f"Added {len(new_names):,} sequence(s) to the tree: {format_names(new_names)}."
    return tree, replace(alignment, names=names), (notice,)
