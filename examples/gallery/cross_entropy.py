"""Each row's cross-entropy loss, and its gradient. The whole row is one tile, however long it is.

The compiler spreads a long row over the registers of a cluster of blocks, so it is read only once.
"""

import numpy as np

import numba_tile as ct


@ct.kernel
def cross_entropy(logits, labels, losses, gradient, TILE: ct.Constant[int]):
    i = ct.bid(0)
    label = ct.load(labels, (i,), ())
    row = ct.load(logits, (i, 0), (1, TILE), padding_mode=ct.PaddingMode.NEG_INF).astype(ct.float32)
    largest = ct.max(row)
    weights = ct.exp(row - largest)
    total = ct.sum(weights)
    ct.store(losses, (i,), largest + ct.log(total) - ct.load(logits, (i, label), ()))
    chances, is_label = weights * (1 / total), ct.arange(TILE, dtype=ct.int32) == label
    ct.store(gradient, (i, 0), ct.where(is_label, chances - 1, chances).astype(gradient.dtype))


def main():
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((3, 30_001), np.float32)
    labels = rng.integers(0, 30_001, 3, np.int32)
    losses, gradient = np.zeros(3, np.float32), np.zeros_like(logits)
    cross_entropy[3](logits, labels, losses, gradient, 32_768)
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(losses, -np.log(chances[range(3), labels]), rtol=1e-5)
    chances[range(3), labels] -= 1
    np.testing.assert_allclose(gradient, chances, rtol=1e-5)


if __name__ == "__main__":
    main()
