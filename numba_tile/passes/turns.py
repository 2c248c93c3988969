"""Makes two warpgroups take turns at the tensor cores, in a loop with work between its products.

Left alone they fall into step: both multiply, and then both do the rest. With turns, one does the
rest while the other multiplies. A turn runs from a loop's last products to the next one's first.
"""

from __future__ import annotations

from ..frontend.program import Call, Program
from ..target import WARPGROUP
from .operations import Barrier, PassTurn, TakeTurn
from .overlap import OverlappedLoop
from .plan import Plan


def take_turns(program: Program, plan: Plan, overlapped: list[OverlappedLoop]) -> None:
    if not plan.rings or plan.warps != 2 * WARPGROUP:
        return
    for found in overlapped:
        loop, labels = found.loop, program.labels()
        calls = [call for label in loop.body for call in program.blocks[label].calls]
        first, last = found.products[0], found.products[-len(found.running)]
        every_time = labels[first] in program.successors(loop.header)
        if first is last or not every_time or any(map(_may_meet_the_others, calls)):
            continue
        (before,), (after,) = loop.entries, loop.exits
        places = [
            (before, -1, TakeTurn),
            (labels[last], program.blocks[labels[last]].calls.index(last), TakeTurn),
            (labels[first], program.blocks[labels[first]].calls.index(first) + 1, PassTurn),
            (after, 0, PassTurn),
        ]
        for label, position, kind in places:
            program.blocks[label].body.insert(position, program.call(kind(), [], first.location))


def _may_meet_the_others(call: Call) -> bool:
    """A warpgroup that waited at a barrier during its turn would wait for ever."""
    operation = call.operation
    meets = isinstance(operation, Barrier) or operation.takes_whole_tiles
    return meets or call.scratch_bytes > 0
