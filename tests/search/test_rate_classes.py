from dataclasses import replace

import numpy as np
import pytest
from search_helpers import HKY, build_scored_tree, simulate_dataset

from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Process
from phyloem.search.rate_classes import (
    CLASS_COUNT,
    assign_mean_rates,
    compute_category_posteriors,
    omit_unlikely_categories,
)
from phyloem.search.spr_context import SprSettings
from phyloem.search.spr_search import LENGTHS_ONLY
from phyloem.search.vectors import WIDTH

RANDOM_MOVES = SprSettings(20, 99.0, 99.0, three_branch_cutoff=np.inf, five_branch_cutoff=np.inf, temperature=1e3)


def expand_class_rates(classes):
    rates = np.empty(len(classes.pattern_order))
    rates[classes.pattern_order] = np.repeat(classes.rates, np.diff(classes.block_ranges)[:, 0] * WIDTH)[: len(rates)]
    return rates


@pytest.mark.parametrize("pattern_count", [1, 15, 16, 17, 1000])
@pytest.mark.parametrize("shape", [0.1, 1.0, 1e30])
def test_classes_cover_all_patterns_and_keep_the_mean_rate(pattern_count, shape):
    rng = np.random.default_rng(pattern_count)
    rates, weights = rng.gamma(shape, 1 / shape, pattern_count), rng.integers(1, 50, pattern_count).astype(float)
    classes = assign_mean_rates(rates[:, None], np.ones(1), weights)
    assert len(classes.rates) == CLASS_COUNT and classes.block_ranges[-1, 1] == -(-pattern_count // WIDTH)
    assert expand_class_rates(classes) @ weights == pytest.approx(rates @ weights)
    if pattern_count == 1000:
        assert np.mean((np.sqrt(expand_class_rates(classes)) - np.sqrt(rates)) ** 2) < 0.03


def compute_class_log_likelihood(evaluator, parameters, tree, rate_classes):
    """The engine's log-likelihood with each pattern at the rate of its class."""
    problem, lengths = evaluator.build_likelihood(tree)
    total = 0.0
    for index, process in enumerate(replace(parameters, lengths=lengths).build_processes()):
        patterns = evaluator.partition_patterns[index]
        rates = expand_class_rates(rate_classes[index])
        for rate in np.unique(rates):
            uniform = Process(process.eigensystem, process.root, np.array([rate]), np.ones(1), 0.0, process.lengths)
            values = Likelihood(patterns, problem.likelihoods[0].children).compute_pattern_log_likelihoods(uniform)
            total += values @ (patterns.weights * (rates == rate))
    return total


@pytest.mark.parametrize(
    ("model", "partitions"), [("GTR+I+G4", None), ("LG+R3", None), (HKY, {"a": "1-20", "b": "21-400"})]
)
def test_move_gain_matches_engine_at_the_class_rates(model, partitions):
    sequences, true_tree = simulate_dataset(6, 12, 400, "LG+G4{0.8}" if "LG" in model else HKY, mean_length=0.2)
    evaluator, scored_tree = build_scored_tree(sequences, true_tree, model, partitions=partitions)
    rate_classes, gains = evaluator.build_rate_classes(scored_tree, assign_mean_rates), []
    for pruned_edge in range(36, 46):
        generator = np.random.default_rng(pruned_edge)
        with evaluator.acquire_spr_search(generator, scored_tree, assign_mean_rates) as spr_search:
            spr_search.optimise_lengths([pruned_edge // 3] * 5)
            trees = [spr_search.tree.copy(), spr_search.tree]
            gains.append(spr_search.regraft_subtrees(np.array([pruned_edge]), RANDOM_MOVES))
        before, after = (
            compute_class_log_likelihood(evaluator, scored_tree.parameters, tree, rate_classes) for tree in trees
        )
        assert gains[-1] == pytest.approx(after - before, abs=0.02)
    assert np.count_nonzero(gains) > 5


@pytest.mark.parametrize("category_count", [2, 4, 7])
def test_every_likely_category_keeps_its_patterns(category_count):
    """The rates are unsorted, and some categories explain no pattern."""
    rng = np.random.default_rng(category_count)
    posteriors = rng.dirichlet(rng.choice([0.001, 0.1], category_count), 100)
    classes = omit_unlikely_categories(posteriors, rng.random(category_count), np.ones(100))
    blocks, (starts, ends) = classes.pattern_order.argsort()[:, None] // WIDTH, classes.block_ranges.T
    assert ((starts <= blocks) & (blocks < ends))[posteriors > 0.02].all()
    assert (np.diff(classes.block_ranges, axis=0) >= 0).all() and (starts <= ends).all()


@pytest.mark.parametrize(
    ("model", "partitions"),
    [("GTR+I+G4", None), ("LG+R3", None), (None, "HKY+G4, a = 1-100\nHKY+R2, b = 101-400\n")],
)
def test_move_gain_is_close_without_the_unlikely_categories(model, partitions, tmp_path):
    if partitions:
        (tmp_path / "partitions.txt").write_text(partitions)
        partitions = tmp_path / "partitions.txt"
    sequences, true_tree = simulate_dataset(6, 60, 400, "LG+G4{0.8}" if model == "LG+R3" else HKY, mean_length=0.2)
    evaluator, scored_tree = build_scored_tree(sequences, true_tree, model, partitions=partitions)
    with evaluator.acquire_spr_search(np.random.default_rng(0), scored_tree, omit_unlikely_categories) as spr_search:
        assert np.diff(spr_search.partials.block_ranges).sum() < 2.2 * len(spr_search.partials.sites)
        before = spr_search.optimise_lengths([60])
        spr_search.regraft_subtrees(np.arange(180, 210), RANDOM_MOVES._replace(temperature=10.0))
        gain = (spr_search.optimise_lengths([60]) - before) @ spr_search.pattern_weights
        likelihood, lengths = evaluator.build_likelihood(spr_search.tree)
    expected = likelihood.compute_log_likelihood(replace(scored_tree.parameters, lengths=lengths))
    assert gain == pytest.approx(expected - scored_tree.log_likelihood, abs=0.3) and gain < -20


def test_omitted_categories_remove_exactly_their_posterior():
    sequences, true_tree = simulate_dataset(7, 60, 400, mean_length=0.2)
    evaluator, scored_tree = build_scored_tree(sequences, true_tree, "HKY+I{0.1}+G4")
    problem, lengths = evaluator.build_likelihood(scored_tree.tree)
    likelihood, process = problem.likelihoods[0], replace(scored_tree.parameters, lengths=lengths).build_process(0)
    (classes,) = evaluator.build_rate_classes(scored_tree, omit_unlikely_categories)
    posteriors = compute_category_posteriors(likelihood, process, ascertained=False)[classes.pattern_order]
    blocks, (starts, ends) = np.arange(len(posteriors))[:, None] // WIDTH, classes.block_ranges.T
    omitted = (posteriors * ((blocks < starts) | (ends <= blocks))).sum(1)
    expected = likelihood.compute_pattern_log_likelihoods(process)[classes.pattern_order] + np.log1p(-omitted)
    with evaluator.acquire_spr_search(np.random.default_rng(0), scored_tree, omit_unlikely_categories) as spr_search:
        spr_search.regraft_subtrees(np.array([180]), LENGTHS_ONLY._replace(min_newton_gain=np.inf))
        actual = spr_search.partials.log_likelihoods.ravel()[: len(expected)]
    assert omitted.max() > 0.005 and actual == pytest.approx(expected, abs=1e-4)


def test_pooled_search_returns_to_the_full_model():
    sequences, true_tree = simulate_dataset(2, 10, 300)
    evaluator, scored_tree = build_scored_tree(sequences, true_tree, "HKY+I+G4")
    for approximation in assign_mean_rates, None:
        with evaluator.acquire_spr_search(np.random.default_rng(0), scored_tree, approximation) as spr_search:
            log_likelihood = spr_search.optimise_lengths() @ spr_search.pattern_weights
    assert log_likelihood == pytest.approx(scored_tree.log_likelihood, abs=0.02)


def test_constant_columns_of_snp_data_get_a_rate():
    sequences, true_tree = simulate_dataset(3, 10, 600)
    columns = [column for column in zip(*sequences.values(), strict=True) if len(set(column)) > 1]
    snps = dict(zip(sequences, map("".join, zip(*columns, strict=True)), strict=True))
    evaluator, scored_tree = build_scored_tree(snps, true_tree, "HKY+G4{0.5}+ASC")
    rates = expand_class_rates(*evaluator.build_rate_classes(scored_tree, assign_mean_rates))
    assert len(rates) == len(evaluator.partition_patterns[0].weights) + 4 and rates[-4:].max() < np.median(rates)
    with evaluator.acquire_spr_search(np.random.default_rng(0), scored_tree, assign_mean_rates) as spr_search:
        assert spr_search.pattern_weights.sum() == pytest.approx(len(columns) + scored_tree.unobserved_counts[0].sum())
