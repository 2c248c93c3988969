"""Kernels inside JAX's computations."""

import functools
import itertools
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import ON_CPU, load_module

import numba_tile as ct

# By default JAX takes most of the GPU's memory, which other tests need.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if ON_CPU:
    os.environ["JAX_PLATFORMS"] = "cpu"
jax = pytest.importorskip("jax")
jnp = jax.numpy
if not ON_CPU and jax.default_backend() == "cpu":
    pytest.skip("this JAX can't use the GPU", allow_module_level=True)

from numba_tile.jax import InputOutput, OutputPlaceholder, cutile_call  # noqa: E402

ROOT = Path(__file__).parents[2]


@ct.kernel
def scale(x, out, factor=2):
    ct.store(out, (ct.bid(0),), (ct.load(x, (ct.bid(0),), (64,)) * factor).astype(out.dtype))


@ct.kernel
def add_reversed(x, total):
    for i in range(4):
        ct.store(total, (i,), ct.load(total, (i,), (1,)) + ct.load(x, (3 - i,), (1,)))


def like(x):
    return OutputPlaceholder(x.shape, x.dtype)


def scaled(x, *factor):
    return cutile_call((ct.cdiv(len(x), 64),), scale, (x, like(x), *factor))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "complex64"])
def test_between_other_operations(dtype):
    x = (jnp.arange(100) % 9).astype(dtype)
    assert_array_equal(jax.jit(lambda x: scaled(scaled(x + 1), 3) - 1)(x), 6 * x + 5)


def test_outside_jit_and_with_values_that_compare_equal():
    x = jnp.full(3, 2**24 + 1)
    assert_array_equal(scaled(x, 1), [2**24 + 1] * 3)
    assert_array_equal(scaled(x, 1.0), [2**24] * 3)


def test_an_update_leaves_the_old_value():
    x = jnp.arange(4)
    update = jax.jit(lambda x: cutile_call((1,), add_reversed, (x, InputOutput(x))))
    assert_array_equal(update(x), [3, 3, 3, 3])
    assert_array_equal(x, [0, 1, 2, 3])


def test_a_donated_array_is_updated_where_it_is():
    def update(x, total):
        return cutile_call((1,), add_reversed, (x, InputOutput(total)))

    total = jnp.ones(4, jnp.int32) + 9
    address = total.unsafe_buffer_pointer()
    total = jax.jit(update, donate_argnums=1)(jnp.arange(4), total)
    assert_array_equal(total, [13, 12, 11, 10])
    assert total.unsafe_buffer_pointer() == address


def test_tuples_and_several_results():
    @ct.kernel
    def mix(first, pair, TILE: ct.Constant[int], last):
        x, y = ct.load(pair[0], (0,), (TILE,)), ct.load(pair[1], (0,), (TILE,))
        ct.store(first, (0,), x + y)
        ct.store(pair[1], (0,), x * y)
        ct.store(last, (0,), x - y)

    x, y = jnp.arange(8.0), jnp.arange(8.0) + 3
    results = cutile_call((1,), mix, (like(x), (x, InputOutput(y)), 8, like(x)))
    assert_array_equal(results, (x + y, x * y, x - y))


def test_a_product():
    @ct.kernel
    def matmul(a, b, out):
        acc = ct.zeros((64, 64), ct.float32)
        for k in range(a.shape[1] // 64):
            acc = ct.mma(ct.load(a, (0, k), (64, 64)), ct.load(b, (k, 0), (64, 64)), acc)
        ct.store(out, (0, 0), acc)

    a = np.random.default_rng(0).integers(-2, 3, (64, 128)).astype(np.float32)
    out = OutputPlaceholder((64, 64), jnp.float32)
    gram = jax.jit(lambda a: cutile_call((1,), matmul, (a, a.T, out)))
    assert_array_equal(gram(jnp.asarray(a, jnp.bfloat16)), a @ a.T)


def test_in_a_loop_and_under_vmap():
    x = jnp.arange(12.0).reshape(3, 4)
    eightfold = jax.vmap(lambda row: jax.lax.fori_loop(0, 3, lambda _, row: scaled(row), row))
    assert_array_equal(jax.jit(eightfold)(x), 8 * x)


def test_a_tuned_kernel_updates_only_once():
    @ct.autotune(TILE=(32, 64))
    @ct.kernel
    def bump(x, TILE: ct.Constant[int]):
        ct.store(x, (ct.bid(0),), ct.load(x, (ct.bid(0),), (TILE,)) + 1)

    def bumped(x):
        return cutile_call(lambda config: (128 // config["TILE"],), bump, (InputOutput(x),))

    assert_array_equal(jax.jit(bumped)(jnp.arange(128)), np.arange(128) + 1)


def test_errors_come_while_tracing(tile_mode):
    if tile_mode == "simulator":
        pytest.skip("the simulator compiles nothing")
    x = jnp.arange(4)
    for args, error, message in [
        ((like(x), x), ct.TileValueError, "writes to `out`.*InputOutput"),
        ((x, x), ct.TileValueError, "needs an OutputPlaceholder"),
        ((x, InputOutput(1)), ct.TileTypeError, "needs an array, got int"),
        ((x, like(x), {1}), ct.TileTypeError, "not hashable"),
        ((x.reshape(2, 2), like(x)), ct.TileTypeError, "in scale"),
        ((x,), ct.TileTypeError, "expects 3 arguments"),
    ]:
        with pytest.raises(error, match=message):
            jax.eval_shape(lambda: cutile_call((1,), scale, args))


def test_a_plain_launch_under_jit_is_refused():
    with pytest.raises(ct.TileTypeError, match="JAX is tracing.*cutile_call"):
        jax.jit(lambda x: ct.launch(None, (1,), scale, (x, x)))(jnp.ones(64))


@ct.kernel
def multiply(x, y, out, signs, unused):
    product = ct.load(x, (0,), (8,)) * ct.load(y, (0,), (8,))
    ct.store(out, (0,), product)
    ct.store(signs, (0,), (product.real > 0).astype(ct.int32))
    ct.store(unused, (0,), product + 1)


def times(x, y):
    signs = OutputPlaceholder(x.shape, jnp.int32)
    out, signs, _ = cutile_call((1,), multiply, (x, y, like(x), signs, like(x)))
    return out + signs


def plain_times(x, y):
    return x * y + ((x * y).real > 0)


def small_numbers(count, dtype="float32"):
    real, imaginary = np.random.default_rng(0).integers(-3, 4, (2, count, 6))
    return jnp.asarray(real + 1j * imaginary if dtype == "complex64" else real, dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_both_derivatives(dtype, wrap):
    def derivatives(f, x, y, u, v):
        return jax.jvp(f, (x, y), (u, v)), jax.vjp(f, x, y)[1](u)

    arrays = small_numbers(4, dtype)
    found = wrap(functools.partial(derivatives, times))(*arrays)
    assert_array_equal(found, derivatives(plain_times, *arrays))


@ct.kernel
def square_each(inputs, outputs):
    ct.store(outputs[ct.bid(0)], (0,), ct.load(inputs[ct.bid(0)], (0,), (8,)) ** 2)


def test_a_list_of_which_only_part_has_derivatives():
    x, y = small_numbers(2)

    def first_square(x):
        return cutile_call((2,), square_each, ([x, y], [like(x), like(y)]))[0]

    assert_array_equal(jax.grad(lambda x: first_square(x).sum())(x), 2 * x)
    assert_array_equal(jax.jvp(first_square, (x,), (y,))[1], 2 * x * y)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x, y: jax.grad(lambda x: jax.jit(f)(x, y).sum())(x),
        lambda f, x, y: jax.grad(lambda x: jax.checkpoint(f)(x, x).sum())(x),
        lambda f, x, y: jax.grad(lambda y: jax.lax.fori_loop(0, 2, lambda _, x: f(x, y), x)[1])(y),
        lambda f, x, y: jax.jacfwd(f)(x, y),
        lambda f, x, y: jax.jacrev(f)(x, y),
        lambda f, x, y: jax.vmap(jax.grad(lambda x: f(x, y).sum()), 1)(jnp.stack([x, y], 1)),
        lambda f, x, y: jax.grad(lambda y: jax.vmap(f, (0, None))(jnp.stack([x, y]), y).sum())(y),
        lambda f, x, y: jax.grad(lambda v: jax.vjp(f, x, y)[1](v)[0].sum())(x),
    ],
)
def test_derivatives_among_other_transformations(transform):
    x, y = small_numbers(2)
    assert_array_equal(transform(times, x, y), transform(plain_times, x, y))


def test_a_second_derivative_is_refused():
    for outer, inner in itertools.product((jax.jacfwd, jax.jacrev), repeat=2):
        with pytest.raises(ct.TileUnsupportedFeatureError, match="no second derivatives"):
            outer(inner(lambda x: times(x, x)))(jnp.ones(6))


def test_gradients_through_an_update():
    @ct.kernel
    def add_pairs(x, totals):
        ct.atomic_add(totals, ct.arange(8, dtype=ct.int32) // 2, ct.load(x, (0,), (8,)))

    def added(x, totals):
        return cutile_call((1,), add_pairs, (x, InputOutput(totals)))

    x, totals = jnp.arange(8.0), jnp.arange(5.0)
    assert_array_equal(jax.grad(lambda x: added(x, totals) @ totals)(x), x // 2)
    results = jax.jvp(lambda x: added(x, totals), (x,), (x,))
    assert_array_equal(results, [[1, 6, 11, 16, 4], [1, 5, 9, 13, 0]])
    with pytest.raises(ct.TileUnsupportedFeatureError, match="respect to an InputOutput"):
        jax.grad(lambda totals: added(x, totals).sum())(totals)
    with pytest.raises(ct.TileUnsupportedFeatureError, match="both read and written"):
        jax.grad(lambda x: cutile_call((1,), add_reversed, (x, InputOutput(totals))).sum())(x)


def test_an_update_that_the_kernel_does_not_write_has_no_derivative():
    @ct.kernel
    def reads_only(x, kept, out):
        ct.store(out, (0,), ct.load(x, (0,), (8,)) * ct.load(kept, (0,), (8,)))

    def run(x):
        return sum(cutile_call((1,), reads_only, (x, InputOutput(y), like(x))))

    x, y = small_numbers(2)
    assert_array_equal(jax.jvp(run, (x,), (x,))[1], x * y)
    assert_array_equal(jax.vjp(run, x)[1](x)[0], x * y)


def test_a_tuned_kernel_with_its_own_rule():
    @ct.custom_vjp
    def rounded(x):
        return ct.floor(x)

    rounded.defvjp(lambda x: (ct.floor(x), ()), lambda saved, gradient: (3 * gradient,))

    @ct.autotune(TILE=(4, 8))
    @ct.kernel
    def round_down(x, out, TILE: ct.Constant[int]):
        ct.store(out, (ct.bid(0),), rounded(ct.load(x, (ct.bid(0),), (TILE,))))

    def run(x):
        return cutile_call(lambda config: (8 // config["TILE"],), round_down, (x, like(x)))

    x = jnp.arange(8.0)
    assert_array_equal(jax.vjp(run, x)[1](x)[0], 3 * x)
    with pytest.raises(ct.TileUnsupportedFeatureError, match="custom_vjp in forward mode"):
        jax.jvp(run, (x,), (x,))


def test_through_the_alias():
    code = """
import sys, numba_tile
assert not {"jax", "torch"} & set(sys.modules)
numba_tile.install_alias()
from cuda.tile.jax import cutile_call
import numba_tile.jax
assert cutile_call is numba_tile.jax.cutile_call
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_example():
    runpy.run_path(str(ROOT / "examples/with_jax.py"), run_name="__main__")


def test_the_manual(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/frameworks.md").read_text(), re.S)
    load_module(tmp_path, blocks[0] + "".join(block for block in blocks if "jax" in block))
