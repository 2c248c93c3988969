"""Reads a launch's arguments in machine code, with guards that they are like an example's.

It reads tensors through DLPack's C exchange API.
"""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from ...arguments.foreign_arrays import DLTensor, capsule_pointer, is_torch_tensor, version_bumper
from ...arguments.signature import (
    ArrayArgument,
    ComplexArrayArgument,
    ConstantArgument,
    ScalarArgument,
    Signature,
)
from ...language.complex_values import Pairing
from ...language.dtypes import DType, float64
from ...layout.registers import VECTOR_BYTES
from ...primitives.assembly import F32, I32, I64
from .guarded_function import GuardedFunction

_LARGEST_SIZE = 2**31 - 1
_LOWEST_GPU_ADDRESS = 2**32
_EXCHANGE_VERSION, _READ_TENSOR_OFFSET = 1, 40
_PY_EQ = 2
AnyArray = ArrayArgument | ComplexArrayArgument


class Tensor(NamedTuple):
    object: ir.Value | None  # None for one that PyTorch does not know of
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
    defaults_are_constants = all(isinstance(x, ConstantArgument) for x in signature[len(args) :])
    whole = type(args) is tuple and len(args) <= len(signature) and defaults_are_constants
    return has_array and whole and all(map(is_plain, args, signature))


def require_constant(code: GuardedFunction, value: ir.Value, example: Any) -> None:
    if type(example) is float:
        bits = struct.unpack("q", struct.pack("d", example))[0]
        return code.require_equal(code.bitcast(code.double(value), I64), bits)
    expected = code.constant(example)
    if type(example) not in (int, str):
        return code.require(code.icmp_unsigned("==", value, expected))
    code.require_type(value, type(example))
    code.require_equal(
        code.python("PyObject_RichCompareBool", I32, value, expected, I32(_PY_EQ)), 1
    )


def scalar(code: GuardedFunction, value: ir.Value, dtype: DType) -> ir.Value:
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


def _require_multiple(
    code: GuardedFunction, value: ir.Value, divisor: int, is_multiple: bool
) -> None:
    code.require(
        code.icmp_unsigned("==" if is_multiple else "!=", code.urem(value, I64(divisor)), I64(0))
    )


def _read_tensor(code: GuardedFunction, value: ir.Value, example: Any) -> tuple[Tensor, DLTensor]:
    """Requires the example's dtype, rank and device. Also returns how DLPack describes that."""
    reader, seen = _tensor_reader(example) or 0, DLTensor()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(reader)(
        example, ctypes.addressof(seen)
    )
    code.require_type(value, type(example))
    # DLPack can't say that a view is lazily negated or conjugated.
    code.require_result(type(example).is_neg, value, False)
    if example.is_complex():
        code.require_result(type(example).is_conj, value, False)
    found = code.buffer(ctypes.sizeof(DLTensor))
    code.require_equal(code.invoke(reader, I32, value, found), 0)

    def field(name: str) -> ir.Value:
        member = getattr(DLTensor, name)
        return code.read(found, member.offset, ir.IntType(8 * member.size))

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
    address = code.add(field("data"), field("byte_offset"))
    return Tensor(value, address, shape, strides, example.itemsize), seen


def tensor_of_same_layout(code: GuardedFunction, value: ir.Value, example: Any) -> Tensor:
    """Requires a tensor that has the example's shape, strides and alignment."""
    tensor, seen = _read_tensor(code, value, example)
    misalignment = code.urem(tensor.address, I64(VECTOR_BYTES))
    code.require_equal(misalignment, example.data_ptr() % VECTOR_BYTES)
    for axis, (size, stride) in enumerate(zip(tensor.shape, tensor.strides)):
        code.require_equal(size, seen.shape[axis])
        code.require_equal(stride, seen.strides[axis])
    return tensor


def tensor_of_same_variant(
    code: GuardedFunction, value: ir.Value, example: Any, given: AnyArray
) -> Tensor:
    """Requires a tensor that selects the same variant of a kernel as the example."""
    argument = given.floats if isinstance(given, ComplexArrayArgument) else given
    (_, address, shape, strides, itemsize), seen = _read_tensor(code, value, example)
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


def end_of(code: GuardedFunction, tensor: Tensor) -> ir.Value:
    """The address after its last element. PyTorch has no negative strides."""
    last = I64(0)
    for size, stride in zip(tensor.shape, tensor.strides):
        last = code.add(last, code.mul(code.sub(size, I64(1)), stride))
    return code.add(tensor.address, code.mul(code.add(last, I64(1)), I64(tensor.itemsize)))


def require_apart(code: GuardedFunction, first: Tensor, second: Tensor) -> None:
    before = code.icmp_unsigned("<=", end_of(code, first), second.address)
    after = code.icmp_unsigned("<=", end_of(code, second), first.address)
    code.require(code.or_(before, after))


def note_writes(code: GuardedFunction, tensors: Sequence[Tensor]) -> None:
    objects = [tensor.object for tensor in tensors]
    outputs = code.python("PyTuple_Pack", I64, I64(len(objects)), *objects)
    code.require_result(version_bumper(), outputs, None, release=True)
