import pickle

import pytest
from gene_sets import SPECIES, simulate_sequences

import phyloem


def fit_species_branches(genes, tree=SPECIES, **options):
    tables = phyloem.fit_many(genes, tree, "HKY", threads=1, **options).finish()
    return {branch.node: branch for branch in tables.branches}


def test_merged_branch_counts_are_split_and_flagged():
    complete, incomplete = simulate_sequences(1), simulate_sequences(2, "ACDEFGH")
    fits = [{row.node: row for row in phyloem.fit(gene, SPECIES, "HKY").branches} for gene in (complete, incomplete)]
    branches = fit_species_branches({"complete": complete, "incomplete": incomplete})
    for node, fraction in ("A", 2 / 3), ("AB", 1 / 3):  # without B, the branch to A spans both
        assert branches[node].total == pytest.approx(fits[0][node].total + fraction * fits[1]["A"].total)
        assert branches[node].merged_hidden == pytest.approx(fraction * fits[1]["A"].hidden, abs=1e-5)
        assert (branches[node].genes, branches[node].merged_genes, branches[node].sites) == (2, 1, 400)
    assert (branches["B"].genes, branches["B"].total) == (1, pytest.approx(fits[0]["B"].total))
    assert (branches["C"].merged_genes, branches["C"].merged_total) == (0, 0)
    assert branches["C"].length == pytest.approx((fits[0]["C"].length + fits[1]["C"].length) / 2)
    (gene,) = phyloem.fit_many({"incomplete": incomplete}, SPECIES, "HKY")
    assert [(row.node, row.species_branches) for row in gene.fit.branches if row.merged] == [("A", "A;AB")]
    assert ")95:" in gene.fit.tree.newick() and gene.fit.branches[0].node == "node2"
    assert pickle.loads(pickle.dumps(gene)).row == gene.row


def test_root_branches_are_merged_only_if_pruning_makes_the_root_binary():
    branches = fit_species_branches({"gene": simulate_sequences(1, "ABCDE")})
    assert [node for node, row in branches.items() if row.merged_genes] == ["node2", "node3"]
    assert branches["node2"].total / branches["node3"].total == pytest.approx(0.15 / 0.2)
    assert (branches["F"].genes, branches["F"].length) == (0, None)
    rooted = fit_species_branches({"gene": simulate_sequences(1, "ABCDE")}, "(((A,B),C),(D,(E,F)));")
    assert [node for node, row in rooted.items() if row.merged_genes] == ["node5", "E"]


def test_saturated_branch_is_excluded_from_sums():
    gene = simulate_sequences(1) | {"H": simulate_sequences(2)["A"]}
    tables = phyloem.fit_many({"gene": gene}, SPECIES, "HKY").finish()
    (tip,) = (branch for branch in tables.branches if branch.node == "H")
    assert (tip.genes, tip.saturated_genes, tip.total) == (0, 1, 0)
    assert tables.genes[0].saturated_branches >= 1 and "Saturated" in tables.summary()


def test_the_outgroup_roots_the_species_tree_even_if_a_gene_lacks_it():
    run = phyloem.fit_many(
        {"with": simulate_sequences(1), "without": simulate_sequences(1, "ABDE")},
        SPECIES,
        "JC",
        outgroup="H",
        threads=1,
    )
    assert [gene.status for gene in run] == ["ok", "ok"]
    tree = run.finish().tree
    assert "H" in [tree.names[child] for child in tree.children[0]] and len(tree.children[0]) == 2
