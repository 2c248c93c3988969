"""Layouts in shared memory in which a shift along an axis adds a constant to every address.

A swizzle xors address bits, so it does not survive a shift by one element. A *pitched* layout only
adds: each axis has a pitch in bytes, and gaps after the rows keep the lanes in different banks.

A thread then reads any slice at constant offsets from one base address of its own. It reads whole
aligned vectors, which overlapping slices share. Take a thread that holds columns 0 to 3 of the
slices `[0:]`, `[1:]` and `[2:]` of a row of floats. It wants the offsets 0 to 20, and gets all
twelve of its elements from the two vectors at 0 and 16.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .linear import Shape, log2
from .registers import LANE_BITS, VECTOR_BYTES
from .shared import BANK_BYTES, LINE_BYTES, round_up

Position = tuple[int, ...]  # along each axis. It is also the difference between two positions.


@dataclass(frozen=True)
class PitchedLayout:
    shape: Shape
    itemsize: int
    pitches: tuple[int, ...]
    inner: int  # the axis along which elements are neighbours

    def __str__(self) -> str:
        return f"pitched({','.join(map(str, self.pitches))})"

    @property
    def size(self) -> int:
        return round_up(self.offset([n - 1 for n in self.shape]) + self.itemsize, VECTOR_BYTES)

    @property
    def row_alignment(self) -> int:
        outer = (p for axis, p in enumerate(self.pitches) if axis != self.inner)
        return math.gcd(VECTOR_BYTES, *outer)

    def offset(self, position: Sequence[int]) -> int:
        return sum(along * pitch for along, pitch in zip(position, self.pitches))


class Pattern(NamedTuple):
    """The elements that a block's threads read together, or write."""

    threads: tuple[Position, ...]  # how far each bit of a thread's number moves them
    jumps: tuple[Position, ...]  # how far each run-time index moves them
    wanted: Collection[Position]  # those of thread 0, when the indices are 0
    writes: bool = False


class Vectors(NamedTuple):
    """The instructions with which each thread follows a pattern."""

    size: int  # the bytes that each moves
    count: int  # type: ignore[assignment]
    conflicts: int  # the most words that one bank is asked for at once

    @property
    def cycles(self) -> int:
        return self.count * (1 + max(self.size // BANK_BYTES, 1) * self.conflicts)


def plan_vectors(pattern: Pattern, layout: PitchedLayout) -> Vectors:
    """A reader may fetch more than it wants, but a writer's vector must end with its row."""
    moves = [layout.offset(move) for move in (*pattern.threads, *pattern.jumps)]
    widest = math.gcd(layout.row_alignment if pattern.writes else VECTOR_BYTES, *moves)
    offsets = set(map(layout.offset, pattern.wanted))
    lanes = [0]
    for move in moves[:LANE_BITS]:
        lanes += [lane + move for lane in lanes]
    sizes = [1 << bits for bits in range(log2(layout.itemsize), log2(widest) + 1)]
    options = [Vectors(n, len({at // n for at in offsets}), _conflicts(lanes, n)) for n in sizes]
    return min(options, key=lambda vectors: (vectors.cycles, vectors.conflicts))


def _conflicts(lanes: list[int], size: int) -> int:
    """The lanes that are served in one cycle move a line's worth of bytes, or are a whole warp."""
    together = lanes[: LINE_BYTES // max(size, BANK_BYTES)]
    words = {(start + byte) // BANK_BYTES for start in together for byte in range(size)}
    return max(Counter(word % (LINE_BYTES // BANK_BYTES) for word in words).values())


def dense(shape: Shape, itemsize: int) -> PitchedLayout:
    """Row-major order, with no gaps."""
    pitches = [itemsize * math.prod(shape[axis + 1 :]) * (n > 1) for axis, n in enumerate(shape)]
    return PitchedLayout(shape, itemsize, tuple(pitches), pitches.index(itemsize))


def best_pitches(
    shape: Shape, itemsize: int, axes: Sequence[int], cycles: Callable[[PitchedLayout], float]
) -> PitchedLayout:
    """Chooses the gap after each of `axes` in turn, innermost first. Ties go to the smallest."""
    inner, *outer = [axis for axis in axes if shape[axis] > 1] or [0]
    pitches = {inner: itemsize}

    def completed(chosen: dict[int, int]) -> PitchedLayout:
        every = dict(chosen)
        for below, axis in zip((inner, *outer), outer):
            every.setdefault(axis, every[below] * shape[below])
        by_axis = tuple(every.get(axis, 0) for axis in range(len(shape)))
        return PitchedLayout(shape, itemsize, by_axis, inner)

    for below, axis in zip((inner, *outer), outer):
        candidates = sorted(set(_pitches(pitches[below] * shape[below], itemsize)))
        pitches[axis] = min(candidates, key=lambda p: cycles(completed(pitches | {axis: p})))
    return completed(pitches)


def _pitches(least: int, itemsize: int) -> Iterator[int]:
    """Each alignment, with an odd and an even multiple, and then each bank that a vector can."""
    for alignment in (1 << bits for bits in range(log2(itemsize), log2(VECTOR_BYTES) + 1)):
        first = round_up(least, alignment)
        gaps = range(0, LINE_BYTES if alignment == VECTOR_BYTES else 2 * alignment, alignment)
        yield from (first + gap for gap in gaps if first + gap <= max(2 * least, BANK_BYTES))
