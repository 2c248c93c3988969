"""Races on the units that need no Hopper: plain multiply-adds, and `mma.sync`."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import kernels
import torch
from race import OURS, Case, Run
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from cases import BF16, product, random, tiled
from cases.attention import exact_attention, forward_runs

SWITCH = "NUMBA_TILE_ARCH"


def as_on_ampere(runs: dict[str, Run]) -> dict[str, Run]:
    """The same runs, with only the instructions of sm_80."""

    def switched(run: Run) -> object:
        usual, os.environ[SWITCH] = os.environ.get(SWITCH), "sm_80"
        try:
            return run()
        finally:
            if usual is None:
                del os.environ[SWITCH]
            else:
                os.environ[SWITCH] = usual

    return {setting: partial(switched, run) for setting, run in runs.items()}


def matmul_float32() -> Case:
    n = 4096
    a, b, out = (random(n, n) for _ in range(3))
    case = product(
        "matmul, 4,096 cubed, float32",
        a,
        b,
        out,
        a.double() @ b.double(),
        tiled(kernels.matmul_float32, a, b, out, tiles=[(128, 128, 64), (128, 256, 32)]),
        PyTorch={"": lambda: torch.matmul(a, b, out=out)},
    )
    return replace(case, tolerance=1e-5)


def attention_sm_80(d: int, causal: bool) -> Case:
    heads, n = 32, 8192
    arrays = [random(heads, n, d, dtype=BF16) for _ in range(4)]
    q, k, v = (tensor[None] for tensor in arrays[:3])

    def flash_attention() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return scaled_dot_product_attention(q, k, v, is_causal=causal)[0]

    ours = forward_runs(kernels.attention, arrays, [(128, 64), (128, 128)], causal)
    return Case(
        f"attention as on sm_80, 32 x 8,192 x {d}{', causal' * causal}",
        4 * heads * n * n * d / (1 + causal),
        "TFLOP/s",
        arrays[-1],
        exact_attention(q, k, v, causal)[0],
        1e-2,
        {OURS: as_on_ampere(ours), "FlashAttention-2": {"": flash_attention}},
    )


CASES: dict[str, Callable[[], Case]] = {
    "matmul_float32": matmul_float32,
    **{
        f"attention_sm_80_{d}{'_causal' * causal}": partial(attention_sm_80, d, causal)
        for d in (64, 128)
        for causal in (False, True)
    },
}
