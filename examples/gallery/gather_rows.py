"""Looks up rows of a table, as an embedding layer does."""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def gather_rows(table, index, out, ROWS: Size, WIDTH: Size):
    i = ct.bid(0)
    rows, columns = ct.load(index, (i,), (ROWS,)), ct.arange(WIDTH, dtype=ct.int32)
    ct.store(out, (i, 0), ct.gather(table, (rows[:, None], columns)))


def main():
    rng = np.random.default_rng(0)
    table, index = rng.random((100, 128), np.float32), rng.integers(0, 100, 37, np.int32)
    out = np.zeros((37, 128), np.float32)
    gather_rows[ct.cdiv(37, 16)](table, index, out, 16, 128)
    np.testing.assert_array_equal(out, table[index])


if __name__ == "__main__":
    main()
