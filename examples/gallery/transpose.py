"""Transposes a matrix. The compiler passes each tile through shared memory."""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def transpose(x, out, TM: Size, TN: Size):
    i, j = ct.bid(0), ct.bid(1)
    ct.store(out, (j, i), ct.load(x, (i, j), (TM, TN)).transpose())


def main():
    x = np.random.default_rng(0).random((100, 200), np.float32)
    out = np.zeros((200, 100), np.float32)
    transpose[ct.cdiv(100, 64), ct.cdiv(200, 64)](x, out, 64, 64)
    np.testing.assert_array_equal(out, x.T)


if __name__ == "__main__":
    main()
