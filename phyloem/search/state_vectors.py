"""SIMD intrinsics on tuples with one vector of single-precision likelihoods for each state."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from numba import types
from numba.core import cgutils

from phyloem.engine.lane_matrices import emit_multiply_add
from phyloem.engine.simd import (
    WORD,
    build_load_intrinsic,
    emit_data_pointer,
    emit_dot,
    emit_load,
    emit_maximum,
    emit_splat,
    intrinsic,
)
from phyloem.search.vectors import SINGLES

# The sums of five rows occupy ten of the sixteen AVX2 registers, and share each load of a state's vector.
_ROWS_PER_BLOCK = 5


@intrinsic
def load_states(_: Any, states: Any, array: Any, row: Any) -> Any:
    """Load one vector for each state, starting at `row`."""
    return build_load_intrinsic(SINGLES, (states, array), len(states))


@intrinsic
def compute_dot(_: Any, coefficients: Any, start: Any, vectors: Any) -> Any:
    """Sum `vectors`, weighted by the elements of the flat array `coefficients` from index `start`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.gep(emit_data_pointer(context, builder, coefficients, args[0]), [args[1]])
        weights = [builder.load(builder.gep(data, [WORD(offset)])) for offset in range(len(vectors))]
        broadcast_weights = [emit_splat(builder, SINGLES, weight) for weight in weights]
        return emit_dot(builder, list(zip(broadcast_weights, cgutils.unpack_tuple(builder, args[2]), strict=True)))

    return SINGLES(coefficients, types.intp, vectors), generate_code


def _define_matrix_product(omitted_row_count: int) -> Callable[..., Any]:
    @intrinsic
    def multiply_matrix(_: Any, states: Any, matrix: Any, start: Any, array: Any, row: Any) -> Any:
        n_states, n_rows = len(states), len(states) - omitted_row_count

        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            coefficients = builder.gep(emit_data_pointer(context, builder, matrix, args[1]), [args[2]])
            data = emit_data_pointer(context, builder, array, args[3])
            products = cgutils.alloca_once(builder, SINGLES.vector, n_rows)

            def emit_rows(first_row: Any, row_count: int) -> None:
                block = builder.gep(coefficients, [builder.mul(first_row, WORD(n_states))])
                sums = [SINGLES.vector([-0.0] * SINGLES.width)] * row_count
                for state in range(n_states):
                    vector = emit_load(builder, SINGLES, data, args[4], state)
                    for offset in range(row_count):
                        factor = builder.load(builder.gep(block, [WORD(offset * n_states + state)]))
                        sums[offset] = emit_multiply_add(
                            builder, sums[offset], vector, emit_splat(builder, SINGLES, factor)
                        )
                for offset, total in enumerate(sums):
                    builder.store(total, builder.gep(products, [builder.add(first_row, WORD(offset))]))

            block_count, remainder = divmod(n_rows, _ROWS_PER_BLOCK)
            with cgutils.for_range(builder, WORD(block_count)) as loop:
                emit_rows(builder.mul(loop.index, WORD(_ROWS_PER_BLOCK)), _ROWS_PER_BLOCK)
            emit_rows(WORD(n_rows - remainder), remainder)
            return cgutils.pack_array(builder, [builder.load(builder.gep(products, [WORD(i)])) for i in range(n_rows)])

        return types.UniTuple(SINGLES, n_rows)(states, matrix, types.intp, array, types.intp), generate_code

    return multiply_matrix


# (states, matrix, start, array, row): multiply the row-major square matrix at index `start` of the flat `matrix` by
# the vectors at `row` of `array`. `project_states` omits the last row, which belongs to the zero eigenvalue.
transform_states, project_states = _define_matrix_product(0), _define_matrix_product(1)


@intrinsic
def multiply_each(_: Any, vectors: Any, factors: Any) -> Any:
    """Multiply each of `vectors` by its item of the tuple `factors`, or all by one vector."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        right = cgutils.unpack_tuple(builder, args[1]) if factors == vectors else [args[1]] * len(vectors)
        return cgutils.pack_array(builder, list(map(builder.fmul, cgutils.unpack_tuple(builder, args[0]), right)))

    return vectors(vectors, factors), generate_code


@intrinsic
def find_maximum(_: Any, vectors: Any) -> Any:
    """The elementwise maximum of a tuple of vectors."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return reduce(partial(emit_maximum, builder), cgutils.unpack_tuple(builder, args[0]))

    return SINGLES(vectors), generate_code
