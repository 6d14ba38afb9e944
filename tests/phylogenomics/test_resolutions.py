"""Each gene's log-likelihood differences, against separate fits of the three resolutions."""

import numpy as np
import pytest
from species_study import SPECIES_TREE, find_branch, simulate_loci, simulate_loci_with_paralogue, study

import phyloem
from phyloem.phylogenomics import resolutions
from phyloem.phylogenomics.influential_genes import find_outliers
from phyloem.phylogenomics.supermatrix import Supermatrix

TREES = [f"((({pair}),{other}),(d,e),f);" for pair, other in (("a,b", "c"), ("a,c", "b"), ("b,c", "a"))]


@pytest.mark.parametrize("max_values", [10**9, 30_000])
def test_gene_differences_match_fits_of_the_three_trees(monkeypatch, max_values):
    monkeypatch.setattr(resolutions, "MAX_PARTIAL_VALUES", max_values)
    loci = simulate_loci(6)
    result = phyloem.infer_species_tree(loci, TREES[0], "JC", threads=1)
    assert len(result.fit.partitions) == 1
    by_gene = np.array(
        [
            phyloem.fit(result.supermatrix, tree, "JC", per_site=True).per_site.log_likelihood.reshape(6, -1).sum(1)
            for tree in TREES
        ]
    )
    row = find_branch(result, "a", "b")
    assert row.resolutions[1].startswith("a + c | b")
    assert row.gene_differences == pytest.approx(by_gene[0] - by_gene[1:], abs=0.15)
    assert row.differences == pytest.approx((by_gene[0] - by_gene[1:]).sum(1), abs=0.15)


def test_large_supermatrix_gets_the_same_tree_and_similar_support(monkeypatch):
    loci = simulate_loci(8, SPECIES_TREE.replace("0.012", "0.003"))
    expected = phyloem.infer_species_tree(loci, model="JC", threads=1)
    monkeypatch.setattr(resolutions, "MAX_PARTIAL_VALUES", 40_000)
    result = phyloem.infer_species_tree(loci, model="JC", threads=1)
    assert study.collect_splits(result.tree) == study.collect_splits(expected.tree)
    bootstraps = [sorted(row.bootstrap for row in analysis.inner_branches) for analysis in (result, expected)]
    assert bootstraps[1][0] < 95 and bootstraps[0] == pytest.approx(bootstraps[1], abs=8)


def test_sampled_loci_keep_every_taxon():
    loci = simulate_loci(8) | {"last": {"a": "ACGT", "rare": "ACGA"}}
    supermatrix = Supermatrix.from_loci({name: phyloem.read_alignment(locus) for name, locus in loci.items()})
    sample = supermatrix.sample_loci(400, seed=1)
    assert len(sample.loci) <= 3 and sample.loci[-1].name == "last"
    assert sample.alignment.to_dict()["rare"].strip("-") == "ACGA"


def test_paralogue_that_flips_a_branch_is_named_and_the_refit_matches_the_other_genes():
    loci = simulate_loci_with_paralogue()
    result = phyloem.infer_species_tree(loci, model="JC", threads=1)
    row = find_branch(result, "a", "c")
    assert result.influential_genes == row.influential_genes == ["paralogue"]
    assert result.contested_branches[0] is row and find_branch(result, "d", "e").without.influential_genes.survives
    refit = row.without.influential_genes
    assert not refit.survives and "a + b" in row.resolutions[refit.best]
    others = {name: sequence[:4000] for name, sequence in result.supermatrix.items()}
    true_fit, wrong_fit = (phyloem.fit(others, tree, "JC") for tree in TREES[:2])
    assert refit.margin == pytest.approx(wrong_fit.log_likelihood - true_fit.log_likelihood, abs=0.2)


def test_outliers_do_not_mask_each_other():
    excesses = np.append(np.linspace(0, 1, 20), [9, 10, 30])
    assert np.flatnonzero(find_outliers(excesses)).tolist() == [20, 21, 22]
    assert not find_outliers(excesses[:20]).any() and not find_outliers(excesses[[0, 1, 22]]).any()


def test_few_genes_need_a_larger_excess():
    assert not find_outliers(np.array([3.3, 0.5, 0.2, *[0.0] * 7])).any()
    assert find_outliers(np.array([3.3, 0.5, 0.2, *[0.0] * 27])).nonzero()[0].tolist() == [0]
    assert find_outliers(np.array([22.6, 2.5, *[0.0] * 8])).nonzero()[0].tolist() == [0]


def test_lineage_sorting_alone_names_no_gene():
    generator, design = np.random.default_rng(0), study.Design(6, 20, 0.5)
    loci = study.simulate_loci(generator, design, study.draw_speciations(generator, design))
    result = phyloem.infer_species_tree(loci, model="HKY+G4", search="fast", threads=1)
    assert min(row.gcf for row in result.inner_branches) < 70 and result.influential_genes == []


def test_branch_that_only_a_saturated_gene_supports_is_lost_without_it():
    slow_loci = simulate_loci(3, "((a:0.02,b:0.02):0.004,c:0.02,d:0.02);")
    fast_locus = simulate_loci(1, "((a:1.3,c:1.3):1.3,b:1.3,d:1.3);", sites=30_000)["gene00"]
    result = phyloem.infer_species_tree(slow_loci | {"fast": fast_locus}, "((a,c),b,d);", "JC", threads=1)
    (row,) = result.inner_branches
    assert [gene.name for gene in result.genes if gene.saturated] == ["fast"] and row.margin > 0
    assert result.removed_sites.saturated_genes == 30_000 and not row.without.saturated_genes.survives
    assert "it is lost without the saturated genes" in row.reasons


def test_branch_that_only_the_fastest_sites_support_is_lost_without_them():
    slow_loci = simulate_loci(4, "((a:0.1,b:0.1):0.004,c:0.1,d:0.1);", sites=1000)
    fast_locus = simulate_loci(1, "((a:0.2,c:0.2):1.5,b:0.2,d:0.2);", sites=400)["gene00"]
    result = phyloem.infer_species_tree(slow_loci | {"fast": fast_locus}, "((a,c),b,d);", "JC+G4", threads=1)
    (row,) = result.inner_branches
    variable_count = sum(len(set(column)) > 1 for column in zip(*result.supermatrix.values(), strict=True))
    assert 0.1 * variable_count < result.removed_sites.fast_sites <= 0.2 * variable_count + 1
    assert row.margin > 0 and not row.without.fast_sites.survives
    assert "it is lost without the fastest sites" in row.reasons


def test_fastest_sites_of_unsaturated_loci_contest_no_branch(data):
    result = phyloem.infer_species_tree(data / "gophers", model="HKY+G4", search="fast", threads=1)
    assert result.fit.saturation.verdict == "low"
    lost_rows = [row for row in result.inner_branches if row.margin > 1 and not row.without.fast_sites.survives]
    assert lost_rows and not any("fastest" in reason for row in lost_rows for reason in row.reasons)


def test_profile_mixture_differences_match_fits_of_the_alternatives():
    loci = simulate_loci(2, "((a:0.2,b:0.3):0.1,c:0.2,d:0.3);", "LG", sites=60)
    result = phyloem.infer_species_tree(loci, "((a,b),c,d);", "LG+C10", search="fast", threads=1)
    (partition,) = result.fit.partitions
    fits = [phyloem.fit(result.supermatrix, tree, partition.model.text) for tree in ("((a,c),b,d);", "((a,d),b,c);")]
    expected = [result.log_likelihood - fit.log_likelihood for fit in fits]
    assert result.inner_branches[0].differences == pytest.approx(expected, abs=0.05)
