"""The reports for a derived kernel: one for each launch, with what differentiation decided."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from ..compiler.kernel import CompiledKernel
from ..transforms.autodiff.plan import Clear, Launch, Note, Plan, Transfer
from .listings import printable
from .remarks import Remark
from .report import Report, make_report


def reports_on(plan: Plan, kernels: Sequence[CompiledKernel]) -> Iterator[Report]:
    """A step that is no launch is shown with the launch that it prepares or finishes."""
    remarks: list[list[Remark]] = [[] for _ in kernels]
    done = 0
    for step in plan.steps:
        if isinstance(step, Launch):
            remarks[done] += map(_remark, step.notes)
            done += 1
        else:
            is_after = done == len(kernels) or (isinstance(step, Transfer) and done > 0)
            remarks[done - is_after].append(
                Remark("Afterwards" if is_after else "First", _text(step))
            )
    for number, (kernel, own) in enumerate(zip(kernels, remarks), 1):
        report = make_report(kernel)
        title = report.title + f", launch {number} of {len(kernels)}" * (len(kernels) > 1)
        yield replace(report, title=title, remarks=own + report.remarks)


def _text(step: Clear | Transfer) -> str:
    if isinstance(step, Transfer):
        return printable(f"{step.source} is {'added' if step.adds else 'copied'} to {step.target}")
    return printable(f"{step.array} is cleared") + ", unless the grid covers it" * bool(step.unless)


def _remark(note: Note) -> Remark:
    at = note.location
    place = f" ({PurePath(at.filename).name}, line {at.line})" if at else ""
    text = note.text[0].lower() + note.text[1:]
    return Remark(printable(note.topic), printable(text + place), note.advice)
