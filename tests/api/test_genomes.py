import os
import pickle

import numpy as np
import pytest
from outbreak_data import simulate_outbreak, write_fasta, write_maple, write_vcf

import phyloem
from phyloem import PhyloemError
from phyloem.sequences.sparse_alignment import SparseAlignment

# Gene P is ATG GAT CTG AAA TTT TAA at 11-28. Gene M, ATG AAA TAA on the reverse strand, is at 41-49.
REFERENCE = ("C" * 10 + "ATGGATCTGAAATTTTAA" + "C" * 12 + "TTATTTCAT").ljust(1000, "G")
TREE = "(((a,b,c)inner,d)outer,e,f,g)root;"
GFF = "##gff-version 3\nchr\t.\tCDS\t11\t28\t.\t+\t0\tID=1;gene=P\nchr\t.\tCDS\t41\t49\t.\t-\t0\tID=2;gene=M\n"
GENBANK = """LOCUS       chr                     1000 bp    DNA     linear   VRL 01-JAN-2020
FEATURES             Location/Qualifiers
     CDS             join(11..15,16..28)
                     /gene="P"
     CDS             complement(41..49)
                     /gene="M"
ORIGIN
//
"""


def mutate_reference(**bases_by_position):
    bases = list(REFERENCE)
    for key, text in bases_by_position.items():
        bases[int(key[1:]) - 1 : int(key[1:]) - 1 + len(text)] = text
    return "".join(bases)


def test_formats_give_the_same_fit_and_mutations(tmp_path):
    reference, sequences, _ = simulate_outbreak(1)
    reference_path = write_fasta(tmp_path / "reference.fasta", {"chr": reference})
    fasta = write_fasta(tmp_path / "a.fasta", sequences)
    expected = phyloem.fit(fasta, mutations=True)
    for path in write_vcf(tmp_path / "a.vcf", reference, sequences), write_maple(tmp_path / "a", reference, sequences):
        fit = phyloem.fit(path, reference=reference_path, mutations=True, threads=1)
        assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
        assert fit.mutations.changes == expected.mutations.changes
    dense = phyloem.fit(fasta, expected.tree, expected.model.name)
    assert dense.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.01)
    assert phyloem.fit(tmp_path / "a.vcf").tree_length == pytest.approx(expected.tree_length, rel=0.05)
    with pytest.raises(PhyloemError, match="Set `reference`, or omit `ancestors`"):
        phyloem.fit(tmp_path / "a.vcf", ancestors=True)


def test_site_table_and_intervals_need_no_dense_alignment(tmp_path, monkeypatch):
    reference, sequences, tree = simulate_outbreak(3, 20, 1000, missing_fraction=0.6)
    sequences["t0"] = sequences["t0"][:500] + "R" + sequences["t0"][501:]
    (tmp_path / "mask.bed").write_text("chr\t100\t200\n")
    masked = {name: text[:100] + "N" * 100 + text[200:] for name, text in sequences.items()}
    expected = phyloem.fit(masked, tree, "HKY", per_site=True, intervals=True)
    monkeypatch.delattr(SparseAlignment, "to_dense")
    path = write_maple(tmp_path / "a.maple", reference, sequences)
    fit = phyloem.fit(path, tree, "HKY", mask=tmp_path / "mask.bed", per_site=True, intervals=True)
    for key, values in expected.per_site.items():
        assert fit.per_site[key] == pytest.approx(values, abs=1e-3)
    assert fit.intervals.total == pytest.approx(expected.intervals.total, abs=0.11)
    for key in "length_interval", "total_interval":
        limits, expected_limits = (np.array([row[key] for row in result.branches]) for result in (fit, expected))
        assert limits == pytest.approx(expected_limits, rel=0.02, abs=1e-6)


@pytest.mark.parametrize("option", ["intervals", "ancestors"])
def test_option_that_visits_every_pattern_is_refused_above_the_limit(tmp_path, monkeypatch, option):
    monkeypatch.setattr("phyloem.api.genomes.MAX_PATTERN_CELLS", 1000)
    with pytest.raises(PhyloemError, match=f"`{option}` is limited to 1,000 sequences times site patterns"):
        phyloem.fit(write_maple(tmp_path / "a.maple", *simulate_outbreak(1)[:2]), **{option: True})


@pytest.mark.parametrize("annotation", [GFF, GENBANK])
def test_command_lists_mutations_with_their_effects(run, tmp_path, annotation):
    sequences = {
        "a": mutate_reference(p15="G", p16="A", p20="---", p100="A", p200="T"),
        "b": mutate_reference(p15="G", p20="---", p100="A", p200="T"),
        "c": mutate_reference(p15="G", p20="---", p100="A"),
        "d": mutate_reference(p15="G", p200="T", p300="NNNN"),
        "e": mutate_reference(p45="C", p1="---"),
        "f": mutate_reference(p45="C", p19="A"),
        "g": REFERENCE,
        "h": REFERENCE,
        "i": REFERENCE,
        "j": REFERENCE,
    }
    write_maple(tmp_path / "a.maple", REFERENCE, sequences)
    (tmp_path / "genes").write_text(annotation)
    (tmp_path / "tree").write_text(TREE.replace("g)", "g,h,i)"))
    result = run(
        "fit",
        "a.maple",
        "-t",
        "tree",
        "-m",
        "JC",
        "--annotation",
        "genes",
        "--support",
        "-o",
        "out",
        "--figure",
        "a.svg",
    )
    assert result.exit_code == 0 and "Added 1 sequence(s) to the tree: j" in result.output
    fit = pickle.loads(pickle.dumps(phyloem.load(tmp_path / "out")))
    changes, homoplasies, genes = fit.mutations.changes, fit.mutations.homoplasies, fit.mutations.genes
    assert set(zip(changes.node, changes.change, changes.amino_acid, changes.effect, strict=True)) == {
        ("outer", "A15G", "P:D2G", "nonsynonymous"),
        ("outer", "G200T", "", ""),
        ("inner", "del20-22", "P:del4", "in-frame"),
        ("inner", "G100A", "", ""),
        ("a", "T16A", "P:G2G", "synonymous"),
        ("c", "T200G", "", ""),
        ("e", "T45C", "M:K2R", "nonsynonymous"),
        ("f", "T45C", "M:K2R", "nonsynonymous"),
        ("f", "G19A", "P:L3L", "synonymous"),
    }
    assert (homoplasies.change, homoplasies["count"], homoplasies.reversions) == (["T45C", "T200G"], [2, 1], [0, 1])
    assert homoplasies.expected[0] == pytest.approx(2, abs=0.01)
    assert (genes.gene, genes.synonymous, genes.nonsynonymous, genes.deletions) == (["P", "M"], [2, 0], [1, 2], [1, 0])
    assert all(text in (tmp_path / "a.svg").read_text() for text in ("Mutations on a tree", "A15G"))
    assert "100" in (tmp_path / "out" / "support.nwk").read_text()
    assert not (tmp_path / "out" / "ancestors.tsv").exists()


def test_mutations_of_divergent_sequences_leave_the_fit_unchanged(data):
    arguments = data / "primates.fasta", data / "primates.nwk", "HKY+G4"
    fit = phyloem.fit(*arguments, partitions=data / "primates.partitions", mutations=True)
    expected = phyloem.fit(*arguments, partitions=data / "primates.partitions", ancestors=True)
    assert fit.log_likelihood == expected.log_likelihood
    changes, ancestral = fit.mutations.changes, expected.ancestors.changes
    probabilities = dict(zip(zip(changes.node, changes.change, strict=True), changes.probability, strict=True))
    is_likely = ancestral.probability > 0.8
    assert is_likely.sum() > 200
    keys = zip(ancestral.node[is_likely], ancestral.change[is_likely], strict=True)
    assert [probabilities[key] for key in keys] == pytest.approx(ancestral.probability[is_likely], abs=1e-3)


def test_mutations_of_an_alignment_from_a_pipe(data):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "wb") as pipe:
        pipe.write((data / "brown.fasta").read_bytes())
    with os.fdopen(read_descriptor):
        fit, expected = (
            phyloem.fit(source, data / "brown.nwk", "JC", mutations=True)
            for source in (f"/dev/fd/{read_descriptor}", data / "brown.fasta")
        )
    assert fit.log_likelihood == expected.log_likelihood and fit.mutations.changes == expected.mutations.changes


def test_large_fasta_gets_the_placement_search(tmp_path):
    _, sequences, _ = simulate_outbreak(2, 1000, 3000)
    fit = phyloem.fit(write_fasta(tmp_path / "a.fasta", sequences), model="JC", root="midpoint")
    assert fit.settings["search"] == "placement" and fit.rooted and fit.tree.n_nodes < 1300
    assert "Most mutations" in fit.summary()


def test_new_genomes_without_those_of_the_tree_are_refused():
    new_genomes = {"x": mutate_reference(p100="A"), "y": mutate_reference(p200="T"), "z": REFERENCE}
    with pytest.raises(PhyloemError, match="must hold the genomes of its tips too"):
        phyloem.fit(new_genomes, TREE, search="placement")


@pytest.mark.parametrize(("tree", "is_unrooted"), [("((a,b),c,d);", True), ("(((a,b),c),d);", False)])
def test_summary_says_where_mutations_have_no_direction(tree, is_unrooted):
    genomes = {"a": mutate_reference(p100="A"), "b": mutate_reference(p100="A"), "c": REFERENCE, "d": REFERENCE}
    assert ("in the other direction" in str(phyloem.fit(genomes, tree, "JC", mutations=True))) == is_unrooted
