"""`vjp` and `jvp`: kernels that are derived from another."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..arguments.dual import without_gradients
from ..arguments.dual_binding import DualArguments
from ..compiler.hints import KernelHints
from ..errors import TileTypeError, TileUnsupportedFeatureError
from ..target import Target
from .launch import MOST_NATIVE_LAUNCHERS, Grid, device_for, grid_sizes, target_for
from .subscripts import Launchable
from .switches import default_target, is_simulating
from .variants import KernelFamily, KernelSequence, Variants

if TYPE_CHECKING:
    from ..compiler.kernel import CompiledKernel
    from ..explain import Explanation
    from .derived_launch import DerivedLaunch
    from .replays import Replay

# How many replays are kept. Making one again compiles nothing.
_MOST_OUTLINES, _MOST_FOR_AN_OUTLINE = 1024, 8
# Building a native launcher takes as long as a few hundred launches from Python, and it serves one
# set of shapes. So the launches between two builds grow in number, for shapes that keep changing.
_LEAST_WAIT, _FIRST_WAITS, _MOST_WAIT = 8, (8, 8, 8, 32, 32, 128, 128, 512), 2048


def vjp(kernel: Any, /) -> DerivedKernel:
    """The backward kernel of `kernel`. Launch it after that, with the same grid and arguments.

    Pass each array to be differentiated as a `Dual`. It reads the gradients of the arrays that
    `kernel` writes, and adds to the gradients of those that it reads, or replaces those whose
    Dual has `accumulate=False`. It writes nothing else.
    """
    return _derived(kernel, "vjp")


def jvp(kernel: Any, /) -> DerivedKernel:
    """A kernel that does what `kernel` does, and also writes the tangents of its outputs.

    Pass each array to be differentiated as a `Dual`, whose second array is its tangent.
    """
    return _derived(kernel, "jvp")


def _derived(kernel: Any, mode: str) -> DerivedKernel:
    """Each kernel keeps its own, so that calling `vjp` in a loop compiles nothing again."""
    if isinstance(kernel, DerivedKernel):
        raise TileUnsupportedFeatureError(f"{kernel!r} can't be differentiated a second time")
    if not isinstance(kernel, Variants | KernelFamily):
        raise TileTypeError(f"{mode}() takes a function under @ct.kernel, not {kernel!r}")
    known = vars(kernel).setdefault("_derivatives", {})
    return known.get(mode) or known.setdefault(mode, DerivedKernel(kernel, mode, KernelHints()))


class DerivedKernel(KernelSequence, Launchable):
    """What `vjp` and `jvp` give. Start it with `launch`, or as `derived[grid](*args)`."""

    def __init__(self, kernel: Any, mode: str, hints: KernelHints) -> None:
        self._kernel, self._mode, self._hints = kernel, mode, hints
        # What was derived from the kernel, or from each configuration of a tuned one.
        self._derivations: dict[Variants, Any] = {}
        self._replays: dict[Any, Any] = {}
        self._native_replays: dict[Variants, tuple[Any, ...]] = {}
        self._waits, self._runs_until_build = iter(_FIRST_WAITS), 0

    def __repr__(self) -> str:
        return f"<{self._mode} of {repr(self._kernel)[1:-1]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return DerivedKernel, (self._kernel, self._mode, self._hints)

    def replace_hints(self, **hints: Any) -> DerivedKernel:
        """A new kernel with these hints. It does other work than the original, so inherits none."""
        return DerivedKernel(self._kernel, self._mode, self._hints.updated(hints))

    def compile(
        self, *args: Any, grid: Any = None, target: str | None = None
    ) -> list[CompiledKernel]:
        """Compiles each of the kernels that a launch with these arguments makes. Needs no GPU.

        Without `grid`, it assumes a grid that fits the arrays.
        """
        return self._for_display(grid, args).compile(
            Target.parse(target) if target else default_target()
        )

    def explain(self, *args: Any, grid: Any = None, target: str | None = None) -> Explanation:
        """Shows each of those kernels, how each gradient is written, and what is saved for it."""
        return self._for_display(grid, args).explain(
            Target.parse(target) if target else default_target()
        )

    def _check(self, args: Any) -> None:
        """Raises the error that a launch would, if the kernel can't be differentiated."""
        self._for_display(None, args).plan()

    def _for_display(self, grid: Any, args: Any) -> DerivedLaunch:
        kernel = getattr(self._kernel, "kernel", self._kernel)  # It takes the tuned arguments too.
        sizes = None if grid is None else grid_sizes((grid,) if isinstance(grid, int) else grid)
        return self._work_out(kernel, sizes, DualArguments(kernel._parameters, args), None)

    def _run(self, stream: int, grid: Any, args: Any) -> None:
        kernel = self._kernel
        if isinstance(kernel, KernelFamily):
            grid, kernel, args = kernel._select(stream, grid, without_gradients(args), args)
        for launcher in self._native_replays.get(kernel, ()):
            if launcher(stream, grid, args):
                return
        arguments = DualArguments(kernel._parameters, args, stream)
        device = device_for(arguments)
        replay = self._replay_for(kernel, grid_sizes(grid), arguments, device)
        replay.run(arguments, device)
        replay.runs_from_python += 1
        self._runs_until_build -= 1
        if device and self._runs_until_build <= 0 and replay.runs_from_python >= _LEAST_WAIT:
            self._add_native_replay(kernel, replay, device, grid, args, arguments)

    def _add_native_replay(
        self, kernel: Variants, replay: Replay, device: Any, grid: Any, args: Any, arguments: Any
    ) -> None:
        from . import driver
        from .native_replay import can_replay_natively, native_replay

        if can_replay_natively(grid, args, arguments):
            calls = driver.native_calls(device)
            with kernel._lock:
                self._runs_until_build = next(self._waits, _MOST_WAIT)
                newest = native_replay(replay, calls, device, grid, args, arguments)
                newest_first = (newest, *self._native_replays.get(kernel, ()))
                self._native_replays[kernel] = newest_first[:MOST_NATIVE_LAUNCHERS]
        else:
            replay.runs_from_python = 0

    def _replay_for(
        self, kernel: Variants, sizes: Grid, arguments: DualArguments, device: Any
    ) -> Replay:
        key = kernel, sizes, arguments.outline(), device, target_for(device), is_simulating()
        known = self._replays.get(key, [])
        if (replay := next((each for each in known if each.suits(arguments)), None)) is None:
            replay = self._work_out(kernel, sizes, arguments, device).prepare()
            if len(self._replays) >= _MOST_OUTLINES:
                self._replays = {}
            self._replays[key] = [replay, *known][:_MOST_FOR_AN_OUTLINE]
        return replay

    def _work_out(self, kernel: Variants, grid: Any, arguments: Any, device: Any) -> DerivedLaunch:
        from .derivations import Derivations  # These import the compiler.
        from .derived_launch import DerivedLaunch

        if kernel not in self._derivations:
            self._derivations[kernel] = Derivations(kernel, self._mode, self._hints)
        return DerivedLaunch(self._derivations[kernel], grid, arguments, device)
