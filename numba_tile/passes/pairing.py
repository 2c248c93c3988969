"""Lets the two blocks of a cluster each load half of a tile that both want.

Whether they want the same one is settled at run time: the producer works out its peer's indices
beside its own, and compares them. No branch depends on a block's id, so the two stay in step.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from ..frontend.program import Call, Program, Variable
from ..language.core.memory import Access
from ..language.core.numbers import Literal
from ..language.dtypes import bool_
from .dead_code import backward_slice
from .effects import written_arrays
from .facts import Facts
from .scalar_code import ScalarCode


def can_repeat_a_block(program: Program, facts: Facts) -> bool:
    """Whether running a block twice is the same as running it once."""
    reads = [call for call in program.calls_of(Access) if not call.operation.writes]
    written = written_arrays(program, facts)
    return all(written.isdisjoint(facts[call.args[0]].origins) for call in reads)


def _depending_on(calls: Collection[Call], values: Collection[Variable]) -> set[Call]:
    """Those of `calls` that are computed, at any remove, from one of `values`."""
    found: set[Call] = set()
    reached = set(values)
    while more := {call for call in calls if not reached.isdisjoint(call.args)} - found:
        found |= more
        reached |= {call.target for call in more}
    return found


def compare_with_peer(
    program: Program, loads: Sequence[Call], peers: dict[Variable, Variable]
) -> dict[Call, Variable]:
    """For each load, whether the peer's has the same index. `peers` starts from the block ids."""
    definitions = program.definitions()
    needed = backward_slice(definitions, [arg for load in loads for arg in load.args])
    differing = _depending_on(needed, peers.keys())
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
