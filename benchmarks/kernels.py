"""The benchmark's kernels, written as a user would write them: with no hints."""

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def add(a, b, out, TILE: Size):
    i = ct.bid(0)
    ct.store(out, (i,), ct.load(a, (i,), (TILE,)) + ct.load(b, (i,), (TILE,)))


@ct.kernel
def softmax(x, out, TILE: Size):
    i = ct.bid(0)
    row = ct.load(x, (i, 0), (1, TILE), padding_mode=ct.PaddingMode.NEG_INF).astype(ct.float32)
    weights = ct.exp(row - ct.max(row))
    ct.store(out, (i, 0), (weights / ct.sum(weights)).astype(out.dtype))


@ct.kernel
def rms_norm(x, weight, out, eps, TILE: Size):
    i = ct.bid(0)
    row = ct.load(x, (i, 0), (1, TILE), padding_mode=ZERO).astype(ct.float32)
    scale = ct.rsqrt(ct.sum(row * row) / x.shape[1] + eps)
    ct.store(out, (i, 0), (row * scale * ct.load(weight, (0,), (TILE,))).astype(out.dtype))


@ct.kernel
def transpose(x, out, TM: Size, TN: Size):
    i, j = ct.bid(0), ct.bid(1)
    ct.store(out, (j, i), ct.load(x, (i, j), (TM, TN)).transpose())


@ct.kernel
def cumsum(x, out, TILE: Size):
    i = ct.bid(0)
    ct.store(out, (i, 0), ct.cumsum(ct.load(x, (i, 0), (1, TILE), padding_mode=ZERO), axis=1))


def grouped(block, rows, columns, group=16):
    """Walks the output in bands of `group` rows, so that neighbours share operands in L2."""
    band, within = divmod(block, group * columns)
    height = min(rows - band * group, group)
    return band * group + within % height, within // height


@ct.kernel
def matmul(a, b, out, TM: Size, TN: Size, TK: Size):
    i, j = grouped(ct.bid(0), ct.cdiv(a.shape[0], TM), ct.cdiv(b.shape[1], TN))
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        left = ct.load(a, (i, k), (TM, TK), padding_mode=ZERO)
        right = ct.load(b, (k, j), (TK, TN), padding_mode=ZERO)
        acc = ct.mma(left, right, acc)
    ct.store(out, (i, j), acc.astype(out.dtype))
