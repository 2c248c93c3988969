"""Branches and loops. A constant that depends on the path becomes a scalar, as in the compiler."""

from collections.abc import Sequence
from typing import Any

from ..frontend.iteration import Items, Range, ReversedRange, steps_of
from ..frontend.trees import map_leaves, node_of
from ..language.casts import as_tile
from ..language.combiners import CombinerRecorder
from ..language.machine import current_machine
from ..language.python_floats import with_unrounded
from ..language.values import Array, Tile, is_number
from .elements import contents, scalar


def current_block() -> Any:
    machine = current_machine()
    return machine.outer if isinstance(machine, CombinerRecorder) else machine


def holds(test: bool | Tile) -> bool:
    return test if isinstance(test, bool) else bool(contents(test))


def at_run_time(leaf: Any) -> Any:
    """The same value, with nothing about it known at compile time but its type."""
    if isinstance(leaf, Array):
        return Array(leaf.spec, leaf.handle)
    if not (is_number(leaf) or isinstance(leaf, Tile)):
        return leaf
    tile = as_tile(leaf)
    if tile.constant is None:
        return tile
    unrounded = tile.unrounded and tile.unrounded._replace(value=at_run_time(tile.unrounded.value))
    return with_unrounded(scalar(tile.constant, tile.dtype), unrounded)


def _merged(leaf: Any) -> Any:
    """A number gets a dtype but stays a constant, since the other path may give the same one."""
    if isinstance(leaf, bool):
        return at_run_time(leaf)
    return as_tile(leaf) if is_number(leaf) else leaf


def joined(test: Any, value: Any) -> Any:
    """The value after a branch on `test`. A run-time branch is a phi in the compiler."""
    return value if isinstance(test, bool) else map_leaves(value, _merged)


class Loop:
    """One execution of a loop statement. A `while` loop has no `steps`."""

    def __init__(self, looped: Range | Tile | None = None) -> None:
        self.steps = None if looped is None else steps_of(looped)
        self.first: Sequence[Any] | None = None
        if self.steps is not None:
            bounds = self.steps.start, self.steps.stop, self.steps.step
            start, stop, step = (int(contents(bound)) for bound in bounds)
            indices = range(start, stop, step) if step else range(0)
            self.indices = iter(indices[::-1] if type(self.steps) is ReversedRange else indices)

    def carry(self, *values: Any) -> Sequence[Any]:
        """Turns the variables that the body assigns into run-time values, before an iteration."""
        carried = [map_leaves(value, at_run_time) for value in values]
        if self.first is None:
            self.first = carried
            return carried
        if self.steps is None:
            current_block().let_others_run()
        return list(map(_rounded_like, self.first, carried))

    def advance(self) -> bool:
        number = next(self.indices, None)
        if number is not None and self.steps is not None:
            self.index = scalar(number, self.steps.start.dtype)
            if isinstance(self.steps, Items):
                self.index = self.steps.item(self.index)
        return number is not None


def _rounded_like(first: Any, value: Any) -> Any:
    """A variable that entered a loop as an ordinary float32 stays one, as in the compiler."""
    if isinstance(first, Tile) and not first.unrounded and getattr(value, "unrounded", None):
        return with_unrounded(value, None)
    one, other = node_of(first), node_of(value)
    if one and other and one.kind == other.kind:
        return other.rebuild(list(map(_rounded_like, one.children, other.children)))
    return value
