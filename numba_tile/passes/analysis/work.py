"""Refuses a kernel that would keep LLVM and ptxas busy for minutes, and take gigabytes.

Lowering writes out an operation once for each element that a thread holds, so the size of the
machine code follows from the layouts, and is known before any of it is made.
"""

from ...errors import TileUnsupportedFeatureError
from ...ir.program import Call, Program
from ...language.core.base import Operation
from ...language.core.rows import MapRows
from ...limits import MAX_WORK

_MOST_REGISTERS = 255
# ptxas takes about this many times as long over an instruction when the values have to spill.
_COST_OF_SPILLING = 8


def _work(call: Call[Operation]) -> int:
    tiles = [value for value in (call.result, *call.args) if value.in_registers]
    elements = max((tile.register_layout.register_count for tile in tiles), default=1)
    if isinstance(call.operation, MapRows):
        return max(elements // call.result.shape[-1], 1) * len(call.operation.combiner.steps)
    return elements * (_COST_OF_SPILLING if elements > _MOST_REGISTERS else 1)


def check_work(program: Program) -> None:
    work = sum(map(_work, program.calls()))
    if work > MAX_WORK:
        raise TileUnsupportedFeatureError(
            f"{program.name}() gives a thread {work:,} units of work, which is past the limit of"
            f" {MAX_WORK:,}. Use smaller tiles, and loop with range() in place of unrolling.",
            max(program.calls(), key=_work).location,
        )
