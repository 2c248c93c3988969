"""Races of attention's forward pass."""

from collections.abc import Callable
from functools import partial

import kernels
import torch
import triton_kernels
from race import OURS, Case, Run
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from triton.tools.tensor_descriptor import TensorDescriptor

import numba_tile as ct
from cases import BF16, launch, random, settings

TILES = [(128, 128), (128, 64)]


def attention_peers(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool
) -> dict[str, Run]:
    def run(backend: SDPBackend) -> torch.Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(q, k, v, is_causal=causal)

    return settings(run, (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION))


def exact_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool
) -> torch.Tensor:
    return scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=causal)


def attention(causal: bool) -> Case:
    heads, n, d = 32, 8192, 128
    q, k, v, out = (random(1, heads, n, d, dtype=BF16) for _ in range(4))

    def ours(tile: tuple[int, int]) -> None:
        launch(
            kernels.attention,
            (n // tile[0], heads),
            q[0],
            k[0],
            v[0],
            out[0],
            d**-0.5,
            d,
            *tile,
            causal,
        )

    def theirs(setting: tuple[int, int, int]) -> None:
        rows, columns, stages = setting
        described = [
            TensorDescriptor.from_tensor(array.view(-1, d), [height, d])
            for array, height in zip((q, k, v, out), (rows, columns, columns, rows))
        ]
        triton_kernels.attention[n // rows, heads](
            *described, n, d**-0.5, d, rows, columns, causal, num_warps=8, num_stages=stages
        )

    return Case(
        f"attention, 32 x 8,192 x 128, bfloat16{', causal' * causal}",
        4 * heads * n * n * d / (1 + causal),
        "TFLOP/s",
        out,
        exact_attention(q, k, v, causal),
        1e-2,
        {
            OURS: settings(ours, TILES),
            "Triton": settings(theirs, [(128, 128, 3), (128, 128, 2), (128, 64, 3)]),
            "PyTorch": attention_peers(q, k, v, causal),
        },
    )


def forward_runs(
    kernel: ct.kernel, arrays: list[torch.Tensor], tiles: list[tuple[int, int]], *rest: object
) -> dict[str, Run]:
    heads, n, d = arrays[0].shape

    def run(tile: tuple[int, int]) -> torch.Tensor:
        launch(kernel, (ct.cdiv(n, tile[0]), heads), *arrays, d**-0.5, d, *tile, *rest)
        return arrays[-1]

    return settings(run, tiles)


def exact_of(arrays: list[torch.Tensor]) -> torch.Tensor:
    return exact_attention(*(tensor[None] for tensor in arrays[:3]), False)[0]


def attention_plain() -> Case:
    heads, n, d = 32, 8192, 128
    arrays = [random(heads, n, d, dtype=BF16) for _ in range(4)]
    return Case(
        "attention with plain `ct.exp`, 32 x 8,192 x 128",
        4 * heads * n * n * d,
        "TFLOP/s",
        arrays[-1],
        exact_of(arrays),
        1e-2,
        {
            OURS: forward_runs(kernels.attention_plain, arrays, TILES),
            "our best form": forward_runs(kernels.attention, arrays, TILES, False),
        },
    )


def attention_96() -> Case:
    """The peer does as many operations, with 24 heads of 128."""
    heads, n, d = 32, 8192, 96
    narrow = [random(heads, n, d, dtype=BF16) for _ in range(4)]
    wide = [random(24, n, 128, dtype=BF16) for _ in range(4)]
    peer = "our heads of 128"
    return Case(
        "attention, 32 x 8,192 x 96",
        4 * heads * n * n * d,
        "TFLOP/s",
        narrow[-1],
        exact_of(narrow),
        1e-2,
        {
            OURS: forward_runs(kernels.attention, narrow, TILES, False),
            peer: forward_runs(kernels.attention, wide, TILES, False),
        },
        expected_of={peer: exact_of(wide)},
    )


CASES: dict[str, Callable[[], Case]] = {
    "attention": partial(attention, causal=False),
    "attention_causal": partial(attention, causal=True),
    "attention_plain": attention_plain,
    "attention_96": attention_96,
}
