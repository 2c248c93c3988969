"""What Python's own functions mean in a kernel."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import TileTypeError, TileValueError
from ..language import arithmetic, checks, complex_numbers, printing, reductions, strings
from ..language.casts import as_float, cast, is_python_number
from ..language.dtypes import DType, bool_, float32, int32, int64
from ..language.lists import ArrayList, list_length
from ..language.machine import builtin, current_machine
from ..language.values import Array, Tile, describe, loosen
from . import iteration, operators, overload_types, overloads
from .trees import is_record


def _len(value: Any) -> Any:
    if method := operators.special_method(value, "len"):
        return current_machine().call(method, value)
    if isinstance(value, tuple | dict | str):
        return len(value)
    if isinstance(value, ArrayList):
        return list_length(value)
    if isinstance(value, Tile | Array) and value.ndim:
        return value.shape[0]
    raise TileTypeError(f"An object of type {describe(value)} has no len()")


def _folding(
    function: Callable[[Any, Any], Any], reduce: Callable[[Tile], Tile]
) -> Callable[..., Any]:
    """`min` or `max`, of several operands or of one tuple or 1-D tile."""

    def fold(*operands: Any) -> Any:
        items = operands[0] if len(operands) == 1 else operands
        if isinstance(items, Tile) and items.ndim == 1:
            return reduce(items)
        if not isinstance(items, tuple) or not items:
            raise TileTypeError(
                "min() and max() need two or more operands. To reduce a tile,"
                " use ct.min() or ct.max()."
            )
        return functools.reduce(function, items)

    return fold


def _on_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        values = [loosen(arg) for arg in args]
        if any(isinstance(value, Tile) for value in values):
            raise TileTypeError(f"{function.__name__}() only takes constants in a kernel")
        try:
            return function(*values, **{name: loosen(value) for name, value in kwargs.items()})
        except (ArithmeticError, TypeError, ValueError) as error:
            raise TileValueError(f"{function.__name__}(): {error}") from None

    return checked


def _folded_or_overloaded(function: Callable[..., Any]) -> Callable[..., Any]:
    """On constants it is Python's own function, and on tiles it is that function's overload."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(loosen(arg), Tile) for arg in (*args, *kwargs.values())):
            return _on_constants(function)(*args, **kwargs)
        chosen = overloads.implementation(function, args, kwargs)
        return current_machine().call(chosen, *args, **kwargs)

    return call


def _number(kind: type, dtype: Any) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        is_python_float = kind is float and getattr(value, "unrounded", None)
        if not (is_python_float or isinstance(loosen(value), Tile)):
            return _on_constants(kind)(value)
        checks.scalar(value, "x")
        if kind is float and is_python_number(value):
            return as_float(value)
        return value if value.dtype.kind == dtype.kind else cast(value, dtype)

    convert.__name__ = kind.__name__
    return builtin(convert)


def _tuple(value: Any = ()) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        raise TileTypeError(f"tuple() needs a tuple or a comprehension, not {describe(value)}")
    return tuple(value)


def _isinstance(value: Any, kind: Any, /) -> bool:
    """A tile counts as an array. A scalar is NumPy's of its dtype, and may be Python's too."""
    if isinstance(kind, tuple):
        return any(_isinstance(value, each) for each in kind)
    if not isinstance(kind, type | DType):
        raise TileTypeError(f"isinstance() needs a class or a dtype, not {describe(kind)}")
    if isinstance(kind, type) and overloads.is_from_numba(kind):
        return isinstance(overload_types.type_of(value, overload_types.as_array_or_scalar), kind)
    wanted = kind.numpy.type if isinstance(kind, DType) else kind
    classes = [type(value)]
    if isinstance(value, Array) or (isinstance(value, Tile) and value.shape):
        classes.append(np.ndarray)
    elif isinstance(value, Tile):
        classes.append(float if value.unrounded else value.dtype.numpy.type)
        classes.append({int32: int, int64: int, bool_: bool}.get(value.dtype, object))
    return any(issubclass(each, wanted) for each in classes)


def _replace(record: Any, /, **changes: Any) -> Any:
    if not is_record(record):
        raise TileTypeError(f"replace() needs a dataclass instance, not {describe(record)}")
    fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    for name in changes.keys() - fields.keys():
        raise TileTypeError(f"Dataclass '{type(record).__name__}' has no such field '{name}'")
    return current_machine().call(type(record), **(fields | changes))


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*operands: Any) -> Any:
        if not all(isinstance(operand, operators.Operand) for operand in operands):
            raise TileTypeError(f"operator.{function.__name__}() needs tiles or numbers")
        on_tiles = any(isinstance(operand, Tile) for operand in operands)
        return (function if on_tiles else _on_constants(function))(*operands)

    return checked


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    range: iteration.range,
    reversed: iteration.reversed_,
    zip: iteration.zipped,
    enumerate: iteration.enumerated,
    isinstance: _isinstance,
    len: _len,
    min: _folding(arithmetic.minimum, reductions.min),
    max: _folding(arithmetic.maximum, reductions.max),
    abs: arithmetic.abs,
    pow: arithmetic.pow,
    divmod: arithmetic.divmod,
    print: printing.print,
    bool: lambda value: operators.truth(value),
    int: _number(int, int32),
    float: _number(float, float32),
    complex: complex_numbers.make_complex,
    str: strings.to_string,
    repr: strings.to_repr,
    slice: _on_constants(slice),
    round: _folded_or_overloaded(round),
    tuple: _tuple,
    dataclasses.replace: _replace,
    operators.dict_get: operators.dict_get,
    **{it: _folded_or_overloaded(it) for it in vars(math).values() if callable(it)},
    **{function: _operator(function) for function in operators.FUNCTIONS},
}


def replacement_for(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, type) and overloads.is_from_numba(function):
        return iteration.range if function.__name__ == "prange" else None
    if overloads.is_from_numba(function) and getattr(function, "__name__", "") == "literal_unroll":
        return _tuple
    return _REPLACEMENTS.get(function) if callable(function) and not is_record(function) else None
