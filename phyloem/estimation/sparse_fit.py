"""Fitting a sparse alignment on a fixed tree."""

from dataclasses import replace
from functools import partial

import numpy as np

from phyloem.callbacks import Progress
from phyloem.engine.sparse_likelihood import SparseLikelihood
from phyloem.engine.topology import Topology
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import Dataset
from phyloem.estimation.em import OptimisationResult
from phyloem.estimation.initialisation import build_initial_parameters, build_parameters, run_closed_form_m_step
from phyloem.estimation.optimise import maximise_likelihood
from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood
from phyloem.estimation.sparse_rates import estimate_free_rates
from phyloem.estimation.tree_fit import FittedTree
from phyloem.results.information_criteria import compute_bic
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.alphabet import DNA
from phyloem.sequences.sparse_alignment import SparseAlignment
from phyloem.sequences.sparse_patterns import SparsePatterns
from phyloem.substitution.model import Model
from phyloem.substitution.rate_heterogeneity import FreeRates
from phyloem.threads import Mapper
from phyloem.trees.tree import Tree

# The automatic model is this one or, if BIC prefers it, this one without rate variation. A full selection would take
# many times longer than the tree search, and near-identical genomes hide few substitutions under any model. Free rates
# fit a few hypermutable sites, which four gamma categories cannot.
AUTOMATIC_MODEL = "GTR+F+R3"


def fit_sparse_tree(
    alignment: SparseAlignment,
    tree: Tree,
    model: Model | None,
    *,
    fix_lengths: bool = False,
    trace: bool = False,
    mapper: Mapper = map,
    progress: Progress | None = None,
) -> FittedTree:
    """Estimate all parameters with the topology fixed. If `model` is None, it is selected."""
    patterns, topology = SparsePatterns.from_alignment(alignment), Topology.from_tree(tree, alignment.names)
    likelihood = SparseLikelihood(patterns, topology.children, mapper=mapper)
    problem = PartitionedLikelihood([likelihood], topology.is_branch & (not fix_lengths))
    lengths, models = topology.gather_lengths(np.maximum(tree.lengths, 0)), [model or Model(AUTOMATIC_MODEL)]
    if not fix_lengths:
        start = build_initial_parameters(problem, models, lengths)
    elif (tree.lengths[1:] >= 0).all() and np.median(lengths[topology.is_branch]) < 0.1 > lengths.mean():
        start = build_parameters(problem, models, lengths)
    else:
        raise PhyloemError(
            "`fix_lengths` requires lengths in substitutions per genome site, but `tree` has missing or negative "
            "lengths, or lengths too long for near-identical genomes. Omit `fix_lengths`."
        )
    result = _estimate_parameters(problem, start, selects_model=model is None, trace=trace, progress=progress)
    if not np.isfinite(result.log_likelihood):
        raise PhyloemError("The alignment has likelihood 0 under the fixed values of `model`. Omit them.")
    warnings = () if result.converged else (f"The fit has not converged: {result.stop_reason}.",)
    header = Alignment(alignment.names, patterns.codes, DNA)
    dataset = Dataset(header, (), (patterns,), result.parameters.models, (model is None,), corrects_snps=False)
    return FittedTree(dataset, tree, topology, problem, result, warnings)


def compute_rate_penalty(n_sites: int) -> float:
    """Return the log-likelihood that the site rates of `AUTOMATIC_MODEL` must gain for BIC to prefer them."""
    model = Model(AUTOMATIC_MODEL)
    return compute_bic(0.0, model.n_parameters - model.remove_rate_heterogeneity().n_parameters, n_sites) / 2


def _estimate_parameters(
    problem: PartitionedLikelihood, start: Parameters, *, selects_model: bool, trace: bool, progress: Progress | None
) -> OptimisationResult[Parameters]:
    """With `selects_model`, the site rates of `start` are kept only if BIC prefers them."""
    maximise = partial(maximise_likelihood, problem, min_lbfgs_steps=4, trace=trace, progress=progress)
    site_rates, penalty = start.models[0].rate_heterogeneity, compute_rate_penalty(problem.n_sites)
    if not (isinstance(site_rates, FreeRates) and site_rates.is_estimated):
        return maximise(start, em_steps=2)
    start = run_closed_form_m_step(problem, start, problem.run_e_step(start)[1])
    mixture = estimate_free_rates(problem, start, len(site_rates.rates))
    # `mixture.gain` is approximate, so a model is skipped only if it is far from being preferred.
    if selects_model and mixture.gain < penalty / 2:
        return maximise(_remove_site_rates(start), em_steps=1)
    model = start.models[0].with_blocks(site_rates.with_categories(mixture.rates, mixture.weights))
    result = maximise(replace(start, models=(model,)), em_steps=1)
    if selects_model and mixture.gain < 10 * penalty:
        candidate = maximise(_remove_site_rates(result.parameters))
        return candidate if candidate.log_likelihood > result.log_likelihood - penalty else result
    return result


def _remove_site_rates(parameters: Parameters) -> Parameters:
    return replace(parameters, models=(parameters.models[0].remove_rate_heterogeneity(),))
