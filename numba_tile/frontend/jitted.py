"""What a call means, of a function under Numba's `njit`, `register_jitable` or `vectorize`.

Given a tile, a jitted function is inlined as tile code, and means what it would for an array. Given
only scalars, it is thread code, which Numba compiles, unless its result is a constant or a tile. A
vectorised one is always thread code, and is applied to each element.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numpy as np

from ..errors import TileTypeError
from ..language import checks, mixing
from ..language.casts import as_tile, cast
from ..language.core.threads import is_jitted, is_vectorised
from ..language.dtypes import DType, find_dtype
from ..language.machine import current_machine, is_builtin, setting, traced
from ..language.values import Array, Tile, describe, is_number
from . import numba_code, overload_types, overloads
from .snapshots import once
from .trees import from_host

Signature = Sequence[DType | None]  # the parameters' dtypes, and then the result's

_being_tried: ContextVar[tuple[Any, ...]] = ContextVar("being_tried", default=())


def implementation(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The function to call in its place: tile code to inline, or a traced function."""
    if is_vectorised(function):
        return _as_thread_code(function)
    if is_jitted(function):
        dtypes = {name: find_dtype(kind) for name, kind in function.locals.items()}
        numba_code.mark(function.py_func, {name: it for name, it in dtypes.items() if it})
        inlined = _with_signatures(function) if _declared_signatures(function) else function.py_func
        if not _takes_only_scalars(function.py_func, args, kwargs):
            return inlined
        return inlined if _folds(function, args, kwargs) else _compiled_if_possible(function)
    chosen = overloads.implementation(function, args, kwargs)
    if overloads.is_jitable(function):
        numba_code.mark(function)
        if _takes_only_scalars(function, args, kwargs) and not _inlines(function, args, kwargs):
            return _as_thread_code(function)
    elif chosen is not function and not is_builtin(chosen):
        numba_code.mark(chosen)
    return chosen


def _bound(function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise TileTypeError(f"{function.__name__}(): {error}") from None
    bound.apply_defaults()
    return bound


def _takes_only_scalars(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Defaults count, since thread code can't be given `None` or a string."""
    given = [*args, *kwargs.values()]
    if not (given and are_scalars(given)):
        return False
    return are_scalars(from_host(_bound(function, args, kwargs).args))


def are_scalars(values: Sequence[Any]) -> bool:
    return all(map(_is_scalar, values))


def _is_scalar(value: Any) -> bool:
    """A complex one can't be passed to thread code, so a function that is given one is inlined."""
    return is_number(value) or (type(value) is Tile and not value.shape)


def _inlines(function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """A jitable function may use `ct`, or compute a constant, so it is tile code if it can be."""
    key = _inlines, overload_types.types_of(args, kwargs, overload_types.as_tile_type, literal=True)
    return once(function, key, lambda: current_machine().can_inline(function, args, kwargs))


@traced
def _require_a_constant(result: Any) -> None:
    if not all(map(is_number, result if isinstance(result, tuple) else [result])):
        raise TileTypeError("It is known only at run time")


def _call_for_a_constant(function: FunctionType, /, *args: Any, **kwargs: Any) -> None:
    """This is tile code."""
    _require_a_constant(function(*args, **kwargs))


def _folds(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether it makes a constant of constants, which can then be a size: `x[: half(len(x))]`."""
    if _declared_signatures(function) or not all(map(is_number, [*args, *kwargs.values()])):
        return False
    key = _folds, repr((args, kwargs))
    given = [function.py_func, *args]
    return once(function, key, lambda: _tries(function, _call_for_a_constant, given, kwargs))


def _tries(function: Any, code: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether `code` can be inlined. A function that calls itself can't."""
    if function in _being_tried.get():
        return False
    with setting(_being_tried, (*_being_tried.get(), function)):
        return current_machine().can_inline(code, args, kwargs)


@functools.lru_cache(maxsize=256)
def _compiled_if_possible(function: Any) -> Callable[..., Any]:
    """Thread code has no arrays of its own, so one that makes `np.ones(n)` has to be inlined."""

    def on_scalars(*args: Any, **kwargs: Any) -> Any:
        try:
            return _as_thread_code(function)(*args, **kwargs)
        except TileTypeError:
            if not _tries(function, function.py_func, args, kwargs):
                raise
        return current_machine().call(_with_signatures(function), *args, **kwargs)

    return traced(on_scalars, name=function.__name__)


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
        given = from_host(_bound(python_function(function), args, kwargs).args)
        if not (declared := _declared_signatures(function)):
            return mixing.map(function, *given)
        *parameters, returned = _first_that_takes(function, declared, given)
        result = mixing.map(function, *map(cast, given, parameters))
        return cast(result, returned) if returned else result

    return traced(on_elements)


@functools.lru_cache(maxsize=256)
def _with_signatures(function: Any) -> Callable[..., Any]:
    """Inlines it, and converts its scalars as the signature for arrays of these dtypes says."""

    def fits(kind: Any, arg: Any) -> bool:
        is_array = hasattr(kind, "ndim") and isinstance(arg, Tile | Array)
        return not is_array or (find_dtype(kind.dtype), kind.ndim) == (arg.dtype, arg.ndim)

    def inlined(*args: Any, **kwargs: Any) -> Any:
        given = from_host(_bound(function.py_func, args, kwargs).args)
        declared = function.nopython_signatures if _declared_signatures(function) else ()
        fitting = [it for it in declared if all(map(fits, it.args, given))]
        if len(fitting) != 1:
            return current_machine().call(function.py_func, *args, **kwargs)
        given = map(numba_code.converted, given, map(find_dtype, fitting[0].args))
        result = current_machine().call(function.py_func, *given)
        return numba_code.converted(result, find_dtype(fitting[0].return_type))

    return traced(inlined, name=function.__name__)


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
