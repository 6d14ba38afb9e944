"""Edge-case inputs and option combinations for `fit` and `models`."""

import json
import os
import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import phyloem
from phyloem import PhyloemError
from phyloem.estimation import tree_fit
from phyloem.trees.clades import compute_depths

TREE = "(((a:0.1,b:0.1):0.02,c:0.1):0.1,(d:0.1,e:0.1):0.01,(f:0.1,g:0.1):0.05);"


@pytest.fixture(scope="module")
def rows():
    return phyloem.simulate(TREE, "K80{3}", sites=400, seed=2).alignment.to_dict()


def index_by_split(tree, values):
    """Return the value of each internal branch, keyed by the side of its split that excludes tip a."""
    all_tips, value_by_split = set("abcdefg"), {}
    for node, value in enumerate(values, 1):
        side = all_tips.intersection(tree.names[node : tree.clade_ends[node]])
        if value:
            value_by_split["".join(sorted(all_tips - side if "a" in side else side))] = value
    return value_by_split


def get_support_by_split(fit):
    return index_by_split(fit.tree, [branch.get("support") for branch in fit.branches])


def get_support_labels(fit):
    return index_by_split(fit.tree, [label.partition("/")[2] for label in fit.tree.labels[1:]])


def test_support_preserves_node_names(rows, tmp_path):
    fit = phyloem.fit(rows, TREE, "K80", support=True, ancestors=True)
    names = ("node1", *(branch.node for branch in fit.branches))
    assert fit.ancestors.nodes == names and set(fit.ancestors.alignment.names) == set(names) - set(rows)
    fit.save(tmp_path)
    assert phyloem.load(tmp_path).ancestors.changes_on("node2").keys() == fit.ancestors.changes_on("node2").keys()


def test_tree_with_support_labels_is_valid_input(rows):
    first = phyloem.fit(rows, TREE, "K80", support=True)
    refit = phyloem.fit(rows, first.tree.newick(), "K80", support=True)
    assert [branch.node for branch in refit.branches] == [branch.node for branch in first.branches]
    assert get_support_labels(refit) == {
        key: "{alrt:g}/{bootstrap:g}".format(**v) for key, v in get_support_by_split(refit).items()
    }
    for tip in rows:
        assert get_support_labels(phyloem.fit(rows, first.tree, "K80", outgroup=tip)) == get_support_labels(first)


@pytest.mark.parametrize("outgroup", [(), "a", ["a", "b"], ["f", "g", "gap"]])
def test_all_gap_sequence_preserves_search_counts_and_support(rows, outgroup):
    baseline_fit = phyloem.fit(rows, model="K80", support=True)
    fit = phyloem.fit({"gap": "-" * 400, **rows, "blank": "N" * 400}, model="K80", support=True, outgroup=outgroup)
    assert len(fit.tree.tips) == 9 and "gap, blank" in fit.warnings[0]
    assert fit.substitutions == pytest.approx(baseline_fit.substitutions, abs=0.2)
    assert get_support_by_split(fit) == {
        key: pytest.approx(value, abs=4) for key, value in get_support_by_split(baseline_fit).items()
    }


def test_all_gap_tip_preserves_support_on_input_tree(rows):
    tree = TREE.replace("(f:0.1,g:0.1)", "((f:0.1,g:0.1):0.01,gap:0.1)")
    fit, baseline_fit = (
        phyloem.fit(rows | {"gap": "-" * 400}, tree, "K80", support=True),
        phyloem.fit(rows, TREE, "K80", support=True),
    )
    assert get_support_by_split(fit) == {
        key: pytest.approx(value, abs=4) for key, value in get_support_by_split(baseline_fit).items()
    }


@pytest.mark.parametrize("n_non_empty", [1, 2, 3])
def test_search_supports_fewer_than_four_non_empty_sequences(rows, n_non_empty):
    sequences = dict(list(rows.items())[:n_non_empty]) | {"x": "-" * 400, "y": "-" * 400}
    fit = phyloem.fit(sequences, model="JC", support=True)
    assert set(fit.tree.tip_names) == set(sequences) and (fit.substitutions.total > 0) == (n_non_empty > 1)


def test_fixed_lengths_in_years_are_refused(rows):
    years = re.sub(r":([\d.]+)", r":\1e7", TREE)
    with pytest.raises(phyloem.PhyloemError, match="such as years"):
        phyloem.fit(rows, years, "K80", fix_lengths=True)
    assert not phyloem.fit(rows, TREE, "K80", fix_lengths=True).warnings + phyloem.fit(rows, years, "K80").warnings


def test_output_directory_copied_without_dotfiles_is_recognised(run, data):
    command = ["fit", data / "brown.fasta", "-t", data / "brown.nwk", "-m", "JC", "-o"]
    run(*command, "out", "--per-site")
    shutil.copytree("out", "copy", ignore=shutil.ignore_patterns(".*"))
    Path("copy/ancestors.fasta").write_text("mine")
    assert "finished results. Use --force" in run(*command, "copy").stderr
    assert "did not write it" in run(*command, "copy", "--force", "--ancestors").stderr
    assert run(*command, "copy", "--force", "-m", "HKY").exit_code == 0 and phyloem.load("copy").model.name == "HKY+F"
    assert Path("copy/ancestors.fasta").read_text() == "mine" and not Path("copy/sites.tsv").exists()


@pytest.mark.parametrize("function", [phyloem.fit, phyloem.models])
@pytest.mark.parametrize(
    "name, value",
    [("seed", -1), ("seed", 1.5), ("seed", None), ("threads", "2"), ("threads", 1.5), ("progress", True)]
    + [("constant_sites", 3), ("constant_sites", list("1234"))],
)
def test_invalid_argument_error_names_parameter(rows, function, name, value):
    with pytest.raises(PhyloemError, match="(?i)" + name):
        function(rows, **{name: value})


def test_numpy_arguments_are_json_serialisable(rows):
    fit = phyloem.fit(rows, TREE, "JC", seed=np.int64(3), fix_lengths=np.True_, outgroup=np.array(["a", "b"]))
    settings = json.loads(json.dumps(fit.to_dict()))["settings"]
    assert (settings["seed"], settings["fix_lengths"], settings["outgroup"]) == (3, True, ["a", "b"])


@pytest.mark.parametrize(
    "outgroup, expected_message", [("gap", "only gaps"), (list("abcdefg"), "every tip"), (3, "No clear match")]
)
def test_invalid_outgroup_is_rejected_before_search(rows, outgroup, expected_message):
    with pytest.raises(PhyloemError, match=expected_message):
        phyloem.fit(rows | {"gap": "-" * 400}, outgroup=outgroup, progress=lambda *_: pytest.fail("the search began"))


@pytest.mark.parametrize(
    "model, expected_message", [("GTR+G4{0.5", "braces"), ("HKY{2}+F0.3", "quote"), (3, "not int")]
)
def test_malformed_model_error_states_cause(model, expected_message):
    with pytest.raises(PhyloemError, match=expected_message):
        phyloem.Model(model)


def test_candidate_aliases_are_ranked_once(rows):
    ranking = phyloem.models(rows, TREE, candidates=["K80", "k2p", "K80{1}", "HKY", "HKY+F"])
    assert [(row.name, row.parameters) for row in ranking.models] == [("K80", 12), ("HKY+F", 15), ("K80", 11)]


def test_auto_candidate_expands_to_standard_models(rows):
    standard = {row.name for row in phyloem.models(rows, TREE).models}
    extended = [row.name for row in phyloem.models(rows, TREE, candidates=["K80+R2", "auto", "JC"]).models]
    assert len(standard) > 88 and sorted(extended) == sorted({*standard, "K80+R2"})


@pytest.mark.parametrize("model", ["F81", "GTR+G4", "HKY+FO"])
def test_single_base_alignment_has_no_substitutions(model):
    fit = phyloem.fit(dict.fromkeys("abcd", "A" * 50), "(a,b,(c,d));", model)
    assert fit.substitutions["total"] < 0.01
    assert "+FO" in model or not any(branch["saturated"] for branch in fit.branches)


def test_single_sequence_partition_preserves_branch_lengths(rows):
    concatenated = {name: text + (text if name == "a" else "-" * 400) for name, text in rows.items()}
    fit = phyloem.fit(concatenated, TREE, "K80", partitions={"full": "1-400", "single": "401-800"})
    assert fit.tree.lengths[1:] == pytest.approx(phyloem.fit(rows, TREE, "K80").tree.lengths[1:], abs=1e-3)


def test_non_regular_output_file_is_never_replaced(run, data):
    os.mkfifo("pipe")
    result = run("models", data / "brown.fasta", "-o", "pipe", "--force")
    assert result.exit_code == 1 and "device" in result.stderr and Path("pipe").is_fifo()


@pytest.mark.parametrize(("model", "expected_selection_count"), [(None, 1), ("K80", 0)])
def test_midpoint_root_needs_no_second_model_selection(rows, monkeypatch, model, expected_selection_count):
    monkeypatch.setattr(tree_fit, "select_scheme", select_scheme := Mock(wraps=tree_fit.select_scheme))
    fit = phyloem.fit(rows, TREE, model, root="midpoint")
    assert select_scheme.call_count == expected_selection_count
    depths, second_child = compute_depths(fit.tree), fit.tree.children[0][1]
    assert max(depths[:second_child]) == pytest.approx(max(depths[second_child:]), rel=1e-3)
    expected = phyloem.fit(rows, fit.tree, fit.model.text, fix_lengths=True)
    for key in "total", "hidden":
        assert [row[key] for row in fit.branches] == pytest.approx([row[key] for row in expected.branches], rel=1e-4)
