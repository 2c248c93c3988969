"""Filters an image with K x K weights. The slices of a tile all read one copy in shared memory."""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def filter_2d(image, weights, out, K: Size, TM: Size, TN: Size):
    index = ct.bid(1), ct.bid(0)
    tile = image.tiled_view((TM + K - 1, TN + K - 1), traversal_steps=(TM, TN)).load(index)
    w = ct.load(weights, (0, 0), (K, K))
    total = ct.zeros((TM, TN), ct.float32)
    for i in ct.static_iter(range(K)):
        for j in ct.static_iter(range(K)):
            total += w[i, j] * tile[i : i + TM, j : j + TN].astype(ct.float32)
    ct.store(out, index, total.astype(out.dtype))


def main():
    rng = np.random.default_rng(0)
    image, weights = rng.random((56, 106), np.float32), rng.random((7, 7), np.float32)
    out = np.zeros((50, 100), np.float32)
    filter_2d[ct.cdiv(100, 64), ct.cdiv(50, 32)](image, weights, out, 7, 32, 64)
    patches = np.lib.stride_tricks.sliding_window_view(image, (7, 7))
    np.testing.assert_allclose(out, np.einsum("yxij,ij->yx", patches, weights), rtol=1e-5)


if __name__ == "__main__":
    main()
