"""When each tile in shared memory is needed. A view of a tile counts as a use of the tile."""

from __future__ import annotations

from collections.abc import Iterator

from ..frontend.program import Call, Program, Variable
from ..language.core.views import Permute, Reshape


class SharedLiveness:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.owners: dict[Variable, Call] = {}  # the call that put each tile in shared memory
        for call in program.calls():
            if call.target.in_shared_memory:
                is_view = isinstance(call.operation, Reshape | Permute)
                self.owners[call.target] = self.owners[call.args[0]] if is_view else call
        self.live_in: dict[int, frozenset[Call]] = dict.fromkeys(program.blocks, frozenset())
        changed = bool(self.owners)
        while changed:
            before = dict(self.live_in)
            for label in reversed(program.blocks):
                self.live_in[label] = self._live_at_start(label)
            changed = before != self.live_in

    def _live_at_start(self, label: int) -> frozenset[Call]:
        live = self.live_out(label)
        for _, before, _ in self.backwards(label):
            live = before
        return live

    def used_by(self, call: Call) -> frozenset[Call]:
        return frozenset(self.owners[arg] for arg in call.args if arg in self.owners)

    def live_out(self, label: int) -> frozenset[Call]:
        return frozenset().union(*(self.live_in[other] for other in self.program.successors(label)))

    def backwards(self, label: int) -> Iterator[tuple[Call, frozenset[Call], frozenset[Call]]]:
        """Each call of a block, last first, with what is live before it and after it."""
        after = self.live_out(label)
        for call in reversed(self.program.blocks[label].calls):
            before = (after - {call}) | self.used_by(call)
            yield call, before, after
            after = before
