"""A register-blocked matrix product for the kernels. At these sizes BLAS spends a third of its time on packing."""

from typing import Any

from numpy.typing import NDArray

from phyloem.engine.dense_blocks import get_vector_type, load_scalar
from phyloem.engine.simd import build_load_intrinsic, intrinsic, store
from phyloem.jit import lean_subroutine

_TILE_BYTES = 64


@intrinsic
def _load_tile(_: Any, array: Any, index: Any) -> Any:
    return build_load_intrinsic(get_vector_type(array, _TILE_BYTES), (array,))


@intrinsic
def _make_zero_tile(_: Any, array: Any) -> Any:
    tile = get_vector_type(array, _TILE_BYTES)
    return tile(array), lambda context, builder, signature, args: tile.part(None)


@lean_subroutine
def multiply_matrices(left: NDArray, right: NDArray, product: NDArray) -> None:
    """Set `product` to ``left[:, : len(right)] @ right``.

    All arrays are C-contiguous. Six rows of `_TILE_BYTES` occupy twelve of the sixteen AVX2 registers.
    """
    last_row, tile_count = len(product) - 1, product.strides[0] // _TILE_BYTES
    row_stride = left.shape[1]
    for row0 in range(0, last_row + 1, 6):
        # Indices past the end repeat the last row.
        row1, row2, row3 = min(row0 + 1, last_row), min(row0 + 2, last_row), min(row0 + 3, last_row)
        row4, row5 = min(row0 + 4, last_row), min(row0 + 5, last_row)
        for tile in range(tile_count):
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = _make_zero_tile(right)
            for term in range(len(right)):
                factor = _load_tile(right, term * tile_count + tile)
                sum0 = sum0 + factor * load_scalar(left, term + row0 * row_stride)
                sum1 = sum1 + factor * load_scalar(left, term + row1 * row_stride)
                sum2 = sum2 + factor * load_scalar(left, term + row2 * row_stride)
                sum3 = sum3 + factor * load_scalar(left, term + row3 * row_stride)
                sum4 = sum4 + factor * load_scalar(left, term + row4 * row_stride)
                sum5 = sum5 + factor * load_scalar(left, term + row5 * row_stride)
            store(product, row0 * tile_count + tile, sum0)
            store(product, row1 * tile_count + tile, sum1)
            store(product, row2 * tile_count + tile, sum2)
            store(product, row3 * tile_count + tile, sum3)
            store(product, row4 * tile_count + tile, sum4)
            store(product, row5 * tile_count + tile, sum5)
