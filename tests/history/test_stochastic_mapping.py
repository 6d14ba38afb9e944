"""Sampled histories, compared with their posterior expectations."""

import numpy as np
import pytest
import reference
from history_cases import SKEWED_HKY, assert_changes_match_states

import phyloem


@pytest.mark.parametrize(("seed", "model"), [(0, f"{SKEWED_HKY}+I{{0.2}}+G4{{0.6}}"), (1, "JC"), (2, "LG+G2{1}")])
def test_sampled_history_means_match_expectations(seed, model):
    rng, process = np.random.default_rng(seed), reference.build_process(phyloem.Model(model))
    tree = reference.generate_random_tree(rng, 6, mean_length=0.4, rooted=seed != 1, lone_children=0.2, polytomies=0.2)
    sequences = reference.simulate_alignment(rng, tree, process, 40, gaps=0.3, ambiguity=0.1)
    fit = phyloem.fit(sequences, tree.newick(), model, fix_lengths=True)
    draws, expectations = (
        phyloem.histories(fit, sequences, draws=1500),
        reference.compute_expectations(tree, sequences, process),
    )

    def assert_mean(values, expected):
        values = np.array(values, float)
        assert (abs(values.mean(0) - expected) < 4.5 * ((values.var(0) + 0.01) / len(values)) ** 0.5).all()

    assert_mean([[branch.total for branch in history.branches] for history in draws], expectations.total[1:])
    assert_mean([[branch.visible for branch in history.branches] for history in draws], expectations.visible[1:])
    assert_mean([history.rates for history in draws], expectations.posteriors @ process.get_classes()[0])
    n_states = len(process.states)
    types = [
        np.bincount(history.changes["old"].astype(int) * n_states + history.changes["new"], None, n_states**2)
        for history in draws
    ]
    assert_mean(types, expectations.changes.sum(0).ravel())
    assert_changes_match_states(draws[0])
    for tip in fit.tree.tips:
        allowed = reference.get_allowed_states(sequences[tree.names[tip]], process.states)
        for state, is_allowed in zip(draws[0].states[tip], allowed, strict=True):
            assert is_allowed.all() if state >= n_states else is_allowed[state]
    first, second = (phyloem.histories(fit, sequences, draws=8)[7].changes for _ in range(2))
    assert (first == second).all()


def test_histories_of_loaded_partitioned_fit_match_total(tmp_path, data):
    alignment = data / "primates.fasta"
    phyloem.fit(alignment, data / "primates.nwk", "HKY+G4", partitions=data / "primates.partitions").save(tmp_path)
    fit = phyloem.load(tmp_path)
    totals = [history.substitutions.total for history in phyloem.histories(fit, alignment, draws=40)]
    assert np.mean(totals) == pytest.approx(fit.substitutions.total, abs=4 * np.std(totals) / 40**0.5)
