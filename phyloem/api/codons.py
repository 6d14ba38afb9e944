"""The steps of `phyloem.fit` that differ under codon models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import Dataset, ModelLike, resolve_model
from phyloem.estimation.fit_builder import build_fit
from phyloem.estimation.tree_fit import FittedTree, fit_tree
from phyloem.results.fit import Fit
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.codons import encode_codons, expand_codons
from phyloem.sequences.partition import Partition
from phyloem.substitution.codon_blocks import get_codon_matrix, is_codon_model
from phyloem.substitution.codon_parser import apply_genetic_code
from phyloem.substitution.model import Model
from phyloem.trees.tree import Tree

SEARCH_MODEL = "GTR+F+G4"


def prepare_codon_inputs(
    alignment: Alignment, model: ModelLike | None, partitions: Sequence[Partition], genetic_code: int | None
) -> tuple[Alignment, ModelLike | None, tuple[Partition, ...], tuple[str, ...]]:
    """Under codon models, convert the inputs to codons and add notices. Under other models they are nucleotides."""
    alignment = expand_codons(alignment)
    requested = [resolve_model(model or partition.model) for partition in partitions] or [resolve_model(model)]
    models = [apply_genetic_code(item, genetic_code) for item in requested if item and is_codon_model(item)]
    if not models:
        if genetic_code is not None:
            raise PhyloemError("`genetic_code` applies only to codon models. Set `model` to one, such as M0.")
        return alignment, model, tuple(partitions), ()
    genetic_codes = {get_codon_matrix(item).alphabet.genetic_code for item in models}
    if len(models) < len(requested) or len(genetic_codes) > 1:
        raise PhyloemError(
            "If one of `partitions` has a codon model, all need one, with the same genetic code. Fit the others apart."
        )
    alignment, partitions, notices = encode_codons(alignment, genetic_codes.pop(), partitions)
    # The alignment's alphabet also has its ambiguous codons.
    bound_models: list[Any] = [item.with_blocks(item.matrix.replace(alphabet=alignment.alphabet)) for item in models]
    if not partitions:
        return alignment, bound_models[0], (), notices
    pairs = zip(partitions, bound_models, strict=True)
    return alignment, None, tuple(replace(partition, model=item) for partition, item in pairs), notices


def infer_any_tree(dataset: Dataset, *arguments: Any, **options: Any) -> tuple[Dataset, Tree]:
    """Call `infer_tree`. A codon alignment is searched as nucleotides, under `SEARCH_MODEL`."""
    from phyloem.search.infer import infer_tree

    if not is_codon_model(dataset.models[0]):
        return infer_tree(dataset, *arguments, **options)
    return dataset, infer_tree(_build_nucleotide_dataset(dataset), *arguments, **options)[1]


def add_any_support(fit: Fit, fitted: FittedTree, *arguments: Any, **options: Any) -> Fit:
    """Call `add_branch_support`. A codon fit gets the support of its nucleotides, under `SEARCH_MODEL`."""
    from phyloem.support.branch_rows import merge_support
    from phyloem.support.branch_support import add_branch_support

    if not is_codon_model(fitted.dataset.models[0]):
        return add_branch_support(fit, fitted, *arguments, **options)
    nucleotide_tree = fit_tree(_build_nucleotide_dataset(fitted.dataset), fitted.tree)
    supported = add_branch_support(build_fit(nucleotide_tree), nucleotide_tree, *arguments, **options)
    support_by_node = {node: row.support for node, row in enumerate(supported.branches, 1) if "support" in row}
    return replace(merge_support(fit, support_by_node), bootstrap_trees=supported.bootstrap_trees)


def _build_nucleotide_dataset(dataset: Dataset) -> Dataset:
    return Dataset.from_alignment(expand_codons(dataset.alignment), Model(SEARCH_MODEL))
