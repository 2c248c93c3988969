"""Turns a launch's arguments into tiles and arrays, and runs each block on them."""

from __future__ import annotations

import ctypes
import dataclasses
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from ..errors import TileTypeError, TileValueError
from ..frontend.trees import from_host, make_record
from ..language.machine import running_on
from ..language.values import Array, describe
from ..runtime.arguments import Arguments
from ..runtime.foreign_arrays import CPU, ArrayView
from ..runtime.signature import ArrayArgument, CompoundArgument, ScalarArgument
from .elements import scalar
from .functions import Functions
from .locations import locating_errors
from .machine import Block
from .scheduler import Grid, Scheduler


def run(function: FunctionType, grid: Grid, args: Sequence[Any], arguments: Arguments) -> None:
    if any(array.device != CPU for array in arguments.arrays):
        raise TileValueError(
            "The simulator (NUMBA_ENABLE_CUDASIM) needs arrays on the CPU, but one is on a GPU"
        )
    # Globals are read whenever the compiler would read them: once for each signature.
    variants = vars(function).setdefault("_simulated", {})
    functions = variants.setdefault((function, arguments.signature), Functions())
    numbers, views = iter(arguments.values), iter(arguments.arrays)
    values = [_value(argument, numbers, views) for argument in arguments.signature]

    def run_block(index: Grid) -> None:
        block = Block(index, grid, functions, scheduler)
        with running_on(block), locating_errors():
            result = block.call(function, *values)
        if result is not None:
            raise TileTypeError(f"Tile kernels cannot return values, got {describe(result)}")

    scheduler = Scheduler(grid, run_block)
    scheduler.run()


def _value(argument: Any, numbers: Iterator[Any], views: Iterator[ArrayView]) -> Any:
    if isinstance(argument, ScalarArgument):
        return scalar(next(numbers), argument.dtype)
    if isinstance(argument, ArrayArgument):
        for _ in range(1 + 2 * argument.spec.ndim):
            next(numbers)
        array = Array(argument.spec, _as_numpy(next(views)))
        array.static_shape = dict(argument.static_shape)
        array.static_strides = dict(argument.static_strides)
        return array
    if not isinstance(argument, CompoundArgument):
        return from_host(argument.value)
    items = [_value(item, numbers, views) for item in argument.items]
    if issubclass(argument.kind, tuple):
        return tuple.__new__(argument.kind, items)
    names = (field.name for field in dataclasses.fields(argument.kind))
    return from_host(make_record(argument.kind, dict(zip(names, items))))


def _as_numpy(view: ArrayView) -> np.ndarray:
    """The same memory, whichever library owns it."""
    size = view.dtype.itemsize
    first = (ctypes.c_char * size).from_address(view.address) if view.address else bytearray(size)
    strides = [stride * size for stride in view.strides]
    bits = np.lib.stride_tricks.as_strided(
        np.frombuffer(memoryview(first), f"u{size}"), view.shape, strides, writeable=view.writable
    )
    return bits.view(view.dtype.numpy)
