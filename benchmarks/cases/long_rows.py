"""Races of softmax and cross-entropy on very long rows, against a copy of the same array."""

from collections.abc import Callable
from functools import partial

import kernels
import torch
from race import OURS, Case, Run

from cases import BF16, launch, random, settings

ELEMENTS = 2**28


def beside_a_copy(
    name: str, x: torch.Tensor, out: torch.Tensor, expected: torch.Tensor, ours: dict[str, Run]
) -> Case:
    return Case(
        f"{name}, {x.shape[0]:,} x {x.shape[1]:,} bfloat16",
        x.nbytes + out.nbytes,
        "GB/s",
        out,
        expected,
        4e-3,
        {OURS: ours, "a copy": {"": lambda: out.copy_(x)}},
        expected_of={"a copy": x},
    )


def rows_of(width: int) -> tuple[torch.Tensor, torch.Tensor]:
    x = random(ELEMENTS // width, width, dtype=BF16)
    return x, torch.empty_like(x)


def softmax(width: int) -> Case:
    x, out = rows_of(width)
    ours = settings(lambda tile: launch(kernels.softmax, (len(x),), x, out, tile), [width])
    return beside_a_copy("softmax", x, out, x.float().softmax(1), ours)


def softmax_in_two_passes(width: int) -> Case:
    x, out = rows_of(width)
    ours = settings(
        lambda tile: launch(kernels.softmax_in_two_passes, (len(x),), x, out, tile),
        (4096, 8192, 16384),
    )
    return beside_a_copy("softmax in two passes", x, out, x.float().softmax(1), ours)


def cross_entropy(width: int) -> Case:
    x, out = rows_of(width)
    labels, losses = torch.randint(width, (len(x),), device="cuda").int(), random(len(x))
    args = x, labels, losses, out
    ours = settings(lambda tile: launch(kernels.cross_entropy, (len(x),), *args, tile), [width])
    gradient = x.float().softmax(1)
    gradient[torch.arange(len(x)), labels] -= 1
    return beside_a_copy("cross-entropy and its gradient", x, out, gradient, ours)


CASES: dict[str, Callable[[], Case]] = {
    f"{case.__name__}_{width}": partial(case, width)
    for case in (softmax, cross_entropy, softmax_in_two_passes)
    for width in (32768, 131072, 262144)
}
