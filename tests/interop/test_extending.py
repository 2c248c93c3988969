"""Numba's own ways to extend work on tiles: njit, vectorize, overloads and intrinsics."""

import numba
import numpy as np
import pytest
from numba import types
from numba.extending import (
    intrinsic,
    overload,
    overload_attribute,
    overload_method,
    register_jitable,
)

import numba_tile as ct
from numba_tile.extending import TileType, traced

X = np.arange(1, 25, dtype=np.float32).reshape(4, 6)


def applied(function, x=X, dtype=None):
    """`function` of `x` as one tile. The result must have `x`'s shape and `dtype`."""

    @ct.kernel
    def kernel(x, out, SHAPE: ct.Constant[tuple], ORIGIN: ct.Constant[tuple]):
        result = ct.broadcast_to(function(ct.load(x, ORIGIN, SHAPE)), SHAPE)
        ct.static_assert(result.dtype == out.dtype, result.dtype)
        ct.store(out, ORIGIN, result)

    out = np.zeros(x.shape, dtype or x.dtype)
    kernel[1](x, out, x.shape, (0,) * x.ndim)
    return out


def assert_refused(function, message, x=X):
    with pytest.raises(ct.TileError, match=message) as caught:
        applied(function, x)
    assert function.__code__.co_firstlineno in [it.line for it in caught.value.location.frames]


@numba.njit
def affine(x, scale=2, shift=0.5):
    return x * scale + shift


@numba.njit
def collatz_steps(n):
    steps = 0
    while n != 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return steps


@register_jitable
def harmonic(n):
    total = 0  # Numba makes this a float, and tile code could not.
    for i in range(1, n + 1):
        total += 1 / i
    return total


def test_a_jitted_function_is_inlined_for_a_tile_and_still_runs_on_the_cpu():
    np.testing.assert_array_equal(applied(lambda x: affine(x, shift=3)), affine(X, shift=3))


def test_a_jitted_function_of_scalars_is_compiled_by_numba():
    x = np.array([27, 6], np.int32)
    assert applied(lambda x: collatz_steps(x[0]), x, np.int64).tolist() == [111, 111]
    assert applied(lambda x: affine(x[1], shift=1), x, np.int64).tolist() == [13, 13]


@pytest.mark.parametrize("function, dtype", [(collatz_steps, np.int64), (harmonic, np.float64)])
def test_map_takes_jitted_and_jitable_functions(function, dtype):
    x = np.arange(1, 13, dtype=np.int32)
    expected = [function(int(n)) for n in x]
    np.testing.assert_allclose(applied(lambda x: ct.map(function, x), x, dtype), expected)


def test_a_jitable_function_of_scalars_is_tile_code_if_it_can_be():
    double, x = register_jitable(lambda n: 2 * n), np.array([4, 1], np.int32)
    assert applied(lambda x: ct.full((double(1),), double(x[0]), x.dtype), x).tolist() == [8, 8]
    np.testing.assert_allclose(applied(lambda x: harmonic(x[0]), x, np.float64), harmonic(4))


def test_a_declared_signature_decides_the_dtypes():
    halve = numba.njit("float32(float32)")(lambda x: x * 0.5)
    x = np.array([3, 1], np.int32)
    assert applied(lambda x: halve(x[0]), x, np.float32).tolist() == [1.5, 1.5]


def test_a_jitted_function_can_loop_over_a_tile_and_return_from_the_loop():
    @numba.njit
    def first_above(x, limit):
        for i in numba.prange(len(x)):
            if x[i] > limit:
                return i
        return -1

    x = np.array([1, 5, 9, 2, 11], np.int32)
    for limit in (0, 6, 20):
        found = applied(lambda x: first_above(x, limit), x)
        assert found[0] == first_above(x, limit)


@numba.njit
def sum_of_squares(x):
    total = 0
    for element in x:
        total += element * element
    return total


@numba.njit
def longest_rise(x):
    best = rise = 0
    for i in range(1, len(x)):
        rise = rise + x[i] - x[i - 1] if x[i] > x[i - 1] else 0
        if rise > best:
            best = rise
    if best > 100:
        return 100
    return best


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("function", [sum_of_squares, longest_rise])
def test_a_scalar_of_a_jitted_function_widens_as_in_numba(function, dtype):
    x = np.array([3, 1.5, 2, 7.25, 4, 5], dtype)
    assert applied(lambda x: function(x), x)[0] == function(x)


def test_a_scalar_of_a_jitted_function_can_become_a_tile():
    np.testing.assert_array_equal(applied(lambda x: sum_of_squares(x))[0], (X * X).sum(0))
    assert_refused(lambda x: plain_sum(x), "depends on path")


def plain_sum(x):
    total = 0
    for row in x:
        total += row
    return total


def test_a_change_to_an_argument_in_place_is_refused():
    @numba.njit
    def centre(x):
        rest = x[1:]
        rest -= 1
        return x

    @numba.njit
    def centre_a_copy(x):
        x = x * 1
        x -= 1
        return x

    assert_refused(lambda x: centre(x), "(?s)in place.*rest = rest - 1")
    np.testing.assert_array_equal(applied(lambda x: centre_a_copy(x)), X - 1)


@pytest.mark.parametrize("signatures", [[], [["int32(int32, int32)", "float32(float32, float32)"]]])
def test_a_vectorised_function_broadcasts(signatures):
    def distance(x, y):
        return x - y if x > y else y - x

    vectorised = numba.vectorize(*signatures)(distance) if signatures else numba.vectorize(distance)
    np.testing.assert_array_equal(applied(lambda x: vectorised(x, x[2])), vectorised(X, X[2]))


def test_a_vectorised_function_keeps_to_its_signatures():
    twice = numba.vectorize(["int32(int32)"])(lambda x: 2 * x)
    x = np.arange(5, dtype=np.int16)
    np.testing.assert_array_equal(applied(lambda x: twice(x), x, np.int32), twice(x))
    assert_refused(lambda x: twice(x), "No signature of")


def test_an_intrinsic_works_on_elements():
    @intrinsic
    def count_bits(context, x):
        return x(x), lambda context, builder, signature, args: builder.ctpop(args[0])

    x = np.arange(12, dtype=np.int32)
    np.testing.assert_array_equal(applied(lambda x: ct.map(count_bits, x), x), np.bitwise_count(x))


def test_an_overload_sees_the_tile_s_type():
    def described(x, extra): ...

    @overload(described)
    def for_tiles(x, extra):
        if isinstance(x, TileType) and isinstance(extra, types.Number):
            number, dtype = x.shape[0] * 100 + x.shape[1] * 10 + x.ndim, x.dtype
            assert dtype == types.float32
            return lambda x, extra: ct.full((1,), number, dtype) + extra

    assert applied(lambda x: described(x, x[0, 0]))[0, 0] == 463
    assert_refused(lambda x: described(x, x), r"accepts \(Tile\(float32, \(4, 6\)\), Tile")


def test_an_overload_that_knows_only_scalars_sees_the_elements_as_before():
    def step(x): ...

    @overload(step)
    def by_kind(x):
        if isinstance(x, types.Float):
            return lambda x: x * 2
        return lambda x: x + 1

    np.testing.assert_array_equal(applied(lambda x: step(x)), X * 2)


def test_an_overload_with_an_else_for_scalars_still_gets_tiles():
    def rank(x): ...

    @overload(rank)
    def by_kind(x):
        ndim = x.ndim if isinstance(x, TileType) else 0
        return lambda x: x * ndim

    np.testing.assert_array_equal(applied(lambda x: rank(x)), X * 2)


@overload_method(TileType, "shifted_by")
def shifted_by(x, amount=1):
    return lambda x, amount=1: x + amount


@overload_attribute(TileType, "last_row")
def last_row(x):
    if x.ndim == 2:
        return lambda x: x[-1]


def test_a_library_can_add_methods_and_attributes():
    found = applied(lambda x: x.shifted_by().shifted_by(amount=x.last_row))
    np.testing.assert_array_equal(found, X + 1 + X[-1])
    assert_refused(lambda x: x[0].last_row, r"No @overload of last_row\(\) accepts")
    assert_refused(lambda x: x.no_such_thing, "No attribute 'no_such_thing'")


def test_a_traced_function_runs_as_python():
    @traced
    def polynomial(x, *roots):
        total = 0
        for coefficient in np.poly(list(roots)).tolist():
            total = total * x + coefficient
        return total

    np.testing.assert_array_equal(applied(lambda x: polynomial(x, 1, 2)), (X - 1) * (X - 2))


def test_a_library_can_add_one_of_numpy_s_functions_for_tiles_alone():
    overload(np.polyval, target="tile")(lambda p, x: lambda p, x: p[0] * x + p[1])
    np.testing.assert_array_equal(applied(lambda x: np.polyval([2, 3], x)), 2 * X + 3)
    assert_refused(lambda x: np.polyfit(x, x, 1), r"(?s)polyfit\(\) is not supported.*extending")


def test_map_refuses_a_function_that_numba_was_not_told_of():
    assert_refused(lambda x: ct.map(applied, x), "under @cuda.jit")


def test_a_jitable_function_or_an_overload_rebinds_the_name_that_it_updates():
    @register_jitable
    def halved(x):
        x *= 0.5
        return x

    x = np.arange(4, dtype=np.int32)
    np.testing.assert_array_equal(applied(lambda x: halved(x) + x, x, np.float32), 1.5 * x)


def test_an_overload_for_scalars_may_capture_a_helper():
    def half(x): ...

    @overload(half)
    def by_kind(x):
        def scaled(x):
            return x * 0.5

        return (lambda x: x // 2) if isinstance(x, types.Integer) else lambda x: scaled(x)

    assert applied(lambda x: half(x), np.arange(4, dtype=np.int32)).tolist() == [0, 0, 1, 1]


def test_thread_code_does_not_see_an_overload_for_tiles():
    def step(x): ...

    overload(step, target="tile")(lambda x: lambda x: x + 100)
    overload(step)(lambda x: lambda x: x + x)
    np.testing.assert_array_equal(applied(lambda x: ct.map(step, x) + step(x)), 3 * X + 100)


def test_an_overloaded_function_takes_a_list_as_a_tuple():
    def second(items): ...

    overload(second)(lambda items: lambda items: items[1])
    np.testing.assert_array_equal(applied(lambda x: second([x, -x])), -X)


def test_an_integer_is_not_widened_to_a_float_that_can_t_hold_it():
    @numba.njit
    def chosen(x):
        return x[0, 0] if x[0, 0] < 0 else 2**24 + 1

    assert_refused(lambda x: chosen(x), "can't hold it exactly")
