"""Validation of paths and plain arguments, common to all commands and public functions."""

from functools import partial

import numpy as np
import pytest

import phyloem

ABO_COMMAND = "abo --a 5 --b 4 --ab 3 --o 9"
SELECT_COMMAND = "select - --id tree --time age --response circumference --curve logistic"
ORANGE_OPTIONS = {"id": "tree", "time": "age", "response": "circumference", "curve": "logistic"}


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("check - -t -", "one input only"),
        (f"{SELECT_COMMAND} --covariates -", "one input only"),
        (f"{SELECT_COMMAND} -o out --figure out/curves.pdf", "same file"),
        (f"{SELECT_COMMAND} -o x.svg --figure x.svg", "and a directory"),
        (f"{SELECT_COMMAND} --start scale=nan", "finite number"),
        ("shifts - -t tree -o x.svg --plot x.svg", "and a directory"),
        ("simulate -t (a:1,b:1); -m JC --sites 5 --history -", "standard output"),
        (f"{ABO_COMMAND} -o -", "--json"),
    ],
)
def test_conflicting_paths_are_rejected_before_computation(run, tmp_path, command, expected_message):
    result = run(*command.split())
    assert result.exit_code == 1 and expected_message in result.stderr and not list(tmp_path.iterdir())


def test_dash_writes_to_standard_output(run, tmp_path, data):
    simulate = "simulate", "-t", data / "brown.nwk", "-m", "JC", "--sites", 9
    for command in simulate, ("distances", data / "brown.fasta", "-m", "JC"):
        assert run(*command, "-o", "-").stdout == run(*command).stdout != ""
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "options"), [("models", "-m LG -m input.txt+G4"), ("distances", "--mdef input.txt -m LG")]
)
def test_candidate_and_definition_files_are_protected_as_inputs(run, tmp_path, data, command, options):
    text = f"#nexus\nbegin models; frequency equal = {'0.05 ' * 20}; end;\n"
    (tmp_path / "input.txt").write_text(text)
    result = run(command, data / "chloroplast.fasta", *options.split(), "-o", "input.txt", "--force")
    assert "it is an input" in result.stderr and (tmp_path / "input.txt").read_text() == text


def test_model_matrix_file_is_protected_as_input(run, tmp_path, data):
    (tmp_path / "own.dat").write_text("mine")
    assert "is an input" in run("check", data / "brown.fasta", "-m", "own.dat+G4", "-o", "own.dat", "--force").stderr


def test_names_accept_numpy_arrays(data):
    names = ["asymptote", "midpoint"]
    fits = [
        phyloem.select(data / "orange.csv", **ORANGE_OPTIONS, random=name_sequence)
        for name_sequence in (names, np.array(names))
    ]
    assert fits[0].to_dict() == fits[1].to_dict()
    brown, outgroup = (data / "brown.fasta", data / "brown.nwk", "HKY"), ["Gibbon", "Orangutan"]
    results = [phyloem.shifts(*brown, outgroup=name_sequence) for name_sequence in (outgroup, np.array(outgroup))]
    assert results[0].to_dict() == results[1].to_dict()


@pytest.mark.parametrize(
    ("start", "expected_message"), [([1, 2, 3], "must be a dict"), ({"scale": "x"}, "finite number")]
)
def test_start_must_map_names_to_numbers(data, start, expected_message):
    with pytest.raises(phyloem.PhyloemError, match=expected_message):
        phyloem.select(data / "orange.csv", **ORANGE_OPTIONS, start=start)


@pytest.mark.parametrize("option", [{"threads": 1.5}, {"seed": -1}, {"progress": True}])
def test_run_options_are_validated(option):
    for function in phyloem.distances, phyloem.check, phyloem.fit_many, partial(phyloem.select, **ORANGE_OPTIONS):
        with pytest.raises(phyloem.PhyloemError, match=f"`{min(option)}` must be"):
            function("unread", **option)
