"""The steps of `phyloem.fit` on an alignment that holds every residue, as opposed to differences from a reference."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from phyloem.api import tree_options
from phyloem.api.codons import add_any_support, infer_any_tree
from phyloem.api.data_checks import check_tip_lengths
from phyloem.api.fit_arguments import FitArguments
from phyloem.api.inputs import read_inputs, read_outgroup
from phyloem.engine.topology import Topology
from phyloem.estimation.dataset import Dataset
from phyloem.estimation.fit_builder import build_fit
from phyloem.estimation.rooting import centre_unrooted_tree, root_fit_at_midpoint
from phyloem.estimation.tree_fit import FittedTree, fit_tree
from phyloem.formats.partitions import is_scheme
from phyloem.results.fit import Fit
from phyloem.results.fit_summary import format_names
from phyloem.substitution.codon_blocks import is_codon_model
from phyloem.threads import Mapper, open_thread_pool
from phyloem.trees.tree import Tree

if TYPE_CHECKING:
    from phyloem.api.genomes import Genomes


def fit_alignment(arguments: FitArguments, genomes: "Genomes | None") -> Fit:
    """Read the inputs, infer any tree, fit it, and add the requested analyses.

    genomes : the alignment in sparse form, if it was read in that form first
    """
    dataset, tree, notices = read_inputs(
        genomes.dense_source if genomes else arguments.alignment,
        arguments.tree,
        arguments.model,
        partitions=arguments.partitions,
        constant_sites=arguments.constant_sites,
        format=arguments.format,
        alphabet=arguments.alphabet,
        genetic_code=arguments.genetic_code,
        ascertainment=arguments.ascertainment,
        allow_reversed=arguments.allow_reversed,
        infers_topology=bool(arguments.tree is None or arguments.search or arguments.support or arguments.bootstrap),
    )
    search = arguments.search or (None if tree else tree_options.choose_search(dataset))
    constraint = tree_options.read_constraint(arguments.constraint, dataset.alignment.names, tree, search)
    empty_names = dataset.empty_names if search else ()
    outgroup = read_outgroup(arguments.outgroup, dataset.alignment.names, empty_names)
    if empty_names:
        notices += (
            "These sequences have only gaps and unknown residues, so their position in the tree is arbitrary: "
            f"{format_names(empty_names)}.",
        )
    settings = arguments.build_settings(automatic_model=any(dataset.automatic), search=search, outgroup=outgroup)
    settings |= {"constraint": constraint.newick()} if constraint else {}
    settings |= {"bootstrap": int(arguments.bootstrap)} if arguments.bootstrap else {}
    with open_thread_pool(arguments.threads) as mapper:
        if arguments.merge_partitions:
            from phyloem.api.merging import merge_dataset, record_merging

            merged = merge_dataset(arguments, dataset, tree, mapper)
            dataset, arguments = merged.dataset, replace(arguments, codon_positions="off")
        if search:
            dataset, tree = infer_any_tree(
                dataset,
                tree,
                search,
                arguments.seed,
                mapper,
                arguments.checkpoint,
                arguments.progress,
                outgroup,
                codon_positions=arguments.codon_positions == "auto",
                constraint=constraint,
                threads=arguments.threads,
            )
        assert tree is not None
        tree, rooting_notices = tree_options.apply_outgroup(tree, outgroup, is_inferred=bool(search))
        if search and len(tree.children[0]) > 2:
            tree = centre_unrooted_tree(tree)
        fitted = _fit_topology(arguments, dataset, tree, mapper)
        warnings = notices + rooting_notices + check_tip_lengths(fitted, outgroup) + fitted.warnings
        result = replace(build_fit(fitted), warnings=warnings, settings=settings)
        if arguments.merge_partitions:
            result = record_merging(result, merged)
        if genomes:
            result = genomes.add_mutations(result, fitted, mapper)
        return _add_analyses(arguments, result, fitted, constraint, mapper)


def _fit_topology(arguments: FitArguments, dataset: Dataset, tree: Tree, mapper: Mapper) -> FittedTree:
    """Fit `tree`, rooted at its midpoint if `arguments.root` is set.

    The pilot models locate the midpoint first, so models are selected again only if it moves to another branch.
    """
    fit_pilot_models = partial(fit_tree, fix_lengths=arguments.fix_lengths, mapper=mapper, progress=arguments.progress)
    fit_models = partial(
        fit_pilot_models,
        dataset,
        codon_positions=arguments.codon_positions == "auto",
        algorithm=arguments.algorithm,
        trace=arguments.trace,
    )
    if not arguments.root:
        return fit_models(tree)
    if any(dataset.automatic):
        tree = root_fit_at_midpoint(fit_pilot_models(tree_options.use_pilot_models(dataset), tree))
    fitted = fit_models(tree)
    tree = root_fit_at_midpoint(fitted)
    topology, previous = Topology.from_tree(tree, dataset.alignment.names), fitted.topology
    if (topology.children == previous.children).all() and (topology.is_branch == previous.is_branch).all():
        return replace(fitted, tree=tree, topology=topology)
    return fit_models(tree)


def _add_analyses(
    arguments: FitArguments, result: Fit, fitted: FittedTree, constraint: Tree | None, mapper: Mapper
) -> Fit:
    """Add the support, and the results of `annotate_fit`. Their modules are imported only if they are needed."""
    if arguments.support or arguments.bootstrap:
        result = add_any_support(
            result,
            fitted,
            arguments.seed,
            support=arguments.support,
            bootstrap=arguments.bootstrap,
            constraint=constraint,
            mapper=mapper,
            executor=arguments.executor,
            checkpoint=arguments.checkpoint,
            progress=arguments.progress,
        )
    is_requested = arguments.per_site or arguments.ancestors or arguments.intervals
    if is_requested or fitted.scheme or is_scheme(arguments.model) or is_codon_model(fitted.dataset.models[0]):
        from phyloem.api.fit_annotations import annotate_fit

        result = annotate_fit(arguments, result, fitted)
    return result
