"""Float instructions, conversions and libdevice, against exact arithmetic and NumPy."""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from handwritten import on_both, run

from numba_tile.primitives.arithmetic import (
    convert,
    float_instruction,
    fma_pairs,
    libdevice,
    mask_and_flip,
    permute_bytes,
)
from numba_tile.primitives.assembly import F32, F64, I16, I32, I64

pytestmark = [on_both, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

ROUNDINGS = ["rn", "rz", "rm", "rp"]
NARROW = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


def apply(device, functions, operands, dtype):
    """Applies each `function(builder, *values)` element by element. Gives a row for each."""
    size = len(operands[0])
    padded = [np.resize(operand, -(-size // 32) * 32) for operand in operands]
    results = np.zeros((len(functions), len(padded[0])), dtype)

    def kernel(k, out, *arrays):
        index = k.at(k.tid, k.register("ctaid.x"), 32)
        values = [
            k.read(k.at(array, index, operand.itemsize), register_type(operand.dtype))
            for array, operand in zip(arrays, padded)
        ]
        for row, function in enumerate(functions):
            k.write(
                k.at(out, index, results.itemsize, row * results.strides[0]), function(k, *values)
            )

    run(device, kernel, results, *padded, grid=len(padded[0]) // 32)
    return results[:, :size]


def register_type(dtype):
    floats, integers = {"float32": F32, "float64": F64}, {2: I16, 4: I32, 8: I64}
    return floats.get(dtype.name, integers[dtype.itemsize])


def instruction(opcode, *modifiers):
    return lambda k, *values: float_instruction(k, opcode, modifiers, values)


def conversion(source, result, rounding=""):
    return lambda k, *values: convert(k, source, result, rounding, values)


def assert_identical(actual, expected):
    """Equal, with the signs of zeros, and NaN in the same places."""
    actual, expected = (np.asarray(each).astype(np.float64) for each in (actual, expected))
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def round_exactly(exact, rounding, dtype):
    guess = dtype(float(exact))
    nearby = [np.nextafter(guess, dtype(-np.inf)), guess, np.nextafter(guess, dtype(np.inf))]
    if rounding == "rn":
        return min(nearby, key=lambda x: (abs(Fraction(float(x)) - exact), x.tobytes()[0] & 1))
    if rounding == "rm" or (rounding == "rz" and exact > 0):
        return max(x for x in nearby if Fraction(float(x)) <= exact)
    return min(x for x in nearby if Fraction(float(x)) >= exact)


def exact_root(value):
    return Fraction(math.isqrt(int(value * 4**200)), 2**200)


EXACT = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "div": (2, operator.truediv),
    "fma": (3, lambda a, b, c: a * b + c),
    "sqrt": (1, exact_root),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("opcode", EXACT)
def test_rounding_modes(device, opcode, dtype):
    arity, exact = EXACT[opcode]
    operands = np.random.default_rng(0).normal(size=(arity, 64)).astype(dtype)
    operands = np.abs(operands) if opcode == "sqrt" else operands
    results = apply(device, [instruction(opcode, mode) for mode in ROUNDINGS], operands, dtype)
    values = [exact(*map(Fraction, column)) for column in operands.T.tolist()]
    for mode, result in zip(ROUNDINGS, results):
        assert_identical(result, [round_exactly(value, mode, dtype) for value in values])


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_pairs_are_rounded_once(device, kind):
    dtype = NARROW[kind]
    operands = np.random.default_rng(0).normal(size=(3, 256)).astype(dtype)
    # The product is halfway between two floats, and a tiny addend must break the tie.
    limits = ml_dtypes.finfo(dtype)
    operands[:, :2] = [[1 + 3 * limits.eps], [1.5], [limits.smallest_subnormal]]
    operands[2, 1] *= -1
    (words,) = apply(device, [lambda k, *xs: fma_pairs(k, kind, *xs)], operands.view("u4"), "u4")
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in operands.T.astype(float)]
    assert_identical(words.view(dtype), [round_exactly(value, "rn", dtype) for value in exact])


def test_bytes_are_permuted_and_bits_are_masked(device):
    words = np.random.default_rng(0).integers(0, 2**32, (2, 32), np.uint32)
    functions = [
        lambda k, low, high: permute_bytes(k, low, high, (6, 0, 3, 4)),
        lambda k, low, high: mask_and_flip(k, low, 0x00F0_000F, 0x5480_6408),
    ]
    permuted, masked = apply(device, functions, words, np.uint32)
    assert (permuted.view("u1") == words.T.copy().view("u1")[:, [6, 0, 3, 4]].ravel()).all()
    assert (masked == words[0] & 0x00F0_000F ^ 0x5480_6408).all()


def test_ftz_flushes_operands_and_results(device):
    left = np.float32([1e-40, -1e-40, 1e-20, -1e-20, 3])
    right = np.float32([1e30, 1e30, 1e-20, 1e-20, 5])
    kept, flushed = apply(
        device,
        [instruction("mul", "rn"), instruction("mul", "rn", "ftz")],
        [left, right],
        np.float32,
    )
    assert_identical(kept, left * right)
    assert_identical(flushed, [0.0, -0.0, 0.0, -0.0, 15])


@pytest.mark.parametrize(
    "dtype, modifiers", [(np.float32, ()), (np.float32, ("NaN",)), (np.float64, ())]
)
def test_min_and_max(device, dtype, modifiers):
    pairs = list(itertools.product([np.nan, -np.inf, -1.5, -0.0, 0.0, 2.0], repeat=2))

    def expected(choose, pair):
        numbers = [value for value in pair if not np.isnan(value)]
        if not numbers or (modifiers and len(numbers) < 2):
            return np.nan
        return choose(numbers, key=lambda value: (value, math.copysign(1, value)))

    results = apply(
        device,
        [instruction("min", *modifiers), instruction("max", *modifiers)],
        np.array(pairs, dtype).T,
        dtype,
    )
    for choose, result in zip([min, max], results):
        assert_identical(result, [expected(choose, pair) for pair in pairs])


def test_approximations(device):
    x = np.linspace(0.1, 9, 64, dtype=np.float32)
    unary = {"ex2": np.exp2, "rsqrt": lambda x: x**-0.5, "tanh": np.tanh, "sqrt": np.sqrt}
    results = apply(device, [instruction(opcode, "approx") for opcode in unary], [x], np.float32)
    for (opcode, function), result in zip(unary.items(), results):
        np.testing.assert_allclose(result, function(x), rtol=1e-3 if opcode == "tanh" else 1e-6)
    quotients = apply(
        device, [instruction("div", "approx"), instruction("div", "full")], [x, x[::-1]], np.float32
    )
    np.testing.assert_allclose(quotients, [x / x[::-1]] * 2, rtol=1e-6)


def awkward_floats(dtype):
    """Values of `dtype`, the ties between them, the floats next to both, and the extremes."""
    codes = (
        np.arange(256, dtype=np.uint8)
        if np.dtype(dtype).itemsize == 1
        else np.concatenate(
            [np.arange(start, start + 24) for start in (0, 0x70, 0x3F0, 0x3BF0, 0x7BF0, 0x7F70)]
        ).astype(np.uint16)
    )
    values = codes.view(dtype).astype(np.float64)
    points = np.float32(
        [*values, *(values[1:] + values[:-1]) / 2, 65520, 464, 61440, 3.4e38, np.inf, np.nan]
    )
    points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    return np.concatenate([points, -points])


def towards_zero(values, dtype):
    nearest = values.astype(dtype)
    overshot = np.abs(nearest.astype(np.float32)) > np.abs(values)
    return (nearest.view(np.uint16) - overshot.astype(np.uint16)).view(dtype)


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_narrowing_to_16_bits(device, kind):
    dtype = NARROW[kind]
    x = awkward_floats(dtype)
    expected = [x.astype(dtype), towards_zero(x, dtype)]
    singles = apply(device, [conversion("f32", kind, mode) for mode in ("rn", "rz")], [x], dtype)
    assert_identical(singles, expected)
    pairs = apply(
        device,
        [conversion("f32", f"{kind}x2", mode) for mode in ("rn", "rz")],
        [x[::-1], x],
        np.uint32,
    ).view(dtype)
    assert_identical(pairs[:, 0::2], expected)
    assert_identical(pairs[:, 1::2], np.array(expected)[:, ::-1])


@pytest.mark.parametrize("kind", ["e4m3", "e5m2"])
def test_narrowing_to_8_bits_saturates(device, kind):
    dtype = NARROW[kind]
    x, largest = awkward_floats(dtype), float(ml_dtypes.finfo(dtype).max)
    [pairs] = apply(device, [conversion("f32", f"{kind}x2", "rn")], [x[::-1], x], np.uint16)
    expected = np.clip(x, -largest, largest).astype(dtype)
    assert_identical(pairs.view(dtype)[0::2], expected)
    assert_identical(pairs.view(dtype)[1::2], expected[::-1])


def test_widening_every_half(device):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_identical(apply(device, [conversion("f16", "f32")], [halves], np.float32)[0], halves)


@pytest.mark.parametrize("kind", ["e4m3", "e5m2"])
def test_widening_every_8_bit_float(device, kind):
    codes = np.arange(256, dtype=np.uint8)
    [halves] = apply(device, [conversion(f"{kind}x2", "f16x2")], [codes.view(np.uint16)], np.uint32)
    assert_identical(halves.view(np.float16), codes.view(NARROW[kind]))


def test_narrowing_doubles(device):
    x = np.random.default_rng(0).normal(size=64) * np.logspace(-42, 30, 64)
    results = apply(device, [conversion("f64", "f32", mode) for mode in ROUNDINGS], [x], np.float32)
    for mode, result in zip(ROUNDINGS, results):
        assert_identical(result, [round_exactly(Fraction(value), mode, np.float32) for value in x])


@pytest.mark.parametrize("result", ["s32", "u32", "s64", "u64"])
@pytest.mark.parametrize("source", ["f32", "f64"])
def test_floats_to_integers_saturate(device, source, result):
    dtype = np.dtype(("int" if result[0] == "s" else "uint") + result[1:])
    magnitudes = np.array([0, 0.9, 1.5, 2**31, 2**32, 2**63, 2**64, 1e30, np.inf], np.float64)
    x = np.array([*magnitudes, *-magnitudes, np.nan], f"float{source[1:]}")
    [actual] = apply(device, [conversion(source, result, "rzi")], [x], dtype)
    limits = np.iinfo(dtype)
    assert actual[:-1].tolist() == [
        int(min(max(value, limits.min), limits.max)) for value in x[:-1].tolist()
    ]
    for_nan = 0 if (source, limits.bits) == ("f32", 32) else 1 << limits.bits - 1
    assert int(actual[-1]) % 2**limits.bits == for_nan


LIBDEVICE = {
    **{
        name: getattr(np, name)
        for name in [
            "exp",
            "exp2",
            "log",
            "log2",
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "tanh",
            "floor",
            "ceil",
            "trunc",
            "fabs",
            "sqrt",
            "fmod",
            "copysign",
        ]
    },
    "pow": np.power,
    "atan2": np.arctan2,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_libdevice(device, dtype):
    def call(name, arity):
        return lambda k, *values: libdevice(k, name, values[:arity])

    a, b, c = operands = np.random.default_rng(0).uniform(-3, 3, (3, 32)).astype(dtype)
    calls = [call(name, function.nin) for name, function in LIBDEVICE.items()]
    expected = [function(*operands[: function.nin]) for function in LIBDEVICE.values()]
    results = apply(device, [*calls, call("rsqrt", 1), call("fma", 3)], operands, dtype)
    tolerance = 16 * np.finfo(dtype).eps
    np.testing.assert_allclose(results, [*expected, a**-0.5, a * b + c], tolerance, tolerance)
