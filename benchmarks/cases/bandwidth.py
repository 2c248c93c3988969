"""Races of kernels that wait on memory."""

from collections.abc import Callable
from functools import partial

import kernels
import torch
import triton_kernels
from race import Case

from cases import BF16, ROWS, launch, random, settings, streaming


def add() -> Case:
    size = 2**27
    a, b, out = (random(size) for _ in range(3))
    return streaming(
        "add, 2^27 float32",
        [a, b],
        out,
        a + b,
        settings(
            lambda tile: launch(kernels.add, (size // tile,), a, b, out, tile), (512, 1024, 4096)
        ),
        settings(
            lambda tile, warps: triton_kernels.add[(size // tile,)](
                a, b, out, size, tile, num_warps=warps
            ),
            (512, 1024, 4096),
            (4, 8),
        ),
        lambda: torch.add(a, b, out=out),
    )


def softmax(width: int) -> Case:
    x, out = random(ROWS, width, dtype=BF16), random(ROWS, width, dtype=BF16)
    return streaming(
        f"softmax, 32,768 x {width:,} bfloat16",
        [x],
        out,
        x.float().softmax(1),
        settings(lambda tile: launch(kernels.softmax, (ROWS,), x, out, tile), (4096,)),
        settings(
            lambda warps: triton_kernels.softmax[(ROWS,)](x, out, width, 4096, num_warps=warps),
            (2, 4, 8, 16),
        ),
        lambda: torch.softmax(x, 1),
    )


def rms_norm(width: int) -> Case:
    x, out = random(ROWS, width, dtype=BF16), random(ROWS, width, dtype=BF16)
    weight, eps = random(width, dtype=BF16), 1e-5
    return streaming(
        f"RMS norm, 32,768 x {width:,} bfloat16",
        [x],
        out,
        torch.rms_norm(x.float(), (width,), weight.float(), eps),
        settings(
            lambda tile: launch(kernels.rms_norm, (ROWS,), x, weight, out, eps, tile), (4096,)
        ),
        settings(
            lambda warps: triton_kernels.rms_norm[(ROWS,)](
                x, weight, out, eps, width, 4096, num_warps=warps
            ),
            (2, 4, 8, 16),
        ),
        lambda: torch.rms_norm(x, (width,), weight, eps),
    )


def transpose() -> Case:
    n = 16384
    x, out = random(n, n, dtype=BF16), random(n, n, dtype=BF16)
    return streaming(
        "transpose, 16,384 x 16,384 bfloat16",
        [x],
        out,
        x.T,
        settings(
            lambda tm, tn: launch(kernels.transpose, (n // tm, n // tn), x, out, tm, tn),
            (64, 128),
            (64, 128),
        ),
        settings(
            lambda tm, tn, warps: triton_kernels.transpose[(n // tm, n // tn)](
                x, out, n, n, tm, tn, num_warps=warps
            ),
            (64, 128),
            (64, 128),
            (4, 8),
        ),
        lambda: out.copy_(x.T),
    )


def cumsum() -> Case:
    x, out = random(ROWS, 4096), random(ROWS, 4096)
    return streaming(
        "cumsum, 32,768 x 4,096 float32",
        [x],
        out,
        x.double().cumsum(1),
        settings(lambda tile: launch(kernels.cumsum, (ROWS,), x, out, tile), (4096,)),
        settings(
            lambda warps: triton_kernels.cumsum[(ROWS,)](x, out, 4096, 4096, num_warps=warps),
            (4, 8, 16),
        ),
        lambda: torch.cumsum(x, 1, out=out),
    )


def gather_rows() -> Case:
    count, width = 2**20, 128
    table, out = random(count, width, dtype=BF16), random(count, width, dtype=BF16)
    index = torch.randint(count, (count,), dtype=torch.int32, device="cuda")
    return streaming(
        "gather, 2^20 random rows of 128 bfloat16",
        [table, index],
        out,
        table[index],
        settings(
            lambda rows: launch(
                kernels.gather_rows, (count // rows,), table, index, out, rows, width
            ),
            (8, 16, 32, 64),
        ),
        settings(
            lambda rows, warps: triton_kernels.gather_rows[(count // rows,)](
                table, index, out, rows, width, num_warps=warps
            ),
            (8, 16, 32, 64),
            (4, 8),
        ),
        lambda: torch.index_select(table, 0, index, out=out),
    )


CASES: dict[str, Callable[[], Case]] = {
    "add": add,
    "softmax": partial(softmax, 4096),
    "softmax_3000": partial(softmax, 3000),
    "rms_norm": partial(rms_norm, 4096),
    "rms_norm_3000": partial(rms_norm, 3000),
    "transpose": transpose,
    "cumsum": cumsum,
    "gather_rows": gather_rows,
}
