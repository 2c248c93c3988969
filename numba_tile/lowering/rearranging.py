"""Operations that move elements to other positions in their tile."""

from __future__ import annotations

from ..frontend.numba_types import Site
from ..language.core.views import Flip, Pick, Resize
from ..layout.linear import apply, axis_bits, log2, position_in, span, union
from ..layout.padding import is_padding
from ..primitives import memory
from ..primitives.assembly import I32
from ..primitives.threads import shuffle_xor
from .builder import TileBuilder
from .elements import blank_words, through_words, unpack
from .moves import through_shared
from .registry import Operand, Values, lowers
from .shared_access import SharedTile, part_of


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


@lowers(Pick)
def lower_pick(builder: TileBuilder, site: Site, tile: Operand, *indices: Operand) -> Values:
    """The tile goes to shared memory in order, part by part, and each element fetches its own."""
    dtype, plan, shape = tile.spec.dtype, site.plan, indices[0].spec.shape
    wanted = {}
    for register, index in enumerate(site.layout.indices()):
        if not is_padding(shape, index):
            wanted[register] = I32(0)
            for bits, along in zip(axis_bits(tile.spec.shape), indices):
                # Mapping drops the high bits of an index in the padding, which may be anything.
                wanted[register] = builder.or_(
                    wanted[register], builder.mapped(along.values[register], bits)
                )
    words = dict.fromkeys(wanted, blank_words(dtype, 1))
    part, rounds = tile.layout.without(plan.rounds), union(plan.rounds)
    corners = [corner for corner in span(plan.rounds) if not is_padding(tile.spec.shape, corner)]
    for corner in corners:
        if corner:
            builder.barrier()
        shared = SharedTile(builder.shared(site.scratch), plan.shared, tile.spec, corner)
        writes = builder.all_of(
            builder.owns(tile.layout), builder.holds(tile.layout, rounds, corner)
        )
        shared.write(builder, part, part_of(tile.values, tile.layout, part, corner), writes)
        builder.barrier()
        for register, index in wanted.items():
            here = (
                builder.icmp_unsigned("==", builder.and_(index, I32(rounds)), I32(corner))
                if rounds
                else None
            )
            offset = builder.shl(builder.and_(index, I32(~rounds)), I32(log2(dtype.itemsize)))
            address = builder.add(shared.address, offset)
            words[register] = memory.load(
                builder, "shared", address, dtype.itemsize, words[register], here
            )
    found = {register: unpack(builder, word, dtype, 1)[0] for register, word in words.items()}
    return [found.get(register, found[0]) for register in range(site.layout.register_count)]
