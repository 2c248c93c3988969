"""Local rewrites: arithmetic on constants, identities, and views of views.

    %1 = permute(%0, axes=(1, 0))
    %2 = permute(%1, axes=(1, 0))        ->     %4 = %0
    %3 = mul(%2, 1)
    %4 = select(True, %3, %9)

Floats are not folded. NumPy's may differ from the GPU's in the last bit, and
`x + 0.0` is not `x` when that is -0.0.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..ir.builder import Builder
from ..ir.program import Call, For, If, Statement, Value, is_call
from ..ir.queries import is_zero, uniform_literal
from ..language.core.base import Operation, TileSpec
from ..language.core.collective import Mma
from ..language.core.elementwise import AssumeDivisible, Elementwise, Select
from ..language.core.memory import BlockId, Extent, NumBlocks, SliceArray, Stride
from ..language.core.numbers import Cast, Literal
from ..language.core.views import Broadcast, Iota, Permute, Reshape
from ..language.dtypes import bool_
from ..language.slicing import Slice
from ..language.subscripts import CountsFromEnd

# The constant that leaves the other operand as it is, and the sides that it may stand on.
_IDENTITIES = {
    **dict.fromkeys(("add", "or", "xor"), (0, (0, 1))),
    **dict.fromkeys(("sub", "lshift", "rshift"), (0, (1,))),
    "mul": (1, (0, 1)),
    "floordiv": (1, (1,)),
}


def fold(statement: Statement, builder: Builder) -> Sequence[Value] | None:
    """A rule for `rewrite`."""
    if isinstance(statement, If) and (condition := uniform_literal(statement.args[0])):
        side = 0 if condition.bits else 1
        builder.region.append(*statement.regions[side].take_all())
        return [phi.incoming[side] for phi in statement.phis]
    if isinstance(statement, Call) and (rule := _FOLDS.get(type(statement.operation))):
        folded = rule(statement, builder)
        return [folded] if folded else None
    return None


def _arithmetic(call: Call[Elementwise], builder: Builder) -> Value | None:
    if call.args[0].dtype.is_float:
        # A sum of products that starts from 0.0 is never -0.0.
        first, last = call.args[0], call.args[-1]
        is_sum = isinstance(last.operation, Mma) and is_zero(last.sources[2])
        return last if call.operation == Elementwise("add") and is_sum and is_zero(first) else None
    literals = [uniform_literal(arg) for arg in call.args]
    if all(literals) and not call.result.shape:
        specs = [TileSpec(arg.dtype) for arg in call.args]
        number = call.operation.evaluate(specs, [each.value for each in literals if each])
        return builder.emit(Literal.of(number, call.result.dtype))
    first = call.args[0]
    is_sum_less = call.operation.function == "sub" and first.operation == Elementwise("add")
    if is_sum_less and first.sources[0] is call.args[1]:  # as for `x.slice(0, i, i + n)`
        return first.sources[1]
    identity, sides = _IDENTITIES.get(call.operation.function, (None, ()))
    if call.operation.function == "and" and call.result.dtype is bool_:
        identity, sides = 1, (0, 1)
    for side in sides:
        if (literal := literals[side]) and literal.bits == identity:
            return call.args[1 - side]
    return None


def _select(call: Call[Select], builder: Builder) -> Value | None:
    condition, if_true, if_false = call.args
    if literal := uniform_literal(condition):
        return if_true if literal.bits else if_false
    return if_true if if_true is if_false else None


def _counts_from_end(call: Call[CountsFromEnd], builder: Builder) -> Value | None:
    if not _is_natural(call.args[0], may_overflow=True):
        return None
    never = builder.emit(Literal(bool_, 0))
    return builder.emit(Broadcast(call.result.shape), never) if call.result.shape else never


def _is_natural(value: Value, may_overflow: bool, depth: int = 12) -> bool:
    """Whether an integer is never negative or, with `may_overflow`, only if it has overflowed."""
    operation, sources = value.operation, value.sources
    if isinstance(operation, Literal):
        return bool(operation.value >= 0)
    if isinstance(operation, BlockId | NumBlocks | Extent | Iota):
        return True
    if not depth or not value.dtype.is_signed_integer:
        return False
    function = operation.function if isinstance(operation, Elementwise) else ""
    if isinstance(loop := value.definition, For) and value is loop.index:
        sources = loop.args[::2]
    elif function == "mod":  # The remainder has the sign of the divisor.
        sources, may_overflow = sources[1:], False
    elif function in ("floordiv", "minimum", "maximum"):
        may_overflow = False
    elif function in ("add", "mul"):
        if not may_overflow or value.dtype.bitwidth < 32:
            return False
    elif isinstance(operation, Cast):
        if sources[0].dtype.bitwidth > value.dtype.bitwidth or not sources[0].dtype.is_integer:
            return False
    elif not isinstance(operation, Reshape | Broadcast | Permute | AssumeDivisible):
        return False
    return all(_is_natural(source, may_overflow, depth - 1) for source in sources)


def _reshape_or_broadcast(call: Call[Reshape | Broadcast], builder: Builder) -> Value | None:
    (tile,) = call.args
    if tile.shape == call.result.shape:
        return tile
    if isinstance(call.operation, Broadcast) and tile.size == call.result.size > 1:
        return builder.emit(Reshape(call.result.shape), tile)
    is_repeated = type(tile.operation) is type(call.operation)
    return builder.emit(call.operation, *tile.sources) if is_repeated else None


def _permute(call: Call[Permute], builder: Builder) -> Value | None:
    (tile,), axes = call.args, call.operation.axes
    if list(axes) == sorted(axes):
        return tile
    if isinstance(inner := tile.operation, Permute):
        return builder.emit(Permute(tuple(inner.axes[axis] for axis in axes)), *tile.sources)
    return None


def _slice(call: Call[Slice], builder: Builder) -> Value | None:
    outer, inner = call.operation, call.args[0].operation
    if isinstance(inner, Broadcast) and call.args[0].sources[0].size == 1:
        return builder.emit(Broadcast(outer.shape), *call.args[0].sources)
    if not isinstance(inner, Slice):
        return None
    starts = map(operator.add, inner.starts, map(operator.mul, inner.steps, outer.starts))
    steps = map(operator.mul, inner.steps, outer.steps)
    return builder.emit(Slice(tuple(starts), tuple(steps), outer.shape), *call.args[0].sources)


def _slice_array(call: Call[SliceArray], builder: Builder) -> Value | None:
    if not is_call(inner := call.args[0].definition, SliceArray):
        return None
    bounds = inner.operation.bounds(inner.args)
    for axis, (start, length) in call.operation.bounds(call.args).items():
        if axis in bounds:
            start = builder.emit(Elementwise("add"), bounds[axis][0], start)
        bounds[axis] = start, length
    operands = [value for pair in bounds.values() for value in pair]
    return builder.emit(SliceArray(tuple(bounds)), inner.args[0], *operands)


def _extent_or_stride(call: Call[Extent | Stride], builder: Builder) -> Value | None:
    if not is_call(view := call.args[0].definition, SliceArray):
        return None
    bounds = view.operation.bounds(view.args)
    if isinstance(call.operation, Extent) and call.operation.axis in bounds:
        return bounds[call.operation.axis][1]
    return builder.emit(call.operation, view.args[0])


_FOLDS: dict[type[Operation], Callable[[Call[Any], Builder], Value | None]] = {
    Elementwise: _arithmetic,
    Select: _select,
    CountsFromEnd: _counts_from_end,
    Reshape: _reshape_or_broadcast,
    Broadcast: _reshape_or_broadcast,
    Permute: _permute,
    Slice: _slice,
    SliceArray: _slice_array,
    Extent: _extent_or_stride,
    Stride: _extent_or_stride,
}
