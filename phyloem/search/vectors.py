"""SIMD intrinsics of the search: 16 columns of single-precision likelihoods, or 512 columns of parsimony bits."""

from typing import Any

from llvmlite import ir
from numba import types

from phyloem.engine.simd import (
    INDEX,
    WORD,
    Vector,
    build_load_intrinsic,
    emit_call,
    emit_horizontal_sum,
    emit_maximum,
    emit_splat,
    intrinsic,
)

WIDTH, WORDS = 16, 8
SINGLES, DOUBLES, BITS = Vector("f32", WIDTH), Vector("f64", WIDTH), Vector("i64", WORDS)
_VECTOR_TYPES = {types.float32: SINGLES, types.float64: DOUBLES, types.uint64: BITS}
_INTEGERS = ir.VectorType(INDEX, WIDTH)
_MANTISSA_BITS, _BIAS = _INTEGERS([23] * WIDTH), _INTEGERS([127] * WIDTH)


@intrinsic
def load_vector(_: Any, array: Any, row: Any) -> Any:
    return build_load_intrinsic(_VECTOR_TYPES[array.dtype], (array,))


@intrinsic
def broadcast_scalar(_: Any, value: Any) -> Any:
    return SINGLES(types.float32), lambda _, builder, __, args: emit_splat(builder, SINGLES, args[0])


@intrinsic
def create_zero_bits(_: Any) -> Any:
    return BITS(), lambda *_: BITS.vector(None)


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """The sum of all lanes."""
    return types.float64(vector), lambda _, builder, __, args: emit_horizontal_sum(builder, args[0])


@intrinsic
def select_maximum(_: Any, left: Any, right: Any) -> Any:
    return left(left, right), lambda _, builder, __, args: emit_maximum(builder, *args)


@intrinsic
def convert_to_double(_: Any, vector: Any) -> Any:
    return DOUBLES(vector), lambda _, builder, __, args: builder.fpext(args[0], DOUBLES.vector)


@intrinsic
def round_to_integer(_: Any, vector: Any) -> Any:
    name = f"llvm.rint.v{WIDTH}f32"
    return vector(vector), lambda _, builder, __, args: emit_call(builder, name, SINGLES.vector, args[0])


@intrinsic
def extract_exponent(_: Any, vector: Any) -> Any:
    """floor(log2(x)) for positive x."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.lshr(builder.bitcast(args[0], _INTEGERS), _MANTISSA_BITS)
        return builder.sitofp(builder.sub(biased, _BIAS), SINGLES.vector)

    return vector(vector), generate_code


@intrinsic
def compute_exp2(_: Any, vector: Any) -> Any:
    """2**x for integer-valued x up to 127; zero for x <= -127."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        clipped = emit_maximum(builder, args[0], SINGLES.vector([-127.0] * WIDTH))
        biased = builder.add(builder.fptosi(clipped, _INTEGERS), _BIAS)
        return builder.bitcast(builder.shl(biased, _MANTISSA_BITS), SINGLES.vector)

    return vector(vector), generate_code


@intrinsic
def compute_inverse_scale(_: Any, vector: Any) -> Any:
    """2**-extract_exponent(x), for x from 2**-126 to 2**126."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        exponent_field = builder.and_(builder.bitcast(args[0], _INTEGERS), _INTEGERS([255 << 23] * WIDTH))
        return builder.bitcast(builder.sub(_INTEGERS([254 << 23] * WIDTH), exponent_field), SINGLES.vector)

    return vector(vector), generate_code


@intrinsic
def clear_bits(_: Any, bits: Any, removed: Any) -> Any:
    ones = BITS.vector([-1] * WORDS)
    return bits(bits, removed), lambda _, builder, __, args: builder.and_(args[0], builder.xor(args[1], ones))


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counts = emit_call(builder, f"llvm.ctpop.v{WORDS}i64", BITS.vector, args[0])
        return emit_call(builder, f"llvm.vector.reduce.add.v{WORDS}i64", WORD, counts)

    return types.int64(bits), generate_code
