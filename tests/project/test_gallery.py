"""Runs every file of the gallery. Each checks its own kernel against NumPy."""

import runpy
from pathlib import Path

import pytest

GALLERY = Path(__file__).parents[2] / "examples/gallery"

pytestmark = pytest.mark.filterwarnings("ignore:Host array")


@pytest.mark.parametrize("path", sorted(GALLERY.glob("*.py")), ids=lambda path: path.stem)
def test_kernel(path):
    runpy.run_path(str(path))["main"]()
