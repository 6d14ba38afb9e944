"""Vectors for the dense kernels, in the precision of the array that they are loaded from.

A *block* occupies eight of the sixteen AVX2 registers. An index counts vectors from the start of a C-contiguous array
of any shape.
"""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from phyloem.engine.simd import (
    INDEX,
    WORD,
    Vector,
    build_load_intrinsic,
    emit_call,
    emit_data_pointer,
    emit_splat,
    intrinsic,
)
from phyloem.jit import lean_kernel

# Rows are padded with zeros to a multiple of this size.
BLOCK_BYTES = 256
_CACHE_LINE_BYTES = 64
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
# The flags of the MXCSR register that replace subnormal operands and results with zero.
_FLUSH_FLAGS = 0x8040


def get_vector_type(array_type: Any, byte_count: int = BLOCK_BYTES) -> Vector:
    return Vector(f"f{array_type.dtype.bitwidth}", 8 * byte_count // array_type.dtype.bitwidth)


@intrinsic
def get_block_width(_: Any, array: Any) -> Any:
    return types.int64(array), lambda context, builder, signature, args: WORD(get_vector_type(array).width)


@intrinsic
def load_block(_: Any, array: Any, index: Any) -> Any:
    return build_load_intrinsic(get_vector_type(array), (array,))


@intrinsic
def make_zero_block(_: Any, array: Any) -> Any:
    return get_vector_type(array)(array), lambda context, builder, signature, args: signature.return_type.part(None)


@intrinsic
def prefetch_block(_: Any, array: Any, index: Any) -> Any:
    """Start to load a block into the cache. `index` may be out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.bitcast(emit_data_pointer(context, builder, array, args[0]), cgutils.voidptr_t)
        start = builder.gep(data, [builder.mul(args[1], WORD(BLOCK_BYTES))])
        for offset in range(0, BLOCK_BYTES, _CACHE_LINE_BYTES):
            address = builder.gep(start, [WORD(offset)])
            emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INDEX(0), INDEX(3), INDEX(1))

    return types.none(array, types.intp), generate_code


@intrinsic
def load_scalar(_: Any, array: Any, index: Any) -> Any:
    """Element `index` of the flattened array, without numba's handling of negative indices."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.gep(emit_data_pointer(context, builder, array, args[0]), [args[1]]))

    return array.dtype(array, types.intp), generate_code


@intrinsic
def sum_block(_: Any, block: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, element = f"llvm.vector.reduce.fadd.{block.name}", block.part.element
        return emit_call(builder, name, element, element(-0.0), args[0], fastmath=("reassoc", "nsz"))

    return (types.float32 if block.element == "f32" else types.float64)(block), generate_code


@intrinsic
def mask_magnitudes(_: Any, block: Any, threshold: Any) -> Any:
    """An integer with one bit for each column, which is set where the magnitude exceeds `threshold`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        magnitudes = emit_call(builder, f"llvm.fabs.{block.name}", block.part, args[0])
        exceeds = builder.fcmp_ordered(">", magnitudes, emit_splat(builder, block, args[1]))
        return builder.zext(builder.bitcast(exceeds, ir.IntType(block.width)), WORD)

    return types.int64(block, types.float32 if block.element == "f32" else types.float64), generate_code


@intrinsic
def find_lowest_bit(_: Any, mask: Any) -> Any:
    """The index of the lowest set bit of a nonzero `mask`."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def _swap_flush_flags(_: Any, flags: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not _IS_X86:
            return INDEX(0)
        register = cgutils.alloca_once(builder, INDEX)
        address = builder.bitcast(register, cgutils.voidptr_t)
        emit_call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), address)
        previous = builder.load(register)
        builder.store(builder.or_(builder.and_(previous, INDEX(~_FLUSH_FLAGS)), args[0]), register)
        emit_call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), address)
        return builder.and_(previous, INDEX(_FLUSH_FLAGS))

    return types.int32(types.int32), generate_code


@lean_kernel
def _set_flush_flags(flags: int) -> int:
    return _swap_flush_flags(np.int32(flags))


@contextmanager
def flush_subnormals() -> Iterator[None]:
    """Treat subnormal numbers as zero in this thread. On many x86 processors they are a hundred times slower."""
    previous = _set_flush_flags(_FLUSH_FLAGS)
    try:
        yield
    finally:
        _set_flush_flags(previous)
