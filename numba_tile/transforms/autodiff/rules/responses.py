"""Forward derivatives in symbols: how a tile responds to a *nudge*, a small change of another.

Only two kinds of response are followed, because only these can later cancel. A tile may *shift* by
a multiple of the nudge, or it may *grow* by such a multiple of itself. If `top` is nudged by `d`:

    x - top                 shifts by -d
    w = exp(x - top)        grows by -d
    sum(w, axis)            grows by -d, if d is the same along that axis
    w / sum(w, axis)        does not respond
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from ....ir.program import Call, Value
from ....ir.queries import behind, home, loops_around, uniform_literal
from ....language.core.base import Operation
from ....language.core.collective import Field, Mma, Reduce
from ....language.core.elementwise import Elementwise, Select
from ....language.core.numbers import Cast
from ....language.core.views import Broadcast, Permute, Reshape
from ..analysis.polynomials import axes_of_operand
from ..building import long_axes
from .partials import EXTREMA
from .tangents import combining_function

_LOG_OF_BASE = {
    **dict.fromkeys(("exp", "log"), Fraction(1)),
    **dict.fromkeys(("exp2", "log2"), Fraction(math.log(2))),
}


class Nudge(NamedTuple):
    """A change of the tile `source`, times some of the kernel's scalars."""

    source: Value
    axes: tuple[int | None, ...]  # where each of the source's long axes is in the responding tile
    scalars: frozenset[tuple[Value, int]] = frozenset()  # each with its power, 1 or -1


Sum = frozenset[tuple[Nudge, Fraction]]  # each nudge with its coefficient, which is not zero


def sum_of(terms: Iterable[tuple[Nudge, Fraction]]) -> Sum:
    sums = defaultdict[Nudge, Fraction](Fraction)
    for nudge, coefficient in terms:
        sums[nudge] += coefficient
    return frozenset(term for term in sums.items() if term[1])


def _times(terms: Sum, factor: Fraction | int) -> Sum:
    return sum_of((nudge, coefficient * factor) for nudge, coefficient in terms)


class Response(NamedTuple):
    """The tangent of a tile `x` is `shift + growth * x`. None stands for any other tangent."""

    shift: Sum = frozenset()
    growth: Sum = frozenset()

    @property
    def nudges(self) -> list[Nudge]:
        return [nudge for nudge, _ in (*self.shift, *self.growth)]

    def replacing(self, new: Callable[[Nudge], Nudge | None]) -> "Response":
        """A nudge that is replaced by None is dropped."""
        parts = ([(new(nudge), coefficient) for nudge, coefficient in part] for part in self)
        return Response(*(sum_of((n, c) for n, c in part if n) for part in parts))


STILL = Response()


def nudged(source: Value, tile: Value) -> Response:
    """That of a `tile` which is `source` itself, but for its axes of one element."""
    axes = tuple(long_axes(tile.shape))
    return Response(shift=frozenset([(Nudge(source, axes), Fraction(1))]))


def response_of(
    call: Call[Operation], operands: Sequence[Response], are_zero: Sequence[bool]
) -> Response | None:
    """`are_zero` says which operands are all zeros, and so add nothing to a sum."""
    operation = call.operation
    if operation == Elementwise("add") and any(are_zero):
        return operands[1] if are_zero[0] else operands[0]
    if isinstance(operation, Elementwise):
        return _elementwise(operation.function, call.args, operands)
    if isinstance(operation, Select):
        return _either(call.args[1:], operands[1:])
    if isinstance(operation, Field) or (isinstance(operation, Cast) and call.result.dtype.is_float):
        return operands[0]
    if isinstance(operation, Reshape | Broadcast | Permute):
        axes = axes_of_operand(call.result, tuple(range(len(call.result.shape))))
        return None if axes is None else operands[0].replacing(lambda nudge: _moved(nudge, axes))
    if isinstance(operation, Reduce) and not _varies_along(operands[0], operation.axis):
        function = combining_function(operation)
        is_kept = function in EXTREMA or (function == "add" and not operands[0].shift)
        return operands[0] if is_kept else None
    if isinstance(operation, Mma):
        return _matrix_product(len(call.result.shape) - 1, operands, from_zero=are_zero[2])
    return None


def _moved(nudge: Nudge, axes: Sequence[int | None]) -> Nudge:
    return nudge._replace(axes=tuple(None if axis is None else axes[axis] for axis in nudge.axes))


def _varies_along(response: Response, axis: int) -> bool:
    return any(axis in nudge.axes for nudge in response.nudges)


def _elementwise(
    function: str, args: Sequence[Value], operands: Sequence[Response]
) -> Response | None:
    first, last, sign = operands[0], operands[-1], -1 if function in ("sub", "truediv") else 1
    if function in ("add", "sub") and first.growth == last.growth:
        return Response(sum_of([*first.shift, *_times(last.shift, sign)]), first.growth)
    if function in ("mul", "truediv") and not (first.shift or last.shift):
        return Response(growth=sum_of([*first.growth, *_times(last.growth, sign)]))
    if function in ("mul", "truediv") and last == STILL:
        return _scaled(first, args[1], sign)
    if function == "mul" and first == STILL:
        return _scaled(last, args[0], sign)
    if function == "negative":
        return Response(_times(first.shift, -1), first.growth)
    if function in ("exp", "exp2") and not first.growth:
        return Response(growth=_times(first.shift, _LOG_OF_BASE[function]))
    if function in ("log", "log2") and not first.shift:
        return Response(shift=_times(first.growth, 1 / _LOG_OF_BASE[function]))
    return _either(args, operands) if function in EXTREMA else None


def _scaled(response: Response, factor: Value, power: int) -> Response | None:
    """The factor must be one number, and the same in every iteration of any loop."""
    if literal := uniform_literal(factor):
        if not (literal.value and math.isfinite(literal.value)):
            return None
        return response._replace(
            shift=_times(response.shift, Fraction(float(literal.value)) ** power)
        )
    scalar = behind(factor, Broadcast | Reshape)
    is_repeated = any((scalar, power) in nudge.scalars for nudge, _ in response.shift)
    if scalar.is_tile or is_repeated or ((region := home(scalar)) and loops_around(region)):
        return None
    terms = ((n._replace(scalars=n.scalars | {(scalar, power)}), c) for n, c in response.shift)
    return Response(sum_of(terms), response.growth)


def _either(args: Sequence[Value], operands: Sequence[Response]) -> Response | None:
    """A choice of two tiles. A zero may be said to grow, and an infinity to do anything."""
    for arg, other in zip(args, reversed(operands)):
        literal = uniform_literal(arg)
        if literal and (math.isinf(literal.value) or not (literal.value or other.shift)):
            return other
    return operands[0] if operands[0] == operands[1] else None


def _matrix_product(last: int, operands: Sequence[Response], from_zero: bool) -> Response | None:
    left, right, total = operands
    if left.shift or right.shift or _varies_along(left, last) or _varies_along(right, last - 1):
        return None
    growth = sum_of([*left.growth, *right.growth])
    return Response(total.shift, growth) if from_zero or total.growth == growth else None
