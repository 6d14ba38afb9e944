"""`phyloem select`."""

import json
from xml.etree import ElementTree

import pandas as pd
import pytest
from growth_data import PLANT_NAMES, simulate_trial


def test_command_reads_a_spreadsheet_and_writes_its_files(run, tmp_path):
    table, covariates = simulate_trial()
    saved = table.to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "growth.csv").write_text(f"Trial 7;;\n;;\n{saved}plant3;110;NA\n")
    markup_name = "<b>$x^$&"
    covariates[["id", "x1", "x41"]].rename(columns={"x41": markup_name}).to_csv("traits.tsv", sep="\t", index=False)
    arguments = ["select", "growth.csv", "--curve", "logistic", "--random", "midpoint", "--random", "asymptote"]
    arguments += ["--id", "id", "--time", "day", "--response", "size", "--covariates", "traits.tsv"]
    completed = run(*arguments, "--json", "-o", "out", "--figure", "path.svg")
    printed = json.loads(completed.stdout)
    assert printed == json.loads((tmp_path / "out/selection.json").read_text())
    assert [record["covariate"] for record in printed["selected"]] == [
        markup_name,
        markup_name,
    ] and "line 484" in completed.stderr
    fitted = pd.read_csv("out/fitted.tsv", sep="\t")
    assert len(fitted) == len(table) and 0.3 < (fitted.response - fitted.fitted).std() < 0.4
    assert list(pd.read_csv("out/individuals.tsv", sep="\t").individual) == PLANT_NAMES
    assert (tmp_path / "out/curves.pdf").read_bytes().startswith(b"%PDF")
    assert ElementTree.parse("path.svg").getroot().tag.endswith("svg")

    assert "--force" in run(*arguments, "-o", "out").stderr
    assert "no known format" in run(*arguments, "--figure", "path.doc").stderr
    assert "PARAMETER=NUMBER" in run(*arguments, "--start", "midpoint").stderr
    assert "R-hat" in run(*arguments, "--method", "marginal", "--sweeps", "20", "--figure", "odds.png").stdout
    assert (tmp_path / "odds.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("option", [("--chains", "4"), ("--sweeps", "500"), ("--linearise", "individual")])
def test_marginal_options_are_rejected_under_saem(run, data, option):
    columns = ["--id", "tree", "--time", "age", "--response", "circumference"]
    completed = run("select", data / "orange.csv", *columns, "--curve", "logistic", *option)
    assert completed.exit_code == 1
    assert f"{option[0]} has no effect with --method saem" in completed.stderr
