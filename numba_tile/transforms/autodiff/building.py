"""Helps differentiation to write IR: loops from Python functions, and copies of statements."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from ...ir.builder import Builder, tile_of
from ...ir.program import Call, For, If, Loop, Phi, Region, Statement, Value, While
from ...language.casts import as_tile, cast
from ...language.core.base import ArraySpec, BundleSpec, Shape, TileSpec
from ...language.creation import zeros
from ...language.dtypes import DType, float32, float64
from ...language.machine import running_on
from ...language.values import Array, Bundle, Tile

Body = Callable[[Tile, list[Tile]], Sequence[Tile]]


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > 1]


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size > 1)


def wide(dtype: DType) -> DType:
    """The dtype of the tangents and cotangents of a float."""
    return float64 if dtype is float64 else float32


def widened(tile: Tile) -> Tile:
    return cast(tile, wide(tile.dtype)) if tile.dtype.is_float else tile


def zeros_for(value: Value | Tile) -> Tile:
    """A tangent or a cotangent of `value` that is zero."""
    return zeros(value.shape, wide(value.dtype))


def total(terms: Iterable[Tile | None]) -> Tile | None:
    found = None
    for term in terms:
        found = term if found is None else found if term is None else found + term
    return found


def operand_of(value: Value) -> Any:
    """The IR's value as tile code takes it."""
    if isinstance(value.spec, ArraySpec):
        return Array(value.spec, value)
    if isinstance(value.spec, BundleSpec):
        return Bundle(value.spec, value)
    return tile_of(value) if isinstance(value.spec, TileSpec) else None


@contextlib.contextmanager
def inside(builder: Builder, region: Region) -> Iterator[None]:
    """Meanwhile, tile code is recorded at the end of `region`."""
    outer, builder.region = builder.region, region
    with running_on(builder):
        yield
    builder.region = outer


def repeat(builder: Builder, count: Tile, initial: Sequence[Tile], body: Body) -> list[Tile]:
    """Records `for i in range(count): state = body(i, state)`, and gives the last state."""
    start, stop, step = (builder.value_of(cast(n, count.dtype)) for n in (0, count, 1))
    loop = For(start, stop, step, builder.location)
    phis = [loop.carry(builder.value_of(tile)) for tile in initial]
    builder.add(loop)
    with inside(builder, loop.body):
        following = body(tile_of(loop.index), [tile_of(phi.current) for phi in phis])
        for phi, tile in zip(phis, following, strict=True):
            phi.next = builder.value_of(tile)
    return [tile_of(phi.result) for phi in phis]


def only_if(builder: Builder, condition: Tile) -> contextlib.AbstractContextManager[None]:
    """Meanwhile, tile code is recorded in a branch that gives no values."""
    builder.add(branch := If(builder.value_of(as_tile(condition)), builder.location))
    return inside(builder, branch.regions[0])


class Copier:
    """Appends copies of statements to the builder's region, without the calls and phis `left_out`.

    `copier[value]` is the latest copy of a value or, if there is none, the value itself.
    """

    def __init__(self, builder: Builder, left_out: Collection[Statement | Value] = ()) -> None:
        self.builder, self.left_out = builder, left_out
        self.values: dict[Value, Value] = {}
        self.pinned: dict[Value, Value] = {}  # These stand for a value in place of any copy.
        self.statements: dict[Statement, Statement] = {}

    def __getitem__(self, value: Value) -> Value:
        return self.pinned.get(value) or self.values.get(value, value)

    def copy_all(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            if statement not in self.left_out:
                self.copy(statement)

    def copy(self, statement: Statement) -> Statement:
        self.statements[statement] = copy = self._empty_copy(statement)
        self.builder.add(copy)
        phis = [phi for phi in statement.phis if phi.result not in self.left_out]
        if isinstance(copy, Loop):
            for phi in phis:
                self._rename(phi, copy.carry(self[phi.incoming[0]]))
        for region, new in zip(statement.regions, copy.regions):
            with inside(self.builder, new):
                self.copy_all(region.statements)
        copy.args = [self[arg] for arg in statement.args]
        if isinstance(copy, Loop):
            for phi, carried in zip(phis, copy.phis):
                carried.next = self[phi.incoming[1]]
        elif isinstance(copy, If):
            for phi in phis:
                self._rename(phi, copy.add_phi(self[phi.incoming[0]], self[phi.incoming[1]]))
        return copy

    def _empty_copy(self, statement: Statement) -> Statement:
        args, location = [self[arg] for arg in statement.args], statement.location
        if isinstance(statement, Call):
            self.values[statement.result] = result = Value(statement.result.spec)
            return Call(statement.operation, args, location, result)
        if isinstance(statement, For):
            loop = For(args[0], args[1], args[2], location)
            self.values[statement.index], loop.counts_up = loop.index, statement.counts_up
            return loop
        return If(args[0], location) if isinstance(statement, If) else While(location)

    def _rename(self, old: Phi, new: Phi) -> None:
        self.values.update(zip(old.values, new.values))

    def recompute(self, value: Value, is_at_hand: Callable[[Value], bool]) -> Value:
        """Copies the calls that compute `value` from values that are at hand, or already copied."""
        if value not in self.values and not is_at_hand(value):
            assert value.call
            for arg in value.call.args:
                self.recompute(arg, is_at_hand)
            self.copy(value.call)
        return self[value]
