"""Views of complex arrays. Each is the same view of the real array, with the pairs kept whole."""

from ...errors import TileTypeError
from .. import array_subscripts, arrays
from ..arithmetic import where
from ..array_views import view_of
from ..complex_values import ComplexArray, Pairing
from ..core.memory import Axes
from ..values import Tile
from .parts import rule


def _real_axis(pairing: Pairing, axis: int) -> int:
    return axis + (not pairing.folded and axis >= pairing.axis)


@rule(array_subscripts.with_axes)
def with_axes(array: ComplexArray, axes: Axes, fixed: dict[int, Tile]) -> ComplexArray:
    floats, pairing = array.floats, array.pairing
    kept = tuple(None if axis is None else _real_axis(pairing, axis) for axis in axes)
    fixed = {_real_axis(pairing, axis): index for axis, index in fixed.items()}
    if pairing.axis in kept:
        return ComplexArray(view_of(floats, kept, fixed), Pairing(kept.index(pairing.axis), True))
    if pairing.folded:  # One pair is left of that axis, or none if the index is out of bounds.
        index = fixed.pop(pairing.axis)
        is_inside = (index >= 0) & (index < array.shape[pairing.axis])
        start = where(is_inside, index.astype(floats.spec.index_dtype) * 2, 0)
        floats = arrays.slice(floats, pairing.axis, start, start + where(is_inside, 2, 0))
    return ComplexArray(view_of(floats, (*kept, pairing.axis), fixed), Pairing(len(kept), False))


@rule(array_subscripts.stepped)
def stepped(array: ComplexArray, axis: int, step: int) -> ComplexArray:
    pairing = array.pairing
    if pairing.folded and axis == pairing.axis:
        raise TileTypeError(
            "A view of a complex array can't have a step along its contiguous axis",
            note="Load a tile and slice that, or index the array with a tile.",
        )
    floats = array_subscripts.stepped(array.floats, _real_axis(pairing, axis), step)
    return ComplexArray(floats, pairing)
