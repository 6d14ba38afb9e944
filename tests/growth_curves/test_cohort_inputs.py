"""Reading the measurements and covariates of `select`."""

import numpy as np
import pytest
from growth_data import (
    GROWTH,
    N_PLANTS,
    PLANT_NAMES,
    build_sequences,
    get_effects,
    simulate_covariates,
    simulate_growth,
    simulate_trial,
)

import phyloem
from phyloem import PhyloemError


def test_covariate_table_with_categories_missing_values_and_identifiers():
    rng = np.random.default_rng(7)
    soil = rng.choice(["clay", "loam", "sand"], N_PLANTS)
    covariates = simulate_covariates(rng, 5).assign(
        soil=soil, barcode=[f"b{index}" for index in range(N_PLANTS)], constant=3
    )
    covariates.loc[0, "x1"], covariates["ticked"] = np.nan, np.resize(["x", ""], N_PLANTS)
    result = phyloem.select(simulate_growth(rng, 8 * (soil == "clay")), **GROWTH, covariates=covariates[::-1])
    assert get_effects(result) == pytest.approx({("midpoint", "soil=clay"): -8}, abs=1.5)
    assert result.n_candidates == 8
    assert "barcode" in result.warnings[0] and "x1" in result.warnings[2]
    assert "constant columns: constant, ticked" in result.warnings[1]


def test_categories_that_differ_in_letter_case_are_one_category():
    trial = simulate_trial()
    results = [
        phyloem.select(trial[0], **GROWTH, covariates={"id": PLANT_NAMES, "site": np.resize(sites, N_PLANTS)})
        for sites in (["north", "North", "south"], ["north", "north", "south"])
    ]
    assert results[0].to_dict() == results[1].to_dict()


def test_genotypes_are_distinct_categories_without_a_warning():
    covariates = {"id": PLANT_NAMES, "locus": np.resize(["AA", "Aa", "aa"], N_PLANTS)}
    result = phyloem.select(simulate_trial()[0], **GROWTH, covariates=covariates)
    assert result.n_candidates == 3 and not result.warnings


def test_markers_are_named_by_column_and_allele_and_identical_ones_grouped():
    rng = np.random.default_rng(8)
    alleles = np.where(rng.random((N_PLANTS, 40)) < 0.25, "T", "C")
    alleles[:, 29] = np.where(alleles[:, 11] == "T", "G", "A")
    alleles[:, 0], alleles[:3, 0], alleles[:2, 5] = "A", "-", ["N", "Y"]
    table = simulate_growth(rng, 8 * (alleles[:, 11] == "T"))
    result = phyloem.select(table, **GROWTH, covariates=build_sequences(alleles))
    assert get_effects(result) == pytest.approx({("midpoint", "12T"): -8}, abs=1.5)
    assert result.selected[0]["identical"] == ["30G"] and "12T = 30G" in result.summary()
    assert result.n_candidates == 38
    forced = phyloem.select(table, **GROWTH, covariates=build_sequences(alleles), forced="12T")
    assert not forced.selected and forced.log_likelihood == pytest.approx(result.log_likelihood, abs=0.01)


def test_individuals_missing_from_one_file_are_named():
    table, covariates = simulate_trial()
    with pytest.raises(PhyloemError, match="'plant7'"):
        phyloem.select(table, **GROWTH, covariates=covariates.drop(7))
    result = phyloem.select(table[table.id != "plant7"], **GROWTH, covariates=covariates.iloc[:, :3])
    assert "plant7" in result.warnings[0]
