"""Computes an induction variable from its loop's index, so that the loop need not carry it.

A carried index would need a tape, and nothing could be proved about the elements that it reaches.

    for k in range(0, n, 1) carrying (at = first):          for k in range(0, n, 1):
        store(out, at, ...)                          ->         store(out, first + 64 * k, ...)
        yield at + 64
"""

from ....ir.builder import Builder, tile_of
from ....ir.program import Carried, For, Program, Value
from ....ir.queries import is_defined_in, uniform_literal
from ....ir.rewriting import replace_uses
from ....language.casts import cast
from ....language.core.base import TileSpec
from ....language.core.elementwise import Elementwise
from ....language.dtypes import int64
from ....language.values import Tile
from ...simplify import simplify


def replace_induction_variables(program: Program) -> None:
    for loop in program.loops():
        for phi in loop.phis:
            if isinstance(loop, For) and (increment := _increment(phi, loop)):
                _replace(loop, phi, increment)
    simplify(program)


def _increment(phi: Carried, loop: For) -> Value | None:
    """What each iteration adds to it or takes from it, if that is a fixed integer."""
    if not (isinstance(phi.result.spec, TileSpec) and phi.result.dtype.is_integer):
        return None
    operands = list(phi.next.sources)
    if phi.next.operation == Elementwise("add") and phi.current in operands:
        operands.remove(phi.current)
    elif phi.next.operation != Elementwise("sub") or operands[0] is not phi.current:
        return None
    return None if is_defined_in(operands[-1], loop) else operands[-1]


def _replace(loop: For, phi: Carried, increment: Value) -> None:
    with (builder := Builder(location=loop.location)).tile_code():
        initial, change = tile_of(phi.initial), _change_so_far(loop, increment)
        adds = phi.next.operation == Elementwise("add")
        current = builder.value_of(initial + change if adds else initial - change)
    replace_uses([loop, *loop.body.walk()], {phi.current: current})
    loop.body.insert(0, *builder.region.take_all())


def _change_so_far(loop: For, increment: Value) -> Tile:
    """It divides only if it must, because `ownership` can't see through a quotient."""
    (start, _, step), dtype = loop.args, increment.dtype
    distance = cast(tile_of(loop.index), int64) - cast(tile_of(start), int64)
    ours, theirs = uniform_literal(increment), uniform_literal(step)
    per_unit: Tile | int = tile_of(increment)
    if ours and theirs and int(theirs.value) > 1 and int(ours.value) % int(theirs.value) == 0:
        per_unit = int(ours.value) // int(theirs.value)
    elif not (theirs and theirs.value == 1):
        distance //= cast(tile_of(step), int64)
    change: Tile = cast(distance, dtype) * per_unit
    return change
