"""Each element-wise function gives NumPy's values and dtypes, and each of `math`'s gives Python's.

One kernel makes every call that NumPy accepts for the operands, since compiling is the cost.
"""

import functools
import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import numba_tile as ct
from numba_tile.frontend.overloads import templates_of
from numba_tile.numpy_overloads import registry

# CUDA documents errors of up to 4 units for these functions, and so does NumPy for its own.
LIBRARY_ULPS = 8
SEEDED = settings(
    max_examples=4,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


class Case(NamedTuple):
    function: Any
    call: Any  # of `x` and `y`
    ulps: int = 0
    near_zero: bool = False  # Terms of about 1 cancel, so the error is relative to 1.
    orders_zeros: bool = False  # NumPy may take either of 0.0 and -0.0.
    reference: Any = None  # what gives the expected result, if `call` does not on all operands


def of_operands(function, count):
    return (lambda x, y: function(x)) if count == 1 else (lambda x, y: function(x, y))


def ufuncs(names, **options):
    functions = [getattr(np, name) for name in names.split()]
    return [Case(each, of_operands(each, each.nin), **options) for each in functions]


def power_of_magnitude(x, y):
    """NumPy raises for a negative power of an integer."""
    return np.pow(x, np.maximum(y, 0))


def reciprocal_of_nonzero(x, y):
    """NumPy leaves an integer's to the CPU, for zero."""
    return np.reciprocal(np.where(np.equal(x, 0), True, x))


def sinc(x, y):
    """NumPy 2.0 gives NaN for a float16 zero."""
    return np.where(x == 0, 1, np.sinc(x))


NUMPY = [
    *ufuncs("add subtract multiply divide floor_divide remainder divmod fmod gcd lcm"),
    *ufuncs("negative positive conj abs fabs square sign heaviside sqrt"),
    *ufuncs("maximum minimum fmax fmin nextafter", orders_zeros=True),
    *ufuncs("floor ceil trunc rint modf frexp ldexp copysign spacing"),
    *ufuncs("isnan isinf isfinite signbit"),
    *ufuncs("equal not_equal less less_equal greater greater_equal"),
    *ufuncs("logical_and logical_or logical_xor logical_not"),
    *ufuncs("bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_count"),
    *ufuncs("bitwise_left_shift bitwise_right_shift"),
    *ufuncs("deg2rad rad2deg radians degrees", ulps=2),
    *ufuncs("exp exp2 expm1 log log2 log10 log1p cbrt hypot pow float_power", ulps=LIBRARY_ULPS),
    *ufuncs("sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh", ulps=LIBRARY_ULPS),
    *ufuncs("logaddexp logaddexp2", ulps=LIBRARY_ULPS, near_zero=True),
    Case(np.pow, power_of_magnitude, LIBRARY_ULPS),
    Case(np.pow, lambda x, y: np.pow(x, 3), LIBRARY_ULPS),
    Case(np.reciprocal, reciprocal_of_nonzero),
    Case(np.sinc, lambda x, y: np.sinc(x), LIBRARY_ULPS, near_zero=True, reference=sinc),
    Case(np.fix, lambda x, y: np.fix(x), reference=lambda x, y: np.trunc(x)),
    Case(np.isposinf, lambda x, y: np.isposinf(x)),
    Case(np.isneginf, lambda x, y: np.isneginf(x)),
    Case(np.isclose, lambda x, y: np.isclose(x, y)),
    Case(np.isclose, lambda x, y: np.isclose(x, y, 0.25, atol=0.5, equal_nan=True)),
    Case(np.where, lambda x, y: np.where(x, x, y)),
    Case(np.clip, lambda x, y: np.clip(x, y, 3), orders_zeros=True),
    Case("clip", lambda x, y: np.positive(x).clip(max=y), orders_zeros=True),
    Case(np.round, lambda x, y: np.round(x)),
    Case(np.around, lambda x, y: np.around(x, 2)),
    Case("round", lambda x, y: np.clip(x, -115, 115).round(decimals=-1)),
    Case(np.nan_to_num, lambda x, y: np.nan_to_num(x)),
    Case(np.nan_to_num, lambda x, y: np.nan_to_num(x, nan=2, posinf=3.5, neginf=-1)),
    Case(np.astype, lambda x, y: np.astype(x, np.float32)),
]


def in_python(function, dtype=None):
    """Python's function of each element, rounded to the operands' dtype."""

    def of_element(number):
        try:
            return function(number)
        except ValueError:  # a pole
            at_zero = math.copysign(math.inf, number) if number == 0 else math.nan
            return math.inf if function is math.lgamma else at_zero
        except OverflowError:
            return math.copysign(math.inf, 1 if function is math.lgamma else number)

    def reference(x, y):
        return np.vectorize(of_element, "d")(x).astype(dtype or x.dtype)

    return reference


def like_numpy(names, **options):
    """NumPy gives C's NaNs and infinities, as a kernel does, where Python would raise."""
    return [
        case._replace(function=ours, call=of_operands(ours, case.function.nin), reference=case.call)
        for name, case in zip(names.split(), ufuncs(names, **options))
        for ours in [getattr(math, name)]
    ]


def only_in_python(names, ulps, **options):
    functions = [getattr(math, name) for name in names.split()]
    return [
        Case(each, of_operands(each, 1), ulps, reference=in_python(each), **options)
        for each in functions
    ]


def bounded(x):
    return np.clip(np.nan_to_num(x), -6e4, 6e4)


def to_integer(function):
    return Case(
        function,
        lambda x, y: function(bounded(x)),
        reference=lambda x, y: in_python(function, np.int64)(bounded(x), y),
    )


def whole(x):
    return bounded(x).astype(np.int32)


def widened(x):
    return x.astype(np.promote_types(x.dtype, np.float32))


MATH = [
    Case(
        math.isclose,
        lambda x, y: math.isclose(x, y, rel_tol=0.5),
        reference=np.vectorize(lambda x, y: math.isclose(x, y, rel_tol=0.5)),
    ),
    *like_numpy("sqrt fabs isnan isinf isfinite modf frexp copysign fmod"),
    *like_numpy("nextafter", orders_zeros=True),
    *like_numpy("degrees radians", ulps=2),
    *like_numpy("exp exp2 expm1 log log2 log10 log1p cbrt hypot pow", ulps=LIBRARY_ULPS),
    *like_numpy("sin cos tan asin acos atan atan2", ulps=LIBRARY_ULPS),
    *like_numpy("sinh cosh tanh asinh acosh atanh", ulps=LIBRARY_ULPS),
    *only_in_python("erf erfc", LIBRARY_ULPS),
    # CUDA documents 10 units for these, and Python's own are no better.
    *only_in_python("gamma", 20),
    *only_in_python("lgamma", 20, near_zero=True),
    *map(to_integer, (math.floor, math.ceil, math.trunc, round)),
    Case(
        round,
        lambda x, y: round(x, 1),
        reference=lambda x, y: np.round(widened(x), 1).astype(x.dtype),
    ),
    Case(
        math.log,
        lambda x, y: math.log(x, 3),
        LIBRARY_ULPS,
        reference=lambda x, y: (np.log(x.astype(float)) / np.log(3)).astype(x.dtype),
    ),
    Case(
        math.hypot,
        lambda x, y: math.hypot(x, y, 2),
        LIBRARY_ULPS,
        reference=lambda x, y: np.hypot(np.hypot(widened(x), y), 2).astype(x.dtype),
    ),
    Case(
        math.ldexp,
        lambda x, y: math.ldexp(x, whole(y)),
        reference=lambda x, y: np.ldexp(x, whole(y)),
    ),
    Case(
        math.gcd,
        lambda x, y: math.gcd(whole(x), whole(y), 12),
        reference=lambda x, y: np.gcd(np.gcd(whole(x), whole(y)), 12),
    ),
    Case(
        math.lcm,
        lambda x, y: math.lcm(whole(x), -6),
        reference=lambda x, y: np.lcm(whole(x), 6),
    ),
]

KINDS = ("bool", "integral", "unsigned integer", "real floating", ("bool", np.float32))
FAMILIES = (np.number, np.integer, np.signedinteger, np.floating, np.float32, float, "int8")


def asking(function, kind):
    return Case(function, lambda x, y: np.bool_(function(x.dtype, kind)))


def float_limits(x, y):
    info = np.finfo(x.dtype)
    return info.eps, info.min, info.tiny, info.smallest_subnormal, np.int32(info.nmant)


ABOUT_DTYPES = [
    Case(np.result_type, lambda x, y: np.astype(x, np.result_type(x, y.dtype, 1))),
    Case(np.promote_types, lambda x, y: np.astype(x, np.promote_types(x.dtype, y.dtype))),
    Case(np.can_cast, lambda x, y: np.bool_(np.can_cast(x.dtype, y.dtype))),
    Case(np.can_cast, lambda x, y: np.bool_(np.can_cast(y, x.dtype, "same_kind"))),
    Case(np.finfo, float_limits),
    Case(np.iinfo, lambda x, y: np.maximum(x, np.iinfo(x.dtype).max)),
    *(asking(np.isdtype, kind) for kind in KINDS),
    *(asking(np.issubdtype, family) for family in FAMILIES),
]


def edges(dtype):
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, 0.5, 1, 2.5, 3, info.max, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    info = np.iinfo(dtype)
    return np.array([info.min, info.max, 0, 1, 2, 7, info.bits, -1, -6], object) % 2**64


@st.composite
def columns(draw, code):
    """A dtype's awkward values and some more, in a number that is no power of two."""
    dtype = np.dtype(code)
    known = edges(dtype) if dtype.kind in "fb" else edges(dtype).astype(np.uint64).astype(dtype)
    more = draw(hnp.arrays(dtype, 4, fill=st.nothing()))
    ordinary = np.random.default_rng(draw(st.integers(0, 99))).normal(0, 4, 6)
    return np.concatenate(
        [known, more, ordinary.astype(dtype if code in "efd" else int).astype(dtype)]
    )


def results_of(case, x, y):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            results = (case.reference or case.call)(x, y)
        except (TypeError, OverflowError, ValueError):
            return []
    return [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]


def assert_close(case, found, wanted):
    name = getattr(case.function, "__name__", case.function)
    if wanted.dtype.kind != "f":
        return np.testing.assert_array_equal(found, wanted, name)
    info = np.finfo(wanted.dtype)
    ulps = min(case.ulps, 2) if wanted.dtype == np.float16 else case.ulps
    unit = info.eps if case.near_zero else info.smallest_subnormal
    found, wanted = found.astype(float), wanted.astype(float)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            found, wanted, ulps * float(info.eps), ulps * float(unit), True, name
        )
    if not (case.orders_zeros or case.near_zero):
        zeros = (wanted == 0) & (found == 0)
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(wanted[zeros]), name)


@functools.cache
def kernel_for(calls, shapes, numbers):
    """`calls` has each function with the shapes of its results. A number stands for its array."""

    def operand(arrays, i):
        if numbers[i] is not None:
            return numbers[i]
        return ct.load(arrays[i], (0,) * len(shapes[i]), shapes[i])

    @ct.kernel
    def kernel(arrays, outs):
        x, y = operand(arrays, 0), operand(arrays, 1)
        for i in ct.static_iter(range(len(calls))):
            call, wanted = calls[i]
            results = call(x, y) if len(wanted) > 1 else (call(x, y),)
            for j in ct.static_iter(range(len(wanted))):
                tile, out = results[j], outs[i][j]
                is_right = tile.dtype == out.dtype and tile.shape == wanted[j]
                ct.static_assert(is_right, f"Case {i} gave {tile}, not {out.dtype}{wanted[j]}")
                ct.store(out, (0,) * out.ndim, tile)

    return kernel


def prepared(cases, x, y):
    """Each of `x` and `y` is an array, or a Python number that the kernel sees as a constant."""
    expected = {case: results for case in cases if (results := results_of(case, x, y))}
    calls = tuple((case.call, tuple(each.shape for each in expected[case])) for case in expected)
    numbers = tuple(None if isinstance(each, np.ndarray) else each for each in (x, y))
    kernel = kernel_for(calls, (np.shape(x), np.shape(y)), numbers)
    outs = tuple(
        tuple(np.full(each.shape or 1, 77, each.dtype) for each in results)
        for results in expected.values()
    )
    return kernel, (np.atleast_1d(x), np.atleast_1d(y)), outs, expected


def check(cases, x, y):
    kernel, arrays, outs, expected = prepared(cases, x, y)
    kernel[1](arrays, outs)
    for results, case in zip(outs, expected):
        for found, wanted in zip(results, expected[case]):
            assert_close(case, found.reshape(wanted.shape), wanted)


def binary(cases):
    return [case for case in cases if getattr(case.function, "nin", 2) == 2]


@pytest.mark.parametrize("code", "?bQiefd")
@SEEDED
@given(data=st.data())
def test_operands_of_one_dtype(code, data):
    check(NUMPY, data.draw(columns(code))[:, None], data.draw(columns(code)))


@pytest.mark.parametrize("codes", ["qQ", "fi", "Bb", "eh"])
@SEEDED
@given(data=st.data())
def test_operands_of_two_dtypes(codes, data):
    x, y = (data.draw(columns(code)) for code in codes)
    check(binary(NUMPY), x[None, :, None], y)


@pytest.mark.parametrize("code, number", [("e", 2), ("b", 1.5), ("B", 3), ("B", -1)])
@SEEDED
@given(data=st.data())
def test_a_python_number_is_weak(code, number, data):
    cases = [case for case in binary(NUMPY) if case.call is not power_of_magnitude]
    if number < 0:  # Only some versions of NumPy refuse to choose -1 for an unsigned dtype.
        cases = [case for case in cases if case.function is not np.where]
    check(cases, data.draw(columns(code)), number)


@SEEDED
@given(y=columns("f"))
def test_a_python_number_comes_first(y):
    cases = [case for case in NUMPY if getattr(case.function, "nin", 0) == 2]
    check([case for case in cases if any(it.ndim for it in results_of(case, 2.5, y))], 2.5, y)


@settings(SEEDED, max_examples=6)
@given(
    data=st.data(), shapes=hnp.mutually_broadcastable_shapes(num_shapes=2, min_dims=1, max_side=7)
)
def test_any_shapes_and_dtypes(data, shapes):
    dtypes = st.sampled_from("?bBhHiIqQefd").map(np.dtype)
    x, y = (data.draw(hnp.arrays(dtypes, shape)) for shape in shapes.input_shapes)
    check(data.draw(st.permutations(NUMPY))[:12], x, y)


@pytest.mark.usefixtures("compiler")
def test_nvidia_s_compiler_has_every_function():
    """The emulator has its own maths library, so it would not miss one of libdevice's."""
    for cases, code in (NUMPY, "b"), (MATH, "d"):
        kernel, arrays, outs, _ = prepared(cases, np.ones(3, code), np.ones(3, code))
        assert ".extern .func" not in kernel.compile(arrays, outs, target="sm_90").ptx


@pytest.mark.parametrize("code", "efd")
@SEEDED
@given(data=st.data())
def test_python_s_math(code, data):
    check(MATH, data.draw(columns(code))[:, None], data.draw(columns(code)))


@pytest.mark.parametrize("codes", ["?b", "bB", "Qi", "eh", "fd"])
def test_functions_of_dtypes(codes):
    check(ABOUT_DTYPES, *(np.arange(3).astype(code) for code in codes))


def test_every_function_has_a_case():
    modules = [
        "arithmetic",
        "choices",
        "dtypes",
        "floats",
        "logic",
        "python_math",
        "transcendental",
        "ufuncs",
    ]
    homes = {f"numba_tile.numpy_overloads.{name}" for name in modules}

    def is_element_wise(function):
        return any(each._overload_func().__module__ in homes for each in templates_of(function))

    registered = set(filter(is_element_wise, registry.FUNCTIONS))
    cases, samples = (*NUMPY, *MATH, *ABOUT_DTYPES), (np.ones(3, "i"), np.ones(3, "f"))
    assert all(any(results_of(case, x, x) for x in samples) for case in cases)
    assert registered == {case.function for case in cases} - set(registry.METHODS)
