"""Removes work that a kernel need not do: dead code, repeated expressions and loop invariants.

Unrolling and inlining leave much of all three, and every later pass is quicker and decides better
without it. For example, an operand that is scaled outside its loop is put in shared memory once.

    for k in range(0, n, 1):                    %1 = mul(q, scale)
        %1 = mul(q, scale)               ->     for k in range(0, n, 1):
        %2 = mul(q, scale)                          store(out, k, add(%1, %1))
        store(out, k, add(%1, %2))

Loads are neither merged nor hoisted: a kernel may read a tile again so as not to hold it.
"""

from collections.abc import Sequence

from ..ir.builder import Builder, insert_before
from ..ir.program import Call, Carried, Program, Region, Statement, Value, While, is_call
from ..ir.queries import dependencies, enclosing, is_defined_in
from ..ir.rewriting import keep_only, replace_uses, rewrite
from ..language.core.base import Operation
from ..language.core.collective import Mma
from ..language.core.effects import Assert
from ..language.core.numbers import Undefined
from .folding import fold


def simplify(program: Program) -> None:
    remove_dead_code(program)
    _bypass_trivial_phis(program)
    while True:
        _hoist_invariants(program)
        _fold_and_merge(program)
        remove_dead_code(program)
        # With a phi gone, more may be invariant or constant, and another phi may be trivial.
        if not _bypass_trivial_phis(program):
            return


def remove_dead_code(region: Region) -> None:
    """A `While` stays even if it has no effect, since it may be waiting for something."""
    roots = [
        each
        for each in region.walk()
        if isinstance(each, While)
        or is_call(each, Assert)
        or (isinstance(each, Call) and each.operation.has_effect)
    ]
    keep_only(region, dependencies(roots))


def _bypass_trivial_phis(program: Program) -> bool:
    """A phi is trivial if it only ever has one value from before it. Returns whether any was."""
    replacements: dict[Value, Value] = {}
    for statement in program.walk():
        for phi in statement.phis:
            itself = {phi.current} if isinstance(phi, Carried) else set()
            defined = {v for v in phi.incoming if not isinstance(v.operation, Undefined)} - itself
            if len(defined) == 1 and not is_defined_in(only := defined.pop(), statement):
                replacements.update(dict.fromkeys(phi.values, only))
    if replacements:
        replace_uses(program.walk(), replacements)
    return bool(replacements)


def _hoist_invariants(program: Program) -> None:
    """Inner loops go first, so that a value can leave several. Nothing leaves a branch."""
    for loop in reversed(program.loops()):
        varying = set(loop.values)
        for region in loop.regions:
            for statement in region.take_all():
                if _is_worth_hoisting(statement) and varying.isdisjoint(statement.args):
                    insert_before(loop, statement)
                else:
                    region.append(statement)
                    varying.update(statement.results)


def _fold_and_merge(program: Program) -> None:
    """Folds what it can, and reuses the result of an equal call that is in scope (CSE)."""
    earlier: dict[tuple[Operation | Value, ...], Statement] = {}

    def rule(statement: Statement, builder: Builder) -> Sequence[Value] | None:
        if (folded := fold(statement, builder)) is not None:
            return folded
        if isinstance(statement, Call) and _can_move(statement):
            key = (statement.operation, *statement.args)
            if (equal := earlier.get(key)) and equal.parent in enclosing(statement.parent):
                return equal.results
            earlier[key] = statement
        return None

    rewrite(program, rule)


def _is_worth_hoisting(statement: Statement) -> bool:
    """A product's result would take registers, for the whole loop, that the others need."""
    return _can_move(statement) and not is_call(statement, Mma)


def _can_move(statement: Statement) -> bool:
    return isinstance(statement, Call) and statement.operation.can_speculate
