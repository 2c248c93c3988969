"""Generates a launcher in machine code for a frequent launch, to skip the checks in Python.

The launcher is specialised to one example of the arguments. It reads tensors through DLPack's C
exchange API, and its guards check that they would select the same variant as the example did. If
a guard fails, the launch falls back to Python.
"""

import ctypes
import itertools
import os
import struct
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from llvmlite import ir

from ..arguments.binding import Arguments
from ..arguments.foreign_arrays import DLTensor, capsule_pointer, is_torch_tensor, version_bumper
from ..arguments.signature import (
    ArrayArgument,
    ComplexArrayArgument,
    ConstantArgument,
    ScalarArgument,
    Signature,
)
from ..language.complex_values import Pairing
from ..language.core.base import TileSpec
from ..language.dtypes import DType, float64
from ..layout.registers import VECTOR_BYTES
from ..limits import GRID_LIMITS, MOST_PERSISTENT_BLOCKS
from ..passes.operations import WINDOW, WRAPPING_STRIDE, TensorMapSpec
from ..primitives.assembly import F32, I8, I32, I64
from ..primitives.copies import TENSOR_MAP_BYTES
from ..primitives.tensor_map import (
    FAULTY_BIT,
    FAULTY_BYTE,
    SMALL_ARRAY_BYTES,
)
from .guarded_function import GuardedFunction
from .switches import ARCHITECTURE

_LARGEST_SIZE = 2**31 - 1
_LOWEST_GPU_ADDRESS = 2**32
_EXCHANGE_VERSION, _READ_TENSOR_OFFSET = 1, 40
_PY_EQ = 2
AnyArray = ArrayArgument | ComplexArrayArgument


@dataclass(frozen=True)
class DriverCalls:
    """What the code needs from the driver: addresses of its functions, and its handles."""

    get_context_id: int
    is_capturing: int
    encode_tensor_map: int
    launch: int
    context_id: int
    function: int
    encoding: Callable[[int, int, str], tuple[int, ...]]  # a tensor map's type and options
    misencodes_small_maps: bool = False


class Tensor(NamedTuple):
    object: ir.Value
    address: ir.Value
    shape: list[ir.Value]
    strides: list[ir.Value]
    itemsize: int


def _tensor_reader(value: Any) -> int | None:
    capsule = getattr(type(value), "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return None
    table = capsule_pointer(capsule, b"dlpack_exchange_api")
    if ctypes.c_uint32.from_address(table).value != _EXCHANGE_VERSION:
        return None
    return ctypes.c_void_p.from_address(table + _READ_TENSOR_OFFSET).value


def can_launch_natively(args: Sequence[Any], signature: Signature) -> bool:
    def is_plain(value: Any, argument: Any) -> bool:
        if isinstance(argument, AnyArray):
            # Other libraries' arrays need a call that orders their stream with the launch's.
            return is_torch_tensor(value) and bool(_tensor_reader(value))
        simple = type(value) in (bool, int, float) and isinstance(argument, ScalarArgument)
        return simple or isinstance(argument, ConstantArgument)

    has_array = any(isinstance(argument, AnyArray) for argument in signature)
    whole = type(args) is tuple and len(args) == len(signature)
    return has_array and whole and all(map(is_plain, args, signature))


def _require_constant(code: GuardedFunction, value: ir.Value, example: Any) -> None:
    if type(example) is float:
        bits = struct.unpack("q", struct.pack("d", example))[0]
        return code.require_equal(code.bitcast(code.double(value), I64), bits)
    expected = I64(code.address_of(example))
    if type(example) not in (int, str):
        return code.require(code.icmp_unsigned("==", value, expected))
    code.require_type(value, type(example))
    code.require_equal(
        code.python("PyObject_RichCompareBool", I32, value, expected, I32(_PY_EQ)), 1
    )


def _scalar(code: GuardedFunction, value: ir.Value, dtype: DType) -> ir.Value:
    if dtype.is_float:
        return code.double(value) if dtype is float64 else code.fptrunc(code.double(value), F32)
    if dtype.is_integer:
        return code.integer(value, *dtype.limits)
    code.require_type(value, bool)
    return code.zext(code.icmp_unsigned("==", value, I64(id(True))), I64)


def _require_alike(code: GuardedFunction, value: ir.Value, example: int, divisor: int) -> None:
    """All that `array_argument` asks of a number is whether it is 0, 1, or a multiple."""
    if example <= 1:
        return code.require_equal(value, example)
    code.require_within(value, 2, _LARGEST_SIZE)
    _require_multiple(code, value, divisor, example % divisor == 0)


def _require_multiple(code: GuardedFunction, value: ir.Value, divisor: int, is_one: bool) -> None:
    code.require(
        code.icmp_unsigned("==" if is_one else "!=", code.urem(value, I64(divisor)), I64(0))
    )


def _tensor(code: GuardedFunction, value: ir.Value, example: Any, given: AnyArray) -> Tensor:
    argument = given.floats if isinstance(given, ComplexArrayArgument) else given
    reader, seen = _tensor_reader(example) or 0, DLTensor()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(reader)(
        example, ctypes.addressof(seen)
    )
    code.require_type(value, type(example))
    if example.is_complex():  # DLPack can't say that a view is lazily conjugated.
        code.require_result(type(example).is_conj, value, False)
        code.require_result(type(example).is_neg, value, False)
    found = code.buffer(ctypes.sizeof(DLTensor))
    code.require_equal(code.invoke(reader, I32, value, found), 0)

    def field(name: str) -> ir.Value:
        member = getattr(DLTensor, name)
        return code.read(found, member.offset, ir.IntType(8 * member.size))

    # DLPack can't say that a view is lazily negated, but such a view has no neighbouring elements.
    if not any(seen.strides[axis] == 1 and seen.shape[axis] > 1 for axis in range(seen.ndim)):
        code.require_result(type(example).is_neg, value, False)
    for name in ("device_type", "device", "ndim", "code", "bits", "lanes"):
        code.require_equal(field(name), getattr(seen, name))
    # If its memory was freed, its address is only the view's offset from null. A GPU's real
    # addresses are much higher, and the launch in Python tells the rare low one from an offset.
    lowest = _LOWEST_GPU_ADDRESS if example.is_cuda else 1
    code.require(code.icmp_unsigned(">=", field("data"), I64(lowest)))
    shape, strides = (
        [code.read(field(name), 8 * axis, I64) for axis in range(seen.ndim)]
        for name in ("shape", "strides")
    )
    address, itemsize = code.add(field("data"), field("byte_offset")), example.itemsize
    _require_multiple(code, address, itemsize, True)
    _require_multiple(code, address, VECTOR_BYTES, argument.traits.alignment == VECTOR_BYTES)
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        vector = VECTOR_BYTES // itemsize
        _require_alike(code, stride, seen.strides[axis], vector)
        _require_alike(code, size, seen.shape[axis], vector if seen.strides[axis] == 1 else 1)
    if isinstance(given, ComplexArrayArgument):
        shape, strides = _as_floats(code, shape, strides, given.pairing)
    for values, known in ((shape, argument.static_shape), (strides, argument.static_strides)):
        for axis, number in known:
            code.require_equal(values[axis], number)
    return Tensor(value, address, shape, strides, argument.spec.dtype.itemsize)


def _as_floats(
    code: GuardedFunction, shape: list[ir.Value], strides: list[ir.Value], pairing: Pairing
) -> tuple[list[ir.Value], list[ir.Value]]:
    """The shape and the strides that `binding.as_floats` gives."""
    shape = pairing.with_axis(shape, I64(1))
    strides = pairing.with_axis((code.mul(stride, I64(2)) for stride in strides), I64(1))
    shape[pairing.axis], strides[pairing.axis] = code.mul(shape[pairing.axis], I64(2)), I64(1)
    for number in (shape[pairing.axis], *strides):
        code.require_within(number, 0, _LARGEST_SIZE)
    return shape, strides


def _end_of(code: GuardedFunction, tensor: Tensor) -> ir.Value:
    """The address after its last element. PyTorch has no negative strides."""
    last = I64(0)
    for size, stride in zip(tensor.shape, tensor.strides):
        last = code.add(last, code.mul(code.sub(size, I64(1)), stride))
    return code.add(tensor.address, code.mul(code.add(last, I64(1)), I64(tensor.itemsize)))


def _require_no_new_overlap(
    code: GuardedFunction, tensors: list[Tensor], written: Collection[int], example: Arguments
) -> None:
    """The kernel was compiled for outputs that overlap only what the example's did."""
    overlaps, ends = example.overlaps(), [_end_of(code, tensor) for tensor in tensors]
    for i, j in itertools.product(written, range(len(tensors))):
        if i != j and not any({i, j} <= group for group in overlaps):
            before = code.icmp_unsigned("<=", ends[i], tensors[j].address)
            after = code.icmp_unsigned("<=", ends[j], tensors[i].address)
            code.require(code.or_(before, after))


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
    span = code.sub(_end_of(code, tensor), tensor.address)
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


def native_launcher(
    executable: Any,
    driver: DriverCalls,
    grid_limits: Sequence[int],
    args: tuple[Any, ...],
    arguments: Arguments,
) -> Callable[[int, Any, Any], bool]:
    """A function of a stream's handle, a grid and the arguments, which says whether it launched."""
    code = GuardedFunction(3)
    code.kept.append(executable)  # Its module is unloaded once nothing refers to it.
    handle, grid_tuple, argument_tuple = code.arguments
    given = list(zip(code.items(argument_tuple, len(args)), args, arguments.signature))
    # Constants come first, since they tell a kernel's variants apart most cheaply.
    for value, example, argument in given:
        if isinstance(argument, ConstantArgument):
            _require_constant(code, value, example)
    sizes = code.items(grid_tuple, len(grid_limits))
    grid = [code.integer(size, 1, limit) for size, limit in zip(sizes, grid_limits)]
    grid += [I64(1)] * (3 - len(grid))

    values, tensors = [], []
    scalars = (each.spec for each in executable.parameters if isinstance(each.spec, TileSpec))
    for value, example, argument in given:
        if isinstance(argument, ScalarArgument):
            values.append(_scalar(code, value, next(scalars).dtype))
        elif isinstance(argument, AnyArray):
            tensors.append(tensor := _tensor(code, value, example, argument))
            values += [tensor.address, *tensor.shape, *tensor.strides]
    if executable.plan.persistent:
        values, grid = values + grid, _resident_grid(code, grid, executable)
    elif executable.plan.split > 1:
        grid[0] = code.mul(grid[0], I64(executable.plan.split))
        code.require_within(grid[0], 1, GRID_LIMITS[0])

    _require_no_new_overlap(code, tensors, executable.written, arguments)
    _require_same_environment(code, ARCHITECTURE)
    stream, answer = code.integer(handle, 0, 2**63 - 1), code.buffer(8)
    code.require_equal(code.invoke(driver.get_context_id, I32, I64(0), answer), 0)
    code.require_equal(code.read(answer, 0, I64), driver.context_id)
    # Python must see a launch that a CUDA graph captures, to keep its module loaded.
    code.require_equal(code.invoke(driver.is_capturing, I32, stream, answer), 0)
    code.require_equal(code.read(answer, 0, I32), 0)
    pointers = [code.array([value]) for value in values]
    pointers += [_tensor_map(code, driver, tensors[i], spec) for i, spec in executable.tensor_maps]
    written = [tensors[position].object for position in executable.written]
    outputs = code.python("PyTuple_Pack", I64, I64(len(written)), *written)
    code.require_result(version_bumper(), outputs, None, release=True)
    _launch(code, driver, executable.plan, grid, stream, pointers)
    return code.finish()


def _launch(
    code: GuardedFunction,
    driver: DriverCalls,
    plan: Any,
    grid: list[ir.Value],
    stream: ir.Value,
    pointers: list[ir.Value],
) -> None:
    sizes = [code.trunc(size, I32) for size in grid] + [
        *map(I32, (plan.threads, 1, 1, plan.shared_bytes))
    ]
    parameters = code.array(pointers)
    # A launch waits when the stream's queue is full, and other threads should run meanwhile.
    state = code.python("PyEval_SaveThread", I64)
    status = code.invoke(
        driver.launch, I32, I64(driver.function), *sizes, stream, parameters, I64(0)
    )
    code.python("PyEval_RestoreThread", ir.VoidType(), state)
    # After a failure Python tries again, and reports the driver's error.
    code.require_equal(status, 0)
