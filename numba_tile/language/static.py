"""Compile-time Python. The front end treats the `static_*` functions as keywords."""

from typing import Any, NoReturn

from ..errors import TileStaticAssertionError, TileStaticEvalError, TileSyntaxError
from .lists import ArrayList
from .machine import builtin, current_machine, static_context
from .values import Array, Tile, loosen


def _misused(name: str) -> NoReturn:
    current_machine()
    if where := static_context.get():
        raise TileStaticEvalError(f"{name}() cannot be used inside {where}.")
    raise TileSyntaxError(f"{name}() must be used directly by name, as in `ct.{name}(...)`")


def static_eval(expr: Any, /) -> Any:
    """Evaluates `expr` at compile time, as ordinary Python.

    Constants are plain Python values there. Tiles and arrays are stand-ins: they have a shape
    and a dtype, take part in element-wise arithmetic, and can be returned.
    """
    _misused("static_eval")


def static_assert(condition: Any, message: Any = None, /) -> None:
    """Stops the compilation unless `condition` is true. Both are read as by `static_eval`."""
    _misused("static_assert")


def static_iter(iterable: Any) -> Any:
    """Unrolls a `for` loop or a tuple comprehension over `iterable`, read as by `static_eval`."""
    _misused("static_iter")


def static_exception(exc: BaseException, /) -> BaseException:
    """In `raise ct.static_exception(exc)`, stops the compilation with a `StaticException`.

    `exc` is read as by `static_eval`. Only a constant condition can keep it from being raised.
    """
    _misused("static_exception")


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return not isinstance(loosen(value), Tile | Array | ArrayList)


@builtin
def ensure_constant(value: Any, /) -> Any:
    """Returns `value`, and stops the compilation if it is not known at compile time."""
    if not _is_constant(value):
        raise TileStaticAssertionError(f"{value!r} is not a compile-time constant")
    return value
