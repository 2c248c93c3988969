"""Races of kernels that are written with NumPy's functions, against the same with `ct`'s."""

from collections.abc import Callable

import kernels
import torch
from race import OURS, Case

import numba_tile as ct
from cases import BF16, ROWS, launch, random, settings
from cases.attention import TILES, exact_of, forward_runs

PEER, WIDTH = "our `ct` spelling", 4096


def by_rows(name: str, pair: list[ct.kernel], args: list, expected: torch.Tensor) -> Case:
    out = next(arg for arg in reversed(args) if isinstance(arg, torch.Tensor))

    def runs(kernel: ct.kernel) -> dict:
        return settings(lambda tile: launch(kernel, (ROWS,), *args, tile), [WIDTH])

    contenders = dict(zip((OURS, PEER), map(runs, pair)))
    name = f"{name} in NumPy's spelling, 32,768 x 4,096"
    return Case(name, 2 * out.nbytes, "GB/s", out, expected, 4e-3, contenders)


def softmax() -> Case:
    x, out = random(2, ROWS, WIDTH, dtype=BF16)
    pair = [kernels.numpy_softmax, kernels.softmax]
    return by_rows("softmax", pair, [x, out], x.float().softmax(1))


def rms_norm() -> Case:
    (x, out), weight = random(2, ROWS, WIDTH, dtype=BF16), random(WIDTH, dtype=BF16)
    pair = [kernels.numpy_rms_norm, kernels.rms_norm]
    expected = torch.rms_norm(x.float(), (WIDTH,), weight.float(), 1e-5)
    return by_rows("RMS norm", pair, [x, weight, out, 1e-5], expected)


def attention() -> Case:
    heads, n, d = 32, 8192, 128
    arrays = [random(heads, n, d, dtype=BF16) for _ in range(4)]
    return Case(
        "attention in NumPy's spelling, 32 x 8,192 x 128",
        4 * heads * n * n * d,
        "TFLOP/s",
        arrays[-1],
        exact_of(arrays),
        1e-2,
        {
            OURS: forward_runs(kernels.numpy_attention, arrays, TILES),
            PEER: forward_runs(kernels.attention_plain, arrays, TILES),
        },
    )


CASES: dict[str, Callable[[], Case]] = {
    f"numpy_{case.__name__}": case for case in (softmax, rms_norm, attention)
}
