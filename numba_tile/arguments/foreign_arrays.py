"""Reads the address, shape and strides of other libraries' arrays, without copying them."""

import contextlib
import ctypes
import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..errors import TileTypeError, TileValueError
from ..language.dtypes import DType, dtype_named, find_dtype

CPU = -1
LEGACY_STREAM = 1  # the name of CUDA's default stream in DLPack and the CUDA Array Interface
SEARCH_EFFORT: Any = 10_000  # With more left to search, NumPy answers that two arrays may overlap.


class ArrayView(NamedTuple):
    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    device: int | None  # CPU, the number of a GPU, or None for a GPU that the driver must name
    writable: bool = True
    stream: int | None = None  # where work on it may still be queued
    owner: Any = None  # what keeps the memory alive
    note_write: Callable[[], None] = lambda: None  # tells its library that a launch writes to it

    @property
    def byte_range(self) -> tuple[int, int]:
        first, last = _reach(self.shape, self.strides)
        end = self.address + (last + 1) * self.dtype.itemsize
        return self.address + first * self.dtype.itemsize, end * (0 not in self.shape)


@functools.lru_cache(maxsize=4096)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    """How many elements from the first one the lowest and the highest are."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)


# What to use in place of some NumPy arrays, by their `id`s.
stand_ins: ContextVar[Mapping[int, ArrayView]] = ContextVar(
    "stand_ins", default=MappingProxyType({})
)


def overlapping_runs(ranges: Sequence[tuple[int, int]]) -> list[list[int]]:
    """Groups the positions of byte ranges, so that no two groups have a byte in common."""
    runs: list[list[int]] = []
    reach = 0
    for position in sorted(range(len(ranges)), key=ranges.__getitem__):
        start, end = ranges[position]
        if start >= reach:
            runs.append([])
        runs[-1].append(position)
        reach = max(reach, end)
    return runs


def shares_memory(first: ArrayView, second: ArrayView) -> bool:
    """Whether they may have a byte in common. Two columns of a matrix, say, have none."""

    def as_numpy(view: ArrayView) -> np.ndarray:
        """NumPy never reads through it, so the address may be a GPU's."""
        size = view.dtype.itemsize
        strides = tuple(stride * size for stride in view.strides)
        interface = {"shape": view.shape, "strides": strides, "typestr": f"V{size}"}
        interface["data"] = view.address, True
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    return np.may_share_memory(as_numpy(first), as_numpy(second), SEARCH_EFFORT)


def repeats_elements(array: ArrayView) -> bool:
    """Whether two of its indices may name one element, as in a tensor that was expanded."""
    reach = 0
    for stride, size in sorted(zip(map(abs, array.strides), array.shape)):
        if size > 1 and stride <= reach:
            return 0 not in array.shape
        reach += stride * (size - 1)
    return False


def view_of(value: Any, stream: int) -> ArrayView | None:
    """None if `value` is not an array. `stream` is where the kernel will run."""
    if is_torch_tensor(value):
        return _from_torch(value)
    if isinstance(value, ArrayView):
        return value
    if isinstance(value, np.ndarray):
        if (ma := sys.modules.get("numpy.ma")) and isinstance(value, ma.MaskedArray):
            raise TileTypeError("A kernel would ignore this array's mask. Pass filled() or data.")
        return stand_ins.get().get(id(value)) or from_numpy(value)
    if isinstance(value, type):
        return None
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.core.Tracer):
        raise TileTypeError("JAX is tracing this array. Launch with numba_tile.jax.cutile_call.")
    if not hasattr(value, "__dlpack__"):
        interface = getattr(value, "__cuda_array_interface__", None)
        return _from_interface(interface) if interface else None
    view = _from_dlpack(value, stream)
    # JAX's arrays are immutable, but it exports the old capsule, which has no flag to say so.
    if jax and isinstance(value, jax.Array):
        return view._replace(writable=False)
    try:
        interface = value.__cuda_array_interface__
    except Exception:  # Libraries raise all kinds for a dtype that the interface can't describe.
        return view
    # DLPack orders only the work before the launch. The interface names a stream for the rest.
    writable = view.writable and not interface["data"][1]
    return view._replace(writable=writable, stream=interface.get("stream"))


def from_numpy(array: np.ndarray) -> ArrayView:
    dtype, strides = _dtype(array.dtype), _in_elements(array.strides, array.itemsize)
    return ArrayView(array.ctypes.data, dtype, array.shape, strides, CPU, array.flags.writeable)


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
    if tensor.is_conj():
        raise TileTypeError(
            "This tensor is lazily conjugated, so its memory does not hold its values."
            " Pass its resolve_conj(), or conjugate the tile in the kernel."
        )
    address, dtype = _address_of(tensor), _dtype(tensor.dtype)
    shape, bump = tuple(tensor.shape), functools.partial(version_bumper(), (tensor,))
    return ArrayView(address, dtype, shape, tensor.stride(), tensor.get_device(), note_write=bump)


def version_bumper() -> Callable[[tuple[Any, ...]], None]:
    """Autograd compares a tensor's version to see whether it has changed since it was saved.

    This is all that `torch.autograd.graph.increment_version` calls, and takes under half as long.
    """
    return sys.modules["torch"]._C._increment_version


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


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = [
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    ]


_DLPACK_VERSION = (1, 3)
_READ_ONLY, _IS_COPIED, _IS_PADDED = 1, 2, 4
_DLPACK_NAMES = {
    0: "int{}",
    1: "uint{}",
    2: "float{}",
    4: "bfloat{}",
    5: "complex{}",
    6: "bool_",
    10: "float8_e4m3fn",
    12: "float8_e5m2",
    14: "float8_e8m0fnu",
    17: "float4_e2m1fn",
}
_DLPACK_CPUS, _DLPACK_GPUS = (1, 3), (2, 13)  # each also has a pinned or managed kind
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _exported(value: Any, options: dict[str, int]) -> Any:
    try:
        with contextlib.suppress(TypeError):  # A producer from before DLPack 1.0 has no versions.
            return value.__dlpack__(**options, max_version=_DLPACK_VERSION)
        return value.__dlpack__(**options)
    except BufferError as error:
        raise TileTypeError(f"The array can't be exported by DLPack: {error}") from None


def _opened(capsule: Any) -> tuple[DLTensor, int]:
    """The tensor and its flags. The producer may answer with either kind of capsule."""
    try:
        address = capsule_pointer(capsule, b"dltensor_versioned")
    except ValueError:
        return DLTensor.from_address(capsule_pointer(capsule, b"dltensor")), 0
    managed = _DLManagedTensorVersioned.from_address(address)
    if managed.major != _DLPACK_VERSION[0]:
        raise TileTypeError(f"Version {managed.major} of DLPack is not supported")
    return managed.tensor, managed.flags


def _from_dlpack(value: Any, stream: int) -> ArrayView:
    kind = value.__dlpack_device__()[0]
    if kind not in _DLPACK_CPUS + _DLPACK_GPUS:
        raise TileValueError(f"Arrays on DLPack's device type {int(kind)} are not supported")
    # Naming our stream makes the producer order its own work before ours.
    capsule = _exported(value, {"stream": stream or LEGACY_STREAM} if kind in _DLPACK_GPUS else {})
    tensor, flags = _opened(capsule)
    dtype = dtype_named(_DLPACK_NAMES.get(tensor.code, "").format(tensor.bits))
    if dtype is None or tensor.bits != dtype.bitwidth or tensor.lanes != 1:
        raise TileTypeError(
            f"Arrays of DLPack's type code {tensor.code}, with {tensor.lanes} x {tensor.bits} bits"
            " to an element, are not supported"
        )
    if tensor.bits < 8 and not flags & _IS_PADDED:
        raise TileTypeError(f"A packed array of {dtype} must be passed as its bytes, in uint8")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else _row_major(shape)
    return ArrayView(
        (tensor.data or 0) + tensor.byte_offset,
        dtype,
        shape,
        strides,
        tensor.device if kind in _DLPACK_GPUS else CPU,
        writable=not flags & (_READ_ONLY | _IS_COPIED),  # What is written to a copy is lost.
        owner=capsule,
    )
