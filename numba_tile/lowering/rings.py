"""The protocol between the producer and the consumers, and the stores that go out by TMA.

Each side keeps its own place in a ring: a slot, and the parity of its lap. The producer waits
for a slot to be free and fills it. The consumers wait for it to be full, and each of their warps
says when it is done with it.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from ..frontend.numba_types import Site
from ..language.core.base import TileSpec
from ..layout.linear import axis_bits, position_in, span
from ..layout.padding import is_padding
from ..layout.registers import LANE_BITS
from ..layout.shared import Instruction, Transfer
from ..passes.operations import (
    BeginRole,
    Boxes,
    EndRole,
    FillByCopy,
    FillByTma,
    FillFromRegisters,
    IsConsumer,
    PassTurn,
    Release,
    Ring,
    StoreByTma,
    Take,
    TakeTurn,
)
from ..passes.shared_memory import warp_buffer_bytes
from ..primitives import copies, threads
from ..primitives.assembly import I1, I32, I64
from ..primitives.copies import MBARRIER_BYTES
from ..target import WARP_SIZE, WARPGROUP
from .addressing import addressing_of
from .builder import TileBuilder
from .elements import resize
from .registry import Operand, Values, lowers
from .shared_access import SharedTile, part_of

ALWAYS = I1(True)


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


@lowers(IsConsumer)
def lower_is_consumer(builder: TileBuilder, site: Site) -> Values:
    plan = builder.plan
    with builder.if_then(builder.icmp_unsigned("==", builder.thread, I32(0))):
        for ring in plan.rings:
            place = Place(builder, ring)
            fillers = 1 if ring.by_tma else WARP_SIZE * plan.producer_warps
            for slot in map(I32, range(ring.depth)):
                copies.mbarrier_init(builder, place.full(slot), fillers, ALWAYS)
                copies.mbarrier_init(builder, place.free(slot), plan.warps << ring.paired, ALWAYS)
        for group in map(I32, range(2)):
            copies.mbarrier_init(builder, _turn(builder, group), WARPGROUP, ALWAYS)
        if builder.target.has_tma:
            copies.mbarrier_init_fence(builder)
    if plan.cluster > 1:
        threads.cluster_barrier(builder)
    else:
        builder.barrier(whole_block=True)
    return [builder.icmp_unsigned("<", builder.thread, I32(builder.thread_count))]


@lowers(BeginRole)
def lower_begin_role(builder: TileBuilder, site: Site) -> None:
    plan, is_consumer = builder.plan, not builder.in_producer
    if plan.registers:
        threads.set_register_count(builder, plan.registers[is_consumer], grow=is_consumer)
    if builder.in_producer and plan.producer_warps == 1:
        with builder.if_then(builder.icmp_unsigned("!=", builder.thread, I32(0))):
            builder.ret_void()


@lowers(EndRole)
def lower_end_role(builder: TileBuilder, site: Site) -> None:
    """Nobody leaves while a copy that they started is under way, or their peer may signal them."""
    if not builder.in_producer:
        if builder.has_tma_stores:
            copies.tensor_store_wait(builder, 0, written=False)
        return
    for ring in builder.plan.rings:
        if ring.paired or not ring.by_tma:
            with builder.if_then(_is_tma_thread(builder) if ring.by_tma else ALWAYS):
                place = Place(builder, ring)
                for _ in range(ring.depth):
                    place.wait_until_free()
                    place.advance()


def _is_tma_thread(builder: TileBuilder) -> ir.Value:
    """Only the thread that fills a slot may wait for it: another could fall a whole lap behind."""
    return builder.icmp_unsigned("==", builder.thread, I32(0))


def _corner(builder: TileBuilder, boxes: Boxes, index: Sequence[Operand]) -> Values:
    """The tile's first element, by TMA's axes. A tile far outside the array stays outside it."""
    corner = []
    for axis in boxes.axes:
        position, step = index[axis].scalar, boxes.steps[axis]
        near = builder.icmp_unsigned(
            "<", position, position.type((2**31 - boxes.shape[axis]) // step)
        )
        start = builder.mul(resize(builder, position, I32), I32(step))
        corner.append(builder.select(near, start, I32(2**31 - 2 * boxes.shape[axis] & -256)))
    return corner


def _box_corner(builder: TileBuilder, boxes: Boxes, corner: Values, index: int) -> Values:
    bits = axis_bits(boxes.shape)
    return [
        builder.add(start, I32(position_in(bits[axis], index)))
        for start, axis in zip(corner, boxes.axes)
    ]


@lowers(FillByTma)
def lower_fill_by_tma(
    builder: TileBuilder, site: Site, tensor_map: Operand, *index: Operand
) -> None:
    ring, boxes = site.operation.ring, site.operation.boxes
    outside = sorted(boxes.outside, key=ring.layout.plain_offset)

    def fetch(bits: list[int], multicast: int = 0, first: int = 0) -> None:
        for box in span(bits):
            address = builder.add(place.tile().address, I32(ring.layout.plain_offset(first | box)))
            start = _box_corner(builder, boxes, corner, first | box)
            source = builder.ptrtoint(tensor_map.scalar, I64)
            copies.tensor_load(builder, address, place.full(), source, start, ALWAYS, multicast)

    with builder.if_then(_is_tma_thread(builder)):
        place, corner = Place(builder, ring), _corner(builder, boxes, index)
        place.wait_until_free()
        copies.mbarrier_expect(builder, place.full(), ring.layout.size, ALWAYS)
        agree = index[-1].scalar if ring.paired else I1(False)
        with builder.if_then(builder.not_(agree)):
            fetch(outside)
        for rank in range(2 * ring.paired):
            own_rank = threads.special_register(builder, "cluster_ctarank")
            with builder.if_then(
                builder.and_(agree, builder.icmp_unsigned("==", own_rank, I32(rank)))
            ):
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
    free, lane = (
        place.free(builder.add(oldest, lap)),
        builder.and_(builder.thread, I32(WARP_SIZE - 1)),
    )
    if place.ring.paired:
        signals = builder.and_(releases, builder.icmp_unsigned("<", lane, I32(2)))
        copies.mbarrier_arrive_in_cluster(builder, free, lane, signals)
    else:
        copies.mbarrier_arrive(builder, free, builder.and_(releases, builder.is_first_lane()))
    builder.store(builder.sub(held, builder.zext(releases, I32)), place.counter("held"))


def _turn(builder: TileBuilder, warpgroup: ir.Value) -> ir.Value:
    offset = builder.mul(warpgroup, I32(MBARRIER_BYTES))
    return builder.add(builder.shared(builder.plan.turn_mbarriers), offset)


@lowers(TakeTurn)
def lower_take_turn(builder: TileBuilder, site: Site) -> None:
    turns, group = builder.counter("turns"), builder.warpgroup()
    taken = builder.add(builder.load(turns), I32(1))
    builder.store(taken, turns)
    # The first warpgroup's first wait is for the phase before the first, which counts as over.
    copies.mbarrier_wait(
        builder, _turn(builder, group), builder.and_(builder.xor(taken, group), I32(1))
    )


@lowers(PassTurn)
def lower_pass_turn(builder: TileBuilder, site: Site) -> None:
    other = builder.xor(builder.warpgroup(), I32(1))
    copies.mbarrier_arrive(builder, _turn(builder, other), builder.is_first_lane())


@lowers(StoreByTma)
def lower_store_by_tma(
    builder: TileBuilder, site: Site, tensor_map: Operand, *rest: Operand
) -> None:
    """Each warp writes a box to one of its buffers while TMA reads the other."""
    (*index, tile), boxes, buffers = rest, site.operation.boxes, StoreByTma.buffers
    size, bits = warp_buffer_bytes(site.operation), axis_bits(boxes.shape)
    own = builder.add(
        builder.shared(site.scratch),
        builder.mul(builder.lshr(builder.thread, I32(LANE_BITS)), I32(buffers * size)),
    )
    warp_columns = (0,) * LANE_BITS + tile.layout.warps
    corner = [
        builder.add(start, builder.thread_part([position_in(bits[a], c) for c in warp_columns]))
        for start, a in zip(_corner(builder, boxes, index), boxes.axes)
    ]
    in_box = tile.layout.without(boxes.outside)
    # Stores by TMA have no order among themselves, and this one may cover the last.
    copies.tensor_store_wait(builder, 0, written=True)
    own_boxes = span([bit for bit in boxes.outside if bit in tile.layout.registers])
    for number, box in enumerate(b for b in own_boxes if not is_padding(boxes.shape, b)):
        if number >= buffers:
            copies.tensor_store_wait(builder, buffers - 1, written=False)
        buffer = SharedTile(
            builder.add(own, I32(number % buffers * size)), boxes.shared, TileSpec(tile.spec.dtype)
        )
        threads.warp_barrier(builder)
        buffer.write(builder, in_box, part_of(tile.values, tile.layout, in_box, box), None)
        copies.async_proxy_fence(builder)
        threads.warp_barrier(builder)
        copies.tensor_store(
            builder,
            buffer.address,
            builder.ptrtoint(tensor_map.scalar, I64),
            _box_corner(builder, boxes, corner, box),
            builder.is_first_lane(),
        )
        copies.tensor_store_commit(builder)
