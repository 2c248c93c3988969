"""Operations that compute nothing, and only tell differentiation what to do.

They are emitted only while a kernel is read for `vjp` or `jvp`, so an ordinary launch has none.
"""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from .core.base import BundleSpec, Operation, Pure, TileSpec
from .machine import apply
from .values import Tile

is_differentiating = contextvars.ContextVar("is_differentiating", default=False)


@dataclass(frozen=True)
class Surrogate(Pure):
    """Its first operand, with the derivative of its second. With no second, it is a constant.

    If it hides an argument from the code of a `custom_vjp` function, `helper` is that one's name.
    """

    helper: str = ""

    def result(self, tile: TileSpec, *like: TileSpec) -> TileSpec:
        return tile


@dataclass(frozen=True)
class Pinned(Operation):
    """An operation that stays where it was emitted, for as long as something uses it."""

    has_effect: ClassVar[bool] = False
    is_pure: ClassVar[bool] = False


@dataclass(frozen=True)
class RuleCotangent(Pinned):
    """Stands for the gradient of one result of a `custom_vjp` function, in the code of its rule."""

    spec: TileSpec = field(repr=False)

    def result(self) -> TileSpec:
        return self.spec


@dataclass(frozen=True)
class CustomRule(Pinned):
    """Ends the code of a rule, which begins at its first `RuleCotangent`.

    The operands are the function's `arguments`, the gradient that the rule gives for each of them,
    and then the rule's cotangents. The result is opaque.
    """

    function: str
    arguments: int

    def result(self, *operands: TileSpec) -> BundleSpec:
        return BundleSpec((), ())


@dataclass(frozen=True)
class RuleResult(Pinned):
    """Its first operand, as result number `index` of the `CustomRule` that is its second."""

    index: int

    def result(self, tile: TileSpec, rule: BundleSpec) -> TileSpec:
        return tile


def with_derivative_of(like: Callable[[], Any], tile: Tile) -> Tile:
    """For a float that was made from bits: `tile`, which is differentiated as `like()` would be."""
    if is_differentiating.get() and tile.dtype.is_float and tile.constant is None:
        return apply(Surrogate(), tile, like())
    return tile
