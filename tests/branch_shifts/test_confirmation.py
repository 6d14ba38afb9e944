"""Shifts with partitions, and the removal of effects that saturation explains."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import reference

import phyloem
from phyloem.branch_shifts import refit, report
from phyloem.branch_shifts.confirmation import compute_shortest_paths

sys.path.append(str(Path(__file__).parents[2] / "studies"))
import shift_designs  # noqa: E402

TREE = "((((a:.1,b:.1):.05,c:.1)X:.1,(d:.1,e:.2):.1):.05,((f:.1,g:.1):.1,h:.2):.05);"
# Each codon position's rate, ts/tv ratio and frequencies.
POSITIONS = (0.6, 3, [0.35, 0.2, 0.3, 0.15]), (0.3, 2, [0.2, 0.3, 0.1, 0.4]), (2.1, 8, [0.3, 0.35, 0.1, 0.25])
PARTITIONS = {f"position{index}": f"{index}-1800\\3" for index in (1, 2, 3)}


def convert_to_sequences(tree, states):
    return {name: "".join(np.array(list("ACGT"))[row]) for name, row in zip(tree.tip_names, states, strict=True)}


@pytest.fixture(scope="module")
def coding_sequences():
    """The ts/tv ratio of every position is four times as high in clade X."""
    tree, rng = phyloem.read_tree(TREE), np.random.default_rng(0)
    factors, node = np.ones(tree.n_nodes), tree.names.index("X")
    factors[node : tree.clade_ends[node]] = 4
    by_position = [
        shift_designs.simulate_columns(
            rng, tree, ratio**shift_designs.IS_TRANSITION, np.tile(frequencies, (600, 1)), np.full(600, rate), factors
        )
        for rate, ratio, frequencies in POSITIONS
    ]
    return convert_to_sequences(tree, np.stack(by_position, -1).reshape(len(tree.tips), -1))


def test_partitioned_fit_matches_the_reference(coding_sequences, tmp_path):
    result = phyloem.shifts(coding_sequences, TREE, "HKY+FO", partitions=PARTITIONS)
    (shift,) = result.shifts
    assert (shift.node, shift.kind) == ("X", "ts/tv") and shift.interval[0] < 4 < shift.interval[1]
    assert shift.after == pytest.approx(shift.before * shift.effect) and "3 partitions" in result.summary()
    result.save(tmp_path)
    fit, log_likelihood = phyloem.load(tmp_path), 0.0
    (counts,) = phyloem.column_counts(fit, coding_sequences)
    for index, partition in enumerate(fit.partitions):
        models, root = fit.branch_models.models[index], fit.branch_models.root_frequencies[index]
        matrices = [reference.build_process(models[branch_class]).Q for branch_class in (0, *fit.branch_models.classes)]
        tree = replace(fit.tree, lengths=fit.tree.lengths * partition.rate)
        sequences = {name: text[index::3] for name, text in coding_sequences.items()}
        truth = reference.compute_expectations(tree, sequences, reference.Process(matrices, root))
        np.testing.assert_allclose(counts.total[:, index::3], truth.column_total[1:], atol=1e-7)
        log_likelihood += truth.log_likelihood
    assert result.log_likelihood == pytest.approx(log_likelihood, abs=1e-5)


def test_krylov_standard_error_matches_that_from_all_model_parameters(coding_sequences, monkeypatch):
    krylov = phyloem.shifts(coding_sequences, TREE, "GTR+FO", partitions=PARTITIONS)
    monkeypatch.setattr(refit, "_KRYLOV_DEPTH", 1000)  # more than there are parameters, so each is perturbed
    complete = phyloem.shifts(coding_sequences, TREE, "GTR+FO", partitions=PARTITIONS)
    assert krylov.shifts[0].z == pytest.approx(complete.shifts[0].z, rel=0.04)


def test_default_background_has_the_codon_positions_of_fit(coding_sequences):
    result = phyloem.shifts(coding_sequences, TREE)
    expected_columns = [partition.columns for partition in phyloem.fit(coding_sequences, TREE).partitions]
    assert [partition.columns for partition in result.fit.partitions] == expected_columns and len(expected_columns) == 3
    assert [shift.node for shift in result.shifts] == ["X"] and not result.warnings
    assert "pos3" in result.fit.model.name
    assert not phyloem.shifts(coding_sequences, TREE, codon_positions="off").fit.partitions


def test_site_frequencies_give_no_false_shift_and_keep_a_true_one(monkeypatch):
    tree, rng = shift_designs.fit_mammal_tree(), np.random.default_rng(0)
    factors = np.ones(tree.n_nodes)
    stationary = convert_to_sequences(tree, shift_designs.simulate_site_frequencies(rng, tree, 6000, factors))
    result = phyloem.shifts(stationary, tree, "GTR+FO+G4")
    assert not result.shifts and result.n_unconfirmed and "saturation explains" in result.summary()
    node = tree.parents[tree.names.index("Human")]
    factors[node : tree.clade_ends[node]] = 1 / 3
    shifted = convert_to_sequences(tree, shift_designs.simulate_site_frequencies(rng, tree, 3000, factors))
    assert [shift.tips for shift in phyloem.shifts(shifted, tree, "GTR+FO+G4").shifts] == [["Baboon", "Human"]]
    monkeypatch.setattr(report, "confirm_support", lambda selected: selected.support)
    assert phyloem.shifts(stationary, tree, "GTR+FO+G4").shifts


def test_shortest_paths_through_each_branch():
    children = np.array([[0, 1], [2, 3], [5, 6], [7, 4]])
    lengths = np.array([3.0, 1, 2, 4, 5, 2, 1, 3, 0])
    assert compute_shortest_paths(children, lengths).tolist() == [4, 4, 6, 6, 11, 6, 6, 11, 0]


def test_case_and_unicode_variants_of_a_category_are_one_trait(coding_sequences):
    diets = ["OMNIVORE", "omnivore", "Omnivore", "caf\u00e9", "cafe\u0301", "caf\u00e9", "cafe\u0301", "caf\u00e9"]
    result = phyloem.shifts(coding_sequences, TREE, "HKY", traits={"species": list("abcdefgh"), "diet": diets})
    assert result.n_traits == 1 and len(result.shifts[0].traits) == 1


def test_unknown_state_is_a_missing_value(coding_sequences):
    table = {"species": list("abcdefgh"), "flies": ["yes", "?", "yes", "no", "Unknown", "no", "no", "no"]}
    result = phyloem.shifts(coding_sequences, TREE, "HKY", traits=table)
    assert result.n_traits == 1 and result.shifts[0].traits == ["flies=yes"]


def test_a_gc_shift_replaces_the_warning_about_composition(coding_sequences):
    sequences = coding_sequences | {"h": coding_sequences["h"][:900].replace("A", "G") + coding_sequences["h"][900:]}
    assert "composition" in " ".join(phyloem.fit(sequences, TREE, "HKY").warnings)
    result = phyloem.shifts(sequences, TREE, "HKY")
    assert ("h", "gc") in {(shift.node, shift.kind) for shift in result.shifts} and not result.warnings


@pytest.mark.parametrize("analyse", [phyloem.shifts, partial(phyloem.check, replicates=39)])
def test_reversed_sequences_need_allow_reversed(coding_sequences, analyse):
    sequences = coding_sequences | {"a": coding_sequences["a"][::-1].translate(str.maketrans("ACGT", "TGCA"))}
    with pytest.raises(phyloem.PhyloemError, match="`allow_reversed`"):
        analyse(sequences, TREE, "HKY")
    assert "reversed" in " ".join(analyse(sequences, TREE, "HKY", allow_reversed=True).warnings)
