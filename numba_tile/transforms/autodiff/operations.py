"""The operations that exist only while a kernel is differentiated."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...language.core.base import BundleSpec, Effect, Pure, TileSpec
from ...language.core.collective import Mma
from ...language.core.memory import IndexedAccess, TiledAccess
from ...language.dtypes import int32
from ...language.markers import Pinned


@dataclass(frozen=True, kw_only=True)
class AddToTile(TiledAccess):
    """Adds a cotangent to a gradient. The operands are those of a store, but the tile is wide.

    Whether that takes atomics is decided last, in `gradient_writes`.
    """

    writes: ClassVar[bool] = True

    def result(self, *operands: Any) -> None:
        return None


@dataclass(frozen=True, kw_only=True)
class AddToElements(IndexedAccess):
    """The same, with the operands of a scatter."""

    writes: ClassVar[bool] = True

    def result(self, *operands: Any) -> None:
        return None


Addition = AddToTile | AddToElements


@dataclass(frozen=True)
class ContestedStore(Effect):
    """The store of a tangent, where another store may replace it. See `collisions`.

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
