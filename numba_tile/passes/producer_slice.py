"""The part of a kernel that some loads depend on, through data and through control."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .._numba import ir
from ..frontend.program import Call, Program, Variable
from .dead_code import backward_slice


class Slice:
    """The calls and the branches that the producer needs, to make some loads."""

    def __init__(self, program: Program, loads: Sequence[Call], extra: Collection[Variable] = ()):
        definitions, labels = program.definitions(), program.labels()
        self.rejoins = _rejoins(program)
        self.branches: set[int] = set()
        regions = {
            label: program.reachable(program.successors(label), avoiding=rejoin)
            for label, rejoin in self.rejoins.items()
        }
        # A branch is needed if it leads to a needed call, and its condition then needs more calls.
        while True:
            self.conditions = [program.blocks[label].terminator.cond for label in self.branches]
            indices = [arg for load in loads for arg in load.args]
            self.calls = backward_slice(definitions, [*self.conditions, *indices, *extra])
            busy = {labels[call] for call in (*self.calls, *loads)}
            needed = {
                label
                for label, region in regions.items()
                if region & busy or self.rejoins[label] is None
            }
            if needed == self.branches:
                break
            self.branches = needed


def _rejoins(program: Program) -> dict[int, int | None]:
    """For each branch, the first block that every path from it must reach."""
    after = program.cfg().post_dominators()
    return {
        label: max(after[label] - {label}, key=lambda other: len(after[other]), default=None)
        for label, block in program.blocks.items()
        if isinstance(block.terminator, ir.Branch)
    }
