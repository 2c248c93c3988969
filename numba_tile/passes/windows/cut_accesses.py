"""Loads the pieces of a tile that is only cut up, and stores those of one that is only joined.

Halves of 96 columns are not aligned, so slicing or joining them would move elements between
threads. Global memory can do that for nothing, as long as no element is read twice and each piece
keeps its vectors. Slices that overlap are left to `share.py`.

    %1 = load(x, %i, steps=(96), shape=(96))        %2 = load(x, 2 * %i, steps=(48), shape=(48))
    %2 = slice(%1, starts=(0), shape=(48))    ->    %3 = load(x, 2 * %i + 1, steps=(48), shape=(48))
    %3 = slice(%1, starts=(48), shape=(48))
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...ir.builder import Builder, building_before
from ...ir.program import Call, Program, Statement, Value, is_call
from ...ir.queries import users
from ...ir.rewriting import replace_uses
from ...language.casts import cast
from ...language.core.base import Shape
from ...language.core.memory import Load, Store, TiledAccess
from ...language.core.numbers import Cast, Literal
from ...language.core.views import Reshape
from ...language.dtypes import int32, int64
from ...language.modes import MemoryOrder
from ...language.pieces import Concatenate
from ...language.slicing import Slice
from ...transforms.simplify import simplify
from ..analysis.coalescing import SECTOR_BYTES, axes_by_nearness, footprint, shape_of
from ..analysis.facts import Facts, find_facts
from ..plan import Plan
from .tracing import Trace, is_aligned, kept_axes, trace

Users = dict[Value, list[Statement]]


class Piece(NamedTuple):
    """A part of an access's tile, in the axes of its array."""

    starts: Shape
    shape: Shape


def cut_accesses(program: Program, plan: Plan) -> None:
    if all(map(is_aligned, [*program.calls_of(Slice), *program.calls_of(Concatenate)])):
        return
    readers, facts = users(program), find_facts(program, plan.traits)
    replacements: dict[Value, Value] = {}
    for call in program.calls():
        if is_call(call, Load):
            replacements |= _cut_load(call, readers, facts)
        elif is_call(call, Store):
            _cut_store(call, readers, facts)
    replace_uses(program.walk(), replacements)
    simplify(program)


def _cut_load(load: Call[Load], readers: Users, facts: Facts) -> dict[Value, Value]:
    slices = only_slices(load.result, readers)
    traces = [trace(call, readers) for call in slices]
    pieces = [piece for each in traces if (piece := _piece_of(load.result, each))]
    reads_once = sum(math.prod(piece.shape) for piece in pieces) <= load.result.size
    if all(map(is_aligned, slices)) or len(pieces) < len(slices) or not reads_once:
        return {}
    if not (steps := _finer_steps(load, pieces, facts)):
        return {}
    replacements = {}
    with building_before(load) as builder:
        for found, piece in zip(traces, pieces):
            operation = replace(load.operation, steps=steps, shape=piece.shape)
            tile = builder.emit(operation, load.args[0], *_index(builder, load, piece, steps))
            for function in (Reshape(found.call.result.shape), *found.functions):
                tile = builder.emit(function, tile)
            replacements[found.call.result] = tile
    return replacements


def only_slices(tile: Value, readers: Users) -> list[Call[Slice]]:
    """The slices of a tile and of its casts and reshapes. Empty if anything else uses those."""
    slices, waiting = [], list(readers[tile])
    while waiting:
        if is_call(user := waiting.pop(0), Slice):
            slices.append(user)
        elif is_call(user, Cast) or is_call(user, Reshape):
            waiting += readers[user.result]
        else:
            return []
    return slices


def _piece_of(tile: Value, found: Trace) -> Piece | None:
    sizes = [(hop, size) for hop, size in zip(found.hops, found.call.result.shape) if size > 1]
    if found.tile is not tile or any(hop.step != 1 for hop, _ in sizes):
        return None
    by_axis = {hop.axis: size for hop, size in sizes}
    return Piece(tuple(found.starts), tuple(by_axis.get(a, 1) for a in range(len(tile.shape))))


def _cut_store(store: Call[Store], readers: Users, facts: Facts) -> None:
    tile, casts = store.args[-1], []
    while isinstance(tile.operation, Cast | Reshape) and len(readers[tile]) == 1:
        casts += [tile.operation] * isinstance(tile.operation, Cast)
        (tile,) = tile.sources
    joined, shape = tile.definition, store.args[-1].shape
    if not is_call(joined, Concatenate) or is_aligned(joined) or len(readers[tile]) > 1:
        return
    if not (hops := kept_axes(tile.shape, shape)):
        return
    axis, pieces = hops[joined.operation.axis].axis, []
    edges = joined.operation.starts([part.shape for part in joined.args])
    for start, stop in zip(edges, edges[1:]):
        starts = tuple(start * (other == axis) for other in range(len(shape)))
        pieces.append(Piece(starts, (*shape[:axis], stop - start, *shape[axis + 1 :])))
    if not (steps := _finer_steps(store, pieces, facts)):
        return
    with building_before(store) as builder:
        for part, piece in zip(joined.args, pieces):
            for function in (*reversed(casts), Reshape(piece.shape)):
                part = builder.emit(function, part)
            index = _index(builder, store, piece, steps)
            builder.emit(replace(store.operation, steps=steps), store.args[0], *index, part)
    store.remove()


def _finer_steps(call: Call[TiledAccess], pieces: Sequence[Piece], facts: Facts) -> Shape | None:
    """Steps of which every piece's corner is a multiple. None if the pieces would move slowly."""
    access, shape, memory = call.operation, shape_of(call), footprint(call, facts)
    steps = tuple(
        math.gcd(step, *(piece.starts[axis] for piece in pieces))
        for axis, step in enumerate(access.steps)
    )
    inner = axes_by_nearness(facts.array(call.args[0]).traits, shape)[0]
    least = min(shape[inner], SECTOR_BYTES // memory.itemsize)
    fills_sectors = all(piece.shape[inner] >= least for piece in pieces)
    keeps_vectors = steps[inner] % (1 << memory.aligned) == 0
    # In 64 bits, the multiple of a 32-bit index can't overflow.
    is_narrow = all(index.dtype is int32 for index in call.args[1 : 1 + len(shape)])
    is_plain = access.order is MemoryOrder.WEAK and is_narrow
    return steps if is_plain and fills_sectors and keeps_vectors else None


def _index(builder: Builder, call: Call[TiledAccess], piece: Piece, steps: Shape) -> list[Any]:
    index = list(call.args[1 : 1 + len(steps)])
    for axis, (old, new) in enumerate(zip(call.operation.steps, steps)):
        if (old, piece.starts[axis]) == (new, 0):
            continue
        given = index[axis].operation
        is_zero = isinstance(given, Literal) and not given.bits
        with builder.tile_code(index[axis]) as (position,):
            first = 0 if is_zero else cast(position, int64) * (old // new)
            index[axis] = builder.value_of(first + piece.starts[axis] // new)
    return index
