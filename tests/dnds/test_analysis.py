"""`estimate_dnds` against the reference, codeml and simulated truths."""

import pickle
import shutil

import codeml_runner
import codon_reference
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import phyloem
from phyloem import PhyloemError
from phyloem.dnds.analysis import adjust_holm

TREE = "((a:0.3,b:0.2)ab:0.12,(c:0.4,d:0.3)cd:0.1,e:0.5);"
CODON_COUNT = 120


def simulate_gene(omegas, weights, foreground_omegas=None, codon_count=CODON_COUNT):
    """Simulate with the reference. The foreground is the branch above `ab`, which is node 1."""
    tree = phyloem.read_tree(TREE)
    by_node = np.repeat(np.array(omegas, float)[:, None], tree.n_nodes, 1)
    by_node[:, 1] = foreground_omegas or omegas
    process = codon_reference.build_process(by_node, weights, 2.5)
    sequences = reference.simulate_alignment(np.random.default_rng(3), tree, process, codon_count)
    return codon_reference.convert_to_nucleotides(sequences)


@pytest.fixture(scope="module")
def selected_sites():
    return simulate_gene([0.1, 1, 7], [0.6, 0.2, 0.2])


@pytest.fixture(scope="module")
def selected_branch():
    return simulate_gene([0.1, 1, 0.1], [0.6, 0.15, 0.25], [0.1, 1, 15])


def test_gene_test_separates_selection_from_rate_variation(tmp_path):
    selected = phyloem.estimate_dnds(simulate_gene([0.1, 1, 7], [0.6, 0.2, 0.2], codon_count=300), TREE)
    assert selected.positive_selection is True
    assert "There is evidence" in selected.summary()
    selected.save(tmp_path)
    assert phyloem.load(tmp_path).to_dict() == selected.to_dict() == pickle.loads(pickle.dumps(selected)).to_dict()
    neutral = phyloem.simulate(TREE, "M1a{0.5,0.1,2}+MH{0.1,0.02}+FQ+G4{0.7}", sites=300).alignment
    result = phyloem.estimate_dnds(neutral, TREE, test=["gene", "m1a-m2a"])
    assert result.positive_selection is False
    assert not result.selected_sites
    assert result.tests[1].p_value < 0.05


def test_nested_models_are_ordered_without_selection():
    tests = ["m1a-m2a", "m7-m8", "m8a-m8", "branch", "branch-site"]
    result = phyloem.estimate_dnds(simulate_gene([0.2], [1.0], codon_count=40), TREE, test=tests, foreground="a")
    assert [test.name for test in result.tests] == tests
    assert all(0 <= test.statistic < 4 for test in result.tests)
    assert result.tests[1].alternative_log_likelihood == result.tests[2].alternative_log_likelihood
    assert result.positive_selection is None


def test_bimodal_beta_reaches_the_maximum_of_the_discrete_models():
    """With omega at 0 or 6 only, M8a can equal M1a and M8 can equal M2a. A local maximum of M8 is 4.4 lower."""
    alignment = simulate_gene([1e-4, 6], [0.7, 0.3], codon_count=100)
    discrete, beta = phyloem.estimate_dnds(alignment, TREE, test=["m1a-m2a", "m8a-m8"]).tests
    for key in "null_log_likelihood", "alternative_log_likelihood":
        assert beta[key] == pytest.approx(discrete[key], abs=0.01)
    log_likelihood = phyloem.fit(alignment, TREE, "M8").log_likelihood
    assert log_likelihood == pytest.approx(discrete["alternative_log_likelihood"], abs=0.01)


@pytest.mark.skipif(not shutil.which("codeml"), reason="needs PAML")
@pytest.mark.parametrize(
    ("test", "model", "foreground"),
    [
        ("m1a-m2a", "M2a", []),
        ("m7-m8", "M8", []),
        ("branch-site", "branch-site", ["ab"]),
        ("branch-site", "branch-site", ["ab", "a"]),
    ],
)
def test_likelihood_and_site_probabilities_match_codeml(
    tmp_path, selected_sites, selected_branch, test, model, foreground
):
    alignment = selected_branch if foreground else selected_sites
    result = phyloem.estimate_dnds(alignment, TREE, test=test, foreground=foreground)
    lengths = {row.node: f":{row.length:.8f}" + " #1" * (row.node in foreground) for row in result.branches}
    newick = "((a{a},b{b}){ab},(c{c},d{d}){cd},e{e});".format(**lengths)
    estimates = result.tests[0].alternative_model
    omega = estimates.omega_parameters["omega" if model == "M8" else "omega2"]
    fixed = {"fix_blength": 2, "method": 0, "fix_kappa": 1, "kappa": estimates.kappa, "omega": omega}
    if foreground:  # the reported lengths are those of M1a, so codeml must estimate them
        fixed |= {"fix_blength": 1, "method": 1}
    for _ in range(20):  # codeml starts from random values, and often stops at a lower maximum
        log_likelihood = codeml_runner.run_codeml(tmp_path, alignment, newick, model, **fixed)
        if log_likelihood > result.tests[0].alternative_log_likelihood - 0.005:
            break
    assert result.tests[0].alternative_log_likelihood == pytest.approx(log_likelihood, abs=0.005)
    expected = codeml_runner.read_positive_probabilities(tmp_path, model)
    assert_allclose([site.probability_positive for site in result.sites], expected, atol=0.005)


def test_branch_model_likelihood_matches_reference(selected_branch):
    result = phyloem.estimate_dnds(selected_branch, TREE.replace("ab", "#1"), test="branch")
    estimates = result.tests[0].alternative_model
    background, foreground = estimates.omega_parameters.values()
    assert foreground > 3 * background
    assert [row.class_omega for row in result.branches] == [foreground] + [background] * 6
    frequencies = phyloem.fit(selected_branch, TREE, "M0{1,2}", fix_lengths=True).model.frequencies
    matrices = []
    for omega in [background, foreground, *[background] * 6]:
        matrix = np.maximum(codon_reference.build_matrix(omega, estimates.kappa), 0) / codon_reference.FREQUENCIES
        matrices.append(reference.build_rate_matrix(matrix[np.triu_indices(61, 1)], frequencies))
    symbols = dict(zip(codon_reference.CODONS, codon_reference.SYMBOLS, strict=True))
    sequences = {
        name: "".join(symbols[text[start : start + 3]] for start in range(0, len(text), 3))
        for name, text in selected_branch.items()
    }
    process = reference.Process(np.array(matrices), frequencies, states=codon_reference.SYMBOLS)
    expected = reference.compute_expectations(result.tree, sequences, process)
    assert result.tests[0].alternative_log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    nonsynonymous = (expected.changes * codon_reference.IS_NONSYNONYMOUS).sum((1, 2))
    assert_allclose([row.nonsynonymous for row in result.branches], nonsynonymous[1:], 1e-6)


def test_every_branch_is_tested_without_foreground(selected_branch):
    result = phyloem.estimate_dnds(selected_branch, TREE, test="branch-site", threads=2)
    assert [row.node for row in result.branches if row.p_holm < 0.05] == ["ab"] == [result.tests[0].branch]
    single = phyloem.estimate_dnds(selected_branch, TREE, test="branch-site", foreground="a,b", threads=1)
    assert result.tests[0].p_value == pytest.approx(7 * single.tests[0].p_value)
    assert "Selected branch" in result.summary()


def test_holm_adjustment_is_monotonic():
    assert_allclose(adjust_holm(np.array([0.01, 0.04, 0.03, 0.6])), [0.04, 0.09, 0.09, 0.6])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "m0"}, "`test` must be one of"),
        ({"test": "branch"}, "needs a foreground"),
        ({"foreground": "a"}, "`foreground` applies only"),
        ({"test": "branch", "foreground": "a,z"}, "No clear match in the tree for 'z'"),
        ({"test": "branch", "foreground": "a,c"}, "is the root"),
    ],
)
def test_invalid_options_are_refused(selected_sites, options, message):
    with pytest.raises(PhyloemError, match=message):
        phyloem.estimate_dnds(selected_sites, TREE, **options)


def test_identical_sequences_are_refused():
    with pytest.raises(PhyloemError, match="do not differ"):
        phyloem.estimate_dnds(dict.fromkeys("abcde", "ATGAAACCC"), TREE)
