"""Complex values with the rest of the package: constants, printing, Numba, tools and refusals."""

import math
import re

import numba
import numpy as np
import pytest
import torch
from against_numpy import assert_as_numpy, assert_refused, on_tiles
from numba import cuda
from support import DEVICE

import numba_tile as ct

Z = np.array([[1 + 2j, 3 - 1j], [0.5j, -2]], np.complex64)
ROOT = np.complex64(0.6 + 0.8j)


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda z: z < z, r"less\(\) is not supported for complex"),
        (lambda z: z // 2, r"floordiv\(\) is not supported for complex"),
        (lambda z: z & z, "not supported for complex"),
        (lambda z: ct.max(z), r"max\(\) is not supported for complex"),
        (lambda z: np.sort(z), r"sort\(\) is not supported for complex"),
        (lambda z: np.floor(z), r"floor\(\) is not supported for complex"),
        (lambda z: z.astype(ct.float32), "lose the imaginary part"),
        (lambda z: np.sum(z, dtype=float), "lose the imaginary part"),
        (lambda z: float(z[0, 0]), "not supported for complex"),
        (lambda z: ct.bitcast(z, ct.int64), "not supported for complex"),
        (lambda z: ct.exp(z, rounding_mode=ct.RoundingMode.APPROX), "`rounding_mode` is not"),
        (lambda z: ct.cat((z, z.real), 0), "same dtype"),
        (lambda z: ct.mma(z, z, z.real), "can't hold a product"),
        (lambda z: z.real[z[0, 0]], "can't be complex"),
        (lambda z: ct.map(magnitude, z), r"map\(\) is not supported for complex"),
        (lambda z: z * (1j / 0), "of the constants"),
    ],
)
def test_what_has_no_meaning_is_refused_at_its_line(function, message):
    assert_refused(function, message, Z)


def test_a_store_never_narrows_or_drops_a_part():
    @ct.kernel
    def copy(x, out):
        ct.store(out, (0, 0), ct.load(x, (0, 0), (2, 2)))

    with pytest.raises(ct.TileTypeError, match="can't take a complex value"):
        copy[1](Z, np.zeros((2, 2)))
    with pytest.raises(ct.TileTypeError, match="cannot implicitly cast float64 to complex64"):
        copy[1](np.zeros((2, 2)), Z.copy())


def test_constants_and_captured_numbers():
    def function(z, wide):
        return z * ROOT, z + (2 + 1j) ** 2 / 4j, wide * (0.1 + 0.2j), z * (1j).conjugate(), z * 0j

    assert_as_numpy(function, Z, Z.astype(complex), ulps=2)


def test_python_s_statements_and_a_captured_table():
    roots = np.exp(2j * np.pi * np.arange(4) / 4)

    def function(z, k):
        total = z[0] * 0
        for row in z:
            if row[0] and row[1] != -2:
                total = total + row
        return total, roots[k] * z, ct.static_eval(1j**2) * z if 1j in (2, 1j) else z

    found = on_tiles(function, [Z, np.array([3, 1])], [Z[0], roots[:2] * Z, Z])
    for tile, wanted in zip(found, [Z[0], roots[[3, 1]] * Z, -Z]):
        np.testing.assert_allclose(tile, wanted)


def test_a_python_complex_argument_keeps_its_digits():
    @ct.kernel
    def kernel(out, c, x):
        results = c, c * c, np.exp(c), 1 / c, ct.exp(1j * x), complex(x, 1), c if x > 0 else 1j
        ct.store(out, 0, ct.astile(results, dtype=ct.complex128))

    out, c, x = np.zeros(7, complex), 0.1 + 0.7j, 0.3
    kernel[1](out, c, x)
    expected = [c, c * c, np.exp(c), 1 / c, np.exp(1j * x), x + 1j, c]
    np.testing.assert_allclose(out, expected, rtol=1e-15)


def test_printing(printed):
    @ct.kernel
    def kernel(x):
        z = ct.load(x, (0, 0), (2, 2))
        print(z[0, 1], 2j, f"{z[0, 0]:.1f}", f"{z[0]:.0f}")

    expected = "3.000000-1.000000j 0.000000+2.000000j 1.0+2.0j complex([1, 3], [2, -1])\n"
    assert printed(kernel, torch.from_numpy(Z).to(DEVICE)) == expected


@numba.njit
def normalised(z):
    return z * np.conj(z) / (np.abs(z) + 1j)


@cuda.jit(device=True)
def magnitude(real, imag):
    return math.hypot(real, imag)


def test_numba_s_functions():
    def function(z):
        return normalised(z), normalised(z[0, 0]), ct.map(magnitude, z.real, z.imag)

    expected = [(Z * Z.conj() / (abs(Z) + 1j)), np.array(5 / (5**0.5 + 1j), "F"), abs(Z)]
    for found, wanted in zip(on_tiles(function, [Z], expected), expected):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


@ct.kernel
def scale(x, out, factor, TILE: ct.Constant[int]):
    ct.store(out, (ct.bid(0),), ct.load(x, (ct.bid(0),), (TILE,)) * factor)


def test_a_real_factor_costs_two_multiplications(compiler):
    compiled = scale.compile(Z[0], Z[0].copy(), 2.0, 2, target="sm_90")
    assert len(re.findall(r"= (mul|add|sub)\(", compiled.tile_ir)) == 2
    assert "ct.store" in str(scale.explain(Z[0], Z[0].copy(), 2j, 2, target="sm_90"))


def test_autotune_leaves_an_updated_array_updated_once():
    tuned, x = ct.autotune(TILE=(4, 8))(scale), np.arange(8) * (1 + 2j)
    expected = x * 1j
    tuned[lambda config: (8 // config["TILE"],)](x, x, 1j)
    np.testing.assert_array_equal(x, expected)
    assert list(tuned.results) == ["x=complex128[8], out=complex128[8]"]


@pytest.mark.parametrize("args", [(Z, Z, 2.0, 2), (Z.real, Z.real, 2j, 2), (Z.real, Z.real, 2, 2j)])
def test_export_refuses_complex_arguments(args):
    convention = ct.compilation.CallingConvention.cutile_python_v2()
    with pytest.raises(ct.TileTypeError, match="can't take complex arguments"):
        ct.compilation.KernelSignature.from_kernel_args(scale, args, convention)
