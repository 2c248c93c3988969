"""Gives each operation its operands in the layouts that it needs, and records how it will run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..frontend.program import Call, Program, Variable
from ..language.core.collective import Combining, Field, Reduce
from ..language.core.memory import Atomic
from ..language.core.threads import AfterSimt
from ..language.core.views import Broadcast, Flip, Permute, Pick, Reshape
from ..layout.conversion import (
    Conversion,
    WithinWarps,
    exchange_between_warps,
    in_order,
    plan_conversion,
    through_shared,
)
from ..layout.linear import Columns, apply, axis_bits, union
from ..layout.registers import Layout
from ..layout.shared import row_major
from . import products
from .coalescing import AccessPlan, access_of, footprint
from .facts import Facts, view_map
from .layouts import is_tile, recomputable_tiles, reduced_layout
from .obstacles import record
from .operations import Convert, Fetch, FillByCopy, Move, Product, Stage, Unit
from .plan import Plan


@dataclass(frozen=True)
class CombiningPlan:
    """The order in which the axis's bits are combined, and how each tile crosses between warps."""

    bits: Columns
    exchanges: tuple[Conversion, ...]

    @property
    def scratch_bytes(self) -> int:
        return sum(max(exchange.scratch_bytes, 16) for exchange in self.exchanges)


@dataclass(frozen=True)
class OwnedAccessPlan:
    """An access that only an element's owner may make, and how its copies then get the result."""

    access: AccessPlan
    share: Conversion

    @property
    def scratch_bytes(self) -> int:
        return self.share.scratch_bytes


class Converter:
    def __init__(self, program: Program, plan: Plan, facts: Facts) -> None:
        self.program, self.plan, self.facts = program, plan, facts
        self.definitions, self.labels = program.definitions(), program.labels()
        self.used = {*program.users(), *program.conditions()}
        self.recomputable = recomputable_tiles(program)
        self.cfg = program.cfg()
        # Tiles that were already moved or recomputed: by the original, the goal and the block.
        self.made: dict[tuple[Variable, Any, int], Variable] = {}
        self.label = 0
        self.calls: list[Call] = []
        self.location: Any = None

    def run(self) -> None:
        for self.label, block in self.program.blocks.items():  # noqa: B020
            self.calls = []
            for call in block.calls:
                self.location = call.location
                self.place(call)
            block.calls = self.calls

    @property
    def warps(self) -> int:
        return self.plan.warps_in(self.program.blocks[self.label].in_producer)

    def place(self, call: Call) -> None:
        """Appends `call`, between the moves that its operands and its result need."""
        operation, wanted = call.operation, call.target.layout
        layout = wanted
        if access_of(call):
            layout = self.plan_access(call)
        elif isinstance(operation, Product):
            self.plan_product(call)
        elif isinstance(operation, Field):
            layout = call.args[0].layout
        elif isinstance(operation, Combining):
            self.plan_combining(call)
        elif isinstance(operation, Reshape | Permute | Broadcast) and call.target.in_registers:
            (source,) = call.args
            call.args = [self.in_layout(source, wanted.mapped(view_map(operation, source.shape)))]
        elif isinstance(operation, Pick):
            source, *indices = call.args
            call.args = [self.in_registers(source), *(self.in_layout(i, wanted) for i in indices)]
            call.plan = in_order(call.args[0].layout, source.spec.dtype.itemsize)
        elif isinstance(operation, Flip):
            self.plan_flip(call)
        elif isinstance(operation, AfterSimt):
            (simt,) = self.definitions[call.args[0]]
            call.operation, call.args = Fetch(), [simt.args[operation.position]]
        elif operation.takes_whole_tiles:
            call.args = [self.in_row_major(arg) if arg.shape else arg for arg in call.args]
        elif is_tile(call.target) and call.target.in_registers:
            call.args = [self.in_layout(arg, wanted) for arg in call.args]
        elif not call.target.in_shared_memory:
            call.args = [self.in_registers(arg) for arg in call.args]
        self.calls.append(call)
        if is_tile(call.target) and layout != wanted:
            result, call.target = call.target, self.program.variable(call.target.spec, layout)
            self.calls.append(self.move(Convert(), call.target, result))

    def plan_access(self, call: Call) -> Layout:
        memory, access = footprint(call, self.facts), access_of(call)
        tiles = [
            tile
            for tile in (call.target, *reversed(call.args))
            if is_tile(tile) and tile.in_registers and tile not in self.recomputable
        ]
        if isinstance(call.operation, FillByCopy):
            layout = memory.widest_layout(self.warps)
        elif tiles:
            layout = memory.layout_near(tiles[0].layout, self.warps)
        else:
            layout = memory.best_layout(self.warps)
        call.args = [self.in_layout(arg, layout) for arg in call.args]
        call.plan = memory.plan(layout)
        record(call, memory.obstacle(call.plan))
        # Copies that each read memory while it changes could disagree, and then part at a branch.
        racy = isinstance(access, Atomic) or (access and access.has_effect and not access.writes)
        if racy and layout.has_copies and call.target in self.used:
            share = through_shared(layout, layout, memory.itemsize, stmatrix=False)
            call.plan = OwnedAccessPlan(call.plan, share)
        return layout

    def plan_flip(self, call: Call) -> None:
        layout, spec = call.target.layout, call.target.spec
        call.args = [self.in_layout(call.args[0], layout)]
        flipped = apply(axis_bits(spec.shape)[call.operation.axis], call.operation.mask)
        if flipped & union(layout.warps):
            call.plan = through_shared(layout, layout, spec.dtype.itemsize, stmatrix=False)

    def plan_product(self, call: Call) -> None:
        call.args[2:] = [self.in_layout(arg, call.target.layout) for arg in call.args[2:]]
        for side in (0, 1):
            call.args[side] = self.product_operand(call, side)
        call.plan = products.plan_product(call)

    def product_operand(self, call: Call, side: int) -> Variable:
        operand, direct = call.args[side], products.register_operand(call, side)
        if products.reads_in_place(call, side):
            return operand
        is_wgmma = call.operation.unit is Unit.WGMMA
        # What the loop doesn't change is staged once, and leaves its registers to the rest.
        stage_once = is_wgmma and not self.plan.frugal and self.outside_loops(operand) != self.label
        if direct and not stage_once and self.is_cheap_in(operand, direct):
            return self.in_layout(operand, direct)
        operand = self.in_registers(operand)
        stage = Stage(for_wgmma=is_wgmma)
        return self.moved(stage, operand, products.staged_layout(call, side, operand.layout))

    def is_cheap_in(self, tile: Variable, layout: Layout) -> bool:
        """Whether it gets into that layout without being written to shared memory."""
        return (
            tile in self.recomputable
            or tile.in_shared_memory
            or isinstance(self.conversion(tile, layout), WithinWarps)
        )

    def plan_combining(self, call: Call) -> None:
        operation, count = call.operation, len(call.operation.identities)
        layout = call.target.layout
        if isinstance(operation, Reduce):
            own = [arg.layout for arg in call.args[:count] if arg.in_registers]
            layout = own[0] if own else products.unstaged_layout(call.args[0], self.warps)
        call.args[:count] = [self.in_layout(arg, layout) for arg in call.args[:count]]
        bits = axis_bits(call.args[0].shape)[operation.axis]
        if isinstance(operation, Reduce) and operation.commutes:
            bits = tuple(bit for bit in layout.bits if bit in bits)
        exchange = exchange_between_warps(layout, bits)
        itemsizes = [dtype.itemsize for dtype in operation.dtypes]
        exchanges = []
        if exchange:
            exchanges = [through_shared(*exchange, size, stmatrix=False) for size in itemsizes]
        call.plan = CombiningPlan(bits, tuple(exchanges))
        if isinstance(operation, Reduce) and is_tile(call.target):
            call.target.layout = reduced_layout(call, layout)

    def in_registers(self, tile: Variable) -> Variable:
        if not tile.in_shared_memory:
            return tile
        return self.in_layout(tile, products.unstaged_layout(tile, self.warps))

    def in_row_major(self, tile: Variable) -> Variable:
        """A copy of its own for each use, since the user's code may write to it."""
        staged = self.program.variable(tile.spec, row_major(tile.shape, tile.spec.dtype.itemsize))
        source = self.in_registers(tile)
        self.calls.append(self.move(Stage(), source, staged))
        return staged

    def conversion(self, tile: Variable, layout: Layout) -> Conversion:
        return plan_conversion(
            tile.layout, layout, tile.spec.dtype.itemsize, self.plan.target.has_stmatrix
        )

    def in_layout(self, tile: Variable, layout: Layout) -> Variable:
        if not is_tile(tile) or tile.layout == layout:
            return tile
        if tile not in self.recomputable:
            return self.moved(Fetch() if tile.in_shared_memory else Convert(), tile, layout)
        key = (tile, layout, self.label)
        if key not in self.made:
            (source,) = self.definitions[tile]
            self.made[key] = again = self.program.variable(tile.spec, layout)
            self.recomputable.add(again)
            self.definitions[again] = [source]
            self.place(Call(again, source.operation, source.args, source.location))
        return self.made[key]

    def moved(self, operation: Move, tile: Variable, layout: Any) -> Variable:
        label = self.label if self.plan.frugal else self.outside_loops(tile)
        key = (tile, (operation, layout), label)
        if key not in self.made or self.plan.frugal:
            self.made[key] = self.program.variable(tile.spec, layout)
            call = self.move(operation, tile, self.made[key])
            if label == self.label:
                self.calls.append(call)
            else:
                self.program.blocks[label].body.insert(-1, call)
        return self.made[key]

    def move(self, operation: Move, source: Variable, target: Variable) -> Call:
        call = Call(target, operation, [source], self.location)
        if isinstance(operation, Convert):
            call.plan = self.conversion(source, target.layout)
        return call

    def outside_loops(self, tile: Variable) -> int:
        """The block before the outermost loop around this one in which `tile` does not change."""
        homes = {self.labels.get(call, self.label) for call in self.definitions.get(tile, ())}
        for loop in reversed(self.cfg.in_loops(self.label)):
            if homes and homes.isdisjoint(loop.body) and tile not in self.recomputable:
                (before,) = loop.entries
                return before
        return self.label


def insert_conversions(program: Program, plan: Plan, facts: Facts) -> None:
    Converter(program, plan, facts).run()
