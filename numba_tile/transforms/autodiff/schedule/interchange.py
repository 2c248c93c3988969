"""Gives the gradient of a product's operand a launch of its own, in which each tile has one owner.

The backward kernel of a matmul would add to a tile of `a.gradient` from every block in a row of the
grid, in every iteration. Exchanging the loop with the grid's axis makes that a matmul again:

    block (i, j):                               block (i, j):  staged[i, j] = c
        c = ...                          ->
        for k:                                  block (i, k):
            a.gradient[i, k] += c @ b[k, j].T       for j: total += staged[i, j] @ b[k, j].T
                                                    a.gradient[i, k] += total

`i` and `j` are the block's *coordinates*. They need not be its ids: if they are computed, as in a
matmul that swizzles its blocks, `staged` is itself a gradient that blocks add to, and the blocks
must between them take every pair that the arrays have room for.

Transposing a product of 128 x 256 x 64 gives one of 128 x 64 x 256, which is slow. So the new block
takes four of the old iterations at once, and cuts the depth in four. That restores the first shape.
"""

import contextlib
import enum
import functools
import math
import operator
from collections.abc import Collection

from ....ir.builder import Builder, building_before, tile_of
from ....ir.program import Call, For, Program, Value, is_call
from ....ir.queries import behind, uniform_literal
from ....language.arithmetic import where
from ....language.casts import cast
from ....language.core.base import ArraySpec
from ....language.core.collective import Mma
from ....language.core.memory import BlockId, Load, NumBlocks, TiledAccess
from ....language.core.numbers import Cast, Literal
from ....language.core.views import Permute, Reshape
from ....language.creation import positions, zeros
from ....language.dtypes import bool_, float32, int32
from ....language.machine import apply
from ....language.shapes import reshape
from ...simplify import remove_dead_code
from ..additions import additions_in, cotangent_of
from ..analysis.host_values import Size, Sizes, bounds_of
from ..analysis.visits import times_visited, visits
from ..building import inside, squeezed, wide
from ..operations import AddToTile
from ..plan import Buffer, Launch, Note, Plan
from .grid_loops import block_ids, grid_sizes, is_a_grid
from .nests import Nest
from .rebuilding import CannotResize, Rebuilder, Role, Roles, roles_of_operand

_NOTE = "This gradient is a matmul of its own, with one block for each of its tiles"
ALLOWED_BYTES = 1 << 24  # for what is staged, unless the kernel's arguments take more than that
_LEAST_ITERATIONS = 8  # for each of the blocks that share a long sum


def interchange(program: Program, axes: Collection[int], plan: Plan) -> list[Launch]:
    """Takes such additions out of `program`, and returns their launches."""
    launches, stagings = list[Launch](), dict[For, _Staging]()
    for addition in additions_in(program):
        loop = addition.parent.owner
        if not (isinstance(loop, For) and (nest := Nest(program, loop, addition, axes)).can_move()):
            continue
        if not nest.by_ids:
            # The new launch takes every pair of coordinates, and must read no more than the kernel.
            if (reach := _reach(nest, plan)) is _Reach.NOT_ALL:
                continue
            if reach is _Reach.EACH_ONCE:
                nest.staged = [tile for tile in nest.staged if not _is_in_memory(nest, tile)]
        if _has_room(nest, plan):
            staging = stagings.setdefault(loop, _Staging(program, plan))
            launches.append(_Moved(nest, staging, plan).launch())
            addition.remove()
    remove_dead_code(program)
    return launches


class _Reach(enum.Enum):
    """How often the blocks between them take the points of a nest's coordinates."""

    NOT_ALL = enum.auto()  # or not that the host can tell
    EACH_ONCE = enum.auto()
    SOME_AGAIN = enum.auto()


def _reach(nest: Nest, plan: Plan) -> _Reach:
    if not (listed := visits(nest.loop, nest.coordinates, lambda sizes: sizes.grid)):
        return _Reach.NOT_ALL
    counts = [_size(nest.count(coordinate)) for coordinate in nest.coordinates]

    def reach(sizes: Sizes) -> _Reach:
        if (rows := listed(sizes)) is None:
            return _Reach.NOT_ALL
        times = times_visited(rows, [count(sizes) for count in counts])
        if not times.all():
            return _Reach.NOT_ALL
        return _Reach.EACH_ONCE if times.max() == 1 else _Reach.SOME_AGAIN

    return plan.ask_of_the_grid(reach, usual=_Reach.EACH_ONCE)


def _is_in_memory(nest: Nest, tile: Value) -> bool:
    """Whether it was only loaded, at the nest's coordinates."""
    load = behind(tile, Reshape | Permute | Cast).definition
    if not is_call(load, Load) or load.operation.has_effect:
        return False
    return all(
        arg in nest.coordinates or not arg.definition or uniform_literal(arg) for arg in load.args
    )


def _has_room(nest: Nest, plan: Plan) -> bool:
    """Whether the new grid is within CUDA's limits, and what is staged fits in memory.

    That is normally the size of an output. In a kernel over all pairs of rows, it is far larger.
    """
    grid = [_size(nest.count(coordinate)) for coordinate in nest.new_axes]
    counts = [_size(nest.count(coordinate)) for coordinate in nest.coordinates]
    size = sum(tile.padded_bytes for tile in nest.staged)

    def fits(sizes: Sizes) -> bool:
        allowed = max(ALLOWED_BYTES, sizes.argument_bytes)
        return size * math.prod(count(sizes) for count in counts) <= allowed

    return plan.ask(lambda sizes: fits(sizes) and is_a_grid(count(sizes) for count in grid))


class _Staging:
    """The tiles that the first launch leaves in memory, from before one loop."""

    def __init__(self, program: Program, plan: Plan) -> None:
        self.program, self.plan = program, plan
        self.loads: dict[tuple[Value, ...], Call[Load]] = {}

    def load(self, nest: Nest, tile: Value) -> Call[Load] | None:
        if tile not in nest.staged:
            return None
        if (key := (tile, *nest.coordinates)) not in self.loads:
            self.loads[key] = self._stage(nest, tile)
        return self.loads[key]

    def _stage(self, nest: Nest, tile: Value) -> Call[Load]:
        dtype = float32 if tile.dtype.is_restricted or tile.dtype is bool_ else tile.dtype
        name, shape = (
            f"staged:{len(self.plan.staged)}",
            (1,) * len(nest.coordinates) + squeezed(tile.shape),
        )
        array = self.program.add_parameter(name, ArraySpec(dtype, len(shape), int32))
        counts = [_size(nest.count(coordinate)) for coordinate in nest.coordinates]
        own = squeezed(tile.shape)
        buffer = Buffer(name, dtype, lambda sizes: (*(count(sizes) for count in counts), *own))
        self.plan.buffers.append(buffer)
        self.plan.staged.append(buffer)
        with building_before(nest.loop) as builder, builder.tile_code(tile) as (value,):
            index = [*nest.coordinates, *(builder.value_of(0) for _ in own)]
            builder.emit(
                AddToTile(steps=shape),
                array,
                *index,
                builder.value_of(reshape(cast(value, wide(dtype)), shape)),
            )
        load = Load(steps=shape, shape=shape, padding=Literal(dtype, 0))
        return Call(load, [array, *index], nest.addition.location)


def _size(count: Value) -> Size:
    bounds = bounds_of(count)
    assert bounds
    return lambda sizes: max(bounds(sizes)[1], 0)


class _Moved:
    """The launch that makes one addition."""

    def __init__(self, nest: Nest, staging: _Staging, plan: Plan) -> None:
        self.nest, self.plan = nest, plan
        self.staged = functools.partial(staging.load, nest)
        self.counts = {value: nest.count(value) for value in (*nest.new_axes, *nest.summed)}
        self.roles = tuple(
            Role.WIDER if v is nest.loop.index else None for v in nest.addition.args[1:-1]
        )

    def launch(self) -> Launch:
        """The tile gets as much wider as the products get shallower, if its operations allow."""
        width = cotangent_of(self.nest.addition).shape[self.roles.index(Role.WIDER)]
        depths = {product.sources[0].shape[-1] for product in self.nest.products()}
        if len(depths) == 1 and width > 1 and (depth := depths.pop()) % width == 0:
            with contextlib.suppress(CannotResize):
                self._check_overrun(depth // width)
                return self._launch(depth // width)
        return self._launch(1)

    def _check_overrun(self, factor: int) -> None:
        """A wider tile may pass the loop's end, and a view's bounds may be past its array's."""
        accesses = self.nest.loop.body.calls_of(TiledAccess)
        count = _size(self.nest.loop.args[1])
        has_views = any(call.args[0].definition for call in accesses)
        if has_views and self.plan.ask(lambda sizes: count(sizes) % factor > 0):
            raise CannotResize

    def _launch(self, factor: int) -> Launch:
        nest = self.nest
        own, summed = (
            [_size(self.counts[v]) for v in each] for each in (nest.new_axes, nest.summed)
        )
        widths = [factor if value is nest.loop.index else 1 for value in nest.new_axes]

        def tiles(sizes: Sizes) -> list[int]:
            return [-(-count(sizes) // width) for count, width in zip(own, widths)]

        def shares(sizes: Sizes) -> int:
            iterations = factor * math.prod(count(sizes) for count in summed)
            room = sizes.multiprocessors // max(math.prod(tiles(sizes)), 1)
            return max(min(room, iterations // _LEAST_ITERATIONS), 1)

        # With too few tiles to fill the GPU, the grid's last axis shares out the sum.
        is_split = len(own) < 3 and self.plan.ask_of_the_grid(
            lambda sizes: shares(sizes) > 1, False
        )

        def grid(sizes: Sizes) -> tuple[int, ...]:
            return (*tiles(sizes), shares(sizes) if is_split else 1, 1)[:3]

        axes, note = frozenset(range(len(own) + is_split)), Note("Grid", _NOTE, nest.loop.location)
        return Launch(self._program(factor, is_split), grid, axes, notes=[note])

    def _program(self, factor: int, is_split: bool) -> Program:
        nest, program = self.nest, Program(self.nest.program.name)
        builder, sizes = Builder(program, nest.addition.location), grid_sizes(nest.program)
        given = {
            call.result: sizes[call.operation.axis] for call in nest.program.calls_of(NumBlocks)
        }
        with inside(builder, program):
            given |= {
                value: builder.emit(BlockId(axis)) for axis, value in enumerate(nest.new_axes)
            }
            outer = Rebuilder(builder, nest.loop.index, factor, given, self.staged)
            tile = cotangent_of(nest.addition)
            own = self.roles if factor > 1 else (None,) * len(self.roles)
            roles = self._roles_of_core(tile, own)
            outer.known[nest.core, roles] = self._sum(outer, roles, is_split)
            result, axis = tile_of(outer.value(tile, self.roles)), self.roles.index(Role.WIDER)
            if factor > 1:  # The last tile may reach past the loop's last iteration.
                first = tile_of(given[nest.loop.index]) * factor
                iteration = first + positions(result.shape, axis) // tile.shape[axis]
                result = where(iteration < tile_of(outer.value(nest.loop.args[1])), result, 0)
            access, args = outer.access(nest.addition, tile.shape, own)
            builder.location = nest.addition.location
            builder.emit(access, *args, builder.value_of(result))
        program.parameters = list(nest.program.parameters)
        return program

    def _roles_of_core(self, tile: Value, roles: Roles) -> Roles:
        while tile is not self.nest.core:
            roles, (tile,) = roles_of_operand(tile, roles), tile.sources
        return roles

    def _sum(self, outer: Rebuilder, roles: Roles, is_split: bool) -> Value:
        nest, builder, factor = self.nest, outer.builder, outer.factor
        counts = [outer.value(self.counts[value]) for value in nest.summed]
        total = functools.reduce(operator.mul, map(tile_of, counts)) * factor
        axis = len(nest.new_axes)
        start, step = (apply(BlockId(axis)), apply(NumBlocks(axis))) if is_split else (0, 1)
        first, stop, stride = map(builder.value_of, (start, total, step))
        loop = For(first, stop, stride, nest.loop.location)
        shape = outer.resized(nest.core.shape, roles)
        carried = loop.carry(builder.value_of(zeros(shape, nest.core.dtype)))
        builder.add(loop)
        with inside(builder, loop.body):
            number, part = divmod(tile_of(loop.index), factor)
            ids = block_ids(number, range(len(counts)), counts)
            given = {
                **outer.given,
                **{v: builder.value_of(ids[n]) for n, v in enumerate(nest.summed)},
            }
            inner = Rebuilder(builder, nest.loop.index, factor, given, self.staged, part)
            carried.next = self._add_term(inner, roles, carried.current)
        return carried.result

    def _add_term(self, inner: Rebuilder, roles: Roles, total: Value) -> Value:
        if not (products := self.nest.products()):
            return inner.builder.value_of(tile_of(total) + tile_of(inner.value(self.nest.core)))
        *batch, rows, columns = roles
        for product in products:
            left, right, _ = product.sources
            left = inner.value(left, (*batch, rows, Role.PART))
            right = inner.value(right, (*batch, Role.PART, columns))
            total = inner.builder.emit(Mma(), left, right, total)
        return total
