"""Takes the maximum of a product's result before it is scaled, and scales only that maximum.

Once `exponentials.py` has folded a softmax's scale into its exponential, only the maximum reads the
scaled tile. Rounding keeps order, so for a positive, finite scale the two ways give the same bits:

    %2 = mul(%1, broadcast(%c))
    %3 = max(%2)                        ->      %3 = if 0 < %c < inf: mul(max(%1), %c)
                                                     else: max(mul(%1, broadcast(%c)))
"""

import math

from ...ir.builder import Builder, building_before
from ...ir.program import Call, If, Program, Value, is_call
from ...ir.queries import loops_around, users
from ...ir.rewriting import replace_uses
from ...language.core.collective import Field, Mma, Reduce
from ...language.core.elementwise import Elementwise
from ...language.core.views import Broadcast
from ...transforms.simplify import remove_dead_code
from ..plan import Plan

_TIMES = Elementwise("mul")
_MAXIMA = (Elementwise("maximum"), Elementwise("maximum_or_nan"))


def scale_after_maximum(program: Program, plan: Plan) -> None:
    maxima = [call for call in program.calls_of(Field) if _is_a_maximum_in_a_loop(call)]
    for maximum in maxima:
        (scaled,) = maximum.args[0].sources
        if (factors := scaled_product(scaled)) and len(users(program)[scaled]) == 1:
            replace_uses(program.walk(), {maximum.result: _rewrite(maximum, *factors)})
            remove_dead_code(program)


def _is_a_maximum_in_a_loop(field: Call[Field]) -> bool:
    if not (is_call(reduction := field.args[0].definition, Reduce) and loops_around(field.parent)):
        return False
    steps = [(step.operation, step.operands) for step in reduction.operation.combiner.steps]
    return len(reduction.args) == 1 and any(steps == [(each, (0, 1))] for each in _MAXIMA)


def scaled_product(tile: Value) -> tuple[Value, Value] | None:
    """The result of a product and a scalar, if `tile` is the one times the other."""
    if tile.operation == _TIMES and tile.dtype.is_float:
        for product, scale in (tile.sources, tile.sources[::-1]):
            is_scalar = isinstance(scale.operation, Broadcast) and not scale.sources[0].shape
            if is_scalar and isinstance(product.operation, Mma):
                return product, scale.sources[0]
    return None


def _rewrite(maximum: Call[Field], product: Value, scale: Value) -> Value:
    reduction = maximum.args[0].operation
    assert reduction

    def largest(builder: Builder, tile: Value) -> Value:
        return builder.emit(maximum.operation, builder.emit(reduction, tile))

    def scaled(builder: Builder, tile: Value) -> Value:
        return builder.emit(_TIMES, tile, builder.emit(Broadcast(tile.shape), scale))

    with building_before(maximum) as builder, builder.tile_code(scale) as (factor,):
        branch = If(builder.value_of((factor > 0) & (factor < math.inf)), maximum.location)
        builder.add(branch)
    quick, exact = (Builder(arm, maximum.location) for arm in branch.regions)
    results = scaled(quick, largest(quick, product)), largest(exact, scaled(exact, product))
    return branch.add_phi(*results).result
