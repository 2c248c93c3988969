"""Copies NumPy arrays to the GPU for a launch, and brings back the ones that the kernel writes.

The emulator and the simulator get copies too, in the host's memory, so that they show what a GPU
would do.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..arguments.foreign_arrays import (
    CPU,
    SEARCH_EFFORT,
    ArrayView,
    from_numpy,
    overlapping_runs,
    stand_ins,
)
from ..frontend.trees import node_of
from ..language.dtypes import find_dtype
from .scratch import Scratch


@contextlib.contextmanager
def copies_for(args: Any, stream: int) -> Iterator[None]:
    """Meanwhile, a launch that is given a NumPy array of `args` uses its copy."""
    with contextlib.ExitStack() as stack:
        buffers = []
        if arrays := _numpy_arrays(args):
            memory = Scratch(stream, stack)
            if memory.device != CPU:
                from .._numba import warn_of_host_copy

                warn_of_host_copy()
            buffers = [_Buffer(group, memory) for group in _sharing_memory(arrays)]
            views = {key: view for buffer in buffers for key, view in buffer.views()}
            stack.callback(stand_ins.reset, stand_ins.set(views))
        yield
        for buffer in buffers:
            buffer.bring_back()


def _numpy_arrays(args: Any) -> list[np.ndarray]:
    """Each array once. Those of other dtypes are left for the launch to refuse by name."""
    seen, waiting = {}, [args]
    while waiting:
        value = waiting.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            node = node_of(tuple(value) if isinstance(value, list) else value)
            waiting += node.children if node else ()
    return [x for x in seen.values() if isinstance(x, np.ndarray) and find_dtype(x.dtype)]


def _sharing_memory(arrays: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Groups that have no element in common. Two columns of a matrix, say, are two groups."""
    for positions in overlapping_runs(list(map(byte_bounds, arrays))):
        run, sharing = [arrays[position] for position in positions], []
        for array in run:
            if any(x is not array and np.may_share_memory(x, array, SEARCH_EFFORT) for x in run):
                sharing.append(array)
            else:
                yield [array]
        if sharing:
            yield sharing


class _Buffer:
    """A copy of the bytes that some arrays span, in which they overlap as the originals do.

    An array that overlaps no other is packed first, so that the gaps of a view are not copied.
    """

    def __init__(self, arrays: list[np.ndarray], memory: Scratch) -> None:
        self.arrays, self.memory = arrays, memory
        self.written: set[int] = set()  # positions among the arrays
        alone = len(arrays) == 1 and not _is_writable_and_repeats(arrays[0])
        self.sources = [_packed(arrays[0])] if alone else arrays
        starts, ends = zip(*map(byte_bounds, self.sources))
        self.start, self.size = min(starts), max(ends) - min(starts)
        self.address = memory.allocate(self.size, aligned_like=0 if alone else self.start)
        memory.copy(self.address, self.start, self.size, wait=True)

    def views(self) -> Iterator[tuple[int, ArrayView]]:
        """Each array's copy, with the `id` of the array."""
        for position, (array, source) in enumerate(zip(self.arrays, self.sources)):
            view = from_numpy(source)._replace(
                address=self.address + source.ctypes.data - self.start,
                device=self.memory.device,
                writable=array.flags.writeable,
                note_write=functools.partial(self.written.add, position),
            )
            yield id(array), view

    def bring_back(self) -> None:
        """Assigns only the elements of the written arrays, and not the bytes between them."""
        if not self.written:
            return
        results = np.empty(self.size, np.uint8)
        self.memory.copy(results.ctypes.data, self.address, self.size, wait=True)
        for position in self.written:
            like = self.sources[position]
            offset = like.ctypes.data - self.start
            result = np.ndarray(like.shape, like.dtype, results.data, offset, like.strides)
            self.arrays[position].view(np.ndarray)[...] = result


def _is_writable_and_repeats(array: np.ndarray) -> bool:
    """Packing would part the indices that share an element, and a stale one could come back."""
    start, end = byte_bounds(array)
    repeats = any(size > 1 and not stride for size, stride in zip(array.shape, array.strides))
    return (repeats or end - start < array.nbytes) and array.flags.writeable


def _packed(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, order="F" if array.flags.fnc else "C")
