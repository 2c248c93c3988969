"""The software pipeline: how the producer and the consumers pass tiles through a ring buffer.

Each slot has two mbarriers, `full` and `free`. Each thread keeps its own cursor: a slot's number,
and a parity that flips whenever it wraps around, which says what phase of an mbarrier to wait for.

    producer:    wait(free); start the copy; the copy's end arrives at full
    consumers:   wait(full); use the tile; each warp arrives at free
"""

import contextlib
from collections.abc import Iterator

from llvmlite import ir

from ..ir.program import Call
from ..layout.linear import span
from ..layout.shared import Instruction, Transfer
from ..passes.operations import (
    AcquireSlot,
    FillByCpAsync,
    FillByTma,
    FillFromRegisters,
    ProxyFence,
    ReleaseSlot,
    Ring,
    Unpair,
)
from ..primitives import copies, threads
from ..primitives.assembly import ALWAYS, I16, I32, I64
from ..primitives.copies import MBARRIER_BYTES
from ..target import WARP_SIZE
from .addressing import Addressing, addressing_of
from .boxes import box_corner, tile_corner
from .builder import TileBuilder
from .registry import Operand, TileOperand, Values, lowers
from .shared_access import SharedTile


class RingCursor:
    """This thread's position in a ring, and the addresses of the slot there."""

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
        # The parity is inverted so that the first wait for each slot returns at once.
        copies.mbarrier_wait(self.builder, self.free(), self.builder.xor(self.parity, I32(1)))

    def advance(self) -> None:
        builder = self.builder
        wraps = builder.icmp_unsigned("==", self.slot, I32(self.ring.depth - 1))
        self.slot = builder.select(wraps, I32(0), builder.add(self.slot, I32(1)))
        self.parity = builder.xor(self.parity, builder.zext(wraps, I32))
        builder.store(self.slot, self.counter("slot"))
        builder.store(self.parity, self.counter("parity"))


def elected_producer(builder: TileBuilder) -> ir.Value:
    """True in the one thread of the producer that drives TMA."""
    is_first_warp = builder.icmp_unsigned(
        "==", builder.first_of_warp, I32(WARP_SIZE * builder.plan.warps)
    )
    return builder.and_(is_first_warp, threads.elect(builder))


@contextlib.contextmanager
def driving_tma(builder: TileBuilder) -> Iterator[None]:
    """Runs its body in the one thread that issues TMA loads.

    Only that thread may wait for a slot. Another could fall two phases behind, and wait for ever.
    """
    if builder.plan.producer_warps == 1:  # The other threads have left.
        yield
        return
    with builder.if_then(elected_producer(builder)):
        yield
    # Lanes that ran ahead would wait for a slot that only this thread's loads can free.
    threads.warp_barrier(builder)


class TmaFill:
    """The loads that fill the next slot of a ring."""

    def __init__(self, builder: TileBuilder, fill: FillByTma, tensor_map: Operand) -> None:
        self.builder, self.ring, self.boxes = builder, fill.ring, fill.boxes
        self.cursor = RingCursor(builder, fill.ring)
        self.source = builder.ptrtoint(tensor_map.scalar, I64)
        self.outside = sorted(fill.boxes.outside, key=fill.ring.layout.plain_offset)

    def box_at(self, first: Values, box: int) -> Values:
        """The shared address and the coordinates of the box at index `box`, given the first's."""
        address = self.builder.add(first[0], I32(self.ring.layout.plain_offset(box)))
        return [address, *box_corner(self.builder, self.boxes, first[1:], box)]

    def load_boxes(self, first: Values, bits: list[int], multicast: ir.Value | None = None) -> None:
        builder, full = self.builder, self.cursor.full()
        self.cursor.wait_until_free()
        copies.mbarrier_expect(builder, full, self.ring.layout.size, ALWAYS)
        for box in span(bits):
            address, *corner = self.box_at(first, box)
            copies.tensor_load(
                builder, address, full, self.source, corner, None, multicast, self.boxes.poison
            )

    def multicast_half(self, first: Values) -> None:
        """Loads half of the boxes into both blocks' slots. The peer loads the other half."""
        builder, peer = self.builder, I32(self.ring.multicast_peer)
        rank = threads.special_register(builder, "cluster_ctarank")
        is_lower = builder.icmp_unsigned("<", rank, builder.xor(rank, peer))
        halves = zip(first, self.box_at(first, self.outside[-1]))
        both = builder.or_(builder.shl(I32(1), rank), builder.shl(I32(1), builder.xor(rank, peer)))
        own = [builder.select(is_lower, *half) for half in halves]
        self.load_boxes(own, self.outside[:-1], builder.trunc(both, I16))


@lowers(FillByTma)
def lower_fill_by_tma(
    builder: TileBuilder, call: Call[FillByTma], tensor_map: Operand, *index: Operand
) -> None:
    with driving_tma(builder):
        fill = TmaFill(builder, call.operation, tensor_map)
        first = [fill.cursor.tile().address, *tile_corner(builder, fill.boxes, index)]
        if fill.ring.multicasts:
            # Each arm has its own wait, which keeps this a branch. Given a TMA load under a
            # predicate, ptxas 13.0 to 13.5 may set its coordinates under another.
            with builder.if_else(index[-1].scalar) as (peer_agrees, peer_differs):
                with peer_agrees:
                    fill.multicast_half(first)
                with peer_differs:
                    fill.load_boxes(first, fill.outside)
        else:
            fill.load_boxes(first, fill.outside)
        fill.cursor.advance()


@lowers(FillByCpAsync)
def lower_fill_by_cp_async(
    builder: TileBuilder, call: Call[FillByCpAsync], *operands: Operand
) -> None:
    where = addressing_of(builder, call, call.operation.access, operands)
    cursor = RingCursor(builder, call.operation.ring)
    cursor.wait_until_free()
    start_copies(builder, where, cursor.tile(), call.operation.access.poison)
    copies.arrive_after_copies(builder, cursor.full())
    cursor.advance()


def start_copies(
    builder: TileBuilder, where: Addressing, slot: SharedTile, poison: int, masked: bool = True
) -> None:
    """Starts this thread's `cp.async`s into a slot. Unless `masked`, all must be allowed."""
    layout, vector = where.plan.layout, where.plan.vector
    size = where.dtype.itemsize << len(vector)
    targets = slot.groups(builder, layout, Transfer(Instruction.VECTOR, vector, layout.lanes, size))
    with builder.if_then(builder.owns(layout) or ALWAYS):
        for (address, _), (first, _) in zip(targets, where.vectors(vector)):
            allowed = where.allowed(first) if masked else None
            valid = builder.select(allowed or ALWAYS, I32(size), I32(0))
            copies.copy_async(builder, address, where.address(first), size, valid, poison)


@lowers(FillFromRegisters)
def lower_fill_from_registers(
    builder: TileBuilder, call: Call[FillFromRegisters], tile: TileOperand
) -> None:
    cursor = RingCursor(builder, call.operation.ring)
    cursor.wait_until_free()
    threads.warp_barrier(builder)
    cursor.tile().write(builder, tile.layout, tile.values, builder.owns(tile.layout))
    threads.warp_barrier(builder)
    copies.mbarrier_arrive(builder, cursor.full(), ALWAYS)
    cursor.advance()


@lowers(AcquireSlot)
def lower_acquire_slot(builder: TileBuilder, call: Call[AcquireSlot]) -> Values:
    cursor = RingCursor(builder, call.operation.ring)
    copies.mbarrier_wait(builder, cursor.full(), cursor.parity)
    has_async_reader = any(unit.is_asynchronous for unit in builder.plan.units)
    if has_async_reader and not (cursor.ring.by_tma or cursor.ring.rides_along):
        copies.async_proxy_fence(builder)
    address, held = cursor.tile().address, cursor.counter("held")
    builder.store(builder.add(builder.load(held), I32(1)), held)
    cursor.advance()
    return [address]


@lowers(ProxyFence)
def lower_proxy_fence(builder: TileBuilder, call: Call[ProxyFence]) -> None:
    copies.async_proxy_fence(builder)


@lowers(Unpair)
def lower_unpair(builder: TileBuilder, call: Call[Unpair], condition: Operand) -> None:
    builder.store(builder.zext(condition.scalar, I32), builder.counter(Unpair))


@lowers(ReleaseSlot)
def lower_release_slot(builder: TileBuilder, call: Call[ReleaseSlot]) -> None:
    """Frees the oldest slot that this warp holds, if it holds more than `keep`."""
    cursor = RingCursor(builder, call.operation.ring)
    held = builder.load(cursor.counter("held"))
    releases = builder.icmp_signed(">", held, I32(call.operation.keep))
    oldest = builder.sub(cursor.slot, held)
    wrap = builder.select(builder.icmp_signed("<", oldest, I32(0)), I32(cursor.ring.depth), I32(0))
    threads.warp_barrier(builder)
    free = cursor.free(builder.add(oldest, wrap))
    lane = builder.and_(builder.thread, I32(WARP_SIZE - 1))
    if cursor.ring.multicasts:
        # Lane 0 tells this block, and lane 1 its peer. A block that is unpaired is its own peer.
        signals = builder.and_(releases, builder.icmp_unsigned("<", lane, I32(2)))
        to_peer = builder.and_(lane, builder.not_(builder.load(builder.counter(Unpair))))
        rank = builder.xor(
            threads.special_register(builder, "cluster_ctarank"),
            builder.mul(to_peer, I32(cursor.ring.multicast_peer)),
        )
        copies.mbarrier_arrive_in_cluster(builder, free, rank, signals)
    elif cursor.ring.freed_by_every_lane:
        copies.mbarrier_arrive(builder, free, releases)
    else:
        copies.mbarrier_arrive(builder, free, builder.and_(releases, builder.is_first_lane()))
    builder.store(builder.sub(held, builder.zext(releases, I32)), cursor.counter("held"))
