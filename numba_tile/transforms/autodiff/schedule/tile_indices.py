"""Makes a kernel with products count in tiles, where it counted in elements, for `interchange`.

That gives each iteration of a loop a block of its own, so it needs the loop's index to be a tile's.

    for k in range(0, depth, 64):                   for n in range(cdiv(depth, 64)):
        load(a, offset=(128 * i, k), ...)     ->        load(a, (i, n), ...)
"""

from dataclasses import replace

from ....ir.builder import Builder, building_before, tile_of
from ....ir.program import Call, For, Program
from ....ir.queries import is_zero, tile_shape, uniform_literal, with_constant
from ....ir.rewriting import replace_uses
from ....language.arithmetic import cdiv
from ....language.core.collective import Mma
from ....language.core.memory import TiledAccess
from ....language.dtypes import int32
from ...simplify import simplify


def count_in_tiles(program: Program) -> None:
    if not program.calls_of(Mma):
        return
    for loop in program.loops():
        if isinstance(loop, For) and loop.body.calls_of(Mma) and is_zero(loop.args[0]):
            _count_iterations(loop)
    for call in program.calls_of(TiledAccess):
        _index_by_tiles(call)
    simplify(program)


def _count_iterations(loop: For) -> None:
    literal = uniform_literal(loop.args[2])
    if not literal or literal.dtype is not int32 or (step := int(literal.value)) <= 1:
        return
    with building_before(loop) as before, before.tile_code(loop.args[1]) as (stop,):
        loop.args[1:] = before.value_of(cdiv(stop, step)), before.value_of(1)
    with (builder := Builder(location=loop.location)).tile_code(loop.index) as (number,):
        replacements = {loop.index: builder.value_of(number * step)}
        for call in loop.body.calls():
            dividend, divisor = with_constant(call.result, "floordiv") or (None, 0)
            if dividend is loop.index and divisor > 0 and step % divisor == 0:
                replacements[call.result] = builder.value_of(number * (step // divisor))
    replace_uses([loop, *loop.body.walk()], replacements)
    loop.body.insert(0, *builder.region.take_all())


def _index_by_tiles(call: Call[TiledAccess]) -> None:
    steps = list(call.operation.steps)
    for axis, size in enumerate(tile_shape(call)):
        product = with_constant(call.args[1 + axis], "mul")
        if steps[axis] == 1 < size and product and product[1] % size == 0:
            with building_before(call) as builder, builder.tile_code():
                index = tile_of(product[0]) * (product[1] // size)
                call.args[1 + axis], steps[axis] = builder.value_of(index), size
    call.operation = replace(call.operation, steps=tuple(steps))
