"""Decides how each gradient is added to, and turns the additions into ordinary accesses.

Where one block owns an element, it loads, adds and stores. If the gradient's old contents are to be
ignored, the first such addition is only a store, and the array need not even be cleared if that
store covers it. Everything else is an atomic. Atomics on 16-bit floats would round every partial
sum, so they go to a float32 array, which is added to the gradient afterwards.
"""

import enum
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ....ir.builder import building_before, insert_after
from ....ir.program import Call, For, Program, Value
from ....ir.queries import behind, loops_around
from ....language.casts import cast
from ....language.core.collective import Mma
from ....language.core.memory import (
    Access,
    Atomic,
    Gather,
    IndexedAccess,
    Load,
    Scatter,
    Store,
)
from ....language.core.numbers import Literal
from ....language.core.views import Permute, Reshape
from ....language.creation import zeros
from ....language.dtypes import float32
from ....language.machine import apply
from ....language.modes import MemoryOrder, MemoryScope
from ....language.values import Tile
from ..additions import additions_in, any_is_extended, cotangent_of
from ..analysis.host_values import Sizes
from ..analysis.ownership import Ownership, ownership
from ..analysis.spans import ownership_in_launch
from ..arrays import by_family, dtype_of, elements_of, mirror, origins, with_dtype
from ..building import operand_of
from ..operations import AddToTile
from ..plan import Buffer, Clear, Gradient, Launch, Note, Plan, Step, Transfer
from .coverage import coverage
from .grid_loops import is_large, strided_axis

_ADVICE = (
    "If no two blocks reach an element, make each index a sum of block ids, loop indices and"
    " arange()s times sizes. A stencil needs none if it has constant shifts and zero padding,"
    " and a weight few if it is loaded in at most eight tiles."
)
_ADVICE_FOR_PRODUCTS = (
    "Larger tiles along the axis that the blocks divide make fewer of them add to each element."
)
_ADVICE_ON_ROUNDING = (
    "If the terms nearly cancel, make the gradient float32, or load each element only once."
)


class Method(enum.Enum):
    REPLACE = "Each element has one owner, which stores it"
    ADD = "Each element has one owner, which loads it, adds to it and stores it"
    ATOMIC = "Several blocks or lanes may reach an element, so they add to it atomically"
    ATOMIC_IN_FLOAT32 = f"{ATOMIC}, in a float32 array that is added to the gradient afterwards"

    @property
    def is_atomic(self) -> bool:
        return self in (Method.ATOMIC, Method.ATOMIC_IN_FLOAT32)


@dataclass
class Destination:
    """The gradients that some additions may reach. That is one, unless a branch chooses."""

    gradients: list[Value]
    method: Method
    stores: Sequence[Call[Access]] = ()  # With `REPLACE`, the other additions still add.
    covers: Callable[[Sizes], bool] | None = None  # whether those stores fill it


def choose_methods(
    launch: Launch, gradients: Mapping[str, Gradient], stale: set[str], plan: Plan
) -> list[Destination]:
    """`stale` are the names of the gradients that are yet to be cleared or replaced."""
    found = []
    for family, additions in by_family(additions_in(launch.program)).items():
        arrays = sorted(family, key=lambda parameter: parameter.name)
        is_shared = any(gradients[array.name].is_shared for array in arrays)
        is_shared |= any_is_extended(additions)
        owned = Ownership.SHARED
        if not is_shared:
            owned = ownership_in_launch(additions, launch.axes, launch.grid, plan.ask)
        is_narrow = dtype_of(arrays[0]).bitwidth < 32
        if owned is Ownership.SHARED or (owned is Ownership.BY_BLOCK and is_narrow):
            found.append(
                Destination(arrays, Method.ATOMIC_IN_FLOAT32 if is_narrow else Method.ATOMIC)
            )
        elif arrays[0].name in stale and (
            stores := _first_to_arrive(additions, owned, launch.axes)
        ):
            found.append(Destination(arrays, Method.REPLACE, stores, coverage(stores, launch)))
        else:
            found.append(Destination(arrays, Method.ADD))
    return found


def _first_to_arrive(
    additions: list[Call[Access]], owned: Ownership, axes: Collection[int]
) -> list[Call[Access]]:
    """The additions that can be stores, since they are the first to reach their elements.

    If all of them are in one region, it first moves the largest to the front.
    """
    if owned is Ownership.EXCLUSIVE:
        return additions
    if len({call.parent for call in additions}) == 1:  # The largest is the likeliest to cover.
        largest = max(additions, key=lambda call: cotangent_of(call).size)
        for call in additions[: additions.index(largest)]:
            call.remove()
            insert_after(largest, call)
        additions = [largest, *(call for call in additions if call is not largest)]
    # The leading additions of one region will do, if no later addition shares a loop with them.
    first = list(itertools.takewhile(lambda call: call.parent is additions[0].parent, additions))
    first = first if ownership(first, axes) is Ownership.EXCLUSIVE else first[:1]
    loops = set(loops_around(first[0].parent))
    is_before = all(loops.isdisjoint(loops_around(call.parent)) for call in additions[len(first) :])
    return first if owned is Ownership.BY_ACCESS and is_before else []


def notes_on_rounding(
    launch: Launch, destinations: Sequence[Destination], leftovers: set[Call[Access]], plan: Plan
) -> Iterator[Note]:
    """One for each 16-bit gradient to whose elements their owner may add more than once.

    `leftovers` are additions that are made only to elements which no other reaches.
    """
    for destination in destinations:
        arrays, dtype = destination.gradients, dtype_of(destination.gradients[0])
        additions = [c for c in _additions_to(arrays, launch) if c not in leftovers]
        if dtype.bitwidth >= 32 or destination.method.is_atomic or len(additions) < 2:
            continue
        if ownership_in_launch(additions, launch.axes, launch.grid, plan.ask) < Ownership.EXCLUSIVE:
            text = f"An element may get several terms, and is rounded to {dtype} after each"
            yield Note(arrays[0].name, text, additions[0].location, _ADVICE_ON_ROUNDING)


def _additions_to(gradients: list[Value], launch: Launch) -> list[Call[Access]]:
    return [call for call in additions_in(launch.program) if origins(call.args[0]) & set(gradients)]


def write_gradients(
    launch: Launch, destinations: Sequence[Destination], stale: set[str], buffers: list[Buffer]
) -> list[Step]:
    """Returns the launch with the steps around it, and takes what it writes out of `stale`."""
    before, after = list[Step](), list[Step]()
    for destination in destinations:
        method, arrays = destination.method, destination.gradients
        additions = _additions_to(arrays, launch)
        if method is Method.ATOMIC_IN_FLOAT32:
            for array, name in _redirect(launch.program, arrays, additions).items():
                buffers += {Buffer(name, float32, like=array)}.difference(buffers)
                before.append(Clear(name))
                after.append(Transfer(name, array, adds=array not in stale))
        else:
            before += [Clear(a.name, destination.covers) for a in arrays if a.name in stale]
        stale -= {array.name for array in arrays}
        names = " and ".join(array.name for array in arrays)
        advice = _advice(additions, launch) if method.is_atomic else ""
        launch.notes.append(Note(names, method.value, additions[0].location, advice))
        for addition in additions:
            is_later = method is Method.REPLACE and addition not in destination.stores
            _lower(addition, Method.ADD if is_later else method)
    return [*before, launch, *after]


def _advice(additions: Sequence[Call[Access]], launch: Launch) -> str:
    costly = [cotangent_of(call) for call in additions if _is_costly(call, launch)]
    if any(isinstance(behind(tile, Reshape | Permute).operation, Mma) for tile in costly):
        return _ADVICE_FOR_PRODUCTS
    return _ADVICE if costly else ""


def _is_costly(addition: Call[Access], launch: Launch) -> bool:
    """It is not if it is small, or if a worker makes it once for all the blocks that it runs."""
    loops = (loop for loop in launch.program.statements if isinstance(loop, For))
    has_workers = any(strided_axis(loop) is not None for loop in loops)
    is_summed_first = has_workers and not loops_around(addition.parent)
    return not is_summed_first and is_large(cotangent_of(addition), launch.program)


def _redirect(
    program: Program, arrays: list[Value], additions: list[Call[Access]]
) -> dict[str, str]:
    """Sends the additions to float32 twins of `arrays`. Returns each twin's name, by name."""
    twins = {a: program.add_parameter(f"{a.name}.sum", with_dtype(a.spec, float32)) for a in arrays}
    views = mirror(program, twins)
    for addition in additions:
        addition.args[0] = views[addition.args[0]]
    return {array.name: twin.name for array, twin in twins.items()}


def _lower(addition: Call[Access], method: Method) -> None:
    with building_before(addition) as builder, builder.tile_code():
        access, operands = addition.operation, list(map(operand_of, addition.args))
        if isinstance(access, AddToTile) and not method.is_atomic:
            _update_tile(access, operands, method)
        elif isinstance(access, AddToTile):
            array, *index, tile = operands
            indices, mask = elements_of(access, array, index, tile.shape)
            _update_elements(array, indices, tile, [mask], method)
        else:
            assert isinstance(access, IndexedAccess)
            parts = access.split(operands)
            _update_elements(parts.array, parts.indices, parts.values[0], parts.masks, method)
    addition.remove()


def _update_tile(access: AddToTile, operands: list[Any], method: Method) -> None:
    array, *index, tile = operands
    options: dict[str, Any] = {
        name: getattr(access, name) for name in ("steps", "check_bounds", "allow_tma")
    }
    if method is Method.ADD:
        tile += apply(
            Load(shape=tile.shape, padding=Literal(array.dtype, 0), **options), array, *index
        )
    apply(Store(**options), array, *index, cast(tile, array.dtype))


def _update_elements(
    array: Any, indices: Sequence[Tile], tile: Tile, masks: list[Any], method: Method
) -> None:
    options: dict[str, Any] = {"rank": len(indices), "masked": bool(masks)}
    write: IndexedAccess = Scatter(**options)
    if method is Method.ADD:
        tile += apply(Gather(**options), array, *indices, zeros(tile.shape, array.dtype), *masks)
    elif method.is_atomic:
        write = Atomic(
            function="add", order=MemoryOrder.RELAXED, scope=MemoryScope.DEVICE, **options
        )
    apply(write, array, *indices, cast(tile, array.dtype), *masks)
