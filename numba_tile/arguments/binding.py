"""Splits a launch's arguments into a signature, and the values that are passed at run time."""

import copy
import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from ..errors import TileError, TileTypeError, TileValueError
from ..frontend.trees import tuple_kind
from ..language.annotations import (
    ArrayAnnotation,
)
from ..language.complex_values import ComplexTile, Pairing
from ..language.core.threads import is_thread_code
from ..language.dtypes import bool_, find_dtype, float32
from ..limits import MAX_ARGUMENTS, check_nesting
from .dual import Dual
from .foreign_arrays import ArrayView, overlapping_runs, view_of
from .parameters import Expectation, Parameters
from .signature import (
    ArrayArgument,
    ComplexArrayArgument,
    CompoundArgument,
    ConstantArgument,
    ListArgument,
    Overlaps,
    ScalarArgument,
    Signature,
    TooLarge,
    array_argument,
    common_argument,
    static_sizes,
)


class Arguments:
    """`values` has one number for each of the kernel's machine parameters, in order.

    The address of a list's table is filled in at the launch: `tables` has each one's words, by
    its position in `values`. `arrays` has every array, and `sources` the same by parameter.
    `view` reads an array, or gives one to use in its place.
    """

    def __init__(
        self,
        parameters: Parameters,
        args: Sequence[Any],
        stream: int = 0,
        view: Callable[[Any, int], ArrayView | None] = view_of,
    ) -> None:
        self.stream = stream
        self._view, self._taken, self._depth = view, 0, 0
        self.values: list[Any] = []
        self.arrays: list[ArrayView] = []
        self.sources: list[list[ArrayView]] = []
        self.tables: dict[int, np.ndarray] = {}
        signature = []
        for position, pair in enumerate(zip(parameters.complete(args), parameters.expectations)):
            try:
                signature.append(self._take(*pair))
            except TileError as error:
                place = f"{error.note}kernel argument #{position}"
                raise type(error)(
                    f"Invalid {place}: {error.message}",
                    note=f"(The parameter is `{parameters.names[position]}`.)",
                ) from None
        self.signature: Signature = tuple(signature)

    def rebound(self, args: Sequence[Any], stream: int) -> "Arguments":
        """What binding `args` would give, if they are known to have this signature.

        They must be numbers, constants, `ArrayView`s and lists of those. Nothing is checked.
        """
        new = copy.copy(self)
        new.stream, new.values, new.arrays, new.sources, new.tables = stream, [], [], [], {}
        for arg, kind in zip(args, self.signature):
            if isinstance(arg, ArrayView):
                new._add_array(arg)
            elif isinstance(arg, list):
                new._add_list(arg)
            elif isinstance(kind, ScalarArgument):
                new.values.append(arg)
        return new

    def _add_array(self, array: ArrayView) -> None:
        self.arrays.append(array)
        self.sources.append([array])
        self.values += (array.address, *array.shape, *array.strides)

    def _add_list(self, arrays: list[ArrayView]) -> None:
        self.arrays += arrays
        self.sources.append(arrays)
        rows = [(array.address, *array.shape, *array.strides) for array in arrays]
        self.tables[len(self.values)] = np.array(rows, np.int64)
        self.values += (0, len(arrays))

    def overlaps(self) -> Overlaps:
        """Only byte ranges are compared, so views that interleave count as overlapping."""
        owners = [
            (position, array.byte_range)
            for position, arrays in enumerate(self.sources)
            for array in arrays
            if 0 not in array.shape
        ]
        runs = overlapping_runs([byte_range for _, byte_range in owners])
        groups = (frozenset(owners[index][0] for index in run) for run in runs)
        return frozenset(group for group in groups if len(group) > 1)

    def _take(self, value: Any, expected: Expectation) -> Any:
        self._taken += 1
        if self._taken > MAX_ARGUMENTS:
            raise TileValueError(
                f"The arguments are past the limit of {MAX_ARGUMENTS:,} values."
                " Put numbers in an array, and arrays in a list."
            )
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, Dual):
            raise TileTypeError("Only ct.vjp(kernel) and ct.jvp(kernel) take a Dual")
        if isinstance(value, ArrayView):
            return self._take_array(value, expected.array)
        if isinstance(value, tuple) or is_record(value):
            return self._take_compound(value, expected)
        if expected.items and value is not None:
            raise TileTypeError(f"Expected a tuple, got {type(value).__name__}")
        if expected.constant or value is None:
            return constant_argument(value)
        if isinstance(value, int | float):
            return self._take_scalar(value, expected)
        if isinstance(value, complex):
            parts = (self._take_scalar(part, expected) for part in (value.real, value.imag))
            return CompoundArgument(ComplexTile, tuple(parts))
        if isinstance(value, list):
            return self._take_list(value, expected.element)
        array = self._view(value, self.stream)
        if array is None:
            reason = "only accepted for parameters annotated as Constant"
            reason = reason if _can_be_constant(value) else "not supported"
            raise TileTypeError(f"Objects of type '{type(value).__name__}' are {reason}.")
        if array.dtype.is_complex:
            return self._take_complex_array(array, expected.array)
        return self._take_array(array, expected.array)

    def _take_array(self, array: ArrayView, annotation: ArrayAnnotation, grain: int = 1) -> Any:
        self._add_array(array)
        return _array_argument(array, annotation, grain)

    def _take_complex_array(
        self, array: ArrayView, annotation: ArrayAnnotation, may_fold: bool = True
    ) -> Any:
        floats, pairing = as_floats(array, may_fold)
        if not pairing.folded:  # A negative axis would now count from the pairs' own.
            annotation = _with_positive_axes(annotation, array.shape)
        return ComplexArrayArgument(self._take_array(floats, annotation, grain=2), pairing)

    def _take_list(self, items: list[Any], annotation: ArrayAnnotation) -> ListArgument:
        if not items:
            raise TileTypeError("An empty list has no dtype. Pass at least one array.")
        arrays = []
        for position, item in enumerate(items):
            if (array := self._view(item, self.stream)) is None:
                raise TileTypeError(
                    f"A list can only hold arrays, but item #{position} is of type"
                    f" '{type(item).__name__}'. Use a tuple."
                )
            if array.dtype.is_complex:
                raise TileTypeError("A list can't hold complex arrays. Use a tuple.")
            arrays.append(array)
        kinds = dict.fromkeys(_array_argument(array, annotation) for array in arrays)
        element = functools.reduce(common_argument, kinds)
        self._add_list(arrays)
        return ListArgument(element)

    def _take_scalar(self, value: int | float, expected: Expectation) -> ScalarArgument:
        dtype = bool_ if isinstance(value, bool) else expected.integer
        if isinstance(value, float):
            dtype = float32
        elif not dtype.limits[0] <= value <= dtype.limits[1]:
            raise TooLarge(
                f"{value} does not fit in {dtype}. A parameter that is annotated"
                " with ct.ScalarInt64 takes 64 bits."
            )
        self.values.append(value)
        return _scalar_argument(dtype, isinstance(value, float))

    def _take_compound(self, value: Any, expected: Expectation) -> CompoundArgument:
        if isinstance(value, tuple):
            # One more than the limit is enough to be refused.
            parts = {f"item #{i}": item for i, item in enumerate(value[: MAX_ARGUMENTS + 1])}
        else:
            parts = {f"field '{f.name}'": getattr(value, f.name) for f in dataclasses.fields(value)}
        kind = tuple_kind(value) if isinstance(value, tuple) else type(value)
        self._depth += 1
        check_nesting(self._depth)
        items = expected.map_parts(parts, self._take)
        self._depth -= 1
        return CompoundArgument(kind, items)


_scalar_argument = functools.cache(ScalarArgument)


def _array_argument(array: ArrayView, annotation: ArrayAnnotation, grain: int = 1) -> ArrayArgument:
    misalignment = array.address % 16
    return array_argument(array.dtype, array.shape, array.strides, misalignment, annotation, grain)


def as_floats(array: ArrayView, may_fold: bool = True) -> tuple[ArrayView, Pairing]:
    """A complex array's memory, as a real array."""
    units = [axis for axis, stride in enumerate(array.strides) if stride == 1 and may_fold]
    longest_last = sorted(units, key=lambda axis: array.shape[axis] > 1)
    pairing = Pairing(longest_last[-1], True) if units else Pairing(len(array.shape), False)
    shape = pairing.with_axis(array.shape, 1)
    strides = pairing.with_axis((2 * stride for stride in array.strides), 1)
    shape[pairing.axis], strides[pairing.axis] = 2 * shape[pairing.axis], 1
    floats = array._replace(dtype=array.dtype.part, shape=tuple(shape), strides=tuple(strides))
    return floats, pairing


def _with_positive_axes(annotation: ArrayAnnotation, shape: tuple[int, ...]) -> ArrayAnnotation:
    changes: dict[str, Any] = {
        name: tuple(axis for axis, _ in static_sizes(shape, getattr(annotation, name), name))
        for name in ("static_shape_dims", "static_stride_dims")
    }
    return dataclasses.replace(annotation, **changes)


def is_record(value: Any) -> bool:
    return hasattr(type(value), "__dataclass_fields__") and not find_dtype(value)


def _can_be_constant(value: Any) -> bool:
    simple = isinstance(value, int | float | complex | str | enum.Enum | FunctionType)
    return simple or value is None or is_thread_code(value) or find_dtype(value) is not None


def constant_argument(value: Any) -> ConstantArgument:
    if not _can_be_constant(value):
        raise TileTypeError(
            f"Could not interpret object of type '{type(value).__name__}' as a constant."
        )
    return ConstantArgument.of(find_dtype(value) or value)
