"""A maximum that cancels out of the results gets no gradient, and any other keeps its own."""

import math

import numpy as np
import pytest
from derivatives import Out, check_derivatives, normal

import numba_tile as ct


def largest(x, axis=1):
    return ct.max(x, axis, keepdims=True)


def total(x, axis=1):
    return ct.sum(x, axis, keepdims=True)


def softmax(x, top, axis=1, extra=0):
    weights = ct.exp(x - top)
    return weights / (total(weights, axis) + extra if extra else total(weights, axis))


def masked(x, s):
    x = ct.where(ct.arange(5) <= ct.arange(5)[:, None], x, -math.inf)
    return softmax(x, ct.where(largest(x) == -math.inf, 0, largest(x)))


def with_temperature(x, s):
    weights = ct.exp2((x - largest(x)) / s)
    return weights * (1 / np.mean(weights, 1, keepdims=True))


CANCELLED = {
    "softmax": lambda x, s: softmax(x, largest(x)),
    "columns": lambda x, s: softmax(x, largest(x, 0), 0),
    "one for the tile": lambda x, s: softmax(x, ct.min(x)),
    "logarithm": lambda x, s: x - largest(x) - ct.log(total(ct.exp(x - largest(x)))),
    "masked": masked,
    "temperature": with_temperature,
}
KEPT = {
    "not normalised": lambda x, s: ct.exp(x - largest(x)),
    "another axis": lambda x, s: softmax(x, largest(x, 0)),
    "transposed": lambda x, s: softmax(x, largest(x).T),
    "an epsilon": lambda x, s: softmax(x, largest(x), extra=0.01),
    "another base": lambda x, s: x - largest(x) - ct.log2(total(ct.exp(x - largest(x)))),
    "another factor": lambda x, s: ct.exp((x - largest(x)) * s) / total(ct.exp(x - largest(x))),
    "used again": lambda x, s: softmax(x, largest(x)) * largest(x),
}


@pytest.mark.parametrize("name", [*CANCELLED, *KEPT])
def test_a_maximum_is_dropped_only_if_it_cancels(name, tile_mode):
    function = (CANCELLED | KEPT)[name]

    @ct.kernel
    def kernel(x, s, out):
        ct.store(out, (0, 0), function(ct.load(x, (0, 0), (5, 5)), s))

    check_derivatives(kernel, normal(5, 5), 0.7, Out(5, 5))
    if tile_mode != "simulator":
        x, out = (ct.Dual(normal(5, 5), normal(5, 5)) for _ in range(2))
        assert ("cancels out" in str(ct.vjp(kernel).explain(x, 0.7, out))) == (name in CANCELLED)


@pytest.mark.parametrize("has_one_top", [True, False])
def test_a_sum_over_several_tiles(has_one_top, tile_mode):
    @ct.kernel
    def kernel(x, out):
        top, sums = ct.full((5, 1), -math.inf, x.dtype), ct.zeros((5, 1), x.dtype)
        for j in range(3):
            top = ct.maximum(top, largest(ct.load(x, (0, j), (5, 4))))
        for j in range(3):
            tile = ct.load(x, (0, j), (5, 4))
            if not has_one_top:
                top = largest(tile)
            sums += total(ct.exp(tile - top))
        ct.store(out, (0, 0), top + ct.log(sums))

    check_derivatives(kernel, normal(5, 12), Out(5, 1))
    if tile_mode != "simulator":
        x, out = (ct.Dual(normal(5, n), normal(5, n)) for n in (12, 1))
        assert ("Tape" not in str(ct.vjp(kernel).explain(x, out))) == has_one_top
