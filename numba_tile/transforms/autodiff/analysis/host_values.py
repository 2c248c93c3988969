"""What the host can work out about a kernel's integers before a launch, by interval arithmetic.

A tape's length is the most iterations that its loop may make in any block. If the loop is
`range(cdiv((bid(0) + 1) * 128, 64))` and the grid has 8 blocks, that is 16.
"""

import itertools
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ....ir.program import For, Value
from ....language.core.elementwise import AssumeDivisible, Elementwise, Select
from ....language.core.memory import BlockId, Extent, NumBlocks
from ....language.core.numbers import Cast, Literal
from ....language.dtypes import bool_


class Sizes(NamedTuple):
    """The sizes of a launch. `arguments` has each array's shape and each integer, by name."""

    grid: tuple[int, ...]
    arguments: Mapping[str, Any]
    argument_bytes: int = 0
    multiprocessors: int = 1
    most_workers: int = sys.maxsize
    knows_grid: bool = True  # It does not, for `explain` without one.


Interval = tuple[int, int]  # the least value and the greatest
Bounds = Callable[[Sizes], Interval]
Size = Callable[[Sizes], int]
_Step = tuple[Callable[..., Interval], list[Value]]  # a rule, and the values whose bounds it takes

# Each of these is at its extremes where its operands are at theirs.
_MONOTONIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "negative": operator.neg,
    "minimum": min,
    "maximum": max,
    "less": operator.lt,
    "less_equal": operator.le,
}


def bounds_of(value: Value) -> Bounds | None:
    """None if it depends on what an array holds, or on an operation that is not followed here."""
    steps: dict[Value, _Step] = {}  # in an order in which they can be computed
    if not _add_steps(value, steps):
        return None

    def bounds(sizes: Sizes) -> Interval:
        known: dict[Value, Interval] = {}
        for result, (rule, sources) in steps.items():
            known[result] = rule(sizes, *(known[source] for source in sources))
        return known[value]

    return bounds


def _add_steps(value: Value, steps: dict[Value, _Step]) -> bool:
    if value in steps:
        return True
    if value.shape or value.phi or value.dtype.is_float:
        return False
    if given := _given_by_the_launch(value):
        steps[value] = given, []
        return True
    if not ((rule := _rule_for(value)) and all(_add_steps(each, steps) for each in value.sources)):
        return False
    limits = (0, 1) if value.dtype is bool_ else value.dtype.limits
    steps[value] = lambda sizes, *xs: _unless_it_wraps(rule(*xs), limits), list(value.sources)
    return True


def _given_by_the_launch(value: Value) -> Bounds | None:
    operation, name = value.operation, value.name
    if not value.definition:
        return lambda sizes: (sizes.arguments[name],) * 2
    if isinstance(operation, Literal):
        return lambda sizes: (int(operation.value), int(operation.value))
    if isinstance(operation, BlockId):
        return lambda sizes: (0, sizes.grid[operation.axis] - 1)
    if isinstance(operation, NumBlocks):
        return lambda sizes: (sizes.grid[operation.axis],) * 2
    if isinstance(operation, Extent) and (array := value.sources[0].name):
        return lambda sizes: (sizes.arguments[array][operation.axis],) * 2
    return None


def _unless_it_wraps(interval: Interval, limits: Interval) -> Interval:
    return interval if limits[0] <= interval[0] and interval[1] <= limits[1] else limits


def _rule_for(value: Value) -> Callable[..., Interval] | None:
    operation = value.operation
    if isinstance(value.definition, For):
        return lambda start, stop, step: _hull(
            start, (stop[0] + (step[0] < 0), stop[1] - (step[1] > 0))
        )
    if isinstance(operation, Cast | AssumeDivisible):
        return None if value.dtype is bool_ else lambda interval: interval
    if isinstance(operation, Select):
        return lambda condition, *arms: _hull(*(arms[not each] for each in condition))
    function = operation.function if isinstance(operation, Elementwise) else ""
    if function in _MONOTONIC:
        return lambda *operands: _at_corners(_MONOTONIC[function], *operands)
    return {"floordiv": _quotient, "mod": _remainder, "not_equal": _differ}.get(function)


def _hull(*intervals: Interval) -> Interval:
    return min(map(min, intervals)), max(map(max, intervals))


def _at_corners(function: Callable[..., Any], *operands: Interval) -> Interval:
    results = [int(function(*corner)) for corner in itertools.product(*operands)]
    return min(results), max(results)


def _quotient(x: Interval, y: Interval) -> Interval:
    if y[0] <= 0 <= y[1]:
        return _hull(x, (-x[0], -x[1]))
    return _at_corners(operator.floordiv, x, y)


def _remainder(x: Interval, y: Interval) -> Interval:
    if x[0] == x[1] and y[0] == y[1] != 0:
        return x[0] % y[0], x[0] % y[0]
    return min(y[0] + 1, 0), max(y[1] - 1, 0)


def _differ(x: Interval, y: Interval) -> Interval:
    return (int(x != y), int(x != y)) if x[0] == x[1] and y[0] == y[1] else (0, 1)


def most_iterations(loop: For) -> Size | None:
    start, stop, step = map(bounds_of, loop.args)
    if not (start and stop and step):
        return None

    def count(sizes: Sizes) -> int:
        first, last, (low, high) = start(sizes), stop(sizes), step(sizes)
        up = len(range(first[0], last[1], max(low, 1))) * (high > 0)
        return max(up, len(range(first[1], last[0], min(high, -1))) * (low < 0))

    return count
