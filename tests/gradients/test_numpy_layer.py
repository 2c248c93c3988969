"""gradcheck of each function that the NumPy layer registers, on real and on complex tiles."""

import re

import numpy as np
import pytest
import torch
from derivatives import Out, gradcheck, gradients, is_sampled
from gradients.expressions import batches, check_expressions, split
from support import DEVICE

import numba_tile as ct
from numba_tile.numpy_overloads import registry


def each(template, names):
    return [template.format(name) for name in names.split()]


ENTIRE = "exp sin cos sinh cosh"
IN_THE_DISC = "tan tanh arcsin arccos arctan arcsinh arctanh expm1 exp2 log1p"
LOGARITHMS = "sqrt log log2 log10"

REAL_LANEWISE = [
    *each("np.{}(x)", f"{ENTIRE} negative absolute fabs positive conjugate square sign cbrt sinc"),
    *each("np.{}(x)", "floor ceil trunc rint round around fix modf frexp spacing nan_to_num"),
    *each("np.{}(x)", "deg2rad radians rad2deg degrees real imag angle"),
    *each("np.{}(u)", IN_THE_DISC),
    *each("np.{}(1 + p)", f"{LOGARITHMS} reciprocal arccosh"),
    *each("np.{}(x, y)", "add subtract multiply fmax fmin maximum minimum heaviside copysign"),
    *each("np.{}(x, y)", "nextafter hypot arctan2 logaddexp logaddexp2"),
    *each("np.{}(4 * x, p)", "divide floor_divide remainder divmod fmod"),
    *each("np.{}(p, x)", "power float_power"),
    *each("math.{}(x)", f"{ENTIRE} cbrt exp2 expm1 erf erfc fabs degrees radians modf frexp"),
    *each("math.{}(u)", "tan tanh asin acos atan asinh atanh log1p"),
    *each("math.{}(1 + p)", f"{LOGARITHMS} acosh gamma lgamma"),
    *each("math.{}(p, x)", "atan2 copysign nextafter pow hypot"),
    *split("""
    math.fmod(4 * x, p); math.log(p, 3 + u); math.hypot(x, y, u); math.ldexp(x, 3); round(x, 1)
    np.ldexp(x, (3 * u).astype(np.int32)); np.where(x > 0, x * y, u); np.clip(x, -p, p)
    x.clip(0.25); x.round(1); x.conj(), x.conjugate(); x.real, x.imag; x.view(np.float64)
    np.astype(x, np.float64); np.nan_to_num(np.log(x), nan=y)
    np.sinc(zeros), np.sinc(u / 10)
    np.logaddexp(zeros, nothing); np.logaddexp2(x, x); np.logaddexp(x, -np.inf)
    np.hypot(nothing, p); np.cbrt(p + nothing); np.modf(nothing)[0]; np.power(zeros, 2)
    np.copysign(zeros, zeros); np.nextafter(zeros, x); np.ldexp(zeros, 2); np.fmax(x, np.nan)
    jitted(x, y); jitted_loop(u); vectorized(x, y)
    """),
]
JITTED = """
@numba.njit
def jitted(a, b):
    return np.tanh(a) * np.maximum(a, b)

@numba.njit
def jitted_loop(a):
    total = a
    for k in range(1, 4):
        total = total * a + 1 / k
    return total

@numba.extending.register_jitable
def vectorized(a, b):
    return np.where(a > b, a * b, a - b)
"""

CMATH_IN_THE_DISC = "tan tanh asin acos atan asinh atanh"
COMPLEX_LANEWISE = [
    # `disc` and `right` lie on the axes and the diagonals, and `z` anywhere.
    *each("np.{0}(z), np.{0}(disc)", f"{ENTIRE} {IN_THE_DISC} square negative conjugate"),
    *each("np.{0}(z), np.{0}(right)", f"{LOGARITHMS} reciprocal absolute sign angle"),
    *each("np.{0}(z, w), np.{0}(right, disc + 1)", "add subtract multiply divide power"),
    *each("cmath.{}(disc)", f"{ENTIRE} {CMATH_IN_THE_DISC}"),
    *each("cmath.{}(right)", "sqrt log log10 phase polar"),
    *each("ct.{}(right)", "exp exp2 log log2 sqrt rsqrt sin cos tan sinh cosh tanh abs"),
    *split("""
    np.arccosh(z), np.arccosh(right + 1); cmath.acosh(disc + 2); cmath.log(z, right + 1)
    cmath.rect(x, zeros); cmath.sqrt(p); cmath.exp(1j * zeros); complex(x, y) * z; z.real * z.imag
    disc**2, disc**5; right**-2, right**0.5; right**1.5, right**1j; 2**disc; right**nothing
    disc ** (3 + nothing[:1, :1] * 0); np.float_power(z, x); x / right; z / p; np.rint(z)
    (disc * disc * disc * (disc.real == 7)) ** (p + 1); np.tanh(z + 30), np.tan(z - 30j)
    np.where(x > 0, z, 1j); np.nan_to_num(z); z.conj()
    """),
    # Along a branch cut, on either side of it.
    *each("np.{0}(complex(-1 - p, 0.0)), np.{0}(complex(-1 - p, -0.0))", "sqrt log arccosh"),
    *each("np.{0}(complex(1 + p, 0.0)), np.{0}(complex(-1 - p, -0.0))", "arcsin arccos arctanh"),
    *each("np.{0}(complex(0.0, 1 + p)), np.{0}(complex(-0.0, 1 + p))", "arcsinh arctan"),
]


@pytest.mark.parametrize("batch", batches(REAL_LANEWISE) + batches(COMPLEX_LANEWISE))
def test_element_wise_functions(batch, tmp_path):
    check_expressions(batch, tmp_path, lanewise=True, helpers=JITTED)


ALONG_AXES = "sum prod nansum nanprod max amax min amin nanmax nanmin ptp cumsum cumprod"
COMBINING = "add multiply maximum minimum fmax fmin"
REAL_ARRAYS = [
    *each("np.{}(x, 0)", f"{ALONG_AXES} mean var std nanmean average median sort"),
    *each("x.{}(1)", "sum prod max min cumsum cumprod mean var std"),
    *each("np.{}.reduce(x[:2], 0)", COMBINING),
    *each("np.{}.accumulate(zeros, 1)", "add multiply"),
    *each("np.{}.accumulate(x, 1)", "maximum minimum fmax fmin"),
    *each("np.{}.outer(p[0, :4], y[0, :3])", "add subtract multiply power hypot maximum minimum"),
    *each("np.{}(x)", "ravel transpose matrix_transpose atleast_1d atleast_2d atleast_3d flip"),
    *each("np.{}(x)", "flipud fliplr rot90 diagonal trace array asarray asanyarray copy diff"),
    *each("np.{}(x)", "ascontiguousarray tril triu diag unstack"),
    *each("np.{}((x, y))", "concatenate stack hstack vstack dstack column_stack"),
    *each("np.{}(x, y.T)", "matmul dot linalg.matmul"),
    *each("np.{}(x, y)", "inner vecdot vdot tensordot linalg.vecdot linalg.tensordot"),
    *each("np.{}(x[0], y[1])", "outer linalg.outer meshgrid append"),
    *each("np.{}(x[:, :3], y[:, 1:4])", "cross linalg.cross"),
    *each("np.linalg.{}(x)", "matrix_transpose diagonal trace norm vector_norm matrix_norm"),
    *each("np.linalg.norm(x[:2, :4], {}, 1)", "1 3 0.5 -1 np.inf -np.inf 0"),
    *each("np.linalg.matrix_norm(x[:2, :4], ord={})", "1 -1 np.inf"),
    *split("""
    np.divide.outer(x[0], p[0, :4]); np.cumulative_sum(x, axis=1, include_initial=True)
    np.cumulative_prod(zeros, axis=0); np.prod(zeros, 1, initial=y[0, 0], where=zeros < 3)
    np.sum(x, where=y > 0); np.max(x, 1, initial=y[0, 0], where=u > 0); np.var(t, (0, 2), ddof=1)
    np.average(x, 1, 1 + p, True); np.median(t, (0, 2)); np.nansum(np.sqrt(x[:2, :4]), 0)
    np.nanmean(np.log(x + 1)); np.nanmax(np.log(x + 1)); sum(x); sum((x, y))
    np.reshape(x, (5, 3)); np.swapaxes(t, 0, 1); np.moveaxis(t, 0, -1); np.squeeze(x[:1])
    np.expand_dims(x, 0); np.broadcast_to(x[0], (2, 5)); np.broadcast_arrays(x[0], y[:, :1])
    np.array_split(x, 2, 1); np.split(x, 3); np.hsplit(x, (2,)); np.vsplit(x, (1,))
    np.diff(x, 2, prepend=y[:, :1]); np.roll(x, (1, -2), (0, 1)); np.roll(x, ct.bid(0) + 1)
    np.tile(x, (2, 2)); np.repeat(x, 2, 1); np.diag(x[0], 1); np.array((x[0, 0], y[0, 1], 2.0))
    np.pad(x, 1, constant_values=y[0, 0]); np.pad(x, 2, "edge"); np.pad(x, 2, "reflect")
    np.pad(x, 3, "wrap"); np.pad(x, 2, "symmetric"); np.full((2, 3), x[0, 0])
    np.full_like(x, y[0, 0]); np.linspace(x[0, 0], y[0, 0], 6)
    np.linspace(x[0, 0], x[0, 0] + nothing[0, 0], 6); np.take(x, np.arange(7) % 4, 1)
    np.take_along_axis(x, np.argsort(y), 1); np.bincount(np.arange(5) % 3, x[0], 4)
    np.histogram(x, 3, (-1.1, 1.2), weights=y)[0]; np.histogram(p[:2, :4], 3, density=True)
    np.einsum("bij,kj->bik", t, x); np.einsum("ii->i", x[:, :3]); np.einsum("ij,ij,ij", x, y, u)
    x.flatten(); x.ravel(); x.swapaxes(0, 1); x[:1].squeeze(); x.repeat(2, 0); x.diagonal(1)
    x.trace(); x.copy(); x.take(np.arange(2), 0); x.dot(y[0]); x.T, t.mT
    """),
]
COMPLEX_ARRAYS = [
    *each("np.{}(z[:2, :4], 0)", "sum prod cumsum cumprod mean var std nansum"),
    *each("np.{}(z, w)", "vdot vecdot inner"),
    *split("""
    np.linalg.norm(z); np.linalg.norm(right[:2, :4], 3, 1); np.einsum("ij,kj", z, w); np.roll(z, 2)
    z.view(np.float64); x[:, :4].view(np.complex128); np.pad(z, 1); np.outer(z[0], x[0])
    """),
]
TRANSFORMS = [
    *each("np.fft.{}(z[:2, :4])", "fft ifft fft2 ifft2 fftn ifftn"),
    *each("np.fft.{}(z[:2])", "irfft hfft irfft2 irfftn"),
    *each("np.fft.{}(x[:2, :4])", "fft rfft ihfft rfft2 rfftn fftshift ifftshift"),
    *split("""
    np.fft.fft(z, 16, norm="ortho"); np.fft.ifft(z, 8, 0); np.fft.rfft(x, 16); np.fft.irfft(z, 4)
    """),
]
MATRICES = """
def square(tile):
    return tile[:, :3] + 2 * np.eye(3)[::-1]

def positive(tile):
    return tile @ tile.conj().T + np.eye(3)
"""
LINEAR_ALGEBRA = [
    *each("np.linalg.{}(square(x))", "inv det slogdet"),
    *each("np.linalg.{}(square(z))", "inv det slogdet"),
    *split("""
    np.linalg.solve(square(x), y); np.linalg.solve(square(z), y[:, 0])
    np.linalg.solve(t[..., :3] + 3 * np.eye(3), x[:, 0]); np.linalg.cholesky(positive(x))
    np.linalg.cholesky(positive(z), upper=True); np.linalg.matrix_power(x[:, :3], 3)
    np.linalg.matrix_power(square(u), -2); np.linalg.inv(square(nothing))
    np.linalg.cholesky(nothing[:, :3] + np.eye(3)); np.linalg.solve(square(disc), zeros)
    """),
]
OF_ARRAYS = [REAL_ARRAYS, COMPLEX_ARRAYS, TRANSFORMS, LINEAR_ALGEBRA]


@pytest.mark.parametrize("batch", [batch for family in OF_ARRAYS for batch in batches(family)])
def test_functions_of_arrays(batch, tmp_path):
    check_expressions(batch, tmp_path, helpers=MATRICES)


def test_slopes_that_finite_differences_would_miss():
    """Near 0, the slope of sinc is -pi^2 x / 3. At a whole number, that of modf is still 1."""

    @ct.kernel
    def delicate(x, y, out):
        ct.store(out, (0,), np.sinc(ct.load(x, (0,), (3,))) + np.modf(ct.load(y, (0,), (3,)))[0])

    x, y = torch.tensor([[1e-7, -1e-4, 3e-20], [-2, 0, 3]], device=DEVICE)
    found = gradients(delicate, x, y, Out(3, dtype=x.dtype), accumulate=False)
    torch.testing.assert_close(found, [-(np.pi**2) * x / 3, torch.ones_like(y)], rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_the_determinant_of_a_singular_matrix(dtype):
    """Its gradient is the matrix of cofactors, whichever pivots are zero."""

    @ct.kernel
    def determinants(a, out):
        ct.store(out, (ct.bid(0),), np.linalg.det(ct.load(a, (ct.bid(0), 0, 0), (3, 3, 3))))

    matrices = [
        [[1, 2, 3], [4, 5, 6], [7, 8, 9]],
        [[1, 2, 3], [2, 4, 6], [1, 0, 1]],
        [[0, 2, 3], [0, 5, 1], [0, 1, 4]],
        [[1, 2, 3], [2, 4, 1], [4, 8, 5]],
        [[0, 1, 0], [0, 0, 2], [0, 0, 0]],
        [[1, 1, 1], [1, 1, 1], [1, 1, 1]],
        [[0, 0, 0], [0, 0, 0], [0, 0, 0]],
        [[0, 0, 1], [3, 0, 0], [0, 2, 0]],
    ]
    a = torch.tensor(matrices, dtype=dtype, device=DEVICE) * (1j if dtype.is_complex else 1)
    in_full = not dtype.is_complex or is_sampled("det", share=0)
    gradcheck(determinants, a, Out(8, dtype=dtype), grid=(3,), in_full=in_full)


# These give integers, bools or dtypes, or take no floats.
WITHOUT_DERIVATIVES = """
    gcd lcm shape ndim size broadcast_shapes isnan isinf isfinite isposinf isneginf signbit
    iscomplexobj isrealobj iscomplex isreal argmax argmin all any count_nonzero zeros empty ones
    zeros_like empty_like ones_like arange eye identity tri indices argsort searchsorted digitize
    isin finfo iinfo result_type promote_types can_cast isdtype issubdtype fftfreq rfftfreq
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift bitwise_count logical_and
    logical_or logical_xor logical_not equal not_equal less less_equal greater greater_equal isclose
    allclose array_equal itemsize nbytes
"""


def spelling(function):
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"np.{owner.__name__}.{function.__name__}"
    module = getattr(function, "__module__", "numpy").replace("numpy", "np")
    return f"{module}.{function.__name__}".removeprefix("builtins.")


def test_every_function_is_checked_or_has_no_derivative():
    text = " ".join(sum([REAL_LANEWISE, COMPLEX_LANEWISE, *OF_ARRAYS], []))
    checked = {
        *re.findall(r"(?<![\w.])([\w.]+)\(", text),
        *re.findall(r"(?:\b[xt]|\])(\.\w+)", text),
    }
    members = [f".{name}" for name in (*registry.METHODS, *registry.ATTRIBUTES)]
    left = {*map(spelling, registry.FUNCTIONS), *members} - checked
    left = {name for name in left if set(name.split(".")).isdisjoint(WITHOUT_DERIVATIVES.split())}
    assert left == {"math.floor", "math.ceil", "math.trunc"}  # Unlike NumPy's, they give integers.
