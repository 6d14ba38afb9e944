"""The sampler against SciPy's distributions and against importance sampling from a simulated coalescent."""

import dating_data
import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln

import phyloem
from phyloem.callbacks import ignore_progress
from phyloem.dating.chain import compute_log_probability
from phyloem.dating.clock_tree import build_clock_tree
from phyloem.dating.coalescent import build_coalescent, compute_intensity
from phyloem.dating.moves import EXCESS_SCALE, MAX_EXCESS
from phyloem.dating.regression import ClockRegression
from phyloem.dating.sampler import ClockSampler, compute_effective_size


@pytest.mark.parametrize("count", [0, 1, 5, 8, 9, 40, 3000])
@pytest.mark.parametrize(("additive", "multiplicative"), [(0.0, 0.0), (0.5, 0.0), (0.0, 0.3), (2.0, 0.01)])
def test_count_probability_matches_scipy(count, additive, multiplicative):
    for mean in 0.01, 3.0, 2500.0:
        scale = additive + multiplicative * mean
        distribution = stats.nbinom(mean / scale, 1 / (1 + scale)) if scale else stats.poisson(mean)
        actual = compute_log_probability(float(count), mean, additive, multiplicative) - gammaln(count + 1)
        assert actual == pytest.approx(distribution.logpmf(count), abs=1e-4)


def test_binned_intensity_is_close_to_the_exact_integral():
    rng = np.random.default_rng(1)
    tree, dates = dating_data.simulate_coalescent(rng, 10 * rng.random(300), 2.0)
    dates = np.r_[dates[tree.tips], np.delete(dates, tree.tips)[::-1]]
    coalescent, lineages = build_coalescent(dates, 11.0, None)
    order = dates.argsort()
    lineage_counts = 1 + np.where(order < 300, -1, 1).cumsum()[:-1]
    expected = (lineage_counts * (lineage_counts - 1) / 2) @ np.diff(dates[order]) * coalescent.inverse_sizes[0]
    assert compute_intensity(coalescent, lineages) == pytest.approx(expected, rel=0.02)


def test_posterior_matches_importance_sampling(monkeypatch):
    """A star of four tips, so that the sampler must also weight all 15 rooted topologies correctly."""
    tip_dates, counts = np.array([0.0, 1.0, 2.5, 4.0]), np.array([2.0, 3.0, 7.0, 9.0])
    star = phyloem.read_tree("(a,b,c,d);")
    tree = build_clock_tree(star, np.r_[0, counts], np.ones(5), tip_dates, fix_topology=False, keep_root=False)
    regression = ClockRegression(tree, tip_dates, np.zeros(4), np.ones(4, bool), fixed_rate=2.0, rate_guess=2.0)
    # A roughness near 0, which no proposal can raise to its lower limit, leaves one size and the excess.
    monkeypatch.setattr("phyloem.dating.sampler.MEAN_ROUGHNESS", 1e-3)
    monkeypatch.setattr("phyloem.dating.sampler.MAX_SWEEPS", 60_000)
    ranges = np.column_stack([tip_dates] * 2)
    sampler = ClockSampler(regression, ranges, clock="strict", rate_sd=0.6, keep_root=False, seed=1)
    sampler.burn_in(ignore_progress)
    samples = sampler.sample(ignore_progress)

    rng, count = np.random.default_rng(0), 400_000
    sizes, rates = np.exp(rng.uniform(-3, 6, count)), 2 * rng.lognormal(0, np.log1p(0.09) ** 0.5, count)
    excess_date = sampler.coalescent.boundaries[int(sampler.coalescent.weights[-1].sum())]
    excess_factors = np.exp(EXCESS_SCALE * np.tan(rng.uniform(0, np.arctan(MAX_EXCESS / EXCESS_SCALE), (count, 1))))
    dates, parents, now, rows = (
        np.tile(np.r_[tip_dates, 0, 0, 0], (count, 1)),
        np.full((count, 7), -1),
        4.0,
        range(count),
    )
    for node in 4, 5, 6:  # each pair's waiting time starts when both of its lineages exist
        pairs = np.array([(first, second) for second in range(node) for first in range(second)])
        starts = np.minimum(dates[:, pairs].min(2).T, now).T
        times = starts - sizes[:, None] * rng.exponential(size=(count, len(pairs)))
        times -= (np.minimum(starts, excess_date) - times).clip(0) * (excess_factors - 1)
        times[(parents[:, pairs] >= 0).any(2)] = -np.inf
        dates[:, node] = now = times.max(1)
        parents[rows, pairs[times.argmax(1)].T] = node
    durations = dates[:, :6] - np.take_along_axis(dates, parents[:, :6], 1)
    is_at_root = parents[:, :6] == 6
    tip_durations = np.where(is_at_root, (durations * is_at_root).sum(1, keepdims=True), durations)[:, :4]
    weights = np.exp(np.log(rates[:, None] * tip_durations) @ counts - rates * durations.sum(1))
    for actual, expected, tolerance in (
        (samples.rates, rates, 0.06),
        (samples.dates[:, -1], dates[:, -1], 0.08),
        (samples.parents[:, 0] == 6, parents[:, 0] == 6, 0.05),
        (samples.parents[:, 2] == samples.parents[:, 3], parents[:, 2] == parents[:, 3], 0.05),
    ):
        assert actual.mean() == pytest.approx(np.average(expected, weights=weights), abs=tolerance)


def test_effective_size_of_an_autoregressive_series():
    from scipy.signal import lfilter

    series = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=9000))
    assert compute_effective_size(series) == pytest.approx(9000 * 0.2 / 1.8, rel=0.25)
