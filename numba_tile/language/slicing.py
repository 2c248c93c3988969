"""`tile[...]`, with NumPy's meaning."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import TileTypeError
from . import checks, methods
from .arithmetic import maximum, minimum, where
from .casts import as_tile, cast, from_bits, to_bits
from .core.base import Composite, Shape, TileSpec, padded
from .creation import arange, positions
from .dtypes import int32
from .indexed_access import gather
from .machine import apply, builtin
from .python_floats import apply_unrounded_too
from .reductions import join_bits
from .shapes import broadcast, pick, reshape
from .subscripts import Span, Subscript, position
from .tables import in_memory, is_table, table
from .values import Tile, loosen


@dataclass(frozen=True)
class Slice(Composite):
    """Along each axis, position `i` of the result is position `start + i * step` of the operand.

    Where that is outside the operand, the element is undefined. Only `cat` makes such slices.
    """

    starts: Shape
    steps: Shape
    shape: Shape

    def result(self, tile: TileSpec) -> TileSpec:
        return TileSpec(tile.dtype, self.shape)

    def has_lowering(self, tile: TileSpec) -> bool:
        """An aligned slice only fixes some bits of a position, which a layout can express.

        Of 16 elements, `[8:]` fixes the highest bit and `[1::2]` the lowest.
        """
        return all(map(_is_aligned, self.starts, self.steps, padded(self.shape), tile.shape))

    def expand(self, tile: Tile) -> Tile:
        indices = []
        for axis, (start, step, size) in enumerate(zip(self.starts, self.steps, tile.shape)):
            index = start + step * positions(self.shape, axis)
            is_inside = 0 <= start < size and 0 <= start + step * (self.shape[axis] - 1) < size
            indices.append(index if is_inside else minimum(maximum(index, 0), size - 1))
        return pick(tile, indices, self.shape)


def _is_aligned(start: int, step: int, count: int, size: int) -> bool:
    varying = (count - 1) * step
    takes_whole_bits = count == 1 or (step > 0 and step.bit_count() == 1 and not start & varying)
    return takes_whole_bits and 0 <= start < size and start + varying < padded((size,))[0]


@dataclass(frozen=True)
class Extract(Composite):
    """One of a tile's equal pieces, by an int32 index for each axis. Out of range, it is zeros."""

    shape: Shape
    in_range: bool = field(default=False, repr=False)  # a promise about the indices

    def result(self, tile: TileSpec, *index: TileSpec) -> TileSpec:
        return TileSpec(tile.dtype, self.shape)

    def expand(self, tile: Tile, *index: Tile) -> Tile:
        pieces, chosen = choose_piece(to_bits(tile), index, self.shape)
        # Every other piece becomes zero bits, so the sum of all of them is the chosen one.
        found = join_bits(where(chosen, pieces, 0), tuple(range(0, pieces.ndim, 2)))
        return from_bits(reshape(found, self.shape), tile.dtype)


def interleave(first: Sequence[int], second: Sequence[int]) -> Shape:
    return tuple(size for pair in zip(first, second) for size in pair)


def choose_piece(tile: Tile, index: Sequence[Any], piece: Shape) -> tuple[Tile, Any]:
    """`tile` with each axis split into (which piece, where in it), and a mask of one piece."""
    counts = [size // part for size, part in zip(tile.shape, piece)]
    chosen: Any = True
    for axis, (count, wanted) in enumerate(zip(counts, index)):
        matches = arange(count, dtype=int32) == cast(wanted, int32)
        chosen = chosen & reshape(matches, (count,) + (1,) * (2 * (tile.ndim - axis) - 1))
    return reshape(tile, interleave(counts, piece)), chosen


def take(tile: Tile, chosen: list[range | Tile]) -> Tile:
    """Takes, along each axis, a range of constant positions or one that is a scalar."""
    piece = tuple(size if isinstance(it, range) else 1 for it, size in zip(chosen, tile.shape))
    if piece != tile.shape:
        index = [as_tile(0) if isinstance(part, range) else part for part in chosen]
        tile = apply_unrounded_too(Extract(piece, in_range=True), tile, *index)
    ranges = [part if isinstance(part, range) else range(1) for part in chosen]
    if ranges == list(map(range, tile.shape)):
        return tile
    steps = tuple(part.step if len(part) > 1 else 1 for part in ranges)
    return apply(Slice(tuple(part.start for part in ranges), steps, tuple(map(len, ranges))), tile)


def _chosen(item: Any, axis: int, size: int) -> range | Tile:
    """The positions that `item` takes along an axis: a range of constants, or a tile of them."""
    if isinstance(item, slice):
        return _sliced(item, axis, size)
    found = position(item, axis, size)
    if not isinstance(item, Tile):
        return range(loosen(found), loosen(found) + 1)
    return found if is_table(found) else cast(minimum(maximum(found, 0), size - 1), int32)


def _sliced(item: slice, axis: int, size: int) -> range:
    for bound in (item.start, item.stop, item.step):
        if bound is not None and (isinstance(bound, Tile) or not checks.is_integer(bound)):
            raise TileTypeError(
                "A slice's start, stop and step must be integer constants, since they decide the"
                " tile's shape. For a piece at a run-time position, use extract()."
            )
    if not range(size)[item]:
        raise TileTypeError(f"The slice takes nothing from axis {axis}, and a tile can't be empty")
    return range(size)[item]


@methods.register
@builtin
def subscript(tile: Tile, index: Any) -> Tile:
    given = Subscript(index, tile.ndim, "a tile")
    chosen = [_chosen(item, axis, tile.shape[axis]) for axis, item in enumerate(given.by_axis)]
    if is_table(tile) and all(isinstance(it, range) or is_table(it) for it in chosen):
        items = index if isinstance(index, tuple) else (index,)
        on_host = tuple(it.handle.array if is_table(it) else loosen(it) for it in items)
        return table(np.asarray(tile.handle.array[on_host]))
    if given.has_tiles or is_table(tile):
        return _picked(tile, given, chosen)
    taken = take(tile, chosen)
    sizes, shape = iter(taken.shape), []
    for item in given.items:
        size = 1 if item is None else next(sizes)
        shape += [size] * (item is None or isinstance(item, slice))
    return reshape(taken, tuple(shape))


def _picked(tile: Tile, given: Subscript, chosen: list[range | Tile]) -> Tile:
    """Each element has an index of its own. A table stays in memory, and is gathered from."""

    def as_span(item: Any, part: range | Tile) -> Any:
        if not isinstance(part, range):
            return part
        return Span(part.start, part.step, len(part)) if isinstance(item, slice) else part.start

    indices, shape = given.coordinates(list(map(as_span, given.by_axis, chosen)))
    if is_table(tile):
        every = tuple(broadcast(index, shape) for index in indices)
        return gather(in_memory(tile), every, check_bounds=False)
    return pick(tile, indices, shape)
