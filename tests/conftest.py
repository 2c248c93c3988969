"""Unless `--tile-mode` says otherwise, tests run on a GPU if there is one, or in the emulator."""

import ctypes
import os

import pytest
import torch

from numba_tile.ir.verifier import verify
from numba_tile.passes import pipeline

# Once the package is installed, its entry point has already loaded this.
pytest_plugins = ["numba_tile.pytest_plugin"]


def pytest_addoption(parser):
    parser.addoption("--regenerate", action="store_true", help="write the golden files again")


def pytest_configure(config):
    from numba_tile.pytest_plugin import select_mode

    os.environ["NUMBA_TILE_CACHE_MB"] = "0"  # Only the tests of the cache use one: their own.
    select_mode(config.getoption("tile_mode") or "auto")
    pipeline.observers.append(verify)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def switch_off(monkeypatch):
    """Gives a function that leaves the pass of that name out of later compilations."""

    def leave_out(name):
        kept = [each for each in pipeline.PASSES if each.__name__ != name]
        assert len(kept) == len(pipeline.PASSES) - 1, f"There is no pass {name}"
        monkeypatch.setattr(pipeline, "PASSES", kept)

    return leave_out


@pytest.fixture
def compiler(tile_mode):
    """For a test of the compiler's own output, of which the simulator has none."""
    if tile_mode == "simulator":
        pytest.skip("needs the compiler")


@pytest.fixture(params=["native", "sm_80"])
def generation(request, monkeypatch):
    """Runs a test with the GPU's own instructions, and again with those of the oldest GPU."""
    if request.param != "native":
        monkeypatch.setenv("NUMBA_TILE_ARCH", request.param)


@pytest.fixture
def printed(capfd):
    """Gives a function that launches a kernel, and returns what it printed."""
    from support import DEVICE, launch  # It reads the mode, which is chosen after this file loads.

    def run(kernel, *args, **options):
        launch(kernel, *args, **options)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        ctypes.CDLL(None).fflush(None)
        return capfd.readouterr().out

    return run
