"""False effects from chance, outliers and relatedness are not confirmed, and true effects are."""

import numpy as np
import pandas as pd
import pytest
from growth_data import (
    GROWTH,
    N_PLANTS,
    PLANT_NAMES,
    build_sequences,
    get_effects,
    simulate_covariates,
    simulate_growth,
)

import phyloem

METHODS = ["saem", "marginal"]


def build_marker_sequences(is_carrier):
    return build_sequences(np.where(is_carrier, "T", "C"))


def get_names(records):
    return {record["covariate"] for record in records}


def test_chance_association_passes_ebic_but_not_confirmation():
    rng = np.random.default_rng(6)
    options = GROWTH | {"covariates": (covariates := simulate_covariates(rng, 100))}
    table = simulate_growth(rng, 6 * covariates.x1.values + 4 * covariates.x2.values + 3 * covariates.x3.values)
    result, plain = phyloem.select(table, **options), phyloem.select(table, **options, skip_confirmation=True)
    assert get_names(result.selected) == {"x1", "x2", "x3"} < get_names(plain.selected)
    assert get_names(result.unconfirmed) == get_names(plain.selected) - get_names(result.selected)
    assert result.selected[0]["adjusted_p_value"] < 0.01 < result.unconfirmed[0]["adjusted_p_value"]
    assert plain.ebic < result.ebic and not plain.unconfirmed
    assert "Not confirmed" in result.summary() and result.to_dict()["unconfirmed"] == list(result.unconfirmed)


@pytest.mark.parametrize("method", METHODS)
def test_rare_marker_of_an_outlier_is_not_confirmed(method):
    rng = np.random.default_rng(1)
    is_carrier = rng.random((N_PLANTS, 100)) < 0.03
    is_carrier[:, 0], is_carrier[:, 1] = np.arange(N_PLANTS) == 0, np.arange(N_PLANTS) >= 50
    table = simulate_growth(rng, 16 * is_carrier[:, 0] + 8 * is_carrier[:, 1])
    result = phyloem.select(table, **GROWTH, covariates=build_marker_sequences(is_carrier), method=method)
    assert get_effects(result) == pytest.approx({("midpoint", "2T"): -8}, abs=1.5)
    assert "1T" in get_names(result.unconfirmed) and not result.forced


@pytest.mark.parametrize(("method", "as_table"), [("saem", False), ("saem", True), ("marginal", False)])
def test_marker_axes_remove_confounding_by_population(method, as_table):
    rng, is_northern = np.random.default_rng(2), np.arange(N_PLANTS) < 25
    is_carrier = rng.random((N_PLANTS, 200)) < 0.3
    is_carrier[:, 1:40] = is_northern[:, None] ^ (rng.random((N_PLANTS, 39)) < 0.02)
    table = simulate_growth(rng, 10 * is_northern + 6 * is_carrier[:, 0])
    covariates = build_marker_sequences(is_carrier)
    if as_table:
        covariates = pd.DataFrame(2 * is_carrier, columns=[f"{site}T" for site in range(1, 201)]).assign(id=PLANT_NAMES)
    options = GROWTH | {"covariates": covariates, "method": method}
    result = phyloem.select(table, **options)
    assert get_effects(result) == pytest.approx({("midpoint", "1T"): -3 if as_table else -6}, rel=0.25)
    assert get_names(result.forced) == {"marker axis 1"}
    if method == "saem" and not as_table:  # all cases have the same data, which are confounded without the axes
        assert len(phyloem.select(table, **options, axes=0, skip_confirmation=True).selected) > 1


def test_kinship_removes_confounding_by_small_families():
    rng, families = np.random.default_rng(3), np.arange(N_PLANTS) // 5
    is_carrier = (rng.random((12, 120)) < 0.3)[families] ^ (rng.random((N_PLANTS, 120)) < 0.02)
    table = simulate_growth(rng, rng.normal(0, 5, 12)[families])
    result = phyloem.select(table, **GROWTH, covariates=build_marker_sequences(is_carrier), axes=0)
    assert result.unconfirmed and not result.selected


def test_individuals_without_information_do_not_count():
    def evaluate_response(time, dose, potency):
        return potency * dose * time

    rng, doses = np.random.default_rng(4), np.repeat([1, 0], [10, 40])
    weights = rng.normal(size=50)
    responses = rng.normal((doses * rng.normal(5 + 3 * weights))[:, None] * [1, 2, 3], 0.01)
    columns = {"id": np.arange(50), "dose": doses, "weight": weights}
    table = pd.DataFrame(columns).loc[np.repeat(range(50), 3)].assign(day=[1, 2, 3] * 50, size=responses.ravel())
    options = GROWTH | {"curve": evaluate_response, "random": "potency", "candidates": "weight"}
    with_placebo, treated = (phyloem.select(rows, **options).selected[0] for rows in (table, table[table.dose > 0]))
    assert with_placebo["adjusted_p_value"] == pytest.approx(treated["adjusted_p_value"], rel=0.01)
