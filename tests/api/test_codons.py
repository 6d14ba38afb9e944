"""Codon models in `fit`, against the reference and on simulated data."""

import pickle
import re
import shutil
import subprocess

import codon_reference
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import phyloem
from phyloem import Model, PhyloemError
from phyloem.api.inputs import read_inputs
from phyloem.estimation.partitioned_likelihood import ParameterVector
from phyloem.estimation.tree_fit import build_problem

TREE = "((a:0.3,b:0.2):0.2,(c:0.4,d:0.3):0.1,(e:0.5,f:0.2):0.3);"
REFERENCE_MODELS = {
    "M0{0.3,2.5}": ([0.3], [1.0], {}),
    # In +MH, each further changed base has its frequency relative to 1/4.
    "MGK{0.3,2.5}+MH{0.1,0.02}": ([0.3], [1.0], {"is_muse_gaut": True, "multiple_rates": (0.4, 0.32)}),
    "M2a{0.5,0.3,0.1,4,2.5}": ([0.1, 1.0, 4.0], [0.5, 0.3, 0.2], {}),
}


def simulate_gene(model="M2a{0.6,0.25,0.1,5,3}", sites=150, seed=1):
    return phyloem.simulate(TREE, model + "+FQ", sites=sites, seed=seed).alignment.to_dict()


@pytest.mark.parametrize("text", REFERENCE_MODELS)
def test_counts_match_reference(text):
    omegas, weights, options = REFERENCE_MODELS[text]
    rng, process = np.random.default_rng(2), codon_reference.build_process(omegas, weights, 2.5, **options)
    tree = reference.generate_random_tree(rng, 5, mean_length=0.6)
    sequences = reference.simulate_alignment(rng, tree, process, 30, gaps=0.15)
    expected, labels = reference.compute_expectations(tree, sequences, process), codon_reference.IS_NONSYNONYMOUS
    alignment, model = codon_reference.convert_to_nucleotides(sequences), text + codon_reference.FREQUENCY_TERM
    fit = phyloem.fit(alignment, tree.newick(), model, fix_lengths=True, per_site=True)
    by_branch_only = phyloem.fit(alignment, tree.newick(), model, fix_lengths=True)

    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-7)
    nonsynonymous = (expected.changes * labels).sum((1, 2))
    hidden_nonsynonymous = nonsynonymous - (expected.ends * labels).sum((1, 2))
    for key, values in {
        "nonsynonymous": nonsynonymous,
        "synonymous": expected.total - nonsynonymous,
        "hidden_nonsynonymous": hidden_nonsynonymous,
        "hidden_synonymous": expected.hidden - hidden_nonsynonymous,
    }.items():
        assert_allclose([branch[key] for branch in fit.branches], values[1:], 1e-6, 1e-8)
        assert_allclose([branch[key] for branch in by_branch_only.branches], values[1:], 1e-6, 1e-8)
        assert fit.substitutions[key] == pytest.approx(values.sum())
    assert_allclose(fit.per_site.synonymous + fit.per_site.nonsynonymous, expected.column_total.sum(0), 1e-6)
    assert fit.per_site.nonsynonymous.sum() == pytest.approx(nonsynonymous.sum())


@pytest.mark.skipif(not shutil.which("iqtree2"), reason="needs IQ-TREE")
@pytest.mark.parametrize("text", ["GY+F", "GY+F3X4", "GY+FQ", "MG+F3X4", "MGK+F1X4"])
def test_log_likelihood_matches_iqtree(tmp_path, text):
    model = "M0{0.3,2.5}" + codon_reference.FREQUENCY_TERM
    alignment = phyloem.simulate(TREE, model, sites=600).alignment.to_dict()
    (tmp_path / "gene.fasta").write_text("".join(f">{name}\n{bases}\n" for name, bases in alignment.items()))
    (tmp_path / "gene.nwk").write_text(TREE)
    options = ["-s", "gene.fasta", "-st", "CODON", "-m", text, "-te", "gene.nwk", "-blfix", "-T", "1"]
    output = subprocess.run(["iqtree2", *options], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    expected = float(re.search(r"BEST SCORE FOUND : (\S+)", output)[1])
    assert phyloem.fit(alignment, TREE, text, fix_lengths=True).log_likelihood == pytest.approx(expected, abs=0.002)


def test_dn_and_ds_are_equal_without_selection():
    fit = phyloem.fit(simulate_gene(), TREE, "M0{1,2}", fix_lengths=True)
    assert_allclose([[row.dn, row.ds] for row in fit.branches], [[row.length / 3] * 2 for row in fit.branches])
    assert fit.length_unit == "substitutions per codon"


@pytest.mark.parametrize("text", ["MG+F", "M3s+MH+G2", "M8", "M3+I"])
def test_gradient_matches_finite_differences(text):
    dataset, tree, _ = read_inputs(simulate_gene(sites=30), TREE, text)
    _, problem, start = build_problem(dataset, tree)
    vector = ParameterVector(problem, start)
    point = vector.pack_parameters(start)
    direction = np.random.default_rng(0).normal(size=len(point))
    values = [vector.evaluate_objective(point * np.exp(step * direction)).value for step in (-1e-5, 1e-5)]
    assert vector.evaluate_objective(point).gradient @ direction == pytest.approx(np.diff(values)[0] / 2e-5, rel=1e-4)


def test_fit_recovers_simulated_values_and_counts():
    simulation = phyloem.simulate(TREE, "M0{0.25,3}+FQ", sites=4000, history=True)
    fit = phyloem.fit(simulation.alignment, TREE, "GY+FQ")
    record = fit.model.to_dict()
    assert (record["omega"], record["kappa"]) == pytest.approx((0.25, 3), rel=0.06)
    assert fit.substitutions["total"] == pytest.approx(len(simulation.history.changes["node"]), rel=0.02)


@pytest.mark.parametrize("text", ["M8a", "MG+F1X4+CODE2+MH", "GY+G2"])
def test_text_and_saved_fit_reproduce_the_fit(tmp_path, text):
    alignment = {
        name: text.replace("AGA", "CGA").replace("AGG", "CGG") for name, text in simulate_gene(sites=40).items()
    }
    alignment["a"] = "ANRA-G" + alignment["a"][6:]
    fit = phyloem.fit(alignment, TREE, text, per_site=True)
    repeated = phyloem.fit(alignment, fit.tree, fit.model.text, fix_lengths=True)
    assert repeated.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-6)
    fit.save(tmp_path)
    loaded = phyloem.load(tmp_path)
    assert loaded.to_dict() == fit.to_dict() == pickle.loads(pickle.dumps(fit)).to_dict()
    assert_allclose(loaded.per_site.hidden_synonymous, fit.per_site.hidden_synonymous, 1e-8)
    assert "Nonsynonymous" in fit.summary()


def test_partitions_get_their_own_omega(tmp_path):
    genes = simulate_gene("M0{0.1,2}", 200), simulate_gene("M0{1.5,2}", 200, seed=2)
    alignment = {name: genes[0][name] + "TAA" + genes[1][name] + "TGA" for name in genes[0]}
    fit = phyloem.fit(alignment, TREE, "M0+FQ", partitions={"first": "1-603", "second": "604-1206"})
    assert [model.to_dict()["omega"] for model in fit.models] == pytest.approx([0.1, 1.5], rel=0.35)
    fit.save(tmp_path)
    repeated = phyloem.fit(alignment, fit.tree, partitions=tmp_path / "partitions.nex")
    assert repeated.log_likelihood == pytest.approx(fit.log_likelihood, abs=0.01)
    assert len(phyloem.histories(phyloem.load(tmp_path), alignment)[0].changes) == pytest.approx(
        fit.substitutions["total"], rel=0.1
    )
    with pytest.raises(PhyloemError, match="'first' holds only a part of codon 201"):
        phyloem.fit(alignment, TREE, "M0", partitions={"first": "1-601", "second": "602-1206"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("M2a{0.5,2}", "p0,p1,omega0,omega2,kappa"),
        ("M2a{0.7,0.7,0.1,2,2}", "add up to 1.4"),
        ("M2a{0.5,0.2,0.1,0.5,2}", "omega2 must be at least 1"),
        ("GTR+F3X4", "needs a codon model"),
        ("M0+FO", "counts its frequencies"),
        ("M0+CODE7", "no NCBI genetic code"),
        ("M0+MH{0.1,0.1}", "both M0 and"),
    ],
)
def test_invalid_model_is_refused(text, message):
    with pytest.raises(PhyloemError, match=message):
        Model(text)


def test_genetic_code_needs_a_codon_model():
    with pytest.raises(PhyloemError, match="`genetic_code` applies only to codon models"):
        phyloem.fit(simulate_gene(), TREE, "HKY", genetic_code=2)


def test_intervals_cover_simulated_counts():
    simulation = phyloem.simulate(TREE, "M0{0.5,2}+FQ", sites=150, history=True)
    fit, changes = phyloem.fit(simulation.alignment, TREE, "M0+FQ", intervals=True), simulation.history.changes
    is_nonsynonymous = codon_reference.IS_NONSYNONYMOUS[changes["old"], changes["new"]]
    covered = []
    for node, row in enumerate(fit.branches, 1):
        for key, mask in ("synonymous", ~is_nonsynonymous), ("nonsynonymous", is_nonsynonymous):
            low, high = row[f"{key}_interval"]
            covered.append(low <= (changes["node"][mask] == node).sum() <= high)
            assert high - low < 8 * row.total**0.5
        assert all(row[f"{key}_interval"][0] < row[key] < row[f"{key}_interval"][1] for key in ("dn", "ds"))
    assert np.mean(covered) > 0.85
    assert fit.intervals.model["omega"][0] < 0.5 < fit.intervals.model["omega"][1]


def test_tree_and_ancestors_are_inferred(tmp_path):
    fit = phyloem.fit(
        simulate_gene("M0{0.5,2}"), model="M0", search="fast", outgroup=["e", "f"], ancestors=True, support=True
    )
    assert max(row.support["alrt"] for row in fit.branches if "support" in row) > 95
    clades = {"".join(sorted(tip.name for tip in node.get_terminals())) for node in fit.tree.to_phylo().find_clades()}
    assert {"ab", "cd", "ef"} <= clades
    changes = fit.ancestors.changes
    rows = zip(changes["from"], changes["column"], changes["to"], strict=True)
    amino_acids = codon_reference.AMINO_ACIDS
    assert list(changes.amino_acid_change) == [
        f"{amino_acids[old]}{codon}{amino_acids[new]}" for old, codon, new in rows
    ]
    fit.save(tmp_path)
    assert phyloem.load(tmp_path).ancestors.alignment.to_dict() == fit.ancestors.alignment.to_dict()


def test_incremental_em_reaches_the_same_maximum():
    alignment = simulate_gene("M0{0.5,2}", 40)
    fits = [phyloem.fit(alignment, TREE, "M0", algorithm=algorithm) for algorithm in ("accelerated", "incremental")]
    assert fits[1].log_likelihood == pytest.approx(fits[0].log_likelihood, abs=0.01)
