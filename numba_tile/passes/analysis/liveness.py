"""When each tile in shared memory is live. A use of a view of the tile is a use of the tile.

A tile is named by its *owner*: the call that put it in shared memory. No phi is ever in shared
memory, so one backward walk is enough: a loop keeps alive, throughout, what it uses from outside.
"""

from ...ir.program import Call, Loop, Region, Statement, Value
from ...language.core.base import Operation, WindowSpec
from ...language.core.views import Permute, Reshape
from ...language.slicing import Slice
from ..window_operations import AwaitCopies

# The operations that can give another tile in the same shared memory.
SharedView = Reshape | Permute | Slice
Owners = frozenset[Call[Operation]]


def owner_of(tile: Value) -> Call[Operation]:
    while isinstance(tile.operation, SharedView | AwaitCopies):
        (tile,) = tile.sources
    assert tile.call
    return tile.call


def shared_tiles_used_by(statement: Statement) -> Owners:
    shared = (a for a in statement.args if a.in_shared_memory or isinstance(a.spec, WindowSpec))
    return frozenset(map(owner_of, shared))


class SharedLiveness:
    def __init__(self, program: Region) -> None:
        self.before: dict[Statement | Region, Owners] = {}
        self.after: dict[Statement, Owners] = {}
        self._visit(program, frozenset())

    def _visit(self, region: Region, live: Owners) -> Owners:
        for statement in reversed(region.statements):
            self.after[statement] = live
            if isinstance(statement, Loop):
                inside = [each for inner in statement.regions for each in inner.walk()]
                live |= frozenset().union(*map(shared_tiles_used_by, inside)).difference(inside)
            entries = [self._visit(inner, live) for inner in statement.regions]
            live = live.union(*entries).difference([statement]) | shared_tiles_used_by(statement)
            self.before[statement] = live
        self.before[region] = live
        return live
