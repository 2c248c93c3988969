"""Lists the values that some scalars take, in all the blocks and iterations of a launch.

No algebra shows that a swizzled matmul reaches every tile exactly once. But its indices come from
integer arithmetic on the block's id, which NumPy can do for all the blocks at once.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....ir.builder import Builder
from ....ir.program import Call, For, If, Program, Region, Statement, Value
from ....ir.queries import dependencies, enclosing
from ....language.core.base import TileSpec
from ....language.core.elementwise import AssumeDivisible, Elementwise, Select
from ....language.core.memory import BlockId, Extent, NumBlocks
from ....language.core.numbers import Cast, Literal
from ..building import Copier
from .host_values import Sizes

Grid = Callable[[Sizes], tuple[int, ...]]
# Gives a row for each time that the statement runs, or None if those are too many.
Visits = Callable[[Sizes], Any]

_MOST_VISITS = 1 << 20
_ON_THE_HOST = (
    Literal | Elementwise | Select | Cast | AssumeDivisible | BlockId | NumBlocks | Extent
)


def visits(statement: Statement, scalars: Sequence[Value], grid: Grid) -> Visits | None:
    """The values of `scalars` wherever `statement` runs. None if the host can't compute them."""
    regions = enclosing(statement.parent)[::-1]
    needed = dependencies([*scalars, *(region.owner for region in regions if region.owner)])
    if not all(_is_on_the_host(each) for each in needed):
        return None
    # The program is going to change, so this keeps a copy of the part that matters.
    everything = regions[0].walk()
    others = set[Statement | Value](everything).union(*(each.results for each in everything))
    copier = Copier(Builder(Program("")), others - needed)
    copier.copy_all(regions[0].statements)
    nest = [copier.builder.region, *(_copy_of(region, copier) for region in regions[1:])]
    return lambda sizes: _Table(sizes, grid(sizes)).rows(nest, [copier[each] for each in scalars])


def _copy_of(region: Region, copier: Copier) -> Region:
    assert region.owner
    return copier.statements[region.owner].regions[region.owner.regions.index(region)]


def _is_on_the_host(item: Statement | Value) -> bool:
    if isinstance(item, Value):
        is_integer = isinstance(item.spec, TileSpec) and not item.shape and not item.dtype.is_float
        return not item.phi and (
            is_integer or not (item.definition or isinstance(item.spec, TileSpec))
        )
    return (
        isinstance(item.operation, _ON_THE_HOST)
        if isinstance(item, Call)
        else isinstance(item, For | If)
    )


class _Table:
    """A column for each value, with a row for each block and iteration that has come so far."""

    def __init__(self, sizes: Sizes, grid: tuple[int, ...]) -> None:
        self.sizes, self.grid, self.count = sizes, grid, math.prod(grid)
        self.columns: dict[Value | int, Any] = {}

    def rows(self, nest: list[Region], scalars: list[Value]) -> Any:
        if self.count > _MOST_VISITS:
            return None
        self.columns.update(enumerate(np.indices(self.grid, np.int32).reshape(3, -1)))
        for region in nest:
            if not self._enter(region):
                return None
            for call in (each for each in region.statements if isinstance(each, Call)):
                if all(arg in self.columns or not arg.definition for arg in call.args):
                    self.columns[call.result] = self._spread(self._result(call), call.result)
        return np.stack([self._column(scalar).astype(np.int64) for scalar in scalars], axis=1)

    def _enter(self, region: Region) -> bool:
        owner = region.owner
        if isinstance(owner, If):
            self._repeat(self._column(owner.args[0]) == (region is owner.regions[0]))
        elif isinstance(owner, For):
            start, stop, step = (self._column(arg).astype(np.int64) for arg in owner.args)
            counts = np.maximum(-((start - stop) // np.where(step, step, 1)), 0) * (step != 0)
            if counts.sum() > _MOST_VISITS:
                return False
            self._repeat(counts)
            done = np.arange(self.count) - np.repeat(np.cumsum(counts) - counts, counts)
            index = np.repeat(start, counts) + done * np.repeat(step, counts)
            self.columns[owner.index] = self._spread(index, owner.index)
        return True

    def _repeat(self, counts: Any) -> None:
        self.columns = {
            key: np.repeat(own, counts.astype(int)) for key, own in self.columns.items()
        }
        self.count = int(counts.sum())

    def _spread(self, numbers: Any, value: Value) -> Any:
        return np.broadcast_to(np.asarray(numbers).astype(value.dtype.numpy), self.count)

    def _column(self, value: Value) -> Any:
        if value.definition:
            return self.columns[value]
        return self._spread(self.sizes.arguments[value.name], value)

    def _result(self, call: Call[Any]) -> Any:
        operation = call.operation
        if isinstance(operation, BlockId | NumBlocks):
            return (self.columns if isinstance(operation, BlockId) else self.grid)[operation.axis]
        if isinstance(operation, Extent):
            return self.sizes.arguments[call.args[0].name][operation.axis]
        return operation.evaluate(
            [arg.spec for arg in call.args], list(map(self._column, call.args))
        )


def times_visited(rows: Any, counts: Sequence[int]) -> Any:
    """For each point of a box with these sides, how many of the rows are that point."""
    inside = rows[((rows >= 0) & (rows < counts)).all(axis=1)]
    if not 0 < math.prod(counts) <= len(inside):
        return np.zeros(1, int)
    return np.bincount(np.ravel_multi_index(tuple(inside.T), counts), minlength=math.prod(counts))
