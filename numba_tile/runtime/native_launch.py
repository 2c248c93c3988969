"""Generates a launcher in machine code for a frequent launch, to skip the checks in Python.

The launcher is specialised to one example of the arguments. Its guards check that those of a later
launch would select the same variant. If one fails, the launch falls back to Python.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from llvmlite import ir

from ..arguments.binding import Arguments
from ..arguments.signature import ConstantArgument
from ..primitives.assembly import I64
from .native.arguments import (
    AnyArray,
    Tensor,
    note_writes,
    require_apart,
    require_constant,
    tensor_of_same_variant,
)
from .native.driver_calls import DriverCalls, prepare_launch, usable_stream
from .native.guarded_function import GuardedFunction

# A function of a stream's handle, a grid and the arguments, which says whether it launched.
Launcher = Callable[[int, Any, Any], bool]


def native_launcher(
    executable: Any,
    driver: DriverCalls,
    grid_limits: Sequence[int],
    args: tuple[Any, ...],
    arguments: Arguments,
) -> Launcher:
    code = GuardedFunction(3)
    handle, grid_tuple, argument_tuple = code.arguments
    given = list(zip(code.items(argument_tuple, len(args)), args, arguments.signature))
    # Constants come first, since they tell a kernel's variants apart most cheaply.
    for value, example, argument in given:
        if isinstance(argument, ConstantArgument):
            require_constant(code, value, example)
    sizes = code.items(grid_tuple, len(grid_limits))
    grid = [code.integer(size, 1, limit) for size, limit in zip(sizes, grid_limits)]
    grid += [I64(1)] * (3 - len(grid))

    operands: list[Tensor | ir.Value] = [
        tensor_of_same_variant(code, value, example, argument)
        if isinstance(argument, AnyArray)
        else value
        for value, example, argument in given
        if not isinstance(argument, ConstantArgument)
    ]
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    _require_no_new_overlap(code, tensors, executable.written, arguments)
    stream = usable_stream(code, driver, handle)
    launch = prepare_launch(code, driver, executable, grid, stream, operands)
    note_writes(code, [tensors[position] for position in executable.written])
    # After a failure Python tries again, and reports the driver's error.
    code.require_equal(launch.make(code), 0)
    return code.finish()


def _require_no_new_overlap(
    code: GuardedFunction, tensors: list[Tensor], written: Collection[int], example: Arguments
) -> None:
    """The kernel was compiled for outputs that overlap only what the example's did."""
    overlaps = example.overlaps()
    for i, j in itertools.product(written, range(len(tensors))):
        if i != j and not any({i, j} <= group for group in overlaps):
            require_apart(code, tensors[i], tensors[j])
