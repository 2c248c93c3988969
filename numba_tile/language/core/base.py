"""The types of values, and what every core operation states: its type rule and its effects."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..dtypes import DType

Shape = tuple[int, ...]


def padded(shape: Shape) -> Shape:
    """The shape that a tile takes up in registers: each size rounded up to a power of two."""
    return tuple(1 << (size - 1).bit_length() for size in shape)


class Spec:
    """The type of a value, apart from its layout."""


@dataclass(frozen=True)
class TileSpec(Spec):
    """The type of a tile. A scalar is a tile of shape `()`."""

    dtype: DType
    shape: Shape = ()

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]" if self.shape else str(self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class BundleSpec(Spec):
    """The results of an operation that gives several tiles of one shape."""

    dtypes: tuple[DType, ...]
    shape: Shape

    def __str__(self) -> str:
        return "(" + ", ".join(str(TileSpec(dtype, self.shape)) for dtype in self.dtypes) + ")"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class WindowSpec(Spec):
    """The type of a tile's copy in shared memory, which the passes make for its slices to read."""

    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return f"window of {TileSpec(self.dtype, self.shape)}"


@dataclass(frozen=True)
class ArraySpec(Spec):
    """The type of an array in global memory. Its extents and strides are `index_dtype`s."""

    dtype: DType
    ndim: int
    index_dtype: DType

    def __str__(self) -> str:
        return f"array of {self.dtype}[{', '.join('?' * self.ndim)}]"


@dataclass(frozen=True)
class Operation:
    """An operation, with the options that are fixed at compile time as its fields.

    Its effects have no default. It gets them from `Pure`, `Effect` or `Access`.
    """

    # Whether it must run even if nothing uses its result.
    has_effect: ClassVar[bool]
    # Whether it always gives the same result for the same operands.
    is_pure: ClassVar[bool]
    # Whether it can also run where the kernel did not ask for it, such as before an empty loop.
    can_speculate: ClassVar[bool] = False
    # Whether one thread must see whole tiles, which then come in shared memory, in row-major order.
    takes_whole_tiles: ClassVar[bool] = False

    @property
    def acquires(self) -> bool:
        """Whether the block's later accesses must stay after it."""
        return False

    @property
    def releases(self) -> bool:
        """Whether the block's earlier accesses must stay before it."""
        return False

    @property
    def name(self) -> str:
        return "".join(f"_{c.lower()}" if c.isupper() else c for c in type(self).__name__)[1:]

    def result(self, *operands: Any) -> Spec | None:
        """The type rule. The API has already checked, cast and broadcast the operands."""
        raise NotImplementedError(f"{type(self).__name__} has no type rule. Define its result().")

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> Any:
        """The NumPy meaning."""
        raise NotImplementedError(f"{type(self).__name__} has no meaning. Define its evaluate().")


@dataclass(frozen=True)
class Pure(Operation):
    """An operation that only computes its result."""

    has_effect: ClassVar[bool] = False
    is_pure: ClassVar[bool] = True
    can_speculate: ClassVar[bool] = True


@dataclass(frozen=True)
class Effect(Operation):
    """An operation that must run exactly where the kernel has it."""

    has_effect: ClassVar[bool] = True
    is_pure: ClassVar[bool] = False

    def result(self, *operands: Any) -> Spec | None:
        return None


@dataclass(frozen=True)
class Composite(Pure):
    """An operation that can be written with others, but says more to the passes as one."""

    def expand(self, *operands: Any) -> Any:
        """Computes the result in the tile language. This is also the operation's meaning."""
        raise NotImplementedError(f"{type(self).__name__} has no expansion. Define its expand().")

    def has_lowering(self, *operands: Any) -> bool:
        """Whether, for operands of these types, it has a layout rule and need not be expanded."""
        return False
