"""The softmax of rows of any length. One loop finds the total, and a second one divides by it.

The compiler keeps as many of the first loop's tiles in shared memory as fit, for the second.
"""

import numpy as np

import numba_tile as ct

NEG_INF = ct.PaddingMode.NEG_INF


@ct.kernel
def softmax_in_two_passes(x, out, TILE: ct.Constant[int]):
    i, steps = ct.bid(0), ct.cdiv(x.shape[1], TILE)
    largest, total = ct.float32(-np.inf), ct.float32(0)
    for k in range(steps):
        part = ct.load(x, (i, k), (1, TILE), padding_mode=NEG_INF).astype(ct.float32)
        before, largest = largest, ct.maximum(largest, ct.max(part))
        total = total * ct.exp(before - largest) + ct.sum(ct.exp(part - largest))
    for k in range(steps):
        part = ct.load(x, (i, k), (1, TILE), padding_mode=NEG_INF).astype(ct.float32)
        ct.store(out, (i, k), (ct.exp(part - largest) * (1 / total)).astype(out.dtype))


def main():
    x = np.random.default_rng(0).standard_normal((3, 10_001), np.float32)
    out = np.zeros_like(x)
    softmax_in_two_passes[3](x, out, 1024)
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), rtol=1e-5)


if __name__ == "__main__":
    main()
