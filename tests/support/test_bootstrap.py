import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from search_helpers import HKY, get_split, get_splits, simulate_dataset

import phyloem
from phyloem import PhyloemError
from phyloem.sequences.alphabet import DNA
from phyloem.sequences.patterns import Patterns
from phyloem.support.bootstrap import compute_split_support
from phyloem.support.replicates import ReplicateSearch, resample_weights
from phyloem.trees.splits import list_splits


def test_split_support_matches_definition():
    rng = np.random.default_rng(0)
    tree, *replicates = (phyloem.read_tree(reference.generate_random_tree(rng, 9).newick()) for _ in range(12))
    replicates.append(tree)
    names, splits = tree.tip_names, list_splits(tree, tree.tip_names)
    nodes = [node for node in range(1, tree.n_nodes) if get_split(tree, node) in get_splits(tree)]
    standard, transfer = compute_split_support([splits[node] for node in nodes], replicates, names)
    for index, side in enumerate(get_split(tree, node) for node in nodes):
        differences = [[len(side ^ get_split(other, node)) for node in range(1, other.n_nodes)] for other in replicates]
        distances = [min(min(row), 9 - max(row)) for row in differences]
        assert standard[index] == pytest.approx(np.mean([side in get_splits(other) for other in replicates]))
        assert transfer[index] == pytest.approx(1 - np.mean(distances) / (min(len(side), 9 - len(side)) - 1))


def test_bootstrap_of_one_substitution_is_probability_of_resampling_it():
    """The column is resampled with probability 1 - 1/e; otherwise one of three resolutions is chosen at random."""
    sequences = {
        name: "ACGT" * 50 + shared + "".join("C" if other == name else "A" for other in "abcd" * 5)
        for name, shared in zip("abcd", "GGTT", strict=True)
    }
    fit = phyloem.fit(sequences, "((a,b),c,d);", "JC", bootstrap=200)
    assert fit.branches[0].support["standard_bootstrap"] == pytest.approx(100 * (1 - 2 / (3 * np.e)), abs=8)


def test_bootstrap_is_independent_of_workers_and_resumes(tmp_path, monkeypatch):
    sequences, tree = simulate_dataset(3, 10, 150)
    expected = phyloem.fit(sequences, tree, HKY, bootstrap=12, threads=1)
    assert len({frozenset(get_splits(phyloem.read_tree(text))) for text in expected.bootstrap_trees}) > 1
    with ThreadPoolExecutor(2) as executor:
        for options in {"threads": 3}, {"executor": executor}:
            assert (
                phyloem.fit(sequences, tree, HKY, bootstrap=12, **options).bootstrap_trees == expected.bootstrap_trees
            )

    def interrupt_at_eighth(fraction, text):
        if text.startswith("Bootstrap replicate 8 "):
            raise KeyboardInterrupt

    options = {"bootstrap": 12, "threads": 1, "checkpoint": tmp_path / "state"}
    with pytest.raises(KeyboardInterrupt):
        phyloem.fit(sequences, tree, HKY, progress=interrupt_at_eighth, **options)
    log_path = tmp_path / "state-bootstrap"
    log_path.write_text(log_path.read_text()[:-20])
    indices, search_replicate = [], ReplicateSearch.search_replicate
    monkeypatch.setattr(
        ReplicateSearch, "search_replicate", lambda *args: indices.append(args[1]) or search_replicate(*args)
    )
    resumed = phyloem.fit(sequences, tree, HKY, **options)
    assert indices == list(range(6, 12))
    assert (resumed.to_dict(), resumed.bootstrap_trees) == (expected.to_dict(), expected.bootstrap_trees)
    phyloem.fit(sequences, tree, HKY, seed=2, **options)
    assert indices[6:] == list(range(12))


def test_command_writes_replicate_trees_and_support(run, data, tmp_path):
    result = run("fit", data / "primates.fasta", "-m", "HKY", "--search", "fast", "--bootstrap", 10, "-o", "out")
    assert result.exit_code == 0, result.output
    assert "Weak branches (standard bootstrap under 70)" in result.output
    fit, lines = phyloem.load(tmp_path / "out"), (tmp_path / "out/bootstrap_trees.nwk").read_text().splitlines()
    assert list(fit.bootstrap_trees) == lines and len(lines) == 10
    replicate_splits = [get_splits(phyloem.read_tree(line)) for line in lines]
    for node, branch in enumerate(json.loads((tmp_path / "out/fit.json").read_text())["branches"], 1):
        if fit.tree.children[node]:
            n_matches = sum(get_split(fit.tree, node) in splits for splits in replicate_splits)
            assert branch["support"]["transfer_bootstrap"] >= branch["support"]["standard_bootstrap"] == 10 * n_matches
            assert fit.tree.branch_attributes["standard_bootstrap"][node] == 10 * n_matches
    assert not list((tmp_path / "out").glob("*checkpoint*"))


def test_scheduler_runs_pickled_replicates_of_one_alignment(run, data, monkeypatch):
    submitted = []

    class PicklingExecutor(ThreadPoolExecutor):
        def submit(self, *call):
            submitted.append(call)
            return super().submit(*pickle.loads(pickle.dumps(call)))

    monkeypatch.setattr("phyloem.cli.fit.connect_to_scheduler", lambda address: PicklingExecutor(1))
    inputs = data / "primates.fasta", "-t", data / "primates.nwk", "-m", "HKY"
    result = run("fit", *inputs, "--bootstrap", 3, "--scheduler", "mock", "-o", "out")
    assert result.exit_code == 0, result.output
    assert len(phyloem.load("out").bootstrap_trees) == len(submitted) == 3


def test_support_of_snps_with_lengths_per_column():
    sequences, tree = simulate_dataset(2, 8, 40_000, "JC", mean_length=0.0005)
    columns = np.array([list(text) for text in sequences.values()])
    snps = dict(zip(sequences, map("".join, columns[:, (columns != columns[0]).any(0)]), strict=True))
    fit, expected = (phyloem.fit(data, tree, "JC", support=True, bootstrap=2) for data in (snps, sequences))
    assert fit.length_unit == "substitutions per SNP column"
    for branch, expected_branch in zip(fit.branches, expected.branches, strict=True):
        if "support" in branch:
            assert branch.support["bootstrap"] == pytest.approx(expected_branch.support["bootstrap"], abs=6)
    assert np.nansum(phyloem.read_tree(fit.bootstrap_trees[0]).lengths) == pytest.approx(fit.tree_length, rel=0.2)


@pytest.mark.parametrize("n_replicates", [-1, 2.5, True, 10**9])
def test_invalid_replicate_count_raises(n_replicates):
    with pytest.raises(PhyloemError, match="`bootstrap` must be an integer"):
        phyloem.fit(simulate_dataset(3, 5, 20)[0], bootstrap=n_replicates)


@pytest.mark.parametrize("n_draws", [None, 7, 1001])
def test_resampled_weights_are_multinomial(n_draws):
    weights, draw_count = np.array([1.0, 2.0, 17.0]), n_draws or 20
    patterns = Patterns(np.zeros((2, 3), np.uint8), weights, np.arange(3).repeat([1, 2, 17]), DNA)
    counts, proportions = resample_weights(patterns, 20_000, np.random.default_rng(1), n_draws), weights / 20
    assert (counts.sum(1) == draw_count).all()
    assert counts.mean(0) == pytest.approx(draw_count * proportions, rel=0.04)
    assert counts.var(0) == pytest.approx(draw_count * proportions * (1 - proportions), rel=0.06)
