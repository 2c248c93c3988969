"""Finds out whether `interchange` can move an addition out of its loop, and what that takes."""

import functools
from collections.abc import Collection
from typing import Any

from ....ir.builder import Builder
from ....ir.program import Call, For, Program, Value, is_call
from ....ir.queries import (
    backward_slice,
    behind,
    is_defined_in,
    is_zero,
    tile_shape,
    uniform_literal,
)
from ....language.arithmetic import cdiv, maximum
from ....language.casts import cast
from ....language.core.base import TileSpec
from ....language.core.collective import Mma
from ....language.core.memory import Access, BlockId, Extent, Load, NumBlocks, TiledAccess
from ....language.core.numbers import Cast, Literal
from ....language.core.views import Broadcast, Permute, Reshape
from ....language.dtypes import bool_, int32
from ....language.machine import apply
from ..additions import cotangent_of
from ..analysis.host_values import bounds_of
from ..analysis.recovery import is_uniform
from ..building import operand_of
from ..operations import AddToTile

_VIEWS = Reshape | Permute


class Nest:
    """An addition in a loop, with what it takes from outside the loop.

    Take `a.gradient[i, k] += c @ b[k, j].T`, in a loop over `k`:

        coordinates   i, j   the scalars by which it differs from block to block
        new_axes      i, k   those in the addition's index, and the loop's counter: the new grid
        summed        j      the other coordinates, which the new blocks loop over
        staged        c      tiles that differ from block to block, and are costly to make again

    It is `by_ids` if the loop is under no condition and the index is made of the block's own ids.
    Those are then the coordinates.
    """

    def __init__(self, program: Program, loop: For, addition: Call[Access], axes: Collection[int]):
        self.program, self.loop, self.addition = program, loop, addition
        self.core = behind(cotangent_of(addition), _VIEWS)
        self.values = backward_slice(addition.args, through=self._is_rebuilt)
        inputs = self.values - {loop.index}
        in_order = (value for statement in program.walk() for value in statement.values)
        outside = [value for value in in_order if value in inputs and not self._is_rebuilt(value)]
        varying = [value for value in outside if not is_uniform(value)]
        self.uniform = [value for value in outside if value not in varying]
        self.by_ids = (
            loop.parent is program
            and all(value.shape or _is_cheap(value) for value in outside)
            and all(value is loop.index or _is_id_or_uniform(value) for value in addition.args[:-1])
        )
        self.staged = [v for v in varying if v.shape and not (self.by_ids and _is_cheap(v))]
        self.coordinates = [value for value in varying if not value.shape]
        if self.by_ids:
            self.coordinates = [_at_start(program, BlockId(axis)) for axis in sorted(axes)]
        self.new_axes = [v for v in addition.args[1:-1] if v is loop.index or v in self.coordinates]
        self.summed = [value for value in self.coordinates if value not in self.new_axes]

    def _is_in_the_loop(self, value: Value) -> bool:
        return is_defined_in(value, self.loop) and value is not self.loop.index

    def _is_rebuilt(self, value: Value) -> bool:
        """A view is made again too, so that a tile and its transpose are staged as one."""
        return self._is_in_the_loop(value) or (
            value.is_tile and isinstance(value.operation, _VIEWS | Broadcast)
        )

    def can_move(self) -> bool:
        return (
            self._has_plain_loop()
            and self._has_plain_body()
            and self.loop.index in self.new_axes
            and len(set(self.new_axes)) == len(self.new_axes) <= 3
            and bool(self.summed)
            and all(value.dtype.is_float or value.dtype is bool_ for value in self.staged)
            and all(map(_is_cheap, self.uniform))
            and (self.by_ids or self._is_zero_out_of_bounds())
        )

    def _has_plain_loop(self) -> bool:
        """It must count from zero to a number that the host knows, to become an axis of a grid."""
        start, stop, step = self.loop.args
        counts = is_zero(start) and uniform_literal(step) == Literal(int32, 1)
        return counts and is_uniform(stop) and bounds_of(stop) is not None

    def _has_plain_body(self) -> bool:
        """It must add a product, for which it only loads and computes, and carries nothing."""
        own = [value.operation for value in self.values if self._is_in_the_loop(value)]
        return (
            isinstance(self.addition.operation, AddToTile)
            and not self.addition.operation.extension
            and any(isinstance(operation, Mma) for operation in own)
            and all(each and (each.can_speculate or isinstance(each, Load)) for each in own)
        )

    def products(self) -> list[Value]:
        """The products that the cotangent is the sum of. Empty if it is anything else."""
        found, rest = list[Value](), self.core
        while isinstance(rest.operation, Mma):
            found, rest = [rest, *found], rest.sources[2]
        return found if is_zero(rest) else []

    def loads(self) -> list[Call[Load]]:
        """Those that, with a staged tile, make up one of the products."""
        pairs = ([behind(x, _VIEWS | Cast) for x in each.sources[:2]] for each in self.products())
        return [
            load
            for pair in pairs
            for tile, other in (pair, pair[::-1])
            if is_call(load := tile.definition, Load)
            and self._is_in_the_loop(tile)
            and self._is_staged(other)
        ]

    def _is_staged(self, tile: Value) -> bool:
        return any(behind(value, _VIEWS | Cast) is tile for value in self.staged)

    def _is_zero_out_of_bounds(self) -> bool:
        """Whether a block whose coordinates are past the arrays' ends would add nothing."""
        loads = self.loads()
        accesses: list[Call[Any]] = [self.addition, *loads]
        return (
            0 < len(loads) == len(self.products())
            and all(value.spec == TileSpec(int32) for value in self.coordinates)
            and all(
                not call.args[0].definition and call.operation.check_bounds for call in accesses
            )
            and all(call.operation.steps == tile_shape(call) for call in accesses)
            and all(
                load.operation.padding.bits == 0 and not load.operation.extension for load in loads
            )
            and all(value in load.args for value in self.summed for load in loads)
        )

    def count(self, coordinate: Value) -> Value:
        """How many values it takes, from zero up."""
        if coordinate is self.loop.index:
            return self.loop.args[1]
        if self.by_ids:
            assert isinstance(coordinate.operation, BlockId)
            return _at_start(self.program, NumBlocks(coordinate.operation.axis))
        accesses = [c for c in self.loop.body.calls_of(TiledAccess) if not c.args[0].definition]
        with (builder := Builder()).tile_code():
            counts = [
                cdiv(apply(Extent(axis), operand_of(call.args[0])), step)
                for call in accesses
                for axis, step in enumerate(call.operation.steps)
                if call.args[1 + axis] is coordinate
            ]
            count = builder.value_of(cast(functools.reduce(maximum, counts), int32))
        self.program.insert(0, *builder.region.take_all())
        return count


def _is_id_or_uniform(value: Value) -> bool:
    return isinstance(value.operation, BlockId) or is_uniform(value)


def _is_cheap(value: Value) -> bool:
    """Whether it is better computed again than staged: a tile is, if it is only loaded."""
    sources = [each for each in backward_slice([value]) if each.definition]
    on_tiles = _VIEWS | Cast | Broadcast | Load
    return all(
        (op := each.operation)
        and (isinstance(op, on_tiles) or (op.can_speculate and not each.shape))
        for each in sources
    )


def _at_start(program: Program, operation: BlockId | NumBlocks) -> Value:
    """The program's own call of it, or a new one, moved to where all of the program can use it."""
    for call in program.statements:
        if isinstance(call, Call) and call.operation == operation:
            call.remove()
            program.insert(0, call)
            return call.result
    program.insert(0, call := Call(operation))
    return call.result
