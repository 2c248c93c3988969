"""Makes a pipelined kernel loop over the grid, so that one block's loads overlap the last's end.

A few resident blocks deal the grid out among themselves in turn. A cluster takes two neighbours,
or a square of four. Those of its blocks that fall past the end repeat the last, and don't write.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._numba import ir
from ..frontend.program import Call, Copy, Program, Variable, branch, jump, leave
from ..language.core.base import TileSpec
from ..language.core.memory import Access, BlockId, NumBlocks
from ..language.core.numbers import Cast
from ..language.dtypes import int32, uint32
from .block_order import block_ids
from .operations import Resident
from .scalar_code import ScalarCode

GRID_PARAMETERS = ("grid.x", "grid.y", "grid.z")


def make_persistent(
    program: Program, sharing: Sequence[int], cluster: int
) -> dict[int, dict[Variable, Variable]]:
    """Returns, for each bit of a rank, the ids of the peer that differs in it, by this block's."""
    ends = [block for block in program.blocks.values() if isinstance(block.terminator, ir.Return)]
    grid_calls = program.calls_of(BlockId | NumBlocks)
    sizes = [program.parameter(name, TileSpec(int32)) for name in GRID_PARAMETERS]
    labels = [program.new_block() for _ in range(5)]
    entry, head, start, again, done = (ScalarCode(program, program.blocks[n].body) for n in labels)

    # Unsigned, since that division is the cheaper one.
    grid = [entry(Cast(uint32), size) for size in sizes]
    total = entry("mul", entry("mul", *grid[:2]), grid[2])
    merge = program.variable(TileSpec(uint32))
    entry.calls += [Call(merge, Copy(), [entry(Cast(uint32), entry(Resident()))], None)]
    entry.calls += [jump(labels[1])]

    number = head(Copy(), merge)
    first_of_cluster = head("sub", number, head("mod", number, cluster))
    head.calls.append(branch(head("less", first_of_cluster, total), labels[2], labels[4]))

    def ids_of(peer: int) -> list[Variable]:
        in_grid = start("minimum", start("xor", number, peer), start("sub", total, 1))
        return block_ids(start, in_grid, grid, sharing, abreast=max(cluster // 2, 1))

    own, peers = ids_of(0), {peer: ids_of(peer) for peer in (1, 2) if peer < cluster}
    is_in_grid = start("less", number, total) if cluster > 1 else None
    start.calls.append(jump(0))
    for call in grid_calls:
        source = (own if isinstance(call.operation, BlockId) else grid)[call.operation.axis]
        call.operation, call.args = Cast(int32), [source]

    for end in ends:
        end.body[-1] = jump(labels[3])
    following = again("add", number, again(Cast(uint32), again(Resident(count=True))))
    again.calls += [Call(merge, Copy(), [following], None), jump(labels[1])]
    done.calls.append(leave())
    if is_in_grid:
        # An output may also have been passed as an input, which a spare block could read late.
        for write in [call for call in program.calls_of(Access) if call.operation.writes]:
            _only_if(program, is_in_grid, write)
    program.renumber(labels[0])
    return {peer: dict(zip(own, ids)) for peer, ids in peers.items()}


def _only_if(program: Program, condition: Variable, call: Call) -> None:
    """Splits the block of `call`, which has no result, so that a branch can go round it."""
    block = program.blocks[program.labels()[call]]
    position = block.calls.index(call)
    taken, skipped, rest = (program.new_block() for _ in range(3))
    program.blocks[taken].body = [call, jump(rest)]
    program.blocks[skipped].body = [jump(rest)]
    program.blocks[rest].body = block.body[position + 1 :]
    block.body[position:] = [branch(condition, taken, skipped)]
