"""Sorting, searching, and taking elements by their positions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import language as ct
from ..language.casts import cast
from ..language.creation import positions
from ..language.dtypes import bool_, int32, int64
from ..language.machine import BadArgument
from ..language.shapes import pick
from ..language.values import Tile
from .array_arguments import alike, array_like, flag, one_of
from .axes import ravel
from .joining import part, unstack
from .reductions import along_or_flat
from .registry import implements, method
from .ufuncs import refuse_out

# Up to this many candidates, comparing with each is cheaper than sorting and searching them.
_MOST_COMPARED = 16


def _with_sort_options(arrange: Callable[..., Tile]) -> Callable[..., Tile]:
    """Every `kind` gets the one sort that there is, which is stable."""

    def arranged(
        a: Any,
        axis: Any = -1,
        kind: Any = None,
        order: Any = None,
        *,
        stable: Any = None,
        descending: Any = None,
    ) -> Tile:
        one_of(kind, (None, "quicksort", "mergesort", "heapsort", "stable"), "kind")
        one_of(order, (None,), "order")
        one_of(stable, (None, False, True), "stable")
        descending = bool(one_of(descending, (None, False, True), "descending"))
        return arrange(*along_or_flat(a, axis), descending=descending)

    return arranged


def _sorting_order(x: Tile, axis: int, descending: bool) -> Tile:
    return cast(ct.argsort(x, axis, descending=descending), int64)


implements(np.sort)(_with_sort_options(ct.sort))
method("argsort")(implements(np.argsort)(_with_sort_options(_sorting_order)))


def _integers(indices: Any) -> Tile:
    index = array_like(indices, "indices")
    if not (index.dtype.is_integer or index.dtype is bool_):
        raise BadArgument("indices", f"Expected integers, got {index.dtype}")
    return cast(index, int32) if index.dtype.bitwidth < 32 else index


@method("take")
@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Tile:
    """A GPU can't raise, so there an index that is out of range takes the nearest element."""
    refuse_out(out)
    (x, axis), index = along_or_flat(a, axis), _integers(indices)
    if one_of(mode, ("raise", "wrap", "clip"), "mode") == "wrap":
        index = index % x.shape[axis]
    if mode == "clip":
        index = ct.minimum(ct.maximum(index, 0), x.shape[axis] - 1)
    return part(x, axis, index)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tile:
    (x, axis), index = along_or_flat(arr, axis), _integers(indices)
    if index.ndim != x.ndim:
        raise BadArgument("indices", f"Expected {x.ndim} axes, got the shape {index.shape}")
    return x[tuple(index if it == axis else positions(x.shape, it) for it in range(x.ndim))]


def vector(value: Any, parameter: str) -> Tile:
    x = array_like(value, parameter)
    if x.ndim != 1:
        raise BadArgument(parameter, f"Expected one axis, got the shape {x.shape}. Use .ravel().")
    return x


def _sorts_before(x: Tile, y: Tile) -> Tile:
    return (x < y) | ((y != y) & (x == x)) if x.dtype.is_float else x < y


def _at(table: Tile, index: Tile) -> Tile:
    """Past the end of the table, it is the last element."""
    return pick(table, [ct.minimum(index, table.shape[0] - 1)], index.shape)


def count_before(table: Tile, values: Tile, side: str) -> Tile:
    """Where each value would go in a sorted table of its dtype, by binary search, as an int32."""
    (size,), count = table.shape, ct.zeros(values.shape, int32)
    for bit in reversed(range(size.bit_length())):
        probe = _at(table, count + (2**bit - 1))
        passes = _sorts_before(probe, values) if side == "left" else ~_sorts_before(values, probe)
        count = ct.where(passes, count + 2**bit, count)
    return ct.minimum(count, size)


@method("searchsorted")
@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Tile:
    table, values = alike(vector(a, "a"), v)
    table = table if sorter is None else take(table, vector(sorter, "sorter"))
    return cast(count_before(table, values, one_of(side, ("left", "right"), "side")), int64)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Tile:
    edges, values = alike(vector(bins, "bins"), x)
    falls = edges[0] > edges[-1]
    rising = ct.where(falls, edges[::-1], edges)
    count = count_before(rising, values, "left" if flag(right, "right") else "right")
    return cast(ct.where(falls, edges.shape[0] - count, count), int64)


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Tile:
    x, candidates = alike(element, ravel(test_elements))
    if candidates.shape[0] <= _MOST_COMPARED:
        found = functools.reduce(ct.bitwise_or, (x == each for each in unstack(candidates)))
    else:
        table = ct.sort(candidates)
        found = _at(table, count_before(table, x, "left")) == x
    return ~found if flag(invert, "invert") else found
