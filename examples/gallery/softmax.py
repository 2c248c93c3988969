"""The softmax of each row. A block holds one whole row in its registers."""

import numpy as np

import numba_tile as ct


@ct.kernel
def softmax(x, out, TILE: ct.Constant[int]):
    i = ct.bid(0)
    row = ct.load(x, (i, 0), (1, TILE), padding_mode=ct.PaddingMode.NEG_INF).astype(ct.float32)
    weights = ct.exp(row - ct.max(row))
    ct.store(out, (i, 0), (weights / ct.sum(weights)).astype(out.dtype))


def main():
    x = np.random.default_rng(0).standard_normal((5, 1000), np.float32)
    out = np.zeros_like(x)
    softmax[5](x, out, 1024)
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), rtol=1e-5)


if __name__ == "__main__":
    main()
