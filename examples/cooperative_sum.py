"""A thread kernel that leaves its sum to a tile function: it estimates the Mandelbrot set's area.

It needs a GPU or the simulator, since the emulator can't launch a numba.cuda kernel.
"""

import numpy as np
from numba import cuda, int32

import numba_tile as ct

THREADS, ROWS, STEPS = 128, 32, 200
WIDTH, HEIGHT = 2.5, 1.25  # of the rectangle around the upper half of the set


@ct.cooperative(threads=THREADS)
def block_sum(values):
    return ct.sum(ct.load(values, (0,), (THREADS,)))


@cuda.jit
def count_points_inside(counts):
    inside = cuda.shared.array(THREADS, int32)
    column, row = cuda.threadIdx.x, cuda.blockIdx.x
    point = complex(WIDTH * (column + 0.5) / THREADS - 2, HEIGHT * (row + 0.5) / ROWS)
    z, steps = 0j, 0
    while steps < STEPS and abs(z) <= 2:
        z, steps = z * z + point, steps + 1
    inside[column] = steps == STEPS
    total = block_sum(inside)
    if column == 0:
        counts[row] = total


def main():
    counts = cuda.device_array(ROWS, np.int32)
    count_points_inside[ROWS, THREADS](counts)
    area = 2 * WIDTH * HEIGHT * counts.copy_to_host().sum() / (ROWS * THREADS)
    np.testing.assert_allclose(area, 1.507, rtol=0.05)
    print(f"The area is about {area:.2f}")


if __name__ == "__main__":
    main()
