"""Explicit vectors for numba, which LLVM lowers to the CPU's registers."""

import operator
import os
from collections.abc import Callable, Iterable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

INDEX, WORD = ir.IntType(32), ir.IntType(64)
FMA_FLAGS = ("contract",)
# With AVX-512 there are 32 registers of eight doubles; with AVX2, 16 of four.
HAS_AVX512 = "+avx512f" in os.environ.get("NUMBA_CPU_FEATURES", codegen.get_host_cpu_features())
_ELEMENTS = {"f64": ir.DoubleType(), "f32": ir.FloatType(), "i64": WORD}

# Callers omit the typing context, the first argument, which numba's annotations do not express.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Allocate an uninitialised array that starts on a cache line."""
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + size].view(dtype).reshape(shape)


class Vector(types.Type):
    """With `n_parts`, a value is an array of LLVM vectors: one whose width is no power of two is slow."""

    def __init__(self, element: str, width: int, n_parts: int = 0, name: str = "") -> None:
        self.element, self.width, self.n_parts = element, width, n_parts
        super().__init__(name=name or f"v{width}{element}")

    @property
    def part(self) -> ir.VectorType:
        return ir.VectorType(_ELEMENTS[self.element], self.width // (self.n_parts or 1))

    @property
    def vector(self) -> ir.Type:
        return ir.ArrayType(self.part, self.n_parts) if self.n_parts else self.part

    def split_parts(self, builder: Any, value: Any) -> list[Any]:
        return cgutils.unpack_tuple(builder, value) if self.n_parts else [value]

    def join_parts(self, builder: Any, parts: Iterable[Any]) -> Any:
        return cgutils.pack_array(builder, list(parts)) if self.n_parts else next(iter(parts))

    def emit_addresses(self, builder: Any, data: Any, row: Any, offset: int) -> list[Any]:
        start = builder.gep(builder.gep(data, [builder.mul(row, WORD(self.width))]), [WORD(offset * self.width)])
        addresses = (builder.gep(start, [WORD(lane)]) for lane in range(0, self.width, self.part.count))
        return [builder.bitcast(address, self.part.as_pointer()) for address in addresses]


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        super().__init__(manager, vector_type, vector_type.vector)


def emit_shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(INDEX, len(order))(order))


def emit_splat(builder: Any, vector_type: Vector, value: Any) -> Any:
    part = emit_shuffle(
        builder, builder.insert_element(vector_type.part(None), value, INDEX(0)), [0] * vector_type.part.count
    )
    return vector_type.join_parts(builder, [part] * vector_type.n_parts or [part])


def emit_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def emit_load(builder: Any, vector_type: Vector, data: Any, row: Any, offset: int) -> Any:
    addresses = vector_type.emit_addresses(builder, data, row, offset)
    return vector_type.join_parts(
        builder, (builder.load(address, align=4, typ=vector_type.part) for address in addresses)
    )


def emit_store(builder: Any, vector_type: Vector, data: Any, row: Any, vectors: Iterable[Any]) -> None:
    for offset, vector in enumerate(vectors):
        addresses = vector_type.emit_addresses(builder, data, row, offset)
        for part, address in zip(vector_type.split_parts(builder, vector), addresses, strict=True):
            builder.store(part, address, align=4)


def emit_dot(builder: Any, pairs: list[tuple[Any, Any]]) -> Any:
    """A sum of products. A long one uses two accumulators, to hide the latency of multiply-add."""
    terms = [builder.fmul(*pair, flags=FMA_FLAGS) for pair in pairs]
    chains = terms[:2] if len(terms) > 4 else terms[:1]
    for index, term in enumerate(terms[len(chains) :]):
        chains[index % len(chains)] = builder.fadd(chains[index % len(chains)], term, flags=FMA_FLAGS)
    return builder.fadd(*chains) if len(chains) > 1 else chains[0]


def emit_call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def emit_horizontal_sum(builder: Any, vector: Any) -> Any:
    """The sum of a floating-point vector's lanes, in double precision."""
    double, count = ir.DoubleType(), vector.type.count
    if vector.type.element != double:
        vector = builder.fpext(vector, ir.VectorType(double, count))
    name = f"llvm.vector.reduce.fadd.v{count}f64"
    return emit_call(builder, name, double, double(-0.0), vector, fastmath=("reassoc", "nsz"))


def build_load_intrinsic(vector_type: Vector, signature: Any, count: int | None = None) -> tuple[Any, Any]:
    """An intrinsic's body, whose last arguments are an array and a row: one vector, or a tuple of `count`."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = emit_data_pointer(context, builder, signature[-1], args[-2])
        rows = [emit_load(builder, vector_type, data, args[-1], offset) for offset in range(count or 1)]
        return cgutils.pack_array(builder, rows) if count else rows[0]

    return (types.UniTuple(vector_type, count) if count else vector_type)(*signature, types.intp), generate_code


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write a vector, or a tuple of them, from vector number `row` of a C-contiguous array of any shape."""
    is_tuple = isinstance(value, types.UniTuple)
    vector_type = value.dtype if is_tuple else value

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = emit_data_pointer(context, builder, array, args[0])
        emit_store(
            builder, vector_type, data, args[1], cgutils.unpack_tuple(builder, args[2]) if is_tuple else args[2:]
        )

    return types.none(array, types.intp, value), generate_code


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    """Between two vectors of one kind, or with a number on the right."""

    @type_callable(operation)
    def infer(_: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            return left if isinstance(left, Vector) and (left == right or isinstance(right, types.Float)) else None

        return result

    @lower_builtin(operation, Vector, Vector)
    @lower_builtin(operation, Vector, types.Float)
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (vector_type, other), (left, right) = signature.args, args
        if other != vector_type:
            number = context.cast(
                builder, right, other, types.float32 if vector_type.element == "f32" else types.float64
            )
            right = emit_splat(builder, vector_type, number)
        emit = partial(getattr(builder, instruction), flags=FMA_FLAGS if instruction[0] == "f" else ())
        return vector_type.join_parts(
            builder, map(emit, vector_type.split_parts(builder, left), vector_type.split_parts(builder, right))
        )


for _operation, _instruction in {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
}.items():
    _define_operator(_operation, _instruction)
