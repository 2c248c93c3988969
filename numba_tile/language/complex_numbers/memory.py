"""Reading and writing complex arrays. One access of the real array moves both parts."""

from collections.abc import Sequence
from typing import Any

from ...errors import TileTypeError
from .. import arrays, atomics, checks, indexed_access, tiled_access
from ..arithmetic import maximum, minimum
from ..casts import as_tile, cast, cast_implicitly
from ..complex_values import ComplexArray, ComplexTile, Pairing
from ..core.base import Shape
from ..creation import arange, positions
from ..dtypes import bool_, int32, int64
from ..machine import BadArgument
from ..modes import EXTENSIONS, MemoryOrder, PaddingMode
from ..pieces import cat
from ..shapes import broadcast_to, common_shape, expand_dims, permute, reshape
from ..values import Array, Tile
from .parts import on_each_part, rule

_PADDING_MODES = (PaddingMode.UNDETERMINED, PaddingMode.ZERO, PaddingMode.NAN, *EXTENSIONS)


def interleaved(z: Any, axis: int) -> Tile:
    """A real tile with a new `axis`, of size 2, for the parts."""
    return cat((expand_dims(z.real, axis), expand_dims(z.imag, axis)), axis)


def separated(pairs: Tile, axis: int) -> ComplexTile:
    return ComplexTile(*(pairs[(*[slice(None)] * axis, part)] for part in range(2)))


def _doubled(items: Sequence[Any], axis: int) -> tuple[Any, ...]:
    return (*items[:axis], items[axis] * 2, *items[axis + 1 :])


def _complex_array(array: Any) -> ComplexArray:
    if not isinstance(checks.array(array), ComplexArray):
        raise TileTypeError(
            f"An array of {array.dtype} can't take a complex value. Use .real, .imag or abs()."
        )
    return array


def _axis_order(order: Any, rank: int) -> tuple[int, ...]:
    if order in ("C", "F"):
        return tuple(range(rank))[:: 1 if order == "C" else -1]
    return checks.permutation(order, rank, "order")


def _in_array_order(items: Sequence[Any], order: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(items[order.index(axis)] for axis in range(len(order)))


def _check_options(options: dict[str, Any]) -> None:
    if options.get("memory_order", MemoryOrder.WEAK) is not MemoryOrder.WEAK:
        raise BadArgument("memory_order", "The parts of a complex number can't move atomically")
    if (mode := options.get("padding_mode", PaddingMode.ZERO)) not in _PADDING_MODES:
        raise BadArgument("padding_mode", f"{mode} is not supported for a complex array")


def _real_corner(
    pairing: Pairing, index: Any, offset: Any, order: tuple[int, ...]
) -> dict[str, Any]:
    """The `index` or the `offset` of the same tile in the real array."""
    given = _in_array_order(tiled_access.index_or_offset(index, offset, len(order)), order)
    items = pairing.with_axis(given, as_tile(0))
    if offset is None:
        return {"index": tuple(items)}
    items[pairing.axis] = cast(items[pairing.axis], int64) * 2
    return {"offset": tuple(items)}


def _extended(array: ComplexArray, starts: list[Tile], shape: Shape, mode: PaddingMode) -> Tile:
    """Gathers the tile, since extending the real array would repeat or swap single parts."""
    indices = []
    for axis, (start, size) in enumerate(zip(starts, array.shape)):
        index, last = start + positions(shape, axis), cast(size, int64) - 1
        if mode is PaddingMode.EDGE:
            indices.append(minimum(maximum(index, 0), last))
        else:
            phase = index % (2 * last)  # With one element, this is modulo zero, and so is 0.
            indices.append(minimum(phase, 2 * last - phase))
    return gather(array, tuple(indices))


@rule(tiled_access.num_tiles)
def num_tiles(array: Any, /, axis: int, shape: Any, order: Any = "C") -> Any:
    rank = _complex_array(array).ndim
    sizes = tiled_access.full_rank(checks.tile_shape(shape), rank, "shape")
    axis = checks.axis(axis, rank)
    return tiled_access.cdiv(array.shape[_axis_order(order, rank)[axis]], sizes[axis])


@rule(tiled_access.load)
def load(
    array: Any, /, index: Any = None, shape: Any = None, *, order: Any = "C", **options: Any
) -> Tile:
    _check_options(options)
    if isinstance(array, ComplexTile):  # A table has its parts in separate arrays.
        return on_each_part(tiled_access.load)(array, index, shape, order=order, **options)
    pairing, shape = _complex_array(array).pairing, checks.tile_shape(shape)
    order, axis = _axis_order(order, array.ndim), pairing.axis
    sizes = _in_array_order(tiled_access.full_rank(shape, array.ndim, "shape"), order)
    mode, offset = options.get("padding_mode"), options.get("offset")
    if pairing.folded and mode in (PaddingMode.EDGE, PaddingMode.REFLECT):
        corner = _in_array_order(tiled_access.index_or_offset(index, offset, array.ndim), order)
        steps = sizes if offset is None else (1,) * array.ndim
        starts = [cast(start, int64) * step for start, step in zip(corner, steps)]
        return reshape(permute(_extended(array, starts, sizes, mode), order), shape)
    box = pairing.with_axis(sizes, 1)
    options |= _real_corner(pairing, index, offset, order)
    floats = tiled_access.load(array.floats, shape=_doubled(box, axis), **options)
    pairs = reshape(floats, (*box[: axis + 1], 2, *box[axis + 1 :]))
    return reshape(permute(reshape(separated(pairs, axis + 1), sizes), order), shape)


@rule(tiled_access.store)
def store(
    array: Any, /, index: Any = None, tile: Any = None, *, order: Any = "C", **options: Any
) -> None:
    pairing, tile = _complex_array(array).pairing, cast_implicitly(tile, array.dtype, "tile")
    order, axis = _axis_order(order, array.ndim), pairing.axis
    _check_options(options)
    tile = reshape(tile, tiled_access.full_rank(tile.shape, array.ndim, "tile"))
    tile = permute(tile, _in_array_order(range(array.ndim), order))
    box = tuple(pairing.with_axis(tile.shape, 1))
    floats = reshape(interleaved(reshape(tile, box), axis + 1), _doubled(box, axis))
    options |= _real_corner(pairing, index, options.get("offset"), order)
    tiled_access.store(array.floats, tile=floats, **options)


@rule(arrays.slice)
def slice_array(array: Any, axis: int, start: Any, stop: Any) -> Array:
    pairing, axis = _complex_array(array).pairing, checks.axis(axis, array.ndim)
    axis += not pairing.folded and axis >= pairing.axis
    bounds = checks.signed_scalar(start, "start"), checks.signed_scalar(stop, "stop")
    if axis == pairing.axis:
        start, stop = (cast(bound, array.spec.index_dtype) * 2 for bound in bounds)
    return ComplexArray(arrays.slice(array.floats, axis, start, stop), pairing)


class _Elements:
    """The indices and the mask of some complex elements, with a last axis for their parts."""

    def __init__(self, array: ComplexArray, indices: Any, mask: Any, check_bounds: Any) -> None:
        items = indices if isinstance(indices, tuple) else (indices,)
        if len(items) != array.ndim:
            raise BadArgument("indices", f"Expected {array.ndim} indices, got {len(items)}")
        tiles = [tiled_access.as_index(item, "indices") for item in items]
        self.shape = common_shape(*(index.shape for index in tiles))
        if mask is not None and as_tile(mask, "mask").dtype is not bool_:
            raise checks.unexpected("mask", "a boolean tile", mask)
        if checks.boolean(check_bounds, "check_bounds"):  # A doubled index could wrap around.
            for index, size in zip(tiles, array.shape):
                mask = (index >= 0) & (index < size) & (True if mask is None else mask)
        self.mask = None if mask is None else broadcast_to(mask, self.shape)[..., None]
        spread = array.pairing.with_axis((index[..., None] for index in tiles), as_tile(0))
        wide = array.spec.index_dtype if array.spec.index_dtype is not int32 else None
        first = spread[array.pairing.axis]
        first = cast(first, wide) if wide else first
        spread[array.pairing.axis] = first * 2 + arange(2, dtype=int32)
        self.indices, self.dtype = tuple(spread), array.dtype

    def pairs(self, value: Any, parameter: str) -> Tile:
        value = cast_implicitly(value, self.dtype, parameter)
        return interleaved(broadcast_to(value, self.shape), len(self.shape))


@rule(indexed_access.gather)
def gather(
    array: Any,
    indices: Any,
    /,
    *,
    mask: Any = None,
    padding_value: Any = 0,
    check_bounds: bool = True,
    latency: int | None = None,
) -> Tile:
    if isinstance(array, ComplexTile):  # A table has its parts in separate arrays.
        other = cast_implicitly(padding_value, array.dtype, "padding_value")
        each_part = on_each_part(indexed_access.gather)
        return each_part(array, indices, mask=mask, padding_value=other, check_bounds=check_bounds)
    at = _Elements(_complex_array(array), indices, mask, check_bounds)
    padding = at.pairs(padding_value, "padding_value")
    options: dict[str, Any] = {"mask": at.mask, "check_bounds": False, "latency": latency}
    pairs = indexed_access.gather(array.floats, at.indices, padding_value=padding, **options)
    return separated(pairs, len(at.shape))


@rule(indexed_access.scatter)
def scatter(
    array: Any,
    indices: Any,
    value: Any,
    /,
    *,
    mask: Any = None,
    check_bounds: bool = True,
    latency: int | None = None,
) -> None:
    at = _Elements(_complex_array(array), indices, mask, check_bounds)
    options: dict[str, Any] = {"mask": at.mask, "check_bounds": False, "latency": latency}
    indexed_access.scatter(array.floats, at.indices, at.pairs(value, "value"), **options)


@rule(atomics.atomic_add)
def atomic_add(array: Any, indices: Any, update: Any, /, **options: Any) -> Tile:
    """Each part is added atomically, which gives the right total in any order."""
    options = atomics.atomic_add.__wrapped__.__kwdefaults__ | options
    at = _Elements(_complex_array(array), indices, None, options["check_bounds"])
    values, order = [at.pairs(update, "update")], (options["memory_order"], options["memory_scope"])
    pairs = atomics.atomic(
        "add", array.floats, at.indices, values, *order, mask=at.mask, check_bounds=False
    )
    return separated(pairs, len(at.shape))
