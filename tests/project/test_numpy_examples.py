"""The examples for people who come from NumPy and Numba."""

import runpy
from pathlib import Path

import numba
import numpy as np

import numba_tile as ct

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_library_adds_a_function_and_a_method(monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_module("tile_statistics")
    assert "agrees with NumPy" in capsys.readouterr().out


def test_the_simulation_takes_the_same_steps_as_its_function_does_on_the_cpu():
    model = runpy.run_path(str(EXAMPLES / "reaction_diffusion.py"))
    expected = fields = model["first_fields"](40)
    for _ in range(3):
        padded = (np.pad(field, 1, "wrap") for field in expected)
        expected = model["react"](*padded, model["FEED"], model["KILL"])
    np.testing.assert_allclose(model["simulate"](fields, 3), expected, atol=1e-6)


@numba.njit
def standardise(x):
    centred = x - x.mean()
    return centred / np.sqrt(np.mean(centred**2) + 1e-5)


def test_one_function_runs_on_the_cpu_and_on_tiles():
    @ct.kernel
    def rows(x, out, N: ct.Constant[int]):
        b, i = ct.bid(0), ct.bid(1)
        ct.store(out[b, i], (0,), standardise(ct.load(x[b, i], (0,), (N,))))

    x = np.random.default_rng(0).normal(5, 3, (2, 3, 1000)).astype(np.float32)
    out = np.zeros_like(x)
    rows[2, 3](x, out, 1000)
    expected = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5)
    np.testing.assert_allclose(out, expected, atol=1e-5)
    np.testing.assert_allclose(np.apply_along_axis(standardise, 2, x), expected, atol=1e-5)
