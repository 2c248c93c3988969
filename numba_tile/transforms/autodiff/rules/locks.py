"""Stores a value and its tangent together, under a lock for the element, where stores may race.

Otherwise `jvp` could leave an element with one store's value and another's tangent.
"""

from collections.abc import Collection

from ....ir.builder import Builder, building_before, tile_of
from ....ir.program import Call, Program, While
from ....language.core.memory import Access
from ....language.dtypes import int32
from ....language.indexed_access import scatter
from ....language.modes import MemoryOrder
from ....language.reductions import max
from ....language.values import Array
from ..building import inside, operand_of
from ..plan import Clear, Note, Plan
from .collisions import ADVICE, add_twins, as_scatter, contested_stores, names_of, update
from .linearize import Writes


def store_under_locks(
    program: Program, writes: Writes, grid_axes: Collection[int], plan: Plan
) -> list[Note]:
    notes = []
    for family, stores, can_race in contested_stores(writes, grid_axes, plan):
        if can_race:
            locks = add_twins(program, family, "locks", int32, plan)
            plan.steps += [Clear(f"{name}.locks") for name in names_of(family)]
            for store in stores:
                with building_before(writes[store]) as builder, builder.tile_code():
                    _store_together(builder, store, writes[store], operand_of(locks[store.args[0]]))
                store.remove()
                writes[store].remove()
            text = "Stores may meet at an element, so each is made with its tangent's, under a lock"
            notes.append(Note(" and ".join(names_of(family)), text, stores[0].location, ADVICE))
    return notes


def _store_together(
    builder: Builder, store: Call[Access], twin: Call[Access], locks: Array
) -> None:
    """Each round, the lanes that get their locks store and unlock. No lane waits holding one."""
    indices, mask, _ = as_scatter(store)
    waiting = (loop := While(store.location)).carry(builder.value_of(mask))
    builder.add(loop)
    with inside(builder, loop.test):
        loop.args = [builder.value_of(max(tile_of(waiting.current)))]
    with inside(builder, loop.body):
        is_waiting = tile_of(waiting.current)
        has_lock = update("exch", locks, indices, 1, is_waiting, MemoryOrder.ACQUIRE) == 0
        for call in (store, twin):
            array, tile = operand_of(call.args[0]), as_scatter(call)[2]
            scatter(array, tuple(indices), tile, mask=has_lock, check_bounds=False)
        update("exch", locks, indices, 0, has_lock, MemoryOrder.RELEASE)
        waiting.next = builder.value_of(is_waiting & ~has_lock)
