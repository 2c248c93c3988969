"""Operations that move elements to other positions in their tile."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from ..frontend.numba_types import Site
from ..language.core.views import Flip, Pick, Resize
from ..layout.linear import Shape, apply, axis_bits, log2, position_in, span, union
from ..layout.padding import is_padding
from ..layout.registers import Layout
from ..primitives import memory
from ..primitives.assembly import I32
from ..primitives.threads import shuffle_xor
from .builder import TileBuilder
from .elements import blank_words, through_words, unpack
from .moves import through_shared, write_round
from .registry import Operand, Values, lowers


@lowers(Resize)
def lower_resize(builder: TileBuilder, site: Site, tile: Operand) -> Values:
    shape, zero = tile.spec.shape, tile.scalar.type(0)
    if all(new <= old for new, old in zip(site.operation.shape, shape)):
        return tile.values
    return builder.without_padding(tile.values, tile.layout, shape, zero)


@lowers(Flip)
def lower_flip(builder: TileBuilder, site: Site, tile: Operand) -> Values:
    layout, shape, values = site.layout, tile.spec.shape, tile.values
    flipped = apply(axis_bits(shape)[site.operation.axis], site.operation.mask)
    if site.plan:
        across = flipped & union(layout.warps)
        values = through_shared(builder, site.plan, tile, layout, site.scratch, flipped=across)
    values = [values[layout.register_of(index ^ flipped)] for index in layout.indices()]
    lanes = position_in(layout.lanes, flipped)
    return [
        through_words(builder, value, lambda word: shuffle_xor(builder, word, lanes))
        if lanes and not is_padding(shape, index)
        else value
        for index, value in zip(layout.indices(), values)
    ]


def _wanted_indices(
    builder: TileBuilder, layout: Layout, source: Shape, indices: Sequence[Operand]
) -> dict[int, ir.Value]:
    """For each register that is not padding, the index in the source of the element it takes."""
    wanted = {}
    for register, index in enumerate(layout.indices()):
        if is_padding(indices[0].spec.shape, index):
            continue
        wanted[register] = I32(0)
        for bits, along in zip(axis_bits(source), indices):
            # Mapping drops the high bits of an index in the padding, which may be anything.
            part = builder.mapped(along.values[register], bits)
            wanted[register] = builder.or_(wanted[register], part)
    return wanted


@lowers(Pick)
def lower_pick(builder: TileBuilder, site: Site, tile: Operand, *indices: Operand) -> Values:
    """The tile goes to shared memory in order, part by part, and each element fetches its own."""
    dtype, rounds = tile.spec.dtype, union(site.plan.rounds)
    wanted = _wanted_indices(builder, site.layout, tile.spec.shape, indices)
    words = dict.fromkeys(wanted, blank_words(dtype, 1))
    for corner in span(site.plan.rounds):
        if is_padding(tile.spec.shape, corner):
            continue
        shared = write_round(builder, site.plan, tile, site.scratch, corner)
        for register, index in wanted.items():
            here = None
            if rounds:
                here = builder.icmp_unsigned("==", builder.and_(index, I32(rounds)), I32(corner))
            offset = builder.shl(builder.and_(index, I32(~rounds)), I32(log2(dtype.itemsize)))
            address = builder.add(shared.address, offset)
            words[register] = memory.load(
                builder, "shared", address, dtype.itemsize, words[register], here
            )
    found = {register: unpack(builder, word, dtype, 1)[0] for register, word in words.items()}
    return [found.get(register, found[0]) for register in range(site.layout.register_count)]
