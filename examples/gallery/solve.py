"""Solves many small systems of linear equations. With four of size 32 in a tile, a warp has one."""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def solve(a, b, x, SYSTEMS: Size, N: Size):
    i = ct.bid(0)
    matrices, vectors = ct.load(a, (i, 0, 0), (SYSTEMS, N, N)), ct.load(b, (i, 0), (SYSTEMS, N))
    ct.store(x, (i, 0), np.linalg.solve(matrices, vectors[..., None])[..., 0])


def main():
    random = np.random.default_rng(0)
    a, b = (random.normal(size=shape).astype(np.float32) for shape in ((6, 32, 32), (6, 32)))
    x = np.zeros_like(b)
    solve[ct.cdiv(6, 4)](a, b, x, 4, 32)
    np.testing.assert_allclose(np.einsum("sij,sj->si", a, x), b, atol=1e-3)


if __name__ == "__main__":
    main()
