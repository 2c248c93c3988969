"""Splits a very long kernel into several functions, each of which ends by calling the next.

The time that NVIDIA's compilers take grows with the square of the number of branches in one
function, and every access and reduction has branches inside it. The calls cost next to nothing,
since ptxas leaves their arguments in registers.

    %1 = load(x, 99)                    %1 = load(x, 99)
                                 ->     next_function(out, %1)
    store(out, 99, %1)                  store(out, 99, %1)
"""

from collections.abc import Iterator

from ...ir.builder import insert_before
from ...ir.program import Call, Program, Region, Statement, Value
from ...ir.queries import final_branch
from ...language.core.base import BundleSpec
from ...language.core.collective import Combining
from ...language.core.memory import Access
from ...language.core.numbers import Literal
from ..operations import NextFunction
from ..plan import Plan
from .product_order import async_products

BRANCHES_IN_A_FUNCTION = 100
# Functions that spill would each keep a stack frame until the last one ends.
_MOST_LIVE_REGISTERS = 96


def split_into_functions(program: Program, plan: Plan) -> None:
    statements = program.walk()
    if sum(map(_has_branches, statements)) <= 3 * BRANCHES_IN_A_FUNCTION:
        return
    # In a kernel with calls, ptxas serialises asynchronous products and ignores `setmaxnreg`.
    if plan.rings or async_products(statements) or plan.cooperative:
        return
    branches = 0
    for (statement, *nested), live in _with_live_values(program):
        if branches >= BRANCHES_IN_A_FUNCTION and _can_be_arguments(live):
            insert_before(statement, Call(NextFunction(), live, statement.location))
            branches = 0
        branches += sum(map(_has_branches, (statement, *nested)))


def _has_branches(statement: Statement) -> bool:
    return not isinstance(statement, Call) or isinstance(statement.operation, Access | Combining)


def _can_be_arguments(values: list[Value]) -> bool:
    held = [v for v in values if v.in_registers and not isinstance(v.operation, Literal)]
    registers = sum(value.register_layout.register_count for value in held)
    has_bundle = any(isinstance(value.spec, BundleSpec) for value in values)
    return registers <= _MOST_LIVE_REGISTERS and not has_bundle


def _main_line(region: Region) -> Iterator[list[Statement]]:
    """Each statement at which a function could start, followed by those nested in it.

    After a final branch nothing comes back, so the line goes on into its longer arm.
    """
    longer: Region | None = region
    while (current := longer) is not None:
        branch = final_branch(current)
        longer = max(branch.regions, key=lambda arm: len(arm.statements)) if branch else None
        for statement in current.statements:
            arms = [arm for arm in statement.regions if arm is not longer]
            yield [statement, *(each for arm in arms for each in arm.walk())]


def _with_live_values(program: Program) -> list[tuple[list[Statement], list[Value]]]:
    """The main line, with the values that are defined before each step and used from it on."""
    found = []
    live: dict[Value, None] = {}
    for group in reversed(list(_main_line(program))):
        live.update(dict.fromkeys(value for each in group for value in each.operands))
        for value in (value for each in group for value in each.values):
            live.pop(value, None)
        found.append((group, list(live)))
    return found[::-1]
