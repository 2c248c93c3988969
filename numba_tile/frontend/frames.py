"""Scopes: what a name means in a function that is being inlined."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

from ..errors import Location, TileError, TileStaticEvalError
from ..language.machine import static_context
from .aliases import Seen
from .snapshots import read_name, undefined_variable
from .source import FunctionNode

if TYPE_CHECKING:
    from .builder import Builder, Path


@dataclass(frozen=True)
class Unusable:
    """What a variable holds when paths disagree about it. It is an error only if it is read."""

    error: TileError


@dataclass(eq=False)
class Carry:
    """A variable that a loop assigns, and whether its value from before the body matters."""

    was_read: bool = False


@dataclass(frozen=True)
class FromLoopHead:
    """A value that, on some path, comes from the start of these loops' bodies."""

    value: Any
    carries: frozenset[Carry]


@dataclass(frozen=True)
class Cell:
    """A variable of a frame that is still running, which a closure sees change."""

    frame: Frame
    name: str


@dataclass(frozen=True, eq=False)
class Closure:
    """A function defined in tile code. Once a frame ends, its cells are replaced by values."""

    node: FunctionNode
    home: FunctionType  # the outermost Python function, whose globals and closure it sees
    defaults: dict[str, Any]
    captures: dict[str, Any]

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TileStaticEvalError(f"Tile functions cannot be called inside {static_context.get()}")


@dataclass
class Loop:
    is_static: bool
    cleanups: int  # how many `with` statements were open around it
    breaks: list[Path] = field(default_factory=list)
    continues: list[Path] = field(default_factory=list)


class Frame:
    """One call of a function, or one comprehension."""

    def __init__(
        self,
        builder: Builder,
        name: str,
        home: FunctionType,
        local: Collection[str],
        captures: dict[str, Any],
        caller: Location | None,
    ) -> None:
        self.builder = builder
        self.name = name
        self.home = home
        self.local = local
        self.captures = captures
        self.caller = caller
        self.region = builder.region  # where its body starts
        self.seen = Seen()
        self.widens = False  # whether its scalars may change type: see `widening.py`
        self.types: Hashable = ()  # those of its arguments, if it widens
        self.loops: list[Loop] = []
        self.returns: list[Path] = []
        self.cleanups: list[Callable[[], None]] = []

    def at(self, node: ast.expr | ast.stmt) -> None:
        """Makes `node` the source of what is emitted next, and of any error."""
        self.builder.location = Location(
            self.home.__code__.co_filename,
            self.name,
            node.lineno,
            node.col_offset,
            node.end_lineno or node.lineno,
            node.end_col_offset or node.col_offset,
            self.caller,
        )
        self.builder.spend(1)

    def assign(self, name: str, value: Any) -> None:
        self.builder.path.variables[self, name] = value

    def capture(self, names: Collection[str]) -> dict[str, Any]:
        """What a scope inside this one sees of these names."""
        return {
            name: Cell(self, name) if name in self.local else self.captures[name]
            for name in names
            if self.binds(name)
        }

    def binds(self, name: str) -> bool:
        return name in self.local or name in self.captures

    def read(self, name: str) -> Any:
        value = Cell(self, name) if name in self.local else self.captures[name]
        if isinstance(value, Cell):
            value = content(self.builder, value)
        if isinstance(value, Unusable):
            raise type(value.error)(value.error.message)
        return value

    def read_host(self, name: str) -> Any:
        """A name from outside tile code: the Python function's closure, globals or builtins."""
        return read_name(self.home, name)


def content(builder: Builder, cell: Cell) -> Any:
    value = builder.path.variables.get(
        (cell.frame, cell.name), Unusable(undefined_variable(cell.name))
    )
    return use(value)


def use(value: Any) -> Any:
    if not isinstance(value, FromLoopHead):
        return value
    for carry in value.carries:
        carry.was_read = True
    return value.value
