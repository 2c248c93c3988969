"""Counts the corner of an access at an offset in the largest steps that the facts allow.

`offset=` gives a step of 1, which tells later passes nothing about alignment. An offset that is a
multiple of the tile's size becomes an ordinary tile index, and so gets TMA and wide accesses.

A halo starts just before an aligned element. If the tile is only sliced, the load starts a little
earlier still, at an aligned one, and the slices skip the difference:

    %1 = load(x, 128 * %i - 1, steps=(1), shape=(130))     %1 = load(x, (128 * %i - 4) // 4,
                                                   ->                steps=(4), shape=(133))
                                                           %2 = slice(%1, starts=(3), shape=(130))
"""

from dataclasses import replace

from ...ir.builder import Builder, building_before, insert_after
from ...ir.program import Call, Program, Value, is_call
from ...ir.queries import users, with_constant, without_shift
from ...ir.rewriting import replace_uses
from ...language.core.base import Shape, TileSpec, padded
from ...language.core.memory import Load, TiledAccess
from ...language.slicing import Slice
from ...layout.registers import VECTOR_BYTES
from ...transforms.simplify import simplify
from ..analysis.coalescing import axes_by_nearness, shape_of
from ..analysis.facts import Facts, find_facts
from ..plan import Plan
from .cut_accesses import only_slices
from .tracing import is_aligned


def align_offsets(program: Program, plan: Plan) -> None:
    accesses = [call for call in program.calls_of(TiledAccess) if _axes_at_offsets(call)]
    if not accesses:
        return
    facts = find_facts(program, plan.traits)
    for call in accesses:
        if is_call(call, Load):
            _start_earlier(program, call, facts)
        for axis in _axes_at_offsets(call):
            with building_before(call) as builder:
                index, step = _in_steps(builder, call.args[1 + axis], shape_of(call)[axis], facts)
            call.args[1 + axis] = index
            call.operation = replace(call.operation, steps=_with(call.operation.steps, axis, step))
    simplify(program)


def _axes_at_offsets(call: Call[TiledAccess]) -> list[int]:
    sizes = zip(call.operation.steps, shape_of(call))
    return [axis for axis, (step, size) in enumerate(sizes) if step == 1 < size]


def _with(sizes: Shape, axis: int, size: int) -> Shape:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def _in_steps(builder: Builder, offset: Value, size: int, facts: Facts) -> tuple[Value, int]:
    """An index and a step, whose product is `offset`."""
    if (product := with_constant(offset, "mul")) and product[1] % size == 0:
        with builder.tile_code(product[0]) as (number,):
            return builder.value_of(number * (product[1] // size)), size
    known = facts.pattern(offset)
    is_whole = known.constant is not None and known.constant % size == 0
    step = size if is_whole else min(known.divisor, *padded((size,)))
    with builder.tile_code(offset) as (number,):
        return builder.value_of(number // step), step


def _start_earlier(program: Program, load: Call[Load], facts: Facts) -> None:
    access, traits = load.operation, facts.array(load.args[0]).traits
    inner, itemsize = axes_by_nearness(traits, access.shape)[0], load.result.dtype.itemsize
    offset, readers = load.args[1 + inner], users(program)
    if inner not in _axes_at_offsets(load) or not traits.axes[inner].unit_stride:
        return
    if access.has_effect or all(map(is_aligned, only_slices(load.result, readers))):
        return
    aligned, shift = without_shift(offset)
    vector = min(VECTOR_BYTES, traits.row_alignment(inner, itemsize)) // itemsize
    vector = min(max(vector, 1), facts.pattern(aligned).divisor)
    skipped = shift % vector
    shape = _with(access.shape, inner, access.shape[inner] + skipped)
    if not skipped or padded(shape) != padded(access.shape):
        return
    with building_before(load) as builder, builder.tile_code(offset) as (start,):
        load.args[1 + inner] = builder.value_of(start // vector)
    original = load.result
    load.operation = replace(access, shape=shape, steps=_with(access.steps, inner, vector))
    load.define(Value(TileSpec(original.dtype, shape)))
    starts, ones = _with((0,) * len(shape), inner, skipped), (1,) * len(shape)
    rest = Call(Slice(starts, ones, access.shape), [load.result], load.location)
    insert_after(load, rest)
    replace_uses(readers[original], {original: rest.result})
