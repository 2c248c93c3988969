"""Emits the layout conversions that `layout/conversion.py` plans, and moves via shared memory."""

from dataclasses import replace

from llvmlite import ir

from ..ir.program import Call
from ..layout.conversion import Conversion, ThroughShared, WithinWarps
from ..layout.linear import position_in, span, union
from ..layout.padding import is_padding
from ..layout.registers import Layout
from ..passes.operations import Barrier, ConvertLayout, FromShared, ToShared
from ..primitives import copies, threads
from ..primitives.assembly import I32
from .builder import TileBuilder
from .clusters import exchange_in_cluster
from .elements import through_words
from .registry import SharedOperand, TileOperand, Values, lowers
from .shared_access import SharedTile, part_of


def convert(
    builder: TileBuilder,
    plan: Conversion,
    tile: TileOperand,
    result: Layout,
    scratch: int,
    corner: int = 0,
) -> Values:
    """Converts `tile` to `result`. For a slice, `corner` is the index of its first element."""
    if isinstance(plan, WithinWarps):
        return within_warps(builder, plan, tile, result, corner)
    return through_shared(builder, plan, tile, result, scratch, corner)


def within_warps(
    builder: TileBuilder, plan: WithinWarps, tile: TileOperand, result: Layout, corner: int = 0
) -> Values:
    values, spec, source = tile
    lane_bits = [position_in(source.lanes, bit) for bit in result.threads]
    own_lane = builder.mapped_thread(lane_bits if plan.shuffles else [])
    tests = [builder.holds(result, bit, bit) for bit in plan.choices]

    def candidate(index: int) -> ir.Value:
        value = values[source.register_of(index)]
        if not plan.shuffles or is_padding(spec.shape, index):
            return value
        lane = builder.xor(own_lane, I32(position_in(source.lanes, index)))
        return through_words(builder, value, lambda word: threads.shuffle(builder, word, lane))

    def choose(index: int) -> ir.Value:
        candidates = [candidate(index | choice) for choice in span(plan.choices)]
        for is_set in tests:
            candidates = [
                builder.select(is_set, high, low)
                for low, high in zip(candidates[::2], candidates[1::2])
            ]
        return candidates[0]

    return [choose(index | corner) for index in result.indices()]


def through_shared(
    builder: TileBuilder,
    plan: ThroughShared,
    tile: TileOperand,
    result: Layout,
    scratch: int,
    corner: int = 0,
    flipped: int = 0,
) -> Values:
    """With `flipped`, each thread reads the element at `index ^ flipped` in place of `index`."""
    read, shift = result.without(plan.rounds), plan.shared.offset(flipped)
    results: dict[int, ir.Value] = {}
    for part in span(plan.rounds):
        memory = write_round(builder, plan, tile, scratch, corner | part)
        wanted = builder.holds(result, union(plan.rounds), part)
        values = replace(memory, shift=(I32(shift), shift)).read(builder, read)
        for index, value in zip(read.indices(), values):
            register = result.register_of(index | part)
            earlier = results.get(register)
            results[register] = value if earlier is None else builder.select(wanted, value, earlier)
    return [results[register] for register in range(result.register_count)]


def write_round(
    builder: TileBuilder, plan: ThroughShared, tile: TileOperand, scratch: int, corner: int
) -> SharedTile:
    """Writes the round that starts at the index `corner`, and waits until all can read it."""
    if corner & union(plan.rounds):
        builder.barrier()  # The last round's readers must be done.
    source, selecting = tile.layout, plan.rounds + plan.fixed
    part = source.without(selecting)
    memory = SharedTile(builder.shared(scratch), plan.shared, tile.spec, corner)
    values = part_of(tile.values, source, part, corner)
    is_in_part = builder.holds(source, union(selecting), corner)
    if builder.plan.split > 1:
        exchange_in_cluster(builder, memory, scratch, (source, part), values, is_in_part)
    else:
        memory.write(builder, part, values, builder.all_of(builder.owns(source), is_in_part))
        builder.barrier()
    return memory


@lowers(ConvertLayout)
def lower_convert(builder: TileBuilder, call: Call[ConvertLayout], tile: TileOperand) -> Values:
    (plan,) = builder.plan.exchanges[call]
    with builder.addresses_computed_here(call in builder.plan.unhoisted):
        return convert(builder, plan, tile, call.result.register_layout, builder.scratch(call))


@lowers(ToShared)
def lower_to_shared(builder: TileBuilder, call: Call[ToShared], tile: TileOperand) -> Values:
    layout = call.result.shared_layout
    shared = SharedTile(builder.next_buffer(call, layout.size), layout, tile.spec)
    shared.write(builder, tile.layout, tile.values, builder.owns(tile.layout))
    if call.operation.for_async_reader:
        copies.async_proxy_fence(builder)
    return [shared.address]


@lowers(FromShared)
def lower_from_shared(builder: TileBuilder, call: Call[FromShared], tile: SharedOperand) -> Values:
    source = SharedTile(tile.scalar, tile.layout, tile.spec)
    return source.read(builder, call.result.register_layout)


@lowers(Barrier)
def lower_barrier(builder: TileBuilder, call: Call[Barrier]) -> None:
    builder.barrier()
