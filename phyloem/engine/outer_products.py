"""Sums of outer products of `Lanes` values, within each component.

Up to four states, the sum is a tuple that stays in AVX-512 registers. Otherwise the factors are collected in a *tile*
on the stack, and a register-blocked matrix product adds each full tile to the sum in memory.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from phyloem.engine.lane_matrices import broadcast_state, emit_multiply_add, emit_row_pointer
from phyloem.engine.lanes import QUAD, Lanes
from phyloem.engine.simd import HAS_AVX512, WORD, emit_data_pointer, emit_load, emit_splat, emit_store, intrinsic

_TILE_SIZE = 32
# Two rows of five quads occupy ten of the sixteen AVX2 registers.
_QUADS_PER_BLOCK, _ROWS_PER_BLOCK = 5, 2
_DOUBLE_POINTER = ir.DoubleType().as_pointer()
_FIELDS = ir.LiteralStructType([_DOUBLE_POINTER, _DOUBLE_POINTER, WORD])


class TiledAccumulator(types.Type):
    """The address of the sum, the address of the tile, and the number of pairs of factors in the tile."""

    def __init__(self, n_states: int) -> None:
        self.n_states = n_states
        super().__init__(name=f"TiledAccumulator{n_states}")


@register_model(TiledAccumulator)
class _TiledAccumulatorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, accumulator_type: TiledAccumulator) -> None:
        super().__init__(manager, accumulator_type, _FIELDS)


def _emit_tile_product(builder: Any, n_states: int, total: Any, tile: Any, pair_count: Any) -> None:
    """Add the first `pair_count` pairs of `tile` to `total`, through a function that the module defines once."""
    signature = ir.FunctionType(ir.VoidType(), _FIELDS.elements)
    function = cgutils.get_or_insert_function(builder.module, signature, f"phyloem_add_tile_{n_states}")
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("noinline")
        body, lanes = ir.IRBuilder(function.append_basic_block()), Lanes(n_states)
        quad_count = -(-n_states * lanes.bundle_size // QUAD.width)
        for start in range(0, quad_count, _QUADS_PER_BLOCK):
            quads = range(start, min(start + _QUADS_PER_BLOCK, quad_count))
            with cgutils.for_range(body, WORD(n_states // _ROWS_PER_BLOCK)) as loop:
                first_row = body.mul(loop.index, WORD(_ROWS_PER_BLOCK))
                rows = [body.add(first_row, WORD(offset)) for offset in range(_ROWS_PER_BLOCK)]
                _emit_block_product(body, lanes, rows, quads, *function.args)
            for row in range(n_states - n_states % _ROWS_PER_BLOCK, n_states):
                _emit_block_product(body, lanes, [WORD(row)], quads, *function.args)
        body.ret_void()
    builder.call(function, [total, tile, pair_count])


def _emit_block_product(
    builder: Any, lanes: Lanes, rows: list[Any], quads: range, total: Any, tile: Any, pair_count: Any
) -> None:
    width = lanes.width
    targets = [builder.gep(total, [builder.mul(row, WORD(width))]) for row in rows]
    sums = [
        [cgutils.alloca_once_value(builder, emit_load(builder, QUAD, target, WORD(0), quad)) for quad in quads]
        for target in targets
    ]
    with cgutils.for_range(builder, pair_count) as loop:
        left = builder.gep(tile, [builder.mul(loop.index, WORD(2 * width))])
        right = [emit_load(builder, QUAD, builder.gep(left, [WORD(width)]), WORD(0), quad) for quad in quads]
        for row, row_sums in zip(rows, sums, strict=True):
            if lanes.bundle_size == 1:
                factor = emit_splat(builder, QUAD, builder.load(builder.gep(left, [row])))
            else:
                factor = emit_load(builder, QUAD, left, row, 0)
            for address, quad_value in zip(row_sums, right, strict=True):
                builder.store(emit_multiply_add(builder, builder.load(address), factor, quad_value), address)
    for target, row_sums in zip(targets, sums, strict=True):
        emit_store(builder, QUAD, target, WORD(quads.start), map(builder.load, row_sums))


@intrinsic
def create_accumulator(_: Any, states: Any, array: Any, row: Any) -> Any:
    """A zero matrix for `add_outer_product`. It owns `array` from `row` on, until `flush_accumulator`."""
    n_states, lanes = len(states), Lanes(len(states))
    if lanes.bundle_size > 1 and HAS_AVX512:
        signature = types.UniTuple(lanes, n_states)(states, array, types.intp)
        return signature, lambda *_: ir.ArrayType(lanes.vector, n_states)(None)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = emit_row_pointer(context, builder, signature, args)
        cgutils.memset(builder, total, WORD(8 * n_states * lanes.width), 0)
        tile = cgutils.alloca_once(builder, ir.DoubleType(), 2 * _TILE_SIZE * lanes.width)
        tile.align = 64
        return cgutils.make_anonymous_struct(builder, [total, tile, WORD(0)], _FIELDS)

    return TiledAccumulator(n_states)(states, array, types.intp), generate_code


@intrinsic
def flush_accumulator(_: Any, array: Any, row: Any, matrix: Any) -> Any:
    """Make the accumulator's value readable at the `array` and `row` with which it was created."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if isinstance(matrix, TiledAccumulator):
            _emit_tile_product(builder, matrix.n_states, *cgutils.unpack_tuple(builder, args[2], 3))
        else:
            data = emit_data_pointer(context, builder, array, args[0])
            emit_store(builder, matrix.dtype, data, args[1], cgutils.unpack_tuple(builder, args[2]))

    return types.none(array, types.intp, matrix), generate_code


@intrinsic
def add_outer_product(_: Any, matrix: Any, lanes: Any, right: Any) -> Any:
    """``matrix[state] + left[state] * right`` for each state, within each component. Use only the result."""

    def generate_unrolled(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, factors = [], lanes.split_parts(builder, args[2])
        for state, row in enumerate(cgutils.unpack_tuple(builder, args[0])):
            operands = lanes.split_parts(builder, row), broadcast_state(builder, lanes, args[1], state), factors
            parts = (emit_multiply_add(builder, *terms) for terms in zip(*operands, strict=True))
            rows.append(lanes.join_parts(builder, parts))
        return cgutils.pack_array(builder, rows)

    def generate_tiled(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, tile, pair_count = cgutils.unpack_tuple(builder, args[0], 3)
        emit_store(builder, lanes, tile, builder.mul(pair_count, WORD(2)), args[1:])
        pair_count = builder.urem(builder.add(pair_count, WORD(1)), WORD(_TILE_SIZE))
        with builder.if_then(builder.icmp_unsigned("==", pair_count, WORD(0)), likely=False):
            _emit_tile_product(builder, matrix.n_states, total, tile, WORD(_TILE_SIZE))
        return builder.insert_value(args[0], pair_count, 2)

    return matrix(matrix, lanes, right), generate_tiled if isinstance(matrix, TiledAccumulator) else generate_unrolled
