"""Makes a pipelined kernel persistent: only as many blocks are launched as fit, and they loop.

The producer can then load the first tiles of the grid's next block while the consumers still store
the results of the last, so the pipeline never drains. The grid becomes the outermost loop:

    %0 = block_id(axis=0)           for %1 in range(resident_block(), grid size, resident blocks):
    ...                      ->         %0 = the id along axis 0 of the block that runs %1-th
                                        ...

The blocks of a cluster must stay in step. Those of them that fall past the end of the grid repeat
its last block, with their writes switched off.
"""

from ...ir.builder import Builder, building_before, insert_after, insert_before
from ...ir.program import For, If, Program, Statement, Value
from ...language.arithmetic import minimum
from ...language.casts import cast
from ...language.core.base import TileSpec
from ...language.core.memory import Access, BlockId, NumBlocks
from ...language.core.numbers import Cast
from ...language.dtypes import int32, uint32
from ..operations import ResidentBlock, Unpair
from ..plan import Plan
from .block_order import block_ids, blocks_have_equal_work, sharing_axes
from .multicast import compare_with_peer, persistence_obstacle

GRID_PARAMETERS = ("grid.x", "grid.y", "grid.z")


def make_persistent(program: Program, plan: Plan) -> None:
    if not plan.pipelined or plan.own_copies:
        return
    if obstacle := persistence_obstacle(program, plan):
        return plan.record(program, obstacle)
    plan.persistent, may_idle = True, not blocks_have_equal_work(plan)
    looped = [load for load, chosen in plan.pipelined.items() if chosen.in_loop]
    sharing, body = sharing_axes(program, looped), program.take_all()
    loop, grid, total = _add_grid_loop(program, plan.cluster)

    builder, ids = Builder(loop.body), {}
    with builder.tile_code(loop.index, total, *grid) as (number, count, *sizes):
        for peer in (peer for peer in (0, 1, 2) if peer < plan.cluster):
            in_grid = minimum(number ^ peer, count - 1)
            tiles = block_ids(in_grid, sizes, sharing, width=max(plan.cluster // 2, 1))
            ids[peer] = list(map(builder.value_of, tiles))
        is_in_grid = builder.value_of(number < count)
    loop.body.append(*body)

    for call in program.calls():
        if isinstance(call.operation, BlockId | NumBlocks):
            sources = ids[0] if isinstance(call.operation, BlockId) else grid
            call.become(Cast(int32), [sources[call.operation.axis]])
        elif isinstance(call.operation, Access) and call.operation.writes and plan.cluster > 1:
            _run_only_if(is_in_grid, call)
    if plan.cluster > 1 and may_idle:
        return _pair_if_even(program, plan, loop, ids[0][sharing[0]], grid[sharing[0]])
    for peer in sorted(ids.keys() - {0}):
        compare_with_peer(program, plan, peer, dict(zip(ids[0], ids[peer])))


def _pair_if_even(program: Program, plan: Plan, loop: For, own_id: Value, size: Value) -> None:
    """Blocks that may return early are in step only if they differ along just the first axis.

    That holds for every pair if the grid's size along that axis is even. If not, each block works
    alone.
    """
    with building_before(loop) as builder, builder.tile_code(size) as (count,):
        is_even = builder.value_of(count % 2 == 0)
        builder.emit(Unpair(), builder.value_of(count % 2 == 1))
    builder = Builder()
    with builder.tile_code(own_id, is_even) as (own, even):
        peer_id = builder.value_of(own ^ cast(even, uint32))
    assert own_id.call
    insert_after(own_id.call, *builder.region.take_all())
    compare_with_peer(program, plan, 1, {own_id: peer_id}, is_even)


def _add_grid_loop(program: Program, cluster: int) -> tuple[For, list[Value], Value]:
    """Also returns the grid's sizes and their product. All are unsigned, for cheaper division."""
    builder = Builder(program)
    signed = [program.add_parameter(name, TileSpec(int32)) for name in GRID_PARAMETERS]
    signed += [builder.emit(ResidentBlock()), builder.emit(ResidentBlock(count=True))]
    with builder.tile_code(*signed) as tiles:
        x, y, z, first, residents = (cast(tile, uint32) for tile in tiles)
        total = x * y * z
        whole_clusters = (total + (cluster - 1)) // cluster * cluster
        start, stop, step = map(builder.value_of, (first, whole_clusters, residents))
    builder.add(loop := For(start, stop, step))
    loop.counts_up = True
    return loop, list(map(builder.value_of, (x, y, z))), builder.value_of(total)


def _run_only_if(condition: Value, statement: Statement) -> None:
    branch = If(condition)
    insert_before(statement, branch)
    statement.remove()
    branch.regions[0].append(statement)
