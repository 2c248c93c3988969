"""Joining tiles and cutting them up. Both are slices and `cat`, which the compiler makes cheap."""

import itertools
from typing import Any

import numpy as np

from .. import language as ct
from ..language import checks
from ..language.casts import cast
from ..language.dtypes import bool_
from ..language.machine import BadArgument
from ..language.values import Tile
from .array_arguments import alike, array_like
from .axes import ravel, transpose, with_depth, with_rank
from .operands import as_dtype
from .registry import implements
from .ufuncs import refuse_out


def part(x: Tile, axis: int, index: Any) -> Tile:
    """`x[index]`, along any axis."""
    return x[(*[slice(None)] * axis, index)]


def resized(shape: tuple[int, ...], axis: int, *sizes: int) -> tuple[int, ...]:
    """`shape`, with `sizes` in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _members(arrays: Any) -> list[Tile]:
    """A tile counts as the sequence of its rows."""
    members = arrays if isinstance(arrays, tuple) else unstack(arrays)
    if not members:
        raise BadArgument("arrays", "Expected at least one tile")
    return [array_like(member, "arrays") for member in members]


@implements(np.concatenate)  # `np.concat` is the same function.
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Tile:
    refuse_out(out)
    tiles = _members(arrays)
    tiles = alike(*tiles) if dtype is None else [cast(tile, as_dtype(dtype)) for tile in tiles]
    return ct.cat(tuple(map(ravel, tiles)), 0) if axis is None else ct.cat(tuple(tiles), axis)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Tile:
    return concatenate((arr, values), axis)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Tile:
    tiles = tuple(ct.expand_dims(tile, axis) for tile in _members(arrays))
    return concatenate(tiles, axis, out, dtype=dtype)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Tile:
    tiles = tuple(with_rank(tile, 1) for tile in _members(tup))
    return concatenate(tiles, min(tiles[0].ndim - 1, 1), dtype=dtype)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Tile:
    return concatenate(tuple(with_rank(tile, 2) for tile in _members(tup)), 0, dtype=dtype)


@implements(np.dstack)
def dstack(tup: Any) -> Tile:
    return concatenate(tuple(map(with_depth, _members(tup))), 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Tile:
    columns = (x if x.ndim > 1 else transpose(with_rank(x, 2)) for x in _members(tup))
    return concatenate(tuple(columns), 1)


def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Tile, ...]:
    x = array_like(x, "x")
    axis = checks.axis(axis, x.ndim)
    return tuple(part(x, axis, index) for index in range(x.shape[axis]))


if hasattr(np, "unstack"):  # It is new in NumPy 2.1.
    implements(np.unstack)(unstack)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> tuple[Tile, ...]:
    x = array_like(ary, "ary")
    axis = checks.axis(axis, x.ndim)
    cuts = checks.integers(indices_or_sections, "indices_or_sections")
    if not isinstance(indices_or_sections, tuple):
        (count,) = checks.tile_shape(cuts, "indices_or_sections")
        length, longer = divmod(x.shape[axis], count)
        cuts = tuple(i * length + min(i, longer) for i in range(1, count))
    return tuple(part(x, axis, slice(*ends)) for ends in itertools.pairwise((None, *cuts, None)))


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> tuple[Tile, ...]:
    pieces = array_split(ary, indices_or_sections, axis)
    if not isinstance(indices_or_sections, tuple) and pieces[0].shape != pieces[-1].shape:
        raise BadArgument("indices_or_sections", "The pieces are unequal. Use np.array_split().")
    return pieces


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> tuple[Tile, ...]:
    return split(ary, indices_or_sections, int(array_like(ary, "ary").ndim > 1))


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> tuple[Tile, ...]:
    if array_like(ary, "ary").ndim < 2:
        raise BadArgument("ary", "Expected two axes or more. Use np.split().")
    return split(ary, indices_or_sections, 0)


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Tile:
    x, n = array_like(a), checks.integer(n, "n")
    if n < 0:
        raise BadArgument("n", f"Expected an order of 0 or more, got {n}")
    if n == 0:
        return x
    axis = checks.axis(axis, x.ndim)
    pieces = [array_like(piece) for piece in (prepend, x, append) if piece is not None]
    border = resized(x.shape, axis, 1)
    x = concatenate(tuple(it if it.ndim else ct.broadcast_to(it, border) for it in pieces), axis)
    subtract = ct.not_equal if x.dtype is bool_ else ct.sub
    for _ in range(n):
        x = subtract(part(x, axis, slice(1, None)), part(x, axis, slice(None, -1)))
    return x
