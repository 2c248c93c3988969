"""What Python's own functions mean in a kernel."""

import builtins
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

from ..errors import TileTypeError, TileValueError
from ..language import arithmetic, checks, complex_numbers, printing, strings
from ..language.casts import as_float, as_tile, cast, cast_exactly, is_python_number, to_bits
from ..language.dtypes import float32, int32
from ..language.lists import ArrayList, list_length
from ..language.machine import builtin, current_machine
from ..language.promotion import promote
from ..language.values import Array, Tile, describe, loosen
from . import operators, overloads
from .trees import is_record


@dataclasses.dataclass(frozen=True, eq=False)
class Range:
    """A loop counts over `range(*bounds())`, and its variable is the `item` of each index."""

    start: Tile
    stop: Tile
    step: Tile

    def bounds(self) -> tuple[Tile, Tile, Tile]:
        return self.start, self.stop, self.step

    def item(self, index: Tile) -> Tile:
        return index

    @builtin
    def __bool__(self) -> bool:
        raise TileTypeError("A range can only be looped over. To test it, compare its bounds.")


@dataclasses.dataclass(frozen=True, eq=False)
class ReversedRange(Range):
    """Keeps the bounds of the range that it reverses, as `start - step` and `-step` may overflow.

    Its loop counts the items, in unsigned integers: there can be more than the largest index.
    """

    def _length(self) -> Tile:
        start, stop, step = map(to_bits, (self.start, self.stop, self.step))
        upward = self.step > 0
        span = arithmetic.where(upward, stop - start, start - stop) - 1
        stride = arithmetic.maximum(arithmetic.where(upward, step, 0 - step), 1)
        downward = (self.step < 0) & (self.start > self.stop)
        has_items = arithmetic.where(upward, self.start < self.stop, downward)
        return arithmetic.where(has_items, span // stride + 1, 0)

    def bounds(self) -> tuple[Tile, Tile, Tile]:
        length = self._length()
        return cast(0, length.dtype), length, cast(1, length.dtype)

    def item(self, index: Tile) -> Tile:
        distance = (self._length() - 1 - index) * to_bits(self.step)
        return cast(to_bits(self.start) + distance, self.start.dtype)


@dataclasses.dataclass(frozen=True, eq=False)
class Rows(Range):
    """The parts of a tile along its first axis, as a loop over an array has them."""

    tile: Tile

    def item(self, index: Tile) -> Tile:
        return self.tile[index]


def steps_of(looped: Any) -> Range:
    """What a `for` loop goes over."""
    if isinstance(looped, Tile) and looped.shape:
        return Rows(*range(looped.shape[0]).bounds(), looped)
    if not isinstance(looped, Range):
        raise TileTypeError(
            f"A `for` loop needs range() or static_iter(), or a tile, not {describe(looped)}"
        )
    return looped


@builtin
def range(*bounds: Any) -> Range:
    if not 1 <= len(bounds) <= 3:
        raise TileTypeError(f"range() takes 1 to 3 arguments, but {len(bounds)} were given")
    bounds = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    for name, bound in zip(("start", "stop", "step"), bounds):
        checks.signed_scalar(bound, name)
    if isinstance(step := loosen(bounds[2]), int) and step == 0:
        raise TileTypeError("The step of range() must not be zero")
    dtype = functools.reduce(promote, (as_tile(bound).dtype for bound in bounds), int32)
    return Range(*(cast_exactly(bound, dtype) for bound in bounds))


def _reversed(steps: Any, /) -> Range:
    if type(steps) is not Range:
        raise TileTypeError(
            f"reversed() needs a range, not {describe(steps)}. To reverse a tuple, use [::-1]."
        )
    return ReversedRange(steps.start, steps.stop, steps.step)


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


def _folding(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`min` or `max`, of several operands or of one tuple."""

    def fold(*operands: Any) -> Any:
        items = operands[0] if len(operands) == 1 else operands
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
    builtins.range: range,
    reversed: _reversed,
    len: _len,
    min: _folding(arithmetic.minimum),
    max: _folding(arithmetic.maximum),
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
        return range if function.__name__ == "prange" else None
    return _REPLACEMENTS.get(function) if callable(function) and not is_record(function) else None
