"""Changes a tile's layout: within warps, or through shared memory."""

from __future__ import annotations

from dataclasses import replace

from llvmlite import ir

from ..frontend.numba_types import Site
from ..layout.conversion import Conversion, ThroughShared, WithinWarps
from ..layout.linear import position_in, span, union
from ..layout.padding import is_padding
from ..layout.registers import Layout
from ..passes.operations import Barrier, Convert, Fetch, Stage
from ..primitives import copies, threads
from ..primitives.assembly import I32
from .builder import TileBuilder
from .elements import through_words
from .registry import Operand, Values, lowers
from .shared_access import SharedTile, part_of


def convert(
    builder: TileBuilder, plan: Conversion, tile: Operand, result: Layout, scratch: int
) -> Values:
    if isinstance(plan, WithinWarps):
        return within_warps(builder, plan, tile, result)
    return through_shared(builder, plan, tile, result, scratch)


def within_warps(builder: TileBuilder, plan: WithinWarps, tile: Operand, result: Layout) -> Values:
    values, spec, source = tile
    own_lane = builder.thread_part([position_in(source.lanes, bit) for bit in result.threads])
    tests = [builder.holds(result, bit, bit) for bit in plan.choices]

    def fetch(index: int) -> ir.Value:
        value = values[source.register_of(index)]
        if not plan.shuffles or is_padding(spec.shape, index):
            return value
        lane = builder.xor(own_lane, I32(position_in(source.lanes, index)))
        return through_words(builder, value, lambda word: threads.shuffle(builder, word, lane))

    def choose(index: int) -> ir.Value:
        candidates = [fetch(index | choice) for choice in span(plan.choices)]
        for is_set in tests:
            candidates = [
                builder.select(is_set, high, low)
                for low, high in zip(candidates[::2], candidates[1::2])
            ]
        return candidates[0]

    return [choose(index) for index in result.indices()]


def through_shared(
    builder: TileBuilder,
    plan: ThroughShared,
    tile: Operand,
    result: Layout,
    scratch: int,
    flipped: int = 0,
) -> Values:
    """Each thread gets, in place of its own elements, those whose indices differ by `flipped`."""
    read, shift = result.without(plan.rounds), plan.shared.offset(flipped)
    results: dict[int, ir.Value] = {}
    for corner in span(plan.rounds):
        memory = write_round(builder, plan, tile, scratch, corner)
        wanted = builder.holds(result, union(plan.rounds), corner)
        values = replace(memory, shift=(I32(shift), shift)).read(builder, read)
        for index, value in zip(read.indices(), values):
            register = result.register_of(index | corner)
            earlier = results.get(register)
            results[register] = value if earlier is None else builder.select(wanted, value, earlier)
    return [results[register] for register in range(result.register_count)]


def write_round(
    builder: TileBuilder, plan: ThroughShared, tile: Operand, scratch: int, corner: int
) -> SharedTile:
    """Puts the tile's part at `corner` in shared memory, where every thread can then read it."""
    if corner:
        builder.barrier()  # The last round's readers must be done.
    source, part = tile.layout, tile.layout.without(plan.rounds)
    memory = SharedTile(builder.shared(scratch), plan.shared, tile.spec, corner)
    writes = builder.all_of(builder.owns(source), builder.holds(source, union(plan.rounds), corner))
    memory.write(builder, part, part_of(tile.values, source, part, corner), writes)
    builder.barrier()
    return memory


@lowers(Convert)
def lower_convert(builder: TileBuilder, site: Site, tile: Operand) -> Values:
    return convert(builder, site.plan, tile, site.layout, site.scratch)


@lowers(Stage)
def lower_stage(builder: TileBuilder, site: Site, tile: Operand) -> Values:
    staged = SharedTile(builder.shared(site.scratch), site.layout, tile.spec)
    staged.write(builder, tile.layout, tile.values, builder.owns(tile.layout))
    if site.operation.for_wgmma:
        copies.async_proxy_fence(builder)
    return [staged.address]


@lowers(Fetch)
def lower_fetch(builder: TileBuilder, site: Site, tile: Operand) -> Values:
    return SharedTile(tile.scalar, tile.layout, tile.spec).read(builder, site.layout)


@lowers(Barrier)
def lower_barrier(builder: TileBuilder, site: Site) -> None:
    builder.barrier()
