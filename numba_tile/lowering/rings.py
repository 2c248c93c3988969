"""The protocol between the producer and the consumers.

Each side keeps its own place in a ring: a slot, and the parity of its lap. The producer waits
for a slot to be free and fills it. The consumers wait for it to be full, and each of their warps
says when it is done with it.
"""

from __future__ import annotations

from llvmlite import ir

from ..frontend.numba_types import Site
from ..layout.linear import span
from ..layout.shared import Instruction, Transfer
from ..passes.operations import (
    FillByCopy,
    FillByTma,
    FillFromRegisters,
    Release,
    Ring,
    Take,
)
from ..primitives import copies, threads
from ..primitives.assembly import ALWAYS, I1, I32, I64
from ..primitives.copies import MBARRIER_BYTES
from ..target import WARP_SIZE
from .addressing import addressing_of
from .boxes import box_corner, tile_corner
from .builder import TileBuilder
from .registry import Operand, Values, lowers
from .shared_access import SharedTile


class Place:
    """Where this thread is in a ring."""

    def __init__(self, builder: TileBuilder, ring: Ring) -> None:
        self.builder, self.ring = builder, ring
        self.slot, self.parity = (builder.load(self.counter(name)) for name in ("slot", "parity"))

    def counter(self, name: str) -> ir.Value:
        return self.builder.counter((self.ring, name))

    def _at(self, first: int, slot: ir.Value, size: int) -> ir.Value:
        return self.builder.add(self.builder.shared(first), self.builder.mul(slot, I32(size)))

    def tile(self) -> SharedTile:
        address = self._at(self.ring.slots, self.slot, self.ring.slot_bytes)
        return SharedTile(address, self.ring.layout, self.ring.spec)

    def full(self, slot: ir.Value | None = None) -> ir.Value:
        return self._at(self.ring.mbarriers, slot or self.slot, 2 * MBARRIER_BYTES)

    def free(self, slot: ir.Value | None = None) -> ir.Value:
        return self.builder.add(self.full(slot), I32(MBARRIER_BYTES))

    def wait_until_free(self) -> None:
        # On the first lap this asks for the phase before the first, which counts as over.
        copies.mbarrier_wait(self.builder, self.free(), self.builder.xor(self.parity, I32(1)))

    def advance(self) -> None:
        builder = self.builder
        wraps = builder.icmp_unsigned("==", self.slot, I32(self.ring.depth - 1))
        self.slot = builder.select(wraps, I32(0), builder.add(self.slot, I32(1)))
        self.parity = builder.xor(self.parity, builder.zext(wraps, I32))
        builder.store(self.slot, self.counter("slot"))
        builder.store(self.parity, self.counter("parity"))


def _as_if_divergent(builder: TileBuilder, condition: ir.Value) -> ir.Value:
    """The same in a first lane, but ptxas can't tell that it is uniform.

    Given a TMA load under the uniform predicate UPn, ptxas 13.0 to 13.5 sets its coordinates under
    the unrelated predicate Pn, so the load may get stale ones.
    """
    lane = threads.special_register(builder, "laneid")
    return builder.and_(condition, builder.icmp_unsigned("==", lane, I32(0)))


@lowers(FillByTma)
def lower_fill_by_tma(
    builder: TileBuilder, site: Site, tensor_map: Operand, *index: Operand
) -> None:
    ring, boxes = site.operation.ring, site.operation.boxes
    outside = sorted(boxes.outside, key=ring.layout.plain_offset)

    def fetch(bits: list[int], multicast: int = 0, first: int = 0) -> None:
        for box in span(bits):
            address = builder.add(place.tile().address, I32(ring.layout.plain_offset(first | box)))
            start = box_corner(builder, boxes, corner, first | box)
            source = builder.ptrtoint(tensor_map.scalar, I64)
            copies.tensor_load(builder, address, place.full(), source, start, ALWAYS, multicast)

    # Only the thread that fills a slot may wait for it: another could fall a whole lap behind.
    with builder.if_then(builder.is_first_thread()):
        place, corner = Place(builder, ring), tile_corner(builder, boxes, index)
        place.wait_until_free()
        copies.mbarrier_expect(builder, place.full(), ring.layout.size, ALWAYS)
        agree = _as_if_divergent(builder, index[-1].scalar) if ring.paired else I1(False)
        with builder.if_then(builder.not_(agree)):
            fetch(outside)
        # Blocks that want the same tile each fetch half of it, for both.
        for rank in (0, 1) if ring.paired else ():
            own_rank = threads.special_register(builder, "cluster_ctarank")
            is_own_half = builder.icmp_unsigned("==", own_rank, I32(rank))
            with builder.if_then(builder.and_(agree, is_own_half)):
                fetch(outside[:-1], multicast=0b11, first=rank * outside[-1])
        place.advance()
    if builder.plan.producer_warps > 1:
        # Lanes that ran ahead would wait for a slot that only this thread's loads can free.
        threads.warp_barrier(builder)


@lowers(FillByCopy)
def lower_fill_by_copy(builder: TileBuilder, site: Site, *operands: Operand) -> None:
    layout, vector = site.plan.layout, site.plan.vector
    where = addressing_of(builder, site.operation.access, site.plan, operands)
    place, size = Place(builder, site.operation.ring), where.dtype.itemsize << len(vector)
    place.wait_until_free()
    transfer = Transfer(Instruction.VECTOR, vector, layout.lanes, size)
    slots = place.tile().groups(builder, layout, transfer)
    with builder.if_then(builder.owns(layout) or ALWAYS):
        for (address, _), (first, _) in zip(slots, where.vectors(vector)):
            valid = builder.select(where.allowed(first) or ALWAYS, I32(size), I32(0))
            copies.copy_async(builder, address, where.address(first), size, valid)
    copies.arrive_after_copies(builder, place.full())
    place.advance()


@lowers(FillFromRegisters)
def lower_fill_from_registers(builder: TileBuilder, site: Site, tile: Operand) -> None:
    place = Place(builder, site.operation.ring)
    place.wait_until_free()
    threads.warp_barrier(builder)
    place.tile().write(builder, tile.layout, tile.values, builder.owns(tile.layout))
    threads.warp_barrier(builder)
    copies.mbarrier_arrive(builder, place.full(), ALWAYS)
    place.advance()


@lowers(Take)
def lower_take(builder: TileBuilder, site: Site) -> Values:
    place = Place(builder, site.operation.ring)
    copies.mbarrier_wait(builder, place.full(), place.parity)
    if builder.target.has_wgmma and not place.ring.by_tma:
        copies.async_proxy_fence(builder)
    address, held = place.tile().address, place.counter("held")
    builder.store(builder.add(builder.load(held), I32(1)), held)
    place.advance()
    return [address]


@lowers(Release)
def lower_release(builder: TileBuilder, site: Site) -> None:
    place = Place(builder, site.operation.ring)
    held = builder.load(place.counter("held"))
    releases = builder.icmp_signed(">", held, I32(site.operation.keep))
    oldest = builder.sub(place.slot, held)
    lap = builder.select(builder.icmp_signed("<", oldest, I32(0)), I32(place.ring.depth), I32(0))
    threads.warp_barrier(builder)
    free = place.free(builder.add(oldest, lap))
    lane = builder.and_(builder.thread, I32(WARP_SIZE - 1))
    if place.ring.paired:
        # Lanes 0 and 1 each tell one block of the pair.
        signals = builder.and_(releases, builder.icmp_unsigned("<", lane, I32(2)))
        copies.mbarrier_arrive_in_cluster(builder, free, lane, signals)
    else:
        copies.mbarrier_arrive(builder, free, builder.and_(releases, builder.is_first_lane()))
    builder.store(builder.sub(held, builder.zext(releases, I32)), place.counter("held"))
