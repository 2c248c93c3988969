"""Sums in registers what would otherwise be added to the same elements of a gradient many times.

for k in range(0, n, 1):                    %0 = for k in range(0, n, 1) carrying (%1 = 0):
    add_to_tile(w.gradient, j, f(k))   ->       yield add(%1, f(k))
                                            add_to_tile(w.gradient, j, %0)
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ....ir.builder import Builder, building_before, insert_after, tile_of
from ....ir.program import Call, If, Loop, Program, Statement, Value
from ....ir.queries import backward_slice, enclosing, is_defined_in, loops_around
from ....language.casts import as_tile
from ....language.core.memory import Access, Extent, FlatArray
from ....language.machine import apply
from ....language.shapes import broadcast
from ....language.values import Tile
from ..building import Copier, operand_of, zeros_for
from ..operations import AddToElements, AddToTile


def additions_in(program: Program) -> list[Call[Access]]:
    return [
        call
        for call in program.calls_of(Access)
        if isinstance(call.operation, AddToTile | AddToElements)
    ]


def tile_position(addition: Call[Access]) -> int:
    """Which of its operands is the cotangent. The others say where that goes."""
    return len(addition.args) - 1 - bool(getattr(addition.operation, "masked", False))


def cotangent_of(addition: Call[Access]) -> Value:
    return addition.args[tile_position(addition)]


def address_of(addition: Call[Access]) -> list[Value]:
    return [
        arg for position, arg in enumerate(addition.args) if position != tile_position(addition)
    ]


def gather_additions(program: Program, only: Sequence[Call[Access]] | None = None) -> None:
    for addition in additions_in(program) if only is None else only:
        loops = [loop for loop in loops_around(addition.parent) if _can_leave(addition, loop)]
        if loops:
            _sink(addition, loops[-1])
    if only is None:
        _merge_equal_addresses(program)


def _can_leave(addition: Call[Access], loop: Loop) -> bool:
    """The addition is then made even if it never was before, so it needs bounds to be checked."""
    address = address_of(addition)
    behind = backward_slice(address, through=lambda value: is_defined_in(value, loop))
    inner = [value.operation for value in behind if is_defined_in(value, loop)]
    is_raw = isinstance(address[0].operation, FlatArray)
    return not is_raw and all(operation and operation.can_speculate for operation in inner)


def _sink(addition: Call[Access], loop: Loop) -> None:
    builder, tile = Builder(location=addition.location), cotangent_of(addition)
    copier = Copier(builder)
    address = [
        copier.recompute(v, lambda v: not is_defined_in(v, loop)) for v in address_of(addition)
    ]
    with building_before(loop) as before, before.tile_code():
        zeros = before.value_of(zeros_for(tile))
    owners = [region.owner for region in enclosing(addition.parent) if region.owner]
    total = _add_within(owners[: owners.index(loop) + 1][::-1], addition, zeros)
    with builder.tile_code():
        _add_within_bounds(addition.operation, list(map(operand_of, address)), tile_of(total))
    addition.remove()
    insert_after(loop, *builder.region.take_all())


def _add_within(nest: Sequence[Statement], addition: Call[Access], total: Value) -> Value:
    """Threads a running sum through the loops and branches around the addition, outermost first."""
    if not nest:
        with (
            building_before(addition) as builder,
            builder.tile_code(total, cotangent_of(addition)) as (x, y),
        ):
            return builder.value_of(x + y)
    outer, inner = nest[0], nest[1:]
    if isinstance(outer, Loop):
        carried = outer.carry(total)
        carried.next = _add_within(inner, addition, carried.current)
        return carried.result
    assert isinstance(outer, If)
    taken, more = (inner or [addition])[0].parent, _add_within(inner, addition, total)
    return outer.add_phi(*(more if arm is taken else total for arm in outer.regions)).result


def _add_within_bounds(access: Access, address: list[Any], tile: Tile) -> None:
    if isinstance(access, AddToTile):
        apply(replace(access, check_bounds=True), *address, tile)
        return
    assert isinstance(access, AddToElements)
    array, *indices = address[: 1 + access.rank]
    mask = address[-1] if access.masked else broadcast(as_tile(True), tile.shape)
    for axis, index in enumerate(indices):
        mask &= (index >= 0) & (index < apply(Extent(axis), array))
    apply(replace(access, masked=True), array, *indices, tile, mask)


def _merge_equal_addresses(program: Program) -> None:
    """For a tile that the forward kernel loads twice."""
    earlier: dict[tuple[object, ...], Call[Access]] = {}
    for addition in additions_in(program):
        tile = cotangent_of(addition)
        key = addition.parent, addition.operation, tile.shape, *address_of(addition)
        if other := earlier.get(key):
            with (
                building_before(addition) as builder,
                builder.tile_code(cotangent_of(other), tile) as (x, y),
            ):
                addition.args[tile_position(addition)] = builder.value_of(x + y)
            other.remove()
        earlier[key] = addition
