"""Marks the asynchronous products that must copy their left operand, to avoid a fault in ptxas.

When a loop feeds `wgmma` from registers that the loop never writes, CUDA 13.0's ptxas may give
those registers to other values, and every iteration but the first is wrong. LLVM may hoist more
than we do, so an operand is used as it is only if every iteration surely computes all of it anew.

    yield wgmma(cat(%invariant, %loaded), ...)    ->    yield wgmma(..., copies_left=true)
"""

from dataclasses import replace

from ...ir.program import Call, If, Program, Region, Value
from ...ir.queries import loops_around
from ...language.core.base import Operation
from ...language.core.collective import Field, Reduce
from ...language.core.elementwise import Elementwise
from ...language.core.numbers import Bitcast, Cast
from ...language.core.views import Broadcast, Permute, Reshape
from ...language.pieces import Concatenate
from ...language.slicing import Slice
from ..operations import AcquireSlot, Move, UnitMma, is_async_mma
from ..plan import Plan

_CHANGES_WITH_ITS_OPERAND = (
    Move | Cast | Bitcast | Reshape | Permute | Broadcast | Slice | Reduce | Field
)


def copy_invariant_operands(program: Program, plan: Plan) -> None:
    for product in program.calls_of(UnitMma):
        left, loops = product.args[0], loops_around(product.parent)
        if is_async_mma(product.operation) and left.in_registers and loops:
            fresh: set[Value] = set()
            _find_fresh_values(loops[0].body, fresh)
            product.operation = replace(product.operation, copies_left=left not in fresh)


def _find_fresh_values(region: Region, fresh: set[Value]) -> None:
    """Adds those in which every element comes from a slot or a product of this same iteration."""
    for statement in region.statements:
        for inner in statement.regions:
            _find_fresh_values(inner, fresh)
        if isinstance(statement, Call):
            inherits = _passes_change_on(statement) and not fresh.isdisjoint(statement.args)
            if isinstance(statement.operation, Concatenate):
                inherits = fresh.issuperset(statement.args)
            if inherits or isinstance(statement.operation, AcquireSlot | UnitMma):
                fresh.add(statement.result)
        elif isinstance(statement, If):
            fresh.update(phi.result for phi in statement.phis if fresh.issuperset(phi.incoming))


def _passes_change_on(call: Call[Operation]) -> bool:
    """LLVM may settle a `select` at compile time, and so it may `x * 0` in integers."""
    if isinstance(call.operation, Elementwise):
        return call.result.dtype.is_float
    return isinstance(call.operation, _CHANGES_WITH_ITS_OPERAND)
