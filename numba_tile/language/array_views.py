"""Views that drop, add or reorder an array's axes, such as `x[b, h]`, `x[None]` and `x.T`.

Such a view exists only at compile time. An access of it becomes an access of its base, so the IR
is what the user would have written without it, and the passes need not know of views:

    ct.load(q[b, h], (i, 0), (64, 32))   ->   load(q, b, h, i, 0, shape=(1, 1, 64, 32)), reshaped

A slice, as in `x[lo:hi]`, keeps its axes. It is an ordinary `Array`, and may be a view's base.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .casts import as_tile
from .core.base import ArraySpec
from .core.memory import Axes, ChooseAxes
from .machine import apply
from .values import Array, Tile, is_number, loosen


@dataclass(frozen=True, eq=False, repr=False)
class View(Array):
    """It is a dataclass, so that loops and branches carry its base and its indices."""

    _base: Array  # never a view
    _fixed: tuple[Any, ...]  # the index along each of the base's axes that the view lacks, in order
    # The base's axis behind each of the view's, or None for a new one. Each choice is a subclass,
    # so that it stays constant where paths through a kernel meet.
    _axes: ClassVar[Axes]

    @property
    def spec(self) -> ArraySpec:  # type: ignore[override]
        return ArraySpec(self._base.dtype, len(self._axes), self._base.spec.index_dtype)

    @property
    def handle(self) -> Any:
        """An operation that knows nothing of views, such as `simt`, gets an array made for it."""
        return materialised(self).handle

    @property
    def static_shape(self) -> dict[int, int]:  # type: ignore[override]
        return self._by_own_axis(self._base.static_shape | {None: 1})

    @property
    def static_strides(self) -> dict[int, int]:  # type: ignore[override]
        return self._by_own_axis(self._base.static_strides | {None: 0})

    def _by_own_axis(self, known: dict[Any, int]) -> dict[int, int]:
        return {own: known[axis] for own, axis in enumerate(self._axes) if axis in known}

    def _description(self) -> str:
        fixed = tuple(axis for axis in range(self._base.ndim) if axis not in self._axes)
        return f" (a view with the axes {self._axes} of its array, and an index for {fixed})"


@functools.cache
def _view_type(axes: Axes) -> type:
    return dataclass(frozen=True, eq=False, repr=False)(type("View", (View,), {"_axes": axes}))


def parts(array: Array) -> tuple[Array, Axes, dict[int, Tile]]:
    """The base, its axis behind each of the array's, and the index along each of its others."""
    if not isinstance(array, View):
        return array, tuple(range(array.ndim)), {}
    base, axes = array._base, array._axes
    dropped = [axis for axis in range(base.ndim) if axis not in axes]
    return base, axes, dict(zip(dropped, map(as_tile, array._fixed)))


def view_of(array: Array, axes: Axes, fixed: dict[int, Tile]) -> Array:
    """The view with these `axes` of `array`. Its other axes are `fixed` at an index."""
    base, own, indices = parts(array)
    if any(own[axis] is None and not _is_zero(index) for axis, index in fixed.items()):
        base, own, indices = parts(materialised(array))
    for axis, index in fixed.items():
        if (behind := own[axis]) is not None:
            indices[behind] = index
    axes = tuple(None if axis is None else own[axis] for axis in axes)
    if axes == tuple(range(base.ndim)):
        return base
    return _view_type(axes)(base, tuple(indices[axis] for axis in sorted(indices)))


def materialised(array: Array) -> Array:
    """The same array, as a value of the IR. TMA can't read one that was a view."""
    if not isinstance(array, View):
        return array
    base, axes, fixed = parts(array)
    made = apply(ChooseAxes(axes), base, *fixed.values())
    made.static_shape, made.static_strides = array.static_shape, array.static_strides
    return made


def _is_zero(index: Any) -> bool:
    return is_number(loosen(index)) and loosen(index) == 0


class Place:
    """An access of an array, in the terms of its base. `sizes` are those of a tiled access."""

    def __init__(self, array: Array, index: Sequence[Tile], sizes: Sequence[int] = ()) -> None:
        # The base has no bounds to check along a new axis, so it serves only for its one element.
        new = [own for own, axis in enumerate(parts(array)[1]) if axis is None]
        if not all(_is_zero(index[own]) and (not sizes or sizes[own] == 1) for own in new):
            array = materialised(array)
        self.base, self._axes, fixed = parts(array)
        self.index = [fixed.get(axis, own) for axis, own in enumerate(self.spread(index))]
        # The array's axes, in the order of the base's. Those of size 1 could go anywhere.
        self.order = tuple(sorted(range(array.ndim), key=lambda own: self._axes[own] or 0))

    def spread(self, items: Sequence[Any]) -> tuple[Any, ...]:
        """From an item for each of the array's axes, one for each of the base's. The rest get 1."""
        by_axis = dict(zip(self._axes, items))
        return tuple(by_axis.get(axis, 1) for axis in range(self.base.ndim))
