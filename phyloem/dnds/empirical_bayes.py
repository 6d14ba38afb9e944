"""Bayes empirical Bayes posteriors of each site's omega (Yang, Wong and Nielsen 2005), on codeml's grids.

The parameters of the distribution of omega have uniform priors, and all others stay at their estimates.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from phyloem.dnds.branch_models import compute_foreground_ratios
from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Process
from phyloem.estimation.omega_surface import (
    build_omega_eigensystem,
    compute_omega_log_likelihoods,
)
from phyloem.estimation.partitioned_likelihood import Array, Parameters
from phyloem.estimation.rate_categories import compute_component_log_likelihoods
from phyloem.substitution.codon_blocks import get_omega_classes

GRID_SIZE = 10
_MIDPOINTS = (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE
_POSITIVE_OMEGAS = 1 + 10 * _MIDPOINTS
_BLOCK_PATTERNS = 256


class SitePosteriors(NamedTuple):
    """For each codon: the posterior mean of omega, and the posterior probability that it exceeds 1."""

    omega: Array
    probability_positive: Array


def _list_weight_triples() -> Array:
    """(GRID_SIZE ** 2, 3): the centres of equal triangles that tile the simplex."""
    indices = np.arange(GRID_SIZE**2)
    rows = np.sqrt(indices).astype(int)
    columns = indices - rows**2
    first = (1 + columns // 2 * 3 + columns % 2) / (3 * GRID_SIZE)
    second = (1 + (GRID_SIZE - 1 - rows) * 3 + columns % 2) / (3 * GRID_SIZE)
    return np.column_stack([first, second, 1 - first - second])


class _PriorGrid(NamedTuple):
    """At grid point (i, j), class ``classes[i, k]`` has the weight ``weights[j, k]``."""

    classes: NDArray[np.int64]
    weights: Array


@cache
def _build_beta_weights() -> Array:
    """(GRID_SIZE ** 3, GRID_SIZE + 1): M8's weights for each p0, p and q; the last is that of the positive class."""
    shapes, edges = 2 * _MIDPOINTS, np.linspace(0, 1, GRID_SIZE + 1)
    masses = np.diff(betainc(shapes[:, None, None], shapes[:, None], edges)).reshape(-1, GRID_SIZE)
    return np.vstack([np.column_stack([p0 * masses, np.full(len(masses), 1 - p0)]) for p0 in _MIDPOINTS])


def _average_over_grid(
    likelihood: Likelihood, log_likelihoods: Array, omegas: Array, grid: _PriorGrid
) -> SitePosteriors:
    """log_likelihoods : (n_patterns, n_classes); omegas : (n_classes,), each class's (foreground) omega."""
    patterns = likelihood.patterns
    by_class = np.exp(log_likelihoods - log_likelihoods.max(1, keepdims=True)).T + 1e-300
    blocks = [slice(start, start + _BLOCK_PATTERNS) for start in range(0, len(patterns.weights), _BLOCK_PATTERNS)]
    log_posterior = sum(
        (np.log(grid.weights @ by_class[grid.classes, block]) @ patterns.weights[block] for block in blocks),
        np.zeros(()),
    )
    posterior = np.exp(log_posterior - log_posterior.max())
    posterior /= posterior.sum()
    class_posteriors = np.zeros(by_class.shape)
    for classes, row in zip(grid.classes, posterior, strict=True):
        weights, selected = grid.weights[row > 1e-10], by_class[classes]
        class_posteriors[classes] += selected * (weights.T * row[row > 1e-10] @ (1 / (weights @ selected)))
    summaries = np.array([omegas, omegas > 1]) @ (class_posteriors / class_posteriors.sum(0))
    return SitePosteriors(*summaries[:, patterns.pattern_indices])


def compute_site_posteriors(likelihood: Likelihood, parameters: Parameters) -> SitePosteriors:
    """For a fit of M2a, M8 or M3s. M3s keeps its two omegas below 1 at their estimates."""
    model, indices = parameters.models[0], np.arange(GRID_SIZE)
    classes = get_omega_classes(model)
    if classes.layout.name == "M8":
        conserved_omegas, conserved_classes, weights = _MIDPOINTS, indices[None], _build_beta_weights()
    elif classes.layout.name == "M2a":
        conserved_omegas, weights = np.append(_MIDPOINTS, 1.0), _list_weight_triples()
        conserved_classes = np.column_stack([indices, np.full(GRID_SIZE, GRID_SIZE)])
    else:
        conserved_omegas, conserved_classes, weights = classes.omegas[:2], np.array([[0, 1]]), _list_weight_triples()
    omegas = np.append(conserved_omegas, _POSITIVE_OMEGAS)
    grid_classes = [[*row, len(conserved_omegas) + index] for row in conserved_classes for index in indices]
    log_likelihoods = compute_omega_log_likelihoods(likelihood, model, parameters.lengths, omegas)
    return _average_over_grid(likelihood, log_likelihoods, omegas, _PriorGrid(np.array(grid_classes), weights))


def compute_foreground_posteriors(
    likelihood: Likelihood, parameters: Parameters, branch_classes: NDArray[np.int64]
) -> SitePosteriors:
    """For a fit of branch-site model A. The results concern omega on the foreground."""
    model, lengths, nodes = parameters.models[0], parameters.lengths, np.flatnonzero(branch_classes)
    background_omegas = np.append(_MIDPOINTS, 1.0)
    eigensystem = build_omega_eigensystem(model, np.append(background_omegas, _POSITIVE_OMEGAS))
    count = len(background_omegas)
    background_index = np.arange(count)[:, None]

    def build_process(matrix_index: NDArray[np.int64]) -> Process:
        return Process(eigensystem, model.frequencies, np.ones(count), np.ones(count), 0.0, lengths, matrix_index)

    # Row 0 has no foreground, and row 1 + j has positive omega j there.
    values = np.empty((len(likelihood.patterns.weights), 1 + GRID_SIZE, count))
    if len(nodes) == 1:
        for chunk in likelihood.get_chunks(process := build_process(background_index)):
            pruning_pass = likelihood.run_pruning(chunk, process)
            ratios = compute_foreground_ratios(pruning_pass, nodes[0], eigensystem[count:], lengths[nodes])[:, 0]
            values[chunk.patterns] = np.log(np.vstack([pruning_pass.posteriors[None], ratios]) + 1e-300).swapaxes(0, 1)
    else:
        for row in range(1 + GRID_SIZE):
            index = np.where((branch_classes > 0) & (row > 0), count + row - 1, background_index)
            values[:, row] = compute_component_log_likelihoods(likelihood, build_process(index))
    triples = _list_weight_triples()
    weights = np.column_stack([triples[:, :2], triples[:, :2] * triples[:, 2:] / triples[:, :2].sum(1, keepdims=True)])
    classes = [
        [index, GRID_SIZE, row * count + index, row * count + GRID_SIZE]
        for index in range(GRID_SIZE)
        for row in range(1, 1 + GRID_SIZE)
    ]
    omegas = np.append(background_omegas, _POSITIVE_OMEGAS.repeat(count))
    return _average_over_grid(
        likelihood, values.reshape(len(values), -1), omegas, _PriorGrid(np.array(classes), weights)
    )
