"""What `launch` needs of a kernel: its function, and the variants compiled from it so far."""

from __future__ import annotations

import threading
from types import FunctionType
from typing import TYPE_CHECKING, Any

from ..arguments.parameters import Parameters
from ..arguments.signature import Overlaps, Signature
from ..compiler.hints import KernelHints
from ..errors import TileTypeError, TileUnsupportedFeatureError
from ..frontend.snapshots import Snapshot
from ..target import Target
from .switches import is_simulating

if TYPE_CHECKING:
    from ..compiler.kernel import CompiledKernel
    from ..ir.program import Program


class Variants:
    """The base of `kernel`. A variant is the kernel as compiled for one signature and one GPU."""

    _derived: Program | None = None  # what is compiled in place of the function, if anything

    def __init__(self, function: FunctionType, hints: KernelHints) -> None:
        self._function = function
        self._hints = hints
        self._parameters = Parameters(function)
        self._snapshot = Snapshot()
        self._executables: dict[Any, Any] = {}
        self._sources: dict[Any, Any] = {}  # its IR for differentiation, by signature
        self._native_launchers: tuple[Any, ...] = ()
        self._compile_locks: dict[Any, threading.RLock] = {}
        self._lock = threading.RLock()

    def _compile(
        self,
        signature: Signature,
        target: Target,
        device: Target | None = None,
        overlaps: Overlaps = frozenset(),
    ) -> CompiledKernel:
        if is_simulating():
            raise TileUnsupportedFeatureError(
                "Nothing can be compiled under NUMBA_ENABLE_CUDASIM, which removes Numba's compiler"
            )
        from ..compiler.kernel import CompiledKernel  # Numba takes a second to import.

        with self._snapshot.in_use():
            return CompiledKernel(
                self._function,
                self._parameters.names,
                signature,
                self._hints,
                target,
                device,
                overlaps,
                self._derived,
            )


class KernelFamily:
    """Something that `launch` takes in place of a kernel, and asks what to run."""

    def _select(
        self, stream: int, grid: Any, args: Any, passed: Any = None
    ) -> tuple[Any, Variants, tuple[Any, ...]]:
        """The grid, the kernel and the arguments, which come from `passed` if that is given."""
        raise NotImplementedError


class KernelSequence:
    """Something that `launch` takes in place of a kernel, and that makes its own launches."""

    def _run(self, stream: int, grid: Any, args: Any) -> None:
        raise NotImplementedError


def checked_kernel(value: Any) -> Variants:
    if not isinstance(value, Variants):
        raise TileTypeError(f"Expected a function under @ct.kernel, got {type(value).__name__}")
    return value
