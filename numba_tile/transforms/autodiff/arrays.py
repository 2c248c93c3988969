"""Which parameter an array is a view of, and the same view of another parameter."""

from collections.abc import Iterable, Mapping

from ...ir.builder import insert_after
from ...ir.program import Call, If, Loop, Program, Region, Value
from ...ir.queries import backward_slice
from ...language.arithmetic import maximum, minimum
from ...language.casts import cast
from ...language.core.base import ArraySpec, Operation, Shape
from ...language.core.memory import Access, ConstantArray, Extent, TiledAccess
from ...language.core.numbers import Undefined
from ...language.core.threads import Simt
from ...language.creation import positions
from ...language.dtypes import DType, bool_, int64
from ...language.lists import ListSpec
from ...language.machine import apply
from ...language.modes import PaddingMode
from ...language.promotion import promote
from ...language.shapes import broadcast
from ...language.values import Array, Tile


def is_array(value: Value) -> bool:
    return isinstance(value.spec, ArraySpec | ListSpec)


def origins(array: Value) -> set[Value]:
    """The parameters and constant tables that it may be a view of. A phi can make that several."""
    behind = filter(is_array, backward_slice([array], through=is_array))
    return {v for v in behind if not v.definition or isinstance(v.operation, ConstantArray)}


def parameter_names(values: Iterable[Value]) -> set[str]:
    """Those of the `origins` of the arrays among `values`. A table has none."""
    return {each.name for array in filter(is_array, values) for each in origins(array) if each.name}


def written_by(call: Call[Operation]) -> set[Value]:
    """The parameters that it may write. Unlike the passes, this looks inside thread code."""
    operation = call.operation
    if isinstance(operation, Simt):
        arrays = [
            arg for i, arg in enumerate(call.args) if is_array(arg) and operation.code.may_write(i)
        ]
    else:
        arrays = call.args[:1] if isinstance(operation, Access) and operation.writes else []
    return {origin for array in arrays for origin in origins(array)}


def written_in(region: Region) -> set[Value]:
    return {origin for call in region.calls() for origin in written_by(call)}


def by_family(accesses: Iterable[Call[Access]]) -> dict[frozenset[Value], list[Call[Access]]]:
    """Groups accesses by *family*: arrays that one access may reach are in the same family."""
    reached = {call: frozenset(origins(call.args[0])) for call in accesses}
    families: list[frozenset[Value]] = []
    for own in reached.values():
        joined = own.union(*(family for family in families if family & own))
        families = [family for family in families if not family & own] + [joined]
    return {family: [call for call in reached if reached[call] & family] for family in families}


def with_dtype(spec: object, dtype: DType) -> ArraySpec | ListSpec:
    if isinstance(spec, ListSpec):
        return ListSpec(ArraySpec(dtype, spec.element.ndim, spec.element.index_dtype))
    assert isinstance(spec, ArraySpec)
    return ArraySpec(dtype, spec.ndim, spec.index_dtype)


def dtype_of(array: Value) -> DType:
    return array.spec.element.dtype if isinstance(array.spec, ListSpec) else array.dtype


def mirror(program: Program, twins: Mapping[Value, Value]) -> dict[Value, Value]:
    """Repeats, on each parameter's twin, every view of the parameter. Returns the views' twins too.

    A view that may be of an array with no twin, or of twins with different dtypes, gets none.
    """
    found, phis = dict(twins), []
    for statement in program.walk():
        for value in filter(is_array, statement.results):
            dtypes = {dtype_of(twins[each]) if each in twins else None for each in origins(value)}
            if len(dtypes) != 1 or not (dtype := dtypes.pop()):
                continue
            if isinstance(statement, Call):
                args = [found[statement.args[0]], *statement.args[1:]]
                insert_after(statement, view := Call(statement.operation, args, statement.location))
                found[value] = view.result
                continue
            assert isinstance(statement, If | Loop) and value.phi
            phis.append(statement.add_phi(*value.phi.incoming))
            for own, twin in zip(value.phi.values, phis[-1].values):
                found[own], twin.spec = twin, with_dtype(own.spec, dtype)
    for phi in phis:
        phi.incoming = [
            found.get(each) or _undefined_twin(each, phi.result) for each in phi.incoming
        ]
    return found


def _undefined_twin(undefined: Value, like: Value) -> Value:
    assert undefined.call and like.spec
    insert_after(undefined.call, twin := Call(Undefined(like.spec)))
    return twin.result


def elements_of(
    access: TiledAccess, array: Array, index: list[Tile], shape: Shape
) -> tuple[list[Tile], Tile]:
    """The indices and the mask with which a gather or a scatter would make a tiled access."""
    indices, inside = [], broadcast(cast(True, bool_), shape)
    mode = getattr(access, "extension", None)
    for axis, (position, step, size) in enumerate(zip(index, access.steps, shape)):
        extent = apply(Extent(axis), array)
        corner, own = cast(position, int64) * step, positions(shape, axis) if size > 1 else 0
        if mode:
            found = cast(_extended(corner + own, cast(extent, int64), mode), extent.dtype)
        else:
            # The indices of a distant tile's elements may overflow, so its corner is tested too.
            found = cast(position, promote(position.dtype, extent.dtype)) * step + own
            inside &= (corner > -size) & (corner < extent)
        indices.append(broadcast(found, shape))
        inside &= (found >= 0) & (found < extent)
    return indices, inside


def _extended(index: Tile, extent: Tile, mode: PaddingMode | None) -> Tile:
    """The element that stands in for one outside the array."""
    found: Tile = index
    if mode is PaddingMode.EDGE:
        found = minimum(maximum(index, 0), extent - 1)
    elif mode is PaddingMode.WRAP:
        found = index % extent
    elif mode is PaddingMode.REFLECT:
        phase = index % (2 * extent - 2)
        found = minimum(phase, 2 * extent - 2 - phase)
    return found
