"""Makes the operands of a TMA load or store: a tensor map parameter, and the tile's index in it."""

from collections.abc import Sequence

from ...ir.builder import Builder
from ...ir.program import Call, Program, Value
from ...language.arithmetic import maximum, minimum, where
from ...language.casts import cast
from ...language.core.memory import Access, Extent, TiledAccess
from ...language.dtypes import DType, int32, int64
from ...layout.linear import Columns, index_bits
from ...layout.shared import SharedLayout
from ..analysis.coalescing import shape_of
from ..analysis.facts import Facts
from ..analysis.tensor_maps import Base, base_of, tma_axes
from ..operations import WINDOW, AddTile, Boxes, RoundingLoad, TensorMapSpec


def tma_operands(
    program: Program,
    builder: Builder,
    call: Call[Access],
    facts: Facts,
    box: Sequence[Columns],
    shared: SharedLayout,
) -> tuple[list[Value], Boxes]:
    """For boxes that span the bits `box`. Also returns how those make up the tile."""
    access, shape, axes = call.operation, shape_of(call), tuple(tma_axes(call, facts))
    assert isinstance(access, TiledAccess)
    base = base_of(access, call.args[0], shape, facts)
    assert base
    spec = TensorMapSpec(
        program.parameters.index(base.parameter),
        axes,
        tuple(1 << len(bits) for bits in box),
        shared.swizzle,
        _element_type(access, base.parameter.dtype),
        base.windowed,
    )
    tensor_map = next((p for p in program.parameters if p.spec == spec), None)
    name = f"{base.parameter.name}.map{len(program.parameters)}"
    tensor_map = tensor_map or program.add_parameter(name, spec)

    index, steps = call.args[1 : 1 + len(shape)], list(access.steps)
    for axis in base.bounds:
        index[axis], *others = _in_view(builder, access, base, axis, index[axis])
        index, steps[axis] = index + others, 1
    ones = (1, 1) * len(base.windowed)
    outside = tuple(bit for bit in index_bits(shape) if not any(bit in bits for bits in box))
    all_axes = (*axes, *range(len(shape), len(index)))
    boxes = Boxes(all_axes, (*steps, *ones), (*shape, *ones), outside, shared, access.poison)
    return [tensor_map, *index], boxes


def _element_type(access: TiledAccess, dtype: DType) -> str:
    """To a plain copy, only the elements' size matters."""
    if isinstance(access, RoundingLoad):
        return "TFLOAT32"
    return str(dtype).upper() if isinstance(access, AddTile) else ""


def _in_view(
    builder: Builder, access: TiledAccess, base: Base, axis: int, index: Value
) -> list[Value]:
    """The tile's coordinate along a sliced axis and, if that is windowed, its other two."""
    whole, step = builder.emit(Extent(axis), base.parameter), access.steps[axis]
    with builder.tile_code(*base.bounds[axis], whole, index) as (start, length, extent, number):
        # A slice that overruns its array ends with the array.
        length = minimum(length, extent - start)
        tiles = (cast(length, int64) + (step - 1)) // step
        skipped = cast(number, int32) * step
        coordinates = [start + skipped]
        if axis in base.windowed:
            left = minimum(length - skipped, WINDOW // 2)
            coordinates = [WINDOW - left, maximum(start + skipped + left, 0), WINDOW]
        coordinates[0] = where((number >= 0) & (number < tiles), coordinates[0], int32.limits[1])
        return list(map(builder.value_of, coordinates))
