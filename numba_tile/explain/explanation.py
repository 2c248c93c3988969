"""What `kernel.explain` returns."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from .as_html import as_fragment, as_page
from .as_text import as_text
from .report import Report


class Explanation:
    """What the compiler made of a kernel. It prints as text, and a notebook shows it as HTML."""

    def __init__(self, reports: Iterable[Report]) -> None:
        self._reports = list(reports)

    def __repr__(self) -> str:
        return "\n\n".join(map(as_text, self._reports))

    def _repr_html_(self) -> str:
        return "\n".join(map(as_fragment, self._reports))

    def html(self) -> str:
        """A whole page, with the layouts drawn. It has no scripts, and fetches nothing."""
        return as_page(self._reports[0].title, self._repr_html_())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes HTML if the name ends in `.html` or `.htm`, and otherwise text."""
        is_html = Path(path).suffix.lower() in (".html", ".htm")
        Path(path).write_text(self.html() if is_html else f"{self}\n", encoding="utf-8")
