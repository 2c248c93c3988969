"""Sends a pipelined kernel's results out by TMA, so that the warps can go on to their next tile.

Each warp writes its part of the tile to a small buffer of its own in shared memory, and starts the
copy from there. It waits for no other warp, and not for global memory.

    store(out, i, j, %1)        ->      store_by_tma(out.map, i, j, %1, buffers=2)

An `add_tile` goes the same way, and L2 does the adding.
"""

from collections import Counter

from ...ir.builder import building_before
from ...ir.program import Call, Program, Value
from ...language.core.memory import Access, Store
from ...language.core.threads import Simt
from ...layout.linear import log2
from ...layout.padding import deciding_bits
from ...layout.registers import SCALAR, VECTOR_BYTES, leading_run
from ...layout.shared import SWIZZLE_ALIGNMENT, box_bits, boxed
from ..analysis.effects import written_by
from ..analysis.facts import Facts
from ..analysis.tensor_maps import bits_along, tma_axes, tma_obstacle
from ..layouts.rules import recomputable_tiles
from ..obstacles import NoTma, Obstacle, first_of
from ..operations import AddTile, StoreByTma
from ..plan import Plan
from .boxes import tma_operands

_BOX_BYTES = 2048


def use_tma_stores(program: Program, plan: Plan) -> None:
    if not plan.rings:
        return
    releases = any(call.operation.releases for call in program.calls())
    accesses: Counter[Value] = Counter()
    for access in program.calls_of(Access):
        accesses.update(plan.facts.array(access.args[0]).origins)
    for simt in program.calls_of(Simt):
        accesses.update(written_by(simt, plan.facts))
    recomputable = recomputable_tiles(program)
    for call in program.calls_of(Store):
        origins, tile = plan.facts.array(call.args[0]).origins, call.args[-1]
        # Barriers don't order TMA's writes, so this store must be all that touches the array.
        in_any_order = call.operation.steps == tile.shape or isinstance(call.operation, AddTile)
        alone = in_any_order and all(accesses[origin] == 1 for origin in origins)
        obstacle = tma_obstacle(call, plan.facts, plan.target) or first_of(
            {
                NoTma.RELEASES: releases,
                NoTma.OTHER_ACCESSES: not alone,
                NoTma.LAYOUT: not tile.in_registers or tile in recomputable,
            }
        )
        plan.record(call, obstacle or _try_store(program, plan.facts, call))


def _try_store(program: Program, facts: Facts, call: Call[Store]) -> Obstacle | None:
    """Works if the tile falls into boxes that each belong to one warp: then no warp waits."""
    tile, axes = call.args[-1], tma_axes(call, facts)
    layout, itemsize = tile.register_layout, tile.dtype.itemsize
    # TMA writes whole 16-byte chunks, even past the end of a row.
    if facts.array(call.args[0]).traits.axes[axes[0]].extent_divisor * itemsize < VECTOR_BYTES:
        return NoTma.RAGGED_ROWS
    # TMA writes all of a box, so each must be all elements, or else all padding and left out.
    deciding = deciding_bits(tile.shape)
    if layout.has_copies or not deciding.isdisjoint(layout.warps):
        return NoTma.LAYOUT
    box, room = [], log2(_BOX_BYTES // itemsize)
    for bits in box_bits(bits_along(call, axes), itemsize):
        box.append(leading_run(bits, {*layout.registers, *layout.lanes} - deciding)[:room])
        room -= len(box[-1])
    shared = boxed(box, itemsize)
    has_lanes = all(any(bit in bits for bits in box) for bit in layout.lanes)
    if not (has_lanes and shared.swizzle and shared.size >= SWIZZLE_ALIGNMENT // 2):
        return NoTma.LAYOUT
    # No box that is stored may start before the array and reach into it.
    for axis, bits in zip(axes, box):
        if call.operation.steps[axis] % (1 << len(bits)):
            return NoTma.MISALIGNED_BOXES
    with building_before(call) as builder:
        operands, boxes = tma_operands(program, builder, call, facts, box, shared)
        for scalar in builder.region.calls():
            scalar.result.layout = SCALAR
    buffers = 1 if set(boxes.outside).isdisjoint(layout.registers) else 2
    call.become(StoreByTma(boxes, buffers, isinstance(call.operation, AddTile)), [*operands, tile])
    return None
