"""`launch`: checks everything that it can, finds or compiles the right variant, and runs it."""

import contextlib
import operator
import threading
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from ..arguments.binding import Arguments
from ..arguments.foreign_arrays import CPU, LEGACY_STREAM
from ..compiler.resources import warn_of_spills
from ..errors import TileTypeError, TileUnsupportedFeatureError, TileValueError
from ..installation import require_numba_cuda
from ..limits import GRID_LIMITS
from ..target import Target
from .interrupts import ctrl_c_deferred
from .switches import (
    default_target,
    follows_array_streams,
    is_emulating,
    is_simulating,
    is_traced,
    requested_target,
)
from .unread_axes import axes_to_watch, warn_of_unread_axes
from .variants import KernelFamily, KernelSequence, Variants, checked_kernel

Grid = tuple[int, int, int]

# A native launcher is built when a variant has been launched from Python this many times. So a rare
# variant builds none, and one whose arguments keep failing the launchers' guards builds only a few.
_NATIVE_AT = (8, 64, 512, 4096)
MOST_NATIVE_LAUNCHERS = 16

# What the stream None stands for. A PyTorch operator sets it to PyTorch's current stream, or to
# None while its function is run only for the shapes of its results: then nothing is launched.
default_stream: ContextVar[int | None] = ContextVar("default_stream", default=0)


def launch(
    stream: Any,
    grid: Any,
    kernel: Variants | KernelFamily | KernelSequence,
    kernel_args: Sequence[Any],
    /,
    *,
    programmatic_dependent_launch: bool = False,
) -> None:
    """Queues `kernel` on `stream`, with one block for each point of `grid`.

    `stream` is a stream of PyTorch, CuPy, Numba or cuda.core, a raw handle, or None for the
    default one. `grid` has up to three sizes, and a size of 0 runs nothing. The kernel is
    compiled at its first launch with each set of constants, dtypes and alignments. For a kernel
    under `autotune`, `grid` may be a function of the configuration.

    With `programmatic_dependent_launch`, on sm_90 and later, it may start before the stream's
    previous kernel ends, and must call `grid_dependency_control_wait` before using its results.
    """
    if is_traced():
        from .dynamo import outside_the_graph

        options = {"programmatic_dependent_launch": programmatic_dependent_launch}
        return outside_the_graph(launch, stream, grid, kernel, kernel_args, **options)
    if default_stream.get() is None:
        return
    handle = stream_handle(stream)
    if not programmatic_dependent_launch:
        for launcher in getattr(kernel, "_native_launchers", ()):
            if launcher(handle, grid, kernel_args):
                return
    if isinstance(kernel, KernelFamily):
        selected = kernel._select(handle, grid, kernel_args)
        return launch(
            handle, *selected, programmatic_dependent_launch=programmatic_dependent_launch
        )
    if isinstance(kernel, KernelSequence):
        return kernel._run(handle, grid, kernel_args)
    checked_kernel(kernel)
    sizes = grid_sizes(grid)
    arguments = Arguments(kernel._parameters, kernel_args, handle)
    executable = run(kernel, sizes, kernel_args, arguments, programmatic_dependent_launch)
    if executable:
        executable.launches_from_python += 1
        if executable.launches_from_python == 1:  # The tuner's trials bypass this, so don't warn.
            warn_of_spills(kernel._function, executable.ptxas_log)
        if executable.launches_from_python in _NATIVE_AT:
            _add_native_launcher(kernel, executable, len(grid), kernel_args, arguments)


def run(
    kernel: Variants, grid: Grid, args: Any, arguments: Arguments, dependent: bool = False
) -> Any:
    """Returns the executable, if it ran on a GPU."""
    if is_simulating():
        from .. import simulator

        args, executable = kernel._parameters.complete(args), None
        axes_read = simulator.run(kernel._function, grid, args, arguments, kernel._snapshot)
    else:
        executable = executable_for(kernel, arguments)
        axes_read = executable.axes_read
        if all(grid) and is_emulating():
            executable.launch(grid, arguments)
        elif all(grid):
            _run_on_gpu(executable, grid, arguments, dependent)
    if all(grid):
        warn_of_unread_axes(kernel._function, grid, axes_read)
    return None if is_emulating() else executable


def grid_sizes(grid: Any) -> Grid:
    if not isinstance(grid, tuple | list) or not all(hasattr(size, "__index__") for size in grid):
        raise TileTypeError(f"The grid must be a tuple of integers, got {grid!r}")
    if len(grid) > 3:
        raise TileValueError(f"The grid must have at most 3 dimensions, got {grid!r}")
    x, y, z = sizes = (*map(operator.index, grid), 1, 1, 1)[:3]
    for axis, (size, limit) in enumerate(zip(sizes, GRID_LIMITS)):
        if size < 0:
            raise TileValueError(f"Grid[{axis}] must not be negative, got {size}")
        if size > limit:
            raise TileValueError(f"Grid[{axis}] is too big: max={limit}, got={size}")
    return x, y, z


def stream_handle(stream: Any) -> int:
    handle = default_stream.get() if stream is None else getattr(stream, "cuda_stream", stream)
    if handle is None or isinstance(handle, int):
        return handle or 0
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1] or 0
    if hasattr(stream, "ptr") or type(stream).__name__ == "CUstream":
        return int(getattr(stream, "ptr", stream))
    if type(stream).__module__.startswith("numba.cuda.simulator."):
        return 0
    raise TileTypeError(f"Expected a CUDA stream or None, got {type(stream).__name__}")


def executable_for(kernel: Variants, arguments: Arguments) -> Any:
    """Finds or compiles the variant. Threads can compile different variants at once."""
    signature, device = arguments.signature, device_for(arguments)
    target = target_for(device)
    overlaps = arguments.overlaps()
    key = signature, overlaps, device, target
    if key not in kernel._executables:
        # Numba can't be imported again, or set up again, after it was stopped half way.
        with ctrl_c_deferred(), kernel._compile_locks.setdefault(key, threading.RLock()):
            from .executable import EmulatedExecutable, GpuExecutable

            if key in kernel._executables:
                return kernel._executables[key]
            compiled = kernel._compile(signature, target, device and device.target, overlaps)
            if device is None:
                kernel._executables[key] = EmulatedExecutable(compiled)
            else:
                with device.current():
                    device.unload_unused(arguments.stream)
                    kernel._executables[key] = GpuExecutable(compiled, device)
    return kernel._executables[key]


def device_for(arguments: Arguments) -> Any:
    """The GPU that has the arrays. None in the emulator and the simulator."""
    if is_simulating():
        return None
    if is_emulating():
        if any(array.device != CPU for array in arguments.arrays):
            raise TileValueError(
                "The emulator (NUMBA_TILE_EMULATE) needs arrays on the CPU, but one is on a GPU"
            )
        return None
    require_numba_cuda()
    from . import driver

    driver.require_gpu()
    numbers = {
        driver.device_of(array.address) if array.device is None else array.device
        for array in arguments.arrays
        if array.device is not None or array.address
    }
    if CPU in numbers:
        raise TileValueError(
            "An array is on the CPU, and a kernel needs them all on its GPU."
            " Move it, or set NUMBA_TILE_EMULATE=1 to run on the CPU."
        )
    if len(numbers) > 1:
        raise TileValueError(f"The arrays are on different devices: GPUs {sorted(numbers)}")
    return driver.device(numbers.pop() if numbers else driver.current_device())


def target_for(device: Any) -> Target:
    if device is None:
        return default_target()
    target = requested_target() or device.target
    if target.capability > device.target.capability or (
        target.is_hopper and target != device.target
    ):
        raise TileUnsupportedFeatureError(
            f"Code for {target} can't run on this {device.target} GPU"
        )
    return target


def _run_on_gpu(executable: Any, grid: Grid, arguments: Arguments, dependent: bool) -> None:
    # Code for an older GPU has no way to wait, so it starts in the ordinary way.
    dependent = dependent and executable.plan.target.capability >= 90
    with executable.device.current(), ordered_with_array_streams(arguments):
        executable.launch(grid, arguments, dependent=dependent)


@contextlib.contextmanager
def ordered_with_array_streams(arguments: Arguments) -> Iterator[None]:
    """Orders the work queued inside it after each array's own stream, and that stream after it."""
    from . import driver

    ours = arguments.stream or LEGACY_STREAM
    named = {array.stream for array in arguments.arrays} - {None}
    others = {each or LEGACY_STREAM for each in named if follows_array_streams()} - {ours}
    for stream in others:
        driver.order_streams(stream, ours)
    yield
    for stream in others:
        driver.order_streams(ours, stream)


def _add_native_launcher(
    kernel: Variants, executable: Any, grid_rank: int, args: Any, arguments: Arguments
) -> None:
    from . import driver
    from .native.arguments import can_launch_natively
    from .native_launch import native_launcher

    if can_launch_natively(args, arguments.signature):
        calls = driver.native_calls(executable.device)
        with kernel._lock:
            watched = axes_to_watch(kernel._function, executable.axes_read)
            limits = [1 if axis in watched else GRID_LIMITS[axis] for axis in range(grid_rank)]
            launcher = native_launcher(executable, calls, limits, args, arguments)
            newest_first = (launcher, *kernel._native_launchers)
            kernel._native_launchers = newest_first[:MOST_NATIVE_LAUNCHERS]
