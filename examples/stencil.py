"""A step of Jacobi's method for Laplace's equation, with the slices that NumPy would use."""

import numpy as np

import numba_tile as ct

ROWS, COLUMNS = 30, 62


def average_of_neighbours(u):
    """Works on a tile and on a NumPy array."""
    return (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


@ct.kernel
def relax(grid, interior):
    index = ct.bid(0), ct.bid(1)
    # The tiles overlap, so that each has a border of one element.
    bordered = grid.tiled_view((ROWS + 2, COLUMNS + 2), traversal_steps=(ROWS, COLUMNS))
    ct.store(interior, index, average_of_neighbours(bordered.load(index)))


def main():
    grid = np.random.default_rng(0).random((100, 200), np.float32)
    interior = np.zeros((98, 198), np.float32)
    relax[ct.cdiv(98, ROWS), ct.cdiv(198, COLUMNS)](grid, interior)
    np.testing.assert_array_equal(interior, average_of_neighbours(grid))
    print(f"One step took the spread from {grid.std():.3f} to {interior.std():.3f}")


if __name__ == "__main__":
    main()
