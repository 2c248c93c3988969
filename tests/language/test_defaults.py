"""Default dtypes, and NumPy's ways of calling a tile's methods."""

import numpy as np
import pytest
from against_numpy import assert_as_numpy, on_tiles

import numba_tile as ct

pytestmark = pytest.mark.filterwarnings("ignore:Host array")

X = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4) / 2


def test_default_dtypes():
    def make(x):
        ranges = ct.arange(3), ct.arange(3, step=0.5), ct.arange(3, start=ct.int64(2**40))
        filled = ct.full(3, 2), ct.full(3, 2.5), ct.full(3, True), ct.full(3, ct.float16(1))
        return *ranges, ct.arange(3, start=ct.int8(127)), ct.zeros(3), ct.ones(3), *filled

    expected = [
        np.int32([0, 1, 2]),
        np.float32([0, 0.5, 1]),
        np.arange(3) + 2**40,
        np.int32([127, 128, 129]),
        *np.float32([[0] * 3, [1] * 3]),
        *(np.full(3, value) for value in (np.int32(2), np.float32(2.5), True, np.float16(1))),
    ]
    for found, wanted in zip(on_tiles(make, [X], expected), expected):
        np.testing.assert_array_equal(found, wanted)


def test_methods_take_numpy_s_arguments():
    def use(x):
        turned = x.transpose(), x.transpose((1, 0, 2)), x.transpose(2, 0, 1), x[0, 0].transpose()
        cast = x.astype(float), x.astype(int), x.astype(bool), x.astype("float16")
        return x.reshape(6, 4), x.reshape(-1), *turned, *cast

    assert_as_numpy(use, X)


def test_transposing_two_axes_swaps_them():
    (found,) = on_tiles(lambda x: x.transpose(0, 2), [X], [X.T])
    np.testing.assert_array_equal(found, X.T)
