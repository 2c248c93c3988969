"""A product of fp8 matrices that are scaled in blocks.

The activations have a scale for every 128 elements of a row, and the weights for every block of
128 x 128. So each step's product is scaled before it joins the sum.
"""

import numpy as np
from ml_dtypes import float8_e4m3fn

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
BLOCK = 128


@ct.kernel
def matmul_block_scaled(x, x_scales, weights, weight_scales, out, TM: Size, TN: Size):
    """`x` is (M, K) and `weights` is (N, K). TN divides BLOCK."""
    i, j = ct.bid(0), ct.bid(1)
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(x.shape[1], BLOCK)):
        left = ct.load(x, (i, k), (TM, BLOCK), padding_mode=ZERO)
        right = ct.load(weights, (j, k), (TN, BLOCK), padding_mode=ZERO)
        row_scales = ct.load(x_scales, (i, k), (TM, 1), padding_mode=ZERO)
        block_scale = ct.load(weight_scales, (j * TN // BLOCK, k), ())
        product = ct.mma(left, right.transpose(), ct.zeros((TM, TN), ct.float32))
        acc += product * (row_scales * block_scale)
    ct.store(out, (i, j), acc.astype(out.dtype))


def main():
    rng = np.random.default_rng(0)
    # The tensor cores keep about 14 bits of a sum of fp8 products, which is exact for these.
    x, weights = (rng.integers(-4, 5, (rows, 384)).astype(float8_e4m3fn) for rows in (100, 200))
    x_scales, weight_scales = rng.random((100, 3), np.float32), rng.random((2, 3), np.float32)
    out = np.zeros((100, 200), np.float32)
    grid = ct.cdiv(100, 64), ct.cdiv(200, 128)
    matmul_block_scaled[grid](x, x_scales, weights, weight_scales, out, 64, 128)
    left = x.astype(np.float32) * x_scales.repeat(BLOCK, axis=1)
    right = weights.astype(np.float32) * weight_scales.repeat(BLOCK, 0).repeat(BLOCK, 1)[:200]
    np.testing.assert_allclose(out, left @ right.T, atol=1e-3)


if __name__ == "__main__":
    main()
