"""Model strings that IQ-TREE or RAxML-NG define. Log-likelihoods are IQ-TREE 2.0.7's on the same data."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import gamma

import phyloem
from phyloem import Model
from phyloem.substitution import catalogue

LG_PATH = Path(catalogue.__file__).with_name("matrices") / "LG.dat"


def fit_brown(data, model):
    return phyloem.fit(data / "brown.fasta", data / "brown.nwk", model)


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("TIM1", "TIM+F", -2664.253),
        ("TIM1e", "TIMe", -2735.550),
        ("TrNe", "TNe", -2737.838),
        ("010010", "HKY+F", -2665.423),
        ("121121", "HKY+F", -2665.423),
        ("012343", "012343+F", -2659.929),
        ("011220{2,3}", "011220+F", -2782.927),
        ("HKY+FU", "HKY+FQ", -2748.411),
        ("HKY+B", "HKY+F", -2665.423),
    ],
)
def test_likelihood_matches_iqtree(data, text, name, expected):
    fit = fit_brown(data, text)
    assert (fit.model.name, fit.log_likelihood) == (name, pytest.approx(expected, abs=0.01))


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [("REV", "GTR"), ("TPM2ef", "TPM2"), ("LG+FU", "LG"), ("JC+R2{0.5/1.5}", "JC+R2{0.5,0.5,0.5,1.5}")],
)
def test_aliases(text, equivalent):
    assert (Model(text).text, Model(text).free) == (Model(equivalent).text, Model(equivalent).free)


def test_iqtree_selection_keywords_select_a_model(data):
    assert len({fit_brown(data, text).model.text for text in ("auto", "MFP", "TEST", "testonly")}) == 1


def test_fixed_weights_are_kept_and_rates_estimated(data):
    fit = fit_brown(data, "HKY+R2{0.7,0.3}")
    assert_allclose(fit.model.category_weights, [0.7, 0.3])
    assert fit.model.n_parameters == 5
    profile = [fit_brown(data, f"HKY+R2{{0.7,1,0.3,{ratio}}}").log_likelihood for ratio in (0.001, 5, 10, 15, 30)]
    assert max(profile) - 0.01 < fit.log_likelihood < max(profile) + 1


def test_counted_invariant_proportion(data):
    columns = list(zip(*phyloem.read_alignment(data / "brown.fasta").to_dict().values(), strict=True))
    expected = np.mean([len(set(column)) == 1 for column in columns])
    assert fit_brown(data, "HKY+IC").model.invariant == pytest.approx(expected)


def test_median_gamma_rates(data):
    medians = gamma.ppf([1 / 8, 3 / 8, 5 / 8, 7 / 8], 0.5)
    assert_allclose(Model("JC+G4a{0.5}").category_rates, medians / medians.mean())
    fit = fit_brown(data, "HKY+G4a")
    for factor in (0.9, 1.1):
        assert fit_brown(data, f"HKY+G4a{{{fit.model.gamma_shape * factor}}}").log_likelihood < fit.log_likelihood


def test_protein_rates_in_each_order(tmp_path):
    lg, lower_triangle = Model("LG"), np.array(LG_PATH.read_text().split()[:190], float)
    frequencies = "+F{" + ",".join(map(str, lg.frequencies)) + "}"
    rates_path = tmp_path / "rates.txt"
    rates_path.write_text(" ".join(map(str, lg.exchangeabilities)))
    for text in (
        "GTR20{" + ",".join(map(str, lower_triangle[:-1] / lower_triangle[-1])) + "}" + frequencies,
        "PROTGTR{" + "/".join(map(str, lg.exchangeabilities)) + "}" + frequencies,
        f"PROTGTR{{{rates_path}}}{frequencies}",
        f"PROTGTR{{{LG_PATH}}}",
        Model(str(LG_PATH)).text,
    ):
        assert_allclose(Model(text).Q, lg.Q, 1e-7)
        assert not Model(text).free


def test_saved_upper_triangle_keeps_its_meaning():
    """Version 0.1 wrote the 189 values of `text` as an upper triangle."""
    lg = Model("LG")
    values = ",".join(map(str, lg.exchangeabilities[:-1] / lg.exchangeabilities[-1]))
    record = lg.to_dict() | {"name": "GTR20+F", "text": f"GTR20{{{values}}}+F", "estimated": ["rates"]}
    assert_allclose(Model(Model.from_dict(record).text).Q, lg.Q, 1e-7)
