"""The named tuples that the SPR kernel and its subroutines take."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.search.half_edge_tree import HalfEdgeTree
from phyloem.search.parsimony import FitchWorkspace
from phyloem.search.partials import SPR_RADIUS, Partials

LengthTriple = tuple[float, float, float]


class SprSettings(NamedTuple):
    """Which regraft targets get a likelihood, and how thoroughly their branch lengths are optimised.

    The cutoffs are losses of log-likelihood.

    shortlist_size : the number of most parsimonious targets that get a likelihood; 0 for parsimony alone
    max_parsimony_z : the most parsimony steps that a shortlisted target may add, in standard errors
    max_nni_parsimony_z : the same for NNI targets, which do not count towards `shortlist_size`
    expansion_cutoff : also score the targets beyond one that loses less than this against the current tree
    three_branch_cutoff : optimise all three branches at a target that loses less than this against the best
    temperature : the probability of choosing a target falls by a factor of e for each loss of this size
    five_branch_cutoff : optimise two more branches at a target that then loses less than this
    tolerance : repeat the optimisation while a cycle gains at least this much
    radius : the maximum regraft distance in branches; 0 only optimises the three lengths at each pruning point
    min_newton_gain : stop optimising a length when a step would gain less than this
    skips_dominated : beyond the NNI targets, omit those that add parsimony steps and save none
    """

    shortlist_size: int = 0
    max_parsimony_z: float = 0.0
    max_nni_parsimony_z: float = 0.0
    expansion_cutoff: float = 0.0
    three_branch_cutoff: float = 0.0
    temperature: float = 0.0
    five_branch_cutoff: float = 0.0
    tolerance: float = 1.0
    radius: int = SPR_RADIUS
    min_newton_gain: float = 0.002
    skips_dominated: bool = False


class SprWorkspace(NamedTuple):
    """Scratch arrays and outputs of `regraft_subtrees`.

    uniforms : uniform random numbers, read cyclically
    is_modified : (n_nodes,), set at the nodes where a move pruned or regrafted
    flags, sort_keys : one for each row of `FitchWorkspace.targets`
    neighbour_log_likelihoods : (n_rows, n_blocks * WIDTH). If it has rows, no move is applied, and they receive
        the patterns' log-likelihoods under the current tree and then under each SPR neighbour.
    neighbour_rows : the row of `FitchWorkspace.targets` for each of those trees, terminated by -1
    path_rows : for each depth, the row of the target whose upstream partials that depth's slot holds
    move_cache : see `move_cache`; with no rows, every move is scored
    """

    uniforms: NDArray[np.float64]
    is_modified: NDArray[np.bool_]
    flags: NDArray[np.int64]
    sort_keys: NDArray[np.float64]
    neighbour_log_likelihoods: NDArray[np.float64]
    neighbour_rows: NDArray[np.int64]
    path_rows: NDArray[np.int64]
    move_cache: NDArray[np.float64]


class SprContext(NamedTuple):
    """A tree with the arrays and settings that score its SPR moves."""

    tree: HalfEdgeTree
    fitch: FitchWorkspace
    partials: Partials
    workspace: SprWorkspace
    settings: SprSettings


class Pruning(NamedTuple):
    """A subtree whose regraft targets have been listed.

    edge : the half-edge across from the subtree
    n_targets : the number of filled rows of `FitchWorkspace.targets`
    random_offset : the index in `SprWorkspace.uniforms` at which this pruning's random numbers start
    log_likelihood : of the tree, if the previous pruning optimised the branches of the same node; otherwise NaN
    """

    edge: int
    n_targets: int
    random_offset: int
    log_likelihood: float


class SprMove(NamedTuple):
    """The regraft target chosen for a pruned subtree, with the new branch lengths.

    row : of `FitchWorkspace.targets`; 0 keeps the topology
    graft_lengths : from the regrafted node to the subtree, to the target's upstream end, and to its other end
    upstream_lengths : from the upstream node to the regrafted node, the source edge and the sibling edge
    merged_length : of the branch that replaces the two at the pruning point
    gain : in log-likelihood, or in parsimony steps saved
    log_likelihood : of the tree after the move; NaN under parsimony
    """

    row: int
    graft_lengths: LengthTriple
    upstream_lengths: LengthTriple
    merged_length: float
    gain: float
    log_likelihood: float
