"""Operations on the grid and on arrays in global memory. An array is always the first operand."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from ..dtypes import DType, int32, int64
from ..modes import MemoryOrder, MemoryScope, PaddingMode
from .base import ArraySpec, Operation, Pure, Shape, TileSpec
from .numbers import Literal

T = TypeVar("T")
Axes = tuple[int | None, ...]


@dataclass(frozen=True)
class BlockId(Pure):
    axis: int

    def result(self) -> TileSpec:
        return TileSpec(int32)


@dataclass(frozen=True)
class NumBlocks(Pure):
    axis: int

    def result(self) -> TileSpec:
        return TileSpec(int32)


@dataclass(frozen=True)
class Extent(Pure):
    axis: int

    def result(self, array: ArraySpec) -> TileSpec:
        return TileSpec(array.index_dtype)


@dataclass(frozen=True)
class Stride(Pure):
    axis: int

    def result(self, array: ArraySpec) -> TileSpec:
        return TileSpec(array.index_dtype)


@dataclass(frozen=True)
class SliceArray(Pure):
    """A view of part of an array. After the array come a start and a length for each of `axes`."""

    axes: tuple[int, ...]

    def bounds(self, operands: Sequence[T]) -> dict[int, tuple[T, T]]:
        """The start and the length, by axis."""
        return dict(zip(self.axes, zip(operands[1::2], operands[2::2])))

    def result(self, array: ArraySpec, *bounds: TileSpec) -> ArraySpec:
        return array


@dataclass(frozen=True)
class StepArray(Pure):
    """NumPy's `[::step]` along an axis. A longer stride may not fit in 32 bits, so it gets 64."""

    axis: int
    step: int

    def result(self, array: ArraySpec) -> ArraySpec:
        return array if self.step == -1 else ArraySpec(array.dtype, array.ndim, int64)


@dataclass(frozen=True)
class ChooseAxes(Pure):
    """A view with these axes of an array. `None` is a new axis, of one element.

    After the array comes an index for each of its other axes. Out of bounds, the view is empty.
    """

    axes: Axes

    def fixed(self, operands: Sequence[T]) -> dict[int, T]:
        """Those indices, by axis."""
        others = (axis for axis in itertools.count() if axis not in self.axes)
        return dict(zip(others, operands[1:]))

    def result(self, array: ArraySpec, *indices: TileSpec) -> ArraySpec:
        return ArraySpec(array.dtype, len(self.axes), array.index_dtype)


@dataclass(frozen=True)
class FlatArray(Pure):
    """All of memory as one axis of unit stride, with index 0 at the array's first element."""

    def result(self, array: ArraySpec) -> ArraySpec:
        return ArraySpec(array.dtype, 1, array.index_dtype)


@dataclass(frozen=True)
class ConstantArray(Pure):
    """An array that is part of the kernel's code, and is only read. It is in row-major order."""

    dtype: DType
    shape: Shape
    data: bytes = field(repr=False)

    @property
    def elements(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype.numpy).reshape(self.shape)

    @property
    def strides(self) -> Shape:
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def result(self) -> ArraySpec:
        return ArraySpec(self.dtype, len(self.shape), int32)

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> np.ndarray:
        return self.elements


@dataclass(frozen=True, kw_only=True)
class Access(Operation):
    """A read of the array, or if it `writes`, a write or an update."""

    is_pure: ClassVar[bool] = False
    writes: ClassVar[bool] = False

    order: MemoryOrder = MemoryOrder.WEAK
    scope: MemoryScope = MemoryScope.NONE
    # If not 0, the padding is undetermined, and the emulator and simulator fill it with this byte.
    poison: int = field(default=0, repr=False)

    @property
    def has_effect(self) -> bool:  # type: ignore[override]
        return self.writes or self.order is not MemoryOrder.WEAK

    @property
    def acquires(self) -> bool:
        return self.order in (MemoryOrder.ACQUIRE, MemoryOrder.ACQ_REL)

    @property
    def releases(self) -> bool:
        return self.order in (MemoryOrder.RELEASE, MemoryOrder.ACQ_REL)


def tiles_before(size: int, step: int) -> int:
    """How many tiles with a negative index reach into the array. None do, unless tiles overlap."""
    return (size - 1) // step


@dataclass(frozen=True, kw_only=True)
class TiledAccess(Access):
    """The tile has the array's axes, and its corner is at `index * steps`."""

    steps: Shape
    check_bounds: bool = True
    allow_tma: bool = True


@dataclass(frozen=True, kw_only=True)
class Load(TiledAccess):
    shape: Shape
    padding: Literal
    # One of `EXTENSIONS`, if the array's own elements stand in for those outside it. The padding
    # is then only for an empty array.
    extension: PaddingMode | None = None

    def result(self, array: ArraySpec, *index: TileSpec) -> TileSpec:
        return TileSpec(array.dtype, self.shape)


@dataclass(frozen=True, kw_only=True)
class Store(TiledAccess):
    """The operands are the array, the index and then the tile."""

    writes: ClassVar[bool] = True

    def result(self, array: ArraySpec, *operands: TileSpec) -> None:
        return None


class IndexedOperands(NamedTuple, Generic[T]):
    array: T
    indices: Sequence[T]
    values: Sequence[T]
    mask: T | None

    @property
    def masks(self) -> list[T]:
        """The mask, if there is one, ready to be the last operand of another access."""
        return [] if self.mask is None else [self.mask]


@dataclass(frozen=True, kw_only=True)
class IndexedAccess(Access):
    """Each element has its own index. All operands but the array are tiles of one shape."""

    rank: int
    masked: bool

    def split(self, operands: Sequence[T]) -> IndexedOperands[T]:
        array, *rest = operands
        mask = rest.pop() if self.masked else None
        return IndexedOperands(array, rest[: self.rank], rest[self.rank :], mask)


@dataclass(frozen=True, kw_only=True)
class Gather(IndexedAccess):
    """Its one value is the result where the mask is false."""

    def result(self, array: ArraySpec, *operands: TileSpec) -> TileSpec:
        return TileSpec(array.dtype, operands[0].shape)


@dataclass(frozen=True, kw_only=True)
class Scatter(IndexedAccess):
    writes: ClassVar[bool] = True

    def result(self, array: ArraySpec, *operands: TileSpec) -> None:
        return None


@dataclass(frozen=True, kw_only=True)
class Atomic(IndexedAccess):
    """Gives the old elements, or where the mask is false, its first value."""

    writes: ClassVar[bool] = True

    function: str  # add, min, max, and, or, xor, exch or cas

    @property
    def name(self) -> str:
        return f"atomic_{self.function}"

    @property
    def must_read(self) -> bool:
        """Whether it reads even if its result is unused. In PTX, only a read can acquire."""
        return self.acquires or self.function in ("exch", "cas")

    def result(self, array: ArraySpec, *operands: TileSpec) -> TileSpec:
        return TileSpec(array.dtype, operands[0].shape)
