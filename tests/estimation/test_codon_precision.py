"""Single precision against double precision, also where it underflows."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phyloem
from phyloem.api.inputs import read_inputs
from phyloem.estimation import codon_precision
from phyloem.estimation.omega_surface import estimate_codon_parameters
from phyloem.estimation.optimise import maximise_likelihood
from phyloem.estimation.tree_fit import build_problem

TREE = "((a:0.3,b:0.001):0.2,(c:4,d:0.3):0.01,(e:0.5,f:0.2):0.3);"


def build_codon_problem(model):
    sequences = phyloem.simulate(TREE, "M2a{0.6,0.25,0.1,5,3}+FQ", sites=100).alignment.to_dict()
    sequences["a"] = "ANR---" + sequences["a"][6:]
    return build_problem(*read_inputs(sequences, TREE, model)[:2])[1:]


@pytest.mark.parametrize("model", ["M8", "M3s+MH+G2"])
@pytest.mark.parametrize("length_factor", [1e-3, 1, 100])
def test_e_step_matches_double_precision(model, length_factor):
    problem, start = build_codon_problem(model)
    start = replace(start, lengths=start.lengths * length_factor)
    expected_value, (expected,) = problem.run_e_step(start)
    value, (marginals,) = codon_precision.reduce_precision(problem).run_e_step(start)
    assert value != expected_value
    assert value == pytest.approx(expected_value, rel=1e-6)
    assert_allclose(marginals.by_branch, expected.by_branch, 1e-3, 1e-4)
    assert_allclose(marginals.by_type, expected.by_type, 1e-3, 1e-4)


def test_underflow_is_repeated_in_double_precision():
    problem, start = build_codon_problem("M0")
    start = replace(start, lengths=start.lengths * 1e-25)
    assert codon_precision.reduce_precision(problem).run_e_step(start)[0] == problem.run_e_step(start)[0]
    assert np.float32(1e-30) * np.float32(1e-10) > 0  # subnormal numbers are enabled again


@pytest.mark.parametrize("noise_per_site", [2e-8, 1e-2])
def test_maximum_is_that_of_double_precision(monkeypatch, noise_per_site):
    monkeypatch.setattr(codon_precision, "_NOISE_PER_SITE", noise_per_site)
    problem, start = build_codon_problem("M1a")
    result = estimate_codon_parameters(problem, start)
    assert result.log_likelihood == pytest.approx(problem.compute_log_likelihood(result.parameters), abs=1e-9)
    expected = maximise_likelihood(problem, start, tolerance=1e-6)
    assert result.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.005)
