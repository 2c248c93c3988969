"""Makes a block that waits for a lock ask less and less often.

L2 serves the atomics on a line one by one. So the holder's release queues behind the tries of all
the others, and the more eagerly they ask, the longer each critical section takes.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..frontend.program import Call, Copy, Program, Variable
from ..language.core.base import TileSpec
from ..language.core.memory import Access, Atomic
from ..language.core.numbers import Literal
from ..language.dtypes import uint32
from .dead_code import backward_slice
from .operations import BackOff
from .scalar_code import ScalarCode


def back_off_from_locks(program: Program) -> None:
    if not program.calls_of(Atomic):
        return
    for loop in program.cfg().loops().values():
        if _waits_for_a_lock(program, loop):
            _count_and_sleep(program, loop)


def _waits_for_a_lock(program: Program, loop: Any) -> bool:
    """Whether it only repeats one exchange: a loop that probes or counts is doing work."""
    calls = [call for label in loop.body for call in program.blocks[label].calls]
    acts = [c for c in calls if c.operation.has_effect or isinstance(c.operation, Access)]
    if len(acts) != 1 or getattr(acts[0].operation, "function", None) not in ("cas", "exch"):
        return False
    in_loop = defaultdict(list)
    for call in calls:
        in_loop[call.target].append(call)
    header = program.blocks[loop.header].calls
    merges = [call.args[0] for call in header if isinstance(call.operation, Copy)]
    carried = [call for merge in merges for call in in_loop[merge]]
    sources = backward_slice(in_loop, [arg for call in (*acts, *carried) for arg in call.args])
    return sources.isdisjoint(carried)


def _count_and_sleep(program: Program, loop: Any) -> None:
    merge = program.variable(TileSpec(uint32))
    read = program.call(Copy(), [merge])
    program.blocks[loop.header].body.insert(0, read)
    for label in program.blocks:
        if loop.header in program.successors(label):
            code = ScalarCode(program, [])
            failures = _sleep(code, read.target) if label in loop.body else code(Literal(uint32, 0))
            program.blocks[label].body[-1:-1] = [*code.calls, Call(merge, Copy(), [failures], None)]


def _sleep(code: ScalarCode, failures: Variable) -> Variable:
    code(BackOff(), failures)
    return code("add", failures, 1)
