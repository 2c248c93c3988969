"""What drawn arguments would miss in the functions of whole arrays: precision, cost and errors."""

import re

import ml_dtypes
import numpy as np
import pytest
from against_numpy import assert_as_numpy, assert_refused, on_tiles

import numba_tile as ct

RNG = np.random.default_rng(0)
X = np.arange(15, dtype=np.float32).reshape(3, 5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_summed_in_float32(dtype):
    x = np.resize([200, 400], 1000).astype(dtype)
    expected = [np.array(value, dtype) for value in (300, 100, 1000)]
    found = on_tiles(lambda x: (x.mean(), x.std(), np.dot(x, 1 / x)), [x], expected)
    assert found == expected


def test_python_numbers_alone_give_a_python_number():
    like = [X, X]
    found = on_tiles(lambda x: (x / np.prod(x.shape), np.add(x, np.mean([1, 2]))), [X], like)
    np.testing.assert_allclose(found, [X / 15, X + 1.5], rtol=2e-7)


def test_a_descending_sort_is_stable_and_puts_nans_last():
    x = np.array([1, np.nan, 3, 1, 2])
    values, order = on_tiles(
        lambda x: (np.sort(x, descending=True), x.argsort(descending=True)), [x], [x, np.arange(5)]
    )
    np.testing.assert_array_equal(order, [2, 4, 0, 3, 1])
    np.testing.assert_array_equal(values, x[order])


def test_the_shape_of_an_array():
    @ct.kernel
    def kernel(x, out):
        ct.store(out, (0,), np.array([np.ndim(x), *np.shape(x), np.size(x)]))

    out = np.zeros(4, int)
    kernel[1](X, out)
    assert out.tolist() == [2, 3, 5, 15]


def test_a_float_argument_keeps_its_digits():
    @ct.kernel
    def kernel(out, value):
        ct.store(out, (0,), np.concatenate([np.full(1, value), np.linspace(0, value, 7)]))

    out = np.zeros(8)
    kernel[1](out, 0.1)
    assert out.tolist() == [0.1, *np.linspace(0, 0.1, 7)]


@pytest.mark.parametrize("dtype, depth", [("?", 20), ("i1", 20), ("u2", 9), ("i4", 40), ("i8", 5)])
def test_products_of_integers_wrap_around(dtype, depth):
    x, y = (RNG.integers(-(2**63), 2**63, shape) for shape in [(17, depth), (depth, 9)])
    x, y = (each % 5 == 0 if dtype == "?" else each.astype(dtype) for each in (x, y))
    assert_as_numpy(lambda x, y: np.matmul(x, y), x, y)


@pytest.mark.parametrize(
    "dtype, bins, bounds",
    [
        ("f4", 256, (-3, 3)),
        ("f4", 100, (0.1, 0.7)),
        ("f4", 200, (1000.01, 1000.03)),
        ("f8", 49, (-0.7, 0.7)),
        ("f2", 50, (100, 120)),
    ],
)
def test_values_on_an_edge_and_next_to_it(dtype, bins, bounds):
    edges = np.histogram_bin_edges(np.zeros(1, dtype), bins, bounds)
    x = np.concatenate([edges, *(np.nextafter(edges, side) for side in (-np.inf, np.inf))])
    # Each element's weight is its own, so two of them can't make up for each other.
    weights = np.arange(x.size, dtype=float)
    assert_as_numpy(lambda x, weights: np.histogram(x, bins, bounds, weights=weights), x, weights)


def test_bincount_leaves_out_what_is_in_no_bin():
    x = np.array([0, 4, -1, 5, 2**32 + 1, -(2**32), 4, 6, 7])
    counts, sums = on_tiles(
        lambda x: (np.bincount(x, minlength=5), np.bincount(x, x, 5)),
        [x],
        [np.zeros(5, int), np.zeros(5)],
    )
    assert (counts.tolist(), sums.tolist()) == ([1, 0, 0, 0, 2], [0, 0, 0, 0, 8])


@pytest.mark.parametrize("size, bins", [(1, 1), (3, 5000), (20_000, 7)])
def test_counts_of_a_tile_that_is_far_smaller_or_larger_than_the_block(size, bins):
    x = np.append(RNG.integers(0, bins, size - 1), bins - 1)
    assert_as_numpy(lambda x: np.bincount(x, minlength=bins), x.astype(np.int16))


def _tile_ir(function, dtype):
    @ct.kernel
    def kernel(x, out):
        ct.store(out, (0, 0), function(ct.load(x, (0, 0), (64, 64))))

    x = np.zeros((64, 64), dtype)
    return kernel.compile(x, x.copy(), target="sm_90").tile_ir


@pytest.mark.parametrize(
    "numpy_s, ours",
    [
        (lambda x: np.matmul(x, x.T), lambda x: ct.matmul(x, ct.transpose(x))),
        (lambda x: np.einsum("ij,kj->ik", x, x), lambda x: x @ ct.transpose(x)),
        (lambda x: x.dot(x), lambda x: x @ x),
        (lambda x: x.sum(axis=1, keepdims=True), lambda x: ct.sum(x, 1, keepdims=True)),
        (lambda x: np.cumsum(x, 1), lambda x: ct.cumsum(x, 1)),
        (lambda x: np.sort(x), lambda x: ct.sort(x)),
        (lambda x: np.hstack([x, x]), lambda x: ct.cat((x, x), 1)),
    ],
)
def test_the_numpy_spelling_costs_nothing(compiler, numpy_s, ours):
    assert _tile_ir(numpy_s, np.float16) == _tile_ir(ours, np.float16)


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: np.unique(x), "depends on the values(?s:.*)np.sort"),
        (lambda x: np.nonzero(x), "np.cumsum"),
        (lambda x: np.fill_diagonal(x, 0), "never changes(?s:.*)np.where"),
        (lambda x: x.sort(), "x = np.sort"),
        (lambda x: x.tolist(), "ct.store"),
        (lambda x: np.random.normal(size=3), "ct.random.normal"),
        (lambda x: np.random.default_rng(0), "ct.random.uniform"),
        (lambda x: np.sum(x, out=x), "in place"),
        (lambda x: np.sum(x, axis=(0, -2)), "repeated"),
        (lambda x: np.max(x, where=x > 0), "needs `initial`"),
        (lambda x: np.mean(x, dtype=int), "astype"),
        (lambda x: np.arange(ct.bid(0), 9), re.escape("start + np.arange")),
        (lambda x: np.arange(3, 3), "No tile goes"),
        (lambda x: np.repeat(x, x.argmax()), "decide the shape"),
        (lambda x: np.squeeze(x, 0), "size 1"),
        (lambda x: np.split(x, 2), "array_split"),
        (lambda x: np.pad(x, 1, "mean"), "'constant' or 'edge'"),
        (lambda x: np.diagonal(x, 5), "no elements"),
        (lambda x: np.dot(x, x), "sizes"),
        (lambda x: np.einsum("ij->k", x), "not valid"),
        (lambda x: np.bincount(x.argmax(0)), "number of bins"),
        (lambda x: np.histogram(x, "auto"), "number of bins"),
        (lambda x: np.histogram(x, 4, (1, 0)), "in order"),
        (lambda x: x.view(np.float64), "no whole number"),
        (lambda x: any(x), "np.any"),
    ],
)
def test_refusals(function, message):
    assert_refused(function, message, X)


def test_an_index_out_of_range_is_reported_without_a_gpu(tile_mode):
    function, arrays = lambda x, i: np.take(x, i, 1), [X, np.array([0, 5])]
    if tile_mode == "gpu":
        np.testing.assert_array_equal(on_tiles(function, arrays, [X[:, :2]])[0], X[:, [0, 4]])
    else:
        with pytest.raises(ct.TileError, match="out of bounds"):
            on_tiles(function, arrays, [X[:, :2]])


def test_counts_in_a_loop_of_products(generation):
    """The consumers count by themselves, while the producer's warp goes on loading."""

    @ct.kernel
    def kernel(a, b, counts):
        totals = np.zeros(20, np.int64)
        for k in range(a.shape[1] // 32):
            product = np.matmul(ct.load(a, (0, k), (64, 32)), ct.load(b, (k, 0), (32, 64)))
            totals += np.histogram(product, 20, (-10, 10))[0]
        ct.store(counts, (0,), totals)

    a, b = (RNG.integers(-1, 2, shape).astype(np.float16) for shape in [(64, 96), (96, 64)])
    counts = np.zeros(20, np.int64)
    kernel[1](a, b, counts)
    products = [a[:, k : k + 32] @ b[k : k + 32] for k in (0, 32, 64)]
    np.testing.assert_array_equal(counts, np.histogram(products, 20, (-10, 10))[0])
