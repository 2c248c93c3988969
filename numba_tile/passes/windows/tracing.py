"""Traces a slice back, through views and other slices, to the tile whose elements it takes."""

import math
from dataclasses import dataclass, field
from typing import Any

from ...ir.program import Call, Statement, Value
from ...language.core.base import Operation, Shape
from ...language.core.elementwise import Elementwise
from ...language.core.numbers import Cast, Literal
from ...language.core.views import Permute, Reshape
from ...language.shapes import Repack
from ...language.slicing import Extract, Slice
from ..window_operations import Hop


@dataclass
class Trace:
    """Where the result of `call` lies in `tile`, in the terms of `ReadWindow`."""

    call: Call[Any]
    tile: Value
    starts: list[int]
    hops: list[Hop]
    jumps: list[Hop] = field(default_factory=list)
    # For each jump, the index, and the number of pieces if it may not be one of them.
    indices: list[tuple[Value, int | None]] = field(default_factory=list)
    # What was done to each element on the way, to be done again after reading, in this order.
    functions: list[Operation] = field(default_factory=list)
    wraps: bool = False

    def through(self, origins: list[int], hops: list[Hop]) -> None:
        """Goes on to the operand of `tile`, in which `tile` starts at `origins` and has `hops`."""
        for start, hop in zip(self.starts, hops):
            origins[hop.axis] += start * hop.step
        self.starts, self.tile = origins, self.tile.sources[0]
        for own in (self.hops, self.jumps):
            own[:] = [Hop(hops[axis].axis, step * hops[axis].step) for axis, step in own]


def is_aligned(call: Call[Any]) -> bool:
    return bool(call.operation.has_lowering(*(arg.spec for arg in call.args)))


def trace(call: Call[Any], users: dict[Value, list[Statement]]) -> Trace:
    rank = len(call.result.shape)
    found = Trace(call, call.result, [0] * rank, [Hop(axis, 1) for axis in range(rank)])
    while _step_back(found, users):
        pass
    return found


def _step_back(found: Trace, users: dict[Value, list[Statement]]) -> bool:
    tile, operation = found.tile, found.tile.operation
    if not (tile.call and tile.sources and tile.sources[0].shape):
        return False
    source = tile.sources[0]
    origins = [0] * len(source.shape)
    unchanged = [Hop(axis, 1) for axis in range(len(tile.shape))]
    if isinstance(operation, Repack) or (found.wraps and isinstance(operation, Reshape)):
        found.wraps = True
        found.through(origins, _flattened(tile.shape, source.shape))
    elif found.wraps and not isinstance(operation, Cast):
        return False
    elif isinstance(operation, Slice):
        found.through(list(operation.starts), [Hop(*each) for each in enumerate(operation.steps)])
    elif isinstance(operation, Permute):
        found.through(origins, [Hop(axis, 1) for axis in operation.axes])
    elif isinstance(operation, Reshape) and (hops := kept_axes(tile.shape, source.shape)):
        found.through(origins, hops)
    elif isinstance(operation, Extract) and not found.functions:
        found.through(origins, unchanged)
        _add_jumps(found, operation, tile.sources[1:])
    elif operation and _is_cheap_to_repeat(found, users):
        found.functions.insert(0, operation)
        found.through(origins, unchanged)
    else:
        return False
    return True


def kept_axes(shape: Shape, source: Shape) -> list[Hop] | None:
    """None unless the reshape only adds and drops axes of size 1."""
    if [n for n in shape if n > 1] != [n for n in source if n > 1]:
        return None
    axes = (axis for axis, size in enumerate(source) if size > 1)
    return [Hop(next(axes), 1) if size > 1 else Hop(0, 0) for size in shape]


def _flattened(shape: Shape, source: Shape) -> list[Hop]:
    """Every move is along the source's rows, and runs on past their ends."""
    last = max(axis for axis, size in enumerate(source) if size > 1)
    return [Hop(last, math.prod(shape[axis + 1 :])) for axis in range(len(shape))]


def _add_jumps(found: Trace, extract: Extract, indices: Any) -> None:
    for axis, (index, size) in enumerate(zip(indices, extract.shape)):
        count = found.tile.shape[axis] // size
        if isinstance(index.operation, Literal) and 0 <= index.operation.value < count:
            found.starts[axis] += int(index.operation.value) * size
        else:
            found.jumps.append(Hop(axis, size))
            found.indices.append((index, None if extract.in_range else count))


def _is_cheap_to_repeat(found: Trace, users: dict[Value, list[Statement]]) -> bool:
    """A widening cast is, as it keeps the window small. So is what only lies between two slices.

    In `cat((-x[48:], x[:48]))`, the first operand is then shifted straight from the window of `x`.
    """
    tile, source = found.tile, found.tile.sources[0]
    if not isinstance(tile.operation, Cast | Elementwise) or len(tile.sources) > 1:
        return False
    if isinstance(tile.operation, Cast) and source.dtype.itemsize < tile.dtype.itemsize:
        return source.dtype.bitwidth >= 8 and not any(count for _, count in found.indices)
    is_between = isinstance(source.operation, Slice) and len(users[tile]) == 1
    return is_between and not found.indices and not is_aligned(found.call)
