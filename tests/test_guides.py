"""Runs the code of the README and of the guides, and looks for the output that they show."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import numba_tile as ct

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "docs/tutorial.md", "docs/explain.md", "docs/tuning.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def words(text):
    """Wrapping may differ, and ptxas's count of registers does from one release to the next."""
    return re.sub(r"Registers \d+", "Registers", " ".join(text.replace("|", " ").split()))


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, tile_mode):
    if tile_mode == "simulator" and page != "README.md":
        pytest.skip("explain needs the compiler")
    monkeypatch.setenv("PYTHONPATH", str(Path(ct.__file__).parent.parent))
    monkeypatch.delenv("NUMBA_TILE_ARCH", raising=False)
    assert blocks(page, "python")
    (tmp_path / "example.py").write_text("\n\n".join(blocks(page, "python")))
    result = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    for shown in blocks(page, "text"):
        for part in shown.split("..."):
            assert words(part) in words(result.stdout)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_links_to_files_that_exist(page):
    prose = re.sub(r"```.*?```|`.*?`", "code", (ROOT / page).read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []
