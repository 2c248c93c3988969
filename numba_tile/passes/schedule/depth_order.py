"""Reorders K in both operands of a product, so that an earlier result can be its left one as it is.

A thread has the columns 0, 1, 8 and 9 of a result, and the next lane has 2, 3, 10 and 11. That is
just what a 16-bit operand needs. But of an 8-bit one it must have 0, 1, 2 and 3, and of tfloat32, 0
and 4, which would take shuffles. A sum can go in any order, so the columns are renumbered instead.
The right operand's rows must be too, which is free if it has to be staged anyway.

    %3 = wgmma(%1, %2, ...)       ->      %3 = wgmma(reshape(permute(reshape(%1))), ...)
"""

import math

from ...ir.builder import building_before
from ...ir.program import Call, Program, Value
from ...ir.queries import backward_slice
from ...language.core.elementwise import Elementwise, Select
from ...language.core.numbers import Cast
from ...language.core.views import Permute, Reshape
from ..operations import UnitMma, is_async_mma
from ..plan import Plan
from .operands import staged_bytes

# By the size of an element: how a run of K is split into axes, and the new order of those.
_REORDERINGS = {1: ((2, 4, 2), (1, 0, 2)), 4: ((4, 2), (1, 0))}


def reorder_depth(program: Program, plan: Plan) -> None:
    for product in program.calls_of(UnitMma):
        left, right = product.args[:2]
        if not is_async_mma(product.operation) or left.dtype.itemsize not in _REORDERINGS:
            continue
        if staged_bytes(plan, product, 1) and _has_the_layout_of_a_result(left):
            product.args[:2] = _reordered(product, left, -1), _reordered(product, right, -2)


def _has_the_layout_of_a_result(tile: Value) -> bool:
    def keeps_layout(value: Value) -> bool:
        return bool(value.phi) or isinstance(value.operation, Elementwise | Select | Cast)

    return any(isinstance(each.operation, UnitMma) for each in backward_slice([tile], keeps_layout))


def _reordered(product: Call[UnitMma], tile: Value, axis: int) -> Value:
    sizes, order = _REORDERINGS[tile.dtype.itemsize]
    axis += len(tile.shape)
    split = (
        *tile.shape[:axis],
        tile.shape[axis] // math.prod(sizes),
        *sizes,
        *tile.shape[axis + 1 :],
    )
    axes = list(range(len(split)))
    axes[axis + 1 : axis + 1 + len(sizes)] = [axis + 1 + each for each in order]
    with building_before(product) as builder:
        permuted = builder.emit(Permute(tuple(axes)), builder.emit(Reshape(split), tile))
        return builder.emit(Reshape(tile.shape), permuted)
