"""Gives an element's gradient to one store, where several may write the element.

Each store *claims* its cotangents: it exchanges them for zeros, in a copy of the
gradient. The backward kernel meets a block's stores last first, so the one that counted gets the
gradient.

Between blocks, or between the lanes of a scatter, no order says which store counted. The output
does: it holds that store's value. So the backward kernel runs twice. The first run is an
*election*, which finds for each element how near any store's value is to it, and writes nothing
else. In the second, only the nearest may claim. Nearness stands in for equality, because the
backward kernel may round differently from the forward one.
"""

from collections.abc import Collection, Sequence

from ....ir.builder import building_before, tile_of
from ....ir.program import Call, Program, Value
from ....ir.rewriting import replace_uses
from ....language.arithmetic import abs, where
from ....language.casts import cast, to_bits
from ....language.core.base import TileSpec
from ....language.core.memory import Access
from ....language.dtypes import bool_, float32, uint32
from ....language.indexed_access import gather
from ....language.maths import isnan
from ....language.modes import MemoryOrder
from ....language.values import Array, Tile
from ..additions import additions_in
from ..building import operand_of, wide, widened
from ..operations import ContestedStore
from ..plan import Clear, Note, Plan, Transfer, gradient_name
from .collisions import ADVICE, add_twins, as_scatter, contested_stores, names_of, update
from .linearize import Writes

_IS_ELECTING = "is:electing"  # a parameter, until `set_election` gives it a value


def store_by_claims(
    program: Program, writes: Writes, grid_axes: Collection[int], plan: Plan
) -> list[Note]:
    """Makes a `ContestedStore` of each tangent's store that needs to be one."""
    notes, contested = [], contested_stores(writes, grid_axes, plan)
    has_election = any(can_race for _, _, can_race in contested)
    flag = program.add_parameter(_IS_ELECTING, TileSpec(bool_)) if has_election else None
    for family, stores, can_race in contested:
        dtype, names = wide(writes[stores[0]].args[0].dtype), names_of(family)
        copies = add_twins(program, family, "copy", dtype, plan)
        nearness = add_twins(program, family, "nearness", uint32, plan) if can_race else {}
        plan.steps += [Transfer(gradient_name(name), f"{name}.copy", adds=False) for name in names]
        plan.steps += [Clear(f"{name}.nearness") for name in names if can_race]
        for store in stores:
            array = store.args[0]
            _contest(store, writes[store], copies[array], nearness.get(array), flag)
        text = "Stores may meet at an element, so each takes its gradient from a copy, atomically"
        text += ", and the kernel runs twice to find which store counted" * can_race
        notes.append(Note(" and ".join(names_of(family)), text, stores[0].location, ADVICE))
    return notes


def needs_election(program: Program) -> bool:
    return any(parameter.name == _IS_ELECTING for parameter in program.parameters)


def set_election(program: Program, is_electing: bool) -> None:
    """Makes the backward program into the first of its two runs, or the second."""
    (flag,) = (parameter for parameter in program.parameters if parameter.name == _IS_ELECTING)
    with building_before(program.statements[0]) as builder:
        replace_uses(program.walk(), {flag: builder.value_of(is_electing)})
    for addition in additions_in(program) if is_electing else ():
        addition.remove()


def _contest(
    store: Call[Access], twin: Call[Access], copy: Value, nearness: Value | None, flag: Value | None
) -> None:
    with building_before(twin) as builder, builder.tile_code():
        indices, mask, value = as_scatter(store)
        election = []
        if flag and nearness:
            election = [value, *map(operand_of, (store.args[0], nearness, flag))]
        elif flag:
            mask &= ~tile_of(flag)
        operands = [as_scatter(twin)[2], operand_of(copy), mask, *indices, *election]
        twin.become(ContestedStore(len(indices)), list(map(builder.value_of, operands)))


def claim(copy: Array, indices: Sequence[Tile], mask: Tile) -> Tile:
    return update("exch", copy, indices, 0.0, mask, MemoryOrder.RELAXED)


def elect(
    indices: Sequence[Tile],
    mask: Tile,
    value: Tile,
    output: Array,
    nearness: Array,
    is_electing: Tile,
) -> Tile:
    """The lanes that may claim.

    The bits of a distance are in its order. They are inverted, so that an atomic maximum finds the
    nearest value, and so that a cleared element means that none has come yet.
    """
    ours, kept = (
        widened(value),
        widened(gather(output, tuple(indices), mask=mask, check_bounds=False)),
    )
    is_same = (ours == kept) | (isnan(ours) & isnan(kept))
    own = ~to_bits(cast(where(is_same, 0, abs(ours - kept)), float32))
    best = update("max", nearness, indices, own, mask, MemoryOrder.RELAXED)
    elected: Tile = mask & (own >= best) & ~is_electing
    return elected
