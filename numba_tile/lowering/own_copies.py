"""The software pipeline of a kernel with no producer, which `schedule/own_copies.py` explains.

Its rings have no mbarriers. One cursor serves for both ends, since a slot is refilled just after
its last use.
"""

from ..ir.program import Call
from ..passes.operations import AwaitGroup, CommitGroup, CopyAhead, CurrentSlot, RingDepth
from ..primitives import copies
from ..primitives.assembly import I32
from .addressing import addressing_of
from .builder import TileBuilder
from .registry import Operand, Values, lowers
from .rings import RingCursor, start_copies


@lowers(RingDepth)
def lower_ring_depth(builder: TileBuilder, call: Call[RingDepth]) -> Values:
    return [I32(call.operation.ring.depth)]


@lowers(CurrentSlot)
def lower_current_slot(builder: TileBuilder, call: Call[CurrentSlot]) -> Values:
    return [RingCursor(builder, call.operation.ring).tile().address]


@lowers(CopyAhead)
def lower_copy_ahead(builder: TileBuilder, call: Call[CopyAhead], *operands: Operand) -> None:
    """These instructions delay the products, so a tile that is all in bounds skips the masks."""
    where = addressing_of(builder, call, call.operation.access, operands)
    slot, poison = RingCursor(builder, call.operation.ring).tile(), call.operation.access.poison
    if (inside := where.whole_tile_allowed()) is None:
        start_copies(builder, where, slot, poison)
        return
    with builder.if_else(inside, likely=True) as arms:
        for arm, masked in zip(arms, (False, True)):
            with arm:
                start_copies(builder, where, slot, poison, masked)


@lowers(CommitGroup)
def lower_commit_group(builder: TileBuilder, call: Call[CommitGroup]) -> None:
    copies.copy_async_commit(builder)
    for ring in call.operation.rings:
        RingCursor(builder, ring).advance()


@lowers(AwaitGroup)
def lower_await_group(builder: TileBuilder, call: Call[AwaitGroup]) -> None:
    copies.copy_async_wait(builder, call.operation.pending)
    builder.barrier()
