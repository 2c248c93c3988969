"""Groups blocks into clusters, so that a tile which two of them load is read from L2 once.

In a matrix product, the blocks in one row of the grid load the same tile of A, and those in one
column the same tile of B. Two such blocks can each fetch half of the tile, and have TMA multicast
that half to both. A cluster of two shares one operand. A cluster of 2 x 2 shares both, which pays
for small products.

A load's *peer* is the other block, and is named by the bit in which their ranks in the cluster
differ. Whether the two want the same tile is settled at run time: the producer computes its peer's
index beside its own, and compares them. So nothing needs to be proved about the indices.

    %1 = load(b, k, j)        ->      fill_by_tma(b.map, k, j, equal(j, j of the peer), ring=ring1)
"""

import functools
import operator
from collections.abc import Mapping, Sequence

from ...ir.builder import building_before, insert_after, tile_of
from ...ir.program import Call, If, Loop, Program, Value
from ...ir.queries import backward_slice, forward_slice, grid_axes_behind
from ...ir.rewriting import replace_uses
from ...language.core.memory import Access, Gather
from ...layout.shared import SWIZZLE_ALIGNMENT
from ..analysis.effects import written_arrays
from ..analysis.tensor_maps import tma_obstacle
from ..obstacles import NoCluster, NoMulticast, NoPersistence, Obstacle, first_of
from ..operations import UnitMma
from ..plan import Plan
from .block_order import (
    blocks_are_independent,
    blocks_have_equal_work,
    blocks_idle_in_runs,
    sharing_axes,
    steering_axes,
)

LARGE_CLUSTER = 4
# Clusters of four leave some multiprocessors idle, which three blocks on each other one offset.
LARGE_CLUSTER_OCCUPANCY = 3
_SMALL_PRODUCT, SMALL_SLOT_BYTES = 64 * 64, 32 * 1024


def persistence_obstacle(program: Program, plan: Plan) -> Obstacle | None:
    # Dealing the blocks out in rotation is fair only if the busy ones all have the same work.
    is_fair = blocks_have_equal_work(plan) or blocks_idle_in_runs(plan)
    return first_of(
        {
            NoPersistence.ORDER_SHOWS: not blocks_are_independent(program),
            NoPersistence.UNEQUAL_WORK: not is_fair,
        }
    )


def form_clusters(program: Program, plan: Plan) -> None:
    """Only a persistent kernel has clusters, since it needs no grid of a particular size."""
    wanted = plan.hints.cluster
    is_possible = plan.pipelined and plan.target.has_multicast
    if is_possible and wanted != 1 and not persistence_obstacle(program, plan):
        plan.record(program, _choose_peers(program, plan))
    if wanted and wanted != plan.cluster and program.calls_of(UnitMma):
        plan.record(program, NoCluster.SIZE if plan.cluster > 1 else NoCluster.NO_MULTICAST)


def _choose_peers(program: Program, plan: Plan) -> Obstacle | None:
    looped = [load for load, chosen in plan.pipelined.items() if chosen.in_loop]
    by_tma = [load for load in looped if not tma_obstacle(load, plan.facts, plan.target)]
    loads = [load for load in by_tma if load.result.padded_bytes >= 2 * SWIZZLE_ALIGNMENT]
    sharing, steering = sharing_axes(program, looped), steering_axes(plan.pipelined)

    def is_gathered_operand(load: Call[Access]) -> bool:
        return isinstance(load.operation, Gather) and not plan.pipelined[load].rides_along

    obstacles: dict[Obstacle, object] = {
        NoMulticast.IDLE_BLOCKS: steering and steering.issuperset(sharing[:1]),
        NoMulticast.NO_TMA: not loads,
        NoMulticast.GATHERS: not plan.hints.cluster and any(map(is_gathered_operand, looped)),
        NoMulticast.READS_ITS_OUTPUT: not _can_repeat_a_block(program, plan),
        NoMulticast.THIN_PRODUCT: not plan.hints.cluster and _is_small_and_swapped(program, plan),
    }
    if obstacle := first_of(obstacles):
        return obstacle
    peers, wanted = [1] * len(loads), plan.hints.cluster
    is_large = wanted >= LARGE_CLUSTER if wanted else _is_limited_by_l2(program, loads)
    if len(sharing) >= 2 and is_large and not steering:
        along_each_axis = [1 if sharing[0] in grid_axes_behind(load.args) else 2 for load in loads]
        peers = along_each_axis if len(set(along_each_axis)) == 2 else peers
    plan.cluster = 2 * max(peers)
    for load, peer in zip(loads, peers):
        plan.pipelined[load].multicast_peer = peer
    return None


def _is_small_and_swapped(program: Program, plan: Plan) -> bool:
    """It has few rows or unpacks its weights, so DRAM or the threads are its limit, and not L2."""
    sizes = [call.result.padded_size for call in program.calls_of(UnitMma)]
    return bool(plan.swapped) and max(sizes) <= _SMALL_PRODUCT


def _is_limited_by_l2(program: Program, loads: Sequence[Call[Access]]) -> bool:
    """Small products do little with each byte, and small slots leave room for three blocks."""
    products = program.calls_of(UnitMma)
    return (
        all(call.operation.unit.is_asynchronous for call in products)
        and sum(call.result.padded_size for call in products) <= _SMALL_PRODUCT
        and sum(load.result.padded_bytes for load in loads) <= SMALL_SLOT_BYTES
    )


def _can_repeat_a_block(program: Program, plan: Plan) -> bool:
    """A block past the grid's end repeats the last one's reads, which must not race with writes."""
    reads = [call for call in program.calls_of(Access) if not call.operation.writes]
    written = written_arrays(program, plan.facts)
    return all(written.isdisjoint(plan.facts.array(call.args[0]).origins) for call in reads)


def compare_with_peer(
    program: Program, plan: Plan, peer: int, ids: Mapping[Value, Value], *conditions: Value
) -> None:
    """Works out whether `peer` loads the same tiles. `ids` maps this block's ids to the peer's."""
    loads = [load for load, chosen in plan.pipelined.items() if chosen.multicast_peer == peer]
    indices = backward_slice(arg for load in loads for arg in load.args)
    peers = _compute_again(program, indices & forward_slice(program, ids), ids)
    for load in loads:
        view_bounds = load.args[0].sources[1:] if load.args[0].call else ()
        own = [arg for arg in (*view_bounds, *load.args[1:]) if arg in peers]
        both = [*own, *(peers[arg] for arg in own)]
        with building_before(load) as builder, builder.tile_code(*both) as tiles:
            tests = [*map(operator.eq, tiles[: len(own)], tiles[len(own) :])]
            tests += map(tile_of, conditions)
            agrees = functools.reduce(operator.and_, tests) if tests else True
            plan.pipelined[load].peer_agrees = builder.value_of(agrees)


def _compute_again(
    program: Program, values: set[Value], inputs: Mapping[Value, Value]
) -> dict[Value, Value]:
    """Computes `values` a second time, from other `inputs`. Maps each value to its second one.

    No branch or loop around them depends on those inputs, so both can share the control flow.
    """
    seconds, values = dict(inputs), values - inputs.keys()
    calls, phis = [], []
    for statement in program.walk():
        if isinstance(statement, Call) and statement.result in values:
            calls.append(Call(statement.operation, statement.args, statement.location))
            insert_after(statement, calls[-1])
            seconds[statement.result] = calls[-1].result
        for phi in [phi for phi in statement.phis if not values.isdisjoint(phi.values)]:
            assert isinstance(statement, If | Loop)
            phis.append(statement.add_phi(*phi.incoming))
            seconds.update(zip(phi.values, phis[-1].values))
    replace_uses(calls, seconds)
    for phi in phis:
        phi.incoming = [seconds.get(value, value) for value in phi.incoming]
    return seconds
