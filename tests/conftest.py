"""Tests run on the GPU if there is one, and otherwise, or if asked to, in the emulator."""

import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["NUMBA_TILE_EMULATE"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
