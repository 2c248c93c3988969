"""NumPy's functions of scalars that Numba compiles for a CPU, and numba-cuda does not.

Code under `@njit` or `@vectorize` says `np.exp(x)` as often as `math.exp(x)`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_FLOATS = "fd"
_NUMBERS = "bBhHiIlLqQfd"


def scalar_ufuncs(libdevice: Any) -> dict[np.ufunc, tuple[str, Callable[..., Any]]]:
    """For each, the codes of the dtypes that it takes, and thread code that computes it."""

    def whole(rounding: Any) -> Callable[..., Any]:
        # NumPy has loops for integers too, which a float64 can't always hold.
        return lambda x: rounding(x) if isinstance(x, (np.float32, np.float64)) else x

    return {
        np.exp: (_FLOATS, lambda x: math.exp(x)),
        np.exp2: (_FLOATS, lambda x: libdevice.exp2(x)),
        np.expm1: (_FLOATS, lambda x: math.expm1(x)),
        np.log1p: (_FLOATS, lambda x: math.log1p(x)),
        np.sqrt: (_FLOATS, lambda x: math.sqrt(x)),
        np.cbrt: (_FLOATS, lambda x: libdevice.cbrt(x)),
        np.fabs: (_FLOATS, lambda x: abs(x)),
        np.copysign: (_FLOATS, lambda x, y: math.copysign(x, y)),
        np.rint: (_FLOATS, lambda x: libdevice.rint(x)),
        np.floor: (_NUMBERS, whole(libdevice.floor)),
        np.ceil: (_NUMBERS, whole(libdevice.ceil)),
        np.trunc: (_NUMBERS, whole(libdevice.trunc)),
        np.isinf: (_NUMBERS, lambda x: math.isinf(x)),
        np.isfinite: (_NUMBERS, lambda x: math.isfinite(x)),
        np.absolute: (_NUMBERS, lambda x: abs(x)),
        np.sign: (_NUMBERS, lambda x: 1 if x > 0 else -1 if x < 0 else x * x),
        np.negative: (_NUMBERS, lambda x: -x),
        np.square: (_NUMBERS, lambda x: x * x),
        np.add: (_NUMBERS, lambda x, y: x + y),
        np.subtract: (_NUMBERS, lambda x, y: x - y),
        np.multiply: (_NUMBERS, lambda x, y: x * y),
        np.power: (_NUMBERS, lambda x, y: x**y),
        np.remainder: (_NUMBERS, lambda x, y: x % y),
        np.floor_divide: (_NUMBERS, lambda x, y: x // y),
    }
