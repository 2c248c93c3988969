"""The machine that carries out core operations at once, for one block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..language.core.base import Operation, Spec, TileSpec
from ..language.core.memory import Access, BlockId, NumBlocks
from ..language.modes import MemoryOrder
from ..language.values import Value
from . import effects, memory  # noqa: F401  (They register the meanings of their operations.)
from .elements import Elements, contents
from .meanings import evaluate
from .scheduler import Grid, Scheduler

if TYPE_CHECKING:
    from .functions import Functions


class Block:
    def __init__(self, index: Grid, grid: Grid, functions: Functions, scheduler: Scheduler) -> None:
        self.index, self.grid = index, grid
        self.functions, self.scheduler = functions, scheduler
        self.has_polled = False

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.functions.prepare(function, args, kwargs)()

    def perform(self, operation: Operation, operands: Sequence[Value], result: Spec | None) -> Any:
        if isinstance(operation, BlockId | NumBlocks):
            value = (self.index if isinstance(operation, BlockId) else self.grid)[operation.axis]
        else:
            specs = [operand.spec for operand in operands]
            value = evaluate(operation, specs, [contents(operand) for operand in operands])
        if isinstance(operation, Access) and operation.order is not MemoryOrder.WEAK:
            self.has_polled = True
        return Elements(value, result.dtype) if isinstance(result, TileSpec) else value

    def let_others_run(self) -> None:
        """Called each time round a `while` loop, which may be waiting for another block."""
        if self.has_polled:
            self.has_polled = False
            self.scheduler.pause()
