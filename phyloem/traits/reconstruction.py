"""From a tree and the states at its tips to a `TraitReconstruction`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from phyloem.callbacks import Progress, ignore_progress
from phyloem.errors import PhyloemError
from phyloem.formats.ticks import compute_date_ticks
from phyloem.intervals.count_intervals import round_limits_outward
from phyloem.results.fit_summary import format_names
from phyloem.results.record import Record, build_records
from phyloem.results.traits import TraitReconstruction
from phyloem.substitution.eigensystem import Array
from phyloem.threads import Mapper
from phyloem.traits.kernels import INNER_NODE, MISSING_STATE, TraitData
from phyloem.traits.likelihood import TraitPosterior
from phyloem.traits.rates import estimate_min_tip_length, extend_tips, find_saturated_pairs, fit_rate_models
from phyloem.traits.sampling import SampledHistories, compute_count_quantiles, compute_quantiles, sample_histories
from phyloem.traits.tip_states import TipStates, list_states
from phyloem.trees.edit import assign_node_names
from phyloem.trees.tree import Tree

# Relative to the mean length. Shorter inner branches are contracted, and shorter terminal ones are extended to it,
# so that identical sequences with different states do not have probability zero.
MIN_RELATIVE_LENGTH = 1e-8
# Above this number of nodes times states, a node lists only the states that reach `MIN_LISTED_PROBABILITY`.
MAX_COMPLETE_PROBABILITIES, MIN_LISTED_PROBABILITY = 200_000, 1e-4
MIN_PERIOD_COUNT = 0.01  # a period lists the pairs of states with at least this many expected transitions
_PERIOD_COUNT = 16


def reconstruct_on_tree(
    tree: Tree,
    tip_states: Sequence[TipStates],
    *,
    dates: Array | None = None,
    model: str = "auto",
    min_tip_length: float | None = None,
    seed: int = 1,
    mapper: Mapper = map,
    progress: Progress | None = None,
) -> TraitReconstruction:
    """Reconstruct each trait independently, with the options of `phyloem.reconstruct_traits`.

    dates : (n_nodes,), in decimal years, for the transitions over time
    """
    lengths, warnings = _prepare_lengths(tree)
    tree = replace(tree, names=assign_node_names(tree))

    def reconstruct_trait(trait: TipStates) -> Record:
        states, data = _encode_states(tree, lengths, trait)
        min_length = estimate_min_tip_length(data, len(states)) if min_tip_length is None else min_tip_length
        data = extend_tips(data, min_length)
        values = _reconstruct_trait(tree.names, states, data, dates, model, seed, progress or ignore_progress)
        return Record(name=trait.name, min_tip_length=min_length, **values)

    traits = tuple(mapper(reconstruct_trait, tip_states))
    for trait in traits:
        warnings += _list_warnings(trait, is_length_estimated=min_tip_length is None)
    node_dates = None if dates is None else tuple(dates.tolist())
    return TraitReconstruction(Tree(tree.parents, tree.lengths, tree.names), traits, node_dates, seed, tuple(warnings))


def _list_warnings(trait: Record, *, is_length_estimated: bool) -> list[str]:
    warnings = []
    saturated_rows = [row for row in trait.transitions if row.interval[1] is None]
    if len(saturated_rows) == len(trait.transitions):
        warnings.append(
            f"The trait {trait.name!r} fits no better on this tree than if the tips were unrelated, so its number of "
            "transitions has no upper limit, and its estimates and ancestral states are not informative."
        )
    elif saturated_rows:
        pairs = [f"{row['from']} and {row.to}" for row in saturated_rows if row["from"] < row.to]
        warnings.append(
            f"In the trait {trait.name!r}, an infinite rate fits as well between {format_names(pairs)}. Counts that "
            "include those transitions have no upper limit, so rely on their lower limit, not on their estimate."
        )
    if trait.min_tip_length and is_length_estimated:
        warnings.append(
            f"Some tips that differ in {trait.name!r} are at almost no distance from each other, so terminal branches "
            f"were given the minimum length that fits best, {trait.min_tip_length:g}."
        )
    if 1 < trait.hidden < trait.hidden_interval[0] + 0.1 and not saturated_rows:
        warnings.append(
            f"Some states of {trait.name!r} are much more common, or exchange much faster, than the model "
            f"{trait.model} allows, so its expected counts are probably too low. The intervals allow for such "
            "differences."
        )
    return warnings


def _prepare_lengths(tree: Tree) -> tuple[Array, list[str]]:
    """Return the lengths that `TraitData` takes, and warnings."""
    lengths, warnings = np.append(0.0, tree.lengths[1:]), []
    if np.isnan(lengths[1:]).all():
        lengths[1:] = 1.0
        warnings.append("The tree has no branch lengths, so all branches were given the same length.")
    if np.isnan(lengths).any():
        name = assign_node_names(tree)[int(np.isnan(lengths).argmax())]
        raise PhyloemError(f"The branch above {name!r} has no length. Give every branch a length, or none.")
    if n_negative := int((lengths < 0).sum()):
        warnings.append(f"{n_negative:,} negative branch length(s) were read as 0.")
    if not (min_length := MIN_RELATIVE_LENGTH * lengths.clip(0).mean()):
        raise PhyloemError("All branch lengths are 0. Give a tree with positive lengths, or with none.")
    lengths[lengths < min_length] = 0.0
    lengths[tree.tips] = np.maximum(lengths[tree.tips], min_length)
    return lengths, warnings


def _encode_states(tree: Tree, lengths: Array, trait: TipStates) -> tuple[list[str], TraitData]:
    states = list_states(trait, tree.tip_names)
    codes: dict[str | None, int] = {state: code for code, state in enumerate(states)}
    node_states = np.full(tree.n_nodes, INNER_NODE, np.int64)
    node_states[tree.tips] = [codes.get(trait.state_by_tip.get(name), MISSING_STATE) for name in tree.tip_names]
    return states, TraitData(tree.parents.astype(np.int64), lengths, node_states)


def _reconstruct_trait(
    node_names: Sequence[str],
    states: list[str],
    data: TraitData,
    dates: Array | None,
    model: str,
    seed: int,
    progress: Progress,
) -> Record:
    n_states, tip_counts = len(states), np.bincount(data.states[data.states >= 0])
    progress(0.0, "Fitting the rates")
    fits = fit_rate_models(data, n_states, model)
    selected = min(fits, key=lambda fit: fit.bic) if model == "auto" else fits[-1]
    posterior = selected.posterior
    histories = sample_histories(fits[0].posterior, np.random.default_rng(seed), progress)
    is_saturated = find_saturated_pairs(selected, fits[0].posterior.eigensystem.matrix[0, 1])
    counter = _TransitionCounter(states, histories, is_saturated)

    counts = posterior.count_transitions()
    (summary,) = counter.summarise_counts(counts[None], np.zeros_like(histories.draws), 0.0)
    hidden = max(summary.total - posterior.count_visible_transitions(), 0.0)
    rates = posterior.eigensystem.matrix[~np.eye(n_states, dtype=bool)].tolist()
    for row, rate in zip(summary.transitions, rates, strict=True):
        row["rate"] = rate
    for row, tip_count in zip(summary.states, tip_counts.tolist(), strict=True):
        row["tips"] = tip_count
    return Record(
        model=selected.model,
        log_likelihood=posterior.log_likelihood,
        models=[
            Record(name=fit.model, log_likelihood=fit.log_likelihood, parameters=fit.n_parameters, bic=fit.bic)
            for fit in fits
        ],
        missing=int((data.states == MISSING_STATE).sum()),
        hidden=hidden,
        hidden_interval=_format_intervals(
            np.array(hidden), compute_quantiles(histories.hidden_counts), is_saturated.any()
        ),
        **summary,
        periods=[] if dates is None else _summarise_periods(posterior, counter, dates),
        nodes=_list_node_probabilities(node_names, states, posterior.probabilities),
    )


def _format_intervals(expected: Array, quantiles: np.ndarray, is_unbounded: NDArray[np.bool_] | np.bool_) -> list:
    """Extend `quantiles` to contain `expected`, which comes from the fitted model, and round them."""
    expected = expected.round(6)
    upper = np.where(is_unbounded, np.inf, np.maximum(quantiles[..., 1], expected))
    return round_limits_outward(np.stack([np.minimum(quantiles[..., 0], expected), upper], -1))


class _TransitionCounter:
    """Joins expected counts with the intervals of the sampled `histories`.

    is_saturated : (n_states, n_states), the pairs whose transitions have no upper limit
    """

    def __init__(self, states: list[str], histories: SampledHistories, is_saturated: NDArray[np.bool_]) -> None:
        self.states, self.histories, self.is_saturated = states, histories, is_saturated

    def _sum_counts(self, counts: Array, axes: tuple[int, ...], *indices: np.ndarray) -> tuple[Array, list]:
        """Return `counts` summed over `axes`, with intervals. `indices` locate each sampled transition in the sums."""
        sums = counts.sum(axes)
        quantiles = compute_count_quantiles(self.histories, np.ravel_multi_index(indices, sums.shape), sums.size)
        return sums, _format_intervals(sums, quantiles.reshape(*sums.shape, 2), self.is_saturated[None].any(axes))

    def summarise_counts(self, counts: Array, periods: np.ndarray, min_count: float) -> list[Record]:
        """Return the total, the states' rows and the pairs' rows for each period.

        counts : (n_periods, n_states, n_states); periods : the period of each sampled transition
        """
        states, old_states, new_states = self.states, self.histories.old_states, self.histories.new_states
        totals, total_intervals = self._sum_counts(counts, (1, 2), periods)
        introductions, introduction_intervals = self._sum_counts(counts, (1,), periods, new_states)
        exports, export_intervals = self._sum_counts(counts, (2,), periods, old_states)
        _, pair_intervals = self._sum_counts(counts, (), periods, old_states, new_states)
        summaries = []
        for period, matrix in enumerate(counts):
            state_columns = {
                "state": states,
                "introductions": introductions[period].tolist(),
                "introductions_interval": introduction_intervals[period],
                "exports": exports[period].tolist(),
                "exports_interval": export_intervals[period],
            }
            pairs = np.argwhere((matrix >= min_count) & ~np.eye(len(states), dtype=bool)).tolist()
            pair_columns: dict[str, list] = {
                "from": [states[old] for old, _ in pairs],
                "to": [states[new] for _, new in pairs],
                "expected": [float(matrix[old, new]) for old, new in pairs],
                "interval": [pair_intervals[period][old][new] for old, new in pairs],
            }
            summaries.append(
                Record(
                    total=float(totals[period]),
                    total_interval=total_intervals[period],
                    states=list(build_records(state_columns)),
                    transitions=list(build_records(pair_columns)),
                )
            )
        return summaries


def _summarise_periods(posterior: TraitPosterior, counter: _TransitionCounter, dates: Array) -> list[Record]:
    """Divide the transitions among periods that start at round dates. The first starts at the root."""
    first_date, last_date = float(dates.min()), float(dates.max())
    ticks = compute_date_ticks(first_date, last_date, _PERIOD_COUNT)
    ticks = [(date, text) for date, text in ticks if first_date < date < last_date]
    boundaries = np.array([date for date, _ in ticks])
    starts = dates[posterior.data.parents.clip(0)]
    durations = np.maximum(dates - starts, 1e-9)
    counts, previous_fractions = [], np.zeros(len(dates))
    for boundary in (*boundaries, np.inf):
        fractions = np.clip((boundary - starts) / durations, 0, 1)
        nodes = np.flatnonzero(fractions > previous_fractions)
        counts.append(posterior.count_segment_transitions(nodes, previous_fractions[nodes], fractions[nodes]))
        previous_fractions = fractions
    nodes = counter.histories.nodes
    periods = boundaries.searchsorted(starts[nodes] + counter.histories.fractions * durations[nodes], "right")
    summaries = counter.summarise_counts(np.array(counts), periods, MIN_PERIOD_COUNT)
    limits, texts = [first_date, *boundaries.tolist(), last_date], [text for _, text in ticks]
    labels = [f"before {texts[0]}", *(f"from {text}" for text in texts)] if texts else ["all"]
    return [
        Record(label=label, start=start, end=end, **summary)
        for label, start, end, summary in zip(labels, limits, limits[1:], summaries, strict=False)
    ]


def _list_node_probabilities(names: Sequence[str], states: list[str], probabilities: Array) -> list[Record]:
    min_probability = MIN_LISTED_PROBABILITY if probabilities.size > MAX_COMPLETE_PROBABILITIES else 0.0
    labels, rows = np.array(states, object), []
    for name, values, best in zip(names, probabilities, probabilities.argmax(1).tolist(), strict=True):
        is_listed = values >= min_probability
        listed = dict(zip(labels[is_listed].tolist(), values[is_listed].tolist(), strict=True))
        rows.append(Record(node=name, state=states[best], probabilities=listed))
    return rows
