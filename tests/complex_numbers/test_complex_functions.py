"""Every function that takes complex tiles, against NumPy."""

import cmath
import inspect
import re

import numpy as np
import pytest
from against_numpy import assert_as_numpy, on_tiles
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import numba_tile as ct

DTYPES = [np.complex64, np.complex128]


def numbers(rng, shape, dtype, spread=1.0):
    """The moduli lie between `10 ** -spread` and `10 ** spread`, and the angles are uniform."""
    moduli = 10 ** rng.uniform(-spread, spread, shape)
    return (moduli * np.exp(1j * rng.uniform(-np.pi, np.pi, shape))).astype(dtype)


def assert_close(function, *arrays, reference=None, ulps=8, floor=0):
    """The error is measured against the modulus, as is usual, and NumPy works in 128 bits."""
    reference = reference or function
    wide = [array.astype(np.result_type(array, np.float64)) for array in arrays]
    with np.errstate(all="ignore"):
        like, exact = ([np.asarray(it) for it in reference(*given)] for given in (arrays, wide))
        for position, (found, wanted) in enumerate(zip(on_tiles(function, arrays, like), exact)):
            eps = np.finfo(found.dtype).eps if found.dtype.kind in "fc" else 0
            message = f"result #{position}"
            wanted = wanted.astype(found.dtype)
            np.testing.assert_allclose(found, wanted, ulps * eps, floor * eps, err_msg=message)


def algebra(z, w, x):
    return (
        *(z + w, z - w, z * w, z / w, -z, +z, z == w, z != z, z**2, z**5, z**-3, z**0, z**0.5),
        *(x + z, x - z, x * z, z * x, z / x, x / z, 1j * x, z * 2j, z / (1 - 2j), 3 / z, x == z),
        *(np.add(z, x), np.subtract(z, 1j), np.multiply(x, 1j), np.divide(z, w), np.negative(z)),
        *(np.positive(z), np.square(z), np.reciprocal(z), np.conjugate(z), np.conj(x), np.sign(z)),
        *(np.equal(z, w), np.not_equal(z, x), np.absolute(z), abs(z), np.rint(z), np.angle(z)),
        *(np.angle(x), np.angle(z, deg=True), np.real(z), np.imag(z), np.real(x), np.imag(x)),
        *(z.real, z.imag, x.real, x.imag, z.conj(), z.conjugate(), x.conj(), z.astype(complex)),
        *(np.iscomplex(z), np.isreal(z * 0), z.astype(bool)),
        np.array([np.iscomplexobj(z), np.isrealobj(z)]),
        *(np.logical_and(z, x), np.logical_or(z, w), np.logical_xor(z, 0), np.logical_not(z)),
        *(np.where(x > 0, z, 1j), np.where(z, x, w), np.where(x > 0, 1j, 2), np.isclose(z, w)),
        *(np.isnan(z), np.isinf(z), np.isfinite(z), np.nan_to_num(z), np.add(z, 1, dtype=complex)),
    )


def elementary(z, w, x):
    return (
        *(np.sqrt(z), np.exp(z), np.log(z), np.log2(z), np.log10(z), np.exp(1j * x)),
        *(np.sin(z), np.cos(z), np.tan(z), np.sinh(z), np.cosh(z), np.tanh(z)),
        *(np.arcsin(z), np.arccos(z), np.arctan(z), np.arcsinh(z), np.arccosh(z), np.arctanh(z)),
    )


def ill_conditioned(z, w, x):
    """Each magnifies the rounding of a product or a sum, in NumPy too."""
    return np.exp2(z), np.expm1(z), np.log1p(z), np.power(z, w), z**x, 2**z, np.float_power(z, 3)


def moving(z, w, x):
    order = np.argsort(x, axis=1)
    return (
        *(
            z.T,
            z.mT,
            np.array([z.size, z.itemsize, z.nbytes, np.ndim(z), np.size(z), *np.shape(z)]),
        ),
        *(z[::-1, 1:], z[None, 0], z.reshape(-1), z.ravel(), z.flatten(), z.copy(), z.squeeze()),
        *(np.reshape(z, (-1, 1)), np.ravel(z), np.transpose(z), np.matrix_transpose(z)),
        *(np.swapaxes(z, 0, 1), z.swapaxes(0, 1), np.moveaxis(z, 0, 1), np.squeeze(z[:1])),
        *(np.expand_dims(z, 1), np.atleast_1d(z), np.atleast_2d(z[0]), np.atleast_3d(z)),
        *(np.broadcast_to(z[0], z.shape), *np.broadcast_arrays(z[0], x), np.astype(x, z.dtype)),
        *(np.concatenate((z, x)), np.append(z, 1j), np.stack((z, w), -1), np.hstack((z, w))),
        *(np.vstack((z, w)), np.dstack((z, w)), np.column_stack((z[0], w[0])), np.diff(z)),
        *(*np.array_split(z, 2), *np.split(z, (1,)), *np.hsplit(z, (1,)), *np.vsplit(z, (1,))),
        *(np.flip(z), np.flipud(z), np.fliplr(z), np.rot90(z), np.roll(z, 1, 1), np.tile(z, 2)),
        *(np.repeat(z, 2, 0), z.repeat(2), np.pad(z, 1, constant_values=1j), np.pad(z, 1, "wrap")),
        *(np.take(z, order[0], 1), z.take(1), np.take_along_axis(z, order, 1), z.view(x.dtype)),
        *(np.tril(z), np.triu(z), np.diag(z[0]), np.diagonal(z), z.diagonal(), np.round(z)),
        *(z.round(), np.around(z), z.view(x.dtype).view(z.dtype), *np.meshgrid(z[0], w[0])),
    )


def making(z, w, x):
    return (
        *(np.array([[1j, 2], [3, 4]]), np.asarray(x, complex), np.asanyarray(z), np.copy(z)),
        *(np.ascontiguousarray(z), np.full(3, 2j), np.full_like(z, 1 - 1j), np.zeros(2, complex)),
        *(
            np.zeros_like(z),
            np.ones(2, z.dtype),
            np.ones_like(z),
            np.empty(2, z.dtype).shape[0] * z,
        ),
        *(np.empty_like(z).size * z, np.eye(2, dtype=z.dtype), np.identity(2, z.dtype)),
        *(np.tri(2, dtype=z.dtype), np.finfo(z.dtype).eps * z),
        *(np.zeros(1, np.result_type(x, 1j)), np.zeros(1, np.promote_types(z.dtype, np.int32))),
        np.array([np.can_cast(z.dtype, x.dtype), np.isdtype(z.dtype, "complex floating")]),
        np.array([np.issubdtype(z.dtype, np.complexfloating), np.exp(0j), np.abs(3 + 4j)]),
    )


def totals(z, w, x):
    return (
        *(np.sum(z), z.sum(0), np.sum(z, 1, keepdims=True, initial=1j), np.nansum(z, 0)),
        *(np.prod(z, 0), z.prod(1), np.nanprod(z, 1), np.cumsum(z, 1), z.cumsum(0)),
        *(np.cumprod(z, 0), z.cumprod(1), np.mean(z), z.mean(0), np.average(z, 0, abs(x))),
        *(np.var(z), z.var(0, ddof=1), np.std(z, 1), z.std(), np.trace(z), z.trace()),
        *(np.all(z), z.all(0), np.any(z * 0), z.any(), np.count_nonzero(z), np.allclose(z, w)),
        *(np.array_equal(z, z), np.add.reduce(z), np.multiply.reduce(z), np.add.accumulate(z)),
        np.multiply.accumulate(z),
    )


def products(z, w, x):
    u, v = z[0], w[0]
    return (
        *(z @ w.T, x @ z.T, z @ x.T, z @ v, np.matmul(z, w.T), np.dot(z, w.T), z.dot(v)),
        *(np.vdot(z, w), np.vecdot(z, w), np.vecdot(x, w), np.inner(u, v), np.outer(u, v)),
        *(np.tensordot(z, w), np.einsum("ij,kj->ik", z, x), np.add.outer(u, v)),
        *(np.subtract.outer(u, v), np.multiply.outer(u, v), np.divide.outer(u, v)),
        np.power.outer(u, v),
    )


def linear_algebra(z, w, x):
    u, v = np.tile(z[0, :2], 2)[:3], np.tile(w[0, :2], 2)[:3]
    a = z[:2, :2] + 8 * np.eye(2, dtype=z.dtype)[::-1]
    return (
        *(np.linalg.solve(a, w[:2]), np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a)),
        *(np.linalg.cholesky(a @ a.conj().T), np.linalg.norm(z), np.linalg.vector_norm(z, ord=1)),
        *(np.linalg.matrix_norm(z, ord=np.inf), np.linalg.matrix_power(a, 3), np.linalg.trace(z)),
        *(np.linalg.matrix_transpose(z), np.linalg.matmul(z, w.T), np.linalg.vecdot(z, w)),
        *(np.linalg.tensordot(z, w), np.linalg.outer(u, v), np.linalg.diagonal(z)),
        *(np.linalg.cross(u, v), np.cross(u, v), sum((z, w, 1j)), sum(z)),
    )


# Sums may cancel, so their errors are also allowed a floor, in units of the last place of 1.
FAMILIES = {
    algebra: {"spread": 3, "ulps": 16},
    elementary: {"spread": 1.5},
    ill_conditioned: {"spread": 0.5, "ulps": 64, "floor": 4},
    moving: {"spread": 1},
    making: {"spread": 1},
    totals: {"spread": 0.3, "ulps": 16, "floor": 64},
    linear_algebra: {"spread": 0.3, "ulps": 16, "floor": 64},
    products: {"spread": 0.3, "ulps": 16, "floor": 64},
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_against_numpy(family, dtype, tile_mode):
    if dtype is np.complex128 and family in (moving, making) and tile_mode != "simulator":
        pytest.skip("only moves the parts, whatever their width")
    tolerances = dict(FAMILIES[family])
    spread = tolerances.pop("spread")

    @settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=4 if tile_mode == "simulator" else 1,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.sampled_from([(3, 5), (2, 2), (4, 8), (5, 3), (2, 7)]), st.integers(0, 2**32))
    def check(shape, seed):
        z, w, x = numbers(np.random.default_rng(seed), (3, *shape), dtype, spread)
        compare = assert_as_numpy if family in (moving, making) else assert_close
        compare(family, z, w, x.real.copy(), **tolerances)

    check()


@pytest.mark.parametrize("dtype", DTYPES)
def test_branch_cuts_and_extreme_moduli(dtype):
    def functions(z):
        return (
            *(abs(z), np.sqrt(z), np.log(z), np.angle(z), np.tanh(z), np.arcsin(z), np.arccos(z)),
            *(np.arctan(z), np.arcsinh(z), np.arccosh(z), np.arctanh(z), z / (z * (1 + 0.5j))),
        )

    limits = np.finfo(dtype)
    sizes = [0.0, float(limits.tiny) * 4, 1e-10, 0.5, 1, 1.001, 3, 1e10, float(limits.max) / 4]
    parts = [sign * size for size in sizes for sign in (1, -1)]
    z = np.array([complex(x, y) for x in parts for y in parts if x or y], dtype)
    assert_close(functions, z)


def test_infinities_nans_and_zeros():
    def functions(z, x):
        return (
            *(np.isnan(z), np.isinf(z), np.isfinite(z), abs(z), np.nan_to_num(z), z == z),
            *(np.sqrt(z), np.nansum(z[-3:]), np.exp(x), np.log(x), x**2.5, 1 / x, np.sign(x)),
        )

    parts = [np.inf, -np.inf, np.nan, 0, 4]
    z = np.array([complex(x, y) for x in parts for y in parts], np.complex64)
    x = np.array([0, 89 + 0.8j, -200, 100], np.complex64)
    with np.errstate(all="ignore"):
        expected = [np.asarray(each) for each in functions(z, x)]
    for found, wanted in zip(on_tiles(functions, (z, x), expected), expected):
        np.testing.assert_allclose(found.real, wanted.real, 1e-5)
        np.testing.assert_allclose(found.imag, wanted.imag, 1e-5, 1e-30)


def with_cmath(z):
    return (
        *(cmath.exp(z), cmath.log(z), cmath.log(z, 3), cmath.log10(z), cmath.sqrt(z)),
        *(cmath.sin(z), cmath.cos(z), cmath.tan(z), cmath.sinh(z), cmath.cosh(z), cmath.tanh(z)),
        *(cmath.asin(z), cmath.acos(z), cmath.atan(z), cmath.asinh(z), cmath.acosh(z)),
        *(cmath.atanh(z), cmath.phase(z), *cmath.polar(z), cmath.rect(z.real, z.imag)),
        *(cmath.isnan(z), cmath.isinf(z), cmath.isfinite(z), cmath.sqrt(z.real)),
        *(z * cmath.exp(0.5j * cmath.pi), complex(z.imag, 2), complex(z, z), complex(z.real)),
    )


def test_cmath_on_each_element():
    z = numbers(np.random.default_rng(0), 37, np.complex128)
    assert_close(with_cmath, z, reference=np.vectorize(with_cmath))


def with_ct(z, w, x):
    total, largest = ct.reduce((z, x), 1, lambda a, p, b, q: (a + b, max(p, q)), (0, -np.inf))
    return (
        *(ct.exp(z), ct.exp2(z), ct.log(z), ct.log2(z), ct.sqrt(z), ct.rsqrt(z), ct.isnan(z)),
        *(ct.sin(z), ct.cos(z), ct.tan(z), ct.sinh(z), ct.cosh(z), ct.tanh(z), total, largest),
        *(ct.prod(z[:2]), ct.cumprod(z, 1, reverse=True), ct.scan(z, 0, lambda a, b: a * b, 1)),
        *(ct.mma(z, w.T, z[:, :4]), ct.mma(x, w.T, z[:, :4]), ct.extract(z, (1, 0), (2, 3))),
        *(ct.insert(z, (0, 0), 1j), ct.full(2, 1j), ct.ones(2, ct.complex128), ct.complex64(2) * z),
        *(ct.astile((1, 2j), dtype=ct.complex64), ct.where(x > 0, 1j, x.astype(ct.float16))),
    )


def as_with_ct(z, w, x):
    inserted = z.copy()
    inserted[0, 0] = 1j
    return (
        *(np.exp(z), np.exp2(z), np.log(z), np.log2(z), np.sqrt(z), 1 / np.sqrt(z), np.isnan(z)),
        *(np.sin(z), np.cos(z), np.tan(z), np.sinh(z), np.cosh(z), np.tanh(z), z.sum(1), x.max(1)),
        *(z[:2].prod(), z[:, ::-1].cumprod(1)[:, ::-1], z.cumprod(0)),
        *(z @ w.T + z[:, :4], x @ w.T + z[:, :4], z[2:, :3]),
        *(inserted, np.full(2, 1j, "F"), np.ones(2, "D"), np.complex64(2) * z),
        *(np.array((1, 2j), "F"), np.where(x > 0, 1j, x.astype(np.float16))),
    )


def test_the_language_s_own_functions():
    z, w, x = numbers(np.random.default_rng(0), (3, 4, 6), np.complex64, 0.3)
    assert_close(with_ct, z, w, x.real.copy(), reference=as_with_ct, ulps=16, floor=32)


def test_numpy_s_promotion():
    def functions(z, i, d, h):
        return np.add(z, i), np.multiply(i, 1j), np.add(h, 1j), z * d, d * 1j, np.where(i, z, d)

    z, i = np.array([1 + 2j, 3 - 1j], np.complex64), np.array([0, 5], np.int32)
    assert_as_numpy(functions, z, i, i / 3, i.astype(np.float16), ulps=2)


@pytest.mark.skipif(not hasattr(np, "unstack"), reason="needs NumPy 2.1")
def test_functions_of_numpy_2_1():
    z = np.array([1 + 2j, 3 - 1j, 2j], np.complex64)
    assert_as_numpy(lambda z: (*np.unstack(z), np.cumulative_sum(z), np.cumulative_prod(z)), z)


def test_nothing_is_left_out():
    from numba_tile.numpy_overloads import registry

    source = inspect.getsource(inspect.getmodule(algebra))
    for function in registry.FUNCTIONS:
        owner, module = getattr(function, "__self__", None), getattr(function, "__module__", "")
        package = f"np.{owner.__name__}" if isinstance(owner, np.ufunc) else "np"
        package = {"cmath": "cmath", "numpy.linalg": "np.linalg", "builtins": ""}.get(
            module, package
        )
        spelling, is_elsewhere = (
            f"{package}.{function.__name__}(".lstrip("."),
            module == "numpy.fft",
        )
        assert is_elsewhere or function not in registry.COMPLEX_FORMS or spelling in source
    for name in {*registry.METHODS, *registry.ATTRIBUTES} & registry.COMPLEX_FORMS.keys():
        assert re.search(rf"\bz\.{name}\b", source), name
