"""The CUDA driver: devices, loading cubins, and launching them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from cuda.bindings import driver

from ..errors import TileExecutionError, TileUnsupportedFeatureError
from ..primitives.copies import TENSOR_MAP_BYTES
from ..primitives.tensor_map import (
    FAULTY_BIT,
    FAULTY_BYTE,
    LAST_FAULTY_DRIVER,
    SMALL_ARRAY_BYTES,
    TensorMap,
)
from ..target import Target
from .native.driver_calls import DriverCalls

_Attribute = driver.CUdevice_attribute
_ABI_VERSION = 12000
_KEPT_BYTES = 1 << 30  # of freed temporary memory, for later launches


def _described(status: Any) -> str:
    failed, text = driver.cuGetErrorString(status)  # A stub library can't do even this.
    return status.name if failed else f"{status.name}: {text.decode()}"


def _raise_error(status: int) -> NoReturn:
    raise TileExecutionError(f"The CUDA driver reported {_described(driver.CUresult(status))}")


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        _raise_error(result[0])
    return result[1] if len(result) > 1 else None


@functools.cache
def why_no_gpu() -> str | None:
    """None if there is a GPU to use."""
    try:
        status = driver.cuInit(0)[0]
    except (RuntimeError, OSError):
        return "No CUDA GPU was found, because NVIDIA's driver could not be loaded"
    if status not in (driver.CUresult.CUDA_SUCCESS, driver.CUresult.CUDA_ERROR_NO_DEVICE):
        return f"The CUDA driver could not start, and reported {_described(status)}"
    return None if not status and _checked(driver.cuDeviceGetCount()) else "No CUDA GPU was found"


def has_gpu() -> bool:
    return why_no_gpu() is None


def require_gpu() -> None:
    if not has_gpu():
        raise TileUnsupportedFeatureError(
            f"{why_no_gpu()}. To run kernels on the CPU, set NUMBA_TILE_EMULATE=1 for the"
            " emulator, or NUMBA_ENABLE_CUDASIM=1 for the simulator."
        )


def current_device() -> int:
    status, number = driver.cuCtxGetDevice()
    return 0 if status else int(number)


def device_of(address: int) -> int:
    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_checked(driver.cuPointerGetAttribute(ordinal, address)))


def order_streams(earlier: int, later: int) -> None:
    """Makes what is queued on `later` from now on wait for what is already on `earlier`."""
    event = _checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    try:
        _checked(driver.cuEventRecord(event, earlier))
        _checked(driver.cuStreamWaitEvent(later, event, 0))
    finally:
        driver.cuEventDestroy(event)


def clear(address: int, size: int, stream: int) -> None:
    _checked(driver.cuMemsetD8Async(address, 0, size, stream))


def copy(destination: int, source: int, size: int, stream: int) -> None:
    _checked(driver.cuMemcpyAsync(destination, source, size, stream))


def synchronize(stream: int) -> None:
    _checked(driver.cuStreamSynchronize(stream))


def is_capturing(stream: int) -> bool:
    return bool(int(_checked(driver.cuStreamIsCapturing(stream))))


def elapsed_microseconds(run: Callable[[], None], stream: int) -> float:
    """Waits for what `run()` queues on `stream`, and returns how long the GPU took over it."""
    start, end = (_checked(driver.cuEventCreate(0)) for _ in range(2))
    try:
        _checked(driver.cuEventRecord(start, stream))
        run()
        _checked(driver.cuEventRecord(end, stream))
        _checked(driver.cuEventSynchronize(end))
        return 1e3 * _checked(driver.cuEventElapsedTime(start, end))
    finally:
        driver.cuEventDestroy(start)
        driver.cuEventDestroy(end)


class Device:
    """A GPU, through the primary context that PyTorch, CuPy, JAX and Numba all share."""

    def __init__(self, number: int) -> None:
        self.number, self.handle = number, _checked(driver.cuDeviceGet(number))
        self.context = _checked(driver.cuDevicePrimaryCtxRetain(self.handle))
        # A reset leaves the context its handle, but it comes back with another id.
        self.context_id = int(_checked(driver.cuCtxGetId(self.context)))
        self.unused_modules: list[Any] = []
        major = self._attribute(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        minor = self._attribute(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        self.target = Target(10 * major + minor)
        self.multiprocessors = self._attribute(_Attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)

    @property
    def name(self) -> str:
        return _checked(driver.cuDeviceGetName(256, self.handle)).partition(b"\0")[0].decode()

    @property
    def was_reset(self) -> bool:
        status, context_id = driver.cuCtxGetId(self.context)
        return bool(status) or int(context_id) != self.context_id

    def _attribute(self, attribute: Any) -> int:
        return _checked(driver.cuDeviceGetAttribute(attribute, self.handle))

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        _checked(driver.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    @functools.cached_property
    def _pool(self) -> Any:
        """The driver's default pool gives back all its free memory at every synchronisation.

        Mapping that again takes longer than most kernels do, and the pool's settings are shared
        with other libraries. So temporary memory has a pool of its own.
        """
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.number
        pool = _checked(driver.cuMemPoolCreate(properties))
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        _checked(driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(_KEPT_BYTES)))
        return pool

    @contextlib.contextmanager
    def allocation(self, size: int, stream: int) -> Iterator[int]:
        """The address of memory that lasts for the work that is queued on `stream` meanwhile."""
        if is_capturing(stream):  # A graph owns its memory, and needs no pool to be made.
            address = _checked(driver.cuMemAllocAsync(size, stream))
        else:
            address = _checked(driver.cuMemAllocFromPoolAsync(size, self._pool, stream))
        try:
            yield int(address)
        finally:
            driver.cuMemFreeAsync(address, stream)

    @contextlib.contextmanager
    def copy(self, table: Any, stream: int) -> Iterator[int]:
        """The address of a copy of a list's table, which lasts like an `allocation`."""
        # A graph would read the host's table again at each replay, long after it is gone.
        if is_capturing(stream):
            raise TileExecutionError("List argument in CUDAGraph isn't supported yet. Use a tuple.")
        with self.allocation(table.nbytes, stream) as address:
            # From pageable memory, the driver has taken the bytes by the time it returns.
            _checked(driver.cuMemcpyHtoDAsync(address, table.ctypes.data, table.nbytes, stream))
            yield address

    def load(self, *args: Any) -> LoadedKernel:
        kernel = LoadedKernel(*args)
        # The garbage collector may run during a graph capture, so the unloading is left for later.
        kernel.retire = weakref.finalize(kernel, self.unused_modules.append, kernel.module)
        return kernel

    def unload_unused(self, stream: int) -> None:
        """Unloads the modules of kernels that are gone, once their last launches have ended."""
        with _lock:
            if self.unused_modules and not is_capturing(stream):
                count = len(self.unused_modules)
                _checked(driver.cuCtxSynchronize())
                for _ in range(count):
                    _checked(driver.cuModuleUnload(self.unused_modules.pop(0)))


_devices: dict[int, Device] = {}
_lock = threading.Lock()


def device(number: int) -> Device:
    """A reset, such as `numba.cuda.close()`, gives a new `Device`, which loads kernels again."""
    with _lock:
        if number not in _devices or _devices[number].was_reset:
            _devices[number] = Device(number)
        return _devices[number]


def current_gpu() -> Device:
    require_gpu()
    return device(current_device())


def _encoding(itemsize: int, swizzle: int, element_type: str) -> tuple[Any, ...]:
    """A tensor map's element type, interleaving, swizzle, L2 promotion and filling."""
    width = f"{swizzle}B" if swizzle else "NONE"
    kind = element_type or f"UINT{8 * itemsize}"
    return (
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{width}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )


@functools.lru_cache(maxsize=1024)
def encode(tensor_map: TensorMap) -> bytes:
    kind, *options = _encoding(tensor_map.itemsize, tensor_map.swizzle, tensor_map.element_type)
    u32, u64, rank = driver.cuuint32_t, driver.cuuint64_t, len(tensor_map.shape)
    # The driver wants a list of strides even where there are none to read.
    sizes = [list(map(u64, part)) for part in (tensor_map.shape, tensor_map.byte_strides or (0,))]
    box = [list(map(u32, part)) for part in (tensor_map.box, (1,) * rank)]
    args = (kind, rank, tensor_map.address, *sizes, *box, *options)
    made = _checked(driver.cuTensorMapEncodeTiled(*args))
    encoded = bytearray(ctypes.string_at(made.getPtr(), TENSOR_MAP_BYTES))
    if tensor_map.span < SMALL_ARRAY_BYTES and _misencodes_small_maps():
        encoded[FAULTY_BYTE] &= ~(1 << FAULTY_BIT)
    return bytes(encoded)


def _misencodes_small_maps() -> bool:
    return _checked(driver.cuDriverGetVersion()) <= LAST_FAULTY_DRIVER


def native_calls(device: Device) -> DriverCalls:
    def address_of(name: bytes) -> int:
        return int(_checked(driver.cuGetProcAddress(name, _ABI_VERSION, 0)))

    return DriverCalls(
        address_of(b"cuCtxGetId"),
        address_of(b"cuStreamIsCapturing"),
        address_of(b"cuTensorMapEncodeTiled"),
        address_of(b"cuLaunchKernel"),
        address_of(b"cuMemsetD8Async"),
        device.context_id,
        lambda *args: tuple(map(int, _encoding(*args))),
        _raise_error,
        _misencodes_small_maps(),
    )


class LoadedKernel:
    """`formats` has a `struct` code of 8 bytes for each parameter, or "map" for a tensor map."""

    retire: weakref.finalize  # hands the module over to be unloaded

    def __init__(
        self, cubin: bytes, symbol: str, formats: Sequence[str], threads: int, shared_bytes: int
    ) -> None:
        self.threads, self.shared_bytes = threads, shared_bytes
        self.module = _checked(driver.cuModuleLoadData(cubin))
        self.function = _checked(driver.cuModuleGetFunction(self.module, symbol.encode()))
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(driver.cuFuncSetAttribute(self.function, limit, shared_bytes))
        codes = [f"{TENSOR_MAP_BYTES}s" if code == "map" else code for code in formats]
        self.singles = [position for position, code in enumerate(codes) if code == "f4x"]
        self.packer = struct.Struct("<" + "".join(codes))
        self.buffer = ctypes.create_string_buffer(self.packer.size)
        offsets = (struct.calcsize("<" + "".join(codes[:count])) for count in range(len(codes)))
        start = ctypes.addressof(self.buffer)
        self.pointers = (ctypes.c_void_p * len(codes))(*(start + offset for offset in offsets))
        self.lock = threading.Lock()  # The driver reads the buffer with the GIL released.

    def allow_large_clusters(self) -> None:
        allowed = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        _checked(driver.cuFuncSetAttribute(self.function, allowed, 1))

    def residents(self, cluster: int) -> int:
        """How many blocks run at once. A cluster can't span two GPCs, so some SMs may be idle."""
        config = _config((cluster, 1, 1), self.threads, self.shared_bytes)
        return cluster * _checked(driver.cuOccupancyMaxActiveClusters(self.function, config))

    def launch(
        self, grid: Sequence[int], stream: int, values: Sequence[Any], dependent: bool = False
    ) -> None:
        if self.retire.alive and is_capturing(stream):
            self.retire.detach()  # The graph may outlive this object, and needs the module.
        packed = [encode(value) if isinstance(value, TensorMap) else value for value in values]
        for position in self.singles:  # `struct` refuses a float that would round to infinity.
            packed[position] = ctypes.c_float(values[position]).value
        with self.lock:
            self.packer.pack_into(self.buffer, 0, *packed)
            pointers = ctypes.addressof(self.pointers)
            if dependent:
                config = _dependent_config(grid, self.threads, self.shared_bytes, stream)
                _checked(driver.cuLaunchKernelEx(config, self.function, pointers, 0))
            else:
                sizes = (*grid, self.threads, 1, 1, self.shared_bytes)
                _checked(driver.cuLaunchKernel(self.function, *sizes, stream, pointers, 0))


def _config(grid: Sequence[int], threads: int, shared_bytes: int) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes = shared_bytes
    return config


def _dependent_config(grid: Sequence[int], threads: int, shared_bytes: int, stream: int) -> Any:
    """A launch that may start before the stream's previous kernel has finished."""
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config = _config(grid, threads, shared_bytes)
    config.hStream, config.attrs, config.numAttrs = driver.CUstream(stream), [attribute], 1
    return config
