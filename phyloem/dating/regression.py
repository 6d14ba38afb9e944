"""Regression of divergence on date by generalised least squares, with the covariance that the tree implies.

Messages along the branches give the fit for every position of the root, and without each tip, in linear time.
A message is the weighted moments of the dates and the distances of the tips on one side of a branch.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.dating.clock_tree import Array, ClockTree, Indices, get_sibling
from phyloem.jit import lean_kernel, lean_subroutine

# The columns of a message: its precision, two means, and three sums of squares and products about those means.
PRECISION, DATE, DISTANCE, DATE_DATE, DATE_DISTANCE, DISTANCE_DISTANCE = range(6)
# Added to a branch's count in its variance, since a count of zero does not imply a duration of zero.
PSEUDOCOUNT = 0.7
# With this weight on the observed count in its variance, a squared residual approximates the Poisson deviance.
OBSERVED_WEIGHT = 1 / 3
_TINY = 1e-12


class RootScores(NamedTuple):
    """For a root on the branch above each node: the rate, and the chi-square with that rate and with a rate of 0."""

    rates: Array
    chi_squares: Array
    null_chi_squares: Array


class Predictions(NamedTuple):
    """For each tip, from all other tips: the length expected for its branch at its date, and that length's variance."""

    lengths: Array
    variances: Array


@dataclass(frozen=True, eq=False)
class ClockRegression:
    """The regression on `tree`. Lengths are substitutions in `site_count` sites, and rates are those per year.

    dates, date_variances : for each tip; finite, even where `is_used` is false
    rate_variation : the coefficient of variation of the rate among branches
    fixed_rate : per site and year, or None to estimate it
    is_ordinary : ignore the covariance, as the root-to-tip plot does; one wrong date then has less influence
    """

    tree: ClockTree
    dates: Array
    date_variances: Array
    is_used: NDArray[np.bool_]
    rate_variation: float = 0.0
    fixed_rate: float | None = None
    is_ordinary: bool = False
    rate_guess: float = 0.0  # converts `date_variances` to variances of lengths

    @cached_property
    def site_count(self) -> float:
        return float(np.quantile(self.tree.site_counts[self.tree.get_branch_nodes()], 0.75))

    def compute_lengths(self) -> tuple[Array, Array]:
        """Return the length of each branch, and its variance."""
        tree, scales = self.tree, self.site_count / self.tree.site_counts
        if self.is_ordinary:
            variances = (tree.children[:, 0] < 0).astype(float)
            variances[tree.children[-1]] = variances[tree.children[-1]].max()
        else:
            variances = tree.fitted_counts + PSEUDOCOUNT * (tree.branch_ids >= 0)
            variances = (variances + (self.rate_variation * tree.fitted_counts) ** 2) * scales**2
        return tree.counts * scales, variances

    def update_weights(self) -> None:
        """Set `tree.fitted_counts` from the fit at `rate_guess`. Weights from the counts would bias the rate to 0."""
        tree, (below, above) = self.tree, self.compute_messages(is_rooted=True)
        lengths, variances = (values[:-1] for values in self.compute_lengths())
        date_gap, distance_gap = (below - above)[:, DATE:DATE_DATE].T
        fractions = variances * _combine_precisions(below, above, variances)
        fractions[tree.children[-1]] = 0.0
        fitted_lengths = lengths + fractions * (self.rate_guess * date_gap - distance_gap - lengths)
        fitted_counts = fitted_lengths.clip(0) * tree.site_counts[:-1] / self.site_count
        tree.fitted_counts[:-1] = fitted_counts + OBSERVED_WEIGHT * (tree.counts[:-1] - fitted_counts)

    def compute_messages(self, *, is_rooted: bool) -> tuple[Array, Array]:
        """Return the messages at the lower and at the upper end of each branch, from the tips beyond that end.

        is_rooted : measure distances in the direction of time under the present root, and not away from the branch
        """
        tree, tip_count = self.tree, len(self.dates)
        lengths, variances = self.compute_lengths()
        if is_rooted:  # the root is anywhere on its branch, so the two ends differ by a uniform variate
            variances[tree.children[-1]] += lengths[tree.children[-1]] ** 2 / 3
            lengths[tree.children[-1]] = 0.0
        below, above = np.zeros((2, len(lengths), 6))
        below[:tip_count, PRECISION] = self.is_used / (self.date_variances * self.rate_guess**2 + 1e-6)
        below[:tip_count, DATE] = self.dates
        _pass_messages(tree, tree.list_preorder(), lengths, variances, -1.0 if is_rooted else 1.0, below, above)
        return below[:-1], above[:-1]

    def score_roots(self) -> RootScores:
        below, above = self.compute_messages(is_rooted=False)
        lengths, variances = (values[:-1] for values in self.compute_lengths())
        sum_tt, sum_td, sum_dd = (below + above)[:, DATE_DATE:].T
        date_gap, distance_gap = (below - above)[:, DATE:DATE_DATE].T
        weights = _combine_precisions(below, above, variances)

        def compute_chi_squares(rates: Array | float) -> Array:
            # The position of the root on its branch absorbs a gap of up to the branch's length.
            excess = (np.abs(rates * date_gap - distance_gap) - lengths).clip(0)
            return (sum_dd - 2 * rates * sum_td + rates**2 * sum_tt + weights * excess**2).clip(0)

        if self.fixed_rate:
            rates = np.full(len(lengths), self.fixed_rate * self.site_count)
        else:
            offsets = (sum_td / (sum_tt + _TINY) * date_gap - distance_gap).clip(-lengths, lengths)
            rates = (sum_td + weights * date_gap * (distance_gap + offsets)) / (sum_tt + weights * date_gap**2 + _TINY)
            rates = rates.clip(0)
        # A root on a branch with dated tips on one side only fits no better than one at that branch's end.
        penalties = np.where(weights > 0, 0.0, np.inf)
        return RootScores(rates, compute_chi_squares(rates) + penalties, compute_chi_squares(0.0) + penalties)

    def predict_tips(self) -> Predictions:
        """Predict at `rate_guess`, with weights from the counts: a wrong date inflates the fitted ones near it."""
        regression = replace(self, tree=self.tree._replace(fitted_counts=self.tree.counts))
        messages = regression.compute_messages(is_rooted=True)[1][: len(self.dates)]
        date_gaps = self.dates - messages[:, DATE]
        variances = 1 / (messages[:, PRECISION] + _TINY)
        return Predictions(self.rate_guess * date_gaps + messages[:, DISTANCE], variances)


def _combine_precisions(below: Array, above: Array, variances: Array) -> Array:
    """Return the precision of the contrast across each branch; 0 where one side has no dated tip."""
    with np.errstate(divide="ignore"):
        return 1 / (1 / below[:, PRECISION] + 1 / above[:, PRECISION] + variances)


@lean_subroutine
def _add_message(target: Array, node: int, source: Array, source_node: int, length: float, variance: float) -> None:
    """Add `source[source_node]`, passed along a branch of this `length` and `variance`, to `target[node]`."""
    precision = source[source_node, PRECISION] / (1 + source[source_node, PRECISION] * variance)
    if precision == 0:
        return
    fraction = precision / (target[node, PRECISION] + precision)
    date_gap = source[source_node, DATE] - target[node, DATE]
    distance_gap = source[source_node, DISTANCE] + length - target[node, DISTANCE]
    weight = target[node, PRECISION] * fraction
    target[node, PRECISION] += precision
    target[node, DATE] += fraction * date_gap
    target[node, DISTANCE] += fraction * distance_gap
    target[node, DATE_DATE] += source[source_node, DATE_DATE] + weight * date_gap**2
    target[node, DATE_DISTANCE] += source[source_node, DATE_DISTANCE] + weight * date_gap * distance_gap
    target[node, DISTANCE_DISTANCE] += source[source_node, DISTANCE_DISTANCE] + weight * distance_gap**2


@lean_kernel
def _pass_messages(
    tree: ClockTree, order: Indices, lengths: Array, variances: Array, upward_sign: float, below: Array, above: Array
) -> None:
    """Fill `below` for the inner nodes, and `above`. A branch that leads to the root has its length x `upward_sign`."""
    root = len(order) - 1
    for index in range(root, 0, -1):
        node = order[index]
        _add_message(below, tree.parents[node], below, node, lengths[node], variances[node])
    for index in range(1, root + 1):
        node = order[index]
        parent, sibling = tree.parents[node], get_sibling(tree, node)
        if parent == root:
            _add_message(above, node, below, sibling, 0.0, 0.0)
        else:
            _add_message(above, node, below, sibling, lengths[sibling], variances[sibling])
            _add_message(above, node, above, parent, upward_sign * lengths[parent], variances[parent])
