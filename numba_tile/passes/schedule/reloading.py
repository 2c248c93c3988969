"""Finds the load that a product's operand is a view of, and repeats it with another depth."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...ir.builder import Builder
from ...ir.program import Call, Statement, Value, is_call
from ...language.core.base import Shape, padded
from ...language.core.memory import Load
from ...language.core.views import Permute, Reshape
from ..operations import UnitMma


class LoadedOperand(NamedTuple):
    load: Call[Load]
    axis: int  # the load's axis that is the product's inner dimension
    views: list[tuple[Value, int]]  # from the load to the operand, each with its own such axis

    def again(self, builder: Builder, depth: int, position: Value) -> tuple[Call[Load], Value]:
        """A load of the tile at `position` among those of that depth, and its operand."""
        access, (array, *index) = self.load.operation, self.load.args
        index[self.axis] = position
        shape, steps = (_with(sizes, self.axis, depth) for sizes in (access.shape, access.steps))
        load = Call(replace(access, shape=shape, steps=steps), [array, *index], self.load.location)
        builder.add(load)
        tile = load.result
        for view, axis in self.views:
            reshape = Reshape(_with(view.shape, axis, depth))
            tile = builder.emit(
                view.operation if isinstance(view.operation, Permute) else reshape, tile
            )
        return load, tile


def depth_axis(product: Call[UnitMma], side: int) -> int:
    return len(product.result.shape) - 1 - side


def loaded_operand(
    product: Call[UnitMma], side: int, readers: Mapping[Value, Sequence[Statement]]
) -> LoadedOperand | None:
    """None unless the load is beside the product, serves nothing else, and has no padded sizes."""
    tile, axis, views = product.args[side], depth_axis(product, side), list[tuple[Value, int]]()
    while len(readers[tile]) == 1 and (source_axis := _axis_in_source(tile, axis)) is not None:
        views.insert(0, (tile, axis))
        tile, axis = tile.sources[0], source_axis
    load = tile.definition
    if not (is_call(load, Load) and len(readers[tile]) == 1 and load.parent is product.parent):
        return None
    is_plain = tile.shape == padded(tile.shape) and load.operation.steps[axis] == tile.shape[axis]
    return LoadedOperand(load, axis, views) if is_plain else None


def depth_slice(builder: Builder, tile: Value, axis: int, part: slice) -> Value:
    with builder.tile_code(tile) as (whole,):
        return builder.value_of(whole[(*[slice(None)] * axis, part)])


def _axis_in_source(view: Value, axis: int) -> int | None:
    """None unless it is a transpose, or a reshape that only adds and removes axes of size 1."""
    if isinstance(view.operation, Permute):
        return view.operation.axes[axis]
    if not isinstance(view.operation, Reshape):
        return None
    ours, theirs = ([a for a, n in enumerate(t.shape) if n > 1] for t in (view, view.sources[0]))
    same = [view.shape[a] for a in ours] == [view.sources[0].shape[a] for a in theirs]
    return dict(zip(ours, theirs)).get(axis) if same else None


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
