"""`phyloem.column_counts` and `phyloem.histories`, which compute detail that a `Fit` does not store."""

from collections.abc import Iterable, Iterator

import numpy as np

from phyloem.api.arguments import check_integer, normalise_names
from phyloem.api.inputs import read_dataset
from phyloem.engine.topology import Topology
from phyloem.errors import PhyloemError
from phyloem.estimation.branch_classes import BranchClassParameters
from phyloem.estimation.em import OptimisationResult
from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood
from phyloem.estimation.tree_fit import FittedTree
from phyloem.formats.alignments import AlignmentLike, read_alignment
from phyloem.formats.matching import match_names
from phyloem.formats.partitioned_alignments import read_partitioned_alignment
from phyloem.history.column_counts import iterate_column_counts
from phyloem.history.stochastic_mapping import sample_histories
from phyloem.results.codon_summary import convert_codon_ranges
from phyloem.results.fit import Fit
from phyloem.results.history import History
from phyloem.results.record import Record
from phyloem.sequences.codons import expand_codons
from phyloem.substitution.codon_blocks import is_codon_model
from phyloem.substitution.model import Model
from phyloem.threads import open_thread_pool

BLOCK_CELLS = 2_000_000


def column_counts(
    fit: Fit,
    alignment: AlignmentLike,
    *,
    branches: str | Iterable[str] | None = None,
    columns: Iterable[int] | None = None,
    block_size: int | None = None,
) -> Iterator[Record]:
    """Compute the expected substitutions on each branch in each column, in blocks of columns.

    Parameters
    ----------
    fit : Fit
        A result of `fit` or `load`.
    alignment : path, MultipleSeqAlignment, list of SeqRecord or dict of str
        The alignment from which `fit` was computed.
    branches : str or iterable of str, optional
        The names of the nodes below the branches; by default all, in the order of ``fit.branches``.
    columns : iterable of int, optional
        Column numbers, starting at 1; by default all.
    block_size : int, optional
        The number of columns in a block. By default, a block has two million (branch, column) cells.

    Returns
    -------
    iterator of dict
        For each block, `branches`, `columns`, and the (n_branches, n_columns) arrays `total`, `visible`
        and `hidden`.

    Raises
    ------
    PhyloemError
        If `fit` is not a `Fit` of `alignment`, `branches` or `columns` is empty or has an unknown entry, or
        `block_size` is not a positive integer.

    Examples
    --------
    >>> import phyloem
    >>> sequences = {"a": "ACGTTGCAACGT", "b": "ACGTTGCAACGA", "c": "ACGCTGCTACGA", "d": "ATGCTGCTACGA"}
    >>> fit = phyloem.fit(sequences, "((a,b),c,d);", "JC")
    >>> [block["total"].shape for block in phyloem.column_counts(fit, sequences, block_size=8)]
    [(5, 8), (5, 4)]
    """
    fitted = restore_fitted_tree(fit, alignment)
    names, n_columns = [branch["node"] for branch in fit.branches], fitted.dataset.alignment.n_columns
    requested_names = names if branches is None else normalise_names(branches)
    rows = np.array(match_names(requested_names, names), int)
    column_numbers = np.arange(1, n_columns + 1) if columns is None else np.array(list(columns))
    if not len(rows) or not len(column_numbers):
        raise PhyloemError("No branch or no column was selected: `branches` and `columns` must be non-empty or None.")
    if (
        column_numbers.ndim != 1
        or column_numbers.dtype.kind not in "iu"
        or not 1 <= column_numbers.min() <= column_numbers.max() <= n_columns
    ):
        raise PhyloemError(f"`columns` must be integers from 1 to {n_columns:,}.")
    columns_per_block = max(BLOCK_CELLS // len(rows), 1) if block_size is None else block_size
    check_integer("block_size", columns_per_block)
    branch_names = tuple(names[row] for row in rows)
    return (
        Record(branches=branch_names, columns=block_columns + 1, total=total, visible=visible, hidden=total - visible)
        for block_columns, (total, visible) in iterate_column_counts(
            fitted, rows + 1, column_numbers - 1, columns_per_block
        )
    )


def histories(fit: Fit, alignment: AlignmentLike, *, draws: int = 1, seed: int = 1) -> tuple[History, ...]:
    """Sample complete substitution histories, given the alignment and the fitted values (stochastic mapping).

    As in the fit's counts, a branch has no changes in a column unless both of its sides have a residue.

    Parameters
    ----------
    fit : Fit
        A result of `fit` or `load`.
    alignment : path, MultipleSeqAlignment, list of SeqRecord or dict of str
        The alignment from which `fit` was computed.
    draws : int, default 1
        The number of independent histories. Each takes one byte per node and column, and 24 per change.
    seed : int, default 1
        The random seed.

    Returns
    -------
    tuple of History
        One for each draw, with the `states` at the nodes, the `rates` of the columns and all `changes`.

    Raises
    ------
    PhyloemError
        If `fit` is not a `Fit` of `alignment`, `draws` is not a positive integer, or `seed` is not a
        non-negative integer.

    Examples
    --------
    >>> import phyloem
    >>> sequences = {"a": "ACGTTGCAACGT", "b": "ACGTTGCAACGA", "c": "ACGCTGCTACGA", "d": "ATGCTGCTACGA"}
    >>> fit = phyloem.fit(sequences, "((a,b),c,d);", "JC")
    >>> [history.states.shape for history in phyloem.histories(fit, sequences, draws=2)]
    [(6, 12), (6, 12)]
    """
    check_integer("draws", draws)
    check_integer("seed", seed, minimum=0)
    fitted = restore_fitted_tree(fit, alignment)
    with open_thread_pool(1):
        samples = sample_histories(fitted, draws, np.random.default_rng(seed))
    return tuple(History(fit.tree, fitted.dataset.alphabet, *sample) for sample in zip(*samples, strict=True))


def restore_fitted_tree(fit: Fit, alignment: AlignmentLike) -> FittedTree:
    """Rebuild the likelihood of `fit`. Reject an `alignment` that does not reproduce ``fit.log_likelihood``."""
    if not isinstance(fit, Fit):
        raise PhyloemError(f"`fit` must be a fit from phyloem.fit or phyloem.load, not {type(fit).__name__}.")
    models = fit.models
    partitions = {partition.name: partition.columns for partition in fit.partitions} or None
    requested_model: Model | str = "auto"
    if is_codon_model(models[0]):
        requested_model = models[0]
        partitions = partitions and {name: convert_codon_ranges(ranges) for name, ranges in partitions.items()}
        sequences = read_dataset(alignment, None, requested_model, partitions=partitions)[0].alignment
    elif len({model.alphabet for model in models}) > 1:
        sequences = read_partitioned_alignment(alignment, partitions)[0]
    else:
        sequences = read_alignment(alignment, alphabet=models[0].alphabet)
    max_spacer_count = int((sequences.codes == sequences.unknown_codes).all(0).sum()) if partitions else 0
    constant_sites = fit.settings.get("constant_sites")
    n_fitted_columns = fit.sites - sum(constant_sites or ())
    mismatch = "`alignment` is not the alignment from which `fit` was computed"
    if sequences.n_sequences != fit.sequences or not 0 <= sequences.n_columns - n_fitted_columns <= max_spacer_count:
        raise PhyloemError(
            f"{mismatch}: it has {sequences.n_sequences:,} sequences and {sequences.n_columns:,} columns; "
            f"expected {fit.sequences:,} and {n_fitted_columns:,}."
        )
    dataset = read_dataset(
        expand_codons(sequences), fit.tree, requested_model, partitions=partitions, constant_sites=constant_sites
    )[0]
    dataset = dataset.apply_ascertainment(models)
    is_rooted = bool(fit.branch_models and fit.branch_models.root_frequencies)
    topology = Topology.from_tree(fit.tree, dataset.alignment.names, rooted=is_rooted)
    problem = PartitionedLikelihood.from_patterns(
        dataset.patterns, topology.children, topology.is_branch & (not fit.settings.get("fix_lengths"))
    )
    rates = np.array([partition.rate for partition in fit.partitions] or [1.0])
    parameters = Parameters(topology.gather_lengths(np.nan_to_num(fit.tree.lengths) / fit.length_scale), models, rates)
    if fit.branch_models:
        parameters = BranchClassParameters.from_branch_models(parameters, fit.branch_models, topology)
    log_likelihood = problem.compute_log_likelihood(parameters)
    if not abs(log_likelihood - fit.log_likelihood) < 1e-4 + 1e-10 * abs(log_likelihood):
        raise PhyloemError(
            f"{mismatch}: its log-likelihood is {log_likelihood:.4f}; expected {fit.log_likelihood:.4f}."
        )
    return FittedTree(
        dataset, fit.tree, topology, problem, OptimisationResult(parameters, log_likelihood, 0, 1, fit.stopped, ())
    )
