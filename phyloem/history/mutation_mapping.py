"""The changes on each branch, from a preorder pass that visits only the clades in which a column varies."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.kernel_arguments import RepeatGraph
from phyloem.engine.polytomies import UNDERFLOW_EPSILON, is_log_node
from phyloem.engine.process import Process
from phyloem.engine.pruning import PruningPass
from phyloem.engine.sparse_likelihood import SparseLikelihood
from phyloem.engine.topology import Topology
from phyloem.jit import lean_kernel, lean_subroutine
from phyloem.sequences.sparse_alignment import STATE_MASKS, SparseAlignment
from phyloem.sequences.sparse_patterns import SparsePatterns
from phyloem.substitution.model import Model
from phyloem.threads import Mapper
from phyloem.trees.tree import Tree

CHANGE_DTYPE = np.dtype(
    [("node", "i4"), ("column", "i4"), ("old", "u1"), ("new", "u1"), ("is_reversion", "?"), ("probability", "f8")]
)
# A clade whose residues all allow its parent's state is skipped if the other states have less posterior than this.
NEGLIGIBLE_POSTERIOR = 1e-4
# Only the branches that resolve a polytomy keep a length of 0, so no change is assigned to them.
_MIN_LENGTH = 1e-12


@dataclass(frozen=True, eq=False)
class MappedChanges:
    """One reconstruction: in preorder, each node takes its most probable base given that of its parent.

    changes : `CHANGE_DTYPE`; those of node 0 are the root's differences from the reference
    columns : (n_variable,), ascending
    expected : (n_variable, 4, 4), the expected number of branches with each pair of different bases at their ends
    """

    changes: NDArray[np.void]
    columns: NDArray[np.int64]
    expected: NDArray[np.float64]

    @classmethod
    def concatenate(cls, mappings: list["MappedChanges"]) -> "MappedChanges":
        changes, columns, expected = (
            np.concatenate([vars(mapping)[key] for mapping in mappings]) for key in vars(mappings[0])
        )
        order = np.argsort(columns)
        return cls(changes[np.lexsort((changes["column"], changes["node"]))], columns[order], expected[order])


class _PassInputs(NamedTuple):
    """transitions : (n_nodes, n_components, 4, 4); every row of the root's matrix holds the root frequencies."""

    messages: NDArray[np.float64]
    widths: NDArray[np.int64]
    lengths: NDArray[np.float64]
    transitions: NDArray[np.float64]
    root_entries: NDArray[np.uint16]
    component_posteriors: NDArray[np.float64]


class _PassBuffers(NamedTuple):
    """Scratch space and output.

    masks : (n_entries,), the states that every residue of the entry allows
    stack : (depth, 4): node, entry, the parent's state, and the mask of the states that its ancestors replaced
    posteriors : (depth, n_components, 4), of the parent
    changes : (capacity, 6), as `CHANGE_DTYPE`, with the index of the pattern for the column
    """

    masks: NDArray[np.uint8]
    stack: NDArray[np.int64]
    posteriors: NDArray[np.float64]
    partial: NDArray[np.float64]
    joint: NDArray[np.float64]
    changes: NDArray[np.float64]
    expected: NDArray[np.float64]


def map_changes(
    alignment: SparseAlignment, tree: Tree, model: Model, *, rate: float = 1.0, mapper: Mapper = map
) -> MappedChanges:
    """Map the changes onto `tree` as it is rooted, with its lengths times `rate`. `model` must have all its values."""
    patterns = SparsePatterns.from_alignment(alignment)
    topology = Topology.from_tree(tree, alignment.names, rooted=True)
    lengths = np.maximum(topology.gather_lengths(np.nan_to_num(tree.lengths)) * rate, _MIN_LENGTH) * topology.is_branch
    process = Process.from_model(model, lengths)
    eigensystems = process.select_eigensystems(np.arange(len(lengths)))
    transitions = np.ascontiguousarray(eigensystems.compute_transition_matrix(lengths[:, None] * process.rates))
    transitions[-1] = process.root[..., None, :]
    # Where unary nodes share a branch, its changes go to the last of them.
    tree_nodes = np.zeros(len(lengths), np.int64)
    np.maximum.at(tree_nodes, topology.branch_index, np.arange(tree.n_nodes) * (topology.branch_index >= 0))
    likelihood = SparseLikelihood(patterns, topology.children, mapper=mapper)
    mappings = likelihood.map_passes(
        lambda pruning_pass: _map_chunk(pruning_pass, patterns, transitions, tree_nodes), process
    )
    return MappedChanges.concatenate(list(mappings))


def _map_chunk(
    pruning_pass: PruningPass, patterns: SparsePatterns, transitions: NDArray, tree_nodes: NDArray
) -> MappedChanges:
    _, graph, tables, message_buffers = pruning_pass.kernel_arguments
    columns, base = patterns.columns[pruning_pass.chunk.patterns], patterns.bases[pruning_pass.chunk.patterns[0]]
    is_variable = columns >= 0
    columns, depth = columns[is_variable], len(tree_nodes).bit_length() + 3
    inputs = _PassInputs(
        message_buffers.messages,
        tables.widths,
        pruning_pass.process.lengths,
        transitions,
        pruning_pass.chunk.root_entries[is_variable],
        pruning_pass.posteriors[is_variable],
    )
    count = len(tree_nodes) + 2 * len(columns)
    while True:
        buffers = _PassBuffers(
            np.empty(len(graph.child_entries), np.uint8),
            np.empty((depth, 4), np.int64),
            np.empty((depth, len(pruning_pass.process.rates), 4)),
            np.empty((2, 4)),
            np.empty((4, 4)),
            np.empty((count, 6)),
            np.zeros((len(columns), 4, 4)),
        )
        if (count := _trace_changes(graph, inputs, base, buffers)) <= len(buffers.changes):
            break
    changes = np.empty(count, CHANGE_DTYPE)
    for index, name in enumerate(CHANGE_DTYPE.names or ()):
        changes[name] = buffers.changes[:count, index]
    changes["node"], changes["column"] = tree_nodes[changes["node"]], columns[changes["column"]]
    return MappedChanges(changes, columns, buffers.expected)


@lean_kernel
def _trace_changes(graph: RepeatGraph, inputs: _PassInputs, base: int, buffers: _PassBuffers) -> int:
    """Return the number of changes. Those beyond the capacity of `buffers.changes` are not written."""
    children, entry_offsets, child_entries, _ = graph
    masks, stack, posteriors, _, joint, changes, expected = buffers
    n_tips, root, count = len(children) + 1, 2 * len(children), 0
    for node in range(root + 1):
        for entry in range(entry_offsets[node], entry_offsets[node + 1]):
            if node < n_tips:
                masks[entry] = STATE_MASKS[child_entries[entry, 0]]
            else:
                left, right = entry_offsets[children[node - n_tips, 0]], entry_offsets[children[node - n_tips, 1]]
                masks[entry] = masks[left + child_entries[entry, 0]] & masks[right + child_entries[entry, 1]]
    for pattern in range(len(inputs.root_entries)):
        stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = root, inputs.root_entries[pattern], base, 0
        for component in range(posteriors.shape[1]):
            for state in range(4):
                posteriors[0, component, state] = inputs.component_posteriors[pattern, component] * (state == base)
        depth = 1
        while depth:
            depth -= 1
            node, entry, old, replaced = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]
            row, new, other_mass = entry_offsets[node] + entry, old, 0.0
            for component in range(posteriors.shape[1]):
                for state in range(4):
                    other_mass += posteriors[depth, component, state] * (state != old)
            if not entry or (masks[row] >> old & 1 and other_mass < NEGLIGIBLE_POSTERIOR):
                continue
            if node == root or inputs.lengths[node] > 0:
                _cross_branch(graph, inputs, node, row, posteriors[depth], buffers)
                for state in range(4):
                    new = state if joint[old, state] > joint[old, new] else new
                    for end in range(4):
                        expected[pattern, state, end] += joint[state, end] * (state != end and node != root)
            if new != old:
                if count < len(changes):
                    changes[count, 0], changes[count, 1], changes[count, 2] = node, pattern, old
                    changes[count, 3], changes[count, 4], changes[count, 5] = new, replaced >> new & 1, joint[old, new]
                count += 1
                replaced |= (node != root) << old
            if node < n_tips:
                continue
            for side in range(2):  # the smaller clade is on top, which bounds the depth
                stack[depth + side, 0], stack[depth + side, 1] = children[node - n_tips, side], child_entries[row, side]
                stack[depth + side, 2], stack[depth + side, 3] = new, replaced
            for component in range(posteriors.shape[1]):
                for state in range(4):
                    posteriors[depth + 1, component, state] = posteriors[depth, component, state]
            depth += 2
    return count


@lean_subroutine
def _cross_branch(
    graph: RepeatGraph, inputs: _PassInputs, node: int, row: int, posterior: NDArray, buffers: _PassBuffers
) -> None:
    """Replace the parent's `posterior` by the node's, and write that of the pair of states to `buffers.joint`."""
    partial, child_posterior, joint = buffers.partial[0], buffers.partial[1], buffers.joint
    for state in range(4):
        for end in range(4):
            joint[state, end] = 0.0
    for component in range(len(posterior)):
        _compute_partial(graph, inputs, node, row, component, partial)
        transition = inputs.transitions[node, component]
        for state in range(4):
            child_posterior[state] = 0.0
        for state in range(4):
            message = UNDERFLOW_EPSILON
            for end in range(4):
                message += transition[state, end] * partial[end]
            for end in range(4):
                probability = posterior[component, state] * (transition[state, end] * partial[end] / message)
                joint[state, end] += probability
                child_posterior[end] += probability
        for state in range(4):
            posterior[component, state] = child_posterior[state]


@lean_subroutine
def _compute_partial(
    graph: RepeatGraph, inputs: _PassInputs, node: int, row: int, component: int, partial: NDArray
) -> None:
    """Write the entry's partial for one component, scaled to a maximum of 1."""
    n_tips, max_log = len(graph.children) + 1, -np.inf
    if node < n_tips:
        for state in range(4):
            partial[state] = STATE_MASKS[graph.child_entries[row, 0]] >> state & 1
        return
    for state in range(4):
        partial[state] = 0.0
        for side in range(2):
            child = graph.children[node - n_tips, side]
            child_row = graph.entry_offsets[child] + graph.child_entries[row, side]
            message = inputs.messages[component // 4, child_row, 4 * state + component % 4]
            partial[state] += message if is_log_node(inputs.widths[child]) else np.log(message + UNDERFLOW_EPSILON)
        max_log = max(max_log, partial[state])
    for state in range(4):
        partial[state] = np.exp(partial[state] - max_log)
