"""From a Python function to typed Numba IR."""
