"""Tells, before a launch, that accesses stay in separate parts of an array.

A kernel may find a gate at tile `j` of a row, and its value at tile `j + half`. `ownership` proves
that each access alone reaches an element once. Whether the two meet depends on `half` and on the
grid, which only the host knows.
"""

import itertools
from collections.abc import Callable, Collection, Sequence

from ....ir.program import Call, is_call
from ....language.core.memory import Access, SliceArray, TiledAccess
from .host_values import Bounds, Interval, Sizes, bounds_of
from .ownership import Footprint, Ownership, ownership, written_shape
from .polynomials import Reader
from .visits import Grid

Ask = Callable[[Callable[[Sizes], bool]], bool]  # such as `Plan.ask`


def ownership_in_launch(
    accesses: Sequence[Call[Access]], axes: Collection[int], grid: Grid, ask: Ask
) -> Ownership:
    """That of `ownership`, unless this launch's sizes keep the accesses apart."""
    proved = ownership(accesses, axes)
    if proved is Ownership.EXCLUSIVE or not _might_be_apart(accesses, axes):
        return proved
    spans = [[_span(call, axis) for axis in range(len(written_shape(call)))] for call in accesses]

    def are_apart(sizes: Sizes) -> bool:
        own = sizes._replace(grid=grid(sizes))
        boxes = ([span and span(own) for span in each] for each in spans)
        return all(any(map(_are_disjoint, *pair)) for pair in itertools.combinations(boxes, 2))

    return Ownership.EXCLUSIVE if ask(are_apart) else proved


def _might_be_apart(accesses: Sequence[Call[Access]], axes: Collection[int]) -> bool:
    if not all(isinstance(call.operation, TiledAccess) for call in accesses):
        return False
    is_one_array = len({Footprint(call, Reader(), axes).array for call in accesses}) == 1
    return is_one_array and all(ownership([call], axes) is Ownership.EXCLUSIVE for call in accesses)


def _span(call: Call[Access], axis: int) -> Bounds | None:
    """The first and the last position that it may reach along an axis of the whole array."""
    access, array, size = call.operation, call.args[0], written_shape(call)[axis]
    assert isinstance(access, TiledAccess)
    index, views = bounds_of(call.args[1 + axis]), []
    while is_call(view := array.definition, SliceArray):
        if cut := view.operation.bounds(view.args).get(axis):
            start, length = map(bounds_of, cut)
            if not (start and length):
                return None
            views.append((start, length))
        array = view.args[0]
    if not index:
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
