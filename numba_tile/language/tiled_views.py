"""An array together with the way that it is cut into tiles, which may overlap or leave gaps."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

from ..errors import TileTypeError
from . import checks, methods
from .arithmetic import cdiv
from .arrays import extent
from .atomics import atomic, check_dtype
from .casts import cast, cast_implicitly
from .core.base import Shape
from .core.memory import tiles_before
from .creation import positions
from .dtypes import DType
from .machine import BadArgument, builtin
from .modes import EXTENSIONS, MemoryOrder, MemoryScope, PaddingMode
from .promotion import promote
from .shapes import broadcast, broadcasts_to, reshape
from .tiled_access import (
    access_options,
    full_rank,
    load_box,
    padding_literal,
    store_box,
    tile_index,
)
from .values import Array, Tile


def _atomic_method(function: str) -> Any:
    def method(self: TiledView, index: Any, update: Any, /) -> None:
        check_dtype(function, self.dtype, "tiled view")
        if function in ("min", "max") and self.dtype.is_float:  # cuTile's tests require this.
            raise TileTypeError(
                f"Unsupported tiled view dtype {self.dtype}: for floats, use ct.atomic_{function}()"
            )
        self._check_shape(update, "Update")
        order = (MemoryOrder.RELAXED, MemoryScope.DEVICE)
        elements, inside = self._elements(index), self._overlaps_array(index)
        atomic(function, self._array, elements, [update], *order, mask=inside)

    method.__name__ = method.__qualname__ = f"atomic_store_{function}"
    method.__doc__ = f"A relaxed `ct.atomic_{function}` of `update` on the tile at `index`."
    return builtin(method)


@dataclass(frozen=True, eq=False)
class TiledView:
    """What `Array.tiled_view` gives. Tile `i` starts at element `i * traversal_steps`."""

    _array: Array
    # Each tiling is a subclass, so that it stays constant where paths through a kernel meet.
    _shape: ClassVar[Shape]
    _steps: ClassVar[Shape]
    _padding_mode: ClassVar[PaddingMode]

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._array.dtype

    @property
    def tile_shape(self) -> Shape:
        """The shape of each tile."""
        return self._shape

    @property
    def traversal_steps(self) -> Shape:
        """The distance from one tile's start to the next one's, along each axis."""
        return self._steps

    @builtin
    def num_tiles(self, axis: int) -> Any:
        """How many tiles start inside the array, along `axis`."""
        axis = checks.axis(axis, self._array.ndim)
        return cdiv(extent(self._array, axis), self.traversal_steps[axis])

    @builtin
    def load(
        self,
        index: Any,
        *,
        check_bounds: bool = True,
        latency: int | None = None,
        allow_tma: bool | None = None,
    ) -> Tile:
        """The tile at `index`. The options are those of `ct.load`."""
        options = access_options(check_bounds, latency, allow_tma)
        place = self._array, self._index(index), self._box(), self._steps
        tile = load_box(*place, self._padding_mode, **options)
        return reshape(tile, self.tile_shape)

    @builtin
    def store(
        self,
        index: Any,
        tile: Any,
        *,
        check_bounds: bool = True,
        latency: int | None = None,
        allow_tma: bool | None = None,
    ) -> None:
        """Writes `tile`, broadcast to the view's tile shape, at `index`."""
        self._check_shape(tile, "Tile")
        tile = broadcast(cast_implicitly(tile, self.dtype, "tile"), self._box())
        options = access_options(check_bounds, latency, allow_tma)
        store_box(self._array, self._index(index), tile, self._steps, **options)

    atomic_store_add = _atomic_method("add")
    atomic_store_max = _atomic_method("max")
    atomic_store_min = _atomic_method("min")
    atomic_store_and = _atomic_method("and")
    atomic_store_or = _atomic_method("or")
    atomic_store_xor = _atomic_method("xor")

    def _index(self, index: Any) -> list[Tile]:
        return tile_index(index, self._array.ndim, "tiled view")

    def _box(self) -> Shape:
        return self.tile_shape or (1,) * self._array.ndim

    def _check_shape(self, tile: Any, what: str) -> None:
        if isinstance(tile, Tile) and not broadcasts_to(tile.shape, self._box()):
            raise TileTypeError(
                f"{what} shape {tile.shape} is not broadcastable to the tiled view's"
                f" tile shape {self.tile_shape}"
            )

    def _overlaps_array(self, index: Any) -> Any:
        """Tests the tile's index, since the indices of a distant tile's elements can overflow."""
        inside: Any = True
        for axis, position in enumerate(self._index(index)):
            first = -tiles_before(self._box()[axis], self._steps[axis])
            inside = inside & (position >= first) & (position < self.num_tiles(axis))
        return inside

    def _elements(self, index: Any) -> tuple[Tile, ...]:
        """For each axis, the indices of the elements of the tile at `index`."""
        indices = []
        for axis, position in enumerate(self._index(index)):
            dtype = promote(position.dtype, self._array.spec.index_dtype)
            start = cast(position, dtype) * self.traversal_steps[axis]
            indices.append(start + positions(self._box(), axis))
        return tuple(indices)


@functools.cache
def _view_type(shape: Shape, steps: Shape, padding_mode: PaddingMode) -> type:
    name = f"TiledView[{shape}, steps {steps}, {padding_mode}]"
    tiling = {"_shape": shape, "_steps": steps, "_padding_mode": padding_mode}
    return dataclass(frozen=True, eq=False)(type(name, (TiledView,), tiling))


@methods.register
@builtin
def tiled_view(array: Array, tile_shape: Any, padding_mode: Any, traversal_steps: Any) -> TiledView:
    steps = full_rank(checks.integers(tile_shape, "tile_shape"), array.ndim, "tile_shape")
    shape = checks.tile_shape(tile_shape, "tile_shape")
    if padding_mode not in EXTENSIONS:
        padding_literal(padding_mode, array.dtype)
    if traversal_steps is not None:
        steps = checks.integers(traversal_steps, "traversal_steps")
    if len(steps) != array.ndim:
        raise BadArgument(
            "traversal_steps",
            f"Expected traversal_steps length to be {array.ndim}, got {len(steps)}",
        )
    for axis, step in enumerate(steps):
        if step < 1:
            raise TileTypeError(f"Dimension #{axis} of traversal_steps {steps} is not positive")
    return _view_type(shape, steps, padding_mode)(array)
