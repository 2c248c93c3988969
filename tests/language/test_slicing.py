"""`tile[...]`, against NumPy."""

import math

import numpy as np
import pytest
import torch
from support import DEVICE, assert_same, blank, integers, launch

import numba_tile as ct


def check(function, shape, *scalars, dtype=torch.float32):
    """`function` is called on a tile, and on a NumPy array."""
    x = torch.randperm(math.prod(shape)).reshape(shape).to(dtype)
    expected = np.array(function(x.numpy(), *scalars))
    origin, result_shape = (0,) * len(shape), expected.shape

    @ct.kernel
    def kernel(x, out, scalars):
        result = function(ct.load(x, origin, shape), *scalars)
        ct.static_assert(result.shape == result_shape)
        ct.store(out, (0,) * out.ndim, result[None])

    out = blank(1, *result_shape, dtype=dtype)
    launch(kernel, x.to(DEVICE), out, scalars)
    assert_same(out[0], expected)


SUBSCRIPTS = [
    lambda t: t[3:45:2, ::-1],
    lambda t: t[:16],
    lambda t: t[16:32, 8:],
    lambda t: t[:, :-1],
    lambda t: t[1:-1, 1:-1],
    lambda t: t[-5:, -100:100],
    lambda t: t[40:2:-7, ::3],
    lambda t: t[::100],
    lambda t: t[5],
    lambda t: t[:, -1],
    lambda t: t[-2, 3],
    lambda t: t[None, 2, ..., None, 1::2],
    lambda t: t[..., 4:8],
    lambda t: t[()],
    lambda t: t[1:][::2][-3:, 2],
    lambda t: t[:-2, 1:] - t[2:, :-1],
]


@pytest.mark.parametrize("shape", [(64, 16), (45, 11)], ids=str)
@pytest.mark.parametrize("function", SUBSCRIPTS)
def test_constant_subscripts(function, shape):
    check(function, shape)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.float16, torch.int64], ids=str)
def test_dtypes(dtype):
    check(lambda t: t[::-1, 1:8:3], (5, 9), dtype=dtype)
    check(lambda t: t[2, 4:8], (4, 8), dtype=dtype)


@pytest.mark.parametrize("seed", range(20))
def test_random_slices(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 20, 3).tolist())

    def bounds(size):
        while True:
            found = (*rng.integers(-size - 2, size + 2, 2).tolist(), int(rng.choice([-2, 1, 1, 3])))
            if range(size)[slice(*found)]:
                return found

    (a, b, c), (d, e, f), (g, h, i) = map(bounds, shape)
    check(lambda t: t[a:b:c, d:e:f, g:h:i], shape)


def test_a_tile_larger_than_shared_memory():
    check(lambda t: t[::-37, 5::50], (300, 256))


@pytest.mark.parametrize(("row", "column"), [(0, 0), (11, 4), (-1, -5), (-12, 2)])
def test_run_time_indices(row, column):
    check(lambda t, i, j: t[i], (12, 5), row, column)
    check(lambda t, i, j: t[::-2, j, None] + t[i, j], (12, 5), row, column)


def test_a_loop_over_rows():
    def horner(t):
        total = t[0]
        for row in range(1, t.shape[0]):
            total = total * 2 - t[row]
        return total

    check(horner, (7, 40))


def test_padding_is_not_seen_through_a_slice():
    @ct.kernel
    def kernel(x, out):
        part = ct.load(x, (0, 0), (16, 32))[:13, :20]
        ct.store(out, (0, 0), part @ part.transpose() + ct.sum(part))

    x, out = integers(16, 32, dtype=torch.float16), blank(13, 13, dtype=torch.float16)
    x[13:], x[:, 20:] = math.nan, math.inf
    launch(kernel, x, out)
    part = x[:13, :20].float()
    assert_same(out, part @ part.T + part.sum())


@pytest.mark.parametrize(("index", "nearest"), [(5, 4), (2**31 - 1, 4), (-6, 0)])
def test_a_run_time_index_out_of_range(index, nearest, tile_mode):
    @ct.kernel
    def kernel(out, index):
        ct.store(out, (0,), ct.arange(5, dtype=ct.int32)[index])

    out = blank(1, dtype=torch.int32)
    if tile_mode == "gpu":
        launch(kernel, out, index)
        assert out.item() == nearest
    else:
        with pytest.raises(ct.TileError, match="out of bounds for axis 0, of size 5"):
            launch(kernel, out, index)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t: t[6], "out of bounds"),
        (lambda t: t[:, -9], "out of bounds"),
        (lambda t: t[0, 0, 0], "Too many indices"),
        (lambda t: t[..., 0, ...], "more than one"),
        (lambda t: t[3:3], "empty"),
        (lambda t: t[::0], "zero"),
        (lambda t: t[ct.bid(0) :], "integer constants"),
        (lambda t: t[:1.5], "integer constants"),
        (lambda t: t[1.0], "must be an integer"),
        (lambda t: t[True], "boolean mask"),
        (lambda t: t[ct.arange(2, dtype=ct.float32)], "must be an integer"),
    ],
)
def test_bad_subscripts(function, message):
    @ct.kernel
    def kernel(x):
        function(ct.load(x, (0, 0), (6, 8)))

    with pytest.raises(ct.TileTypeError, match=message):
        launch(kernel, blank(6, 8))
