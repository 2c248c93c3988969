"""The Numba types in which an overload is told of a call's arguments."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..language.dtypes import DType, float64
from ..language.values import Array, Tile, describe

TypeOfTile = Callable[[Tile], Any]


class Types(NamedTuple):
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]

    def __str__(self) -> str:
        return ", ".join([*map(str, self.args), *(f"{name}={it}" for name, it in self.kwargs)])


def _late(module: str) -> Any:
    """Imported late, so that the simulator needs Numba only for a program that uses it."""
    return importlib.import_module(module)


def as_element(tile: Tile) -> Any:
    """The type in which its elements would reach a device function."""
    if tile.dtype.is_float and tile.dtype is not float64:
        return _late("numba.core.types").float32
    return _late("numba_tile.extending").element_type(tile.dtype)


def as_tile_type(tile: Tile) -> Any:
    return _late("numba_tile.extending").TileType(tile.dtype, tile.shape)


def as_tile_type_or_scalar(tile: Tile) -> Any:
    return as_tile_type(tile) if tile.shape else as_element(tile)


def as_array_or_scalar(tile: Tile) -> Any:
    types = _late("numba.core.types")
    return types.Array(as_element(tile), tile.ndim, "C") if tile.shape else as_element(tile)


def as_unknown(tile: Tile) -> Any:
    return _late("numba.core.types").Opaque("unknown")


def as_unknown_or_scalar(tile: Tile) -> Any:
    return as_unknown(tile) if tile.shape else as_element(tile)


def is_numba_type(value: Any) -> bool:
    return isinstance(value, _late("numba.core.types").Type)


def type_of(value: Any, of_tile: TypeOfTile, literal: bool = False) -> Any:
    types = _late("numba.core.types")
    if isinstance(value, Tile):
        return of_tile(value)
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([type_of(x, of_tile) for x in value], type(value))
    if isinstance(value, Array | np.generic | np.ndarray):
        element = getattr(types, value.dtype.name, types.Opaque(value.dtype.name))
        is_array = isinstance(value, Array | np.ndarray)
        return types.Array(element, value.ndim, "A") if is_array else element
    if isinstance(value, DType) and hasattr(types, value.name):
        return types.NumberClass(getattr(types, value.name))
    if literal and (type(value) in (bool, str) or (type(value) is int and abs(value) < 2**63)):
        return types.literal(value)
    if isinstance(value, complex):
        return types.complex128
    plain = {bool: types.boolean, int: types.int64, float: types.float64, str: types.unicode_type}
    return types.none if value is None else plain.get(type(value), types.Opaque(describe(value)))


def types_of(
    args: Sequence[Any], kwargs: dict[str, Any], of_tile: TypeOfTile, literal: bool = False
) -> Types:
    return Types(
        tuple(type_of(arg, of_tile, literal) for arg in args),
        tuple((name, type_of(value, of_tile, literal)) for name, value in kwargs.items()),
    )
