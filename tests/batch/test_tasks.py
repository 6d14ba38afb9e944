import json
from pathlib import Path

import pytest
from gene_sets import SPECIES, read_directory_contents, read_tsv, simulate_sequences, write_fasta, write_genes

import phyloem


@pytest.mark.parametrize("tree", [SPECIES, None])
def test_all_gap_sequence_is_an_absent_taxon(tree):
    incomplete = simulate_sequences(1, "ACDEFGH")
    genes = {"incomplete": incomplete, "padded": incomplete | {"B": "-" * 150 + "N" * 50}}
    first, second = (gene.fit for gene in phyloem.fit_many(genes, tree, "HKY", outgroup="B", threads=1))
    assert first.branches == second.branches
    (single_sequence,) = phyloem.fit_many({"single": simulate_sequences(1, "A") | {"B": "-" * 200}}, tree, "HKY")
    assert single_sequence.status == "failed" and "fewer than two" in single_sequence.row.message


def test_constant_gene_has_zero_hidden_share():
    (gene,) = phyloem.fit_many({"same": dict.fromkeys("ABCD", "ACGT" * 50)}, SPECIES, "HKY")
    assert gene.row.hidden_share == 0


def test_explicit_default_model_resumes(tmp_path):
    runs = [
        phyloem.fit_many({"g": simulate_sequences(1)}, SPECIES, model, output=tmp_path).finish()
        for model in (None, "auto")
    ]
    assert [run.resumed for run in runs] == [0, 1]


def test_invalid_genes_are_reported_and_the_others_finish(run, tmp_path):
    arguments = write_genes(tmp_path, 2)
    write_fasta(tmp_path / "genes/ragged.fa", {"A": "ACGT", "B": "ACG", "C": "ACGT"})
    write_fasta(tmp_path / "genes/unknown_taxon.fa", {"A": "ACGT", "B": "ACGA", "Yeti": "ACGT"})
    (tmp_path / "genes/empty.fa").touch()
    (tmp_path / "genes/notes.txt").write_text("Made on Monday.")
    result = run(*arguments, "--json")
    rows = {row["gene"]: row for row in json.loads(result.stdout)["genes"]}
    assert result.exit_code == 1 and "3 of 5 genes failed" in result.stderr and "notes.txt" in result.stderr
    assert [name for name, row in rows.items() if row["status"] == "ok"] == ["g000", "g001"]
    assert (
        "Yeti" in read_tsv("genes_phyloem/summary.tsv")["unknown_taxon"]["message"]
        and "empty" in rows["empty"]["message"]
    )
    write_fasta(tmp_path / "genes/ragged.fa", simulate_sequences(1))
    assert "2 from an earlier run" in run(*arguments).stdout
    assert read_tsv("genes_phyloem/summary.tsv")["ragged"]["status"] == "ok"


@pytest.mark.parametrize("cause", ["the alignment", "the options", "the tree"])
def test_changed_genes_are_reported_and_refitted_only_with_force(run, tmp_path, cause):
    arguments, output_directory = [*write_genes(tmp_path, 3), "--threads", 1], tmp_path / "genes_phyloem"
    run(*arguments)
    before, modified_time = (
        read_directory_contents(output_directory),
        (output_directory / "g000/fit.json").stat().st_mtime_ns,
    )
    if cause == "the alignment":
        write_fasta(tmp_path / "genes/g001.fasta", simulate_sequences(99))
    elif cause == "the tree":
        (tmp_path / "species.nwk").write_text(SPECIES.translate(str.maketrans("CD", "DC")))
    else:
        arguments += ["-m", "JC"]
    result = run(*arguments)
    assert result.exit_code == 1 and f"g001: Changed since it was fitted: {cause}." in result.stderr
    assert [name for name, text in read_directory_contents(output_directory).items() if before[name] != text] == [
        "summary.tsv"
    ]
    assert run(*arguments, "--force").exit_code == run(*arguments, "-o", "fresh").exit_code == 0
    assert read_directory_contents(output_directory) == read_directory_contents(tmp_path / "fresh") != before
    assert ((output_directory / "g000/fit.json").stat().st_mtime_ns == modified_time) == (cause == "the alignment")


def test_force_repairs_edited_results(run, tmp_path):
    arguments, output_directory = [*write_genes(tmp_path, 2), "--threads", 1], tmp_path / "genes_phyloem"
    run(*arguments)
    before = read_directory_contents(output_directory)
    (output_directory / "g000/tree.nwk").write_text("edited")
    assert run(*arguments).exit_code == 0 and (output_directory / "g000/tree.nwk").read_text() == "edited"
    run(*arguments, "--force")
    assert read_directory_contents(output_directory) == before


@pytest.mark.parametrize("name", ["summary.tsv", "g000/tree.nwk"])
def test_unmanaged_file_is_never_replaced(run, tmp_path, name):
    user_file = write_fasta(tmp_path / "genes_phyloem" / name, {"my": "notes"})
    result = run(*write_genes(tmp_path, 2), "--force", "--threads", 1)
    assert result.exit_code == 1 and "phyloem did not write it" in result.stderr
    assert user_file.read_text() == ">my\nnotes\n"


def test_run_aborted_at_any_write_resumes_to_identical_files(tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def replace_or_abort(temporary_path, path):
        if next(countdown) == 0:
            raise Killed
        return original_replace(temporary_path, path)

    def run_batch(directory_name):
        return phyloem.fit_many(
            {"gene": simulate_sequences(1, "ACDF")}, SPECIES, "JC", output=tmp_path / directory_name
        ).finish()

    original_replace = Path.replace
    run_batch("uninterrupted")
    monkeypatch.setattr(Path, "replace", replace_or_abort)
    monkeypatch.setattr(Path, "unlink", lambda *_, **__: None)
    for write_index in range(len(read_directory_contents(tmp_path / "uninterrupted")) + 1):
        countdown = iter(range(write_index, -100, -1))
        with pytest.raises(Killed):
            run_batch(str(write_index))
    monkeypatch.undo()
    for write_index in range(len(read_directory_contents(tmp_path / "uninterrupted")) + 1):
        run_batch(str(write_index))
        assert read_directory_contents(tmp_path / str(write_index)) == read_directory_contents(
            tmp_path / "uninterrupted"
        )
