"""The same kernels in Triton."""

import triton
import triton.language as tl


@triton.jit
def add(a, b, out, size, TILE: tl.constexpr):
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    inside = index < size
    tl.store(out + index, tl.load(a + index, inside) + tl.load(b + index, inside), inside)


@triton.jit
def softmax(x, out, width, TILE: tl.constexpr):
    column = tl.arange(0, TILE)
    index, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + index, inside, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(out + index, weights / tl.sum(weights), inside)


@triton.jit
def rms_norm(x, weight, out, eps, width, TILE: tl.constexpr):
    column = tl.arange(0, TILE)
    index, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + index, inside, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + eps)
    tl.store(out + index, row * scale * tl.load(weight + column, inside), inside)


@triton.jit
def transpose(x, out, rows, columns, TM: tl.constexpr, TN: tl.constexpr):
    i = (tl.program_id(0) * TM + tl.arange(0, TM))[:, None]
    j = (tl.program_id(1) * TN + tl.arange(0, TN))[None, :]
    inside = (i < rows) & (j < columns)
    tl.store(out + j * rows + i, tl.load(x + i * columns + j, inside), inside)


@triton.jit
def cumsum(x, out, width, TILE: tl.constexpr):
    column = tl.arange(0, TILE)
    index, inside = tl.program_id(0) * width + column, column < width
    tl.store(out + index, tl.cumsum(tl.load(x + index, inside, other=0.0)), inside)


@triton.jit
def gather_rows(table, index, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    i, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    rows = tl.load(table + tl.load(index + i)[:, None] * WIDTH + column)
    tl.store(out + i[:, None] * WIDTH + column, rows)


@triton.jit
def matmul(a, b, out, m, n, k, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    """Persistent, with tensor descriptors for all three matrices."""
    rows, columns = tl.cdiv(m, TM), tl.cdiv(n, TN)
    for block in tl.range(tl.program_id(0), rows * columns, tl.num_programs(0), flatten=True):
        band, within = block // (8 * columns), block % (8 * columns)
        height = min(rows - band * 8, 8)
        i, j = (band * 8 + within % height) * TM, within // height * TN
        acc = tl.zeros((TM, TN), tl.float32)
        for step in range(tl.cdiv(k, TK)):
            acc = tl.dot(a.load([i, step * TK]), b.load([step * TK, j]), acc)
        out.store([i, j], acc.to(tl.bfloat16))


@triton.jit
def _attend(
    state, queries, k, v, first, start, end, rows, scale, TN: tl.constexpr, MASK: tl.constexpr
):
    acc, top, total = state
    for column in tl.range(start, end, TN):
        scores = tl.dot(queries, k.load([first + column, 0]).T) * scale
        if MASK:
            scores = tl.where(rows >= column + tl.arange(0, TN)[None, :], scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        top, total = new_top, total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.bfloat16), v.load([first + column, 0]), acc * decay[:, None])
    return acc, top, total


@triton.jit
def attention(
    q,
    k,
    v,
    out,
    n,
    scale,
    D: tl.constexpr,
    TM: tl.constexpr,
    TN: tl.constexpr,
    CAUSAL: tl.constexpr,
):
    """Tensor descriptors, of all the heads' rows together. Only the diagonal is masked."""
    row, first = tl.program_id(0) * TM, tl.program_id(1) * n
    queries, rows = q.load([first + row, 0]), row + tl.arange(0, TM)[:, None]
    state = (
        tl.zeros((TM, D), tl.float32),
        tl.full((TM,), -float("inf"), tl.float32),
        tl.zeros((TM,), tl.float32),
    )
    scale *= 1.4426950408889634
    state = _attend(state, queries, k, v, first, 0, row if CAUSAL else n, rows, scale, TN, False)
    if CAUSAL:
        state = _attend(state, queries, k, v, first, row, row + TM, rows, scale, TN, True)
    out.store([first + row, 0], (state[0] / state[2][:, None]).to(tl.bfloat16))
