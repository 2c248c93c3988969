"""Joins the paths that meet after a branch. Variables that differ get phis, leaf by leaf."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..errors import TileTypeError
from ..ir.queries import enclosing
from ..language.casts import as_tile
from ..language.lists import ArrayList
from ..language.python_floats import unrounded_or_blank
from ..language.values import Array, Tile, describe, is_number, literal_of
from .builder import Builder, Path
from .frames import FromLoopHead, Unusable
from .trees import node_of

RESULT = "return value"  # The name under which an expression's or a call's result is merged.
CHOSEN = "the result"  # The variable in which the arms of a conditional expression are joined.


class Mismatch(Exception):
    def error(self, name: str) -> TileTypeError:
        subject = name if name == RESULT else f"`{name}`"
        first, second = map(describe, self.args)
        return TileTypeError(
            f"Type of {subject} depends on path taken: {second} on one vs. {first} on another"
        )


def value_in(entry: Any) -> Any:
    """What a variable holds, without marking it as read."""
    return entry.value if isinstance(entry, FromLoopHead) else entry


def as_run_time_value(leaf: Any) -> Any:
    if is_number(leaf):
        return as_tile(leaf)
    return leaf if isinstance(leaf, Tile | Array | ArrayList) else None


def is_same(first: Any, second: Any) -> bool:
    """Whether two leaves are one value. 1, 1.0 and True are not, nor are 0.0 and -0.0."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, Tile):
        known = first.constant is not None and second.constant is not None
        known = known and literal_of(first) == literal_of(second)
        return known and all(map(is_same, first.unrounded or [None], second.unrounded or [None]))
    return repr(first) == repr(second) if isinstance(first, float) else first == second


def zip_trees(trees: Sequence[Any], combine: Callable[[Sequence[Any]], Any]) -> Any:
    """Combines the leaves of trees that have one structure."""
    first = node_of(trees[0])
    nodes = [node_of(tree) for tree in trees]
    for tree, node in zip(trees, nodes):
        if (node and node.kind) != (first and first.kind):
            raise Mismatch(trees[0], tree)
    if first is None:
        return combine(trees)
    rows = zip(*(node.children for node in nodes if node))
    return first.rebuild([zip_trees(row, combine) for row in rows])


def check_types(leaves: Sequence[Any]) -> list[Any]:
    values = [as_run_time_value(leaf) for leaf in leaves]
    for leaf, value in zip(leaves[1:], values[1:]):
        if value is None or values[0] is None or value.spec != values[0].spec:
            raise Mismatch(leaves[0], leaf)
    return values


def join(builder: Builder, paths: Sequence[Path]) -> None:
    """Continues from where all of `paths` meet."""
    builder.stop_waiting(paths)
    if len(paths) == 1:
        builder.resume(paths[0])
    if len(paths) <= 1:
        builder.reachable = bool(paths)
        return
    nests = [enclosing(path.region) for path in paths]
    root = next(region for region in nests[0] if all(region in nest for nest in nests))
    variables = {}

    def merge_leaves(leaves: Sequence[Any]) -> Any:
        if all(is_same(leaves[0], leaf) for leaf in leaves):
            return leaves[0]
        values = check_types(leaves)
        merged = type(values[0])(values[0].spec, builder.merge(root, dict(zip(paths, values))))
        if any(getattr(value, "unrounded", None) for value in values):
            merged.unrounded = zip_trees(_unrounded_on(builder, paths, values), merge_leaves)
        return _keep_static_sizes(merged, values)

    for key in dict.fromkeys(key for path in paths for key in path.variables):
        missing = Unusable(TileTypeError(f"`{key[1]}` is not assigned on every path to here"))
        entries = [path.variables.get(key, missing) for path in paths]
        variables[key] = _merge_variable(key[1], entries, merge_leaves)
    if others := builder.waiting_in(root):
        numbers = dict.fromkeys(paths, 0) | {path: n for n, path in enumerate(others, 1)}
        root = builder.dispatch(root, builder.merge(root, numbers), others)
    builder.resume(Path(root, variables))


def _unrounded_on(builder: Builder, paths: Sequence[Path], tiles: Sequence[Tile]) -> list[Any]:
    found = []
    for path, tile in zip(paths, tiles):
        builder.resume(path)
        found.append(unrounded_or_blank(tile))
    return found


def _keep_static_sizes(merged: Any, values: Sequence[Any]) -> Any:
    if isinstance(merged, Array | ArrayList):
        for name in ("static_shape", "static_strides"):
            agreed = set.intersection(*(set(getattr(array, name).items()) for array in values))
            setattr(merged, name, dict(agreed))
    return merged


def _merge_variable(name: str, entries: Sequence[Any], merge_leaves: Callable) -> Any:
    if all(entry is entries[0] for entry in entries):
        return entries[0]
    values = list(map(value_in, entries))
    carries = frozenset().union(*(e.carries for e in entries if isinstance(e, FromLoopHead)))
    try:
        unusable = [value for value in values if isinstance(value, Unusable)]
        merged = unusable[0] if unusable else zip_trees(values, merge_leaves)
    except Mismatch as mismatch:
        merged = Unusable(mismatch.error(name))
    return FromLoopHead(merged, carries) if carries else merged
