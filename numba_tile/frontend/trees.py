"""Compound values. Tuples, dicts, dataclasses and closures exist only at compile time.

Each is a tree whose leaves are constants, tiles and arrays.
"""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from ..errors import TileTypeError
from ..language.casts import cast, rebuild_complex
from ..language.complex_values import ComplexArray, ComplexTile
from ..language.core.base import TileSpec
from ..language.core.threads import is_thread_code
from ..language.dtypes import DType, find_dtype
from ..language.lists import ArrayList
from ..language.tables import table
from ..language.values import Array, Tile
from ..limits import MAX_NESTED_ITEMS, check_nesting
from .frames import Cell, Closure, FromLoopHead, Unusable
from .packages import package_of

_AS_THEY_ARE = (
    NoneType,
    bool,
    int,
    float,
    complex,
    str,
    slice,
    type(...),
    enum.Enum,
    type,
    ModuleType,
    FunctionType,
    BuiltinFunctionType,
    Tile,
    Array,
    ArrayList,
    Closure,
)
# Closures are exempt from the limits on nesting. The common leaves are here only to save time.
_UNNESTED = (Closure, Tile, Array, int, float, ModuleType, FunctionType)


class Node(NamedTuple):
    """Two nodes with equal `kind`s differ only in their children."""

    kind: Any
    children: Sequence[Any]
    rebuild: Callable[[Sequence[Any]], Any]


def is_record(value: Any) -> bool:
    internal = isinstance(value, type | DType | Cell | Unusable | FromLoopHead | Closure)
    return dataclasses.is_dataclass(value) and not internal


def node_of(value: Any) -> Node | None:
    """None for a leaf."""
    kind = type(value)
    if isinstance(value, tuple):
        kind = tuple_kind(value)
        return Node((kind, len(value)), value, lambda items: tuple.__new__(kind, items))
    if kind is ComplexTile or kind is complex:
        return Node(complex, [value.real, value.imag], rebuild_complex)
    if kind is ComplexArray:
        return Node(value.pairing, [value.floats], lambda one: ComplexArray(one[0], value.pairing))
    if isinstance(value, dict):
        return Node(tuple(value), list(value.values()), lambda items: dict(zip(value, items)))
    if isinstance(value, MethodType):
        return Node(value.__func__, [value.__self__], lambda one: MethodType(value.__func__, *one))
    if isinstance(value, Closure):
        return Node(
            (value.node, value.home),
            [value.defaults, value.captures],
            lambda parts: Closure(value.node, value.home, *parts),
        )
    if is_record(value):
        names = [field.name for field in dataclasses.fields(value)]
        return Node(
            kind,
            [getattr(value, name) for name in names],
            lambda items: make_record(kind, dict(zip(names, items))),
        )
    return None


def tuple_kind(value: tuple[Any, ...]) -> type:
    """Its class, unless only that class's C code can make one, as with `torch.Size`."""
    try:
        return type(tuple.__new__(type(value)))
    except TypeError:
        return tuple


def make_record(kind: type, fields: dict[str, Any]) -> Any:
    record: Any = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    node = node_of(value)
    if node is None:
        return function(value)
    children = [map_leaves(child, function) for child in node.children]
    unchanged = all(new is old for new, old in zip(children, node.children))
    return value if unchanged else node.rebuild(children)


def within_limits(value: Any) -> Any:
    """Bounds a value before anything recurses into it: `t = (t, t)` grows exponentially."""
    level, depth, room = [value], 0, MAX_NESTED_ITEMS
    while nodes := [n for x in level if not isinstance(x, _UNNESTED) and (n := node_of(x))]:
        depth += 1
        check_nesting(depth)
        room -= sum(len(node.children) for node in nodes)
        if room < 0:
            raise TileTypeError(f"A nested value is past the limit of {MAX_NESTED_ITEMS:,} items")
        level = [child for node in nodes for child in node.children]
    return value


def check_record_type(kind: Any) -> None:
    if "__dataclass_fields__" not in vars(kind):
        raise TileTypeError("Non-dataclass subclasses of a dataclass are not supported")
    if not kind.__dataclass_params__.frozen:
        raise TileTypeError(f"Only frozen dataclasses are supported, and {kind.__name__} is not")


def from_host(value: Any) -> Any:
    """A Python object, such as a global, as tile code sees it."""
    return _from_host(within_limits(value))


def _from_host(value: Any) -> Any:
    if dtype := find_dtype(value):
        return dtype
    if isinstance(value, np.generic) and (dtype := find_dtype(value.dtype)):
        if dtype.is_complex:
            return cast(value.item(), dtype)
        return Tile(TileSpec(dtype), constant=np.asarray(value))
    if isinstance(value, np.ndarray):
        return table(value)
    if isinstance(value, _AS_THEY_ARE) or is_thread_code(value) or _is_numpy_s_function(value):
        return value
    if is_record(value):
        check_record_type(type(value))
    is_custom_dict = isinstance(value, dict) and isinstance(type(value).__getitem__, FunctionType)
    if not is_custom_dict and (node := node_of(value)):
        return node.rebuild([_from_host(child) for child in node.children])
    kind = type(value)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    raise TileTypeError(f"Cannot create constant from value of type {name}.", note=_advice(value))


def _is_numpy_s_function(value: Any) -> bool:
    return callable(value) and package_of(type(value)) == "numpy"


def _advice(value: Any) -> str:
    owner = value.fget if isinstance(value, property) else type(value)
    if hasattr(value, "__dlpack__"):
        return "Pass an array to the kernel as an argument."
    if package_of(owner) == "numba":
        return "Tile code has no threads of its own. Use ct.bid(), or ct.simt() for thread code."
    if callable(value):
        return "A kernel can call this package's functions and plain Python ones, but not a kernel."
    return ""
