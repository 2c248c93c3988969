"""Numba's lowering, over our templates. It emits what the passes decided, and decides nothing."""

from . import collective, elementwise, global_access, moves, products, rings, scalars

__all__ = ["collective", "elementwise", "global_access", "moves", "products", "rings", "scalars"]
