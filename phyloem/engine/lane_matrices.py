"""Matrices of `Lanes` values, with one row for each state.

Up to four states a matrix is a tuple, which stays in registers; a larger one is a pointer to its rows. Products are
unrolled up to `MAX_UNROLLED_STATES`. Above that they are loops, which compile in constant time.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from phyloem.engine.lanes import PART_WIDTH, QUAD, Lanes
from phyloem.engine.simd import (
    FMA_FLAGS,
    INDEX,
    WORD,
    build_load_intrinsic,
    emit_data_pointer,
    emit_dot,
    emit_load,
    emit_shuffle,
    emit_splat,
    intrinsic,
)

MAX_UNROLLED_STATES = 24
# Parts of the result that one loop accumulates: eight AVX2 registers.
_PARTS_PER_LOOP = 4


class MatrixPointer(types.Type):
    def __init__(self, n_states: int) -> None:
        self.n_states = n_states
        super().__init__(name=f"MatrixPointer{n_states}")


@register_model(MatrixPointer)
class _MatrixPointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, matrix_type: MatrixPointer) -> None:
        super().__init__(manager, matrix_type, ir.DoubleType().as_pointer())


def emit_row_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """For an intrinsic whose arguments are `states`, an array and a row."""
    offset = builder.mul(args[2], WORD(Lanes(len(signature.args[0])).width))
    return builder.gep(emit_data_pointer(context, builder, signature.args[1], args[1]), [offset])


def emit_multiply_add(builder: Any, addend: Any, *factors: Any) -> Any:
    return builder.fadd(addend, builder.fmul(*factors, flags=FMA_FLAGS), flags=FMA_FLAGS)


def broadcast_state(builder: Any, lanes: Lanes, vector: Any, state: int) -> list[Any]:
    """The parts of a bundle of four with each component's lane of `state` copied to its other states."""
    part, start = divmod(state * lanes.bundle_size, PART_WIDTH)
    order = [start + lane % lanes.bundle_size for lane in range(PART_WIDTH)]
    return [emit_shuffle(builder, lanes.split_parts(builder, vector)[part], order)] * lanes.n_parts


def _spill_vector(builder: Any, vector: Any) -> Any:
    """Copy `vector` to the stack, where a loop can index its lanes."""
    return builder.bitcast(cgutils.alloca_once_value(builder, vector), ir.DoubleType().as_pointer())


def _emit_lane_splat(builder: Any, lanes: Lanes, spilled: Any, state: Any) -> Any:
    return lanes.split_parts(builder, emit_splat(builder, lanes, builder.load(builder.gep(spilled, [state]))))[0]


@intrinsic
def load_matrix(_: Any, states: Any, array: Any, row: Any) -> Any:
    """The matrix that starts at `row` of a C-contiguous array. The array must not change while it is in use."""
    if Lanes(len(states)).bundle_size == 1:
        return MatrixPointer(len(states))(states, array, types.intp), emit_row_pointer
    return build_load_intrinsic(Lanes(len(states)), (states, array), len(states))


@intrinsic
def multiply_matrix_vector(_: Any, matrix: Any, lanes: Any) -> Any:
    """The sum over states of ``matrix[state] * vector[state]``, within each component."""

    def generate_unrolled(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = [
            zip(lanes.split_parts(builder, row), broadcast_state(builder, lanes, args[1], state), strict=True)
            for state, row in enumerate(cgutils.unpack_tuple(builder, args[0]))
        ]
        return lanes.join_parts(builder, (emit_dot(builder, list(part)) for part in zip(*pairs, strict=True)))

    def generate_quads(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        spilled, sums = _spill_vector(builder, args[1]), [QUAD.part([0.0] * QUAD.width)] * (lanes.width // QUAD.width)
        # An empty barrier keeps the vector in memory, from which a broadcast is cheaper than a shuffle.
        builder.asm(ir.FunctionType(ir.VoidType(), [spilled.type]), "", "r,~{memory}", [spilled], side_effect=True)
        quad_count = -(-matrix.n_states // QUAD.width)
        chains = [sums[:quad_count], sums[:quad_count]]
        for state in range(matrix.n_states):
            factor = emit_splat(builder, QUAD, builder.load(builder.gep(spilled, [WORD(state)])))
            row = builder.gep(args[0], [WORD(state * lanes.width)])
            chains[state % 2] = [
                emit_multiply_add(builder, total, factor, emit_load(builder, QUAD, row, WORD(0), quad))
                for quad, total in enumerate(chains[state % 2])
            ]
        sums[:quad_count] = map(builder.fadd, *chains)
        order = ir.VectorType(INDEX, PART_WIDTH)(list(range(PART_WIDTH)))
        return lanes.join_parts(
            builder, (builder.shuffle_vector(*sums[i : i + 2], order) for i in range(0, len(sums), 2))
        )

    def generate_loops(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        spilled = _spill_vector(builder, args[1])
        totals = [cgutils.alloca_once_value(builder, lanes.part(None)) for _ in range(lanes.n_parts)]
        for start in range(0, lanes.n_parts, _PARTS_PER_LOOP):
            with cgutils.for_range(builder, WORD(matrix.n_states)) as loop:
                factor = _emit_lane_splat(builder, lanes, spilled, loop.index)
                addresses = lanes.emit_addresses(builder, args[0], loop.index, 0)
                for total, address in list(zip(totals, addresses, strict=True))[start : start + _PARTS_PER_LOOP]:
                    part = builder.load(address, align=4, typ=lanes.part)
                    builder.store(emit_multiply_add(builder, builder.load(total), part, factor), total)
        return lanes.join_parts(builder, map(builder.load, totals))

    if not isinstance(matrix, MatrixPointer):
        return lanes(matrix, lanes), generate_unrolled
    return lanes(matrix, lanes), generate_loops if matrix.n_states > MAX_UNROLLED_STATES else generate_quads
