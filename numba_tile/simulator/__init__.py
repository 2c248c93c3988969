"""Runs kernels as Python over NumPy, with no compiler. See docs/testing.md."""

from .launch import run

__all__ = ["run"]
