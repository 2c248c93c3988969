"""Gathers all that is to be shown about a compiled kernel, for text and HTML alike."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from ..compiler.kernel import CompiledKernel
from ..compiler.resources import Resources
from ..errors import Location
from ..ir.program import Call, Program
from ..language.core.base import Operation
from ..passes.operations import WaitMma
from ..passes.plan import Plan
from ..primitives.assembly import Primitive
from ..target import WARPGROUP
from .listings import Span, printable, source_of, spans_around
from .placements import Placement
from .remarks import Remark, remark_on
from .steps import Describer, Step
from .symptoms import remarks_on_kernel


class Frame(NamedTuple):
    filename: str
    line: int
    helper: str = ""  # the name of its function, unless that is the outermost


Place = tuple[Frame, ...]  # a line of the kernel, and then of each helper that was called from it

_MNEMONIC = re.compile(r"(?<![.\w%])[a-z]\w*(?:\.[\w:]+)+")
_PLUMBING = re.compile(r"mov|mapa|bar\.warp|setmaxnreg|.*(fence|mbarrier\.|commit_|wait_group)")


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    steps: Counter[Step]  # An unrolled loop, or a helper that is called twice, repeats its steps.
    instructions: Counter[str]
    # A line of a helper follows the line that called it, and is one deeper.
    depth: int = 0
    helper: str = ""  # its name, with its file's if that is not the caller's


@dataclass(frozen=True)
class Listing:
    filename: str
    lines: list[Line]


@dataclass(frozen=True)
class Report:
    title: str
    summary: dict[str, str]
    remarks: list[Remark]
    listings: list[Listing]
    layout_names: dict[Placement, str]


def make_report(compiled: CompiledKernel) -> Report:
    program, plan, code = compiled._program, compiled._plan, compiled._function.__code__
    resources = Resources.from_log(compiled.ptxas_log)
    describer = Describer(program, plan, resources)
    steps, instructions = _steps(program, plan, describer), _instructions(compiled._lower()[0])
    listings = _listings(Frame(code.co_filename, code.co_firstlineno), steps, instructions)
    placements = dict.fromkeys(
        step.placement for listing in listings for line in listing.lines for step in line.steps
    )
    return Report(
        f"{printable(program.name)} for {plan.target}",
        dict(_summary(plan, resources, describer)),
        [*map(remark_on, plan.obstacles.get(program, ())), *remarks_on_kernel(plan, resources)],
        listings,
        {placement: _letters(n) for n, placement in enumerate(filter(None, placements))},
    )


def _listings(
    first: Frame,
    steps: defaultdict[Place, Counter[Step]],
    instructions: defaultdict[Place, Counter[str]],
) -> list[Listing]:
    """Every line of the kernel. Under each go those lines of its helpers that lead to a note."""
    noted = [*steps, *instructions]
    called: defaultdict[Frame, set[Place]] = defaultdict(set)
    for place in noted:
        called[place[0]].update(place[:length] for length in range(2, len(place) + 1))
    listings = []
    for span in spans_around(frame[:2] for frame in (first, *called)):
        lines = []
        for number, text in enumerate(source_of(span), span.first):
            own = Frame(span.filename, number)
            lines.append(Line(number, text, steps[own,], instructions[own,]))
            lines += (_helper_line(at, steps[at], instructions[at]) for at in sorted(called[own]))
        listings.append(Listing(printable(span.filename), lines))
    return listings


def _helper_line(place: Place, steps: Counter[Step], instructions: Counter[str]) -> Line:
    *_, caller, (filename, number, helper) = place
    if filename != caller.filename:
        helper += f" of {PurePath(filename).name}"
    (text,) = source_of(Span(filename, number, number))
    return Line(number, text, steps, instructions, len(place) - 1, printable(helper))


def _place(location: Location) -> Place:
    outermost, *helpers = location.frames
    return (
        Frame(outermost.filename, outermost.line),
        *(Frame(frame.filename, frame.line, frame.function) for frame in helpers),
    )


def _letters(number: int) -> str:
    """A to Z, then AA, AB and so on."""
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)


def _steps(program: Program, plan: Plan, describer: Describer) -> defaultdict[Place, Counter[Step]]:
    steps: defaultdict[Place, Counter[Step]] = defaultdict(Counter)
    last_tiles: dict[Place, Call[Operation]] = {}
    for call in program.calls():
        is_copy = call in plan.fetched_ahead.values() or plan.in_producer(call.parent)
        if is_copy or not call.location:
            continue
        place = _place(call.location)
        if step := describer.step(call):
            steps[place][step] += 1
        elif _computes_a_tile(call):
            last_tiles[place] = call
    for place, call in last_tiles.items():
        if not steps[place]:
            steps[place][describer.result(call)] = 1
    return steps


def _computes_a_tile(call: Call[Operation]) -> bool:
    is_wait = isinstance(call.operation, WaitMma)
    return call.result.is_tile and call.result.in_registers and not is_wait


def _instructions(module: Any) -> defaultdict[Place, Counter[str]]:
    """The PTX that the lowering chose. Plain arithmetic is left to LLVM, and so is not here."""
    found: defaultdict[Place, Counter[str]] = defaultdict(Counter)
    for block in (block for function in module.functions for block in function.blocks):
        for callee in (getattr(each, "callee", None) for each in block.instructions):
            if isinstance(callee, Primitive) and callee.location:
                # An instruction may come with a few short ones that prepare its operands.
                mnemonic = max(_MNEMONIC.findall(callee.asm), key=len, default="")
                if mnemonic and not _PLUMBING.match(mnemonic):
                    found[_place(callee.location)][mnemonic] += 1
    return found


def _summary(plan: Plan, resources: Resources, describer: Describer) -> Iterator[tuple[str, str]]:
    roles = f" that compute and {WARPGROUP} that load" if plan.producer else ""
    yield "Warps", f"{plan.warps // plan.split}{roles} ({plan.threads} threads)"
    trade = ", then {} to load and {} to compute".format(*plan.registers) if plan.registers else ""
    yield "Registers", f"{resources.registers} for each thread{trade}"
    spills = f"{resources.spill_stores:,} bytes stored and {resources.spill_loads:,} loaded"
    yield "Spills", spills if resources.spill_stores else "none"
    yield "Shared memory", f"{plan.shared_bytes:,} of {plan.shared_limit:,} bytes"
    blocks = [
        f"{plan.blocks_per_sm} on each multiprocessor" if plan.blocks_per_sm else "",
        "persistent" if plan.persistent else "",
        f"in clusters of {plan.cluster}" if plan.cluster > 1 else "",
        "which share each tile" if plan.split > 1 else "",
    ]
    if any(blocks):
        yield "Blocks", ", ".join(filter(None, blocks))
    for ring in plan.rings:
        yield f"Ring {ring.number}", describer.ring(ring)
