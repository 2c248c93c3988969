"""Kernels inside `jax.jit`. Importing this imports JAX."""

# An absolute import, because under the alias this file is also loaded as `cuda.tile.jax`.
from numba_tile.interop.jax import cutile_call
from numba_tile.interop.jax_arguments import InputOutput, OutputPlaceholder

__all__ = ["InputOutput", "OutputPlaceholder", "cutile_call"]
