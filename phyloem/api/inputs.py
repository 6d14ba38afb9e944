"""Reading and validation of the inputs that the tree-fitting functions share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from phyloem.api.arguments import NamesLike, check_choice, normalise_names
from phyloem.api.codons import prepare_codon_inputs
from phyloem.api.data_checks import check_sequences
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import Dataset, ModelLike, resolve_model
from phyloem.formats.alignments import AlignmentLike
from phyloem.formats.matching import match_names, match_tree, split_name_lists
from phyloem.formats.partitioned_alignments import read_partitioned_alignment
from phyloem.formats.partitions import PartitionsLike, SchemeText, is_scheme
from phyloem.formats.trees import TreeLike, read_tree
from phyloem.sequences.multistate import is_multistate
from phyloem.trees.tree import Tree


def read_inputs(
    alignment: AlignmentLike,
    tree: TreeLike | None,
    model: ModelLike | None,
    *,
    ascertainment: str = "auto",
    allow_reversed: bool = False,
    infers_topology: bool = False,
    **read_options: Any,
) -> tuple[Dataset, Tree | None, tuple[str, ...]]:
    """Return the result of `read_dataset` with `read_options`, and add the warnings of `check_sequences`."""
    check_choice("ascertainment", ascertainment, ("auto", "off"))
    dataset, matched_tree, notices = read_dataset(alignment, tree, model, **read_options)
    if not dataset.corrects_multistate and any(
        is_multistate(patterns.alphabet) and not (patterns.n_constant or fitted_model.ascertained)
        for patterns, fitted_model in zip(dataset.patterns, dataset.models, strict=True)
    ):
        notices += (
            "No multistate character is constant, but the model lacks +ASC. If only variable characters were "
            "scored, add +ASC; without it, lengths and counts are too high.",
        )
    notices += check_sequences(dataset, allow_reversed=allow_reversed, infers_topology=infers_topology)
    if ascertainment == "off":
        dataset = replace(dataset, corrects_snps=False)
    return dataset, matched_tree, notices


def read_dataset(
    alignment: AlignmentLike,
    tree: TreeLike | None,
    model: ModelLike | None,
    *,
    partitions: PartitionsLike | None = None,
    constant_sites: Sequence[int] | None = None,
    format: str | None = None,
    alphabet: str | None = None,
    genetic_code: int | None = None,
) -> tuple[Dataset, Tree | None, tuple[str, ...]]:
    """Return the dataset, the tree with its tip names matched to the alignment, and warnings."""
    if is_scheme(model):
        if partitions is not None:
            raise PhyloemError("`model` already lists its partitions. Omit `partitions`.")
        model, partitions = None, SchemeText(model)
    resolve_model(model)  # reject an invalid model before reading a large file
    sequences, parsed_partitions, notices = read_partitioned_alignment(
        alignment, partitions, format=format, alphabet=alphabet
    )
    matched_tree = None
    if tree is not None and sequences.n_sequences > 1:
        matched_tree, sequences, matching_notices = match_tree(read_tree(tree), sequences)
        notices += matching_notices
    sequences, model, parsed_partitions, codon_notices = prepare_codon_inputs(
        sequences, model, parsed_partitions, genetic_code
    )
    notices += codon_notices
    dataset = Dataset.from_alignment(sequences, model, parsed_partitions, constant_sites)
    if n_excluded := sum(patterns.unmasked.n_constant for patterns in dataset.patterns if patterns.unmasked):
        notices += (f"+ASC is for variable columns only, so {n_excluded:,} constant column(s) were left out.",)
    return dataset, matched_tree, notices


def read_outgroup(outgroup: NamesLike | None, names: Sequence[str], empty_names: Sequence[str]) -> list[str]:
    """Return the outgroup as spelled in `names`, without `empty_names`, whose position a search cannot infer."""
    requested_names = split_name_lists(normalise_names(outgroup), names)
    matched_names = [names[row] for row in match_names(requested_names, names, source_name="the alignment")]
    usable_names = [name for name in matched_names if name not in empty_names]
    if matched_names and not usable_names:
        raise PhyloemError(
            "The sequences in `outgroup` have only gaps and unknown residues, so they cannot root the tree."
        )
    if len({*usable_names, *empty_names}) == len(names):
        raise PhyloemError("`outgroup` contains every tip. Remove the ingroup from it.")
    return usable_names
