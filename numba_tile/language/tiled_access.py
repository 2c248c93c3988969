"""Loading and storing the tiles that an array is cut into."""

import math
from typing import Any

from ..errors import TileTypeError
from . import checks
from .arithmetic import cdiv
from .array_views import Place, view_of
from .arrays import extent
from .casts import cast, cast_implicitly, constant
from .core.base import Shape
from .core.memory import Load, Store
from .core.numbers import Literal
from .dtypes import DType, fits, int32, int64
from .machine import BadArgument, apply, builtin
from .modes import EXTENSIONS, MemoryOrder, MemoryScope, PaddingMode
from .promotion import casts_implicitly
from .shapes import permute, reshape
from .tables import in_memory
from .values import Array, Tile, literal_of

_PADDING = {
    PaddingMode.UNDETERMINED: 0.0,
    PaddingMode.ZERO: 0.0,
    PaddingMode.NEG_ZERO: -0.0,
    PaddingMode.NAN: math.nan,
    PaddingMode.POS_INF: math.inf,
    PaddingMode.NEG_INF: -math.inf,
}


def padding_literal(mode: Any, dtype: DType) -> Literal:
    mode = checks.member(mode, PaddingMode, "padding_mode")
    if mode in EXTENSIONS:
        raise BadArgument("padding_mode", f"{mode} works only with load() and tiled_view()")
    if not dtype.is_float and mode not in (PaddingMode.UNDETERMINED, PaddingMode.ZERO):
        raise BadArgument("padding_mode", f"{mode} needs an array of floats, not of {dtype}")
    return literal_of(constant(_PADDING[mode], dtype))


def poison_for(mode: PaddingMode, dtype: DType) -> int:
    """A byte that makes NaNs or large integers, so that a kernel which uses its padding fails."""
    if mode is not PaddingMode.UNDETERMINED:
        return 0
    if dtype.is_float:
        return 0xFF >> max(8 - dtype.bitwidth, 0)
    return 0x7F if dtype.is_integer else 1


def as_index(value: Any, parameter: str) -> Tile:
    """An integer as an int32 if that loses nothing, and otherwise as an int64."""
    if not checks.is_integer(value):
        raise checks.unexpected(parameter, "integers", value)
    if isinstance(value, Tile):
        narrow = value.dtype.bitwidth < 32 or casts_implicitly(value, int32)
    else:
        narrow = fits(value, int32)
    return cast(value, int32 if narrow else int64)


def check_latency(latency: Any) -> None:
    """The hint is checked and then unused: the compiler picks the depth of its pipelines."""
    if latency is not None and not 1 <= checks.integer(latency, "latency") <= 10:
        raise BadArgument("latency", "Expected a latency from 1 to 10")


def ordering(order: Any, scope: Any, allowed: tuple[MemoryOrder, ...], name: str) -> dict[str, Any]:
    order = checks.member(order, MemoryOrder, "memory_order")
    scope = checks.member(scope, MemoryScope, "memory_scope")
    if order not in allowed:
        raise TileTypeError(
            f"Invalid memory order for {name}: got {order}, expected one of"
            f" {', '.join(map(str, allowed))}"
        )
    if order is not MemoryOrder.WEAK and scope is MemoryScope.NONE:
        raise TileTypeError(f"{name} with {order} memory ordering requires a memory scope")
    return {"order": order, "scope": scope}


def access_options(check_bounds: Any, latency: Any, allow_tma: Any) -> dict[str, Any]:
    check_latency(latency)
    return {
        "check_bounds": checks.boolean(check_bounds, "check_bounds"),
        "allow_tma": allow_tma is None or checks.boolean(allow_tma, "allow_tma"),
    }


def _axis_order(order: Any, rank: int) -> tuple[int, ...]:
    if not isinstance(order, str):
        return checks.permutation(order, rank, "order")
    if order not in ("C", "F"):
        raise BadArgument("order", f"Expected 'C' or 'F', got {order!r}")
    return tuple(range(rank))[:: 1 if order == "C" else -1]


def _inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def full_rank(shape: Shape, rank: int, parameter: str) -> Shape:
    """The shape of a tile of an array with `rank` axes, where `()` means one element."""
    if shape and len(shape) != rank:
        raise BadArgument(parameter, f"Expected shape length to be {rank}, got {len(shape)}")
    return shape or (1,) * rank


def tile_index(index: Any, rank: int, what: str = "array") -> list[Tile]:
    items = index if isinstance(index, tuple) else (index,)
    if len(items) != rank:
        raise TileTypeError(f"Index size {len(items)} does not match the {what} rank {rank}")
    return [as_index(checks.scalar(item, "index"), "index") for item in items]


@builtin
def num_tiles(array: Array, /, axis: int, shape: Any, order: Any = "C") -> Any:
    """How many tiles of `shape` it takes to cover the array along `axis`."""
    rank = checks.array(array).ndim
    shape, axis = full_rank(checks.tile_shape(shape), rank, "shape"), checks.axis(axis, rank)
    return cdiv(extent(array, _axis_order(order, rank)[axis]), shape[axis])


def load_box(
    array: Array, index: list[Tile], box: Shape, steps: Shape, mode: Any, **options: Any
) -> Tile:
    """The tile of shape `box` whose corner is at `index * steps`."""
    place, is_extended = Place(array, index, box), mode in EXTENSIONS
    operation = Load(
        shape=place.spread(box),
        steps=place.spread(steps),
        padding=padding_literal(PaddingMode.ZERO if is_extended else mode, array.dtype),
        poison=poison_for(mode, array.dtype),
        extension=mode if is_extended and options["check_bounds"] else None,
        **options,
    )
    tile = apply(operation, place.base, *place.index)
    return permute(reshape(tile, tuple(box[axis] for axis in place.order)), _inverse(place.order))


def store_box(array: Array, index: list[Tile], tile: Tile, steps: Shape, **options: Any) -> None:
    place = Place(array, index, tile.shape)
    tile = reshape(permute(tile, place.order), place.spread(tile.shape))
    apply(Store(steps=place.spread(steps), **options), place.base, *place.index, tile)


def index_or_offset(index: Any, offset: Any, rank: int) -> list[Tile]:
    if (index is None) == (offset is None):
        raise TileTypeError("Give either a tile's `index`, or its `offset` in elements")
    return tile_index(index if offset is None else offset, rank)


@builtin
def load(
    array: Array,
    /,
    index: Any = None,
    shape: Any = None,
    *,
    offset: Any = None,
    order: Any = "C",
    padding_mode: PaddingMode = PaddingMode.UNDETERMINED,
    check_bounds: bool = True,
    latency: int | None = None,
    allow_tma: bool | None = None,
    memory_order: MemoryOrder = MemoryOrder.WEAK,
    memory_scope: MemoryScope = MemoryScope.NONE,
) -> Tile:
    """The tile at `index`, when `array` is cut into tiles of `shape`.

    Element `[x, y]` of tile `(i, j)` is `array[i * shape[0] + x, j * shape[1] + y]`. In place of
    `index`, `offset` says at which element the tile starts, which may be before the array. A shape
    of `()` loads one element as a scalar. `order` permutes the array's axes first: "F" reverses
    them. Elements outside the array are given by `padding_mode`; with `check_bounds=False` there
    must be none. By default they are undetermined, and on a CPU they are NaNs or large integers.
    """
    if shape is None:
        raise TileTypeError("load(): missing a required argument: 'shape'")
    array, shape = checks.array(in_memory(array)), checks.tile_shape(shape)
    index, box = index_or_offset(index, offset, array.ndim), full_rank(shape, array.ndim, "shape")
    steps = box if offset is None else (1,) * array.ndim
    allowed = (MemoryOrder.WEAK, MemoryOrder.RELAXED, MemoryOrder.ACQUIRE)
    options = access_options(check_bounds, latency, allow_tma)
    options |= ordering(memory_order, memory_scope, allowed, "tile_load")
    array = view_of(array, _axis_order(order, array.ndim), {})
    return reshape(load_box(array, index, box, steps, padding_mode, **options), shape)


@builtin
def store(
    array: Array,
    /,
    index: Any = None,
    tile: Any = None,
    *,
    offset: Any = None,
    order: Any = "C",
    check_bounds: bool = True,
    latency: int | None = None,
    allow_tma: bool | None = None,
    memory_order: MemoryOrder = MemoryOrder.WEAK,
    memory_scope: MemoryScope = MemoryScope.NONE,
) -> None:
    """Writes `tile` where `load` would read it. Elements outside the array are dropped.

    The tile may be widened to the array's dtype, but narrowing needs `astype`.
    """
    if tile is None:
        raise TileTypeError("store(): missing a required argument: 'tile'")
    rank, tile = checks.array(array).ndim, cast_implicitly(tile, array.dtype, "tile")
    index = index_or_offset(index, offset, rank)
    tile = reshape(tile, full_rank(tile.shape, rank, "tile"))
    allowed = (MemoryOrder.WEAK, MemoryOrder.RELAXED, MemoryOrder.RELEASE)
    options = access_options(check_bounds, latency, allow_tma)
    options |= ordering(memory_order, memory_scope, allowed, "tile_store")
    steps = tile.shape if offset is None else (1,) * rank
    store_box(view_of(array, _axis_order(order, rank), {}), index, tile, steps, **options)
