"""Gives a tile one window in shared memory, which all its slices read.

A slice that is not aligned moves elements between threads. The tile is written once, the block
passes one barrier, and each slice is then only a read. A tile that is loaded just to be sliced is
copied straight to its window, so it takes no registers, and its halo rounds no size up.

    %1 = load(x, ..., shape=(130))                %1 = copy_to_window(x, ...)
    %2 = slice(%1, starts=(0), ...)       ->      %2 = await_copies(%1)
    %3 = slice(%1, starts=(2), ...)               %3 = read_window(%2, starts=(0), ...)
                                                  %4 = read_window(%2, starts=(2), ...)

Slices that get no window stay if they are aligned, and are expanded if not.
"""

from collections import defaultdict
from typing import Any

from ...ir.builder import Builder, building_before, insert_before
from ...ir.program import Call, If, Program, Region, Statement, Value, is_call
from ...ir.queries import enclosing, is_defined_in, loops_around, users
from ...ir.rewriting import replace_uses
from ...language.arithmetic import maximum, minimum
from ...language.core.collective import Mma
from ...language.core.elementwise import Select
from ...language.core.numbers import Literal
from ...language.core.views import Broadcast
from ...language.shapes import Repack
from ...language.slicing import Extract, Slice
from ...target import WARP_SIZE, WARPGROUP
from ...transforms.expand import expand
from ...transforms.simplify import simplify
from ..obstacles import NoWindow
from ..plan import Plan
from ..window_operations import ReadWindow, ToWindow
from .direct_copies import copy_loads_directly
from .tracing import Trace, is_aligned, trace

READERS = (Slice, Extract, Repack)  # what can read a window
_FEWEST_THREADS = WARPGROUP * WARP_SIZE  # in a block with tiles of a usual size


def share_slices(program: Program, plan: Plan) -> None:
    readers, by_tile = users(program), defaultdict(list)
    for call in program.calls():
        if isinstance(call.operation, READERS):
            found = trace(call, readers)
            by_tile[found.tile, _scope(call, found.tile)].append(found)
    has_products, room = bool(program.calls_of(Mma)), room_for_a_window(program, plan)
    windows, replacements = [], {}
    for (tile, scope), traces in by_tile.items():
        sharing = _worth_a_window(tile, traces, has_products)
        if not sharing or _bytes(tile) > room:
            if not all(is_aligned(each.call) for each in sharing):
                plan.obstacles[program] = [NoWindow.NO_ROOM]
            continue
        windows.append(Call(ToWindow(), [tile], sharing[0].call.location))
        insert_before(_before_all([each.call for each in sharing], scope), windows[-1])
        for each in sharing:
            with building_before(each.call) as builder:
                replacements[each.call.result] = _read(builder, windows[-1].result, each)
    if windows:
        replace_uses(program.walk(), replacements)
        simplify(program)
        _write_together(program, room // 2)
        copy_loads_directly(program, plan)
    expand(program)


def room_for_a_window(program: Program, plan: Plan) -> int:
    """Ring buffers, or the kernel that calls a cooperative function, need most of what there is."""
    if plan.saves_shared_memory:
        return 0
    return plan.shared_limit // (3 if plan.cooperative or program.calls_of(Mma) else 1)


def _bytes(tile: Value) -> int:
    return tile.size * tile.dtype.itemsize


def _worth_a_window(tile: Value, traces: list[Trace], has_products: bool) -> list[Trace]:
    """The slices that should read a window of `tile`.

    Aligned slices are better left to the layouts, unless they are many and too small to spread over
    the threads, and their tile is too large for shuffles. A lone `extract` selects among registers.
    """
    if not tile.is_tile:
        return []
    moving = [each for each in traces if not is_aligned(each.call)]
    if len(traces) == 1 and moving and _is_cheap_to_select(moving[0].call):
        return []
    small = [each for each in traces if each.call.result.padded_size <= _FEWEST_THREADS]
    if not moving and (len(small) < 3 or tile.padded_size <= WARP_SIZE):
        return []
    # A product may read a large aligned slice where it lies, in a ring's slot.
    return small if has_products and not moving else traces


def _is_cheap_to_select(call: Call[Any]) -> bool:
    """Selecting visits the whole tile, which must not happen more often than the tile changes."""
    tile = call.args[0]
    cuts = zip(call.result.shape, tile.shape)
    keeps_padding = all(part == whole or part.bit_count() == 1 for part, whole in cuts)
    is_repeated = any(not is_defined_in(tile, loop) for loop in loops_around(call.parent))
    return isinstance(call.operation, Extract) and keeps_padding and not is_repeated


def _scope(call: Call[Any], tile: Value) -> Region:
    """The outermost region around `call` that sees `tile`. A `While` has two that see its phis."""
    definition, regions = tile.definition, enclosing(call.parent)
    assert definition
    return next(each for each in regions if each.owner is definition or each is definition.parent)


def _before_all(calls: list[Call[Any]], region: Region) -> Statement:
    """Where a window is written: in `region`, or in a branch of it that has all of `calls`."""
    for inner in reversed(enclosing(calls[0].parent)):
        is_arm = isinstance(inner.owner, If) and inner.owner.parent is region
        if is_arm and all(inner in enclosing(call.parent) for call in calls):
            region = inner
    statement: Statement = calls[0]
    while statement.parent is not region:
        assert statement.parent.owner
        statement = statement.parent.owner
    return statement


def _read(builder: Builder, window: Value, found: Trace) -> Value:
    """An index that may be out of range reads the nearest piece, and zeros replace that."""
    shape, indices, in_range = found.call.result.shape, [], None
    for value, count in found.indices:
        with builder.tile_code(value) as (index,):
            if count:
                nearest = minimum(maximum(index, 0), count - 1)
                in_range = nearest == index if in_range is None else in_range & (nearest == index)
                index = nearest
            indices.append(builder.value_of(index))
    read = ReadWindow(
        tuple(found.starts), tuple(found.hops), shape, tuple(found.jumps), found.wraps
    )
    tile = builder.emit(read, window, *indices)
    for function in found.functions:
        tile = builder.emit(function, tile)
    if in_range is None:
        return tile
    scalars = builder.value_of(in_range), builder.emit(Literal(tile.dtype, 0))
    mask, zeros = (builder.emit(Broadcast(shape), scalar) for scalar in scalars)
    return builder.emit(Select(), mask, tile, zeros)


def _write_together(program: Region, room: int) -> None:
    """Moves a write up to an earlier one if its tile is ready, so one barrier serves both."""
    for region in program.all_regions():
        first: Statement | None = None
        total, defined_since = 0, set[Value]()
        for statement in list(region.statements):
            if not is_call(statement, ToWindow):
                defined_since.update(statement.results)
                continue
            (tile,) = statement.args
            total += _bytes(tile)
            if first and tile not in defined_since and total <= room:
                statement.remove()
                insert_before(first, statement)
            else:
                first, total, defined_since = statement, _bytes(tile), set()
