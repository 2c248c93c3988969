"""Past each stated limit there is a clear refusal, and just inside it the kernel is right."""

import dataclasses
import signal
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, blank, integers, launch

import numba_tile as ct
from numba_tile import limits
from numba_tile.compiler.isolation import run_in_child
from numba_tile.runtime.switches import is_simulating
from numba_tile.target import Target

compiled_only = pytest.mark.skipif(is_simulating(), reason="the simulator makes no code")


def huge_tile(x):
    ct.zeros((1 << 40,), ct.float32)


def tile_that_rounds_up(x):
    ct.zeros((1025, 513), ct.float32)


def huge_broadcast(x):
    side = ct.arange(1 << 16, dtype=ct.int32)
    side[:, None] + side


def huge_product(x):
    ct.zeros((4096, 16), ct.float16) @ ct.zeros((16, 4096), ct.float16)


def growing_tile(x):
    tile = ct.load(x, (0,), (4,))
    for _ in ct.static_iter(range(100)):
        tile = ct.cat((tile, tile), 0)


def high_rank(x):
    ct.zeros((1,) * 33, ct.float32)


def growing_rank(x):
    tile = ct.load(x, (0,), (4,))
    for _ in ct.static_iter(range(100)):
        tile = tile[None]


def long_loop(x):
    for _ in ct.static_iter(range(10**12)):
        pass


def endless_recursion(x):
    endless_recursion(x)


def huge_tuple(x):
    10**12 * (x,)


def growing_tuple(x):
    items = (x,)
    for _ in ct.static_iter(range(100)):
        items = (*items, *items)


def growing_string(x):
    text = "x"
    for _ in ct.static_iter(range(100)):
        text += text


def growing_f_string(x):
    text = "x"
    for _ in ct.static_iter(range(100)):
        text = f"{text}{text}"


def wide_format(x):
    print(f"{1:>100000000000}")


def growing_constant(x):
    number = 3
    for _ in ct.static_iter(range(100)):
        number *= number


def nested_loops(x):
    for i in ct.static_iter(range(1000)):
        for j in ct.static_iter(range(1000)):
            ct.store(x, (i,), ct.load(x, (j,), (4,)) * 2)


def empty_nested_loops(x):
    for _ in ct.static_iter(range(1000)):
        for _ in ct.static_iter(range(1000)):
            for _ in ct.static_iter(range(1000)):
                pass


def nested_comprehension(x):
    tuple(i for i in ct.static_iter(range(1000)) for _ in ct.static_iter(range(1000)))


def branching_recursion(x, depth=150):
    if depth:
        branching_recursion(x, depth - 1)
        branching_recursion(x, depth - 1)


def unrolled_branches(x):
    total = 0
    for i in ct.static_iter(range(1000)):
        for j in ct.static_iter(range(1000)):
            if x.shape[0] > j:
                total += ct.static_eval(i * j)


def deep_product(x):
    left, right = ct.load(x, (0,), (1 << 20,)), ct.load(x, (1,), (1 << 20,))
    ct.store(x, (0,), (left.reshape((512, 2048)) @ right.reshape((2048, 512))).reshape((-1,)))


def many_operations_on_a_large_tile(x):
    tile = ct.cumsum(ct.load(x, (0,), (1 << 20,)))  # The scan keeps it in one block.
    for _ in ct.static_iter(range(100)):
        tile = tile * tile
    ct.store(x, (0,), tile)


def refused(function, message, *marks):
    return pytest.param(function, message, id=function.__name__, marks=marks)


@pytest.mark.parametrize(
    "function, message",
    [
        refused(huge_tile, "1,048,576 elements"),
        refused(tile_that_rounds_up, "1,048,576 elements"),
        refused(huge_broadcast, "1,048,576 elements"),
        refused(huge_product, "1,048,576 elements"),
        refused(growing_tile, "1,048,576 elements"),
        refused(high_rank, "32 dimensions"),
        refused(growing_rank, "32 dimensions"),
        refused(long_loop, r"iterations \(1000\)"),
        refused(endless_recursion, "200 deep"),
        refused(huge_tuple, "tuple of length .* 65,536"),
        refused(growing_tuple, "tuple of length .* 65,536"),
        refused(growing_string, "str of length .* 65,536"),
        refused(growing_f_string, "str of length .* 65,536"),
        refused(wide_format, "str of length .* 65,536"),
        refused(growing_constant, "65,536 bits"),
        refused(nested_loops, "80,000 steps"),
        refused(empty_nested_loops, "80,000 steps"),
        refused(nested_comprehension, "80,000 steps"),
        refused(branching_recursion, "80,000 steps"),
        refused(unrolled_branches, "80,000 steps"),
        refused(deep_product, "units of work.* 1,000,000", compiled_only),
        refused(many_operations_on_a_large_tile, "units of work.* 1,000,000", compiled_only),
    ],
)
def test_a_kernel_past_a_limit_is_refused_at_its_line(function, message):
    args = (blank(4), 150)[: function.__code__.co_argcount]
    function.__annotations__["depth"] = ct.Constant[int]
    with pytest.raises(ct.TileError, match=message) as caught:
        launch(ct.kernel(function), *args)
    assert caught.value.location.function == function.__name__


@ct.kernel
def add_ends(out, items):
    ct.store(out, (0,), items[0] + items[-1])


@dataclasses.dataclass(frozen=True)
class Pair:
    left: object
    right: object


def test_too_many_arguments_are_refused_however_they_are_held():
    tree = 1.0
    for _ in range(60):
        tree = Pair(tree, tree)
    for items in ((1.0,) * 10**7, tree):
        with pytest.raises(ct.TileValueError, match="limit of 4,096 values"):
            launch(add_ends, blank(1), items)


@compiled_only
def test_arguments_that_take_too_many_bytes_are_refused():
    with pytest.raises(ct.TileValueError, match="limit of 32,764"):
        launch(add_ends, blank(1), (1.0, *[blank(1, 1)] * 2000, 1.0))


def test_an_array_of_too_high_a_rank_is_refused():
    with pytest.raises(ct.TileTypeError, match="array of rank 33"):
        launch(add_ends, np.zeros((1,) * 33, np.float32), (1.0,))


def test_thousands_of_arguments():
    out = blank(1)
    launch(add_ends, out, tuple(map(float, range(5, 2005))))
    assert_same(out, [2009])


def test_the_highest_rank():
    @ct.kernel
    def double(x):
        ct.store(x, (0,) * 32, 2 * ct.load(x, (0,) * 32, (1,) * 30 + (2, 4)))

    x = integers(*(1,) * 30, 2, 4)
    expected = 2 * x.flatten()
    launch(double, x)
    assert_same(x.flatten(), expected)


def test_the_longest_static_loop():
    @ct.kernel
    def count(x):
        total = ct.load(x, (0,), (4,))
        for i in ct.static_iter(range(1000)):
            total += i
        ct.store(x, (0,), total)

    x = blank(4)
    launch(count, x)
    assert_same(x, [77 + sum(range(1000))] * 4)


@compiled_only
def test_a_long_module_is_compiled_in_a_child_to_the_same_cubin(monkeypatch):
    from numba_tile.compiler import toolchain

    here = add_ends.compile(blank(1), (1.0,)).cubin
    monkeypatch.setattr(toolchain, "_MOST_LINES_HERE", 0)
    monkeypatch.setattr(toolchain, "run_linker", None)  # Only the child's own can work now.
    assert add_ends.compile(blank(1), (1.0,)).cubin == here
    with pytest.raises(ct.TileCompilerExecutionError, match="libNVVM failed"):
        toolchain.link([["not a\nmodule"]], Target(90), opt_level=3)


def test_a_compiler_that_is_killed_gives_an_error():
    with pytest.raises(ct.TileCompilerExecutionError, match="status -9.*memory"):
        run_in_child(signal.raise_signal, signal.SIGKILL)


def test_the_manual_states_every_limit():
    manual = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    numbers = [value for name, value in vars(limits).items() if name.startswith(("MAX", "MOST"))]
    assert all(f" {number:,} " in manual for number in [*numbers, *limits.GRID_LIMITS])


def nested(depth, wrap=lambda item: (item,)):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


def symbol_for(parameter):
    convention = ct.compilation.CallingConvention.cutile_python_v3()
    return ct.compilation.KernelSignature([parameter], convention).with_mangled_symbol("f").symbol


@pytest.mark.parametrize(
    "wrap",
    [lambda x: (x,), lambda x: Pair(x, 0), lambda x: ct.compilation.TupleConstraint([x])],
    ids=["tuple", "dataclass", "constraint"],
)
def test_the_nesting_of_an_exported_signature_is_limited(wrap):
    assert symbol_for(nested(100, wrap)) != symbol_for(nested(99, wrap))
    for depth in (101, 5000):
        with pytest.raises(ct.TileRecursionError, match="100 deep"):
            symbol_for(nested(depth, wrap))


def test_the_nesting_of_a_tuning_key_or_configuration_is_limited():
    with pytest.raises(ct.TileRecursionError, match="100 deep"):
        ct.autotune(items=[nested(5000)])
    tuned = ct.autotune(occupancy=[1], key=lambda *_: nested(5000))(add_ends)
    with pytest.raises(ct.TileRecursionError, match="100 deep"):
        launch(tuned, blank(1), (1.0,))
