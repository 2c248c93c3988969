"""Chooses how the producer fills each ring: by TMA, by `cp.async`, or through its registers."""

from __future__ import annotations

from ..frontend.program import Call, Program
from ..language.core.memory import Load
from ..layout.linear import axis_bits
from ..layout.shared import BANK_BYTES, box_bits, boxed
from .coalescing import Footprint, footprint
from .facts import Facts
from .obstacles import NoAsyncCopy, NoTma, Obstacle, first_of, record
from .operations import (
    FillByCopy,
    FillByTma,
    FillFromRegisters,
    Ring,
)
from .pairing import Agreement
from .plan import Plan
from .products import is_zero
from .tensor_maps import bits_along, describe_boxes, tma_axes, tma_obstacle


def _pads_with_zeros(program: Program, load: Call) -> bool:
    access = load.operation
    if isinstance(access, Load):
        return access.padding.bits == 0 or not access.check_bounds
    return is_zero(access.split(load.args).values[0], program.definitions())


def tma_load_obstacle(program: Program, plan: Plan, facts: Facts, load: Call) -> Obstacle | None:
    padding = None if _pads_with_zeros(program, load) else NoTma.PADDING
    return tma_obstacle(load, facts, plan.target) or padding


def _fill_by_tma(
    program: Program, facts: Facts, load: Call, ring: Ring, agreement: Agreement | None
) -> list[Call]:
    axes = tma_axes(load, facts)
    box = box_bits(bits_along(load, axes), ring.spec.dtype.itemsize)
    if ring.paired and 1 << sum(map(len, box)) == load.target.padded_size:
        # Each block of a pair needs a box to fetch.
        outermost = max(position for position, bits in enumerate(box) if bits)
        box[outermost] = box[outermost][:-1]
    tensor_map, boxes = describe_boxes(program, load, facts, axes, box, ring.layout)
    operands = [tensor_map, *load.args[1:], *([agreement.holds] if agreement else [])]
    return [program.call(FillByTma(ring, boxes), operands, load.location)]


def _fill_by_threads(program: Program, load: Call, ring: Ring, memory: Footprint) -> list[Call]:
    """By `cp.async` if it can, and otherwise through the producer's registers."""
    vector = memory.bits[: memory.aligned]
    wide_enough = memory.itemsize << len(vector) >= BANK_BYTES
    stays_together = vector == ring.layout.vector()[: len(vector)]
    no_copy = first_of(
        {
            NoAsyncCopy.NARROW: not (wide_enough and stays_together),
            NoAsyncCopy.PADDING: not _pads_with_zeros(program, load),
            NoAsyncCopy.RAGGED: memory.masked_alike < memory.aligned,
        }
    )
    record(load, no_copy)
    if not no_copy:
        return [program.call(FillByCopy(ring, load.operation), load.args, load.location)]
    ring.through_registers = True
    again = program.call(load.operation, load.args, load.location)
    return [again, program.call(FillFromRegisters(ring), [again.target], load.location)]


def add_ring(
    program: Program,
    plan: Plan,
    facts: Facts,
    load: Call,
    in_loop: bool,
    agreement: Agreement | None,
) -> list[Call]:
    """Makes a ring for `load`, and returns the producer's calls that fill one slot of it."""
    spec, memory = load.target.spec, footprint(load, facts)
    no_tma = tma_load_obstacle(program, plan, facts, load)
    record(load, no_tma)
    if no_tma:
        long_axes = [bits for bits in axis_bits(spec.shape) if bits]
        nearest_first = sorted(long_axes, key=lambda bits: memory.bits.index(bits[0]))
    else:
        nearest_first = bits_along(load, tma_axes(load, facts))
    layout = boxed(nearest_first, spec.dtype.itemsize)
    ring = Ring(
        len(plan.rings), spec, layout, not no_tma, in_loop, agreement.peer if agreement else 0
    )
    plan.rings.append(ring)
    if no_tma:
        return _fill_by_threads(program, load, ring, memory)
    return _fill_by_tma(program, facts, load, ring, agreement)
