"""Loading and storing elements by their own indices."""

from collections.abc import Sequence
from typing import Any

from ..errors import TileTypeError
from . import checks
from .array_views import Place
from .arrays import extent
from .casts import as_tile, cast_implicitly
from .core.memory import Gather, IndexedAccess, Scatter
from .dtypes import bool_
from .machine import apply, builtin
from .shapes import broadcast, common_shape
from .tables import in_memory
from .tiled_access import as_index, check_latency
from .values import Array, Tile


def access(
    kind: type[IndexedAccess],
    array: Array,
    indices: Any,
    values: Sequence[Tile],
    mask: Any,
    check_bounds: Any,
    **options: Any,
) -> Any:
    """Applies an indexed operation, with the bounds check joined to the user's mask."""
    items = indices if isinstance(indices, tuple) else (indices,)
    if len(items) != array.ndim:
        raise TileTypeError(
            f"For an array of rank {array.ndim}, `indices` must be a tuple of"
            f" length {array.ndim}, but its length is {len(items)}"
        )
    indices = [as_index(item, "indices") for item in items]
    shape = common_shape(*(index.shape for index in indices))
    place = Place(array, indices)
    array, indices = place.base, place.index
    masks = []
    if mask is not None:
        if as_tile(mask, "mask").dtype is not bool_:
            raise checks.unexpected("mask", "a boolean tile", mask)
        masks.append(broadcast(as_tile(mask), shape))
    if checks.boolean(check_bounds, "check_bounds"):
        masks += [
            (index >= 0) & (index < extent(array, axis)) for axis, index in enumerate(indices)
        ]
    while len(masks) > 1:
        masks.append(masks.pop() & masks.pop())
    operands = [broadcast(tile, shape) for tile in (*indices, *values, *masks)]
    return apply(kind(rank=array.ndim, masked=bool(masks), **options), array, *operands)


@builtin
def gather(
    array: Array,
    indices: Any,
    /,
    *,
    mask: Any = None,
    padding_value: Any = 0,
    check_bounds: bool = True,
    latency: int | None = None,
) -> Tile:
    """The elements of `array` at `indices`: one integer tile for each axis, broadcast together.

    Where `mask` is false or an index is out of bounds, as a negative one is, the result is
    `padding_value`. With `check_bounds=False`, every index that `mask` allows must be in bounds.
    """
    check_latency(latency)
    array = checks.array(in_memory(array))
    padding = cast_implicitly(padding_value, array.dtype, "padding_value")
    return access(Gather, array, indices, [padding], mask, check_bounds)


@builtin
def scatter(
    array: Array,
    indices: Any,
    value: Any,
    /,
    *,
    mask: Any = None,
    check_bounds: bool = True,
    latency: int | None = None,
) -> None:
    """Writes `value` where `gather` would read it. Of equal indices, any one may win."""
    check_latency(latency)
    value = cast_implicitly(value, checks.array(array).dtype, "value")
    access(Scatter, array, indices, [value], mask, check_bounds)
