"""Attention with an online softmax, in the manner of FlashAttention.

The scale is folded into a power of two, so that each score costs one FMA and one `ex2`.
"""

import math

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def attention(q, k, v, out, scale, D: Size, TM: Size, TN: Size, CAUSAL: ct.Constant[bool]):
    """The arrays are (heads, length, D), and the length is a multiple of TM and TN."""
    i, head = ct.bid(0), ct.bid(1)
    queries = ct.load(q, (head, i, 0), (1, TM, D)).reshape((TM, D))
    rows = i * TM + ct.arange(TM, dtype=ct.int32)[:, None]
    scale *= math.log2(math.e)
    top, total = ct.full((TM, 1), -math.inf, ct.float32), ct.zeros((TM, 1), ct.float32)
    acc = ct.zeros((TM, D), ct.float32)
    for j in range(ct.cdiv((i + 1) * TM if CAUSAL else k.shape[1], TN)):
        keys = ct.load(k, (head, j, 0), (1, TN, D)).reshape((TN, D))
        scores = ct.mma(queries, keys.transpose(), ct.zeros((TM, TN), ct.float32))
        if CAUSAL and (j + 1) * TN > i * TM:
            scores = ct.where(j * TN + ct.arange(TN, dtype=ct.int32) <= rows, scores, -math.inf)
        new_top = max(top, ct.max(scores, 1, keepdims=True) * scale)
        weights = ct.exp2(scores * scale - new_top, flush_to_zero=True)
        shrink = ct.exp2(top - new_top, flush_to_zero=True)
        top, total = new_top, total * shrink + ct.sum(weights, 1, keepdims=True)
        values = ct.load(v, (head, j, 0), (1, TN, D)).reshape((TN, D))
        acc = ct.mma(weights.astype(v.dtype), values, acc * shrink)
    ct.store(out, (head, i, 0), (acc * (1 / total)).astype(out.dtype)[None])


def main():
    heads, length, d = 2, 256, 64
    q, k, v = np.random.default_rng(0).standard_normal((3, heads, length, d)).astype(np.float16)
    out = np.zeros(q.shape, np.float32)
    attention[ct.cdiv(length, 128), heads](q, k, v, out, d**-0.5, d, 128, 64, True)
    weights = np.tril(np.exp(q.astype(np.float32) @ k.astype(np.float32).mT * d**-0.5))
    np.testing.assert_allclose(out, weights / weights.sum(axis=2, keepdims=True) @ v, atol=2e-3)


if __name__ == "__main__":
    main()
