"""The products of a mixture of experts: each group of rows is multiplied by its expert's matrix.

The groups' sizes are known only on the GPU. So the grid has a block for as many tiles as there
could be, each block works out whose tile it has, and those that are left over return at once.
"""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def matmul_grouped(x, weights, sizes, out, EXPERTS: Size, TM: Size, TN: Size, TK: Size):
    """`x` is (rows, K) and sorted by expert, and `weights` is (EXPERTS, N, K)."""
    block, j = ct.bid(0), ct.bid(1)
    counts = ct.load(sizes, (0,), (EXPERTS,))
    tiles = ct.cdiv(counts, TM)
    earlier = ct.cumsum(tiles) <= block
    expert = ct.sum(earlier.astype(ct.int32))
    if expert == EXPERTS:
        return
    i = block - ct.sum(ct.where(earlier, tiles, 0))
    start = ct.sum(ct.where(earlier, counts, 0))
    stop = start + ct.load(sizes, (expert,), ())
    group = x.slice(0, start, stop)
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(x.shape[1], TK)):
        left = ct.load(group, (i, k), (TM, TK), padding_mode=ZERO)
        right = ct.load(weights, (expert, j, k), (1, TN, TK), padding_mode=ZERO)
        acc = ct.mma(left, right.reshape((TN, TK)).transpose(), acc)
    ct.store(out.slice(0, start, stop), (i, j), acc.astype(out.dtype))


def main():
    rng = np.random.default_rng(0)
    sizes = np.array([70, 0, 5, 64], np.int32)
    x = rng.standard_normal((sizes.sum(), 136)).astype(np.float16)
    weights = rng.standard_normal((4, 72, 136)).astype(np.float16)
    out = np.zeros((len(x), 72), np.float32)
    # Each group may end in a tile that is not full.
    grid = len(x) // 64 + len(sizes), ct.cdiv(72, 64)
    matmul_grouped[grid](x, weights, sizes, out, 4, 64, 64, 64)
    expected = np.einsum("mk,mnk->mn", x, weights.repeat(sizes, axis=0), dtype=np.float32)
    np.testing.assert_allclose(out, expected, atol=1e-3)


if __name__ == "__main__":
    main()
