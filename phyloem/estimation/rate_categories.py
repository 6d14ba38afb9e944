"""Finds the site rate that a free-rate model lacks.

On a long tree each column's rate is known precisely, so the likelihood has a local maximum for many groupings of the
columns. A category that starts in the wrong group then merges with another, and gains nothing.
"""

from dataclasses import replace

import numpy as np

from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Array, Process
from phyloem.estimation.partitioned_likelihood import Parameters
from phyloem.substitution.rate_heterogeneity import FreeRates

# The new category is tried at these multiples of each existing rate, and with these weights.
_RATE_FACTORS, _TRIAL_WEIGHTS = np.array([0.3, 0.65, 1.5, 3.0]), np.array([0.003, 0.015, 0.06, 0.2])


def compute_component_log_likelihoods(likelihood: Likelihood, process: Process) -> Array:
    """(n_patterns, n_components): the logarithm of each component's weight times its likelihood."""
    values = np.empty((len(likelihood.patterns.weights), len(process.rates)))
    passes = likelihood.map_passes(lambda item: (item.chunk, item.posteriors, item.log_likelihoods), process)
    for chunk, posteriors, log_likelihoods in passes:
        values[chunk.patterns] = np.log(np.maximum(posteriors, 1e-300)) + log_likelihoods[:, None]
    return values


def add_rate_category(likelihood: Likelihood, parameters: Parameters) -> tuple[Parameters, float]:
    """Return `parameters`, which have one matrix with +R alone, with the best of the trial categories added.

    Also return the log-likelihood that it gains with all other values fixed, and without any correction for +ASC.
    """
    model = parameters.models[0]
    rates, weights = model.relative_rates, model.relative_weights
    trial_rates = np.outer(rates, _RATE_FACTORS).ravel()

    def build_parameters(rates: Array, weights: Array) -> Parameters:
        """The model's rates have a mean of 1, so the mean of `rates` goes into the partition's rate."""
        block = FreeRates(rates, weights, is_estimated=True).with_categories(rates, weights)
        return replace(parameters, models=(model.with_blocks(block),), rates=parameters.rates * (rates @ weights))

    probe = build_parameters(trial_rates, np.full(len(trial_rates), 1 / len(trial_rates)))
    trial_values = compute_component_log_likelihoods(likelihood, probe.build_process(0)) + np.log(len(trial_rates))
    log_ratios = trial_values - likelihood.compute_pattern_log_likelihoods(parameters.build_process(0))[:, None]
    ratios = np.exp(np.minimum(log_ratios, 500))
    gains = np.array([likelihood.patterns.weights @ np.log1p(weight * (ratios - 1)) for weight in _TRIAL_WEIGHTS])
    weight_index, rate_index = np.unravel_index(gains.argmax(), gains.shape)
    weight = _TRIAL_WEIGHTS[weight_index]
    extended = build_parameters(np.r_[rates, trial_rates[rate_index]], np.r_[weights * (1 - weight), weight])
    return extended, float(gains.max())
