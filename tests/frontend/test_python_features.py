"""The Python that a kernel may use. Wherever it can, Python itself gives the expected values."""

import contextlib
import dataclasses
import enum
from typing import Annotated, NamedTuple

import numpy as np
import pytest
import torch
from support import DEVICE, launch

import numba_tile as ct


class Mode(enum.Enum):
    ADD = 1
    SCALE = 2


@dataclasses.dataclass(frozen=True)
class Affine:
    slope: int
    offset: int = 1

    def __call__(self, x):
        return self.slope * x + self.offset

    def __add__(self, other):
        return Affine(self.slope + other.slope, self.offset + other.offset)

    @property
    def at_one(self):
        return self(1)


class Point(NamedTuple):
    x: int
    y: int


STEPS = {"up": Affine(2, 3), "sizes": (4, 8)}


def records(n):
    line = Affine(n)
    for i in range(n):
        line = dataclasses.replace(line, offset=i) if i % 2 else line + Affine(offset=2, slope=i)
    return line(10), line.at_one, int(line == Affine(0, 1))


@dataclasses.dataclass(frozen=True)
class Residue:
    value: int

    def __eq__(self, other):
        return self.value % 3 == other.value % 3

    def __lt__(self, other):
        return self.value % 3 < other.value % 3

    def __bool__(self):
        return self.value % 3 != 0

    def __neg__(self):
        return Residue(3 - self.value % 3)

    def __contains__(self, number):
        return self == Residue(number)


@dataclasses.dataclass(frozen=True)
class Labelled:
    value: int
    label: int = dataclasses.field(compare=False)


def special_methods(n):
    x, one = Residue(n), Residue(1)
    return int(x == one), int(x != one), int(x > one), int(not x), (-x).value, int(7 in x)


def equality(n):
    return (
        int((Residue(n), 0) == (Residue(1), 0)),
        int(Point(n, 1) == (2, 1)),
        int({"a": n, "b": 1} == {"b": 1, "a": 3}),
        int({"a": n} == {"b": n}),
        int(Labelled(n, 0) == Labelled(4, 1)),
        int(Affine(n, 1) == (n, 1)),
    )


def named_tuples(n):
    point = Point(n, y=2) if n > 2 else Point(-1, n)
    x, y = point
    return point.x, point[1], x * y


def enums(n):
    def apply(mode):
        return n + 5 if mode is Mode.ADD else n * Mode(2).value

    return apply(Mode.ADD), apply(Mode.SCALE), int(Mode.ADD != Mode.SCALE)


def dicts(n):
    def pick(**options):
        return options["a"] - options.get("b", 7), len(options), int("c" in options)

    options = {"a": n, "c": 0}
    if n > 2:
        options = {**options, "a": -n}
    return pick(**options) + pick(a=1, b=n)


def unpacking(n):
    first, *middle, (x, y) = n, n + 1, n + 2, (3, 4)
    for _ in range(n):
        x, y = y, x + y
    return (*middle, first, x, y)


def closures(n):
    def adder(amount, *, times=2):
        return lambda x: x + times * amount + late

    late = 1
    add = adder(n)
    before = add(0)
    late = n * 100
    return before, add(0), adder(1, times=n)(0)


def global_values(n):
    return STEPS["up"](n), STEPS["sizes"][-1]


def early_exits(n):
    def first_square_above(limit):
        i = 0
        while True:
            i += 1
            if i * i > limit:
                return i

    total = 0
    for i in range(2, 3 * n, 2):
        if i == 4:
            continue
        if i > 10:
            break
        total += i
    return total, first_square_above(n), int(0 < n < 4 or n == 5)


@pytest.mark.parametrize(
    "function",
    [
        special_methods,
        equality,
        records,
        named_tuples,
        enums,
        dicts,
        unpacking,
        closures,
        global_values,
        early_exits,
    ],
)
def test_a_kernel_agrees_with_python(function):
    @ct.kernel
    def run(out):
        values = function(ct.bid(0))
        for position, value in ct.static_iter(enumerate(values)):
            ct.scatter(out, (ct.bid(0), position), value)

    expected = [list(function(n)) for n in range(6)]
    out = torch.zeros(6, len(expected[0]), dtype=torch.int32, device=DEVICE)
    launch(run, out, grid=(6,))
    assert out.tolist() == expected


def integers(size):
    return torch.zeros(size, dtype=torch.int32, device=DEVICE)


def test_a_context_manager_cleans_up_on_every_way_out():
    def note(log, digit):
        ct.scatter(log, 0, 10 * ct.gather(log, 0) + digit)

    @contextlib.contextmanager
    def bracket(log):
        note(log, 1)
        yield 5
        note(log, 2)

    @ct.kernel
    def run(log):
        for i in range(9):
            with bracket(log) as digit:
                if i == 0:
                    continue
                if i == 2:
                    break
                note(log, digit)

    log = integers(1)
    launch(run, log)
    assert log.item() == 12_152_12


def test_compound_arguments():
    @ct.kernel
    def run(pair: tuple[ct.Array, ct.Constant[int]], line, mode: ct.Constant, nothing):
        out, size = pair
        ct.static_assert(nothing is None and mode is Mode.ADD)
        ct.store(out, (0,), line(ct.arange(size, dtype=ct.int32)))

    out = integers(4)
    for slope in (2, 3):
        launch(run, (out, 4), Affine(slope), Mode.ADD, None)
        assert out.tolist() == [slope * i + 1 for i in range(4)]
    with pytest.raises(ct.TileTypeError, match="field 'slope' of kernel argument #1"):
        launch(run, (out, 4), Affine(object()), Mode.ADD, None)


def test_annotations_make_constants():
    @ct.kernel
    def run(
        out: Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(0,))],
        value: Annotated[int, ct.ConstantAnnotation()],
    ):
        ct.store(out, (0,), ct.full(out.shape, ct.ensure_constant(value), out.dtype))

    for size in (2, 8):
        launch(run, out := integers(size), -size)
        assert out.tolist() == [-size] * size


def test_a_constant_takes_the_dtype_that_it_meets():
    @ct.kernel
    def run(out):
        small, half = (ct.bid(0) + 100).astype(ct.int8), ct.full((2,), 1, ct.float16)
        loose, strict, scaled = small + (2**40 >> 38), small + ct.int32(100), half * 0.5
        ct.static_assert((loose.dtype, strict.dtype) == (ct.int8, ct.int32))
        ct.static_assert(scaled.dtype == ct.float16)
        ct.scatter(out, 0, loose)
        ct.scatter(out, 1, strict)

    launch(run, out := integers(2))
    assert out.tolist() == [104, 200]


def test_where_a_function_may_be_called():
    both = ct.function(lambda x: x + 1, host=True)
    host_only = ct.function(lambda x: x, host=True, tile=False)
    tile_only = ct.function(lambda x: x * 2)

    @ct.kernel
    def run(out, function: ct.Constant):
        ct.scatter(out, 0, tile_only(function(ct.bid(0))))

    launch(run, out := integers(1), both)
    assert (out.item(), both(1), host_only(1)) == (2, 2, 1)
    with pytest.raises(RuntimeError, match="device code"):
        tile_only(1)
    with pytest.raises(ct.TileTypeError, match="host code"):
        launch(run, out, host_only)


def test_static_exception():
    @ct.kernel
    def run(out, size: ct.Constant[int]):
        if size % 2:
            raise ct.static_exception(ValueError(f"{size} is odd"))
        ct.scatter(out, 0, size)

    launch(run, out := integers(1), 4)
    assert out.item() == 4
    with pytest.raises(ct.StaticException, match=r"(?s)ValueError: 3 is odd.*in run") as caught:
        launch(run, out, 3)
    assert isinstance(caught.value.__cause__, ValueError)


def plain_raise(out):
    raise ValueError("at run time")


def raises_a_string(out):
    raise ct.static_exception("text")


def stray_exception(out):
    error = ct.static_exception(ValueError())


def walrus(out):
    ct.scatter(out, 0, (x := 1))


def compares_a_tile_with_none(out):
    return ct.zeros((4,), ct.int32) == None  # noqa: E711


def calls_numpy(out):
    np.polyfit(out, out, 1)


def changes_a_field(out):
    line = Affine(1)
    line.slope = 2


def changes_a_dict(out):
    STEPS["up"] = 1


def unpacks_too_few(out):
    a, b, c = 1, 2


@pytest.mark.parametrize(
    "function, message",
    [
        (plain_raise, "static_exception"),
        (raises_a_string, "needs an exception"),
        (stray_exception, "after `raise`"),
        (walrus, "Unsupported syntax"),
        (compares_a_tile_with_none, "Unsupported operand types for =="),
        (calls_numpy, "polyfit"),
        (changes_a_field, "immutable"),
        (changes_a_dict, "immutable"),
        (unpacks_too_few, "Too few values"),
    ],
)
def test_a_refusal_points_at_the_function(function, message):
    with pytest.raises(ct.TileError, match=f"(?s){message}.*in {function.__name__}:"):
        launch(ct.kernel(function), integers(1))
