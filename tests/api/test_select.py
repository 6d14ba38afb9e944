"""`phyloem.select`, on R's data sets and on simulations with known effects."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from growth_data import (
    ASYMPTOTE_AND_MIDPOINT,
    COLUMNS,
    DAYS,
    GROWTH,
    N_PLANTS,
    ORANGE,
    PLANT_NAMES,
    SOYBEAN,
    THEOPH,
    build_growth_table,
    build_sequences,
    get_effects,
    simulate_covariates,
    simulate_growth,
    simulate_trial,
)
from scipy import stats

import phyloem
from phyloem import PhyloemError

SHORT_RUNS = {"saem": {"method": "saem"}, "marginal": {"method": "marginal", "sweeps": 80}}


# The maxima come from a separate implementation of adaptive quadrature.
@pytest.mark.parametrize(
    ("name", "options", "log_likelihood", "first_estimate"),
    [
        ("orange", ORANGE, -131.5719, 192.053),
        ("theoph", THEOPH | {"random": ["log_ka", "log_cl"], "covariance": "diagonal"}, -177.7399, 0.48086),
        ("soybean", SOYBEAN | {"random": ASYMPTOTE_AND_MIDPOINT}, -750.9852, 19.2348),
        ("soybean", SOYBEAN, -739.302, 19.8298),
    ],
)
def test_plain_fits_reach_the_maximum(data, name, options, log_likelihood, first_estimate):
    result = phyloem.select(data / f"{name}.csv", **options)
    assert result.log_likelihood == pytest.approx(log_likelihood, abs=0.01)
    assert result.parameters[0]["estimate"] == pytest.approx(first_estimate, rel=0.005)
    assert result.converged and not result.selected and not result.warnings


def test_forced_categories_are_contrasts_with_the_reference_level(data):
    result = phyloem.select(
        data / "soybean.csv", **SOYBEAN, random=ASYMPTOTE_AND_MIDPOINT, forced="year", categorical="year"
    )
    assert result.log_likelihood == pytest.approx(-737.0053, abs=0.01)
    assert [record["effect"] for record in result.forced] == pytest.approx([-6.728, -3.251, -1.907, -3.091], abs=0.02)
    assert [record["estimate"] for record in result.parameters] == pytest.approx([22.586, 56.970, 8.872], abs=0.02)


def test_estimates_errors_and_individuals_match_the_closed_form_of_a_flat_curve():
    rng, visits = np.random.default_rng(3), len(DAYS)
    x = rng.normal(5, 2, N_PLANTS)
    sizes = rng.normal(rng.normal(3 * x, 2)[:, None], 1, (N_PLANTS, visits))
    table = build_growth_table(sizes).assign(x=np.repeat(x, visits))
    result = phyloem.select(table, **COLUMNS, curve=lambda time, level: level, forced="x")
    means = sizes.mean(1)
    regression = stats.linregress(x, means)
    residuals, within, ml_factor = (
        means - regression.intercept - regression.slope * x,
        sizes.var(1, ddof=1).mean(),
        ((N_PLANTS - 2) / N_PLANTS) ** 0.5,
    )
    between = residuals.var() - within / visits
    between_error = np.sqrt(
        2 * residuals.var() ** 2 / N_PLANTS + 2 * (within / visits) ** 2 / (N_PLANTS * (visits - 1))
    )
    level, effect = result.parameters[0], result.forced[0]
    assert (effect["effect"], effect["standard_error"]) == pytest.approx(
        (regression.slope, regression.stderr * ml_factor), rel=0.01
    )
    assert level["estimate"] == pytest.approx(regression.intercept, abs=0.01)
    assert level["standard_error"] == pytest.approx(regression.intercept_stderr * ml_factor, rel=0.01)
    assert level["sd"] == pytest.approx(between**0.5, rel=0.005)
    assert level["sd_standard_error"] == pytest.approx(between_error / (2 * between**0.5), rel=0.02)
    assert result.residual_sd_standard_error == pytest.approx((within / (2 * N_PLANTS * (visits - 1))) ** 0.5, rel=0.02)
    shrunken_means = means - residuals * (1 - between / residuals.var())
    assert [record["level"] for record in result.individuals] == pytest.approx(shrunken_means, abs=0.005)


@pytest.mark.parametrize("curve", ["gompertz", "log-gompertz"])
def test_gompertz_parameters_are_recovered(curve):
    rng = np.random.default_rng(4)
    logs = np.log(20) - np.exp((rng.normal(30, 3, (N_PLANTS, 1)) - DAYS) / 25)
    sizes, height = (np.exp(logs), 20) if curve == "gompertz" else (logs, np.log(20))
    result = phyloem.select(build_growth_table(rng.normal(sizes, 0.05)), **GROWTH | {"curve": curve})
    assert [record["estimate"] for record in result.parameters] == pytest.approx([30, height, 25], rel=0.03)


def test_scalar_callable_fits_with_and_without_initial_values(data):
    def evaluate_scalar_logistic(age, asymptote, middle, rate):
        return asymptote / (1 + math.exp(-rate * (age - middle)))

    for start in (None, {"asymptote": 200, "middle": 700, "rate": 0.003}):
        result = phyloem.select(data / "orange.csv", **ORANGE | {"curve": evaluate_scalar_logistic}, start=start)
        assert result.log_likelihood == pytest.approx(-131.5719, abs=0.01)


def test_four_random_parameters_match_the_exact_linear_likelihood():
    def evaluate_cubic(time, a, b, c, d):
        return a + b * (time / 50 - 1) + c * (time / 50 - 1) ** 2 + d * (time / 50 - 1) ** 3

    rng, powers = np.random.default_rng(5), np.vander(DAYS / 50 - 1, 4, increasing=True)
    sizes = rng.normal(rng.normal(3, 1, (N_PLANTS, 4)) @ powers.T, 0.3)
    result = phyloem.select(build_growth_table(sizes), **COLUMNS, curve=evaluate_cubic)
    covariance = powers @ result.covariance @ powers.T + result.residual_sd**2 * np.eye(len(DAYS))
    mean = powers @ [record["estimate"] for record in result.parameters]
    assert result.converged
    assert result.log_likelihood == pytest.approx(
        stats.multivariate_normal.logpdf(sizes, mean, covariance).sum(), abs=0.1
    )


@pytest.mark.parametrize("method", ["saem", "marginal"])
def test_effects_are_found_on_the_right_parameters_in_an_unbalanced_design(method):
    table, covariates = simulate_trial()
    table = table.sample(frac=0.8, random_state=1)
    result = phyloem.select(table, **GROWTH | {"random": ASYMPTOTE_AND_MIDPOINT}, covariates=covariates, method=method)
    truth = {("asymptote", "x41"): -2, ("asymptote", "x77"): 2, ("midpoint", "x41"): -4}
    assert get_effects(result) == pytest.approx(truth, abs=0.7)
    assert result.ebic == pytest.approx(
        -2 * result.log_likelihood + 3 * np.log(N_PLANTS) + 2 * np.log(math.comb(200, 3))
    )
    assert result.converged and pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    if method == "saem":
        assert result.path.ebic.min() == result.ebic
        assert (result.path.supports[result.path.ebic.argmin()] == result.path.selected).all()
    else:
        assert min(record["probability"] for record in result.selected) > 0.95
        assert result.diagnostics["r_hat"] < 1.1


@pytest.mark.parametrize("method", ["saem", "marginal"])
def test_null_covariates_are_not_selected(method):
    rng = np.random.default_rng(6)
    assert not phyloem.select(
        simulate_growth(rng), **GROWTH, covariates=simulate_covariates(rng, 100), **SHORT_RUNS[method]
    ).selected


def test_selection_is_invariant_to_units():
    table, covariates = simulate_trial()
    covariates = covariates[["id", "x1", "x2", "x3", "x41", "x77"]]
    baseline = phyloem.select(table, **GROWTH | {"random": ASYMPTOTE_AND_MIDPOINT}, covariates=covariates)
    table = table.assign(day=table.day * 86400 + 1.7e9, size=table["size"] * 1e-6)
    rescaled = phyloem.select(
        table, **GROWTH | {"random": ASYMPTOTE_AND_MIDPOINT}, covariates=covariates.assign(x41=covariates.x41 * 1e3 + 7)
    )
    assert (rescaled.path.supports == baseline.path.supports).all()
    assert rescaled.log_likelihood == pytest.approx(baseline.log_likelihood + len(table) * np.log(1e6), abs=0.01)
    assert get_effects(rescaled)["midpoint", "x41"] == pytest.approx(
        get_effects(baseline)["midpoint", "x41"] * 86.4, rel=1e-3
    )


@pytest.mark.parametrize("method", ["saem", "marginal"])
def test_result_is_independent_of_thread_count(method, monkeypatch):
    trial = simulate_trial()
    monkeypatch.setattr("phyloem.api.select.MIN_THREADED_MEASUREMENTS", 0)
    options = GROWTH | {"covariates": trial[1], "method": method} | ({"sweeps": 40} if method == "marginal" else {})
    assert (
        phyloem.select(trial[0], **options, threads=1).to_dict()
        == phyloem.select(trial[0], **options, threads=3).to_dict()
    )


def test_linked_candidates_that_share_the_probability_are_named():
    rng = np.random.default_rng(9)
    cause = rng.normal(size=N_PLANTS)
    covariates = pd.DataFrame({"id": PLANT_NAMES} | {f"x{j}": rng.normal(cause, 0.002) for j in range(4)})
    result = phyloem.select(simulate_growth(rng, 5 * cause), **GROWTH, covariates=covariates, method="marginal")
    assert not result.selected and "probably affects midpoint" in result.warnings[0]
    assert [record["probability"] for record in result.inclusion] == pytest.approx([0.3] * 4, abs=0.15)


def test_tree_axes_remove_confounding_by_ancestry():
    rng, northern = np.random.default_rng(10), np.arange(N_PLANTS) < 25
    alleles = np.where(rng.random((N_PLANTS, 30)) < 0.3, "T", "C")
    alleles[:, 3] = np.where(northern, "T", "C")
    table = simulate_growth(rng, 10 * northern + 6 * (alleles[:, 20] == "T"))
    north, south = (",".join(f"{name}:0.1" for name in names) for names in (PLANT_NAMES[:25], PLANT_NAMES[25:]))
    options = GROWTH | {"covariates": build_sequences(alleles)}
    assert set(get_effects(phyloem.select(table, **options))) == {("midpoint", "4T"), ("midpoint", "21T")}
    for method in ("saem", "marginal"):
        result = phyloem.select(table, **options, tree=f"(({north}):1,({south}):1,extra:1);", **SHORT_RUNS[method])
        assert set(get_effects(result)) == {("midpoint", "21T")}
        assert result.forced[0]["covariate"] == "tree axis 1" and "extra" in result.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"curve": "sigmoid"}, "Choose from logistic"),
        ({"random": "height"}, "no parameter 'height'"),
        ({"start": {"height": 1}}, "no parameter 'height'"),
        ({"time": "days"}, "no column 'days'"),
        ({"time": "tree"}, "must all differ"),
        ({"method": "lasso"}, "one of 'saem', 'marginal'"),
        ({"chains": 1}, "at least 2"),
        ({"dose": "age"}, "takes no dose"),
        ({"chains": 8}, "`chains` has no effect"),
        ({"sweeps": 50}, "`sweeps` has no effect"),
        ({"linearise": "population"}, "`linearise` has no effect"),
        ({"method": "marginal"}, "no effect without candidates"),
        ({"skip_confirmation": True}, "no effect without candidates"),
        ({"tree": "((1,2),(3,4),5);", "axes": 0}, "`tree` has no effect"),
        ({"axes": 2}, "there is no `tree`"),
        ({"forced": "soil"}, "no covariate 'soil'"),
        ({"categorical": "age"}, "no covariate 'age'"),
        ({"candidates": "age"}, "line 3: '1' has a second value"),
        ({"covariates": {"tree": [1, 2, 3, 4, 5], "x": [1] * 5}}, "No covariate varies"),
        ({"curve": lambda t, *values: t}, "named parameters"),
        ({"curve": lambda t, asymptote, idle: asymptote * t}, "idle has no effect"),
        ({"curve": lambda t, asymptote: asymptote * np.log(-t)}, "Found no values"),
    ],
)
def test_invalid_arguments_name_the_cause(data, options, message):
    with pytest.raises(PhyloemError, match=message):
        phyloem.select(data / "orange.csv", **ORANGE | options)
