"""A 3 x 3 convolution in which a block has a patch of one image, and loads it at nine offsets.

Unlike convolution.py it needs no gather, but it wastes work where the patches overhang the image.
"""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def convolution_by_patches(images, filters, out, TH: Size, TW: Size, TN: Size, TK: Size):
    """`images` is (batch, height, width, C), `filters` is (F, 3, 3, C), and `out` has F for C."""
    row, column = ct.divmod(ct.bid(0), ct.cdiv(images.shape[2], TW))
    j, image = ct.bid(1), ct.bid(2)
    # A patch of this view can start at any pixel.
    patches = images.tiled_view((1, TH, TW, TK), padding_mode=ZERO, traversal_steps=(1, 1, 1, TK))
    acc = ct.zeros((TH * TW, TN), ct.float32)
    for r in range(3):
        for s in range(3):
            for k in range(patches.num_tiles(3)):
                left = patches.load((image, row * TH + r - 1, column * TW + s - 1, k))
                right = ct.load(filters, (j, r, s, k), (TN, 1, 1, TK), padding_mode=ZERO)
                acc = ct.mma(left.reshape((TH * TW, TK)), right.reshape((TN, TK)).transpose(), acc)
    ct.store(out, (image, row, column, j), acc.astype(out.dtype).reshape((1, TH, TW, TN)))


def main():
    rng = np.random.default_rng(0)
    images = rng.standard_normal((2, 5, 9, 40)).astype(np.float16)
    filters = rng.standard_normal((24, 3, 3, 40)).astype(np.float16)
    out = np.zeros((2, 5, 9, 24), np.float32)
    grid = ct.cdiv(5, 8) * ct.cdiv(9, 8), ct.cdiv(24, 32), 2
    convolution_by_patches[grid](images, filters, out, 8, 8, 32, 32)
    padded = np.pad(images.astype(np.float32), ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    np.testing.assert_allclose(out, np.einsum("nyxcrs,frsc->nyxf", windows, filters), atol=1e-3)


if __name__ == "__main__":
    main()
