"""The examples of any shape, slicing, sorting and random numbers. Each checks its own result."""

import re
import runpy
from pathlib import Path

import pytest
from support import load_module

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.filterwarnings("ignore:Host array")


def test_the_manual(tmp_path):
    page = (ROOT / "docs/beyond-cutile.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(blocks) >= 4
    load_module(tmp_path, "\n".join(blocks))


@pytest.mark.parametrize("name", ["topk_router", "stencil"])
def test_example(name):
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
