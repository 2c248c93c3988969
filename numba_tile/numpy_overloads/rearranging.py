"""Functions that move or repeat the elements of one tile."""

from typing import Any

import numpy as np

from .. import language as ct
from ..language import checks
from ..language.casts import cast
from ..language.creation import positions
from ..language.dtypes import int32, int64
from ..language.machine import BadArgument
from ..language.shapes import pick
from ..language.slicing import interleave
from ..language.tables import table
from ..language.values import Tile, loosen
from .array_arguments import array_like, axes_of, one_of
from .axes import moveaxis, ravel, swapaxes, with_rank
from .joining import part, resized
from .reductions import along_or_flat, sum_
from .registry import implements, method


def picked_along(x: Tile, axis: int, index: Tile) -> Tile:
    """`x`, with the positions `index` along one axis. They are int32, in range, and have 1 axis."""
    shape = resized(x.shape, axis, *index.shape)
    indices = [positions(shape, number) for number in range(x.ndim)]
    indices[axis] = ct.reshape(index, indices[axis].shape)
    return pick(x, indices, shape)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Tile:
    x = array_like(m, "m")
    axes = axes_of(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if number in axes else 1) for number in range(x.ndim))]


@implements(np.flipud)
def flipud(m: Any) -> Tile:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Tile:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Tile:
    x, turns = array_like(m, "m"), checks.integer(k, "k") % 4
    if len(plane := axes_of(axes, x.ndim, "axes")) != 2:
        raise BadArgument("axes", f"Expected two axes, got {axes}")
    x = flip(x, [(), plane[1], plane, plane[0]][turns])
    return swapaxes(x, *plane) if turns % 2 else x


def _rolled(x: Tile, shift: Any, axis: int) -> Tile:
    size = x.shape[axis]
    if not checks.is_integer(checks.scalar(shift, "shift")):
        raise checks.unexpected("shift", "an integer", shift)
    if isinstance(shift := loosen(shift), Tile):
        wide = cast(shift, int64) if shift.dtype.bitwidth < 32 else shift
        index = ct.arange(size, dtype=int32) - cast(wide % size, int32)
        return picked_along(x, axis, ct.where(index < 0, index + size, index))
    if not (cut := -shift % size):
        return x
    return ct.cat((part(x, axis, slice(cut, None)), part(x, axis, slice(cut))), axis)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Tile:
    x = array_like(a)
    shifts = shift if isinstance(shift, tuple) else (shift,)
    axes = (0,) if axis is None else checks.integers(axis, "axis")
    count = max(len(shifts), len(axes))
    if not {len(shifts), len(axes)} <= {1, count}:
        raise BadArgument("shift", f"Expected one shift, or one for each of {len(axes)} axes")
    rolled = ravel(x) if axis is None else x
    for distance, number in zip(shifts * count, (axes * count)[:count]):
        rolled = _rolled(rolled, distance, checks.axis(number, rolled.ndim))
    return ct.reshape(rolled, x.shape)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tile:
    counts = checks.tile_shape(reps, "reps")
    x = with_rank(A, len(counts))
    counts = (1,) * (x.ndim - len(counts)) + counts
    spread = ct.reshape(x, interleave((1,) * x.ndim, x.shape))
    copies = ct.broadcast_to(spread, interleave(counts, x.shape))
    return ct.reshape(copies, tuple(count * size for count, size in zip(counts, x.shape)))


@method("repeat")
@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Tile:
    x, axis = along_or_flat(a, axis)
    if isinstance(loosen(repeats), Tile):
        raise BadArgument("repeats", "They decide the shape, so give a constant or a tuple of them")
    counts, size = checks.integers(repeats, "repeats"), x.shape[axis]
    if len(counts) not in (1, size) or min(counts) < 0 or not any(counts):
        raise BadArgument("repeats", f"Expected 1 or {size} counts that leave some elements")
    if len(counts) == 1:
        copies = ct.broadcast_to(ct.expand_dims(x, axis + 1), resized(x.shape, axis, size, *counts))
        return ct.reshape(copies, resized(x.shape, axis, -1))
    checks.tile_shape(sum(counts), "repeats")
    return picked_along(x, axis, table(np.arange(size, dtype=np.int32).repeat(counts)))


def _pairs(value: Any, rank: int, parameter: str) -> list[tuple[Any, Any]]:
    """A (before, after) for each axis, from anything that broadcasts to that."""

    def stretched(items: Any, count: int) -> Any:
        items = items if isinstance(items, tuple) else (items,)
        if len(items) not in (1, count):
            raise BadArgument(parameter, f"Expected one value, a pair, or {rank} pair(s)")
        return items * (count // len(items))

    is_nested = isinstance(value, tuple) and any(isinstance(item, tuple) for item in value)
    return [stretched(pair, 2) for pair in stretched(value if is_nested else (value,), rank)]


def _source_of(index: Tile, size: int, mode: str) -> Tile:
    """The position in an axis from which padding at `index` is copied."""
    if mode == "edge" or size == 1:
        return ct.minimum(ct.maximum(index, 0), size - 1)
    if mode == "wrap":
        return index % size
    period = 2 * size - 2 * (mode == "reflect")
    return ct.minimum(index % period, period - (mode == "symmetric") - index % period)


def _bordered(x: Tile, axis: int, widths: tuple[int, ...], values: tuple[Any, Any]) -> Tile:
    before, after = (
        [ct.full(resized(x.shape, axis, width), value, x.dtype)] if width else []
        for width, value in zip(widths, values)
    )
    return ct.cat((*before, x, *after), axis)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Tile:
    x = array_like(array, "array")
    widths = [checks.integers(pair, "pad_width") for pair in _pairs(pad_width, x.ndim, "pad_width")]
    if any(min(pair) < 0 for pair in widths):
        raise BadArgument("pad_width", "A width can't be negative. To crop, take a slice.")
    if one_of(mode, ("constant", "edge", "wrap", "reflect", "symmetric"), "mode") == "constant":
        values = 0 if constant_values is None else constant_values
        for axis, pair in enumerate(_pairs(values, x.ndim, "constant_values")):
            x = _bordered(x, axis, widths[axis], pair)
        return x
    if constant_values is not None:
        raise BadArgument("constant_values", f"It has no meaning in the mode {mode!r}")
    shape = checks.tile_shape(tuple(size + sum(pair) for size, pair in zip(x.shape, widths)))
    indices = [positions(shape, axis) - pair[0] for axis, pair in enumerate(widths)]
    return pick(x, [_source_of(it, size, mode) for it, size in zip(indices, x.shape)], shape)


def _as_matrices(a: Any, axis1: Any, axis2: Any) -> Tile:
    x = array_like(a)
    return moveaxis(x, axes_of((axis1, axis2), x.ndim, "axis2"), (-2, -1))


@method("diagonal")
@implements(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tile:
    x, offset = _as_matrices(a, axis1, axis2), checks.integer(offset, "offset")
    row, column = max(-offset, 0), max(offset, 0)
    length = min(x.shape[-2] - row, x.shape[-1] - column)
    if length < 1:
        raise BadArgument("offset", "That diagonal has no elements, and a tile can't be empty")
    shape = (*x.shape[:-2], length)
    *batch, along = (positions(shape, axis) for axis in range(len(shape)))
    return pick(x, [*batch, along + row, along + column], shape)


def diagonal_numbers(rows: int, columns: int) -> Tile:
    """Which diagonal each element of a matrix is on: 0 for the main one, and 1 just above it."""
    return positions((rows, columns), 1) - positions((rows, columns), 0)


@method("trace")
@implements(np.trace)
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Tile:
    x = _as_matrices(a, axis1, axis2)
    is_on_it = diagonal_numbers(*x.shape[-2:]) == checks.scalar(offset, "offset")
    return sum_(x, (-2, -1), dtype, out, where=is_on_it)
