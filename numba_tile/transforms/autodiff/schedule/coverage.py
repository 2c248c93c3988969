"""Tells, before a launch, whether its stores will fill an array, which then need not be cleared.

Along each axis, an element's position is a sum of counters, each times a stride. With `bid(0) * 256
+ k * 64 + arange(64)`, the lanes fill 64 elements; `k` has a stride of no more than that, so 4
iterations fill 256; and the blocks fill 256 each. The host knows how far each counter goes.
"""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ....ir.program import Call, For, Loop, Value, is_call
from ....language.core.memory import Access, Atomic, SliceArray, TiledAccess
from ..analysis.host_values import Size, Sizes, bounds_of
from ..analysis.ownership import Footprint
from ..analysis.polynomials import Atom, Polynomial, Reader, constant, variable
from ..analysis.recovery import is_uniform
from ..analysis.visits import times_visited, visits
from ..arrays import by_family, origins
from ..plan import Clear, Launch
from .grid_loops import strided_axis

Test = Callable[[Sizes], bool]

_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "floordiv": lambda x, y: x // y if y else 0,
    "mod": lambda x, y: x % y if y else 0,
    "not_equal": operator.ne,
    "minimum": min,
    "maximum": max,
}


class _Unknown(Exception):
    pass


def clear_unless_filled(
    launch: Launch, accesses: Sequence[Call[Access]], names: Collection[str]
) -> list[Clear]:
    """The steps after which the launch leaves none of these arrays' old contents."""
    tests = {
        array.name: coverage(stores, launch)
        for family, calls in by_family(accesses).items()
        if all(call.operation.writes and not isinstance(call.operation, Atomic) for call in calls)
        for array in family
        if (stores := [call for call in calls if origins(call.args[0]) == {array}])
    }
    return [Clear(name, tests.get(name)) for name in sorted(names)]


def coverage(writes: Sequence[Call[Access]], launch: Launch) -> Test | None:
    """A test of whether these stores fill their array, or None if that can't be told.

    Each store fills a box, such as half of every row. The first store's box also counts those
    that interleave with it, at a constant offset.
    """
    reader, parts = Reader(), []
    first, *others = (Footprint(call, reader, range(3)) for call in writes)
    shifted = [each for each in others if _is_shifted(each, first)]
    for footprint in (first, *others):
        with contextlib.suppress(_Unknown):
            parts.append(_Coverage(footprint, shifted if footprint is first else [], launch))
    listed = _by_listing(writes[0], launch)

    def test(sizes: Sizes) -> bool:
        boxes = [box for part in parts if (box := part.box(sizes))]
        is_filled = bool(boxes) and _fill_together(boxes, sizes.arguments[parts[0].name])
        return is_filled or bool(listed and listed(sizes))

    return test if parts or listed else None


def _fill_together(boxes: list[list[range]], extents: Sequence[int]) -> bool:
    """Whether boxes that span every other axis cover one axis from end to end."""

    def spans(box: list[range], axis: int) -> bool:
        return box[axis].start <= 0 and box[axis].stop >= extents[axis]

    for axis, extent in enumerate(extents):
        others, reach = set(range(len(extents))) - {axis}, 0
        for box in sorted(boxes, key=lambda box: box[axis].start):
            if box[axis].start <= reach and all(spans(box, other) for other in others):
                reach = max(reach, box[axis].stop)
        if reach >= extent:
            return True
    return False


def _by_listing(write: Call[Access], launch: Launch) -> Test | None:
    """For indices that are no such sums, as a swizzled matmul's and a reversed loop's are not."""
    (array, *index, tile), access = write.args, write.operation
    if not isinstance(access, TiledAccess) or array.definition or access.steps != tile.shape:
        return None
    if not index or not (listed := visits(write, index, launch.grid)):
        return None

    def test(sizes: Sizes) -> bool:
        counts = [-(-n // size) for n, size in zip(sizes.arguments[array.name], access.steps)]
        rows = listed(sizes) if all(sizes.grid) else None
        return rows is not None and bool(times_visited(rows, counts).all())

    return test


def _is_shifted(footprint: Footprint, first: Footprint) -> bool:
    """Whether it is made with `first`, at a fixed distance along the last axis."""
    is_beside = (
        footprint.call.parent is first.call.parent and footprint.call.args[0] is first.call.args[0]
    )
    if not is_beside or footprint.conjuncts or first.conjuncts or not first.position:
        return False
    *rest, last = (a.plus(b, -1).number for a, b in zip(footprint.position, first.position))
    return last is not None and set(rest) <= {0}


class _Coverage:
    def __init__(self, footprint: Footprint, shifted: list[Footprint], launch: Launch) -> None:
        self.reader, self.grid = footprint.reader, launch.grid
        array, self.cuts = self._behind_view(footprint.call.args[0])
        has_else = any(arm is not branch.regions[0] for branch, arm in footprint.arms.items())
        if array.definition or has_else or not footprint.position:
            raise _Unknown
        self.name, self.loops = array.name, [atom.operands[0] for atom in footprint.iterations]
        self.trip_counts = [self._trip_count(loop) for loop in self.loops]
        self.limits = self._limits(footprint)
        positions = [self._with_whole_loops(position) for position in footprint.position]
        self.axes = [self._digits(position) for position in positions]
        counters = [
            atom for position in positions for atom in position.atoms if self._is_counter(atom)
        ]
        if not _are_independent(
            counters, [loop for loop in self.loops if strided_axis(loop) is not None]
        ):
            raise _Unknown
        self.starts = [self._number(self._uniform_part(position)) for position in positions]
        self.shifts = [each.position[-1].offset - footprint.position[-1].offset for each in shifted]

    def _behind_view(self, array: Value) -> tuple[Value, dict[int, list[Size]]]:
        """The array, and the start and the length of the view along each axis that it cuts."""
        if not is_call(view := array.definition, SliceArray):
            return array, {}
        cuts = view.operation.bounds(view.args).items()
        return view.args[0], {a: [self._number(self.reader.read(x)) for x in c] for a, c in cuts}

    def box(self, sizes: Sizes) -> list[range] | None:
        """Along each axis, positions at which it is sure to store."""
        try:
            counts = [*sizes.grid, *self.grid(sizes), *(each(sizes) for each in self.trip_counts)]
            return [self._side(a, sizes) for a in range(len(self.axes))] if all(counts) else None
        except _Unknown:
            return None

    def _side(self, axis: int, sizes: Sizes) -> range:
        digits = [(stride(sizes), count(sizes)) for stride, count in self.axes[axis]]
        shifts = [0, *self.shifts] if axis == len(self.axes) - 1 else [0]
        start = self.starts[axis](sizes) + min(shifts)
        stop = start + _reach(digits, shifts)
        stop = min([stop, *(limit(sizes) for own, limit in self.limits if own == axis)])
        if axis in self.cuts:
            first, length = (each(sizes) for each in self.cuts[axis])
            start, stop = max(start, first), min(stop, first + length)
        return range(start, stop)

    def _uniform_part(self, position: Polynomial) -> Polynomial:
        """Its terms that have no counter."""
        return Polynomial(t for t in position if not any(self._is_counter(a) for a, _ in t[0]))

    def _limits(self, footprint: Footprint) -> list[tuple[int, Size]]:
        """The mask and the branches may only keep a position from being negative, or too large."""
        limits = []
        for condition in footprint.conditions:
            low, high = condition.operands if len(condition.operands) == 2 else (None, None)
            if condition.kind == "less" and low in footprint.position:
                limits.append((footprint.position.index(low), self._number(high)))
            elif not (
                condition.kind == "less_equal" and low == constant(0) and high in footprint.position
            ):
                raise _Unknown
        if constant(0) in footprint.conjuncts:
            raise _Unknown
        return limits

    def _with_whole_loops(self, position: Polynomial) -> Polynomial:
        """The blocks share out `range(bid(0), n, num_blocks(0))`, so its index is one counter."""
        for loop in self.loops:
            if (axis := strided_axis(loop)) is not None:
                stride = position.coefficient(variable("block", axis))
                position = position.plus(self.reader.read(loop.index), -stride)
                position = position.plus(variable("index", loop), stride)
        return position

    def _digits(self, position: Polynomial) -> list[tuple[Size, Size]]:
        """The stride and the count of each counter."""
        digits = []
        for monomial, coefficient in position.plus(self._uniform_part(position), -1):
            counters = [(atom, power) for atom, power in monomial if self._is_counter(atom)]
            if len(counters) != 1 or counters[0][1] != 1:
                raise _Unknown
            stride = Polynomial([(monomial.difference(counters), coefficient)])
            digits.append((self._number(stride), self._number_of_values(counters[0][0])))
        if len(digits) != len([atom for atom in position.atoms if self._is_counter(atom)]):
            raise _Unknown
        return digits

    @staticmethod
    def _is_counter(atom: Atom) -> bool:
        return atom.kind in ("lane", "block", "iteration", "index") or _split_axis(atom) is not None

    def _number_of_values(self, atom: Atom) -> Size:
        first = atom.operands[0]
        if atom.kind == "lane":
            return lambda sizes: int(atom.operands[1])
        if atom.kind == "block":
            return lambda sizes: self.grid(sizes)[first]
        if atom.kind in ("iteration", "index"):
            if (atom.kind == "index") != (strided_axis(first) is not None):
                raise _Unknown
            return self._trip_count(first)
        axis = _split_axis(atom)
        assert axis is not None
        size = self._number(atom.operands[1])

        def count(sizes: Sizes) -> int:
            rounds = self.grid(sizes)[axis] // size(sizes) if size(sizes) > 0 else 0
            return rounds if atom.kind == "floordiv" else size(sizes) * (rounds > 0)

        return count

    def _trip_count(self, loop: Loop) -> Size:
        """For a loop that the blocks share out, that of all of them together."""
        if not isinstance(loop, For):
            raise _Unknown
        start, stop, step = map(self.reader.read, loop.args)
        if strided_axis(loop) is not None:
            start, step = constant(0), constant(1)
        span, stride = self._number(stop.plus(start, -1)), self._number(step)
        return lambda sizes: len(range(0, span(sizes), stride(sizes))) if stride(sizes) else 0

    def _number(self, polynomial: Any) -> Size:
        """The value of a polynomial that is the same in every block."""
        terms = [
            (coefficient, [self._atom(atom) for atom, power in monomial for _ in range(power)])
            for monomial, coefficient in polynomial
        ]
        return lambda sizes: sum(c * math.prod(f(sizes) for f in factors) for c, factors in terms)

    def _atom(self, atom: Atom) -> Size:
        if atom.kind == "grid":
            return lambda sizes: self.grid(sizes)[atom.operands[0]]
        if atom.kind in _FUNCTIONS:
            x, y = map(self._number, atom.operands)
            return lambda sizes: int(_FUNCTIONS[atom.kind](x(sizes), y(sizes)))
        if atom.kind != "value" or not is_uniform(atom.operands[0]):
            raise _Unknown
        if not (bounds := bounds_of(atom.operands[0])):
            raise _Unknown
        return lambda sizes: _exactly(bounds(sizes))


def _exactly(bounds: tuple[int, int]) -> int:
    if bounds[0] != bounds[1]:
        raise _Unknown
    return bounds[0]


def _reach(digits: list[tuple[int, int]], shifts: list[int]) -> int:
    """How many consecutive positions these strides and counts make, from the least shift."""
    gaps = {b - a for a, b in itertools.pairwise(sorted(shifts))}
    if len(gaps) == 1:  # Evenly spaced statements are one more counter.
        digits = [*digits, (gaps.pop(), len(shifts))]
    reach = 1
    for stride, count in sorted(digits):
        if 0 < stride <= reach:
            reach += stride * (count - 1)
    return reach if all(count > 0 for _, count in digits) else 0


def _split_axis(atom: Atom) -> int | None:
    """`axis`, if the atom is `bid(axis) // n` or `bid(axis) % n`."""
    axes = (axis for axis in range(3) if atom.operands[:1] == (variable("block", axis),))
    return next(axes, None) if atom.kind in ("floordiv", "mod") else None


def _are_independent(counters: list[Atom], strided: list[For]) -> bool:
    """Whether every combination of their values occurs. A block id may be used in only one way."""
    ways: set[tuple[Any, Any]] = {
        (atom.operands[0], None) for atom in counters if atom.kind == "block"
    }
    ways |= {
        (axis, atom.operands[1]) for atom in counters if (axis := _split_axis(atom)) is not None
    }
    ways |= {(strided_axis(loop), loop) for loop in strided}
    return len(set(counters)) == len(counters) and len({axis for axis, _ in ways}) == len(ways)
