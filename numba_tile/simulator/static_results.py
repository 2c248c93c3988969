"""Keeps what compile-time code gave during the check, so that blocks do not evaluate it again.

Then the side effects of `static_eval`, `static_iter` and `static_assert` happen as often as they
do in the compiler. A result is found again by its expression and the variables that it read. One
that holds a tile or a function belongs to the front end's own run, so each block computes its own.
"""

import ast
import enum
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from types import NoneType
from typing import Any

from ..frontend.frames import Closure
from ..frontend.trees import node_of
from ..language.dtypes import DType
from ..language.lists import ArrayList
from ..language.tables import is_table
from ..language.values import Array, Tile, literal_of

_CONSTANTS = (NoneType, int, float, str, enum.Enum, DType)


def static_key(value: Any) -> Hashable:
    """Two values with one key look the same to compile-time code. The caller keeps them alive."""
    if node := node_of(value):
        return node.kind, *map(static_key, node.children)
    if is_table(value):
        return value.handle
    if isinstance(value, Tile):
        return value.spec if value.constant is None else literal_of(value)
    if isinstance(value, Array | ArrayList):
        sizes = value.static_shape, value.static_strides
        return value.spec, *(frozenset(each.items()) for each in sizes)
    return (type(value).__name__, repr(value)) if isinstance(value, _CONSTANTS) else id(value)


def _is_constant(value: Any) -> bool:
    if isinstance(value, Tile):
        return value.constant is not None or is_table(value)
    if not isinstance(value, Closure) and (node := node_of(value)):
        return all(map(_is_constant, node.children))
    return isinstance(value, _CONSTANTS)


class _WatchedFrame:
    """A frame of the front end that notes the variables which are read from it."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.variables: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.frame, name)

    def read(self, name: str) -> Any:
        return self.variables.setdefault(name, self.frame.read(name))


class StaticResults:
    """The results for one variant. `record` and `replay` are for `static.interceptor`."""

    def __init__(self) -> None:
        # For each expression, the sets of variables that its evaluations read.
        self._names: dict[ast.expr, set[tuple[str, ...]]] = defaultdict(set)
        self._results: dict[Hashable, list[Any]] = defaultdict(list)
        self._kept_alive: list[Any] = []

    def record(self, evaluate: Callable, node: ast.expr, frame: Any) -> Any:
        watched = _WatchedFrame(frame)
        result = evaluate(node, watched)
        if _is_constant(result):
            self._names[node].add(tuple(watched.variables))
            self._results[node, frame.home, static_key(watched.variables)].append(result)
            self._kept_alive.append(watched.variables)
        return result

    def replay(self, visits: Counter, evaluate: Callable, node: ast.expr, scope: Any) -> Any:
        """Code with side effects may have given several results. A block takes them in turn."""
        for names in self._names.get(node, ()):
            key = node, scope.home, static_key({name: scope.read(name) for name in names})
            if results := self._results.get(key):
                visits[key] += 1
                return results[(visits[key] - 1) % len(results)]
        return evaluate(node, scope)
