"""Kernels as PyTorch's functions and operators. Importing this imports PyTorch."""

from numba_tile.interop.torch import custom_op
from numba_tile.interop.torch_arguments import OutputPlaceholder
from numba_tile.interop.torch_call import call

__all__ = ["OutputPlaceholder", "call", "custom_op"]
