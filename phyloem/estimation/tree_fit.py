"""Fitting a dataset on a fixed input tree."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from phyloem.callbacks import Progress
from phyloem.engine.topology import Topology
from phyloem.errors import PhyloemError
from phyloem.estimation import length_units
from phyloem.estimation.dataset import Dataset
from phyloem.estimation.em import OptimisationResult
from phyloem.estimation.initialisation import build_initial_parameters, build_parameters
from phyloem.estimation.mixture_fit import estimate_mixture_parameters, has_profiles
from phyloem.estimation.mixture_profiles import estimate_profiles, has_fitted_profiles, reset_profiles
from phyloem.estimation.omega_surface import estimate_codon_parameters
from phyloem.estimation.optimise import estimate_parameters, maximise_likelihood
from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood
from phyloem.estimation.scheme_selection import PILOT_TOLERANCE, Scheme, select_scheme
from phyloem.estimation.snps import correct_ascertainment
from phyloem.substitution.codon_blocks import is_codon_model
from phyloem.substitution.model import Model
from phyloem.substitution.multistate import apply_alphabet
from phyloem.threads import Mapper
from phyloem.trees.tree import Tree


@dataclass(frozen=True, eq=False)
class FittedTree:
    """A fit with its intermediate objects. `tree` is the input tree; the fitted lengths are in `parameters`.

    is_per_snp_column : whether lengths are reported per column of a SNP alignment, because their scale is unidentified
    scheme : the automatic selection, if any model was automatic
    """

    dataset: Dataset
    tree: Tree
    topology: Topology
    problem: PartitionedLikelihood
    result: OptimisationResult[Parameters]
    warnings: tuple[str, ...] = ()
    is_per_snp_column: bool = False
    scheme: Scheme | None = None

    @property
    def parameters(self) -> Parameters:
        return self.result.parameters

    @property
    def length_scale(self) -> float:
        """The ratio of the reported lengths to those in `parameters`, which are per site."""
        if not self.is_per_snp_column:
            return 1.0
        if not len(self.problem.free_branches):
            return float(self.topology.gather_lengths(self.tree.lengths).sum() / self.parameters.lengths.sum())
        return length_units.compute_snp_length_scale(self.problem, self.parameters)


def build_problem(
    dataset: Dataset, tree: Tree, *, fix_lengths: bool = False, mapper: Mapper = map
) -> tuple[Topology, PartitionedLikelihood, Parameters]:
    topology = Topology.from_tree(tree, dataset.alignment.names)
    input_lengths = topology.gather_lengths(np.maximum(tree.lengths, 0))
    is_free = topology.is_branch & (not fix_lengths)
    problem = PartitionedLikelihood.from_patterns(dataset.patterns, topology.children, is_free, mapper=mapper)
    if not fix_lengths:
        return topology, problem, build_initial_parameters(problem, dataset.models, input_lengths)
    used_lengths = tree.lengths[topology.branch_index >= 0]
    if not (np.isfinite(used_lengths) & (used_lengths >= 0)).all():
        defect = "a negative length" if (used_lengths < 0).any() else "no length"
        raise PhyloemError(f"The tree has a branch with {defect}, so `fix_lengths` cannot be used.")
    return topology, problem, build_parameters(problem, dataset.models, input_lengths)


def fit_pilot(
    problem: PartitionedLikelihood, start: Parameters, correctable: tuple[bool, ...], progress: Progress | None = None
) -> tuple[PartitionedLikelihood, Parameters, tuple[str, ...]]:
    """Fit to `PILOT_TOLERANCE`. `correctable` partitions of SNPs get +ASC, and their constant columns are dropped."""
    problem, start, warnings = correct_ascertainment(problem, start, correctable)
    pilot = maximise_likelihood(problem, start, em_steps=1, tolerance=PILOT_TOLERANCE, progress=progress).parameters
    return problem, pilot, warnings


def fit_tree(
    dataset: Dataset,
    tree: Tree,
    *,
    fix_lengths: bool = False,
    codon_positions: bool = False,
    fit_profiles: bool = True,
    algorithm: str = "accelerated",
    trace: bool = False,
    mapper: Mapper = map,
    progress: Progress | None = None,
) -> FittedTree:
    """Select the automatic models, and estimate all parameters with the topology fixed.

    With `codon_positions`, automatic partitions may be divided, so the result has its own `dataset`.
    With `fit_profiles`, an automatic protein model may have estimated profiles, which favour `tree` over other trees.
    """
    topology, problem, start = build_problem(dataset, tree, fix_lengths=fix_lengths, mapper=mapper)
    warnings: tuple[str, ...] = ()
    if not fix_lengths or any(dataset.automatic) or any(model.free for model in dataset.models):
        problem, start, warnings = correct_ascertainment(problem, start, dataset.correctable)
        dataset = dataset.apply_ascertainment(start.models) if warnings else dataset
    scale, is_snps = 1.0, length_units.is_snp_problem(start)
    if fix_lengths:
        warnings += length_units.check_fixed_lengths(problem, start.lengths, topology.is_branch)
        scale = _find_fixed_length_scale(dataset, tree, mapper) if is_snps else 1.0
        start, zero_warnings = _replace_infeasible_zero_lengths(
            problem, replace(start, lengths=start.lengths / scale), topology
        )
        warnings += zero_warnings
    fixed_rates = {
        index: partition.fixed_rate for index, partition in enumerate(dataset.partitions) if partition.fixed_rate
    }
    scheme = None
    if any(dataset.automatic):
        problem, pilot, _ = fit_pilot(problem, start, (), progress)
        scheme = select_scheme(
            dataset,
            problem,
            pilot,
            codon_positions=codon_positions and not fixed_rates,
            fit_profiles=fit_profiles,
            progress=progress,
        )
        dataset, problem, selected = scheme.dataset, scheme.problem, scheme.parameters
        if trace or algorithm != "accelerated":  # restart, so that the trace and algorithm cover the whole fit
            pairs = zip(selected.models, dataset.models, dataset.automatic, strict=True)
            selected = build_parameters(
                problem,
                [apply_alphabet(Model(new.name), new.alphabet) if auto else old for new, old, auto in pairs],
                start.lengths,
            )
        start, dataset = selected, dataset.apply_ascertainment(selected.models)
    if fixed_rates:
        problem.fixed_rates = fixed_rates
        start = replace(start, rates=problem.constrain_rates(start.rates))
    is_fitted = bool(scheme and not trace and algorithm == "accelerated")
    pending_indices = [
        index
        for index, model in enumerate(start.models)
        if has_fitted_profiles(model) and not (is_fitted and dataset.automatic[index])
    ]
    if pending_indices:
        start = reset_profiles(start, pending_indices)
        start = estimate_mixture_parameters(problem, start, is_near_optimum=is_fitted, progress=progress).parameters
        start, is_fitted = estimate_profiles(problem, start, pending_indices), not trace
    if has_profiles(start) and algorithm == "accelerated":
        result = estimate_mixture_parameters(problem, start, is_near_optimum=is_fitted, trace=trace, progress=progress)
    elif is_codon_model(start.models[0]) and algorithm == "accelerated":
        result = estimate_codon_parameters(problem, start, trace=trace, progress=progress)
    else:
        result = estimate_parameters(problem, start, algorithm=algorithm, trace=trace, progress=progress)
    if not np.isfinite(result.log_likelihood):
        raise PhyloemError(
            "The alignment has likelihood 0 under the fixed values of `model`. Omit them to estimate them."
        )
    is_per_snp_column = scale != 1 or (
        is_snps
        and not fix_lengths
        and not length_units.is_scale_identified(problem, result.parameters, assumes_gamma=not dataset.corrects_snps)
    )
    if is_per_snp_column:
        warnings += (length_units.SNP_UNIT_WARNING,)
    if not result.converged:
        warnings += (f"The fit has not converged: {result.stop_reason}.",)
    return FittedTree(dataset, tree, topology, problem, result, warnings, is_per_snp_column, scheme)


def _find_fixed_length_scale(dataset: Dataset, tree: Tree, mapper: Mapper) -> float:
    """Return a free fit's factor from lengths per site to lengths per SNP column if `tree` has the latter, or 1."""
    free_fit = fit_tree(dataset, tree, mapper=mapper)
    scale = length_units.compute_snp_length_scale(free_fit.problem, free_fit.parameters)
    ratio = np.nansum(tree.lengths) / max(scale * free_fit.parameters.lengths.sum(), 1e-300)
    tolerance = 0.2 if scale > 1.5 else min(0.01, (scale - 1) / 4)  # lengths per site have a ratio of 1 / scale
    return scale if abs(ratio - 1) < tolerance else 1.0


def _replace_infeasible_zero_lengths(
    problem: PartitionedLikelihood, start: Parameters, topology: Topology
) -> tuple[Parameters, tuple[str, ...]]:
    """Set fixed lengths of 0 to `problem.min_length` on the branches where the data require a substitution."""
    is_zero = topology.is_branch & (start.lengths == 0)

    def find_substituted_branches(length: float) -> NDArray[np.bool_]:
        marginals = problem.run_e_step(replace(start, lengths=np.where(is_zero, length, start.lengths)))[1]
        return (start.lengths == 0) & (
            sum(partition_marginals.by_branch[0] for partition_marginals in marginals) > 1e-4
        )

    if not (is_zero.any() and find_substituted_branches(0.0).any()):
        return start, ()
    # Set zero-length input branches to 1e-12, far above `ZERO_LENGTH_EPSILON`, so that substitutions are assigned to
    # them and not to the branches that resolve a polytomy. One internal branch can then explain many tips.
    is_zero &= find_substituted_branches(1e-12)
    message = f"{is_zero.sum()} zero-length branch(es) require a substitution and were set to {problem.min_length:g}."
    return replace(start, lengths=np.where(is_zero, problem.min_length, start.lengths)), (message,)
