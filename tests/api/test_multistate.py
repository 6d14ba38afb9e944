"""Binary and multistate characters. Most cases have four states, whose kernels are those of DNA."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import reference

import phyloem
from phyloem import PhyloemError

TREE = "(((a:0.1,b:0.2):0.1,c:0.15):0.1,(d:0.1,e:0.3):0.05,(f:0.2,g:0.1):0.15);"
ROWS = {"Homo(12)": "0120{01}?10-3(1,2)0", "2": "010011110120", "c": "1?1[03]00001100"}


def simulate_characters(model="MULTI4_MK+G4{1}+ASC", sites=300):
    return phyloem.simulate(TREE, model, sites=sites).alignment.to_dict()


def format_phylip(rows):
    return f"{len(rows)} {len(rows['c'])}\n" + "".join(f"{name}  {row}\n" for name, row in rows.items())


def split_blocks(row, separator):
    cells = re.findall(r"[({\[].*?[)}\]]|.", row)
    return "".join(cells[:5]) + separator + "".join(cells[5:])


def format_rows(template, separator=""):
    return "".join(template.format(name, split_blocks(row, separator)) for name, row in ROWS.items())


@pytest.mark.parametrize(
    "text",
    [
        format_rows(">{}\n{}\n", "\n"),
        "3 12\n" + format_rows("{} {}\n", " "),
        "3 12\n" + format_rows("{:10}{}\n", "\n"),
        "3 12\n" + format_rows("{}\n{}\n"),
        "3 12\nHomo(12) 0120{01}\n2 01001\nc 1?1[03]0\n\n?10-3(1,2)0\n1110120\n0001100\n",
        '#NEXUS\nbegin data; dimensions ntax=3 nchar=12; format datatype=standard symbols="0 1 2 3" gap=-; matrix\n'
        + format_rows("'{}' {}\n").replace("[03]", "{0 3}")
        + ";end;",
    ],
)
def test_formats_give_the_same_states(text, tmp_path):
    (tmp_path / "matrix").write_text(text)
    alignment = phyloem.read_alignment(tmp_path / "matrix")
    assert alignment.names == tuple(ROWS) and alignment.alphabet.states == tuple("0123")
    allowed = [
        ["".join(map(str, np.flatnonzero(cell))) for cell in row]
        for row in alignment.alphabet.indicator[alignment.codes]
    ]
    assert " ".join(allowed[0]) == "0 1 2 0 01 0123 1 0 0123 3 12 0"
    assert "".join(allowed[1]) == ROWS["2"] and allowed[2][3] == "03"


def test_states_above_9_are_letters_in_either_case():
    alignment = phyloem.read_alignment({"a": "0123456789a", "b": "01234567{01}AB"})
    assert alignment.alphabet.n_states == 12 and alignment.to_dict() == {"a": "0123456789A", "b": "01234567?AB"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"a": "ACGT0101", "b": "ACGA0111"}, "their own partition"),
        ({"a": "0101x", "b": "01010"}, "'x' at column 5 of 'a' is not one of the states 0 to 1"),
        ({"a": "0101", "b": "01010"}, "differ in length"),
        ({"a": "ACGTACGT{01}", "b": "ACGTACGTA"}, r"\{01\} at column 9"),
    ],
)
def test_invalid_matrix_is_explained(rows, message):
    with pytest.raises(PhyloemError, match=message):
        phyloem.read_alignment(rows)


@pytest.mark.parametrize(("name", "rates"), [("MK", [1] * 6), ("ORDERED", [1, 0, 0, 1, 0, 1])])
def test_likelihood_with_polymorphisms_matches_reference(name, rates):
    """The reference knows DNA's ambiguity codes, which stand for the sets."""
    rows = simulate_characters()
    rows["a"] = "RY?" + rows["a"][3:]
    process = reference.Process(reference.build_rate_matrix(rates, [0.25] * 4), np.full(4, 0.25))
    bases = {tip: row.translate(str.maketrans("0123", "ACGT")) for tip, row in rows.items()}
    rows["a"] = rows["a"].replace("R", "{02}").replace("Y", "(13)")
    expected = reference.compute_log_likelihood(phyloem.read_tree(TREE), bases, process)
    assert phyloem.fit(rows, TREE, name, fix_lengths=True).log_likelihood == pytest.approx(expected)


@pytest.mark.skipif(not shutil.which("iqtree2"), reason="IQ-TREE is not installed")
@pytest.mark.parametrize(
    ("data_type", "model"),
    [("MORPH", "MK"), ("MORPH", "MK+G4+ASC"), ("MORPH", "ORDERED+ASC"), ("BIN", "JC2+ASC"), ("BIN", "GTR2+G4+ASC")],
)
def test_likelihood_matches_iqtree(data_type, model, tmp_path):
    rows = simulate_characters("JC2+F{0.3,0.7}+G4{1}+ASC" if data_type == "BIN" else "MULTI4_MK+G4{1}+ASC")
    fit = phyloem.fit(rows, TREE, model)
    (tmp_path / "m.phy").write_text(format_phylip(rows))
    (tmp_path / "t.nwk").write_text(fit.tree.newick())
    command = ["iqtree2", "-s", "m.phy", "-st", data_type, "-m", fit.model.text, "-te", "t.nwk", "-blfix", "-T", "1"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert float(re.search(r"BEST SCORE FOUND : (\S+)", output)[1]) == pytest.approx(fit.log_likelihood, abs=2e-3)


def test_default_corrects_only_matrices_of_variable_characters():
    rows = simulate_characters(sites=3000)
    fit = phyloem.fit(rows, TREE)
    assert fit.model.ascertained and np.nansum(fit.tree.lengths) == pytest.approx(1.55, rel=0.2)
    assert not phyloem.fit(rows, TREE, ascertainment="off").model.ascertained
    assert not phyloem.fit(simulate_characters("MULTI4_MK+G4{1}"), TREE).model.ascertained
    assert any("lacks +ASC" in warning for warning in phyloem.fit(rows, TREE, "MK").warnings)


def test_search_support_ancestors_and_saving(tmp_path):
    rows = simulate_characters(sites=1000)
    fit = phyloem.fit(rows, support=True, ancestors=True, per_site=True)
    assert fit.log_likelihood == pytest.approx(phyloem.fit(rows, TREE).log_likelihood, abs=0.05)
    assert min(branch["support"]["bootstrap"] for branch in fit.branches if branch.get("support")) > 80
    fit.save(tmp_path)
    loaded = phyloem.load(tmp_path)
    assert loaded.to_dict() == fit.to_dict() and loaded.model.alphabet == fit.model.alphabet
    assert re.fullmatch(r"(>\w+\n[0-3]{1000}\n)+", (tmp_path / "ancestors.fasta").read_text())
    refit = phyloem.fit(rows, fit.tree, fit.model.text, fix_lengths=True)
    assert refit.log_likelihood == pytest.approx(fit.log_likelihood)
    assert phyloem.simulate(loaded.tree, loaded.model, sites=50).alignment.alphabet.n_states == 4
    assert "Model: MK+" in phyloem.draw(loaded).svg


def test_model_may_have_unobserved_states():
    rows = simulate_characters("JC2")
    bases = {name: row.translate(str.maketrans("01", "AC")) for name, row in rows.items()}
    fits = [phyloem.fit(data, TREE, model, fix_lengths=True) for data, model in ((rows, "MULTI4_MK"), (bases, "JC"))]
    assert fits[0].log_likelihood == pytest.approx(fits[1].log_likelihood)
    with pytest.raises(PhyloemError, match="read as 4-state, but JC2 is a binary model"):
        phyloem.fit(simulate_characters(), TREE, "JC2")
    with pytest.raises(PhyloemError, match="MULTI3_MK"):
        phyloem.simulate(TREE, "MK", sites=10)


@pytest.mark.parametrize("format", ["phylip", "nexus"])
def test_characters_as_a_partition_beside_dna(format, tmp_path):
    characters, bases = simulate_characters(sites=40), simulate_characters("JC", 400)
    rows = {name: characters[name] + bases[name] for name in bases}
    nexus = "#NEXUS\nbegin data; dimensions nchar=440; format datatype=mixed(standard:1-40,dna:41-440); matrix\n{};end;"
    text = format_phylip(rows)
    (tmp_path / "matrix").write_text(text if format == "phylip" else nexus.format(text.partition("\n")[2]))
    (tmp_path / "parts").write_text("MK+ASC+BU{1}, shape = 1-40\nJC+BU{1}, gene = 41-440\n")
    fit = phyloem.fit(tmp_path / "matrix", TREE, partitions=tmp_path / "parts", fix_lengths=True)
    parts = [
        phyloem.fit(data, TREE, model, fix_lengths=True) for data, model in ((characters, "MK+ASC"), (bases, "JC"))
    ]
    assert fit.log_likelihood == pytest.approx(sum(part.log_likelihood for part in parts))
    (tmp_path / "parts").write_text("MORPH, shape = 1-40\nDNA, gene = 41-440\n")
    fit = phyloem.fit(tmp_path / "matrix", partitions=tmp_path / "parts", ancestors=True)
    assert [partition.model.ascertained for partition in fit.partitions] == [True, False]
    fit.save(tmp_path / "out")
    assert phyloem.load(tmp_path / "out").to_dict() == fit.to_dict()
    refit = phyloem.fit(tmp_path / "matrix", fit.tree, partitions=tmp_path / "out/partitions.nex")
    assert refit.log_likelihood == pytest.approx(fit.log_likelihood, abs=0.01)


def test_models_are_ranked_and_selected():
    rows = simulate_characters("JC2+F{0.2,0.8}+ASC", 1000)
    assert phyloem.fit(rows, TREE).model.name == "GTR2+FO+ASC"
    rows = simulate_characters("MULTI4_MK+G4{0.3}", 1000)
    assert [row["name"] for row in phyloem.models(rows, TREE, candidates=["MK", "MK+G4"]).to_dict()["models"]] == [
        "MK+G4",
        "MK",
    ]
    assert phyloem.fit(rows, TREE, trace=True).model.alphabet.n_states == 4
    assert phyloem.models(rows, TREE).to_dict()["models"][0]["name"].startswith("MK+")
