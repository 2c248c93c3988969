"""Temporary memory on the device that runs kernels: the current GPU, or else the CPU."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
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


@contextlib.contextmanager
def temporary_memory(size: int, stream: int, gpu: Any, aligned_like: int = 0) -> Iterator[int]:
    """The address of `size` bytes, with the same alignment as the address `aligned_like`.

    They last for the work that is queued on `stream` meanwhile. With no `gpu` they are the CPU's.
    """
    borrow = allocator.get() or (None if gpu else _borrow_from_numpy)
    if borrow:
        _owner, start = borrow(size + ALIGNMENT)
        yield start + (aligned_like - start) % ALIGNMENT
    else:
        with gpu.allocation(size + ALIGNMENT, stream) as start:
            yield start + (aligned_like - start) % ALIGNMENT


def _borrow_from_numpy(size: int) -> tuple[np.ndarray, int]:
    buffer = np.empty(size, np.uint8)
    return buffer, buffer.ctypes.data


class Scratch:
    """What it allocates lasts as long as `stack`. Its work is queued on `stream`."""

    def __init__(self, stream: int, stack: contextlib.ExitStack) -> None:
        self._stream, self._stack, self.device = stream, stack, CPU
        self._gpu: Any = None
        if not (is_emulating() or is_simulating()):
            require_numba_cuda()
            from . import driver

            self._driver, self._gpu = driver, driver.current_gpu()
            self.device = self._gpu.number
            stack.enter_context(self._gpu.current())

    def allocate(self, size: int, aligned_like: int) -> int:
        memory = temporary_memory(size, self._stream, self._gpu, aligned_like)
        return self._stack.enter_context(memory)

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
