"""Races np.histogram and np.bincount on tiles against PyTorch's histograms of a whole tensor."""

from collections.abc import Callable

import kernels
import numpy as np
import torch
from race import OURS, Case

import numba_tile as ct
from cases import launch, settings

COUNT, BINS = 1 << 27, 256
BLOCKS, TILES = [528, 1056, 2112], [2048, 4096, 8192]


@ct.kernel
def count_bytes(x, counts, TILE: ct.Constant[int]):
    """`x` is a whole number of tiles."""
    totals = np.zeros(BINS, np.int64)
    for k in range(ct.bid(0), x.shape[0] // TILE, ct.num_blocks(0)):
        totals += np.bincount(ct.load(x, (k,), (TILE,)), minlength=BINS)
    ct.atomic_add(counts, np.arange(BINS), totals, memory_order=ct.MemoryOrder.RELAXED)


def against_pytorch(
    name: str, x: torch.Tensor, kernel: ct.kernel, args: tuple, peer: Callable[[], torch.Tensor]
) -> Case:
    counts = torch.empty(BINS, dtype=torch.int64, device="cuda")
    expected = torch.histc(x.float(), BINS, 0, 1 if x.is_floating_point() else BINS)

    def run(blocks: int, tile: int) -> torch.Tensor:
        launch(kernel, (blocks,), x, counts.zero_(), *args, tile)
        return counts

    contenders = {OURS: settings(run, BLOCKS, TILES), "PyTorch": {"": peer}}
    # Every run returns its result, and `out` is only there to be filled with NaNs.
    out = torch.empty(BINS, device="cuda")
    return Case(name, x.nbytes, "GB/s", out, expected, 1e-6, contenders)


def floats() -> Case:
    """These edges are exact in binary, so PyTorch and NumPy agree on every value's bin."""
    x = torch.rand(COUNT, device="cuda")
    return against_pytorch(
        "256-bin histogram, 2^27 float32",
        x,
        kernels.histogram,
        (0.0, 1.0, BINS),
        lambda: torch.histc(x, BINS, 0.0, 1.0),
    )


def bytes_() -> Case:
    x = torch.randint(0, BINS, (COUNT,), dtype=torch.uint8, device="cuda")
    return against_pytorch(
        "256-bin count, 2^27 uint8", x, count_bytes, (), lambda: torch.bincount(x, minlength=BINS)
    )


CASES: dict[str, Callable[[], Case]] = {"histogram": floats, "bincount": bytes_}
