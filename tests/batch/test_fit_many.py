import multiprocessing
import weakref
from pathlib import Path

import pytest
from gene_sets import SPECIES, read_directory_contents, read_tsv, simulate_sequences, write_genes

import phyloem


def test_gene_results_equal_single_fits(run, tmp_path):
    result = run(*write_genes(tmp_path, 5))
    assert result.exit_code == 0 and "genes_phyloem" in result.stdout.splitlines()[-1]
    rows = read_tsv("genes_phyloem/summary.tsv")
    assert list(rows) == [f"g00{index}" for index in range(5)]
    for name, row in rows.items():
        single_fit, saved = phyloem.fit(row["file"], SPECIES, "HKY"), phyloem.load(f"genes_phyloem/{name}")
        assert (row["status"], row["model"]) == ("ok", single_fit.model.name)
        assert saved.log_likelihood == single_fit.log_likelihood == pytest.approx(float(row["log_likelihood"]))
        assert float(row["tree_length"]) == pytest.approx(single_fit.tree_length)
        assert float(row["hidden_share"]) == pytest.approx(
            single_fit.substitutions.hidden / single_fit.substitutions.total
        )
    species = read_tsv("genes_phyloem/species_branches.tsv").values()
    for key in "total", "hidden":
        assert sum(float(row[key]) for row in species) == pytest.approx(sum(float(row[key]) for row in rows.values()))
    assert phyloem.read_tree("genes_phyloem/species_tree.nex").tip_names == tuple("ABCDEFGH")


@pytest.mark.parametrize(
    "extra, message",
    [
        (["-m", "XYZ"], "XYZ"),
        (["--fix-lengths", "--search", "fast"], "--fix-lengths"),
        (["-p", "missing"], "missing"),
        (["--outgroup", "Yeti"], "Yeti"),
        (["--outgroup", "A", "--root", "midpoint", "--search", "fast"], "not both"),
        (["-"], "Standard input"),
        (["--figure", "else/where.svg"], "bare name"),
    ],
)
def test_invalid_option_aborts_before_any_gene(run, tmp_path, extra, message):
    result = run(*write_genes(tmp_path, 2), *extra)
    assert result.exit_code == 1 and message in result.stderr and not Path("genes_phyloem").exists()


def test_gene_figures_are_redrawn_only_after_a_refit(run, tmp_path):
    arguments = [*write_genes(tmp_path, 1), "--figure", "tree.svg", "--report", "--per-site"]
    output_directory = tmp_path / "genes_phyloem/g000"
    assert run(*arguments).exit_code == 0
    before = read_directory_contents(output_directory)
    assert run(*arguments).exit_code == 0 and read_directory_contents(output_directory) == before
    assert run(*arguments, "-m", "JC", "--force").exit_code == 0
    assert all(
        read_directory_contents(output_directory)[name] != before[name]
        for name in ("tree.svg", "report.html", "sites.tsv")
    )


@pytest.mark.parametrize("tree", [None, SPECIES])
def test_search_infers_gene_trees_and_omits_species_tables(tmp_path, tree):
    genes = {"with": simulate_sequences(1), "without": simulate_sequences(2, "ABCDE")}
    run = phyloem.fit_many(genes, tree, "JC", search="fast", outgroup="H", output=tmp_path, threads=1)
    rooted, unrooted = run
    assert rooted.fit.tree.newick() == phyloem.fit(genes["with"], tree, "JC", search="fast", outgroup="H").tree.newick()
    assert unrooted.status == "ok" and "not rooted" in unrooted.row.message
    assert run.finish().tree is None and not (tmp_path / "species_branches.tsv").exists()


def test_results_are_streamed_and_not_retained(tmp_path, monkeypatch):
    write_genes(tmp_path, 30)
    monkeypatch.chdir(tmp_path)
    before = read_directory_contents(tmp_path)
    with phyloem.fit_many("genes", SPECIES, "JC", threads=2) as run:
        references = [weakref.ref(next(run).fit) for _ in range(10)]
        assert len(run) == 30 and sum(fit() is not None for fit in references) <= 1
    assert not multiprocessing.active_children() and read_directory_contents(tmp_path) == before
    with pytest.raises(phyloem.PhyloemError, match="stopped"):
        run.finish()


def test_invalid_seed_raises_before_iteration(data):
    with pytest.raises(phyloem.PhyloemError, match="`seed` must be"):
        phyloem.fit_many([data / "brown.fasta"], seed=-1)
