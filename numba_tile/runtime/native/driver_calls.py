"""Calls the CUDA driver from machine code, as `executable.py` and `driver.py` do from Python."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from llvmlite import ir

from ...language.core.base import TileSpec
from ...layout.registers import VECTOR_BYTES
from ...limits import GRID_LIMITS, MOST_PERSISTENT_BLOCKS
from ...passes.operations import WINDOW, WRAPPING_STRIDE, TensorMapSpec
from ...primitives.assembly import I8, I32, I64
from ...primitives.copies import TENSOR_MAP_BYTES
from ...primitives.tensor_map import FAULTY_BIT, FAULTY_BYTE, SMALL_ARRAY_BYTES
from ..switches import ARCHITECTURE, EMULATE, SIMULATE
from .arguments import Tensor, end_of, scalar
from .guarded_function import GuardedFunction


@dataclass(frozen=True)
class DriverCalls:
    """What the code needs from the driver: the addresses of its functions, and its context."""

    get_context_id: int
    is_capturing: int
    encode_tensor_map: int
    launch: int
    clear: int
    context_id: int
    encoding: Callable[[int, int, str], tuple[int, ...]]  # a tensor map's type and options
    raise_error: Callable[[int], NoReturn]  # for a status that is not zero
    misencodes_small_maps: bool = False


class PendingCall(NamedTuple):
    """A call that queues work on a stream. Its arguments are ready, and have passed the guards."""

    function: int
    args: list[ir.Value]

    def make(self, code: GuardedFunction) -> ir.Value:
        """Returns the driver's status."""
        # It waits when the stream's queue is full, and other threads should run meanwhile.
        state = code.python("PyEval_SaveThread", I64)
        status = code.invoke(self.function, I32, *self.args)
        code.python("PyEval_RestoreThread", ir.VoidType(), state)
        return status


def usable_stream(code: GuardedFunction, driver: DriverCalls, handle: ir.Value) -> ir.Value:
    """Requires the example's context and switches, and a stream that no graph is capturing."""
    for switch in (ARCHITECTURE, EMULATE, SIMULATE):
        _require_same_environment(code, switch)
    stream, answer = code.integer(handle, 0, 2**63 - 1), code.buffer(8)
    code.require_equal(code.invoke(driver.get_context_id, I32, I64(0), answer), 0)
    code.require_equal(code.read(answer, 0, I64), driver.context_id)
    # Python must see a launch that a CUDA graph captures, to keep its module loaded.
    code.require_equal(code.invoke(driver.is_capturing, I32, stream, answer), 0)
    code.require_equal(code.read(answer, 0, I32), 0)
    return stream


def prepare_launch(
    code: GuardedFunction,
    driver: DriverCalls,
    executable: Any,
    grid: list[ir.Value],
    stream: ir.Value,
    args: Sequence[Tensor | ir.Value],
) -> PendingCall:
    """`args` are those that are not constants: tensors, and Python's own objects for numbers."""
    plan, values = executable.plan, _parameter_values(code, executable, args)
    if plan.persistent:
        values, grid = values + grid, _resident_grid(code, grid, executable)
    elif plan.split > 1:
        grid = [code.mul(grid[0], I64(plan.split)), *grid[1:]]
        code.require_within(grid[0], 1, GRID_LIMITS[0])
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    pointers = [code.array([value]) for value in values]
    pointers += [_tensor_map(code, driver, tensors[i], spec) for i, spec in executable.tensor_maps]
    sizes = [code.trunc(size, I32) for size in grid]
    sizes += map(I32, (plan.threads, 1, 1, plan.shared_bytes))
    function = I64(int(executable.kernel.function))
    code.kept.append(executable)  # Its module is unloaded once nothing refers to it.
    return PendingCall(driver.launch, [function, *sizes, stream, code.array(pointers), I64(0)])


def _parameter_values(
    code: GuardedFunction, executable: Any, args: Sequence[Tensor | ir.Value]
) -> list[ir.Value]:
    scalars = (each.spec for each in executable.parameters if isinstance(each.spec, TileSpec))
    values = []
    for arg in args:
        if isinstance(arg, Tensor):
            values += [arg.address, *arg.shape, *arg.strides]
        else:
            values.append(scalar(code, arg, next(scalars).dtype))
    return values


def _tensor_map(
    code: GuardedFunction, driver: DriverCalls, tensor: Tensor, spec: TensorMapSpec
) -> ir.Value:
    def byte_stride(axis: int) -> ir.Value:
        single = code.icmp_signed("<=", tensor.shape[axis], I64(1))
        return code.select(
            single, I64(VECTOR_BYTES), code.mul(tensor.strides[axis], I64(tensor.itemsize))
        )

    encoded = code.buffer(TENSOR_MAP_BYTES, TENSOR_MAP_BYTES)
    kind, *options = map(I32, driver.encoding(tensor.itemsize, spec.swizzle, spec.element_type))
    extents = [I64(WINDOW) if axis in spec.windowed else tensor.shape[axis] for axis in spec.axes]
    strides = list(map(byte_stride, spec.axes[1:]))
    for axis in spec.windowed:
        extents += [code.add(tensor.shape[axis], I64(1)), I64(WINDOW + 1)]
        strides += [byte_stride(axis), code.sub(I64(WRAPPING_STRIDE), byte_stride(axis))]
    box = list(map(I32, spec.box + (1, 1) * len(spec.windowed)))
    lists = extents, strides, box, [I32(1)] * len(box)
    args = (encoded, kind, I32(len(box)), tensor.address, *map(code.array, lists), *options)
    code.require_equal(code.invoke(driver.encode_tensor_map, I32, *args), 0)
    if driver.misencodes_small_maps:
        _correct_small_map(code, encoded, tensor)
    return encoded


def _correct_small_map(code: GuardedFunction, encoded: ir.Value, tensor: Tensor) -> None:
    span = code.sub(end_of(code, tensor), tensor.address)
    with code.if_then(code.icmp_signed("<", span, I64(SMALL_ARRAY_BYTES))):
        byte = code.inttoptr(code.add(encoded, I64(FAULTY_BYTE)), I8.as_pointer())
        code.store(code.and_(code.load(byte), I8(~(1 << FAULTY_BIT))), byte)


def _require_same_environment(code: GuardedFunction, variable: str) -> None:
    value, found = os.environ.get(variable), code.python("getenv", I64, code.text(variable))
    code.require(code.icmp_unsigned("==" if value is None else "!=", found, I64(0)))
    if value is not None:
        code.require_equal(code.python("strcmp", I32, found, code.text(value)), 0)


def _resident_grid(code: GuardedFunction, grid: list[ir.Value], executable: Any) -> list[ir.Value]:
    total, cluster = code.mul(code.mul(grid[0], grid[1]), grid[2]), executable.plan.cluster
    code.require_within(total, 1, MOST_PERSISTENT_BLOCKS)
    wanted, room = (
        code.udiv(code.add(total, I64(cluster - 1)), I64(cluster)),
        I64(executable.residents // cluster),
    )
    clusters = code.select(code.icmp_unsigned("<", wanted, room), wanted, room)
    return [code.mul(clusters, I64(cluster)), I64(1), I64(1)]
