"""Single-precision partial likelihoods for scoring SPR moves.

The engine compresses site repeats under one topology, which a move would invalidate. Here every node stores all
patterns, in blocks of `WIDTH`, and each category's partials have their own binary scaling exponent. These scores
only propose trees: the engine refits and compares them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.lanes import States
from phyloem.engine.simd import allocate_aligned, store
from phyloem.estimation.partitioned_likelihood import Parameters
from phyloem.jit import lean_subroutine
from phyloem.search.half_edge_tree import HalfEdgeTree, get_other_half_edges, reorient_nodes
from phyloem.search.parsimony import get_max_state_count
from phyloem.search.rate_classes import CLASS_COUNT, RateClasses
from phyloem.search.reduction import Reduction
from phyloem.search.state_vectors import compute_dot, find_maximum, load_states, multiply_each, transform_states
from phyloem.search.vectors import (
    WIDTH,
    broadcast_scalar,
    compute_exp2,
    compute_inverse_scale,
    extract_exponent,
    load_vector,
    round_to_integer,
    select_maximum,
)
from phyloem.sequences.patterns import Patterns

# The maximum regraft distance in branches. One slot per depth follows the nodes' slots.
SPR_RADIUS = 20
LOG_2 = float(np.log(2))
WEIGHT, INVARIANT, MIN_EXPONENT = range(3)


class Branch(NamedTuple):
    """A branch of this `length` that leads to the subtree whose partials are in `slot`."""

    slot: int
    length: float


class Partials(NamedTuple):
    """Partial likelihoods and model arrays. The arrays before `log_likelihoods` are single precision.

    states : one item per state of the largest alphabet; its type fixes the state count at compile time
    pool : (n_vectors, WIDTH). A tip's slot is (n_blocks, n_states + 1) vectors, the last of each block being the
        scaling exponent; every other slot has that for each category.
    orientations : (n_nodes,), the half-edge for which each node's slot is valid, or -1
    block_ranges : (n_partitions, n_classes, 2), as in `RateClasses`, clipped to this thread's blocks. With more
        classes than categories, the classes are disjoint and share one category's storage.
    class_ranges : (n_blocks, 2), the first and the end class of each block
    sites : (n_blocks, 3, WIDTH): the weight, P(pattern and invariant), and the minimum scaling exponent, which
        is 0 where that probability is positive
    scaled_eigenvalues : (n_partitions, n_rate_vectors, WIDTH), eigenvalue x rate, by class and eigenvalue
    projectors : (n_partitions, n_matrix_vectors, n_states, WIDTH), each eigenvalue's spectral projector, flattened
        and zero-padded to whole vectors. The last eigenvalue is 0, and has the identity matrix instead.
    inverse_eigenvectors : (n_partitions, n_states, n_states); the last row holds the frequencies
    category_weights : (n_partitions, n_categories)
    sum_table : (n_blocks, n_categories * n_states + 2, WIDTH), one branch's likelihood as a sum of exponentials
    scratch : transition matrices and exponentials
    log_likelihoods : (n_blocks, WIDTH), from the last evaluation
    limits : the minimum branch length, and the length that corresponds to one substitution
    """

    states: States
    pool: NDArray[np.float32]
    orientations: NDArray[np.int64]
    block_ranges: NDArray[np.int64]
    class_ranges: NDArray[np.int64]
    sites: NDArray[np.float32]
    scaled_eigenvalues: NDArray[np.float32]
    projectors: NDArray[np.float32]
    inverse_eigenvectors: NDArray[np.float32]
    category_weights: NDArray[np.float32]
    sum_table: NDArray[np.float32]
    scratch: NDArray[np.float32]
    log_likelihoods: NDArray[np.float64]
    limits: NDArray[np.float64]
    reduction: Reduction

    @property
    def block_starts(self) -> NDArray[np.int64]:
        """(n_partitions + 1,), the first block of each partition."""
        return np.append(self.block_ranges[:, 0, 0], len(self.sites))

    @classmethod
    def from_patterns(
        cls,
        partition_patterns: Sequence[Patterns],
        pool: NDArray[np.float32],
        n_categories: int,
        rate_classes: Sequence[RateClasses] = (),
    ) -> "Partials":
        """Fill the tips in `pool`, and allocate the other arrays for `set_parameters` to fill.

        n_categories : 0 gives no blocks
        rate_classes : if given, one for each partition, whose patterns are in its `pattern_order`
        """
        n_tips, n_partitions = len(partition_patterns[0].codes), len(partition_patterns)
        n_states = get_max_state_count(partition_patterns)
        n_matrix_vectors = -(-n_states * n_states // WIDTH)
        block_starts = _compute_block_starts(partition_patterns, n_categories)
        block_ranges, class_ranges = _tabulate_ranges(block_starts, n_categories, rate_classes)
        n_blocks, n_rate_vectors = int(block_starts[-1]), -(-block_ranges.shape[1] * n_states // WIDTH)
        n_categories = n_categories if all(classes.is_mixture for classes in rate_classes) else 1
        tips = pool[: n_tips * n_blocks * (n_states + 1)].reshape(n_tips, n_blocks, n_states + 1, WIDTH)
        for patterns, start, end in zip(partition_patterns, block_starts, block_starts[1:], strict=False):
            codes = np.full((n_tips, (end - start) * WIDTH), patterns.alphabet.unknown_code, np.uint8)
            codes[:, : len(patterns.weights)] = patterns.codes[:, : codes.shape[1]]
            for state, allowed in enumerate(patterns.alphabet.iter_state_masks(codes)):
                tips[:, start:end, state] = allowed.reshape(n_tips, end - start, WIDTH)
            tips[:, start:end, patterns.alphabet.n_states :] = 0
        return cls(
            (0,) * n_states,
            pool,
            np.full(2 * n_tips - 2, -1),
            block_ranges,
            class_ranges,
            np.zeros((n_blocks, 3, WIDTH), np.float32),
            np.zeros((n_partitions, n_rate_vectors, WIDTH), np.float32),
            allocate_aligned((n_partitions, n_matrix_vectors, n_states, WIDTH), np.float32),
            np.empty((n_partitions, n_states, n_states), np.float32),
            np.zeros((n_partitions, n_categories), np.float32),
            allocate_aligned((n_blocks, n_categories * n_states + 2, WIDTH), np.float32),
            allocate_aligned(((3 * n_rate_vectors + 2 * n_matrix_vectors) * WIDTH,), np.float32),
            allocate_aligned((n_blocks, WIDTH), np.float64),
            np.ones(2),
            Reduction.allocate(n_blocks),
        )

    def concatenate_padded(self, values: Sequence[NDArray]) -> NDArray[np.float32]:
        """Concatenate the partitions' per-pattern `values` on the last axis, each zero-padded to whole blocks."""
        concatenated = np.zeros((*values[0].shape[:-1], len(self.sites) * WIDTH), np.float32)
        for partition_values, start in zip(values, self.block_starts * WIDTH, strict=False):
            concatenated[..., start : start + partition_values.shape[-1]] = partition_values
        return concatenated

    def set_parameters(
        self,
        partition_patterns: Sequence[Patterns],
        weights: Sequence[NDArray],
        parameters: Parameters,
        min_length: float,
        rate_classes: Sequence[RateClasses] = (),
    ) -> None:
        invariant, is_mixture = [], all(classes.is_mixture for classes in rate_classes)
        for partition, (model, rate) in enumerate(zip(parameters.models, parameters.rates, strict=True)):
            eigensystem, n_states, n_own_states = model.eigensystem, len(self.states), model.alphabet.n_states
            # A smaller alphabet is padded with states of probability 0. The zero eigenvalue stays last.
            eigenvalues = np.zeros(n_states)
            eigenvectors, inverse_eigenvectors = np.zeros((2, n_states, n_states))
            eigenvalues[-n_own_states:] = eigensystem.eigenvalues
            eigenvectors[:n_own_states, -n_own_states:] = eigensystem.eigenvectors
            inverse_eigenvectors[-n_own_states:, :n_own_states] = eigensystem.inverse_eigenvectors
            inverse_eigenvectors[-1, :n_own_states] = model.frequencies
            rates = rate_classes[partition].rates if rate_classes else model.category_rates
            scaled_eigenvalues = np.outer(rates * rate, eigenvalues).ravel()
            self.scaled_eigenvalues[partition].reshape(-1)[: len(scaled_eigenvalues)] = scaled_eigenvalues
            projectors = eigenvectors.T[:, :, None] * inverse_eigenvectors[:, None, :]
            projectors[-1] = np.diag(np.arange(n_states) < n_own_states)
            padded = np.zeros((n_states, self.projectors.shape[1] * WIDTH))
            padded[:, : n_states**2] = projectors.reshape(n_states, -1)
            self.projectors[partition] = padded.reshape(n_states, -1, WIDTH).swapaxes(0, 1)
            self.inverse_eigenvectors[partition] = inverse_eigenvectors
            category_weights = model.category_weights if is_mixture else [1.0]
            self.category_weights[partition, : len(category_weights)] = category_weights
            invariant.append(
                partition_patterns[partition].constant_states @ model.frequencies * model.invariant
                if model.invariant and is_mixture
                else np.empty(0)
            )
        self.sites[:, WEIGHT] = self.concatenate_padded(weights).reshape(-1, WIDTH)
        self.sites[:, INVARIANT] = self.concatenate_padded(invariant).reshape(-1, WIDTH)
        self.sites[:, MIN_EXPONENT] = np.where(self.sites[:, INVARIANT] > 0, 0, -1e9)
        self.limits[:] = min_length, 1 / sum(partition_weights.sum() for partition_weights in weights)
        self.orientations[:] = -1


def _compute_block_starts(partition_patterns: Sequence[Patterns], n_categories: int) -> NDArray[np.int64]:
    """Return the first block of each partition, followed by the block count."""
    return np.cumsum([0, *(-(-len(patterns.weights) // WIDTH) * (n_categories > 0) for patterns in partition_patterns)])


def _tabulate_ranges(
    block_starts: NDArray[np.int64], n_categories: int, rate_classes: Sequence[RateClasses]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return `Partials.block_ranges` and `class_ranges`. Without `rate_classes`, every category has every block."""
    class_count = max(n_categories, 1) if all(classes.is_mixture for classes in rate_classes) else CLASS_COUNT
    block_ranges = np.column_stack([block_starts[:-1], block_starts[1:]])[:, None].repeat(class_count, axis=1)
    for ranges, classes, start in zip(block_ranges, rate_classes, block_starts, strict=False):
        ranges[:, 0] = ranges[:, 1]  # a partition with fewer categories ends with empty ones
        ranges[: len(classes.rates)] = start + classes.block_ranges
    partitions = np.repeat(np.arange(len(block_ranges)), np.diff(block_starts))
    class_ranges = (block_ranges[partitions, :, ::-1] <= np.arange(len(partitions))[:, None, None]).sum(1)
    return block_ranges, np.ascontiguousarray(class_ranges)


def compute_pool_size(partition_patterns: Sequence[Patterns], n_categories: int) -> int:
    """Return the number of vectors in `Partials.pool`."""
    n_tips, n_states = len(partition_patterns[0].codes), get_max_state_count(partition_patterns)
    n_blocks = int(_compute_block_starts(partition_patterns, n_categories)[-1])
    return (n_tips + (n_tips + SPR_RADIUS + 1) * n_categories) * n_blocks * (n_states + 1)


@lean_subroutine
def has_mixture(partials: Partials) -> bool:
    """Return whether the classes are the model's categories, and not disjoint."""
    return partials.block_ranges.shape[1] == partials.category_weights.shape[1]


@lean_subroutine
def locate_slot(partials: Partials, slot: int) -> tuple[int, int]:
    """Return the index in `partials.pool` of the first vector of `slot`, and the stride between its categories."""
    n_tips, size = len(partials.orientations) // 2 + 1, len(partials.sites) * (len(partials.states) + 1)
    if slot < n_tips:
        return slot * size, 0
    n_categories = partials.category_weights.shape[1]
    return (n_tips + (slot - n_tips) * n_categories) * size, size * (n_categories > 1)


@lean_subroutine
def compute_expm1(scaled_eigenvalues: NDArray, partition: int, length: float, scratch: NDArray, row: int) -> None:
    """Write expm1(scaled_eigenvalues[partition] * length) to `scratch`, starting at vector `row`."""
    n_rate_vectors = scaled_eigenvalues.shape[1]
    for index in range(n_rate_vectors):
        eigenvalues = load_vector(scaled_eigenvalues, partition * n_rate_vectors + index)
        x = select_maximum(eigenvalues * length, broadcast_scalar(-80.0))
        binary_exponent = round_to_integer(x * (1 / LOG_2))
        x, scale = x - binary_exponent * LOG_2, compute_exp2(binary_exponent)
        series = (((((x * (1 / 5040) + 1 / 720) * x + 1 / 120) * x + 1 / 24) * x + 1 / 6) * x + 0.5) * x * x + x
        store(scratch, row + index, scale * series + (scale - 1.0))


@lean_subroutine
def update_partials(partials: Partials, left: Branch, right: Branch, output_slot: int) -> None:
    """Write to `output_slot` the partials of a node whose child branches are `left` and `right`."""
    states, pool, scratch, block_ranges = partials.states, partials.pool, partials.scratch, partials.block_ranges
    n_states, n_rate_vectors = len(states), partials.scaled_eigenvalues.shape[1]
    # `scratch` holds the left and the right transition matrix, each padded to whole vectors, then the expm1 values.
    n_matrix_vectors = (n_states * n_states + WIDTH - 1) // WIDTH
    left_start, left_stride = locate_slot(partials, left.slot)
    right_start, right_stride = locate_slot(partials, right.slot)
    output_start, output_stride = locate_slot(partials, output_slot)
    for partition in range(len(block_ranges)):
        if block_ranges[partition, 0, 0] == block_ranges[partition, -1, 1]:
            continue
        for side in range(2):
            length, row = right.length if side else left.length, 2 * n_matrix_vectors + side * n_rate_vectors
            compute_expm1(partials.scaled_eigenvalues, partition, length, scratch, row)
        for rate_class in range(block_ranges.shape[1]):
            first_block, end_block = block_ranges[partition, rate_class, 0], block_ranges[partition, rate_class, 1]
            for side in range(2 if first_block < end_block else 0):
                expm1_start = (2 * n_matrix_vectors + side * n_rate_vectors) * WIDTH + rate_class * n_states
                scratch[expm1_start + n_states - 1] = 1.0
                for index in range(n_matrix_vectors):
                    row = (partition * n_matrix_vectors + index) * n_states
                    entries = compute_dot(scratch, expm1_start, load_states(states, partials.projectors, row))
                    # The lower bound keeps products of three entries within the single-precision range.
                    store(scratch, side * n_matrix_vectors + index, select_maximum(entries, broadcast_scalar(1e-12)))
            for block in range(first_block, end_block):
                offset = block * (n_states + 1)
                left_row = left_start + rate_class * left_stride + offset
                right_row = right_start + rate_class * right_stride + offset
                output_row = output_start + rate_class * output_stride + offset
                products = multiply_each(
                    transform_states(states, scratch, 0, pool, left_row),
                    transform_states(states, scratch, n_matrix_vectors * WIDTH, pool, right_row),
                )
                max_partial = select_maximum(find_maximum(products), broadcast_scalar(1e-37))
                child_exponents = load_vector(pool, left_row + n_states) + load_vector(pool, right_row + n_states)
                store(pool, output_row, multiply_each(products, compute_inverse_scale(max_partial)))
                store(pool, output_row + n_states, child_exponents + extract_exponent(max_partial))


@lean_subroutine
def get_branch(tree: HalfEdgeTree, half_edge: int) -> Branch:
    """Return the branch from the node of `half_edge` to the node across from it."""
    return Branch(tree.back[half_edge] // 3, tree.lengths[half_edge])


@lean_subroutine
def reorient_partials(tree: HalfEdgeTree, partials: Partials, root_edge: int, stale_edges: NDArray) -> None:
    """Orient all partials towards the node of `root_edge`, recomputing the stale ones. `stale_edges` is scratch."""
    for index in range(reorient_nodes(tree.back, partials.orientations, root_edge, stale_edges) - 1, -1, -1):
        left_edge, right_edge = get_other_half_edges(stale_edges[index])
        update_partials(partials, get_branch(tree, left_edge), get_branch(tree, right_edge), left_edge // 3)
