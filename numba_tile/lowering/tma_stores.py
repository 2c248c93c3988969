"""Stores that go out by TMA, through buffers in shared memory."""

from ..ir.program import Call
from ..language.core.base import TileSpec
from ..layout.linear import axis_bits, position_in, span
from ..layout.padding import is_padding
from ..layout.registers import LANE_BITS
from ..passes.operations import StoreByTma
from ..primitives import copies, threads
from ..primitives.assembly import I32, I64
from .boxes import box_corner, tile_corner
from .builder import TileBuilder
from .registry import Operand, lowers
from .shared_access import SharedTile, part_of


@lowers(StoreByTma)
def lower_store_by_tma(
    builder: TileBuilder, call: Call[StoreByTma], tensor_map: Operand, *rest: Operand
) -> None:
    """Each warp writes a box to one of its buffers while TMA reads the other."""
    (*index, tile), boxes, buffers = rest, call.operation.boxes, call.operation.buffers
    size, bits = call.operation.buffer_bytes, axis_bits(boxes.shape)
    warp = builder.lshr(builder.first_of_warp, I32(LANE_BITS))
    own = builder.mul(warp, I32(builder.plan.store_bytes))
    own = builder.add(builder.shared(builder.scratch(call)), own)
    warp_columns = (0,) * LANE_BITS + tile.layout.warps
    corner = [
        builder.add(
            start,
            builder.mapped(builder.first_of_warp, [position_in(bits[a], c) for c in warp_columns]),
        )
        for start, a in zip(tile_corner(builder, boxes, index), boxes.axes)
    ]
    overlapping = [i for i, axis in enumerate(boxes.axes) if boxes.steps[axis] < boxes.shape[axis]]
    in_box = tile.layout.without(boxes.outside)
    # TMA stores are not ordered with each other, and this one may overwrite the previous one.
    copies.tensor_store_wait(builder, 0, written=not call.operation.adds)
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
        coordinates = box_corner(builder, boxes, corner, box)
        # Such a box is wholly outside the array, but TMA faults on it all the same.
        is_not_negative = [builder.icmp_signed(">=", coordinates[i], I32(0)) for i in overlapping]
        copies.tensor_store(
            builder,
            buffer.address,
            builder.ptrtoint(tensor_map.scalar, I64),
            coordinates,
            builder.all_of(threads.elect(builder), *is_not_negative),
            call.operation.adds,
        )
        copies.tensor_store_commit(builder)
