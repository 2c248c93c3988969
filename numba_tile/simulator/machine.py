"""The machine that carries out core operations at once, for one block."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ..frontend import static
from ..language.core.base import Composite, Operation, Spec, TileSpec
from ..language.core.memory import Access, BlockId, NumBlocks
from ..language.core.threads import Return, Simt, ThreadCode
from ..language.machine import running_on, setting
from ..language.modes import MemoryOrder
from ..language.values import Array, Value
from . import effects, memory  # noqa: F401  (They register the meanings of their operations.)
from .checking import can_inline
from .elements import Elements, contents
from .locations import locating_errors
from .meanings import evaluate
from .scheduler import Grid, Scheduler
from .thread_code import prepare_map, run_simt
from .threads import Threads


class Usage:
    """What a launch turns out to write. For a compiled kernel, the compiler knows this."""

    def __init__(self) -> None:
        self.written: set[int] = set()  # an address in each array that was written

    def note(self, operation: Operation, operands: Sequence[Value]) -> None:
        if isinstance(operation, Access) and operation.writes:
            self.written.add(operands[0].handle.ctypes.data)

    @contextlib.contextmanager
    def watching_threads(self, operands: Sequence[Value]) -> Iterator[None]:
        """Only a comparison shows which arrays thread code wrote."""
        before = [(x.handle, x.handle.tobytes()) for x in operands if isinstance(x, Array)]
        yield
        self.written.update(array.ctypes.data for array, old in before if array.tobytes() != old)


class Block:
    def __init__(
        self, index: Grid, grid: Grid, functions: Any, scheduler: Scheduler, usage: Usage
    ) -> None:
        """`functions` are the kernel's `Functions`, or None for a program that is interpreted."""
        self.index, self.grid, self.usage = index, grid, usage
        self.functions, self.scheduler = functions, scheduler
        self.has_polled = False
        self.returned: Any = None  # by a cooperative function, to the threads that called it

    @functools.cached_property
    def threads(self) -> Threads:
        return Threads(self.index, self.grid, self.scheduler)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Meanwhile, tile code runs as this block."""
        replay = functools.partial(self.functions.static_results.replay, Counter())
        with running_on(self), setting(static.interceptor, replay), locating_errors():
            yield

    def prepare(self, kind: type[Operation], function: Any, operands: Sequence[Value]) -> Any:
        function = self.functions.device_functions.for_elements(function)
        return ThreadCode(function) if kind is Simt else prepare_map(function, operands)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.functions is None:  # The caller is the expansion of a composite operation.
            return function(*args, **kwargs)
        return self.functions.prepare(function, args, kwargs)()

    def can_inline(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Asked only where the check saw other types, since a branch hid a constant from it."""
        return can_inline(function, args, kwargs)

    def warn(self, message: str) -> None:
        """Does nothing, because the check has given every warning."""

    def perform(self, operation: Operation, operands: Sequence[Value], result: Spec | None) -> Any:
        self.scheduler.check()
        self.usage.note(operation, operands)
        if isinstance(operation, BlockId | NumBlocks):
            value: Any = (self.index if isinstance(operation, BlockId) else self.grid)[
                operation.axis
            ]
        elif isinstance(operation, Simt):
            with self.usage.watching_threads(operands):
                return run_simt(self.threads, operation, operands)
        elif isinstance(operation, Composite):
            tiles = operation.expand(*operands)
            value = list(map(contents, tiles)) if isinstance(tiles, tuple) else contents(tiles)
        elif isinstance(operation, Return):
            self.returned = contents(operands[0])[()]
            return None
        else:
            specs = [operand.spec for operand in operands]
            value = evaluate(operation, specs, [contents(operand) for operand in operands])
        if isinstance(operation, Access) and operation.order is not MemoryOrder.WEAK:
            self.has_polled = True
        return Elements(value, result.dtype) if isinstance(result, TileSpec) else value

    def let_others_run(self) -> None:
        """Called each time round a `while` loop, which may be waiting for another block."""
        self.scheduler.check()
        if self.has_polled:
            self.has_polled = False
            self.scheduler.pause()
