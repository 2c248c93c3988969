"""The examples for people who come from NumPy and Numba."""

import runpy
from pathlib import Path

import numpy as np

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
