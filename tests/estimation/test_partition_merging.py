"""Merging of partitions, on simulations whose true scheme is known."""

import numpy as np
import pytest

import phyloem

TREE = "((a:{0},b:{1}):{0},(c:{0},d:{2}):{1},(e:{1},f:{0}):{0});"
CLASSES = [
    ("HKY{4}+F{0.35,0.15,0.15,0.35}+G4{0.5}", 1.0),
    ("HKY{4}+F{0.35,0.15,0.15,0.35}+G4{0.5}", 0.15),
    ("K80{1.5}+G4{2}", 1.0),
]


def simulate_partitions(classes, column_count=600):
    """Return an alignment and its partitions, which are named after their index in `classes` and their position."""
    sequences, partitions = dict.fromkeys("abcdef", ""), {}
    for position, (index, (model, rate)) in enumerate(classes):
        tree = TREE.format(*rate * np.array([0.1, 0.2, 0.3]))
        for name, text in phyloem.simulate(tree, model, sites=column_count, seed=position).alignment.to_dict().items():
            sequences[name] += text
        partitions[f"c{index}p{position}"] = f"{position * column_count + 1}-{(position + 1) * column_count}"
    return sequences, partitions


def list_classes(fit):
    return sorted(sorted(name[:2] for name in members) for members in fit.settings["merged_partitions"].values())


@pytest.mark.parametrize(("model", "tree"), [(None, None), ("HKY+G4", TREE.format(1, 1, 1))])
def test_merging_recovers_the_simulated_classes_and_lowers_bic(model, tree):
    sequences, partitions = simulate_partitions(list(enumerate(CLASSES)) * 4)
    merged = phyloem.fit(sequences, tree, model, partitions=partitions, merge_partitions=True, threads=1)
    assert list_classes(merged) == [["c0"] * 4, ["c1"] * 4, ["c2"] * 4]
    assert [partition.sites for partition in merged.partitions] == [2400] * 3
    assert merged.bic < phyloem.fit(sequences, merged.tree, "HKY+G4", partitions=partitions, threads=1).bic - 100


def test_partitions_with_different_requested_models_stay_apart(tmp_path):
    sequences, partitions = simulate_partitions([(0, CLASSES[0])] * 4)
    models = ["HKY+G4", "GTR+G4", "HKY+G4", "HKY{2}+G4"]
    lines = [f"{model}, {name} = {columns}" for model, (name, columns) in zip(models, partitions.items(), strict=True)]
    (tmp_path / "partitions").write_text("\n".join(lines))
    fit = phyloem.fit(sequences, TREE.format(1, 1, 1), partitions=tmp_path / "partitions", merge_partitions=True)
    assert list(fit.settings["merged_partitions"].values()) == [["c0p0", "c0p2"], ["c0p1"], ["c0p3"]]


def test_codon_positions_are_merged_across_genes():
    positions = simulate_partitions(list(enumerate(CLASSES)))[0]
    sequences = {name: "".join(np.array(list(text)).reshape(3, -1).T.ravel()) for name, text in positions.items()}
    genes = {"first": "1-900", "second": "901-1800"}
    fit = phyloem.fit(sequences, TREE.format(1, 1, 1), partitions=genes, merge_partitions=True)
    assert sorted(partition.columns for partition in fit.partitions) == ["1-1798\\3", "2-1799\\3", "3-1800\\3"]


def test_merging_requires_partitions():
    with pytest.raises(phyloem.PhyloemError, match="requires `partitions`"):
        phyloem.fit({"a": "ACGT", "b": "ACGA"}, merge_partitions=True)
