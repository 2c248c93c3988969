"""Computes an addition again somewhere else, with tiles of another size.

Each axis of a tile has a *role*. It stays as it is; or it is made `factor` times wider, by taking
that many iterations of a loop at once; or it is cut into `factor` parts, of which one is computed.
The roles spread from the addition's tile back to the loads.
"""

import enum
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ....ir.builder import Builder, tile_of
from ....ir.program import Call, Value
from ....language.core.base import Operation, Shape
from ....language.core.elementwise import Elementwise, Select
from ....language.core.memory import Load, TiledAccess
from ....language.core.numbers import Cast
from ....language.core.views import Broadcast, Permute, Reshape
from ....language.values import Tile
from ..analysis.polynomials import axes_of_operand


class Role(enum.Enum):
    WIDER = enum.auto()
    PART = enum.auto()


Roles = tuple[Role | None, ...]


class CannotResize(Exception):
    """An operation depends on where a tile's edges are."""


def roles_of_operand(view: Value, roles: Roles) -> Roles:
    axes = axes_of_operand(view, tuple(range(len(roles))))
    if axes is None and any(roles):
        raise CannotResize
    pairs = zip(axes or (None,) * len(view.sources[0].shape), view.sources[0].shape)
    return tuple(roles[axis] if axis is not None and size > 1 else None for axis, size in pairs)


class Rebuilder:
    """`given` has new values for some scalars, among them the `counter` of the loop to be widened.

    `staged` gives, for a tile that is in memory, the load and its operands. For others it gives
    None.
    """

    def __init__(
        self,
        builder: Builder,
        counter: Value | None,
        factor: int,
        given: Mapping[Value, Value],
        staged: Callable[[Value], Call[Load] | None],
        part: Any = 0,
    ) -> None:
        self.builder, self.counter, self.factor, self.part = builder, counter, factor, part
        self.given, self.staged = given, staged
        self.known: dict[tuple[Value, Roles], Value] = {}

    def resized(self, shape: Shape, roles: Roles) -> Shape:
        scales = {Role.WIDER: lambda n: n * self.factor, Role.PART: lambda n: n // self.factor}
        return tuple(scales[role](size) if role else size for size, role in zip(shape, roles))

    def value(self, value: Value, roles: Roles = ()) -> Value:
        roles = roles if any(roles) and self.factor > 1 else (None,) * len(value.shape)
        if value is self.counter and self.factor > 1:
            raise CannotResize
        if value in self.given or not value.definition:
            return self.given.get(value, value)
        if (value, roles) not in self.known:
            self.known[value, roles] = self._computed(value, roles)
        return self.known[value, roles]

    def _computed(self, value: Value, roles: Roles) -> Value:
        if load := self.staged(value):
            own = [role for role, size in zip(roles, value.shape) if size > 1]
            tile = self._loaded(load, (*[None] * (len(load.result.shape) - len(own)), *own))
            tile = self.builder.emit(Reshape(self.resized(value.shape, roles)), tile)
            return tile if tile.dtype is value.dtype else self.builder.emit(Cast(value.dtype), tile)
        call = value.call
        assert call
        operation, inner = call.operation, roles
        if isinstance(operation, Load):
            return self._loaded(call, roles)
        if isinstance(operation, Reshape | Broadcast | Permute):
            inner = roles_of_operand(value, roles)
        elif not isinstance(operation, Elementwise | Select | Cast) and any(roles):
            raise CannotResize
        if isinstance(operation, Reshape | Broadcast):
            operation = replace(operation, shape=self.resized(value.shape, roles))
        args = [self.value(arg, inner) for arg in call.args]
        self.builder.location = call.location
        return self.builder.emit(operation, *args)

    def _loaded(self, load: Call[Any], roles: Roles) -> Value:
        access, args = self.access(load, load.result.shape, roles)
        self.builder.location = load.location
        return self.builder.emit(replace(access, shape=self.resized(access.shape, roles)), *args)

    def access(self, call: Call[Operation], shape: Shape, roles: Roles) -> tuple[Any, list[Value]]:
        """A tiled access with its array and its index, for the tile's new size."""
        access = call.operation
        assert isinstance(access, TiledAccess)
        index: list[Tile] = []
        for position, step, size, role in zip(call.args[1:], access.steps, shape, roles):
            is_extended = getattr(access, "extension", None)
            if role and (
                step != size or is_extended or (role is Role.WIDER) != (position is self.counter)
            ):
                raise CannotResize
            own = tile_of(self.given[position] if role is Role.WIDER else self.value(position))
            index.append(own * self.factor + self.part if role is Role.PART else own)
        checks = access.check_bounds or Role.WIDER in roles
        access = replace(access, steps=self.resized(access.steps, roles), check_bounds=checks)
        return access, [self.value(call.args[0]), *map(self.builder.value_of, index)]
