"""Turns a gather, scatter or atomic add of a rectangle into a tiled access, which TMA can make.

Kernels that come from Triton name every element, even when the elements lie side by side:

    %1 = add(broadcast(%top), iota(size=128))
    %2 = add(broadcast(%left), iota(size=64))       ->      %3 = load(x, %top, %left / 64,
    %3 = gather(x, %1[:, None], %2[None, :])                          steps=(1, 64))

The step along an axis is whatever the corner is known to be a multiple of.
"""

from collections.abc import Sequence

from ...ir.builder import Builder, building_before, insert_after
from ...ir.program import Call, If, Loop, Program, Value, is_call
from ...ir.queries import uniform_literal, users
from ...ir.rewriting import replace_uses
from ...language.arithmetic import where
from ...language.core.base import Operation, TileSpec
from ...language.core.memory import (
    Atomic,
    Gather,
    IndexedAccess,
    Load,
    Scatter,
    Store,
    TiledAccess,
)
from ...language.core.numbers import Literal
from ...language.core.views import Iota, Permute, Reshape
from ...language.dtypes import bfloat16, float16, float32, int32
from ...transforms.simplify import remove_dead_code
from ..analysis.facts import find_facts
from ..analysis.rectangles import Rectangle, View, find_rectangle, is_computed, tiles_behind
from ..analysis.tensor_maps import obstacle_for
from ..obstacles import NoTma, Obstacle
from ..operations import AddTile
from ..plan import Plan


def use_tiled_accesses(program: Program, plan: Plan) -> None:
    if not (plan.pipelined and plan.target.has_tma):
        return
    readers, changed = users(program), False
    for call in program.calls_of(IndexedAccess):
        if call in plan.pipelined or (_only_writes_a_tile(call) and not readers[call.result]):
            obstacle = _try_rewrite(program, plan, call)
            plan.record(call, obstacle)
            changed |= not obstacle
    if changed:
        remove_dead_code(program)
        plan.facts = find_facts(program, plan.traits)


def _only_writes_a_tile(call: Call[IndexedAccess]) -> bool:
    """TMA can store any dtype, and we have it add the floats that also have vector atomics."""
    access, tile = call.operation, call.operation.split(call.args).values[0]
    adds = isinstance(access, Atomic) and access.function == "add"
    is_float_sum = adds and tile.dtype in (float16, bfloat16, float32)
    return tile.is_tile and (isinstance(access, Scatter) or is_float_sum)


def _try_rewrite(program: Program, plan: Plan, call: Call[IndexedAccess]) -> Obstacle | None:
    array, _, (tile,), _ = call.operation.split(call.args)
    if not (rectangle := find_rectangle(call, plan.facts)):
        return NoTma.INDEXED
    if not (access := _tiled_form(call.operation, rectangle, tile)):
        return NoTma.PADDING
    if obstacle := obstacle_for(access, array, rectangle.shape, plan.facts, plan.target):
        return obstacle
    first = _first_elements(program, [*rectangle.indices, *rectangle.conditions])
    with building_before(call) as builder:
        index = _tile_index(builder, rectangle, first)
        if isinstance(access, Load):
            loaded = builder.emit(access, array, *index)
            new = loaded.definition
            assert is_call(new, Load)
            plan.pipelined = {
                new if load is call else load: chosen for load, chosen in plan.pipelined.items()
            }
            in_order = builder.emit(Reshape(tuple(tile.shape[a] for a in rectangle.order)), loaded)
            back = sorted(range(len(tile.shape)), key=rectangle.order.__getitem__)
            call.become(Permute(tuple(back)), [in_order])
        else:
            tile = builder.emit(Permute(rectangle.order), tile)
            call.become(access, [array, *index, builder.emit(Reshape(rectangle.shape), tile)])
            call.define(Value(None))
    return None


def _tiled_form(access: IndexedAccess, rectangle: Rectangle, tile: Value) -> TiledAccess | None:
    """`tile` is what is written or, for a gather, the padding."""
    if not isinstance(access, Gather):
        kind = AddTile if isinstance(access, Atomic) else Store
        return kind(steps=rectangle.steps, order=access.order, scope=access.scope)
    if not (padding := uniform_literal(tile)):
        return None
    return Load(steps=rectangle.steps, shape=rectangle.shape, padding=padding, poison=access.poison)


def _tile_index(builder: Builder, rectangle: Rectangle, first: Sequence[Value]) -> list[Value]:
    """`first` is the corner and then the conditions. If one is false, the tile is out of bounds."""
    with builder.tile_code(*first) as tiles:
        index = [corner // step for corner, step in zip(tiles, rectangle.steps)]
        for condition in tiles[len(index) :]:
            index[0] = where(condition, index[0], int32.limits[1])
        return list(map(builder.value_of, index))


def _first_elements(program: Program, tiles: Sequence[Value]) -> list[Value]:
    """Computes the first element of each tile, by repeating its calls and phis on scalars."""
    wanted, first = tiles_behind(tiles), dict[Value, Value]()
    calls, phis = [], []
    for statement in program.walk():
        if isinstance(statement, Call) and (tile := statement.result) in wanted:
            scalar = Value(TileSpec(tile.dtype))
            if is_computed(tile):
                calls.append(_on_scalars(statement, scalar))
                insert_after(statement, calls[-1])
            else:
                insert_after(statement, Call(Reshape(()), [tile], statement.location, scalar))
            first[tile] = scalar
        for phi in [phi for phi in statement.phis if not wanted.isdisjoint(phi.values)]:
            assert isinstance(statement, If | Loop)
            phis.append(statement.add_phi(*phi.incoming))
            first.update(zip(phi.values, phis[-1].values))
            for value in phis[-1].values:
                value.spec = TileSpec(value.dtype)
    replace_uses(calls, first)
    for phi in phis:
        phi.incoming = [first[value] for value in phi.incoming]
    return [first.get(tile, tile) for tile in tiles]


def _on_scalars(call: Call[Operation], result: Value) -> Call[Operation]:
    operation = call.operation
    if isinstance(operation, Iota):
        operation = Literal(result.dtype, bits=0)
    elif isinstance(operation, View):
        operation = Reshape(())
    return Call(operation, call.args, call.location, result)
