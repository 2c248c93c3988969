"""What is raced: each kernel's data, its reference result, and every contender's settings."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product

import kernels
import torch
import triton_kernels
from race import OURS, Case, Run
from triton.tools.tensor_descriptor import TensorDescriptor

import numba_tile as ct

BF16 = torch.bfloat16
ROWS = 32768


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def launch(kernel: ct.kernel, grid: tuple[int, ...], *args: object) -> None:
    ct.launch(torch.cuda.current_stream(), grid, kernel, args)


def settings(run: Callable[..., object], *choices: Iterable[object]) -> dict[str, Run]:
    return {", ".join(map(str, values)): partial(run, *values) for values in product(*choices)}


def streaming(
    name: str,
    inputs: list[torch.Tensor],
    out: torch.Tensor,
    expected: torch.Tensor,
    ours: dict[str, Run],
    triton: dict[str, Run],
    pytorch: Run,
) -> Case:
    moved = sum(tensor.nbytes for tensor in (*inputs, out))
    tolerance = 4e-3 if out.dtype is BF16 else 1e-5
    return Case(
        name,
        moved,
        "GB/s",
        out,
        expected.float(),
        tolerance,
        {OURS: ours, "Triton": triton, "PyTorch": {"": pytorch}},
    )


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


def matmul(n: int) -> Case:
    a, b, out = (random(n, n, dtype=BF16) for _ in range(3))
    multiprocessors = torch.cuda.get_device_properties(a.device).multi_processor_count

    def ours(tile: tuple[int, int, int]) -> None:
        launch(kernels.matmul, (ct.cdiv(n, tile[0]) * ct.cdiv(n, tile[1]),), a, b, out, *tile)

    def triton(tile: tuple[int, int, int], stages: int) -> None:
        tm, tn, tk = tile
        maps = map(TensorDescriptor.from_tensor, (a, b, out), ([tm, tk], [tk, tn], [tm, tn]))
        triton_kernels.matmul[(multiprocessors,)](
            *maps, n, n, n, *tile, num_warps=8, num_stages=stages
        )

    tiles = [(128, 256, 64), (256, 128, 64), (128, 128, 64)]
    return Case(
        f"matmul, {n:,} cubed, bfloat16",
        2 * n**3,
        "TFLOP/s",
        out,
        a.float() @ b.float(),
        4e-3,
        {
            OURS: settings(ours, tiles),
            "Triton": settings(triton, tiles[:2], (3, 4)),
            "PyTorch": {"": lambda: torch.matmul(a, b, out=out)},
        },
    )


CASES: dict[str, Callable[[], Case]] = {
    "add": add,
    "softmax": partial(softmax, 4096),
    "rms_norm": partial(rms_norm, 4096),
    "transpose": transpose,
    "cumsum": cumsum,
    "matmul_4096": partial(matmul, 4096),
    "matmul_8192": partial(matmul, 8192),
}
