"""Finds what depends on what, and removes what no effect and no branch depends on."""

from collections.abc import Iterable

from ..frontend.program import Call, Program, Variable


def backward_slice(definitions: dict[Variable, list[Call]], roots: Iterable[Variable]) -> set[Call]:
    """Every call that the values of `roots` are computed from."""
    needed: set[Call] = set()
    waiting = list(roots)
    while waiting:
        for call in definitions.get(waiting.pop(), ()):
            if call not in needed:
                needed.add(call)
                waiting += call.args
    return needed


def forward_slice(users: dict[Variable, list[Call]], roots: Iterable[Variable]) -> set[Call]:
    """Every call that is computed from the values of `roots`."""
    reached: set[Call] = set()
    waiting = list(roots)
    while waiting:
        found = set(users.get(waiting.pop(), ())) - reached
        reached |= found
        waiting += [call.target for call in found]
    return reached


def remove_dead_code(program: Program) -> None:
    roots = [call.target for call in program.calls() if call.operation.has_effect]
    needed = backward_slice(program.definitions(), roots + program.conditions())
    for block in program.blocks.values():
        block.calls = [call for call in block.calls if call in needed]
