"""Proves that accesses do not meet at an element, so that they need neither atomics nor claims.

An access is made by a block, in an iteration of each loop around it, with a lane for each element
of its tile. If all of those can be worked out from an element's position in the array, then no
element is reached twice. So the proof starts from the position, and learns what it can. For
example, from

    row = bid(0) * 128 + arange(128)

it learns both the block and the lane, as the digits of a number: the lane spans less than 128.
"""

import enum
import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from ....ir.program import Call, If, Value, is_call
from ....ir.queries import enclosing, is_zero, loops_around
from ....language.core.base import Shape
from ....language.core.elementwise import Select
from ....language.core.memory import Access, IndexedAccess, SliceArray, StepArray, TiledAccess
from ....language.lists import ListItem
from .polynomials import Atom, Polynomial, Reader, constant, lane, variable
from .recovery import Recovery, is_uniform


class Ownership(enum.IntEnum):
    SHARED = 0  # Nothing was proved.
    BY_BLOCK = 1  # An element is reached by one block, and by one lane at a time.
    BY_ACCESS = 2  # Also, each statement reaches it at most once.
    EXCLUSIVE = 3  # Only one statement does.


def ownership(accesses: Sequence[Call[Access]], grid_axes: Collection[int]) -> Ownership:
    """`accesses` write one array. Along axes other than `grid_axes`, the grid has one block."""
    reader = Reader()
    footprints = [Footprint(call, reader, grid_axes) for call in accesses]
    first, positions = footprints[0], [footprint.position for footprint in footprints]
    if any(
        footprint.array is None or footprint.array is not first.array for footprint in footprints
    ):
        return Ownership.SHARED
    if first.are_told_apart(footprints):
        return Ownership.EXCLUSIVE
    # The block must follow from the axes along which all the statements have the same index.
    common = [own for own, *others in zip(*positions) if set(others) <= {own}]
    conditions = set.intersection(*(set(footprint.conditions) for footprint in footprints))
    has_one_block = Recovery(reader, first.blocks).determines(common, conditions, first.blocks)
    if not (
        has_one_block
        and all(p.determines(p.lanes, given=[*p.blocks, *p.iterations]) for p in footprints)
    ):
        return Ownership.SHARED
    is_once = all(p.determines([*p.iterations, *p.lanes], given=p.blocks) for p in footprints)
    return Ownership.BY_ACCESS if is_once else Ownership.BY_BLOCK


def written_shape(call: Call[Access]) -> Shape:
    return call.args[-1].shape


class Footprint:
    """Where an access is: the position of a lane's element in the parameter `array`."""

    def __init__(self, call: Call[Access], reader: Reader, grid_axes: Collection[int]) -> None:
        self.call, self.reader, access, shape = call, reader, call.operation, written_shape(call)
        self.blocks = [Atom("block", (axis,)) for axis in grid_axes]
        self.iterations = [Atom("iteration", (loop,)) for loop in loops_around(call.parent)]
        self.lanes = [Atom("lane", (axis, size)) for axis, size in enumerate(shape) if size > 1]
        self.arms = {r.owner: r for r in enclosing(call.parent) if isinstance(r.owner, If)}
        truths = [branch.args[0] for branch, arm in self.arms.items() if arm is branch.regions[0]]
        if isinstance(access, IndexedAccess):
            parts = access.split(call.args)
            self.position, truths = list(map(reader.read, parts.indices)), truths + parts.masks
        else:
            assert isinstance(access, TiledAccess)
            self.position = [
                lane(axis, size).plus(reader.read(index), step)
                for axis, (index, step, size) in enumerate(zip(call.args[1:], access.steps, shape))
            ]
        self.conjuncts = [part for truth in truths for part in _conjuncts(reader.read(truth))]
        self.conditions = [atom for part in self.conjuncts for atom in part.atoms]
        self.array = self._look_through_views(call.args[0])

    def _look_through_views(self, array: Value) -> Value | None:
        view = array.definition
        if is_call(view, SliceArray):
            for axis, cut in view.operation.bounds(view.args).items():
                start = self.reader.read(_start_unless_empty(*cut))
                self.position[axis] = self.position[axis].plus(start)
            return self._look_through_views(view.args[0])
        if is_call(view, StepArray) and view.operation.step > 0:
            axis = view.operation.axis
            self.position[axis] = self.position[axis].times(constant(view.operation.step))
            return self._look_through_views(view.args[0])
        if is_call(view, ListItem):
            self.position.append(self.reader.read(view.args[1]))
            return view.args[0]
        return array if is_uniform(array) else None

    def determines(self, goals: Sequence[Atom], given: Sequence[Atom] = ()) -> bool:
        return Recovery(self.reader, self.blocks, given).determines(
            self.position, self.conditions, goals
        )

    def are_told_apart(self, footprints: Sequence["Footprint"]) -> bool:
        """Whether an element is reached only once, by all of these statements together.

        It treats statements at `p`, `p + 4` and `p + 8` as one at `p + 4 * s`, and tries to recover
        `s` too. That is a lane along an axis which no tile has, since its number is negative.
        """
        if any((p.iterations, p.lanes) != (self.iterations, self.lanes) for p in footprints):
            return False
        position, shifts = [], list[Atom]()
        for axis, own in enumerate(self.position):
            offsets = [footprint.position[axis].plus(own, -1).number for footprint in footprints]
            numbers = [number for number in offsets if number is not None]
            if len(numbers) < len(footprints):
                return False
            if unit := math.gcd(*numbers):
                shifts.append(Atom("lane", (-1 - axis, (max(numbers) - min(numbers)) // unit + 1)))
            position.append(
                own.plus(variable(shifts[-1].kind, *shifts[-1].operands), unit) if unit else own
            )
        pairs = itertools.combinations(footprints, 2)
        if any(a.position == b.position and not a.excludes(b) for a, b in pairs):
            return False
        conditions = set.intersection(*(set(footprint.conditions) for footprint in footprints))
        goals = [*self.blocks, *self.iterations, *self.lanes, *shifts]
        return Recovery(self.reader, self.blocks).determines(position, conditions, goals)

    def excludes(self, other: "Footprint") -> bool:
        return any(other.arms.get(branch, arm) is not arm for branch, arm in self.arms.items())


def _start_unless_empty(start: Value, length: Value) -> Value:
    """An empty subscript is moved to 0, but it has no accesses to reason about."""
    if not (isinstance(start.operation, Select) and isinstance(length.operation, Select)):
        return start
    (has_any, usual, _), (condition, _, otherwise) = start.sources, length.sources
    return usual if condition is has_any and is_zero(otherwise) else start


def _conjuncts(condition: Polynomial) -> Iterator[Polynomial]:
    """Each is a constant, or one atom."""
    if atom := next((atom for atom in condition.atoms if atom.kind == "and"), None):
        yield from itertools.chain(*map(_conjuncts, atom.operands))
    else:
        yield condition
