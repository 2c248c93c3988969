"""Two warpgroups' turns at the tensor cores. Each waits at an mbarrier that the other signals."""

from __future__ import annotations

from llvmlite import ir

from ..frontend.numba_types import Site
from ..passes.operations import (
    PassTurn,
    TakeTurn,
)
from ..primitives import copies
from ..primitives.assembly import I32
from ..primitives.copies import MBARRIER_BYTES
from .builder import TileBuilder
from .registry import lowers


def turn_mbarrier(builder: TileBuilder, warpgroup: ir.Value) -> ir.Value:
    offset = builder.mul(warpgroup, I32(MBARRIER_BYTES))
    return builder.add(builder.shared(builder.plan.turn_mbarriers), offset)


@lowers(TakeTurn)
def lower_take_turn(builder: TileBuilder, site: Site) -> None:
    turns, group = builder.counter("turns"), builder.warpgroup()
    taken = builder.add(builder.load(turns), I32(1))
    builder.store(taken, turns)
    # The first warpgroup's first wait is for the phase before the first, which counts as over.
    copies.mbarrier_wait(
        builder, turn_mbarrier(builder, group), builder.and_(builder.xor(taken, group), I32(1))
    )


@lowers(PassTurn)
def lower_pass_turn(builder: TileBuilder, site: Site) -> None:
    other = builder.xor(builder.warpgroup(), I32(1))
    copies.mbarrier_arrive(builder, turn_mbarrier(builder, other), builder.is_first_lane())
