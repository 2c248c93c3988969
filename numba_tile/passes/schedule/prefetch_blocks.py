"""Has a block that is spread over a cluster ask L2 for the tile that a later block will load.

Such blocks spend much of their lives at the cluster's barriers, and few of them fit on the GPU at
once, so memory would idle meanwhile. The request goes out once the block's own tile has arrived.

    %1 = load(x, %block)                    %1 = load(x, %block)
    %2 = reduce(%1)                 ->      %2 = reduce(%1)
                                            if %block + distance < num_blocks(axis=0):
                                                prefetch(x, %block + distance)
"""

from ...ir.builder import Builder, insert_after
from ...ir.program import Call, If, Program, is_call
from ...ir.queries import grid_axes_behind
from ...language.core.collective import Reduce
from ...language.core.memory import BlockId, Load, NumBlocks
from ...layout.registers import VECTOR_BYTES
from ..operations import Prefetch
from ..plan import Plan
from .iterations import scalar_code

# About what the blocks that are resident on an H100 have loaded. Half as far gained nothing.
_BYTES_AHEAD = 8 << 20
_LEAST_BYTES = 1 << 16


def prefetch_for_later_blocks(program: Program, plan: Plan) -> None:
    reductions = [each for each in program.statements if is_call(each, Reduce)]
    if plan.split == 1 or not reductions:
        return
    before = program.statements[: program.statements.index(reductions[0])]
    if not (loads := [each for each in before if is_call(each, Load) and _suits(each, plan)]):
        return
    distance = max(_BYTES_AHEAD // sum(load.result.padded_bytes for load in loads), 1)
    builder = Builder(location=loads[0].location)
    with scalar_code(builder):
        ids = builder.emit(BlockId(0)), builder.emit(NumBlocks(0))
        with builder.tile_code(*ids) as (own, count):
            later, exists = map(builder.value_of, (own + distance, own < count - distance))
    builder.add(branch := If(exists, builder.location))
    for load in loads:
        args = [later if arg.operation == BlockId(0) else arg for arg in load.args]
        branch.regions[0].append(request := Call(Prefetch(load.operation), args, load.location))
        plan.accesses[request] = plan.accesses[load]
    insert_after(reductions[0], *builder.region.take_all())


def _suits(load: Call[Load], plan: Plan) -> bool:
    """With narrow accesses, the requests would cost more than they save."""
    is_wide = load.result.dtype.itemsize << len(plan.accesses[load].vector) == VECTOR_BYTES
    varying = [arg for arg in load.args if 0 in grid_axes_behind([arg])]
    has_plain_index = bool(varying) and all(arg.operation == BlockId(0) for arg in varying)
    return is_wide and has_plain_index and load.result.padded_bytes >= _LEAST_BYTES
