"""Appends statements to a region, one by one or by running code in the tile language."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..errors import Location, TileValueError
from ..language import values
from ..language.casts import as_tile
from ..language.core.base import Operation, Spec, TileSpec
from ..language.core.numbers import Literal
from ..language.machine import running_on
from ..limits import MAX_STEPS
from .program import Call, Region, Statement, Value


class Builder:
    """The `Machine` that records operations. With it, a pass can write IR as a kernel would:

    with builder.tile_code(number, width) as (n, w):
        row = builder.value_of(n // w)
    """

    def __init__(self, region: Region | None = None, location: Location | None = None) -> None:
        self.region = region or Region()
        self.location = location  # of the statements that are added next
        self._steps = 0

    def spend(self, steps: int) -> None:
        """Counts work, so that a kernel that unrolls without end is refused early."""
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TileValueError(
                f"The kernel is past the limit of {MAX_STEPS:,} steps, once its calls are inlined"
                " and its static_iter() loops unrolled",
                self.location and replace(self.location, caller=None),
                "A loop over range() is not unrolled.",
            )

    def add(self, statement: Statement) -> None:
        self.spend(1)
        self.region.append(statement)

    def emit(self, operation: Operation, *args: Value, result: Value | None = None) -> Value:
        call = Call(operation, args, self.location, result)
        self.add(call)
        return call.result

    def value_of(self, operand: values.Value | values.Number) -> Value:
        """The IR's value for one of the language's. A constant or a table is emitted here."""
        held = as_tile(operand) if isinstance(operand, values.Number) else operand
        if isinstance(held, values.Tile) and held.constant is not None:
            return self.emit(values.literal_of(held))
        if isinstance(held.handle, Operation):
            return self.emit(held.handle)
        assert isinstance(held.handle, Value)
        return held.handle

    @contextlib.contextmanager
    def tile_code(self, *operands: Value) -> Iterator[list[values.Tile]]:
        """Records what the language's functions do in the block. Gives `operands` as tiles."""
        with running_on(self):
            yield [tile_of(operand) for operand in operands]

    def perform(
        self, operation: Operation, operands: Sequence[values.Value], result: Spec | None
    ) -> Value:
        return self.emit(operation, *map(self.value_of, operands), result=Value(result))

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def prepare(self, kind: type[Operation], function: Any, operands: Sequence[Any]) -> Any:
        raise NotImplementedError("Only the front end compiles device functions")

    def can_inline(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        raise NotImplementedError("Only the front end inlines functions")

    def warn(self, message: str) -> None:
        raise NotImplementedError("Only the user's code gives warnings")


def tile_of(value: Value) -> values.Tile:
    assert isinstance(value.spec, TileSpec)
    if isinstance(value.operation, Literal):
        return values.Tile(value.spec, constant=value.operation.value)
    return values.Tile(value.spec, value)


@contextlib.contextmanager
def building_before(statement: Statement) -> Iterator[Builder]:
    builder = Builder(location=statement.location)
    yield builder
    insert_before(statement, *builder.region.take_all())


def insert_before(statement: Statement, *new: Statement) -> None:
    statement.parent.insert(statement.parent.statements.index(statement), *new)


def insert_after(statement: Statement, *new: Statement) -> None:
    statement.parent.insert(statement.parent.statements.index(statement) + 1, *new)
