"""Gives a gradient whose tiles overlap, as a stencil's do, a launch in which each has one owner.

A block that loads a tile with a halo, or several shifted tiles, would add to its neighbours'
elements too. But if the kernel does the same at every position, each block can instead work out
what its neighbours would have added to its own elements. The halo then moves from the gradient that
is written to the one that is read:

    forward:   out[p] = f(x[p - 1], x[p + 1])
    backward:  x.gradient[p - 1] += a[p] * c[p]     ->    x.gradient[p] += a[p + 1] * c[p + 1]
               x.gradient[p + 1] += b[p] * c[p]                           + b[p - 1] * c[p - 1]
"""

import contextlib
import copy
import itertools
import math
import operator
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ....ir.builder import Builder, tile_of
from ....ir.program import Call, Program, Statement, Value, is_call
from ....ir.queries import forward_slice
from ....ir.rewriting import clone, copy_of
from ....language.arithmetic import where
from ....language.core.base import Shape
from ....language.core.memory import Access, BlockId, NumBlocks
from ....language.creation import positions
from ....language.machine import apply
from ....language.modes import PaddingMode
from ....language.shapes import reshape
from ....language.values import Tile
from ...simplify import remove_dead_code, simplify
from ..additions import additions_in, any_is_extended
from ..analysis.host_values import Sizes, bounds_of
from ..analysis.ownership import Ownership, ownership
from ..analysis.polynomials import Reader, constant
from ..arrays import by_family, origins
from ..building import inside, long_axes, operand_of, total
from ..operations import AddToTile
from ..plan import Launch, Note, Plan
from .grid_loops import grid_sizes, is_a_grid
from .offset_tiles import rewrite_as_offset_tiles
from .shifting import Axis, Irregular, Shifter, axes_of

_MOST_WINDOWS = 1024
# The slopes of a filter that is not linear are computed again for each tap, so the code grows with
# the square of the taps. Past both of these limits it spills, and takes a minute to compile.
_MOST_CALLS, _MOST_GROWTH = 2500, 4


def stencil_launches(
    program: Program, axes: frozenset[int], gradients: Collection[Value], plan: Plan
) -> list[Launch]:
    """Takes the additions to such gradients out of `program`, and returns their launches."""
    families = by_family(additions_in(program)).values()
    if not (shared := [calls for calls in families if _may_overlap(calls, axes)]):
        return []
    rewritten, launches = Program(program.name, program.parameters), []
    copies, trial = clone(program, rewritten), Plan(plan.sizes)
    rewrite_as_offset_tiles(rewritten, trial)
    reads = [call for call in rewritten.calls_of(Access) if origins(call.args[0]) <= set(gradients)]
    linear = forward_slice(rewritten, [call.result for call in reads])
    for family in shared:
        tiled = [call for call in family if _is_of_a_tile(copies[call], rewritten)]
        additions: list[Any] = [copies[call] for call in tiled]
        with contextlib.suppress(Irregular):
            launches.append(_Stencil(rewritten, additions, linear, plan).launch(axes))
            for addition in tiled:
                addition.remove()
    if launches:  # Otherwise the plan is the same wherever the views start.
        plan.answers += trial.answers
    remove_dead_code(program)
    return launches


def _may_overlap(additions: list[Call[Access]], axes: Collection[int]) -> bool:
    return any_is_extended(additions) or ownership(additions, axes) < Ownership.EXCLUSIVE


def _is_of_a_tile(addition: Statement, program: Program) -> bool:
    return is_call(addition, AddToTile) and addition.parent is program and addition.args[-1].is_tile


def _size(program: Program) -> int:
    """How many calls on tiles it will have, once its repeated expressions are merged."""
    simplify(trial := copy_of(program))
    return sum(call.result.is_tile for call in trial.calls())


def _hull(additions: Sequence[Call[Any]]) -> list[Axis]:
    """The axes of the least tile that holds all of theirs."""
    first, found = additions[0], []
    layouts = [axes_of(call, call.args[-1].shape) for call in additions]
    if any(long_axes(call.args[-1].shape) != long_axes(first.args[-1].shape) for call in additions):
        raise Irregular
    for place, axes in zip(long_axes(first.args[-1].shape), zip(*layouts)):
        start = min(axis.offset for axis in axes)
        halo = max(axis.offset + axis.halo for axis in axes) - start
        if len({axis[:2] for axis in axes}) > 1 or min(axis.halo for axis in axes) < 0:
            raise Irregular
        moves = halo or first.operation.extension
        found.append(
            axes[0]._replace(offset=start, halo=halo)
            if moves
            else Axis(None, first.args[-1].shape[place])
        )
    return found


class _Stencil:
    def __init__(
        self, program: Program, additions: list[Call[Any]], linear: set[Value], plan: Plan
    ) -> None:
        if not additions or not all(call.args[-1] in linear for call in additions):
            raise Irregular
        self.source, self.additions, self.plan, self.axes = (
            program,
            additions,
            plan,
            _hull(additions),
        )
        self.array, self.shape = additions[0].args[0], additions[0].args[-1].shape
        self.wraps = additions[0].operation.extension is PaddingMode.WRAP
        if not self._is_possible():
            raise Irregular
        self.program = Program(program.name)
        self.builder = Builder(self.program, additions[0].location)
        self.shifter = Shifter(self.builder, self.axes, linear, self.wraps)

    def _is_possible(self) -> bool:
        moving = [axis for axis in self.axes if axis.grid_axis is not None]
        places = [place for place, axis in zip(long_axes(self.shape), self.axes) if axis in moving]
        reader = Reader()
        corners_elsewhere = {
            tuple(
                reader.read(index).times(constant(step))
                for axis, (index, step) in enumerate(zip(call.args[1:], call.operation.steps))
                if axis not in places
            )
            for call in self.additions
        }
        modes = {call.operation.extension for call in self.additions}
        is_periodic = modes == {PaddingMode.WRAP} and moving == self.axes
        return (
            len(corners_elsewhere) == 1
            and 0 < len(moving) == len({axis.grid_axis for axis in moving})
            and min(axis.core for axis in moving) > 1
            and math.prod(axis.halo + 1 for axis in moving) <= _MOST_WINDOWS
            and (modes == {None} or is_periodic)
        )

    def launch(self, axes: frozenset[int]) -> Launch:
        first, shifter, grid = self.additions[0], self.shifter, grid_sizes(self.source)
        for call in self.source.calls_of(NumBlocks):
            shifter.copier.values[call.result] = grid[call.operation.axis]
        with inside(self.builder, self.program):
            terms = [term for call in self.additions for term in self._terms(call, grid)]
            if (summed := total(terms)) is None:
                raise Irregular
            shape, steps, index = shifter.placed(
                first, self.shape, shifter.core, [0] * len(self.axes)
            )
            self.builder.location = first.location
            apply(AddToTile(steps=steps), operand_of(self.array), *index, reshape(summed, shape))
        self.program.parameters = list(self.source.parameters)
        if (size := _size(self.program)) > _MOST_CALLS and size > _MOST_GROWTH * _size(self.source):
            raise Irregular
        if self.wraps:
            shapes = [(first, self.shape), *((load, load.result.shape) for load in shifter.loaded)]
            self.accesses = [
                (copy.copy(call), shape, [bounds_of(i) for i in call.args[1 : 1 + len(shape)]])
                for call, shape in shapes
            ]
            if not self.plan.ask_of_the_grid(self._is_periodic, usual=True):
                raise Irregular
        if not self.plan.ask(lambda sizes: is_a_grid(self._grid(sizes))):
            raise Irregular
        text = "Each block gathers what its neighbours would have added to its tile"
        return Launch(self.program, self._grid, axes, notes=[Note("Grid", text, first.location)])

    def _terms(self, addition: Call[Any], grid: list[Value]) -> Iterator[Tile]:
        """What each window of its cotangent adds to this block's core, from wherever that is."""
        tile = addition.args[-1]
        own = [
            axis if ours.grid_axis is not None else ours
            for axis, ours in zip(axes_of(addition, tile.shape), self.axes)
        ]
        for inner in itertools.product(*(range(axis.halo + 1) for axis in own)):
            shift = tuple(-start - axis.offset for start, axis in zip(inner, own))
            if (term := self.shifter.window(tile, inner, shift)) is not None:
                yield term if self.wraps else self._within_grid(term, shift, grid)

    def _within_grid(self, term: Tile, shift: Shape, grid: list[Value]) -> Tile:
        """A position that no block of the forward launch had adds nothing."""
        for place, axis in enumerate(self.axes):
            if axis.grid_axis is not None:
                start = apply(BlockId(axis.grid_axis)) * axis.core + shift[place]
                position, end = (
                    start + positions(term.shape, place),
                    tile_of(grid[axis.grid_axis]) * axis.core,
                )
                term = where((position >= 0) & (position < end), term, 0)
        return term

    def _grid(self, sizes: Sizes) -> Shape:
        grid, extents = list(sizes.grid), sizes.arguments[self.array.name]
        for place, axis in zip(long_axes(self.shape), self.axes):
            if axis.grid_axis is not None:
                grid[axis.grid_axis] = -(-extents[place] // axis.core)
        return tuple(grid)

    def _is_periodic(self, sizes: Sizes) -> bool:
        """Every array must have the same period, and the grid must cover it.

        Along an axis where a tile has one element, such as a batch's, no index may wrap.
        """
        periods, is_inside = set(), all(map(operator.ge, sizes.grid, self._grid(sizes)))
        for call, shape, bounds in self.accesses:
            extents = sizes.arguments[call.args[0].name]
            periods.add(tuple(extents[axis] for axis in long_axes(shape)))
            for own, step, size, extent in zip(bounds, call.operation.steps, shape, extents):
                low, high = own(sizes) if own else (-1, -1)
                is_inside &= size > 1 or (low >= 0 and high * step < extent)
        return is_inside and len(periods) == 1
