"""Races kernels that slice one tile against our own that load each shifted tile, or extract it."""

from collections.abc import Callable
from functools import partial

import kernels
import torch
from race import OURS, Case

import numba_tile as ct
from cases import BF16, launch, random, settings

Size = ct.Constant[int]
RATE = 0.1


def shifted(array, *starts):
    for axis, start in ct.static_iter(enumerate(starts)):
        array = array.slice(axis, start, array.shape[axis])
    return array


@ct.kernel
def stencil_by_loads(grid, interior, rate, TZ: Size, TY: Size, TX: Size):
    index = ct.bid(2), ct.bid(1), ct.bid(0)

    def at(*starts):
        return ct.load(shifted(grid, *starts), index, (TZ, TY, TX))

    centre = at(1, 1, 1)
    around = (at(0, 1, 1) + at(2, 1, 1)) + (at(1, 0, 1) + at(1, 2, 1)) + (at(1, 1, 0) + at(1, 1, 2))
    ct.store(interior, index, centre + rate * (around - 6 * centre))


@ct.kernel
def filter_by_loads(image, weights, out, K: Size, TM: Size, TN: Size):
    index, total = (ct.bid(1), ct.bid(0)), ct.zeros((TM, TN), ct.float32)
    for i in ct.static_iter(range(K)):
        for j in ct.static_iter(range(K)):
            tile = ct.load(shifted(image, i, j), index, (TM, TN)).astype(ct.float32)
            total += ct.load(weights, (i, j), ()) * tile
    ct.store(out, index, total.astype(out.dtype))


@ct.kernel
def rope_by_loads(x, cos, sin, out, HEADS: Size, D: Size):
    token, group = ct.bid(0), ct.bid(1)
    low = ct.load(x, (token, group, 0), (1, HEADS, D // 2)).astype(ct.float32)
    high = ct.load(x, (token, group, 1), (1, HEADS, D // 2)).astype(ct.float32)
    c, s = ct.load(cos, (token, 0), (1, D // 2)), ct.load(sin, (token, 0), (1, D // 2))
    ct.store(out, (token, group, 0), (low * c - high * s).astype(out.dtype))
    ct.store(out, (token, group, 1), (high * c + low * s).astype(out.dtype))


def against_loads(
    name: str,
    source: torch.Tensor,
    out: torch.Tensor,
    expected: torch.Tensor,
    run: Callable[[ct.kernel, object], None],
    pair: tuple[ct.kernel, ct.kernel],
    tiles: list,
) -> Case:
    ours, peer = (settings(partial(run, kernel), tiles) for kernel in pair)
    moved, tolerance = source.nbytes + out.nbytes, 4e-3 if out.dtype is BF16 else 1e-5
    return Case(name, moved, "GB/s", out, expected, tolerance, {OURS: ours, "by loads": peer})


def stencil() -> Case:
    n = 512
    grid, out = random(n + 2, n + 2, n + 2), random(n, n, n)
    inner = (slice(1, -1),) * 3
    around = sum(grid.roll(step, axis)[inner] for axis in range(3) for step in (-1, 1))

    def run(kernel: ct.kernel, tile: tuple[int, ...]) -> None:
        launch(kernel, tuple(n // size for size in reversed(tile)), grid, out, RATE, *tile)

    return against_loads(
        "7-point stencil by slices, 512^3 float32",
        grid,
        out,
        grid[inner] + RATE * (around - 6 * grid[inner]),
        run,
        (kernels.stencil_3d, stencil_by_loads),
        [(2, 4, 128), (4, 4, 128), (4, 8, 64), (4, 8, 128)],
    )


def image_filter() -> Case:
    n, k = 8192, 7
    image, weights, out = random(n + k - 1, n + k - 1), random(k, k), random(n, n)

    def run(kernel: ct.kernel, tile: tuple[int, int]) -> None:
        launch(kernel, (n // tile[1], n // tile[0]), image, weights, out, k, *tile)

    return against_loads(
        "7 x 7 filter by slices, 8,192^2 float32",
        image,
        out,
        sum(weights[i, j] * image[i : i + n, j : j + n] for i in range(k) for j in range(k)),
        run,
        (kernels.filter_2d, filter_by_loads),
        [(8, 128), (16, 128), (32, 128)],
    )


def rope(d: int) -> Case:
    tokens, heads = 16384, 32
    x, out = (random(tokens, heads, d, dtype=BF16) for _ in range(2))
    cos, sin = (function(random(tokens, d // 2)) for function in (torch.cos, torch.sin))
    turned = torch.complex(*x.float().chunk(2, dim=2)) * torch.complex(cos, sin)[:, None]

    def run(kernel: ct.kernel, group: int) -> None:
        launch(kernel, (tokens, heads // group), x, cos, sin, out, group, d)

    return against_loads(
        f"RoPE by slices, heads of {d} bfloat16",
        x,
        out,
        torch.cat([turned.real, turned.imag], dim=2),
        run,
        (kernels.rope, rope_by_loads),
        [16, 32],
    )


CASES: dict[str, Callable[[], Case]] = {
    "stencil": stencil,
    "filter": image_filter,
    "rope": partial(rope, 128),
    "rope_96": partial(rope, 96),
}
