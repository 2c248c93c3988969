"""Softmax, RMS norm and attention, written with NumPy's functions and with subscripts.

Each does the work of its namesake in this folder, which is written with `ct`'s functions.
"""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def numpy_softmax(x, out, TILE: Size):
    i = ct.bid(0)
    row = ct.load(x[i], (0,), (TILE,), padding_mode=ct.PaddingMode.NEG_INF).astype(np.float32)
    weights = np.exp(row - row.max())
    ct.store(out[i], (0,), (weights / weights.sum()).astype(out.dtype))


@ct.kernel
def numpy_rms_norm(x, weight, out, eps, WIDTH: Size):
    i = ct.bid(0)
    row = ct.load(x[i], (0,), (WIDTH,)).astype(np.float32)
    scale = 1 / np.sqrt(np.mean(row**2) + eps)
    ct.store(out[i], (0,), (row * scale * ct.load(weight, (0,), (WIDTH,))).astype(out.dtype))


@ct.kernel
def numpy_attention(q, k, v, out, scale, D: Size, TM: Size, TN: Size):
    """The arrays are (heads, length, D), and the number of keys is a multiple of TN."""
    i, head = ct.bid(0), ct.bid(1)
    queries = ct.load(q[head], (i, 0), (TM, D))
    top, total = np.full((TM, 1), -np.inf, np.float32), np.zeros((TM, 1), np.float32)
    acc = np.zeros((TM, D), np.float32)
    for j in range(k.shape[1] // TN):
        keys, values = ct.load(k[head], (j, 0), (TN, D)), ct.load(v[head], (j, 0), (TN, D))
        scores = ct.mma(queries, keys.T, np.zeros((TM, TN), np.float32)) * scale
        new_top = np.maximum(top, scores.max(axis=1, keepdims=True))
        weights, shrink = np.exp(scores - new_top), np.exp(top - new_top)
        top, total = new_top, total * shrink + weights.sum(axis=1, keepdims=True)
        acc = ct.mma(weights.astype(v.dtype), values, acc * shrink)
    ct.store(out[head], (i, 0), (acc / total).astype(out.dtype))


def softmax_of(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


def main():
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((5, 1000), np.float32), rng.random(1000, np.float32)
    out = np.zeros_like(x)
    numpy_softmax[5](x, out, 1024)
    np.testing.assert_allclose(out, softmax_of(x), rtol=1e-5)
    numpy_rms_norm[5](x, weight, out, 1e-5, 1000)
    expected = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5) * weight
    np.testing.assert_allclose(out, expected, rtol=1e-5)

    q, k, v = (rng.standard_normal((2, n, 64)).astype(np.float16) for n in (100, 192, 192))
    out = np.zeros(q.shape, np.float32)
    numpy_attention[ct.cdiv(100, 64), 2](q, k, v, out, 0.125, 64, 64, 64)
    scores = q.astype(np.float32) @ k.astype(np.float32).mT * 0.125
    np.testing.assert_allclose(out, softmax_of(scores) @ v, atol=2e-3)


if __name__ == "__main__":
    main()
