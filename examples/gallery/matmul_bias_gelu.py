"""A matrix product with a fused epilogue: it adds a bias, and applies GELU."""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def matmul_bias_gelu(a, b, bias, out, TM: Size, TN: Size, TK: Size, sums=None):
    """If `sums` keeps the argument of GELU, `ct.vjp` need not make the product again."""
    i, j = ct.bid(0), ct.bid(1)
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        left = ct.load(a, (i, k), (TM, TK), padding_mode=ZERO)
        right = ct.load(b, (k, j), (TK, TN), padding_mode=ZERO)
        acc = ct.mma(left, right, acc)
    x = acc + ct.load(bias, (j,), (TN,))
    if sums is not None:
        ct.store(sums, (i, j), x.astype(sums.dtype))
    inner = 0.7978845608028654 * (x + 0.044715 * x**3)
    gelu = 0.5 * x * (1 + ct.tanh(inner, rounding_mode=ct.RoundingMode.APPROX))
    ct.store(out, (i, j), gelu.astype(out.dtype))


def main():
    rng = np.random.default_rng(0)
    shapes = (100, 200), (200, 72), (72,)
    a, b, bias = ((rng.standard_normal(shape) / 4).astype(np.float16) for shape in shapes)
    out = np.zeros((100, 72), np.float32)
    matmul_bias_gelu[ct.cdiv(100, 64), ct.cdiv(72, 64)](a, b, bias, out, 64, 64, 64)
    x = a.astype(np.float32) @ b.astype(np.float32) + bias
    expected = 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(out, expected, atol=2e-3)


if __name__ == "__main__":
    main()
