"""`phyloem.check`."""

import numpy as np

from phyloem.api.arguments import check_integer, check_run_options
from phyloem.api.fit import fit
from phyloem.api.histories import restore_fitted_tree
from phyloem.callbacks import Progress
from phyloem.estimation.dataset import ModelLike, resolve_model
from phyloem.formats.alignments import AlignmentLike
from phyloem.formats.partitioned_alignments import read_partitioned_alignment
from phyloem.formats.partitions import PartitionsLike, SchemeText, is_scheme
from phyloem.formats.trees import TreeLike
from phyloem.results.check import Check, describe_check
from phyloem.sequences.alphabet import DNA
from phyloem.simulation.model_adequacy import (
    TESTS,
    ParametricBootstrap,
    compute_composition_chi_squared,
    compute_p_values,
)
from phyloem.threads import open_thread_pool

# With fewer replicates, a two-sided p-value cannot reach 0.05.
MIN_REPLICATES = 39
MAX_REPLICATES = 1_000_000


def check(
    alignment: AlignmentLike,
    tree: TreeLike | None = None,
    model: ModelLike | None = None,
    *,
    partitions: PartitionsLike | None = None,
    codon_positions: str = "auto",
    ascertainment: str = "auto",
    allow_reversed: bool = False,
    replicates: int = 99,
    format: str | None = None,
    alphabet: str | None = None,
    threads: int | None = None,
    seed: int = 1,
    progress: Progress | None = None,
) -> Check:
    """Test the adequacy of a model by a parametric bootstrap.

    The tests detect counts that are too uneven or too even across sites, unequal composition between
    sequences, too few or too many site patterns, too few states per column, and unmodelled codon positions.
    Each replicate has the alignment's gaps, and is refitted on the same topology.

    Parameters
    ----------
    alignment, tree, model, partitions, codon_positions, ascertainment, allow_reversed, format, alphabet
        As for `fit`.
    threads, progress
        As for `fit`.
    replicates : int, default 99
        The number of simulated alignments, from 39 to 1,000,000. The smallest p-value is
        ``1 / (replicates + 1)``, and twice that for the two-sided tests of dispersion and site patterns.
    seed : int, default 1
        The random seed of the simulations and of any tree search.

    Returns
    -------
    Check
        The `fit` to the observed alignment, and in `checks` each test's observed value, expected value
        and p-value.

    Raises
    ------
    PhyloemError
        If `replicates` is out of range, or `fit` rejects an argument.

    Examples
    --------
    >>> import phyloem
    >>> sequences = {"a": "ACGTTGCAACGT", "b": "ACGTTGCAACGA", "c": "ACGCTGCTACGA", "d": "ATGCTGCTACGA"}
    >>> result = phyloem.check(sequences, "((a,b),c,d);", "JC", replicates=39)
    >>> result.replicates, len(result.checks)
    (39, 5)
    """
    check_integer("replicates", replicates, minimum=MIN_REPLICATES, maximum=MAX_REPLICATES)
    check_run_options(threads, seed, progress)
    if not is_scheme(model):
        resolve_model(model)  # reject an invalid model before reading a large file
    declared_partitions = SchemeText(model) if is_scheme(model) else partitions
    sequences, parsed_partitions, notices = read_partitioned_alignment(
        alignment, declared_partitions, format=format, alphabet=alphabet
    )
    result = fit(
        sequences,
        tree,
        model,
        partitions=None if partitions is None else parsed_partitions,
        codon_positions=codon_positions,
        ascertainment=ascertainment,
        allow_reversed=allow_reversed,
        threads=threads,
        seed=seed,
        progress=progress,
    )
    bootstrap, rows = ParametricBootstrap(fitted := restore_fitted_tree(result, sequences)), []
    with open_thread_pool(threads) as mapper:
        for n_completed, row in enumerate(bootstrap.run_replicates(replicates, seed, mapper)):
            rows.append(row)
            if progress:
                progress(n_completed / replicates, f"Replicate {n_completed:,} of {replicates:,}")
    chi_squared = compute_composition_chi_squared(bootstrap.get_observed_patterns())
    outlier_name = fitted.dataset.alignment.names[chi_squared.argmax()]
    has_rate_heterogeneity = all(fitted_model.rate_heterogeneity for fitted_model in fitted.parameters.models)
    has_dna = any(fitted_model.alphabet == DNA for fitted_model in result.models)
    comparisons = zip(TESTS, *rows[0].tolist(), compute_p_values(np.array(rows)), strict=True)
    checks = tuple(
        describe_check(name, observed, expected, p_value, outlier_name, has_rate_heterogeneity)
        for name, observed, expected, p_value in comparisons
        if has_dna or name != "periodicity"
    )
    return Check(result, checks, int(replicates), int(seed), tuple(dict.fromkeys((*notices, *result.warnings))))
