"""Read the input tables, alignment and tree into arrays with one column per individual."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.formats.alignments import read_alignment
from phyloem.formats.matching import match_names
from phyloem.formats.source import get_source_name
from phyloem.formats.tables import ROW_NAMES_COLUMN, Table, read_table, read_table_unless_alignment
from phyloem.formats.trees import read_tree
from phyloem.growth_curves.dosing import DoseSchedule, EventRecords
from phyloem.growth_curves.model import Measurements
from phyloem.results.fit_summary import format_names
from phyloem.sequences.alignment import Alignment
from phyloem.variable_selection.ancestry import (
    MIN_MARKER_SITES,
    Kinship,
    compute_marker_ancestry,
    compute_tree_ancestry,
)
from phyloem.variable_selection.covariates import (
    Covariate,
    StandardisedCovariates,
    encode_column,
    encode_markers,
    select_independent_covariates,
    standardise_covariates,
)


@dataclass(frozen=True, eq=False)
class Cohort:
    """The measured individuals, in order of first appearance.

    individual_indices : each table row's index into `individuals`, or -1
    """

    table: Table
    id_column: str
    individuals: tuple[str, ...]
    individual_indices: NDArray[np.int64]
    measurements: Measurements
    schedule: DoseSchedule


def read_cohort(
    source: Any, id_column: str, time: str, response: str, dose: str | None, takes_dose: bool, warnings: list[str]
) -> Cohort:
    """Read the measurements. If the curve `takes_dose`, `dose` defaults to the column "dose", or else "AMT"."""
    requested_columns = [id_column, time, response, *([dose] if dose else [])]
    table = read_table(source, required_columns=requested_columns)
    if takes_dose and not dose:
        requested_columns.append(dose := table.find_column("dose") or table.find_column("AMT") or "dose")
    if len(set(map(table.require_column, requested_columns))) < len(requested_columns):
        raise PhyloemError(
            f"The columns {format_names(requested_columns)} must all differ. "
            "Give `id`, `time`, `response` and `dose` a column each."
        )
    records = EventRecords(table, id_column, time, response, dose and table.require_column(dose), warnings)
    names, times, responses = records.names, records.times, records.responses
    usable = records.is_observation & ~np.isnan(times + responses)
    for row in np.flatnonzero(usable | records.is_administration).tolist():
        if names[row] is None:
            raise PhyloemError(f"{table.format_location(row)}: the {id_column!r} is missing. Give it in every row.")
    individuals = tuple(dict.fromkeys(str(names[row]) for row in np.flatnonzero(usable)))
    if len(individuals) < 2 or len(set(times[usable])) < 2 or len(set(responses[usable])) < 2:
        raise PhyloemError(
            f"{table.source_name} needs at least 2 individuals, 2 times and 2 different responses. "
            "Check the names of the columns."
        )
    if lines := [str(table.line_numbers[row]) for row in np.flatnonzero(records.is_observation & ~usable).tolist()]:
        unit = "line" if table.delimiter else "row"
        warnings.append(
            f"{table.source_name}: skipped rows without a time or a response ({unit} {format_names(lines)})."
        )
    index_by_name: dict[str | None, int] = {name: individual_index for individual_index, name in enumerate(individuals)}
    if unmeasured := [name for name in dict.fromkeys(names) if name and name not in index_by_name]:
        warnings.append(f"{table.source_name} has no usable measurement of {format_names(unmeasured)}.")
    individual_indices = np.array([index_by_name.get(name, -1) for name in names])
    schedule = records.build_schedule(individual_indices, individuals, usable)
    measurements = Measurements.from_rows(
        individual_indices[usable], times[usable], responses[usable], *schedule.compute_observed_history()
    )
    return Cohort(table, id_column, individuals, individual_indices, measurements, schedule)


def _match_individuals(cohort: Cohort, available: Sequence[str], source_label: str, warnings: list[str]) -> list[int]:
    indices = match_names(cohort.individuals, available, source_name=source_label)
    if unused := [available[index] for index in sorted(set(range(len(available))) - set(indices))]:
        warnings.append(f"Ignored individuals of {source_label} that have no measurements: {format_names(unused)}.")
    return indices


def _read_source(source: Any, id_column: str) -> tuple[Table | Alignment, str]:
    if isinstance(source, str | os.PathLike):
        source_label = get_source_name(source)
        if table := read_table_unless_alignment(source, required_columns=[id_column]):
            return table, source_label
        if not Path(source).is_file():
            raise PhyloemError(f"Cannot read an alignment of markers from {source_label}. Give a regular file.")
        return read_alignment(source), source_label
    if isinstance(source, Mapping):
        is_alignment = not all(np.ndim(item) == 1 and not hasattr(item, "upper") for item in source.values())
    else:
        is_alignment = isinstance(source, Alignment) or hasattr(source, "get_alignment_length")
        is_alignment |= isinstance(source, list | tuple) and any(hasattr(item, "seq") for item in source)
    if is_alignment:
        return read_alignment(source), "the alignment"
    return read_table(source, required_columns=[id_column]), "the covariate table"


@dataclass(frozen=True)
class CovariateRoles:
    """The `candidates`, `forced` and `categorical` arguments of `select`."""

    candidates: Sequence[str]
    forced: Sequence[str]
    categorical: Sequence[str]


def _encode_columns(
    table: Table,
    names: Sequence[str],
    individual_indices: NDArray[np.int64],
    cohort: Cohort,
    roles: CovariateRoles,
    warnings: list[str],
) -> list[Covariate]:
    categorical = set(map(table.find_column, roles.categorical))
    covariates, label_columns, incomplete, constant = [], [], [], []
    for name in map(table.require_column, names):
        encoded = encode_column(table, name, individual_indices, cohort.individuals, name in categorical)
        row_names = name == ROW_NAMES_COLUMN == table.names[0]
        if row_names or len(encoded) > max(2, len(cohort.individuals) // 2):
            label_columns.append(name)
            continue
        covariates += encoded
        if len(encoded[0].distinct_values) < 2:
            constant.append(name)
        elif np.isnan(encoded[0].values).any():
            incomplete.append(name)
    if label_columns:
        warnings.append(f"{table.source_name}: ignored columns of row identifiers: {format_names(label_columns)}.")
    if constant:
        warnings.append(
            f"{table.source_name}: ignored constant columns: {format_names(constant)}. "
            "Blanks and NA count as missing; if they denote a category, name it."
        )
    if incomplete:
        warnings.append(
            f"{table.source_name}: imputed the column mean for missing values of {format_names(incomplete)}."
        )
    return covariates


def _read_external_covariates(
    source: Any, cohort: Cohort, roles: CovariateRoles, warnings: list[str]
) -> tuple[list[Covariate], list[Covariate]]:
    """Return all covariates, and the markers among them. In a table, those are the columns of 2 or 3 values."""
    content, source_label = _read_source(source, cohort.id_column)
    if isinstance(content, Alignment):
        markers = encode_markers(content, _match_individuals(cohort, content.names, source_label, warnings))
        return list(markers), markers
    names = content.get_text(cohort.id_column)
    available = [name for name in dict.fromkeys(names) if name is not None]
    indices = _match_individuals(cohort, available, source_label, warnings)
    index_by_name: dict[str | None, int] = {
        available[index]: individual_index for individual_index, index in enumerate(indices)
    }
    individual_indices, id_column = (
        np.array([index_by_name.get(name, -1) for name in names]),
        content.require_column(cohort.id_column),
    )
    covariates = _encode_columns(
        content, [name for name in content.names if name != id_column], individual_indices, cohort, roles, warnings
    )
    return covariates, [covariate for covariate in covariates if 2 <= len(covariate.distinct_values) <= 3]


def _compute_ancestry(
    cohort: Cohort, tree: Any, markers: list[Covariate], axes: int | None, warnings: list[str]
) -> tuple[Kinship | None, list[Covariate]]:
    if tree is not None:
        tree = read_tree(tree)
        tips = tree.tips[_match_individuals(cohort, tree.tip_names, "the tree", warnings)].tolist()
        return compute_tree_ancestry(tree, tips, axes)
    site_count = len({marker.source for marker in markers})
    if site_count >= MIN_MARKER_SITES:
        return compute_marker_ancestry(markers, len(cohort.individuals), axes)
    if axes is not None:
        raise PhyloemError(
            f"`axes` is {axes}, but there is no `tree`, and `covariates` has {site_count} marker sites, fewer than "
            f"{MIN_MARKER_SITES}. Give a tree, or omit `axes`."
        )
    return None, []


def _find_covariates(covariates: list[Covariate], name: str) -> list[Covariate]:
    exact_matches = [covariate for covariate in covariates if name in (covariate.name, covariate.source)]
    return exact_matches or [
        covariate
        for covariate in covariates
        if name.casefold() in (covariate.name.casefold(), covariate.source.casefold())
    ]


def read_covariates(
    cohort: Cohort, source: Any, roles: CovariateRoles, tree: Any, axes: int | None, warnings: list[str]
) -> tuple[StandardisedCovariates, StandardisedCovariates, Kinship | None]:
    """Return the forced covariates, the candidates, and the kinship from `tree` or else from the markers."""
    n, table = len(cohort.individuals), cohort.table
    covariates, markers = ([], []) if source is None else _read_external_covariates(source, cohort, roles, warnings)
    table_columns = [
        *roles.candidates,
        *(name for name in roles.forced if not _find_covariates(covariates, name) and table.find_column(name)),
    ]
    covariates += _encode_columns(
        table,
        list(dict.fromkeys(map(table.require_column, table_columns))),
        cohort.individual_indices,
        cohort,
        roles,
        warnings,
    )
    for name in (*roles.forced, *roles.categorical):
        if not _find_covariates(covariates, name):
            known_sources = list(dict.fromkeys(covariate.source for covariate in covariates))
            raise PhyloemError(
                f"There is no covariate {name!r}. Name a column of `covariates`, a marker such as 12T, or a "
                f"column of {table.source_name} that is in `candidates` or `forced`. "
                f"The covariates are: {format_names(known_sources) or 'none'}."
            )
    forced = [covariate for name in roles.forced for covariate in _find_covariates(covariates, name)]
    forced_sources = dict.fromkeys(covariate.source for covariate in forced)
    kinship, ancestry_axes = _compute_ancestry(cohort, tree, markers, axes, warnings)
    forced += ancestry_axes
    independent_forced = select_independent_covariates(forced, n)
    if len(independent_forced.names) > max(n - 3, 0):
        raise PhyloemError(
            f"{len(independent_forced.names)} forced covariates are too many for {n} individuals. "
            "Reduce `forced` or `axes`."
        )
    used_sources = {covariate.source for covariate in forced if covariate.name in independent_forced.names}
    if redundant_sources := [name for name in forced_sources if name not in used_sources]:
        warnings.append(f"Ignored forced covariates that are constant or collinear: {format_names(redundant_sources)}.")
    forced_names = {covariate.name for covariate in forced}
    candidates = standardise_covariates(
        [covariate for covariate in covariates if covariate.name not in forced_names], n
    )
    if (source is not None or roles.candidates) and not candidates.names and not used_sources & forced_sources.keys():
        raise PhyloemError(
            "No covariate varies among the measured individuals, except for row identifiers. "
            "Check `covariates` and `candidates`, or omit them."
        )
    return independent_forced, candidates, kinship
