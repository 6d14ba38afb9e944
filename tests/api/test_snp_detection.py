"""The detection of SNPs in the functions that do not fit one tree."""

import numpy as np
import pytest
from simulated_datasets import simulate_dataset

import phyloem


def select_variable_columns(sequences):
    columns = np.array([list(text) for text in sequences.values()])
    return dict(zip(sequences, map("".join, columns[:, (columns != columns[0]).any(0)]), strict=True))


@pytest.fixture(scope="module")
def genomes():
    return simulate_dataset("JC", 20_000, mean_length=0.0005)


@pytest.mark.parametrize(("model", "sample_size"), [("JC", 128), ("F81", 5), ("K80{1}", 128)])
def test_distances_without_free_parameters_correct_for_snps(genomes, monkeypatch, model, sample_size):
    monkeypatch.setattr("phyloem.api.distances.SNP_SAMPLE_SIZE", sample_size)
    sequences, snps = genomes[0], select_variable_columns(genomes[0])
    expected = phyloem.distances(sequences, model)
    assert not expected.warnings
    corrected, uncorrected = (phyloem.distances(snps, model, ascertainment=value) for value in ("auto", "off"))
    assert corrected.model.ascertained and "per SNP column" in corrected.warnings[-1]
    assert corrected.matrix * len(snps["t0"]) == pytest.approx(expected.total, rel=0.03)
    assert uncorrected.total.max() > 1.15 * expected.total.max()


def test_compared_trees_share_their_columns_where_detection_depends_on_the_tree():
    tree = "(((a:0.002,b:0.002):0.004,(c:0.002,d:0.002):0.004):0.002,(e:0.002,f:0.002):0.004,removed:0.02);"
    snps = select_variable_columns(phyloem.simulate(tree, "JC", sites=20_000).alignment.to_dict())
    del snps["removed"]
    trees = ["((a,c),(b,e),(d,f));", "((a,b),(c,d),(e,f));"]
    assert [phyloem.fit(snps, text, "JC").model.ascertained for text in trees] == [False, True]
    expected = [phyloem.fit(snps, text, "JC", ascertainment="off").log_likelihood for text in trees]
    comparison = phyloem.compare_trees(snps, trees, "JC")
    assert [row.log_likelihood for row in comparison.trees] == pytest.approx(expected, abs=0.01)
