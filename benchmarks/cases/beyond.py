"""Races of what cuTile has no way to say: sorting, random numbers and tiles of any shape."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import kernels
import torch
import triton
import triton.language as tl
from race import OURS, Case

from cases import BF16, ROWS, launch, random, settings, streaming

SEED, DROPPED = 1234, 0.25


@triton.jit
def triton_sort(x, out, TM: tl.constexpr, TN: tl.constexpr):
    index = (tl.program_id(0) * TM + tl.arange(0, TM))[:, None] * TN + tl.arange(0, TN)[None, :]
    tl.store(out + index, tl.sort(tl.load(x + index)))


def sort() -> Case:
    rows, n = 65536, 1024
    x, out = random(rows, n), random(rows, n)
    case = streaming(
        "sort, 65,536 x 1,024 float32",
        [x],
        out,
        x.sort().values,
        settings(lambda tm: launch(kernels.sort_rows, (rows // tm,), x, out, tm, n), (1, 4, 8)),
        settings(
            lambda tile: triton_sort[(rows // tile[0],)](x, out, tile[0], n, num_warps=tile[1]),
            [(1, 1), (1, 2), (1, 4), (4, 4)],
        ),
        lambda: x.sort().values,
    )
    return replace(case, tolerance=0)


def topk() -> Case:
    rows, n, k = 65536, 256, 8
    x, out = random(rows, n), random(rows, k)
    indices = torch.zeros((rows, k), dtype=torch.int64, device="cuda")
    expected = x.topk(k).values

    def error(found: torch.Tensor) -> float:
        wrong = (found != expected) | (x.gather(1, indices) != expected)
        indices.zero_()
        return wrong.float().mean().item()

    ours = settings(
        lambda tm: launch(kernels.top_of_rows, (rows // tm,), x, out, indices, k, tm, n),
        (8, 16, 32),
    )
    return Case(
        "top 8, 65,536 x 256 float32",
        x.nbytes + out.nbytes + indices.nbytes,
        "GB/s",
        out,
        expected,
        0,
        {OURS: ours, "PyTorch": {"": lambda: torch.topk(x, k, out=(out, indices))}},
        error,
    )


@triton.jit
def triton_drop(x, out, seed, p, TILE: tl.constexpr):
    """Uses all four results of each counter, which `tl.rand` does not."""
    a, b, c, d = tl.rand4x(seed, tl.program_id(0) * (TILE // 4) + tl.arange(0, TILE // 4))
    kept = tl.interleave(tl.interleave(a, c), tl.interleave(b, d)) >= p
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + index, tl.where(kept, tl.load(x + index) * (1 / (1 - p)), 0.0))


def dropout(dtype: torch.dtype) -> Case:
    size = 2**27
    x, out = random(size, dtype=dtype).abs() + 1, random(size, dtype=dtype)
    case = streaming(
        f"dropout, 2^27 {str(dtype).removeprefix('torch.')}",
        [x],
        out,
        x.float() / (1 - DROPPED),
        settings(
            lambda tile: launch(kernels.dropout, (size // tile,), x, out, SEED, DROPPED, tile),
            (1024, 2048, 4096),
        ),
        settings(
            lambda tile, warps: triton_drop[(size // tile,)](
                x, out, SEED, DROPPED, tile, num_warps=warps
            ),
            (1024, 2048, 4096),
            (4, 8),
        ),
        lambda: torch.dropout(x, DROPPED, True),
    )

    def error(found: torch.Tensor) -> float:
        """Everyone drops other elements, but each stretch must lose its share, to 7 sigma."""
        dropped = found == 0
        if (dropped.view(-1, 2**16).float().mean(1) - DROPPED).abs().max() > 0.012:
            return float("inf")
        return torch.where(dropped, 0, found / case.expected - 1).abs().max().item()

    return replace(case, error=error)


def exact_softmax() -> Case:
    """Our own peer is the same kernel with its tile rounded up."""
    x, out = random(ROWS, 3000, dtype=BF16), random(ROWS, 3000, dtype=BF16)
    exact, padded = (
        settings(lambda tile: launch(kernels.softmax, (ROWS,), x, out, tile), [size])
        for size in (3000, 4096)
    )
    name = "softmax of 3,000, against our tile of 4,096"
    expected = x.float().softmax(1)
    return Case(name, 2 * x.nbytes, "GB/s", out, expected, 4e-3, {OURS: exact, "padded": padded})


CASES: dict[str, Callable[[], Case]] = {
    "sort": sort,
    "topk": topk,
    "dropout": partial(dropout, torch.float32),
    "dropout_bf16": partial(dropout, BF16),
    "softmax_exact": exact_softmax,
}
