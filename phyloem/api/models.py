"""`phyloem.models`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from phyloem.api.arguments import check_run_options
from phyloem.api.inputs import read_inputs
from phyloem.callbacks import Progress
from phyloem.estimation.dataset import Dataset, ModelLike, check_model, resolve_model
from phyloem.estimation.homoplasy import measure_excess_homoplasy
from phyloem.estimation.mixture_selection import MIN_HOMOPLASY_Z_SCORE
from phyloem.estimation.model_ranking import Candidate, ModelRanker
from phyloem.estimation.model_selection import build_partition_ranker, rank_models
from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood
from phyloem.estimation.scheme_selection import propose_divisions, select_scheme
from phyloem.estimation.tree_fit import build_problem, fit_pilot
from phyloem.formats.alignments import AlignmentLike
from phyloem.formats.partitions import PartitionsLike
from phyloem.formats.trees import TreeLike
from phyloem.results.information_criteria import compute_aic, compute_aicc
from phyloem.results.ranking import Ranking
from phyloem.results.record import Record
from phyloem.sequences.alphabet import PROTEIN
from phyloem.substitution.multistate import apply_alphabet
from phyloem.threads import open_thread_pool

CODON_POSITIONS_WARNING = (
    "A model for each codon position has a lower BIC, and is not ranked here. Run fit without `model` to use it: one "
    "model for all positions can miss most of the hidden substitutions."
)
PROFILES_WARNING = (
    "The best protein model by BIC predicts less homoplasy than the alignment has, so it misses hidden substitutions. "
    "Run fit without `model`, which also considers estimated profiles."
)


def models(
    alignment: AlignmentLike,
    tree: TreeLike | None = None,
    *,
    candidates: ModelLike | Iterable[ModelLike] | None = None,
    partitions: PartitionsLike | None = None,
    constant_sites: Sequence[int] | None = None,
    ascertainment: str = "auto",
    allow_reversed: bool = False,
    format: str | None = None,
    alphabet: str | None = None,
    threads: int | None = None,
    seed: int = 1,
    progress: Progress | None = None,
) -> Ranking:
    """Fit candidate models on one topology, and rank them by BIC.

    Parameters
    ----------
    alignment, tree, constant_sites, ascertainment, allow_reversed, format, alphabet, threads, seed, progress
        As for `fit`. Without `tree`, the topology comes from a fast search.
    candidates : str, Model or iterable of these, optional
        By default, every DNA matrix, or every protein matrix with and without +F, each alone and with +I,
        +G4 and +I+G4; the best of them with +GQ, +LN, +PT, +R and +I+R; and all of them with the best of those.
        An ``"auto"`` entry expands to this default set.
    partitions : path or dict, optional
        Rank the candidates for each partition, on the branch lengths of a joint fit.

    Returns
    -------
    Ranking
        `models` has a row for each candidate, in ascending order of BIC, with its log-likelihood, number
        of parameters, AIC, AICc, BIC and BIC weight. `best` is the name of the first. With `partitions`,
        each row also has its `partition`, and `best` lists each partition's first name, separated by commas.
        `warnings` says where `fit` would prefer codon positions or estimated profiles, which are not ranked.

    Raises
    ------
    PhyloemError
        If an input cannot be read, the names in `tree` do not match `alignment`, a candidate is invalid or
        is for another alphabet, or an option is out of range.

    Examples
    --------
    >>> import phyloem
    >>> sequences = {"a": "ACGTTGCAACGT", "b": "ACGTTGCAACGA", "c": "ACGCTGCTACGA", "d": "ATGCTGCTACGA"}
    >>> phyloem.models(sequences, "((a,b),c,d);", candidates=["JC", "GTR+G4"]).best
    'JC'
    """
    check_run_options(threads, seed, progress)
    candidate_list = (
        candidates if isinstance(candidates, Iterable) and not isinstance(candidates, str) else [candidates]
    )
    parsed = list(map(resolve_model, candidate_list))
    requested_models, automatic = [model for model in parsed if model], None in parsed or not parsed
    dataset, topology, notices = read_inputs(
        alignment,
        tree,
        "auto",
        partitions=partitions,
        constant_sites=constant_sites,
        ascertainment=ascertainment,
        allow_reversed=allow_reversed,
        format=format,
        alphabet=alphabet,
    )
    dataset = replace(dataset, corrects_snps=automatic and dataset.corrects_snps)
    names = [partition.name for partition in dataset.partitions]
    for model in requested_models:
        for patterns, name in zip(dataset.patterns, names or [""], strict=True):
            check_model(
                apply_alphabet(model, patterns.alphabet), patterns, f"Partition {name!r}" if name else "The alignment"
            )
    with open_thread_pool(threads) as mapper:
        if topology is None:
            from phyloem.search.infer import infer_tree

            topology = infer_tree(dataset, None, "fast", seed, mapper, None, progress)[1]
        _, problem, start = build_problem(dataset, topology, mapper=mapper)
        problem, pilot, pilot_notices = fit_pilot(problem, start, dataset.correctable, progress)
        ascertained_models = [model for model in requested_models if model.ascertained]
        if ascertained_models and any(likelihood.patterns.n_constant for likelihood in problem.likelihoods):
            problem = problem.apply_ascertainment(ascertained_models[:1] * len(start.models))
            pilot_notices += ("+ASC is for variable columns only, so all models were compared on those columns.",)

        def rank_partition(index: int) -> tuple[list[Record], bool]:
            ranker = build_partition_ranker(problem, pilot, index)
            sized_models = [apply_alphabet(model, ranker.patterns.alphabet) for model in requested_models]
            ranked = rank_models(ranker, sized_models, add_standard=automatic, progress=progress)
            weights = np.exp([(ranked[0].bic - candidate.bic) / 2 for candidate in ranked])
            pairs = zip(ranked, (weights / weights.sum()).tolist(), strict=True)
            rows = [_build_ranking_row(*pair, problem.n_sites) for pair in pairs]
            rows = [Record(partition=names[index], **row) for row in rows] if names else rows
            return rows, automatic and _has_excess_homoplasy(ranker, ranked[0])

        rankings, has_excess = zip(*problem.mapper(rank_partition, range(len(start.models))), strict=True)
        warnings = notices + pilot_notices + (PROFILES_WARNING,) * any(has_excess)
        if automatic and _prefers_codon_positions(dataset, problem, pilot):
            warnings += (CODON_POSITIONS_WARNING,)
    return Ranking(dataset.alignment.n_sequences, problem.n_sites, tuple(chain.from_iterable(rankings)), warnings)


def _has_excess_homoplasy(ranker: ModelRanker, best: Candidate) -> bool:
    if best.model.alphabet != PROTEIN or best.model.ascertained:
        return False
    excess = measure_excess_homoplasy(ranker.problem.likelihoods[0], best.parameters.build_process(0))
    return excess.z_score > MIN_HOMOPLASY_Z_SCORE


def _prefers_codon_positions(dataset: Dataset, problem: PartitionedLikelihood, pilot: Parameters) -> bool:
    """Compare the two schemes under +G4, as a tree search does, if some partition has a reading frame."""
    if not propose_divisions(dataset, problem, pilot):
        return False
    return select_scheme(dataset, problem, pilot, codon_positions=True, matrix_only=True).is_divided


def _build_ranking_row(candidate: Candidate, weight: float, n_sites: int) -> Record:
    n_parameters = candidate.n_parameters
    return Record(
        name=candidate.model.name,
        log_likelihood=candidate.log_likelihood,
        parameters=n_parameters,
        aic=compute_aic(candidate.log_likelihood, n_parameters),
        aicc=compute_aicc(candidate.log_likelihood, n_parameters, n_sites),
        bic=candidate.bic,
        weight=weight,
        text=candidate.model.text,
    )
