"""Reads the address, shape and strides of other libraries' arrays, without copying them."""

from __future__ import annotations

import contextlib
import ctypes
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ..errors import TileTypeError, TileValueError
from ..language.dtypes import DType, dtype_named, find_dtype

CPU = -1


class ArrayView(NamedTuple):
    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    device: int | None  # CPU, the number of a GPU, or None for a GPU that the driver must name
    writable: bool = True
    stream: int | None = None  # where work on it may still be queued
    owner: Any = None  # what keeps the memory alive

    @property
    def byte_range(self) -> tuple[int, int]:
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        first, last = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
        end = self.address + (last + 1) * self.dtype.itemsize
        return self.address + first * self.dtype.itemsize, end * (0 not in self.shape)


def view_of(value: Any, stream: int) -> ArrayView | None:
    """None if `value` is not an array. `stream` is where the kernel will run."""
    if is_torch_tensor(value):
        return _from_torch(value)
    if isinstance(value, np.ndarray):
        strides = _in_elements(value.strides, value.itemsize)
        return ArrayView(
            value.ctypes.data, _dtype(value.dtype), value.shape, strides, CPU, value.flags.writeable
        )
    if isinstance(value, type):
        return None
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.core.Tracer):
        raise TileTypeError("JAX is tracing this array. Launch with numba_tile.jax.cutile_call.")
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value, stream)
    interface = getattr(value, "__cuda_array_interface__", None)
    return _from_interface(interface) if interface else None


def _dtype(foreign: Any) -> DType:
    dtype = find_dtype(foreign)
    if dtype is None:
        raise TileTypeError(f"Arrays of dtype {foreign} are not supported")
    return dtype


def _in_elements(byte_strides: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    if any(stride % itemsize for stride in byte_strides):
        raise TileValueError(
            f"The strides {byte_strides} are not whole elements of {itemsize} bytes"
        )
    return tuple(stride // itemsize for stride in byte_strides)


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_torch_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _from_torch(tensor: Any) -> ArrayView:
    if not (tensor.is_cuda or tensor.is_cpu):
        raise TileValueError(f"Tensors on the device {tensor.device} are not supported")
    if tensor.is_neg() or tensor.is_nested or str(tensor.layout) != "torch.strided":
        raise TileTypeError(
            "Only plain strided tensors are supported: not sparse or nested ones,"
            " nor views that are lazily negated"
        )
    address, dtype = _address_of(tensor), _dtype(tensor.dtype)
    return ArrayView(address, dtype, tuple(tensor.shape), tensor.stride(), tensor.get_device())


def _address_of(tensor: Any) -> int:
    """PyTorch gives a tensor with no memory a null address, to which it adds the view's offset."""
    with contextlib.suppress(RuntimeError):
        address = tensor.data_ptr()
        if address > tensor.storage_offset() * tensor.itemsize or not tensor.numel():
            return address
    raise TileValueError(
        f"This {type(tensor).__name__} has no memory: it was freed, or only stands for a tensor."
        " Pass a DTensor's to_local(). To trace or vmap a launch, use numba_tile.torch.custom_op."
    )


def _from_interface(interface: dict[str, Any]) -> ArrayView:
    if interface.get("mask") is not None:
        raise TileTypeError("Masked arrays are not supported")
    dtype, shape = _dtype(np.dtype(interface["typestr"])), tuple(interface["shape"])
    (address, read_only), byte_strides = interface["data"], interface.get("strides")
    strides = _in_elements(byte_strides, dtype.itemsize) if byte_strides else _row_major(shape)
    return ArrayView(
        address or 0, dtype, shape, strides, None, not read_only, interface.get("stream")
    )


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


_DLPACK_NAMES = {
    0: "int{}",
    1: "uint{}",
    2: "float{}",
    4: "bfloat{}",
    6: "bool_",
    10: "float8_e4m3fn",
    12: "float8_e5m2",
}
_DLPACK_CPUS, _DLPACK_GPUS = (1, 3), (2, 13)  # each also has a pinned or managed kind
_DLPACK_DEFAULT_STREAM = 1
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _from_dlpack(value: Any, stream: int) -> ArrayView:
    kind = value.__dlpack_device__()[0]
    if kind not in _DLPACK_CPUS + _DLPACK_GPUS:
        raise TileValueError(f"Arrays on DLPack's device type {int(kind)} are not supported")
    # Naming our stream makes the producer order its own work before ours.
    options = {"stream": stream or _DLPACK_DEFAULT_STREAM} if kind in _DLPACK_GPUS else {}
    try:
        capsule = value.__dlpack__(**options)
    except BufferError as error:
        raise TileTypeError(f"The array can't be exported by DLPack: {error}") from None
    tensor = DLTensor.from_address(capsule_pointer(capsule, b"dltensor"))
    dtype = dtype_named(_DLPACK_NAMES.get(tensor.code, "").format(tensor.bits))
    if dtype is None or tensor.lanes != 1:
        raise TileTypeError(f"Arrays of DLPack's type code {tensor.code} are not supported")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else _row_major(shape)
    return ArrayView(
        (tensor.data or 0) + tensor.byte_offset,
        dtype,
        shape,
        strides,
        tensor.device if kind in _DLPACK_GPUS else CPU,
        owner=capsule,
    )
