"""A transformer's norm, attention and MLP as tile kernels. Only attention has a backward here."""

import math

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
LOG2_E = math.log2(math.e)


def load(array, index, shape):
    return ct.load(array, index, shape, padding_mode=ZERO)


def store(array, index, tile):
    """Gives the tile the array's dtype, and as many leading axes as it lacks."""
    shape = (1,) * (array.ndim - tile.ndim) + tile.shape
    ct.store(array, index, tile.astype(array.dtype).reshape(shape))


# RMS norm. The arrays are (rows, width).


@ct.kernel
def norm(x, weight, out, eps, TILE: Size):
    row = load(x, (ct.bid(0), 0), (1, TILE)).astype(ct.float32)
    scale = ct.rsqrt(ct.sum(row * row) / x.shape[1] + eps)
    store(out, (ct.bid(0), 0), row * scale * load(weight, (0,), (TILE,)))


# Causal attention. The arrays are (batch, heads, length, D), or lack the last axis.


def in_head(*index):
    return (ct.bid(2), ct.bid(1), *index)


def load_rows(array, i, ROWS, D):
    return load(array, in_head(i, 0), (1, 1, ROWS, D)).reshape((ROWS, D))


def load_numbers(array, i, ROWS):
    return load(array, in_head(i), (1, 1, ROWS)).reshape((ROWS,))


def positions(i, COUNT):
    return i * COUNT + ct.arange(COUNT, dtype=ct.int32)


def row_products(a, b):
    return ct.mma(a, b.transpose(), ct.zeros((a.shape[0], b.shape[0]), ct.float32))


def causal_scores(queries, keys, i, j):
    TM, TN = queries.shape[0], keys.shape[0]
    scores = row_products(queries, keys)
    if (j + 1) * TN > i * TM:
        scores = ct.where(positions(j, TN) <= positions(i, TM)[:, None], scores, -math.inf)
    return scores


def exp2(x):
    return ct.exp2(x, flush_to_zero=True)


@ct.kernel
def attention(q, k, v, out, log_totals, D: Size, TM: Size, TN: Size):
    """`log_totals` gets log2 of each softmax's denominator, which gives its weights again."""
    i, scale = ct.bid(0), D**-0.5 * LOG2_E
    queries = load_rows(q, i, TM, D)
    top, total = ct.full((TM, 1), -math.inf, ct.float32), ct.zeros((TM, 1), ct.float32)
    acc = ct.zeros((TM, D), ct.float32)
    for j in range(ct.cdiv((i + 1) * TM, TN)):
        scores = causal_scores(queries, load_rows(k, j, TN, D), i, j)
        new_top = max(top, ct.max(scores, 1, keepdims=True) * scale)
        weights, shrink = exp2(scores * scale - new_top), exp2(top - new_top)
        top, total = new_top, total * shrink + ct.sum(weights, 1, keepdims=True)
        acc = ct.mma(weights.astype(v.dtype), load_rows(v, j, TN, D), acc * shrink)
    store(out, in_head(i, 0), acc * (1 / total))
    store(log_totals, in_head(i), (top + ct.log2(total)).reshape((TM,)))


@ct.kernel
def attention_means(grad_out, out, means, D: Size, TM: Size):
    """For each query, the weighted mean of the gradients of its weights."""
    i = ct.bid(0)
    products = load_rows(grad_out, i, TM, D).astype(ct.float32) * load_rows(out, i, TM, D)
    store(means, in_head(i), ct.sum(products, 1))


@ct.kernel
def attention_backward_q(q, k, v, grad_out, log_totals, means, grad_q, D: Size, TM: Size, TN: Size):
    i, scale = ct.bid(0), D**-0.5
    queries, grads = load_rows(q, i, TM, D), load_rows(grad_out, i, TM, D)
    log_total, mean = load_numbers(log_totals, i, TM)[:, None], load_numbers(means, i, TM)[:, None]
    acc = ct.zeros((TM, D), ct.float32)
    for j in range(ct.cdiv((i + 1) * TM, TN)):
        keys = load_rows(k, j, TN, D)
        weights = exp2(causal_scores(queries, keys, i, j) * (scale * LOG2_E) - log_total)
        grad_scores = weights * (row_products(grads, load_rows(v, j, TN, D)) - mean)
        acc = ct.mma(grad_scores.astype(k.dtype), keys, acc)
    store(grad_q, in_head(i, 0), acc * scale)


@ct.kernel
def attention_backward_kv(
    q, k, v, grad_out, log_totals, means, grad_k, grad_v, D: Size, TM: Size, TN: Size
):
    """A block has TM keys and meets TN queries at a time, so its scores are transposed."""
    j, scale = ct.bid(0), D**-0.5
    keys, values = load_rows(k, j, TM, D), load_rows(v, j, TM, D)
    acc_k, acc_v = ct.zeros((TM, D), ct.float32), ct.zeros((TM, D), ct.float32)
    for i in range(j * TM // TN, ct.cdiv(q.shape[2], TN)):
        queries, grads = load_rows(q, i, TN, D), load_rows(grad_out, i, TN, D)
        log_total, mean = load_numbers(log_totals, i, TN), load_numbers(means, i, TN)
        scores = row_products(keys, queries)
        if (j + 1) * TM > i * TN:
            scores = ct.where(positions(j, TM)[:, None] <= positions(i, TN), scores, -math.inf)
        weights = exp2(scores * (scale * LOG2_E) - log_total)
        grad_scores = weights * (row_products(values, grads) - mean)
        acc_v = ct.mma(weights.astype(q.dtype), grads, acc_v)
        acc_k = ct.mma(grad_scores.astype(q.dtype), queries, acc_k)
    store(grad_k, in_head(j, 0), acc_k * scale)
    store(grad_v, in_head(j, 0), acc_v)


# The MLP: two products, with GELU applied to the first before it leaves the registers.

GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def product(a, b, TM, TN, TK):
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        acc = ct.mma(load(a, (ct.bid(0), k), (TM, TK)), load(b, (k, ct.bid(1)), (TK, TN)), acc)
    return acc


def gelu(x):
    inner = x * (GELU_SCALE + GELU_SCALE * GELU_CUBIC * x * x)
    return x * (0.5 + 0.5 * ct.tanh(inner, rounding_mode=ct.RoundingMode.APPROX))


@ct.kernel
def matmul(a, b, out, TM: Size, TN: Size, TK: Size):
    store(out, (ct.bid(0), ct.bid(1)), product(a, b, TM, TN, TK))


@ct.kernel
def matmul_gelu(a, b, out, sums, TM: Size, TN: Size, TK: Size):
    """Storing `sums` lets the derived backward read them, in place of making the product again."""
    index, x = (ct.bid(0), ct.bid(1)), product(a, b, TM, TN, TK)
    store(sums, index, x)
    store(out, index, gelu(x))
