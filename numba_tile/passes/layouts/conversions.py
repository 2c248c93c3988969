"""Inserts the moves that give each operation its operands in the layouts that it must have.

A tile is converted within its warps if that is enough, and through shared memory if not. An index
or a mask is computed a second time in the other layout, which costs less than either.

    %1 = load(x, ...)               # rows contiguous
    %2 = permute(%1, axes=(1, 0))
    store(y, ..., %2)               ->      %3 = convert_layout(%2)
                                            store(y, ..., %3)
"""

from collections import Counter

from ...ir.program import Call, Carried, If, Loop, Phi, Program, Region, Value
from ...language.core.base import Operation
from ...language.slicing import Slice
from ...transforms.simplify import remove_dead_code
from ..operations import ConvertLayout
from ..plan import Plan
from ..window_operations import ReadWindow
from .mover import Mover
from .rules import LAYOUT_RULES, recomputable_tiles


def insert_conversions(program: Program, plan: Plan) -> None:
    used = {value for statement in program.walk() for value in statement.operands}
    # A window can be read again in any layout, though what is computed from it is not cheap.
    reads = {call.result for call in program.calls_of(ReadWindow) if call.result.is_tile}
    converter = _Converter(plan, recomputable_tiles(program) | reads, used)
    converter.slices = Counter(call.args[0] for call in program.calls_of(Slice))
    converter.visit(program)
    remove_dead_code(program)


class _Converter(Mover):
    def visit(self, region: Region) -> None:
        for statement in region.take_all():
            self.region, self.location = region, statement.location
            if isinstance(statement, Call):
                self.place(statement)
                continue
            for carried in (phi for phi in statement.phis if isinstance(phi, Carried)):
                self.fit_incoming(carried, 0)
            region.append(statement)
            for position, inner in enumerate(statement.regions):
                self.visit(inner)
                self.region, self.location = inner, statement.location
                if isinstance(statement, If):
                    for phi in statement.phis:
                        self.fit_incoming(phi, position)
                elif isinstance(statement, Loop) and inner is statement.body:
                    for phi in statement.phis:
                        self.fit_incoming(phi, 1)

    def fit_incoming(self, phi: Phi, position: int) -> None:
        if phi.result.is_tile:
            layout = phi.result.register_layout
            phi.incoming[position] = self.in_layout(phi.incoming[position], layout)

    def place(self, call: Call[Operation]) -> None:
        actual, wanted = LAYOUT_RULES[call.operation](call, self.plan).fit(self), call.result
        self.region.append(call)
        if actual and wanted.is_tile and actual != wanted.layout:
            call.define(Value(wanted.spec, actual))
            self.region.append(self.move(ConvertLayout(), call.result, wanted))
