"""`phyloem species-tree` and `phyloem.infer_species_tree`, from files to files."""

import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from gene_sets import read_tsv, write_fasta
from species_study import SPECIES_TREE, find_branch, simulate_loci, simulate_loci_with_paralogue

import phyloem
from phyloem.results.species_tree import SPECIES_TREE_FILENAMES


def write_loci(directory, loci):
    directory.mkdir()
    for name, sequences in loci.items():
        write_fasta(directory / f"{name}.fasta", sequences)
    return directory


def test_command_writes_every_file_and_continues_after_an_invalid_locus(run, tmp_path):
    loci = simulate_loci_with_paralogue()
    del loci["gene01"]["e"]
    loci["gene02"]["A"] = loci["gene02"].pop("a")
    write_loci(tmp_path / "loci", loci | {"ragged": {"a": "ACGT", "b": "AC"}, "single": {"a": "ACGT", "b": "----"}})
    completed = run("species-tree", "loci", "-m", "JC", "--threads", "1")
    assert completed.exit_code == 1 and "Error: 2 of 13 loci failed" in completed.stderr, completed.output
    assert "paralogue favours this tree" in completed.stdout and "the branch is lost" in completed.stdout
    assert "'A' as 'a'" in completed.stderr and "ragged, single" in completed.stderr
    output = tmp_path / "loci_species_tree"
    assert {path.name for path in output.glob("[!.]*")} == {*SPECIES_TREE_FILENAMES, "genes"}
    genes = read_tsv(output / "genes.tsv")
    assert [name for name, row in genes.items() if row["status"] == "failed" and row["message"]] == ["ragged", "single"]
    assert [name for name, row in genes.items() if row["influential"] == "true"] == ["paralogue"]
    assert [row["e"] for row in read_tsv(output / "occupancy.tsv").values()][:3] == ["1", "0", "1"]
    assert len((output / "gene_differences.tsv").read_text().splitlines()) == 1 + 3 * 11
    assert sum(bool(row["gcf"]) for row in read_tsv(output / "branches.tsv").values()) == 3
    assert "gcf=" in (output / "tree.nex").read_text()
    trees = [phyloem.read_tree(line) for line in (output / "gene_trees.nwk").read_text().splitlines()]
    assert [len(list(filter(None, tree.names))) for tree in trees] == [6, 5, *[6] * 9]

    result = phyloem.load(output)
    assert result.supermatrix["e"][400:800] == "-" * 400 and result.supermatrix["a"][800:1200] == loci["gene02"]["A"]
    refit = phyloem.fit(output / "supermatrix.fasta", output / "tree.nwk", partitions=output / "partitions.nex")
    assert refit.log_likelihood == pytest.approx(result.log_likelihood, abs=0.01)
    assert result.summary() in completed.stdout and pickle.loads(pickle.dumps(result)).to_json() == result.to_json()
    result.save(tmp_path / "copy")
    for name in SPECIES_TREE_FILENAMES:
        assert name == "types.tsv" or (tmp_path / "copy" / name).read_text() == (output / name).read_text(), name


def test_resuming_refits_only_changed_genes_and_threads_change_nothing(run, tmp_path):
    write_loci(tmp_path / "loci", simulate_loci(3))
    arguments = "species-tree", "loci", "-m", "JC", "-o", "out", "--json"
    first = json.loads(run(*arguments, "--threads", "1").stdout)
    assert [(gene["status"], gene["influential"]) for gene in first["genes"]] == [("ok", False)] * 3
    assert "--force" in run(*arguments).stderr
    inodes = {path: path.stat().st_ino for path in sorted(tmp_path.glob("out/genes/*/fit.json"))}
    (tmp_path / "out/species_tree.json").unlink()
    (tmp_path / "out/fit.json").unlink()
    assert json.loads(run(*arguments, "--threads", "2").stdout) == first
    write_fasta(tmp_path / "loci/gene01.fasta", simulate_loci(5)["gene04"])
    assert run(*arguments, "--force", "--threads", "1").exit_code == 0
    assert [path.stat().st_ino == inode for path, inode in inodes.items()] == [True, False, True]


def test_given_tree_is_assessed_and_kept():
    with ThreadPoolExecutor(2) as executor:
        result = phyloem.infer_species_tree(simulate_loci(4), "(((a,b),c),(d,(e,f)));", "JC", executor=executor)
    row = find_branch(result, "e", "f")
    assert row.gcf == 0 and max(row.gdf1, row.gdf2) == 100 and row.margin < -50
    assert row.reasons == ["another resolution is more likely", "more gene trees have another resolution"]
    assert sum("gcf" in branch.get("support", ()) for branch in result.branches) == 4


def test_dna_and_protein_loci_get_their_own_models():
    proteins = simulate_loci(2, model="WAG", sites=100)
    loci = simulate_loci(2) | {f"protein_{name}": locus for name, locus in proteins.items()}
    del loci["protein_gene00"]["c"]
    result = phyloem.infer_species_tree(loci, search="fast", threads=1)
    assert [(part.sites, part.model.alphabet.name) for part in result.fit.partitions] == [
        (800, "DNA"),
        (200, "protein"),
    ]
    assert result.supermatrix["c"][800:] == "-" * 100 + proteins["gene01"]["c"]
    assert find_branch(result, "d", "e").gcf == 100


def test_genes_get_the_fitted_models_of_the_supermatrix(tmp_path):
    loci = simulate_loci(3) | {"biased": simulate_loci(1, model="HKY{8}+F{0.45,0.05,0.05,0.45}")["gene00"]}
    result = phyloem.infer_species_tree(loci, search="fast", threads=1, checkpoint=tmp_path)
    model_by_sites = {partition.sites: partition.model for partition in result.fit.partitions}
    assert sorted(model_by_sites) == [400, 1200]
    for gene in result.genes:
        model = model_by_sites[400 if gene.name == "biased" else 1200]
        expected = phyloem.fit(loci[gene.name], gene.tree, model.text)
        assert gene.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.01)
        assert phyloem.load(tmp_path / "genes" / gene.name).log_likelihood == pytest.approx(gene.log_likelihood)


def test_locus_with_a_reversed_sequence_is_left_out_unless_allowed(run, tmp_path):
    loci = simulate_loci(3)
    loci["gene01"]["a"] = loci["gene01"]["a"][::-1].translate(str.maketrans("ACGT", "TGCA"))
    result = phyloem.infer_species_tree(loci, model="JC", threads=1)
    assert [gene.status for gene in result.genes] == ["ok", "failed", "ok"] and result.fit.sites == 800
    assert "`allow_reversed`" in result.genes[1].message
    write_loci(tmp_path / "loci", loci)
    completed = run("species-tree", "loci", "-m", "JC", "--allow-reversed", "--threads", "1", "--json")
    assert [gene["status"] for gene in json.loads(completed.stdout)["genes"]] == ["ok"] * 3
    assert "reverse-complemented" in completed.stderr


def test_outgroup_roots_the_gene_trees_and_keeps_their_concordance():
    loci = simulate_loci(3)
    unrooted, rooted = (phyloem.infer_species_tree(loci, model="JC", outgroup=name, threads=1) for name in ((), "a"))
    for gene in rooted.genes:
        tree = phyloem.read_tree(gene.tree)
        assert sorted(tree.names[child] for child in tree.children[0]) == ["", "a"]
    assert [row.gcf for row in rooted.inner_branches] == [row.gcf for row in unrooted.inner_branches] == [100] * 3
    for first, second in zip(rooted.genes, unrooted.genes, strict=True):
        assert first.excess_length == pytest.approx(second.excess_length, abs=0.01)


def test_outgroup_that_is_not_a_clade_keeps_the_tree_of_a_large_supermatrix(monkeypatch):
    monkeypatch.setattr("phyloem.phylogenomics.resolutions.MAX_PARTIAL_VALUES", 15_000)
    result = phyloem.infer_species_tree(simulate_loci(3), model="JC", outgroup="a,e", search="fast", threads=1)
    assert result.fit.rooted and result.fit.settings["outgroup"] == ["a", "e"]
    assert sum("is not a clade of the inferred tree" in warning for warning in result.fit.warnings) == 1


def test_partitions_with_several_files_are_refused():
    with pytest.raises(phyloem.PhyloemError, match="Omit it if each locus has its own file"):
        phyloem.infer_species_tree(["a.fasta", "b.fasta"], partitions={"x": "1-10"})


def test_ascertainment_can_be_switched_off():
    columns = zip(*simulate_loci(1, sites=1200)["gene00"].values(), strict=True)
    rows = zip(*(column for column in columns if len(set(column)) > 1), strict=True)
    snps = dict(zip("abcdef", map("".join, rows), strict=True))
    for ascertainment, expected in ("auto", "JC+ASC"), ("off", "JC"):
        result = phyloem.infer_species_tree({"snps": snps}, model="JC", ascertainment=ascertainment, threads=1)
        comparison = phyloem.compare_trees(snps, [result.tree] * 2, "JC", ascertainment=ascertainment)
        assert result.genes[0].model == result.fit.models[0].name == comparison.model == expected


def test_gene_that_fails_after_the_supermatrix_is_fitted_is_removed_from_it(tmp_path):
    (tmp_path / "genes").mkdir()
    (tmp_path / "genes/gene01").write_text("not a directory")
    result = phyloem.infer_species_tree(simulate_loci(3), model="JC", threads=1, checkpoint=tmp_path)
    assert [gene.status for gene in result.genes] == ["ok", "failed", "ok"] and result.fit.sites == 800


def test_one_alignment_with_partitions_and_names_that_astral_cannot_read(tmp_path):
    sequences = simulate_loci(1, sites=800)["gene00"]
    sequences = {f"Genus {name} (x)": text for name, text in sequences.items()}
    result = phyloem.infer_species_tree(sequences, model="JC", partitions={"x/1": "1-400", "y": "401-800"}, threads=1)
    result.save(tmp_path)
    first_tree = (tmp_path / "gene_trees.nwk").read_text().splitlines()[0]
    assert "'" not in first_tree and " " not in first_tree and [gene.name for gene in result.genes] == ["x/1", "y"]
    assert phyloem.fit(sequences, first_tree, "JC").sequences == 6


@pytest.mark.parametrize(
    ("loci", "tree", "message"),
    [
        ({"x": {"a": "ACGT", "b": "ACGT", "c": "ACGA"}}, None, "have 3 taxa"),
        ({"x": {"a": "ACGT", "b": "AC"}, "y": {"a": "ACGT"}}, None, "None of the 2 loci"),
        ({name: {f"{taxon}_{name}": "ACGT" for taxon in "abc"} for name in "xy"}, None, "No two loci share a taxon"),
        ({"x": dict.fromkeys("abcz", "ACGT")}, SPECIES_TREE, "No clear match in the tree for 'z'"),
    ],
)
def test_unusable_input_is_refused(loci, tree, message):
    with pytest.raises(phyloem.PhyloemError, match=message):
        phyloem.infer_species_tree(loci, tree, "JC")


def test_output_in_the_directory_of_loci_is_refused(run, tmp_path):
    write_loci(tmp_path / "loci", simulate_loci(2))
    assert "cannot be the directory of the loci" in run("species-tree", "loci", "-o", "loci").stderr


def test_codon_model_is_refused():
    with pytest.raises(phyloem.PhyloemError, match="must be a DNA or protein model"):
        phyloem.infer_species_tree(simulate_loci(2), model="M0")


def test_report_leads_with_the_contested_branch_and_the_figure_has_concordance(run, tmp_path):
    loci = simulate_loci_with_paralogue()
    loci["<i>&"] = loci.pop("paralogue")
    write_loci(tmp_path / "loci", loci)
    completed = run(
        "species-tree", "loci", "-m", "JC", "-o", "out", "--report", "--figure", "tree.svg", "--threads", "1"
    )
    assert completed.exit_code == 0, completed.output
    page = (tmp_path / "out/report.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", page)[:4] == ["Contested branches", "All inner branches", "Genes", "Occupancy"]
    assert "&lt;i&gt;&amp; favours this tree" in page and "<i>&" not in page
    shares = [f"&nbsp;{gene.hidden_share:.0%}" for gene in phyloem.load(tmp_path / "out").genes]
    assert sorted(re.findall(r"&nbsp;\d+%", page)) == sorted(shares)
    figure = (tmp_path / "tree.svg").read_text()
    assert "gCF" in figure and "influential" in figure


@pytest.mark.parametrize("tree", [None, "(a,b,c,d,e);"])
def test_loci_without_signal_and_trees_without_inner_branches_give_a_result(tree, tmp_path):
    loci = {f"gene{index}": dict.fromkeys("abcde", "ACGTTGCA" * 5) for index in range(5)}
    result = phyloem.infer_species_tree(loci, tree, "JC", threads=1)
    result.save(tmp_path)
    assert phyloem.load(tmp_path).summary() == result.summary() and result.influential_genes == []
    assert [(row.contested, row.gcf, row.scf) for row in result.inner_branches] == [(True, 0, None)] * (
        0 if tree else 2
    )
