"""What the annotations of a kernel's parameters can say."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from ..errors import TileTypeError, TileValueError
from .dtypes import DType, int32, int64

T = TypeVar("T")


@dataclass(frozen=True)
class ConstantAnnotation:
    """As `typing.Annotated` metadata, makes the kernel compile anew for each value."""


@dataclass(frozen=True, kw_only=True)
class ArrayAnnotation:
    """As `typing.Annotated` metadata, says how an array's extents and strides are seen.

    They are scalars of `index_dtype`, which is int32 or int64. Those of the axes in
    `static_shape_dims` and `static_stride_dims` are constants, and the kernel compiles anew for
    each value.
    """

    index_dtype: DType = int32
    static_shape_dims: tuple[int, ...] = ()
    static_stride_dims: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.index_dtype not in (int32, int64):
            raise TileValueError(f"`index_dtype` must be int32 or int64, got {self.index_dtype}")
        for name in ("static_shape_dims", "static_stride_dims"):
            axes = getattr(self, name)
            if not isinstance(axes, tuple) or any(type(axis) is not int for axis in axes):
                raise TileTypeError(f"`{name}` must be a tuple, and each axis must be int")


@dataclass(frozen=True, kw_only=True)
class ListAnnotation:
    """As `typing.Annotated` metadata, says how the arrays in a list are seen.

    `element` is an `ArrayAnnotation`, or a type annotated with one, such as `IndexedWithInt64`.
    """

    element: Any

    def __post_init__(self) -> None:
        notes = getattr(self.element, "__metadata__", [self.element])
        found = [note for note in notes if isinstance(note, ArrayAnnotation)]
        if len(found) != 1:
            raise TileTypeError(f"`element` must have one ArrayAnnotation, got {self.element!r}")
        object.__setattr__(self, "element", found[0])


@dataclass(frozen=True)
class ScalarAnnotation:
    dtype: DType


Constant = Annotated[T, ConstantAnnotation()]
"""Marks a parameter as known at compile time. The kernel compiles anew for each value."""

IndexedWithInt64 = Annotated[T, ArrayAnnotation(index_dtype=int64)]
"""Marks an array whose extents and strides are int64s, as they must be from 2**31 up."""

ScalarInt64 = Annotated[T, ScalarAnnotation(int64)]
"""Marks an integer parameter as an int64. Otherwise it is an int32."""
