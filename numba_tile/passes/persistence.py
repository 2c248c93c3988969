"""Makes a pipelined kernel loop over the grid, so that one block's loads overlap the last's end."""

from __future__ import annotations

from .._numba import ir
from ..frontend.program import Call, Copy, Program, Variable, branch, jump, leave
from ..language.core.base import Operation, TileSpec
from ..language.core.elementwise import Elementwise
from ..language.core.memory import Access, BlockId, NumBlocks
from ..language.core.numbers import Cast
from ..language.dtypes import int32, uint32
from ..language.modes import MemoryOrder
from .dead_code import backward_slice
from .operations import Resident
from .pipelining import Slice

GRID_PARAMETERS = ("grid.x", "grid.y", "grid.z")


def can_persist(program: Program, loads: list[Call]) -> bool:
    """Blocks must not wait for each other, and must have equal work: they are dealt out in turn."""
    for call in program.calls():
        operation = call.operation
        plain = isinstance(operation, Access) and operation.order is MemoryOrder.WEAK
        if operation.has_effect and not plain:
            return False
    conditions = [program.blocks[label].terminator.cond for label in Slice(program, loads).branches]
    sources = backward_slice(program.definitions(), conditions)
    return not any(isinstance(call.operation, BlockId) for call in sources)


class _Emitter:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.label = program.new_block()
        self.body = program.blocks[self.label].body

    def __call__(self, operation: Operation | str, *args: Variable) -> Variable:
        operation = Elementwise(operation) if isinstance(operation, str) else operation
        self.body.append(self.program.call(operation, args))
        return self.body[-1].target

    def assign(self, merge: Variable, value: Variable, next_label: int) -> None:
        self.body += [Call(merge, Copy(), [value], None), jump(next_label)]


def make_persistent(program: Program) -> None:
    """Wraps the body in `for block in range(resident, blocks in the grid, residents)`."""
    ends = [block for block in program.blocks.values() if isinstance(block.terminator, ir.Return)]
    grid_calls = program.calls_of(BlockId | NumBlocks)
    grid = [program.parameter(name, TileSpec(int32)) for name in GRID_PARAMETERS]
    entry, head, start, again, done = (_Emitter(program) for _ in range(5))

    # Unsigned, since that division is the cheaper one.
    x, y, z = (entry(Cast(uint32), size) for size in grid)
    total, merge = entry("mul", entry("mul", x, y), z), program.variable(TileSpec(uint32))
    entry.assign(merge, entry(Cast(uint32), entry(Resident())), head.label)

    block = head(Copy(), merge)
    head.body.append(branch(head("less", block, total), start.label, done.label))

    row = start("floordiv", block, x)
    ids = [start("mod", block, x), start("mod", row, y), start("floordiv", row, y)]
    start.body.append(jump(0))
    for call in grid_calls:
        source = (ids if isinstance(call.operation, BlockId) else grid)[call.operation.axis]
        call.operation, call.args = Cast(int32), [source]

    for end in ends:
        end.body[-1] = jump(again.label)
    residents = again(Cast(uint32), again(Resident(count=True)))
    again.assign(merge, again("add", block, residents), head.label)
    done.body.append(leave())
    program.renumber(entry.label)
