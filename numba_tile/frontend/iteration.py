"""What a `for` loop can go over. Each is a count, with an item for every index."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from ..errors import TileTypeError
from ..language import arithmetic, checks
from ..language.casts import as_tile, cast, cast_exactly, to_bits
from ..language.dtypes import int32
from ..language.machine import builtin
from ..language.promotion import promote
from ..language.values import Array, Scalar, Tile, describe, loosen


@dataclasses.dataclass(frozen=True, eq=False)
class Range:
    """A loop counts over `range(*bounds())`, and its variable is the `item` of each index."""

    start: Tile
    stop: Tile
    step: Tile

    def bounds(self) -> tuple[Tile, Tile, Tile]:
        return self.start, self.stop, self.step

    def item(self, index: Tile) -> Any:
        return index

    def _length(self) -> Tile:
        start, stop, step = map(to_bits, (self.start, self.stop, self.step))
        upward = self.step > 0
        span = arithmetic.where(upward, stop - start, start - stop) - 1
        stride = arithmetic.maximum(arithmetic.where(upward, step, 0 - step), 1)
        downward = (self.step < 0) & (self.start > self.stop)
        has_items = arithmetic.where(upward, self.start < self.stop, downward)
        return arithmetic.where(has_items, span // stride + 1, 0)

    def length(self) -> Tile:
        return cast(self._length(), self.start.dtype)

    def nth(self, position: Tile) -> Any:
        start, _, step = self.bounds()
        return self.item(start + cast(position, start.dtype) * step)

    @builtin
    def __bool__(self) -> bool:
        raise TileTypeError("A range can only be looped over. To test it, compare its bounds.")


@dataclasses.dataclass(frozen=True, eq=False)
class ReversedRange(Range):
    """Keeps the bounds of the range that it reverses, as `start - step` and `-step` may overflow.

    Its loop counts the items, in unsigned integers: there can be more than the largest index.
    """

    def bounds(self) -> tuple[Tile, Tile, Tile]:
        length = self._length()
        return cast(0, length.dtype), length, cast(1, length.dtype)

    def item(self, index: Tile) -> Tile:
        distance = (self._length() - 1 - index) * to_bits(self.step)
        return cast(to_bits(self.start) + distance, self.start.dtype)


@dataclasses.dataclass(frozen=True, eq=False)
class Items(Range):
    """Counts from zero through a tuple, or along the first axis of a tile or an array."""

    items: Any

    def length(self) -> Tile:
        return self.stop

    def nth(self, position: Tile) -> Any:
        return self.item(position)

    def item(self, index: Tile) -> Any:
        is_tuple = isinstance(self.items, tuple)
        return item_of_tuple(self.items, index) if is_tuple else self.items[index]


@dataclasses.dataclass(frozen=True, eq=False)
class Zipped(Items):
    """Its `items` are ranges, which advance together."""

    def item(self, index: Tile) -> Any:
        return tuple(each.nth(index) for each in self.items)


def item_of_tuple(items: Sequence[Any], index: Tile) -> Any:
    """Selects at run time, by an index that is in range."""
    if items and all(isinstance(it, tuple) and len(it) == len(items[0]) for it in items):
        return tuple(item_of_tuple(column, index) for column in zip(*items))
    shapes = {as_tile(it).shape if isinstance(it, Scalar | complex) else None for it in items}
    if len(shapes) != 1 or None in shapes:
        raise TileTypeError(
            f"Choosing from {describe(tuple(items))} at run time needs tiles of one shape",
            note="A loop over ct.static_iter() is unrolled, and takes any items.",
        )
    chosen = items[0]
    for number, candidate in enumerate(items[1:], 1):
        chosen = arithmetic.where(index == number, candidate, chosen)
    return chosen


def over_tuple(items: tuple[Any, ...]) -> Range:
    return Items(*range(len(items)).bounds(), items)


def steps_of(looped: Any) -> Range:
    """What a `for` loop goes over."""
    if isinstance(looped, Tile | Array) and looped.ndim:
        return Items(*range(looped.shape[0]).bounds(), looped)
    if not isinstance(looped, Range):
        raise TileTypeError(
            "A `for` loop needs range() or static_iter(), or a tile or an array,"
            f" not {describe(looped)}"
        )
    return looped


def _part_of_zip(value: Any) -> Range:
    return over_tuple(value) if isinstance(value, tuple) else steps_of(value)


def zipped(first: Any, /, *others: Any) -> Range:
    parts = tuple(map(_part_of_zip, (first, *others)))
    length = functools.reduce(arithmetic.minimum, (part.length() for part in parts))
    return Zipped(*range(length).bounds(), parts)


def enumerated(iterable: Any, start: Any = 0) -> Range:
    steps = _part_of_zip(iterable)
    counter = range(start, start + steps.length())
    return Zipped(*range(steps.length()).bounds(), (counter, steps))


@builtin
def range(*bounds: Any) -> Range:
    if not 1 <= len(bounds) <= 3:
        raise TileTypeError(f"range() takes 1 to 3 arguments, but {len(bounds)} were given")
    bounds = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    for name, bound in zip(("start", "stop", "step"), bounds):
        checks.signed_scalar(bound, name)
    if isinstance(step := loosen(bounds[2]), int) and step == 0:
        raise TileTypeError("The step of range() must not be zero")
    dtype = functools.reduce(promote, (as_tile(bound).dtype for bound in bounds), int32)
    return Range(*(cast_exactly(bound, dtype) for bound in bounds))


def reversed_(steps: Any, /) -> Range:
    if isinstance(steps, Tile | Array) and steps.ndim:
        return steps_of(steps[::-1])
    if type(steps) is not Range:
        raise TileTypeError(
            f"reversed() needs a range, or a tile, not {describe(steps)}."
            " To reverse a tuple, use [::-1]."
        )
    return ReversedRange(steps.start, steps.stop, steps.step)
