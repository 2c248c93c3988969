"""Kernels as PyTorch operators. Importing this imports PyTorch."""

from numba_tile.interop.torch import custom_op

__all__ = ["custom_op"]
