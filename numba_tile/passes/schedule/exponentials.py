"""Uses the hardware's own exponential for a result that a product takes in 16 bits or fewer.

An exact float32 `exp` is eight instructions, which is more than the rest of a softmax. The
hardware's is two. Its relative error is below 2^-16, and it gives 0 for a result below 2^-126. A
kernel that rounds the result to 11 significant bits or fewer, and then sums it, can't tell.

    %2 = exp(%1)                                %2 = exp2(mul(%1, log2(e)), flush_to_zero=true)
    yield mma(cast(%2) to float16, ...)   ->    yield mma(cast(%2) to float16, ...)

Any other reader of `%2`, such as a softmax's total, gets the same value. An `exp` that names its
`rounding_mode` is left as it is.
"""

import math

from ...ir.builder import Builder, building_before
from ...ir.program import Carried, Program, Value
from ...ir.queries import backward_slice
from ...language.core.collective import Mma
from ...language.core.elementwise import Elementwise, Select
from ...language.core.numbers import Cast
from ...language.core.views import Broadcast, Permute, Reshape
from ...language.dtypes import float32
from ...transforms.simplify import remove_dead_code
from ..plan import Plan
from .scaled_maxima import scaled_product

_IN_HARDWARE = Elementwise("exp2", flush_to_zero=True)


def use_quick_exponentials(program: Program, plan: Plan) -> None:
    operands = [arg for call in program.calls_of(Mma) for arg in call.args[:2]]
    narrow = [operand for operand in operands if operand.dtype.itemsize <= 2]
    rounded = backward_slice(narrow, through=_keeps_relative_error)
    calls = [
        call
        for call in program.calls_of(Elementwise)
        if call.result in rounded and call.result.dtype is float32
    ]
    in_base_e = [call for call in calls if call.operation == Elementwise("exp")]
    for call in calls:
        if call.operation == Elementwise("exp2"):
            call.become(_IN_HARDWARE, call.args)
    for call in in_base_e:
        with building_before(call) as builder:
            call.become(_IN_HARDWARE, [_in_base_two(builder, call.args[0])])
    if in_base_e:
        remove_dead_code(program)


def _in_base_two(builder: Builder, power: Value) -> Value:
    """`product * scale - offset` can be one instruction, if a whole row shares its offset."""
    if power.operation == Elementwise("sub") and (factors := scaled_product(power.sources[0])):
        (product, scale), offset = factors, power.sources[1]
        if isinstance(offset.operation, Broadcast) and offset.sources[0].shape[-1:] in ((), (1,)):
            scales = builder.emit(Broadcast(product.shape), scale)
            return builder.emit(Elementwise("in_base_two"), product, scales, offset)
    with builder.tile_code(power) as (tile,):
        return builder.value_of(tile * math.log2(math.e))


def _keeps_relative_error(value: Value) -> bool:
    """A difference does not: `exp(x) - 1` needs every bit of the exponential.

    Nor does a cast to an integer, which takes 126.9999 to 126.
    """
    if not value.dtype.is_float:
        return False
    if value.phi:
        return not isinstance(value.phi, Carried)
    is_copy = isinstance(value.operation, Cast | Select | Reshape | Permute)
    return is_copy or value.operation in (Elementwise("mul"), Elementwise("truediv"))
