"""Rewrites that leave a derived program as a person would have written it.

The rules of differentiation are local, and so leave casts that cancel, products that are transposed
or added after they are made, and guards against infinities that can't occur.
"""

import math
from collections.abc import Sequence

from ....ir.builder import Builder, tile_of
from ....ir.program import Call, Program, Statement, Value
from ....ir.queries import backward_slice, is_zero, uniform_literal, users
from ....ir.rewriting import rewrite
from ....language.core.base import Operation
from ....language.core.elementwise import Elementwise
from ....language.core.numbers import Cast, Literal
from ....language.core.views import Broadcast, Permute, Reshape
from ....language.dtypes import float32
from ....language.shapes import transpose
from ...simplify import simplify
from ..building import zeros_for
from ..operations import CotangentProduct

_VIEWS = Reshape | Permute | Broadcast
SCALE = Elementwise("mul_or_zero")


def tidy(program: Program) -> None:
    simplify(program)
    while _rewrite_once(program):
        simplify(program)


def _rewrite_once(program: Program) -> bool:
    readers = users(program)

    def rule(statement: Statement, builder: Builder) -> Sequence[Value] | None:
        if not isinstance(statement, Call):
            return None
        private = [
            arg for arg in statement.args if len(readers[arg]) == 1 and _is_beside(arg, statement)
        ]
        with builder.tile_code():
            found = _plainer(statement, private, builder)
        return [found] if found else None

    return rewrite(program, rule)


def _is_beside(value: Value, statement: Statement) -> bool:
    return bool(value.call and value.call.parent is statement.parent)


def _plainer(call: Call[Operation], private: list[Value], builder: Builder) -> Value | None:
    """`private` are the operands that nothing else reads, which can be made differently."""
    operation, args = call.operation, call.args
    if operation == SCALE and any(map(_is_harmless, args)):
        for factor, other in (args, args[::-1]):
            if (literal := uniform_literal(factor)) and literal.value == 1:
                return other
        return builder.emit(Elementwise("mul"), *args)
    if isinstance(operation, Cast) and not operation.rounding:
        return _before_widening(args[0], operation, builder)
    # A primal product is left as it is, since the kernel may compare two that must round alike.
    products = [
        arg
        for arg in private
        if isinstance(arg.operation, CotangentProduct) and is_zero(arg.sources[2])
    ]
    if not products or not isinstance(product := products[-1].operation, CotangentProduct):
        return None
    left, right, _ = products[-1].sources
    if operation == Elementwise("add"):
        return builder.emit(product, left, right, args[1] if args[0] is products[-1] else args[0])
    if operation == Permute((1, 0)):
        tiles = transpose(tile_of(right)), transpose(tile_of(left)), zeros_for(call.result)
        return builder.emit(CotangentProduct(1 - product.primal), *map(builder.value_of, tiles))
    return None


def _is_harmless(factor: Value) -> bool:
    """Whether it is one number for the whole launch. Such a factor is assumed not to be a mask."""
    if literal := uniform_literal(factor):
        return math.isfinite(literal.value) and bool(literal.value)
    kinds = (value.operation for value in backward_slice([factor]) if value.definition)
    return all(
        isinstance(kind, Literal | Cast | _VIEWS) or kind == Elementwise("mul") for kind in kinds
    )


def _before_widening(tile: Value, narrowing: Cast, builder: Builder) -> Value | None:
    """If `tile` is a view of a float that was widened from that dtype, that view, unwidened."""
    operation = tile.operation
    if operation == Cast(float32) and tile.sources[0].dtype is narrowing.dtype:
        return (
            tile.sources[0] if narrowing.dtype.is_float and narrowing.dtype.bitwidth <= 32 else None
        )
    if isinstance(operation, _VIEWS) and (
        inner := _before_widening(tile.sources[0], narrowing, builder)
    ):
        return builder.emit(operation, inner)
    return None
