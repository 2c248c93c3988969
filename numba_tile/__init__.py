# ruff: noqa: F403
"""numba-tile: a tile language for GPUs, built as an extension of Numba."""

from . import compilation, tune
from . import errors as _errors
from . import language as _language
from .arguments.duals import Dual
from .compiler.hints import ByTarget
from .compiler.timeout import compiler_timeout
from .errors import *
from .interop.alias import install_alias
from .interop.numba_cuda import cooperative
from .language import *
from .runtime.derivatives import jvp, vjp
from .runtime.kernel import kernel
from .runtime.launch import launch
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
