"""Runs kernels as Python over NumPy, with no compiler. See docs/testing.md."""

from .checking import read_program
from .cooperation import cooperative
from .launch import run, run_program

__all__ = ["cooperative", "read_program", "run", "run_program"]
