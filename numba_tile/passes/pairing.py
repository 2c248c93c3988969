"""Lets two blocks of a cluster each load half of a tile that both want.

A load's *peer* is named by the bit in which the two blocks' ranks differ. In a cluster of two that
is always 1. In a square of four, it is 1 along a row of the grid and 2 down a column.

Whether they want the same tile is settled at run time: the producer works out its peer's indices
beside its own, and compares them. No branch depends on a block's id, so all stay in step.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ..frontend.program import Call, Program, Variable
from ..language.core.memory import Access
from ..language.core.numbers import Literal
from ..language.dtypes import bool_
from .block_order import grid_axes_behind
from .dead_code import backward_slice, forward_slice
from .effects import written_arrays
from .facts import Facts
from .operations import Product, Unit
from .scalar_code import ScalarCode

SQUARE = 4  # blocks in a cluster of two by two
# Squares leave some multiprocessors idle, and a third block on each of the rest makes up for those.
SQUARE_OCCUPANCY = 3
_SMALL_PRODUCT, _SMALL_SLOT_BYTES = 64 * 64, 32 * 1024


class Agreement(NamedTuple):
    peer: int
    holds: Variable  # whether that peer wants the same tile


def choose_peers(
    program: Program, loads: Sequence[Call], sharing: Sequence[int]
) -> dict[Call, int]:
    """A square halves the traffic along both axes."""
    if len(sharing) >= 2 and _waits_on_l2(program, loads):
        peers = {
            load: 1 if sharing[0] in grid_axes_behind(program, load.args) else 2 for load in loads
        }
        if len(set(peers.values())) == 2:
            return peers
    return dict.fromkeys(loads, 1)


def _waits_on_l2(program: Program, loads: Sequence[Call]) -> bool:
    """Small products do little with each byte. Small slots leave room for a square's occupancy."""
    products = program.calls_of(Product)
    return (
        all(call.operation.unit is Unit.WGMMA for call in products)
        and sum(call.target.padded_size for call in products) <= _SMALL_PRODUCT
        and sum(load.target.padded_bytes for load in loads) <= _SMALL_SLOT_BYTES
    )


def can_repeat_a_block(program: Program, facts: Facts) -> bool:
    """A spare block repeats the last one's reads, which must not race with that one's writes."""
    reads = [call for call in program.calls_of(Access) if not call.operation.writes]
    written = written_arrays(program, facts)
    return all(written.isdisjoint(facts[call.args[0]].origins) for call in reads)


def compare_with_peer(
    program: Program, loads: Sequence[Call], peers: dict[Variable, Variable]
) -> dict[Call, Variable]:
    """For each load, whether the peer's has the same index. `peers` starts from the block ids."""
    definitions = program.definitions()
    needed = backward_slice(definitions, [arg for load in loads for arg in load.args])
    differing = needed & forward_slice(program.users(), peers)
    targets = dict.fromkeys(call.target for call in program.calls() if call in differing)
    peers = {target: program.variable(target.spec) for target in targets} | peers
    # A merge that differs needs every one of its assignments.
    differing = {call for target in targets for call in definitions[target]}
    agreements = {}
    for block in program.blocks.values():
        code = ScalarCode(program, [])
        for call in block.calls:
            if call in loads:
                same = [code("equal", arg, peers[arg]) for arg in call.args[1:] if arg in peers]
                agreements[call] = functools.reduce(
                    functools.partial(code, "and"), same, code(Literal(bool_, 1))
                )
            code.calls.append(call)
            if call in differing:
                args = [peers.get(arg, arg) for arg in call.args]
                code.calls.append(Call(peers[call.target], call.operation, args, call.location))
        block.calls = code.calls
    return agreements
