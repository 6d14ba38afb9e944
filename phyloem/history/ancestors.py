"""Reconstruct ancestral states, and list the differences between the two ends of each branch."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from phyloem.estimation.partitioned_likelihood import PartitionedLikelihood
from phyloem.estimation.tree_fit import FittedTree
from phyloem.history.branch_posteriors import (
    FittedPartition,
    NodePosteriors,
    PatternBlock,
    build_fitted_partitions,
)
from phyloem.history.gaps import reconstruct_presence
from phyloem.results.ancestors import DIFFERENCE_DTYPE, Ancestors


def reconstruct_ancestors(fitted: FittedTree, *, joint: bool = False) -> Ancestors:
    """Reconstruct marginal or `joint` ancestral sequences. The probabilities are marginal posteriors in both cases."""
    alignment, tree, alphabet = fitted.dataset.alignment, fitted.tree, fitted.dataset.alphabet
    # Restore the constant columns that +ASC masks, since they need ancestral states too.
    if any(patterns.unmasked for patterns in fitted.dataset.patterns):
        partition_patterns = [patterns.unmasked or patterns for patterns in fitted.dataset.patterns]
        problem = PartitionedLikelihood.from_patterns(
            partition_patterns, fitted.topology.children, fitted.topology.is_branch, mapper=fitted.problem.mapper
        )
        fitted = replace(fitted, problem=problem)
    codes = np.full((tree.n_nodes - len(tree.tips), alignment.n_columns), alphabet.unknown_code, np.uint8)
    probabilities = np.zeros((*codes.shape, alphabet.n_states), np.float32)
    changes = np.concatenate(
        [
            block_changes
            for partition in build_fitted_partitions(fitted)
            for block_changes in _reconstruct_partition(partition, joint, codes, probabilities)
        ]
    )
    changes = changes[np.argsort(changes["node"] * np.int64(alignment.n_columns) + changes["column"])]
    return Ancestors.from_arrays("joint" if joint else "marginal", tree, alphabet, codes, probabilities, changes)


def _reconstruct_partition(
    partition: FittedPartition, joint: bool, codes: NDArray[np.uint8], probabilities: NDArray[np.float32]
) -> list[NDArray]:
    """Fill the columns of `partition` in `codes` and `probabilities`, and return each block's changes."""
    tree, node_posteriors, process = partition.fitted.tree, NodePosteriors(partition), partition.process
    inner_nodes = np.unique(tree.parents[1:])
    alphabet = partition.fitted.dataset.alphabet
    state_codes = partition.patterns.alphabet.map_codes(alphabet)[: process.n_states]
    if joint:
        from phyloem.history.joint_reconstruction import JointReconstructor

        joint_reconstructor = JointReconstructor(node_posteriors)

    def reconstruct_block(block: PatternBlock) -> NDArray:
        outside_partials, inside_partials = node_posteriors.compute_partials(block)
        marginals = node_posteriors.compute_marginals(outside_partials, inside_partials)
        marginals += block.invariant_posteriors
        residue_counts = partition.count_clade_residues(block)
        states = joint_reconstructor.reconstruct_states(block, residue_counts) if joint else marginals.argmax(2)
        is_changed = (states != states[tree.parents]) & (residue_counts > 0) & (residue_counts < residue_counts[0])
        has_residue = reconstruct_presence(tree, residue_counts) | is_changed
        changed_nodes, changed_patterns = np.nonzero(is_changed)
        has_residue[tree.parents[changed_nodes], changed_patterns] = True  # a substitution has a residue at each end
        (columns, pattern_indices), has_residue = partition.get_block_columns(block), has_residue[inner_nodes]
        inner_codes = np.where(has_residue, state_codes[states[inner_nodes]], np.uint8(alphabet.unknown_code))
        codes[:, columns] = inner_codes[:, pattern_indices]
        inner_marginals = np.zeros((*has_residue.shape, alphabet.n_states), np.float32)
        inner_marginals[..., state_codes] = marginals[inner_nodes] * has_residue[..., None]
        probabilities[:, columns] = inner_marginals.take(pattern_indices, axis=1)

        nodes, column_indices = np.nonzero(is_changed[:, pattern_indices])
        changes, change_patterns = np.empty(len(nodes), DIFFERENCE_DTYPE), pattern_indices[column_indices]
        old_states, new_states = states[tree.parents[nodes], change_patterns], states[nodes, change_patterns]
        changes["node"] = nodes
        changes["column"] = columns[column_indices]
        changes["old"] = state_codes[old_states]
        changes["new"] = state_codes[new_states]
        by_category = (
            outside_partials[nodes, change_patterns, :, old_states]
            * node_posteriors.transitions[nodes, :, old_states, new_states]
            * inside_partials[nodes, change_patterns, :, new_states]
        )
        changes["probability"] = by_category.sum(1)
        return changes

    return partition.map_blocks(reconstruct_block)
