"""Temporary memory on the device that runs kernels: the current GPU, or else the CPU."""

import contextlib
import ctypes
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..arguments.foreign_arrays import CPU
from ..installation import require_numba_cuda
from .switches import is_emulating, is_simulating

ALIGNMENT = 256  # The driver aligns its allocations to this.

# A framework's own allocator, which takes a size and gives an owner of the memory and its address.
allocator: ContextVar[Callable[[int], tuple[Any, int]] | None] = ContextVar(
    "allocator", default=None
)


class Scratch:
    """What it allocates lasts as long as `stack`. Its work is queued on `stream`."""

    def __init__(self, stream: int, stack: contextlib.ExitStack) -> None:
        self._stream, self._stack, self.device = stream, stack, CPU
        if not (is_emulating() or is_simulating()):
            require_numba_cuda()
            from . import driver

            self._driver, self._gpu = driver, driver.current_gpu()
            self.device = self._gpu.number
            stack.enter_context(self._gpu.current())

    def allocate(self, size: int, aligned_like: int) -> int:
        """The address of `size` bytes, with the same alignment as the address `aligned_like`."""
        if borrow := allocator.get():
            owner, start = borrow(size + ALIGNMENT)
            self._stack.callback(id, owner)  # This keeps it alive.
        elif self.device == CPU:
            buffer = np.empty(size + ALIGNMENT, np.uint8)
            self._stack.callback(len, buffer)  # This keeps it alive.
            start = buffer.ctypes.data
        else:
            allocation = self._gpu.allocation(size + ALIGNMENT, self._stream)
            start = self._stack.enter_context(allocation)
        return start + (aligned_like - start) % ALIGNMENT

    def clear(self, address: int, size: int) -> None:
        if self.device == CPU:
            ctypes.memset(address, 0, size)
        else:
            self._driver.clear(address, size, self._stream)

    def copy(self, destination: int, source: int, size: int, *, wait: bool) -> None:
        if self.device == CPU:
            ctypes.memmove(destination, source, size)
            return
        self._driver.copy(destination, source, size, self._stream)
        if wait:
            self._driver.synchronize(self._stream)
