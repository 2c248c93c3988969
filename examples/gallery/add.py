"""Adds two vectors, one tile to a block."""

import numpy as np

import numba_tile as ct


@ct.kernel
def add(a, b, out, TILE: ct.Constant[int]):
    i = ct.bid(0)
    ct.store(out, (i,), ct.load(a, (i,), (TILE,)) + ct.load(b, (i,), (TILE,)))


def main():
    a, b = np.random.default_rng(0).random((2, 3000), np.float32)
    out = np.zeros_like(a)
    add[ct.cdiv(3000, 1024)](a, b, out, 1024)
    np.testing.assert_array_equal(out, a + b)


if __name__ == "__main__":
    main()
