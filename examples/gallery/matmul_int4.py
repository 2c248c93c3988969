"""A linear layer whose weights have 4 bits, and are unpacked on the way to the tensor cores.

A byte holds two neighbours of a row, the first in its low half. The bits `n` stand for
`(n - 8) * scale`, and every GROUP weights of a row share a scale.
"""

import numpy as np
from ml_dtypes import bfloat16

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
GROUP = 128


@ct.kernel
def matmul_int4(x, weights, scales, out, TM: Size, TN: Size, TK: Size):
    """`x` is (M, K), `weights` is (N, K / 2) and `scales` is (N, K / GROUP). GROUP divides TK."""
    i, j = ct.bid(0), ct.bid(1)
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(x.shape[1], TK)):
        left = ct.load(x, (i, k), (TM, TK), padding_mode=ZERO)
        packed = ct.load(weights, (j, k), (TN, TK // 2), padding_mode=ZERO)[:, :, None]
        scale = ct.load(scales, (j, k), (TN, TK // GROUP), padding_mode=ZERO)[:, :, None]
        nibbles = ct.cat((packed & 15, packed >> 4), axis=2).reshape((TN, TK // GROUP, GROUP))
        right = ((nibbles.astype(x.dtype) - 8) * scale).reshape((TN, TK))
        acc = ct.mma(left, right.transpose(), acc)
    ct.store(out, (i, j), acc.astype(out.dtype))


def main():
    rng = np.random.default_rng(0)
    x, scales = (rng.standard_normal(shape).astype(bfloat16) for shape in ((5, 384), (100, 3)))
    nibbles = rng.integers(0, 16, (100, 384), np.uint8)
    out = np.zeros((5, 100), np.float32)
    packed = nibbles[:, ::2] | nibbles[:, 1::2] << 4
    matmul_int4[ct.cdiv(5, 16), ct.cdiv(100, 64)](x, packed, scales, out, 16, 64, 256)
    weights = ((nibbles - 8.0) * scales.repeat(GROUP, axis=1)).astype(bfloat16)
    np.testing.assert_allclose(out, x.astype(np.float32) @ weights.astype(np.float32).T, atol=2e-3)


if __name__ == "__main__":
    main()
