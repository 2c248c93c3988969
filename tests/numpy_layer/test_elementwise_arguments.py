"""What the element-wise functions make of options, Python's numbers and dtypes that NumPy lacks."""

import math

import ml_dtypes
import numba
import numpy as np
import pytest
from against_numpy import assert_as_numpy, assert_refused, on_tiles

import numba_tile as ct

X = np.array([[-2.5, 0.1, 3], [100, 7, -0.0]], np.float32)
BYTES = X.astype(np.int8)


def test_dtype_chooses_the_loop():
    def calls(x, small):
        return (
            np.multiply(small, small, dtype=np.int32),
            np.add(x, 0.1, dtype=float),
            np.sqrt(small, dtype="float32"),
            np.add(x, x, dtype=np.int16, casting="unsafe"),
            np.clip(small, 1, 5, dtype=np.float16),
            np.add(np.add(1, 2, dtype=np.int16), small),
            np.negative(x, None, where=True, order="K"),
        )

    assert_as_numpy(calls, X, BYTES)


def test_a_function_of_python_numbers_gives_one():
    def calls(x):
        quotient, _ = np.divmod(7, 2)
        return x / np.sqrt(64), x[: np.minimum(1, 2), :quotient] * np.clip(np.round(2.6), 0, 2)

    expected = [X / 8, X[:1] * 2]
    for found, wanted in zip(on_tiles(calls, [X], expected), expected):
        np.testing.assert_array_equal(found, wanted)


def test_a_float_argument_is_weak_and_keeps_its_digits():
    @ct.kernel
    def kernel(halves, doubles, scale, count):
        ct.store(halves, (0,), np.multiply(ct.load(halves, (0,), (3,)), np.sqrt(scale)))
        time, total = 0.0, 0.0
        for _ in range(3):
            time += scale
            total += ct.sum(ct.load(halves, (0,), (3,)).astype(ct.float32))
        more = np.add(ct.float16(1), np.abs(total))
        ct.static_assert(more.dtype == ct.float32)
        results = (
            np.sqrt(scale),
            np.hypot(time, 1),
            np.clip(scale, 0, 1),
            np.where(count > 0, scale, 2),
            math.sqrt(count),
            math.ceil(count / 2),
        )
        for i in ct.static_iter(range(6)):
            ct.store(doubles, (i,), ct.float64(results[i]))

    halves, doubles, count = np.ones(3, np.float16), np.zeros(6), 2**24 + 1
    kernel[1](halves, doubles, 0.1, count)
    np.testing.assert_array_equal(halves, np.float16(0.1**0.5))
    expected = [0.1**0.5, 1.09**0.5, 0.1, 0.1, count**0.5, 2**23 + 1]
    np.testing.assert_allclose(doubles, expected, 1e-15)


def test_bfloat16_behaves_as_float16():
    def calls(x, small):
        brain = x.astype(ct.bfloat16)
        results = (
            np.add(brain, small),
            np.sqrt(np.abs(brain)),
            np.nextafter(brain, np.inf),
            np.ldexp(brain, 100),
            np.negative(x, dtype=ct.bfloat16),
            np.maximum(small, np.finfo(brain.dtype).max),
        )
        return (*results, np.add(brain, x.astype(ct.float16)))

    brain = X.astype(ml_dtypes.bfloat16)
    wide = brain.astype(np.float32)
    narrow = [wide + BYTES, np.sqrt(np.abs(wide)), np.nextafter(brain, brain.dtype.type(np.inf))]
    narrow += [np.ldexp(wide, 100), -wide, np.full(X.shape, ml_dtypes.finfo(brain.dtype).max)]
    expected = [*(np.asarray(each).astype(brain.dtype) for each in narrow), wide + X.astype("e")]
    for found, wanted in zip(on_tiles(calls, [X, BYTES], expected), expected):
        np.testing.assert_array_equal(found, wanted)


def test_integers_where_numpy_has_no_answer():
    def calls(x):
        return np.power(x, np.negative(np.abs(x))), np.reciprocal(x), np.clip(x, -999, 999)

    x = np.array([-2, -1, 0, 1, 5], np.int8)
    found = on_tiles(calls, [x], [x, x, x])
    np.testing.assert_array_equal(found, [[0, -1, 1, 1, 0], [0, -1, 0, 1, 0], x])


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: np.exp(x, out=x), "changed in place"),
        (lambda x: np.add(x, x, x), "changed in place"),
        (lambda x: np.clip(x, 0, 1, x), "changed in place"),
        (lambda x: np.nan_to_num(x, copy=False), "changed in place"),
        (lambda x: np.exp(x, where=x > 0), r"np\.where\(mask"),
        (lambda x: np.exp(x, signature="f->f"), "use dtype="),
        (lambda x: np.add(x, x, dtype=np.int32), "Cannot cast"),
        (lambda x: np.where(x), "three arguments"),
        (lambda x: np.bitwise_and(x, 1), "not supported for the input types"),
        (lambda x: np.negative(x > 0), "boolean negative"),
        (lambda x: np.add(x.astype(ct.uint8), 256), "out of range"),
        (lambda x: np.power(x.astype(ct.int32), -1), "negative power"),
        (lambda x: np.exp(x.astype(ct.float8_e5m2)), "no arithmetic"),
        (lambda x: np.round(x, ct.bid(0)), "not constant"),
        (lambda x: np.finfo(np.int32), "np.iinfo"),
        (lambda x: np.isdtype(x.dtype, "real"), "isdtype"),
        (lambda x: math.ldexp(x, x), "an integer"),
        (lambda x: math.exp(x, x), "too many"),
    ],
)
def test_refusals(function, message):
    assert_refused(function, message, X)


def numpy_spelling(x, i):
    scaled = np.divide(np.exp(np.subtract(x, 1)), np.sqrt(np.abs(x))) / np.sqrt(64)
    return np.where(np.greater(np.maximum(i, 2), 3), np.power(scaled, 2), math.tanh(np.fmax(x, 0)))


def tile_spelling(x, i):
    scaled = ct.exp(x - 1) / ct.sqrt(abs(x)) / 8
    return ct.where(ct.maximum(i, 2) > 3, scaled**2, ct.tanh(ct.maximum(x, 0)))


@pytest.mark.usefixtures("compiler")
def test_the_numpy_spelling_gives_the_same_program():
    def program(function):
        @ct.kernel
        def kernel(x):
            ct.store(x, (0,), function(ct.load(x, (0,), (8,)), ct.arange(8, dtype=ct.int32)))

        return kernel.compile(X[0], target="sm_90").tile_ir

    assert program(numpy_spelling) == program(tile_spelling)


def test_code_for_the_cpu_keeps_numba_s_own_functions():
    def function(x):
        return round(x) + math.floor(x) + math.erf(x) + np.exp(x) + np.finfo(np.float32).eps

    assert_as_numpy(lambda x: np.abs(x), X)  # Ours are now registered.
    assert numba.njit(function)(2.5) == pytest.approx(function(2.5))
