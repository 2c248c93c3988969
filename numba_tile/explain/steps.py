"""Describes the calls of a scheduled program that a user would want to know about."""

from __future__ import annotations

from dataclasses import dataclass

from ..frontend.program import Call, Program, Variable
from ..language.core.base import ArraySpec
from ..language.core.collective import Combining
from ..language.core.memory import Access
from ..language.lists import ListSpec
from ..layout.conversion import ThroughShared
from ..layout.linear import axis_bits
from ..passes.coalescing import access_of
from ..passes.layouts import is_tile
from ..passes.operations import (
    Convert,
    Fetch,
    FillByCopy,
    FillByTma,
    FillFromRegisters,
    Product,
    Ring,
    Stage,
    StoreByTma,
    Take,
    TensorMapSpec,
    Unit,
)
from .placements import Placement
from .remarks import Remark, remark_on

_UNITS = {Unit.WGMMA: "by wgmma", Unit.MMA_SYNC: "by mma.sync", Unit.FMA: "by FMA"}


@dataclass(frozen=True)
class Step:
    action: str  # such as "load x"
    tile: str
    placement: Placement | None
    how: str = ""
    remarks: tuple[Remark, ...] = ()


class Describer:
    def __init__(self, program: Program) -> None:
        self._program, self._definitions = program, program.definitions()
        fills = program.calls_of(FillByTma | FillByCopy | FillFromRegisters)
        self._fills = {call.operation.ring: self._reader_behind(call) for call in fills}

    def step(self, call: Call) -> Step | None:
        """None for what needs no more than `result`. A ring's `Take` speaks for its fill."""
        operation = call.operation
        if isinstance(operation, Take):
            return self._pipelined_load(call)
        if call in self._fills.values():
            return None
        if isinstance(operation, Access):
            tile = call.target if call.target.spec else call.args[-1]
            action = f"{operation.name} {self._array_name(call.args[0])}"
            if not is_tile(tile):
                return Step(action, str(tile.spec), None)
            return _step(call, action, tile, _width(call))
        if isinstance(operation, StoreByTma):
            return _step(call, f"store {self._array_name(call.args[0])}", call.args[-1], "by TMA")
        if isinstance(operation, Product):
            left, right = (_home(operand) for operand in call.args[:2])
            homes = f"operands in {left}" if left == right else f"left in {left}, right in {right}"
            return _step(call, "product", call.target, f"{_UNITS[operation.unit]}, {homes}")
        if isinstance(operation, Combining) and is_tile(call.args[0]):
            return _step(call, operation.name, call.args[0], _reach(call))
        if isinstance(operation, Convert | Stage | Fetch) and is_tile(call.target):
            return _step(call, "move", call.target, _route(call))
        return None

    def result(self, call: Call) -> Step:
        return _step(call, "compute", call.target, "")

    def ring(self, ring: Ring) -> str:
        fill = self._fills[ring]
        return (
            f"{_slots(ring)} of {ring.slot_bytes:,} bytes for {self._array_name(fill.args[0])},"
            f" filled {_means(ring)}"
        )

    def _pipelined_load(self, take: Call) -> Step:
        ring = take.operation.ring
        fill = self._fills[ring]
        how = f"pipelined in ring {ring.number} ({_slots(ring)}), {_means(ring)}"
        access = access_of(fill)
        return Step(
            f"{access.name if access else 'load'} {self._array_name(fill.args[0])}",
            str(take.target.spec),
            Placement.of(take.target),
            f"{how}, {_width(fill)}" if access else how,
            _remarks(take) + _remarks(fill),
        )

    def _reader_behind(self, fill: Call) -> Call:
        """The call that reads global memory for a fill, which is usually the fill itself."""
        while not (access_of(fill) or isinstance(fill.operation, FillByTma)):
            fill = self._definitions[fill.args[0]][0]
        return fill

    def _array_name(self, array: Variable) -> str:
        if isinstance(array.spec, TensorMapSpec):
            return self._program.parameters[array.spec.array].name
        sources = [array]
        for source in sources:
            for call in self._definitions.get(source, ()):
                arrays = (arg for arg in call.args if isinstance(arg.spec, ArraySpec | ListSpec))
                sources += [arg for arg in arrays if arg not in sources]
        return " or ".join(p.name for p in self._program.parameters if p in sources)


def _step(call: Call, action: str, tile: Variable, how: str) -> Step:
    return Step(action, str(tile.spec), Placement.of(tile), how, _remarks(call))


def _remarks(call: Call) -> tuple[Remark, ...]:
    return tuple(map(remark_on, call.obstacles))


def _width(call: Call) -> str:
    plan = getattr(call.plan, "access", call.plan)
    size = call.args[0].spec.dtype.itemsize << len(plan.vector)
    edges = "" if plan.whole_vectors else ", or one element at a ragged edge"
    return f"{size} byte{'s' * (size > 1)} at a time{edges}"


def _slots(ring: Ring) -> str:
    return f"{ring.depth} slot{'s' * (ring.depth > 1)}"


def _means(ring: Ring) -> str:
    if ring.by_tma:
        return "by TMA, multicast if both blocks want the tile" if ring.paired else "by TMA"
    return "through the producer's registers" if ring.through_registers else "by cp.async"


def _home(tile: Variable) -> str:
    return "shared memory" if tile.in_shared_memory else "registers"


def _reach(call: Call) -> str:
    tile, axis = call.args[0], call.operation.axis
    if call.plan.exchanges:
        return "across warps, through shared memory"
    in_lanes = set(axis_bits(tile.shape)[axis]) & set(tile.layout.lanes)
    return "within each warp, by shuffles" if in_lanes else "within each thread"


def _route(call: Call) -> str:
    if not isinstance(call.operation, Convert):
        return f"from {_home(call.args[0])} to {_home(call.target)}"
    if isinstance(call.plan, ThroughShared):
        rounds = f" in {1 << len(call.plan.rounds)} rounds" if call.plan.rounds else ""
        return f"to another layout, through shared memory{rounds}"
    return "to another layout, " + ("by shuffles" if call.plan.shuffles else "within each thread")
