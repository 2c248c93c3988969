"""Chooses how the producer fills each ring: by TMA, by `cp.async`, or through its registers.

TMA is best, since one thread starts the whole copy. `cp.async` can gather, and is the best that
GPUs before Hopper have. Ordinary loads always work. For `%1 = load(a, i, k)`, the three are:

    fill_by_tma(a.map, i, k, ring=ring0)
    fill_by_cp_async(a, i, k, ring=ring0)
    fill_from_registers(load(a, i, k), ring=ring0)
"""

from typing import Any

from ...ir.builder import building_before
from ...ir.program import Call, Program, Statement
from ...ir.queries import is_zero
from ...language.core.base import Shape, TileSpec
from ...language.core.memory import Access, Gather, Load
from ...layout.linear import axis_bits
from ...layout.shared import BANK_BYTES, SharedLayout, box_bits, boxed
from ..analysis.coalescing import Footprint, footprint
from ..analysis.tensor_maps import bits_along, tma_axes, tma_obstacle
from ..obstacles import NoAsyncCopy, NoTma, Obstacle, first_of
from ..operations import FillByCpAsync, FillByTma, FillFromRegisters, Ring
from ..plan import Plan
from .boxes import tma_operands


def add_rings(program: Program, plan: Plan) -> dict[Call[Access], list[Call[Any]]]:
    """For each pipelined load, the calls that fill one slot. The last of them names the ring."""
    rings: dict[tuple[Statement, Shape], Ring] = {}
    fills = {}
    for load in plan.pipelined:
        key = plan.pieces.get(load, load), load.result.shape
        fills[load] = add_ring(program, plan, load, rings.get(key))
        rings[key] = fills[load][-1].operation.ring
    return fills


def add_ring(
    program: Program, plan: Plan, load: Call[Access], shared: Ring | None = None
) -> list[Call[Any]]:
    """Gives `load` a ring, or a share of one, and returns the calls that fill one slot of it."""
    no_tma = tma_obstacle(load, plan.facts, plan.target)
    if no_tma is not NoTma.INDEXED:  # `tiled_accesses.py` has said why it is still a gather.
        plan.record(load, no_tma)
    ring = shared or _new_ring(plan, load, not no_tma)
    ring.loads += 1
    if no_tma:
        return _fill_by_threads(plan, load, ring)
    return [_fill_by_tma(program, plan, load, ring)]


def _new_ring(plan: Plan, load: Call[Access], by_tma: bool) -> Ring:
    spec, chosen = TileSpec(load.result.dtype, load.result.shape), plan.pipelined[load]
    if by_tma:
        layout = boxed(bits_along(load, tma_axes(load, plan.facts)), spec.dtype.itemsize)
    else:
        layout = _layout_for_threads(load, footprint(load, plan.facts))
    ring = Ring(len(plan.rings), spec, layout, by_tma, chosen.in_loop, chosen.multicast_peer)
    ring.rides_along = chosen.rides_along
    plan.rings.append(ring)
    return ring


def _pads_with_zeros(load: Call[Access]) -> bool:
    access = load.operation
    if isinstance(access, Load):
        return not (access.padding.bits or access.extension) or not access.check_bounds
    assert isinstance(access, Gather)
    return is_zero(access.split(load.args).values[0])


def _fill_by_tma(program: Program, plan: Plan, load: Call[Access], ring: Ring) -> Call[FillByTma]:
    box = box_bits(bits_along(load, tma_axes(load, plan.facts)), ring.spec.dtype.itemsize)
    if ring.multicasts and 1 << sum(map(len, box)) == load.result.padded_size:
        # Each of the two blocks fetches half of the boxes, so there must be at least two.
        outermost = max(position for position, bits in enumerate(box) if bits)
        box[outermost] = box[outermost][:-1]
    with building_before(load) as builder:
        operands, boxes = tma_operands(program, builder, load, plan.facts, box, ring.layout)
    agrees = plan.pipelined[load].peer_agrees
    operands += [agrees] if agrees else []
    return Call(FillByTma(ring, boxes), operands, load.location)


def _layout_for_threads(load: Call[Access], memory: Footprint) -> SharedLayout:
    long_axes = [bits for bits in axis_bits(load.result.shape) if bits]
    return boxed(sorted(long_axes, key=lambda bits: memory.bits.index(bits[0])), memory.itemsize)


def async_copy_obstacle(plan: Plan, load: Call[Access]) -> Obstacle | None:
    memory = footprint(load, plan.facts)
    vector = memory.bits[: memory.aligned]
    wide_enough = memory.itemsize << len(vector) >= BANK_BYTES
    stays_together = vector == _layout_for_threads(load, memory).vector()[: len(vector)]
    return first_of(
        {
            NoAsyncCopy.NARROW: not (wide_enough and stays_together),
            NoAsyncCopy.PADDING: not _pads_with_zeros(load),
            NoAsyncCopy.RAGGED: memory.masked_alike < memory.aligned,
        }
    )


def _fill_by_threads(plan: Plan, load: Call[Access], ring: Ring) -> list[Call[Any]]:
    no_copy = async_copy_obstacle(plan, load)
    plan.record(load, no_copy)
    assert isinstance(load.operation, Load | Gather)
    if not no_copy:
        return [Call(FillByCpAsync(ring, load.operation), load.args, load.location)]
    ring.through_registers = True
    again = Call(load.operation, load.args, load.location)
    return [again, Call(FillFromRegisters(ring), [again.result], load.location)]
