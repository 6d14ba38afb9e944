"""The table of how a fit's counts depend on the kind of rate heterogeneity."""

import numpy as np
from numpy.typing import NDArray

from phyloem.estimation.scheme_selection import Scheme
from phyloem.intervals.model_averaging import CountedCandidates, count_by_branch
from phyloem.results.fit import Fit
from phyloem.results.information_criteria import compute_bic
from phyloem.results.record import Record

CODON_POSITIONS_NAME = "codon positions"


def build_sensitivity_table(
    fit: Fit, scheme: Scheme, counted: dict[int, CountedCandidates], is_saturated: NDArray[np.bool_]
) -> tuple[Record, ...]:
    """Return `name`, `bic`, `total` and `hidden` of the best model of each kind, in ascending order of BIC.

    A selected model with estimated profiles comes first, whatever its BIC.

    The kinds are those of the undivided partitions. Among several partitions, a row gives all the automatic ones
    its kind, at the branch lengths of the pilot fit.

    counted : the candidates of `scheme`, by partition
    """
    counts = fit.unsaturated_substitutions
    length_count = len(scheme.problem.free_branches)

    def evaluate_scheme(other: Scheme) -> NDArray[np.float64]:
        """BIC, total and hidden."""
        if other is scheme:
            return np.array([fit.bic, counts.total, counts.hidden])
        bic = compute_bic(other.log_likelihood, length_count + other.count_parameters(), fit.sites)
        return np.array([bic, *count_by_branch(other.problem, other.parameters)[::2] @ ~is_saturated])

    rows, undivided = [], scheme
    if scheme.runner_up:
        undivided, divided = (scheme.runner_up, scheme) if scheme.is_divided else (scheme, scheme.runner_up)
        rows.append((CODON_POSITIONS_NAME, evaluate_scheme(divided)))
    partitions = list(counted.values() if undivided is scheme else map(CountedCandidates, undivided.rankers.values()))
    is_single, selected_values = len(undivided.parameters.models) == 1, evaluate_scheme(undivided)
    rows.append((undivided.parameters.models[0].name if is_single else "best for each partition", selected_values))
    for kind, candidate in partitions[0].by_kind.items():
        if not all(kind in partition.by_kind for partition in partitions):
            continue
        if is_single and candidate is not partitions[0].selected:
            values = np.array([candidate.bic, *partitions[0].counts[candidate][::2] @ ~is_saturated])
            rows.append((candidate.model.name, values))
        elif any(partition.by_kind[kind] is not partition.selected for partition in partitions):
            differences = sum(_subtract_selected(partition, kind, is_saturated) for partition in partitions)
            rows.append((f"{kind or 'equal rates'} in each partition", selected_values + differences))
    records = (
        Record(zip(("name", "bic", "total", "hidden"), (name, *values.tolist()), strict=True)) for name, values in rows
    )
    has_preferred_fit = undivided is scheme and any(ranker.preferred for ranker in scheme.rankers.values())
    return tuple(sorted(records, key=lambda record: (has_preferred_fit and record.bic != fit.bic, record.bic)))


def _subtract_selected(partition: CountedCandidates, kind: str, is_saturated: NDArray[np.bool_]) -> NDArray[np.float64]:
    candidate, selected = partition.by_kind[kind], partition.selected
    counts = (partition.counts[candidate] - partition.counts[selected])[::2] @ ~is_saturated
    return np.array([candidate.bic - selected.bic, *counts])
