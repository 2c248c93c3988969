"""Deep values, expressions and calls either work or are refused. None overflows the stack."""

import dataclasses

import pytest
from support import blank, launch, load_module

import numba_tile as ct


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


def in_a_tuple(value):
    return (value,)


def nested(wrap, depth):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


@ct.kernel
def compare(out, value):
    ct.store(out, (0,), (1 if value == value else 0))  # noqa: PLR0124


@pytest.mark.parametrize("wrap", [in_a_tuple, Box])
@pytest.mark.parametrize("kernel", [compare, ct.autotune(occupancy=(1,))(compare)])
def test_arguments_nest_as_far_as_the_limit(kernel, wrap):
    out = blank(1)
    launch(kernel, out, nested(wrap, 100))
    assert out.item() == 1
    for depth in (101, 3000):
        with pytest.raises(ct.TileRecursionError, match="100 deep"):
            launch(kernel, out, nested(wrap, depth))


@pytest.mark.parametrize(
    "wrap, message",
    [
        (in_a_tuple, "100 deep"),
        (Box, "100 deep"),
        (lambda value: {"key": value}, "100 deep"),
        (lambda value: (value,) * 1000, "262,144 items"),
    ],
)
def test_a_value_that_keeps_nesting_is_refused_at_its_line(wrap, message):
    @ct.kernel
    def grow(value):
        for _ in ct.static_iter(range(1000)):
            value = wrap(value)

    with pytest.raises(ct.TileError, match=message) as caught:
        launch(grow, 1)
    assert "value = wrap(value)" in str(caught.value)


def test_a_global_that_holds_itself_is_refused():
    table = {}
    table["itself"] = table
    with pytest.raises(ct.TileRecursionError, match="100 deep"):
        launch(ct.kernel(lambda: table["itself"]))


def test_a_long_expression_and_deep_calls_work(tmp_path):
    source = f"""
import numba_tile as ct
def down(x, n):
    return x if n == 0 else tuple(down(x, n - 1) for _ in ct.static_iter([0]))[0]
@ct.kernel
def kernel(out, x):
    ct.store(out, (0,), down({" + ".join(["x"] * 600)}, 198))
"""
    out = blank(1)
    launch(load_module(tmp_path, source).kernel, out, 1)
    assert out.item() == 600


def test_endless_recursion_in_static_code_is_an_error():
    class Settings:
        @property
        def size(self):
            return self.size

    with pytest.raises(ct.TileStaticEvalError, match="RecursionError"):
        launch(ct.kernel(lambda: ct.static_eval(Settings().size)))
    with pytest.raises(ct.TileStaticEvalError, match="RecursionError"):
        launch(
            ct.vjp(ct.kernel(lambda x: ct.static_eval(Settings().size))),
            ct.Dual(*blank(2, 1)),
        )
