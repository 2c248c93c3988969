"""Kernels inside JAX's computations."""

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
