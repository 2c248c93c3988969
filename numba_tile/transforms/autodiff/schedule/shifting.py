"""Computes part of a backward program again, at a position that is a few elements away.

This works if the program does the same at every position. Call the tile that a block would own with
no halo its *core*. Each tile of such a program is the core plus a *margin*, and here it is looked
at through a *window* of the core's shape. `inner` is where the window is in the tile, and `shift`
is how far the whole computation has moved. Both leave out the axes that have only one element.

Take `u = load(x, offset=8 * bid - 1, shape=10)` and `out = u[:8] * u[2:]`. The core has 8 elements,
and `u` has a margin of 2. The slice `u[2:]` is the window of `u` at an `inner` of 2. With a `shift`
of -1, that window is what the kernel would have there if all its tiles started one element earlier.
"""

import operator
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ....ir.builder import Builder, tile_of
from ....ir.program import Call, Value, is_call
from ....ir.queries import backward_slice, is_zero
from ....language.casts import cast
from ....language.core.base import Operation, Shape
from ....language.core.elementwise import Elementwise, Select
from ....language.core.memory import BlockId, Load
from ....language.core.numbers import Cast
from ....language.core.views import Broadcast, Reshape
from ....language.creation import positions, zeros
from ....language.machine import apply
from ....language.modes import PaddingMode
from ....language.shapes import broadcast, broadcast_together, reshape
from ....language.slicing import Slice
from ....language.values import Tile
from ..analysis.polynomials import Axes, Polynomial, Reader, axes_of_operand, lane, variable
from ..building import Copier, long_axes, operand_of, squeezed
from ..operations import Pad
from .grid_loops import axes_behind


class Irregular(Exception):
    """The program does something that depends on where its tiles start."""


class Axis(NamedTuple):
    """Along it, a tile of `core + halo` elements starts at `bid(grid_axis) * core + offset`.

    With no `grid_axis` nothing moves along it, and a tile may start anywhere.
    """

    grid_axis: int | None
    core: int
    offset: int = 0
    halo: int = 0


def plus(first: Sequence[int], second: Sequence[int], sign: int = 1) -> Shape:
    return tuple(a + sign * b for a, b in zip(first, second, strict=True))


def axes_of(access: Call[Any], shape: Shape) -> list[Axis]:
    """How a tiled access lies along each of its long axes."""
    if access.args[0].definition:  # A view has its own bounds.
        raise Irregular
    steps = access.operation.steps
    return [_axis(access.args[1 + axis], steps[axis], shape[axis]) for axis in long_axes(shape)]


def _axis(index: Value, step: int, size: int) -> Axis:
    if not (start := block_and_offset(Reader().read(index))):
        return Axis(None, size)
    grid_axis, factor, offset = start
    return Axis(grid_axis, factor * step, offset * step, size - factor * step)


def block_and_offset(start: Polynomial) -> tuple[int, int, int] | None:
    """The three numbers in `bid(axis) * factor + offset`, if it has that form."""
    for axis in range(3):
        factor = start.coefficient(block := variable("block", axis))
        if factor > 0 and start.plus(block, -factor).number is not None:
            return axis, factor, start.offset
    return None


class Shifter:
    """`linear` has the cotangents. If it `wraps`, an array's end is followed by its start."""

    def __init__(self, builder: Builder, axes: list[Axis], linear: Collection[Value], wraps: bool):
        self.builder, self.axes, self.linear, self.wraps = builder, axes, linear, wraps
        self.copier, self.core = Copier(builder), tuple(axis.core for axis in axes)
        self._reader = Reader()
        self.loaded: dict[Call[Load], Tile] = {}
        self._windows: dict[tuple[Value, Shape, Shape], Tile | None] = {}

    def unmoved(self, value: Value) -> Tile:
        """A copy of a value that is the same at every position."""
        operations = [each.operation for each in backward_slice([value]) if each.definition]
        moves = not axes_behind([value]).isdisjoint(axis.grid_axis for axis in self.axes)
        if moves or not all(operation and not operation.has_effect for operation in operations):
            raise Irregular
        return tile_of(self.copier.recompute(value, lambda each: not each.definition))

    def window(self, value: Value, inner: Shape, shift: Shape) -> Tile | None:
        """The core-sized part of `value` at `inner`, computed `shift` away.

        A cotangent with a margin is a sum of padded slices. For that, it gives only the slice that
        starts at `inner`, or None.
        """
        if (key := (value, inner, shift)) not in self._windows:
            self._windows[key] = self._computed(value, inner, shift)
        return self._windows[key]

    def _computed(self, value: Value, inner: Shape, shift: Shape) -> Tile | None:
        if len(squeezed(value.shape)) != len(self.core) or not (call := value.call):
            raise Irregular
        operation, margin = call.operation, plus(squeezed(value.shape), self.core, -1)
        is_linear = value in self.linear
        if min(margin) < 0 or (is_linear and any(margin) and not self._is_linear_map(call)):
            raise Irregular
        if not all(0 <= start <= room for start, room in zip(inner, margin)):
            if is_linear:
                return None
            raise Irregular
        places = tuple(
            long_axes(value.shape).index(a) if n > 1 else None for a, n in enumerate(value.shape)
        )
        if not is_linear and (isinstance(operation, Broadcast) or self._as_position(value, places)):
            return broadcast(self._of_positions(value, places, inner, shift), self.core)
        if isinstance(operation, Reshape | Pad | Slice):
            return self.window(call.args[0], plus(inner, self._start_in_operand(call)), shift)
        if is_call(call, Load):
            return self._of_load(call, inner, shift)
        if isinstance(operation, Elementwise | Select | Cast):
            return self._lanewise(call, inner, shift)
        raise Irregular

    def _is_linear_map(self, call: Call[Operation]) -> bool:
        """A margin is shared with the neighbours, so what is done there must be linear."""
        name = call.operation.name
        first, *others = (arg in self.linear or is_zero(arg) for arg in call.args)
        if name in ("mul", "mul_or_zero"):
            return first != others[0]
        is_sum = name in ("add", "negative", "cast", "reshape", "pad") and first and all(others)
        return is_sum or (name == "select" and not first and all(others))

    def _start_in_operand(self, call: Call[Operation]) -> Shape:
        operation, shape, (source,) = call.operation, call.result.shape, call.args
        if isinstance(operation, Reshape) and squeezed(source.shape) == squeezed(shape):
            return (0,) * len(self.core)
        if long_axes(source.shape) != long_axes(shape):
            raise Irregular
        if isinstance(operation, Pad):
            ends = plus(operation.starts, source.shape)
            if min(operation.starts) >= 0 and all(map(operator.le, ends, shape)):
                return tuple(-operation.starts[axis] for axis in long_axes(shape))
        if (
            isinstance(operation, Slice)
            and set(operation.steps) == {1}
            and source not in self.linear
        ):
            return tuple(operation.starts[axis] for axis in long_axes(shape))
        raise Irregular

    def _of_positions(self, value: Value, places: Axes, inner: Shape, shift: Shape) -> Tile:
        """The window of a value that varies along the moving axes only with the position.

        A boundary's mask is one, and a weight for each channel is another. `places` says which axis
        of the core each of its own is. The window has one element along the others.
        """
        if position := self._as_position(value, places):
            return cast(self._moved(*position, plus(inner, shift)), value.dtype)
        sizes = {place: n for place, n in zip(places, value.shape) if place is not None and n > 1}
        if all(self.axes[place].grid_axis is None for place in sizes):
            if any(inner[place] or size != self.core[place] for place, size in sizes.items()):
                raise Irregular
            shape = tuple(sizes.get(place, 1) for place in range(len(self.core)))
            return reshape(self.unmoved(value), shape)
        operation = value.operation
        if isinstance(operation, Reshape | Broadcast):
            if (own := axes_of_operand(value, places)) is not None:
                return self._of_positions(value.sources[0], own, inner, shift)
        elif isinstance(operation, Elementwise | Select | Cast):
            windows = (self._of_positions(each, places, inner, shift) for each in value.sources)
            result: Tile = apply(operation, *broadcast_together(*windows))
            return result
        raise Irregular

    def _as_position(self, value: Value, places: Axes) -> tuple[int, int] | None:
        """The place and the offset, if it is each element's position along a moving axis."""
        if self.wraps or not value.dtype.is_integer:
            return None
        for place, size in zip(places, value.shape):
            if place is not None and size > 1:
                rest = self._reader.read(value, places).plus(lane(place, size), -1)
                if (start := block_and_offset(rest)) and start[:2] == self.axes[place][:2]:
                    return place, start[2]
        return None

    def _moved(self, place: int, offset: int, distances: Shape) -> Tile:
        axis = self.axes[place]
        assert axis.grid_axis is not None
        start = apply(BlockId(axis.grid_axis)) * axis.core + (offset + distances[place])
        shape = tuple(axis.core if own == place else 1 for own in range(len(self.core)))
        return reshape(start + positions(self.core, place), shape)

    def _lanewise(self, call: Call[Operation], inner: Shape, shift: Shape) -> Tile | None:
        terms = [self.window(arg, inner, shift) for arg in call.args if arg in self.linear]
        present = [term for term in terms if term is not None]
        if len(present) < len(terms) and (not present or call.operation == Elementwise("add")):
            return present[0] if present else None
        windows = [(arg, self.window(arg, inner, shift)) for arg in call.args]
        self.builder.location = call.location
        result: Tile = apply(
            call.operation, *(zeros(self.core, a.dtype) if x is None else x for a, x in windows)
        )
        return result

    def _of_load(self, load: Call[Load], inner: Shape, shift: Shape) -> Tile:
        """All the windows of a load are slices of one tile, which has room for every shift."""
        if load not in self.loaded:
            self.loaded[load] = self._load_with_room(load)
        starts = plus(plus(inner, shift), [axis.halo + axis.offset for axis in self.axes])
        window: Tile = apply(Slice(starts, (1,) * len(starts), self.core), self.loaded[load])
        return window

    def _load_with_room(self, load: Call[Load]) -> Tile:
        shape, mode = load.result.shape, load.operation.extension
        pairs = list(zip(axes_of(load, shape), self.axes))
        if any(ours.grid_axis is not None and own[:2] != ours[:2] for own, ours in pairs):
            raise Irregular
        if self.wraps:
            is_plain = not any(own.offset or own.halo for own, _ in pairs)
            if not is_plain and (mode is not PaddingMode.WRAP or load.result in self.linear):
                raise Irregular
            mode = PaddingMode.WRAP
        sizes = plus(squeezed(shape), [axis.halo for axis in self.axes])
        offsets = [own.offset - ours.halo - ours.offset for own, ours in pairs]
        box, steps, index = self.placed(load, shape, sizes, offsets)
        access = replace(load.operation, shape=box, steps=steps, check_bounds=True, extension=mode)
        self.builder.location = load.location
        return reshape(apply(access, operand_of(load.args[0]), *index), sizes)

    def placed(
        self, access: Call[Any], shape: Shape, sizes: Shape, offsets: Sequence[int]
    ) -> tuple[Shape, Shape, list[Tile]]:
        """The shape, steps and index of an access that has these `sizes` and `offsets` instead."""
        box, steps, index = list(shape), list(access.operation.steps), {}
        for place, axis, size, offset in zip(long_axes(shape), self.axes, sizes, offsets):
            if axis.grid_axis is not None:
                block, box[place] = apply(BlockId(axis.grid_axis)), size
                steps[place], index[place] = (
                    (1, block * axis.core + offset) if offset else (axis.core, block)
                )
        given = enumerate(access.args[1 : 1 + len(shape)])
        return (
            tuple(box),
            tuple(steps),
            [index[a] if a in index else self.unmoved(i) for a, i in given],
        )
