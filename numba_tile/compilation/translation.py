"""Translates between the constraints that users write and the compiler's own signatures."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..arguments.foreign_arrays import ArrayView
from ..arguments.parameters import Expectation, Parameters
from ..arguments.signature import (
    ArrayArgument,
    ComplexArrayArgument,
    CompoundArgument,
    ConstantArgument,
    ListArgument,
    ScalarArgument,
    Signature,
    static_sizes,
)
from ..errors import TileError, TileTypeError, TileValueError
from ..language.annotations import ArrayAnnotation
from ..language.complex_values import ComplexTile
from ..language.core.base import ArraySpec
from ..layout.registers import VECTOR_BYTES
from ..passes.analysis.traits import ArrayTraits, AxisTraits
from .constraints import (
    COMPLEX_REFUSAL,
    ArrayConstraint,
    ConstantConstraint,
    DataclassConstraint,
    ListConstraint,
    ParameterConstraint,
    ScalarConstraint,
    TupleConstraint,
    parts_of,
)


def to_signature(parameters: Parameters, constraints: Sequence[ParameterConstraint]) -> Signature:
    if len(constraints) != len(parameters.names):
        raise TileTypeError(
            f"The signature has {len(constraints)} parameters,"
            f" and {parameters.function.__name__}() has {len(parameters.names)}"
        )
    signature = []
    for name, constraint, expected in zip(parameters.names, constraints, parameters.expectations):
        try:
            signature.append(_argument(constraint, expected))
        except TileError as error:
            place = f"{error.note}kernel parameter '{name}'"
            raise type(error)(f"Invalid {place}: {error.message}") from None
    return tuple(signature)


def _argument(constraint: ParameterConstraint, expected: Expectation) -> Any:
    if isinstance(constraint, TupleConstraint | DataclassConstraint):
        kind = type(constraint.items) if isinstance(constraint, TupleConstraint) else constraint.cls
        return CompoundArgument(kind, expected.map_parts(parts_of(constraint), _argument))
    if expected.items:
        raise TileTypeError(f"Expected a TupleConstraint, got {type(constraint).__name__}")
    if isinstance(constraint, ConstantConstraint):
        if not expected.constant and constraint.value is not None:
            raise TileTypeError(
                "ConstantConstraint is only valid for parameters annotated as Constant."
            )
        return ConstantArgument.of(constraint.value)
    if expected.constant:
        raise TileTypeError(f"A constant needs its value, not a {type(constraint).__name__}")
    if isinstance(constraint, ScalarConstraint):
        return ScalarArgument(constraint.dtype)
    if isinstance(constraint, ListConstraint):
        return ListArgument(_array_argument(constraint.element, expected.element))
    return _array_argument(constraint, expected.array)


def _array_argument(array: ArrayConstraint, annotation: ArrayAnnotation) -> ArrayArgument:
    itemsize = array.dtype.itemsize

    def divisor(constant: int | None, promised: int) -> int:
        return math.gcd(promised if constant is None else constant, VECTOR_BYTES // itemsize)

    axes = tuple(
        AxisTraits(
            unit_stride=stride == 1,
            stride_divisor=divisor(stride, array.stride_divisible_by[axis]),
            extent_divisor=divisor(size, array.shape_divisible_by[axis]),
            single=size == 1,
        )
        for axis, (size, stride) in enumerate(zip(array.shape_constant, array.stride_constant))
    )
    forwards = all(
        bound is not None and bound >= 0 if stride is None else stride > 0
        for stride, bound in zip(array.stride_constant, array.stride_lower_bound_incl)
    )
    alignment = max(math.gcd(array.base_addr_divisible_by, VECTOR_BYTES), itemsize)
    shape = static_sizes(array.shape_constant, annotation.static_shape_dims, "static_shape_dims")
    strides = static_sizes(
        array.stride_constant, annotation.static_stride_dims, "static_stride_dims"
    )
    if any(size is None for _, size in shape + strides):
        raise TileValueError(
            "An axis that is annotated as static needs its shape_constant or stride_constant"
        )
    return ArrayArgument(
        ArraySpec(array.dtype, array.ndim, array.index_dtype),
        ArrayTraits(alignment, axes, regular=forwards and not array.may_alias_internally),
        shape,
        strides,
    )


def to_constraint(
    argument: Any, sources: Iterator[list[ArrayView]], with_shapes: bool
) -> ParameterConstraint:
    """What a launch would assume. `sources` has the arrays of each array or list, in order."""
    if isinstance(argument, ComplexArrayArgument) or getattr(argument, "kind", None) is ComplexTile:
        raise TileTypeError(COMPLEX_REFUSAL)
    if isinstance(argument, CompoundArgument):
        items = [to_constraint(item, sources, with_shapes) for item in argument.items]
        if issubclass(argument.kind, tuple):
            return TupleConstraint(getattr(argument.kind, "_make", tuple)(items))
        return DataclassConstraint(argument.kind, items)
    if isinstance(argument, ListArgument):
        element = _array_constraint(argument.element, next(sources), with_shapes)
        return ListConstraint(element, alias_groups=(), elements_may_alias=True)
    if isinstance(argument, ArrayArgument):
        return _array_constraint(argument, next(sources), with_shapes)
    if isinstance(argument, ScalarArgument):
        return ScalarConstraint(argument.dtype)
    return ConstantConstraint(argument.value)


def _array_constraint(
    array: ArrayArgument, views: list[ArrayView], with_shapes: bool
) -> ArrayConstraint:
    spec, axes = array.spec, array.traits.axes
    every = range(spec.ndim)
    singles = {a: 1 for a in every if with_shapes and all(view.shape[a] == 1 for view in views)}
    shape = dict(array.static_shape) or singles
    # As in cuTile, annotated strides replace the unit strides that the arrays happen to have.
    strides = dict(array.static_strides) or {a: 1 for a in every if axes[a].unit_stride}
    return ArrayConstraint(
        spec.dtype,
        spec.ndim,
        index_dtype=spec.index_dtype,
        stride_lower_bound_incl=[
            0 if all(view.strides[axis] >= 0 for view in views) else None for axis in every
        ],
        alias_groups=(),
        may_alias_internally=any(
            view.strides[axis] == 0 and view.shape[axis] > 1 for view in views for axis in every
        ),
        stride_constant=[strides.get(axis) for axis in every],
        shape_constant=[shape.get(axis) for axis in every],
        stride_divisible_by=[axis.stride_divisor for axis in axes],
        shape_divisible_by=[axis.extent_divisor for axis in axes],
        base_addr_divisible_by=array.traits.alignment,
    )
