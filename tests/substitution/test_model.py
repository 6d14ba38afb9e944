"""Model strings in both grammars, and their likelihoods compared with IQ-TREE's."""

import pickle
import re
import shutil
import subprocess

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.linalg import expm

import phyloem
from phyloem import Model, PhyloemError
from phyloem.substitution.catalogue import PROTEIN_MATRICES

# Rates AC, AG, AT, CG, CT, GT that IQ-TREE sets from the values 2, 3, 4, ... in braces.
RATES = {
    ("JC", "F81"): "111111",
    ("K80", "HKY"): "121121",
    ("TNe", "TN"): "121131",
    ("K81", "K81u"): "123321",
    ("TPM2", "TPM2u"): "232131",
    ("TPM3", "TPM3u"): "231231",
    ("TIMe", "TIM"): "123341",
    ("TIM2e", "TIM2"): "232141",
    ("TIM3e", "TIM3"): "231241",
    ("TVMe", "TVM"): "234531",
    ("SYM", "GTR"): "234561",
}
UNEQUAL = "+F{0.35,0.3,0.1,0.25}"
needs_iqtree = pytest.mark.skipif(not shutil.which("iqtree2"), reason="IQ-TREE is not installed")


def list_fixed_dna_models():
    for names, rates in RATES.items():
        values = ",".join(sorted(set(rates) - {"1"}))
        for name, frequencies in zip(names, ("", UNEQUAL), strict=True):
            yield pytest.param(name + (values and f"{{{values}}}") + frequencies, rates, id=name)


def run_iqtree(directory, alignment, tree, *options):
    """IQ-TREE's log-likelihood on this topology."""
    command = ["iqtree2", "-s", alignment, "-te", tree, "-T", 1, "-seed", 1, "-keep-ident", "-pre", directory / "peer"]
    subprocess.run([*map(str, command), "-redo", *map(str, options)], check=True, capture_output=True)
    return float(re.search(r"Log-likelihood of the tree: (\S+)", (directory / "peer.iqtree").read_text())[1])


def assert_same_values(actual, expected):
    assert_allclose(actual.Q, expected.Q, 1e-8, 1e-12)
    assert_allclose(actual.category_rates, expected.category_rates, 1e-7)
    assert_allclose(actual.category_weights, expected.category_weights, 1e-8)
    assert actual.ascertained == expected.ascertained


@pytest.mark.parametrize(("text", "rates"), list(list_fixed_dna_models()))
def test_dna_model_rate_classes(text, rates):
    frequencies = [0.35, 0.3, 0.1, 0.25] if UNEQUAL in text else [0.25] * 4
    assert_allclose(Model(text).Q, reference.build_rate_matrix(list(map(int, rates)), frequencies))
    assert_same_values(Model(Model(text).text), Model(text))
    assert Model(re.match(r"\w+", text)[0]).n_parameters == len(set(rates)) - 1 + 3 * (UNEQUAL in text)


@pytest.mark.parametrize(
    ("raxml", "plain"),
    [
        ("GTR{2/4/6/8/10/2}+FU{0.35/0.3/0.1/0.25}", "GTR{1,2,3,4,5}" + UNEQUAL),
        ("HKY{1/4}+FE", "K80{4}"),
        ("TN93{2/4/6}+FU{0.35/0.3/0.1/0.25}", "TN{2,3}" + UNEQUAL),
        ("TPM2{2/3/1}", "TPM2{2,3}"),
        ("TIM1ef{1/2/3/4}", "TIMe{2,3,4}"),
        ("TVMef{2/3/4/5/1}", "TVMe{2,3,4,5}"),
        ("JC+IU{0.2}+G4m{0.5}", "JC+I{0.2}+G4{0.5}"),
        ("JC+R2{0.5/2.5}{0.75/0.25}", "JC+R2{0.75,0.5,0.25,2.5}"),
        ("JC+ASC_LEWIS", "JC+ASC"),
        (" hky{4} + f{0.35, 0.3, 0.1, 0.25} + g{5e-1} ", "HKY{4}" + UNEQUAL + "+G4{0.5}"),
        ("JC+G4{0.5}+I{0.2}", "JC+I{0.2}+G4{0.5}"),
        ("MTREV+g8{1}", "mtREV+G8{1}"),
    ],
)
def test_both_grammars_give_equal_models(raxml, plain):
    assert_same_values(Model(raxml), Model(plain))


@pytest.mark.parametrize(
    ("text", "name", "n_parameters"),
    [
        ("gtr+g", "GTR+F+G4", 9),
        ("GTR+FC+I+G4", "GTR+F+I+G4", 10),
        ("HKY+FO", "HKY+FO", 4),
        ("GTR+FE", "GTR+FQ", 5),
        ("JC+R5", "JC+R5", 8),
        ("LG+G4", "LG+G4", 1),
        ("LG+F+I", "LG+F+I", 20),
        ("GTR20", "GTR20+F", 208),
        ("HKY{2}+G4{0.5}+ASC", "HKY+F+G4+ASC", 3),
    ],
)
def test_names_and_parameter_counts(text, name, n_parameters):
    assert (Model(text).name, Model(text).n_parameters) == (name, n_parameters)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("GRT+G4", "unknown model"),
        ("", "unknown model"),
        ("GTR+X", r"\+X is unknown"),
        ("GTR{1,2}", "takes 5"),
        ("GTR{1,2,3,4,-5}", "not negative"),
        ("HKY{nan}", "finite"),
        ("HKY{two}", "numbers"),
        ("HKY{2", "unknown model"),
        ("F81+F{0.5,0.5,0.5,0.5}", "add up to 2"),
        ("JC+I{1}", "below 1"),
        ("JC+G4{0}", "shape"),
        ("JC+G0", "categories"),
        ("JC+G4+R3", "twice"),
        ("JC+I+ASC", "cannot apply"),
        ("JC+R2{0.5,1}", "takes 4"),
        ("HKY{1e300}", "at most"),
        ("HKY+BU{2}", "`partitions`"),
        ("PROTGTR{absent.txt}", "name a file"),
    ],
)
def test_invalid_models_are_refused(text, cause):
    with pytest.raises(PhyloemError, match=cause):
        Model(text)


@pytest.mark.parametrize("text", ["JC", "GTR{1,5,2,0,9}" + UNEQUAL, *PROTEIN_MATRICES])
def test_rate_matrix_is_normalised_and_transition_matrix_matches_expm(text):
    model = Model(text)
    assert -model.frequencies @ np.diag(model.Q) == pytest.approx(1)
    assert_allclose(model.frequencies @ model.Q, 0, atol=1e-14)
    times = [0, 1e-9, 0.3, 100]
    assert_allclose(model.P(times), [expm(model.Q * time) for time in times], 1e-9, 1e-14)


def test_transition_matrix_needs_values_and_a_valid_length():
    with pytest.raises(PhyloemError, match="no values for its frequencies and rates"):
        Model("GTR").P(1)
    with pytest.raises(PhyloemError, match="not negative"):
        Model("JC").P(-1)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *(("primates", model) for model in ("JC", "HKY+FO", "TIM2+I+G4", "TVMe+R3", "K80+I+R2", "GTR+FQ+G8")),
        ("brown", "GTR+G4"),
        ("chloroplast", "cpREV+F+G4"),
        ("brown", "012343+IC+G4a"),
        ("chloroplast", "GTR20"),
    ],
)
def test_fitted_model_round_trips_through_text_and_record(data, name, model):
    fit = phyloem.fit(data / f"{name}.fasta", data / f"{name}.nwk", model)
    refitted = phyloem.fit(data / f"{name}.fasta", fit.tree, fit.model.text, fix_lengths=True)
    assert fit.converged and not Model(fit.model.text).free
    assert refitted.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-5)
    assert refitted.substitutions == pytest.approx(fit.substitutions, rel=1e-6)
    for copy in (Model.from_dict(fit.model.to_dict()), pickle.loads(pickle.dumps(fit.model))):
        assert copy.to_dict() == fit.model.to_dict()


def test_nested_model_has_no_higher_likelihood(data):
    chains = [
        ("JC", "K80", "TNe", "TIM2e", "SYM", "GTR+FO"),
        ("HKY", "HKY+I", "HKY+I+G4"),
        ("HKY+R2", "HKY+R3", "HKY+R4"),
    ]
    for chain in chains:
        values = [phyloem.fit(data / "primates.fasta", data / "primates.nwk", model).log_likelihood for model in chain]
        assert np.diff(values).min() > -0.01, chain


def test_invariant_proportion_is_estimated_on_close_sequences():
    rng = np.random.default_rng(8)
    tree = reference.generate_random_tree(rng, 20, mean_length=0.0005)
    inputs = (
        reference.simulate_alignment(rng, tree, reference.build_process(Model("K80{4}+G4{0.3}")), 2000),
        tree.newick(),
    )
    profile = [phyloem.fit(*inputs, f"K80+I{{{value}}}").log_likelihood for value in (0, 0.5, 0.8, 0.9, 0.95)]
    assert phyloem.fit(*inputs, "K80+I").log_likelihood > max(profile) - 0.01


def test_ascertainment_and_constant_sites_recover_the_true_lengths():
    rng, model = np.random.default_rng(1), "K80{4}"
    tree = reference.generate_random_tree(rng, 10, mean_length=0.04)
    complete = reference.simulate_alignment(rng, tree, reference.build_process(Model(model)), 20_000)
    columns = np.array([list(text) for text in complete.values()])
    constant = (columns == columns[0]).all(0)
    variable = dict(zip(complete, map("".join, columns[:, ~constant]), strict=True))
    counts = [int((columns[0, constant] == base).sum()) for base in "ACGT"]
    length = phyloem.fit(complete, tree.newick(), "K80").tree_length
    assert length == pytest.approx(np.nansum(tree.lengths), rel=0.03)
    assert phyloem.fit(variable, tree.newick(), "K80", constant_sites=counts).tree_length == pytest.approx(length, 1e-3)
    assert phyloem.fit(variable, tree.newick(), "K80+ASC").tree_length == pytest.approx(length, rel=0.1)
    assert phyloem.fit(variable, tree.newick(), "K80", ascertainment="off").tree_length > 1.5 * length
    with pytest.raises(PhyloemError, match="constant column"):
        phyloem.fit(complete, tree.newick(), "K80+ASC")


@needs_iqtree
@pytest.mark.parametrize(
    ("name", "model"),
    [
        *(("primates", case.values[0]) for case in list_fixed_dna_models()),
        ("primates", f"HKY{{5}}{UNEQUAL}+I{{0.3}}"),
        ("primates", f"HKY{{5}}{UNEQUAL}+I{{0.2}}+G4{{0.6}}"),
        ("primates", f"HKY{{5}}{UNEQUAL}+G8{{0.3}}"),
        ("primates", f"HKY{{5}}{UNEQUAL}+R3{{0.5,0.2,0.3,1,0.2,3}}"),
        *(("chloroplast", f"{matrix}+G2{{0.7}}") for matrix in PROTEIN_MATRICES),
    ],
)
def test_fixed_parameter_likelihoods_agree_with_iqtree(data, tmp_path, name, model):
    alignment, tree = data / f"{name}.fasta", data / f"{name}.nwk"
    # IQ-TREE 2.0 counts the frequencies of a bare TPM2 or TPM3, and rounds protein matrices in its own way.
    expected = run_iqtree(
        tmp_path, alignment, tree, "-m", model + "+FQ" * (name == "primates" and "+F" not in model), "-blfix"
    )
    assert phyloem.fit(alignment, tree, model, fix_lengths=True).log_likelihood == pytest.approx(expected, rel=1e-7)


@needs_iqtree
def test_ascertained_likelihoods_agree_with_iqtree(data, tmp_path):
    alignment, tree, snps = phyloem.read_alignment(data / "primates.fasta"), data / "primates.nwk", tmp_path / "snps.fa"
    variable = [len(set(column) - {"-"}) > 1 for column in zip(*alignment.to_dict().values(), strict=True)]
    rows = ((name, "".join(np.array(list(text))[variable])) for name, text in alignment.to_dict().items())
    snps.write_text("".join(f">{name}\n{text}\n" for name, text in rows))
    model = f"HKY{{5}}{UNEQUAL}+G4{{0.8}}+ASC"
    expected = run_iqtree(tmp_path, snps, tree, "-m", model, "-blfix")
    assert phyloem.fit(snps, tree, model, fix_lengths=True).log_likelihood == pytest.approx(expected, abs=2e-3)
    expected = run_iqtree(tmp_path, snps, tree, "-m", f"HKY{UNEQUAL}+ASC")
    assert phyloem.fit(snps, tree, f"HKY{UNEQUAL}+ASC").log_likelihood == pytest.approx(expected, abs=0.02)


@needs_iqtree
def test_partitioned_likelihoods_agree_with_iqtree(data, tmp_path):
    alignment, tree, parts = data / "primates.fasta", data / "primates.nwk", tmp_path / "parts.nex"
    last = phyloem.read_alignment(alignment).n_columns
    parts.write_text(
        f"#nexus\nbegin sets;\ncharset a = 1-{last}\\3;\ncharset b = 2-{last}\\3;\ncharset c = 3-{last}\\3;\n"
        "charpartition mine = K80+G4:a, TNe+I:b, K81:c;\nend;\n"
    )
    expected = run_iqtree(tmp_path, alignment, tree, "-p", parts, "-me", 0.001)
    assert phyloem.fit(alignment, tree, partitions=parts).log_likelihood == pytest.approx(expected, abs=0.01)
