"""What the operations on arrays do. An array's handle is a NumPy view of the caller's memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import TileExecutionError, TileValueError
from ..language.core.base import Shape, TileSpec
from ..language.core.elementwise import Elementwise
from ..language.core.memory import (
    Access,
    Atomic,
    ChooseAxes,
    Extent,
    FlatArray,
    Gather,
    IndexedAccess,
    Load,
    Scatter,
    SliceArray,
    StepArray,
    Store,
    Stride,
    TiledAccess,
)
from ..language.dtypes import DType
from ..language.lists import ListItem, ListLength
from ..language.modes import PaddingMode
from .meanings import Arrays, evaluate

Slices = tuple[slice, ...]

_ATOMIC_ROWS = {"min": "minimum", "max": "maximum"}


@evaluate.register
def _extent(operation: Extent, specs: list[Any], values: Arrays) -> int:
    return values[0].shape[operation.axis]


@evaluate.register
def _stride(operation: Stride, specs: list[Any], values: Arrays) -> int:
    return values[0].strides[operation.axis] // values[0].itemsize


@evaluate.register
def _slice(operation: SliceArray, specs: list[Any], values: Arrays) -> np.ndarray:
    array = values[0]
    for axis, bounds in operation.bounds(values).items():
        start, length = map(int, bounds)
        if not 0 <= start <= start + length <= array.shape[axis]:
            raise TileExecutionError(
                f"Out of bounds: the slice {start}:{start + length} along axis {axis}"
                f" of an array of shape {array.shape}"
            )
        array = array[(slice(None),) * axis + (slice(start, start + length),)]
    return array


@evaluate.register
def _step(operation: StepArray, specs: list[Any], values: Arrays) -> np.ndarray:
    return values[0][(slice(None),) * operation.axis + (slice(None, None, operation.step),)]


@evaluate.register
def _choose_axes(operation: ChooseAxes, specs: list[Any], values: Arrays) -> np.ndarray:
    fixed, axes = operation.fixed(values), operation.axes
    array = values[0].transpose(*fixed, *(axis for axis in axes if axis is not None))
    kept = (None if axis is None else slice(None) for axis in axes)
    return array[(*map(int, fixed.values()), *kept, ...)]


@evaluate.register
def _flat(operation: FlatArray, specs: list[Any], values: Arrays) -> np.ndarray:
    """The memory from the array's first element to the one at its highest address."""
    (array,) = values
    reach = sum(max((size - 1) * stride, 0) for size, stride in zip(array.shape, array.strides))
    length = reach // array.itemsize + 1 if array.size else 0
    bits = array.view(f"u{array.itemsize}")
    return np.lib.stride_tricks.as_strided(bits, (length,), (array.itemsize,)).view(array.dtype)


@evaluate.register
def _list_length(operation: ListLength, specs: list[Any], values: Arrays) -> int:
    return len(values[0])


@evaluate.register
def _list_item(operation: ListItem, specs: list[Any], values: Arrays) -> np.ndarray:
    arrays, index = values
    if not 0 <= index < len(arrays):
        raise TileExecutionError(f"Out of bounds: item {index} of a list of {len(arrays)} arrays")
    return arrays[int(index)]


def _out_of_bounds(index: Sequence[Any], array: np.ndarray) -> TileExecutionError:
    return TileExecutionError(
        f"Out of bounds: an unchecked access to index {tuple(map(int, index))}"
        f" of an array of shape {array.shape}"
    )


def _writable(array: np.ndarray) -> np.ndarray:
    if not array.flags.writeable:
        raise TileValueError("The kernel writes to an array that is read-only")
    return array


def _overlap(
    operation: TiledAccess, array: np.ndarray, index: Arrays, shape: Shape
) -> tuple[Slices, Slices]:
    """What the tile and the array have in common: in the array's terms, and in the tile's."""
    corner = [int(position) * step for position, step in zip(index, operation.steps)]
    if not operation.check_bounds:
        for element in (corner, [start + size - 1 for start, size in zip(corner, shape)]):
            if not all(0 <= position < extent for position, extent in zip(element, array.shape)):
                raise _out_of_bounds(element, array)
    # NumPy cuts each slice off at the end of what it indexes.
    in_array = (slice(max(start, 0), max(start + size, 0)) for start, size in zip(corner, shape))
    in_tile = (
        slice(max(-start, 0), max(end - start, 0)) for start, end in zip(corner, array.shape)
    )
    return tuple(in_array), tuple(in_tile)


def _poisoned(operation: Access, padding: np.ndarray) -> np.ndarray:
    if operation.poison:
        padding.reshape(-1).view(np.uint8).fill(operation.poison)
    return padding


def _extended(mode: PaddingMode, index: Any, step: int, size: int, extent: int) -> np.ndarray:
    """The index in the array of each element along an axis of the tile."""
    corner, last = int(index) * step, extent - 1
    if mode is PaddingMode.EDGE:
        return np.clip(max(-size, min(corner, last)) + np.arange(size), 0, last)
    period = extent if mode is PaddingMode.WRAP else max(2 * last, 1)
    indices = (corner % period + np.arange(size)) % period
    return indices if mode is PaddingMode.WRAP else np.minimum(indices, period - indices)


@evaluate.register
def _load(operation: Load, specs: list[Any], values: Arrays) -> np.ndarray:
    array, *index = values
    if operation.extension and array.size:
        axes = zip(index, operation.steps, operation.shape, array.shape)
        return np.array(array[np.ix_(*(_extended(operation.extension, *axis) for axis in axes))])
    in_array, in_tile = _overlap(operation, array, index, operation.shape)
    tile = _poisoned(operation, np.full(operation.shape, operation.padding.value))
    tile[in_tile] = array[in_array]
    return tile


@evaluate.register
def _store(operation: Store, specs: list[Any], values: Arrays) -> None:
    array, *index, tile = values
    in_array, in_tile = _overlap(operation, array, index, tile.shape)
    _writable(array)[in_array] = tile[in_tile]


def _active(operation: IndexedAccess, operands: Arrays) -> tuple[Any, Any, Arrays, np.ndarray]:
    """The array, the indices that the mask allows, the values, and the mask."""
    array, indices, values, mask = operation.split(operands)
    mask = np.ones(values[0].shape, bool) if mask is None else mask
    chosen = [index[mask] for index in indices]
    for index, extent in zip(chosen, array.shape):
        for position in np.flatnonzero((index < 0) | (index >= extent))[:1]:
            raise _out_of_bounds([index[position] for index in chosen], array)
    # A leading axis of one element lets an array with no axes be indexed like the rest.
    return array[None], (np.zeros(np.count_nonzero(mask), int), *chosen), list(values), mask


@evaluate.register
def _gather(operation: Gather, specs: list[Any], operands: Arrays) -> np.ndarray:
    array, indices, (padding,), mask = _active(operation, operands)
    tile = _poisoned(operation, padding.copy())
    tile[mask] = array[indices]
    return tile


@evaluate.register
def _scatter(operation: Scatter, specs: list[Any], operands: Arrays) -> None:
    array, indices, (tile,), mask = _active(operation, operands)
    _writable(array)[indices] = tile[mask]


@evaluate.register
def _atomic(operation: Atomic, specs: list[Any], operands: Arrays) -> np.ndarray:
    """Applies the updates in rounds, since NumPy can update each element only once in a step."""
    array, indices, values, mask = _active(operation, operands)
    places = np.ravel_multi_index(indices, array.shape) if array.size else indices[0]
    updates = [value[mask] for value in values]
    old, remaining = updates[0].copy(), np.arange(len(places))
    while len(remaining):
        _, firsts = np.unique(places[remaining], return_index=True)
        now, remaining = remaining[firsts], np.delete(remaining, firsts)
        where = tuple(index[now] for index in indices)
        old[now] = array[where]
        _writable(array)[where] = _updated(
            operation.function, specs[0].dtype, old[now], *(update[now] for update in updates)
        )
    tile = values[0].copy()
    tile[mask] = old
    return tile


def _updated(function: str, dtype: DType, old: np.ndarray, *values: np.ndarray) -> np.ndarray:
    if function == "exch":
        return values[0]
    if function == "cas":
        bits = f"u{dtype.itemsize}"
        return np.where(old.view(bits) == values[0].view(bits), values[1], old)
    if function in _ATOMIC_ROWS and dtype.is_float:
        beats = np.greater if function == "max" else np.less
        wins = beats(_total_order(values[0]), _total_order(old)) & ~np.isnan(values[0])
        return np.where(wins, values[0], old)
    row = Elementwise(_ATOMIC_ROWS.get(function, function))
    return row.evaluate([TileSpec(dtype)] * 2, [old, *values])


def _total_order(floats: np.ndarray) -> np.ndarray:
    """Integers that compare as the floats do in IEEE 754's total order, zeros and NaNs included."""
    bits = floats.view(f"i{floats.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
