"""Computes a large product in two halves, if it is added to a total of the same size afterwards.

Such a product needs registers beside the total's, and a float32[128, 256] leaves too few. Each half
goes through the element-wise work and into the total before the next half starts:

    %1 = mma(%a, %b, zeros)                     %1 = mma(%a, %b[:, :128], zeros)
    %2 = add(%sum, mul(%1, %scale))     ->      %2 = add(%sum[:, :128], mul(%1, %scale[:, :128]))
                                                %3 = mma(%a, %b[:, 128:], zeros)
                                                %4 = add(%sum[:, 128:], mul(%3, %scale[:, 128:]))
                                                %5 = concatenate(%2, %4)

Sums of fp8 products have this form, whether or not they are scaled by blocks.
"""

from collections.abc import Mapping, Sequence

from ...ir.builder import Builder, building_before
from ...ir.program import Call, Loop, Program, Statement, Value
from ...ir.queries import is_zero, users
from ...ir.rewriting import replace_uses
from ...language.core.base import Operation, padded
from ...language.core.collective import Mma
from ...language.core.elementwise import Elementwise, Select
from ...language.core.numbers import Cast, Literal
from ...language.core.views import Broadcast
from ...language.pieces import Concatenate
from ...transforms.simplify import remove_dead_code
from ..plan import Plan
from .warps import MOST_ACCUMULATOR_BYTES


def split_wide_sums(program: Program, plan: Plan) -> None:
    for product in program.calls_of(Mma):
        shape = product.result.shape
        if 2 * product.result.padded_bytes <= MOST_ACCUMULATOR_BYTES or shape != padded(shape):
            continue
        if not is_zero(product.args[2]) or not (chain := _chain_to_phi(product, users(program))):
            continue
        axis = len(shape) - (2 if shape[-2] >= shape[-1] else 1)
        with building_before(chain[-1]) as builder:
            halves = [_compute_half(builder, chain, axis, half) for half in (0, 1)]
            total = builder.emit(Concatenate(axis), *halves)
        replace_uses(program.walk(), {chain[-1].result: total})
        remove_dead_code(program)


def _chain_to_phi(
    product: Call[Mma], readers: Mapping[Value, Sequence[Statement]]
) -> list[Call[Operation]]:
    """The product and the element-wise calls that take it to its loop's phi, if that is its way."""
    chain: list[Call[Operation]] = [product]
    while len(set(following := readers[chain[-1].result])) == 1:
        user = following[0]
        if isinstance(user, Loop) and user.body is product.parent:
            return chain if len(chain) > 1 else []
        if not (isinstance(user, Call) and isinstance(user.operation, Elementwise | Select | Cast)):
            break
        chain.append(user)
    return []


def _compute_half(
    builder: Builder, chain: Sequence[Call[Operation]], axis: int, half: int
) -> Value:
    done: dict[Value, Value] = {}
    zero = Literal(chain[0].result.dtype, bits=0)

    def half_of(tile: Value) -> Value:
        size = tile.shape[axis] // 2
        if tile in done:
            return done[tile]
        with builder.tile_code(tile) as (whole,):
            part = slice(half * size, (half + 1) * size)
            return builder.value_of(whole[(*[slice(None)] * axis, part)])

    for call in chain:
        builder.location = call.location
        # Half of the rows need all of the right operand, and half of the columns all of the left.
        whole = len(call.result.shape) - 1 - axis if call is chain[0] else None
        operands = [arg if side == whole else half_of(arg) for side, arg in enumerate(call.args)]
        if call is chain[0]:
            operands[2] = builder.emit(Broadcast(operands[2].shape), builder.emit(zero))
        done[call.result] = builder.emit(call.operation, *operands)
    return done[chain[-1].result]
