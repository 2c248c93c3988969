"""Small integers made floats by their bits, and 16-bit floats in pairs. No bit may change."""

import random
import re

import ml_dtypes
import numpy as np
import pytest

import numba_tile as ct
from numba_tile.language.core.numbers import convert

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = [ct.float16, ct.bfloat16, ct.float32]
INTEGERS = [ct.uint8, ct.int8, ct.int16, ct.uint16, ct.int32, ct.uint32]
SIZE = 1024


def each_of(functions, x, y, dtype):
    @ct.kernel
    def kernel(x, y, out):
        first, second = ct.load(x, (0, ct.bid(0)), (1, SIZE)), ct.load(y, (0, ct.bid(0)), (1, SIZE))
        for row in ct.static_iter(range(len(functions))):
            ct.store(out, (row, ct.bid(0)), functions[row](first, second))

    return kernel, (x[None], y[None], np.zeros((len(functions), len(x)), dtype.numpy))


def assert_identical(functions, x, y, dtype, expected):
    kernel, arrays = each_of(functions, x, y, dtype)
    kernel[len(x) // SIZE](*arrays)
    for row, (found, wanted) in enumerate(zip(arrays[-1], expected, strict=True)):
        same = found.view(f"u{dtype.itemsize}") == wanted.view(f"u{dtype.itemsize}")
        assert (same | np.isnan(found) & np.isnan(wanted)).all(), f"Function {row} is wrong"


def random_bits(dtype, seed, count=SIZE):
    return (
        np.random.default_rng(seed).integers(0, 256, count * dtype.itemsize, "u1").view(dtype.numpy)
    )


def random_steps(chance, dtype):
    """A few of the steps that unpack integers, in any order, and so with every kind of overflow."""
    steps = []
    for _ in range(chance.randint(1, 5)):
        name = chance.choice(
            ["and", "and", "rshift", "rshift", "lshift", "xor", "sub", "add", "cast", "less"]
        )
        number = chance.choice([1, 3, 4, 7, 8, 15, 16, 48, 100, 127])
        if "shift" in name:
            number = chance.choice([1, 4, 4, 7, dtype.bitwidth - 4, dtype.bitwidth // 2])
        if name == "cast":
            number = dtype = chance.choice(INTEGERS)
        steps.append((name, number))
    return tuple(steps)


def stepped(x, y, steps, cast):
    for name, number in ct.static_iter(steps):
        if name == "cast":
            x, y = cast(x, number), cast(y, number)
        elif name == "less":
            x = x - (y & number)
        else:
            x = STEPS[name](x, number)
    return x


STEPS = {
    "and": lambda x, n: x & n,
    "xor": lambda x, n: x ^ n,
    "add": lambda x, n: x + n,
    "sub": lambda x, n: x - n,
    "lshift": lambda x, n: x << n,
    "rshift": lambda x, n: x >> n,
}


def in_numpy(x, y, steps):
    for name, number in steps:
        if name == "cast":
            x, y = x.astype(number.numpy), y.astype(number.numpy)
        else:
            x = x - (y & number) if name == "less" else STEPS[name](x, number)
    return x


def rounded_once(integers, dtype):
    if dtype is not ct.bfloat16:
        return integers.astype(np.float64).astype(dtype.numpy)
    fraction, exponent = np.frexp(integers.astype(np.float64))
    return np.ldexp(np.rint(fraction * 256), exponent - 8).astype(ml_dtypes.bfloat16)


@pytest.mark.parametrize("result", FLOATS, ids=str)
@pytest.mark.parametrize("source", INTEGERS, ids=str)
def test_unpacked_integers_become_the_right_floats(source, result):
    chance = random.Random(f"{source} {result}")
    chains = [(), *(random_steps(chance, source) for _ in range(30))]
    biases = [chance.choice([0, 8, -3, 200, 0.5]) for _ in chains]

    def function(steps, bias):
        return lambda x, y: stepped(x, y, steps, ct.astype).astype(result) - bias

    x, y = random_bits(source, 0), random_bits(source, 1)
    floats = [rounded_once(in_numpy(x, y, steps), result) for steps in chains]
    expected = [convert(f.astype(np.float32) - bias, result) for f, bias in zip(floats, biases)]
    assert_identical(tuple(map(function, chains, biases)), x, y, result, expected)


def test_a_bitcast_forgets_what_a_number_was():
    functions = (
        lambda x, y: ct.bitcast(x & 15, ct.float16) + 1,
        lambda x, y: ct.bitcast((x & 15).astype(ct.bfloat16), ct.float16) + 1,
        lambda x, y: ct.bitcast((x & 15).astype(ct.float16), ct.int16).astype(ct.float16),
    )
    x = random_bits(ct.int16, 0)
    expected = [
        (x & 15).view(np.float16) + 1,
        (x & 15).astype(ml_dtypes.bfloat16).view(np.float16) + 1,
        (x & 15).astype(np.float16).view(np.int16).astype(np.float16),
    ]
    assert_identical(functions, x, x, ct.float16, expected)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.usefixtures("generation")
def test_pairs_round_as_float32_does(dtype):
    x, y = random_bits(dtype, 0, 8 * SIZE), random_bits(dtype, 1, 8 * SIZE)
    special = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 2.0**-24]).astype(dtype.numpy)
    x[:64], y[:64] = special.repeat(8), np.tile(special, 8)
    y[SIZE : 2 * SIZE] = (x[SIZE : 2 * SIZE].view(np.uint16) ^ 0x8155).view(dtype.numpy)
    functions = (
        *(lambda x, y: x + y, lambda x, y: x - y, lambda x, y: x * y, lambda x, y: x * y + x),
        lambda x, y: (x.astype(ct.float32) * y.astype(ct.float32)).astype(dtype),
    )
    wide = x.astype(np.float32), y.astype(np.float32)
    total, difference, product = (convert(each(*wide), dtype) for each in functions[:3])
    twice_rounded = convert(product.astype(np.float32) + wide[0], dtype)
    assert_identical(functions, x, y, dtype, [total, difference, product, twice_rounded, product])


UNPACKINGS = {
    "a whole byte": (ct.int8, lambda x, y: x),
    "the low half": (ct.uint8, lambda x, y: x & 15),
    "the high half": (ct.uint8, lambda x, y: (x & 0xF0) >> 4),
    "by division": (ct.uint8, lambda x, y: x // 4 % 4),
    "a sign by shifts": (ct.int8, lambda x, y: x << 4 >> 4),
    "a sign by xor": (ct.uint8, lambda x, y: ((x & 15 ^ 8) - 8).astype(ct.int8)),
    "part of a word": (ct.int32, lambda x, y: (x >> 12 & 15) - 8),
    "by a varying shift": (ct.int32, lambda x, y: x >> y & 15),
    "less a zero point": (
        ct.uint8,
        lambda x, y: (x & 15).astype(ct.int32) - (y >> 4).astype(ct.int32),
    ),
}


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("name", UNPACKINGS)
@pytest.mark.usefixtures("compiler")
def test_unpacking_and_scaling_convert_nothing(name, dtype):
    source, unpacked = UNPACKINGS[name]
    x = random_bits(source, 0)
    kernel, arrays = each_of((lambda x, y: unpacked(x, y).astype(dtype) * 0.25,), x, x, dtype)
    assert not re.search(r"cvt\.\S*f(16|32)", kernel.compile(*arrays, target="sm_90").ptx)
