"""RMS normalisation: each row is divided by its root mean square, and then weighted."""

import numpy as np

import numba_tile as ct

ZERO = ct.PaddingMode.ZERO


@ct.kernel
def rms_norm(x, weight, out, eps, TILE: ct.Constant[int]):
    i = ct.bid(0)
    row = ct.load(x, (i, 0), (1, TILE), padding_mode=ZERO).astype(ct.float32)
    scale = ct.rsqrt(ct.sum(row * row) / x.shape[1] + eps)
    ct.store(out, (i, 0), (row * scale * ct.load(weight, (0,), (TILE,))).astype(out.dtype))


def main():
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((5, 1000), np.float32), rng.random(1000, np.float32)
    out = np.zeros_like(x)
    rms_norm[5](x, weight, out, 1e-5, 1024)
    expected = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5) * weight
    np.testing.assert_allclose(out, expected, rtol=1e-5)


if __name__ == "__main__":
    main()
