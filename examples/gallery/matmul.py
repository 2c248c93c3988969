"""A matrix product on the tensor cores, with one block for each tile of the result.

It takes any float dtype, and `b` may have a narrower one than `a`, as int8 weights do.
"""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def matmul(a, b, out, TM: Size, TN: Size, TK: Size):
    i, j = ct.bid(0), ct.bid(1)
    dtype = ct.tfloat32 if a.dtype == ct.float32 else a.dtype
    acc = ct.zeros((TM, TN), ct.float64 if dtype == ct.float64 else ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        left = ct.load(a, (i, k), (TM, TK), padding_mode=ZERO).astype(dtype)
        right = ct.load(b, (k, j), (TK, TN), padding_mode=ZERO).astype(dtype)
        acc = ct.mma(left, right, acc, use_fast_acc=dtype == ct.float8_e4m3fn)
    ct.store(out, (i, j), acc.astype(out.dtype))


def main():
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((150, 200), (200, 136)))
    out = np.zeros((150, 136), np.float32)
    matmul[ct.cdiv(150, 128), ct.cdiv(136, 128)](a, b, out, 128, 128, 64)
    np.testing.assert_allclose(out, a.astype(np.float32) @ b.astype(np.float32), atol=1e-3)


if __name__ == "__main__":
    main()
