"""Compares every function of `np.fft` and `np.linalg` with NumPy's own, in values and in dtypes.

A family draws its arguments, and gives a function with many results, since compiling is the cost.
The error of a transform or a solution is spread over all its elements, so it is measured against
the largest of them.
"""

import inspect
import re

import numpy as np
import pytest
from against_numpy import assert_as_numpy, assert_refused, on_tiles
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from numba_tile.frontend.overloads import templates_of
from numba_tile.numpy_overloads import registry

MODULES = ("fourier", "linalg", "linalg_products", "norms")
NORMS = (None, "backward", "ortho", "forward")
FAMILIES = {}

pytestmark = pytest.mark.filterwarnings("ignore:Host array")


def family(ulps, *dtypes):
    """Each string of dtypes' codes is one test, which draws from it."""

    def register(function):
        FAMILIES[function] = ulps, dtypes
        return function

    return register


def random_array(rng, shape, code):
    dtype = np.dtype(np.dtype(code).name)
    values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    if dtype.kind in "iub":
        return rng.integers(0, 6, shape).astype(dtype)
    return np.asarray(values if dtype.kind == "c" else values.real).astype(dtype)


class Draw:
    """Hypothesis gives the seed, so that even a few examples are far from the simplest."""

    def __init__(self, seed, codes):
        self.rng = np.random.default_rng([seed, *codes.encode()])
        self.code = self.choice(codes)

    def choice(self, choices):
        return choices[self.rng.integers(len(choices))]

    def array(self, *shape):
        return random_array(self.rng, shape, self.code)

    def batch(self):
        return self.choice([(), (1,), (3,), (4,), (2, 3)])

    def lines(self, lengths):
        """An array that has one of these lengths along the axis that comes with it."""
        batch = self.batch()
        axis = self.choice(range(len(batch) + 1))
        return self.array(*batch[:axis], self.choice(lengths), *batch[axis:]), axis

    def well_conditioned(self, *shape):
        """Its rows are shuffled, so that it needs pivoting."""
        a, size = self.array(*shape), shape[-1]
        scale = 3 * size**0.5 if a.dtype.kind in "fc" else 6 * size
        return self.rng.permutation(a + (scale * np.eye(size)).astype(a.dtype), axis=-2)


@family(8, "F", "D", "fedi?")
def complex_transforms(draw):
    x, axis = draw.lines([1, 2, 4, 8, 16, 32, 64, 128, 256, 512])
    n, norm = draw.choice([1, 4, 32, 128]), draw.choice(NORMS)

    def function(x):
        return np.fft.fft(x, axis=axis, norm=norm), np.fft.ifft(x, n, axis, norm)

    return function, x


@family(8, "f", "dh")
def from_real_numbers(draw):
    x, axis = draw.lines([1, 3, 8, 20, 50, 100])
    n, norm = draw.choice([1, 2, 16, 64]), draw.choice(NORMS)
    return lambda x: (np.fft.rfft(x, n, axis, norm), np.fft.ihfft(x, n, axis, norm)), x


@family(8, "F", "Dfei")
def to_real_numbers(draw):
    x, axis = draw.lines([2, 3, 9, 33])
    n, norm = draw.choice([1, 2, 16, 128]), draw.choice(NORMS)
    return lambda x: (np.fft.irfft(x, None, axis, norm), np.fft.hfft(x, n, axis, norm)), x


@family(12, "FDf")
def over_several_axes(draw):
    x, norm = draw.array(4, draw.choice([2, 8]), draw.choice([4, 32])), draw.choice(NORMS)
    s, axes = draw.choice([(8, 4), (-1, 16)]), draw.choice([(0, 2), (-1, 1)])

    def function(x):
        planes = np.fft.fft2(x, norm=norm), np.fft.ifft2(x, s, axes, norm)
        return *planes, np.fft.fftn(x, s, axes), np.fft.ifftn(x, norm=norm)

    return function, x


@family(12, "fd")
def over_several_axes_of_real_numbers(draw):
    x, norm = draw.array(2, draw.choice([2, 8]), draw.choice([4, 16])), draw.choice(NORMS)
    s, axes = draw.choice([(8, 4), (-1, 16)]), draw.choice([(0, 2), (-1, 1)])

    def function(x):
        planes, whole = np.fft.rfft2(x, s, axes, norm), np.fft.rfftn(x, norm=norm)
        return planes, whole, np.fft.irfft2(whole), np.fft.irfftn(whole, (4, 8), axes, norm)

    return function, x


@family(1, "fiF")
def frequencies(draw):
    x, axis = draw.lines([1, 5, 8, 12])
    n = draw.choice([1, 7, 16])

    def function(x, d):
        shifted = np.fft.fftshift(x), np.fft.ifftshift(x), np.fft.fftshift(x, axis)
        return *shifted, np.fft.fftfreq(n), np.fft.fftfreq(n, d), np.fft.rfftfreq(n, 0.1)

    return function, x, np.array(draw.rng.uniform(0.1, 2))


@family(64, "f", "di", "FD")
def solutions(draw):
    batch, n = draw.batch(), draw.choice([1, 2, 3, 7, 16, 20])
    right = draw.choice([(n,), (n, 3), (*batch, n, 1), (2, *(1 for _ in batch), n, 2)])
    a, b = draw.well_conditioned(*batch, n, n), draw.array(*right)
    return lambda a, b: (np.linalg.solve(a, b), np.linalg.inv(a)), a, b


@family(512, "f", "di", "FD")  # A logarithm of 100 is rounded to 64 units of the determinant.
def determinants(draw):
    n = draw.choice([1, 2, 3, 7, 16, 20])
    a = draw.well_conditioned(*draw.batch(), n, n)
    return lambda a: (np.linalg.det(a), *np.linalg.slogdet(a)), a


@family(32, "fdi", "FD")
def cholesky_factors(draw):
    """The two triangles differ, so that it shows which one is read."""
    n = draw.choice([1, 2, 5, 16, 33])
    a = draw.array(*draw.batch(), n, n)
    a += (6 * n * np.eye(n)).astype(a.dtype)
    return lambda a: (np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)), a


@family(16, "fde", "i?", "FD")
def norms(draw):
    x, keepdims = draw.array(*draw.batch(), 3, draw.choice([1, 5, 8])), draw.choice([False, True])
    axis, axes = draw.choice([0, -1]), draw.choice([(0, -1), (-1, -2)])
    if x.dtype.kind == "f":
        x.flat[0] = draw.choice([0, np.nan, np.inf])
    power, extreme = draw.choice([3, 0.5, -1]), draw.choice([1, -1, np.inf, -np.inf])

    def function(x):
        return (
            np.linalg.norm(x, keepdims=keepdims),
            np.linalg.norm(x, 0, axis, keepdims),
            np.linalg.norm(x, 1, axis),
            np.linalg.norm(x, power, axis, keepdims),
            np.linalg.norm(x, -np.inf, axis),
            np.linalg.norm(x, extreme, axes, keepdims),
            np.linalg.vector_norm(x),
            np.linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=np.inf),
            np.linalg.matrix_norm(x, keepdims=keepdims),
            np.linalg.matrix_norm(x, ord=-extreme),
        )

    return function, x


@family(64, "fdi", "FD")
def products(draw):
    batch, offset, n = draw.batch(), draw.choice([-1, 0, 2]), draw.choice([-2, 1, 5])

    def function(a, b, v):
        return (
            np.linalg.matmul(a, b),
            np.linalg.matrix_power(a, n),
            np.linalg.matrix_power(a, 0),
            np.linalg.outer(v, v[1:]),
            np.linalg.vecdot(b, v, axis=-1),
            np.linalg.tensordot(a, b, axes=1),
            np.linalg.trace(a, offset=offset),
            np.linalg.diagonal(a, offset=offset),
            np.linalg.matrix_transpose(a),
            np.linalg.cross(b, v),
            np.cross(v, v[::-1]),
            np.cross(b.T, b[::-1], axisa=0, axisc=0),
        )

    return function, draw.well_conditioned(*batch, 5, 5), draw.array(5, 3), draw.array(3)


def assert_close(function, *arrays, ulps):
    with np.errstate(all="ignore"):
        expected = [np.asarray(each) for each in function(*arrays)]
    for found, wanted in zip(on_tiles(function, arrays, expected), expected):
        if wanted.dtype.kind not in "fc":
            np.testing.assert_array_equal(found, wanted)
            continue
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        # NumPy itself scales a transform of float16 by a factor that it rounds to float16.
        eps = np.finfo(np.float16 if arrays[0].dtype == np.float16 else wanted.dtype).eps
        np.testing.assert_allclose(found, wanted, 0, ulps * float(eps) * float(largest))


@pytest.mark.parametrize(
    "function, ulps, codes",
    [
        pytest.param(function, ulps, codes, id=f"{function.__name__}-{codes}")
        for function, (ulps, dtypes) in FAMILIES.items()
        for codes in dtypes
    ],
)
def test_as_numpy(function, ulps, codes, tile_mode):
    @settings(
        max_examples=4 if tile_mode == "simulator" else 1,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**32))
    def check(seed):
        assert_close(*function(Draw(seed, codes)), ulps=ulps)

    check()


def is_ours(function):
    implementation = templates_of(function)[-1]._overload_func()
    in_subpackage = getattr(function, "__module__", "") in ("numpy.fft", "numpy.linalg")
    return in_subpackage or implementation.__module__.rpartition(".")[2] in MODULES


def test_every_function_is_compared():
    names = re.findall(r"np\.(?:(fft|linalg)\.)?(\w+)\(", "".join(map(inspect.getsource, FAMILIES)))
    compared = [getattr(getattr(np, package, np), name) for package, name in names]
    ours = list(filter(is_ours, registry.FUNCTIONS))
    assert np.cross in ours and np.fft.fft in ours
    assert [function for function in ours if function not in compared] == []


RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shape, code", [((2, 1024), "F"), ((4096,), "D"), ((16384,), "F")])
def test_long_transforms(shape, code):
    assert_close(lambda x: (np.fft.fft(x),), random_array(RNG, shape, code), ulps=8)


@pytest.mark.parametrize("size, code", [(32, "f"), (50, "d"), (128, "f")])
def test_a_solution_has_a_small_residual(size, code):
    """The larger two lie in several warps."""
    a, b = random_array(RNG, (size, size), code), random_array(RNG, size, code)
    (x,) = on_tiles(lambda a, b: np.linalg.solve(a, b), (a, b), [b])
    scale = np.linalg.norm(a) * np.linalg.norm(x)
    assert np.linalg.norm(a.astype(float) @ x - b) < 4 * np.finfo(code).eps * scale


def test_a_small_pivot_is_passed_over_but_not_taken_for_zero():
    a = np.array([[[1e-20, 1], [1, 1]], [[0, 1], [2.0**-148, 0]]], np.float32)
    b = np.array([[[1], [2]], [[3], [2.0**-147]]], np.float32)
    assert_as_numpy(lambda a, b: np.linalg.solve(a, b), a, b, ulps=2)


def test_a_determinant_does_not_overflow_on_the_way():
    assert_as_numpy(lambda a: np.linalg.det(a), np.diag([1e200, -1e200, 1e-200, 1e-200]), ulps=2000)


def test_a_bad_matrix_spoils_only_its_own_results():
    singular, indefinite = [[1, 2, 2], [2, 4, 4], [2, 4, 5]], np.diag([1, -1, 1])
    a = np.array([singular, indefinite, np.diag([4, 4, 4])], np.float32)
    assert_as_numpy(lambda a: (np.linalg.det(a), *np.linalg.slogdet(a)), a, ulps=4)
    inverse, factor = on_tiles(lambda a: (np.linalg.inv(a), np.linalg.cholesky(a)), [a], [a, a])
    assert np.isfinite(inverse).all((1, 2)).tolist() == [False, True, True]
    assert np.isnan(factor).any((1, 2)).tolist() == [True, True, False]


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: np.fft.fft(x), "power of two, not 3.*ask for 4"),
        (lambda x: np.fft.fft(x, 32768), "past the limit of 16,384"),
        (lambda x: np.fft.irfft(x[:, :1]), "at least 1 point"),
        (lambda x: np.fft.fft(x, 4, norm="unit"), "'ortho'"),
        (lambda x: np.fft.fft(x, 4, out=x), "in place"),
        (lambda x: np.fft.rfft(x * 1j, 4), "Expected real numbers"),
        (lambda x: np.fft.fft2(x, (4,)), "a length for each of 2 axes"),
        (lambda x: np.linalg.inv(x[:2]), "square"),
        (lambda x: np.linalg.inv(x.astype(np.float16)), "Cast it to float32"),
        (lambda x: np.linalg.det(np.zeros((129, 129))), "past the limit of 128"),
        (lambda x: np.linalg.solve(x, x[:2]), r"b\[..., None\]"),
        (lambda x: np.linalg.norm(x, 2), "singular values"),
        (lambda x: np.linalg.norm(x[0], "fro"), "constant number"),
        (lambda x: np.linalg.outer(x, x), "one axis"),
        (lambda x: np.cross(x[:, :2], x[:, :2]), "3 elements"),
        (lambda x: np.linalg.svd(x), "torch.linalg"),
        (lambda x: np.linalg.lstsq(x, x), "np.linalg.solve"),
    ],
)
def test_refusals(function, message):
    assert_refused(function, message, np.eye(3, dtype=np.float32))
