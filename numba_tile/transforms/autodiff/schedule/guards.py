"""Keeps the NaNs of masked lanes out of gradients, at the least cost.

A lane that was masked out, or is padding, has a cotangent of zero, but its slopes may be anything.
So the chain rule multiplies with `mul_or_zero`, which costs two comparisons and a selection. Most
of those can go, if we assume that the caller's arrays and gradients are finite. A cotangent that
was loaded then needs only a comparison of its own with zero. And along a chain of slopes that are
finite wherever the data is, such as GELU's, one selection at the end will do:

    %1 = mul_or_zero(a, c)                  %1 = mul(a, c)
    %2 = mul_or_zero(b, %1)        ->       %2 = select(c != 0, mul(b, %1), 0)
"""

import math
from collections.abc import Collection, Sequence

from ....ir.builder import Builder, building_before, tile_of
from ....ir.program import Call, Program, Statement, Value, is_call
from ....ir.queries import backward_slice, behind, uniform_literal
from ....ir.rewriting import rewrite
from ....language.arithmetic import where
from ....language.casts import cast
from ....language.core.collective import Mma
from ....language.core.elementwise import Elementwise
from ....language.core.memory import Gather, Load
from ....language.core.numbers import Cast
from ....language.core.views import Broadcast, Permute, Reshape
from ....language.dtypes import FLOAT8, float16
from ....language.pieces import Concatenate
from ....language.reductions import max
from ....language.shapes import transpose
from ....language.slicing import Slice
from ..arrays import origins
from ..operations import CotangentProduct
from ..plan import is_a_tape
from .tidy import SCALE

_COPIES = Reshape | Permute | Broadcast | Cast
# These neither have poles nor overflow easily, and their slopes mask nothing.
_TAME = ("add", "sub", "mul", "negative", "tanh", "sin", "cos", "erf")


def thin_guards(program: Program, gradients: Collection[Value]) -> None:
    # For each cotangent that ends in a selection: its mask, and its value where that is true.
    guarded: dict[Value, tuple[Value, Value]] = {}

    def is_loaded(tile: Value) -> bool:
        source = behind(tile, _COPIES | Slice)
        is_read = isinstance(source.operation, Load | Gather)
        return is_read and origins(source.sources[0]).issubset(gradients)

    def rule(statement: Statement, builder: Builder) -> Sequence[Value] | None:
        if not is_call(statement, Elementwise) or not statement.result.is_tile:
            return None
        operation, args = statement.operation, statement.args
        if operation == SCALE and is_loaded(args[1]):
            with builder.tile_code(args[1]) as (cotangent,):
                mask, plain = builder.value_of(cotangent != 0), args
        elif (mask_or_none := _common_mask(statement, guarded)) is not None:
            mask, plain = mask_or_none, [guarded[a][1] if a in guarded else a for a in args]
        else:
            return None
        value = builder.emit(Elementwise("mul") if operation == SCALE else operation, *plain)
        with builder.tile_code(mask, value) as (is_used, product):
            result = builder.value_of(where(is_used, product, 0))
        if operation != SCALE or _is_tame(args[0]):
            guarded[result] = mask, value
        return [result]

    rewrite(program, rule)


def _common_mask(
    call: Call[Elementwise], guarded: dict[Value, tuple[Value, Value]]
) -> Value | None:
    """The mask of its cotangents, if it is linear in them, and they all have the same."""
    function, args = call.operation.function, call.args
    if function in ("mul", "mul_or_zero") and (function == "mul" or _is_tame(args[0])):
        args = args[1:]
    elif function not in ("add", "negative"):
        return None
    masks = {guarded[arg][0] if arg in guarded else None for arg in args}
    return masks.pop() if len(masks) == 1 else None


def _is_tame(slope: Value) -> bool:
    """Whether it is finite if the arrays' elements are, short of overflowing float32."""

    def is_computed(value: Value) -> bool:
        kinds = _COPIES | Slice | Concatenate | Elementwise | Mma
        return isinstance(value.operation, kinds) or bool(value.phi and value.dtype.is_float)

    return all(
        _stays_finite(value) if is_computed(value) else not value.call or _is_loaded(value)
        for value in backward_slice([slope], through=is_computed)
    )


def _stays_finite(value: Value) -> bool:
    """In float16, even the square of 256 is an infinity."""
    operation = value.operation
    if isinstance(operation, Elementwise) and operation.function not in _TAME:
        return False
    may_overflow = value.dtype is float16 or value.dtype in FLOAT8
    return not (may_overflow and isinstance(operation, Elementwise | Cast | Mma))


def guard_products(program: Program) -> None:
    """Keeps a NaN that a masked lane computed out of a product, as `mul_or_zero` does for elements.

    In `primal @ cotangent`, a column of `primal` is cleared if the row of `cotangent` that it meets
    is all zeros. An operand that was only loaded is left alone, so that it can stay in shared
    memory.
    """
    for call in program.calls_of(CotangentProduct):
        side, args = call.operation.primal, call.args
        if not _is_loaded(args[side]):
            with building_before(call) as builder, builder.tile_code():
                primal, cotangent = tile_of(args[side]), tile_of(args[1 - side])
                is_used = max(cotangent != 0, -2 if side else -1, keepdims=True)
                cleared = where(transpose(is_used, -1, -2), primal, cast(0, primal.dtype))
                args[side] = builder.value_of(cleared)


def _is_loaded(tile: Value) -> bool:
    """Whether it is the caller's data or a finite constant. What a tape holds was computed."""
    tile = behind(tile, _COPIES)
    if isinstance(tile.operation, Load) and is_a_tape(tile.sources[0]):
        return False
    if isinstance(operation := tile.operation, Gather):
        padding = uniform_literal(operation.split(tile.sources).values[0])
    else:
        padding = operation.padding if isinstance(operation, Load) else uniform_literal(tile)
    return padding is not None and math.isfinite(padding.value)
