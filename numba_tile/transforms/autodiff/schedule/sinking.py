"""Sums in registers what would otherwise be added to the same elements of a gradient many times.

Before:                                     After:
    for k in range(0, n, 1):                    %0, %1 = for k in ... carrying (%2 = 0, %3 = false):
        add_to_tile(w.gradient, j, f(k))            yield add(%2, f(k)), true
                                                if %1:
                                                    add_to_tile(w.gradient, j, %0)

The flag matters because a kernel may compute an address that is out of bounds, and never use it.
"""

from collections.abc import Callable, Iterable, Sequence

from ....ir.builder import Builder, building_before, insert_after, tile_of
from ....ir.program import Call, If, Loop, Program, Statement, Value
from ....ir.queries import backward_slice, is_defined_in, loops_around, nest_around
from ....language.casts import as_tile
from ....language.core.memory import Access
from ....language.creation import zeros
from ....language.values import Tile
from ..additions import additions_in, address_of, cotangent_of, tile_position
from ..building import Copier, only_if, zeros_for

Update = Callable[[Builder, Sequence[Tile]], Sequence[Tile]]


def sink_additions(additions: Iterable[Call[Access]]) -> None:
    """Moves each to after the outermost loop that does not change its address."""
    for addition in additions:
        loops = [loop for loop in loops_around(addition.parent) if not pinned_in(addition, loop)]
        if loops:
            _sink(addition, loops[-1])


def pinned_in(addition: Call[Access], outer: Statement) -> list[Value]:
    """What its address needs from a loop or a branch, and can't be computed again after that."""

    def can_move(value: Value) -> bool:
        return bool(value.operation and value.operation.can_speculate)

    sources = backward_slice(
        address_of(addition), through=lambda value: is_defined_in(value, outer) and can_move(value)
    )
    inner = (each for region in outer.regions for each in region.walk())
    in_order = (value for statement in (outer, *inner) for value in statement.values)
    return [v for v in in_order if v in sources and is_defined_in(v, outer) and not can_move(v)]


def _sink(addition: Call[Access], loop: Loop) -> None:
    builder, operands, is_reached = take_out_of(addition, loop)
    with only_if(builder, is_reached):
        builder.emit(addition.operation, *operands)
    insert_after(loop, *builder.region.take_all())


def take_out_of(addition: Call[Access], outer: Statement) -> tuple[Builder, list[Value], Tile]:
    """Removes the addition, and has `outer` give the sum of what it would have added.

    Returns a builder with code to go after `outer`, the operands that the addition would have
    there, and whether it was ever reached. A branch also gives the tiles that are `pinned_in` it.
    """
    pinned = pinned_in(addition, outer)
    with building_before(outer) as before, before.tile_code():
        blanks = [zeros(value.shape, value.dtype) for value in pinned]
        initial = list(
            map(before.value_of, (zeros_for(cotangent_of(addition)), as_tile(False), *blanks))
        )

    def add(builder: Builder, state: Sequence[Tile]) -> list[Tile]:
        return [state[0] + tile_of(cotangent_of(addition)), as_tile(True), *map(tile_of, pinned)]

    nest = nest_around(addition)
    total, is_reached, *given = thread_through(nest[nest.index(outer) :], initial, add)
    copier = Copier(builder := Builder(location=addition.location))
    copier.values.update(zip(pinned, given))
    operands = [
        copier.recompute(value, lambda each: not is_defined_in(each, outer))
        for value in address_of(addition)
    ]
    operands.insert(tile_position(addition), total)
    addition.remove()
    return builder, operands, tile_of(is_reached)


def thread_through(nest: Sequence[Statement], state: list[Value], update: Update) -> list[Value]:
    """Carries `state` through a nest, and updates it just before the nest's last statement."""
    outer, inner = nest[0], nest[1:]
    if not inner:
        with building_before(outer) as builder, builder.tile_code():
            return list(map(builder.value_of, update(builder, list(map(tile_of, state)))))
    if isinstance(outer, Loop):
        phis = list(map(outer.carry, state))
        for phi, value in zip(phis, thread_through(inner, [each.current for each in phis], update)):
            phi.next = value
        return [phi.result for phi in phis]
    assert isinstance(outer, If)
    changed = thread_through(inner, state, update)
    arms = (changed if arm is inner[0].parent else state for arm in outer.regions)
    return [outer.add_phi(*incoming).result for incoming in zip(*arms)]


def merge_additions(program: Program) -> None:
    """Joins those with equal addresses, which come from a tile that the kernel loads twice."""
    earlier: dict[tuple[object, ...], Call[Access]] = {}
    for addition in additions_in(program):
        tile = cotangent_of(addition)
        key = addition.parent, addition.operation, tile.shape, *address_of(addition)
        if other := earlier.get(key):
            with building_before(addition) as builder, builder.tile_code():
                total = tile_of(cotangent_of(other)) + tile_of(tile)
                addition.args[tile_position(addition)] = builder.value_of(total)
            other.remove()
        earlier[key] = addition
