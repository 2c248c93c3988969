"""Lets a scalar in a jitted function take a wider type on another path, as Numba does.

In tile code a variable has one type on all paths. But code that was written for Numba starts a sum
with `total = 0`, whatever it goes on to add, and may `return 0` on one path and a float on another.
There, the narrower values are converted before the paths join.

A loop's body shows the wider type only once it has been read. So the front end notes the type, and
reads the whole kernel again. The simulator sees only one path, so it repeats the conversions that
the front end made.
"""

import ast
import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from ..errors import TileTypeError
from ..language.casts import as_tile, cast
from ..language.core.base import TileSpec
from ..language.promotion import promote
from ..language.shapes import broadcast
from ..language.values import Array, Tile, is_number, loosen
from .builder import Path
from .frames import Frame, use
from .joins import value_in
from .trees import tuple_kind

Spec = Any  # a `TileSpec`, a tuple of `Spec`s, or `None` for any other value
Conversions = dict[Hashable, set[Spec]]  # by a place in the source, and the type that was there


class ReadAgain(Exception):
    """The builder has learnt of a wider type for a variable of a loop."""


def _spec_of(value: Any) -> Spec:
    if isinstance(value, tuple):
        return tuple(map(_spec_of, value))
    return as_tile(value).spec if is_number(value) or isinstance(value, Tile) else None


def _widest(specs: Sequence[Spec]) -> Spec:
    """The type that the operators promote them to, if they differ and only scalars must change."""
    if any(type(spec) is tuple for spec in specs):
        if not all(type(spec) is tuple and len(spec) == len(specs[0]) for spec in specs):
            return None
        found = tuple(_widest(column) or column[0] for column in zip(*specs))
        return found if any(map(_widest, zip(*specs))) else None
    known = {spec for spec in specs if spec}
    tiles = {spec for spec in known if spec.shape}
    if None in specs or len(known) < 2 or len(tiles) > 1:
        return None
    try:
        dtype = functools.reduce(promote, (spec.dtype for spec in known))
    except TileTypeError:
        return None
    widest = TileSpec(dtype, next((spec.shape for spec in tiles), ()))
    return widest if tiles <= {widest} else None


def _widened(value: Any, spec: Spec) -> Any:
    """An item of a tuple that has no wider type is left alone, for the join to refuse."""
    if not spec or _widest([_spec_of(value), spec]) != spec:
        return value
    if type(spec) is tuple:
        return tuple.__new__(tuple_kind(value), map(_widened, value, spec))
    widened = cast(value, spec.dtype)
    if isinstance(loosen(value), int) and loosen(widened) != loosen(value):
        raise TileTypeError(
            f"{loosen(value)} is {spec.dtype} on another path, which can't hold it exactly",
            note="Give both paths a dtype that does, such as np.float64.",
        )
    return broadcast(widened, spec.shape)


def types_of(values: Iterable[Any]) -> Hashable:
    """Tells one call of a function from another, by its arguments."""
    return tuple(value.spec if isinstance(value, Array) else _spec_of(value) for value in values)


def repeat_conversion(made: Conversions, place: Hashable, value: Any) -> Any:
    """`place` is the call's types, the statement or expression, and the variable's name."""
    wider = made.get((place, _spec_of(value)), ())
    return _widened(value, *wider) if len(wider) == 1 else value


def _convert(frame: Frame, site: ast.AST | None, path: Path, name: str, spec: Spec) -> None:
    if (current := _spec_of(value_in(entry := path.variables[frame, name]))) != spec:
        builder = frame.builder
        builder.conversions.setdefault(((frame.types, site, name), current), set()).add(spec)
        here = builder.path, builder.region, builder.reachable
        builder.resume(path)
        frame.assign(name, _widened(use(entry), spec))
        builder.path, builder.region, builder.reachable = here


def _specs_on(frame: Frame, paths: Sequence[Path], name: str) -> list[Spec]:
    return [_spec_of(value_in(path.variables.get((frame, name)))) for path in paths]


def _names(frame: Frame, path: Path) -> list[str]:
    return [name for owner, name in path.variables if owner is frame]


def widen_before_join(frame: Frame, node: ast.AST | None, paths: Sequence[Path]) -> None:
    for name in _names(frame, paths[0]) if frame.widens and paths else ():
        if spec := _widest(_specs_on(frame, paths, name)):
            for path in paths:
                _convert(frame, node, path, name, spec)


def widen_before_loop(frame: Frame, node: ast.stmt) -> dict[str, Spec]:
    """Applies what earlier readings learnt, and returns the place for this one's findings."""
    if not frame.widens:
        return {}
    path = frame.builder.path
    key: Hashable = node, *(_specs_on(frame, [path], name)[0] for name in _names(frame, path))
    learnt = frame.builder.widened.setdefault(key, {})
    for name, spec in learnt.items():
        _convert(frame, node, path, name, spec)
    return learnt


def widen_before_repeat(
    frame: Frame, node: ast.stmt, head: Path, paths: Sequence[Path], learnt: dict[str, Spec]
) -> None:
    """`head` is the start of an iteration, and `paths` are those that end one."""
    before = dict(learnt)
    for name in _names(frame, head) if frame.widens else ():
        specs = _specs_on(frame, [head, *paths], name)
        if (spec := _widest(specs)) and spec != specs[0]:
            learnt[name] = spec
        elif spec:
            for path in paths:
                _convert(frame, node, path, name, spec)
    if learnt != before:
        raise ReadAgain
