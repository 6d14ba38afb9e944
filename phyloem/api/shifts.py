"""`phyloem.shifts`."""

from collections.abc import Sequence
from dataclasses import replace

from phyloem.api.arguments import check_choice, check_integer, check_run_options, get_source_name
from phyloem.api.data_checks import COMPOSITION_DESCRIPTION
from phyloem.api.inputs import read_inputs, read_outgroup
from phyloem.branch_shifts.background import fit_background
from phyloem.branch_shifts.report import find_shifts
from phyloem.branch_shifts.traits import read_traits
from phyloem.callbacks import Progress
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import ModelLike
from phyloem.formats.alignments import AlignmentLike
from phyloem.formats.partitions import PartitionsLike
from phyloem.formats.tables import TableLike
from phyloem.formats.trees import TreeLike, read_tree
from phyloem.results.shifts import Shifts
from phyloem.sequences.alphabet import DNA
from phyloem.threads import open_thread_pool
from phyloem.trees.edit import root_by_outgroup
from phyloem.trees.tree import Tree


def shifts(
    alignment: AlignmentLike,
    tree: TreeLike,
    model: ModelLike | None = None,
    *,
    partitions: PartitionsLike | None = None,
    codon_positions: str = "auto",
    traits: TableLike | None = None,
    outgroup: str | Sequence[str] = (),
    max_shifts: int = 20,
    constant_sites: Sequence[int] | None = None,
    ascertainment: str = "auto",
    allow_reversed: bool = False,
    format: str | None = None,
    threads: int | None = None,
    seed: int = 1,
    progress: Progress | None = None,
) -> Shifts:
    """Find the clades in which the ts/tv ratio or the equilibrium GC content changed.

    Parameters
    ----------
    alignment : path, MultipleSeqAlignment, list of SeqRecord or dict of str
        At least three aligned DNA or RNA sequences.
    tree : path, Newick text, ete3 tree or Bio.Phylo tree
        A rooted tree, unless `outgroup` is given. Its topology is fixed, and its lengths are estimated.
    model : str or Model, optional
        The background model; by default it is selected as by `fit`. Its exchangeabilities and frequencies
        are always estimated.
    partitions, codon_positions, ascertainment
        As for `fit`. Each partition has its own background, and an effect multiplies all of them alike.
    traits : path, data frame or dict of columns, optional
        A column of species names, and numeric or categorical columns that may explain the changes.
    outgroup : str or sequence of str, optional
        Root the tree on the branch to these tips.
    max_shifts : int, default 20
        The maximum number of effects, of clades and traits together.
    constant_sites : sequence of int, optional
        The number of constant columns of each state (A, C, G, T) that were removed from `alignment`.
    allow_reversed : bool, default False
        Accept sequences that appear to be reversed or reverse-complemented.
    format : str, optional
        Override the file format, which is detected from the content by default.
    threads : int, optional
        The number of threads; all cores by default. The result does not depend on it.
    seed : int, default 1
        Has no effect: the search is deterministic.
    progress : callable, optional
        Called as ``progress(fraction, text)`` during the computation.

    Returns
    -------
    Shifts
        The selected `shifts` and `traits`, each in descending order of ``abs(z)``; the `fit` under the
        selected model; its `ebic`; and the regularisation `path`.

    Raises
    ------
    PhyloemError
        If an input cannot be read; `alignment` is not DNA or has fewer than three sequences; `tree` is
        unrooted and there is no `outgroup`; or `traits` matches fewer than half of the tips or has no
        column that varies.

    Examples
    --------
    >>> import phyloem
    >>> tree = "((a:0.1,b:0.1):0.1,(c:0.1,d:0.1):0.1);"
    >>> alignment = phyloem.simulate(tree, "K80{4}", sites=500).alignment
    >>> phyloem.shifts(alignment, tree).shifts
    ()
    """
    check_integer("max_shifts", max_shifts)
    check_choice("codon_positions", codon_positions, ("auto", "off"))
    check_run_options(threads, seed, progress)
    if tree is None:
        raise PhyloemError("`tree` is required to locate shifts. Infer one with phyloem fit.")
    input_tree = read_tree(tree)
    dataset, matched_tree, notices = read_inputs(
        alignment,
        input_tree,
        model,
        partitions=partitions,
        constant_sites=constant_sites,
        format=format,
        ascertainment=ascertainment,
        allow_reversed=allow_reversed,
    )
    names = dataset.alignment.names
    if other_alphabets := [patterns.alphabet for patterns in dataset.patterns if patterns.alphabet != DNA]:
        raise PhyloemError(
            f"`alignment` has {other_alphabets[0].name} columns, which have no ts/tv ratio or GC content. Use DNA only."
        )
    if len(names) < 3:
        raise PhyloemError(f"Locating a shift requires at least three sequences; the alignment has {len(names)}.")
    assert matched_tree is not None
    outgroup = read_outgroup(outgroup, names, ())
    if outgroup:
        matched_tree = root_by_outgroup(matched_tree, outgroup)
    elif not (_is_rooted(input_tree) and _is_rooted(matched_tree)):  # pruning can make an unrooted tree look rooted
        raise PhyloemError(
            f"{get_source_name(tree) or 'The tree'} is unrooted: its root has more than two children. "
            "Shifts are directional, so give a rooted tree or set `outgroup`."
        )
    covariates, trait_notices = ([], []) if traits is None else read_traits(traits, names)
    with open_thread_pool(threads) as mapper:
        background = fit_background(dataset, matched_tree, codon_positions=codon_positions == "auto", mapper=mapper)
        result = find_shifts(background, covariates, int(max_shifts), progress)
    sources = {"alignment": alignment, "tree": tree, "partitions": partitions, "traits": traits}
    settings: dict[str, object] = {key: get_source_name(source) for key, source in sources.items()}
    if constant_sites is not None:
        settings["constant_sites"] = [int(count) for count in constant_sites]
    if any(effect.kind == "gc" for effect in (*result.shifts, *result.traits)):
        # The selected model describes the differences in composition.
        notices = tuple(notice for notice in notices if COMPOSITION_DESCRIPTION not in notice)
    warnings = (*notices, *trait_notices, *result.warnings)
    fit = replace(
        result.fit, warnings=warnings, settings=settings | {"outgroup": outgroup, "max_shifts": int(max_shifts)}
    )
    return replace(result, fit=fit, warnings=warnings)


def _is_rooted(tree: Tree) -> bool:
    return next((len(children) for children in tree.children if len(children) > 1), 0) == 2
