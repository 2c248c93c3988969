"""NumPy's functions on tiles, and those of `math`. Importing this registers them all with Numba.

A function called with a tile means what it means with an array of that shape and dtype. Each is
written in the tile language, and registered through `numba.extending`, as any library's would be.
"""

from . import (  # noqa: F401
    arithmetic,
    axes,
    choices,
    complex_arrays,
    complex_ufuncs,
    counting,
    creation,
    dtypes,
    floats,
    fourier,
    joining,
    linalg,
    linalg_products,
    logic,
    methods,
    norms,
    products,
    python_cmath,
    python_math,
    rearranging,
    reductions,
    refusals,
    searching,
    statistics,
    transcendental,
    ufunc_methods,
)
