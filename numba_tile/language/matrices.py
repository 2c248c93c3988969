"""Matrix products."""

from dataclasses import dataclass
from typing import Any

from ..errors import TileTypeError
from . import checks, methods
from .arithmetic import promoted
from .casts import as_tile, cast
from .core.base import Composite, TileSpec
from .core.collective import Mma
from .creation import zeros
from .dtypes import (
    FLOAT8,
    DType,
    bfloat16,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m3fnu,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int8,
    int32,
    tfloat32,
    uint8,
)
from .machine import apply, arithmetic_builtin, builtin, current_machine
from .shapes import broadcast, common_shape, reshape
from .values import Tile

# The dtypes that an accumulator may have. The product is computed in the first.
_ACCUMULATORS: dict[DType, tuple[DType, ...]] = {
    float16: (float32, float16),
    bfloat16: (float32,),
    float32: (float32,),
    tfloat32: (float32,),
    float64: (float64,),
    int8: (int32,),
    uint8: (int32,),
    **dict.fromkeys(FLOAT8, (float32, float16)),
}
# By the dtypes of an operand and of its scales, how many elements may share one scale.
_BLOCK_SIZES: dict[DType, dict[DType, tuple[int, ...]]] = {
    **{dtype: {float8_e8m0fnu: (32,)} for dtype in FLOAT8},
    float4_e2m1fn: {float8_e8m0fnu: (16, 32), float8_e5m3fnu: (16, 32), float8_e4m3fn: (16,)},
}


def _working_dtype(x: Tile, y: Tile) -> DType:
    if x.dtype is not y.dtype and {x.dtype, y.dtype} not in ({int8, uint8}, set(FLOAT8)):
        raise TileTypeError(
            "x and y must have the same dtype unless they are int8 and uint8, or both fp8,"
            f" got {x.dtype} and {y.dtype}"
        )
    if x.dtype not in _ACCUMULATORS:
        raise TileTypeError(
            f"Unsupported input dtype {x.dtype}: a matrix product takes"
            f" {', '.join(map(str, _ACCUMULATORS))}"
        )
    return _ACCUMULATORS[x.dtype][0]


def _product_shape(name: str, x: Tile, y: Tile) -> tuple[int, ...]:
    note = f"x is {x.dtype} {x.shape}, y is {y.dtype} {y.shape}"
    if not {x.ndim, y.ndim} <= {2, 3}:
        raise TileTypeError(f"{name}() needs matrices, or batches of them", note=note)
    if x.shape[-1] != y.shape[-2]:
        raise TileTypeError(
            f"{name}() needs the inner dimensions to agree, but they are"
            f" {x.shape[-1]} and {y.shape[-2]}",
            note=note,
        )
    return (*common_shape(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])


def _multiply(x: Tile, y: Tile, total: Tile, fast: bool = False) -> Tile:
    x, y = (broadcast(tile, (*total.shape[:-2], *tile.shape[-2:])) for tile in (x, y))
    if x.dtype in FLOAT8 and not fast:
        # Tensor cores keep few bits of an fp8 sum, so the running total stays out of them.
        return total + apply(Mma(), x, y, zeros(total.shape, total.dtype))
    return apply(Mma(), x, y, total)


def _check_accumulator(acc: Tile, operands: DType, shape: tuple[int, ...]) -> None:
    if acc.dtype not in _ACCUMULATORS[operands]:
        raise TileTypeError(
            f"Unsupported acc dtype {acc.dtype}: {operands} operands take"
            f" {' or '.join(map(str, _ACCUMULATORS[operands]))}"
        )
    if acc.shape != shape:
        raise TileTypeError(
            f"mma() needs `acc` to have the product's shape {shape}, but it has {acc.shape}"
        )


@builtin
def mma(x: Any, y: Any, /, acc: Any, *, use_fast_acc: bool = False) -> Tile:
    """`x @ y + acc`, in the dtype of `acc`, for matrices or batches of them.

    float16 and fp8 operands take a float32 or float16 `acc`; bfloat16, tfloat32 and float32 take
    float32; float64 takes float64; and 8-bit integers take int32. float32 operands don't use the
    tensor cores, and float64 operands use them on sm_80 and sm_90, at full precision. For fp8,
    `use_fast_acc` is faster and less exact. The operands have one dtype, except that the two fp8
    formats may be mixed, and so may int8 and uint8.
    """
    x, y, acc = as_tile(x), as_tile(y, "y"), as_tile(acc, "acc")
    working, shape = _working_dtype(x, y), _product_shape("mma", x, y)
    _check_accumulator(acc, x.dtype, shape)
    if checks.boolean(use_fast_acc, "use_fast_acc") and x.dtype not in FLOAT8:
        raise TileTypeError(f"use_fast_acc is only supported for fp8 operands, not {x.dtype}")
    return cast(_multiply(x, y, cast(acc, working), use_fast_acc), acc.dtype)


def _check_scale(name: str, tile: Tile, scale: Tile, depth_axis: int) -> None:
    if tile.dtype not in _BLOCK_SIZES:
        raise TileTypeError(f"Unsupported input dtype {tile.dtype} for mma_scaled()")
    if scale.dtype not in _BLOCK_SIZES[tile.dtype]:
        raise TileTypeError(f"Unsupported scale dtype {scale.dtype} for {tile.dtype} operands")
    axis, sizes = depth_axis % tile.ndim, _BLOCK_SIZES[tile.dtype][scale.dtype]
    before, depth, after = tile.shape[:axis], tile.shape[axis], tile.shape[axis + 1 :]
    if scale.shape not in [(*before, depth // size, *after) for size in sizes]:
        raise TileTypeError(
            f"{name}_scale shape {scale.shape} is not compatible with {name} shape {tile.shape}:"
            f" it needs a scale for every {' or '.join(map(str, sizes))} elements along axis {axis}"
        )


def _scaled(tile: Tile, scale: Tile, axis: int) -> Tile:
    """The product of an element and its scale has few enough digits for a bfloat16."""
    before, count, after = tile.shape[:axis], scale.shape[axis], tile.shape[axis + 1 :]
    blocks = reshape(cast(tile, float32), (*before, count, -1, *after))
    product = blocks * reshape(cast(scale, float32), (*before, count, 1, *after))
    return cast(reshape(product, tile.shape), bfloat16)


@dataclass(frozen=True)
class ScaledMma(Composite):
    """The operands are those of `mma_scaled`."""

    def result(self, *operands: TileSpec) -> TileSpec:
        return operands[-1]

    def expand(self, x: Tile, x_scale: Tile, y: Tile, y_scale: Tile, acc: Tile) -> Tile:
        return mma(_scaled(x, x_scale, x.ndim - 1), _scaled(y, y_scale, y.ndim - 2), acc)


@builtin
def mma_scaled(x: Any, x_scale: Any, y: Any, y_scale: Any, /, acc: Any) -> Tile:
    """Like `mma`, with each block of elements along the inner dimension times its scale.

    fp8 operands have a float8_e8m0fnu scale for every 32 elements. float4_e2m1fn operands have
    a float8_e8m0fnu or float8_e5m3fnu scale for every 16 or 32, or a float8_e4m3fn one for every
    16. `acc` is float32. The operands are scaled first, and then multiplied as bfloat16.
    """
    x, y = as_tile(x), as_tile(y, "y")
    x_scale, y_scale = as_tile(x_scale, "x_scale"), as_tile(y_scale, "y_scale")
    for names, first, second in (("x and y", x, y), ("x_scale and y_scale", x_scale, y_scale)):
        if first.dtype is not second.dtype:
            raise TileTypeError(
                f"{names} must have the same dtype, got {first.dtype} and {second.dtype}"
            )
    shape, acc = _product_shape("mma_scaled", x, y), as_tile(acc, "acc")
    _check_scale("x", x, x_scale, -1)
    _check_scale("y", y, y_scale, -2)
    _check_accumulator(acc, bfloat16, shape)
    return apply(ScaledMma(), x, x_scale, y, y_scale, acc)


@methods.register
@arithmetic_builtin
def matmul(x: Any, y: Any, /) -> Tile:
    """`x @ y`, by NumPy's rules, for up to three axes. The result has the operands' dtype."""
    x, y = promoted(x, y)
    left = reshape(x, (1, -1)) if x.ndim == 1 else x
    right = reshape(y, (-1, 1)) if y.ndim == 1 else y
    shape = _product_shape("matmul", left, right)
    product = _multiply(left, right, zeros(shape, _working_dtype(x, y)), fast=True)
    if x.dtype.bitwidth == 8:
        current_machine().warn(
            f"A matrix product of {x.dtype} gives {x.dtype}, so a result that does not fit"
            f" {'saturates' if x.dtype.is_float else 'wraps around'}. Use ct.mma(x, y, acc), with"
            f" an accumulator of {product.dtype}."
        )
    kept = (*shape[:-2], *shape[-2:-1] * (x.ndim > 1), *shape[-1:] * (y.ndim > 1))
    return cast(reshape(product, kept), x.dtype)
