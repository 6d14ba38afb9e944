"""Bit-parallel Fitch parsimony, which builds starting trees and shortlists moves for the likelihood."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.lanes import States
from phyloem.engine.simd import allocate_aligned, store
from phyloem.jit import lean_subroutine
from phyloem.search.constraint import ConstraintHashes, is_crossing_forbidden, is_split_forbidden
from phyloem.search.half_edge_tree import HalfEdgeTree, get_next_half_edge, get_other_half_edges, reorient_nodes
from phyloem.search.vectors import WORDS, clear_bits, count_bits, create_zero_bits, load_vector
from phyloem.sequences.alphabet import Alphabet
from phyloem.sequences.patterns import Patterns

# The columns of `FitchWorkspace.targets`: the half-edge that points away from the pruning point, its distance from
# there in branches, the row of the previous target on that path, the parsimony steps that the move adds, and the
# number of sites at which it adds or saves a step.
TARGET_EDGE, DEPTH, PARENT_ROW, EXTRA_STEPS, CHANGED_SITES = range(5)


class FitchWorkspace(NamedTuple):
    """Fitch state sets, and the scores of one pruned subtree's regraft targets.

    states : one item per state; its type fixes the state count at compile time
    sets : (n_slots, n_blocks, n_states, WORDS); a slot for each node, then one for each depth
    orientations : (n_nodes,), the half-edge for which each node's slot is valid, or -1
    compatible_sites : (n_blocks, WORDS), the sites at which the pruned subtree adds no step in its current position
    targets : (2 * n_tips, 5), the output of `score_regraft_targets`
    stack : scratch for traversals
    clade_hashes : (n_nodes,), the hash of the constrained tips in each node's slot
    clade_keys : (n_nodes,), the same for all tips
    """

    states: States
    sets: NDArray[np.uint64]
    orientations: NDArray[np.int64]
    compatible_sites: NDArray[np.uint64]
    targets: NDArray[np.int64]
    stack: NDArray[np.int64]
    clade_hashes: NDArray[np.int64]
    clade_keys: NDArray[np.int64]
    constraint: ConstraintHashes

    @classmethod
    def from_tip_sets(cls, tip_sets: NDArray[np.uint64], constraint: ConstraintHashes) -> "FitchWorkspace":
        n_tips, n_blocks, n_states = tip_sets.shape[:3]
        sets = allocate_aligned((3 * n_tips, *tip_sets.shape[1:]), np.uint64)
        sets[:n_tips] = tip_sets
        targets, traversal_stack = np.empty((2 * n_tips, 5), np.int64), np.empty(6 * n_tips, np.int64)
        tip_keys = np.random.default_rng(0).integers(2**63, size=n_tips - 1)
        return cls(
            (0,) * n_states,
            sets,
            np.full(2 * n_tips - 2, -1),
            np.empty((n_blocks, WORDS), np.uint64),
            targets,
            traversal_stack,
            np.pad(constraint.tip_hashes, (0, n_tips - 2)),
            np.r_[tip_keys, np.bitwise_xor.reduce(tip_keys), np.zeros(n_tips - 2, np.int64)],
            constraint,
        )


def get_max_state_count(partition_patterns: Sequence[Patterns]) -> int:
    """Return the state count of the largest alphabet, to which the search pads all partitions."""
    return max(patterns.alphabet.n_states for patterns in partition_patterns)


def find_informative_patterns(patterns: Patterns) -> NDArray[np.bool_]:
    """Return a mask of the patterns in which at least two states each occur at least twice."""
    return (patterns.code_counts[:, : patterns.alphabet.n_states] > 1).sum(1) > 1


def pack_tip_states(partition_patterns: Sequence[Patterns]) -> NDArray[np.uint64]:
    """Return (n_tips, n_blocks, n_states, WORDS) bitsets of the states allowed at each parsimony-informative site."""
    n_tips, n_states = len(partition_patterns[0].codes), get_max_state_count(partition_patterns)
    columns_by_alphabet: dict[Alphabet, list[NDArray[np.uint8]]] = {}
    for patterns in partition_patterns:
        columns = patterns.codes.repeat(patterns.weights.astype(int) * find_informative_patterns(patterns), axis=1)
        columns_by_alphabet.setdefault(patterns.alphabet, []).append(columns)
    tip_sets = []
    for alphabet, code_arrays in columns_by_alphabet.items():
        padding = -sum(array.shape[1] for array in code_arrays) % (64 * WORDS) or 64 * WORDS
        codes = np.hstack([*code_arrays, np.full((n_tips, padding), alphabet.unknown_code, np.uint8)])
        bit_planes = [np.packbits(allowed).view(np.uint64) for allowed in alphabet.iter_state_masks(codes)]
        bit_planes += [np.zeros_like(bit_planes[0])] * (n_states - alphabet.n_states)
        tip_sets.append(np.stack([bit_plane.reshape(n_tips, -1, WORDS) for bit_plane in bit_planes], axis=2))
    return np.concatenate(tip_sets, axis=1)


@lean_subroutine
def _merge_state_sets(states: States, sets: NDArray, left_slot: int, right_slot: int, output_slot: int) -> None:
    """Apply Fitch's rule: the intersection of two state sets, or their union where that is empty."""
    slot_size = sets.shape[1] * len(states)
    for start in range(0, slot_size, len(states)):
        left_start, right_start = left_slot * slot_size + start, right_slot * slot_size + start
        has_intersection = create_zero_bits()
        for state in range(len(states)):
            intersection = load_vector(sets, left_start + state) & load_vector(sets, right_start + state)
            has_intersection = has_intersection | intersection
        for state in range(len(states)):
            left_bits, right_bits = load_vector(sets, left_start + state), load_vector(sets, right_start + state)
            merged_bits = left_bits & right_bits | clear_bits(left_bits | right_bits, has_intersection)
            store(sets, output_slot * slot_size + start + state, merged_bits)


@lean_subroutine
def reorient_state_sets(tree: HalfEdgeTree, fitch: FitchWorkspace, root_edge: int) -> None:
    """Orient all state sets towards the node of `root_edge`, recomputing the stale ones."""
    for index in range(reorient_nodes(tree.back, fitch.orientations, root_edge, fitch.stack) - 1, -1, -1):
        left_edge, right_edge = get_other_half_edges(fitch.stack[index])
        left_slot, right_slot = tree.back[left_edge] // 3, tree.back[right_edge] // 3
        _merge_state_sets(fitch.states, fitch.sets, left_slot, right_slot, left_edge // 3)
        fitch.clade_hashes[left_edge // 3] = fitch.clade_hashes[left_slot] ^ fitch.clade_hashes[right_slot]
        fitch.clade_keys[left_edge // 3] = fitch.clade_keys[left_slot] ^ fitch.clade_keys[right_slot]


@lean_subroutine
def score_regraft_targets(
    tree: HalfEdgeTree, fitch: FitchWorkspace, pruned_edge: int, radius: int, exhaustive: bool
) -> int:
    """Score regrafting the subtree across from `pruned_edge` within `radius`. Returns the number of target rows.

    Row 0 is the subtree's current position, and the others follow in preorder. Unless `exhaustive`, the
    traversal does not continue beyond targets that add significantly many steps.
    """
    back, states, sets, targets, stack = tree.back, fitch.states, fitch.sets, fitch.targets, fitch.stack
    first_inner_edge, first_depth_slot, n_blocks = len(back) // 2 + 3, len(back) // 3, sets.shape[1]
    left_edge, right_edge = get_other_half_edges(pruned_edge)
    left_end, right_end, slot_size = back[left_edge], back[right_edge], n_blocks * len(states)
    subtree_start = back[pruned_edge] // 3 * slot_size
    stack[0], stack[1], stack[2] = left_end, 0, 0
    stack_size, row, n_compatible_current, pruned_hash = 3, 0, 0, fitch.clade_hashes[back[pruned_edge] // 3]
    while stack_size:
        stack_size -= 3
        half_edge, depth, parent_row = stack[stack_size], stack[stack_size + 1], stack[stack_size + 2]
        targets[row, TARGET_EDGE], targets[row, DEPTH], targets[row, PARENT_ROW] = half_edge, depth, parent_row
        upstream_slot, downstream_slot = left_end // 3, right_end // 3
        if depth:
            upstream_slot, downstream_slot = first_depth_slot + depth, back[half_edge] // 3
            source_edge, sibling_edge = get_upstream_edges(tree, targets, pruned_edge, row)
            source_slot = source_edge // 3 if depth == 1 else upstream_slot - 1
            _merge_state_sets(states, sets, source_slot, back[sibling_edge] // 3, upstream_slot)
        n_compatible = n_changed = 0
        for block in range(n_blocks):
            # Fitch's rule for the target branch, intersected with the subtree's set.
            has_intersection = in_both = in_either = create_zero_bits()
            for state in range(len(states)):
                offset = block * len(states) + state
                upstream_bits = load_vector(sets, upstream_slot * slot_size + offset)
                downstream_bits = load_vector(sets, downstream_slot * slot_size + offset)
                subtree_bits = load_vector(sets, subtree_start + offset)
                has_intersection = has_intersection | upstream_bits & downstream_bits
                in_both = in_both | upstream_bits & downstream_bits & subtree_bits
                in_either = in_either | (upstream_bits | downstream_bits) & subtree_bits
            compatible = in_both | clear_bits(in_either, has_intersection)
            if not depth:
                store(fitch.compatible_sites, block, compatible)
            n_compatible += count_bits(compatible)
            n_changed += count_bits(compatible ^ load_vector(fitch.compatible_sites, block))
        n_compatible_current = n_compatible_current if depth else n_compatible
        extra_steps = n_compatible_current - n_compatible
        targets[row, EXTRA_STEPS], targets[row, CHANGED_SITES] = extra_steps, n_changed
        is_plausible = depth < 3 or extra_steps < 4 or extra_steps * extra_steps < 20 * n_changed
        if depth < radius and (exhaustive or is_plausible):
            for side in range(1 if depth else 2):
                next_edge = back[half_edge] if depth else right_end if side else left_end
                if next_edge < first_inner_edge or is_crossing_forbidden(
                    fitch.constraint, back, fitch.clade_hashes, pruned_edge, next_edge
                ):
                    continue
                for _ in range(2):
                    next_edge = get_next_half_edge(next_edge)
                    if is_split_forbidden(fitch.constraint, pruned_hash ^ fitch.clade_hashes[back[next_edge] // 3]):
                        continue
                    stack[stack_size], stack[stack_size + 1], stack[stack_size + 2] = next_edge, depth + 1, row
                    stack_size += 3
        row += 1
    return row


@lean_subroutine
def get_upstream_edges(tree: HalfEdgeTree, targets: NDArray, pruned_edge: int, row: int) -> tuple[int, int]:
    """Return the source and sibling edges of the target in `row`.

    The source edge leads to the target's node from the pruning point's side. The sibling edge is that node's third.
    """
    target_edge, source_edge = targets[row, TARGET_EDGE], targets[targets[row, PARENT_ROW], TARGET_EDGE]
    entry_edge = tree.back[source_edge]
    if targets[row, DEPTH] == 1:
        left_edge, right_edge = get_other_half_edges(pruned_edge)
        entry_edge, source_edge = tree.back[left_edge], tree.back[right_edge]
        if entry_edge // 3 != target_edge // 3:
            entry_edge, source_edge = source_edge, entry_edge
    return source_edge, 3 * (target_edge - target_edge % 3) + 3 - target_edge - entry_edge
