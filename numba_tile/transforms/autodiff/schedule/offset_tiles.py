"""Writes the other spellings of a stencil's accesses as tiles of whole arrays, for `halos`.

    gather(u, 8 * bid + arange(8) - 1)      ->      load(u, offset=8 * bid - 1, shape=8)

    load(u[2:], bid, shape=8)               ->      where(8 * bid + arange(8) < the view's length,
                                                          load(u, offset=8 * bid + 2, shape=8), 0)

Additions to gradients are rewritten in the same way.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ....ir.builder import Builder, building_before, tile_of
from ....ir.program import Call, Program, Value, is_call
from ....ir.queries import behind, tile_shape, uniform_literal
from ....ir.rewriting import replace_uses
from ....language.arithmetic import where
from ....language.casts import as_tile, cast
from ....language.core.base import Shape
from ....language.core.elementwise import Select
from ....language.core.memory import Access, BlockId, Gather, Load, SliceArray
from ....language.core.views import Broadcast, Reshape
from ....language.creation import positions
from ....language.dtypes import int64
from ....language.machine import apply
from ....language.shapes import broadcast, broadcast_together, reshape
from ....language.values import Tile
from ..analysis.host_values import Sizes, bounds_of
from ..analysis.polynomials import Reader, lane
from ..building import long_axes, operand_of
from ..operations import AddToElements, AddToTile
from ..plan import Plan
from .shifting import block_and_offset

_FARTHEST_START = 16  # A plan is made for each start of a view, so only small ones are tried.


class _Box(NamedTuple):
    """The elements of `array` from `place * steps` on, where `mask` is true."""

    array: Value
    place: list[Tile]
    steps: Shape
    shape: Shape
    mask: Tile | None


def rewrite_as_offset_tiles(program: Program, plan: Plan) -> None:
    """An access that has no such form is left alone."""
    for call in [each for each in program.calls_of(Access) if each.parent is program]:
        if isinstance(call.operation, Gather | AddToElements):
            _rewrite_indexed(program, call)
        elif isinstance(call.operation, Load | AddToTile) and not call.operation.extension:
            _rewrite_view(program, call, plan)


def _rewrite_view(program: Program, call: Call[Any], plan: Plan) -> None:
    access, view = call.operation, call.args[0].definition
    if not is_call(view, SliceArray) or view.args[0].definition:
        return
    cuts = view.operation.bounds(view.args)
    starts = {axis: _small_number(start, plan) for axis, (start, _) in cuts.items()}
    if None in starts.values():
        return
    shape = tile_shape(call)
    with building_before(call) as builder, builder.tile_code():
        index, steps = list(map(tile_of, call.args[1 : 1 + len(shape)])), list(access.steps)
        mask = as_tile(True)
        for axis, (_, length) in cuts.items():
            # In 32 bits, a distant tile's corner could wrap around into the view.
            position = cast(index[axis], int64) * steps[axis] + positions(shape, axis)
            mask &= (position >= 0) & (position < tile_of(length))
            index[axis], steps[axis] = index[axis] * steps[axis] + starts[axis], 1
        box = _Box(view.args[0], index, tuple(steps), shape, mask)
        if isinstance(access, Load):
            _load(program, builder, call, box, access.padding)
        else:
            _add(builder, call, box, tile_of(call.args[-1]))


def _small_number(value: Value, plan: Plan) -> int | None:
    if not (bounds := bounds_of(value)):
        return None

    def number(sizes: Sizes) -> int | None:
        low, high = bounds(sizes)
        return low if low == high <= _FARTHEST_START else None

    return plan.ask(number)


def _rewrite_indexed(program: Program, call: Call[Any]) -> None:
    array, indices, (tile,), mask = call.operation.split(call.args)
    padding, is_load = uniform_literal(tile), isinstance(call.operation, Gather)
    if array.definition or (is_load and not padding):
        return
    with building_before(call) as builder, builder.tile_code():
        if not (found := _corner_and_shape(indices, tile.shape)):
            return
        corner, shape = found
        box = _Box(array, corner, (1,) * len(shape), shape, mask and reshape(tile_of(mask), shape))
        if is_load:
            _load(program, builder, call, box, padding)
        else:
            _add(builder, call, box, reshape(tile_of(tile), box.shape))


def _corner_and_shape(indices: Sequence[Value], shape: Shape) -> tuple[list[Tile], Shape] | None:
    """Each index must be a scalar, or count along the next long axis of the tile."""
    corner, sizes, waiting = [], [], long_axes(shape)
    for index in indices:
        if (scalar := behind(index, Broadcast | Reshape)).size == 1:
            corner.append(reshape(tile_of(scalar), ()))
            sizes.append(1)
            continue
        if not waiting:
            return None
        sizes.append(shape[axis := waiting.pop(0)])
        if not (start := block_and_offset(Reader().read(index).plus(lane(axis, shape[axis]), -1))):
            return None
        grid_axis, factor, offset = start
        corner.append(apply(BlockId(grid_axis)) * factor + offset)
    return None if waiting else (corner, tuple(sizes))


def _load(program: Program, builder: Builder, call: Call[Any], box: _Box, padding: Any) -> None:
    access = Load(steps=box.steps, shape=box.shape, padding=padding)
    tile = apply(access, operand_of(box.array), *box.place)
    if box.mask is not None:
        tile = apply(Select(), *broadcast_together(box.mask, tile, tile_of(builder.emit(padding))))
    replace_uses(program.walk(), {call.result: builder.value_of(reshape(tile, call.result.shape))})


def _add(builder: Builder, call: Call[Any], box: _Box, tile: Tile) -> None:
    """The call keeps its identity, so that the caller can tell which addition it was."""
    tile = tile if box.mask is None else broadcast(where(box.mask, tile, 0), box.shape)
    operands = map(builder.value_of, (*box.place, tile))
    call.become(AddToTile(steps=box.steps), [box.array, *operands])
