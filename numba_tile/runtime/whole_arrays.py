"""Clears an array, or converts it into another, whatever their strides."""

import math
from typing import Any

from .. import language as ct
from ..arguments.foreign_arrays import ArrayView, repeats_elements
from .gradient_memory import bytes_of, outermost_first
from .kernel import kernel
from .replays import Erase, Place, PreparedLaunch

_TILE_ELEMENTS = 2048

Placed = tuple[Place, ArrayView]  # an array with some elements, and where a later launch finds it


@kernel
def convert(
    source: ct.IndexedWithInt64,
    target: ct.IndexedWithInt64,
    TILE: ct.Constant[Any],
    ADDS: ct.Constant[bool],
    ATOMICALLY: ct.Constant[bool],
) -> None:
    """With None for a source, it writes zeros."""
    number: Any = ct.bid(0)
    index: tuple[Any, ...] = ()
    for axis in ct.static_iter(reversed(range(target.ndim))):
        count = ct.num_tiles(target, axis, TILE)
        number, index = number // count, (ct.int32(number % count), *index)
    tile = ct.zeros(TILE, target.dtype) if source is None else ct.load(source, index, TILE)
    if ADDS and ATOMICALLY:
        target.tiled_view(TILE).atomic_store_add(index, tile.astype(target.dtype))
    else:
        tile = tile + ct.load(target, index, TILE) if ADDS else tile
        ct.store(target, index, tile.astype(target.dtype))


def transfer(source: Placed | None, target: Placed, adds: bool) -> PreparedLaunch:
    *sources, array = _with_fewest_axes([each[1] for each in (source, target) if each])
    room, tile = _TILE_ELEMENTS, list[int]()
    for size in reversed(array.shape):
        tile.insert(0, min(room, 1 << (size - 1).bit_length()) if len(array.shape) > 1 else room)
        room //= tile[0]
    grid = math.prod(map(ct.cdiv, array.shape, tile)), 1, 1
    args = sources[0] if sources else None, array, tuple(tile), adds, repeats_elements(array)
    return PreparedLaunch(convert, grid, args, [source and source[0], target[0], None, None, None])


def clear(target: Placed) -> Erase | PreparedLaunch:
    place, array = target
    size = math.prod(array.shape) * array.dtype.itemsize
    if bytes_of(array) != size or repeats_elements(array):
        return transfer(None, target, adds=False)
    return Erase(place, array.byte_range[0] - array.address, size)


def _with_fewest_axes(arrays: list[ArrayView]) -> list[ArrayView]:
    """The same elements, in the last array's order in memory, with adjacent axes joined."""
    shape, strides = [1], [(1,) * len(arrays)]
    for axis in reversed(outermost_first(arrays[-1])):
        size, own = arrays[-1].shape[axis], tuple(array.strides[axis] for array in arrays)
        if own == tuple(stride * shape[0] for stride in strides[0]):
            shape[0] *= size
        elif shape[0] == 1:
            shape[0], strides[0] = size, own
        elif size > 1:
            shape, strides = [size, *shape], [own, *strides]
    return [a._replace(shape=tuple(shape), strides=own) for a, own in zip(arrays, zip(*strides))]
