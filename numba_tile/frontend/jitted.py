"""What a call means, of a function under Numba's `njit`, `register_jitable` or `vectorize`.

Given a tile, a jitted function is inlined as tile code, and means what it would for an array. Given
only scalars, it is thread code, which Numba compiles. A vectorised one is always thread code, and
is applied to each element.
"""

import ast
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ..errors import TileTypeError
from ..language import checks, mixing
from ..language.casts import as_tile, cast
from ..language.core.threads import is_jitted, is_vectorised
from ..language.dtypes import DType, find_dtype
from ..language.machine import current_machine, traced
from ..language.values import Tile, describe, is_number
from . import overload_types, overloads, source
from .snapshots import once

Signature = Sequence[DType | None]  # the parameters' dtypes, and then the result's

_written_for_numba: weakref.WeakSet[CodeType] = weakref.WeakSet()
_VIEWS = {"T", "mT", "real", "imag", "reshape", "ravel", "transpose", "swapaxes", "squeeze"}


def implementation(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The function to call in its place: tile code to inline, or a traced function."""
    on_scalars = bool(args or kwargs) and all(map(_is_scalar, [*args, *kwargs.values()]))
    if is_vectorised(function) or (is_jitted(function) and on_scalars):
        return _as_thread_code(function)
    if is_jitted(function):
        _refuse_changes_in_place(function.py_func, args, kwargs)
        _written_for_numba.add(function.py_func.__code__)
        return function.py_func
    chosen = overloads.implementation(function, args, kwargs)
    if overloads.is_jitable(function):
        _written_for_numba.add(function.__code__)
        if on_scalars and not _inlines(function, args, kwargs):
            return _as_thread_code(function)
    return chosen


def is_inlined_for_a_tile(function: FunctionType, args: Sequence[Any]) -> bool:
    return function.__code__ in _written_for_numba and not all(map(_is_scalar, args))


def _is_scalar(value: Any) -> bool:
    """A complex one can't be passed to thread code, so a function that is given one is inlined."""
    return is_number(value) or (type(value) is Tile and not value.shape)


def _inlines(function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """A jitable function may use `ct`, or compute a constant, so it is tile code if it can be."""
    key = _inlines, overload_types.types_of(args, kwargs, overload_types.as_tile_type, literal=True)
    return once(function, key, lambda: current_machine().can_inline(function, args, kwargs))


def python_function(function: Any) -> FunctionType:
    return getattr(getattr(function, "_dispatcher", function), "py_func", function)


def callable_from_threads(function: Any) -> Any:
    """Thread code can't call a vectorised function as it is, nor one with declared signatures."""
    if isinstance(function, FunctionType) and not overloads.templates_of(function):
        expected = "a function under @cuda.jit(device=True) or @njit"
        raise checks.unexpected("fn", expected, function)
    is_closed = is_vectorised(function) or (is_jitted(function) and _declared_signatures(function))
    return _jitted(python_function(function)) if is_closed else function


@functools.lru_cache(maxsize=256)
def _jitted(function: FunctionType) -> Any:
    return sys.modules["numba"].njit(function)


@functools.lru_cache(maxsize=256)
def _as_thread_code(function: Any) -> Callable[..., Any]:
    def on_elements(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = inspect.signature(python_function(function)).bind(*args, **kwargs)
        except TypeError as error:
            raise TileTypeError(f"{function.__name__}(): {error}") from None
        bound.apply_defaults()
        if not (declared := _declared_signatures(function)):
            return mixing.map(function, *bound.args)
        *parameters, returned = _first_that_takes(function, declared, bound.args)
        result = mixing.map(function, *map(cast, bound.args, parameters))
        return cast(result, returned) if returned else result

    return traced(on_elements)


def _declared_signatures(function: Any) -> list[Signature]:
    """Those of scalars. Numba's CUDA target would ignore them, and compile for any types."""
    if is_vectorised(function) and function._frozen:
        return [[find_dtype(np.dtype(c)) for c in it.replace("->", "")] for it in function.types]
    declared = function.nopython_signatures if not getattr(function, "_can_compile", True) else ()
    return [[*map(find_dtype, (*each.args, each.return_type))] for each in declared]


def _first_that_takes(function: Any, declared: list[Signature], args: Sequence[Any]) -> Any:
    """A jitted function converts its scalars by any means, but a vectorised one only safely."""

    def takes(wanted: DType | None, arg: Any, casting: Any) -> bool:
        if wanted is None:
            return False
        if is_number(arg):
            return np.can_cast(np.result_type(arg, wanted.numpy), wanted.numpy, casting)
        return np.can_cast(as_tile(arg).dtype.numpy, wanted.numpy, casting)

    for casting in ("no", "safe", *["unsafe"] * is_jitted(function)):
        for signature in declared:
            if all(takes(*pair, casting) for pair in zip(signature, args)):
                return signature
    given = ", ".join(map(describe, args))
    raise TileTypeError(f"No signature of {function.__name__}() accepts ({given})")


def _refuse_changes_in_place(
    function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    """For an array, `x -= 1` changes the caller's too. For a tile it would silently not."""
    given = {**dict(zip(function.__code__.co_varnames, args)), **kwargs}
    shared = {name for name, value in given.items() if isinstance(value, Tile) and value.shape}
    body = source.syntax_tree(function)
    for node in sorted(ast.walk(body), key=lambda node: getattr(node, "lineno", 0)):
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            if _viewed(node.value) in shared:
                shared.add(target.id)
            elif isinstance(body, ast.FunctionDef) and node in body.body:
                shared.discard(target.id)
        elif isinstance(node, ast.AugAssign) and (name := getattr(node.target, "id", "")) in shared:
            instead = ast.unparse(ast.BinOp(node.target, node.op, node.value))
            raise TileTypeError(
                f"On line {node.lineno}, {function.__name__}() changes its argument in place,"
                " and a tile is immutable",
                note=f"Write `{name} = {instead}`, and return the result.",
            )


def _viewed(node: ast.expr) -> str | None:
    """The variable that this expression is, or is surely a view of."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return _viewed(node.func)
    if isinstance(node, ast.Attribute) and node.attr in _VIEWS:
        return _viewed(node.value)
    if isinstance(node, ast.Subscript) and any(isinstance(n, ast.Slice) for n in ast.walk(node)):
        return _viewed(node.value)
    return node.id if isinstance(node, ast.Name) else None
