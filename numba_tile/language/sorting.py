"""Sorting, by a bitonic network.

Each element becomes a key: an unsigned integer that is greater for what should come earlier. The
network knows nothing of dtypes or directions, and zeros, which pad an axis, end up last.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import checks
from .arithmetic import maximum, where
from .casts import as_tile, cast, from_bits, to_bits
from .core.base import BundleSpec, Composite, TileSpec, padded
from .core.collective import Field
from .core.views import Flip, Resize
from .creation import positions
from .dtypes import (
    MICROSCALING,
    NIBBLES,
    UNSIGNED,
    DType,
    finfo,
    float8_e4m3fn,
    float32,
    int32,
    uint32,
    uint64,
)
from .machine import BadArgument, apply, builtin
from .reductions import max, reduce
from .shapes import broadcast, reshape
from .values import Tile

# The words of each element's key, most significant first. Only 64-bit elements need two.
Keys = Sequence[Tile]


def _greater(left: Keys, right: Keys) -> Tile:
    if len(left) == 1:
        return left[0] > right[0]
    return (left[0] > right[0]) | ((left[0] == right[0]) & _greater(left[1:], right[1:]))


def _choose(condition: Tile, if_true: Keys, if_false: Keys) -> Keys:
    return tuple(where(condition, *words) for words in zip(if_true, if_false))


def _greatest(*words: Tile) -> Keys:
    left, right = words[: len(words) // 2], words[len(words) // 2 :]
    return _choose(_greater(left, right), left, right)


class _Network:
    """A bitonic network that sorts keys in descending order along a power-of-two axis."""

    def __init__(self, keys: Keys, axis: int) -> None:
        self.keys, self.axis = keys, axis
        self.in_first_half = functools.cache(self._in_first_half)

    @property
    def length(self) -> int:
        return self.keys[0].shape[self.axis]

    def _in_first_half(self, run: int, length: int) -> Tile:
        # Made by broadcasting, so that a thread has one condition and not one for each register.
        shape = self.keys[0].shape
        halves = broadcast(positions((2, 1), 0) == 0, (length // run, 2, run // 2))
        return broadcast(reshape(halves, (length, *(1,) * len(shape[self.axis + 1 :]))), shape)

    def flipped(self, mask: int) -> Keys:
        return [apply(Flip(self.axis, mask), word) if mask else word for word in self.keys]

    def exchange(self, run: int, mask: int) -> None:
        """Of the keys at `i` and `i ^ mask`, the greater goes to the first half of their run."""
        other = self.flipped(mask)
        stays = _greater(self.keys, other) == self.in_first_half(run, self.length)
        self.keys = _choose(stays, self.keys, other)

    def sort_bitonic_runs(self, run: int) -> None:
        """Sorts runs that fall and then rise, or the reverse."""
        while run > 1:
            self.exchange(run, run // 2)
            run //= 2

    def sort_runs(self, run: int) -> None:
        if run > 1:
            self.sort_runs(run // 2)
            self.exchange(run, run - 1)
            self.sort_bitonic_runs(run // 2)

    def halve(self, run: int) -> None:
        """Merges each pair of sorted runs into one, of their greater keys."""
        shape, axis, half = self.keys[0].shape, self.axis, self.length // 2
        before, after = shape[:axis], shape[axis + 1 :]
        facing = _choose(self.in_first_half(2 * run, self.length), self.keys, self.flipped(run - 1))
        words = tuple(reshape(word, (*before, half // run, 2, run, *after)) for word in facing)
        # Unlike `reduce`, `max` is known to commute, and so is cheaper between lanes.
        pair = axis + 1
        kept = reduce(words, pair, _greatest, (0, 0)) if words[1:] else [max(words[0], pair)]
        self.keys = [reshape(word, (*before, half, *after)) for word in kept]
        self.sort_bitonic_runs(run)


def _resized(keys: Keys, axis: int, length: int) -> Keys:
    shape = (*keys[0].shape[:axis], length, *keys[0].shape[axis + 1 :])
    return [word if word.shape == shape else apply(Resize(shape), word) for word in keys]


def _leading_keys(keys: Keys, axis: int, count: int) -> Keys:
    """The `count` greatest keys along `axis`, in descending order."""
    length, run = padded((keys[0].shape[axis], count))
    network = _Network(_resized(keys, axis, length), axis)
    network.sort_runs(run)
    while network.length > run:
        network.halve(run)
    return _resized(network.keys, axis, count)


class _Code:
    """A one-to-one map from the bits of a dtype to keys of the same width."""

    def __init__(self, dtype: DType, descending: bool) -> None:
        self.dtype, self.unsigned = dtype, UNSIGNED[dtype.bitwidth]
        self.sign = 1 << (dtype.bitwidth - 1)
        self.inverted = 0 if descending else 2 * self.sign - 1
        if dtype.is_float or dtype.is_signed_integer:
            self.inverted ^= self.sign
        # NaNs of each sign lie beyond the numbers. Adding their number wraps the upper ones
        # around, so that they all have the least keys.
        self.nans = 0
        if dtype.is_float:
            self.nans = 1 if dtype is float8_e4m3fn else 2 ** finfo(dtype).nmant - 1

    def _mirror_negatives(self, bits: Tile) -> Tile:
        if not self.dtype.is_float:
            return bits
        return where(bits < self.sign, bits, bits ^ (self.sign - 1))

    def encode(self, bits: Tile) -> Tile:
        key = (self._mirror_negatives(bits) ^ self.inverted) + self.nans
        return cast(key, uint64 if self.unsigned is uint64 else uint32)

    def decode(self, key: Tile) -> Tile:
        return self._mirror_negatives((cast(key, self.unsigned) - self.nans) ^ self.inverted)


def _checked(x: Any, axis: Any, descending: Any) -> tuple[Tile, int, bool]:
    x, descending = as_tile(x), checks.boolean(descending, "descending")
    tile = cast(x, float32) if x.dtype in (*MICROSCALING, *NIBBLES) else x
    return tile, checks.axis(axis, x.ndim), descending


def _leading_with_indices(x: Tile, axis: int, code: _Code, count: int) -> tuple[Tile, Tile]:
    """Equal elements get equal keys, and then a tag that tells them apart by their indices.

    The last bit of a tag remembers that a zero was negative.
    """
    bits, length = to_bits(x), x.shape[axis]
    tag = cast(2 * (length - positions(x.shape, axis)), uint32)
    if x.dtype.is_float:
        is_negative_zero = bits == code.sign
        key = maximum(code.encode(where(is_negative_zero, 0, bits)), 2 * code.nans - 1)
        tag |= cast(is_negative_zero, uint32)
    else:
        key = code.encode(bits)
    tag_width = (2 * length).bit_length()
    if x.dtype.bitwidth == 64:
        key, tag = _leading_keys([key, broadcast(tag, x.shape)], axis, count)
    else:
        word = uint32 if x.dtype.bitwidth + tag_width <= 32 else uint64
        shift = word.bitwidth - x.dtype.bitwidth
        (both,) = _leading_keys([cast(key, word) << shift | cast(tag, word)], axis, count)
        key, tag = both >> shift, cast(both, uint32) & (2**tag_width - 1)
    bits = where(tag & 1, code.sign, code.decode(key))
    return from_bits(bits, x.dtype), length - cast(tag >> 1, int32)


@dataclass(frozen=True)
class Sort(Composite):
    axis: int
    descending: bool

    def result(self, tile: TileSpec) -> TileSpec:
        return tile

    def expand(self, tile: Tile) -> Tile:
        code = _Code(tile.dtype, self.descending)
        (keys,) = _leading_keys([code.encode(to_bits(tile))], self.axis, tile.shape[self.axis])
        return from_bits(code.decode(keys), tile.dtype)


@dataclass(frozen=True)
class SortWithIndices(Composite):
    """Gives the first `count` elements of a stable sort, and the positions that they came from."""

    axis: int
    descending: bool
    count: int

    def result(self, tile: TileSpec) -> BundleSpec:
        shape = (*tile.shape[: self.axis], self.count, *tile.shape[self.axis + 1 :])
        return BundleSpec((tile.dtype, int32), shape)

    def expand(self, tile: Tile) -> tuple[Tile, Tile]:
        code = _Code(tile.dtype, self.descending)
        return _leading_with_indices(tile, self.axis, code, self.count)


@builtin
def sort(x: Any, /, axis: int = -1, *, descending: bool = False) -> Tile:
    """The elements of `x` in order along `axis`. NaNs come last, in either direction.

    Of the two zeros, which compare equal, -0.0 is placed as the lesser.
    """
    tile, axis, descending = _checked(x, axis, descending)
    return cast(apply(Sort(axis, descending), tile), x.dtype)


@builtin
def argsort(x: Any, /, axis: int = -1, *, descending: bool = False) -> Tile:
    """The int32 indices that put `x` in order along `axis`.

    In either direction NaNs come last, and equal elements, such as -0.0 and 0.0, keep their order.
    """
    tile, axis, descending = _checked(x, axis, descending)
    return apply(Field(1), apply(SortWithIndices(axis, descending, tile.shape[axis]), tile))


@builtin
def topk(x: Any, /, k: int, axis: int = -1, *, descending: bool = True) -> tuple[Tile, Tile]:
    """The `k` greatest elements along `axis`, in order, and their int32 indices.

    They are the first `k` that `argsort` gives: the least if not `descending`, the earlier of two
    equals, and a NaN only when the numbers have run out.
    """
    tile, axis, descending = _checked(x, axis, descending)
    k, length = checks.integer(k, "k"), tile.shape[axis]
    if not 1 <= k <= length:
        raise BadArgument("k", f"Expected 1 to {length}, the length of the axis, got {k}")
    both = apply(SortWithIndices(axis, descending, k), tile)
    return cast(apply(Field(0), both), x.dtype), apply(Field(1), both)
