"""The operations that exist only while a kernel is differentiated."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...language.arithmetic import where
from ...language.casts import as_tile
from ...language.core.base import BundleSpec, Composite, Effect, Pure, Shape, TileSpec
from ...language.core.collective import Mma
from ...language.core.memory import IndexedAccess, TiledAccess
from ...language.creation import positions
from ...language.dtypes import int32
from ...language.machine import apply
from ...language.markers import Pinned
from ...language.modes import PaddingMode
from ...language.slicing import Slice
from ...language.values import Tile


@dataclass(frozen=True, kw_only=True)
class AddToTile(TiledAccess):
    """Adds a cotangent to a gradient. The operands are those of a store, but the tile is wide.

    Whether that takes atomics is decided last, in `gradient_writes`.
    """

    writes: ClassVar[bool] = True

    extension: PaddingMode | None = None  # that of the load which it is the transpose of

    def result(self, *operands: Any) -> None:
        return None


@dataclass(frozen=True, kw_only=True)
class AddToElements(IndexedAccess):
    """The same, with the operands of a scatter."""

    writes: ClassVar[bool] = True

    def result(self, *operands: Any) -> None:
        return None


@dataclass(frozen=True)
class Pad(Composite):
    """Zeros of `shape`, with its operand's corner at `starts`. It is the transpose of a slice."""

    starts: Shape
    shape: Shape

    def result(self, tile: TileSpec) -> TileSpec:
        return TileSpec(tile.dtype, self.shape)

    def expand(self, tile: Tile) -> Tile:
        is_inside = as_tile(True)
        for axis, (start, size) in enumerate(zip(self.starts, tile.shape)):
            position = positions(self.shape, axis)
            is_inside &= (position >= start) & (position < start + size)
        shift = Slice(tuple(-start for start in self.starts), (1,) * tile.ndim, self.shape)
        return where(is_inside, apply(shift, tile), 0)


@dataclass(frozen=True)
class ContestedStore(Effect):
    """The store of a tangent, where another store may replace it. See `claims`.

    The operands are the tangent, a copy of the gradient, a mask and `rank` indices. Any others are
    those of an election.
    """

    rank: int


@dataclass(frozen=True)
class CotangentProduct(Mma):
    """A product of a cotangent with a primal value, which is operand number `primal`."""

    primal: int


@dataclass(frozen=True)
class ApplyRule(Pinned):
    """The linear map that a `CustomRule` transposes. It takes the rule, and its tangents."""

    def result(self, rule: BundleSpec, *tangents: TileSpec) -> BundleSpec:
        return rule


@dataclass(frozen=True)
class RuleTangent(Pinned):
    """Result number `index` of an `ApplyRule`."""

    index: int
    spec: TileSpec = field(repr=False)

    def result(self, rule: BundleSpec) -> TileSpec:
        return self.spec


@dataclass(frozen=True)
class Worker(Pure):
    """The number of the running block, among those that share a grid's work. See `grid_loops`."""

    def result(self) -> TileSpec:
        return TileSpec(int32)
