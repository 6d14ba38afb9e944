"""Automatic selection of profile mixtures, and the other analyses under them."""

import numpy as np
import pytest
from mixture_cases import DEEP_TREE, SEQUENCES, TREE, simulate_sequences

import phyloem


def test_default_selects_profiles_and_recovers_hidden_count():
    simulation = phyloem.simulate(DEEP_TREE, "LG+C10+G4{1.5}", sites=600, history=True, seed=2)
    fit = phyloem.fit(simulation.alignment, DEEP_TREE)
    assert fit.model.name.startswith("LG+C10+")
    low, high = fit.intervals["hidden"]
    assert low < simulation.history.substitutions["hidden"] < high
    single_matrix_rows = [row for row in fit.model_sensitivity if "+C" not in row["name"]]
    assert single_matrix_rows[0]["hidden"] < 0.8 * fit.substitutions["hidden"]


def test_ranking_has_same_maximum_as_fit():
    (row,) = phyloem.models(SEQUENCES, TREE, candidates=["LG+C10+F+G4"]).to_dict()["models"]
    assert row["log_likelihood"] == pytest.approx(phyloem.fit(SEQUENCES, TREE, "LG+C10+F").log_likelihood, abs=0.05)


def test_site_table_has_profiles_and_loads(tmp_path):
    sequences = {name: text + "DE"[index % 2] + "IV"[index % 2] for index, (name, text) in enumerate(SEQUENCES.items())}
    partitions = {"first": "1-60", "second": "61-122"}
    fit = phyloem.fit(sequences, TREE, "LG+C10", partitions=partitions, per_site=True, ancestors=True, intervals=True)
    acidic, aliphatic = fit.models[1].profiles.profiles[fit.per_site["profile"][-2:] - 1]
    assert acidic[[3, 6]].sum() > 0.3 and aliphatic[[9, 19]].sum() > 0.6
    assert fit.per_site["total"].sum() == pytest.approx(fit.substitutions["total"])
    assert all(row["total_interval"][0] <= row["total"] <= row["total_interval"][1] for row in fit.branches)
    fit.save(tmp_path / "fit")
    loaded = phyloem.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.per_site["profile"], fit.per_site["profile"])


@pytest.mark.parametrize("model", ["LG+C10+I{0.2}+G1", "LG4M+G4{0.7}"])
def test_pairwise_distance_equals_length_of_two_tip_fit(model):
    pair = simulate_sequences("(a:0.4,b:0.4);", 300, model)
    fit, distances = phyloem.fit(pair, "(a,b);", model), phyloem.distances(pair, model)
    assert distances.matrix[0, 1] == pytest.approx(fit.tree_length, 5e-3)
    assert distances.total[0, 1] == pytest.approx(fit.substitutions["total"], 5e-3)


def test_sampled_histories_average_to_expected_counts():
    fit = phyloem.fit(SEQUENCES, TREE, "LG+C10+G4{0.5}", fix_lengths=True)
    totals = [history.substitutions["total"] for history in phyloem.histories(fit, SEQUENCES, draws=60)]
    assert np.mean(totals) == pytest.approx(fit.substitutions["total"], abs=4 * np.std(totals) / 60**0.5)
