"""Tiles as their bytes, least significant first."""

from typing import Any

from ..errors import TileTypeError
from . import checks
from .casts import as_tile, cast, from_bits, to_bits
from .creation import arange
from .dtypes import UNSIGNED, bool_, uint8
from .machine import builtin
from .reductions import join_bits
from .shapes import reshape
from .values import Tile


def _regroup(bits: Tile, width: int, new_width: int) -> Tile:
    """Cuts unsigned integers of `width` bits into narrower ones, or joins them into wider."""
    narrow, wide = sorted((width, new_width))
    if narrow == wide:
        return reshape(bits, (-1,))
    if bits.spec.size * width % new_width:
        raise TileTypeError(f"The tile's {bits.spec.size * width} bits are not divisible by {wide}")
    shifts = arange(wide // narrow, dtype=UNSIGNED[wide], step=narrow)
    if new_width == wide:
        return join_bits(cast(reshape(bits, (-1, wide // narrow)), shifts.dtype) << shifts, 1)
    parts = (reshape(bits, (-1, 1)) >> shifts) & ((1 << narrow) - 1)
    return reshape(cast(parts, uint8), (-1,))


@builtin
def pack_to_bytes(x: Any, /) -> Tile:
    """The bytes of `x` in row-major order, as a 1D tile of uint8. Two 4-bit elements share one."""
    x = as_tile(x)
    if x.dtype is bool_:
        raise TileTypeError("Cannot pack_to_bytes from a bool_ tile")
    return _regroup(to_bits(x), x.dtype.bitwidth, 8)


@builtin
def unpack_from_bytes(x: Any, /, dtype: Any) -> Tile:
    """Reads a 1D tile of uint8 as a 1D tile of `dtype`. The inverse of `pack_to_bytes`."""
    x, dtype = as_tile(x), checks.dtype(dtype)
    if x.ndim != 1:
        raise TileTypeError(f"unpack_from_bytes requires a 1D tile, got shape {x.shape}")
    if x.dtype is not uint8:
        raise TileTypeError(f"unpack_from_bytes requires uint8 tile, got {x.dtype}")
    if dtype is bool_:
        raise TileTypeError("Cannot unpack_from_bytes to a bool_ tile")
    return from_bits(_regroup(x, 8, dtype.bitwidth), dtype)
