"""Where a load finds the elements outside its array, when the array's own stand in for them."""

from collections.abc import Sequence

from llvmlite import ir

from ..language.modes import PaddingMode
from ..primitives.assembly import I64
from .builder import TileBuilder
from .elements import resize


class ExtendedAxis:
    """Maps positions in a tile to indices along an axis, as `np.pad` does, however far outside.

    WRAP repeats every `extent` elements, and REFLECT every `2 * extent - 2`. The tile's corner is
    brought into one period first, so each element needs only an unsigned division that is as wide
    as the extent.
    """

    def __init__(
        self, builder: TileBuilder, mode: PaddingMode, corner: ir.Value, extent: ir.Value
    ) -> None:
        self._builder, self._mode, self._kind = builder, mode, extent.type
        self._last = self._either(">", builder.sub(builder.sext(extent, I64), I64(1)), I64(0))
        self._corner = corner
        if mode is PaddingMode.WRAP:
            self._period = builder.add(self._last, I64(1))
            self._corner = self._modulo(corner)
        elif mode is PaddingMode.REFLECT:
            # The period around 0 is used, since twice the extent and a tile might overflow.
            self._period = self._either(">", builder.add(self._last, self._last), I64(1))
            self._corner = builder.sub(self._modulo(builder.add(corner, self._last)), self._last)

    def index(self, position: ir.Value) -> ir.Value:
        builder = self._builder
        index = builder.add(self._corner, builder.sext(position, I64))
        if self._mode is PaddingMode.EDGE:
            return self._either("<", self._either(">", index, I64(0)), self._last)
        if self._mode is PaddingMode.WRAP:
            return self._remainder(index)
        index = self._remainder(self._either(">", index, builder.neg(index)))
        return self._either("<", index, builder.sub(self._period, index))

    def _either(self, comparison: str, first: ir.Value, second: ir.Value) -> ir.Value:
        """The lesser or the greater."""
        builder = self._builder
        return builder.select(builder.icmp_signed(comparison, first, second), first, second)

    def _modulo(self, index: ir.Value) -> ir.Value:
        builder, rest = self._builder, self._builder.srem(index, self._period)
        is_negative = builder.icmp_signed("<", rest, I64(0))
        return builder.select(is_negative, builder.add(rest, self._period), rest)

    def _remainder(self, index: ir.Value) -> ir.Value:
        narrow = (resize(self._builder, value, self._kind) for value in (index, self._period))
        return self._builder.zext(self._builder.urem(*narrow), I64)


def has_elements(builder: TileBuilder, extents: Sequence[ir.Value]) -> ir.Value | None:
    return builder.all_of(*(builder.icmp_signed(">", it, it.type(0)) for it in extents))
