"""Rewrites pipelined products so that `wgmma` can read its right operand from the ring.

The left operand may come from registers. The right one would have to go back to shared memory,
between two barriers, and nothing could overlap with that.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..frontend.program import Call, Copy, Program, Variable
from ..language.core.base import TileSpec, padded
from ..language.core.numbers import Cast
from ..language.core.views import Permute, Reshape
from ..language.dtypes import float32, tfloat32
from ..language.modes import RoundingMode
from ..layout.fragments import matrix_bits
from .coalescing import footprint
from .facts import Facts, view_map
from .fills import tma_load_obstacle
from .operations import Product, Unit
from .overlap import is_wgmma
from .plan import Plan

_ROUNDINGS = Cast(tfloat32), Cast(tfloat32, RoundingMode.RN)
_TRANSPOSE = Permute((1, 0))


def round_while_loading(program: Program, plan: Plan, facts: Facts, loads: Sequence[Call]) -> None:
    """TMA can round float32 to tfloat32 on its way, and then the casts have nothing to do."""
    users = program.users()
    for load in loads:
        if load.target.spec.dtype is not float32 or tma_load_obstacle(program, plan, facts, load):
            continue
        if calls := _way_to_rounded_products(load, users):
            for call in calls:
                call.target.spec = TileSpec(tfloat32, call.target.shape)
                if call.operation in _ROUNDINGS:
                    call.operation = Reshape(call.target.shape)


def _way_to_rounded_products(load: Call, users: dict[Variable, list[Call]]) -> list[Call] | None:
    """The load, and its views and casts. None if anything wants its tile as float32."""
    calls = [load]
    for call in calls:
        for user in users[call.target]:
            if isinstance(user.operation, Reshape | Permute) or user.operation in _ROUNDINGS:
                calls.append(user)
            elif not isinstance(user.operation, Product) or call.target.spec.dtype is not tfloat32:
                return None
    return calls


def swap_operands(program: Program, facts: Facts, loads: Sequence[Call]) -> None:
    """Sums the transposed products, where only the left operand can be read in place."""
    for product in filter(is_wgmma, program.calls_of(Product)):
        shape, definitions = padded(product.target.shape), program.definitions()
        if len(shape) != 2 or shape[1] < 64 or not (total := _carried_total(program, product)):
            continue
        nearest = [_nearest_bit(arg, definitions, facts, loads) for arg in product.args[:2]]
        if _is_readable(product, 0, nearest[0]) and not _is_readable(product, 1, nearest[1]):
            _transpose(program, product, total)


def _nearest_bit(
    tile: Variable, definitions: dict[Variable, list[Call]], facts: Facts, loads: Sequence[Call]
) -> int:
    """The bit of its index that steps to the next element in a slot. 0 if it isn't in one."""
    call = definitions[tile][0]
    if call in loads:
        return footprint(call, facts).bits[0]
    if not isinstance(call.operation, Reshape | Permute):
        return 0
    nearest = _nearest_bit(call.args[0], definitions, facts, loads)
    columns = view_map(call.operation, call.args[0].shape)
    return 1 << columns.index(nearest) if nearest else 0


def _is_readable(product: Call, side: int, nearest: int) -> bool:
    """`wgmma` can transpose only elements of two bytes."""
    operand = product.args[side]
    depth = matrix_bits(operand.shape)[2 - side]
    return bool(nearest) and (nearest in depth or operand.spec.dtype.itemsize == 2)


def _carried_total(program: Program, product: Call) -> Call | None:
    """The call that reads the merge in which a loop carries the sum from this product to itself."""
    users = program.users()
    if not product.operation.accumulates or len(users[product.target]) != 1:
        return None
    (copy,), total = users[product.target], program.definitions()[product.args[2]][0]
    are_copies = isinstance(copy.operation, Copy) and isinstance(total.operation, Copy)
    return total if are_copies and total.args[0] is copy.target else None


def _transpose(program: Program, product: Call, total: Call) -> None:
    """The loop carries the transposed sum. Everything else gets a view of it."""
    labels, merge, seen = program.labels(), total.args[0], total.target

    def transposed(tile: Variable, user: Call) -> Variable:
        view, block = program.call(_TRANSPOSE, [tile], user.location), program.blocks[labels[user]]
        block.body.insert(block.body.index(user), view)
        return view.target

    for copy in program.definitions()[merge]:
        if copy.args[0] is not product.target:
            copy.args = [transposed(copy.args[0], copy)]
    merge.spec = product.target.spec = spec = _TRANSPOSE.result(seen.spec)
    total.target = program.variable(spec)
    left, right, _ = product.args
    product.operation = Product(Unit.WGMMA, True, spec)
    product.args = [transposed(right, product), transposed(left, product), total.target]
    for user in dict.fromkeys(program.users()[seen]):
        user.args = [transposed(total.target, user) if arg is seen else arg for arg in user.args]
