"""A step of heat diffusion on a torus: five points, as slices of one tile whose halo wraps around.

Only the tiles at the grid's edges pay for the wrapping. The rest are copied in whole vectors.
"""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


def diffuse(u, rate):
    """Works on a tile and on a NumPy array."""
    centre = u[1:-1, 1:-1]
    around = (u[:-2, 1:-1] + u[2:, 1:-1]) + (u[1:-1, :-2] + u[1:-1, 2:])
    return centre + rate * (around - 4 * centre)


@ct.kernel
def stencil_periodic(grid, out, rate, TM: Size, TN: Size):
    i, j = ct.bid(1), ct.bid(0)
    corner, with_halo = (i * TM - 1, j * TN - 1), (TM + 2, TN + 2)
    u = ct.load(grid, offset=corner, shape=with_halo, padding_mode=ct.PaddingMode.WRAP)
    ct.store(out, (i, j), diffuse(u, rate))


def main():
    grid = np.random.default_rng(0).random((50, 400), np.float32)
    out = np.zeros_like(grid)
    stencil_periodic[ct.cdiv(400, 128), ct.cdiv(50, 16)](grid, out, 0.1, 16, 128)
    np.testing.assert_allclose(out, diffuse(np.pad(grid, 1, "wrap"), 0.1), atol=1e-6)


if __name__ == "__main__":
    main()
