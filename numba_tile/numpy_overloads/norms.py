"""The norms of vectors, and those of matrices that need no singular values."""

import math
from typing import Any

import numpy as np

from .. import language as ct
from ..language.casts import cast
from ..language.complex_values import ComplexTile
from ..language.machine import BadArgument
from ..language.values import Tile, is_number
from .array_arguments import array_like, axes_of, flag, implements_and_folds
from .linalg import inexact
from .operands import widened

Axes = tuple[int, ...]


def _total(x: Tile, axes: Axes) -> Tile:
    return ct.sum(x, axes, keepdims=True)


def _extreme(x: Tile, axes: Axes, sign: float) -> Tile:
    return (ct.max if sign > 0 else ct.min)(x, axes, keepdims=True, propagate_nan=True)


def _squared_size(x: Tile) -> Tile:
    return x.real * x.real + x.imag * x.imag if isinstance(x, ComplexTile) else x * x


def _of_vectors(x: Tile, order: Any, axes: Axes) -> Tile:
    if order is not None and not is_number(order):
        raise BadArgument("ord", f"Expected a constant number for a vector's norm, got {order!r}")
    if order in (None, 2):
        return ct.sqrt(_total(_squared_size(x), axes))
    sizes = ct.abs(x)
    if math.isinf(order):
        return _extreme(sizes, axes, order)
    if order == 0:
        return _total(cast(sizes != 0, sizes.dtype), axes)
    return _total(sizes, axes) if order == 1 else _total(sizes**order, axes) ** (1 / order)


def _of_matrices(x: Tile, order: Any, axes: Axes) -> Tile:
    if isinstance(order, Tile) or order not in (None, "fro", "f", 1, -1, math.inf, -math.inf):
        raise BadArgument(
            "ord",
            f"Expected 'fro', 1, -1, inf or -inf for a matrix's norm, got {order!r}. Those of"
            " order 2, -2 and 'nuc' need singular values, which a tile can't find.",
        )
    if not is_number(order):
        return _of_vectors(x, 2, axes)
    summed, compared = axes[::-1] if math.isinf(order) else axes
    return _extreme(_total(ct.abs(x), (summed,)), (compared,), order)


def _norm(kind: Any, x: Tile, order: Any, axes: Axes, keepdims: Any) -> Tile:
    x = inexact(x)
    found = cast(kind(widened(x), order, axes), x.dtype.part)
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return found if flag(keepdims, "keepdims") else ct.reshape(found, kept)


@implements_and_folds(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Tile:
    x = array_like(x, "x")
    axes = axes_of(axis, x.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise BadArgument("axis", f"A norm is over one axis or two, not {len(axes)}")
    return _norm(_of_matrices if len(axes) == 2 else _of_vectors, x, ord, axes, keepdims)


@implements_and_folds(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Tile:
    x = array_like(x, "x")
    return _norm(_of_vectors, x, ord, axes_of(axis, x.ndim), keepdims)


@implements_and_folds(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Tile:
    return norm(x, ord, (-2, -1), keepdims)
