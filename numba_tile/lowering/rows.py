"""The operations on whole rows."""

import functools

from llvmlite import ir

from ..ir.program import Call
from ..language.core.base import TileSpec
from ..language.core.collective import Step
from ..language.core.rows import MapRows, TakeAlong
from ..language.dtypes import DType
from ..layout.linear import Columns, axis_bits, position_in
from ..layout.registers import Layout
from ..primitives import threads
from ..primitives.assembly import I32
from .builder import TileBuilder
from .elements import through_words
from .elementwise import compute
from .moves import convert
from .registry import Operand, TileOperand, Values, lowers
from .shared_access import part_of


def _rows_of(tile: TileOperand) -> list[Values]:
    """The layout rule gave the lowest bits of a register's number to the position in a row."""
    shape = tile.spec.shape
    pitch = 1 << len(axis_bits(shape)[-1])
    return [tile.values[first : first + shape[-1]] for first in range(0, len(tile.values), pitch)]


@lowers(MapRows)
def lower_map_rows(builder: TileBuilder, call: Call[MapRows], *tiles: TileOperand) -> Values:
    def do(step: Step, dtypes: list[DType], operands: list[Values]) -> Values:
        return compute(builder, step.operation, dtypes, operands)

    values, pitch = [], 1 << len(axis_bits(call.result.shape)[-1])
    for rows in zip(*map(_rows_of, tiles)):
        results = call.operation.combiner.run([[x] for row in rows for x in row], do)
        values += [x for (x,) in results] + results[0] * (pitch - len(results))
    return values


class _Taking:
    """Narrows the candidates of a `TakeAlong`, by the bits of the position that is wanted."""

    def __init__(
        self, builder: TileBuilder, bits: Columns, tile: TileOperand, positions: Values
    ) -> None:
        self.builder, self.bits, self.positions = builder, bits, positions
        self.values, self.layout = tile.values, tile.layout
        self.final = tile.layout.without(bits)
        # After a broadcast, many registers hold one position.
        self.has_bit = functools.cache(self._has_bit)
        self.lane_of = functools.cache(self._lane_of)

    def _wanted(self, layout: Layout) -> Values:
        return [self.positions[self.final.register_of(index)] for index in layout.indices()]

    def _has_bit(self, position: ir.Value, bit: int) -> ir.Value:
        masked = self.builder.and_(position, I32(position_in(self.bits, bit)))
        return self.builder.icmp_unsigned("!=", masked, I32(0))

    def _lane_of(self, position: ir.Value) -> ir.Value:
        builder, lanes = self.builder, self.layout.lanes
        along = builder.mapped(position, [position_in(lanes, bit) for bit in self.bits])
        others = builder.mapped_thread([position_in(lanes, bit) for bit in self.final.lanes])
        return builder.or_(along, others)

    def among_registers(self) -> None:
        for bit in [bit for bit in self.bits if bit in self.layout.registers]:
            rest = self.layout.without([bit])
            low, high = (part_of(self.values, self.layout, rest, half) for half in (0, bit))
            tests = [self.has_bit(position, bit) for position in self._wanted(rest)]
            self.values, self.layout = list(map(self.builder.select, tests, high, low)), rest

    def among_lanes(self) -> None:
        def fetch(value: ir.Value, position: ir.Value) -> ir.Value:
            builder, lane = self.builder, self.lane_of(position)
            return through_words(builder, value, lambda word: threads.shuffle(builder, word, lane))

        if along := [bit for bit in self.bits if bit in self.layout.lanes]:
            self.values = list(map(fetch, self.values, self._wanted(self.layout)))
            self.layout = self.layout.without(along)

    def among_warps(self, call: Call[TakeAlong]) -> None:
        builder = self.builder
        for trip in builder.plan.exchanges.get(call, ()):
            own = Operand(self.values, TileSpec(call.result.dtype), self.layout)
            self.layout = self.layout.with_registers(
                [b for b in self.bits if b in own.layout.warps]
            )
            self.values = convert(builder, trip, own, self.layout, builder.scratch(call))
            self.among_registers()


@lowers(TakeAlong)
def lower_take_along(
    builder: TileBuilder, call: Call[TakeAlong], tile: TileOperand, index: TileOperand
) -> Values:
    taking = _Taking(builder, axis_bits(tile.spec.shape)[call.operation.axis], tile, index.values)
    taking.among_registers()
    taking.among_lanes()
    taking.among_warps(call)
    return taking.values
