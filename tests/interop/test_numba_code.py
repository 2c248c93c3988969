"""A function that was written for Numba means on a tile what it does on an array, or is refused."""

import math

import numba
import numpy as np
import pytest
from numba import types
from numba.extending import overload

import numba_tile as ct

X = np.array([[0.5, -1.25, 3, 2], [4, 0.75, -2, 1], [1.5, 6, -0.5, 8]], np.float32)


def on_a_tile(function, x, size=1):
    @ct.kernel
    def kernel(x, out, SHAPE: ct.Constant[tuple]):
        result = ct.astype(function(ct.load(x, (0,) * len(SHAPE), SHAPE)), out.dtype)
        ct.store(out, (0,), ct.reshape(result, (-1,)))

    out = np.zeros(size)
    kernel[1](x, out, x.shape)
    return out


def assert_as_on_an_array(function, x=X):
    expected = np.ravel(function(x.copy()))
    np.testing.assert_allclose(on_a_tile(function, x, expected.size), expected, rtol=1e-5)


def loops(x):
    total = 0
    for i, (a, b) in enumerate(zip(x[0], x[1, 1:]), 2):
        total += i * a * b
    for i, element in zip(range(9, 2, -3), reversed(x[2])):
        total = total * 2 + i * element
    for i, j in enumerate(reversed(range(1, 8, 3))):
        total += i * j
    return total


def tuples(x):
    total, weights = x[0] * 0, (0.5, 2.0, 3.0)
    for weight in weights:
        total = total * x[1] + weight
    for i, j in ((0, 1), (2, 3)):
        total += x[i, j] * weights[i - 1]
    first, second, third = x
    return total + first * second - third


def operands_of_or(x):
    zero = x[0, 0] - 0.5
    return x * (zero or 3) + (x[0, 1] and x[0, 2]) + (0 or zero or 7) + (zero and 5)


def builtins(x):
    kinds = isinstance(x, np.ndarray) + 2 * isinstance(x[0, 0], (int, np.float32))
    kinds += 4 * isinstance(x, float) + 8 * (x.dtype.kind == "f") + 16 * (x.dtype == "float32")
    found = (1 if 6 in x else 0) + (2 if 7 in x else 0)
    return max(x[0]) * min(x[1]) + kinds + 32 * found + x.dtype.type(0.5)


def checks(x):
    assert x.ndim == 2
    assert x[0, 0] > 0, "positive"
    for element in x[0]:
        if element > 100:
            raise ValueError("too large")
    if x[0, 0] < 1:
        y = x * 2
    else:
        raise ValueError("not small")
    return y


def harmless_changes(x, copy=True):
    if copy:
        x = x.copy()
    corner = x[0, 0]
    x -= corner
    picked = x[np.arange(2)]
    picked += 1
    y = x + 1
    for _ in range(2):
        previous = y
        y = y * 2
        y += previous
    y += np.arange(4) / 4
    return x + y * y.itemsize + corner + picked[0]


def first_negative(x):
    for i, element in enumerate(x):
        if element < 0:
            return i, element
    return -1, 0


@pytest.mark.parametrize(
    "function", [loops, tuples, operands_of_or, builtins, checks, harmless_changes]
)
def test_it_gives_what_python_does(function):
    expected = np.ravel(function(X.copy()))
    found = on_a_tile(numba.njit(function), X, expected.size)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_the_items_of_a_tuple_widen():
    search = numba.njit(first_negative)
    assert_as_on_an_array(lambda x: search(x[1])[1] + search(abs(x[1]))[0])


def test_a_scalar_is_wide_on_a_path_that_did_not_widen_it():
    @numba.njit
    def early(x):
        if x[0, 0] > 0:
            return 0
        return x[0, 1]

    @numba.njit
    def large(x):
        total = chosen = 0
        for element in x[0]:
            if element > 100:
                total += element
        if x[0, 0] > 100:
            chosen = x[0, 0]
        either = x[0, 0] if x[0, 0] > 100 else 0
        n = 100_000  # Its square does not fit in an int32.
        return (total + n) * n + (chosen + n) * n + (either + n) * n + (early(x) + n) * n

    assert_as_on_an_array(large)


def test_a_loop_can_go_over_an_array():
    @numba.njit
    def moment(x):
        total = 0
        for row in x:
            for i, (a, b) in enumerate(zip(row, reversed(row[1:]))):
                total += i * a * b
        return total

    @ct.kernel
    def kernel(x, out):
        out[0] = moment(x)

    kernel[1](X, out := np.zeros(1, np.float32))
    assert out[0] == moment.py_func(X)


def another_name(x):
    y = x * 2
    z = y
    y += 1
    return z


def a_row_of_a_copy(x):
    y = x.copy()
    for _, row in enumerate(y):
        row -= row.mean()
    return y


def a_row_of_the_argument(x):
    row = x[0]
    row += 1


def a_view_by_a_function(x):
    flat = np.ravel(x)
    flat *= 2


def on_the_next_iteration(x):
    old, new = x * 0, x * 1
    for _ in range(3):
        new += 1
        x = new - old
        old = new
    return x


@pytest.mark.parametrize(
    "function, line",
    [
        (another_name, 3),
        (a_row_of_a_copy, 3),
        (a_row_of_the_argument, 2),
        (a_view_by_a_function, 2),
        (on_the_next_iteration, 3),
    ],
)
def test_a_change_that_another_name_would_show_is_refused(function, line):
    with pytest.raises(ct.TileTypeError, match="in place") as caught:
        on_a_tile(numba.njit(function), X)
    assert caught.value.location.line == function.__code__.co_firstlineno + line


def test_a_check_that_must_fail_does_so_when_it_is_compiled():
    with pytest.raises(ct.TileValueError, match=r"x\.ndim == 2"):
        on_a_tile(numba.njit(checks), X[0])


def test_declared_dtypes_convert_scalars():
    @numba.njit("int64(float32[:, :], int64)", locals={"whole": numba.int32})
    def scaled(x, n):
        whole = x[0, 1] * 3
        return whole * n * 1.25

    assert_as_on_an_array(lambda x: scaled(x, 2.75))


def test_a_function_of_scalars_may_give_a_size_or_a_tile_or_default_to_none():
    half = numba.njit(lambda n: n // 2)
    ramp = numba.njit(lambda n, top: np.arange(n) * top)
    weighted = numba.njit(lambda a, weight=None: a if weight is None else a * weight)
    assert_as_on_an_array(lambda x: x[0, : half(4)] * ramp(2, x[1, 0]) + weighted(x[0, 1]))


def test_thread_code_may_use_numpy_s_functions_of_scalars():
    @numba.vectorize
    def formula(x):
        size = np.abs(x)
        smooth = np.exp(x) + np.exp2(x) + np.expm1(x) + np.log1p(size) + np.sqrt(size) + np.cbrt(x)
        whole = np.floor(x) + 2 * np.ceil(x) + 4 * np.trunc(x) + 8 * np.rint(x) + np.sign(x)
        exact = np.power(np.square(x), 2) + np.remainder(x, 3) + np.floor_divide(x, 3)
        return np.add(smooth, whole) + np.subtract(exact, np.negative(x)) + np.isfinite(x)

    assert_as_on_an_array(formula)
    assert_as_on_an_array(formula, np.arange(-4, 5, dtype=np.int32))


def test_an_overload_for_arrays_is_used_only_if_none_takes_the_elements():
    def total(x):
        return x.sum()

    def doubled(x):
        return 2 * x

    @overload(total)
    def only_arrays(x):
        return (lambda x: x.sum()) if isinstance(x, types.Array) else None

    @overload(doubled)
    def arrays_or_scalars(x):
        def by_a_loop(x):
            result = np.empty_like(x)
            for i in range(len(x)):
                result[i] = 2 * x[i]
            return result

        return by_a_loop if isinstance(x, types.Array) else lambda x: 2 * x

    assert_as_on_an_array(lambda x: total(doubled(x)))


def test_isclose_compares_each_element():
    x = np.array([1, 1.05, 1.2, np.inf, np.nan, 0])
    found = on_a_tile(lambda x: math.isclose(x[:, None], x, rel_tol=0.1), x, 36)
    assert found.tolist() == [math.isclose(a, b, rel_tol=0.1) for a in x for b in x]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_fix_and_spacing(dtype):
    x = np.array([0, -0.0, 1, -1, 2.5, -2.5, np.inf, np.nan], dtype)
    with np.errstate(invalid="ignore"):
        assert_as_on_an_array(lambda x: np.stack([np.fix(x), np.spacing(x)]), x)


def test_a_view_or_a_tile_in_the_wrong_place_gets_advice():
    @ct.kernel
    def add_to_a_view(x):
        x[:2] += ct.ones((2,))

    @ct.kernel
    def assert_of_a_tile(x):
        first = x[0]
        ct.static_assert(np.isfinite(first))

    for kernel, advice in [(add_to_a_view, r"ct\.load"), (assert_of_a_tile, "plain Python")]:
        with pytest.raises(ct.TileError, match=advice):
            kernel[1](np.ones(4, np.float32))


def test_a_reduction_by_a_vectorised_function_gets_advice():
    larger = numba.vectorize(lambda a, b: a if a > b else b)
    with pytest.raises(ct.TileTypeError, match=r"ct\.reduce"):
        on_a_tile(lambda x: larger.reduce(x), X, 4)
