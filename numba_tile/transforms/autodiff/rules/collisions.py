"""Gives an element's gradient to one store, where several may write the element.

In `vjp`, each store *claims* its cotangents: it exchanges them for zeros, in a copy of the
gradient. The backward kernel meets a block's stores last first, so the one that counted gets the
gradient.

Between blocks, or between the lanes of a scatter, no order says which store counted. The output
does: it holds that store's value. So the backward kernel runs twice. The first run is an
*election*, which finds for each element how near any store's value is to it, and writes nothing
else. In the second, only the nearest may claim. Nearness stands in for equality, because the
backward kernel may round differently from the forward one.

In `jvp`, a value and its tangent are stored together, under a lock for the element.
"""

from collections.abc import Collection, Sequence
from typing import Any

from ....ir.builder import Builder, building_before, tile_of
from ....ir.program import Call, Program, Value, While
from ....language.arithmetic import abs, where
from ....language.atomics import atomic
from ....language.casts import as_tile, cast, to_bits
from ....language.core.base import TileSpec
from ....language.core.memory import Access, Atomic, IndexedAccess, TiledAccess
from ....language.dtypes import DType, bool_, float32, int32, uint32
from ....language.indexed_access import gather, scatter
from ....language.maths import isnan
from ....language.modes import MemoryOrder, MemoryScope
from ....language.reductions import max
from ....language.shapes import broadcast
from ....language.values import Array, Tile
from ..analysis.ownership import Ownership, ownership
from ..arrays import by_family, dtype_of, elements_of, mirror, with_dtype
from ..building import inside, operand_of, wide, widened
from ..operations import ContestedStore
from ..plan import IS_ELECTING, Buffer, Clear, Note, Plan, Transfer, gradient_name
from .linearize import Writes

_ADVICE = (
    "Make each index a sum of block ids, loop indices and arange()s times sizes, or add to a"
    " cleared array with atomic_add."
)


def contested_stores(
    writes: Writes, grid_axes: Collection[int]
) -> list[tuple[frozenset[Value], list[Call[Access]], bool]]:
    """The arrays and the stores that may meet, and whether they can race."""
    stores = (call for call in writes if not isinstance(call.operation, Atomic))
    owned = ((f, calls, ownership(calls, grid_axes)) for f, calls in by_family(stores).items())
    return [(f, calls, o is Ownership.SHARED) for f, calls, o in owned if o < Ownership.EXCLUSIVE]


def store_by_claims(
    program: Program, writes: Writes, grid_axes: Collection[int], plan: Plan
) -> list[Note]:
    """Makes a `ContestedStore` of each tangent's store that needs to be one."""
    notes, contested = [], contested_stores(writes, grid_axes)
    has_election = any(can_race for _, _, can_race in contested)
    flag = program.add_parameter(IS_ELECTING, TileSpec(bool_)) if has_election else None
    for family, stores, can_race in contested:
        dtype, names = wide(writes[stores[0]].args[0].dtype), _names(family)
        copies = _beside(program, family, "copy", dtype, plan)
        nearness = _beside(program, family, "nearness", uint32, plan) if can_race else {}
        plan.steps += [Transfer(gradient_name(name), f"{name}.copy", adds=False) for name in names]
        plan.steps += [Clear(f"{name}.nearness") for name in names if can_race]
        for store in stores:
            array = store.args[0]
            _contest(store, writes[store], copies[array], nearness.get(array), flag)
        text = "Stores may meet at an element, so each takes its gradient from a copy, atomically"
        text += ", and the kernel runs twice to find which store counted" * can_race
        notes.append(Note(" and ".join(_names(family)), text, stores[0].location, _ADVICE))
    return notes


def _contest(
    store: Call[Access], twin: Call[Access], copy: Value, nearness: Value | None, flag: Value | None
) -> None:
    with building_before(twin) as builder, builder.tile_code():
        indices, mask, value = _as_scatter(store)
        election = []
        if flag and nearness:
            election = [value, *map(operand_of, (store.args[0], nearness, flag))]
        elif flag:
            mask &= ~tile_of(flag)
        operands = [_as_scatter(twin)[2], operand_of(copy), mask, *indices, *election]
        twin.become(ContestedStore(len(indices)), list(map(builder.value_of, operands)))


def _names(family: Collection[Value]) -> list[str]:
    return sorted(parameter.name for parameter in family)


def _beside(
    program: Program, family: Collection[Value], role: str, dtype: DType, plan: Plan
) -> dict[Value, Value]:
    """Adds a temporary array like each of these parameters, and gives the twins of their views."""
    twins = {}
    for parameter in sorted(family, key=lambda each: each.name):
        name = f"{parameter.name}.{role}"
        twins[parameter] = program.add_parameter(name, with_dtype(parameter.spec, dtype))
        plan.buffers.append(Buffer(name, dtype_of(twins[parameter]), like=parameter.name))
    return mirror(program, twins)


def _as_scatter(store: Call[Access]) -> tuple[Sequence[Tile], Tile, Tile]:
    """The indices, the mask and the values."""
    access, operands = store.operation, list(map(operand_of, store.args))
    if isinstance(access, IndexedAccess):
        _, indices, (tile,), mask = access.split(operands)
        return indices, broadcast(as_tile(True), tile.shape) if mask is None else mask, tile
    assert isinstance(access, TiledAccess)
    array, *index, tile = operands
    return *elements_of(access, array, index, tile.shape), tile


def _update(
    function: str, array: Array, indices: Sequence[Tile], value: Any, mask: Tile, order: MemoryOrder
) -> Tile:
    """Gives the old elements, and `value` where the mask is false."""
    at = array, tuple(indices)
    return atomic(function, *at, [value], order, MemoryScope.DEVICE, mask=mask, check_bounds=False)


def claim(copy: Array, indices: Sequence[Tile], mask: Tile) -> Tile:
    return _update("exch", copy, indices, 0.0, mask, MemoryOrder.RELAXED)


def elect(
    indices: Sequence[Tile],
    mask: Tile,
    value: Tile,
    output: Array,
    nearness: Array,
    is_electing: Tile,
) -> Tile:
    """The lanes that may claim. Floats that are not negative are in the order of their bits."""
    ours, kept = (
        widened(value),
        widened(gather(output, tuple(indices), mask=mask, check_bounds=False)),
    )
    is_same = (ours == kept) | (isnan(ours) & isnan(kept))
    own = ~to_bits(cast(where(is_same, 0, abs(ours - kept)), float32))
    best = _update("max", nearness, indices, own, mask, MemoryOrder.RELAXED)
    elected: Tile = mask & (own >= best) & ~is_electing
    return elected


def store_under_locks(
    program: Program, writes: Writes, grid_axes: Collection[int], plan: Plan
) -> list[Note]:
    notes = []
    for family, stores, can_race in contested_stores(writes, grid_axes):
        if can_race:
            locks = _beside(program, family, "locks", int32, plan)
            plan.steps += [Clear(f"{name}.locks") for name in _names(family)]
            for store in stores:
                with building_before(writes[store]) as builder, builder.tile_code():
                    _store_together(builder, store, writes[store], operand_of(locks[store.args[0]]))
                store.remove()
                writes[store].remove()
            text = "Stores may meet at an element, so each is made with its tangent's, under a lock"
            notes.append(Note(" and ".join(_names(family)), text, stores[0].location, _ADVICE))
    return notes


def _store_together(
    builder: Builder, store: Call[Access], twin: Call[Access], locks: Array
) -> None:
    """Each round, the lanes that get their locks store and unlock. No lane waits holding one."""
    indices, mask, _ = _as_scatter(store)
    waiting = (loop := While(store.location)).carry(builder.value_of(mask))
    builder.add(loop)
    with inside(builder, loop.test):
        loop.args = [builder.value_of(max(tile_of(waiting.current)))]
    with inside(builder, loop.body):
        is_waiting = tile_of(waiting.current)
        has_lock = _update("exch", locks, indices, 1, is_waiting, MemoryOrder.ACQUIRE) == 0
        for call in (store, twin):
            array, tile = operand_of(call.args[0]), _as_scatter(call)[2]
            scatter(array, tuple(indices), tile, mask=has_lock, check_bounds=False)
        _update("exch", locks, indices, 0, has_lock, MemoryOrder.RELEASE)
        waiting.next = builder.value_of(is_waiting & ~has_lock)
