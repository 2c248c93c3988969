"""A kernel between CuPy's own operations, on a stream of CuPy's, with no copy and no waiting."""

import cupy as cp

import numba_tile as ct


@ct.kernel
def standardise(x, TILE: ct.Constant[int]):
    """Gives each row a mean of 0 and a variance of 1, in place."""
    i, width = ct.bid(0), x.shape[1]
    row = ct.load(x, (i, 0), (1, TILE), padding_mode=ct.PaddingMode.ZERO)
    centred = ct.where(ct.arange(TILE, dtype=ct.int32) < width, row - ct.sum(row) / width, 0)
    ct.store(x, (i, 0), centred * ct.rsqrt(ct.sum(centred * centred) / width))


def main():
    with cp.cuda.Stream(non_blocking=True) as stream:
        table = cp.sin(cp.arange(4096 * 1024, dtype=cp.float32)).reshape(4096, 1024) * 5 + 3
        part = table[::2, :1000]  # Any view will do.
        expected = (part - part.mean(1, keepdims=True)) / part.std(1, keepdims=True)
        ct.launch(stream, (len(part),), standardise, (part, 1024))
        cp.testing.assert_allclose(part, expected, atol=1e-4)
        print(f"The variance of {len(part)} rows is now {float(part.var()):.3f}")


if __name__ == "__main__":
    main()
