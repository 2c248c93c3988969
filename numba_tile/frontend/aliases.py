"""Refuses a change in place that would show under another name, in code written for Numba.

On an array, `y += 1` changes every view of `y`, and the caller's array if `y` is an argument. On a
tile it only gives `y` a new value. The two agree unless one of those other names is read later:

    row = y[0]
    row += 1        # refused, because of the next line
    return y

The function's tree is followed once the front end has read it, which shows what holds a tile.
"""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import TileTypeError
from ..language.values import Tile
from .source import parameter_names

# NumPy's attributes, methods and functions that may give a view, and Python's that hand items on.
_VIEWS = set(
    """T mT real imag reshape ravel transpose swapaxes squeeze view asarray asanyarray diagonal
    ascontiguousarray atleast_1d atleast_2d atleast_3d expand_dims moveaxis flip fliplr flipud
    split array_split hsplit vsplit reversed iterable indexable""".split()  # noqa: SIM905
)
_CALLER = "the caller's array"


def _holds_a_tile(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_a_tile, value))
    return isinstance(value, Tile) and bool(value.shape)


@dataclass
class Seen:
    """What the front end found while it read one call of a function."""

    tiles: set[ast.Name | str] = field(default_factory=set)  # targets and parameters
    gathers: set[ast.Subscript] = field(default_factory=set)
    arms: set[tuple[ast.If, bool]] = field(default_factory=set)

    def assignment(self, target: ast.Name | str, value: Any) -> None:
        if _holds_a_tile(value):
            self.tiles.add(target)

    def subscript(self, node: ast.Subscript, index: Any) -> None:
        if _holds_a_tile(index):
            self.gathers.add(node)

    def branch(self, node: ast.If, test: bool | Tile) -> None:
        self.arms.update((node, arm) for arm in (True, False) if test is not (not arm))


# For each variable, the arrays that it may be a view of, and the changes that it has missed.
State = dict[str, frozenset[Any]]


def _name_called(node: ast.expr) -> str:
    function = getattr(node, "func", node)
    inserted = getattr(getattr(function, "value", None), "__name__", "")  # by `numba_code.py`
    return inserted or getattr(function, "attr", None) or getattr(function, "id", "")


def _merged(states: Sequence[State | None]) -> State | None:
    """`None` is the state of a path that has ended."""
    live = [state for state in states if state is not None]
    names = {name for state in live for name in state}
    joined = {name: frozenset().union(*(it.get(name, ()) for it in live)) for name in names}
    return joined if live else None


class _Follower:
    def __init__(self, name: str, seen: Seen, point_at: Callable[[Any], None]) -> None:
        self.name, self.seen, self.point_at = name, seen, point_at
        self.jumps: list[State] = []  # the states at `break` and `continue`

    def refuse(self, change: Any, what: str, also: str) -> None:
        self.point_at(change)
        raise TileTypeError(
            f"{self.name}() changes {what} in place, and a tile is immutable",
            note=f"Write `{change.written_out}`, {also}.",
        )

    def read(self, node: ast.AST, state: State) -> None:
        for part in ast.walk(node):
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load):
                for change in state.get(part.id, ()):
                    if isinstance(change, ast.Assign):
                        self.refuse(change, f"`{part.id}`", f"which leaves `{part.id}` as it was")

    def arrays(self, node: ast.expr, state: State) -> frozenset[Any]:
        if isinstance(node, ast.Name):
            return state.get(node.id) or frozenset()
        parts: list[ast.expr] = []
        if isinstance(node, ast.IfExp):
            parts = [node.body, node.orelse]
        elif isinstance(node, ast.Tuple):
            parts = node.elts
        elif isinstance(node, ast.Subscript):
            parts = [] if node in self.seen.gathers else [node.value]
        elif isinstance(node, ast.Attribute):
            parts = [node.value] if node.attr in _VIEWS else []
        elif isinstance(node, ast.Call) and _name_called(node) in _VIEWS:
            # A module, such as `np`, is no variable, and so is a view of nothing.
            is_method = isinstance(node.func, ast.Attribute) and self.arrays(node.func, state)
            parts = [node.func] if is_method else node.args[:1]
        if not parts:
            return frozenset({object()})
        return frozenset().union(*(self.arrays(part, state) for part in parts))

    def bound(self, target: ast.expr, value: ast.expr, state: State) -> State:
        if isinstance(target, ast.Name):
            arrays = self.arrays(value, state) or frozenset({object()})
            return {target.id: arrays if target in self.seen.tiles else frozenset()}
        targets = getattr(target, "elts", ())
        values = [value] * len(targets)
        if isinstance(value, ast.Call) and _name_called(value) == "iterable":
            return self.bound(target, value.args[0], state)
        if isinstance(value, ast.Call) and _name_called(value) in ("zip", "enumerate"):
            values = [value] * (_name_called(value) == "enumerate") + value.args
        elif isinstance(value, ast.Tuple) and len(value.elts) == len(targets):
            values = value.elts
        pairs = zip(targets, values)
        return {name: it for pair in pairs for name, it in self.bound(*pair, state).items()}

    def changed(self, node: ast.Assign, state: State) -> State:
        name = getattr(node.targets[0], "id", "")
        if not (arrays := state.get(name)):  # It was a scalar.
            return state | self.bound(node.targets[0], node.value, state)
        if _CALLER in arrays:
            self.refuse(node, "its argument", "and return the result")
        missed = {other: it | {node} for other, it in state.items() if it & arrays}
        return state | missed | {name: arrays}

    def loop(self, node: ast.For | ast.While, state: State) -> State | None:
        """The second time around, the body meets what the first left behind."""
        outer, ends = self.jumps, [state]
        items = self.bound(node.target, node.iter, state) if isinstance(node, ast.For) else {}
        for _ in range(2):
            self.jumps, start = [], (_merged(ends) or {}) | items
            if isinstance(node, ast.While):
                self.read(node.test, start)
            end = self.block(node.body, start)
            ends += self.jumps + ([] if end is None else [end])
        self.jumps = outer
        return _merged(ends)

    def statement(self, node: ast.stmt, state: State) -> State | None:
        self.read(getattr(node, "test", None) or getattr(node, "iter", node), state)
        if isinstance(node, ast.If):
            arms = {True: node.body, False: node.orelse}
            taken = [body for arm, body in arms.items() if (node, arm) in self.seen.arms]
            return _merged([self.block(body, state) for body in taken])
        if isinstance(node, ast.For | ast.While):
            return self.loop(node, state)
        if isinstance(node, ast.Assign):
            if hasattr(node, "written_out"):
                return self.changed(node, state)
            first, *others = node.targets
            state = state | self.bound(first, node.value, state)
            for target in others:
                state = state | self.bound(target, first, state)
        if isinstance(node, ast.Break | ast.Continue):
            self.jumps.append(state)
        return None if isinstance(node, ast.Break | ast.Continue | ast.Return) else state

    def block(self, body: Sequence[ast.stmt], state: State | None) -> State | None:
        for node in body:
            state = None if state is None else self.statement(node, state)
        return state


def refuse_shared_changes(node: ast.FunctionDef, seen: Seen, point_at: Callable[..., None]) -> None:
    assignments = (part for part in ast.walk(node) if isinstance(part, ast.Assign))
    if any(hasattr(it, "written_out") and it.targets[0] in seen.tiles for it in assignments):
        given = {name: frozenset({_CALLER}) for name in parameter_names(node) if name in seen.tiles}
        _Follower(node.name, seen, point_at).block(node.body, given)
