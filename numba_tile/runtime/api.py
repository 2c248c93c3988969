"""The runtime's public names."""

from .hints import ByTarget
from .kernel import kernel
from .launch import launch

__all__ = [
    "ByTarget",
    "kernel",
    "launch",
]
