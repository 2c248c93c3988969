"""The `kernel` decorator."""

from __future__ import annotations

import functools
import inspect
import sys
from types import FunctionType
from typing import TYPE_CHECKING, Any

from ..arguments.binding import Arguments
from ..compiler.hints import KernelHints
from ..errors import TileTypeError
from ..frontend.source_texts import remember
from ..target import Target
from .subscripts import Launchable
from .switches import default_target
from .variants import Variants

if TYPE_CHECKING:
    from ..compiler.kernel import CompiledKernel
    from ..explain import Explanation


class kernel(Variants, Launchable):
    """Marks a function as a kernel, which every block of a grid runs. Start it with `launch`.

    It may take hints, each an integer or a `ByTarget`: `occupancy` is how many blocks should
    share a multiprocessor, `num_worker_warps` (4 or 8) how many warps compute, `num_stages`
    (2 to 16) how many slots each ring buffer of a pipelined loop has, `num_ctas` how many blocks
    form a cluster and share their loads or their tiles, and `opt_level` how hard ptxas tries.
    `explain` says if `num_stages` or `num_ctas` could not be obeyed.
    """

    def __new__(cls, function: Any = None, /, **hints: Any) -> Any:
        if function is None:
            KernelHints().updated(hints)
            return functools.partial(cls, **hints)
        return super().__new__(cls)

    def __init__(self, function: Any = None, /, **hints: Any) -> None:
        if not isinstance(function, FunctionType):
            raise TileTypeError("`kernel` decorator must be applied to a Python function")
        functools.update_wrapper(self, function, updated=())
        remember(function)
        remember(inspect.unwrap(function))
        super().__init__(function, KernelHints().updated(hints))
        self._pyfunc = function  # Programs written for cuTile read it by this name.

    def __repr__(self) -> str:
        return f"<tile kernel {self._function.__qualname__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles it by name, or else as its hints and the object that has its function's name."""
        if (named := find_by_name(self._function)) is self:
            return self._function.__qualname__
        is_related = getattr(getattr(named, "kernel", named), "_function", None) is self._function
        return _with_hints, (named if is_related else self._function, vars(self._hints))

    def replace_hints(self, **hints: Any) -> kernel:
        """A new kernel for the same function, with these hints changed."""
        hinted = kernel(self._function, **(vars(self._hints) | hints))
        hinted._parameters, hinted._snapshot = self._parameters, self._snapshot
        return hinted

    def compile(self, *args: Any, target: str | None = None) -> CompiledKernel:
        """Compiles the kernel for arguments like these, which may be on the CPU. Needs no GPU.

        `target` is a name such as "sm_80". It defaults to `NUMBA_TILE_ARCH`, and then to "sm_90".
        """
        chosen = Target.parse(target) if target else default_target()
        signature = Arguments(self._parameters, args).signature
        return self._compile(signature, chosen)

    def explain(self, *args: Any, target: str | None = None) -> Explanation:
        """Shows what `compile` makes of each line, and why. Needs no GPU.

        Print the result, leave it to a notebook to draw, or call its `save(path)` or `html()`.
        """
        compiled = self.compile(*args, target=target)
        from ..explain import Explanation, make_report  # It imports the compiler.

        return Explanation([make_report(compiled)])


def find_by_name(function: FunctionType) -> Any:
    """What pickle would find under the function's name: usually, what its decorators made."""
    module = sys.modules.get(function.__module__)
    try:
        return functools.reduce(getattr, function.__qualname__.split("."), module)
    except AttributeError:
        return None


def _with_hints(source: Any, hints: dict[str, Any]) -> kernel:
    """Pickles name this function. `source` is a function, a kernel or a tuned kernel."""
    if isinstance(source, FunctionType):
        return kernel(source, **hints)
    return getattr(source, "kernel", source).replace_hints(**hints)
