"""Which accesses TMA can make, and in which boxes."""

from __future__ import annotations

from collections.abc import Sequence

from ..frontend.program import Call, Program, Variable
from ..language.core.memory import TiledAccess
from ..language.dtypes import int32
from ..language.modes import MemoryOrder
from ..layout.linear import Columns, axis_bits, index_bits
from ..layout.registers import VECTOR_BYTES
from ..layout.shared import SharedLayout
from ..target import Target
from .coalescing import axes_by_nearness, shape_of
from .facts import Facts
from .operations import Boxes, TensorMapSpec

_MAX_RANK = 5


def tma_axes(call: Call, facts: Facts, target: Target) -> list[int] | None:
    """The array's axes, innermost first. None if TMA can't make this access."""
    access, array, shape = call.operation, facts[call.args[0]], shape_of(call)
    if not (target.has_tma and isinstance(access, TiledAccess) and access.allow_tma):
        return None
    # The host builds a tensor map, so only a whole argument has one.
    if not (array.whole and array.traits.regular and 1 <= len(shape) <= _MAX_RANK):
        return None
    axes, itemsize = axes_by_nearness(array.traits, shape), call.args[0].spec.dtype.itemsize
    inner = axes[0]
    aligned = (
        array.traits.axes[inner].unit_stride
        and array.traits.row_alignment(inner, itemsize) >= VECTOR_BYTES
        and shape[inner] * itemsize >= VECTOR_BYTES
        and access.steps[inner] * itemsize % VECTOR_BYTES == 0
    )
    narrow = call.args[0].spec.index_dtype is int32
    return axes if aligned and narrow and access.order is MemoryOrder.WEAK else None


def bits_along(call: Call, axes: Sequence[int]) -> list[Columns]:
    bits = axis_bits(shape_of(call))
    return [bits[axis] for axis in axes]


def describe_boxes(
    program: Program,
    call: Call,
    facts: Facts,
    axes: Sequence[int],
    box: Sequence[Columns],
    shared: SharedLayout,
) -> tuple[Variable, Boxes]:
    """A new tensor map parameter for boxes that span the bits `box`, and how they make the tile."""
    array, shape = facts[call.args[0]].whole, shape_of(call)
    spec = TensorMapSpec(
        program.parameters.index(array),
        tuple(axes),
        tuple(1 << len(bits) for bits in box),
        shared.swizzle,
    )
    tensor_map = next((p for p in program.parameters if p.spec == spec), None)
    tensor_map = tensor_map or program.parameter(f"{array.name}.map{len(program.parameters)}", spec)
    outside = tuple(bit for bit in index_bits(shape) if not any(bit in bits for bits in box))
    return tensor_map, Boxes(tuple(axes), call.operation.steps, shape, outside, shared)
