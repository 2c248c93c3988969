"""Folds an addition to a few elements into the addition of a whole tile that holds them.

A cross-entropy loads a row of logits, and then the label's logit again. Added one after the other,
their cotangents would need a barrier between them. Worse, `chance` would be rounded to the
gradient's dtype before 1 is taken from it, which leaves nothing of a chance of 0.999 in bfloat16.

    add_to_tile(g, row, %chances)           add_to_tile(g, row, %chances + select(%is_label, -1, 0))
    add_to_tile(g, label, -1)       ->      if the label was not in that tile:
                                                add_to_tile(g, label, -1)

Whether a tile holds an element is found at run time. There may be several whole tiles, in loops or
not, and one element for each of their rows. The elements may be added under a condition, as for a
label that is ignored. Nothing is folded into an atomic addition.
"""

import functools
import itertools
import operator
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ....ir.builder import Builder, building_before, insert_after, tile_of
from ....ir.program import Call, If, Program, Region, Statement, Value, is_call
from ....ir.queries import backward_slice, enclosing, nest_around
from ....language import reductions
from ....language.arithmetic import where
from ....language.casts import as_tile, cast
from ....language.core.base import TileSpec
from ....language.core.memory import Access, IndexedAccess, TiledAccess
from ....language.creation import positions
from ....language.dtypes import int32, int64
from ....language.machine import apply
from ....language.shapes import broadcast, reshape
from ....language.values import Tile
from ..additions import additions_in, any_is_extended, cotangent_of, tile_position
from ..analysis.ownership import Ownership, ownership
from ..arrays import by_family, elements_of
from ..building import Copier, only_if, operand_of
from ..operations import AddToElements, AddToTile
from .sinking import pinned_in, take_out_of, thread_through


def absorb_small_additions(program: Program, grid_axes: Collection[int]) -> set[Call[Access]]:
    """Returns the additions that it makes for the elements which no whole tile holds."""
    leftovers = set()
    for additions in by_family(additions_in(program)).values():
        largest = max(additions, key=lambda call: cotangent_of(call).size)
        small = [call for call in additions if _can_be_absorbed(call, largest)]
        if not small or any_is_extended(additions):
            continue
        if ownership(additions, grid_axes) is Ownership.BY_ACCESS:
            for addition in small:
                wholes = [c for c in additions if c not in small and _can_be_absorbed(addition, c)]
                leftovers |= _absorb(_out_of_branches(addition, largest), wholes)
    return leftovers


def _can_be_absorbed(small: Call[Access], whole: Call[Access]) -> bool:
    """Whether it is one element of the same array, or one for each row of `whole`."""
    size, shape = cotangent_of(small).size, cotangent_of(whole).shape
    if small.args[0] is not whole.args[0] or size >= cotangent_of(whole).size:
        return False
    is_one_for_each_row = size * shape[-1] == cotangent_of(whole).size
    return size == 1 or (is_one_for_each_row and isinstance(small.operation, IndexedAccess))


def _out_of_branches(small: Call[Access], whole: Call[Access]) -> Call[Access]:
    """Turns the branches that are around `small`, and not around `whole`, into a mask."""
    regions = enclosing(whole.parent)
    nest = list(itertools.dropwhile(lambda each: _encloses(each, regions), nest_around(small)))
    branch, tile = nest[0], cotangent_of(small)
    are_branches = len(nest) > 1 and all(isinstance(each, If) for each in nest[:-1])
    if not (are_branches and branch.parent in regions):
        return small
    if not all(isinstance(value.spec, TileSpec) for value in pinned_in(small, branch)):
        return small
    builder, operands, is_reached = take_out_of(small, branch)
    with builder.tile_code():
        access, (array, *index, _) = small.operation, list(map(operand_of, operands))
        if isinstance(access, IndexedAccess):
            _, indices, (cotangent,), mask = access.split(list(map(operand_of, operands)))
        else:
            assert isinstance(access, TiledAccess)
            indices, mask = elements_of(access, array, index, tile.shape)
            cotangent = tile_of(operands[-1])
        mask = broadcast(is_reached if mask is None else mask & is_reached, tile.shape)
        apply(AddToElements(rank=len(indices), masked=True), array, *indices, cotangent, mask)
    *_, masked = statements = builder.region.take_all()
    insert_after(branch, *statements)
    assert is_call(masked, Access)
    return masked


def _encloses(statement: Statement, regions: list[Region]) -> bool:
    return any(region.owner is statement for region in regions)


def _absorb(small: Call[Access], wholes: list[Call[Access]]) -> set[Call[Access]]:
    """Offers the elements to each of `wholes` that they can be computed before, in turn."""
    # What a loop or a branch leaves over is known only after it, so only its last is offered any.
    nests = list(
        {nest[0]: nest for c in wholes if (nest := _nest_if_early_enough(small, c))}.values()
    )
    if not nests:
        return set()
    first, later = nests[0][0], _rest_of_region(nests[0][0])
    with building_before(first) as builder, builder.tile_code():
        copier, is_early = Copier(builder), lambda value: value.definition not in later
        operands = [operand_of(copier.recompute(arg, is_early)) for arg in small.args]
        indices, cotangent, mask = _elements(small.operation, operands)
        wanted = [builder.value_of(mask)]
    for nest in nests:
        wanted = thread_through(
            nest, wanted, functools.partial(_take, nest[-1], indices, cotangent)
        )
    small.remove()
    return {_add_afterwards(nests[-1][0], small, operands, tile_of(wanted[0]))}


def _rest_of_region(statement: Statement) -> set[Statement]:
    """It, and those that follow it in its region."""
    statements = statement.parent.statements
    return set(statements[statements.index(statement) :])


def _nest_if_early_enough(small: Call[Access], whole: Call[Access]) -> list[Statement]:
    """The statements from `small`'s region down to `whole`, if `small` can be computed before them.

    Otherwise it is empty.
    """
    nest = list(
        itertools.dropwhile(lambda each: each.parent is not small.parent, nest_around(whole))
    )
    later = _rest_of_region(nest[0]) if nest else set()
    needed = backward_slice(small.args, through=lambda value: value.definition in later)
    can_move = all(
        v.operation and v.operation.can_speculate for v in needed if v.definition in later
    )
    return nest if can_move else []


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
    whole: Any, indices: list[Tile], cotangent: Tile, builder: Builder, state: Sequence[Tile]
) -> list[Tile]:
    """Adds to `whole` the wanted elements that it holds. Gives those that are still wanted."""
    tile, (wanted,) = tile_of(cotangent_of(whole)), state
    per_row = (*tile.shape[:-1], 1) if cotangent.spec.size > 1 else ()
    find = _find_in_tile if isinstance(whole.operation, AddToTile) else _find_among_elements
    is_held, is_here = find(whole, [reshape(index, per_row) for index in indices])
    term = where(is_held & reshape(wanted, per_row), reshape(cotangent, per_row), 0)
    whole.args[tile_position(whole)] = builder.value_of(where(is_here, tile + term, tile))
    return [wanted & ~reshape(is_held, wanted.shape)]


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
) -> Call[Access]:
    builder, access = Builder(location=small.location), small.operation
    with builder.tile_code():
        is_any: Value = builder.value_of(reductions.max(wanted))
    with only_if(builder, tile_of(is_any)):
        if isinstance(access, IndexedAccess):
            array, indices, tiles, _ = access.split(operands)
            apply(replace(access, masked=True), array, *indices, *tiles, wanted)
        else:
            apply(access, *operands)
        leftover = builder.region.statements[-1]
    insert_after(statement, *builder.region.take_all())
    assert is_call(leftover, Access)
    return leftover
