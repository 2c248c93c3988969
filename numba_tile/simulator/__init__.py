"""Runs kernels as Python over NumPy, with no compiler. See docs/testing.md."""

from .cooperation import cooperative
from .launch import run

__all__ = ["cooperative", "run"]
