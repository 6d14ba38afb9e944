"""`phyloem.compare_trees`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from phyloem.api.arguments import check_choice, check_run_options
from phyloem.api.inputs import read_inputs
from phyloem.callbacks import Progress
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import Dataset, ModelLike
from phyloem.estimation.fit_builder import build_fit
from phyloem.estimation.tree_fit import fit_tree
from phyloem.formats.alignments import AlignmentLike
from phyloem.formats.matching import match_tree
from phyloem.formats.partitions import PartitionsLike
from phyloem.formats.trees import TreeLike, read_trees
from phyloem.results.record import Record
from phyloem.results.tree_comparison import SIGNIFICANCE_LEVEL, TreeComparison
from phyloem.support.topology_tests import compute_pattern_log_likelihoods, compute_topology_tests
from phyloem.threads import open_thread_pool
from phyloem.trees.tree import Tree


def compare_trees(
    alignment: AlignmentLike,
    trees: TreeLike | Iterable[TreeLike],
    model: ModelLike | None = None,
    *,
    partitions: PartitionsLike | None = None,
    constant_sites: Sequence[int] | None = None,
    codon_positions: str = "auto",
    genetic_code: int | None = None,
    ascertainment: str = "auto",
    allow_reversed: bool = False,
    format: str | None = None,
    alphabet: str | None = None,
    threads: int | None = None,
    seed: int = 1,
    progress: Progress | None = None,
) -> TreeComparison:
    """Fit several trees to one alignment, and test which of them the data reject.

    Parameters
    ----------
    alignment, partitions, constant_sites, codon_positions, genetic_code, ascertainment, allow_reversed
        As for `fit`.
    trees : path, Newick text, or iterable of trees
        Two or more topologies, each with a tip for every sequence. A file is Newick or NEXUS.
    model : str or Model, optional
        By default, the model with the lowest BIC on the first tree. Its free values, the partition rates and the
        branch lengths are estimated on each tree.
    format, alphabet, threads, seed, progress
        As for `fit`. `seed` sets the resampling of the columns.

    Returns
    -------
    TreeComparison
        `trees` has a row for each tree in input order, with its `log_likelihood`, the p-values `p_au`, `p_sh` and
        `p_kh`, and its expected likelihood weight `elw`.

    Raises
    ------
    PhyloemError
        If an input cannot be read, `trees` has fewer than two trees, a tree lacks a sequence, or `model` is invalid.

    Examples
    --------
    >>> import phyloem
    >>> alignment = phyloem.simulate("((a:0.1,b:0.1):0.1,c:0.1,d:0.1);", "JC", sites=500, seed=1).alignment
    >>> comparison = phyloem.compare_trees(alignment, ["((a,b),c,d);", "((a,c),b,d);"], "JC")
    >>> [row["rejected"] for row in comparison.trees]
    [False, True]
    """
    check_choice("codon_positions", codon_positions, ("auto", "off"))
    check_run_options(threads, seed, progress)
    candidates = read_trees(trees)
    if len(candidates) < 2:
        raise PhyloemError(f"`trees` has {len(candidates)} tree(s); a comparison requires at least two.")
    dataset, _, notices = read_inputs(
        alignment,
        None,
        model,
        partitions=partitions,
        constant_sites=constant_sites,
        format=format,
        alphabet=alphabet,
        genetic_code=genetic_code,
        ascertainment=ascertainment,
        allow_reversed=allow_reversed,
    )
    candidates, matching_notices = _match_trees(candidates, dataset)
    warnings, rows, log_likelihoods = [*notices, *matching_notices], [], []
    with open_thread_pool(threads) as mapper:
        for number, tree in enumerate(candidates, 1):
            if progress:
                progress((number - 1) / len(candidates), f"Fitting tree {number:,} of {len(candidates):,}")
            fitted = fit_tree(
                dataset, tree, codon_positions=codon_positions == "auto", fit_profiles=False, mapper=mapper
            )
            fit = build_fit(fitted)
            if number == 1:  # the other trees get the same models and partitions, and start from these estimates
                dataset = replace(fitted.dataset, models=fit.models, automatic=(False,) * len(fit.models))
                if not all(fitted_model.ascertained for fitted_model in fit.models):
                    # SNP detection depends on the tree, and the likelihoods must be of the same columns.
                    dataset = replace(dataset, corrects_snps=False)
            warnings += fitted.warnings
            rows.append((fit.log_likelihood, replace(tree, lengths=fit.tree.lengths).newick()))
            log_likelihoods.append(compute_pattern_log_likelihoods(fitted.problem, fitted.parameters))
        statistics = compute_topology_tests(
            [likelihood.patterns for likelihood in fitted.problem.likelihoods],
            list(map(np.column_stack, zip(*log_likelihoods, strict=True))),
            np.random.default_rng(seed),
        )
    max_log_likelihood = max(log_likelihood for log_likelihood, _ in rows)
    records = tuple(
        Record(
            tree=index + 1,
            log_likelihood=log_likelihood,
            delta=max_log_likelihood - log_likelihood,
            **{key: float(statistics[key][index]) for key in ("p_au", "p_sh", "p_kh", "elw", "bootstrap_proportion")},
            rejected=bool(statistics["p_au"][index] < SIGNIFICANCE_LEVEL),
            newick=newick,
        )
        for index, (log_likelihood, newick) in enumerate(rows)
    )
    unique_warnings = tuple(dict.fromkeys(warnings))
    return TreeComparison(fit.sequences, fit.sites, fit.format_model_name(), records, int(seed), unique_warnings)


def _match_trees(trees: Sequence[Tree], dataset: Dataset) -> tuple[list[Tree], list[str]]:
    """Return the topologies with their tips spelled as in the alignment and no other tips, and notices."""
    matched_trees: list[Tree] = []
    notices: list[str] = []
    for number, input_tree in enumerate(trees, 1):
        try:
            tree, renamed_alignment, tree_notices = match_tree(input_tree, dataset.alignment)
        except PhyloemError as error:
            raise PhyloemError(f"Tree {number} of `trees`: {error}") from error
        name_by_tip = dict(zip(renamed_alignment.names, dataset.alignment.names, strict=True))
        names = tuple(
            "" if children else name_by_tip[name] for name, children in zip(tree.names, tree.children, strict=True)
        )
        matched_trees.append(Tree(tree.parents, tree.lengths, names))
        notices += tree_notices
    return matched_trees, notices
