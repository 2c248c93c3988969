"""`@lowers`, which registers an operation's typing and lowering with Numba, and `Operand`."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from .._numba import imputils, types
from ..ir.numba_types import ConstantType, LaidOutTileType, register_typing
from ..ir.program import Call
from ..language.core.base import ArraySpec, BundleSpec, Operation, Spec, TileSpec
from ..layout.registers import Layout
from ..layout.shared import SharedLayout

lowering_registry = imputils.Registry("numba_tile")
LOWERED: set[type[Operation]] = set()

Values = list[Any]
S = TypeVar("S", bound=Spec)
L = TypeVar("L", bound=Layout | SharedLayout | None)


class Operand(NamedTuple, Generic[S, L]):
    """A value while it is being lowered.

    `values` are this thread's elements, by register. For a tile in shared memory they are its
    address alone, and for an array its address, its extents and its strides.
    """

    values: Values
    spec: S
    layout: L

    @property
    def scalar(self) -> Any:
        return self.values[0]


TileOperand = Operand[TileSpec, Layout]
SharedOperand = Operand[TileSpec, SharedLayout]
ArrayOperand = Operand[ArraySpec, None]


def lowers(*kinds: type[Operation]) -> Callable[[Callable[..., Values | None]], Callable]:
    """Marks `function(builder, call, *operands)`, which returns the result's values."""

    def register(function: Callable[..., Values | None]) -> Callable:
        def template(context: Any, builder: Any, signature: Any, args: list[Any]) -> Values:
            constant, *kinds_of = signature.args
            operands = (
                Operand(values, kind.spec, kind.layout) for values, kind in zip(args[1:], kinds_of)
            )
            values = function(builder, constant.call, *operands) or []
            _check_count(constant.call, values)
            return values

        for kind in kinds:
            LOWERED.add(kind)
            register_typing(kind)
            lowering_registry.lower(kind, ConstantType, types.VarArg(types.Any))(template)
        return function

    return register


def _check_count(call: Call[Operation], values: Values) -> None:
    if call.result.spec == BundleSpec((), ()):  # It holds no tile, so it has no values.
        return
    if call.result.in_registers and len(values) != call.result.register_layout.register_count:
        raise ValueError(
            f"The lowering of {type(call.operation).__name__} must return one value for each of"
            f" {call.result.register_layout.register_count} registers, not {len(values)}"
        )


@lowering_registry.lower_constant(ConstantType)
def _constant(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return context.get_dummy_value()


@lowering_registry.lower_cast(LaidOutTileType, types.Boolean)
def _condition(context: Any, builder: Any, source: Any, result: Any, values: Values) -> Any:
    return values[0]
