"""Finds the stores that may meet at an element, for `claims` in `vjp` and `locks` in `jvp`."""

from collections.abc import Collection, Sequence
from typing import Any

from ....ir.program import Call, Program, Value
from ....language.atomics import atomic
from ....language.casts import as_tile
from ....language.core.memory import Access, Atomic, IndexedAccess, TiledAccess
from ....language.dtypes import DType
from ....language.modes import MemoryOrder, MemoryScope
from ....language.shapes import broadcast
from ....language.values import Array, Tile
from ..analysis.ownership import Ownership
from ..analysis.spans import ownership_in_launch
from ..arrays import by_family, dtype_of, elements_of, mirror, with_dtype
from ..building import operand_of
from ..plan import Buffer, Plan
from .linearize import Writes

ADVICE = (
    "Make each index a sum of block ids, loop indices and arange()s times sizes, or add to a"
    " cleared array with atomic_add."
)


def contested_stores(
    writes: Writes, grid_axes: Collection[int], plan: Plan
) -> list[tuple[frozenset[Value], list[Call[Access]], bool]]:
    """The arrays and the stores that may meet, and whether they can race."""
    stores = (call for call in writes if not isinstance(call.operation, Atomic))
    owned = (
        (family, calls, ownership_in_launch(calls, grid_axes, lambda sizes: sizes.grid, plan.ask))
        for family, calls in by_family(stores).items()
    )
    return [(f, calls, o is Ownership.SHARED) for f, calls, o in owned if o < Ownership.EXCLUSIVE]


def names_of(family: Collection[Value]) -> list[str]:
    return sorted(parameter.name for parameter in family)


def add_twins(
    program: Program, family: Collection[Value], role: str, dtype: DType, plan: Plan
) -> dict[Value, Value]:
    """Adds a temporary array like each of these parameters, and gives the twins of their views."""
    twins = {}
    for parameter in sorted(family, key=lambda each: each.name):
        name = f"{parameter.name}.{role}"
        twins[parameter] = program.add_parameter(name, with_dtype(parameter.spec, dtype))
        plan.buffers.append(Buffer(name, dtype_of(twins[parameter]), like=parameter.name))
    return mirror(program, twins)


def as_scatter(store: Call[Access]) -> tuple[Sequence[Tile], Tile, Tile]:
    """The indices, the mask and the values."""
    access, operands = store.operation, list(map(operand_of, store.args))
    if isinstance(access, IndexedAccess):
        _, indices, (tile,), mask = access.split(operands)
        return indices, broadcast(as_tile(True), tile.shape) if mask is None else mask, tile
    assert isinstance(access, TiledAccess)
    array, *index, tile = operands
    return *elements_of(access, array, index, tile.shape), tile


def update(
    function: str, array: Array, indices: Sequence[Tile], value: Any, mask: Tile, order: MemoryOrder
) -> Tile:
    """Gives the old elements, and `value` where the mask is false."""
    at = array, tuple(indices)
    return atomic(function, *at, [value], order, MemoryScope.DEVICE, mask=mask, check_bounds=False)
