"""Gives a gradient whose tiles overlap, as a stencil's do, a launch in which each has one owner.

A block that loads a tile with a halo would add to its neighbours' elements too. But if the kernel
does the same at every position, each block can instead work out what its neighbours would have
added to its own elements. The halo then moves from the gradient that is written to the one that is
read:

    forward:   out[p] = f(x[p - 1], x[p + 1])
    backward:  x.gradient[p - 1] += a[p] * c[p]     ->    x.gradient[p] += a[p + 1] * c[p + 1]
               x.gradient[p + 1] += b[p] * c[p]                           + b[p - 1] * c[p - 1]

Call the tile that a block would own with no halo its *core*. Every tile here is the core plus a
margin, and is looked at through a *window* of the core's shape. `inner` is where the window is in
the tile, and `shift` is how far the whole computation has been moved.
"""

import contextlib
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...ir.builder import Builder, tile_of
from ...ir.program import Call, Program, Value, is_call
from ...ir.queries import backward_slice, forward_slice, is_zero
from ...language.arithmetic import where
from ...language.core.base import Operation, Shape
from ...language.core.elementwise import Elementwise, Select
from ...language.core.memory import BlockId, Load, NumBlocks
from ...language.core.numbers import Cast
from ...language.core.views import Broadcast, Reshape
from ...language.creation import positions, zeros
from ...language.machine import apply
from ...language.modes import PaddingMode
from ...language.shapes import broadcast, reshape
from ...language.slicing import Slice
from ...language.values import Tile
from ..simplify import remove_dead_code
from .arrays import origins
from .building import Copier, inside, operand_of, total
from .gathering import additions_in
from .grid_loops import axes_behind, grid_sizes
from .host_values import Sizes
from .operations import AddToTile, Pad
from .plan import Launch, Note, Plan
from .polynomials import Reader, variable

_MOST_WINDOWS = 1024


class _Irregular(Exception):
    """The kernel does something that depends on where its tiles start."""


def gather_halos(
    program: Program, axes: frozenset[int], gradients: set[Value], plan: Plan
) -> list[Launch]:
    """Takes such additions out of `program`, and returns their launches."""
    launches = []
    for number, addition in enumerate(additions_in(program)):
        if addition.parent is program and is_call(addition, AddToTile):
            with contextlib.suppress(_Irregular):
                launches.append(_Stencil(program, addition, gradients, plan, number).launch(axes))
                addition.remove()
    remove_dead_code(program)
    return launches


def _long(shape: Shape) -> Shape:
    return tuple(size for size in shape if size > 1)


def _plus(first: Sequence[int], second: Sequence[int], sign: int = 1) -> Shape:
    return tuple(a + sign * b for a, b in zip(first, second, strict=True))


class _Corner(NamedTuple):
    """Along one axis, a tile starts at `block_id(grid_axis) * core + offset`."""

    grid_axis: int
    core: int
    offset: int


def _corners(access: Call[Any], shape: Shape) -> list[_Corner]:
    """Those along the tile's axes of more than one element."""
    found = []
    for index, step, size in zip(access.args[1:], access.operation.steps, shape):
        start = Reader().read(index)
        for axis in range(3) if size > 1 else ():
            ((monomial, _),) = block = variable("block", axis)
            factor = dict(start).get(monomial, 0)
            if factor > 0 and start.plus(block, -factor).number is not None:
                found.append(_Corner(axis, factor * step, start.offset * step))
    if len(found) != len(_long(shape)) or access.args[0].definition:
        raise _Irregular
    return found


class _Stencil:
    def __init__(
        self,
        program: Program,
        addition: Call[AddToTile],
        gradients: set[Value],
        plan: Plan,
        number: int,
    ):
        self.source, self.addition, self.gradients, self.plan = program, addition, gradients, plan
        self.tile = addition.args[-1]
        self.corners = _corners(addition, self.tile.shape)
        self.grid_axes, self.core, self.offsets = (
            tuple(each[i] for each in self.corners) for i in range(3)
        )
        self.halo = _plus(_long(self.tile.shape), self.core, -1)
        self.assumption = (
            f"addition {number} wraps around arrays of one shape, which the grid covers"
        )
        self.wraps = addition.operation.extension is PaddingMode.WRAP
        if (
            not (any(self.halo) or self.wraps)
            or min(self.halo) < 0
            or min(self.core) < 2
            or len(set(self.grid_axes)) < len(self.core)
            or math.prod(size + 1 for size in self.halo) > _MOST_WINDOWS
            or (addition.operation.extension and (not self.wraps or self.assumption in plan.denied))
        ):
            raise _Irregular
        self.program = Program(program.name)
        self.builder = Builder(self.program, addition.location)
        self.copier, self.loaded = Copier(self.builder), dict[Value, Tile]()
        self.windows: dict[tuple[Value, Shape, Shape], Tile | None] = {}
        self.linear = forward_slice(
            program,
            [load.result for load in program.calls_of(Load) if origins(load.args[0]) <= gradients],
        )
        self.arrays = {addition.args[0].name: self._long_axes(self.tile.shape)}

    def launch(self, axes: frozenset[int]) -> Launch:
        sizes = grid_sizes(self.source)
        for call in self.source.calls_of(NumBlocks):
            self.copier.values[call.result] = sizes[call.operation.axis]
        with inside(self.builder, self.program):
            windows = itertools.product(*(range(size + 1) for size in self.halo))
            if (summed := total(self._term(inner, sizes) for inner in windows)) is None:
                raise _Irregular
            shape, index = self._placed(self.addition, self.tile.shape, self.core, self._ids())
            steps = [
                size if size > 1 else step
                for size, step in zip(shape, self.addition.operation.steps)
            ]
            self.builder.location = self.addition.location
            apply(
                AddToTile(steps=tuple(steps)),
                operand_of(self.addition.args[0]),
                *index,
                reshape(summed, shape),
            )
        self.program.parameters = list(self.source.parameters)
        if self.wraps:
            self.plan.assumptions[self.assumption] = self._is_periodic
        text = "Each block gathers what its neighbours would have added to its tile"
        return Launch(
            self.program, self._grid, axes, notes=[Note("Grid", text, self.addition.location)]
        )

    def _extents(self, name: str, sizes: Sizes) -> Shape:
        return tuple(sizes.arguments[name][axis] for axis in self.arrays[name])

    def _grid(self, sizes: Sizes) -> Shape:
        grid = list(sizes.grid)
        for axis, core, extent in zip(
            self.grid_axes, self.core, self._extents(self.addition.args[0].name, sizes)
        ):
            grid[axis] = -(-extent // core)
        return tuple(grid)

    def _is_periodic(self, sizes: Sizes) -> bool:
        shapes = {self._extents(name, sizes) for name in self.arrays}
        return len(shapes) == 1 and all(map(operator.ge, sizes.grid, self._grid(sizes)))

    @staticmethod
    def _long_axes(shape: Shape) -> list[int]:
        return [axis for axis, size in enumerate(shape) if size > 1]

    def _ids(self) -> list[Tile]:
        return [apply(BlockId(axis)) for axis in self.grid_axes]

    def _placed(
        self, access: Call[Any], old: Shape, sizes: Shape, starts: Sequence[Tile]
    ) -> tuple[Shape, list[Tile]]:
        """The shape and the index of an access that has these along its long axes."""
        new = dict(zip(self._long_axes(old), zip(sizes, starts)))
        pairs = [
            new.get(axis) or (1, self._scalar(index))
            for axis, index in enumerate(access.args[1 : 1 + len(old)])
        ]
        return tuple(size for size, _ in pairs), [index for _, index in pairs]

    def _scalar(self, value: Value) -> Tile:
        """A copy of a value that is the same at every position."""
        sources = [each for each in backward_slice([value]) if each.definition]
        if not all(each.call for each in sources) or axes_behind([value]).intersection(
            self.grid_axes
        ):
            raise _Irregular
        if any(each.operation and each.operation.has_effect for each in sources):
            raise _Irregular
        return tile_of(self.copier.recompute(value, lambda each: not each.definition))

    def _term(self, inner: Shape, grid: list[Value]) -> Tile | None:
        """What the cotangent's window at `inner` adds to this block's core, from wherever it is."""
        shift = tuple(-at for at in _plus(inner, self.offsets))
        term = self._window(self.tile, inner, shift)
        for axis, block in enumerate(self._ids() if term is not None and not self.wraps else ()):
            position = block * self.core[axis] + shift[axis] + positions(self.core, axis)
            end = tile_of(grid[self.grid_axes[axis]]) * self.core[axis]
            term = where((position >= 0) & (position < end), term, 0)
        return term

    def _window(self, value: Value, inner: Shape, shift: Shape) -> Tile | None:
        """Of a cotangent, it is only the part that comes from the same lane of each output."""
        if (key := (value, inner, shift)) not in self.windows:
            self.windows[key] = self._computed(value, inner, shift)
        return self.windows[key]

    def _computed(self, value: Value, inner: Shape, shift: Shape) -> Tile | None:
        operation, sources = value.operation, value.sources
        if len(_long(value.shape)) != len(self.core) or not self._is_regular(value):
            raise _Irregular
        if value in self.linear and not all(
            0 <= at <= n - core for at, n, core in zip(inner, _long(value.shape), self.core)
        ):
            return None
        if isinstance(operation, Broadcast) and sources[0].size == 1 and value not in self.linear:
            return broadcast(reshape(self._scalar(sources[0]), ()), self.core)
        if isinstance(operation, Reshape) and _long(sources[0].shape) == _long(value.shape):
            return self._window(sources[0], inner, shift)
        if isinstance(operation, Pad) or (
            isinstance(operation, Slice)
            and value not in self.linear
            and set(operation.steps) == {1}
        ):
            if self._long_axes(sources[0].shape) != self._long_axes(value.shape):
                raise _Irregular
            starts = [operation.starts[axis] for axis in self._long_axes(value.shape)]
            return self._window(
                sources[0], _plus(inner, starts, -1 if isinstance(operation, Pad) else 1), shift
            )
        if is_call(load := value.definition, Load):
            return self._of_load(load, inner, shift)
        if not (isinstance(operation, Elementwise | Select | Cast) and value.call):
            raise _Irregular
        return self._lanewise(value.call, inner, shift)

    def _is_regular(self, value: Value) -> bool:
        """A margin is shared with the neighbours, so whatever is done there must be linear."""
        margin, operation = _plus(_long(value.shape), self.core, -1), value.operation
        if isinstance(operation, Pad):
            ends = _plus(operation.starts, value.sources[0].shape)
            return min(operation.starts) >= 0 and all(map(operator.le, ends, value.shape))
        if min(margin) < 0 or (value is self.tile and value not in self.linear):
            return False
        if value not in self.linear or not any(margin) or isinstance(operation, Reshape | Cast):
            return True
        name = operation.name if operation else ""
        first, *others = (each in self.linear or is_zero(each) for each in value.sources or [value])
        if name in ("mul", "mul_or_zero"):
            return first != others[0]
        return name in ("add", "negative", "select") and all(others) and first == (name != "select")

    def _lanewise(self, call: Call[Operation], inner: Shape, shift: Shape) -> Tile | None:
        terms = {arg: self._window(arg, inner, shift) for arg in call.args if arg in self.linear}
        present = [term for term in terms.values() if term is not None]
        if terms and not present:
            return None
        if len(present) < len(terms) and call.operation == Elementwise("add"):
            return present[0]
        operands = [self._window(arg, inner, shift) for arg in call.args]
        self.builder.location = call.location
        tiles = [
            zeros(self.core, arg.dtype) if x is None else x for arg, x in zip(call.args, operands)
        ]
        result: Tile = apply(call.operation, *tiles)
        return result

    def _of_load(self, load: Call[Load], inner: Shape, shift: Shape) -> Tile:
        """All the windows of a load are slices of one tile, which has room for every shift."""
        shape, corners = load.result.shape, _corners(load, load.result.shape)
        margin, at = (
            _plus(_long(shape), self.core, -1),
            _plus(inner, _plus(shift, _plus(self.halo, self.offsets))),
        )
        is_plain = not any(margin) and not any(corner.offset for corner in corners)
        mode = load.operation.extension
        if (
            [corner[:2] for corner in corners] != [corner[:2] for corner in self.corners]
            or not all(0 <= start <= room for start, room in zip(inner, margin))
            or (load.result in self.linear and any(margin))
            or (
                self.wraps
                and not (is_plain or (mode is PaddingMode.WRAP and load.result not in self.linear))
            )
        ):
            raise _Irregular
        if load.result not in self.loaded:
            lowest = _plus(
                [corner.offset for corner in corners], _plus(self.halo, self.offsets), -1
            )
            starts = [
                block * core + low for block, core, low in zip(self._ids(), self.core, lowest)
            ]
            box, index = self._placed(load, shape, _plus(_long(shape), self.halo), starts)
            steps = tuple(
                1 if size > 1 else step for size, step in zip(shape, load.operation.steps)
            )
            access = replace(
                load.operation,
                shape=box,
                steps=steps,
                check_bounds=True,
                extension=PaddingMode.WRAP if self.wraps and is_plain else mode,
            )
            self.builder.location = load.location
            self.loaded[load.result] = reshape(
                apply(access, operand_of(load.args[0]), *index), _long(box)
            )
            self.arrays[load.args[0].name] = self._long_axes(shape)
        window: Tile = apply(Slice(at, (1,) * len(at), self.core), self.loaded[load.result])
        return window
