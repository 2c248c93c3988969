"""The forward derivative of each operation on tiles. Those of accesses are in `linearize`.

A rule takes the operation, its result, its operands and their tangents, and gives the result's
tangent, or a list of them for a bundle. It may use only the linear operations that `cotangents`
has a rule for, or else `vjp` could not run it backwards.
"""

from collections.abc import Callable
from typing import Any

from ....ir.rules import RuleTable
from ....language.casts import cast
from ....language.core.collective import Combining, Field, Mma, Reduce, Scan
from ....language.core.elementwise import Elementwise, Select
from ....language.core.numbers import Cast
from ....language.core.rows import MapRows, TakeAlong
from ....language.core.tally import Tally
from ....language.core.views import Broadcast, Flip, Permute, Pick, Reshape, Resize
from ....language.creation import positions
from ....language.dtypes import FLOAT8, bfloat16
from ....language.machine import apply
from ....language.markers import CustomRule, RuleResult, Surrogate
from ....language.pieces import Concatenate
from ....language.reductions import cumsum, sum
from ....language.shapes import Repack, pick
from ....language.slicing import Extract, Slice, take
from ....language.sorting import Sort, SortWithIndices
from ....language.values import Tile
from ..building import total, wide, zeros_for
from ..operations import ApplyRule, RuleTangent
from .combiners import RowsTangent, scan_tangents
from .partials import EXTREMA, slopes, times

TANGENTS = RuleTable[Callable[[Any, Any, list[Any], list[Any]], Any]]("derivative", __name__)


@TANGENTS.register(Elementwise, Select, Cast, Surrogate)
def _lanewise(operation: Any, result: Tile, operands: list[Tile], tangents: list[Any]) -> Any:
    found = total(map(times, slopes(operation, result, operands), tangents))
    return None if found is None else cast(found, wide(result.dtype))


@TANGENTS.register(
    Reshape, Repack, Permute, Broadcast, Resize, Flip, Slice, Extract, Pick, TakeAlong
)
def _moves(operation: Any, result: Tile, operands: list[Tile], tangents: list[Any]) -> Any:
    return apply(operation, tangents[0], *operands[1:])


@TANGENTS.register(Concatenate)
def _joins(operation: Concatenate, result: Tile, operands: list[Tile], tangents: list[Any]) -> Any:
    return apply(operation, *_or_zeros(operands, tangents))


def _or_zeros(operands: list[Tile], tangents: list[Any]) -> list[Tile]:
    return [zeros_for(x) if dx is None else dx for x, dx in zip(operands, tangents)]


@TANGENTS.register(Tally)
def _tally(operation: Tally, result: Tile, operands: list[Tile], tangents: list[Any]) -> Any:
    return apply(operation, operands[0], tangents[1])


@TANGENTS.register(Field)
def _field(operation: Field, result: Tile, operands: list[Any], tangents: list[Any]) -> Any:
    found = tangents[0][operation.index]
    return None if found is None else cast(found, wide(result.dtype))


@TANGENTS.register(Mma)
def _product(operation: Mma, result: Tile, operands: list[Tile], tangents: list[Any]) -> Any:
    """A tangent is rounded as its operand was, to use the same matrix unit. fp8 is too coarse."""
    (left, right, _), (d_left, d_right, found) = operands, tangents
    dtype = bfloat16 if left.dtype in FLOAT8 else left.dtype
    for x, y in ((d_left, right), (left, d_right)):
        if x is not None and y is not None:
            start = zeros_for(result) if found is None else found
            found = apply(operation, cast(x, dtype), cast(y, dtype), start)
    return found


def combining_function(operation: Combining) -> str:
    """The element-wise function that its combiner is, if it is just that."""
    steps = operation.combiner.steps
    if len(steps) != 1 or len(operation.identities) != 1 or sorted(steps[0].operands) != [0, 1]:
        return ""
    return steps[0].operation.function if isinstance(steps[0].operation, Elementwise) else ""


@TANGENTS.register(Reduce)
def _reduce(operation: Reduce, result: Any, operands: list[Tile], tangents: list[Any]) -> Any:
    function, axis, x = combining_function(operation), operation.axis, operands[0]
    if function == "add":
        return [sum(tangents[0], axis, keepdims=True)]
    if function in EXTREMA:
        wins = x == apply(Field(0), result)
        ties = sum(cast(wins, tangents[0].dtype), axis, keepdims=True)
        return [times(1 / ties, sum(times(wins, tangents[0]), axis, keepdims=True))]
    as_scan = Scan(axis, operation.identities, operation.combiner, reverse=False)
    last: list[Any] = [range((size - 1) * (own == axis), size) for own, size in enumerate(x.shape)]
    return [
        None if y is None else take(y, last) for y in scan_tangents(as_scan, operands, tangents)
    ]


@TANGENTS.register(Scan)
def _scan(operation: Scan, result: Any, operands: list[Tile], tangents: list[Any]) -> Any:
    if combining_function(operation) == "add":
        return [cumsum(tangents[0], operation.axis, reverse=operation.reverse)]
    return scan_tangents(operation, operands, tangents)


@TANGENTS.register(Sort)
def _sort(operation: Sort, result: Tile, operands: list[Tile], tangents: list[Any]) -> Any:
    stable = SortWithIndices(operation.axis, operation.descending, result.shape[operation.axis])
    return _sort_with_indices(stable, apply(stable, *operands), operands, tangents)[0]


@TANGENTS.register(SortWithIndices)
def _sort_with_indices(
    operation: Any, result: Any, operands: list[Tile], tangents: list[Any]
) -> Any:
    order = apply(Field(1), result)
    indices = [positions(order.shape, axis) for axis in range(order.ndim)]
    indices[operation.axis] = order
    return [pick(tangents[0], indices, order.shape), None]


@TANGENTS.register(MapRows)
def _rows(operation: MapRows, result: Tile, operands: list[Tile], tangents: list[Any]) -> Any:
    return total(
        apply(RowsTangent(operation.combiner, position), *operands, tangent)
        for position, tangent in enumerate(tangents)
        if tangent is not None
    )


@TANGENTS.register(CustomRule)
def _custom(operation: CustomRule, result: Any, operands: list[Tile], tangents: list[Any]) -> Any:
    return apply(ApplyRule(), result, *_or_zeros(operands[: operation.arguments], tangents))


@TANGENTS.register(RuleResult)
def _of_custom(
    operation: RuleResult, result: Tile, operands: list[Any], tangents: list[Any]
) -> Any:
    return apply(RuleTangent(operation.index, zeros_for(result).spec), tangents[1])
