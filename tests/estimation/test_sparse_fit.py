import numpy as np
import pytest
from outbreak_data import simulate_outbreak

import phyloem
from phyloem.estimation.sparse_rates import PoissonMixture


@pytest.mark.parametrize(("repeat_count", "min_gain", "max_gain"), [(0, 0, 1), (5, 1, 4), (6, 4, np.inf)])
def test_automatic_model_has_the_lower_bic(repeat_count, min_gain, max_gain):
    """The gains are in units of BIC's penalty for one parameter. +R3 has four."""
    _, sequences, tree = simulate_outbreak(1, missing_fraction=0)
    for index, name in enumerate(sequences):
        sequences[name] += "CT"[index < repeat_count]
    uniform, free, automatic = (
        phyloem.fit(sequences, tree, model, mutations=True) for model in ("GTR+F", "GTR+F+R3", None)
    )
    gain = (free.log_likelihood - uniform.log_likelihood) / (np.log(uniform.sites) / 2)
    assert min_gain - 0.01 < gain < max_gain
    expected = min(uniform, free, key=lambda fit: fit.bic)
    assert automatic.model.name == expected.model.name == ("GTR+F+R3" if gain > 4 else "GTR+F")
    assert automatic.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.01)


def test_poisson_mixture_recovers_simulated_rates():
    rng, rates, weights = np.random.default_rng(1), np.array([0.2, 5.0, 60.0]), np.array([0.9, 0.09, 0.01])
    exposures = rng.choice([0.5, 1.0], 20_000)
    counts = rng.poisson(rng.choice(rates, len(exposures), p=weights) * exposures)
    groups, column_counts = np.unique(np.array([counts, exposures]), axis=1, return_counts=True)
    mixture = PoissonMixture.from_counts(*groups, column_counts, 3)
    assert mixture.rates == pytest.approx(rates, rel=0.1)
    assert mixture.weights == pytest.approx(weights, rel=0.15)
