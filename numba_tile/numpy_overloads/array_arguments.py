"""The arguments that NumPy's functions of whole arrays have in common: data, axes and flags."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..errors import TileValueError
from ..language import checks
from ..language.casts import cast, cast_exactly
from ..language.creation import astile
from ..language.dtypes import DType
from ..language.machine import BadArgument
from ..language.pieces import cat
from ..language.shapes import expand_dims
from ..language.values import Array, Tile
from .operands import checked, is_weak, result_type, stand_in
from .registry import implements

Implementation = Callable[..., Any]


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def implements_and_folds(*functions: Any) -> Callable[[Implementation], Implementation]:
    """Like `implements`, but Python numbers alone give a Python number, as in `np.prod(shape)`."""

    def register(implementation: Implementation) -> Implementation:
        @functools.wraps(implementation)
        def folding(*args: Any, **kwargs: Any) -> Any:
            given = leaves((*args, *kwargs.values()))
            if not any(isinstance(leaf, Tile | Array | DType) for leaf in given):
                try:
                    found = np.asarray(functions[0](*args, **kwargs))
                except (TypeError, ValueError, IndexError) as error:
                    raise TileValueError(f"{functions[0].__name__}(): {error}") from None
                if not found.ndim:
                    return found.item()
            return implementation(*args, **kwargs)

        implements(*functions)(folding)
        return implementation

    return register


def array_like(value: Any, parameter: str = "a", dtype: DType | None = None) -> Tile:
    """A tile from a tile, a number or nested sequences of them, as `np.asarray` would make it."""
    if not isinstance(value, tuple):
        value = checked(value, parameter)
        return cast_exactly(value, dtype or _own_dtype(value))
    elements = [checked(leaf, parameter) for leaf in leaves(value)]
    if not elements:
        raise BadArgument(parameter, "It has no elements, and a tile can't be empty")
    dtype = dtype or result_type(*set(map(_own_dtype, elements)))
    if not any(getattr(leaf, "shape", ()) for leaf in elements):
        return astile(value, dtype=dtype)
    return cat(tuple(expand_dims(array_like(item, parameter, dtype), 0) for item in value), 0)


def _own_dtype(value: Any) -> DType:
    return checks.dtype(np.result_type(stand_in(value))) if is_weak(value) else value.dtype


def tile_or_number(value: Any, parameter: str) -> Any:
    """Like `array_like`, but a Python number stays one, and takes the dtype of what it meets."""
    return array_like(value, parameter) if isinstance(value, tuple) else checked(value, parameter)


def alike(*values: Any) -> list[Tile]:
    """Tiles of one dtype. Here a Python number counts as an array, and so has 64 bits."""
    tiles = [array_like(value) for value in values]
    dtype = result_type(*tiles)
    return [cast(tile, dtype) for tile in tiles]


def axes_of(axis: Any, rank: int, parameter: str = "axis") -> tuple[int, ...]:
    """Distinct axes, counted from the first. `None` stands for all of them."""
    given = range(rank) if axis is None else checks.integers(axis, parameter)
    axes = tuple(checks.axis(number, rank, parameter) for number in given)
    if len(set(axes)) < len(axes):
        raise BadArgument(parameter, f"An axis is repeated in {tuple(given)}")
    return axes


def flag(value: Any, parameter: str) -> bool:
    """NumPy takes 0 and 1 for a flag too."""
    if checks.is_integer(value):
        return bool(checks.integer(value, parameter))
    return checks.boolean(value, parameter)


def one_of(value: Any, choices: tuple[Any, ...], parameter: str) -> Any:
    if isinstance(value, Tile) or value not in choices:
        raise BadArgument(parameter, f"Expected {' or '.join(map(repr, choices))}, got {value!r}")
    return value
