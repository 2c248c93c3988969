"""Calls between tile code and numba.cuda's thread code."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

from ..errors import TileTypeError
from . import checks
from .casts import as_tile, cast
from .core.collective import Field
from .core.threads import AfterSimt, Map, Return, Simt, is_device_function, is_thread_code
from .dtypes import float32, float64
from .machine import apply, builtin, current_machine
from .shapes import broadcast_together, reshape
from .values import Array, Tile, describe, is_number


def _widened(value: Any, parameter: str, beside: Sequence[Any] = ()) -> Tile:
    """Narrow floats become float32, and Python floats become float64 if any operand is that."""
    tile = as_tile(value, parameter)
    if tile.unrounded and any(getattr(other, "dtype", None) is float64 for other in beside):
        return cast(tile, float64)
    is_narrow = tile.dtype.is_float and tile.dtype not in (float32, float64)
    return cast(tile, float32) if is_narrow else tile


@builtin
def map(fn: Any, /, *tiles: Any) -> Any:
    """Applies a function that Numba compiles to each element of the tiles, which broadcast.

    `fn` is under `cuda.jit(device=True)`, `njit`, `register_jitable`, `overload` or `intrinsic`.
    The result has the dtype that `fn` returns, and is a tuple of tiles if `fn` returns a tuple.
    Floats narrower than float32 arrive as float32. Python floats arrive as float64 if another
    operand is one, or if they are the only floats and `fn` returns a float64. `fn` may branch and
    loop, but should have no effects: it may run more than once for an element, or not at all if
    its result is unused.
    """
    if not (is_thread_code(fn) or isinstance(fn, FunctionType)):
        raise checks.unexpected("fn", "a function under @cuda.jit(device=True) or @njit", fn)
    if not tiles:
        raise TileTypeError("map() needs at least one tile")
    operands = broadcast_together(*(_widened(tile, "tiles", tiles) for tile in tiles))
    code = current_machine().prepare(Map, fn, operands)
    returned = code.returns if isinstance(code.returns, tuple) else (code.returns,)
    floats = [tile for tile in operands if tile.dtype.is_float]
    if float64 in returned and floats and all(tile.unrounded for tile in floats):
        operands = [cast(tile, float64) if tile.unrounded else tile for tile in operands]
        code = current_machine().prepare(Map, fn, operands)
    if not code.returns:
        raise TileTypeError("The function of map() must return a number, or a tuple of numbers")
    bundle = apply(Map(code), *operands)
    results = tuple(apply(Field(index), bundle) for index in range(len(bundle.spec.dtypes)))
    return results if isinstance(code.returns, tuple) else results[0]


@builtin
def simt(fn: Any, /, *args: Any) -> tuple[Tile, ...]:
    """Has every thread of the block call a `@cuda.jit(device=True)` function once.

    Each tile arrives as an array in shared memory, of float32 if its floats are narrower. Arrays
    and scalars pass as they are. Returns the tiles, as `fn` left them.
    """
    if not is_device_function(fn):
        raise checks.unexpected("fn", "a function under @cuda.jit(device=True)", fn)
    operands = [arg if isinstance(arg, Array) else _widened(arg, "args", args) for arg in args]
    code = current_machine().prepare(Simt, fn, operands)
    if code.returns is not None:
        raise TileTypeError("The function of simt() cannot return a value. Write it to a tile.")
    shapes = tuple(x.shape if isinstance(x, Tile) else () for x in operands)
    flat: list[Any] = [reshape(x, (-1,)) if shape else x for x, shape in zip(operands, shapes)]
    done = apply(Simt(code, shapes), *flat)
    return tuple(
        cast(reshape(apply(AfterSimt(position, x.spec), done), shape), args[position].dtype)
        for position, (x, shape) in enumerate(zip(flat, shapes))
        if shape
    )


def returning_to_threads(function: Any) -> Any:
    """A kernel that calls `function`, and hands its result to the threads."""

    def entry(*args: Any) -> None:
        result = current_machine().call(function, *args)
        if result is None:
            return
        if not (is_number(result) or (isinstance(result, Tile) and not result.shape)):
            raise TileTypeError(
                f"A cooperative function can return only a scalar, not {describe(result)}"
            )
        apply(Return(), _widened(result, "result"))

    entry.__name__ = function.__name__
    return entry
