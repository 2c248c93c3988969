"""Attention with an online softmax, as the formulas have it. attention.py is the tuned form."""

import math

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def attention_plain(q, k, v, out, scale, D: Size, TM: Size, TN: Size):
    """The arrays are (heads, length, D), and the number of keys is a multiple of TN."""
    i, head = ct.bid(0), ct.bid(1)
    queries = ct.load(q, (head, i, 0), (1, TM, D)).reshape((TM, D))
    top, total = ct.full((TM, 1), -math.inf, ct.float32), ct.zeros((TM, 1), ct.float32)
    acc = ct.zeros((TM, D), ct.float32)
    for j in range(k.shape[1] // TN):
        keys = ct.load(k, (head, j, 0), (1, TN, D)).reshape((TN, D))
        values = ct.load(v, (head, j, 0), (1, TN, D)).reshape((TN, D))
        scores = ct.mma(queries, keys.transpose(), ct.zeros((TM, TN), ct.float32)) * scale
        new_top = ct.maximum(top, ct.max(scores, 1, keepdims=True))
        weights, shrink = ct.exp(scores - new_top), ct.exp(top - new_top)
        top, total = new_top, total * shrink + ct.sum(weights, 1, keepdims=True)
        acc = ct.mma(weights.astype(v.dtype), values, acc * shrink)
    ct.store(out, (head, i, 0), (acc / total).astype(out.dtype)[None])


def main():
    rng, heads, d = np.random.default_rng(0), 2, 96
    q, k, v = (rng.standard_normal((heads, n, d)).astype(np.float16) for n in (100, 192, 192))
    out = np.zeros(q.shape, np.float32)
    attention_plain[ct.cdiv(100, 64), heads](q, k, v, out, d**-0.5, d, 64, 64)
    weights = np.exp(q.astype(np.float32) @ k.astype(np.float32).mT * d**-0.5)
    np.testing.assert_allclose(out, weights / weights.sum(axis=2, keepdims=True) @ v, atol=2e-3)


if __name__ == "__main__":
    main()
