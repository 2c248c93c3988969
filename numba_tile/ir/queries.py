"""Questions about a program: what uses a value, what it depends on, and what a statement is in."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from types import UnionType
from typing import Any

from ..language.core.base import Shape
from ..language.core.elementwise import Elementwise
from ..language.core.memory import BlockId, Load
from ..language.core.numbers import Literal
from ..language.core.threads import Simt
from ..language.core.views import Broadcast, Permute, Reshape
from .program import Call, Carried, If, Loop, Region, Statement, Value


def users(region: Region) -> defaultdict[Value, list[Statement]]:
    """The statements that read each value, once for each time that they read it."""
    found: defaultdict[Value, list[Statement]] = defaultdict(list)
    for statement in region.walk():
        for value in statement.operands:
            found[value].append(statement)
    return found


def backward_slice(
    roots: Iterable[Value], through: Callable[[Value], bool] = lambda value: True
) -> set[Value]:
    """`roots`, and what they are computed from. It goes on only from values that pass `through`."""
    found: set[Value] = set()
    waiting = list(roots)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += value.sources if through(value) else ()
    return found


def forward_slice(region: Region, roots: Iterable[Value]) -> set[Value]:
    """`roots`, and every value of `region` that is computed from them."""
    readers = users(region)
    found: set[Value] = set()
    waiting = list(roots)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += [v for user in readers[value] for v in user.values if value in v.sources]
    return found


def dependencies(
    roots: Iterable[Statement | Value], until: Container[Statement | Value] = ()
) -> set[Statement | Value]:
    """The statements and values that `roots` need, through data and through control flow.

    A statement needs the loop or branch around it, which needs its bounds or its condition. What
    is in `until` is included if it is needed, but what it needs in turn is not.
    """
    needed: set[Statement | Value] = set()
    waiting: list[Statement | Value | None] = list(roots)
    while waiting:
        if (item := waiting.pop()) is not None and item not in needed:
            needed.add(item)
            if item in until:
                continue
            if isinstance(item, Value):
                waiting += [item.definition, *(item.phi.incoming if item.phi else ())]
            else:
                waiting += [item.parent.owner, *item.args]
    return needed


def enclosing(region: Region) -> list[Region]:
    """`region` and the regions around it, innermost first."""
    regions = [region]
    while owner := regions[-1].owner:
        regions.append(owner.parent)
    return regions


def loops_around(region: Region) -> list[Loop]:
    """Innermost first."""
    return [each.owner for each in enclosing(region) if isinstance(each.owner, Loop)]


def home(value: Value) -> Region | None:
    """The region in which it is defined, or None for a parameter."""
    definition = value.definition
    is_current = isinstance(value.phi, Carried) and value is value.phi.current
    if isinstance(definition, Loop) and (is_current or not value.phi):
        return definition.body
    return definition.parent if definition else None


def is_defined_in(value: Value, statement: Statement) -> bool:
    region = home(value)
    return region is not None and any(each.owner is statement for each in enclosing(region))


def free_values(statement: Statement) -> set[Value]:
    """Those from before it that it reads, or that any statement inside it does."""
    inner = (each for region in statement.regions for each in region.walk())
    read = {value for each in (statement, *inner) for value in each.operands}
    return {value for value in read if not is_defined_in(value, statement)}


def may_run_before(first: Statement, second: Statement) -> bool:
    ours, theirs = nest_around(first), nest_around(second)
    if any(isinstance(shared, Loop) and shared in theirs for shared in ours):
        return True
    for one, other in zip(ours, theirs):
        if one is not other:
            order = one.parent.statements
            return one.parent is other.parent and order.index(one) < order.index(other)
    return False


def nest_around(statement: Statement) -> list[Statement]:
    """The statements around this one, outermost first, and then itself."""
    owners = [region.owner for region in enclosing(statement.parent) if region.owner]
    return [*reversed(owners), statement]


def final_branch(region: Region) -> If | None:
    """The `If` that ends `region`, if it gives no values. An early `return` becomes one."""
    last = region.statements[-1] if region.statements else None
    return last if isinstance(last, If) and not last.phis else None


def behind(value: Value, kinds: type | UnionType) -> Value:
    """What it is made from by a chain of these operations, which take one operand each."""
    while isinstance(value.operation, kinds):
        (value,) = value.sources
    return value


def uniform_literal(value: Value) -> Literal | None:
    """The constant that every element of `value` is, if that is known."""
    operation = behind(value, Reshape | Permute | Broadcast).operation
    return operation if isinstance(operation, Literal) else None


def is_zero(value: Value) -> bool:
    literal = uniform_literal(value)
    return literal is not None and literal.bits == 0


def with_constant(value: Value, function: str) -> tuple[Value, int] | None:
    """The operands of `value`, if it is that function of something and an integer constant."""
    if value.operation == Elementwise(function):
        orders = [value.sources, value.sources[::-1]][: 2 if function in ("add", "mul") else 1]
        for other, constant in orders:
            if isinstance(constant.operation, Literal) and not constant.dtype.is_float:
                return other, int(constant.operation.value)
    return None


def without_shift(offset: Value) -> tuple[Value, int]:
    """A value and a constant, whose sum is `offset`."""
    for function, sign in (("add", 1), ("sub", -1)):
        if found := with_constant(offset, function):
            rest, shift = without_shift(found[0])
            return rest, shift + sign * found[1]
    return offset, 0


def control_values(statements: Iterable[Statement | Value]) -> list[Value]:
    """The conditions and bounds of those that are branches and loops."""
    return [arg for each in statements if isinstance(each, If | Loop) for arg in each.args]


def grid_axes_behind(values: Iterable[Value]) -> set[int]:
    """The axes of the grid whose block ids these values are computed from."""
    operations = (value.operation for value in backward_slice(values))
    return {operation.axis for operation in operations if isinstance(operation, BlockId)}


def tile_shape(access: Call[Any]) -> Shape:
    """That of the tile which an access by a tile's index loads, or writes."""
    return (access.result if isinstance(access.operation, Load) else access.args[-1]).shape


def axes_read(program: Region) -> set[int]:
    """The axes of the grid whose `bid` it reads. Thread code may read any."""
    if program.calls_of(Simt):
        return {0, 1, 2}
    return {call.operation.axis for call in program.calls_of(BlockId)}
