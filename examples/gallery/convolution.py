"""A 3 x 3 convolution as an implicit matrix product, with a row for each pixel of the result.

Each step gathers one of the nine neighbours of those pixels. A neighbour outside the image is out
of bounds, so it is read as zero.
"""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def convolution(images, filters, out, TM: Size, TN: Size, TK: Size):
    """`images` is (batch, height, width, C), `filters` (F, 3, 3, C) and `out` (pixels, F)."""
    i, j = ct.bid(0), ct.bid(1)
    _, height, width, depth = images.shape
    pixel = i * TM + ct.arange(TM, dtype=ct.int32)[:, None]
    image, y, x = pixel // (height * width), pixel // width % height, pixel % width
    acc = ct.zeros((TM, TN), ct.float32)
    for r in range(3):
        for s in range(3):
            for k in range(ct.cdiv(depth, TK)):
                channels = k * TK + ct.arange(TK, dtype=ct.int32)
                left = ct.gather(images, (image, y + r - 1, x + s - 1, channels))
                right = ct.load(filters, (j, r, s, k), (TN, 1, 1, TK), padding_mode=ZERO)
                acc = ct.mma(left, right.reshape((TN, TK)).transpose(), acc)
    ct.store(out, (i, j), acc.astype(out.dtype))


def main():
    rng = np.random.default_rng(0)
    images = rng.standard_normal((2, 5, 9, 40)).astype(np.float16)
    filters = rng.standard_normal((24, 3, 3, 40)).astype(np.float16)
    out = np.zeros((2, 5, 9, 24), np.float32)
    grid = ct.cdiv(2 * 5 * 9, 64), ct.cdiv(24, 32)
    convolution[grid](images, filters, out.reshape(-1, 24), 64, 32, 32)
    padded = np.pad(images.astype(np.float32), ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    np.testing.assert_allclose(out, np.einsum("nyxcrs,frsc->nyxf", windows, filters), atol=1e-3)


if __name__ == "__main__":
    main()
