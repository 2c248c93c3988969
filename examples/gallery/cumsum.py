"""The running sum along each row."""

import numpy as np

import numba_tile as ct

ZERO = ct.PaddingMode.ZERO


@ct.kernel
def cumsum(x, out, TILE: ct.Constant[int]):
    i = ct.bid(0)
    ct.store(out, (i, 0), ct.cumsum(ct.load(x, (i, 0), (1, TILE), padding_mode=ZERO), axis=1))


def main():
    x = np.random.default_rng(0).random((5, 1000), np.float32)
    out = np.zeros_like(x)
    cumsum[5](x, out, 1024)
    np.testing.assert_allclose(out, x.cumsum(axis=1, dtype=np.float64), rtol=1e-5)


if __name__ == "__main__":
    main()
