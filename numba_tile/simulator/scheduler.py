"""Runs the blocks of a grid, one at a time and in order, unless one waits for another."""

from __future__ import annotations

import collections
import math
import threading
from collections.abc import Callable

Grid = tuple[int, int, int]

MOST_RESIDENT_BLOCKS = 1024


class _Cancelled(BaseException):
    """Unwinds a paused block, once another has failed."""


class Scheduler:
    """A block that pauses keeps its Python thread, and the next blocks start on a new one.

    Only one thread runs at a time, so runs repeat exactly. Most kernels never pause, and then
    everything happens on the caller's thread.
    """

    def __init__(self, grid: Grid, run_block: Callable[[Grid], None]) -> None:
        self.grid, self.run_block = grid, run_block
        self.started, self.total = 0, math.prod(grid)
        self.paused: collections.deque[threading.Event] = collections.deque()
        self.finished = threading.Event()
        self.error: BaseException | None = None

    def run(self) -> None:
        self._work()
        try:
            self.finished.wait()
        except BaseException as interrupt:
            self.error = interrupt
        if self.error:
            raise self.error

    def pause(self) -> None:
        """Lets the other blocks have a turn."""
        turn = threading.Event()
        self.paused.append(turn)
        if self.started < self.total and len(self.paused) < MOST_RESIDENT_BLOCKS:
            threading.Thread(target=self._work, daemon=True).start()
        else:
            self.paused.popleft().set()
        turn.wait()
        if self.error:
            raise _Cancelled

    def _work(self) -> None:
        try:
            while not self.error and self.started < self.total:
                number, (x, y, _) = self.started, self.grid
                self.started += 1
                self.run_block((number % x, number // x % y, number // (x * y)))
        except BaseException as error:
            self.error = self.error or error
        (self.paused.popleft() if self.paused else self.finished).set()
