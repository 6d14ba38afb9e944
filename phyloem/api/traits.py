"""`phyloem.reconstruct_traits`."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from phyloem.api.arguments import NamesLike, check_choice, check_run_options, normalise_names
from phyloem.api.inputs import read_outgroup
from phyloem.callbacks import Progress
from phyloem.errors import PhyloemError
from phyloem.figures.source import TreeData, load_tree_data
from phyloem.formats.tables import TableLike, read_table
from phyloem.results.traits import TraitReconstruction
from phyloem.substitution.eigensystem import Array
from phyloem.threads import open_thread_pool
from phyloem.traits.rates import EQUAL_RATES, SYMMETRIC
from phyloem.traits.reconstruction import reconstruct_on_tree
from phyloem.traits.tip_states import read_tip_states
from phyloem.trees.clades import compute_depths
from phyloem.trees.edit import root_by_outgroup
from phyloem.trees.tree import Tree


def reconstruct_traits(
    tree: Any,
    table: TableLike,
    traits: NamesLike,
    *,
    model: str = "auto",
    outgroup: NamesLike = (),
    latest_date: float | str | None = None,
    min_tip_length: float | None = None,
    threads: int | None = None,
    seed: int = 1,
    progress: Progress | None = None,
) -> TraitReconstruction:
    """Reconstruct discrete traits on a tree, and count their transitions, the hidden ones included.

    Parameters
    ----------
    tree : path, Newick text, ete3 tree, Bio.Phylo tree or result
        A rooted tree, whose topology and lengths are fixed; or a result that has one, or its directory. The tree
        is dated if it comes from `infer_time_tree`, or every node has a ``[&date=...]`` annotation.
    table : path, data frame or dict of columns
        One column holds the tips' names. An empty cell, NA, ? or "unknown" is a missing state.
    traits : str or sequence of str
        The columns to reconstruct, each with 2 to 200 states.
    model : {"auto", "ER", "SYM"}
        One rate for all transitions, or one for each pair of states. "auto" selects by BIC.
    outgroup : str or sequence of str, optional
        Root the tree on the branch to these tips.
    latest_date : float or str, optional
        For a tree whose lengths are in years, the date of its most recent tip, such as 2016.5 or "2016-07-01".
    min_tip_length : float, optional
        Extend shorter terminal branches to this length; 0 uses the tree as it is. By default it is 0, unless tips
        at almost no distance differ in state: it is then estimated, with a warning.
    threads : int, optional
        The number of traits to reconstruct at once; all cores by default. The result does not depend on it.
    seed : int, default 1
        Of the sampled histories, from which the intervals come.
    progress : callable, optional
        Called as ``progress(fraction, text)`` during the computation.

    Returns
    -------
    TraitReconstruction
        For each of its `traits`, the states' probabilities at each node, and the expected transitions with 95%
        intervals: in total, into and out of each state, between each pair and, on a dated tree, in each period.

    Raises
    ------
    PhyloemError
        If an input cannot be read; no column of `table` names the tips; a trait has fewer than 2 or more than 200
        states, or two states for one tip; or only some branches have a length.

    Examples
    --------
    >>> import phyloem
    >>> tree = "(((a:1,b:1):1,(c:1,d:1):1):5,((e:1,f:1):1,(g:1,h:1):1):5);"
    >>> table = {"name": list("abcdefgh"), "host": ["bat"] * 4 + ["pig"] * 3 + ["?"]}
    >>> (host,) = phyloem.reconstruct_traits(tree, table, "host").traits
    >>> host.model, host.nodes[-1].node, host.nodes[-1].state
    ('ER', 'h', 'pig')
    """
    check_run_options(threads, seed, progress)
    model = model.upper() if isinstance(model, str) and model != "auto" else model
    check_choice("model", model, ("auto", EQUAL_RATES, SYMMETRIC))
    if min_tip_length is not None and not (isinstance(min_tip_length, Real) and 0 <= float(min_tip_length) < np.inf):
        raise PhyloemError(f"`min_tip_length` must be a finite number of at least 0; not {min_tip_length!r}.")
    if not (columns := normalise_names(traits)):
        raise PhyloemError("`traits` is empty. Name at least one column of `table`.")
    data = load_tree_data(tree)
    rooted_tree, dates = data.tree, _get_annotated_dates(data)
    tip_states, warnings = read_tip_states(table, columns, rooted_tree.tip_names)
    if outgroup_names := read_outgroup(outgroup, rooted_tree.tip_names, ()):
        if dates is not None or latest_date is not None:
            raise PhyloemError("A dated tree cannot be rerooted. Omit `outgroup`.")
        rooted_tree = root_by_outgroup(rooted_tree, outgroup_names)
    if latest_date is not None:
        dates = _compute_dates(rooted_tree, _parse_latest_date(latest_date))
    if dates is None and len(rooted_tree.children[0]) > 2:
        warnings.append(
            "The tree appears to be unrooted: its root has more than two children. The direction of transitions "
            "depends on the root, though their total does not. Give a rooted tree, or set `outgroup`."
        )
    with open_thread_pool(threads) as mapper:
        result = reconstruct_on_tree(
            rooted_tree,
            tip_states,
            dates=dates,
            model=model,
            min_tip_length=min_tip_length and float(min_tip_length),
            seed=int(seed),
            mapper=mapper,
            progress=progress,
        )
    return replace(result, warnings=(*warnings, *result.warnings))


def _get_annotated_dates(data: TreeData) -> Array | None:
    dates = [row.get("num_date", row.get("date")) for row in data.rows]
    return np.array(dates, float) if all(isinstance(date, Real) for date in dates) else None


def _parse_latest_date(date: float | str) -> float:
    table = read_table({"latest_date": [date]})
    try:
        (year,) = table.get_dates("latest_date") if table.is_date("latest_date") else table.get_numbers("latest_date")
    except PhyloemError:
        year = np.nan
    if np.isnan(year):
        raise PhyloemError(f"`latest_date` must be YYYY-MM-DD or a decimal year; not {date!r}.")
    return float(year)


def _compute_dates(tree: Tree, latest_date: float) -> Array:
    if np.isnan(tree.lengths[1:]).any():
        raise PhyloemError("`latest_date` requires a length, in years, for every branch of `tree`.")
    depths = np.array(compute_depths(replace(tree, lengths=tree.lengths.clip(0))))
    return latest_date - (depths.max() - depths)
