"""The evaluation of a mixture by component, against the reference and against the bundled kernels."""

import numpy as np
import pytest
import reference
from mixture_cases import SEQUENCES, TREE, build_fixed_problem
from numpy.testing import assert_allclose

import phyloem
from phyloem.engine import component_pairs
from phyloem.engine import likelihood as likelihood_module
from phyloem.engine.counts import count_substitutions_by_type
from phyloem.estimation.mixture_fit import restrict_problem

MODEL = "LG+C10+I{0.1}+R2{0.4,0.25,0.6,1.5}"


@pytest.fixture
def use_pairs(monkeypatch):
    """Call this to evaluate even the smallest mixture by component, in several chunks and tasks."""

    def apply_limits():
        monkeypatch.setattr(likelihood_module, "MIN_PAIRED_BYTES", 0)
        monkeypatch.setattr(component_pairs, "MAX_COMPONENT_BYTES", 30_000)
        monkeypatch.setattr(component_pairs, "_ENTRIES_PER_TASK", 3_000)

    return apply_limits


@pytest.mark.parametrize("polytomies", [0.0, 1.0])
def test_fit_counts_match_reference(use_pairs, polytomies):
    use_pairs()
    rng, model = np.random.default_rng(3), phyloem.Model(MODEL)
    tree = reference.generate_random_tree(rng, 7, rooted=False, mean_length=0.3, polytomies=polytomies)
    profiles, weights = model.profiles.profiles.repeat(2, 0), np.outer(model.profiles.weights, [0.36, 0.54]).ravel()
    matrices = np.array([[reference.build_rate_matrix(model.exchangeabilities, profile)] for profile in profiles])
    rates = np.tile([0.25, 1.5], 10) / 0.9
    process = reference.Process(matrices, profiles, rates, weights, 0.1, states="ARNDCQEGHILKMFPSTWYV")
    sequences = reference.simulate_alignment(rng, tree, process, 50, gaps=0.3)
    expected = reference.compute_expectations(tree, sequences, process)
    fit = phyloem.fit(sequences, tree.newick(), MODEL, fix_lengths=True, per_site=True, alphabet="protein")
    assert_allclose(fit.per_site["log_likelihood"], expected.column_log_likelihoods, 1e-9, 1e-12)
    assert_allclose([branch["total"] for branch in fit.branches], expected.total[1:], 1e-6, 1e-9)
    assert_allclose([branch["visible"] for branch in fit.branches], expected.visible[1:], 1e-6, 1e-9)
    assert_allclose(fit.per_site["total"].sum(), expected.total[1:].sum(), 1e-6)


def test_statistics_of_tilted_process_match_bundled_kernels(use_pairs):
    problem, parameters = build_fixed_problem(SEQUENCES, TREE, MODEL)
    process = parameters.build_process(0).tilt_substitutions(0.1, np.arange(len(parameters.lengths)) % 2 == 0)
    expected = problem.likelihoods[0].run_e_step(process, needs_dwell=True)
    expected_by_type = count_substitutions_by_type(problem.likelihoods[0], process)[1]
    use_pairs()
    for name, values in vars(problem.likelihoods[0].run_e_step(process, needs_dwell=True)).items():
        assert_allclose(values, getattr(expected, name), 1e-5, 1e-6, err_msg=name)
    assert_allclose(count_substitutions_by_type(problem.likelihoods[0], process)[1], expected_by_type, 1e-5, 1e-7)


def test_restricted_problem_is_exact_at_its_selection():
    problem, parameters = build_fixed_problem(SEQUENCES, TREE, MODEL)
    restricted = restrict_problem(problem, parameters, 0.3)
    pairs = restricted.likelihoods[0].selected_pairs
    assert len(pairs.pair_patterns) < 0.6 * 20 * len(pairs.log_offsets)
    assert restricted.run_e_step(parameters)[0] == pytest.approx(problem.compute_log_likelihood(parameters), abs=1e-9)
