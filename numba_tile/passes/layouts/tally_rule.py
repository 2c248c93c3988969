"""The layout rule of a tally, whose bins are in shared memory while the threads add to them."""

from collections.abc import Iterator

from ...language.core.tally import Tally
from ...layout.conversion import ThroughShared
from ...layout.shared import row_major
from .mover import Mover
from .preferences import Anchor, Link
from .rules import LAYOUT_RULES, LayoutRule, default_anchors, same_layout


@LAYOUT_RULES.register(Tally)
class Binning(LayoutRule):
    """Any layout suits the indices, and any other the result. A weight goes with its index."""

    def links(self, warps: int) -> Iterator[Link]:
        if self.tiles:
            yield from same_layout(self.tiles[0], self.tiles[1:])

    def anchors(self, warps: int) -> Iterator[Anchor]:
        return default_anchors(self.result, [], warps)

    def fit(self, mover: Mover) -> None:
        self.call.args[0] = indices = mover.in_registers(self.call.args[0])
        self.put_in(mover, indices.register_layout)
        spare = len(self.call.args) == 1  # Without weights, one more bin takes the stray indices.
        bins = row_major((self.result.size + spare,), self.result.dtype.itemsize)
        self.plan.exchanges[self.call] = [ThroughShared(bins, rounds=())]
