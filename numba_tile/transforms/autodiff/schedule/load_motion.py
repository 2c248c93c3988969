"""Moves a backward kernel's loads to where a person would have written them.

Transposition leaves each load beside its first use, which may be after a reduction's barrier, or in
the loop over the blocks that a worker runs.
"""

import itertools

from ....ir.builder import insert_after, insert_before
from ....ir.program import For, Program
from ....ir.queries import backward_slice, is_defined_in
from ....language.core.collective import Mma
from ....language.core.memory import Load
from ..arrays import origins, written_by, written_in

_MOST_EARLY_LOADS = 5


def load_once(program: Program) -> None:
    """Moves out of the workers' loop each load that is the same for all of its blocks."""
    if program.calls_of(Mma):  # Products need the registers.
        return
    written = written_in(program)
    (loop,) = (statement for statement in program.statements if isinstance(statement, For))
    for load in [call for call in loop.body.calls_of(Load) if call.parent is loop.body]:
        is_invariant = not any(is_defined_in(arg, loop) for arg in load.args)
        if (
            is_invariant
            and not load.operation.has_effect
            and written.isdisjoint(origins(load.args[0]))
        ):
            load.remove()
            insert_before(loop, load)


def load_early(program: Program) -> None:
    """Starts a few loads together, since ptxas does not move one above a reduction's barrier.

    A gradient is first needed half way through the backward kernel, which would wait for memory
    twice.
    """
    if program.calls_of(Mma) or any(call.operation.acquires for call in program.calls()):
        return
    for run in program.all_straight_runs():
        loads = [
            call for call in run if type(call.operation) is Load and not call.operation.has_effect
        ]
        for previous, load in itertools.pairwise(loads[:_MOST_EARLY_LOADS]):
            order = load.parent.statements
            between = set(order[order.index(previous) + 1 : order.index(load)])
            needed = backward_slice(load.args)
            index = [call for call in run if call in between and call.result in needed]
            is_plain = all(
                call.operation.can_speculate and not call.result.is_tile for call in index
            )
            writes = (written_by(call) for call in run if call in between)
            if is_plain and origins(load.args[0]).isdisjoint(set().union(*writes)):
                for call in (*index, load):
                    call.remove()
                insert_after(previous, *index, load)
