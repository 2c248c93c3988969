"""Finds the values that a gradient passes through.

A value is *varied* if it changes with a differentiated input, and *useful* if a differentiated
output changes with it. Only one that is both is *active*, and gets a tangent. So a kernel may do
anything at all with the rest, and is refused only for an active value that has no derivative.

An array parameter counts as one value, which its stores flow into and its loads flow from. The
bits of a float stay varied as integers, so that a float which is made from them is not mistaken for
a constant.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from ....ir.program import Call, Program, Value
from ....language.core.base import Operation, TileSpec
from ....language.core.collective import Combining, Field
from ....language.core.elementwise import Elementwise, Select
from ....language.core.memory import Access, IndexedAccess, Store
from ....language.core.numbers import Cast
from ....language.core.rows import TakeAlong
from ....language.core.tally import Tally
from ....language.core.threads import Simt
from ....language.core.views import Pick
from ....language.dtypes import DType, bool_
from ....language.markers import CustomRule, RuleResult, Surrogate
from ....language.slicing import Extract
from ....language.sorting import SortWithIndices
from ..arrays import is_array, origins, written_by, written_in
from .partials import STEPWISE

T = TypeVar("T")


class Activity:
    def __init__(self, program: Program, duals: Collection[Value]) -> None:
        sources, targets = (
            defaultdict[Value, list[Value]](list),
            defaultdict[Value, list[Value]](list),
        )
        for source, target in _flows(program):
            sources[target].append(source)
            targets[source].append(target)
        self.written = written_in(program)
        self.varied = reached(duals, targets)
        self.useful = reached(self.written.intersection(duals), sources)
        self.active = self.varied & self.useful


def reached(roots: Iterable[T], edges: Mapping[T, Iterable[T]]) -> set[T]:
    found: set[T] = set()
    waiting = list(roots)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += edges.get(node, ())
    return found


def _flows(program: Program) -> Iterable[tuple[Value, Value]]:
    """Each pair of values such that a small change of the first can change the second."""
    for statement in program.walk():
        for phi in statement.phis:
            yield from (
                (source, value)
                for source in phi.incoming
                for value in phi.values
                if not is_array(value)
            )
        if not isinstance(statement, Call):
            continue
        sources = _sources(statement)
        yield from ((source, array) for source in sources for array in written_by(statement))
        if isinstance(statement.operation, Access | Simt):
            sources += [each for arg in filter(is_array, statement.args) for each in origins(arg)]
        if statement.result.spec:
            yield from ((source, statement.result) for source in sources)
        if isinstance(statement.operation, Simt):
            yield from ((statement.result, array) for array in written_by(statement))


def _sources(call: Call[Operation]) -> list[Value]:
    operation, args, spec = call.operation, call.args, call.result.spec
    if isinstance(operation, IndexedAccess):
        return list(operation.split(args).values)
    if isinstance(operation, Access):
        return args[-1:] if isinstance(operation, Store) else []
    if is_array(call.result):
        return []
    if isinstance(operation, CustomRule):
        return args[: operation.arguments]
    if isinstance(operation, RuleResult):
        return args[1:]
    if isinstance(operation, Field) and not call.result.dtype.is_float:
        # An index that is found by comparing floats does not vary. Bits that are combined or
        # sorted do.
        (bundle,) = args
        is_sorted = isinstance(bundle.operation, SortWithIndices) and operation.index == 0
        is_followed = is_sorted or isinstance(bundle.operation, Combining)
        return [bundle.sources[operation.index]] if is_followed else []
    if not isinstance(spec, TileSpec):
        return [arg for arg in args if not is_array(arg)]
    dtypes = [arg.spec.dtype if isinstance(arg.spec, TileSpec) else None for arg in args]
    return [
        args[i] for i in followed_operands(operation, dtypes, spec.dtype) if not is_array(args[i])
    ]


def followed_operands(operation: Operation, dtypes: Sequence[DType | None], result: DType) -> range:
    """The positions of the operands with which the result of a pure operation changes smoothly."""
    is_stepwise = isinstance(operation, Elementwise) and operation.function in STEPWISE
    from_float = bool(dtypes and dtypes[0] and dtypes[0].is_float)
    truncates = isinstance(operation, Cast) and not result.is_float
    if result is bool_ or (from_float and (is_stepwise or truncates)):
        return range(0)
    if isinstance(operation, Pick | TakeAlong | Extract):
        return range(1)
    if isinstance(operation, Select | Surrogate | Tally):
        return range(1, len(dtypes))  # The first is a condition, a value to keep, or a bin's index.
    return range(len(dtypes))
