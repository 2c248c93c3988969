"""Tells, before a launch, that accesses stay in separate parts of an array.

A kernel may find a gate at tile `j` of a row, and its value at tile `j + half`. `ownership` proves
that each access alone reaches an element once. Whether the two meet depends on `half` and on the
grid, which only the host knows.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ....ir.program import Call, Value, is_call
from ....language.core.memory import Access, SliceArray, TiledAccess
from ....limits import GRID_LIMITS
from .host_values import Bounds, Interval, Sizes, bounds_of
from .ownership import Ownership, ownership, written_shape
from .recovery import is_uniform
from .visits import Grid

Ask = Callable[[Callable[[Sizes], bool]], bool]  # such as `Plan.ask`


def ownership_in_launch(
    accesses: Sequence[Call[Access]], axes: Collection[int], grid: Grid, ask: Ask
) -> Ownership:
    """`EXCLUSIVE` if this launch's sizes keep the accesses apart, and otherwise `ownership`'s."""
    proved = ownership(accesses, axes)
    if proved is Ownership.EXCLUSIVE or not _might_be_apart(accesses, axes):
        return proved
    spans = [[_span(call, axis) for axis in range(len(written_shape(call)))] for call in accesses]

    def are_apart(sizes: Sizes) -> bool:
        own = sizes._replace(grid=grid(sizes) if sizes.knows_grid else GRID_LIMITS)
        boxes = ([span and span(own) for span in each] for each in spans)
        return all(any(map(_are_disjoint, *pair)) for pair in itertools.combinations(boxes, 2))

    return Ownership.EXCLUSIVE if ask(are_apart) else proved


def _might_be_apart(accesses: Sequence[Call[Access]], axes: Collection[int]) -> bool:
    if not all(isinstance(call.operation, TiledAccess) for call in accesses):
        return False
    arrays = {_cuts(call.args[0])[0] for call in accesses}
    is_one_array = len(arrays) == 1 and is_uniform(arrays.pop())
    return is_one_array and all(ownership([call], axes) is Ownership.EXCLUSIVE for call in accesses)


def _cuts(array: Value) -> tuple[Value, list[dict[int, tuple[Value, Value]]]]:
    """The array behind some slices, and the starts and lengths of each, innermost first."""
    if not is_call(view := array.definition, SliceArray):
        return array, []
    whole, others = _cuts(view.args[0])
    return whole, [view.operation.bounds(view.args), *others]


def _span(call: Call[Access], axis: int) -> Bounds | None:
    """The first and the last position that it may reach along an axis of the whole array."""
    access, size = call.operation, written_shape(call)[axis]
    assert isinstance(access, TiledAccess)
    cuts = (each[axis] for each in _cuts(call.args[0])[1] if axis in each)
    views: list[Any] = [tuple(map(bounds_of, cut)) for cut in cuts]
    if not ((index := bounds_of(call.args[1 + axis])) and all(map(all, views))):
        return None

    def span(sizes: Sizes) -> Interval:
        first, last = (each * access.steps[axis] for each in index(sizes))
        last += size - 1
        for start, length in views:
            first = start(sizes)[0] + max(first, 0)
            last = start(sizes)[1] + min(last, length(sizes)[1] - 1)
        return first, last

    return span


def _are_disjoint(first: Interval | None, second: Interval | None) -> bool:
    return bool(first and second and (first[1] < second[0] or second[1] < first[0]))
