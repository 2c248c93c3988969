"""A histogram: tiles load the values and add up the counts, and threads do the counting."""

import numpy as np
from numba import cuda

import numba_tile as ct

BINS, TILE, BLOCKS = 256, 4096, 8


@cuda.jit(device=True)
def count(values, length, bins):
    for i in range(cuda.threadIdx.x, length, cuda.blockDim.x):
        cuda.atomic.add(bins, values[i], 1)


@ct.kernel
def histogram(data, counts):
    bins = ct.zeros((BINS,), ct.int32)
    for k in range(ct.bid(0), ct.cdiv(data.shape[0], TILE), ct.num_blocks(0)):
        length = min(TILE, data.shape[0] - k * TILE)
        _, bins = ct.simt(count, ct.load(data, (k,), (TILE,)), length, bins)
    ct.atomic_add(counts, ct.arange(BINS, dtype=ct.int32), bins)


def main():
    data = np.random.default_rng(0).integers(0, BINS, 50_000, dtype=np.uint8)
    counts = np.zeros(BINS, np.int32)
    histogram[BLOCKS](data, counts)
    np.testing.assert_array_equal(counts, np.bincount(data, minlength=BINS))
    print(f"The commonest byte is {counts.argmax()}, which occurs {counts.max()} times")


if __name__ == "__main__":
    main()
