"""The reports for a derived kernel: one for each launch, with what differentiation decided."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from ..compiler.kernel import CompiledKernel
from ..passes.obstacles import NoPersistence
from ..transforms.autodiff.plan import Clear, Launch, Note, Plan, Transfer
from .listings import printable
from .remarks import TOPICS, Remark
from .report import Line, Report, make_report
from .steps import Step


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
    launches = [step for step in plan.steps if isinstance(step, Launch)]
    for number, (kernel, own, launch) in enumerate(zip(kernels, remarks, launches), 1):
        report = _without_remarks_on_generated_code(make_report(kernel), launch, plan)
        title = report.title + f", launch {number} of {len(kernels)}" * (len(kernels) > 1)
        yield replace(report, title=title, remarks=own + report.remarks)


def _without_remarks_on_generated_code(report: Report, launch: Launch, plan: Plan) -> Report:
    """A user can't change how the workers loop, nor how temporary arrays are read and written."""
    names = {buffer.name for buffer in plan.buffers}

    def plain(line: Line) -> Line:
        steps = Counter[Step]()
        for step, count in line.steps.items():
            steps[replace(step, remarks=()) if step.action.split()[-1] in names else step] += count
        return replace(line, steps=steps)

    listings = [replace(each, lines=list(map(plain, each.lines))) for each in report.listings]
    hidden = TOPICS[NoPersistence] if launch.has_workers else None
    remarks = [remark for remark in report.remarks if remark.topic != hidden]
    return replace(report, listings=listings, remarks=remarks)


def _text(step: Clear | Transfer) -> str:
    if isinstance(step, Transfer):
        return printable(f"{step.source} is {'added' if step.adds else 'copied'} to {step.target}")
    return printable(f"{step.array} is cleared") + ", unless the grid covers it" * bool(step.unless)


def _remark(note: Note) -> Remark:
    at = note.location
    place = f" ({PurePath(at.filename).name}, line {at.line})" if at else ""
    text = note.text[0].lower() + note.text[1:]
    return Remark(printable(note.topic), printable(text + place), note.advice)
