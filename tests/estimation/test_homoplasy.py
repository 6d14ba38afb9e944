"""The test of a model against the homoplasy of an alignment."""

import numpy as np
import pytest
from mixture_cases import DEEP_TREE, build_fixed_problem, simulate_sequences

from phyloem.estimation.homoplasy import _sample_tip_states, measure_excess_homoplasy

NARROW_MODEL, BROAD_MODEL = "LG+C10+I{0.1}+G4{1.5}", "LG+G4{1}"


def compute_z_score(sequences, model):
    problem, parameters = build_fixed_problem(sequences, DEEP_TREE, model)
    return measure_excess_homoplasy(problem.likelihoods[0], parameters.build_process(0)).z_score


def test_z_score_is_standard_normal_under_true_model_with_gaps():
    rng, z_scores = np.random.default_rng(0), []
    for seed in range(12):
        sequences = simulate_sequences(DEEP_TREE, 400, NARROW_MODEL, seed)
        gapped = {name: "".join(np.where(rng.random(400) < 0.2, "-", list(text))) for name, text in sequences.items()}
        z_scores.append(compute_z_score(gapped, NARROW_MODEL))
    assert abs(np.mean(z_scores)) < 0.9
    assert 0.5 < np.std(z_scores) < 1.6


def test_z_score_responds_to_profiles_and_not_to_rates():
    narrow, broad = (simulate_sequences(DEEP_TREE, 3000, model) for model in (NARROW_MODEL, BROAD_MODEL))
    assert compute_z_score(narrow, BROAD_MODEL) > 5
    assert compute_z_score(broad, NARROW_MODEL) < -5
    assert abs(compute_z_score(broad, "LG+G4{0.7}")) < 3


def test_sampled_patterns_have_their_likelihoods_as_frequencies():
    sequences = {"a": "AAIID", "b": "ASIVE", "c": "AAVVD"}
    problem, parameters = build_fixed_problem(sequences, "(a:0.3,b:0.6,c:0.9);", NARROW_MODEL)
    likelihood, process, column_count = problem.likelihoods[0], parameters.build_process(0), 200_000
    states = _sample_tip_states(process, likelihood.children, column_count, np.random.default_rng(0))
    expected_counts = column_count * np.exp(likelihood.compute_pattern_log_likelihoods(process))
    counts = [(column == states.T).all(1).sum() for column in likelihood.patterns.codes.T]
    for count, expected in zip(counts, expected_counts, strict=True):
        assert count == pytest.approx(expected, abs=4 * expected**0.5)
