# ruff: noqa: F403
"""numba-tile: a tile language for GPUs, built as an extension of Numba."""

import importlib as _importlib
import typing as _typing

from . import errors as _errors
from . import language as _language
from .arguments.dual import Dual
from .compiler.hints import ByTarget
from .compiler.timeout import compiler_timeout
from .errors import *
from .interop.alias import install_alias
from .interop.numba_cuda import cooperative
from .language import *
from .runtime.derivatives import jvp, vjp
from .runtime.kernel import kernel
from .runtime.launch import launch

if _typing.TYPE_CHECKING:
    from . import compilation, tune
    from .tune.automatic import autotune

__version__ = "0.1.0"

__all__ = [
    "ByTarget",
    "Dual",
    "autotune",
    "compilation",
    "compiler_timeout",
    "cooperative",
    "install_alias",
    "jvp",
    "kernel",
    "launch",
    "tune",
    "vjp",
]
__all__ += _errors.__all__
__all__ += _language.__all__

if not _typing.TYPE_CHECKING:  # A type checker would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        """Exporting and tuning are imported on first use, which takes a tenth off every import."""
        if name == "autotune":
            return _importlib.import_module(".tune.automatic", __name__).autotune
        if name in ("compilation", "tune"):
            return _importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
