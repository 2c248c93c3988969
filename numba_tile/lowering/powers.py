"""Computes `(x * scale - offset) * log2(e)` with one instruction for each `x`, where that is safe.

That instruction is a fused multiply-add, with log2(e) folded into the scale and the offset. But the
two are then rounded apart, which shows if the offset is large: a softmax's largest weight would no
longer be 1. So a thread with a large offset first computes the difference as it was written.
"""

import math

from ..primitives.arithmetic import float_instruction, libdevice
from ..primitives.assembly import F32
from .builder import TileBuilder
from .registry import Values

_LOG2_E = math.log2(math.e)
_LARGEST_FOLDED_OFFSET = 64.0  # Up to here, the exponential's relative error stays below 2^-16.


def in_base_two(builder: TileBuilder, products: Values, scales: Values, offsets: Values) -> Values:
    scale = scales[0]
    distinct = {id(offset): offset for offset in offsets}
    sizes = [libdevice(builder, "fabs", [offset]) for offset in distinct.values()]
    limit = F32(_LARGEST_FOLDED_OFFSET)
    folds = builder.all_of(*(builder.fcmp_ordered("<=", size, limit) for size in sizes))

    def differences() -> Values:
        rounded = [float_instruction(builder, "mul", ["rn"], [x, scale]) for x in products]
        return list(map(builder.fsub, rounded, offsets))

    values = builder.either(folds, lambda: products, differences)
    factor = builder.fmul(builder.select(folds, scale, F32(1.0)), F32(_LOG2_E))
    addends = {
        key: builder.fmul(builder.select(folds, offset, F32(0.0)), F32(-_LOG2_E))
        for key, offset in distinct.items()
    }
    return [
        libdevice(builder, "fma", [value, factor, addends[id(offset)]])
        for value, offset in zip(values, offsets)
    ]
