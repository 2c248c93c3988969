"""Races of the plain matrix product, in each dtype."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import kernels
import torch
import triton_kernels
from race import Case
from triton.tools.tensor_descriptor import TensorDescriptor

from cases import BF16, TILES, Tile, launch, product, random, settings, tiled


def matmul(n: int, transposed: bool = False) -> Case:
    a, b, out = (random(n, n, dtype=BF16) for _ in range(3))
    b = b.T if transposed else b
    multiprocessors = torch.cuda.get_device_properties(a.device).multi_processor_count

    def triton(tile: Tile, stages: int) -> None:
        tm, tn, tk = tile
        maps = map(TensorDescriptor.from_tensor, (a, b, out), ([tm, tk], [tk, tn], [tm, tn]))
        triton_kernels.matmul[(multiprocessors,)](
            *maps, n, n, n, *tile, num_warps=8, num_stages=stages
        )

    peers = {} if transposed else {"Triton": settings(triton, TILES[:2], (3, 4))}
    return product(
        f"matmul, {n:,} cubed, bfloat16" + ", B transposed" * transposed,
        a,
        b,
        out,
        a.float() @ b.float(),
        tiled(kernels.matmul, a, b, out),
        PyTorch={"": lambda: torch.matmul(a, b, out=out)},
        **peers,
    )


def matmul_few_rows() -> Case:
    a, b, out = (
        random(16, 8192, dtype=BF16),
        random(8192, 8192, dtype=BF16),
        random(16, 8192, dtype=BF16),
    )
    return product(
        "matmul, 16 x 8,192 x 8,192, bfloat16",
        a,
        b,
        out,
        a.float() @ b.float(),
        tiled(kernels.matmul, a, b, out, tiles=[(16, 64, 128), (16, 64, 256), (16, 32, 256)]),
        PyTorch={"": lambda: torch.matmul(a, b, out=out)},
    )


def matmul_fp8() -> Case:
    n, one = 8192, torch.ones((), device="cuda")
    a, b = (random(n, n).to(torch.float8_e4m3fn) for _ in range(2))
    out = random(n, n, dtype=BF16)
    case = product(
        "matmul, 8,192 cubed, fp8, fast accumulation",
        a,
        b,
        out,
        a.float() @ b.T.float(),
        tiled(kernels.matmul, a, b.T, out, tiles=[(128, 256, 128), (256, 128, 128)]),
        PyTorch={
            "": lambda: torch._scaled_mm(a, b.T, one, one, out_dtype=BF16, use_fast_accum=True)
        },
    )
    # Both sides let the tensor cores keep the sum, which they do to about 14 bits.
    return replace(case, tolerance=1e-2)


def matmul_tfloat32() -> Case:
    n = 4096
    a, b, out = (random(n, n) for _ in range(3))

    def pytorch() -> None:
        torch.set_float32_matmul_precision("high")
        torch.matmul(a, b, out=out)
        torch.set_float32_matmul_precision("highest")

    return product(
        "matmul, 4,096 cubed, float32 as tfloat32",
        a,
        b,
        out,
        a @ b,
        tiled(kernels.matmul, a, b, out, tiles=[(128, 256, 32), (256, 128, 32)]),
        PyTorch={"": pytorch},
    )


def matmul_float64() -> Case:
    n = 4096
    a, b, out = (random(n, n, dtype=torch.float64) for _ in range(3))
    case = product(
        "matmul, 4,096 cubed, float64",
        a,
        b,
        out,
        a @ b,
        tiled(kernels.matmul, a, b, out, tiles=[(128, 128, 16), (128, 128, 32), (128, 64, 16)]),
        PyTorch={"": lambda: torch.matmul(a, b, out=out)},
    )
    return replace(case, tolerance=1e-13)


def matmul_int8_weights() -> Case:
    """PyTorch is given weights that are already bfloat16."""
    n = 4096
    a, out = random(n, n, dtype=BF16), random(n, n, dtype=BF16)
    b = torch.randint(-128, 128, (n, n), dtype=torch.int8, device="cuda").T
    widened = b.to(BF16)
    return product(
        "matmul, 4,096 cubed, bfloat16 by int8, against bfloat16",
        a,
        b,
        out,
        a.float() @ b.float(),
        tiled(kernels.matmul, a, b, out, tiles=[(256, 128, 64), (256, 128, 128), (128, 256, 64)]),
        PyTorch={"": lambda: torch.matmul(a, widened, out=out)},
    )


def matmul_bias_gelu() -> Case:
    n = 4096
    a, b, out, bias = (random(*shape, dtype=BF16) for shape in ((n, n), (n, n), (n, n), (n,)))
    expected = torch.nn.functional.gelu(a.float() @ b.float() + bias, approximate="tanh")
    return product(
        "matmul with bias and GELU, 4,096 cubed, bfloat16",
        a,
        b,
        out,
        expected,
        tiled(kernels.matmul_bias_gelu, a, b, bias, out),
        PyTorch={"": lambda: torch._addmm_activation(bias, a, b, use_gelu=True)},
    )


def matmul_small_tiles() -> Case:
    n = 4096
    a, b, out = (random(n, n, dtype=BF16) for _ in range(3))
    return product(
        "matmul, 4,096 cubed, bfloat16, in tiles of 64 x 64 x 32",
        a,
        b,
        out,
        a.float() @ b.float(),
        tiled(kernels.matmul, a, b, out, tiles=[(64, 64, 32)]),
        **{"our best tile": tiled(kernels.matmul, a, b, out, tiles=TILES[:2])},
    )


def matmul_split_k(n: int, depth: int, choices: list[tuple[Tile, int]]) -> Case:
    """Our time includes zeroing the result. cuBLAS may give it as bfloat16 or as float32."""
    a, b, out = random(n, depth, dtype=BF16), random(depth, n, dtype=BF16), random(n, n)

    def ours(choice: tuple[Tile, int]) -> None:
        tile, parts = choice
        out.zero_()
        launch(kernels.matmul_split_k, (n // tile[0], n // tile[1], parts), a, b, out, *tile)

    return product(
        f"split-K matmul, {n:,} x {n:,} x {depth:,}, bfloat16",
        a,
        b,
        out,
        a.float() @ b.float(),
        settings(ours, choices),
        cuBLAS={"bfloat16": lambda: a @ b, "float32": lambda: torch.mm(a, b, torch.float32)},
    )


CASES: dict[str, Callable[[], Case]] = {
    "matmul_4096": partial(matmul, 4096),
    "matmul_8192": partial(matmul, 8192),
    "matmul_4000": partial(matmul, 4000),
    "matmul_transposed": partial(matmul, 4096, transposed=True),
    "matmul_few_rows": matmul_few_rows,
    "matmul_fp8": matmul_fp8,
    "matmul_tfloat32": matmul_tfloat32,
    "matmul_float64": matmul_float64,
    "matmul_int8_weights": matmul_int8_weights,
    "matmul_bias_gelu": matmul_bias_gelu,
    "matmul_small_tiles": matmul_small_tiles,
    "matmul_split_k_512": partial(
        matmul_split_k,
        512,
        65536,
        [((128, 256, 64), 16), ((128, 128, 64), 8), ((128, 128, 64), 16), ((128, 128, 64), 32)],
    ),
    "matmul_split_k_1024": partial(
        matmul_split_k,
        1024,
        32768,
        [((128, 256, 64), 4), ((128, 256, 64), 8), ((128, 128, 64), 2), ((128, 128, 64), 4)],
    ),
}
