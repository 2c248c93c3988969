"""The transpose of each linear operation.

A rule takes the operation, the cotangent of its result and its operands. It gives the cotangent of
each operand, from the first on, or None. An operand that is a tangent comes as a `Linear`.
"""

import math
from collections.abc import Callable
from typing import Any

from ....ir.rules import RuleTable
from ....language.arithmetic import maximum, minimum, where
from ....language.casts import as_tile, cast
from ....language.core.base import Shape
from ....language.core.collective import Field, Mma, Reduce, Scan
from ....language.core.elementwise import Elementwise, Select
from ....language.core.memory import Atomic, Gather, Load, Scatter, Store
from ....language.core.numbers import Cast, Literal
from ....language.core.rows import TakeAlong
from ....language.core.tally import MOST_BINS, Tally
from ....language.core.views import Broadcast, Flip, Permute, Pick, Reshape, Resize
from ....language.creation import positions, zeros
from ....language.dtypes import float64
from ....language.machine import apply
from ....language.pieces import Concatenate, cat
from ....language.reductions import cumsum, sum
from ....language.shapes import Repack, broadcast, permute, pick, reshape, transpose
from ....language.slicing import Extract, Slice, choose_piece, interleave, take
from ....language.values import Tile
from ..building import wide, widened, zeros_for
from ..operations import (
    AddToElements,
    AddToTile,
    ContestedStore,
    CotangentProduct,
    Pad,
    RuleTangent,
)
from .claims import claim, elect
from .combiners import Recurrence, RowsTangent, previous

TRANSPOSES = RuleTable[Callable[[Any, Any, list[Any]], list[Any]]]("transpose", __name__)

_MOST_JOINED_PIECES = 4


class Linear(Tile):
    """A tangent, of which the backward kernel has only the type."""


@TRANSPOSES.register(Elementwise)
def _arithmetic(operation: Elementwise, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    if operation.function in ("add", "negative"):
        return [cotangent, cotangent] if operation.function == "add" else [-cotangent]
    return [None, apply(operation, operands[0], cotangent)]  # The slope comes first.


@TRANSPOSES.register(Select)
def _select(operation: Select, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    return [None, where(operands[0], cotangent, 0), where(operands[0], 0, cotangent)]


@TRANSPOSES.register(Cast)
def _cast(operation: Cast, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    return [cast(cotangent, wide(operands[0].dtype))]


@TRANSPOSES.register(Reshape, Repack)
def _reshape(operation: Any, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    return [reshape(cotangent, operands[0].shape)]


@TRANSPOSES.register(Resize, Flip)
def _undo(operation: Any, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    return [
        apply(operation if isinstance(operation, Flip) else Resize(operands[0].shape), cotangent)
    ]


@TRANSPOSES.register(Permute)
def _permute(operation: Permute, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    return [permute(cotangent, tuple(map(operation.axes.index, range(cotangent.ndim))))]


@TRANSPOSES.register(Broadcast)
def _broadcast(operation: Broadcast, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    shape = operands[0].shape
    aligned = (1,) * (cotangent.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(aligned) if size != cotangent.shape[axis])
    return [reshape(sum(cotangent, axes, keepdims=True), shape)]


@TRANSPOSES.register(Field, RuleTangent)
def _field(operation: Any, cotangent: Tile, operands: list[Any]) -> list[Any]:
    """The cotangent of a bundle is a dict, by the number of the field."""
    return [{operation.index: cotangent}]


@TRANSPOSES.register(Reduce)
def _sum(operation: Reduce, cotangents: dict[int, Tile], operands: list[Tile]) -> list[Any]:
    return [broadcast(cotangents[0], operands[0].shape)]


@TRANSPOSES.register(Scan)
def _cumsum(operation: Scan, cotangents: dict[int, Tile], operands: list[Tile]) -> list[Any]:
    return [cumsum(cotangents[0], operation.axis, reverse=not operation.reverse)]


@TRANSPOSES.register(Recurrence)
def _recurrence(
    operation: Recurrence, cotangents: dict[int, Tile], operands: list[Tile]
) -> list[Any]:
    axis, reverse, n = operation.axis, not operation.reverse, operation.size
    matrix = [previous(operands[j * n + i], axis, reverse) for i in range(n) for j in range(n)]
    terms = [cotangents[i] if i in cotangents else zeros_for(operands[0]) for i in range(n)]
    solved = apply(Recurrence(axis, reverse, n), *matrix, *terms)
    return [*[None] * n * n, *(apply(Field(i), solved) for i in range(n))]


@TRANSPOSES.register(RowsTangent)
def _rows(operation: RowsTangent, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    *primal, _ = operands
    return [*[None] * len(primal), operation.transposed(primal, cotangent)]


@TRANSPOSES.register(Mma)
def _product(operation: Mma, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    left, right, _ = operands
    rounded = cast(cotangent, left.dtype)
    if isinstance(left, Linear):
        found = apply(CotangentProduct(1), rounded, transpose(right, -1, -2), zeros_for(left))
        return [found, None, cotangent]
    if isinstance(right, Linear):
        found = apply(CotangentProduct(0), transpose(left, -1, -2), rounded, zeros_for(right))
        return [None, found, cotangent]
    return [None, None, cotangent]


@TRANSPOSES.register(Concatenate)
def _concatenate(operation: Concatenate, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    starts = operation.starts([tile.shape for tile in operands])
    return [
        take(
            cotangent,
            [
                range(*bounds) if axis == operation.axis else range(size)
                for axis, size in enumerate(cotangent.shape)
            ],
        )
        for bounds in zip(starts, starts[1:])
    ]


@TRANSPOSES.register(Slice)
def _slice(operation: Slice, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    """Pads the cotangent with zeros, in the cheapest way that the slice allows."""
    shape, starts, piece = operands[0].shape, operation.starts, operation.shape
    is_dense = set(operation.steps) == {1}
    is_piece = all(
        n % size == at % size == 0 <= at < n for n, size, at in zip(shape, piece, starts)
    )
    if is_dense and is_piece:
        return [_placed(cotangent, [start // size for start, size in zip(starts, piece)], shape)]
    if is_dense and cotangent.spec.size > 1:
        return [apply(Pad(starts, shape), cotangent)]
    indices, is_taken = [], as_tile(True)
    for axis, (start, step, size) in enumerate(zip(starts, operation.steps, piece)):
        offset = positions(shape, axis) - start
        indices.append(minimum(maximum(offset // step, 0), size - 1))
        is_taken &= indices[-1] * step == offset
    return [where(is_taken, pick(cotangent, indices, shape), 0)]


def _placed(piece: Tile, index: list[Any], shape: Shape) -> Tile:
    """A tile of zeros with `piece` at `index`, as `insert` would make it."""
    counts = [size // part for size, part in zip(shape, piece.shape)]
    if math.prod(counts) > _MOST_JOINED_PIECES or not all(isinstance(i, int) for i in index):
        pieces, chosen = choose_piece(zeros(shape, piece.dtype), index, piece.shape)
        spread = reshape(piece, interleave((1,) * len(shape), piece.shape))
        return reshape(where(chosen, spread, pieces), shape)
    for axis, (count, place) in enumerate(zip(counts, index)):
        piece = cat(tuple(piece if i == place else zeros_for(piece) for i in range(count)), axis)
    return piece


@TRANSPOSES.register(Extract)
def _extract(operation: Extract, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    return [_placed(cotangent, operands[1:], operands[0].shape)]


@TRANSPOSES.register(TakeAlong)
def _take_along(operation: TakeAlong, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    return [where(positions(operands[0].shape, operation.axis) == operands[1], cotangent, 0)]


@TRANSPOSES.register(Pick)
def _pick(operation: Pick, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    """Several elements may have picked the same one, so this is a histogram with weights."""
    tile, flat = operands[0], as_tile(0)
    for size, index in zip(tile.shape, operands[1:]):
        flat = flat * size + index
    flat, weights = (reshape(each, (-1,)) for each in (flat, cast(cotangent, float64)))
    sums = tuple(
        cast(
            apply(Tally(min(tile.spec.size - first, MOST_BINS)), flat - first, weights),
            cotangent.dtype,
        )
        for first in range(0, tile.spec.size, MOST_BINS)
    )
    return [reshape(cat(sums, 0), tile.shape)]


@TRANSPOSES.register(Tally)
def _tally(operation: Tally, cotangent: Tile, operands: list[Tile]) -> list[Any]:
    nearest = minimum(maximum(operands[0], 0), operation.bins - 1)
    return [None, where(nearest == operands[0], pick(cotangent, [nearest], nearest.shape), 0)]


@TRANSPOSES.register(Load)
def _load(operation: Load, cotangent: Tile, operands: list[Any]) -> list[Any]:
    options = {
        name: getattr(operation, name) for name in ("check_bounds", "allow_tma", "extension")
    }
    apply(AddToTile(steps=operation.steps, **options), *operands, cotangent)
    return []


@TRANSPOSES.register(Gather)
def _gather(operation: Gather, cotangent: Tile, operands: list[Any]) -> list[Any]:
    parts = operation.split(operands)
    addition = AddToElements(rank=operation.rank, masked=operation.masked)
    apply(addition, parts.array, *parts.indices, cotangent, *parts.masks)
    return []


@TRANSPOSES.register(Store)
def _store(operation: Store, cotangent: None, operands: list[Any]) -> list[Any]:
    gradient, *index, tile = operands
    options: dict[str, Any] = {
        "check_bounds": operation.check_bounds,
        "allow_tma": operation.allow_tma,
    }
    load = Load(steps=operation.steps, shape=tile.shape, padding=Literal(tile.dtype, 0), **options)
    return [*[None] * len(operands[:-1]), widened(apply(load, gradient, *index))]


@TRANSPOSES.register(Scatter, Atomic)
def _scatter(operation: Scatter, cotangent: None, operands: list[Any]) -> list[Any]:
    gradient, indices, (tile,), _ = parts = operation.split(operands)
    gather = Gather(rank=operation.rank, masked=operation.masked)
    found = apply(gather, gradient, *indices, zeros(tile.shape, tile.dtype), *parts.masks)
    return [None, *[None] * len(indices), widened(found)]


@TRANSPOSES.register(ContestedStore)
def _contested(operation: ContestedStore, cotangent: None, operands: list[Any]) -> list[Any]:
    _, copy, mask, *rest = operands
    indices, election = rest[: operation.rank], rest[operation.rank :]
    return [claim(copy, indices, elect(indices, mask, *election) if election else mask)]
