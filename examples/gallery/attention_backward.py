"""Attention's backward pass, with one kernel for dK and dV and another for dQ.

With P = softmax(scale * Q K'), the gradient of the scores is dS = P * (dO V' - delta), where delta
is each row's sum of dO * O. Then dV = P' dO, dK = scale * dS' Q and dQ = scale * dS K. Both kernels
compute P again, from the logarithms of the softmax's totals that the forward pass kept.

The arrays are (heads, length, D), or (heads, length) for `log_totals` and `delta`. A block takes TM
queries or TN keys at a time, and both divide the length.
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
def attention_delta(out, do, delta, D: Size, TM: Size):
    i, head = ct.bid(0), ct.bid(1)
    products = load_rows(out, i, TM, D).astype(ct.float32) * load_rows(do, i, TM, D)
    ct.store(delta, (head, i), ct.sum(products, 1)[None])


@ct.kernel
def attention_dk_dv(
    q, k, v, do, log_totals, delta, dk, dv, scale, D: Size, TM: Size, TN: Size, CAUSAL: Flag
):
    """A block has TN keys, so `p` and `ds` are transposed: they have a row for each key."""
    j, head = ct.bid(0), ct.bid(1)
    keys, values = load_rows(k, j, TN, D), load_rows(v, j, TN, D)
    dk_sum, dv_sum = ct.zeros((TN, D), ct.float32), ct.zeros((TN, D), ct.float32)
    for i in range(j * TN // TM if CAUSAL else 0, q.shape[1] // TM):
        queries, grads = load_rows(q, i, TM, D), load_rows(do, i, TM, D)
        p = ct.exp(row_products(keys, queries) * scale - ct.load(log_totals, (head, i), (1, TM)))
        if CAUSAL and (j + 1) * TN > i * TM:
            p = ct.where(positions(j, TN)[:, None] <= positions(i, TM), p, 0)
        dv_sum = ct.mma(p.astype(do.dtype), grads, dv_sum)
        ds = p * (row_products(values, grads) - ct.load(delta, (head, i), (1, TM)))
        dk_sum = ct.mma(ds.astype(q.dtype), queries, dk_sum)
    store_rows(dk, j, dk_sum * scale)
    store_rows(dv, j, dv_sum)


@ct.kernel
def attention_dq(
    q, k, v, do, log_totals, delta, dq, scale, D: Size, TM: Size, TN: Size, CAUSAL: Flag
):
    i, head = ct.bid(0), ct.bid(1)
    queries, grads = load_rows(q, i, TM, D), load_rows(do, i, TM, D)
    log_total = ct.load(log_totals, (head, i), (1, TM)).transpose()
    row_delta = ct.load(delta, (head, i), (1, TM)).transpose()
    dq_sum = ct.zeros((TM, D), ct.float32)
    for j in range(ct.cdiv((i + 1) * TM if CAUSAL else k.shape[1], TN)):
        keys, values = load_rows(k, j, TN, D), load_rows(v, j, TN, D)
        p = ct.exp(row_products(queries, keys) * scale - log_total)
        if CAUSAL and (j + 1) * TN > i * TM:
            p = ct.where(positions(j, TN) <= positions(i, TM)[:, None], p, 0)
        ds = p * (row_products(grads, values) - row_delta)
        dq_sum = ct.mma(ds.astype(k.dtype), keys, dq_sum)
    store_rows(dq, i, dq_sum * scale)


def main():
    heads, length, d, scale = 2, 192, 64, 0.125
    inputs = np.random.default_rng(0).standard_normal((4, heads, length, d)).astype(np.float16)
    q, k, v, do = inputs.astype(np.float32)
    weights = np.tril(np.exp(q @ k.mT * scale))
    log_totals = np.log(weights.sum(axis=2))
    p = weights / weights.sum(axis=2, keepdims=True)

    delta, (dq, dk, dv) = np.zeros_like(log_totals), np.zeros(inputs[:3].shape, np.float32)
    grid = length // 64, heads
    attention_delta[grid](p @ v, inputs[3], delta, d, 64)
    attention_dk_dv[grid](*inputs, log_totals, delta, dk, dv, scale, d, 64, 64, True)
    attention_dq[grid](*inputs, log_totals, delta, dq, scale, d, 64, 64, True)

    ds = p * (do @ v.mT - (do * (p @ v)).sum(axis=2, keepdims=True)) * scale
    np.testing.assert_allclose([dq, dk, dv], [ds @ k, ds.mT @ q, p.mT @ do], atol=5e-3)


if __name__ == "__main__":
    main()
