"""Turns a launch's arguments into tiles and arrays, and runs each block on them."""

import ctypes
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from ..arguments.binding import Arguments
from ..arguments.foreign_arrays import CPU, ArrayView
from ..arguments.signature import (
    ArrayArgument,
    ComplexArrayArgument,
    CompoundArgument,
    ListArgument,
    ScalarArgument,
)
from ..errors import TileValueError
from ..frontend.snapshots import Snapshot, current_snapshot, once
from ..frontend.trees import from_host
from ..ir.program import Program
from ..language.complex_values import ComplexArray
from ..language.lists import ArrayList, ListSpec
from ..language.machine import setting
from ..language.values import Array
from .elements import scalar
from .functions import Functions
from .interpreter import interpret
from .machine import Block, Usage
from .paths import at_run_time
from .scheduler import Grid, Scheduler


def run(
    function: FunctionType,
    grid: Grid,
    args: Sequence[Any],
    arguments: Arguments,
    snapshot: Snapshot | None = None,
) -> set[int]:
    """Returns the axes of the grid whose `bid` the kernel may read."""
    snapshot, values = snapshot or Snapshot(), _values(arguments)

    def run_block(index: Grid) -> None:
        block = Block(index, grid, functions, scheduler, usage)
        # A block may run on a new thread, which does not inherit the context.
        with setting(current_snapshot, snapshot), block.running():
            block.call(function, *values)

    scheduler, usage = Scheduler(grid, run_block), Usage()
    try:
        with snapshot.in_use():
            functions = once(function, arguments.signature, lambda: Functions(function, values))
            scheduler.run()
    finally:
        _note_writes(arguments, usage)
    return functions.axes_read


def run_program(program: Program, grid: Grid, arguments: Arguments) -> None:
    """Runs a derived kernel, which has no Python of its own."""
    values = _values(arguments)

    def run_block(index: Grid) -> None:
        interpret(program, values, Block(index, grid, None, scheduler, usage))

    scheduler, usage = Scheduler(grid, run_block), Usage()
    try:
        scheduler.run()
    finally:
        _note_writes(arguments, usage)


def _values(arguments: Arguments) -> list[Any]:
    if any(array.device != CPU for array in arguments.arrays):
        raise TileValueError(
            "The simulator (NUMBA_ENABLE_CUDASIM) needs arrays on the CPU, but one is on a GPU"
        )
    numbers, views = iter(arguments.values), iter(arguments.sources)
    return [_value(argument, numbers, views) for argument in arguments.signature]


def _note_writes(arguments: Arguments, usage: Usage) -> None:
    for array in arguments.arrays:
        start, end = array.byte_range
        if array.writable and any(start <= address < end for address in usage.written):
            array.note_write()


def _value(argument: Any, numbers: Iterator[Any], views: Iterator[list[ArrayView]]) -> Any:
    if isinstance(argument, ScalarArgument):
        number = next(numbers)
        return at_run_time(number) if argument.is_python_float else scalar(number, argument.dtype)
    if isinstance(argument, ArrayArgument):
        (view,) = next(views)
        _skip(numbers, 1 + 2 * argument.spec.ndim)
        return _with_static_sizes(Array(argument.spec, _as_numpy(view)), argument)
    if isinstance(argument, ComplexArrayArgument):
        return ComplexArray(_value(argument.floats, numbers, views), argument.pairing)
    if isinstance(argument, ListArgument):
        _skip(numbers, 2)
        arrays = ArrayList(ListSpec(argument.element.spec), list(map(_as_numpy, next(views))))
        return _with_static_sizes(arrays, argument.element)
    if not isinstance(argument, CompoundArgument):
        return from_host(argument.value)
    compound = argument.rebuild([_value(item, numbers, views) for item in argument.items])
    return compound if isinstance(compound, tuple) else from_host(compound)


def _skip(numbers: Iterator[Any], count: int) -> None:
    """Passes over the addresses and sizes that a compiled kernel would be given."""
    for _ in range(count):
        next(numbers)


def _with_static_sizes(value: Array | ArrayList, argument: ArrayArgument) -> Array | ArrayList:
    value.static_shape = dict(argument.static_shape)
    value.static_strides = dict(argument.static_strides)
    return value


def _as_numpy(view: ArrayView) -> np.ndarray:
    """The same memory, whichever library owns it."""
    size = view.dtype.itemsize
    first = (ctypes.c_char * size).from_address(view.address) if view.address else bytearray(size)
    strides = [stride * size for stride in view.strides]
    bits = np.lib.stride_tricks.as_strided(
        np.frombuffer(memoryview(first), f"u{size}"), view.shape, strides, writeable=view.writable
    )
    return bits.view(view.dtype.numpy)
