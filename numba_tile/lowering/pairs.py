"""Adds, subtracts and multiplies 16-bit floats two at a time, in the words that hold them.

The language computes such floats as float32, and rounds the result. That rounds twice, but float32
has more than twice their digits, so the result is the same as that of rounding once.
"""

import numpy as np
from llvmlite import ir

from ..language.dtypes import DType, bfloat16, float16
from ..primitives.arithmetic import fma_pairs
from ..primitives.assembly import I32, Builder
from .elements import pack, unpack
from .registry import Values

PAIRED = {float16: "f16", bfloat16: "bf16"}
PAIRED_FUNCTIONS = ("add", "sub", "mul")


def in_pairs(values: Values) -> list[Values]:
    """An odd one out is paired with itself."""
    padded = [*values, values[-1]]
    return [padded[first : first + 2] for first in range(0, len(values), 2)]


def halves(builder: Builder, words: Values, dtype: DType, count: int) -> Values:
    """The first `count` elements of words that hold two each."""
    return unpack(builder, words, dtype, 2 * len(words))[:count]


def constant_pair(dtype: DType, low: float, high: float | None = None) -> ir.Constant:
    pair = np.array([low, low if high is None else high]).astype(dtype.numpy)
    return I32(int(pair.view(np.uint32)[0]))


def on_words(builder: Builder, function: str, dtype: DType, x: ir.Value, y: ir.Value) -> ir.Value:
    """Before sm_90, bfloat16 has only a fused multiply-add. Adding -0.0 changes no product."""
    if function == "mul":
        return fma_pairs(builder, PAIRED[dtype], x, y, constant_pair(dtype, -0.0))
    sign = constant_pair(dtype, 1 if function == "add" else -1)
    return fma_pairs(builder, PAIRED[dtype], y, sign, x)


def on_pairs(builder: Builder, function: str, dtype: DType, xs: Values, ys: Values) -> Values:
    words = [
        on_words(builder, function, dtype, *pack(builder, [*x, *y], dtype))
        for x, y in zip(in_pairs(xs), in_pairs(ys))
    ]
    return halves(builder, words, dtype, len(xs))
