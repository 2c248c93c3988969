"""Gives the gradient of a product's operand a launch of its own, in which each tile has one owner.

The backward kernel of a matmul would add to a tile of `a.gradient` from every block in a row of the
grid, in every iteration. Exchanging the loop with the grid's axis makes that a matmul again:

    block (i, j):                               block (i, j):  staged[i, j] = c
        c = ...                          ->
        for k:                                  block (i, k):
            a.gradient[i, k] += c @ b[k, j].T       for j: total += staged[i, j] @ b[k, j].T
                                                    a.gradient[i, k] += total

`i` and `j` are the block's *coordinates*. They need not be its ids: if they are computed, as in a
matmul that swizzles its blocks, `staged` is itself a gradient that blocks add to, and the new
launch covers whatever the arrays have room for. The product also gets back the shape that the
kernel's author chose. With tiles of 128 x 256 x 64 it would otherwise be 128 x 64 x 256.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Collection
from typing import Any

from ...ir.builder import Builder, building_before, tile_of
from ...ir.program import Call, For, Program, Value, is_call
from ...ir.queries import backward_slice, behind, is_defined_in, is_zero, uniform_literal
from ...language.arithmetic import cdiv, maximum, where
from ...language.casts import cast
from ...language.core.base import ArraySpec, TileSpec
from ...language.core.collective import Mma
from ...language.core.memory import Access, BlockId, Extent, Load, NumBlocks, TiledAccess
from ...language.core.numbers import Cast, Literal
from ...language.core.views import Broadcast, Permute, Reshape
from ...language.creation import positions, zeros
from ...language.dtypes import bool_, float32, int32
from ...language.machine import apply
from ...language.shapes import reshape
from ..simplify import remove_dead_code
from .building import inside, operand_of, wide
from .gathering import additions_in, cotangent_of
from .grid_loops import block_ids, grid_sizes
from .host_values import Size, Sizes, bounds_of
from .operations import AddToTile
from .plan import Buffer, Launch, Note, Plan
from .rebuilding import CannotResize, Rebuilder, Role, Roles, roles_of_operand
from .recovery import is_uniform

_VIEWS = Reshape | Permute
_LEAST_ITERATIONS = 8  # for each of the blocks that share a long sum


def interchange(program: Program, axes: Collection[int], plan: Plan) -> list[Launch]:
    """Takes such additions out of `program`, and returns their launches."""
    launches, stagings = list[Launch](), dict[For, _Staging]()
    for addition in additions_in(program):
        loop = addition.parent.owner
        if isinstance(loop, For) and (nest := _Nest(program, loop, addition, axes)).can_move():
            staging = stagings.setdefault(loop, _Staging(program, plan))
            launches.append(_Moved(nest, staging, plan, len(launches)).launch())
            addition.remove()
    remove_dead_code(program)
    return launches


class _Nest:
    """An addition in a loop, with what it takes from outside the loop."""

    def __init__(self, program: Program, loop: For, addition: Call[Access], axes: Collection[int]):
        self.program, self.loop, self.addition = program, loop, addition
        self.core = behind(cotangent_of(addition), _VIEWS)
        self.values = backward_slice(addition.args, through=self._is_rebuilt)
        order = {value: n for n, each in enumerate(program.walk()) for value in each.values}
        outside = [
            v for v in self.values - {loop.index} if v.definition and not self._is_rebuilt(v)
        ]
        outside.sort(key=order.__getitem__)
        self.by_ids = loop.parent is program and all(v.shape or _is_cheap(v) for v in outside)
        self.by_ids &= all(_is_id_or_uniform(v) for v in addition.args[:-1] if v is not loop.index)
        varying = [value for value in outside if not is_uniform(value)]
        self.staged = [v for v in varying if v.shape and not (self.by_ids and _is_cheap(v))]
        self.coordinates = [value for value in varying if not value.shape]
        if self.by_ids:
            self.coordinates = [_at_start(program, BlockId(axis)) for axis in sorted(axes)]
        self.uniform = [value for value in outside if value not in varying]
        self.own = [v for v in addition.args[1:-1] if v is loop.index or v in self.coordinates]
        self.summed = [value for value in self.coordinates if value not in self.own]

    def _is_own(self, value: Value) -> bool:
        return is_defined_in(value, self.loop) and value is not self.loop.index

    def _is_rebuilt(self, value: Value) -> bool:
        """A view is made again too, so that a tile and its transpose are staged as one."""
        return self._is_own(value) or (
            value.is_tile and isinstance(value.operation, _VIEWS | Broadcast)
        )

    def can_move(self) -> bool:
        start, stop, step = self.loop.args
        counts = is_zero(start) and uniform_literal(step) == Literal(int32, 1)
        own = [value.operation for value in self.values if self._is_own(value)]
        return bool(
            counts
            and is_uniform(stop)
            and bounds_of(stop)
            and isinstance(self.addition.operation, AddToTile)
            and not self.addition.operation.extension
            and any(isinstance(operation, Mma) for operation in own)
            and all(op and (op.can_speculate or type(op) is Load) for op in own)
            and self.loop.index in self.own
            and len(set(self.own)) == len(self.own) <= 3
            and self.summed
            and all(value.dtype.is_float or value.dtype is bool_ for value in self.staged)
            and all(map(_is_cheap, self.uniform))
            and (self.by_ids or self._is_zero_out_of_bounds())
        )

    def products(self) -> list[Value]:
        """The products that the cotangent is the sum of. Empty if it is anything else."""
        found, rest = list[Value](), self.core
        while isinstance(rest.operation, Mma):
            found, rest = [rest, *found], rest.sources[2]
        return found if is_zero(rest) else []

    def loads(self) -> list[Call[Load]]:
        """Those that, with a staged tile, make up one of the products."""
        pairs = ([behind(x, _VIEWS | Cast) for x in each.sources[:2]] for each in self.products())
        return [
            load
            for pair in pairs
            for tile, other in (pair, pair[::-1])
            if is_call(load := tile.definition, Load)
            and self._is_own(tile)
            and self._is_staged(other)
        ]

    def _is_staged(self, tile: Value) -> bool:
        return any(behind(value, _VIEWS | Cast) is tile for value in self.staged)

    def _is_zero_out_of_bounds(self) -> bool:
        """Whether a block whose coordinates are past the arrays' ends would add nothing."""
        loads = self.loads()
        accesses: list[Call[Any]] = [self.addition, *loads]
        return (
            0 < len(loads) == len(self.products())
            and all(value.spec == TileSpec(int32) for value in self.coordinates)
            and all(
                not call.args[0].definition and call.operation.check_bounds for call in accesses
            )
            and all(call.operation.steps == _shape(call) for call in accesses)
            and all(
                load.operation.padding.bits == 0 and not load.operation.extension for load in loads
            )
            and all(value in load.args for value in self.summed for load in loads)
        )

    def count(self, coordinate: Value) -> Value:
        """How many values it takes, from zero up."""
        if coordinate is self.loop.index:
            return self.loop.args[1]
        if self.by_ids:
            assert isinstance(coordinate.operation, BlockId)
            return _at_start(self.program, NumBlocks(coordinate.operation.axis))
        builder, counts = Builder(), []
        with builder.tile_code():
            for call in self.loop.body.calls_of(TiledAccess):
                for axis, step in enumerate(
                    call.operation.steps if not call.args[0].definition else ()
                ):
                    if call.args[1 + axis] is coordinate:
                        counts.append(cdiv(apply(Extent(axis), operand_of(call.args[0])), step))
            count = builder.value_of(cast(functools.reduce(maximum, counts), int32))
        self.program.insert(0, *builder.region.take_all())
        return count


def _shape(access: Call[Any]) -> tuple[int, ...]:
    return access.result.shape or access.args[-1].shape


def _is_id_or_uniform(value: Value) -> bool:
    return isinstance(value.operation, BlockId) or is_uniform(value)


def _is_cheap(value: Value) -> bool:
    """Whether it is better computed again than staged: a tile is, if it is only loaded."""
    sources = [each for each in backward_slice([value]) if each.definition]
    on_tiles = _VIEWS | Cast | Broadcast | Load
    return all(
        (op := each.operation)
        and (isinstance(op, on_tiles) or (op.can_speculate and not each.shape))
        for each in sources
    )


def _at_start(program: Program, operation: BlockId | NumBlocks) -> Value:
    for call in program.statements:
        if isinstance(call, Call) and call.operation == operation:
            call.remove()
            program.insert(0, call)
            return call.result
    program.insert(0, call := Call(operation))
    return call.result


class _Staging:
    """The tiles that the first launch leaves in memory, from before one loop."""

    def __init__(self, program: Program, plan: Plan) -> None:
        self.program, self.plan = program, plan
        self.loads: dict[tuple[Value, ...], Call[Load]] = {}

    def load(self, nest: _Nest, tile: Value) -> Call[Load] | None:
        if tile not in nest.staged:
            return None
        if (key := (tile, *nest.coordinates)) not in self.loads:
            self.loads[key] = self._stage(nest, tile)
        return self.loads[key]

    def _stage(self, nest: _Nest, tile: Value) -> Call[Load]:
        dtype = float32 if tile.dtype.is_restricted or tile.dtype is bool_ else tile.dtype
        name, shape = f"staged.{len(self.plan.staged)}", (1,) * len(nest.coordinates) + tile.shape
        array = self.program.add_parameter(name, ArraySpec(dtype, len(shape), int32))
        counts = [_size(nest.count(coordinate)) for coordinate in nest.coordinates]
        buffer = Buffer(
            name, dtype, lambda sizes: (*(n(sizes) for n in counts), *tile.shape), is_optional=True
        )
        self.plan.buffers.append(buffer)
        self.plan.staged.append(buffer)
        with building_before(nest.loop) as builder, builder.tile_code(tile) as (value,):
            index = [*nest.coordinates, *(builder.value_of(0) for _ in tile.shape)]
            builder.emit(
                AddToTile(steps=shape),
                array,
                *index,
                builder.value_of(reshape(cast(value, wide(dtype)), shape)),
            )
        load = Load(steps=shape, shape=shape, padding=Literal(dtype, 0))
        return Call(load, [array, *index], nest.addition.location)


def _size(count: Value) -> Size:
    assert (bounds := bounds_of(count))
    return lambda sizes: max(bounds(sizes)[1], 0)


class _Moved:
    """The launch that makes one addition."""

    def __init__(self, nest: _Nest, staging: _Staging, plan: Plan, number: int) -> None:
        self.nest, self.plan, self.assumption = nest, plan, f"product {number} has enough tiles"
        self.staged = functools.partial(staging.load, nest)
        self.counts = {value: nest.count(value) for value in (*nest.own, *nest.summed)}
        self.roles = tuple(
            Role.WIDER if v is nest.loop.index else None for v in nest.addition.args[1:-1]
        )
        # With too few tiles to fill the GPU, the grid's last axis shares out the sum.
        self.is_split = self.assumption in plan.denied

    def launch(self) -> Launch:
        factor, width = 1, cotangent_of(self.nest.addition).shape[self.roles.index(Role.WIDER)]
        depths = {product.sources[0].shape[-1] for product in self.nest.products()}
        with contextlib.suppress(CannotResize):
            if len(depths) == 1 and width > 1 and min(depths) % width == 0:
                program, factor = self._program(min(depths) // width), min(depths) // width
        if factor == 1:
            program = self._program(1)
        own, summed = (
            [_size(self.counts[v]) for v in each] for each in (self.nest.own, self.nest.summed)
        )
        widths = [factor if value is self.nest.loop.index else 1 for value in self.nest.own]

        def tiles(sizes: Sizes) -> list[int]:
            return [-(-count(sizes) // width) for count, width in zip(own, widths)]

        def shares(sizes: Sizes) -> int:
            iterations = factor * math.prod(count(sizes) for count in summed)
            room = sizes.multiprocessors // max(math.prod(tiles(sizes)), 1)
            return max(min(room, iterations // _LEAST_ITERATIONS), 1)

        if len(own) < 3 and not self.is_split:
            self.plan.assumptions[self.assumption] = lambda sizes: shares(sizes) == 1
        text = (
            "The loop over these tiles became the grid, and the blocks that share one became a loop"
        )
        note = Note("Grid", text, self.nest.loop.location)
        return Launch(
            program,
            lambda sizes: (*tiles(sizes), shares(sizes) if self.is_split else 1, 1)[:3],
            frozenset(range(len(own) + self.is_split)),
            notes=[note],
        )

    def _program(self, factor: int) -> Program:
        nest, program = self.nest, Program(self.nest.program.name)
        builder, sizes = Builder(program, nest.addition.location), grid_sizes(nest.program)
        given = {
            call.result: sizes[call.operation.axis] for call in nest.program.calls_of(NumBlocks)
        }
        with inside(builder, program):
            given |= {value: builder.emit(BlockId(axis)) for axis, value in enumerate(nest.own)}
            outer = Rebuilder(builder, nest.loop.index, factor, given, self.staged)
            tile = cotangent_of(nest.addition)
            own = self.roles if factor > 1 else (None,) * len(self.roles)
            roles = self._roles_of_core(tile, own)
            outer.known[nest.core, roles] = self._sum(outer, roles)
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

    def _sum(self, outer: Rebuilder, roles: Roles) -> Value:
        nest, builder, factor = self.nest, outer.builder, outer.factor
        counts = [outer.value(self.counts[value]) for value in nest.summed]
        total = functools.reduce(operator.mul, map(tile_of, counts)) * factor
        axis = len(nest.own)
        start, step = (apply(BlockId(axis)), apply(NumBlocks(axis))) if self.is_split else (0, 1)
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
