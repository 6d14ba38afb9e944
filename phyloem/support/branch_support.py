"""The fast support and the standard bootstrap of a fit, from one reference tree."""

from typing import Any

from phyloem.callbacks import Progress
from phyloem.errors import PhyloemError
from phyloem.estimation.tree_fit import FittedTree
from phyloem.results.fit import Fit
from phyloem.support.bootstrap import add_bootstrap
from phyloem.support.reference_tree import ReferenceTree
from phyloem.support.rell import add_support


def add_branch_support(
    fit: Fit,
    fitted: FittedTree,
    seed: int,
    *,
    support: bool,
    bootstrap: int,
    progress: Progress | None,
    **bootstrap_options: Any,
) -> Fit:
    """Add the values of the options `support` and `bootstrap` of `phyloem.fit`."""
    reference = ReferenceTree.from_fit(fit, fitted)
    if reference and support:
        fit = add_support(fit, reference, seed, progress)
        reference.evaluator.idle_searches.clear()  # the replicates need that memory
    if not bootstrap:
        return fit
    if reference is None:
        raise PhyloemError("`bootstrap` requires at least four sequences that can be placed in a tree.")
    return add_bootstrap(fit, reference, bootstrap, seed, progress=progress, **bootstrap_options)
