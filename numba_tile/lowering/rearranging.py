"""Operations that move elements to other positions in their tile."""

from collections.abc import Sequence

from llvmlite import ir

from ..ir.program import Call
from ..language.core.views import Flip, Pick, Resize
from ..language.pieces import Concatenate
from ..language.slicing import Slice
from ..layout import linear
from ..layout.conversion import ThroughShared
from ..layout.linear import Shape, apply, axis_bits, log2, position_in, span, union
from ..layout.padding import is_padding
from ..layout.registers import Layout
from ..passes.analysis.facts import view_map
from ..primitives import memory
from ..primitives.assembly import I32
from .builder import TileBuilder
from .elements import blank_words, from_other_lane, unpack
from .moves import convert, through_shared, write_round
from .registry import Operand, TileOperand, Values, lowers
from .shared_access import SharedTile


@lowers(Resize)
def lower_resize(builder: TileBuilder, call: Call[Resize], tile: TileOperand) -> Values:
    shape, zero = tile.spec.shape, tile.scalar.type(0)
    if all(new <= old for new, old in zip(call.operation.shape, shape)):
        return tile.values
    return builder.without_padding(tile.values, tile.layout, shape, zero)


@lowers(Slice)
def lower_slice(builder: TileBuilder, call: Call[Slice], tile: Operand) -> Values:
    """Emits nothing if the index bits that the slice fixes all select registers."""
    shape = tile.spec.shape
    corner = linear.index_of(call.operation.starts, shape)
    if call.result.in_shared_memory:
        return [builder.add(tile.scalar, I32(tile.layout.offset(corner)))]
    part = call.result.register_layout.mapped(view_map(call.operation, shape))
    if call.args[0].in_shared_memory:
        return SharedTile(tile.scalar, tile.layout, tile.spec, corner).read(builder, part)
    (conversion,) = builder.plan.exchanges[call]
    return convert(builder, conversion, tile, part, builder.scratch(call), corner)


@lowers(Concatenate)
def lower_concatenate(builder: TileBuilder, call: Call[Concatenate], *tiles: TileOperand) -> Values:
    """Emits nothing if the index bits that tell the tiles apart all select registers."""
    shape, layout = call.result.shape, call.result.register_layout
    along = axis_bits(shape)[call.operation.axis]
    values: dict[int, ir.Value] = {}
    # A tile's padding may lie over the tiles after it, so those come later and replace it.
    for tile, start in zip(tiles, call.operation.starts([tile.spec.shape for tile in tiles])):
        columns = linear.projecting(shape, tile.spec.shape)
        fixed, corner = union(bit for bit in along if not apply(columns, bit)), apply(along, start)
        is_own = builder.holds(layout, fixed, corner)
        for index in layout.indices():
            if not (index ^ corner) & fixed & union(layout.registers):
                value = tile.values[tile.layout.register_of(apply(columns, index))]
                is_contested = is_own and index in values
                values[index] = (
                    builder.select(is_own, value, values[index]) if is_contested else value
                )
    return [values.get(index, values[0]) for index in layout.indices()]


@lowers(Flip)
def lower_flip(builder: TileBuilder, call: Call[Flip], tile: TileOperand) -> Values:
    layout, shape, values = call.result.register_layout, tile.spec.shape, tile.values
    flipped = apply(axis_bits(shape)[call.operation.axis], call.operation.mask)
    for exchange in builder.plan.exchanges.get(call, ()):
        assert isinstance(exchange, ThroughShared)
        across = flipped & union(layout.warps)
        values = through_shared(
            builder, exchange, tile, layout, builder.scratch(call), flipped=across
        )
    values = [values[layout.register_of(index ^ flipped)] for index in layout.indices()]
    lanes = position_in(layout.lanes, flipped)
    return [
        from_other_lane(builder, value, lanes) if lanes and not is_padding(shape, index) else value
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
def lower_pick(
    builder: TileBuilder, call: Call[Pick], tile: TileOperand, *indices: TileOperand
) -> Values:
    """Writes the tile to shared memory in row-major order, and loads each wanted element."""
    (exchange,) = builder.plan.exchanges[call]
    assert isinstance(exchange, ThroughShared)
    dtype, rounds, layout = tile.spec.dtype, union(exchange.rounds), call.result.register_layout
    wanted = _wanted_indices(builder, layout, tile.spec.shape, indices)
    words = dict.fromkeys(wanted, blank_words(dtype, 1))
    for corner in span(exchange.rounds):
        if is_padding(tile.spec.shape, corner):
            continue
        shared = write_round(builder, exchange, tile, builder.scratch(call), corner)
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
    return [found.get(register, found[0]) for register in range(layout.register_count)]
