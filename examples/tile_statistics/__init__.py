"""A small library that adds a function and a method to tile code, by Numba's `overload`.

Importing it is all that a user does. docs/extending.md explains each step.
"""

import numpy as np
from numba import types
from numba.extending import overload, overload_method

from numba_tile.extending import TileType

__all__ = ["logsumexp"]


def logsumexp(x, axis=None):
    """`log(sum(exp(x)))`, with no overflow. This body is for NumPy's arrays."""
    return np.logaddexp.reduce(x, axis=axis)


@overload(logsumexp)
def _logsumexp_of_a_tile(x, axis=None):
    if not (isinstance(x, TileType) and isinstance(x.dtype, types.Float)):
        return None

    def implementation(x, axis=None):
        largest = x.max(axis, keepdims=True)
        shift = np.where(np.isfinite(largest), largest, 0)
        return np.log(np.exp(x - shift).sum(axis)) + shift.squeeze(axis)

    return implementation


@overload_method(TileType, "skewness")
def _skewness(x):
    """`x.skewness()` measures the asymmetry of each row."""
    if x.ndim == 0:
        return None
    last = x.ndim - 1

    def implementation(x):
        centred = x - x.mean(last, keepdims=True)
        return np.mean(centred**3, last) / x.std(last) ** 3

    return implementation
