"""Layer normalisation: each row gets a mean of 0 and a variance of 1, then a weight and a bias."""

import numpy as np

import numba_tile as ct

ZERO = ct.PaddingMode.ZERO


@ct.kernel
def layer_norm(x, weight, bias, out, eps, TILE: ct.Constant[int]):
    i, width = ct.bid(0), x.shape[1]
    row = ct.load(x, (i, 0), (1, TILE), padding_mode=ZERO).astype(ct.float32)
    centred = ct.where(ct.arange(TILE) < width, row - ct.sum(row) / width, 0)
    normalised = centred * ct.rsqrt(ct.sum(centred * centred) / width + eps)
    result = normalised * ct.load(weight, (0,), (TILE,)) + ct.load(bias, (0,), (TILE,))
    ct.store(out, (i, 0), result.astype(out.dtype))


def main():
    rng = np.random.default_rng(0)
    x, (weight, bias) = (
        rng.standard_normal((5, 1000), np.float32),
        rng.random((2, 1000), np.float32),
    )
    out = np.zeros_like(x)
    layer_norm[5](x, weight, bias, out, 1e-5, 1024)
    normalised = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(out, normalised * weight + bias, atol=1e-5)


if __name__ == "__main__":
    main()
