"""`np.linalg`'s solvers and factorisations, on the last two axes of a tile.

The other axes are a batch. A kernel can't raise `LinAlgError`, so each function says what it gives
in its place. NumPy works on float32 in float64, and these work on it in float32.
"""

from typing import Any

import numpy as np

from .. import language as ct
from ..language.casts import cast
from ..language.complex_numbers import conjugate
from ..language.complex_values import ComplexTile
from ..language.dtypes import bfloat16, bool_, float16, float64
from ..language.machine import BadArgument
from ..language.markers import is_differentiating, with_derivative_of
from ..language.shapes import common_shape
from ..language.values import Tile
from .array_arguments import array_like, flag, implements_and_folds
from .elimination import complete_pivots, factorise, solution, upper_cholesky_factor
from .operands import result_type
from .rearranging import diagonal_numbers
from .registry import implements, refuse

MAX_MATRIX_SIZE = 128


def inexact(x: Tile) -> Tile:
    return cast(x, float64) if x.dtype.is_integer or x.dtype is bool_ else x


def _numbers(value: Any, parameter: str) -> Tile:
    x = inexact(array_like(value, parameter))
    if x.dtype in (float16, bfloat16) or x.dtype.is_restricted:
        raise BadArgument(parameter, f"np.linalg does not take {x.dtype}. Cast it to float32.")
    return x


def square(x: Tile) -> Tile:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise BadArgument("a", f"Expected a square matrix or a batch of them, got shape {x.shape}")
    return x


def _matrices(a: Any) -> Tile:
    x = square(_numbers(a, "a"))
    if x.shape[-1] > MAX_MATRIX_SIZE:
        raise BadArgument(
            "a",
            f"A matrix of size {x.shape[-1]} is past the limit of {MAX_MATRIX_SIZE}."
            " Work on it in blocks, with matrix products between them.",
        )
    return x


def identity_like(a: Tile) -> Tile:
    return ct.broadcast_to(cast(diagonal_numbers(*a.shape[-2:]) == 0, a.dtype), a.shape)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Tile:
    """With partial pivoting. A singular matrix gives infinities or NaNs."""
    a, b = _matrices(a), _numbers(b, "b")
    right, dtype = ct.expand_dims(b, 1) if b.ndim == 1 else b, result_type(a, b)
    if right.shape[-2:-1] != a.shape[-1:]:
        raise BadArgument(
            "b",
            f"Expected shape ({a.shape[-1]},) or (..., {a.shape[-1]}, k), got {b.shape}."
            " For a batch of vectors, pass b[..., None].",
        )
    batch = common_shape(a.shape[:-2], right.shape[:-2])
    x = solution(*(ct.broadcast_to(cast(t, dtype), (*batch, *t.shape[-2:])) for t in (a, right)))
    return ct.reshape(x, x.shape[:-1]) if b.ndim == 1 else x


@implements(np.linalg.inv)
def inv(a: Any) -> Tile:
    """A singular matrix gives infinities or NaNs."""
    a = _matrices(a)
    return solution(a, identity_like(a))


def _sign_and_logarithm(pivots: Tile) -> tuple[Tile, Tile]:
    """Of the pivots' product, which could overflow on the way if it were found directly."""
    sizes = ct.abs(pivots)
    sign = ct.prod(ct.where(sizes == 0, 0, pivots / sizes), (-2, -1))
    return ct.where(sign == 0, 0, sign), ct.sum(ct.log(sizes), (-2, -1))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> tuple[Tile, Tile]:
    """A plain tuple of the sign and the logarithm. A singular matrix gives 0 and -inf."""
    return _sign_and_logarithm(factorise(_matrices(a)).pivots)


@implements_and_folds(np.linalg.det)
def det(a: Any) -> Tile:
    a = _matrices(a)
    wide = result_type(a, float64)
    sign, logarithm = _sign_and_logarithm(cast(factorise(a).pivots, wide))
    found = sign * ct.exp(logarithm)
    if is_differentiating.get():  # The logarithm has no derivative at a singular matrix.
        found = _with_derivative(found, ct.prod(cast(complete_pivots(a), wide), (-2, -1)))
    return cast(found, a.dtype)


def _with_derivative(x: Tile, like: Tile) -> Tile:
    if isinstance(x, ComplexTile) and isinstance(like, ComplexTile):
        return ComplexTile(*map(_with_derivative, (x.real, x.imag), (like.real, like.imag)))
    return with_derivative_of(lambda: like, x)


def _adjoint(a: Tile) -> Tile:
    return conjugate(ct.transpose(a, -2, -1))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Tile:
    """It reads only the triangle that it gives. That has NaNs if `a` is not positive definite."""
    a, upper = _matrices(a), flag(upper, "upper")
    mirrored = _adjoint(a)
    above, below = (a, mirrored) if upper else (mirrored, a)
    factor = upper_cholesky_factor(ct.where(diagonal_numbers(*a.shape[-2:]) >= 0, above, below))
    return factor if upper else _adjoint(factor)


_ON_THE_HOST = "Store the tile, and call torch.linalg or cupy.linalg on the array."
for _name in ("svd", "svdvals", "eig", "eigh", "eigvals", "eigvalsh", "cond", "matrix_rank"):
    refuse(getattr(np.linalg, _name), "it iterates until it converges", _ON_THE_HOST)
for _name in ("lstsq", "pinv"):
    refuse(
        getattr(np.linalg, _name),
        "it needs singular values",
        "If the columns of `a` are far from dependent, use np.linalg.solve(a.T @ a, a.T @ b).",
    )
refuse(
    np.linalg.qr,
    "only elimination is implemented",
    "Up to its rows' signs, R is np.linalg.cholesky(a.T @ a, upper=True).",
)
refuse(np.linalg.tensorsolve, "it is not implemented", "Reshape, and use np.linalg.solve().")
refuse(np.linalg.tensorinv, "it is not implemented", "Reshape, and use np.linalg.inv().")
refuse(np.linalg.multi_dot, "it is not implemented", "Write the products with `@`.")
