"""Keeps what a kernel reads from the host program, so that all its variants see the same values.

Variants are compiled at different times, and which one a launch runs can depend on as little as an
array's alignment. So globals, closure variables, helpers and the attributes of modules and classes
are read once, when the kernel is first compiled, and later variants take them from its snapshot.
"""

from __future__ import annotations

import builtins
import contextlib
import contextvars
import dis
import functools
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..errors import TileSyntaxError
from ..language.core.threads import is_jitted
from ..language.machine import is_builtin, setting
from .packages import package_of

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")

current_snapshot: contextvars.ContextVar[Snapshot] = contextvars.ContextVar("snapshot")


class Snapshot:
    def __init__(self) -> None:
        self.values: dict[Hashable, Any] = {}
        self.owners: dict[int, Any] = {}  # Holding an object keeps its id unique.
        self._copies: dict[Hashable, Any] = {}
        self._has_compiled = False

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Surrounds one compilation, or one simulated launch.

        `static_eval` may append to a list, so a kernel gets the host's own lists, dicts and sets
        for as long as nothing else changes them. After that it gets a copy from before the change.
        """
        for key, copy in self._copies.items():
            if not _is_equal(self.values[key], copy):
                self.values[key] = copy
        try:
            with setting(current_snapshot, self):
                yield
            self._has_compiled = True
        finally:
            if not self._has_compiled:  # The user may now correct a global, and try again.
                self.values = {}
            self._copies = {key: _copied(value) for key, value in list(self.values.items())}


def _copied(value: Any, depth: int = 4) -> Any:
    """Copies arrays and the outer containers, and shares all else. A container may hold itself."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if depth and type(value) in (list, tuple, set):
        return type(value)(_copied(item, depth - 1) for item in value)
    if depth and type(value) is dict:
        return {key: _copied(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_copied(item, depth - 1) for item in value)
    if depth and (fields := _fields(value)):
        record = object.__new__(type(value))
        vars(record).update(_copied(fields, depth))
        return record
    return value


def _fields(value: Any) -> dict[str, Any]:
    """Those of a frozen dataclass, which can't change itself, but may hold an array that can."""
    is_frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    fields = getattr(value, "__dict__", {}) if is_frozen else {}
    return fields if any(isinstance(item, np.ndarray) for item in fields.values()) else {}


def _is_equal(value: Any, copy: Any) -> bool:
    if value is copy or type(value) is not type(copy):
        return value is copy
    if isinstance(value, np.ndarray):
        is_alike = (value.dtype, value.shape) == (copy.dtype, copy.shape)
        return is_alike and value.tobytes() == copy.tobytes()
    if isinstance(value, list | tuple):
        return len(value) == len(copy) and all(map(_is_equal, value, copy))
    if isinstance(value, dict):
        return _is_equal(list(value.items()), list(copy.items()))
    if _fields(value):
        return _is_equal(vars(value), vars(copy))
    try:
        return bool(value == copy)
    except (ValueError, RuntimeError):  # It has a new array, whose `==` gives no single bool.
        return False


def once(owner: Any, key: Hashable, read: Callable[[], Any]) -> Any:
    """What `read` gave when this kernel first asked for `key` of `owner`."""
    snapshot = current_snapshot.get(None) or Snapshot()
    values, place = snapshot.values, (id(owner), key)
    if place not in values:
        snapshot.owners[id(owner)] = owner
        values.setdefault(place, read())
    return values[place]


def undefined_variable(name: str) -> TileSyntaxError:
    return TileSyntaxError(f"Undefined variable {name} used")


def read_name(function: FunctionType, name: str) -> Any:
    """A variable of the function's closure, a global or a builtin."""
    free, namespace = function.__code__.co_freevars, function.__globals__
    try:
        if function.__closure__ and name in free:
            cell = function.__closure__[free.index(name)]
            return once(cell, name, lambda: cell.cell_contents)
        holder = namespace if name in namespace else vars(builtins)
        return once(namespace, name, lambda: holder[name])
    except (KeyError, ValueError):
        raise undefined_variable(name) from None


def read_attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, ModuleType | type):
        return once(owner, name, lambda: getattr(owner, name))
    return getattr(owner, name)


def frozen(function: FunctionType) -> FunctionType:
    """The function with the code and the defaults that it first had. Reloading can replace both.

    Also reads all that it names, and all that its helpers name, though only a later variant may
    reach those lines.
    """
    pending = [function]

    def freeze(original: FunctionType) -> FunctionType:
        pending.extend(_helpers(original))
        parts = original.__globals__, original.__name__, original.__defaults__, original.__closure__
        copy = FunctionType(original.__code__, *parts)
        copy.__kwdefaults__ = _copied(original.__kwdefaults__)
        return copy

    copies = [once(each, frozen, functools.partial(freeze, each)) for each in pending]
    return copies[0]


def _helpers(function: FunctionType) -> Iterator[FunctionType]:
    """Reads each name in the function, such as `SCALE` or `config.SCALE`, and yields functions."""
    codes, value = [function.__code__], None
    for code in codes:
        codes += [part for part in code.co_consts if isinstance(part, CodeType)]
        for step in dis.get_instructions(code):
            if step.opname == "EXTENDED_ARG":
                continue
            owner, value = value, None
            with contextlib.suppress(Exception):  # It is reported if the kernel gets that far.
                if step.opname == "LOAD_GLOBAL" or step.argval in function.__code__.co_freevars:
                    value = read_name(function, step.argval)
                elif step.opname in _ATTRIBUTE_LOADS and isinstance(owner, ModuleType | type):
                    value = read_attribute(owner, step.argval)
            if isinstance(value, FunctionType) or is_jitted(value):
                helpers = value, getattr(value, "__wrapped__", None)
                yield from filter(_is_inlined, helpers)


def _is_inlined(value: Any) -> bool:
    is_function = isinstance(value, FunctionType) and not is_builtin(value)
    return is_function and package_of(value) != "numpy"
