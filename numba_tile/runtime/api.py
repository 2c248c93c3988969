"""The runtime's public names."""

from .hints import ByTarget
from .kernel import kernel
from .launch import launch
from .timeout import compiler_timeout

__all__ = [
    "ByTarget",
    "compiler_timeout",
    "kernel",
    "launch",
]
