"""What a subscript means in NumPy, for tiles and arrays alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import TileTypeError
from . import checks
from .arithmetic import where
from .casts import as_tile
from .core.base import Composite, Shape, TileSpec
from .core.effects import Assert
from .creation import positions
from .dtypes import bool_, int64
from .machine import apply
from .shapes import common_shape, reshape
from .tables import is_table, table
from .tiled_access import as_index
from .values import Scalar, Tile, describe, is_number, loosen


@dataclass(frozen=True)
class CountsFromEnd(Composite):
    """Whether an index is negative.

    Unlike a comparison, it may be false for an index that is negative only because it overflowed.
    So the simplifier can drop it from `x[bid(0) * 64]`, whose alignment is then still known.
    """

    def result(self, index: TileSpec) -> TileSpec:
        return TileSpec(bool_, index.shape)

    def expand(self, index: Tile) -> Tile:
        return index < 0


class Span(NamedTuple):
    """The positions that a slice takes, when their number is a constant."""

    start: Scalar
    step: int
    length: int


class Subscript:
    """The items of a subscript. `...` is spelt out, so each is `None` or takes one axis."""

    def __init__(self, index: Any, rank: int, owner: str) -> None:
        given = [loosen(item) for item in (index if isinstance(index, tuple) else (index,))]
        for item in given:
            _check_item(item)
        dots = [position for position, item in enumerate(given) if item is ...]
        missing = rank - sum(item is not None and item is not ... for item in given)
        if missing < 0 or len(dots) > 1:
            raise TileTypeError(
                f"Too many indices, or more than one `...`, for {owner} of rank {rank}"
            )
        at = dots[0] if dots else len(given)
        self.items = [*given[:at], *[slice(None)] * missing, *given[at + 1 :]]
        self.by_axis = [item for item in self.items if item is not None]
        self.has_tiles = any(isinstance(item, Tile) and item.shape for item in given)
        integers = [position for position, item in enumerate(given) if checks.is_integer(item)]
        self.is_one_element = not self.has_tiles and len(integers) == len(given) == rank
        self._are_adjacent = not integers or integers[-1] - integers[0] < len(integers)

    def coordinates(self, chosen: Sequence[Span | Scalar]) -> tuple[list[Tile], Shape]:
        """Each element's index along each axis, and the shape that those broadcast to.

        The integer indices broadcast together. Their axes stand where they did if they were
        adjacent, and otherwise come first.
        """
        joint = common_shape(*(as_tile(it).shape for it in chosen if not isinstance(it, Span)))
        lengths = (it.length for it in chosen if isinstance(it, Span))
        others = [item for item in self.items if not checks.is_integer(item)]
        sizes = [1 if item is None else next(lengths) for item in others]
        first = next((at for at, item in enumerate(self.items) if checks.is_integer(item)), 0)
        first *= self._are_adjacent
        shape = checks.tile_shape((*sizes[:first], *joint, *sizes[first:]))
        places = (at + len(joint) * (at >= first) for at, it in enumerate(others) if it is not None)

        def coordinate(part: Span | Scalar) -> Tile:
            if isinstance(part, Span):
                step = part.step if part.length > 1 else 1
                return part.start + step * positions(shape, next(places))
            tile = as_tile(part)
            return reshape(tile, (*tile.shape, *[1] * len(sizes[first:]))) if tile.shape else tile

        return list(map(coordinate, chosen)), shape


def _check_item(item: Any) -> None:
    if isinstance(item, bool) or (isinstance(item, Tile) and item.dtype is bool_):
        raise TileTypeError(
            "A boolean mask can't be an index, since the result's shape would not be a constant",
            note="Use np.where(), or the `mask=` of ct.gather() and ct.scatter().",
        )
    if not (item is None or item is ... or isinstance(item, slice) or checks.is_integer(item)):
        raise TileTypeError(
            f"An index must be an integer, a tile of them, a slice, `None` or `...`,"
            f" not {describe(item)}"
        )
    if isinstance(item, slice) and is_number(item.step) and item.step == 0:
        raise TileTypeError("A slice's step can't be zero")


def require(holds: Any, message: str) -> None:
    """An error at compile time if possible, and otherwise in the emulator and the simulator."""
    if loosen(holds) is False:
        raise TileTypeError(message[0].upper() + message[1:])
    if loosen(holds) is not True:
        apply(Assert(message, on_gpu=False), holds)


def from_start(index: Scalar, size: Scalar) -> Any:
    """A signed index as it is, or plus `size` if it is negative."""
    if is_number(known := loosen(index)):
        return index + size if known < 0 else index
    assert isinstance(index, Tile)
    return where(apply(CountsFromEnd(), index), index + size, index)


def position(index: Any, axis: int, size: Scalar) -> Tile:
    """An index, counted from the start of its axis. On a GPU it may still be out of bounds."""
    bounds = f"out of bounds for axis {axis}" + f", of size {size}" * is_number(size)
    if is_table(index) and isinstance(size, int):
        for extreme in (index.handle.array.min(), index.handle.array.max()):
            require(-size <= int(extreme) < size, f"index {extreme} is {bounds}")
        return table((index.handle.array.astype("int64") % size).astype("int32"))
    if is_number(index):
        most = size if is_number(size) else int64.limits[1]
        require(-most <= index < most, f"index {index} is {bounds}")
    found = as_index(index, "index")
    if is_number(index) or index.dtype.is_signed_integer:
        found = as_index(from_start(found, size), "index")
    require((found >= 0) & (found < size), f"the index is {bounds}")
    return found
