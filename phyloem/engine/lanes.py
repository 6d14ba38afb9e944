"""The engine's vector type: numba does not vectorise loops as short as four states.

A `Lanes` value holds one likelihood vector for each mixture component in a *bundle*: four components of up to four
states, or one component of more states, padded to a multiple of `PART_WIDTH`. The lanes are ordered by state and
then by component, so that with AVX2 a register holds one state, and a matrix product needs no shuffle.

Kernels take `states`, a tuple with one item per state: its type fixes the shape at compile time.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import register_model
from numpy.typing import NDArray

from phyloem.engine.simd import (
    INDEX,
    WORD,
    Vector,
    VectorModel,
    allocate_aligned,
    build_load_intrinsic,
    emit_call,
    emit_data_pointer,
    emit_horizontal_sum,
    emit_maximum,
    emit_shuffle,
    emit_splat,
    intrinsic,
)

States = tuple[int, ...]
# Each component's rescalings are counted in its own field of one 64-bit word.
SCALER_BITS = 16
RESCALE_BITS = 256
PART_WIDTH = 8
# One AVX2 register. Twenty states fill five of these, and so need no padding.
QUAD = Vector("f64", 4)


def get_bundle_shape(n_states: int) -> tuple[int, int]:
    """Return the number of components in a bundle, and the number of lanes for each."""
    return (4, 4) if n_states <= 4 else (1, -(-n_states // PART_WIDTH) * PART_WIDTH)


def allocate_lanes(n_states: int, *shape: int) -> NDArray[np.float64]:
    """An array of `Lanes` values."""
    bundle_size, stride = get_bundle_shape(n_states)
    return allocate_aligned((*shape, bundle_size * stride), np.float64)


class Lanes(Vector):
    def __init__(self, n_states: int) -> None:
        self.bundle_size, self.stride = get_bundle_shape(n_states)
        super().__init__(
            "f64", self.bundle_size * self.stride, self.bundle_size * self.stride // PART_WIDTH, f"Lanes{n_states}"
        )


register_model(Lanes)(VectorModel)


@intrinsic
def splat(_: Any, states: Any, value: Any) -> Any:
    """The same number in every lane."""
    lanes = Lanes(len(states))
    return lanes(states, types.float64), lambda _, builder, __, args: emit_splat(builder, lanes, args[1])


@intrinsic
def load(_: Any, states: Any, array: Any, row: Any) -> Any:
    """Value number `row` of a C-contiguous array of any shape."""
    return build_load_intrinsic(Lanes(len(states)), (states, array))


def _fold_into_quad(builder: Any, lanes: Lanes, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine every fourth lane. In a bundle of four, the result has one lane for each component."""
    part = reduce(combine, lanes.split_parts(builder, vector))
    return combine(emit_shuffle(builder, part, [0, 1, 2, 3]), emit_shuffle(builder, part, [4, 5, 6, 7]))


@intrinsic
def sum_by_component(_: Any, vector: Any) -> Any:
    """A tuple with the sum of each component's lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = _fold_into_quad(builder, vector, args[0], builder.fadd)
        if vector.bundle_size == 1:
            return cgutils.pack_array(builder, [emit_horizontal_sum(builder, sums)])
        return cgutils.pack_array(builder, [builder.extract_element(sums, INDEX(lane)) for lane in range(QUAD.width)])

    return types.UniTuple(types.float64, vector.bundle_size)(vector), generate_code


@intrinsic
def order_by_component(_: Any, vector: Any) -> Any:
    """The lanes ordered by component and then by state, as NumPy code reads them."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if vector.bundle_size == 1:
            return args[0]
        parts, orders = vector.split_parts(builder, args[0]), np.arange(16).reshape(4, 4).T.reshape(2, -1).tolist()
        return vector.join_parts(
            builder, (builder.shuffle_vector(*parts, ir.VectorType(INDEX, PART_WIDTH)(order)) for order in orders)
        )

    return vector(vector), generate_code


def _broadcast_by_component(builder: Any, lanes: Lanes, values: list[Any]) -> Any:
    packed = QUAD.part(None)
    for component, value in enumerate(values):
        packed = builder.insert_element(packed, value, INDEX(component))
    part = emit_shuffle(builder, packed, [lane % lanes.bundle_size for lane in range(PART_WIDTH)])
    return lanes.join_parts(builder, [part] * lanes.n_parts)


@intrinsic
def load_by_component(_: Any, states: Any, array: Any, start: Any) -> Any:
    """Fill each component's lanes with one number, reading a flat array from `start`."""
    lanes = Lanes(len(states))

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.gep(emit_data_pointer(context, builder, array, args[1]), [args[2]])
        numbers = [builder.load(builder.gep(data, [WORD(component)])) for component in range(lanes.bundle_size)]
        return _broadcast_by_component(builder, lanes, numbers)

    return lanes(states, array, types.intp), generate_code


def _apply_elementwise(name: str, vector: Lanes) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function, parts = f"llvm.{name}.v{PART_WIDTH}f64", vector.split_parts(builder, args[0])
        return vector.join_parts(builder, (emit_call(builder, function, vector.part, part) for part in parts))

    return vector(vector), generate_code


@intrinsic
def compute_abs(_: Any, vector: Any) -> Any:
    return _apply_elementwise("fabs", vector)


@intrinsic
def compute_log(_: Any, vector: Any) -> Any:
    return _apply_elementwise("log", vector)


@intrinsic
def get_underflow_mask(_: Any, vector: Any) -> Any:
    """A mask with a bit for each component that needs rescaling; usually zero."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        maxima = _fold_into_quad(builder, vector, args[0], partial(emit_maximum, builder))
        is_small = builder.fcmp_ordered("<", maxima, QUAD.part([2.0**-RESCALE_BITS] * QUAD.width))
        mask = builder.zext(builder.bitcast(is_small, ir.IntType(QUAD.width)), WORD)
        return mask if vector.bundle_size > 1 else builder.zext(builder.icmp_unsigned("==", mask, WORD(15)), WORD)

    return types.int64(vector), generate_code


@intrinsic
def rescale_partial(_: Any, vector: Any, mask: Any) -> Any:
    """Scale up the components in `mask`. Returns the vector, and the increment of its packed scalers."""
    result = types.Tuple([vector, types.int64])

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors, counts, double = [], WORD(0), ir.DoubleType()
        for component in range(vector.bundle_size):
            bit = builder.trunc(builder.lshr(args[1], WORD(component)), ir.IntType(1))
            factors.append(builder.select(bit, double(2.0**RESCALE_BITS), double(1.0)))
            counts = builder.or_(counts, builder.shl(builder.zext(bit, WORD), WORD(component * SCALER_BITS)))
        scales = vector.split_parts(builder, _broadcast_by_component(builder, vector, factors))
        scaled = vector.join_parts(builder, map(builder.fmul, vector.split_parts(builder, args[0]), scales))
        return context.make_tuple(builder, result, [scaled, counts])

    return result(vector, types.int64), generate_code
