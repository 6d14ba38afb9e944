"""Likelihoods, ancestral states and counts against a plain reference, ape and simulations."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from trait_study import study

import phyloem
from phyloem.traits.kernels import INNER_NODE, TraitData
from phyloem.traits.likelihood import TraitPosterior, build_eigensystem
from phyloem.traits.sampling import sample_history
from phyloem.trees.clades import compute_depths
from phyloem.trees.edit import assign_node_names, build_tree


def simulate_case(seed, n_tips, n_states, n_transitions, design="equal"):
    rng = np.random.default_rng(seed)
    tree = study.simulate_coalescent_tree(rng, n_tips)
    rates = study.draw_rates(rng, design, n_states) * n_transitions / np.nansum(tree.lengths)
    return tree, study.build_table(tree, study.simulate_trait(rng, tree, rates).node_states)


def reconstruct_trait(tree, table, **options):
    return phyloem.reconstruct_traits(tree, table, "state", threads=1, **options).traits[0]


def get_matrix(rows, states, key):
    matrix = np.zeros((len(states), len(states)))
    for row in rows:
        matrix[states.index(row["from"]), states.index(row.to)] = row[key]
    return matrix


def list_probabilities(trait):
    return np.array([list(row.probabilities.values()) for row in trait.nodes])


def compute_reference(tree, table, trait):
    """The reference's expectations at the fitted rates."""
    states = [row.state for row in trait.states]
    rates, symbols = get_matrix(trait.transitions, states, "rate"), "abcdefgh"[: len(states)]
    sequences = {
        name: dict(zip(states, symbols, strict=True)).get(state, "?")
        for name, state in zip(*table.values(), strict=True)
    }
    process = reference.Process(rates - np.diag(rates.sum(1)), np.full(len(states), 1 / len(states)), states=symbols)
    return states, reference.compute_expectations(tree, sequences, process)


@pytest.fixture
def short_chain(monkeypatch):
    """For tests of the exact results, which do not depend on the sampled histories."""
    monkeypatch.setattr("phyloem.traits.sampling._MAX_ITERATIONS", 2)


@pytest.mark.parametrize(("model", "n_states"), [("ER", 2), ("ER", 6), ("SYM", 4)])
def test_expectations_match_reference(model, n_states, short_chain):
    tree, table = simulate_case(n_states, 40, n_states, 20, "symmetric")
    lengths = tree.lengths.copy()
    lengths[np.setdiff1d(range(1, tree.n_nodes), tree.tips)[::5]] = 0
    tree = replace(tree, lengths=lengths)
    trait = reconstruct_trait(tree, table, model=model, min_tip_length=0)
    states, truth = compute_reference(tree, table, trait)
    assert trait.log_likelihood == pytest.approx(truth.log_likelihood, abs=1e-8)
    assert_allclose(list_probabilities(trait), truth.states[:, 0], atol=1e-8)
    assert_allclose(get_matrix(trait.transitions, states, "expected"), truth.changes.sum(0), atol=1e-6)
    assert (trait.total, trait.hidden) == pytest.approx((truth.total.sum(), truth.hidden.sum()))
    assert_allclose([row.introductions for row in trait.states], truth.changes.sum((0, 1)), atol=1e-6)


def test_missing_tips_are_inferred_and_their_branches_counted(short_chain):
    tree, table = simulate_case(1, 40, 3, 15)
    table["state"][:6] = ["?", "NA", "", "unknown", "Unknown", "N/A"]
    trait = reconstruct_trait(tree, table, model="ER")
    _, truth = compute_reference(tree, table, trait)
    assert trait.missing == 6 and trait.log_likelihood == pytest.approx(truth.log_likelihood)
    assert_allclose(list_probabilities(trait), truth.states[:, 0], atol=1e-8)
    # The reference omits branches without data below them, where equal rates give rate x length.
    unobserved_length = np.nansum(tree.lengths[truth.sites == 0])
    assert trait.total == pytest.approx(truth.total.sum() + 2 * trait.transitions[0].rate * unobserved_length)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
@pytest.mark.parametrize(("model", "n_states"), [("ER", 5), ("SYM", 3)])
def test_fit_matches_ape(model, n_states, tmp_path, short_chain):
    tree, table = simulate_case(7, 80, n_states, 30)
    table["state"][3] = "NA"
    values = ", ".join(state.removeprefix("s") for state in table["state"])
    script = f"""if (requireNamespace("ape")) {{
        tree <- ape::read.tree(text = "{tree.newick()}")
        fit <- ape::ace(c({values}), tree, "discrete", model = "{model}")
        cat(fit$loglik, t(fit$lik.anc))
    }}"""
    (tmp_path / "ace.R").write_text(script)
    if not (output := subprocess.check_output(["Rscript", tmp_path / "ace.R"]).split()):
        pytest.skip("ape is not installed")
    log_likelihood, *probabilities = map(float, output)
    trait = reconstruct_trait(tree, table, model=model)
    # ace sums over the root's states without their prior.
    assert trait.log_likelihood == pytest.approx(log_likelihood - np.log(n_states), abs=1e-3)
    assert_allclose(np.delete(list_probabilities(trait), tree.tips, 0).ravel(), probabilities, atol=1e-3)


def test_periods_match_reference_on_a_tree_cut_at_their_boundary(short_chain):
    tree, table = simulate_case(3, 30, 3, 15, "symmetric")
    trait = reconstruct_trait(tree, table, model="SYM", latest_date=2020.3)
    assert sum(period.total for period in trait.periods) == pytest.approx(trait.total)
    depths, index = np.array(compute_depths(tree)), len(trait.periods) - 3
    cut = trait.periods[index].start - 2020.3 + depths.max()
    crossing = np.flatnonzero((depths > cut) & (depths[tree.parents] < cut) & (tree.parents >= 0))
    parents, depths = np.append(tree.parents, tree.parents[crossing]), np.append(depths, [cut] * len(crossing))
    parents[crossing] = tree.n_nodes + np.arange(len(crossing))
    cut_tree = build_tree(parents, depths - depths[parents], [*tree.names, *[""] * len(crossing)])
    states, truth = compute_reference(cut_tree, table, trait)
    is_later = np.array(compute_depths(cut_tree)) > cut + 1e-9
    later_counts = sum(get_matrix(period.transitions, states, "expected") for period in trait.periods[index:])
    assert_allclose(later_counts, truth.changes[is_later].sum(0), atol=0.03)
    assert sum(period.total for period in trait.periods[index:]) == pytest.approx(truth.total[is_later].sum())


def test_sampled_histories_have_the_exact_means():
    rng = np.random.default_rng(0)
    tree = study.simulate_coalescent_tree(rng, 12)
    states = np.full(tree.n_nodes, INNER_NODE)
    states[tree.tips] = rng.integers(-1, 3, 12)
    frequencies, exchangeabilities = np.array([0.3, 1, 2]), np.array([[0, 1, 0.2], [1, 0, 0.5], [0.2, 0.5, 0]])
    data = TraitData(tree.parents, np.nan_to_num(tree.lengths), states)
    posterior = TraitPosterior(data, build_eigensystem(0.4 * exchangeabilities * frequencies, frequencies))
    histories, counts = [sample_history(posterior, rng) for _ in range(3000)], np.zeros((3, 3))
    for history in histories:
        np.add.at(counts, tuple(history.transitions[:, 1:].T), 1 / len(histories))
    assert_allclose(counts, posterior.count_transitions(), atol=0.1)
    dwell = np.mean([history.dwell for history in histories], 0)
    assert_allclose(dwell, posterior.compute_rate_gradient().diagonal(), rtol=0.04)
    node_states = np.mean([np.eye(3)[history.node_states] for history in histories], 0)
    assert_allclose(node_states, posterior.probabilities, atol=0.035)


def test_intervals_cover_simulated_counts():
    rows = [study.run_replicate(design, seed) for design in ("equal", "asymmetric") for seed in range(4)]
    assert sum(row["total"] for row in rows) >= 7 and np.median([row["width/truth"] for row in rows]) < 1.5
    assert min(np.mean([row[key] for row in rows]) for key in ("introductions", "pairs", "periods")) > 0.9


def test_bic_selects_the_generating_model(short_chain):
    assert reconstruct_trait(*simulate_case(0, 300, 4, 120)).model == "ER"
    assert reconstruct_trait(*simulate_case(2, 300, 4, 120, "hub")).model == "SYM"


def test_results_do_not_depend_on_the_unit_of_length(short_chain):
    tree, table = simulate_case(5, 40, 3, 15)
    traits = [reconstruct_trait(replace(tree, lengths=tree.lengths * s), table, model="SYM") for s in (1e-7, 1e6)]
    assert traits[0].log_likelihood == pytest.approx(traits[1].log_likelihood)
    assert traits[0].total == pytest.approx(traits[1].total, 1e-3)


def test_identical_sequences_in_different_states_do_not_inflate_the_count(short_chain):
    """Each of three distant clusters has 12 tips at distance zero, of which 3 differ from the rest."""
    clusters = ["(" + ",".join(f"{name}{tip}:0" for tip in range(12)) + "):1" for name in "abc"]
    tree = phyloem.read_tree(f"(({clusters[0]},{clusters[1]}):1,{clusters[2]});")
    table = {"name": tree.tip_names, "state": (["x"] * 9 + ["y", "z", "w"]) * 3}
    result = phyloem.reconstruct_traits(tree, table, "state")
    assert result.traits[0].min_tip_length > 0 and "minimum length" in result.warnings[0]
    assert 9 <= result.traits[0].total < 20 < 100 < reconstruct_trait(tree, table, min_tip_length=0).total


def test_wide_polytomy_does_not_underflow():
    tree = phyloem.read_tree("(" + ",".join(f"t{tip}:1" for tip in range(3000)) + ");")
    trait = reconstruct_trait(tree, {"name": tree.tip_names, "state": ["a"] * 2700 + ["b"] * 300})
    assert trait.log_likelihood == pytest.approx(2700 * np.log(0.9) + 300 * np.log(0.1) - np.log(2))
    assert trait.total - trait.hidden == pytest.approx(300)
    assert trait.total_interval[0] < 50  # a resolution could join all tips of b


def test_trait_without_signal_has_no_upper_limit(short_chain):
    tree, table = simulate_case(2, 60, 3, 20_000)
    result = phyloem.reconstruct_traits(tree, table, "state")
    assert result.traits[0].total_interval[1] is None and "no upper limit" in result.warnings[0]
    assert "or more" in result.summary() and result.to_json()


def test_saturated_pair_has_no_upper_limit():
    """s0 and s1 exchange about 20 times for each tip, and s2 is confined to a few clades."""
    rng = np.random.default_rng(0)
    tree = study.simulate_coalescent_tree(rng, 120)
    truth = study.simulate_trait(rng, tree, np.array([[0, 3e3, 4], [3e3, 0, 4], [4, 4, 0]]) / np.nansum(tree.lengths))
    result = phyloem.reconstruct_traits(tree, study.build_table(tree, truth.node_states), "state", latest_date=2020)
    (trait,) = result.traits
    assert trait.total_interval[0] < len(truth.transitions) and "between s0 and s1." in result.warnings[0]
    assert trait.total_interval[1] is trait.hidden_interval[1] is trait.periods[-1].total_interval[1] is None
    assert [(row["from"], row.to) for row in trait.transitions if row.interval[1] is None] == [
        ("s0", "s1"),
        ("s1", "s0"),
    ]
    assert [row.exports_interval[1] is None for row in trait.states] == [True, True, False]


def test_state_that_is_read_as_missing_is_named_in_the_error():
    with pytest.raises(phyloem.PhyloemError, match=r"only the state 'SA'.*NA, .* rename it"):
        reconstruct_trait("((a,b),(c,d));", {"name": list("abcd"), "state": ["NA", "NA", "SA", "SA"]})


def test_200_states_are_reconstructed(short_chain):
    tree, _ = simulate_case(0, 200, 2, 1)
    table = {"name": tree.tip_names, "state": [f"s{tip}" for tip in range(200)]}
    trait = reconstruct_trait(tree, table, min_tip_length=0)
    assert len(trait.transitions) == 200 * 199 and trait.total >= 199
    assert [row.node for row in trait.nodes] == list(assign_node_names(tree))
