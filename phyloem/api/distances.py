"""`phyloem.distances`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from phyloem.api.arguments import check_run_options
from phyloem.api.inputs import read_inputs
from phyloem.callbacks import Progress
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import Dataset, ModelLike
from phyloem.estimation.distances import compute_pairwise_distances, has_closed_form
from phyloem.estimation.initialisation import apply_empirical_frequencies
from phyloem.estimation.snps import detect_snps
from phyloem.estimation.tree_fit import fit_tree
from phyloem.formats.alignments import AlignmentLike
from phyloem.formats.partitions import is_scheme
from phyloem.results.distances import Distances
from phyloem.search.neighbour_joining import join_neighbours
from phyloem.sequences.patterns import Patterns
from phyloem.substitution.model import Model
from phyloem.threads import Mapper, open_thread_pool

# A model without free parameters needs a tree only for SNPs. This many sequences are tested for them.
SNP_SAMPLE_SIZE = 128


def distances(
    alignment: AlignmentLike,
    model: ModelLike | None = None,
    *,
    constant_sites: Sequence[int] | None = None,
    fill: bool = False,
    ascertainment: str = "auto",
    allow_reversed: bool = False,
    format: str | None = None,
    alphabet: str | None = None,
    threads: int | None = None,
    seed: int = 1,
    progress: Progress | None = None,
) -> Distances:
    """Estimate the distance between each pair of sequences, from the columns in which both are unambiguous.

    Parameters
    ----------
    alignment : path, MultipleSeqAlignment, list of SeqRecord or dict of str
        The aligned sequences.
    model : str or Model, optional
        By default, the model with the lowest BIC. Parameters without a value in the string are estimated
        once, on a tree of all the sequences from a fast search. A fitted model is used unchanged.
    constant_sites : sequence of int, optional
        The number of constant columns of each state (A, C, G, T) that were removed from `alignment`.
    fill : bool, default False
        Give saturated pairs and pairs with no shared column a finite placeholder distance, for programs
        that require one. Otherwise their distances are inf and nan, respectively.
    ascertainment : {"auto", "off"}, default "auto"
        "auto" detects an alignment of SNPs, and adds +ASC to its model.
    allow_reversed : bool, default False
        Accept sequences that are reversed or reverse-complemented relative to the others, with a warning.
    format, alphabet : str, optional
        Override the file format and the alphabet, which are detected from the content by default.
    threads : int, optional
        The number of threads; all cores by default. The result does not depend on it.
    seed : int, default 1
        The random seed of the tree search.
    progress : callable, optional
        Called as ``progress(fraction, text)`` during the computation.

    Returns
    -------
    Distances
        The sequence `names`, the fitted `model`, and the (n_sequences, n_sequences) `matrix` in expected
        substitutions per site. `sites`, `differences`, `total`, `hidden` and `saturated` have the same shape.
        If SNPs do not determine the number of constant sites, `matrix` is per SNP column, with a warning.

    Raises
    ------
    PhyloemError
        If `alignment` cannot be read or has a reversed sequence, `model` is invalid or is for another
        alphabet, or an option is out of range.

    Examples
    --------
    >>> import phyloem
    >>> sequences = {"a": "ACGTTGCAACGT", "b": "ACGTTGCAACGA", "c": "ACGCTGCTACGA", "d": "ATGCTGCTACGA"}
    >>> result = phyloem.distances(sequences, "JC")
    >>> print(result.matrix[0].round(3))
    [0.    0.088 0.304 0.441]
    """
    check_run_options(threads, seed, progress)
    if is_scheme(model):
        raise PhyloemError("`model` lists partitions, but one model is needed here. Give one partition's model.")
    if isinstance(model, Model) and model.fitted:
        model = model.fix_values()
    dataset, _, notices = read_inputs(
        alignment,
        None,
        model,
        constant_sites=constant_sites,
        ascertainment=ascertainment,
        allow_reversed=allow_reversed,
        format=format,
        alphabet=alphabet,
    )
    if dataset.partitions:
        raise PhyloemError("`alignment` mixes data types, but distances need one. Give the columns of one type.")
    with open_thread_pool(threads) as mapper:
        fitted_model, patterns, length_scale, fit_warnings = _estimate_free_parameters(dataset, seed, mapper, progress)
        by_type = not has_closed_form(fitted_model)
        estimates = compute_pairwise_distances(
            patterns, fitted_model.fix_values(), mapper, by_type=by_type, progress=progress
        )
    names, matrix, no_overlap = dataset.alignment.names, estimates.distances, estimates.sites == 0
    np.fill_diagonal(no_overlap, False)
    total = np.maximum(matrix * estimates.sites if estimates.total is None else estimates.total, estimates.differences)
    total[no_overlap | estimates.saturated] = np.nan
    matrix *= length_scale
    notices += fit_warnings + _format_pair_warnings(names, estimates.saturated, "are saturated", "inf", fill)
    notices += _format_pair_warnings(names, no_overlap, "share no unambiguous column", "nan", fill)
    if not fill:
        matrix[estimates.saturated], matrix[no_overlap] = np.inf, np.nan
    fitted_model = fitted_model.replace(fitted=True)
    return Distances(
        names, fitted_model, matrix, estimates.sites, estimates.differences, total, estimates.saturated, notices
    )


def _estimate_free_parameters(
    dataset: Dataset, seed: int, mapper: Mapper, progress: Progress | None
) -> tuple[Model, Patterns, float, tuple[str, ...]]:
    """Return the model, the patterns with any constant columns that +ASC implies, `length_scale` and warnings."""
    (model,), (patterns,) = dataset.models, dataset.patterns
    if not (model.optimised_blocks or model.ascertained or (dataset.correctable[0] and _may_be_snps(patterns, model))):
        return apply_empirical_frequencies(model, patterns), patterns, 1.0, ()
    from phyloem.search.infer import infer_tree

    dataset, tree = infer_tree(dataset, None, "fast", seed, mapper, None, progress)
    fitted = fit_tree(dataset, tree, mapper=mapper, progress=progress)
    (model,), (process,) = fitted.parameters.models, fitted.parameters.build_processes()
    if model.ascertained:
        (likelihood,) = fitted.problem.likelihoods
        patterns = likelihood.patterns.add_constant_sites(likelihood.estimate_unobserved_columns(process).round())
    return model, patterns, fitted.length_scale, fitted.warnings


def _may_be_snps(patterns: Patterns, model: Model) -> bool:
    """Apply `detect_snps` to the neighbour-joining tree of a sample of the sequences, which needs no tree search."""
    sequence_count = len(patterns.codes)
    rows = np.linspace(0, sequence_count - 1, min(sequence_count, SNP_SAMPLE_SIZE)).round().astype(int)
    all_counts, sample_counts = (
        np.count_nonzero(data.code_counts[:, : patterns.alphabet.n_states], axis=1)
        for data in (patterns, patterns.select_sequences(rows))
    )
    # The test compares the columns with 0, 1 and 2 changes, so omit those that have too few states in the sample.
    is_kept = sample_counts >= np.minimum(all_counts, 3)
    if sequence_count < 3 or not is_kept.any():
        return True
    codes = patterns.codes[rows].compress(is_kept, axis=1)
    sample = Patterns(codes, patterns.weights[is_kept], np.empty(0, int), patterns.alphabet)
    tree = join_neighbours(compute_pairwise_distances(sample, model).distances)
    return bool(detect_snps([sample], tree.to_children()[0])[0])


def _format_pair_warnings(
    names: tuple[str, ...], flags: NDArray[np.bool_], description: str, matrix_value: str, fill: bool
) -> tuple[str, ...]:
    if not flags.any():
        return ()
    first, second = (names[index] for index in divmod(int(flags.argmax()), len(names)))
    remedy = "Their distances are finite placeholders."
    if not fill:
        remedy = f"Their distances are {matrix_value}; `fill` gives finite placeholders."
    return (f"{flags.sum() // 2:,} pair(s) {description}, such as {first!r} and {second!r}. {remedy}",)
