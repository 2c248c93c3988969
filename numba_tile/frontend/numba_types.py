"""Tiles, arrays and constants as Numba types, and the typing template of a core operation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._numba import templates, typeof_impl, types
from ..language.core.base import ArraySpec, BundleSpec, Operation, TileSpec
from ..language.lists import ListSpec

typing_registry = templates.Registry()


class SpecType(types.Type):
    def __init__(self, spec: Any, layout: Any = None) -> None:
        self.spec = spec
        self.layout = layout
        super().__init__(f"{type(self).__name__}({spec})")

    @property
    def key(self) -> Any:
        return self.spec, self.layout


class TileType(SpecType):
    """Its layout is part of the type, so Numba checks that a merge's sources agree."""


class ArrayType(SpecType):
    pass


class ListType(SpecType):
    pass


class TensorMapType(SpecType):
    pass


@dataclass(frozen=True)
class Site:
    """The first argument of every call: the operation's options, and the passes' decisions."""

    operation: Any
    layout: Any
    plan: Any
    scratch: int


class ConstantType(types.Dummy):
    """The type of a value that exists only at compile time."""

    def __init__(self, value: Site) -> None:
        self.value = value
        super().__init__(f"Constant({value.operation.name})")

    @property
    def key(self) -> Any:
        return self.value


typeof_impl.register(Site)(lambda value, context: ConstantType(value))


def numba_type(spec: Any, layout: Any) -> Any:
    if spec is None:
        return types.none
    if isinstance(spec, TileSpec | BundleSpec):
        return TileType(spec, layout)
    if isinstance(spec, ListSpec):
        return ListType(spec)
    return ArrayType(spec) if isinstance(spec, ArraySpec) else TensorMapType(spec)


def register_typing(kind: type[Operation]) -> None:
    class Template(templates.AbstractTemplate):
        key = kind

        def generic(self, args: tuple[Any, ...], kwargs: Any) -> Any:
            site = args[0].value
            spec = site.operation.result(*(arg.spec for arg in args[1:]))
            return templates.signature(numba_type(spec, site.layout), *args)

    typing_registry.register_global(kind, types.Function(Template))
