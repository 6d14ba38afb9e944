"""`phyloem dnds` on one gene and on a directory."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from gene_sets import write_fasta

import phyloem
from phyloem.cli import main

TREE = "((a:0.3,b:0.3):0.2,(c:0.3,d:0.3):0.2,e:0.4);"
MODELS = {"conserved": "M0{0.1,2}+FQ", "neutral": "M0{0.9,2}+FQ", "selected": "M2a{0.6,0.15,0.1,10,2}+FQ"}


@pytest.fixture(autouse=True)
def write_genes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tree.nwk").write_text(TREE)
    for name, model in MODELS.items():
        write_fasta(Path(f"genes/{name}.fasta"), phyloem.simulate(TREE, model, sites=80).alignment.to_dict())


def run_command(*arguments):
    return CliRunner().invoke(main, ["dnds", *arguments, "-t", "tree.nwk", "--test", "m1a-m2a"], catch_exceptions=False)


def test_one_gene_gets_tables_and_figures():
    completed = run_command("genes/selected.fasta", "--json")
    record = json.loads(completed.stdout)
    assert record == phyloem.load("selected_dnds").to_dict()
    assert record["tests"][0]["p_value"] < 0.01
    labels = [text.get_text().strip()[1:] for text in phyloem.plot_dnds("selected_dnds").axes[0].texts]
    assert labels
    assert set(map(int, labels)) <= set(record["selected_sites"])
    assert all("<svg" in Path("selected_dnds", name).read_text() for name in ("sites.svg", "tree.svg"))


def test_directory_gets_false_discovery_rates_and_resumes():
    Path("genes/pseudogene.fasta").write_text(">a\nATGTAAAAA\n>b\nATGAAAAAA\n>c\nATGAAAAAC\n")
    completed = run_command("genes", "--threads", "2")
    assert completed.exit_code == 1
    assert "pseudogene: Sequence 'a' has the stop codon TAA" in completed.stderr
    with Path("genes_dnds/summary.tsv").open() as file:
        rows = {row["gene"]: row for row in csv.DictReader(file, delimiter="\t")}
    assert float(rows["selected"]["q_m1a_m2a"]) == pytest.approx(3 * float(rows["selected"]["p_m1a_m2a"]))
    assert [name for name in MODELS if float(rows[name]["q_m1a_m2a"]) < 0.05] == ["selected"]
    saved, saved_text = phyloem.load("genes_dnds"), Path("genes_dnds/dnds_genes.json").read_text()
    assert "(3 from an earlier run)" in run_command("genes").stdout
    assert Path("genes_dnds/dnds_genes.json").read_text() == saved_text

    Path("genes/neutral.fasta").write_text(Path("genes/conserved.fasta").read_text())
    options = {"test": "m1a-m2a", "output": "genes_dnds"}
    table = phyloem.estimate_dnds_many("genes", "tree.nwk", **options, threads=1)
    assert ([gene.status for gene in table.genes], table.resumed) == (["ok", "changed", "failed", "ok"], 2)
    with ThreadPoolExecutor(1) as executor:
        table = phyloem.estimate_dnds_many("genes", "tree.nwk", **options, force=True, executor=executor)
    assert table.genes[1].omega == saved.genes[0].omega


def test_rerun_into_the_directory_of_genes_gives_the_same_table():
    first, second = (run_command("genes", "-o", "genes", "--threads", "1", "--json") for _ in range(2))
    assert json.loads(second.stdout)["genes"] == json.loads(first.stdout)["genes"] and "Skipped" not in second.stderr


def test_reversed_sequence_needs_allow_reversed():
    # Without A, neither direction has a stop codon.
    rng = np.random.default_rng(1)
    bases = np.where(rng.random((5, 900)) < 0.03, "C", rng.choice(list("CGT"), 900))
    sequences = dict(zip("abcde", map("".join, bases), strict=True))
    sequences["e"] = sequences["e"][::-1]
    write_fasta(Path("reversed.fasta"), sequences)
    refused = run_command("reversed.fasta")
    assert (refused.exit_code, "--allow-reversed" in refused.stderr) == (1, True)
    accepted = run_command("reversed.fasta", "--allow-reversed", "--json", "--no-figures")
    assert any("reversed" in warning for warning in json.loads(accepted.stdout)["warnings"])
    for allow_reversed, status in (False, "failed"), (True, "ok"):
        options = {"test": "m1a-m2a", "allow_reversed": allow_reversed, "threads": 1}
        assert phyloem.estimate_dnds_many(["reversed.fasta"], TREE, **options).genes[0].status == status
