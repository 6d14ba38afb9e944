"""The named tuples that the likelihood kernels take.

An *entry* is one site repeat: a distinct column of the tips below a node. Its *partial* is P(entry | state at the
node), its *message* is P(entry | state at the top of the node's branch), and its *adjoint* is the derivative of
the log-likelihood by the message, summed over the patterns that share the entry. `lanes` explains bundles and lanes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The matrices of one table. The first two rows of VECTORS hold the eigenvalues and each state's exit rate.
RIGHT_COLUMNS, RIGHT_ROWS, LEFT_COLUMNS, LEFT_ROWS, INVERSE_GAPS, EQUAL_EIGENVALUES, IDENTITY, VECTORS = range(8)
N_TABLES = 8
# Replaces a branch length of zero: too short to affect any result, but no pattern gets probability zero.
ZERO_LENGTH_EPSILON = 1e-60


class RepeatGraph(NamedTuple):
    """One chunk's site repeats on a topology. See `Topology` and `Chunk` for the first three fields.

    tip_partials : (n_codes, lanes); the last code is the unknown residue
    """

    children: NDArray[np.int64]
    entry_offsets: NDArray[np.int64]
    child_entries: NDArray[np.uint16]
    tip_partials: NDArray[np.float64]


class ProcessTables(NamedTuple):
    """A `Process` in the kernels' layout.

    tables : (n_tables, N_TABLES, n_states, lanes); a table holds one eigensystem for each component of a bundle
    table_indices : (n_bundles, n_nodes)
    expm1_eigenvalues : (n_bundles, n_nodes, lanes), exp(eigenvalue x time) - 1
    times : (n_bundles, n_nodes, bundle_size), rate x length
    root : (n_bundles, lanes), the root frequencies
    widths : (n_nodes,), see `polytomies`
    """

    tables: NDArray[np.float64]
    table_indices: NDArray[np.int64]
    expm1_eigenvalues: NDArray[np.float64]
    times: NDArray[np.float64]
    root: NDArray[np.float64]
    widths: NDArray[np.int64]


class MessageBuffers(NamedTuple):
    """What the postorder pass writes.

    messages : (n_bundles, n_entries, lanes)
    scalers : (n_bundles, n_entries), each component's number of rescalings, packed into one word
    scratch : (3, n_states, lanes): a transition matrix, a gradient, and a temporary
    """

    messages: NDArray[np.float64]
    scalers: NDArray[np.int64]
    scratch: NDArray[np.float64]


class PatternLikelihoods(NamedTuple):
    """The likelihood of each pattern, and its split among the components.

    root_entries : (n_patterns,), each pattern's entry at the root
    log_likelihoods : (n_patterns,)
    posteriors : (n_patterns, n_components); the rest of each row's mass belongs to the invariant class
    factors : (n_patterns, n_bundles x bundle_size), d(log-likelihood) / d(root frequencies @ root message)
    """

    root_entries: NDArray[np.uint16]
    log_likelihoods: NDArray[np.float64]
    posteriors: NDArray[np.float64]
    factors: NDArray[np.float64]


class AdjointStack(NamedTuple):
    """Scratch space of the preorder pass. It is a stack, so that it stays in cache.

    adjoints : (n_entries, lanes); offsets : (n_nodes,), the row at which each node's adjoints start
    """

    adjoints: NDArray[np.float64]
    offsets: NDArray[np.int64]


class StatisticsBuffers(NamedTuple):
    """What the E-step kernel writes. The lanes of `root_counts` and `dwell` are ordered by component.

    slots : (n_bundles, n_nodes), the row of `gradients` to which each branch adds
    gradients : (n_slots, n_states, lanes), zeros; accumulates ``eigenvectors.T @ dlnL/dQ``
    root_counts : (n_bundles, lanes), the expected number of columns with each state at the root
    dwell : (n_bundles, n_nodes, lanes), the expected time in each state
    sums : (3, n_nodes, n_bundles x bundle_size), as `Statistics.sums`
    """

    slots: NDArray[np.int64]
    gradients: NDArray[np.float64]
    root_counts: NDArray[np.float64]
    dwell: NDArray[np.float64]
    sums: NDArray[np.float64]


class PosteriorBuffers(NamedTuple):
    """Output and scratch space of the preorder pass that keeps patterns separate.

    output_rows : (n_nodes,), each requested node's row in the output, and `NOT_VISITED` elsewhere
    levels : (n_nodes,), each node's row in the two stacks
    entries, adjoints : the stacks, (depth, n_patterns) and (depth, n_patterns, lanes)
    outside_partials, inside_partials : (n_requested, n_patterns, n_bundles, lanes), ordered by component
    """

    output_rows: NDArray[np.int64]
    levels: NDArray[np.int64]
    entries: NDArray[np.uint16]
    adjoints: NDArray[np.float64]
    outside_partials: NDArray[np.float64]
    inside_partials: NDArray[np.float64]
