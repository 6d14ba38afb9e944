"""The errors and warnings about sequences that would distort a fit."""

from collections.abc import Iterable, Sequence

import numpy as np

from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import Dataset
from phyloem.estimation.tree_fit import FittedTree
from phyloem.results.fit_summary import format_names
from phyloem.sequences import quality

# A tip's branch is an outlier if it is this many times longer than nine in ten of the other branches.
LONG_BRANCH_RATIO = 8.0
_MIN_TIPS_FOR_OUTLIERS = 5
COMPOSITION_DESCRIPTION = "differ in composition from the others, which the model does not describe"


def check_sequences(dataset: Dataset, *, allow_reversed: bool, infers_topology: bool) -> tuple[str, ...]:
    """Return warnings that name unusual sequences. Raise `PhyloemError` for reversed ones, unless `allow_reversed`.

    With `infers_topology`, the warnings for sequences that cannot be placed also state the effect on branch support.
    """
    data, names = [patterns.unmasked or patterns for patterns in dataset.patterns], dataset.alignment.names
    summaries = quality.summarise_sequences(data)

    def format_rows(rows: Iterable[int]) -> str:
        return format_names([names[row] for row in rows])

    reversed_rows = np.unique(np.concatenate(list(map(quality.find_reversed_sequences, summaries))))
    if len(reversed_rows) and not allow_reversed:
        raise PhyloemError(
            "These sequences are reversed or reverse-complemented relative to the others: "
            f"{format_rows(reversed_rows)}. Align them again, for example with mafft --adjustdirection, or set "
            "`allow_reversed` to use them as they are."
        )
    is_sparse = quality.find_sparse_sequences(summaries)
    is_unreported = dataset.has_residues
    placement_warnings: tuple[str, ...] = ()
    disjoint_rows = quality.find_disjoint_sequences(data, dataset.has_residues)
    if infers_topology and (is_sparse.any() or len(disjoint_rows)):
        from phyloem.search.unplaceable import assess_placeability

        placed_rows, placement_warnings = assess_placeability(dataset)
        is_unreported, disjoint_rows = np.isin(np.arange(len(names)), placed_rows), disjoint_rows[:0]
    rows_by_description = {
        "are reversed or reverse-complemented relative to the others, which inflates the counts": reversed_rows,
        "are mostly gaps or unknown residues, so their position in the tree is uncertain": np.flatnonzero(
            is_sparse & is_unreported
        ),
        "share no column with the others, so the data cannot place the two sets relative to each other": disjoint_rows,
        COMPOSITION_DESCRIPTION: quality.find_deviant_compositions(summaries, ~is_sparse),
    }
    return placement_warnings + tuple(
        f"These sequences {text}: {format_rows(rows)}." for text, rows in rows_by_description.items() if len(rows)
    )


def check_tip_lengths(fitted: FittedTree, outgroup: Sequence[str]) -> tuple[str, ...]:
    """Return a warning that names the tips outside `outgroup` whose estimated branch is far longer than the rest."""
    names, problem, lengths = fitted.dataset.alignment.names, fitted.problem, fitted.parameters.lengths
    if len(names) < _MIN_TIPS_FOR_OUTLIERS or len(problem.free_branches) < 2:
        return ()
    branch_lengths = np.sort(lengths[problem.free_branches])
    # Three substitutions allow for sampling error where most branches have none.
    site_counts = problem.sites[: len(names)] * fitted.length_scale
    threshold = branch_lengths[int(0.9 * (len(branch_lengths) - 1))] + 3 / np.maximum(site_counts, 1e-9)
    rows = np.flatnonzero(lengths[: len(names)] > LONG_BRANCH_RATIO * threshold)
    long_names = [names[row] for row in rows[np.argsort(-lengths[rows])] if names[row] not in outgroup]
    if not long_names:
        return ()
    return (
        "These sequences are on branches far longer than the rest. Unless they are an outgroup, check them for "
        f"contamination or misalignment: {format_names(long_names)}.",
    )
