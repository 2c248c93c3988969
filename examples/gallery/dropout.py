"""Dropout. An element's fate depends only on the seed and its position, so no mask is kept."""

import numpy as np

import numba_tile as ct


@ct.kernel
def dropout(x, out, seed, p, TILE: ct.Constant[int]):
    i = ct.bid(0)
    kept = ct.random.uniform(seed, i * TILE + ct.arange(TILE, dtype=ct.int32)) >= p
    scaled = ct.load(x, (i,), (TILE,)) * (1 / (1 - p))
    ct.store(out, (i,), ct.where(kept, scaled, 0).astype(out.dtype))


def main():
    x = np.random.default_rng(0).random(10_000, np.float32) + 1
    out = np.zeros_like(x)
    dropout[ct.cdiv(10_000, 1024)](x, out, 1234, 0.25, 1024)
    kept = out != 0
    np.testing.assert_allclose(kept.mean(), 0.75, atol=0.02)
    np.testing.assert_allclose(out[kept], x[kept] / 0.75, rtol=1e-6)


if __name__ == "__main__":
    main()
