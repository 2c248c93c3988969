"""A report for a terminal."""

import textwrap
from collections.abc import Iterator

from .remarks import Remark
from .report import Line, Listing, Report

_WIDTH = 100
_MARGIN = " " * 6 + "| "
_GLUE = "\N{NO-BREAK SPACE}"


def as_text(report: Report) -> str:
    lines = [report.title]
    lines += (f"  {name:<14} {value}" for name, value in report.summary.items())
    lines += (text for remark in report.remarks for text in _remark(remark, "  "))
    for listing in report.listings:
        lines += ["", listing.filename]
        lines += _listing(listing, report)
    if report.layout_names:
        lines += ["", "Layouts"]
        lines += (f"  {name:<4}{placement}" for placement, name in report.layout_names.items())
    return "\n".join(lines)


def _listing(listing: Listing, report: Report) -> Iterator[str]:
    """Notes are indented under their line, and so are the lines of the helpers that it calls."""
    for line in listing.lines:
        if line.depth == 0:
            indent = len(line.text) - len(line.text.lstrip())
            yield f"{line.number:>5}   {line.text}".rstrip()
        margin = _MARGIN + " " * (indent + 2 * line.depth)
        if line.depth > 0:
            room = max(_WIDTH - len(margin) - len(line.helper) - len("in , line 999: "), 40)
            source = line.text if len(line.text) <= room else line.text[: room - 3] + "..."
            yield f"{margin}in {line.helper}, line {line.number}: {source}"
        yield from _notes(line, report, margin + "  ")


def _notes(line: Line, report: Report, margin: str) -> Iterator[str]:
    for step, count in line.steps.items():
        layout = f" in layout {report.layout_names[step.placement]}" if step.placement else ""
        how = f", {step.how}" if step.how else ""
        times = f" ({count} times)" if count > 1 else ""
        yield from _wrapped(f"{step.action}: {step.tile}{layout}{how}{times}", margin)
        for remark in step.remarks:
            yield from _remark(remark, margin + "  ")
    if line.instructions:
        counts = (f"{count}{_GLUE}{name}" for name, count in line.instructions.items())
        for text in _wrapped(f"PTX:{_GLUE}{', '.join(counts)}", margin):
            yield text.replace(_GLUE, " ")


def _remark(remark: Remark, margin: str) -> list[str]:
    mark = "!" if remark.advice else "-"
    return _wrapped(f"{mark} {remark.topic}: {remark.reason}. {remark.advice}", margin)


def _wrapped(text: str, margin: str) -> list[str]:
    return textwrap.wrap(
        text,
        max(_WIDTH, len(margin) + 40),
        initial_indent=margin,
        subsequent_indent=margin + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
