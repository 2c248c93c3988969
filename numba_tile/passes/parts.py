"""Cuts a very long kernel into parts, each a function that ends by calling the next.

The time that NVIDIA's compilers take grows with the square of the branches in one function, and
accesses and reductions have branches inside them. The calls cost next to nothing, since ptxas
leaves the arguments in their registers.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._numba import ir
from ..frontend.program import Call, Program, Variable
from ..language.core.base import BundleSpec
from ..language.core.collective import Combining
from ..language.core.memory import Access
from .operations import NextPart
from .overlap import is_wgmma
from .plan import Plan

BRANCHES_IN_A_PART = 100
# Parts that spill would each keep a stack frame until the last one ends.
_MOST_LIVE_REGISTERS = 96


def cut_into_parts(program: Program, plan: Plan) -> None:
    if sum(map(_has_branches, _statements(program))) <= 3 * BRANCHES_IN_A_PART:
        return
    # In a kernel with calls, ptxas runs `wgmma`s one at a time and trades no registers.
    if plan.rings or any(map(is_wgmma, program.calls())) or plan.cooperative:
        return
    _return_in_place(program)
    cuts = dict(_cuts(program))
    for block in program.blocks.values():
        block.calls = [each for call in block.calls for each in (cuts.get(call), call) if each]


def _statements(program: Program) -> list[Any]:
    return [statement for block in program.blocks.values() for statement in block.body]


def _return_in_place(program: Program) -> None:
    """An early return is a jump to the kernel's end, which would be in another part."""
    for block in program.blocks.values():
        if isinstance(block.terminator, ir.Jump):
            first = program.blocks[block.terminator.target].body[0]
            block.body[-1] = first if isinstance(first, ir.Return) else block.terminator
    program.renumber(0)


def _has_branches(statement: Any) -> bool:
    if isinstance(statement, Call):
        return isinstance(statement.operation, Access | Combining)
    return isinstance(statement, ir.Branch)


def _cuts(program: Program) -> Iterator[tuple[Call, Call]]:
    """Each call that begins a part, and the `NextPart` to put before it."""
    outermost, definitions, branches = _outermost_calls(program), program.definitions(), 0
    for statement, live in _with_live_variables(program):
        if branches >= BRANCHES_IN_A_PART and statement in outermost:
            # A merge is a place in its own function's memory, and a bundle is no list of scalars.
            stay = any(len(definitions[v]) > 1 or isinstance(v.spec, BundleSpec) for v in live)
            registers = sum(v.layout.register_count for v in live if v.in_registers)
            if not stay and registers <= _MOST_LIVE_REGISTERS:
                yield statement, program.call(NextPart(), list(live), statement.location)
                branches = 0
        branches += _has_branches(statement)


def _outermost_calls(program: Program) -> set[Call]:
    """Those in no loop and under no branch, so that all later code is reached through them."""
    labels = set(program.blocks)
    for label in program.blocks:
        for target in program.successors(label):
            labels -= {*range(label + 1, target), *range(target, label + 1)}
    return {call for label in labels for call in program.blocks[label].calls}


def _with_live_variables(program: Program) -> Iterator[tuple[Any, Any]]:
    """Each statement, and the variables that are named both before it and from it on."""
    statements = _statements(program)
    last = {variable: statement for statement in statements for variable in _named(statement)}
    live = dict.fromkeys(parameter for parameter in program.parameters if parameter in last)
    for statement in statements:
        yield statement, live
        for variable in _named(statement):
            live[variable] = None
            if last[variable] is statement:
                del live[variable]


def _named(statement: Any) -> list[Variable]:
    if isinstance(statement, Call):
        return [*statement.args, statement.target]
    return [statement.cond] if isinstance(statement, ir.Branch) else []
