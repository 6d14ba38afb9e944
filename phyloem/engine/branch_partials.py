"""A preorder pass that keeps patterns separate, and yields the partials at both ends of chosen branches."""

from phyloem.engine.adjoints import get_preorder_node
from phyloem.engine.kernel_arguments import (
    ZERO_LENGTH_EPSILON,
    MessageBuffers,
    PatternLikelihoods,
    PosteriorBuffers,
    ProcessTables,
    RepeatGraph,
)
from phyloem.engine.lane_matrices import load_matrix, multiply_matrix_vector
from phyloem.engine.lanes import (
    States,
    get_underflow_mask,
    load,
    load_by_component,
    order_by_component,
    rescale_partial,
)
from phyloem.engine.partials import update_transition_matrix
from phyloem.engine.polytomies import compute_polytomy_partial, is_log_node, split_polytomy_adjoint, uses_log_domain
from phyloem.engine.simd import store
from phyloem.jit import lean_kernel

# Values of `PosteriorBuffers.output_rows` for nodes without a row: skipped, or an ancestor of a requested node.
NOT_VISITED, VISITED = -2, -1
# Callers treat a length of zero as ZERO_LENGTH_EPSILON, so a change on it must stay less likely than any state.
_MIN_STATE_RATIO = ZERO_LENGTH_EPSILON**0.5


@lean_kernel
def compute_branch_posteriors(
    states: States,
    graph: RepeatGraph,
    process: ProcessTables,
    buffers: MessageBuffers,
    patterns: PatternLikelihoods,
    output: PosteriorBuffers,
) -> None:
    """Fill `output.outside_partials` with each pattern's adjoint, and `output.inside_partials` with its partial."""
    children, entry_offsets, child_entries, tip_partials = graph
    output_rows, levels, entries, adjoints, outside_partials, inside_partials = output
    n_tips, n_patterns, n_bundles = len(children) + 1, len(patterns.root_entries), len(buffers.messages)
    widths, factors, scratch = process.widths, patterns.factors, buffers.scratch
    for inner in range(len(children)):
        if max(output_rows[children[inner, 0]], output_rows[children[inner, 1]]) >= VISITED:
            output_rows[n_tips + inner] = max(output_rows[n_tips + inner], VISITED)
    for bundle in range(n_bundles):
        messages = buffers.messages[bundle]
        levels[len(widths) - 1] = 0
        for pattern in range(n_patterns):
            factor = load_by_component(states, factors, pattern * factors.shape[1] + bundle * process.times.shape[2])
            store(adjoints, pattern, factor * load(states, process.root, bundle))
            entries[0, pattern] = patterns.root_entries[pattern]
        for step in range(3 * len(children)):
            node = get_preorder_node(children, step)
            if node < 0 or output_rows[node] == NOT_VISITED:
                continue
            level, inner = levels[node], max(node - n_tips, 0)
            left_child, right_child = children[inner, 0], children[inner, 1]
            if node >= n_tips:
                levels[left_child], levels[right_child] = level, level + 1
                update_transition_matrix(states, process, bundle, node, node >= 0, scratch)
            transition = load_matrix(states, scratch, 0)
            node_widths = widths[node], widths[left_child], widths[right_child]
            for pattern in range(n_patterns):
                row, entry = level * n_patterns + pattern, entry_offsets[node] + entries[level, pattern]
                adjoint = load(states, adjoints, row)
                left_entry, right_entry = child_entries[entry, 0], child_entries[entry, 1]
                if node < n_tips:
                    partial = load(states, tip_partials, left_entry)
                else:
                    left = load(states, messages, entry_offsets[left_child] + left_entry)
                    right = load(states, messages, entry_offsets[right_child] + right_entry)
                    if uses_log_domain(node_widths):
                        partial, left_adjoint, right_adjoint = split_polytomy_adjoint(
                            states, node_widths, left, right, adjoint, scratch
                        )
                        if is_log_node(widths[node]) and output_rows[node] >= 0:
                            partial = compute_polytomy_partial(
                                states, node_widths, left, right, _MIN_STATE_RATIO, scratch
                            )[0]
                            adjoint = adjoint / partial
                    else:
                        partial = left * right
                        mask = get_underflow_mask(partial)
                        outside = multiply_matrix_vector(
                            transition, rescale_partial(adjoint, mask)[0] if mask else adjoint
                        )
                        if mask:
                            partial = rescale_partial(partial, mask)[0]
                        left_adjoint, right_adjoint = outside * right, outside * left
                    store(adjoints, row, left_adjoint)
                    store(adjoints, row + n_patterns, right_adjoint)
                    entries[level, pattern], entries[level + 1, pattern] = left_entry, right_entry
                if output_rows[node] >= 0:
                    output_row = (output_rows[node] * n_patterns + pattern) * n_bundles + bundle
                    store(outside_partials, output_row, order_by_component(adjoint))
                    store(inside_partials, output_row, order_by_component(partial))
