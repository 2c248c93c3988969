"""The race of a mixture of experts' products, with groups of very unequal sizes."""

import itertools
from collections.abc import Callable

import kernels
import numpy as np
import torch
import triton
import triton.language as tl
from race import OURS, Case
from triton.tools.tensor_descriptor import TensorDescriptor

from cases import BF16, TILES, Tile, launch, random, settings


@triton.jit
def triton_grouped(
    x,
    weights,
    sizes,
    out,
    n,
    depth,
    EXPERTS: tl.constexpr,
    TM: tl.constexpr,
    TN: tl.constexpr,
    TK: tl.constexpr,
):
    """Loads by tensor descriptors, which may run into the next group. The store is masked."""
    block, column = tl.program_id(1), tl.program_id(0) * TN
    counts = tl.load(sizes + tl.arange(0, EXPERTS))
    tiles = tl.cdiv(counts, TM)
    earlier = tl.cumsum(tiles, 0) <= block
    expert = tl.sum(earlier.to(tl.int32))
    if expert == EXPERTS:
        return
    start = tl.sum(tl.where(earlier, counts, 0))
    row = start + (block - tl.sum(tl.where(earlier, tiles, 0))) * TM
    acc = tl.zeros((TM, TN), tl.float32)
    for k in range(0, depth, TK):
        acc = tl.dot(x.load([row, k]), weights.load([expert * n + column, k]).T, acc)
    rows = row + tl.arange(0, TM)[:, None]
    inside = rows < start + tl.load(sizes + expert)
    tl.store(out + rows * n + column + tl.arange(0, TN)[None, :], acc.to(tl.bfloat16), inside)


def matmul_grouped() -> Case:
    rows, experts, n, depth = 16384, 16, 4096, 2048
    rng = np.random.default_rng(0)
    counts = rng.multinomial(rows, rng.dirichlet([2] * experts)).tolist()
    ends = list(itertools.accumulate(counts))
    sizes, offsets = (torch.tensor(x, dtype=torch.int32, device="cuda") for x in (counts, ends))
    x, out = random(rows, depth, dtype=BF16), random(rows, n, dtype=BF16)
    weights = random(experts, n, depth, dtype=BF16)

    def ours(tile: Tile) -> None:
        grid = rows // tile[0] + experts, n // tile[1]
        launch(kernels.matmul_grouped, grid, x, weights, sizes, out, experts, *tile)

    def theirs(tile: Tile, stages: int) -> None:
        tm, tn, tk = tile
        maps = map(TensorDescriptor.from_tensor, (x, weights.view(-1, depth)), ([tm, tk], [tn, tk]))
        triton_grouped[n // tn, rows // tm + experts](
            *maps, sizes, out, n, depth, experts, *tile, num_warps=8, num_stages=stages
        )

    return Case(
        "grouped matmul, 16,384 x 4,096 x 2,048 in 16 unequal groups",
        2 * rows * n * depth,
        "TFLOP/s",
        out,
        torch.cat([part.float() @ w.float().T for part, w in zip(x.split(counts), weights)]),
        4e-3,
        {
            OURS: settings(ours, TILES),
            "Triton": settings(theirs, TILES[::2], (3, 4)),
            "PyTorch": {"": lambda: torch._grouped_mm(x, weights.mT, offsets)},
        },
    )


CASES: dict[str, Callable[[], Case]] = {"matmul_grouped": matmul_grouped}
