"""Runs the commands of docs/testing.md on its examples, and looks for the output that it shows."""

import os
import re
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from numba_tile.simulator.thread_maths import LIBDEVICE

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "testing.md").read_text()
FILES = re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL)
COMMANDS = re.findall(r"```console\n\$ (.*?)\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("example", range(len(FILES)), ids=[name for name, _ in FILES])
def test_an_example_prints_what_the_page_says(example, tmp_path):
    (name, text), (command, expected) = FILES[example], COMMANDS[example]
    (tmp_path / name).write_text(text)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    if "numba_tile.pytest_plugin" not in entry_points(group="pytest11").names:
        environment["PYTEST_PLUGINS"] = "numba_tile.pytest_plugin"
    result = subprocess.run(
        ["bash", "-c", command], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert expected.strip() in result.stdout + result.stderr


def test_the_page_lists_the_libdevice_functions():
    assert " ".join(LIBDEVICE) in " ".join(PAGE.split())
