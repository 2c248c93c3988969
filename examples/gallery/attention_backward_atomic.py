"""Attention's backward pass as one kernel, with five products in its loop.

A block has TN keys and sums their dK and dV. Every block has a part of each query's dQ, which it
adds atomically, so `dq` is float32 and must start as zeros. attention_backward.py has the formulas,
the shapes, and the kernel that computes `delta`.
"""

import numpy as np

import numba_tile as ct

Size, Flag = ct.Constant[int], ct.Constant[bool]


def load_rows(array, i, ROWS, D):
    return ct.load(array, (ct.bid(1), i, 0), (1, ROWS, D)).reshape((ROWS, D))


def store_rows(array, i, tile):
    ct.store(array, (ct.bid(1), i, 0), tile.astype(array.dtype)[None])


def positions(i, COUNT):
    return i * COUNT + ct.arange(COUNT, dtype=ct.int32)


def row_products(a, b):
    return ct.mma(a, b.transpose(), ct.zeros((a.shape[0], b.shape[0]), ct.float32))


@ct.kernel
def attention_backward_atomic(
    q, k, v, do, log_totals, delta, dq, dk, dv, scale, D: Size, TM: Size, TN: Size, CAUSAL: Flag
):
    """`p` and `ds` are transposed: they have a row for each key."""
    j, head = ct.bid(0), ct.bid(1)
    keys, values = load_rows(k, j, TN, D), load_rows(v, j, TN, D)
    dk_sum, dv_sum = ct.zeros((TN, D), ct.float32), ct.zeros((TN, D), ct.float32)
    for i in range(j * TN // TM if CAUSAL else 0, q.shape[1] // TM):
        queries, grads = load_rows(q, i, TM, D), load_rows(do, i, TM, D)
        p = ct.exp(row_products(keys, queries) * scale - ct.load(log_totals, (head, i), (1, TM)))
        if CAUSAL and (j + 1) * TN > i * TM:
            p = ct.where(positions(j, TN)[:, None] <= positions(i, TM), p, 0)
        dv_sum = ct.mma(p.astype(do.dtype), grads, dv_sum)
        dp = row_products(values, grads)
        ds = (p * (dp - ct.load(delta, (head, i), (1, TM)))).astype(q.dtype)
        dk_sum = ct.mma(ds, queries, dk_sum)
        dq_part = ct.mma(ds.transpose(), keys, ct.zeros((TM, D), ct.float32))
        dq.tiled_view((1, TM, D)).atomic_store_add((head, i, 0), dq_part * scale)
    store_rows(dk, j, dk_sum * scale)
    store_rows(dv, j, dv_sum)


def main():
    heads, length, d, scale = 2, 192, 64, 0.125
    inputs = np.random.default_rng(0).standard_normal((4, heads, length, d)).astype(np.float16)
    q, k, v, do = inputs.astype(np.float32)
    weights = np.tril(np.exp(q @ k.mT * scale))
    log_totals = np.log(weights.sum(axis=2))
    p = weights / weights.sum(axis=2, keepdims=True)

    delta, (dq, dk, dv) = (do * (p @ v)).sum(axis=2), np.zeros(inputs[:3].shape, np.float32)
    arrays = *inputs, log_totals, delta, dq, dk, dv
    attention_backward_atomic[length // 64, heads](*arrays, scale, d, 64, 64, True)

    ds = p * (do @ v.mT - delta[:, :, None]) * scale
    np.testing.assert_allclose([dq, dk, dv], [ds @ k, ds.mT @ q, p.mT @ do], atol=5e-3)


if __name__ == "__main__":
    main()
