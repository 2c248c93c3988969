"""Races of `np.fft` and `np.linalg` on tiles, against PyTorch, which calls cuFFT and cuBLAS."""

from collections.abc import Callable
from functools import partial

import kernels
import torch
from race import OURS, Case, Run

import numba_tile as ct
from cases import launch, random, settings

ELEMENTS = 2**25
TILE_ELEMENTS = (2048, 4096, 8192)


def over_rows(kernel: ct.kernel, *arrays: torch.Tensor, rows_in_one: int = 1) -> dict[str, Run]:
    """Our runs, by the number of transforms in a tile."""
    rows, n = arrays[0].shape
    return settings(
        lambda count: launch(kernel, (rows // (count * rows_in_one),), *arrays, count, n),
        [elements // n for elements in TILE_ELEMENTS if elements >= n],
    )


def transform(name: str, out: torch.Tensor, ours: dict[str, Run], pytorch: Run) -> Case:
    dtype = str(out.dtype).removeprefix("torch.")
    return Case(
        f"{name}, {out.shape[0]:,} x {out.shape[1]:,} {dtype}",
        2 * out.nbytes,
        "GB/s",
        out,
        pytorch(),
        2e-6,
        {OURS: ours, "PyTorch": {"": pytorch}},
    )


def fft(n: int) -> Case:
    x = random(ELEMENTS // n, n, dtype=torch.complex64)
    out = torch.empty_like(x)
    return transform("FFT", out, over_rows(kernels.fft, x, out), lambda: torch.fft.fft(x))


def fft_convolution(n: int) -> Case:
    """PyTorch's filter is scaled beforehand, which saves its inverse a pass over the data."""
    x, spectrum = random(ELEMENTS // n, n, dtype=torch.complex64), random(n, dtype=torch.complex64)
    out, scaled = torch.empty_like(x), spectrum / n
    return transform(
        "FFT convolution",
        out,
        over_rows(kernels.fft_convolution, x, spectrum, out),
        lambda: torch.fft.ifft(torch.fft.fft(x).mul_(scaled), norm="forward"),
    )


def real_fft_convolution(n: int) -> Case:
    x, taps = random(2 * ELEMENTS // n, n), random(n)
    out, scaled = torch.empty_like(x), torch.fft.rfft(taps) / n
    return transform(
        "FFT convolution",
        out,
        over_rows(kernels.real_fft_convolution, x, torch.fft.fft(taps), out, rows_in_one=2),
        lambda: torch.fft.irfft(torch.fft.rfft(x).mul_(scaled), norm="forward"),
    )


def solve(n: int = 32, count: int = 32768) -> Case:
    """`solve_ex` does not wait for the GPU to say whether a matrix was singular."""
    a, b = random(count, n, n), random(count, n)
    x = torch.empty_like(b)

    def error(found: torch.Tensor) -> float:
        """Some random matrices are nearly singular, so a solution is judged by its residual."""
        residual = (a.double() @ found.double()[..., None])[..., 0] - b
        return (residual.norm(dim=1) / (a.norm(dim=(1, 2)) * found.norm(dim=1))).max().item()

    ours = settings(lambda tile: launch(kernels.solve, (count // tile,), a, b, x, tile, n), (4, 8))
    return Case(
        f"solve, {count:,} systems of {n} x {n} float32",
        a.nbytes + b.nbytes + x.nbytes,
        "GB/s",
        x,
        b,
        1e-6,
        {OURS: ours, "PyTorch": {"": lambda: torch.linalg.solve_ex(a, b).result}},
        error,
    )


CASES: dict[str, Callable[[], Case]] = {
    **{f"fft_{n}": partial(fft, n) for n in (256, 1024, 4096)},
    **{f"fft_convolution_{n}": partial(fft_convolution, n) for n in (1024, 4096)},
    "fft_convolution_real_4096": partial(real_fft_convolution, 4096),
    "solve_32": solve,
}
