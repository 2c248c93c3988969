"""A matrix product in full float32, which runs on the ordinary units and not the tensor cores."""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def matmul_float32(a, b, out, TM: Size, TN: Size, TK: Size):
    i, j = ct.bid(0), ct.bid(1)
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        left = ct.load(a, (i, k), (TM, TK), padding_mode=ZERO)
        right = ct.load(b, (k, j), (TK, TN), padding_mode=ZERO)
        acc = ct.mma(left, right, acc)
    ct.store(out, (i, j), acc)


def main():
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32) for shape in ((150, 100), (100, 72)))
    out = np.zeros((150, 72), np.float32)
    matmul_float32[ct.cdiv(150, 128), ct.cdiv(72, 64)](a, b, out, 128, 64, 32)
    np.testing.assert_allclose(out, a.astype(np.float64) @ b, atol=1e-4)


if __name__ == "__main__":
    main()
