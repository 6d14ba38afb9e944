"""Likelihoods of other columns on the same tree."""

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.likelihood import Likelihood
from phyloem.sequences.patterns import Patterns


def rebuild_likelihood(likelihood: Likelihood, patterns: Patterns) -> Likelihood:
    """Return the likelihood of `patterns`, with the topology, the threads and the workspace of `likelihood`."""
    return Likelihood(patterns, likelihood.children, mapper=likelihood.thread_mapper, workspace=likelihood.workspace)


def select_columns(likelihood: Likelihood, is_selected: NDArray[np.bool_]) -> Likelihood:
    """Return the likelihood of the columns in the mask `is_selected`."""
    patterns = likelihood.patterns
    kept, indices, counts = np.unique(patterns.pattern_indices[is_selected], return_inverse=True, return_counts=True)
    selected = Patterns(patterns.get_codes(kept), counts.astype(float), indices, patterns.alphabet)
    return rebuild_likelihood(likelihood, selected)
