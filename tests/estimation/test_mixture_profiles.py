"""Estimated profiles: by name, and as the automatic model."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from mixture_cases import DEEP_TREE, SEQUENCES, TREE, build_fixed_problem, simulate_sequences

import phyloem
from phyloem.estimation.homoplasy import measure_excess_homoplasy
from phyloem.estimation.mixture_profiles import _run_em_step, calibrate_profiles

STUDY = runpy.run_path(str(Path(__file__).parents[2] / "studies/mixtures.py"))
OCTET = "(((a:0.3,b:0.4):0.2,(c:0.3,d:0.5):0.3):0.2,(e:0.4,f:0.3):0.3,(g:0.5,h:0.3):0.2);"


def test_default_recovers_hidden_count_under_unpublished_profiles(tmp_path):
    tree = STUDY["HARNESS"]["generate_random_tree"](12, 0.25)
    sequences, expected = STUDY["simulate_alignment"](tree, 600, 1, "far")
    fit = phyloem.fit(sequences, tree)
    assert "+C20Fit+" in fit.model.name
    assert fit.substitutions["hidden"] == pytest.approx(expected, rel=0.25)
    assert fit.intervals["hidden"][0] < expected < fit.intervals["hidden"][1]
    assert fit.model_sensitivity[0].name == fit.model.name
    assert all(row.hidden < 0.6 * expected for row in fit.model_sensitivity if "+C" not in row.name)
    repeated = phyloem.fit(sequences, fit.tree, fit.model.text, fix_lengths=True)
    assert repeated.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-4)
    assert repeated.substitutions["hidden"] == pytest.approx(fit.substitutions["hidden"], rel=1e-6)
    fit.save(tmp_path / "fit")
    loaded = phyloem.load(tmp_path / "fit").model
    assert loaded.to_dict() == fit.model.to_dict()
    assert loaded.n_parameters == fit.model.n_parameters >= 400


def test_default_estimates_profiles_where_bic_rejects_published_ones():
    sequences, expected = STUDY["simulate_alignment"](OCTET, 800, 5, "far")
    fit = phyloem.fit(sequences, OCTET)
    assert fit.model.name.startswith("LG+C20Fit+G")
    assert fit.intervals["hidden"][0] < expected < fit.intervals["hidden"][1]


@pytest.mark.parametrize("model", ["LG+LN{1}", "JTT+I{0.3}+G4{2}"])
def test_rate_variation_alone_does_not_select_profiles(model):
    assert phyloem.fit(simulate_sequences(OCTET, 600, model), OCTET).model.profiles is None


def test_em_steps_raise_likelihood():
    problem, parameters = build_fixed_problem(SEQUENCES, TREE, "LG+C10Fit+G2{1}")
    log_likelihoods = [problem.compute_log_likelihood(parameters)]
    for _ in range(4):
        parameters = _run_em_step(problem, parameters, [0])
        log_likelihoods.append(problem.compute_log_likelihood(parameters))
    assert np.diff(log_likelihoods).min() > 0
    assert log_likelihoods[-1] > log_likelihoods[0] + 10


@pytest.mark.parametrize("exponent", [0.7, 1.25])
def test_calibration_recovers_exponent(exponent):
    model = phyloem.Model("LG+C10Fit+G2{2}")
    truth = model.with_blocks(expected := model.profiles.apply_exponent(exponent))
    problem, parameters = build_fixed_problem(simulate_sequences(DEEP_TREE, 8000, truth.text), DEEP_TREE, truth.text)
    calibrated = calibrate_profiles(problem.likelihoods[0], model, parameters.lengths)
    error, initial_error = (abs(block.profiles - expected.profiles).sum() for block in (calibrated, model.profiles))
    assert error < 0.4 * initial_error
    assert abs(measure_excess_homoplasy(problem.likelihoods[0], parameters.build_process(0)).z_score) < 3


@pytest.mark.parametrize(
    "options", [{}, {"trace": True}, {"algorithm": "em"}, {"partitions": {"first": "1-60", "second": "61-120"}}]
)
def test_named_model_estimates_profiles(options):
    fit, published = (phyloem.fit(SEQUENCES, TREE, f"LG+{name}+G2", **options) for name in ("C10Fit", "C10"))
    assert all(model.name == "LG+C10Fit+G2" for model in fit.models)
    assert fit.log_likelihood > published.log_likelihood + 10


@pytest.mark.parametrize("sequences", [{"a": "ARND", "b": "ARNE"}, {"a": "EEL-", "b": "EEL-", "c": "EE--"}])
def test_named_model_fits_data_without_homoplasy(sequences):
    fit = phyloem.fit(sequences, f"({','.join(sequences)});", "C10Fit", alphabet="protein")
    assert np.isfinite(fit.log_likelihood)


@pytest.mark.parametrize(("text", "message"), [("LG+C10Fit+F", r"omit \+F"), ("LG+C10Fit{1,2}", "takes no values")])
def test_invalid_name_is_refused(text, message):
    with pytest.raises(phyloem.PhyloemError, match=message):
        phyloem.Model(text)
