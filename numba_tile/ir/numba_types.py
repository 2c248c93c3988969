"""The Numba type of each value, and the typing template of an operation.

The rest of `ir` does not import this module, so that the simulator and the passes need no Numba.
"""

from typing import Any

from .._numba import templates, typeof_impl, types
from ..language.core.base import ArraySpec, BundleSpec, Operation, Spec, TileSpec, WindowSpec
from ..language.lists import ListSpec
from ..layout.registers import Layout
from ..layout.shared import SharedLayout
from .program import Call, Value

typing_registry = templates.Registry()


class SpecType(types.Type):  # type: ignore[misc]
    def __init__(self, spec: Spec, layout: Layout | SharedLayout | None = None) -> None:
        self.spec, self.layout = spec, layout
        super().__init__(f"{type(self).__name__}({spec})")

    @property
    def key(self) -> object:
        return self.spec, self.layout


class LaidOutTileType(SpecType):
    """Its layout is part of the type, so Numba checks that the incoming values of a phi agree."""


class ArrayType(SpecType):
    pass


class ListType(SpecType):
    pass


class TensorMapType(SpecType):
    pass


class WindowType(SpecType):
    pass


class ConstantType(types.Dummy):  # type: ignore[misc]
    """The type of every call's first argument, which hands the IR's own call to the templates."""

    def __init__(self, call: Call[Operation]) -> None:
        self.call = call
        super().__init__(f"Constant({type(call.operation).__name__})")

    @property
    def key(self) -> object:
        return self.call


typeof_impl.register(Call)(lambda call, context: ConstantType(call))


def numba_type(value: Value) -> Any:
    spec = value.spec
    if spec is None:
        return types.none
    if isinstance(spec, TileSpec | BundleSpec):
        return LaidOutTileType(spec, value.layout)
    if isinstance(spec, WindowSpec):
        return WindowType(spec)
    if isinstance(spec, ListSpec):
        return ListType(spec)
    return ArrayType(spec) if isinstance(spec, ArraySpec) else TensorMapType(spec)


def register_typing(kind: type[Operation]) -> None:
    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key = kind

        def generic(self, args: tuple[Any, ...], kwargs: object) -> Any:
            call = args[0].call
            spec = call.operation.result(*(arg.spec for arg in args[1:]))
            return templates.signature(numba_type(Value(spec, call.result.layout)), *args)

    typing_registry.register_global(kind, types.Function(Template))
