"""The species tree of a supermatrix, with its merged partition scheme and support, in bounded memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from phyloem.api.fit import fit
from phyloem.api.tree_options import find_root_clade
from phyloem.engine.topology import Topology
from phyloem.phylogenomics.branch_tests import SupermatrixFit
from phyloem.phylogenomics.quartets import list_quartets
from phyloem.phylogenomics.resolutions import compare_resolutions, compute_asymptotic_support, count_column_batches
from phyloem.phylogenomics.supermatrix import Supermatrix
from phyloem.threads import Mapper
from phyloem.trees.tree import Tree

MAX_NNI_ROUNDS = 5


def fit_supermatrix(
    supermatrix: Supermatrix,
    tree: Tree | None,
    mapper: Mapper,
    *,
    search: str,
    outgroup: Sequence[str],
    intervals: bool,
    **options: Any,
) -> SupermatrixFit:
    """Fit `tree`, or infer one. `options` are passed to `fit`.

    A supermatrix whose partials exceed `MAX_PARTIAL_VALUES` is searched on a sample of its loci. An inferred tree then
    takes the NNIs that improve the likelihood of all loci.
    """
    alignment, is_inferred = supermatrix.alignment, tree is None
    batch_count = count_column_batches(alignment)

    def fit_loci(topology: Tree | None) -> SupermatrixFit:
        clade, notices = outgroup, tuple[str, ...]()
        if is_inferred and topology:  # `fit` would refuse an outgroup that is not a clade of a given tree
            clade, notices = find_root_clade(topology, outgroup)
        loci_fit = fit(
            alignment,
            topology,
            partitions=supermatrix.loci,
            search=None if topology else search,
            outgroup=clade,
            support=batch_count == 1,
            intervals=intervals,
            **options,
        )
        return SupermatrixFit.from_fit(supermatrix, replace(loci_fit, warnings=notices + loci_fit.warnings), mapper)

    if is_inferred and batch_count > 1:
        sample = supermatrix.sample_loci(alignment.n_columns // batch_count, options["seed"])
        tree = fit(sample.alignment, partitions=sample.loci, search=search, outgroup=outgroup, **options).tree
    result = fit_loci(tree)
    if is_inferred and (improved_tree := _run_interchanges(result)):
        result = fit_loci(improved_tree)
    if batch_count > 1:
        supports = compute_asymptotic_support(result.table, options["seed"]).tolist()
        result = result.add_support([{"alrt": alrt, "bootstrap": bootstrap} for alrt, bootstrap in supports])
    settings = result.fit.settings | {"search": search if is_inferred else None, "outgroup": list(outgroup)}
    return replace(result, fit=replace(result.fit, settings=settings))


def _run_interchanges(result: SupermatrixFit) -> Tree | None:
    """Apply rounds of improving NNIs under the partitions and models of `result`. Return None if there is none."""
    names, table, fitted, tree = result.supermatrix.alignment.names, result.table, result.fitted, None
    for _ in range(MAX_NNI_ROUNDS):
        if not (improved_tree := table.apply_improving_moves(names)):
            break
        tree, topology = improved_tree, Topology.from_tree(improved_tree, names)
        parameters = replace(fitted.parameters, lengths=topology.gather_lengths(tree.lengths))
        fitted = replace(fitted, topology=topology, parameters=parameters).refit_parameters()
        table = compare_resolutions(fitted, list_quartets(tree, names), result.supermatrix.column_genes)
    return tree
