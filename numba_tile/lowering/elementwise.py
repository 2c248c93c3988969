"""Operations in which each thread works on its own registers."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from ..ir.program import Call
from ..language.core.base import Operation
from ..language.core.collective import Field
from ..language.core.elementwise import TABLE, AssumeDivisible, Elementwise, Select
from ..language.core.numbers import Bitcast, Cast, Literal
from ..language.core.threads import Map
from ..language.core.views import Broadcast, Iota, Permute, Reshape
from ..language.dtypes import DType, Kind, int32
from ..layout import linear
from ..layout.padding import is_padding
from ..passes.analysis.facts import view_map
from ..primitives.assembly import I1, I32
from .arithmetic import on_floats, on_integers
from .bit_fields import after, constant, is_less, remember
from .builder import TileBuilder
from .casts import cast, working_dtype
from .division import divide, shares_divisors
from .elements import literal, register_type
from .pairs import PAIRED, PAIRED_FUNCTIONS, on_pairs
from .powers import in_base_two
from .registry import Operand, TileOperand, Values, lowers
from .small_integers import floats_from
from .thread_code import call_device_function


def compute(
    builder: TileBuilder, operation: Operation, dtypes: Sequence[DType], operands: Sequence[Values]
) -> Values:
    """Applies an element-wise operation to lists of elements."""
    if isinstance(operation, Literal):
        return [_constant(operation)]
    if isinstance(operation, Map):
        return [call_device_function(builder, operation.code, row) for row in zip(*operands)]
    if isinstance(operation, Field):
        return [fields[operation.index] for fields in operands[0]]
    if isinstance(operation, Cast):
        return cast(builder, operands[0], dtypes[0], operation.dtype, operation.rounding)
    if isinstance(operation, Bitcast):
        return [builder.bitcast(value, register_type(operation.dtype)) for value in operands[0]]
    if isinstance(operation, Select):
        return [_select(builder, *row) for row in zip(*operands)]
    assert isinstance(operation, Elementwise)
    if dtypes[0].is_float:
        return _float_arithmetic(builder, operation, dtypes[0], operands)
    return [_integer_arithmetic(builder, operation.function, dtypes[0], r) for r in zip(*operands)]


def _constant(operation: Literal) -> ir.Value:
    value, dtype = literal(operation), operation.dtype
    is_whole = dtype.kind in (Kind.INTEGER, Kind.FLOAT) and float(operation.value).is_integer()
    return remember(value, dtype, constant(value, int(operation.value)) if is_whole else None)


def _select(builder: TileBuilder, condition: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
    """A choice that is already made keeps what is known about the chosen value."""
    if isinstance(condition, ir.Constant):
        return x if condition.constant else y
    return builder.select(condition, x, y)


def _integer_arithmetic(
    builder: TileBuilder, function: str, dtype: DType, operands: Sequence[ir.Value]
) -> ir.Value:
    if function == "less" and (answer := is_less(dtype, *operands)) is not None:
        return I1(answer)
    result = on_integers(builder, function, dtype.is_signed_integer, *operands)
    return remember(result, dtype, after(function, dtype, operands))


def _float_arithmetic(
    builder: TileBuilder, operation: Elementwise, dtype: DType, operands: Sequence[Values]
) -> Values:
    function = operation.function
    if function not in PAIRED_FUNCTIONS or operation != Elementwise(function):
        return _in_working_dtype(builder, operation, dtype, operands)
    if exact := floats_from(builder, (after(function, dtype, r) for r in zip(*operands)), dtype):
        return exact
    if dtype in PAIRED:
        return on_pairs(builder, function, dtype, *operands)
    results = _in_working_dtype(builder, operation, dtype, operands)
    for result, *row in zip(results, *operands):
        result.computed_by = function, *row  # for a cast to 16 bits, which may do it in pairs
    return results


def _in_working_dtype(
    builder: TileBuilder, operation: Elementwise, dtype: DType, operands: Sequence[Values]
) -> Values:
    widened = [_widened(builder, values, dtype) for values in operands]
    if operation == Elementwise("truediv") and shares_divisors(widened[1]):
        results = divide(builder, *widened)
    elif operation.function == "in_base_two":
        results = in_base_two(builder, *widened)
    else:
        results = [on_floats(builder, operation, *row) for row in zip(*widened)]
    if TABLE[operation.function].gives_bool:
        return results
    return cast(builder, results, working_dtype(dtype), dtype, operation.rounding)


def _widened(builder: TileBuilder, values: Values, dtype: DType) -> Values:
    distinct = {id(value): value for value in values}
    wide = dict(zip(distinct, cast(builder, list(distinct.values()), dtype, working_dtype(dtype))))
    return [wide[id(value)] for value in values]


@lowers(Literal, Cast, Bitcast, Select, Elementwise)
def lower_elementwise(
    builder: TileBuilder, call: Call[Operation], *operands: TileOperand
) -> Values:
    shape, rows = operands[0].spec.shape if operands else (), _rows(operands)
    # After a broadcast many registers hold the same operands, whose result is computed only once. A
    # register that is padding in every thread reuses the first register's result.
    rows = [
        rows[0] if is_padding(shape, i) else row
        for i, row in zip(call.result.register_layout.indices(), rows)
    ]
    distinct = {tuple(map(id, row)): row for row in rows}
    columns = [list(column) for column in zip(*distinct.values())]
    dtypes = [operand.spec.dtype for operand in operands]
    results = dict(zip(distinct, compute(builder, call.operation, dtypes, columns)))
    return [results[tuple(map(id, row))] for row in rows]


def _rows(operands: Sequence[Operand]) -> list[tuple[Any, ...]]:
    return list(zip(*(operand.values for operand in operands))) or [()]


@lowers(Map)
def lower_map(builder: TileBuilder, call: Call[Map], *operands: Operand) -> Values:
    """The user's function is never called on padding, where it might loop for ever."""
    shape, code = operands[0].spec.shape, call.operation.code
    dtypes = call.operation.result(operands[0].spec).dtypes
    blank = [register_type(dtype)(0) for dtype in dtypes]

    def element(index: int, row: Sequence[Any]) -> Sequence[Any]:
        if is_padding(shape, index):
            return blank
        if real := builder.is_element(call.result.register_layout, shape, index):
            return builder.either(
                real, lambda: [*call_device_function(builder, code, row)], lambda: blank
            )
        return call_device_function(builder, code, row)

    return list(map(element, call.result.register_layout.indices(), _rows(operands)))


@lowers(AssumeDivisible)
def lower_assumption(builder: TileBuilder, call: Call[AssumeDivisible], operand: Operand) -> Values:
    return operand.values


@lowers(Field)
def lower_field(builder: TileBuilder, call: Call[Field], bundle: Operand) -> Values:
    return compute(builder, call.operation, [], [bundle.values])


@lowers(Iota)
def lower_iota(builder: TileBuilder, call: Call[Iota]) -> Values:
    layout = call.result.register_layout
    if not any(layout.threads):
        return [_constant(Literal(int32, index)) for index in layout.indices()]
    first = builder.mapped_thread(layout.threads)
    return [builder.add(first, I32(index)) for index in layout.indices()]


@lowers(Reshape, Permute, Broadcast)
def lower_view(
    builder: TileBuilder, call: Call[Reshape | Permute | Broadcast], tile: TileOperand
) -> Values:
    """Emits nothing: each thread already has its elements, and only renames its registers."""
    if call.result.in_shared_memory:
        return tile.values
    layout, columns = call.result.register_layout, view_map(call.operation, tile.spec.shape)
    assert layout.mapped(columns).threads == tile.layout.threads or tile.spec.size == 1
    steps = [tile.layout.register_of(linear.apply(columns, bit)) for bit in layout.registers]
    return [tile.values[register] for register in linear.span(steps)]
