"""What a kernel is compiled for: each argument's constant value, or its type and alignment."""

from __future__ import annotations

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

from ..errors import TileTypeError, TileValueError
from ..frontend.trees import make_record
from ..language.annotations import ArrayAnnotation
from ..language.complex_values import ComplexTile, Pairing
from ..language.core.base import ArraySpec
from ..language.dtypes import DType
from ..layout.registers import VECTOR_BYTES
from ..limits import check_rank
from ..passes.analysis.traits import ArrayTraits, AxisTraits

_LARGEST_TMA_STRIDE = 1 << 40


class TooLarge(TileValueError, OverflowError):
    """An argument needs more bits than its parameter has."""


@dataclass(frozen=True)
class ConstantArgument:
    """`1`, `1.0` and `True` are three constants, and so are `0.0`, `-0.0` and a NaN."""

    key: Any
    value: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, value: Any) -> ConstantArgument:
        key = repr(value) if isinstance(value, complex) else value
        return cls((type(value), value.hex() if isinstance(value, float) else key), value)


@dataclass(frozen=True)
class ScalarArgument:
    dtype: DType
    # A float32 to the kernel, which can also have all 64 bits where it meets float64.
    is_python_float: bool = False


@dataclass(frozen=True)
class ArrayArgument:
    spec: ArraySpec
    traits: ArrayTraits
    static_shape: tuple[tuple[int, int], ...] = ()
    static_strides: tuple[tuple[int, int], ...] = ()

    @functools.cached_property
    def _hash(self) -> int:
        return hash(dataclasses.astuple(self))

    def __hash__(self) -> int:
        return self._hash


@dataclass(frozen=True)
class ComplexArrayArgument:
    floats: ArrayArgument
    pairing: Pairing


@dataclass(frozen=True)
class ListArgument:
    """`element` has only what holds for every array in the list."""

    element: ArrayArgument


@dataclass(frozen=True)
class CompoundArgument:
    """A tuple, a dataclass, or the parts of a complex number."""

    kind: Any
    items: tuple[Any, ...]

    def rebuild(self, values: list[Any]) -> Any:
        """An instance of `kind` with these values for its items."""
        if issubclass(self.kind, tuple):
            return tuple.__new__(self.kind, values)
        if self.kind is ComplexTile:
            return ComplexTile(*values)
        names = (field.name for field in dataclasses.fields(self.kind))
        return make_record(self.kind, dict(zip(names, values)))


Signature = tuple[Any, ...]
# Groups of arrays and lists that may share memory, by their positions among a kernel's.
Overlaps = frozenset[frozenset[int]]


@functools.lru_cache(maxsize=4096)
def array_argument(
    dtype: DType,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    misalignment: int,
    annotation: ArrayAnnotation,
    grain: int = 1,
) -> ArrayArgument:
    """Only a few facts go into this, so that a kernel has few variants.

    The elements come in runs of `grain`, which is 2 for the parts of complex numbers.
    """
    check_rank(len(shape), "An array")
    vector = VECTOR_BYTES // dtype.itemsize
    if misalignment % dtype.itemsize:
        raise TileValueError(f"The array is not aligned to its {dtype.itemsize}-byte elements")
    if max(map(abs, shape + strides), default=0) > annotation.index_dtype.limits[1]:
        raise TooLarge(
            f"The shape {shape} or the strides {strides} overflow int32."
            " Annotate the parameter with ct.IndexedWithInt64."
        )
    axes = tuple(
        AxisTraits(
            unit_stride=stride == 1,
            stride_divisor=math.gcd(stride, grain) if stride % vector else vector,
            extent_divisor=vector if stride == 1 and size % vector == 0 else math.gcd(size, grain),
            single=size <= 1 and stride % vector != 0,
        )
        for size, stride in zip(shape, strides)
    )
    regular = all(
        size == 1 or (size > 1 and 0 < stride * dtype.itemsize < _LARGEST_TMA_STRIDE)
        for size, stride in zip(shape, strides)
    )
    alignment = math.gcd(misalignment, dtype.itemsize * grain) if misalignment else VECTOR_BYTES
    traits = ArrayTraits(alignment, axes, regular)
    return ArrayArgument(
        ArraySpec(dtype, len(shape), annotation.index_dtype),
        traits,
        static_sizes(shape, annotation.static_shape_dims, "static_shape_dims"),
        static_sizes(strides, annotation.static_stride_dims, "static_stride_dims"),
    )


def common_argument(first: ArrayArgument, second: ArrayArgument) -> ArrayArgument:
    """What holds for two arrays of one list."""
    if first.spec != second.spec:
        raise TileTypeError(f"The list has both an {first.spec} and an {second.spec}")
    for what, ours, theirs in (
        ("shape", first.static_shape, second.static_shape),
        ("stride", first.static_strides, second.static_strides),
    ):
        for (axis, size), (_, other) in zip(ours, theirs):
            if size != other:
                raise TileValueError(
                    f"The list's arrays vary in static {what} at axis {axis}: {size} and {other}"
                )
    return dataclasses.replace(first, traits=first.traits.in_common_with(second.traits))


def static_sizes(values: tuple[int, ...], axes: tuple[int, ...], name: str) -> tuple[Any, ...]:
    rank = len(values)
    for axis in axes:
        if not -rank <= axis < rank:
            raise TileValueError(f"{name} contains axis {axis}, but the array has rank {rank}")
    if len({axis % rank for axis in axes}) < len(axes):
        raise TileValueError(f"{name} has a duplicate axis: {axes}")
    return tuple((axis % rank, values[axis]) for axis in axes)
