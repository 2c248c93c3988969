"""How a block's threads share out the copying of a tile whose sizes need not be powers of two.

A register layout would round a tile of 6 x 10 x 130 up to 8 x 16 x 256, and leave most threads
idle. A copy needs no layout. The threads form a *box* of any size, which steps through the tile. In
vectors of 4, a box of 2 x 2 x 128 covers the first 128 columns in 15 steps. The two columns that
are left are a *strip* of their own, which a box of 6 x 10 x 4 covers at once.

A halo makes a row start just before a line of the cache. If the boxes started there too, every
line would be requested in two pieces. So the columns before the first line are also a strip.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from .linear import Shape, log2
from .registers import LANE_BITS

LEAST_ASYNC_BYTES = 4  # Fewer than this go through registers, as `cp.async` can't move them.
CACHE_LINE_BYTES = 128
_SETUP_STEPS = 4  # Finding a thread's place in a box costs about as much as this many steps.


class Strip(NamedTuple):
    """The part of a tile from `starts` up to `stops`, and the box that steps through it."""

    starts: Shape
    stops: Shape
    box: Shape

    def corners(self) -> list[Shape]:
        return list(itertools.product(*map(range, self.starts, self.stops, self.box)))


class CopyPath(NamedTuple):
    size: int  # the bytes that each instruction copies
    strips: Sequence[Strip]

    @property
    def steps(self) -> int:
        return sum(len(strip.corners()) for strip in self.strips)


def strips(
    shape: Shape, axes: Sequence[int], vector: int, threads: int, lead: int = 0
) -> list[Strip]:
    """`axes` start with the contiguous one, along which each thread has `vector` elements.

    The first `lead` vectors of each row come before a line of the cache.
    """
    inner, *outer = axes
    length = -(-shape[inner] // vector)
    run = 1 << min(log2(length - lead), LANE_BITS)
    even = length - (length - lead) % run

    def strip(start: int, stop: int) -> Strip:
        """A box has whole rows of the strip, or whole runs, so that few sectors are cut in two."""
        count = stop - start
        sides = [side for side in (*range(run, count, run), count) if side <= threads]
        boxes = [{inner: side} for side in reversed(sides)]
        for axis in outer:
            boxes = [box | {axis: n} for box in boxes for n in _sides(shape[axis], box, threads)]
        sizes = dict(enumerate(shape)) | {inner: count}
        best = min(boxes, key=lambda box: math.prod(-(-sizes[a] // n) for a, n in box.items()))
        starts, stops, box = [0] * len(shape), list(shape), [best[a] for a in range(len(shape))]
        starts[inner], stops[inner], box[inner] = (n * vector for n in (start, stop, box[inner]))
        return Strip(tuple(starts), tuple(stops), tuple(box))

    options = [[strip(lead, length)]]
    if even < length:
        options.append([strip(lead, even), strip(even, length)])
    best = min(options, key=lambda each: sum(len(it.corners()) + _SETUP_STEPS for it in each))
    return [*best, strip(0, lead)] if lead else best


def _sides(size: int, box: dict[int, int], threads: int) -> list[int]:
    """The sides that there are threads for: the least one for each number of steps."""
    most = min(size, threads // math.prod(box.values()))
    return sorted({-(-size // -(-size // side)) for side in range(1, most + 1)}, reverse=True)
