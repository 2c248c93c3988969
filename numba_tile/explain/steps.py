"""Describes the calls of a scheduled program that a user would want to know about."""

from dataclasses import dataclass, replace
from typing import Any

from ..compiler.resources import Resources
from ..ir.program import Call, Program, Value, is_call
from ..ir.queries import backward_slice
from ..language.core.base import ArraySpec, Operation
from ..language.core.collective import Combining
from ..language.core.memory import Access, ConstantArray, Load
from ..language.core.tally import Tally
from ..language.core.views import Pick
from ..language.lists import ListSpec
from ..language.slicing import Slice
from ..layout.conversion import ThroughShared
from ..layout.linear import axis_bits
from ..layout.shared import Instruction, SharedLayout, plan_transfer
from ..passes.analysis.coalescing import access_of
from ..passes.operations import (
    AcquireSlot,
    Fill,
    FillByTma,
    FromShared,
    Move,
    Recall,
    Ring,
    StoreByTma,
    TensorMapSpec,
    UnitMma,
)
from ..passes.plan import Plan
from ..passes.window_operations import CopyToWindow, ReadWindow, WriteWindow
from .placements import Placement
from .remarks import Remark, remark_on
from .symptoms import remarks_on_product
from .windows import WindowCosts


@dataclass(frozen=True)
class Step:
    action: str  # such as "load x"
    tile: str
    placement: Placement | None
    how: str = ""
    remarks: tuple[Remark, ...] = ()


class Describer:
    def __init__(self, program: Program, plan: Plan, resources: Resources) -> None:
        self._program, self._plan, self._resources = program, plan, resources
        self._windows = WindowCosts(program, plan)
        self._fills = {call.operation.ring: _reader_behind(call) for call in program.calls_of(Fill)}

    def step(self, call: Call[Operation]) -> Step | None:
        """None if the call only computes a tile: see `result`. An `AcquireSlot` covers its fill."""
        operation, result = call.operation, call.result
        if is_call(call, AcquireSlot):
            return self._pipelined_load(call)
        if is_call(call, Recall):
            how = f"from shared memory, in the first {call.operation.shelf.slots} iterations"
            return self._step(call, "load", result, how)
        if isinstance(operation, Access):
            tile = result if result.spec else call.args[-1]
            action = f"{operation.name} {self._array_name(call.args[0])}"
            if not tile.is_tile:
                return Step(action, str(tile.spec), None)
            ahead = ", an iteration ahead" * (call in self._plan.fetched_ahead)
            return self._step(call, action, tile, self._width(call) + ahead)
        if isinstance(operation, StoreByTma):
            action = f"{'add to' if operation.adds else 'store'} {self._array_name(call.args[0])}"
            return self._step(call, action, call.args[-1], "by TMA")
        if is_call(call, UnitMma):
            return self._product(call)
        if is_call(call, Combining) and call.args[0].is_tile:
            return self._step(call, operation.name, call.args[0], self._reach(call))
        if is_call(call, WriteWindow) or is_call(call, ReadWindow):
            return self._window(call)
        if isinstance(operation, Tally):
            return self._step(call, "count", call.args[0], "by atomic adds in shared memory")
        if isinstance(operation, Pick):
            return self._step(call, "rearrange", result, self._route(call))
        if isinstance(operation, Slice | Move) and call.args[0].is_tile:
            action = "slice" if isinstance(operation, Slice) else "move"
            return self._step(call, action, result, self._route(call))
        return None

    def result(self, call: Call[Operation]) -> Step:
        return self._step(call, "compute", call.result, "")

    def ring(self, ring: Ring) -> str:
        fill = self._fills[ring]
        return (
            f"{_slots(ring)} of {ring.slot_bytes:,} bytes for {self._array_name(fill.args[0])},"
            f" filled {_means(ring)}"
        )

    def _step(self, call: Call[Operation], action: str, tile: Value, how: str) -> Step:
        placement = Placement.of(tile) if tile.shape else None
        return Step(action, str(tile.spec), placement, how, self._remarks(call))

    def _remarks(self, call: Call[Operation]) -> tuple[Remark, ...]:
        return tuple(map(remark_on, self._plan.obstacles.get(call, ())))

    def _window(self, call: Call[Any]) -> Step:
        remarks = (*self._remarks(call), *self._windows.remarks(call))
        if isinstance(call.operation, ReadWindow):
            step = self._step(call, "slice", call.result, self._windows.read(call))
            return replace(step, remarks=remarks)
        is_load = isinstance(call.operation, CopyToWindow)
        action = f"load {self._array_name(call.args[0])}" if is_load else "write"
        tile = str(call.result.spec).removeprefix("window of ")
        return Step(action, tile, None, self._windows.write(call), remarks)

    def _product(self, call: Call[UnitMma]) -> Step:
        left, right = (_home(operand) for operand in call.args[:2])
        homes = f"operands in {left}" if left == right else f"left in {left}, right in {right}"
        action = "product, as its transpose" if call.location in self._plan.swapped else "product"
        step = self._step(call, action, call.result, f"by {call.operation.unit.name}, {homes}")
        return replace(step, remarks=(*step.remarks, *remarks_on_product(call, self._resources)))

    def _pipelined_load(self, call: Call[AcquireSlot]) -> Step:
        ring = call.operation.ring
        fill = self._fills[ring]
        how = f"pipelined in ring {ring.number} ({_slots(ring)}), {_means(ring)}"
        access = access_of(fill)
        return Step(
            f"{access.name if access else 'load'} {self._array_name(fill.args[0])}",
            str(call.result.spec),
            Placement.of(call.result),
            f"{how}, {self._width(fill)}" if access else how,
            self._remarks(call) + self._remarks(fill),
        )

    def _array_name(self, array: Value) -> str:
        if isinstance(array.spec, TensorMapSpec):
            return self._program.parameters[array.spec.array].name
        sources = backward_slice([array], through=_is_array)
        names = [p.name for p in self._program.parameters if p in sources and _is_array(p)]
        is_table = any(isinstance(each.operation, ConstantArray) for each in sources)
        return " or ".join(names + ["a constant table"] * is_table)

    def _width(self, call: Call[Operation]) -> str:
        plan = self._plan.accesses[call]
        size = call.args[0].dtype.itemsize << len(plan.vector)
        edges = "" if plan.whole_vectors else ", or one element at a ragged edge"
        if isinstance(call.operation, Load) and call.operation.extension:
            edges = ", and element by element at an edge"
        return _at_a_time(size) + edges

    def _reach(self, call: Call[Combining]) -> str:
        tile, axis = call.args[0], call.operation.axis
        if call in self._plan.exchanges:
            return f"across {'blocks' if self._plan.split > 1 else 'warps'}, through shared memory"
        in_lanes = set(axis_bits(tile.shape)[axis]) & set(tile.register_layout.lanes)
        return "within each warp, by shuffles" if in_lanes else "within each thread"

    def _route(self, call: Call[Operation]) -> str:
        if call not in self._plan.exchanges:
            return f"from {_home(call.args[0])} to {_home(call.result)}{_read_width(call)}"
        (way,) = self._plan.exchanges[call]
        goal = "to another layout, " if isinstance(call.operation, Move) else ""
        if isinstance(way, ThroughShared):
            rounds = f" in {1 << len(way.rounds)} rounds" if way.rounds else ""
            return f"{goal}through shared memory{rounds}"
        return goal + ("by shuffles" if way.shuffles else "within each thread")


def _reader_behind(fill: Call[Operation]) -> Call[Operation]:
    """The call that reads global memory for a fill, which is usually the fill itself."""
    while not (access_of(fill) or isinstance(fill.operation, FillByTma)):
        assert fill.args[0].call
        fill = fill.args[0].call
    return fill


def _read_width(call: Call[Operation]) -> str:
    """Only for a tile that is read from shared memory, and not by `ldmatrix`."""
    layout = call.args[0].layout
    if not (isinstance(call.operation, FromShared) and isinstance(layout, SharedLayout)):
        return ""
    transfer = plan_transfer(call.result.register_layout, layout, matrices=True)
    return f", {_at_a_time(transfer.run_bytes)}" * (transfer.instruction is Instruction.VECTOR)


def _at_a_time(size: int) -> str:
    return f"{size} byte{'s' * (size > 1)} at a time"


def _is_array(value: Value) -> bool:
    return isinstance(value.spec, ArraySpec | ListSpec)


def _slots(ring: Ring) -> str:
    return f"{ring.depth} slot{'s' * (ring.depth > 1)}"


def _means(ring: Ring) -> str:
    if ring.by_tma:
        return "by TMA, multicast if both blocks want the tile" if ring.multicasts else "by TMA"
    return "through the producer's registers" if ring.through_registers else "by cp.async"


def _home(tile: Value) -> str:
    return "shared memory" if tile.in_shared_memory else "registers"
