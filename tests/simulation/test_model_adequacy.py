"""The size and power of the model adequacy tests, and the `check` command."""

import json
from pathlib import Path

import numpy as np
from history_study import study

import phyloem


def test_checks_have_expected_size_and_power():
    null_rejections, violation_rejections = study.study_checks(10, 1).values()
    assert max(null_rejections.values()) <= 0.2 and np.mean(list(null_rejections.values())) <= 0.1
    assert list(violation_rejections.values()) == [1] * 5


def test_check_command_output_is_independent_of_thread_count(run, data):
    arguments = "check", data / "primates.fasta", "-t", data / "primates.nwk", "-m", "HKY", "--replicates", 39
    single_thread_result = json.loads(run(*arguments, "--json", "--threads", 1).stdout)
    stdout = run(*arguments, "-o", "check.json", "--threads", 2).stdout
    assert json.loads(Path("check.json").read_text()) == single_thread_result
    names = [check["name"] for check in single_thread_result["checks"]]
    assert names == ["dispersion", "composition", "patterns", "states", "periodicity"]
    assert single_thread_result["checks"][0]["p_value"] == 2 / 40 and "Try +G4" in stdout
    assert "--force" in run(*arguments, "-o", "check.json").stderr
    for replicates in 5, 10**12:
        assert "from 39 to 1,000,000" in run(*arguments, "--replicates", replicates).stderr


def test_unmodelled_codon_positions_are_detected_and_the_default_models_them(data):
    inputs = data / "primates.fasta", data / "primates.nwk"
    single = {check.name: check for check in phyloem.check(*inputs, "GTR+G4", replicates=39).checks}
    assert all(single[name].rejected for name in ("dispersion", "periodicity"))
    assert "more evenly" in single["dispersion"].sentence
    automatic = phyloem.check(*inputs, replicates=39)
    assert automatic.fit.partitions and not automatic.checks[4].rejected


def test_protein_has_no_periodicity_test():
    sequences = phyloem.simulate("(a:.1,b:.2,c:.1);", "LG", sites=50).alignment
    assert phyloem.check(sequences, "(a,b,c);", "LG", replicates=39).checks[-1].name == "states"


def test_check_with_partitions_gaps_and_no_tree():
    sequences = phyloem.simulate("(a:.1,b:.2,(c:.1,d:.1):.1);", "JC", sites=400).alignment.to_dict()
    sequences["a"] = "-" * 100 + "R" * 20 + sequences["a"][120:]
    sequences["d"] = sequences["d"][:200] + sequences["d"][200:].replace("A", "G")
    result = phyloem.check(sequences, model="JC", partitions={"x": "1-200", "y": "201-400"}, replicates=39)
    assert result.checks[1].rejected and "d most of all" in result.checks[1].sentence
