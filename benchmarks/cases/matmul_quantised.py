"""Races of products whose operands have scales: fp8 in blocks, and int4 in groups."""

import functools
from collections.abc import Callable

import kernels
import torch
import triton
import triton.language as tl
from race import OURS, Case

from cases import BF16, random, settings, tiled

N, GROUP = 8192, 128


def random_scales(*shape: int) -> torch.Tensor:
    return torch.rand(shape, device="cuda") + 0.5


def matmul_block_scaled() -> Case:
    """The faster peer solves an easier problem, with one scale for each matrix."""
    x, weights = (random(N, N).to(torch.float8_e4m3fn) for _ in range(2))
    x_scales, weight_scales = random_scales(N, N // GROUP), random_scales(N // GROUP, N // GROUP)
    out, one = random(N, N, dtype=BF16), torch.ones((), device="cuda")
    left = x.float() * x_scales.repeat_interleave(GROUP, 1)
    right = weights.float() * weight_scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
    arrays = x, x_scales, weights, weight_scales, out
    by_columns = x_scales.T.contiguous().T  # cuBLAS takes them in no other order.
    scaled_mm = functools.partial(torch._scaled_mm, x, weights.T, out_dtype=BF16)
    return Case(
        "matmul, 8,192 cubed, fp8 scaled by blocks of 128",
        2 * N**3,
        "TFLOP/s",
        out,
        left @ right.T,
        1e-2,
        {
            OURS: tiled(
                kernels.matmul_block_scaled, *arrays, tiles=[(128, 128), (256, 128), (256, 64)]
            ),
            "cuBLAS": {"": lambda: scaled_mm(by_columns, weight_scales.T)},
            "cuBLAS unscaled": {"": lambda: scaled_mm(one, one, use_fast_accum=True)},
        },
        expected_of={"cuBLAS unscaled": x.float() @ weights.float().T},
    )


@triton.jit
def triton_int4(
    x,
    weights,
    scales,
    out,
    m,
    N: tl.constexpr,
    TM: tl.constexpr,
    TN: tl.constexpr,
    TK: tl.constexpr,
):
    """Computes the result's transpose, so that the weights stay in registers.

    TK is the group. Blocks share K and add their parts, since too few would wait on each load.
    """
    rows, columns = tl.arange(0, TM), tl.program_id(0) * TN + tl.arange(0, TN)
    x += rows[:, None] * N + tl.arange(0, TK)[None, :]
    weights += columns[:, None] * (N // 2) + tl.arange(0, TK // 2)[None, :]
    acc = tl.zeros((TN, TM), tl.float32)
    steps = N // TK // tl.num_programs(1)
    for k in range(tl.program_id(1) * steps, (tl.program_id(1) + 1) * steps):
        packed, scale = tl.load(weights + k * (TK // 2)), tl.load(scales + k * N + columns)
        nibbles = tl.interleave(packed & 15, packed >> 4)
        left = (nibbles.to(tl.float32) - 8).to(tl.bfloat16) * scale[:, None]
        acc = tl.dot(left, tl.load(x + k * TK, rows[:, None] < m, other=0.0).T, acc)
    tl.atomic_add(out + rows[None, :] * N + columns[:, None], acc, rows[None, :] < m, sem="relaxed")


def matmul_int4(m: int) -> Case:
    """Each peer has the weights and the scales in the order that suits it."""
    x, out = random(m, N, dtype=BF16), random(m, N, dtype=BF16)
    nibbles = torch.randint(16, (N, N), dtype=torch.uint8, device="cuda")
    scales = random_scales(N, N // GROUP).to(BF16)
    packed, by_groups = nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales.T.contiguous()
    weights = (nibbles.to(BF16) - 8) * scales.repeat_interleave(GROUP, 1)
    shuffled = torch._convert_weight_to_int4pack(nibbles[:, ::2] << 4 | nibbles[:, 1::2], 8)
    scales_and_zeros = torch.stack([by_groups, torch.zeros_like(by_groups)], 2)
    tm, sums = max(m, 16), random(m, N)

    def theirs(tn: int, parts: int) -> torch.Tensor:
        sums.zero_()
        triton_int4[N // tn, parts](x, packed, by_groups, sums, m, N, tm, tn, GROUP, num_stages=4)
        return sums

    tiles = [(tm, 64, 256), (tm, 64, 128), (tm, 64, 512), (tm, 32, 512)]
    return Case(
        f"matmul, {m} x 8,192 x 8,192, bfloat16 by int4",
        sum(tensor.nbytes for tensor in (x, packed, scales, out)),
        "GB/s",
        out,
        x.float() @ weights.float().T,
        4e-3,
        {
            OURS: tiled(kernels.matmul_int4, x, packed, scales, out, tiles=tiles),
            "Triton": settings(theirs, (64, 128), (4, 8, 16)),
            "cuBLAS on bfloat16": {"": lambda: x @ weights.T},
            "PyTorch": {
                "": lambda: torch._weight_int4pack_mm(x, shuffled, GROUP, scales_and_zeros)
            },
        },
    )


CASES: dict[str, Callable[[], Case]] = {
    "matmul_block_scaled": matmul_block_scaled,
    "matmul_int4_1": functools.partial(matmul_int4, 1),
    "matmul_int4_64": functools.partial(matmul_int4, 64),
}
