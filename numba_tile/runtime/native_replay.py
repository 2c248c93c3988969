"""Generates a launcher in machine code that queues a derived launch's steps, as `Replay.run` does.

A plan and its temporary arrays depend on the arrays' sizes, so here the guards fix those too.
What may differ from the example is the addresses, the floats, and any integer that the plan does
not depend on.
"""

import itertools
from typing import Any

from llvmlite import ir

from ..arguments.dual import Dual
from ..arguments.dual_binding import DualArguments
from ..arguments.foreign_arrays import ArrayView
from ..arguments.signature import ConstantArgument, ScalarArgument
from ..primitives.assembly import I8, I64
from .native.arguments import (
    Tensor,
    can_launch_natively,
    note_writes,
    require_apart,
    require_constant,
    scalar,
    tensor_of_same_layout,
)
from .native.driver_calls import DriverCalls, PendingCall, prepare_launch, usable_stream
from .native.guarded_function import GuardedFunction
from .native_launch import Launcher
from .replays import Erase, Place, PreparedLaunch, Replay
from .scratch import temporary_memory

_NO_MEMORY, _ONLY_CHECK = 0, None

Operands = dict[str, Tensor | ir.Value]  # by name: tensors, and Python's own objects for numbers


def can_replay_natively(grid: Any, args: Any, arguments: DualArguments) -> bool:
    def with_each_dual_as(field: str) -> tuple[Any, ...]:
        return tuple(getattr(arg, field) if type(arg) is Dual else arg for arg in args)

    sides = map(with_each_dual_as, ("array", "gradient"))
    return (
        type(grid) is type(args) is tuple
        and all(type(size) is int for size in grid)
        and all(all(array.shape) for array in arguments.arrays)
        and all(can_launch_natively(side, arguments.signature) for side in sides)
    )


def native_replay(
    replay: Replay,
    driver: DriverCalls,
    device: Any,
    grid: tuple[int, ...],
    args: tuple[Any, ...],
    arguments: DualArguments,
) -> Launcher:
    run, size = _generate(replay, driver, grid, args, arguments), replay.size
    if not replay.buffers:
        return lambda stream, grid, args: run(stream, grid, args, _NO_MEMORY)

    def launcher(stream: int, grid: Any, args: Any) -> bool:
        # The guards run twice, so that nothing is allocated for a launch that they decline.
        if not run(stream, grid, args, _ONLY_CHECK):
            return False
        with temporary_memory(size, stream, device) as start:
            return run(stream, grid, args, start)

    return launcher


def _generate(
    replay: Replay, driver: DriverCalls, grid: Any, args: Any, arguments: DualArguments
) -> Any:
    """The function's last argument is the temporary memory's address, or `_ONLY_CHECK`."""
    code = GuardedFunction(4)
    handle, grid_tuple, argument_tuple, memory = code.arguments
    for size, example in zip(code.items(grid_tuple, len(grid)), grid):
        require_constant(code, size, example)
    given = _read_arguments(code, code.items(argument_tuple, len(args)), args, arguments)
    operands: Operands = dict(zip(replay.names, given))
    for position, number in replay.integers.items():
        require_constant(code, given[position], number)
    _require_same_overlaps(code, list(zip(given, arguments.every_value)))
    stream = usable_stream(code, driver, handle)
    with code.if_then(code.icmp_unsigned("==", memory, code.constant(_ONLY_CHECK))):
        code.answer(True)

    start = code.integer(memory, 0, 2**63 - 1)
    buffers = {
        name: _tensor_at(code.add(start, I64(buffer.address)), buffer)
        for name, buffer in replay.buffers.items()
    }
    calls = [_call_for(code, driver, step, operands | buffers, stream) for step in replay.steps]
    written = {place.name for step in replay.steps for place in step.written}
    note_writes(code, [operands[name] for name in operands if name in written])
    # No guard may come after this point: Python would queue the earlier steps a second time.
    for call in calls:
        code.raise_unless_zero(call.make(code), driver.raise_error)
    return code.finish()


def _read_arguments(
    code: GuardedFunction, values: list[ir.Value], args: Any, arguments: DualArguments
) -> list[Any]:
    """The results are in the order of `arguments.every_value`."""
    leaves, gradients = [], []
    for value, example, argument in zip(values, args, arguments.signature):
        if isinstance(argument, ConstantArgument):
            require_constant(code, value, example)
        elif isinstance(argument, ScalarArgument):
            scalar(code, value, argument.dtype)  # Its type counts even if no step reads it.
            leaves.append(value)
        elif isinstance(example, Dual):
            code.require_type(value, Dual)
            require_constant(code, code.attribute(value, "accumulate"), example.accumulate)
            leaves.append(
                tensor_of_same_layout(code, code.attribute(value, "array"), example.array)
            )
            gradients.append(
                tensor_of_same_layout(code, code.attribute(value, "gradient"), example.gradient)
            )
        else:
            leaves.append(tensor_of_same_layout(code, value, example))
    return leaves + gradients


def _require_same_overlaps(code: GuardedFunction, given: list[tuple[Any, Any]]) -> None:
    """`given` pairs each value with the example's. Arrays that overlapped keep their distance."""
    arrays = [(tensor, example) for tensor, example in given if isinstance(tensor, Tensor)]
    for (first, first_example), (second, second_example) in itertools.combinations(arrays, 2):
        starts, ends = zip(first_example.byte_range, second_example.byte_range)
        if max(starts) < min(ends):
            distance = second_example.address - first_example.address
            code.require_equal(code.sub(second.address, first.address), distance)
        else:
            require_apart(code, first, second)


def _call_for(
    code: GuardedFunction,
    driver: DriverCalls,
    step: Erase | PreparedLaunch,
    operands: Operands,
    stream: ir.Value,
) -> PendingCall:
    if isinstance(step, Erase):
        address = code.add(operands[step.array.name].address, I64(step.offset))
        return PendingCall(driver.clear, [address, I8(0), I64(step.size), stream])

    def operand(arg: Any, place: Place | None) -> Tensor | ir.Value:
        found = operands[place.name] if place else code.constant(arg)
        return _tensor_at(found.address, arg) if isinstance(arg, ArrayView) else found

    args = list(itertools.starmap(operand, step.run_time_arguments))
    return prepare_launch(code, driver, step.executable, list(map(I64, step.grid)), stream, args)


def _tensor_at(address: ir.Value, array: ArrayView) -> Tensor:
    shape, strides = (list(map(I64, numbers)) for numbers in (array.shape, array.strides))
    return Tensor(None, address, shape, strides, array.dtype.itemsize)
