"""Finds the `wgmma`s that must copy their left operand, to get round a fault in ptxas.

When a loop feeds one from registers that it does not write, CUDA 13.0's ptxas may hand those
registers to other values, and every iteration but the first is wrong. So an operand is used as it
is only if each iteration surely computes all of it, whatever LLVM hoists.
"""

from __future__ import annotations

from dataclasses import replace

from ..frontend.program import Call, Copy, Program, Variable
from ..language.core.collective import Field, Reduce
from ..language.core.elementwise import Elementwise
from ..language.core.numbers import Bitcast, Cast
from ..language.core.views import Broadcast, Permute, Reshape
from .operations import Move, Product, Take
from .overlap import is_wgmma

_FROM_EVERY_ELEMENT = Move | Cast | Bitcast | Reshape | Permute | Broadcast | Reduce | Field


def copy_stale_operands(program: Program) -> None:
    products = [call for call in program.calls() if is_wgmma(call) and call.args[0].in_registers]
    if not products:
        return
    cfg, labels = program.cfg(), program.labels()
    for product in products:
        if loops := cfg.in_loops(labels[product]):
            # The header runs before the wait for the last iteration's products.
            fresh = _fresh_values(program, loops[0].body - {loops[0].header})
            product.plan = replace(product.plan, copies_left=product.args[0] not in fresh)


def _fresh_values(program: Program, labels: set[int]) -> set[Variable]:
    """Those in which every element comes from a slot or a product of these blocks."""
    definitions = program.definitions()
    fresh: set[Variable] = set()
    calls: set[Call] = set()
    for label in sorted(labels):
        for call in program.blocks[label].calls:
            inherits = _passes_change_on(call) and not fresh.isdisjoint(call.args)
            if inherits or isinstance(call.operation, Take | Product):
                calls.add(call)
                if calls.issuperset(definitions[call.target]):
                    fresh.add(call.target)
    return fresh


def _passes_change_on(call: Call) -> bool:
    """A choice may be settled at compile time, and so may `x * 0` in integers."""
    if isinstance(call.operation, Elementwise):
        return call.target.spec.dtype.is_float
    return isinstance(call.operation, _FROM_EVERY_ELEMENT | Copy)
