"""Finds the functions of the user's source that some lines are in."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import source_line, source_lines


class Span(NamedTuple):
    filename: str
    first: int
    last: int

    def holds(self, other: Span) -> bool:
        within = self.first <= other.first and other.last <= self.last
        return within and self.filename == other.filename


def spans_around(lines: Iterable[tuple[str, int]]) -> list[Span]:
    """The function of each line, in order and once. A nested one is left in its parent's span."""
    functions: dict[str, list[Span]] = {}
    spans: dict[Span, None] = {}
    for filename, number in lines:
        if filename not in functions:
            functions[filename] = _functions_in(filename)
        line = Span(filename, number, number)
        around = (span for span in functions[filename] if span.holds(line))
        spans[max(around, key=lambda span: span.first, default=line)] = None
    return [span for span in spans if not any(o != span and o.holds(span) for o in spans)]


def _functions_in(filename: str) -> list[Span]:
    try:
        module = ast.parse("".join(source_lines(filename)))
    except SyntaxError:  # A notebook's cell need not be plain Python.
        return []
    return [
        Span(filename, min([node.lineno, *(d.lineno for d in node.decorator_list)]), end)
        for node in ast.walk(module)
        if isinstance(node, ast.FunctionDef) and (end := node.end_lineno)
    ]


def source_of(span: Span) -> list[str]:
    """The lines, less the indentation of the first."""
    numbers = range(span.first, span.last + 1)
    lines = [source_line(span.filename, number).rstrip() for number in numbers]
    indent = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
    return [printable(line.removeprefix(indent).expandtabs(4)) for line in lines]


def printable(text: str) -> str:
    """A control character in a comment or a file's name would act on the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
