"""Conversion of a species table to each trait's values on the branches."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phyloem.branch_shifts.candidates import Candidates, Trait
from phyloem.branch_shifts.drift import screen_traits
from phyloem.branch_shifts.trait_histories import BrownianProcess, TraitHistory, TwoStateProcess
from phyloem.engine.topology import Topology
from phyloem.errors import PhyloemError
from phyloem.formats.matching import find_name_indices
from phyloem.formats.tables import ROW_NAMES_COLUMN, TableLike, read_table
from phyloem.results.fit_summary import format_names
from phyloem.variable_selection.covariates import Covariate, clear_unknown_states, encode_column, standardise_covariates
from phyloem.variable_selection.spike_slab import Array

_MAX_TRAIT_BRANCH_LENGTH = 3.0  # a saturated branch's length is not informative about its duration


class _ScaledTrait(NamedTuple):
    """The fields of a `Trait` before screening. tip_values : (n_tips,), in multiples of `unit`; NaN where unknown."""

    name: str
    unit: float
    identical_traits: tuple[str, ...]
    tip_values: Array


def read_traits(source: TableLike, tips: tuple[str, ...]) -> tuple[list[Covariate], list[str]]:
    """Return each trait's tip values, and warnings. The species column is the one that matches the most tips."""
    table, warnings = read_table(source), []
    species, matches = table.find_identifier_column(lambda cells: find_name_indices(cells, tips))
    tip_indices, n_matched = np.array([-1 if row is None else row for row in matches]), len(set(matches) - {None})
    if 2 * n_matched < len(tips):
        raise PhyloemError(
            f"{table.source_name} names only {n_matched} of the tree's {len(tips)} tips. "
            f"It needs a header, and a column of names spelled as in the tree, such as {tips[0]!r}."
        )
    if absent := [tips[row] for row in np.setdiff1d(range(len(tips)), tip_indices)]:
        warnings.append(
            f"{table.source_name} has no row for {format_names(absent)}; "
            "their traits are inferred from their relatives."
        )
    table, traits, unused = clear_unknown_states(table), [], []
    for name in table.names:
        if name not in (species, ROW_NAMES_COLUMN):
            column_traits = encode_column(table, name, tip_indices, tips, False)
            # A column with a distinct category for most species is an identifier.
            usable = len(column_traits) <= max(3, len(tips) // 2) and len(column_traits[0].distinct_values) > 1
            traits += column_traits * usable
            unused += [name] * (not usable)
    if not traits:
        raise PhyloemError(
            f"{table.source_name} has no trait that varies among the tips. Add a column, or omit `traits`."
        )
    if unused:
        warnings.append(f"Ignored trait columns that are constant or are species identifiers: {format_names(unused)}.")
    return traits, warnings


def add_trait_candidates(
    candidates: Candidates, topology: Topology, lengths: Array, traits: list[Covariate], levels: Array, weights: Array
) -> Candidates:
    """Add the traits that pass `screen_traits`, except those equivalent to a clade, which is already a candidate.

    levels, weights : (n_nodes, n_kinds), the per-branch estimates and their Fisher information
    """
    lengths = np.minimum(lengths, _MAX_TRAIT_BRANCH_LENGTH)
    lengths = np.maximum(lengths, 0.01 * lengths.mean()) * np.where(topology.is_branch, 1, 1e-6)
    patterns = standardise_covariates(traits, len(topology.children) + 1)
    by_name = {trait.name: trait for trait in traits}
    markers: dict[int, list[str]] = {}
    discrete, continuous = [], []
    for name, identical_traits in zip(patterns.names, patterns.duplicates, strict=True):
        values, distinct = by_name[name].values, by_name[name].distinct_values
        if len(distinct) > 2:
            standard_deviation = float(np.nanstd(values))
            z_scores = (values - np.nanmean(values)) / standard_deviation
            continuous.append(_ScaledTrait(name, standard_deviation, identical_traits, z_scores))
            continue
        step = float(distinct[1] - distinct[0])
        states = (values - distinct[0]) / step
        marked = _find_marked_clades(candidates, states)
        for node in marked:
            markers.setdefault(node, []).extend((name, *identical_traits))
        if not marked:
            discrete.append(_ScaledTrait(name, step, identical_traits, states))
    groups = [
        (group, process) for group, process in ((discrete, TwoStateProcess), (continuous, BrownianProcess)) if group
    ]
    if not groups:
        return replace(candidates, markers=markers)
    children = topology.children
    means = np.hstack([process(children, lengths, _stack_tip_values(group)).mean for group, process in groups])
    penalties = np.where(screen_traits(children, lengths, means, levels, weights), 0.0, np.inf)
    accepted = {
        trait.name: Trait(
            trait.name,
            trait.unit,
            trait.identical_traits,
            tuple(TraitHistory(mean, penalty) for penalty in trait_penalties),
        )
        for trait, mean, trait_penalties in zip(discrete + continuous, means.T, penalties.T, strict=True)
        if trait_penalties.min() == 0
    }
    accepted_groups = [([trait for trait in group if trait.name in accepted], process) for group, process in groups]
    processes = tuple(
        process(children, lengths, _stack_tip_values(group)) for group, process in accepted_groups if group
    )
    n_dropped = means.shape[1] - len(accepted)
    return replace(candidates, traits=tuple(accepted.values()), groups=processes, n_dropped=n_dropped, markers=markers)


def _stack_tip_values(group: list[_ScaledTrait]) -> Array:
    return np.column_stack([trait.tip_values for trait in group])


def _find_marked_clades(candidates: Candidates, states: Array) -> list[int]:
    """Return the clades that contain all tips of one state and none of the other."""
    indicators = [np.pad(states == state, (0, len(states) - 1)) for state in (0, 1)]
    zeros, ones = (candidates.sum_over_clades(indicator * 1.0) / indicator.sum() for indicator in indicators)
    return candidates.clades[abs(zeros - ones) == 1].tolist()
