"""Sends a pipelined kernel's results out by TMA, so that the warps can go on to their next tile."""

from __future__ import annotations

from collections import Counter

from ..frontend.program import Call, Program
from ..language.core.memory import Access, Store
from ..language.core.threads import Simt
from ..layout.linear import log2
from ..layout.padding import deciding_bits
from ..layout.registers import VECTOR_BYTES, leading_run
from ..layout.shared import SWIZZLE_ALIGNMENT, box_bits, boxed
from .effects import written_by
from .facts import Facts
from .layouts import recomputable_tiles
from .obstacles import NoTma, Obstacle, first_of, record
from .operations import StoreByTma
from .plan import Plan
from .tensor_maps import bits_along, describe_boxes, tma_axes, tma_obstacle

_BOX_BYTES = 2048


def use_tma_stores(program: Program, plan: Plan, facts: Facts) -> None:
    if not plan.rings:
        return
    accesses = program.calls_of(Access)
    releases = any(call.operation.releases for call in program.calls())
    touches = Counter(origin for call in accesses for origin in facts[call.args[0]].origins)
    touches.update(origin for call in program.calls_of(Simt) for origin in written_by(call, facts))
    recomputable = recomputable_tiles(program)
    for call in program.calls_of(Store):
        # Barriers don't order TMA's writes, so this store must be all that touches the array.
        alone = (
            touches[facts[call.args[0]].whole] == 1 and call.operation.steps == call.args[-1].shape
        )
        obstacle = tma_obstacle(call, facts, plan.target) or first_of(
            {
                NoTma.RELEASES: releases,
                NoTma.OTHER_ACCESSES: not alone,
                NoTma.LAYOUT: not call.args[-1].in_registers or call.args[-1] in recomputable,
            }
        )
        record(call, obstacle or _try_store(program, facts, call))


def _try_store(program: Program, facts: Facts, call: Call) -> Obstacle | None:
    """Works if the tile falls into boxes that each belong to one warp: then no warp waits."""
    tile, axes = call.args[-1], tma_axes(call, facts)
    layout, itemsize = tile.layout, tile.spec.dtype.itemsize
    # TMA writes whole 16-byte chunks, even past the end of a row.
    if facts[call.args[0]].traits.axes[axes[0]].extent_divisor * itemsize < VECTOR_BYTES:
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
    tensor_map, boxes = describe_boxes(program, call, facts, axes, box, shared)
    one_box_each = set(boxes.outside).isdisjoint(layout.registers)
    call.operation, call.args[0] = StoreByTma(boxes, 1 if one_box_each else 2), tensor_map
    return None
