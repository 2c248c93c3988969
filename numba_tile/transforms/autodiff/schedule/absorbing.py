"""Folds an addition to a few elements into the addition of a whole tile that holds them.

A cross-entropy loads a row of logits, and then the label's logit again. Added one after the other,
their cotangents would need a barrier between them. Worse, `chance` would be rounded to the
gradient's dtype before 1 is taken from it, which leaves nothing of a chance of 0.999 in bfloat16.

    add_to_tile(g, row, %chances)           add_to_tile(g, row, %chances + select(%is_label, -1, 0))
    add_to_tile(g, label, -1)       ->      if the label was not in that tile:
                                                add_to_tile(g, label, -1)

Whether the tile holds an element is found at run time. The whole tile may be added in a loop, and
there may be one element for each of its rows. Nothing is folded into an atomic addition.
"""

import functools
import operator
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ....ir.builder import Builder, building_before, insert_after, tile_of
from ....ir.program import Call, Program, Statement, Value
from ....ir.queries import backward_slice
from ....language import reductions
from ....language.arithmetic import where
from ....language.casts import as_tile, cast
from ....language.core.memory import Access, IndexedAccess, TiledAccess
from ....language.creation import positions
from ....language.dtypes import int32, int64
from ....language.machine import apply
from ....language.shapes import broadcast, reshape
from ....language.values import Tile
from ..additions import additions_in, any_is_extended, cotangent_of, tile_position
from ..analysis.ownership import Ownership, ownership
from ..arrays import by_family
from ..building import Copier, only_if, operand_of
from ..operations import AddToTile
from .sinking import nest_around, thread_through


def absorb_small_additions(program: Program, grid_axes: Collection[int]) -> None:
    for additions in by_family(additions_in(program)).values():
        whole = max(additions, key=lambda call: cotangent_of(call).size)
        small = [call for call in additions if _can_be_absorbed(call, whole)]
        if not small or any_is_extended(additions):
            continue
        if ownership(additions, grid_axes) is Ownership.BY_ACCESS:
            for addition in small:
                _absorb(addition, whole)


def _can_be_absorbed(small: Call[Access], whole: Call[Access]) -> bool:
    """Whether it is one element of the same array, or one for each row of `whole`."""
    size, shape = cotangent_of(small).size, cotangent_of(whole).shape
    if small.args[0] is not whole.args[0] or size >= cotangent_of(whole).size:
        return False
    is_one_for_each_row = size * shape[-1] == cotangent_of(whole).size
    return size == 1 or (is_one_for_each_row and isinstance(small.operation, IndexedAccess))


def _absorb(small: Call[Access], whole: Call[Access]) -> None:
    """Does nothing unless `small` can be computed before the statement that has `whole` in it."""
    nest, statements = nest_around(whole), small.parent.statements
    if not (outer := next((each for each in nest if each.parent is small.parent), None)):
        return
    later = set(statements[statements.index(outer) :])
    needed = backward_slice(small.args, through=lambda value: value.definition in later)
    if not all(v.operation and v.operation.can_speculate for v in needed if v.definition in later):
        return
    with building_before(outer) as builder, builder.tile_code():
        copier, is_early = Copier(builder), lambda value: value.definition not in later
        operands = [operand_of(copier.recompute(arg, is_early)) for arg in small.args]
        indices, cotangent, wanted = _elements(small.operation, operands)
        initial = [builder.value_of(wanted)]

    def take_elements(builder: Builder, state: Sequence[Tile]) -> list[Tile]:
        return [_take(builder, whole, indices, cotangent, state[0])]

    (left_over,) = thread_through(nest[nest.index(outer) :], initial, take_elements)
    small.remove()
    _add_afterwards(outer, small, operands, tile_of(left_over))


def _elements(access: Access, operands: list[Tile]) -> tuple[list[Tile], Tile, Tile]:
    """The position of each element in the array, its cotangent, and whether it is to be added."""
    if isinstance(access, TiledAccess):
        _, *index, tile = operands
        indices: Sequence[Tile] = [cast(i, int64) * step for i, step in zip(index, access.steps)]
        mask = None
    else:
        assert isinstance(access, IndexedAccess)
        _, indices, (tile,), mask = access.split(operands)
    wanted = broadcast(as_tile(True), tile.shape) if mask is None else mask
    return [cast(index, int64) for index in indices], tile, wanted


def _take(
    builder: Builder, whole: Call[Access], indices: list[Tile], cotangent: Tile, wanted: Tile
) -> Tile:
    """Adds to `whole` the wanted elements that it holds. Gives those that are still wanted."""
    tile = tile_of(cotangent_of(whole))
    per_row = (*tile.shape[:-1], 1) if cotangent.spec.size > 1 else ()
    find = _find_in_tile if isinstance(whole.operation, AddToTile) else _find_among_elements
    is_held, is_here = find(whole, [reshape(index, per_row) for index in indices])
    term = where(is_held & reshape(wanted, per_row), reshape(cotangent, per_row), 0)
    whole.args[tile_position(whole)] = builder.value_of(where(is_here, tile + term, tile))
    still_wanted: Tile = wanted & ~reshape(is_held, wanted.shape)
    return still_wanted


def _find_in_tile(whole: Call[Any], indices: list[Tile]) -> tuple[Tile, Tile]:
    """Whether `whole` holds each of the elements and, if it does, which lanes those are."""
    shape, holds, matches = cotangent_of(whole).shape, [], []
    for axis, (index, size) in enumerate(zip(indices, shape)):
        offset = index - cast(tile_of(whole.args[1 + axis]), int64) * whole.operation.steps[axis]
        if index.shape and index.shape[axis] > 1:
            holds.append(offset == positions(index.shape, axis))
            continue
        holds.append((offset >= 0) & (offset < size))
        if size > 1:
            matches.append(positions(shape, axis) == cast(offset, int32))
    return _all(holds), _all(matches)


def _find_among_elements(whole: Call[Any], indices: list[Tile]) -> tuple[Tile, Tile]:
    """The same for the transpose of a gather, whose lanes may be anywhere."""
    parts = whole.operation.split(list(map(operand_of, whole.args)))
    is_here = _all([*map(operator.eq, parts.indices, indices), *parts.masks])
    if indices[0].shape:
        return reductions.max(is_here, -1, keepdims=True), is_here
    return reductions.max(is_here), is_here


def _all(conditions: list[Tile]) -> Tile:
    return functools.reduce(operator.and_, conditions)


def _add_afterwards(
    statement: Statement, small: Call[Access], operands: list[Tile], wanted: Tile
) -> None:
    builder, access = Builder(location=small.location), small.operation
    with builder.tile_code():
        is_any: Value = builder.value_of(reductions.max(wanted))
    with only_if(builder, tile_of(is_any)):
        if isinstance(access, IndexedAccess):
            array, indices, tiles, _ = access.split(operands)
            apply(replace(access, masked=True), array, *indices, *tiles, wanted)
        else:
            apply(access, *operands)
    insert_after(statement, *builder.region.take_all())
