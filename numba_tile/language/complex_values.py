"""Complex tiles and arrays, which are made of real ones. The IR never sees a complex number.

A Python `complex` is a loose constant, as a Python `float` is. What each function of the API does
with these values is in `complex_numbers/`.
"""

from typing import Any, NamedTuple

import numpy as np

from .core.base import ArraySpec, TileSpec
from .dtypes import COMPLEX_OF, DType, find_dtype
from .methods import registered
from .values import Array, Tile


class ComplexTile(Tile):
    """Two real tiles, of one shape and one dtype: float32 or float64.

    `complex_numbers.from_parts` makes one from parts that may not agree yet.
    """

    __slots__ = ("real", "imag")
    handle, unrounded = None, None

    def __init__(self, real: Tile, imag: Tile) -> None:
        self.real, self.imag = real, imag

    @property
    def spec(self) -> TileSpec:  # type: ignore[override]
        return TileSpec(COMPLEX_OF[self.real.dtype], self.real.shape)

    @property
    def constant(self) -> np.ndarray | None:  # type: ignore[override]
        parts = [(it.unrounded.value if it.unrounded else it) for it in (self.real, self.imag)]
        real, imag = (part.constant for part in parts)
        return None if real is None or imag is None else np.array(complex(real, imag))

    def __repr__(self) -> str:
        if getattr(self.real.handle, "text", None):  # The simulator knows the elements.
            return f"complex({self.real!r}, {self.imag!r})"
        return super().__repr__()


class Pairing(NamedTuple):
    """Which axis of a real array steps from a number's real part to its imaginary part.

    If the complex array has an axis of unit stride, the pairs are `folded` into it. That axis is
    then twice as long, and a row is one run of floats that wide accesses and TMA can move.
    Otherwise they have an axis of their own, of extent 2, which the kernel does not see.
    """

    axis: int
    folded: bool

    def with_axis(self, items: Any, filler: Any) -> list[Any]:
        """From one item for each axis that the kernel sees, one for each of the real array's."""
        items = list(items)
        return items if self.folded else [*items[: self.axis], filler, *items[self.axis :]]

    def without_axis(self, items: Any) -> tuple[Any, ...]:
        return tuple(it for axis, it in enumerate(items) if self.folded or axis != self.axis)


class ComplexArray(Array):
    """A real array, in which each number's two parts are neighbours."""

    def __init__(self, floats: Array, pairing: Pairing) -> None:
        self.floats, self.pairing = floats, pairing

    @property
    def spec(self) -> ArraySpec:  # type: ignore[override]
        real = self.floats.spec
        return ArraySpec(
            COMPLEX_OF[real.dtype], real.ndim - (not self.pairing.folded), real.index_dtype
        )

    @property
    def shape(self) -> tuple[Any, ...]:
        sizes = list(self.floats.shape)
        sizes[self.pairing.axis] = registered.bitwise_rshift(sizes[self.pairing.axis], 1)
        return self.pairing.without_axis(sizes)

    @property
    def strides(self) -> tuple[Any, ...]:
        return self.pairing.without_axis(
            stride if axis == self.pairing.axis else registered.bitwise_rshift(stride, 1)
            for axis, stride in enumerate(self.floats.strides)
        )


_VALUES = (ComplexTile, ComplexArray, complex, np.complexfloating)
_DTYPES = (DType, type, np.dtype)


def is_complex(value: Any) -> bool:
    """Whether it is a complex tile, array, constant or dtype, or a tuple that holds one."""
    if type(value) is Tile:
        return False
    if isinstance(value, tuple):
        return any(map(is_complex, value))
    if isinstance(value, _DTYPES):
        return value is complex or getattr(find_dtype(value), "is_complex", False)
    return isinstance(value, _VALUES)
