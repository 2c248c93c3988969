"""A matrix product whose result has too few tiles to fill the GPU, so blocks share the long K.

Each block adds its part of the sum to the result, which must start as zeros.
"""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def matmul_split_k(a, b, out, TM: Size, TN: Size, TK: Size):
    i, j, part = ct.bid(0), ct.bid(1), ct.bid(2)
    steps = ct.cdiv(a.shape[1], TK)
    share = ct.cdiv(steps, ct.num_blocks(2))
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(part * share, min((part + 1) * share, steps)):
        left = ct.load(a, (i, k), (TM, TK), padding_mode=ZERO)
        right = ct.load(b, (k, j), (TK, TN), padding_mode=ZERO)
        acc = ct.mma(left, right, acc)
    out.tiled_view((TM, TN)).atomic_store_add((i, j), acc)


def main():
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((100, 600), (600, 72)))
    out = np.zeros((100, 72), np.float32)
    matmul_split_k[ct.cdiv(100, 64), ct.cdiv(72, 64), 3](a, b, out, 64, 64, 64)
    np.testing.assert_allclose(out, a.astype(np.float32) @ b.astype(np.float32), atol=1e-3)


if __name__ == "__main__":
    main()
