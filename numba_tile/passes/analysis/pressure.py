"""Estimates how many of a thread's registers hold tiles, after each statement of a region."""

from ...ir.program import Loop, Region, Statement, Value
from ...ir.queries import is_defined_in
from ...language.core.base import TileSpec
from ...language.core.views import Broadcast, Permute, Reshape


def registers_of(tile: Value) -> int:
    if not (tile.in_registers and tile.is_tile and isinstance(tile.spec, TileSpec)):
        return 0
    return tile.register_layout.register_count * tile.dtype.itemsize // 4


def reads_of(statement: Statement) -> set[Value]:
    """What it reads, or any statement in its regions does, from outside it."""
    inside = [statement, *(each for region in statement.regions for each in region.walk())]
    return {v for each in inside for v in each.operands if not is_defined_in(v, statement)}


def register_pressure(region: Region, recomputable: set[Value]) -> dict[Statement, int]:
    """The tiles need their layouts. It leaves out those that pass by, or can be recomputed."""
    owner, pressure = region.owner, {}
    live = {value for phi in (owner.phis if owner else ()) for value in phi.incoming[1:]}
    if isinstance(owner, Loop):
        live |= {v for s in region.statements for v in reads_of(s) if not is_defined_in(v, owner)}
    for statement in reversed(region.statements):
        pressure[statement] = sum(map(registers_of, set(map(_unviewed, live)) - recomputable))
        live = live.difference(statement.results) | reads_of(statement)
    return pressure


def peak_pressure(region: Region, recomputable: set[Value]) -> int:
    """The most after any statement, at any depth."""
    inside = (register_pressure(each, recomputable) for each in region.all_regions())
    return max((count for pressure in inside for count in pressure.values()), default=0)


def _unviewed(tile: Value) -> Value:
    """A view has no registers of its own."""
    while isinstance(tile.operation, Reshape | Permute | Broadcast):
        (tile,) = tile.sources
    return tile
