"""A NumPy array that a kernel captures, as a constant table.

A table is a `Tile` that has not been loaded yet. Its handle is no value of the IR, but the
operation that would load it, and each use emits that operation afresh. So a table belongs to no
region, and one that is only indexed is never loaded whole, and may be larger than any tile.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import TileTypeError
from ..limits import MAX_TABLE_BYTES, check_rank, check_tile_shape
from .casts import as_tile
from .complex_values import ComplexTile
from .core.base import Composite, TileSpec
from .core.memory import ConstantArray, Load
from .core.numbers import Literal
from .dtypes import find_dtype
from .machine import apply
from .values import Array, Tile


@dataclass(frozen=True)
class Table(Composite):
    """All of a constant array, as a tile. Unlike a load it is pure, so it can leave a loop."""

    source: ConstantArray = field(repr=False)

    @property
    def array(self) -> np.ndarray:
        """The elements. The simulator's own handles have them under the same name."""
        return self.source.elements

    def result(self) -> TileSpec:
        check_tile_shape(self.source.shape)
        return TileSpec(self.source.dtype, self.source.shape)

    def expand(self) -> Tile:
        shape, zero = self.source.shape, Literal(self.source.dtype, 0)
        load = Load(shape=shape, steps=shape, padding=zero, check_bounds=False)
        return apply(load, apply(self.source), *[as_tile(0)] * len(shape))


def table(values: np.ndarray) -> Tile:
    """A tile with a copy of `values`. With no axes, it is a constant scalar."""
    native = values.dtype if values.dtype.isnative else values.dtype.newbyteorder()
    dtype = find_dtype(native)
    if dtype is None or hasattr(values, "mask"):
        kind = "a masked array" if dtype else f"a NumPy array of {values.dtype}"
        raise TileTypeError(f"Cannot make a constant table from {kind}")
    if not values.size:
        raise TileTypeError(f"The NumPy array has shape {values.shape}, and a tile can't be empty")
    if values.nbytes > MAX_TABLE_BYTES:
        raise TileTypeError(
            f"A constant table of {values.nbytes:,} bytes is past the limit of {MAX_TABLE_BYTES:,}",
            note="Pass the array to the kernel as an argument.",
        )
    check_rank(values.ndim, "A constant table")
    if dtype.is_complex:
        return ComplexTile(table(values.real), table(values.imag))
    source = ConstantArray(dtype, values.shape, np.asarray(values, native).tobytes())
    if not values.shape:
        return Tile(TileSpec(dtype), constant=source.elements)
    return Tile(TileSpec(dtype, values.shape), Table(source))


def is_table(value: Any) -> bool:
    """Whether it is a table of real numbers. A complex one is a pair of those."""
    return isinstance(value, Tile) and isinstance(value.handle, Table)


def in_memory(value: Any) -> Any:
    """A table as an array, which must only be read. Anything else, as it is."""
    if not is_table(value):
        return value
    array = apply(value.handle.source)
    assert isinstance(array, Array)
    array.static_shape = dict(enumerate(value.shape))
    return array
