"""Encode table columns and variable alignment sites as covariates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.formats.cells import normalise_text
from phyloem.formats.tables import Table
from phyloem.sequences.alignment import Alignment
from phyloem.variable_selection.spike_slab import Array

# Nextstrain's and the sequence archives' terms for a missing value, in addition to those of every table.
_UNKNOWN_STATES = frozenset({"?", "unknown", "missing", "not collected", "not provided"})


@dataclass(frozen=True, eq=False)
class Covariate:
    """One numeric covariate.

    source : the table column or alignment site that it encodes
    values : (n_individuals,), NaN where missing
    """

    name: str
    source: str
    values: Array

    @property
    def distinct_values(self) -> Array:
        return np.unique(self.values[~np.isnan(self.values)])


@dataclass(frozen=True, eq=False)
class StandardisedCovariates:
    """Distinct covariates, scaled to mean 0 and variance 1.

    duplicates : for each covariate, the names of the others with the same standardised values, up to sign
    rows : (n_covariates, n_individuals)
    means, standard_deviations : (n_covariates,), in the original units
    """

    names: tuple[str, ...]
    duplicates: tuple[tuple[str, ...], ...]
    rows: Array
    means: Array
    standard_deviations: Array


def clear_unknown_states(table: Table) -> Table:
    """Empty the cells such as ? and "unknown", which are no states of a trait that evolves on a tree."""
    columns = dict(table.columns)
    for name, cells in table.columns.items():
        if not isinstance(cells, np.ndarray):
            unknown_cells = {cell for cell in set(cells) if normalise_text(cell).removesuffix(".") in _UNKNOWN_STATES}
            columns[name] = ["" if cell in unknown_cells else cell for cell in cells]
    return replace(table, columns=columns)


def encode_column(
    table: Table,
    name: str,
    individual_indices: NDArray[np.int64],
    individuals: Sequence[str],
    categorical: bool = False,
) -> list[Covariate]:
    """Encode a column as numbers, or as one indicator per category (only the second, if there are two).

    individual_indices : each row's index into `individuals`, or -1. An individual's rows must hold the same value.
    """
    name, levels = table.require_column(name), []
    if not categorical and table.is_numeric(name):
        cells = table.get_numbers(name)
    else:
        texts = [
            text if individual >= 0 else None
            for text, individual in zip(table.get_categories(name), individual_indices, strict=True)
        ]
        levels = sorted({text for text in texts if text is not None})
        codes: dict[str | None, int] = {level: code for code, level in enumerate(levels)}
        cells = np.array([codes.get(text, np.nan) for text in texts], float)
    rows = np.flatnonzero((individual_indices >= 0) & ~np.isnan(cells))
    values = np.full(len(individuals), np.nan)
    values[individual_indices[rows[::-1]]] = cells[rows[::-1]]
    if (conflicting_rows := rows[values[individual_indices[rows]] != cells[rows]]).size:
        row = conflicting_rows[0]
        raise PhyloemError(
            f"{table.format_location(row)}: {individuals[individual_indices[row]]!r} has a second value of {name!r}. "
            "A covariate has one value for each individual: correct the row, or omit the column."
        )
    if len(levels) < 2:
        return [Covariate(name, name, values)]
    return [
        Covariate(f"{name}={level}", name, np.where(np.isnan(values), np.nan, values == code))
        for code, level in enumerate(levels)
        if code or len(levels) > 2
    ]


def encode_markers(alignment: Alignment, rows: Sequence[int]) -> list[Covariate]:
    """Return a marker such as 128T for each allele of a variable site (only the minor allele, if there are two).

    Gaps are missing values. An ambiguity code is split equally among its alleles: a heterozygote has dosage 0.5.
    """
    alphabet, codes = alignment.alphabet, alignment.codes[list(rows)]
    allele_fractions = alphabet.indicator / alphabet.indicator.sum(1, keepdims=True)
    allele_fractions[alphabet.unknown_code] = np.nan
    min_codes = codes.min(0)
    markers = []
    for column in np.flatnonzero(((codes != min_codes) & (codes != alphabet.unknown_code)).any(0)):
        dosages = allele_fractions[codes[:, column]]
        counts = np.nansum(dosages, 0)
        alleles = np.flatnonzero(counts)
        if len(alleles) == 2:
            alleles = alleles[[np.argmin(counts[alleles])]]
        site = str(column + 1)
        markers += [Covariate(site + alphabet.states[allele], site, dosages[:, allele].copy()) for allele in alleles]
    return markers


def centre_covariates(covariates: Sequence[Covariate], n_individuals: int) -> tuple[Array, Array]:
    """Return the deviations from each covariate's mean (n_covariates, n_individuals), 0 if missing, and the means."""
    values = np.array([covariate.values for covariate in covariates]).reshape(-1, n_individuals)
    is_observed = ~np.isnan(values)
    means = values.sum(1, where=is_observed) / np.maximum(is_observed.sum(1), 1)
    return np.where(is_observed, values - means[:, None], 0), means


def standardise_covariates(covariates: Iterable[Covariate], n_individuals: int) -> StandardisedCovariates:
    """Impute missing values by the mean, drop constant covariates, and keep the first of each set of duplicates.

    Covariates are duplicates if they differ only in origin, unit or sign.
    """
    covariate_list = list(covariates)
    rows, means = centre_covariates(covariate_list, n_individuals)
    standard_deviations = np.sqrt((rows**2).mean(1))
    is_variable = standard_deviations > 1e-12 * np.abs(means)
    rows /= np.where(is_variable, standard_deviations, 1)[:, None]
    signs = np.sign(rows[np.arange(len(rows)), np.argmax(np.abs(rows) > 1e-3, axis=1)])
    patterns = np.rint(rows * signs[:, None] * 1e6).astype(np.int64)
    groups: dict[bytes, list[int]] = {}
    for index in np.flatnonzero(is_variable).tolist():
        groups.setdefault(patterns[index].tobytes(), []).append(index)
    representatives = [group[0] for group in groups.values()]
    duplicates = tuple(tuple(covariate_list[index].name for index in group[1:]) for group in groups.values())
    return StandardisedCovariates(
        tuple(covariate_list[index].name for index in representatives),
        duplicates,
        rows[representatives],
        means[representatives],
        standard_deviations[representatives],
    )


def select_independent_covariates(covariates: Sequence[Covariate], n_individuals: int) -> StandardisedCovariates:
    """Standardise the covariates that are linearly independent of the intercept and of earlier ones.

    The first category of a complete set of indicators is the reference level, and is omitted.
    """
    sources: dict[str, list[Covariate]] = {}
    for covariate in covariates:
        sources.setdefault(covariate.source, []).append(covariate)
    independent: list[Covariate] = []
    for members in sources.values():
        for covariate in members[1:] + members[:1]:
            rows = standardise_covariates([*independent, covariate], n_individuals).rows
            if np.linalg.matrix_rank(rows, 1e-6) > len(independent):
                independent.append(covariate)
    return standardise_covariates(independent, n_individuals)
