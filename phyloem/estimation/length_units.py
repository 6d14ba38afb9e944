"""The unit of branch lengths: that of a fit to SNPs, and that of lengths which the user fixed."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv, gammaln

from phyloem.engine.counts import SATURATION_COST
from phyloem.errors import PhyloemError
from phyloem.estimation.parsimony_counts import MAX_STATES, ParsimonyCounts, count_parsimony_changes
from phyloem.estimation.partitioned_likelihood import Array, Parameters, PartitionedLikelihood
from phyloem.estimation.snps import SNP_ALPHABETS

# The scale of an ascertained tree is identified if its 95% limits differ by at most this factor.
MAX_SCALE_RATIO = 2.0
# In substitutions per site. Sequences with a greater median branch length could not have been aligned.
IMPLAUSIBLE_LENGTH = 2.0
# Fixed lengths are in another unit if they predict this many times the changes that parsimony finds; the lower
# factor applies where they are also implausibly long.
MAX_PREDICTED_RATIO, MAX_PREDICTED_RATIO_IF_LONG = 20.0, 3.0
SNP_UNIT_WARNING = (
    "The SNPs do not determine how many constant columns were removed, so lengths are in substitutions per SNP "
    "column. Set `constant_sites` for lengths per site."
)


def _count_changes(problem: PartitionedLikelihood) -> list[ParsimonyCounts]:
    return [
        count_parsimony_changes(likelihood.patterns, likelihood.children, likelihood.patterns.weights)
        for likelihood in problem.likelihoods
    ]


def is_snp_problem(parameters: Parameters) -> bool:
    return all(model.ascertained and model.alphabet in SNP_ALPHABETS for model in parameters.models)


def _estimate_site_counts(problem: PartitionedLikelihood, parameters: Parameters) -> tuple[Array, Array]:
    """Return each partition's variable columns, and its expected columns before the constant ones were removed."""
    pairs = zip(problem.likelihoods, parameters.build_processes(), strict=True)
    removed_counts = [likelihood.estimate_unobserved_columns(process).sum() for likelihood, process in pairs]
    variable_counts = np.array([likelihood.coverage[0, -1] for likelihood in problem.likelihoods])
    return variable_counts, variable_counts + removed_counts


def compute_snp_length_scale(problem: PartitionedLikelihood, parameters: Parameters) -> float:
    """Return the factor that converts lengths per site under +ASC to lengths per column of the alignment."""
    return float(parameters.rates @ _estimate_site_counts(problem, parameters)[1]) / problem.n_sites


def count_removed_substitutions(problem: PartitionedLikelihood, parameters: Parameters) -> float:
    """Return the expected substitutions in the constant columns that +ASC implies. All of them are hidden."""
    total = 0.0
    for likelihood, process in zip(problem.likelihoods, parameters.build_processes(), strict=True):
        weights = likelihood.estimate_unobserved_columns(process)
        total += likelihood.run_constant_pruning(process).compute_statistics(weights=weights).by_branch[0].sum()
    return float(total)


def is_scale_identified(problem: PartitionedLikelihood, parameters: Parameters, *, assumes_gamma: bool) -> bool:
    """Return whether SNPs determine the number of removed constant columns, and `parameters` agree with them.

    Only multiply hit columns inform on that number, and rate heterogeneity produces them too. So the columns'
    parsimony scores are fitted by a zero-truncated negative binomial, over a grid of gamma shapes and means.
    Unless `assumes_gamma`, unequal rates leave the scale unidentified, since any number of sites may be very slow.
    """
    histograms = [counts.histogram for counts in _count_changes(problem)]
    scores = np.concatenate([np.arange(1, len(histogram)) for histogram in histograms])
    column_counts = np.bincount(scores, np.concatenate([histogram[1:] for histogram in histograms]))
    scores = np.flatnonzero(column_counts)
    n_columns, total = column_counts.sum(), column_counts[scores] @ scores
    if total <= n_columns:
        return False
    shapes, odds = np.geomspace(0.01, 1000, 60)[:, None], np.geomspace(1e-7, 1e4, 4000)
    variable_probabilities = -np.expm1(-shapes * np.log1p(odds))
    log_likelihoods = (
        ((gammaln(shapes + scores) - gammaln(shapes)) @ column_counts[scores])[:, None]
        + total * np.log(odds)
        - (total + n_columns * shapes) * np.log1p(odds)
        - n_columns * np.log(variable_probabilities)
    )
    min_log_likelihood = log_likelihoods.max() - SATURATION_COST
    if not assumes_gamma and log_likelihoods[-1].max() < min_log_likelihood:
        return False
    variable_counts, site_counts = _estimate_site_counts(problem, parameters)
    plausible = variable_probabilities[log_likelihoods > min_log_likelihood]
    plausible = np.append(plausible, variable_counts.sum() / site_counts.sum())
    return bool(plausible.max() <= MAX_SCALE_RATIO * plausible.min() and plausible.min() > 0.1)


def check_fixed_lengths(
    problem: PartitionedLikelihood, lengths: Array, is_branch: NDArray[np.bool_]
) -> tuple[str, ...]:
    """Raise `PhyloemError` if fixed `lengths` are evidently not substitutions per site. Return any warning."""
    median_length = float(np.median(lengths[is_branch]))
    is_long = median_length > IMPLAUSIBLE_LENGTH
    if all(likelihood.patterns.alphabet.n_states <= MAX_STATES for likelihood in problem.likelihoods):
        n_changes = sum(counts.total for counts in _count_changes(problem))
        # At any length, at least half of the sites that are hit end in another state. 10 allows for sampling error.
        predicted_ratio = problem.sites @ -np.expm1(-lengths) / 2 / (n_changes + 10)
        if predicted_ratio > (MAX_PREDICTED_RATIO_IF_LONG if is_long else MAX_PREDICTED_RATIO):
            raise PhyloemError(_format_unit_error(problem, float(lengths.sum()), n_changes))
    if not is_long:
        return ()
    return (
        f"The fixed lengths (median {median_length:.3g}) are implausibly long for substitutions per site. "
        "If they are times, multiply them by a rate first, or omit `fix_lengths`.",
    )


def _format_unit_error(problem: PartitionedLikelihood, tree_length: float, n_changes: float) -> str:
    n_columns = sum(len(likelihood.patterns.pattern_indices) for likelihood in problem.likelihoods)
    if 0.7 < tree_length / max(n_changes, 1) < 1.5:
        advice = f"They are probably numbers of mutations: divide them by the {problem.n_sites:,} sites"
    elif n_columns < problem.n_sites and 0.5 < tree_length * n_columns / max(n_changes, 1) < 2:
        advice = f"They are probably per SNP column: multiply them by {n_columns / problem.n_sites:.3g}"
    else:
        rate = max(n_changes, 1) / problem.n_sites / tree_length
        advice = f"They are probably times, such as years: multiply them by the substitution rate (about {rate:.2g})"
    return (
        f"The lengths of `tree` are not substitutions per site: they add up to {tree_length:.4g}, but parsimony finds "
        f"{n_changes / problem.n_sites:.3g} changes per site. {advice}, or omit `fix_lengths`."
    )


def compute_snp_length_limits(count_limits: Array, column_counts: Array) -> Array:
    """Return 95% Poisson limits of lengths per column, from (n_branches, 2) limits of their substitution counts.

    A length per site has the uncertainty of the tree's scale, whereas a length per SNP column does not.
    """
    low = gammaincinv(np.maximum(count_limits[:, 0], 1e-9), 0.025)
    high = np.where(np.isfinite(count_limits[:, 1]), gammaincinv(count_limits[:, 1] + 1, 0.975), np.inf)
    return np.column_stack([low, high]) / np.maximum(column_counts, 1)[:, None]
