"""`np.linalg`'s products, and its other names for NumPy's functions, which use the last axes."""

from typing import Any

import numpy as np

from .. import language as ct
from ..language import checks
from ..language.complex_numbers import conjugate
from ..language.machine import BadArgument
from ..language.values import Tile
from . import axes, products, rearranging
from .array_arguments import alike, array_like
from .linalg import identity_like, inv, square
from .registry import implements

implements(np.linalg.matrix_transpose)(axes.matrix_transpose)


@implements(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Tile:
    return products.matmul(x1, x2)


@implements(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Tile:
    return products.vecdot(conjugate(array_like(x1, "x1")), x2, axis=axis)


@implements(np.linalg.tensordot)
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Tile:
    return products.tensordot(x1, x2, axes)


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Tile:
    x, y = alike(x1, x2)
    for name, tile in (("x1", x), ("x2", y)):
        if tile.ndim != 1:
            raise BadArgument(name, f"Expected one axis, got {tile.ndim}. np.outer() takes any.")
    return products.outer(x, y)


@implements(np.linalg.diagonal)
def diagonal(x: Any, /, *, offset: Any = 0) -> Tile:
    return rearranging.diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Tile:
    return rearranging.trace(x, offset, -2, -1, dtype)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Tile:
    """`n` is a constant. If it is negative, a singular matrix gives infinities or NaNs."""
    x, n = square(array_like(a)), checks.integer(n, "n")
    if n == 0:
        return identity_like(x)
    x, n = inv(x) if n < 0 else x, abs(n)
    power = x
    for digit in f"{n:b}"[1:]:
        power = matmul(power, power)
        power = matmul(power, x) if digit == "1" else power
    return power


def _components(x: Tile, axis: Any, parameter: str) -> list[Tile]:
    x = axes.moveaxis(x, checks.axis(axis, x.ndim, parameter), -1)
    if x.shape[-1] != 3:
        raise BadArgument(
            parameter,
            f"Expected vectors of 3 elements, got {x.shape[-1]}."
            " In a plane, write a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0].",
        )
    return [x[..., i : i + 1] for i in range(3)]


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Tile:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = alike(a, b)
    if x.dtype is ct.bool_:
        raise BadArgument("a", "Bools can't be subtracted. Cast them with astype().")
    u, v = _components(x, axisa, "a"), _components(y, axisb, "b")
    normal = ct.cat(tuple(u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))), -1)
    return axes.moveaxis(normal, -1, axisc) if normal.ndim > 1 else normal


@implements(np.linalg.cross)
def linalg_cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> Tile:
    return cross(x1, x2, axis=axis)
