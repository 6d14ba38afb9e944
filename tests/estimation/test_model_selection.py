import csv
import json
import re

import numpy as np
import pytest
from history_study import study
from simulated_datasets import simulate_dataset

import phyloem
from phyloem import PhyloemError


@pytest.mark.parametrize(
    ("true_model", "expected_name"),
    [
        ("JC", "JC"),
        ("K80{5}+I{0.4}", "K80+I"),
        ("TN93{3,12}+F{0.4,0.1,0.2,0.3}+G4{0.4}", "TN93+F+G4"),
        ("K80{4}+R2{0.93,0.5,0.07,8}", "K80+R2"),
        ("K80{4}+GQ{0.3}", "K80+GQ"),
        ("WAG+G4{0.7}", "WAG+G4"),
    ],
)
def test_generating_model_is_selected(true_model, expected_name):
    inputs = simulate_dataset(true_model, 500 if "WAG" in true_model else 3000)
    ranking = phyloem.models(*inputs)
    assert ranking.best == phyloem.fit(*inputs).model.name == expected_name
    names = [row.name for row in ranking.models]
    assert len([name for name in names if not re.search(r"\+(GQ|LN|PT|R\d)", name)]) == (
        216 if "WAG" in true_model else 88
    )
    assert {"GQ", "LN", "PT", "R2", "R3"} <= {name.split("+")[-1] for name in names}


def test_ranking_rows_match_individual_fits_and_information_criteria(data):
    inputs = data / "primates.fasta", data / "primates.nwk"
    rows = phyloem.models(*inputs).models
    assert [row.bic for row in rows] == sorted(row.bic for row in rows)
    for row in rows[:3] + rows[10::15]:
        fit = phyloem.fit(*inputs, row.name)
        assert row.log_likelihood == pytest.approx(fit.log_likelihood, abs=0.1)
        assert row.parameters == fit.parameters
    (row,) = (row for row in rows if row.name == "HKY+F+G4")
    assert row.parameters == 21 + 1 + 3 + 1
    assert row.aic == pytest.approx(52 - 2 * row.log_likelihood)
    assert row.aicc == pytest.approx(row.aic + 2 * 26 * 27 / (898 - 27))
    assert row.bic == pytest.approx(26 * np.log(898) - 2 * row.log_likelihood)


def test_model_is_selected_per_partition():
    (first, tree), (second, _) = simulate_dataset("JC"), simulate_dataset("HKY{8}+F{0.4,0.1,0.1,0.4}+G4{0.3}")
    concatenated = {name: first[name] + second[name] for name in first}
    fit = phyloem.fit(concatenated, tree, partitions={"plain": "1-3000", "rich": "3001-6000"})
    assert [partition.model.name for partition in fit.partitions] == ["JC", "HKY+F+G4"]


def test_command_ranks_requested_candidates_without_tree(run, data, tmp_path):
    result = run("models", data / "brown.fasta", "-m", "JC", "-m", "HKY+G4", "-m", "HKY+R2", "--json", "-o", "m.tsv")
    names = [row["name"] for row in json.loads(result.stdout)["models"]]
    assert names == ["HKY+F+G4", "HKY+F+R2", "JC"]
    assert [row["name"] for row in csv.DictReader((tmp_path / "m.tsv").open(), delimiter="\t")] == names
    assert "exists" in run("models", data / "brown.fasta", "-o", "m.tsv").stderr
    with pytest.raises(PhyloemError, match="protein model"):
        phyloem.models(data / "brown.fasta", candidates=["LG"])


def test_command_ranks_models_for_each_partition(run, data):
    inputs = data / "primates.fasta", "-t", data / "primates.nwk", "-p", data / "primates.partitions"
    record = json.loads(run("models", *inputs, "--json").stdout)
    fit = json.loads(run("fit", *inputs, "--json").stdout)
    assert record["best"].split(",") == [partition["model"]["name"] for partition in fit["partitions"]]
    for partition in fit["partitions"]:
        weights = [row["weight"] for row in record["models"] if row["partition"] == partition["name"]]
        assert sum(weights) == pytest.approx(1)
    assert "the partition" in run("models", *inputs, "-m", "JC", "-m", "HKY").stdout


def test_free_rate_category_count_minimises_bic(data):
    inputs = data / "laurasiatherian.fasta", data / "laurasiatherian.nwk"
    (row,) = (row for row in phyloem.fit(*inputs).model_sensitivity if re.fullmatch(r"TIM2\+F\+R\d", row.name))
    assert row.bic == pytest.approx(min(phyloem.fit(*inputs, f"TIM2+R{count}").bic for count in (4, 5, 6)), abs=1)


@pytest.mark.parametrize("seed", [1, 2])
def test_free_rates_escape_local_maxima_on_a_long_tree(seed):
    true_model = "JC+R4{0.3,0.02,0.3,0.12,0.3,0.5,0.1,8.08}"
    tree = study.draw_random_tree(np.random.default_rng(seed), 200, 0.1)
    alignment = phyloem.simulate(tree, true_model, sites=200, seed=seed).alignment
    true_fit = phyloem.fit(alignment, tree, true_model)
    assert phyloem.fit(alignment, tree, codon_positions="off").bic < true_fit.bic + 6 * np.log(200)
