"""What a library needs to teach tile code a new function, method or attribute.

It uses Numba's own `overload`, `overload_method` and `overload_attribute`. Importing this module
also registers the Numba target "tile", for an overload that CPU code and thread code must not see.
"""

from collections.abc import Sequence
from typing import Any

from numba.core import target_extension, types

from .language.dtypes import DType, find_dtype
from .language.machine import traced

__all__ = ["TileType", "traced"]


class _TileTarget(target_extension.Generic):
    """Tile code."""


target_extension.target_registry["tile"] = _TileTarget


class _NarrowFloat(types.Float):
    """A float that Numba has no type for, such as bfloat16."""

    def __init__(self, dtype: DType) -> None:
        types.Number.__init__(self, dtype.name)
        self.bitwidth = dtype.bitwidth


def element_type(dtype: DType) -> Any:
    if hasattr(types, dtype.name):
        return getattr(types, dtype.name)
    return _NarrowFloat(dtype) if dtype.is_float else types.Opaque(dtype.name)


class TileType(types.Type):
    """The Numba type of a tile, as an overload sees it.

    `dtype` is the Numba type of the elements, such as `numba.float32`, and tile code takes it
    wherever it takes a dtype. `shape` is a tuple of integers, and `ndim` is its length.
    """

    def __init__(self, dtype: Any, shape: Sequence[int]) -> None:
        ours = find_dtype(dtype)
        self.dtype = element_type(ours) if ours else dtype
        self.shape, self.ndim = tuple(shape), len(shape)
        super().__init__(f"Tile({self.dtype}, {self.shape})")

    @property
    def key(self) -> object:
        return self.dtype, self.shape
