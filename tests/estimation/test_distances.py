import csv
import io
import json
import pickle
import shutil
import subprocess
from itertools import combinations

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar

import phyloem
from phyloem.estimation.distances import compute_pairwise_distances
from phyloem.sequences.patterns import compress_patterns

GTR = "GTR{1.5,6,0.7,1.2,9}+F{0.35,0.25,0.1,0.3}"
UNMEASURABLE_SEQUENCES = {
    "left": "ACGT" * 10 + "-" * 40,
    "right": "-" * 40 + "ACGT" * 10,
    "whole": "ACGT" * 9 + "AAAA" + "ACGT" * 9 + "CCGT",
    "same": "ACGT" * 9 + "AAAA" + "ACGT" * 9 + "CCGT",
    "far": "CATG" * 20,
}


def simulate_sequences(model, n_tips, n_columns, **noise):
    rng, process = np.random.default_rng(1), reference.build_process(phyloem.Model(model))
    tree = reference.generate_random_tree(rng, n_tips)
    return reference.simulate_alignment(rng, tree, process, n_columns, **noise), process


def select_unambiguous_columns(first, second, states):
    return np.array([(x, y) for x, y in zip(first, second, strict=True) if x in states and y in states]).T


@pytest.mark.parametrize(
    "model", ["JC", "K80{4}", "JC+G4{0.4}", GTR + "+I{0.2}+G4{0.7}", GTR + "+R2{0.7,0.3,0.3,3}", "LG+G4{0.8}", "mtMAM"]
)
def test_distances_and_counts_match_reference_mle(model):
    sequences, process = simulate_sequences(model, 3, 300, gaps=0.1, ambiguity=0.1)
    result = phyloem.distances(sequences, model)
    for i, j in combinations(range(3), 2):
        columns = select_unambiguous_columns(sequences[result.names[i]], sequences[result.names[j]], process.states)
        pair_sequences = dict(zip("ab", map("".join, columns), strict=True))

        def build_reference_inputs(length, pair_sequences=pair_sequences):
            return (
                reference.Tree(np.array([-1, 0, 0]), np.array([0, length, 0]), ("", "a", "b")),
                pair_sequences,
                process,
            )

        mle = minimize_scalar(
            lambda t: -reference.compute_log_likelihood(*build_reference_inputs(t)),
            bounds=(1e-4, 5),
            options={"xatol": 1e-8},
        ).x
        expected = reference.compute_expectations(*build_reference_inputs(mle))
        actual = [array[i, j] for array in (result.matrix, result.sites, result.differences, result.hidden)]
        assert_allclose(actual, [mle, expected.sites[1], expected.visible[1], expected.hidden[1]], 1e-4)


@pytest.mark.parametrize("model", ["JC", "LG"])
@pytest.mark.parametrize("by_type", [False, True])
def test_site_and_difference_counts_are_exact_with_repeated_columns(model, by_type):
    sequences, process = simulate_sequences(model, 70, 90, gaps=0.2, ambiguity=0.1)
    alignment = phyloem.read_alignment({name: text + text[:70] * 2 + text[0] * 300 for name, text in sequences.items()})
    actual = compute_pairwise_distances(compress_patterns(alignment), phyloem.Model(model), by_type=by_type)
    codes = alignment.codes
    is_comparable = (codes[:, None] < len(process.states)) & (codes < len(process.states))
    assert_array_equal(actual.sites, is_comparable.sum(2))
    assert_array_equal(actual.differences, (is_comparable & (codes[:, None] != codes)).sum(2))
    assert_array_equal(actual.distances, actual.distances.T)


def test_difference_based_distances_reproduce_p_distances():
    sequences, process = simulate_sequences("LG+G4{0.5}", 4, 300)
    actual = compute_pairwise_distances(
        compress_patterns(phyloem.read_alignment(sequences)), phyloem.Model("LG+G4{0.5}")
    )
    identity_probabilities = (
        phyloem.Model("LG").P(actual.distances[..., None] * process.rates).diagonal(0, -1, -2) @ process.root
    )
    assert_allclose(1 - identity_probabilities @ process.weights, actual.differences / 300, atol=1e-5)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
@pytest.mark.parametrize(("model_name", "ape_model_name"), [("JC", "JC69"), ("F81", "F81")])
def test_closed_forms_agree_with_ape(data, model_name, ape_model_name):
    distances = f'ape::dist.dna(ape::read.FASTA(commandArgs(TRUE)), "{ape_model_name}", pairwise.deletion = TRUE)'
    script = f'if (requireNamespace("ape")) cat({distances})'
    output = subprocess.check_output(["Rscript", "-e", script, data / "primates.fasta"])
    if not output:
        pytest.skip("ape is not installed")
    matrix = phyloem.distances(data / "primates.fasta", model_name).matrix
    assert_allclose(matrix[np.triu_indices(12, 1)], np.array(output.split(), float), 2e-6)


@pytest.mark.parametrize("model", ["JC", "K80{2}"])
def test_unmeasurable_pairs_are_flagged_or_imputed(model):
    result, filled = (phyloem.distances(UNMEASURABLE_SEQUENCES, model, fill=fill) for fill in (False, True))
    assert np.isnan(result.matrix[0, 1]) and np.isinf(result.matrix[4, :4]).all() and result.matrix[2, 3] == 0
    assert result.saturated.sum() == 8 and not result.matrix.diagonal().any()
    assert "4 pair(s) are saturated" in result.warnings[0] and "'left' and 'right'" in result.warnings[1]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["matrix"][0][1] is None
    is_finite = np.isfinite(result.matrix)
    assert_array_equal(filled.matrix[is_finite], result.matrix[is_finite])
    assert_array_equal(filled.matrix, filled.matrix.T)
    assert 0 < filled.matrix[0, 1] <= filled.matrix[4, 0] < 2 * result.matrix[is_finite].max()
    assert np.isnan(filled.hidden[~is_finite]).all()


@pytest.mark.parametrize("by_type", [False, True])
def test_saturation_matches_likelihood_ratio_test(by_type):
    sequences = {str(n_differences): "C" * n_differences + "A" * (40 - n_differences) for n_differences in range(41)}
    actual = compute_pairwise_distances(
        compress_patterns(phyloem.read_alignment(sequences)), phyloem.Model("JC"), by_type=by_type
    )
    p_distances = np.arange(1, 30) / 40
    costs = 40 * (p_distances * np.log(p_distances / 0.75) + (1 - p_distances) * np.log((1 - p_distances) / 0.25))
    assert_array_equal(actual.saturated[0], np.r_[False, costs < 1.92, [True] * 11])


def test_single_difference_in_billions_of_sites_is_resolved():
    sequences = {"a": "ACGT", "b": "ACGC"}
    for model in ("JC", "K80{3}"):
        result = phyloem.distances(sequences, model, constant_sites=[2_000_000_000] * 4)
        assert result.sites[0, 1] == 8_000_000_004
        assert result.matrix[0, 1] == pytest.approx(1 / 8_000_000_004, rel=1e-4)


def test_free_parameters_are_estimated_from_all_sequences(data):
    fit = phyloem.fit(data / "primates.fasta", data / "primates.nwk", "HKY+G4")
    result, fitted_model_result = (phyloem.distances(data / "primates.fasta", model) for model in ("HKY+G4", fit.model))
    assert_allclose(result.matrix, fitted_model_result.matrix, 0.01)
    assert_allclose(phyloem.distances(data / "primates.fasta", result.model.text).matrix, result.matrix, 1e-7)
    assert phyloem.distances(data / "primates.fasta").model.rate_heterogeneity


@pytest.mark.parametrize("n_tips", [2, 3])
def test_default_model_supports_two_and_three_sequences(n_tips):
    sequences, _ = simulate_sequences("JC", n_tips, 2000)
    assert_allclose(phyloem.distances(sequences).matrix, phyloem.distances(sequences, "JC").matrix, 0.02)


@pytest.mark.parametrize("model", ["K80+ASC", None])
def test_snp_alignments_are_not_inflated(model):
    full_alignment, _ = simulate_sequences("K80{4}", 8, 8000)
    snps, _ = simulate_sequences("K80{4}+ASC", 8, 8000)
    assert_allclose(phyloem.distances(snps, model).matrix, phyloem.distances(full_alignment, "K80{4}").matrix, 0.1)


@pytest.fixture(scope="module")
def rabies_snps(data):
    sequences = dict(list(phyloem.read_alignment(data / "rabies.fasta").to_dict().items())[:12])
    columns = [column for column in zip(*sequences.values(), strict=True) if len(set(column) & set("ACGT")) > 1]
    return dict(zip(sequences, map("".join, zip(*columns, strict=True)), strict=True))


def test_distances_are_per_snp_column_when_the_warning_says_so(rabies_snps):
    result = phyloem.distances(rabies_snps, "HKY")
    assert "per SNP column" in result.warnings[-1]
    column_count = len(next(iter(rabies_snps.values())))
    assert_allclose(result.matrix * column_count, result.differences, rtol=0.2)


@pytest.mark.parametrize("command", ["distances", "models", "check --replicates 39"])
def test_commands_offer_the_ascertainment_option_that_the_warning_names(run, rabies_snps, command):
    fasta = "".join(f">{name}\n{text}\n" for name, text in rabies_snps.items())
    arguments = *command.split(), "-", "--json", *["-m", "K80"] * (command != "models")
    corrected, uncorrected = run(*arguments, stdin=fasta), run(*arguments, "--ascertainment", "off", stdin=fasta)
    assert "+ASC" in corrected.stdout and "--ascertainment off" in corrected.stderr
    assert uncorrected.exit_code == 0 and "+ASC" not in uncorrected.output


def test_result_is_independent_of_thread_count_and_picklable():
    sequences, _ = simulate_sequences(GTR, 80, 200)
    serial, threaded = (phyloem.distances(sequences, GTR, threads=threads) for threads in (1, 3))
    assert serial.to_dict() == pickle.loads(pickle.dumps(threaded)).to_dict()


def test_command_writes_phylip_tsv_and_json(run, data, tmp_path):
    arguments = "distances", data / "brown.fasta", "-m", "F81"
    result = phyloem.distances(data / "brown.fasta", "F81")
    count, *rows = map(str.split, run(*arguments).stdout.splitlines())
    assert count == ["5"] and tuple(row[0] for row in rows) == result.names
    assert_allclose(np.array([row[1:] for row in rows], float), result.matrix, atol=1e-8)
    table = run(*arguments, "--tsv").stdout
    pairs = list(csv.DictReader(io.StringIO(table), delimiter="\t"))
    assert [(row["first"], row["second"]) for row in pairs] == list(combinations(result.names, 2))
    assert float(pairs[0]["hidden"]) == pytest.approx(895 * result.matrix[0, 1] - int(pairs[0]["differences"]))
    assert "10 of 10" in run(*arguments, "-o", "pairs.tsv").stdout
    assert (tmp_path / "pairs.tsv").read_text() == table
    assert "--force" in run(*arguments, "-o", "pairs.tsv").stderr
    assert json.loads(run(*arguments, "--json").stdout) == result.to_dict()


def test_phylip_names_stay_distinct():
    lines = list(
        phyloem.distances({"Homo sapiens neanderthalensis": "ACGT" * 5, "b": "ACGA" * 5}, "JC").format_phylip()
    )
    assert lines[1].startswith("Homo_sapiens_neanderthalensis 0.0")
    with pytest.raises(phyloem.PhyloemError, match="one name"):
        list(phyloem.distances({"a b": "ACGT", "a_b": "ACGT"}, "JC").format_phylip())


def test_strict_phylip_names_are_short_and_distinct(run, tmp_path):
    names = ["Homo_sapiens_1", "Homo_sapiens_2", "Homo_sap_1", "Pan(é):x"]
    texts = ["ACGTACGTAC", "ACGTACGTAA", "ACGTACGCAA", "ACGTATGCAA"]
    (tmp_path / "a.fa").write_text("".join(f">{n}\n{text}\n" for n, text in zip(names, texts, strict=True)), "utf-8")
    result = run("distances", "a.fa", "-m", "JC", "--strict")
    rows = result.stdout.splitlines()[1:]
    assert [row[:11] for row in rows] == ["Homo_sap_2 ", "Homo_sap_3 ", "Homo_sap_1 ", "Pan____x   "]
    assert "'Homo_sapiens_2' is written as Homo_sap_3" in result.stderr
