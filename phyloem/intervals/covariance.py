"""Sampling covariances of lengths, counts and model parameters, from finite differences of the gradient.

A length is strongly correlated only with its neighbours, the tree scale and the model parameters. So one pruning pass
perturbs many distant branches (Hessian compression by graph colouring), and the scale and each model parameter take one
pass each. The number of passes is bounded as the tree grows. Partitions interact only through the lengths, so their
information matrix is block diagonal plus a low-rank term, and the cost is linear in their number. All derivatives are
with respect to the logarithms of the parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from phyloem.estimation.partitioned_likelihood import ParameterVector, PartitionedLikelihood
from phyloem.intervals.profile_likelihood import Array, ProfileLikelihood
from phyloem.simulation.simulator import compute_parents

# With up to this many branches, each is perturbed separately and the Hessian is dense.
MAX_DENSE_BRANCHES = 64
# The finite-difference step, in standard errors.
_DIFFERENCE_STEP = 1e-4
# Added to the curvature of every log length, so that weakly identified lengths do not dominate their neighbours'
# variances.
RIDGE = 0.25
# The smallest eigenvalue of the model parameters' information matrix, once it is scaled to about a unit diagonal.
_MIN_EIGENVALUE = 1e-4


@dataclass(frozen=True, eq=False)
class Covariance:
    """Asymptotic covariances at the maximum-likelihood estimate.

    branches : (3, 3, n_nodes), among each branch's log length, total count and visible count
    curvature : (n_nodes,), the negative second derivative of the log-likelihood in each log length
    variance_inflation : (n_nodes,), the factor by which a branch's neighbours raise the variance of its log length
    shared_variance : (n_nodes,), the variance that the tree scale and the model parameters add to each log length
    models : for each partition, the covariance matrix of its model parameters
    rate_variances : (n_partitions,), the variance of each log partition rate
    """

    branches: Array
    curvature: Array
    variance_inflation: Array
    shared_variance: Array
    models: list[Array]
    rate_variances: Array


class _FiniteDifferencer:
    def __init__(self, profile: ProfileLikelihood) -> None:
        assert profile.optimum
        self.profile, self.optimum, self.counts = profile, profile.optimum, profile.estimated_counts
        self.information = np.maximum(self.optimum.information, 1e-9)
        self.steps = np.minimum(_DIFFERENCE_STEP / self.information**0.5, 0.01)

    def __call__(self, step: NDArray) -> tuple[Array, Array]:
        """Return the decrease of the gradient and the increase of the counts after `step` in the log parameters."""
        profile, point = self.profile, self.profile.estimate * np.exp(step)
        gradient = profile.parameter_vector.evaluate_objective(point).gradient
        return self.optimum.gradient - gradient, (profile.compute_counts(point) - self.counts).sum(0)


class _PartitionBlock(NamedTuple):
    """One partition's rate and model parameters, in whitened coordinates: their information matrix is the identity.

    factor : (n_parameters, n_parameters), maps whitened coordinates to log parameters; the rate, if free, is first
    scaled_factor : `factor` with each row divided by the parameter's approximate standard error
    derivatives : (3, n_nodes, n_parameters), of the negative gradient in each log length, and of each total and
        visible count
    """

    factor: Array
    scaled_factor: Array
    derivatives: Array


def _has_free_rate(profile: ProfileLikelihood, index: int) -> bool:
    return bool(profile.parameter_vector.n_rates) and index not in profile.problem.fixed_rates


def _compute_partition_block(profile: ProfileLikelihood, index: int, rate_curvature: float) -> _PartitionBlock:
    """Differentiate the likelihood of partition `index` alone. `rate_curvature` is added to its rate's information."""
    n_nodes, full_vector = len(profile.is_saturated), profile.parameter_vector
    if not (_has_free_rate(profile, index) or full_vector.model_vectors[index].size):
        return _PartitionBlock(np.zeros((0, 0)), np.zeros((0, 0)), np.zeros((3, n_nodes, 0)))
    fitted, is_free = full_vector.template, np.isin(np.arange(n_nodes), full_vector.branches)
    vector = ParameterVector(
        PartitionedLikelihood([profile.problem.likelihoods[index]], is_free),
        fitted.extract_partition(index),
        scale=_has_free_rate(profile, index),
    )
    differencer, n_lengths = _FiniteDifferencer(ProfileLikelihood(vector, profile.is_saturated)), len(vector.branches)
    size = len(vector.lower) - n_lengths
    hessian, derivatives = np.empty((size, size)), np.zeros((3, n_nodes, size))
    for row, step in enumerate(differencer.steps[n_lengths:]):
        gradient_decrease, count_increase = differencer(np.bincount([n_lengths + row], [step], len(vector.lower)))
        hessian[row] = gradient_decrease[n_lengths:] / step
        derivatives[0, vector.branches, row] = gradient_decrease[:n_lengths] / step
        derivatives[1:, :, row] = count_increase / step
    curvature_correction = differencer.optimum.gradient[n_lengths:] / 2
    curvature_correction[: vector.n_rates] = rate_curvature
    # The likelihood is invariant to a common factor of the exchangeabilities or of the frequencies, so the eigenvalues
    # of those directions are zero up to rounding.
    scaling = differencer.information[n_lengths:] ** -0.5
    scaled_hessian = ((hessian + hessian.T) / 2 + np.diag(curvature_correction)) * np.outer(scaling, scaling)
    eigenvalues, eigenvectors = np.linalg.eigh(scaled_hessian)
    scaled_factor = eigenvectors / np.maximum(abs(eigenvalues), _MIN_EIGENVALUE) ** 0.5
    factor = scaling[:, None] * scaled_factor
    return _PartitionBlock(factor, scaled_factor, derivatives @ factor)


def _compute_partition_blocks(
    profile: ProfileLikelihood, report_progress: Callable[[float], None]
) -> tuple[list[_PartitionBlock], Array]:
    """Return the blocks, and the whitened unit normal of the constraint that the mean partition rate is 1.

    The normal is zero without that constraint: for one partition, or if a rate is fixed.
    """
    assert profile.optimum
    vector, rates = profile.parameter_vector, profile.parameter_vector.template.rates
    rate_shares, rate_curvatures = rates * profile.problem.partition_weights, np.zeros(len(rates))
    has_constraint = vector.n_rates and not profile.problem.fixed_rates
    if vector.n_rates:
        rate_curvatures += profile.optimum.gradient[slice(*vector.offsets[:2])] / 2
    if has_constraint:
        # With fixed lengths the constraint has a Lagrange multiplier, which contributes the constraint's curvature.
        multiplier = sum(np.subtract(*marginals.by_component.sum(1)) for marginals in profile.optimum.auxiliary[1])
        rate_curvatures += multiplier * rate_shares

    blocks: list[_PartitionBlock] = []
    computed_blocks = profile.problem.mapper(
        lambda index: _compute_partition_block(profile, index, float(rate_curvatures[index])), range(len(rates))
    )
    for block in computed_blocks:
        report_progress(0.5 * len(blocks) / len(rates))
        blocks.append(block)
    if not has_constraint:
        return blocks, np.zeros(sum(len(block.factor) for block in blocks))
    normal = np.concatenate([share * block.factor[0] for share, block in zip(rate_shares, blocks, strict=True)])
    return blocks, normal / np.linalg.norm(normal)


def estimate_covariance(profile: ProfileLikelihood, report_progress: Callable[[float], None]) -> Covariance:
    n_nodes, parameter_vector = len(profile.is_saturated), profile.parameter_vector
    if profile.optimum is None:
        zeros, models = np.zeros(n_nodes), [np.zeros((0, 0))] * len(profile.problem.likelihoods)
        return Covariance(np.zeros((3, 3, n_nodes)), zeros, zeros + 1, zeros, models, np.zeros(len(models)))
    length_indices = np.flatnonzero(~profile.is_saturated[parameter_vector.branches])
    nodes = parameter_vector.branches[length_indices]
    blocks, normal = _compute_partition_blocks(profile, report_progress)
    block_ends = np.cumsum([len(block.factor) for block in blocks])[:-1]
    loadings = np.concatenate([block.derivatives for block in blocks], axis=2)
    loadings -= (loadings @ normal)[..., None] * normal
    cross_information = loadings[0, nodes]
    loadings[0] = 0

    # The whitened covariance of the parameters is I - outer(normal, normal) + basis @ diag(excess) @ basis.T.
    basis, excess = np.zeros((len(normal), 0)), np.zeros(0)
    local_covariance, curvature, inflation = np.zeros((3, 3, n_nodes)), np.zeros(n_nodes), np.ones(n_nodes)
    shared_covariance = np.zeros((3, 3, n_nodes))
    if len(nodes):
        # Curvature is taken on the square-root scale, where a parameter at zero has a curvature set by its gradient.
        curvature_correction = profile.optimum.gradient[length_indices] / 2
        length_hessian = _LengthHessian(
            _FiniteDifferencer(profile), length_indices, nodes, curvature_correction, report_progress
        )
        local_covariance = length_hessian.compute_local_covariance()
        shared_covariance = length_hessian.compute_scale_covariance()
        curvature[nodes] = length_hessian.curvature
        inflation[nodes] = np.maximum(abs(local_covariance[0, 0, nodes]) * (length_hessian.curvature + RIDGE), 1)
    if cross_information.size:
        basis, triangle = np.linalg.qr(cross_information.T)
        length_derivatives, indirect_derivatives = length_hessian.apply_inverse(triangle.T)
        loadings -= indirect_derivatives @ basis.T
        coupling = triangle @ length_derivatives
        eigenvalues, eigenvectors = np.linalg.eigh((coupling + coupling.T) / 2)
        basis = basis @ eigenvectors
        scaled_variances = sum(
            ((block.scaled_factor @ rows) ** 2).sum(0)
            for block, rows in zip(blocks, np.split(basis, block_ends), strict=True)
        )
        excess = 1 / np.maximum(abs(1 - eigenvalues), np.minimum(_MIN_EIGENVALUE * scaled_variances, 1)) - 1
    projected_loadings = loadings @ basis
    shared_covariance += np.einsum("anm,bnm->abn", loadings, loadings)
    shared_covariance += np.einsum("anm,bnm->abn", projected_loadings * excess, projected_loadings)

    directions, weights = np.column_stack([basis, normal]), np.append(excess, -1)
    matrices = [
        block.factor @ (np.eye(len(rows)) + (rows * weights) @ rows.T) @ block.factor.T
        for block, rows in zip(blocks, np.split(directions, block_ends), strict=True)
    ]
    rate_counts = [int(_has_free_rate(profile, index)) for index in range(len(blocks))]
    return Covariance(
        local_covariance + shared_covariance,
        curvature,
        inflation,
        np.maximum(shared_covariance[0, 0], 0),
        [matrix[count:, count:] for matrix, count in zip(matrices, rate_counts, strict=True)],
        np.array([max(matrix[0, 0], 0) if count else 0.0 for matrix, count in zip(matrices, rate_counts, strict=True)]),
    )


class _LengthHessian:
    """A sparse Hessian of the log lengths, with a BFGS update that makes it exact along `scale_direction`.

    jacobians : three (n_nodes, n_lengths) matrices, of each branch's log length, total count and visible count
    """

    def __init__(
        self,
        differencer: _FiniteDifferencer,
        length_indices: NDArray,
        nodes: NDArray,
        curvature_correction: Array,
        report_progress: Callable[[float], None],
    ) -> None:
        profile, n_lengths = differencer.profile, len(nodes)
        n_nodes, n_parameters = len(profile.is_saturated), len(profile.estimate)
        sparsity_pattern, colours = _colour_branches(profile.problem.likelihoods[0].children, nodes)
        # With random signs, the small effects of distant branches of the same colour cancel on average.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], n_lengths)
        self.seed_matrix = signs[:, None] * (colours[:, None] == np.arange(colours.max() + 1))
        steps, differences = signs * differencer.steps[length_indices], np.zeros((colours.max() + 1, 3, n_nodes))
        for colour, difference in enumerate(differences):
            report_progress(0.5 + 0.5 * colour / len(differences))
            gradient_decrease, difference[1:] = differencer(
                np.bincount(length_indices, steps * (colours == colour), n_parameters)
            )
            difference[0, nodes] = gradient_decrease[length_indices]
        rows, columns = sparsity_pattern.nonzero()
        entries = differences[colours[columns], :, rows].T / steps[columns]
        hessian, *count_jacobians = (
            sparse.csr_array((values, (rows, columns)), (n_nodes, n_lengths)) for values in entries
        )
        hessian = (hessian[nodes] + hessian[nodes].T) / 2
        self.curvature = np.maximum(
            abs(hessian.diagonal() + curvature_correction), 1e-3 * differencer.information[length_indices]
        )
        self.solve_sparse = splu((hessian + sparse.diags(self.curvature + RIDGE - hessian.diagonal())).tocsc()).solve
        self.jacobians = [
            sparse.csr_array((np.ones(n_lengths), (nodes, np.arange(n_lengths))), (n_nodes, n_lengths)),
            *count_jacobians,
        ]
        self.nodes = nodes

        step = _DIFFERENCE_STEP / (differencer.information[length_indices].sum() + 1) ** 0.5
        # Scaling the tree leaves zero-length branches unchanged.
        self.scale_direction = (self.curvature > RIDGE) * 1.0
        gradient_decrease, count_increase = differencer(
            np.bincount(length_indices, self.scale_direction * step, n_parameters)
        )
        self.scale_hessian_product = (
            gradient_decrease[length_indices] / step + curvature_correction * self.scale_direction
        )
        self.inverse_scale_curvature = 1 / max(self.scale_hessian_product @ self.scale_direction, RIDGE)
        self.scale_derivatives = np.vstack([np.bincount(nodes, self.scale_direction, n_nodes), count_increase / step])

    def compute_local_covariance(self) -> Array:
        """Return the (3, 3, n_nodes) covariances under the sparse Hessian, without the BFGS update.

        Its inverse decays with distance in the tree, so one solve serves all branches of one colour.
        """
        covariance = np.zeros((3, 3, self.jacobians[0].shape[0]))
        for row, row_jacobian in enumerate(self.jacobians):
            solved = self.solve_sparse(row_jacobian[self.nodes].T @ self.seed_matrix)
            for column, column_jacobian in enumerate(self.jacobians):
                covariance[row, column, self.nodes] = ((column_jacobian[self.nodes] @ solved) * self.seed_matrix).sum(1)
        return (covariance + covariance.swapaxes(0, 1)) / 2

    def compute_scale_covariance(self) -> Array:
        """Return the (3, 3, n_nodes) term that the BFGS update adds to `compute_local_covariance`."""
        solved, inverse_curvature = self.solve_sparse(self.scale_hessian_product), self.inverse_scale_curvature
        scale_image, solved_image = self._apply_jacobians(self.scale_direction), self._apply_jacobians(solved)
        cross_term = scale_image[:, None] * (
            inverse_curvature**2 * (self.scale_hessian_product @ solved) / 2 * scale_image
            - inverse_curvature * solved_image
        )
        return (
            cross_term
            + cross_term.swapaxes(0, 1)
            + inverse_curvature * self.scale_derivatives[:, None] * self.scale_derivatives
        )

    def apply_inverse(self, vectors: Array) -> tuple[Array, Array]:
        """Return the inverse Hessian times the columns of `vectors`, and the product of each Jacobian with that."""
        scale_coefficients = self.inverse_scale_curvature * (self.scale_direction @ vectors)
        remainder = self.solve_sparse(vectors - np.outer(self.scale_hessian_product, scale_coefficients))
        remainder = remainder - np.outer(
            self.scale_direction, self.inverse_scale_curvature * (self.scale_hessian_product @ remainder)
        )
        return (
            remainder + np.outer(self.scale_direction, scale_coefficients),
            self._apply_jacobians(remainder) + self.scale_derivatives[..., None] * scale_coefficients,
        )

    def _apply_jacobians(self, steps: Array) -> Array:
        return np.array([jacobian @ steps for jacobian in self.jacobians])


def _colour_branches(
    children: NDArray[np.int64], nodes: NDArray[np.int64]
) -> tuple[sparse.csr_array, NDArray[np.int64]]:
    """Return the Hessian's sparsity pattern and a greedy colouring of `nodes`.

    Each row of the pattern marks the `nodes` within two branches of that row's branch. No row has two entries of the
    same colour.
    """
    parents = compute_parents(children)
    if len(nodes) <= MAX_DENSE_BRANCHES:
        return sparse.csr_array(np.ones((len(parents), len(nodes)))), np.arange(len(nodes))
    branches = np.arange(len(parents) - 1)
    incidence_indices = np.tile(branches, 2), np.concatenate([branches, parents[:-1]])
    incidence = sparse.csr_array((np.ones(len(incidence_indices[0])), incidence_indices), (len(parents),) * 2)
    adjacency = incidence @ incidence.T
    sparsity_pattern = (adjacency @ adjacency)[:, nodes]
    conflicts, colours = (sparsity_pattern.T @ sparsity_pattern).tocsr(), np.full(len(nodes), -1)
    for branch in range(len(nodes)):
        used_colours = set(colours[conflicts.indices[conflicts.indptr[branch] : conflicts.indptr[branch + 1]]].tolist())
        colours[branch] = next(colour for colour in range(len(nodes)) if colour not in used_colours)
    return sparsity_pattern, colours
