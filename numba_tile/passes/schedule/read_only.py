"""Marks the loads of arrays that never change while the kernel runs, as `ld.global.nc`.

ptxas may then move such a load above stores and barriers, and merge two that are the same. A norm
that reads its row in two short loops reads it once. Kernels with products are left alone, since
their registers are spoken for. The IR does not change.
"""

from dataclasses import replace

from ...ir.program import Program
from ...language.core.memory import Access
from ..analysis.effects import written_arrays
from ..operations import UnitMma
from ..plan import Plan
from .block_order import blocks_are_independent


def mark_read_only_loads(program: Program, plan: Plan) -> None:
    # A kernel that can wait for another, or for its caller's threads, may see what those write.
    if plan.cooperative or program.calls_of(UnitMma) or not blocks_are_independent(program):
        return
    written = written_arrays(program, plan.facts)
    for call in program.calls_of(Access):
        if written.isdisjoint(plan.facts.array(call.args[0]).origins):
            plan.accesses[call] = replace(plan.accesses[call], read_only=True)
