"""Finds the K largest elements of each row, and where they are."""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def top_of_rows(x, values, indices, K: Size, TM: Size, TN: Size):
    i = ct.bid(0)
    top, where = ct.topk(ct.load(x, (i, 0), (TM, TN)), K)
    ct.store(values, (i, 0), top)
    ct.store(indices, (i, 0), where)


def main():
    x = np.random.default_rng(0).random((21, 100), np.float32)
    values, indices = np.zeros((21, 8), np.float32), np.zeros((21, 8), np.int64)
    top_of_rows[ct.cdiv(21, 8)](x, values, indices, 8, 8, 100)
    np.testing.assert_array_equal(indices, np.argsort(-x, kind="stable")[:, :8])
    np.testing.assert_array_equal(values, np.take_along_axis(x, indices, axis=1))


if __name__ == "__main__":
    main()
