"""Sorts each row of a matrix. A tile holds a few whole rows."""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def sort_rows(x, out, TM: Size, TN: Size):
    i = ct.bid(0)
    ct.store(out, (i, 0), ct.sort(ct.load(x, (i, 0), (TM, TN))))


def main():
    x = np.random.default_rng(0).random((10, 100), np.float32)
    out = np.zeros_like(x)
    sort_rows[ct.cdiv(10, 4)](x, out, 4, 100)
    np.testing.assert_array_equal(out, np.sort(x))


if __name__ == "__main__":
    main()
