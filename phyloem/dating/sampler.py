"""Sampling the rate, the root, the dates and the resolutions of polytomies from their posterior distribution."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.callbacks import Progress
from phyloem.dating.chain import RATE, VARIATION, Chain, Priors
from phyloem.dating.clock_tree import Array, ClockTree, Indices
from phyloem.dating.coalescent import Coalescent, Lineages, build_coalescent
from phyloem.dating.moves import MEAN_ROUGHNESS, run_sweeps
from phyloem.dating.regression import DATE, DISTANCE, PRECISION, ClockRegression

# The coefficients of variation that the rate of a branch of average length may have. The strict clock has half of the
# prior probability, and the others an exponential prior.
RATE_VARIATIONS = np.r_[0.0, np.geomspace(0.08, 2.5, 30)]
MEAN_RATE_VARIATION = 0.5
# The fractions of that variance that may be additive, and their prior weights.
ADDITIVE_FRACTIONS, ADDITIVE_FRACTION_WEIGHTS = np.linspace(0, 1, 5), np.array([3, 1, 1, 1, 3])
BURN_IN_STAGES, PILOT_SAMPLE_COUNT = 4, 250
# A chain has this many sweeps divided by the number of tips, within these limits, and a quarter more for burn-in.
TIP_SWEEPS, MIN_SWEEPS, MAX_SWEEPS = 400_000, 2000, 6000
MAX_SAMPLE_COUNT, MIN_SAMPLE_COUNT, MAX_STORED_DATES = 1000, 200, 16_000_000
# Its length is doubled, a limited number of times, until the rate and the root have this effective sample size.
# The target is lower once the chain is expensive, in tips x sweeps.
TARGET_EFFECTIVE_SIZES, EXPENSIVE_TIP_SWEEPS = (200, 40), 800_000
MAX_DOUBLINGS, MAX_TIP_SWEEPS = 4, 100_000_000


class Samples(NamedTuple):
    """One row for each sample. `dates` and `parents` have a column for each node of the `ClockTree`."""

    rates: Array
    rate_variations: Array
    root_branch_ids: Indices
    dates: Array
    parents: NDArray[np.int32]

    def compute_effective_size(self) -> float:
        """Return the smaller effective sample size of the rate and of the root's date."""
        return min(compute_effective_size(self.rates), compute_effective_size(self.dates[:, -1]))


def compute_effective_size(values: Array) -> float:
    """Divide the number of `values` by the autocorrelation time of their ranks, summed to the first negative lag."""
    if values.min() == values.max():
        return float(len(values))
    ranks = values.argsort().argsort() - (len(values) - 1) / 2
    covariances = np.correlate(ranks, ranks, "full")[len(values) - 1 :]
    return len(values) / max(2 * covariances[: np.argmax(covariances < 0)].sum() / covariances[0] - 1, 1.0)


class ClockSampler:
    """A Markov chain that starts from `regression`. The tips that it does not use get estimated dates."""

    def __init__(
        self,
        regression: ClockRegression,
        date_ranges: Array,
        *,
        clock: str,
        rate_sd: float | None,
        keep_root: bool,
        seed: int,
    ) -> None:
        self.tree = tree = regression.tree.copy()
        tip_count, rate = tree.tip_count, regression.rate_guess / regression.site_count
        dates = _estimate_initial_dates(regression)
        date_ranges = _fill_missing_ranges(date_ranges, regression.is_used, dates)
        self.max_date = float(date_ranges.max())
        dates[:tip_count] = dates[:tip_count].clip(*date_ranges.T)
        _enforce_date_order(tree, dates, (dates.max() - dates.min()) / tip_count + 0.1 / regression.rate_guess)
        mean_count = max(tree.counts[tree.get_branch_nodes()].mean(), 1.0)
        precision = 0.0
        if regression.fixed_rate:
            precision = 1 / math.log1p((rate_sd / rate) ** 2) if rate_sd else math.inf
        polytomy_nodes = tip_count + np.argsort(tree.polytomies[tip_count:], kind="stable")
        limits = [np.searchsorted(tree.polytomies[polytomy_nodes], tree.polytomies, side) for side in ("left", "right")]
        self.priors = Priors(
            np.ascontiguousarray(date_ranges),
            np.multiply.outer(RATE_VARIATIONS**2, np.c_[mean_count * ADDITIVE_FRACTIONS, 1 - ADDITIVE_FRACTIONS]),
            _tabulate_dispersion_prior(clock),
            math.log(rate),
            precision,
            keep_root,
            polytomy_nodes,
            np.column_stack(limits),
        )
        level, step = (clock != "strict") * len(RATE_VARIATIONS) // 2, tip_count**-0.5
        self.values = np.array([level, len(ADDITIVE_FRACTIONS) // 2, rate, MEAN_ROUGHNESS, step, step])
        self.random_state = np.random.SeedSequence(seed).generate_state(1, np.uint64).astype(np.uint64)
        self.sweep_count = int(np.clip(TIP_SWEEPS // tip_count, MIN_SWEEPS, MAX_SWEEPS))
        self._rebuild_bins(dates, None)

    def _rebuild_bins(self, dates: Array, previous: Coalescent | None) -> None:
        self.coalescent, lineages = build_coalescent(dates, self.max_date, previous)
        self.chain = Chain(
            lineages,
            np.full(len(dates) - 1, np.nan),
            self.values,
            self.random_state,
            Lineages._make(map(np.copy, lineages)),
            np.zeros(len(dates) - 1),
            np.zeros(len(dates), np.int64),
            *np.zeros((2, len(lineages.durations))),
        )

    def _run(self, sweep_count: int, adaptation_rate: float = 0.0) -> None:
        run_sweeps(self.tree, self.coalescent, self.chain, self.priors, sweep_count, adaptation_rate)

    def burn_in(self, progress: Progress) -> None:
        """Tune the proposals and the bins."""
        for stage in range(BURN_IN_STAGES):
            progress(0.2 * stage / BURN_IN_STAGES, "Sampling dates")
            self._rebuild_bins(self.chain.lineages.dates, self.coalescent)
            self._run(self.sweep_count // (4 * BURN_IN_STAGES), 0.2 / (stage + 1))

    def sample_tip_dates(self, tips: Indices) -> tuple[Array, float]:
        """Return (n_samples, n_tips) dates and the mean rate from a short run."""
        dates, rates = np.empty((PILOT_SAMPLE_COUNT, len(tips))), np.empty(PILOT_SAMPLE_COUNT)
        for row in range(PILOT_SAMPLE_COUNT):
            self._run(self.sweep_count // (8 * PILOT_SAMPLE_COUNT))
            dates[row], rates[row] = self.chain.lineages.dates[tips], self.values[RATE]
        return dates, float(rates.mean())

    def sample(self, progress: Progress) -> Samples:
        n_nodes = len(self.tree.parents)
        count = 2 * (int(np.clip(MAX_STORED_DATES // n_nodes, MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT)) // 2)
        samples = Samples(
            np.empty(count),
            np.empty(count),
            np.empty(count, np.int64),
            np.empty((count, n_nodes)),
            np.empty((count, n_nodes), np.int32),
        )
        interval, first_row = self.sweep_count // count, 0
        for doubling in range(MAX_DOUBLINGS + 1):
            for row in range(first_row, count):
                progress(0.2 + 0.8 * row / count, "Sampling dates")
                self._run(interval)
                samples.rates[row] = self.values[RATE]
                samples.rate_variations[row] = RATE_VARIATIONS[int(self.values[VARIATION])]
                samples.root_branch_ids[row] = self.tree.branch_ids[self.tree.children[-1, 0]]
                samples.dates[row], samples.parents[row] = self.chain.lineages.dates, self.tree.parents
            tip_sweeps = interval * count * self.tree.tip_count
            target = TARGET_EFFECTIVE_SIZES[tip_sweeps > EXPENSIVE_TIP_SWEEPS]
            if (
                doubling == MAX_DOUBLINGS
                or 2 * tip_sweeps > MAX_TIP_SWEEPS
                or samples.compute_effective_size() >= target
            ):
                break
            interval, first_row = 2 * interval, count // 2
            for values in samples:
                values[:first_row] = values[1::2]
        return samples


def _tabulate_dispersion_prior(clock: str) -> Array:
    weights = RATE_VARIATIONS * np.exp(-RATE_VARIATIONS / MEAN_RATE_VARIATION)  # the grid is geometric
    weights = np.r_[weights.sum() * (clock != "relaxed"), weights[1:] * (clock != "strict")]
    with np.errstate(divide="ignore"):
        return np.log(np.outer(weights, ADDITIVE_FRACTION_WEIGHTS))


def _estimate_initial_dates(regression: ClockRegression) -> Array:
    """Date each node from the tips below it, or from its parent if none of them is used."""
    tree, rate = regression.tree, regression.rate_guess
    below, lengths = regression.compute_messages(is_rooted=True)[0], regression.compute_lengths()[0]
    dates, is_known = np.append(below[:, DATE] - below[:, DISTANCE] / rate, 0.0), below[:, PRECISION] > 0
    root_children = tree.children[-1][is_known[tree.children[-1]]]
    lengths[tree.children[-1]] /= 2
    dates[-1] = (dates[root_children] - lengths[root_children] / rate).mean()
    order = tree.list_preorder()[1:]
    for node in order[~is_known[order]].tolist():
        dates[node] = dates[tree.parents[node]] + lengths[node] / rate
    return dates


def _fill_missing_ranges(date_ranges: Array, is_used: NDArray[np.bool_], dates: Array) -> Array:
    """Give each unused tip a wide range around the period of sampling and its initial estimate in `dates`.

    The range must be finite, or many undated tips would stretch the tree without limit.
    """
    first_date, last_date = date_ranges[is_used].min(), date_ranges[is_used].max()
    low, high = np.minimum(dates[: len(is_used)], first_date), np.maximum(dates[: len(is_used)], last_date)
    margins = np.maximum(high - low, abs(last_date - np.median(dates[len(is_used) :])))
    return np.where(is_used[:, None], date_ranges, np.c_[low - margins, high + margins])


def _enforce_date_order(tree: ClockTree, dates: Array, min_duration: float) -> None:
    """Move each inner node to at least `min_duration` before its children."""
    values, parents = dates.tolist(), tree.parents.tolist()
    for node in tree.list_preorder()[:0:-1].tolist():
        values[parents[node]] = min(values[parents[node]], values[node] - min_duration)
    dates[:] = values
