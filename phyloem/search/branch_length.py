"""Newton-Raphson optimisation of one branch length on the search's partials."""

import numpy as np

from phyloem.engine.simd import store
from phyloem.jit import lean_subroutine
from phyloem.search.partials import (
    INVARIANT,
    LOG_2,
    MIN_EXPONENT,
    WEIGHT,
    Partials,
    compute_expm1,
    has_mixture,
    locate_slot,
)
from phyloem.search.reduction import BLOCKS_PER_SHARD, EPOCH, sum_shards
from phyloem.search.state_vectors import compute_dot, load_states, multiply_each, project_states
from phyloem.search.vectors import (
    WIDTH,
    broadcast_scalar,
    compute_exp2,
    compute_inverse_scale,
    convert_to_double,
    extract_exponent,
    load_vector,
    select_maximum,
    sum_lanes,
)

MAX_BRANCH_LENGTH = 10.0


@lean_subroutine
def optimise_branch_length(
    partials: Partials, left_slot: int, right_slot: int, length: float, min_gain: float
) -> float:
    """Optimise the length of the branch between two slots by Newton steps, while they gain at least `min_gain`."""
    _update_sum_table(partials, left_slot, right_slot)
    min_length, substitution_length = partials.limits[0], partials.limits[1]
    length, lower, upper = max(length, 0.1 * substitution_length), 0.0, np.inf
    for iteration in range(12):
        gradient, curvature = _compute_likelihood_derivatives(partials, length)
        lower, upper = (length, upper) if gradient > 0 else (lower, length)
        # This form of the Newton step is exact for the log-likelihood of a Poisson count, n log t - c t.
        if gradient < curvature * length:
            next_length = length * max(curvature * length, 0.0) / (max(curvature * length, 0.0) - gradient + 1e-300)
        else:
            next_length = length + gradient / curvature if curvature > 0 else 3 * length
        lower_bound = min_length if length < substitution_length else 0.1 * length
        next_length = min(max(next_length, lower_bound), 10 * length + substitution_length, MAX_BRANCH_LENGTH)
        if not lower <= next_length <= upper:
            next_length = np.sqrt(lower * upper)
        if gradient * (next_length - length) < 2 * min_gain or iteration == 11:
            break
        length = next_length
    return length


@lean_subroutine
def _update_sum_table(partials: Partials, left_slot: int, right_slot: int) -> None:
    """Fill `partials.sum_table` for the branch between two slots.

    L(t) = L(0) + sum(term * expm1(eigenvalue * t)), which unlike plain exponentials is accurate for tiny t.
    """
    states, pool, sum_table, eigenvectors = (
        partials.states,
        partials.pool,
        partials.sum_table,
        partials.inverse_eigenvectors,
    )
    n_states, n_terms = len(states), sum_table.shape[1]
    left_start, left_stride = locate_slot(partials, left_slot)
    right_start, right_stride = locate_slot(partials, right_slot)
    zero, min_shift = broadcast_scalar(0.0), broadcast_scalar(-60.0)
    is_mixture = has_mixture(partials)
    for partition in range(len(partials.category_weights)):
        matrix_start = partition * n_states * n_states
        for block in range(partials.block_ranges[partition, 0, 0], partials.block_ranges[partition, -1, 1]):
            first_category, end_category = 0, 1
            left_row, right_row = left_start + block * (n_states + 1), right_start + block * (n_states + 1)
            max_exponent = load_vector(pool, left_row + n_states) + load_vector(pool, right_row + n_states)
            zero_length_likelihood, weight = zero, broadcast_scalar(1.0)
            if is_mixture:
                first_category, end_category = partials.class_ranges[block, 0], partials.class_ranges[block, 1]
                max_exponent = load_vector(partials.sites, 3 * block + MIN_EXPONENT)
                for category in range(first_category, end_category):
                    if partials.category_weights[partition, category] > 0:
                        shift = load_vector(pool, left_row + category * left_stride + n_states)
                        shift = shift + load_vector(pool, right_row + category * right_stride + n_states)
                        max_exponent = select_maximum(max_exponent, shift)
                scale = compute_exp2(select_maximum(max_exponent, min_shift) * -1.0)
                zero_length_likelihood = load_vector(partials.sites, 3 * block + INVARIANT) * scale
                left_row, right_row = left_row + first_category * left_stride, right_row + first_category * right_stride
            for category in range(first_category, end_category):
                if is_mixture:
                    shift = load_vector(pool, left_row + n_states) + load_vector(pool, right_row + n_states)
                    scale = compute_exp2(select_maximum(select_maximum(max_exponent - shift, zero) * -1.0, min_shift))
                    weight = scale * partials.category_weights[partition, category]
                products = multiply_each(load_states(states, pool, left_row), load_states(states, pool, right_row))
                inner_product = compute_dot(eigenvectors, matrix_start + (n_states - 1) * n_states, products)
                zero_length_likelihood = zero_length_likelihood + inner_product * weight
                terms = multiply_each(
                    multiply_each(project_states(states, eigenvectors, matrix_start, pool, left_row), weight),
                    project_states(states, eigenvectors, matrix_start, pool, right_row),
                )
                store(sum_table, block * n_terms + (category - first_category) * n_states, terms)
                left_row, right_row = left_row + left_stride, right_row + right_stride
            store(sum_table, (block + 1) * n_terms - 2, zero_length_likelihood)
            store(sum_table, (block + 1) * n_terms - 1, max_exponent)


@lean_subroutine
def _compute_likelihood_derivatives(partials: Partials, length: float) -> tuple[float, float]:
    """Return the log-likelihood's gradient and negated second derivative at `length`, from the sum table.

    The patterns' likelihoods go to the table's unused row for the first category's zero eigenvalue.
    """
    n_states, sum_table, scratch = len(partials.states), partials.sum_table, partials.scratch
    class_ranges, n_terms = partials.class_ranges, sum_table.shape[1]
    n_rate_vectors, zero = partials.scaled_eigenvalues.shape[1], broadcast_scalar(0.0)
    stride, gradients, second_derivatives = n_rate_vectors * WIDTH, zero, zero
    reduction, block_ranges = partials.reduction, partials.block_ranges
    shard_sums = reduction.shard_sums[reduction.counters[reduction.thread_index, EPOCH] & 1]
    for partition in range(len(block_ranges)):
        if block_ranges[partition, 0, 0] == block_ranges[partition, -1, 1]:
            continue
        compute_expm1(partials.scaled_eigenvalues, partition, length, scratch, 0)
        for index in range(n_rate_vectors):
            eigenvalues = load_vector(partials.scaled_eigenvalues, partition * n_rate_vectors + index)
            derivative = (load_vector(scratch, index) + 1.0) * eigenvalues
            store(scratch, n_rate_vectors + index, derivative)
            store(scratch, 2 * n_rate_vectors + index, derivative * eigenvalues)
        for block in range(block_ranges[partition, 0, 0], block_ranges[partition, -1, 1]):
            first_class = class_ranges[np.uint64(block), 0]
            likelihood, gradient, second_derivative = load_vector(sum_table, (block + 1) * n_terms - 2), zero, zero
            for offset in range(class_ranges[np.uint64(block), 1] - first_class):
                for k in range(n_states - 1):
                    term = load_vector(sum_table, block * n_terms + offset * n_states + k)
                    index = (first_class + offset) * n_states + k
                    likelihood = likelihood + term * scratch[np.uint64(index)]
                    gradient = gradient + term * scratch[np.uint64(stride + index)]
                    second_derivative = second_derivative + term * scratch[np.uint64(2 * stride + index)]
            likelihood = select_maximum(likelihood, broadcast_scalar(1e-30))
            store(sum_table, block * n_terms + n_states - 1, likelihood)
            weight, inverse = load_vector(partials.sites, 3 * block + WEIGHT), broadcast_scalar(1.0) / likelihood
            gradient = gradient * inverse
            gradients = gradients + weight * gradient
            second_derivatives = second_derivatives + weight * (second_derivative * inverse - gradient * gradient)
            if (block + 1) % BLOCKS_PER_SHARD == 0 or block + 1 == len(sum_table):
                shard_sums[block // BLOCKS_PER_SHARD, 0] = sum_lanes(gradients)
                shard_sums[block // BLOCKS_PER_SHARD, 1] = -sum_lanes(second_derivatives)
                gradients, second_derivatives = zero, zero
    return sum_shards(reduction)


@lean_subroutine
def compute_log_likelihood(partials: Partials) -> float:
    """Return the log-likelihood at the length that `optimise_branch_length` last returned.

    Under a mixture, this also writes the patterns' log-likelihoods to `partials.log_likelihoods`.
    """
    sum_table, reduction, block_ranges = partials.sum_table, partials.reduction, partials.block_ranges
    n_terms, end_block, zero = sum_table.shape[1], block_ranges[-1, -1, 1], broadcast_scalar(0.0)
    shard_sums = reduction.shard_sums[reduction.counters[reduction.thread_index, EPOCH] & 1]
    for first_block in range(block_ranges[0, 0, 0], end_block, BLOCKS_PER_SHARD):
        exponent_sums = series_sums = zero
        for block in range(first_block, min(first_block + BLOCKS_PER_SHARD, end_block)):
            likelihood = load_vector(sum_table, block * n_terms + len(partials.states) - 1)
            # log(mantissa / sqrt(2)) by the series of 2 * artanh(ratio).
            mantissa = likelihood * compute_inverse_scale(likelihood)
            ratio = (mantissa - 2**0.5) / (mantissa + 2**0.5)
            square = ratio * ratio
            series = ((((square * (2 / 9) + 2 / 7) * square + 2 / 5) * square + 2 / 3) * square + 2.0) * ratio
            exponent = extract_exponent(likelihood) + load_vector(sum_table, (block + 1) * n_terms - 1) + 0.5
            weight = load_vector(partials.sites, 3 * block + WEIGHT)
            exponent_sums, series_sums = exponent_sums + exponent * weight, series_sums + series * weight
            if has_mixture(partials):
                store(partials.log_likelihoods, block, convert_to_double(exponent) * LOG_2 + convert_to_double(series))
        total = convert_to_double(exponent_sums) * LOG_2 + convert_to_double(series_sums)
        shard_sums[first_block // BLOCKS_PER_SHARD, 0] = sum_lanes(total)
    return sum_shards(reduction)[0]
