"""Unless `--tile-mode` says otherwise, tests run on a GPU if there is one, or in the emulator."""

import os

import pytest
import torch

# Once the package is installed, its entry point has already loaded this.
pytest_plugins = ["numba_tile.pytest_plugin"]


def pytest_configure(config):
    from numba_tile.pytest_plugin import select_mode

    os.environ["NUMBA_TILE_CACHE_MB"] = "0"  # Only the tests of the cache use one: their own.
    select_mode(config.getoption("tile_mode") or "auto")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
