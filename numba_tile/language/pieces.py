"""Cutting tiles into equal pieces, and joining tiles."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import TileTypeError
from . import checks, methods
from .arithmetic import where
from .casts import as_tile, cast, cast_implicitly
from .core.base import Composite, Shape, TileSpec, padded
from .creation import positions
from .dtypes import int32
from .machine import apply, builtin
from .shapes import broadcast, reshape
from .slicing import Extract, Slice, choose_piece, interleave, take
from .values import Tile, is_number, loosen


def _checked_index(tile: Tile, index: Any, piece: Shape) -> list[Any]:
    index = index if isinstance(index, tuple) else (index,)
    if len(index) != tile.ndim:
        raise TileTypeError(f"Index size {len(index)} does not match the tile rank {tile.ndim}")
    if len(piece) != tile.ndim:
        raise TileTypeError(f"Piece rank {len(piece)} does not match the tile rank {tile.ndim}")
    if any(size % part for size, part in zip(tile.shape, piece)):
        raise TileTypeError(f"Shape {tile.shape} is not divisible by {piece}")
    counts = [size // part for size, part in zip(tile.shape, piece)]
    for axis, (count, position) in enumerate(zip(counts, index)):
        if not checks.is_integer(checks.scalar(position, "index")):
            raise checks.unexpected("index", "an integer", position)
        if is_number(loosen(position)) and not 0 <= loosen(position) < count:
            raise TileTypeError(
                f"Index {loosen(position)} is out of bounds for the {count}"
                f" piece(s) along axis {axis}"
            )
    return list(map(loosen, index))


@methods.register
@builtin
def extract(x: Any, /, index: Any, shape: Any) -> Tile:
    """The piece at `index`, when `x` is cut into pieces of `shape`."""
    x, shape = as_tile(x), checks.tile_shape(shape)
    piece = shape or (1,) * x.ndim
    index = _checked_index(x, index, piece)
    if all(map(is_number, index)):
        return reshape(take(x, [range(i * n, i * n + n) for i, n in zip(index, piece)]), shape)
    return reshape(apply(Extract(piece), x, *(cast(i, int32) for i in index)), shape)


@methods.register
@builtin
def insert(x: Any, /, index: Any, value: Any) -> Tile:
    """A copy of `x` with `value` in place of the piece at `index`. The inverse of `extract`."""
    x = as_tile(x)
    if isinstance(value, Tile) and value.dtype is not x.dtype:
        raise TileTypeError(f"Cannot insert a tile of dtype {value.dtype} into one of {x.dtype}")
    value = cast_implicitly(value, x.dtype, "value")
    piece = value.shape or (1,) * x.ndim
    pieces, chosen = choose_piece(x, _checked_index(x, index, piece), piece)
    spread = reshape(value, interleave((1,) * x.ndim, piece))
    return reshape(where(chosen, spread, pieces), x.shape)


@dataclass(frozen=True)
class Concatenate(Composite):
    axis: int

    def result(self, *tiles: TileSpec) -> TileSpec:
        shape = list(tiles[0].shape)
        shape[self.axis] = self.starts([tile.shape for tile in tiles])[-1]
        return TileSpec(tiles[0].dtype, tuple(shape))

    def starts(self, shapes: Sequence[Shape]) -> list[int]:
        """Where each operand starts along the axis, and then where the last one ends."""
        return [0, *itertools.accumulate(shape[self.axis] for shape in shapes)]

    def has_lowering(self, *tiles: TileSpec) -> bool:
        """It is lowered directly if each operand is an aligned slice of the result."""
        shapes = [tile.shape for tile in tiles]
        pairs = zip(self.starts(shapes), shapes)
        return all(start % padded(shape)[self.axis] == 0 for start, shape in pairs)

    def expand(self, *tiles: Tile) -> Tile:
        """Shifts each operand to its place in the result, and selects by position."""
        shape = self.result(*(tile.spec for tile in tiles)).shape
        starts = self.starts([tile.shape for tile in tiles])
        joined = self._shifted(tiles[0], 0, shape)
        for tile, start in zip(tiles[1:], starts[1:]):
            is_earlier = positions(shape, self.axis) < start
            joined = where(is_earlier, joined, self._shifted(tile, start, shape))
        return joined

    def _shifted(self, tile: Tile, start: int, shape: Shape) -> Tile:
        if tile.shape[self.axis] == 1:
            return broadcast(tile, shape)
        starts = tuple(-start * (axis == self.axis) for axis in range(len(shape)))
        return apply(Slice(starts, (1,) * len(shape), shape), tile)


@builtin
def cat(tiles: Any, /, axis: int) -> Tile:
    """Joins a tuple of tiles along `axis`. Their other sizes must agree."""
    if not isinstance(tiles, tuple) or not tiles:
        raise checks.unexpected("tiles", "a tuple of tiles", tiles)
    first, *others = (as_tile(tile, "tiles") for tile in tiles)
    axis = checks.axis(axis, first.ndim)
    for other in others:
        if first.dtype is not other.dtype:
            raise TileTypeError(f"Expected tiles to have the same dtype: {first} and {other}")
        if first.ndim != other.ndim:
            raise TileTypeError(f"Expected tiles to have the same rank: {first} and {other}")
        if any(first.shape[i] != other.shape[i] for i in range(first.ndim) if i != axis):
            raise TileTypeError(
                "Expected tiles to have the same shape for non axis dimensions:"
                f" {first} and {other}"
            )
    checks.tile_shape(Concatenate(axis).result(*(t.spec for t in (first, *others))).shape, "tiles")
    return apply(Concatenate(axis), first, *others) if others else first
