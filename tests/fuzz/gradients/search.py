"""Writes programs from seeds, checks them, and shrinks a failure by deleting its statements."""

import os
import random
import re
import warnings
from unittest import mock

import torch
from derivatives import check_against_float64, check_derivatives

from numba_tile.ir.verifier import verify
from numba_tile.passes import pipeline
from numba_tile.runtime import derivations
from numba_tile.transforms.autodiff.plan import Launch
from numba_tile.transforms.autodiff.rules.tapes import Tapes
from numba_tile.transforms.autodiff.schedule import strips
from numba_tile.transforms.autodiff.schedule.gradient_writes import Method

from ..search import Search
from .claims import Indices, check_claims
from .masked_rows import MaskedRows
from .normalisers import Normaliser
from .passes import Passes
from .products import Attention, Matmul
from .statements import Statements
from .stencils import Stencil
from .text import loaded

WRITERS = {
    "statements": Statements,
    "matmul": Matmul,
    "attention": Attention,
    "normaliser": Normaliser,
    "passes": Passes,
    "stencil": Stencil,
    "masked": MaskedRows,
    "indices": Indices,
}
# How a plan's notes begin, for each of the ways that differentiation has.
FEATURES = {
    "a cancelled maximum": "An extremum here cancels",
    "a tape": "Each iteration saves",
    "checkpoints": "The loop keeps",
    "claims": "Stores may meet",
    "workers": "Each block does the work",
    "an interchange": "This gradient is a matmul",
    "a stored result": "What the forward kernel stored",
    "a gathered halo": "Each block gathers",
    **{
        f"the method {method.name}": method.value
        for method in Method
        if "FLOAT32" not in method.name
    },
}


def check(text):
    """Returns the names of what the program reached."""
    program, notes, reverse = loaded(text), [], derivations.plan_vjp
    torch.manual_seed(0)
    if program.KIND == "indices":
        return {program.KIND, *check_claims(program)}

    def reverse_and_keep_notes(*args):
        plan = reverse(*args)
        launches = [step for step in plan.steps if isinstance(step, Launch)]
        for launch in launches:  # The simulator would not look at a statement that never runs.
            verify(launch.program, "plan_vjp")
        notes[:] = (note.text for launch in launches for note in launch.notes)
        return plan

    has_room = (lambda *args: False) if program.FRUGAL else Tapes._has_room
    with (
        mock.patch.dict(os.environ, NUMBA_TILE_CACHE_MB="0"),
        warnings.catch_warnings(action="ignore", category=UserWarning),  # of an unread grid axis
        mock.patch.object(pipeline, "observers", [verify]),
        mock.patch.object(Tapes, "_has_room", has_room),
        mock.patch.object(strips, "_STRIP_ELEMENTS", program.STRIP),
        mock.patch.object(derivations, "plan_vjp", reverse_and_keep_notes),
    ):
        args, options = program.arguments(), {"grid": program.GRID}
        check_derivatives(program.kernel, *args, accumulate=program.ACCUMULATE, **options)
        if program.NARROW:
            check_against_float64(
                program.kernel, *args, dtype=getattr(torch, program.NARROW), **options
            )
    reached = (name for name, start in FEATURES.items() if any(n.startswith(start) for n in notes))
    return {program.KIND, *reached}


class GradientSearch(Search):
    def __init__(self, shrink_seconds=30, check=check, kinds=tuple(WRITERS)):
        super().__init__(shrink_seconds, check)
        self.kinds = kinds

    def _batch(self, seed):
        kind = (source := random.Random(seed)).choice(self.kinds)
        text = f"KIND = {kind!r}\n{WRITERS[kind](source).write()}"
        if not self._explore(text):
            return
        while shorter := next(filter(self._shrink, _without_each_statement(text)), None):
            text = shorter


def _without_each_statement(text):
    """A statement goes with the lines that are indented under it, or leaves them in its place."""
    lines = text.splitlines(keepends=True)
    first = next(number for number, line in enumerate(lines) if line.startswith("def kernel")) + 1
    for start in reversed(range(first, len(lines))):
        if re.fullmatch(r" +k\d+ \+= 1\n", lines[start]):  # Without it, a loop would never end.
            continue
        later = range(start + 1, len(lines))
        stop = next((n for n in later if _depth(lines[n]) <= _depth(lines[start])), len(lines))
        yield "".join(lines[:start] + lines[stop:])
        if stop > start + 1:
            yield "".join(
                [*lines[:start], *(x[4:] for x in lines[start + 1 : stop]), *lines[stop:]]
            )


def _depth(line):
    return len(line) - len(line.lstrip())
