"""A softmax and a matrix product, each checked against NumPy."""

import math
import os

import numpy as np
from numba import cuda

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def softmax(x, out, WIDTH: Size):
    row = ct.load(x, (ct.bid(0), 0), (1, WIDTH))
    weights = ct.exp(row - ct.max(row, axis=1, keepdims=True))
    ct.store(out, (ct.bid(0), 0), weights / ct.sum(weights, axis=1, keepdims=True))


@ct.kernel
def matmul(a, b, out, TM: Size, TN: Size, TK: Size):
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        left = ct.load(a, (i, k), (TM, TK), padding_mode=ct.PaddingMode.ZERO)
        right = ct.load(b, (k, j), (TK, TN), padding_mode=ct.PaddingMode.ZERO)
        total = ct.mma(left, right, total)
    ct.store(out, (i, j), total)


def check_softmax(random):
    x = random.standard_normal((64, 1000), np.float32)
    out = np.empty_like(x)
    softmax[len(x)](x, out, x.shape[1])
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), rtol=1e-5)
    print("The softmax agrees with NumPy.")


def check_matmul(random):
    a = random.standard_normal((200, 160)).astype(np.float16)
    b = random.standard_normal((160, 240)).astype(np.float16)
    out = np.empty((200, 240), np.float32)
    matmul[math.ceil(200 / 128), math.ceil(240 / 128)](a, b, out, 128, 128, 64)
    np.testing.assert_allclose(out, a.astype(np.float32) @ b.astype(np.float32), atol=1e-3)
    print("The matrix product agrees with NumPy.")


def main():
    if not cuda.is_available():
        print("There is no GPU here, so this runs in the emulator.")
        os.environ["NUMBA_TILE_EMULATE"] = "1"
    random = np.random.default_rng(0)
    check_softmax(random)
    check_matmul(random)


if __name__ == "__main__":
    main()
