"""The `merge_partitions` option of `phyloem.fit`."""

from dataclasses import replace

from phyloem.api.fit_arguments import FitArguments
from phyloem.api.tree_options import use_pilot_models
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import Dataset
from phyloem.estimation.partition_merging import MergedScheme, find_merged_scheme
from phyloem.results.fit import Fit
from phyloem.substitution.codon_blocks import is_codon_model
from phyloem.threads import Mapper
from phyloem.trees.tree import Tree


def merge_dataset(arguments: FitArguments, dataset: Dataset, tree: Tree | None, mapper: Mapper) -> MergedScheme:
    """Merge the partitions on `tree`, or without one on the result of a fast search under the pilot models.

    The search keeps the partitions apart: a scheme tends to uphold the tree on which it was chosen, and outlying genes
    mislead a search under one model more easily.
    """
    if not dataset.partitions:
        raise PhyloemError("`merge_partitions` requires `partitions`.")
    if is_codon_model(dataset.models[0]):
        raise PhyloemError("`merge_partitions` does not apply to codon models. Omit it, or change `model`.")
    if tree is None:
        from phyloem.search.infer import infer_tree

        tree = infer_tree(use_pilot_models(dataset), None, "fast", arguments.seed, mapper, None, arguments.progress)[1]
    return find_merged_scheme(
        dataset,
        tree,
        fix_lengths=arguments.fix_lengths,
        codon_positions=arguments.codon_positions == "auto",
        mapper=mapper,
        progress=arguments.progress,
    )


def record_merging(fit: Fit, scheme: MergedScheme) -> Fit:
    """Add each partition's members to the settings, and count the changes of reading frame as parameters."""
    settings = fit.settings | {"merged_partitions": scheme.members}
    return replace(fit, parameters=fit.parameters + scheme.breakpoint_count, settings=settings)
