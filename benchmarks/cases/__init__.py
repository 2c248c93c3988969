"""What is raced: each kernel's data, its reference result, and every contender's settings.

Each file of this folder has a dict named `CASES`, which run.py finds. This one has what they share.
"""

import fnmatch
import importlib
import itertools
import pkgutil
from collections.abc import Callable, Iterable
from functools import partial

import torch
from race import OURS, Case, Run

import numba_tile as ct

BF16 = torch.bfloat16
ROWS = 32768

Tile = tuple[int, int, int]
TILES = [(128, 256, 64), (256, 128, 64), (128, 128, 64)]


def every_case() -> dict[str, Callable[[], Case]]:
    return {
        name: case
        for module in pkgutil.iter_modules(__path__, "cases.")
        for name, case in importlib.import_module(module.name).CASES.items()
    }


def matching(patterns: list[str], names: Iterable[str]) -> list[str]:
    found = {pattern: fnmatch.filter(names, pattern) for pattern in patterns}
    if unknown := [pattern for pattern in patterns if not found[pattern]]:
        raise SystemExit(f"No such case: {', '.join(unknown)}")
    return list(dict.fromkeys(itertools.chain(*found.values())))


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def launch(kernel: ct.kernel, grid: tuple[int, ...], *args: object) -> None:
    ct.launch(torch.cuda.current_stream(), grid, kernel, args)


def settings(run: Callable[..., object], *choices: Iterable[object]) -> dict[str, Run]:
    return {
        ", ".join(map(str, values)): partial(run, *values) for values in itertools.product(*choices)
    }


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


def product(
    name: str,
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    expected: torch.Tensor,
    ours: dict[str, Run],
    **peers: dict[str, Run],
) -> Case:
    return Case(
        name, 2 * a.numel() * b.shape[1], "TFLOP/s", out, expected, 4e-3, {OURS: ours, **peers}
    )


def tiled(kernel: ct.kernel, *arrays: torch.Tensor, tiles: list[Tile] = TILES) -> dict[str, Run]:
    """Our runs of a kernel with one block for each tile of its last array."""
    m, n = arrays[-1].shape
    return settings(
        lambda t: launch(kernel, (ct.cdiv(m, t[0]), ct.cdiv(n, t[1])), *arrays, *t), tiles
    )
