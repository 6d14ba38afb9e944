"""codeml's branch model and branch-site model A, in which omega differs on foreground branches.

Branch lengths are in expected substitutions per codon of the background process.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from phyloem.dnds.site_models import ModelFit, get_best_fit, order_nested_fits
from phyloem.engine.process import Process
from phyloem.engine.pruning import PruningPass
from phyloem.estimation.codon_precision import SinglePrecisionLikelihood, maximise_codon_likelihood
from phyloem.estimation.omega_surface import build_omega_eigensystem
from phyloem.estimation.partitioned_likelihood import Array, Parameters, PartitionedLikelihood
from phyloem.estimation.sufficient_statistics import MarginalStatistics
from phyloem.substitution.codon_blocks import OmegaClasses, get_omega_classes
from phyloem.substitution.components import Components
from phyloem.substitution.eigensystem import EigenSystem
from phyloem.substitution.omega_layouts import ABOVE_ONE, BELOW_ONE, OMEGA, SECOND_WEIGHT, WEIGHT, OmegaLayout

# p0 and p1 divide the sites between omega0 and 1. Of each part, the fraction p2 has omega2 on the foreground.
_BRANCH_SITE_PARAMETERS = {
    "p0": (WEIGHT, 0.7),
    "p1": (WEIGHT, 0.3),
    "p2": (SECOND_WEIGHT, 0.1),
    "p_unchanged": (SECOND_WEIGHT, 0.9),
    "omega0": (BELOW_ONE, 0.1),
}
BRANCH_SITE = OmegaLayout(
    "branch-site",
    _BRANCH_SITE_PARAMETERS | {"omega2": (ABOVE_ONE, 3.0)},
    lambda p0, p1, p2, rest, omega0, omega2: ([omega0, 1.0, omega2], [p0 * rest, p1 * rest, p0 * p2, p1 * p2]),
    ((0, 0), (1, 1), (0, 2), (1, 2)),
)
BRANCH_SITE_NULL = OmegaLayout(
    "branch-site-null",
    _BRANCH_SITE_PARAMETERS,
    lambda p0, p1, p2, rest, omega0: ([omega0, 1.0], [p0 * rest, p1, p0 * p2]),
    ((0, 0), (1, 1), (0, 1)),
)
# The grid from which the branch-site models start: omega2, p2, and a factor on the foreground's lengths.
_GRID_OMEGAS = np.array([1.0, 1.5, 3.0, 8.0, 30.0, 300.0])
_GRID_PROPORTIONS = np.array([1e-3, 0.004, 0.012, 0.03, 0.07, 0.15, 0.3, 0.6, 0.99])
_GRID_FACTORS = np.array([1.0, 0.85, 0.65, 0.4, 0.15, 0.02])
_MAX_BLOCK_VALUES = 1_000_000


@dataclass(frozen=True, eq=False)
class ForegroundParameters(Parameters):
    """branch_classes : (n_nodes,), each branch's column of the `matrix_index` of the model's layout."""

    branch_classes: NDArray[np.int64]

    def build_process(self, partition_index: int) -> Process:
        model = self.models[partition_index]
        classes = get_omega_classes(model)
        rates, index = np.ones(len(classes.weights)), np.array(classes.layout.matrix_index)
        components = Components(model.eigensystem, model.frequencies, rates, classes.weights, 0.0, index)
        return Process.from_components(components, self.lengths, self.branch_classes)


class ForegroundLikelihood(PartitionedLikelihood):
    """`problem` with `branch_classes`, for models whose layout has a `matrix_index`."""

    def __init__(self, problem: PartitionedLikelihood, branch_classes: NDArray[np.int64]) -> None:
        vars(self).update(vars(problem))
        self.branch_classes = branch_classes

    def add_branch_classes(self, parameters: Parameters) -> ForegroundParameters:
        return ForegroundParameters(parameters.lengths, parameters.models, parameters.rates, self.branch_classes)

    def run_e_step(self, parameters: Parameters) -> tuple[float, list[MarginalStatistics]]:
        return super().run_e_step(self.add_branch_classes(parameters))

    def compute_log_likelihood(self, parameters: Parameters) -> float:
        return super().compute_log_likelihood(self.add_branch_classes(parameters))


def fit_branch_model(problem: ForegroundLikelihood, null: ModelFit) -> ModelFit:
    """Fit one omega for each class of branches, from the fit of M0."""
    model, class_count = null.parameters.models[0], int(problem.branch_classes.max()) + 1
    omega = get_omega_classes(model).mean_omega
    parameters = {f"omega{index}": (OMEGA, omega) for index in range(class_count)}
    layout = OmegaLayout("branch", parameters, lambda *omegas: (list(omegas), [1.0]), (tuple(range(class_count)),))
    start = replace(null.parameters, models=(model.with_blocks(OmegaClasses.from_layout(layout)),))
    return get_best_fit(maximise_codon_likelihood(problem, start, min_lbfgs_steps=4), replace(null, parameters=start))


def compute_foreground_ratios(
    pruning_pass: PruningPass, node: int, eigensystem: EigenSystem, lengths: Array
) -> NDArray[np.float64]:
    """Replace the matrix and length of one branch, and return each component's likelihood over the pattern's old one.

    The result is (n_matrices, n_lengths, n_patterns, n_components), and includes the components' weights.
    """
    n_patterns, (n_components, n_states) = len(pruning_pass.chunk.weights), pruning_pass.process.root_priors[:-1].shape
    ratios = np.empty((eigensystem.n_matrices, len(lengths), n_patterns, n_components))
    expm1_eigenvalues = np.expm1(eigensystem.eigenvalues[:, None, :] * lengths[:, None])
    block_size = max(_MAX_BLOCK_VALUES // (eigensystem.n_matrices * n_components * n_states), 1)
    for start in range(0, n_patterns, block_size):
        patterns = np.arange(start, min(start + block_size, n_patterns))
        partials = pruning_pass.compute_branch_posteriors(np.array([node]), patterns)
        outside, inside = (values.reshape(-1, n_states).T for values in partials)
        terms = (eigensystem.eigenvectors.swapaxes(1, 2) @ outside) * (eigensystem.inverse_eigenvectors @ inside)
        values = abs(expm1_eigenvalues @ terms + (outside * inside).sum(0))
        ratios[:, :, patterns] = values.reshape(*ratios.shape[:2], -1, n_components)
    return ratios


class BranchSiteFitter:
    """Fits model A and its null for any foreground, from `background`, the fit of M1a."""

    def __init__(self, problem: PartitionedLikelihood, background: ModelFit) -> None:
        self.problem, self.background = problem, background
        self.model = background.parameters.models[0]
        self.classes = get_omega_classes(self.model)
        self.eigensystem = build_omega_eigensystem(self.model, np.append(self.classes.omegas[0], _GRID_OMEGAS))

    def scan_grid(self, nodes: NDArray[np.int64]) -> Array:
        """The gain in log-likelihood over M1a, by grid omega, factor and proportion, with all else fixed.

        This is exact for one branch. For several, it treats their effects on each pattern as independent.
        """
        parameters = self.background.parameters

        def scan_chunk(pruning_pass: PruningPass) -> Array:
            posteriors = np.maximum(pruning_pass.posteriors, 1e-300)
            log_ratios = np.log(posteriors)
            for node in nodes.tolist():
                lengths = parameters.lengths[node] * _GRID_FACTORS
                ratios = compute_foreground_ratios(pruning_pass, node, self.eigensystem, lengths)
                log_ratios = log_ratios + np.log(ratios / posteriors + 1e-300)
            ratios = np.exp(np.minimum(log_ratios, 500))
            unchanged, changed = ratios[0, ..., 0] + ratios[1, ..., 1], ratios[1:].sum(-1)
            mixed = unchanged[:, None] + _GRID_PROPORTIONS[:, None] * (changed - unchanged)[:, :, None]
            return np.log(mixed + 1e-300) @ pruning_pass.chunk.weights

        likelihood = SinglePrecisionLikelihood(self.problem.likelihoods[0])
        return sum(likelihood.map_passes(scan_chunk, parameters.build_process(0)), np.zeros(()))

    def build_start(self, nodes: NDArray[np.int64], omega: float, factor: float, proportion: float) -> Parameters:
        """With an `omega` of 1, the start is for the null model."""
        (p0, p1, omega0), lengths = self.classes.values, self.background.parameters.lengths.copy()
        lengths[nodes] *= factor
        layout = BRANCH_SITE if omega > 1 else BRANCH_SITE_NULL
        values = np.array([p0, p1, proportion, 1 - proportion, omega0, omega][: len(layout.kinds)])
        model = self.model.with_blocks(OmegaClasses.from_layout(layout, values))
        return replace(self.background.parameters, lengths=lengths, models=(model,))

    def fit_nested_models(self, problem: ForegroundLikelihood) -> tuple[ModelFit, ModelFit]:
        nodes = np.flatnonzero(problem.branch_classes)
        gains = self.scan_grid(nodes)
        gains_by_omega = gains.max((1, 2))

        def fit_from_grid(index: int) -> ModelFit:
            factor, proportion = np.unravel_index(gains[index].argmax(), gains.shape[1:])
            start = self.build_start(nodes, _GRID_OMEGAS[index], _GRID_FACTORS[factor], _GRID_PROPORTIONS[proportion])
            return maximise_codon_likelihood(problem, start, min_lbfgs_steps=2)

        null = replace(self.background, parameters=self.build_start(nodes, 1.0, 1.0, 0.0))
        # If even the smallest p2 on the grid lowers the likelihood at every omega, M1a is the maximum of both models.
        is_improvable = (gains_by_omega > 0) | (len(nodes) > 1)
        if is_improvable[0]:
            null = get_best_fit(null, fit_from_grid(0))
        # Start from the best omega above 1, and from any other local maximum that comes close.
        padded = np.r_[-np.inf, gains_by_omega[1:], -np.inf]
        is_local_maximum = (
            (padded[1:-1] >= padded[:-2]) & (padded[1:-1] > padded[2:]) & (padded[1:-1] > padded.max() - 2)
        )
        alternatives = [
            fit_from_grid(index) for index in (np.flatnonzero(is_local_maximum & is_improvable[1:]) + 1).tolist()
        ]
        placeholder = replace(null, parameters=self.build_start(nodes, 2.0, 1.0, 0.0), log_likelihood=-np.inf)
        return order_nested_fits(problem, null, get_best_fit(placeholder, *alternatives))
