"""Keeps a cotangent that a loop only rescales as a fixed tile and a small factor.

If a loop does `acc = acc * shrink + p @ v` with one `shrink` for each row, as an online softmax
does, then the cotangent of `acc` is the same tile in every iteration, times a number for each row.
Carrying just those numbers frees the tile's registers, and lets it stay in shared memory as an
operand:

    for ... carrying (c = c0):                  for ... carrying (rows = 1):
        dp = c @ v.T                   ->           dp = rows * (c0 @ v.T)
        dv = p.T @ c                                dv = (rows * p).T @ c0
        yield shrink * c                            yield shrink * rows
"""

from collections.abc import Sequence

from ....ir.builder import Builder, building_before, insert_after, tile_of
from ....ir.program import Carried, Loop, Program, Statement, Value, is_call
from ....ir.queries import behind, is_defined_in, loops_around
from ....ir.rewriting import replace_uses, rewrite
from ....language.casts import cast
from ....language.core.numbers import Cast
from ....language.core.views import Broadcast, Permute, Reshape
from ....language.creation import ones
from ....language.dtypes import float16
from ....language.machine import apply
from ....language.shapes import broadcast, reshape, transpose
from ....language.values import Tile
from ..building import zeros_for
from ..operations import CotangentProduct
from ..rules.partials import mul_or_zero
from .tidy import SCALE


def factor_cotangents(program: Program) -> None:
    for loop in program.loops():
        for phi in list(loop.phis):
            if (parts := _as_scaled(phi.next)) and parts[1] is phi.current:
                _carry_factor(program, loop, phi, parts[0])
    rewrite(program, _scale_elsewhere)


def _as_scaled(tile: Value) -> tuple[Value, Value] | None:
    """The small factor and the tile, if it is their product."""
    if tile.operation == SCALE and isinstance(tile.sources[0].operation, Broadcast):
        return tile.sources[0].sources[0], tile.sources[1]
    return None


def _carry_factor(program: Program, loop: Loop, phi: Carried, factor: Value) -> None:
    first, fixed = _as_scaled(phi.initial) or (None, phi.initial)
    if not (first and first.shape == factor.shape):
        with building_before(loop) as builder, builder.tile_code():
            first, fixed = builder.value_of(ones(factor.shape, factor.dtype)), phi.initial
    small, replacements = loop.carry(first), {}
    with (builder := Builder(loop.body, loop.location)).tile_code(factor, small.current) as tiles:
        small.next = builder.value_of(mul_or_zero(*tiles))
    for old, own in zip(phi.values, small.values):
        with (builder := Builder(location=loop.location)).tile_code(own, fixed) as tiles:
            replacements[old] = builder.value_of(mul_or_zero(*tiles))
        if old is phi.current:
            loop.body.insert(0, *builder.region.take_all())
        else:
            insert_after(loop, *builder.region.take_all())
    loop.phis.remove(phi)
    replace_uses(program.walk(), replacements)


def _scale_elsewhere(statement: Statement, builder: Builder) -> Sequence[Value] | None:
    """Moves the factor from a product's fixed operand to its result, or to its other operand."""
    if not is_call(statement, CotangentProduct) or len(statement.result.shape) != 2:
        return None
    side, loops = statement.operation.primal, loops_around(statement.parent)
    primal, rounded, total = statement.args[side], statement.args[1 - side], statement.args[2]
    parts = _as_scaled(rounded.sources[0]) if isinstance(rounded.operation, Cast) else None
    if not (parts and loops) or is_defined_in(parts[1], loops[0]):
        return None
    if rounded.dtype is float16 and behind(parts[1], Cast | Reshape | Permute).dtype is not float16:
        return None  # Without its factor, it might be outside float16's small range.
    depth_axis = 1 if side else 0
    with builder.tile_code(*parts) as (factor, fixed):
        factor = reshape(factor, (1,) * (2 - factor.ndim) + factor.shape)
        fixed = cast(fixed, rounded.dtype)

        def product(other: Tile, start: Tile) -> Tile:
            operands = (fixed, other) if side else (other, fixed)
            result: Tile = apply(statement.operation, *operands, start)
            return result

        if factor.shape[depth_axis] == 1:
            unscaled = product(tile_of(primal), zeros_for(total))
            return [builder.value_of(tile_of(total) + mul_or_zero(factor, unscaled))]
        scaled = _scaled(primal, transpose(factor)) if factor.shape[1 - depth_axis] == 1 else None
        return None if scaled is None else [builder.value_of(product(scaled, tile_of(total)))]


def _scaled(operand: Value, factor: Tile) -> Tile | None:
    """The operand times `factor`, if the operand was computed and then rounded."""
    if isinstance(operand.operation, Permute):
        inner = _scaled(operand.sources[0], transpose(factor))
        return None if inner is None else transpose(inner)
    if not (isinstance(operand.operation, Cast) and operand.sources[0].dtype.is_float):
        return None
    exact = cast(tile_of(operand.sources[0]), factor.dtype)
    return cast(mul_or_zero(broadcast(factor, exact.shape), exact), operand.dtype)
