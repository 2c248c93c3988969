"""Runs one Python function on NumPy arrays and on tiles, and compares the two.

assert_as_numpy(lambda x, y: np.hypot(x, y), x, y)
"""

import warnings

import numpy as np
import pytest

import numba_tile as ct


def _as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _loaded(array, shape):
    return ct.load(array, (0,) * array.ndim, shape)


def _kernel_for(function, shapes, results):
    """`results` has the shape and the dtype that each result must have."""

    @ct.kernel
    def kernel(arrays, outs):
        tiles = tuple(_loaded(arrays[i], shapes[i]) for i in ct.static_iter(range(len(shapes))))
        found = function(*tiles)
        found = ct.static_eval(_as_tuple(found))
        for i in ct.static_iter(range(len(results))):
            tile = ct.reshape(found[i], found[i].shape)
            spec = tile.shape, ct.static_eval(tile.dtype.numpy.name)
            ct.static_assert(spec == results[i], f"{spec} is not NumPy's {results[i]}")
            ct.store(outs[i], (0,) * outs[i].ndim, tile)

    return kernel


def on_tiles(function, arrays, like):
    """The results of `function` on tiles, which must have the shapes and dtypes of `like`."""
    outs = tuple(np.full(each.shape or 1, 77).astype(each.dtype) for each in like)
    results = tuple((each.shape, each.dtype.name) for each in like)
    kernel = _kernel_for(function, tuple(array.shape for array in arrays), results)
    kernel[1](tuple(np.atleast_1d(array) for array in arrays), outs)
    return [out.reshape(each.shape) for out, each in zip(outs, like)]


def assert_as_numpy(function, *arrays, ulps=0, atol=0):
    """Shapes and dtypes must be NumPy's, and floats within `ulps` units of their last place."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        expected = [np.asarray(each) for each in _as_tuple(function(*arrays))]
    for found, wanted in zip(on_tiles(function, arrays, expected), expected):
        if wanted.dtype.kind in "fc" and (ulps or atol):
            np.testing.assert_allclose(found, wanted, ulps * np.finfo(wanted.dtype).eps, atol)
        else:
            np.testing.assert_array_equal(found, wanted)


def assert_refused(function, message, *arrays):
    """The error must point at `function`'s own line."""
    with pytest.raises(ct.TileError, match=message) as caught:
        on_tiles(function, arrays, [])
    assert caught.value.location.line == function.__code__.co_firstlineno
