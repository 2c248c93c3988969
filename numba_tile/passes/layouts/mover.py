"""Gets a tile into the layout that an operation needs, by the cheapest means."""

import abc
from collections import Counter

from ...errors import Location
from ...ir.builder import insert_before
from ...ir.program import Call, Loop, Region, Value
from ...ir.queries import is_defined_in, loops_around
from ...language.core.base import Operation
from ...layout.conversion import Conversion, WithinWarps, plan_conversion
from ...layout.registers import Layout
from ...layout.shared import SharedLayout
from ..operations import ConvertLayout, FromShared, Move, ToShared
from ..plan import Plan
from .preferences import layout_for_shared_memory


class Mover(abc.ABC):
    """Appends moves to `region`. It makes each move once, and outside loops where it can."""

    region: Region
    location: Location | None = None
    slices: Counter[Value]  # how many are taken of each tile

    def __init__(self, plan: Plan, recomputable: set[Value], used: set[Value]) -> None:
        self.plan, self.used = plan, used
        # The tiles that are cheaper to compute again than to move, and the call that gives each.
        self._recipes = {tile: tile.call for tile in recomputable if tile.call}
        self._made: dict[tuple[Value, object, Region], Value] = {}

    @abc.abstractmethod
    def place(self, call: Call[Operation]) -> None:
        """Appends `call`, between the moves that its operands and its result need."""

    @property
    def warps(self) -> int:
        return self.plan.warps_in(self.region)

    def is_recomputable(self, tile: Value) -> bool:
        return tile in self._recipes

    def in_layout(self, tile: Value, layout: Layout) -> Value:
        if not tile.is_tile or tile.layout == layout:
            return tile
        if not (recipe := self._recipes.get(tile)):
            return self.moved(
                FromShared() if tile.in_shared_memory else ConvertLayout(), tile, layout
            )
        key = (tile, layout, self.region)
        if key not in self._made:
            self._made[key] = again = Value(tile.spec, layout)
            self._recipes[again] = recipe
            self.place(Call(recipe.operation, recipe.args, recipe.location, again))
        return self._made[key]

    def in_registers(self, tile: Value) -> Value:
        if not tile.in_shared_memory:
            return tile
        return self.in_layout(tile, layout_for_shared_memory(tile, self.warps))

    def is_cheap_in(self, tile: Value, layout: Layout) -> bool:
        """Whether it gets into that layout without being written to shared memory."""
        if self.is_recomputable(tile) or tile.in_shared_memory:
            return True
        return isinstance(self.conversion(tile, layout), WithinWarps)

    def conversion(self, tile: Value, layout: Layout) -> Conversion:
        stmatrix = self.plan.target.has_stmatrix
        return plan_conversion(tile.register_layout, layout, tile.dtype.itemsize, stmatrix)

    def moved(self, operation: Move, tile: Value, layout: Layout | SharedLayout) -> Value:
        """To save shared memory, each use has its own move, whose buffer is soon free again."""
        loop = self.invariant_in(tile)
        key = (tile, (operation, layout), loop.parent if loop else self.region)
        if key not in self._made or self.plan.saves_shared_memory:
            self._made[key] = Value(tile.spec, layout)
            call = self.move(operation, tile, self._made[key])
            if loop:
                insert_before(loop, call)
            else:
                self.region.append(call)
        return self._made[key]

    def move(self, operation: Move, tile: Value, result: Value) -> Call[Move]:
        call = Call(operation, [tile], self.location, result)
        if isinstance(operation, ConvertLayout):
            self.plan.exchanges[call] = [self.conversion(tile, result.register_layout)]
            # The loop over the grid would keep its addresses in registers through all the products.
            is_crowded = self.plan.persistent and not self.plan.target.has_setmaxnreg
            if is_crowded and len(loops_around(self.region)) == 1:
                self.plan.unhoisted.add(call)
        return call

    def private_copy(self, tile: Value, layout: SharedLayout) -> Value:
        """A copy in shared memory that nothing else uses."""
        call = self.move(ToShared(), self.in_registers(tile), Value(tile.spec, layout))
        self.region.append(call)
        return call.result

    def invariant_in(self, tile: Value) -> Loop | None:
        """The outermost loop around this place out of which a move of `tile` should be hoisted."""
        if self.plan.saves_shared_memory or self.is_recomputable(tile):
            return None
        loops = reversed(loops_around(self.region))
        return next((loop for loop in loops if not is_defined_in(tile, loop)), None)
