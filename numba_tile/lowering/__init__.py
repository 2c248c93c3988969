"""Numba's lowering, over our templates. It emits what the passes decided, and decides nothing."""

from . import (
    collective,
    effects,
    elementwise,
    flat_arrays,
    global_access,
    lists,
    moves,
    products,
    rearranging,
    rings,
    scalars,
    thread_code,
)

__all__ = [
    "collective",
    "effects",
    "flat_arrays",
    "elementwise",
    "global_access",
    "lists",
    "moves",
    "products",
    "rearranging",
    "rings",
    "scalars",
    "thread_code",
]
