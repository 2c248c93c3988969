"""`print`, `printf` and `assert_`."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import DEVICE, launch

import numba_tile as ct


def test_four_bit_integers_print_as_their_numbers(printed):
    @ct.kernel
    def show():
        print(ct.int4(-7), ct.full((2,), 9, ct.uint4))

    assert printed(show) == "-7 [9, 9]\n"


@pytest.mark.parametrize("shape", [(), (1,), (2, 4), (128,), (16, 4), (2, 2, 64)])
def test_a_tile_is_printed_once_as_nested_lists(printed, shape):
    size = torch.Size(shape).numel()

    @ct.kernel
    def show(large):
        ct.store(large, 0, ct.arange(2048, dtype=ct.int32))
        print("100%", ct.arange(size, dtype=ct.int16, start=-3).reshape(shape), end="!\n")

    expected = (torch.arange(size) - 3).reshape(shape).tolist()
    assert printed(show, torch.zeros(2048, device=DEVICE)) == f"100% {expected}!\n"


def test_each_block_prints_a_whole_line(printed):
    @ct.kernel
    def show():
        ct.print(f"block {ct.bid(0)}: {ct.full(2, ct.bid(0), ct.bfloat16):.1f}")

    lines = sorted(printed(show, grid=(3,)).splitlines())
    assert lines == [f"block {i}: [{i}.0, {i}.0]" for i in range(3)]


def test_constants_print_as_run_time_values_do(printed):
    def show(i, x):
        print(f"{i} {i:<5}|{i:+04d} {i:.1f} {x} {x:9.2e} {i < 0}", ct.uint64(i), sep=";")
        ct.printf("%x %5.1f%% %lld\n", i, x, i)

    @ct.kernel
    def both(i, x):
        show(i, x)
        show(-7, 2.5)

    expected = f"-7 -7   |-007 -7.0 2.500000  2.50e+00 1;{2**64 - 7}\nfffffff9   2.5% -7\n"
    assert printed(both, -7, 2.5) == 2 * expected


def test_conversions_are_those_of_c_where_python_differs(printed):
    @ct.kernel
    def show(zero, minus_one, x, infinity):
        ct.printf("%#x %#o [%06.3d] %+u", zero, zero, minus_one, minus_one)
        ct.printf(" %.2a [%10a] [%05f]\n", x, x, infinity)

    expected = "0 0 [  -001] 4294967295 0x1.80p+0 [  0x1.8p+0] [  inf]\n"
    assert printed(show, 0, -1, 1.5, float("inf")) == expected


def assert_formats_as_python(printed, specs, numbers, dtype):
    @ct.kernel
    def show(x):
        for i in range(x.shape[0]):
            for spec in ct.static_iter(specs):
                print(f"{ct.load(x, (i,), ()):{spec}}|")

    x = torch.tensor(numbers, dtype=dtype)
    expected = [f"{number:{spec}}|" for number in x.tolist() for spec in specs]
    assert printed(show, x.to(DEVICE)).splitlines() == expected


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64, torch.uint8])
def test_integers_are_formatted_as_in_python(printed, dtype):
    specs = ["x", "#X", "#o", "08x", "<#7x", "+6o", " d", "+", ">05d", "<05", "#030x", "5", ".2e"]
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    numbers = [number for number in (0, 1, -1, 15, 16, -16, 100, low, high) if number >= low]
    assert_formats_as_python(printed, specs, numbers, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_floats_are_formatted_as_in_python(printed, dtype):
    numbers = [0.0, -0.0, 1e-5, 0.05, 0.5, 0.95, 0.9996, 1, 2.5, 9.5, 9.996, 12, -12.04, 12.06]
    numbers += [99.94, 99.96, 100, -122.5, 123.5, 999.4, 999.5, 1234.5, 1e14, 1e30, float("inf")]
    specs = [".0", ".1", ".2", ".3", "+.6", ".15", "<9.2f", ".3g", " .1E"]
    assert_formats_as_python(printed, specs, numbers, dtype)


def test_tiles_constants_and_arguments_are_formatted_as_in_python(printed):
    @ct.kernel
    def show(x):
        tile = ct.arange(4, dtype=ct.int32, start=-11, step=7).reshape((2, 2))
        print(f"{tile:#x} {-255:x} {123.0:8.3} {x:.12f}")

    assert printed(show, 0.1) == "[[-0xb, -0x4], [0x3, 0xa]] -ff 1.23e+02 0.100000000000\n"


def test_a_pipelined_loop_prints_once_in_each_iteration(printed):
    @ct.kernel
    def multiply(a, b, c):
        acc = ct.zeros((64, 64), ct.float32)
        for k in range(4):
            left = ct.load(a, (0, k), (64, 32))
            acc = ct.mma(left, ct.load(b, (k, 0), (32, 64)), acc)
            ct.assert_(acc > 0)
            print(k, acc.extract((5, 3), (1, 2)).astype(ct.int32))
        ct.store(c, (0, 0), acc)

    a, c = torch.ones(64, 128, device=DEVICE).half(), torch.zeros(64, 64, device=DEVICE)
    expected = "".join(f"{k} [[{32 * k + 32}, {32 * k + 32}]]\n" for k in range(4))
    assert printed(multiply, a, a.t().contiguous(), c) == expected
    assert (c == 128).all()


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    name: str


@dataclasses.dataclass(frozen=True)
class Metres:
    length: int

    def __str__(self):
        return f"{self.length} m"


def test_compound_values_print_as_in_python(printed):
    @ct.kernel
    def show(n):
        print(
            (n,), Point(n, f"it's {n}"), Metres(n), (Metres(n), None), "<" + f"{n}" + ">", ct.int8
        )

    assert printed(show, 4) == (
        '(4,) Point(x=4, name="it\'s 4") 4 m (Metres(length=4), None) <4> int8\n'
    )


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda x: ct.printf("%d", x), "unexpected type of float32"),
        (lambda x: ct.printf("%s", x), "is not supported"),
        (lambda x: ct.printf("%f %f", x), "Not enough"),
        (lambda x: ct.printf("", x), "Too many"),
        (lambda x: print(f"{x:^9}"), "format spec"),
        (lambda x: print(f"{x:9.3}"), "End it with"),
        (lambda x: print(f"{x:x}"), "format spec"),
        (lambda x: print(f"{ct.bid(0):.3}"), "Precision not allowed"),
        (lambda x: ct.assert_(x), "boolean tile"),
    ],
)
def test_bad_formats_are_refused(use, message):
    @ct.kernel
    def bad(x):
        use(x)

    with pytest.raises(ct.TileTypeError, match=message):
        launch(bad, 1.5)


@ct.kernel
def check_positive(x):
    ct.assert_(ct.load(x, 0, 256) > 0, "not 100% positive")
    ct.store(x, 0, 5.0)


def test_a_true_assertion_does_nothing(printed):
    x = torch.ones(256, device=DEVICE)
    assert printed(check_positive, x) == ""
    assert x[0] == 5


def test_a_false_assertion_stops_the_kernel():
    # On a GPU it also ends the CUDA context, so it has a process of its own.
    script = (
        "import sys; sys.path[:0] = sys.argv[1:]; from test_printing import *;"
        "x = torch.ones(256, device=DEVICE); x[200] = 0; launch(check_positive, x); x.cpu()"
    )
    command = [sys.executable, "-c", script, *map(str, Path(__file__).parents[:2])]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert "test_printing.py" in result.stderr and "not 100% positive" in result.stderr
    if os.environ.get("NUMBA_ENABLE_CUDASIM") != "1":
        assert result.stdout == "not 100% positive\n"
