"""Operations that run thread code: functions written for numba.cuda."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..dtypes import DType
from .base import BundleSpec, Effect, Operation, Pure, Shape, TileSpec


def _is_one_of_numba_s(value: Any, *classes: str) -> bool:
    """It goes by names, so that asking never imports Numba."""
    kinds = type(value).__mro__
    return any(kind.__name__ in classes and kind.__module__.startswith("numba") for kind in kinds)


def is_device_function(value: Any) -> bool:
    """Whether it comes from `cuda.jit` or `cuda.declare_device`, in Numba or in its simulator."""
    return _is_one_of_numba_s(value, "CUDADispatcher", "ExternFunction", "FakeCUDAKernel")


def is_jitted(value: Any) -> bool:
    return _is_one_of_numba_s(value, "CPUDispatcher")


def is_vectorised(value: Any) -> bool:
    return _is_one_of_numba_s(value, "DUFunc")


def is_intrinsic(value: Any) -> bool:
    """Numba's own, such as `cuda.grid`, ask about threads, and so are left out."""
    return _is_one_of_numba_s(value, "_Intrinsic") and not value.__module__.startswith("numba.")


def is_thread_code(value: Any) -> bool:
    """Whether Numba can compile it for scalars, as it can anything under one of its decorators."""
    return any(test(value) for test in (is_device_function, is_jitted, is_vectorised, is_intrinsic))


@dataclass(frozen=True, eq=False)
class ThreadCode:
    """A device function, as a machine has prepared it for some operands."""

    function: Any
    returns: DType | tuple[DType, ...] | None = None
    # Whether it has a memory fence, by which it may wait for another block or signal to one.
    fences: bool = False
    # The size and the alignment of each `cuda.shared.array`, by its symbol.
    shared_arrays: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    linked_files: Sequence[Any] = ()  # CUDA C++ and the like, as Numba names them

    def may_write(self, position: int) -> bool:
        """Whether it may write to the array that is this argument."""
        return True

    def assigns_to(self, position: int) -> bool:
        """Whether it is known to have a statement that writes to that array."""
        return False


@dataclass(frozen=True)
class Map(Pure):
    """Calls the function on each element of its operands, which have one shape."""

    can_speculate: ClassVar[bool] = False  # On other operands, the function might never return.

    code: ThreadCode

    def result(self, first: TileSpec, *others: TileSpec) -> BundleSpec:
        returns = self.code.returns
        assert returns
        return BundleSpec(returns if isinstance(returns, tuple) else (returns,), first.shape)


@dataclass(frozen=True)
class Simt(Effect):
    """Each thread calls the function, which may write the arrays and its copies of the tiles."""

    takes_whole_tiles: ClassVar[bool] = True

    code: ThreadCode
    # Tiles come flat, so that there is no padding between their rows. The function sees these.
    shapes: tuple[Shape, ...]

    @property
    def acquires(self) -> bool:
        return self.code.fences

    releases = acquires

    def result(self, *operands: Any) -> BundleSpec:
        """The result is opaque, and only `AfterSimt` reads it."""
        return BundleSpec((), ())


@dataclass(frozen=True)
class AfterSimt(Operation):
    """The tile that was operand `position` of a `Simt`, as the threads left it."""

    has_effect: ClassVar[bool] = False
    is_pure: ClassVar[bool] = False

    position: int
    spec: TileSpec = field(repr=False)

    def result(self, simt: BundleSpec) -> TileSpec:
        return self.spec


@dataclass(frozen=True)
class Return(Effect):
    """Gives a scalar to each of the threads that called this tile function."""
