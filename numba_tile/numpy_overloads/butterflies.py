"""The fast Fourier transform of a power of two, on real tiles.

A position along the axis is written in digits, such as three of radix 16 for 4,096 points. Each
stage transforms the highest digit that is left, with all its values in one thread's registers, and
then multiplies by twiddles: roots of unity that depend on the digits below. The digit that a stage
makes is a frequency's, and goes above those made before it:

    (n2, n1, n0)   ->   (k0, n1, n0)   ->   (k1, k0, n0)   ->   (k2, k1, k0)

So the first stage reads, and the last one writes, with neighbouring elements in neighbouring
threads. Between two stages the tile makes one trip through shared memory. Its real and imaginary
parts travel together, as a last axis of size 2.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..language.pieces import cat
from ..language.rows import map_rows
from ..language.shapes import permute, reshape
from ..language.tables import table
from ..language.values import Tile

_MOST_RADIX_BITS = 4  # 16 complex numbers leave a thread enough registers for its temporaries.


class Pair(NamedTuple):
    """A complex number, or a tile of them."""

    real: Tile
    imag: Tile

    def plus(self, other: "Pair") -> "Pair":
        return Pair(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "Pair") -> "Pair":
        return Pair(self.real - other.real, self.imag - other.imag)

    def times(self, real: Tile | float, imag: Tile | float) -> "Pair":
        return Pair(self.real * real - self.imag * imag, self.real * imag + self.imag * real)

    def swapped(self) -> "Pair":
        return Pair(self.imag, self.real)


def _turned(x: Pair, step: int, steps: int) -> Pair:
    """`x * exp(-2j * pi * step / steps)`. A quarter turn needs no multiplication."""
    if step == 0:
        return x
    if 4 * step >= steps:
        return _turned(Pair(x.imag, -x.real), step - steps // 4, steps)
    angle = 2 * math.pi * step / steps
    if 8 * step == steps:
        return Pair((x.real + x.imag) * math.cos(angle), (x.imag - x.real) * math.cos(angle))
    return x.times(math.cos(angle), -math.sin(angle))


def _small_transform(x: Sequence[Pair]) -> list[Pair]:
    if len(x) == 1:
        return list(x)
    even, odd = _small_transform(x[::2]), _small_transform(x[1::2])
    odd = [_turned(each, step, len(x)) for step, each in enumerate(odd)]
    return [*map(Pair.plus, even, odd), *map(Pair.minus, even, odd)]


def _pairs(row: Sequence[Tile]) -> list[Pair]:
    return list(map(Pair, row[::2], row[1::2]))


def _butterfly(row: Sequence[Tile], roots: Sequence[Tile] = ()) -> list[Tile]:
    """Transforms a row, and multiplies element `k` by `w**k`. The roots are w, w**2, w**4..."""
    twiddles: list[Pair] = []
    for root in _pairs(roots):
        twiddles += [root, *(root.times(*lower) for lower in twiddles)]
    x = _small_transform(_pairs(row))
    if twiddles:
        x[1:] = [each.times(*twiddle) for each, twiddle in zip(x[1:], twiddles)]
    return [part for each in x for part in each]


@functools.cache
def _roots(radix: int, below: int, dtype: np.dtype) -> np.ndarray:
    """For each value of the digits below, a row of the roots that `_butterfly` takes.

    A small radix does not need them all, but whole rows can be loaded in wide vectors.
    """
    powers = np.outer(np.arange(below), 2 ** np.arange(_MOST_RADIX_BITS))
    return np.exp(-2j * np.pi * powers / (radix * below)).view(np.float64).astype(dtype)


def _radices(length: int) -> list[int]:
    """As few as can be, and as nearly equal."""
    bits = length.bit_length() - 1
    stages = -(-bits // _MOST_RADIX_BITS)
    return [1 << (bits + stage) // stages for stage in reversed(range(stages))]


def _stage(x: Tile, axis: int, made: int, radix: int) -> Tile:
    """Along `axis`, `x` has `made` frequencies, each with all the positions that are left."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 : -1]
    below, digit = length // (made * radix), axis + 1
    digits = reshape(x, (*before, made, radix, below, *after, 2))
    *others, parts = (each for each in range(digits.ndim) if each != digit)
    rows = permute(digits, (*others, digit, parts))
    operands = [reshape(rows, (*rows.shape[:-2], 2 * radix))]
    if below > 1:
        roots = table(_roots(radix, below, x.dtype.numpy))
        operands.append(reshape(roots, (below, *(1,) * len(after), -1)))
    rows = reshape(map_rows(_butterfly, *operands), rows.shape)
    digits = permute(rows, (*range(axis), parts - 1, *range(axis, parts - 1), parts))
    return reshape(digits, x.shape)


def transform(x: Pair, axis: int, inverse: bool) -> Pair:
    """The transform along an axis whose size is a power of two, with no scaling.

    Swapping the two parts, before and after, makes it the inverse. That takes the radices in the
    opposite order, so that it starts in the layout in which a forward transform ends.
    """
    shape, radices = x.real.shape, _radices(x.real.shape[axis])
    if inverse:
        x, radices = x.swapped(), radices[::-1]
    both = cat(tuple(reshape(part, (*shape, 1)) for part in x), -1)
    for stage, radix in enumerate(radices):
        both = _stage(both, axis, math.prod(radices[:stage]), radix)
    x = Pair(both[..., 0], both[..., 1])
    return x.swapped() if inverse else x
