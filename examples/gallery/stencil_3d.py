"""A step of heat diffusion in three dimensions: seven points, as slices of one tile with a halo."""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


def diffuse(u, rate):
    """Works on a tile and on a NumPy array."""
    centre = u[1:-1, 1:-1, 1:-1]
    along_z = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1]
    along_y = u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
    along_x = u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
    return centre + rate * (along_z + along_y + along_x - 6 * centre)


@ct.kernel
def stencil_3d(grid, interior, rate, TZ: Size, TY: Size, TX: Size):
    index = ct.bid(2), ct.bid(1), ct.bid(0)
    with_halo = grid.tiled_view((TZ + 2, TY + 2, TX + 2), traversal_steps=(TZ, TY, TX))
    ct.store(interior, index, diffuse(with_halo.load(index), rate))


def main():
    grid = np.random.default_rng(0).random((11, 21, 72), np.float32)
    interior = np.zeros((9, 19, 70), np.float32)
    stencil_3d[ct.cdiv(70, 64), ct.cdiv(19, 8), ct.cdiv(9, 4)](grid, interior, 0.1, 4, 8, 64)
    np.testing.assert_allclose(interior, diffuse(grid, 0.1), atol=1e-6)


if __name__ == "__main__":
    main()
