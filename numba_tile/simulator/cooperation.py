"""Tile functions that the threads of one of Numba's simulated kernels call together."""

import math
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from ..arguments.parameters import Expectation, Parameters
from ..errors import TileTypeError, TileValueError
from ..frontend.snapshots import Snapshot, once
from ..language.core.base import ArraySpec
from ..language.dtypes import find_dtype
from ..language.mixing import returning_to_threads
from ..language.values import Array
from .elements import scalar
from .functions import Functions
from .machine import Block, Usage
from .scheduler import Scheduler
from .static_results import static_key
from .thread_maths import typed


def cooperative(function: FunctionType, threads: int) -> Callable[..., Any]:
    parameters, snapshot = Parameters(function), Snapshot()
    entry = returning_to_threads(function)
    outcome: list[Any] = [None]  # Numba runs one block at a time.

    def run(thread: Any, args: Any) -> Any:
        values = list(map(_value, parameters.complete(args), parameters.expectations))
        no_other_blocks = Scheduler((0, 0, 0), lambda index: None)
        index, grid = tuple(thread.blockIdx), thread._manager._grid_dim
        with snapshot.in_use():
            functions = once(entry, static_key(tuple(values)), lambda: Functions(entry, values))
            block = Block(index, grid, functions, no_other_blocks, Usage())
            with block.running():
                entry(*values)
        return block.returned

    def call(*args: Any) -> Any:
        thread: Any = threading.current_thread()
        if not hasattr(thread, "syncthreads"):
            raise TileTypeError(f"{function.__name__}() must be called from a @cuda.jit kernel")
        if (size := math.prod(thread._manager._block_dim)) != threads:
            raise TileValueError(
                f"{function.__name__}() needs a block of {threads} threads, but this one has {size}"
            )
        thread.syncthreads()
        if thread.thread_id == 0:
            outcome[0] = run(thread, args)
        thread.syncthreads()
        return outcome[0]

    return call


def _value(argument: Any, expected: Expectation) -> Any:
    # Numba would pass a literal as a constant, and here any Python integer may be one.
    if expected.constant or type(argument) in (int, bool):
        return argument
    # Numba wraps a kernel's arrays twice, and its shared arrays not at all.
    value = typed(getattr(argument, "_ary", argument))
    dtype = find_dtype(value.dtype) if isinstance(value, np.ndarray | np.generic) else None
    if dtype is None or dtype.is_complex:
        raise TileTypeError(f"Expected an array or a number, got {type(argument).__name__}")
    if isinstance(value, np.generic):
        return scalar(value, dtype)
    return Array(ArraySpec(dtype, value.ndim, expected.array.index_dtype), value)
