"""NumPy arrays that a kernel captures."""

import dataclasses

import numpy as np
import pytest
from against_numpy import assert_as_numpy, assert_refused

import numba_tile as ct

pytestmark = pytest.mark.filterwarnings("ignore:Host array")

WEIGHTS = np.arange(-17, 18, dtype=np.float32).reshape(5, 7) / 8  # Products of these are exact.
X = np.arange(35, dtype=np.float32).reshape(5, 7)


def test_a_table_is_a_tile_whatever_its_strides_and_byte_order():
    backwards, swapped = WEIGHTS.T[::-1, ::2].T, WEIGHTS.astype(">f4")
    flags, small, scalar = WEIGHTS > 0, np.arange(7, dtype=np.int8), np.array(2, np.float32)

    def use(x):
        return (
            x * WEIGHTS,
            x[::2] + backwards,
            swapped - x,
            flags & (x > 20),
            small + small,
            x * scalar + WEIGHTS.shape[1],
            x[0] + WEIGHTS[-1] * WEIGHTS[1, 2],
            x[:, :3] * WEIGHTS[..., None, 4],
        )

    assert_as_numpy(use, X)


def test_a_table_goes_through_loops_and_branches():
    others = -WEIGHTS

    @ct.kernel
    def kernel(out, n):
        total, kept = WEIGHTS, others
        for i in range(n):
            total = total + (WEIGHTS if i % 3 else kept)
            if i == 4:
                total = others
                break
        ct.store(out, (0, 0), total + kept)

    for n, factor in ((0, 0), (3, 1), (9, -2)):
        out = np.ones_like(X)
        kernel[1](out, n)
        np.testing.assert_allclose(out, factor * WEIGHTS, atol=1e-6)


def test_a_table_is_an_array_to_load_and_gather():
    @ct.kernel
    def kernel(out):
        squares = ct.static_eval(np.arange(10, dtype=np.float32) ** 2)
        ct.store(out, (0, 0), ct.load(WEIGHTS, (1, 1), (1, 4), padding_mode=ct.PaddingMode.ZERO))
        ct.store(out, (1, 0), ct.gather(squares, ct.arange(4, step=4), padding_value=-1)[None])

    out = np.ones((2, 4), np.float32)
    kernel[1](out)
    np.testing.assert_array_equal(out, [[*WEIGHTS[1, 4:], 0], [0, 16, 64, -1]])


def test_every_variant_has_the_values_of_the_first_compilation():
    @dataclasses.dataclass(frozen=True)
    class Settings:
        bias: np.ndarray

    scale, settings = np.arange(4, dtype=np.float32), Settings(np.ones(4, np.float32))

    @ct.kernel
    def kernel(out):
        ct.store(out, (0,), scale + settings.bias)

    for dtype in (np.float32, np.float64):
        out = np.zeros(4, dtype)
        kernel[1](out)
        np.testing.assert_array_equal(out, [1, 2, 3, 4])
        scale[:] = settings.bias[:] = 9


def test_the_values_are_in_the_key_of_the_cache(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_TILE_CACHE_MB", "10")
    monkeypatch.setenv("NUMBA_TILE_CACHE_DIR", str(tmp_path))

    def cubin_with(values):
        def kernel(out):
            ct.store(out, (0,), values)

        return ct.kernel(kernel).compile(np.zeros(64, np.float32), target="sm_90").cubin

    for values in np.random.default_rng(0).random((2, 64), np.float32):
        assert values.tobytes() in cubin_with(values)


def test_what_cannot_be_a_table():
    words, nothing, huge = np.array(["a"]), np.zeros((0, 3)), np.zeros(1 << 20)
    assert_refused(lambda x: words, "table from a NumPy array of <U1", X)
    assert_refused(lambda x: nothing, "can't be empty", X)
    assert_refused(lambda x: huge, "past the limit of 4,194,304", X)
    assert_refused(lambda x: ct.store(WEIGHTS, (0, 0), x), "Expected an array", X)
    assert_refused(lambda x: WEIGHTS[5], "out of bounds for axis 0", X)
