"""Chooses how the producer fills each ring: by TMA, by `cp.async`, or through its registers.

TMA is best, since one thread starts the whole copy. `cp.async` can gather, and is the best that
GPUs before Hopper have. Ordinary loads always work. For `%1 = load(a, i, k)`, the three are:

    fill_by_tma(a.map, i, k, ring=ring0)
    fill_by_cp_async(a, i, k, ring=ring0)
    fill_from_registers(load(a, i, k), ring=ring0)
"""

from ...ir.program import Call, Program
from ...ir.queries import is_zero
from ...language.core.base import Operation, TileSpec
from ...language.core.memory import Access, Gather, Load
from ...layout.linear import axis_bits
from ...layout.shared import BANK_BYTES, SharedLayout, box_bits, boxed
from ..analysis.coalescing import Footprint, footprint
from ..analysis.tensor_maps import bits_along, describe_boxes, tma_axes, tma_obstacle
from ..obstacles import NoAsyncCopy, NoTma, Obstacle, first_of
from ..operations import FillByCpAsync, FillByTma, FillFromRegisters, Ring
from ..plan import Plan


def add_ring(program: Program, plan: Plan, load: Call[Access]) -> list[Call[Operation]]:
    """Makes a ring for `load`, and returns the calls that fill one slot of it."""
    spec, memory = TileSpec(load.result.dtype, load.result.shape), footprint(load, plan.facts)
    no_tma, chosen = tma_load_obstacle(plan, load), plan.pipelined[load]
    plan.record(load, no_tma)
    if no_tma:
        layout = _layout_for_threads(load, memory)
    else:
        layout = boxed(bits_along(load, tma_axes(load, plan.facts)), spec.dtype.itemsize)
    ring = Ring(len(plan.rings), spec, layout, not no_tma, chosen.in_loop, chosen.multicast_peer)
    plan.rings.append(ring)
    if no_tma:
        return _fill_by_threads(plan, load, ring)
    return [_fill_by_tma(program, plan, load, ring)]


def tma_load_obstacle(plan: Plan, load: Call[Access]) -> Obstacle | None:
    padding = None if _pads_with_zeros(load) else NoTma.PADDING
    return tma_obstacle(load, plan.facts, plan.target) or padding


def _pads_with_zeros(load: Call[Access]) -> bool:
    access = load.operation
    if isinstance(access, Load):
        return access.padding.bits == 0 or not access.check_bounds
    assert isinstance(access, Gather)
    return is_zero(access.split(load.args).values[0])


def _fill_by_tma(program: Program, plan: Plan, load: Call[Access], ring: Ring) -> Call[FillByTma]:
    axes = tma_axes(load, plan.facts)
    box = box_bits(bits_along(load, axes), ring.spec.dtype.itemsize)
    if ring.multicasts and 1 << sum(map(len, box)) == load.result.padded_size:
        # Each of the two blocks fetches half of the boxes, so there must be at least two.
        outermost = max(position for position, bits in enumerate(box) if bits)
        box[outermost] = box[outermost][:-1]
    tensor_map, boxes = describe_boxes(program, load, plan.facts, axes, box, ring.layout)
    agrees = plan.pipelined[load].peer_agrees
    operands = [tensor_map, *load.args[1:], *([agrees] if agrees else [])]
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


def _fill_by_threads(plan: Plan, load: Call[Access], ring: Ring) -> list[Call[Operation]]:
    no_copy = async_copy_obstacle(plan, load)
    plan.record(load, no_copy)
    assert isinstance(load.operation, Load | Gather)
    if not no_copy:
        return [Call(FillByCpAsync(ring, load.operation), load.args, load.location)]
    ring.through_registers = True
    again = Call(load.operation, load.args, load.location)
    return [again, Call(FillFromRegisters(ring), [again.result], load.location)]
