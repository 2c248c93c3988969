"""Spreads a tile that is too large for one block's registers over the blocks of a cluster.

The cluster then acts as one large block. A block's rank is the high bits of its warps' numbers, so
layouts need nothing new: a float32[65536] lies in 64 warps, 8 in each of 8 blocks. Every
barrier waits for the whole cluster, and what a thread writes to shared memory goes to every
block's. That is cheap for the partial results of a reduction, and dear for a whole tile, so a
kernel that moves tiles between warps is scheduled again with no cluster.

The IR does not change. The launch starts a whole cluster for each point of the grid.
"""

from ...ir.program import Program
from ...language.core.collective import Scan
from ...language.core.elementwise import Elementwise
from ...language.core.tally import Tally
from ...target import WARP_SIZE
from ..analysis.effects import thread_code_in
from ..obstacles import NoSplit, first_of
from ..operations import UnitMma
from ..plan import Plan
from .block_order import blocks_are_independent

# Several blocks of this size share a multiprocessor, so that some load while others compute.
_ELEMENTS_FOR_A_BLOCK = 8192
_LONGEST_ROW, _LARGEST_TILE = 16384, 32768  # that one block keeps to itself
_MOST_WARPS = 16  # on a multiprocessor too, if each thread is to have 128 registers


def split_over_cluster(program: Program, plan: Plan) -> None:
    if program.calls_of(UnitMma) or plan.cooperative:
        return
    tiles = [call.result for call in program.calls() if call.result.is_tile]
    largest = max((tile.padded_size for tile in tiles), default=1)
    longest = max((max(tile.shape) for tile in tiles), default=1)
    wanted = plan.hints.cluster or 1
    if not plan.hints.cluster and (longest > _LONGEST_ROW or largest > _LARGEST_TILE):
        wanted = min(largest // _ELEMENTS_FOR_A_BLOCK, plan.target.largest_cluster or 2)
    if wanted == 1:
        return
    obstacle = first_of(
        {
            NoSplit.OLD_GPU: wanted > plan.target.largest_cluster,
            NoSplit.EXPORTED: not plan.target.can_widen_grid,
            NoSplit.SMALL_TILE: largest < wanted * WARP_SIZE * 8,
            NoSplit.ORDER_SHOWS: thread_code_in(program) or not blocks_are_independent(program),
            NoSplit.MOVES_TILES: not plan.may_split or any(map(program.calls_of, (Scan, Tally))),
        }
    )
    if obstacle:
        return plan.record(program, obstacle)
    plan.split = plan.cluster = wanted
    _choose_warps(program, plan, largest // wanted)


def _choose_warps(program: Program, plan: Plan, elements: int) -> None:
    """The more of the registers hold the tile, the more blocks are resident to hide the waits.

    A thread has 32 elements, or 64 if it also needs many other registers, as exact division does.
    """
    divides = any(
        call.operation == Elementwise("truediv") and call.result.padded_size >= elements
        for call in program.calls()
    )
    is_dense = divides or elements > _ELEMENTS_FOR_A_BLOCK
    warps = min(max(elements // (WARP_SIZE * (64 if is_dense else 32)), 1), _MOST_WARPS)
    plan.warps = plan.split * (plan.hints.warps or warps)
    if is_dense and not plan.hints.warps:
        plan.blocks_per_sm = _MOST_WARPS // warps
