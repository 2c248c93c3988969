"""A histogram with bins of equal width. Each block counts some tiles, and adds its totals once."""

import numpy as np

import numba_tile as ct

NAN = ct.PaddingMode.NAN  # A NaN is in no bin.


@ct.kernel
def histogram(x, counts, low, high, BINS: ct.Constant[int], TILE: ct.Constant[int]):
    totals = np.zeros(BINS, np.int64)
    for k in range(ct.bid(0), ct.cdiv(x.shape[0], TILE), ct.num_blocks(0)):
        found, _ = np.histogram(ct.load(x, (k,), (TILE,), padding_mode=NAN), BINS, (low, high))
        totals += found
    ct.atomic_add(counts, np.arange(BINS), totals, memory_order=ct.MemoryOrder.RELAXED)


def main():
    x = np.random.default_rng(0).standard_normal(30_000, np.float32)
    counts = np.zeros(256, np.int64)
    histogram[3](x, counts, -3.0, 3.0, 256, 4096)
    np.testing.assert_array_equal(counts, np.histogram(x, 256, (-3.0, 3.0))[0])


if __name__ == "__main__":
    main()
